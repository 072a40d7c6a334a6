"""Least-squares policy iteration."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ..._core.reuse_watch import require_own_arrays
from ..._core.transitions import Transitions
from ..._features.base import Features
from ..._features.reading import features_in
from ..._io.fields import Fields
from ..._io.state import Savable
from ..._planning.solution import ConvergenceWarning
from ..._utils import checks as check
from ..._utils.habits import advising
from ..._utils.sparse import is_sparse
from ...kernels.compiler.jit import Array
from ..logs import LogReader
from .prediction import checked_basis, checked_ridge, norm
from .samples import Basis, FeatureRows, Matrix, Samples, require_fitting_bounds
from .solving import solve
from .sums import sums_for
from .support import SupportedSamples, supported

_READER = LogReader("features actions rewards next_features terminated gamma")
_TIE = 1e-7  # A smaller gain, relative to the greatest value, is rounding error.
_MOST_FALLS = 3
_UNSTABLE = "its policies do not settle"


class _Ridge(NamedTuple):
    """A ridge that draws each weight towards `weight`, at which every state is worth `value`."""

    size: float
    value: float = 0.0
    weight: float = 0.0


@dataclass(frozen=True, eq=False)
class LSPIResult(Savable):
    """The linear action values that `lspi` found.

    Attributes
    ----------
    weights : ndarray of shape (d, A)
        A column for each action.
    iterations : int
        How many policies were evaluated in the run that gave the weights.
    converged : bool
        Whether the weights are the values of a policy that is greedy in them.
    ridge : float
        The ridge that gave the weights.
    basis : features object or None
        What encodes the observations, if `lspi` was given a basis.
    seen : ndarray of bool, shape (d, A), or None
        Which features the samples had with each action. A state's supported actions are those
        that were seen with the most of its nonzero features. With None, all are supported.

    Examples
    --------
    >>> cells, moves = np.repeat(np.arange(3), 2), np.tile([0, 1], 3)  # The exit is on the right.
    >>> after = (cells + 2 * moves - 1).clip(0)
    >>> log = cells, moves, -np.ones(6), after, after == 3
    >>> result = fastrl.lspi(*log, gamma=0.5, basis=np.eye(3))
    >>> result.values(2).round(6).tolist()
    [-1.75, -1.0]
    """

    weights: Array = field(repr=False)
    iterations: int
    converged: bool
    ridge: float
    basis: Features | None = None
    seen: Array | None = field(default=None, repr=False)

    def values(self, features: Matrix) -> Array:
        """Compute the action values of some states.

        Parameters
        ----------
        features : array_like or sparse matrix of shape (n, d) or (d,)
            The features of some states or of one. With a `basis`, the observations instead.

        Returns
        -------
        ndarray of shape (n, A), or (A,) for one state
            The value of each action, or −inf if the samples do not support it in that state.
        """
        return self._values(features, None)

    def _values(self, features: Matrix, valid: ArrayLike | None) -> Array:
        given: Any = features if is_sparse(features) else check.numeric("features", features)
        if self.basis is not None:
            given, single = self.basis.rows("features", given)
        elif single := given.ndim == 1:
            given = given.reshape(1, -1)
        rows = FeatureRows("features", given, self.basis)
        rows.require_width(len(self.weights), "each fitted sample")
        values = np.empty((len(rows), self.weights.shape[1]))
        mask = np.broadcast_to(
            True if valid is None else _mask(valid, values, single), values.shape
        )
        for chunk in rows.chunks():
            matrix, allowed = rows.read(chunk), mask[chunk]
            with np.errstate(all="ignore"):
                values[chunk] = matrix @ self.weights
            if not np.isfinite(values[chunk]).all():
                rows.require_finite(chunk)
            if self.seen is not None:
                allowed = supported(matrix, self.seen, allowed)
            values[chunk][~allowed] = -np.inf
        return values[0] if single else values

    def greedy_actions(self, features: Matrix, *, valid: ArrayLike | None = None) -> Array:
        """Choose the best supported action in some states, and the first of those that tie.

        In a state without any, it is the first valid action.

        Parameters
        ----------
        features : array_like or sparse matrix of shape (n, d) or (d,)
            The features of some states or of one. With a `basis`, the observations instead.
        valid : array_like of bool, shape (n, A) or (A,), optional
            The actions to choose from.

        Returns
        -------
        ndarray of shape (n,), or an integer for one state
            The actions.
        """
        values = self._values(features, valid)
        if valid is not None:
            unsupported = np.isneginf(values).all(axis=-1, keepdims=True)
            values = np.where(unsupported, check.flags("valid", valid), values)
        return values.argmax(axis=-1)

    def _state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @classmethod
    def _from_fields(cls, fields: Fields) -> Self:
        basis = features_in(fields, "basis")
        weights = fields.array("weights", np.float64, (basis.n_features if basis else None, None))
        check.table_size(*weights.shape)
        return cls(
            check.read_only(check.finite("weights", weights)),
            check.count("iterations", fields["iterations"]),
            check.switch("converged", fields["converged"]),
            checked_ridge(fields["ridge"]),
            basis,
            check.read_only(fields.array("seen", bool, weights.shape))
            if "seen" in fields
            else None,
        )


def _mask(valid: ArrayLike, values: Array, single: bool) -> Array:
    mask = check.flags("valid", valid)
    check.shaped("valid", mask, values.shape[single:], values.shape[-1:])
    some = np.asarray(mask.any(axis=-1))
    check.require("any of valid", some, some, "an action to choose")
    return mask


@advising
def lspi(
    features: Matrix,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_features: Matrix,
    terminated: ArrayLike,
    *,
    gamma: float | ArrayLike,
    n_actions: int | None = None,
    next_valid: ArrayLike | None = None,
    ridge: float | None = None,
    basis: Basis = None,
    max_iterations: int = 50,
) -> LSPIResult:
    """Find a policy from a batch of transitions by least-squares policy iteration.

    Each action has its own weights for the state's features, and each iteration evaluates the
    greedy policy by LSTD (Lagoudakis and Parr, 2003). It stops when no sample's next action would
    change. The rows may come in any order.

    The policy chooses among the actions that were sampled with the most of a state's features. A
    transition into a state for which there is no such action is censored, as in `MDP.estimate`.

    Parameters
    ----------
    features : array_like or sparse matrix of shape (n, d)
        The features of each sample's state. With a `basis`, the observations instead.
    actions : array_like of int, shape (n,)
        The action taken.
    rewards : array_like of float, shape (n,)
        The reward received.
    next_features : array_like or sparse matrix of shape (n, d)
        The same for the next state. It is ignored where `terminated` is set.
    terminated : array_like of bool, shape (n,)
        Whether the next state is terminal, so that its value is 0. A time limit does not count.
    gamma : float or array_like of shape (n,)
        The discount, from 0 to 1, or one for each transition.
    n_actions : int, optional
        By default the width of `next_valid`, or else the greatest action plus 1.
    next_valid : array_like of bool, shape (n, A), optional
        The actions that each next state allows.
    ridge : float, optional
        Added to the diagonal of each system. By default there is none at first. If the policies
        cycle or keep getting worse, it starts again with a ridge that weighs as much as one sample,
        and if that fails, once more without. For costs and tile features, that ridge draws the
        values towards that of paying for ever, and not towards 0.
    basis : features object or array_like of shape (S, d), optional
        Encodes the observations, as a `TileCoding` does. The feature matrix is then never held in
        full.
    max_iterations : int, default 50
        The most policies to evaluate after each start.

    Returns
    -------
    LSPIResult
        The weights, with methods for action values and greedy actions.

    Raises
    ------
    numpy.linalg.LinAlgError
        If the system has no solution, as when γ is 1 and rewards never end. A `ridge` helps.

    Warns
    -----
    ConvergenceWarning
        If the policies cycle, or `max_iterations` is reached first.

    Examples
    --------
    >>> cells, moves = np.repeat(np.arange(3), 2), np.tile([0, 1], 3)  # The exit is on the right.
    >>> after = (cells + 2 * moves - 1).clip(0)
    >>> log = cells, moves, -np.ones(6), after, after == 3
    >>> result = fastrl.lspi(*log, gamma=0.5, basis=np.eye(3))
    >>> result.converged, result.greedy_actions([0, 1, 2]).tolist()
    (True, [1, 1, 1])
    """
    ridge, basis = None if ridge is None else checked_ridge(ridge), checked_basis(basis)
    max_iterations = check.count("max_iterations", max_iterations, least=1)
    require_own_arrays("features", features, next_features, terminated)
    now = FeatureRows("features", features, basis)
    following = FeatureRows("next_features", next_features, basis)
    given = Samples(_READER, now, actions, rewards, following, terminated, gamma)
    _set_actions(given, n_actions, next_valid)
    require_fitting_bounds(basis, now.sample())
    samples = SupportedSamples(given)

    used = first = _Ridge(ridge or 0.0)
    with np.errstate(all="ignore"):
        weights, iterations, fault = _iterate(samples, used, max_iterations, ridge is None)
        if fault == _UNSTABLE:
            used = _one_sample_ridge(samples)
            weights, iterations, fault = _iterate(samples, used, max_iterations, False)
            if fault and not (exact := _iterate(samples, first, max_iterations, False))[2]:
                used, (weights, iterations, fault) = first, exact
    if fault:
        message = f"lspi stopped after {iterations} iterations: {fault}. A ridge above"
        warnings.warn(f"{message} {used.size:.3g} may help", ConvergenceWarning, stacklevel=3)
    weights, seen = map(check.read_only, (weights, samples.seen))
    return LSPIResult(weights, iterations, not fault, used.size, basis, seen)


def _iterate(
    samples: SupportedSamples, ridge: _Ridge, most: int, give_up: bool
) -> tuple[Array, int, str]:
    """Return the weights, the number of iterations, and the reason if it did not converge.

    With `give_up`, it stops once the sum of the values has fallen several times. Exact policy
    iteration never lowers a value, so this cannot happen where the features represent the values.
    Cycles are found by Brent's method, which saves the weights at every power of two.
    """
    weights = saved = np.zeros(samples.seen.shape)
    total, falls = -np.inf, 0
    for iteration in range(1, most + 1):
        previous, weights = weights, _evaluate_greedy(samples, weights, ridge)
        before, (converged, total) = total, _compare(samples, previous, weights)
        falls += total < before - _TIE * abs(before)
        cycles = np.array_equal(weights, saved)
        if converged:
            return weights, iteration, ""
        if give_up and (cycles or falls == _MOST_FALLS):
            return weights, iteration, _UNSTABLE
        if cycles:
            return weights, iteration, "its policies cycle"
        saved = saved if iteration & (iteration - 1) else weights
    return weights, most, "it reached max_iterations"


def _set_actions(samples: Samples, n_actions: Any, next_valid: Any) -> None:
    """Give the samples their number of actions and their mask."""
    actions, n_features = samples.log.action, samples.features.n_features
    with check.asking_for_flags():
        valid = None if next_valid is None else check.numeric("next_valid", next_valid)
    if not len(actions):
        raise ValueError("there are no samples; expected at least one")
    if n_actions is not None:
        n_actions = check.count("n_actions", n_actions, 1, check.MAX_PAIRS)
    elif valid is not None and valid.ndim == 2:
        n_actions = valid.shape[1]
    else:  # A bad action is reported later, when its chunk is read.
        n_actions = int(np.clip(np.nan_to_num(float(np.fmax.reduce(actions))), 0, 2**31)) + 1
    if n_features * n_actions > check.MAX_PAIRS:
        raise ValueError(
            f"{n_features:,} features and {n_actions:,} actions need too many weights; "
            f"expected at most {check.MAX_PAIRS:,}"
        )
    if valid is not None:
        with check.asking_for_flags():
            check.shaped("next_valid", valid, (len(actions), n_actions))
    samples.log, samples.n_actions = samples.log._replace(next_valid=valid), n_actions


def _evaluate_greedy(samples: SupportedSamples, weights: Array, ridge: _Ridge) -> Array:
    """LSTD's weights for the policy that is greedy in `weights`."""
    given = samples.samples
    sums, norms = sums_for(given.features, given.n_actions), []
    for chunk in samples:
        greedy = _next_values(chunk, weights).argmax(axis=1)
        reward = chunk.reward - (1 - chunk.gamma) * ridge.value  # This lowers all values alike.
        sums.add_by_action(chunk._replace(reward=reward, next_action=greedy))
        norms.append(norm(reward))
    given.require_finite(system := sums.system())
    # The solution of least norm would credit an untried action with rewards that others earned.
    found = solve(system, ridge.size, norm(np.array(norms)), only_seen=True) + ridge.weight
    return np.ascontiguousarray(found.reshape(given.n_actions, -1).T)


