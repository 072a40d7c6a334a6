"""One-step updates on the caller's own table."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from .._core.transitions import Transitions
from .._planning.operators import PolicyLike
from .._td.method import new_control, new_table
from .._utils import checks as check
from .._utils.policy import policy_at
from ..kernels.compiler.jit import Array
from ..kernels.offline.one_step import CACHED_BYTES, NO_FAULT, Maxima, apply_transitions
from ..kernels.td.values.table import cache_greedy_actions
from .logs import LogReader, require_valid

_LONG_BATCH = 2**15  # With this many rows, copying a small table is cheaper than an undo log.
_WIDE_ROW = 17  # From this many actions on, caching a row's maximum is cheaper than searching it.
_STATES = LogReader("states rewards next_states terminated gamma")
_PAIRS = LogReader("states actions rewards next_states terminated gamma")
_SARSA = LogReader("states actions rewards next_states next_actions terminated gamma")


def td_update(
    v: Array,
    states: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    terminated: ArrayLike,
    *,
    alpha: float,
    gamma: float | ArrayLike,
) -> None:
    """Apply TD(0) to state values, for a batch of transitions.

    Each row does ``v[s] += α·(r + γ·v[s′] − v[s])``. The result is exactly that of applying the
    rows one after another.

    Parameters
    ----------
    v : ndarray of shape (S,)
        The state values, which are updated in place: float32 or float64, or a CPU tensor.
    states : array_like of int, shape (n,)
        The state of each transition.
    rewards : array_like of float, shape (n,)
        The reward received.
    next_states : array_like of int, shape (n,)
        The state reached. It is ignored where `terminated` is set.
    terminated : array_like of bool, shape (n,)
        Whether the next state is terminal, so that its value is 0. A time limit does not count.
    alpha : float
        The step size, from 0 to 1.
    gamma : float or array_like of shape (n,)
        The discount, from 0 to 1, or one for each transition.

    Raises
    ------
    ValueError, IndexError or TypeError
        If an argument is bad. The table is then unchanged.
    FloatingPointError
        If an update overflows the table's dtype. The table is then unchanged.

    Examples
    --------
    >>> v = np.array([0.0, 4.0])
    >>> fastrl.td_update(v, [0], [1.0], [1], [False], alpha=0.5, gamma=0.5)
    >>> v.tolist()
    [1.5, 4.0]
    """
    given = states, rewards, next_states, terminated, gamma
    _apply(check.table("v", v, "(S,)", 1)[:, None], _STATES, given, alpha)


def q_learning_update(
    q: Array,
    states: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    terminated: ArrayLike,
    *,
    alpha: float,
    gamma: float | ArrayLike,
    valid: ArrayLike | None = None,
) -> None:
    """Apply Q-learning to action values, for a batch of transitions.

    Each row does ``q[s, a] += α·(r + γ·max q[s′] − q[s, a])``. The result is exactly that of
    applying the rows one after another.

    Parameters
    ----------
    q : ndarray of shape (S, A)
        The action values, which are updated in place: float32 or float64, or a CPU tensor.
    states : array_like of int, shape (n,)
        The state of each transition.
    actions : array_like of int, shape (n,)
        The action taken.
    rewards : array_like of float, shape (n,)
        The reward received.
    next_states : array_like of int, shape (n,)
        The state reached. It is ignored where `terminated` is set.
    terminated : array_like of bool, shape (n,)
        Whether the next state is terminal, so that its value is 0. A time limit does not count.
    alpha : float
        The step size, from 0 to 1.
    gamma : float or array_like of shape (n,)
        The discount, from 0 to 1, or one for each transition.
    valid : array_like of bool, shape (S, A), optional
        The actions that each state allows. The others enter no target, and must not be taken.

    Raises
    ------
    ValueError, IndexError or TypeError
        If an argument is bad. The table is then unchanged.
    FloatingPointError
        If an update overflows the table's dtype. The table is then unchanged.

    Examples
    --------
    >>> q = np.array([[0.0, 0.0], [2.0, 4.0]])
    >>> fastrl.q_learning_update(q, [0], [1], [1.0], [1], [False], alpha=0.5, gamma=0.5)
    >>> q[0].tolist()
    [0.0, 1.5]
    """
    given = states, actions, rewards, next_states, terminated, gamma
    _apply(check.table("q", q, "(S, A)", 2), _PAIRS, given, alpha, valid)


def sarsa_update(
    q: Array,
    states: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    next_actions: ArrayLike,
    terminated: ArrayLike,
    *,
    alpha: float,
    gamma: float | ArrayLike,
) -> None:
    """Apply SARSA to action values, for a batch of transitions.

    Each row does ``q[s, a] += α·(r + γ·q[s′, a′] − q[s, a])``. The result is exactly that of
    applying the rows one after another.

    Parameters
    ----------
    q : ndarray of shape (S, A)
        The action values, which are updated in place: float32 or float64, or a CPU tensor.
    states : array_like of int, shape (n,)
        The state of each transition.
    actions : array_like of int, shape (n,)
        The action taken.
    rewards : array_like of float, shape (n,)
        The reward received.
    next_states : array_like of int, shape (n,)
        The state reached. It is ignored where `terminated` is set.
    next_actions : array_like of int, shape (n,)
        The action taken in the next state. It is ignored where `terminated` is set.
    terminated : array_like of bool, shape (n,)
        Whether the next state is terminal, so that its value is 0. A time limit does not count.
    alpha : float
        The step size, from 0 to 1.
    gamma : float or array_like of shape (n,)
        The discount, from 0 to 1, or one for each transition.

    Raises
    ------
    ValueError, IndexError or TypeError
        If an argument is bad. The table is then unchanged.
    FloatingPointError
        If an update overflows the table's dtype. The table is then unchanged.

    Examples
    --------
    >>> q = np.array([[0.0, 0.0], [2.0, 4.0]])
    >>> fastrl.sarsa_update(q, [0], [1], [1.0], [1], [0], [False], alpha=0.5, gamma=0.5)
    >>> q[0].tolist()
    [0.0, 1.0]
    """
    given = states, actions, rewards, next_states, next_actions, terminated, gamma
    _apply(check.table("q", q, "(S, A)", 2), _SARSA, given, alpha)


def expected_sarsa_update(
    q: Array,
    states: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    terminated: ArrayLike,
    *,
    alpha: float,
    gamma: float | ArrayLike,
    epsilon: float | None = None,
    policy: PolicyLike | None = None,
    valid: ArrayLike | None = None,
) -> None:
    """Apply Expected SARSA to action values, for a batch of transitions.

    Each row does ``q[s, a] += α·(r + γ·Σ π(a′ | s′)·q[s′, a′] − q[s, a])``. The result is exactly
    that of applying the rows one after another. Exactly one of `epsilon` and `policy` must give π.

    Parameters
    ----------
    q : ndarray of shape (S, A)
        The action values, which are updated in place: float32 or float64, or a CPU tensor.
    states : array_like of int, shape (n,)
        The state of each transition.
    actions : array_like of int, shape (n,)
        The action taken.
    rewards : array_like of float, shape (n,)
        The reward received.
    next_states : array_like of int, shape (n,)
        The state reached. It is ignored where `terminated` is set.
    terminated : array_like of bool, shape (n,)
        Whether the next state is terminal, so that its value is 0. A time limit does not count.
    alpha : float
        The step size, from 0 to 1.
    gamma : float or array_like of shape (n,)
        The discount, from 0 to 1, or one for each transition.
    epsilon : float, optional
        Take the expectation under the ε-greedy policy of `q`, as `q` changes.
    policy : array_like or callable, optional
        Take the expectation under this fixed policy. It is (S,) actions, (S, A) probabilities, or a
        function from a state to either.
    valid : array_like of bool, shape (S, A), optional
        The actions that each state allows. The others enter no target, and must not be taken.

    Raises
    ------
    ValueError, IndexError or TypeError
        If an argument is bad. The table is then unchanged.
    FloatingPointError
        If an update overflows the table's dtype. The table is then unchanged.

    Examples
    --------
    >>> q = np.array([[0.0, 0.0], [2.0, 4.0]])
    >>> log = [0], [1], [1.0], [1], [False]
    >>> fastrl.expected_sarsa_update(q, *log, alpha=0.5, gamma=0.5, epsilon=1.0)
    >>> q[0].tolist()
    [0.0, 1.25]
    """
    if (epsilon is None) == (policy is None):
        raise TypeError("expected_sarsa_update takes exactly one of epsilon= and policy=")
    if epsilon is not None:
        epsilon = check.fraction("epsilon", epsilon)
    given = states, actions, rewards, next_states, terminated, gamma
    _apply(check.table("q", q, "(S, A)", 2), _PAIRS, given, alpha, valid, epsilon, policy)


def _apply(
    q: Array,
    reader: LogReader,
    given: tuple[Any, ...],
    alpha: Any,
    valid: Any = None,
    epsilon: float | None = None,
    policy: Any = None,
) -> None:
    """The kernel checks each row's values as it goes, so here only the shapes are checked."""
    alpha, log = check.fraction("alpha", alpha), reader.columns(given, native=True)
    s, a, r, s2, ends = log[:5]
    a2 = log.next_action
    gamma, gammas = (log.gamma, None) if type(log.gamma) is float else (0.0, log.gamma)
    if valid is not None:
        valid = check.shaped_flags("valid", valid, q.shape)
    by_row = policy is not None and len(s) < len(q) // 2  # Read only what the batch needs.
    if by_row:
        policy = _policy_by_row(policy, q.shape, valid, s2, ends)
    elif policy is not None:
        policy = policy_at(slice(None), policy, q.shape, valid, "policy")
    if policy is not None and policy.ndim == 1:  # A deterministic policy gives SARSA's target.
        a2, policy = policy if by_row else policy.take(s2, mode="clip"), None

    arguments = s, a, r, s2, a2, ends, alpha, gamma, gammas, policy, by_row, epsilon, valid
    long_batch = len(s) >= _LONG_BATCH and len(s) >= 4 * q.size
    searches = q.shape[1] >= _WIDE_ROW and all(x is None for x in (a2, policy, epsilon, valid))
    if long_batch and q.nbytes <= CACHED_BYTES and _apply_to_copy(q, searches, arguments):
        return
    row = apply_transitions(q, *arguments, np.empty(len(s), q.dtype), None)
    if row != NO_FAULT:
        # Converting may have changed a bad index, so the message comes from the caller's columns.
        log = reader.checked(reader.columns(given).take(slice(row + 1)), q.shape)
        if valid is not None:
            require_valid(valid, log, log)
        _explain_overflow(q, log._replace(next_action=a2), row, valid)


