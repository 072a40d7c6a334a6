"""Improve on the logged policy, only where the log shows that a change is better."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..._io.fields import Fields
from ..._io.state import Savable
from ..._mdp import evidence, saved_labels
from ..._mdp.naming import Names, numbers
from ..._mdp.policies import Plan
from ..._planning.solution import label_column
from ..._utils.extras import require_extra
from ..._utils.habits import advising
from ..._utils.policy import read_policy
from ...kernels.compiler.jit import Array
from .advantages import penalties
from .dataset import Dataset, checked_log
from .empirical import EmpiricalChain, ratio
from .episodes import Episodes
from .estimators import FittedQ

if TYPE_CHECKING:
    from pandas import DataFrame

_FRESH = 5  # The penalties follow the values for so many iterations. Then they stay, to converge.
_MOST_ITERATIONS = 30


@dataclass(frozen=True, eq=False, repr=False)
class ImprovedPolicy(Savable, Plan):
    """The result of `improve_policy`. It claims no value: `evaluate_offline` gives that.

    Attributes
    ----------
    policy : ndarray
        The (S, A) probabilities. A state without data has the log's overall mix of actions.
    changed : ndarray
        (S,) flags for the states in which it differs from the logged policy.

    Examples
    --------
    >>> table = {"episode": range(20), "state": ["ill"] * 20, "action": ["wait", "treat"] * 10}
    >>> data = fastrl.Dataset(table | {"reward": [0, 1] * 10}, time=None, terminated=True)
    >>> fastrl.improve_policy(data, gamma=1).probabilities("ill")
    {'treat': 1.0}
    """

    policy: Array
    changed: Array
    _labels: Names = field(kw_only=True)
    _counts: Array = field(kw_only=True)
    _episodes: Array = field(kw_only=True)

    def __post_init__(self) -> None:
        evidence.mark_fitted(self.policy, self._episodes)

    def action(self, state: Hashable) -> Any:
        """Return what the policy does in a state, by label.

        Parameters
        ----------
        state : hashable
            The state's label.

        Returns
        -------
        hashable or dict
            The action, or ``{action: probability}`` where the policy keeps a logged mix of actions.
        """
        chances = self.probabilities(state)
        return next(iter(chances)) if len(chances) == 1 else chances

    def probabilities(self, state: Hashable) -> dict[Any, float]:
        """Return the probability of each action that the policy can take in a state.

        Parameters
        ----------
        state : hashable
            The state's label.

        Returns
        -------
        dict
            ``{action: probability}``, by label.
        """
        row = self.policy[self._labels[0].number("state", state)]
        taken = np.flatnonzero(row)
        return dict(zip(self._labels[1].take(taken), row[taken].tolist(), strict=True))

    def to_frame(self) -> DataFrame:
        """Return the policy as a table, by label. This needs pandas.

        Returns
        -------
        pandas.DataFrame
            A row for each `state` with data and each `action` that it can take, with its
            `probability`, its `count` of rows in the log, and whether the state was `changed`.
        """
        pandas = require_extra("pandas", "to_frame", extra="pandas")
        state, action = pair = np.nonzero(self.policy * self._counts)
        columns = {
            "state": label_column(pandas, self._labels[0], state),
            "action": label_column(pandas, self._labels[1], action),
            "probability": self.policy[pair],
            "count": self._counts[pair],
            "changed": self.changed[state],
        }
        return pandas.DataFrame(columns)

    def _stationary_policy(self, name: str) -> tuple[Array, Names]:
        return self.policy, self._labels

    def _state_dict(self) -> dict[str, Any]:
        fields = {"policy": self.policy, "changed": self.changed}
        fields |= {"counts": self._counts, "episodes": self._episodes}
        return fields | saved_labels.fields_of(self._labels)

    @classmethod
    def _from_fields(cls, fields: Fields) -> Self:
        policy = fields.array("policy", np.float64, (None, None))
        counts = fields.array("counts", np.int64, shape := policy.shape)
        if counts.min(initial=0) < 0 or not counts.any():
            raise ValueError("counts must count the rows of a log")
        return cls(
            read_policy(policy, shape, None, np.zeros(len(policy), bool)),
            fields.array("changed", bool, shape[:1]),
            _labels=saved_labels.labels_from(fields, shape) or numbers(shape),
            _counts=counts,
            _episodes=fields.array("episodes", np.uint64, (2, None)),
        )

    def __repr__(self) -> str:
        rows = self._counts.sum(axis=1)
        return (
            f"ImprovedPolicy(changes the logged policy in {np.count_nonzero(self.changed):,} of "
            f"{np.count_nonzero(rows):,} states, which have {rows @ self.changed / rows.sum():.0%} "
            "of the rows)"
        )


@advising
def improve_policy(data: Dataset, *, gamma: float) -> ImprovedPolicy:
    """Improve on the logged policy where the log shows how, and keep it elsewhere.

    This is policy iteration in the log's own model. Each state either keeps the logged mix of
    actions, or takes one action and pays a penalty for the uncertainty of its advantage.

    Parameters
    ----------
    data : Dataset
        The log. Keep some episodes back with `Dataset.split`, to evaluate the result on.
    gamma : float
        The discount for each row, from 0 to 1.

    Returns
    -------
    ImprovedPolicy
        Its (S, A) `policy`, and `action(state)` by label.

    Examples
    --------
    >>> lake = fastrl.MDP.from_gymnasium("FrozenLake-v1")
    >>> data = fastrl.simulate(lake, episodes=20_000, seed=0)  # random actions, worth 0.01
    >>> better = fastrl.improve_policy(data, gamma=0.99)
    >>> fastrl.evaluate_policy(lake, better, gamma=0.99).value(0) > 0.4
    True
    """
    log, gamma = checked_log(data, gamma)
    fit = FittedQ(log, None, gamma)
    model, states = fit.model, np.arange(log.shape[0])
    # The logged policy is the last option of each state.
    keep = log.shape[1]
    choice, v = np.full(len(states), keep), fit.v
    for iteration in range(_MOST_ITERATIONS):
        if iteration < _FRESH:
            penalty = penalties(model, v, fit.fill)
        q = model.action_values(v, fit.fill)
        scores = np.column_stack([q - penalty, (model.logged * q).sum(axis=1)])
        gains = scores.max(axis=1) - scores[states, choice] > 1e-9 * np.abs(v).max()
        if not gains.any():
            break
        choice = np.where(gains, scores.argmax(axis=1), choice)
        chain = EmpiricalChain(model, _policy(choice, model.logged))
        paid = np.where(choice == keep, 0, penalty[states, choice % keep])
        v = chain.total(chain.reward - paid + chain.unknown * fit.fill)
    policy = _policy(choice, _logged_policy(log, model.logged))
    return ImprovedPolicy(
        policy, choice != keep, _labels=log.labels, _counts=log.counts, _episodes=log.hashes
    )


def _policy(choice: Array, logged: Array) -> Array:
    n_actions = logged.shape[1]
    return np.where(choice[:, None] == n_actions, logged, choice[:, None] == np.arange(n_actions))


def _logged_policy(log: Episodes, frequencies: Array) -> Array:
    """The logged probabilities where they give a state's whole policy, and else frequencies."""
    policy = frequencies
    if log.probability is not None:
        mean = ratio(log.by_pair(log.probability), log.counts)
        total = mean.sum(axis=1, keepdims=True)
        spread = log.by_pair(np.abs(log.probability - mean.take(log.pair))) > 1e-9 * log.counts
        is_whole = (np.abs(total - 1) < 0.01) & ~spread.any(axis=1, keepdims=True)
        policy = np.where(is_whole, ratio(mean, total), frequencies)
    overall = log.counts.sum(axis=0) * np.ones((log.shape[0], 1))
    if log.valid is not None:
        allowed = log.valid | ~log.valid.any(axis=1, keepdims=True)
        overall *= allowed
        overall += allowed & ~overall.any(axis=1, keepdims=True)
    overall /= overall.sum(axis=1, keepdims=True)
    return np.where(policy.any(axis=1, keepdims=True), policy, overall)
