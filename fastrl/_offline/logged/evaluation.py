"""Estimate a policy's value from a log, with a confidence interval."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._planning.operators import PolicyLike
from ..._utils import checks as check
from ..._utils.habits import advising
from ..._utils.messages import brief, figures
from ...kernels.compiler.jit import Array
from .dataset import Dataset, checked_log
from .empirical import Range, reward_range
from .estimators import Bracket, FittedQ, Weights
from .intervals import half_widths
from .target import read_target, require_held_out

METHODS = "auto", "model", "importance_sampling", "doubly_robust"
_ENOUGH = 50  # effective episodes, below which intervals from importance weights cover too rarely
_MOST_RESAMPLES = 1_000_000
_BOUNDLESS = 1e9  # An end that is so many times any logged return stands for no end at all.


@dataclass(frozen=True, repr=False)
class OfflineEstimate:
    """The result of `evaluate_offline`.

    Attributes
    ----------
    value : float
        The estimate of the policy's expected discounted return, from the log's start states. Where
        the policy is unsupported, it assumes the value of the logged policy.
    interval : tuple of float
        The confidence interval, which allows the worst and the best where it is unsupported.
    confidence : float
        The interval's nominal coverage.
    effective_sample_size : float
        About how many episodes of the policy itself would be as informative as the log.
    unsupported : float
        The chance that an episode of the policy comes to an action or a state that the log never
        shows. One that comes after t steps counts γᵗ.
    method : str
        The method that gave the estimate.

    Examples
    --------
    >>> table = {"episode": [1, 2], "state": [0, 0], "action": ["a", "a"], "reward": [0, 1]}
    >>> data = fastrl.Dataset(table, time=None, terminated=True)
    >>> estimate = fastrl.evaluate_offline(data, {0: "b"}, gamma=1, seed=0)
    >>> estimate.interval, estimate.unsupported
    ((0.0, 1.0), 1.0)
    """

    value: float
    interval: tuple[float, float]
    confidence: float
    effective_sample_size: float
    unsupported: float
    method: str
    _gap: str = field(default="", compare=False)

    def __repr__(self) -> str:
        low, high = self.interval
        text = (
            f"OfflineEstimate({figures(self.value, 4)}, {self.confidence * 100:g}% interval "
            f"{figures(low, 4)} to {figures(high, 4)}, method={self.method!r}, "
            f"effective_sample_size={self.effective_sample_size:,.0f}, "
            f"unsupported={self.unsupported:.2g})"
        )
        if self.unsupported >= 0.01:
            text += f"\nThe policy does what the log never shows, most often in state {self._gap}."
            text += "\nIf that can be worse or better than any logged step, give value_range=."
        if high - low == np.inf:
            text += "\nThe log sets no limit to the returns. Give their limits as value_range=."
        if self.method != "model" and self.effective_sample_size < _ENOUGH:
            text += "\nFew episodes carry the weight, so this interval may be too narrow."
        return text


@advising
@np.errstate(under="ignore")  # Late steps have no weight, whatever the caller has told NumPy.
def evaluate_offline(
    data: Dataset,
    policy: PolicyLike | None = None,
    *,
    gamma: float,
    method: str = "auto",
    confidence: float = 0.95,
    value_range: tuple[float, float] | None = None,
    resamples: int = 1000,
    seed: check.Seed = None,
) -> OfflineEstimate:
    """Estimate what a policy would earn, from episodes of another, with a confidence interval.

    The state must hold all that the logged actions were based on. No method can correct for a
    cause of both actions and outcomes that was not recorded.

    Parameters
    ----------
    data : Dataset
        The log. It must not be the one that the policy was fitted on; see `Dataset.split`.
    policy : ImprovedPolicy, Solution, dict, callable, array_like or None, optional
        A dict or a function gives each state's label an action, or ``{action: probability}``. An
        array has (S,) actions or (S, A) probabilities, by number. None is the logged policy.
    gamma : float
        The discount for each row, from 0 to 1.
    method : {"auto", "model", "importance_sampling", "doubly_robust"}, default "auto"
        Fitted Q on the table of states, weighted per-decision importance sampling, or the weighted
        doubly robust estimator with cross-fitting. "auto" takes the model's interval, unless the
        doubly robust one has 50 effective episodes, and either contradicts the model or is narrower
        where unsupported actions widen the model's.
    confidence : float, default 0.95
        The interval's nominal coverage.
    value_range : tuple of float, optional
        The least and the most that the rest of an episode can be worth, where the log does not show
        it. By default, such a step has the log's worst reward and next state, or its best.
    resamples : int, default 1000
        How often the episodes are resampled.
    seed : int, Generator or None, optional
        Seeds the resampling and the cross-fitting.

    Returns
    -------
    OfflineEstimate
        Its `value`, `interval`, `effective_sample_size` and `unsupported`.

    Raises
    ------
    ValueError
        If the policy comes from `improve_policy` or a solver, on some of these same episodes.

    Examples
    --------
    >>> lake = fastrl.MDP.from_gymnasium("FrozenLake-v1")
    >>> data = fastrl.simulate(lake, episodes=20_000, seed=0)  # random actions
    >>> best = fastrl.solve(lake, gamma=0.99)
    >>> low, high = fastrl.evaluate_offline(data, best, gamma=0.99, seed=0).interval
    >>> 0.4 < low < best.value(0) < high < 0.7
    True
    """
    log, gamma = checked_log(data, gamma)
    method, rng = check.choice("method", method, METHODS), check.generator(seed)
    if not 0 < (confidence := check.number("confidence", confidence)) < 1:
        raise ValueError(f"confidence is {confidence}; expected a number such as 0.95")
    resamples = check.count("resamples", resamples, int(1 / (1 - confidence)), _MOST_RESAMPLES)
    if method not in ("auto", "model") and len(log) < 2:
        raise ValueError(f"method is {method!r}, which needs several episodes; data has one")
    given = None if value_range is None else _checked_range(value_range)
    limits = given or reward_range(log, gamma, np.inf)
    require_held_out(log, policy)
    target = None if policy is None else read_target(log, policy)

    fit, brackets = FittedQ(log, target, gamma, given), {}
    if method in ("auto", "model"):
        brackets["model"] = fit.bracket()
    if method != "model":
        weights = Weights(fit, target)
        if method == "importance_sampling":
            brackets[method] = weights.importance_sampling()
        elif method != "auto" or weights.effective_sample_size >= _ENOUGH:
            brackets["doubly_robust"] = weights.doubly_robust(target, rng)
    ends = [end for bracket in brackets.values() for end in (bracket.low, bracket.high)]
    widths = half_widths(ends, confidence, resamples, rng).reshape(-1, 2)
    gap = log.labels[0].name((fit.occupancy * fit.chain.unknown).argmax())
    found = []
    for (name, bracket), width in zip(brackets.items(), widths, strict=True):
        ends_at = _interval(bracket, width, fit.bounds, confidence)
        ends_at[np.abs(ends_at) > _BOUNDLESS * np.abs(fit.widest).max()] *= np.inf
        value, *interval = ends_at.clip(*limits).tolist()
        if given is None and limits.low == limits.high:
            interval = [-np.inf, np.inf]  # The log gives no scale for what it has missed.
        rest = confidence, bracket.effective_sample_size, fit.unsupported, name, gap
        found.append(OfflineEstimate(value, (interval[0], interval[1]), *rest))
    return _chosen(found[0], found[-1], fit.unsupported * (fit.bounds.high - fit.bounds.low))


def _checked_range(given: Any) -> Range:
    array = check.shaped("value_range", check.numeric("value_range", given), (2,)).astype(float)
    if not -1e100 < array[0] <= array[1] < 1e100:
        raise ValueError(f"value_range is {brief(given)}; expected finite numbers (low, high)")
    return Range(*array.tolist())


def _interval(bracket: Bracket, widths: Array, bounds: Range, confidence: float) -> Array:
    """The value and the ends of its interval.

    No resample holds an outcome that the log has missed. By the rule of three, n episodes can miss
    one whose chance is about 3 / n, so the interval reaches at least that far towards each bound.
    """
    value = bracket.value
    missed = 1 - (1 - confidence) ** (1 / max(bracket.effective_sample_size, 1e-9))
    low = min(bracket.low.value - widths[0], value + missed * (bounds.low - value), value)
    high = max(bracket.high.value + widths[1], value + missed * (bounds.high - value), value)
    return np.array([value, low, high])


def _chosen(model: OfflineEstimate, weighted: OfflineEstimate, widening: float) -> OfflineEstimate:
    """If the two disagree, the states are probably not Markov, which only the model assumes.

    Without `widening` the model is the more precise, and the other is narrower only by chance.
    """
    (low, high), (other_low, other_high) = model.interval, weighted.interval
    disagree = low > other_high or high < other_low
    is_narrower = widening > (high - low) / 4 and other_high - other_low < high - low
    return weighted if disagree or is_narrower else model