def _policy_by_row(
    policy: Any, shape: tuple[int, ...], valid: Array | None, next_states: Array, ends: Array
) -> Array:
    """The policy in each row's next state. States that are out of range are left to the kernel."""
    read = ~ends & (next_states >= 0) & (next_states < shape[0])
    part = policy_at(next_states[read], policy, shape, valid, "policy")
    rows = np.zeros((len(ends), *part.shape[1:]), part.dtype)
    rows[read] = part
    return rows


def _apply_to_copy(q: Array, caches_maxima: bool, arguments: tuple[Any, ...]) -> bool:
    """Apply a batch to a copy, with no undo log, and keep the result if nothing went wrong.

    A value that becomes NaN or infinite stays so, which lets one check at the end find it.
    """
    trial, maxima = q.copy(), None
    if caches_maxima and not np.isnan(trial).any():
        maxima = Maxima(new_table(trial), new_control())
        cache_greedy_actions(maxima.table)
    arguments += None, maxima
    if apply_transitions(trial, *arguments) != NO_FAULT:
        return False
    if not (np.isfinite(trial).all() or (np.isfinite(trial) | (trial == q)).all()):
        return False
    q[...] = trial
    return True


def _explain_overflow(q: Array, log: Transitions, row: int, valid: Array | None) -> NoReturn:
    """A good row gave a result that is not finite. Name the entry that it read, if one is bad.

    An entry of −inf is named last, because it may only be masking an action.
    """
    read = [(log.state[row], 0 if log.action is None else log.action[row])]
    if not log.terminated[row]:
        state = log.next_state[row]
        allowed = range(q.shape[1]) if valid is None else np.flatnonzero(valid[state])
        actions = allowed if log.next_action is None else [log.next_action[row]]
        read += [(state, action) for action in actions]
    for position in sorted(read, key=lambda at: q[at] == -np.inf):
        if not np.isfinite(q[position]):
            name, shown = ("v", position[:1]) if log.action is None else ("q", position)
            raise ValueError(f"{check.entry(name, shown, q[position])}, and row {row} reads it")
    raise FloatingPointError(f"the values diverge: the update of row {row} overflows {q.dtype}")