def _compare(samples: SupportedSamples, old: Array, new: Array) -> tuple[bool, float]:
    """Whether the old greedy actions are still greedy, and the sum of the new greedy values."""
    stable, total = True, 0.0
    for chunk in samples:
        values = _next_values(chunk, new)
        best = values.max(axis=1)
        total += best.sum()
        if stable:
            chosen = values[np.arange(len(values)), _next_values(chunk, old).argmax(axis=1)]
            stable = not (best - chosen > _TIE * abs(best).max()).any()
    return stable, total


def _one_sample_ridge(samples: SupportedSamples) -> _Ridge:
    """Its size is the mean square of the features that are not 0, which for tiles is 1.

    Where steps cost, a pull towards 0 would make rarely sampled features look like an exit. So it
    pulls towards the value of going on for ever at the mean cost, if equal weights can express
    that value: that is, if every state's features have the same sum.
    """
    squares = count = reward = decay = 0.0
    least, most = np.inf, -np.inf
    for chunk in samples.uncensored():
        entries = chunk.state.data if is_sparse(chunk.state) else chunk.state
        squares += np.square(entries).sum()
        count += int(np.count_nonzero(entries))
        totals, goes_on = chunk.state.sum(axis=1), chunk.gamma > 0
        least, most = min(least, totals.min()), max(most, totals.max())
        reward += chunk.reward[goes_on].sum()
        decay += (1 - chunk.gamma[goes_on]).sum()
    if reward < 0 < decay and most - least < 1e-6 * most:
        return _Ridge(float(squares / count), reward / decay, reward / decay / most)
    return _Ridge(float(squares / count))


def _next_values(chunk: Transitions, weights: Array) -> Array:
    """The action values of the next states: −inf if not valid, and 0 where nothing bootstraps."""
    values, ignored = chunk.next_state @ weights, chunk.gamma == 0
    if chunk.next_valid is not None:
        values[~chunk.next_valid] = -np.inf
    values[ignored] = 0
    return values
