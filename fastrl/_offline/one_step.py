"""One-step updates on the caller's own table.

Each call changes the table in place, exactly as applying the transitions one after another would.
If it raises an error, the table is as it was.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from .._utils import checks as check
from .._utils.policy import policy_at
from ..kernels.compiler.jit import Array
from ..kernels.offline.one_step import CACHED_BYTES, NO_FAULT, apply_transitions

# The dtypes that the kernel reads as they are. Each costs a compilation; others cost a copy.
_INDICES = frozenset(map(np.dtype, (np.int32, np.int64)))
_FLAGS = frozenset([np.dtype(bool)])
_LONG_BATCH = 2**15  # rows that repay a copy of a small table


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
    """TD(0): v[s] += α·(r + γ·v[s′] − v[s]), row after row.

    `v` is a writable float32 or float64 array (S,). The other arrays have one entry per
    transition, and so may `gamma`. Where `terminated`, the target is r and s′ is ignored.
    """
    table = check.table("v", v, "(S,)", 1)[:, None]
    _apply(table, states, None, rewards, next_states, None, terminated, alpha, gamma)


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
    """Q-learning: q[s, a] += α·(r + γ·max q[s′] − q[s, a]), row after row.

    `q` is a writable float32 or float64 array (S, A), and `valid` an optional mask of that shape.
    The other arrays have one entry per transition, and so may `gamma`. Where `terminated`, the
    target is r and s′ is ignored.
    """
    table, taken = check.table("q", q, "(S, A)", 2), _given("actions", actions)
    _apply(table, states, taken, rewards, next_states, None, terminated, alpha, gamma, valid)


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
    """SARSA: q[s, a] += α·(r + γ·q[s′, a′] − q[s, a]), row after row.

    `q` is a writable float32 or float64 array (S, A). The other arrays have one entry per
    transition, and so may `gamma`. Where `terminated`, the target is r, and s′ and a′ are ignored.
    """
    table, taken = check.table("q", q, "(S, A)", 2), _given("actions", actions)
    taken_next = _given("next_actions", next_actions)
    _apply(table, states, taken, rewards, next_states, taken_next, terminated, alpha, gamma)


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
    policy: ArrayLike | None = None,
    valid: ArrayLike | None = None,
) -> None:
    """Expected SARSA: q[s, a] += α·(r + γ·Σ π(a′ | s′)·q[s′, a′] − q[s, a]), row after row.

    π is either `epsilon`-greedy on `q` as it changes, or a fixed `policy`: actions (S,) or
    probabilities (S, A). The other arguments are those of `q_learning_update`.
    """
    if (epsilon is None) == (policy is None):
        raise TypeError("expected_sarsa_update takes exactly one of epsilon= and policy=")
    table, taken = check.table("q", q, "(S, A)", 2), _given("actions", actions)
    if epsilon is not None:
        epsilon = check.fraction("epsilon", epsilon)
    rows = states, taken, rewards, next_states, None, terminated
    _apply(table, *rows, alpha, gamma, valid, epsilon, policy)


def _given(name: str, values: Any) -> Any:
    if values is None:  # to the kernel, None would pick another rule
        raise TypeError(f"{name} is None; expected one action per row")
    return values


def _column(name: str, values: Any, native: frozenset[Any]) -> Array:
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype in native:
        return values
    array = check.column(name, values)
    if array.dtype in native:
        return array
    if native is _FLAGS:
        return check.flags(name, array)
    if native is check.FLOATS:
        return array.astype(np.float64)
    if array.dtype == bool:
        raise TypeError(f"{name} holds booleans; expected integer indices")
    with np.errstate(invalid="ignore"):
        whole = array.astype(np.int64)
    if array.dtype.kind == "f":
        whole[whole != array] = -1  # the kernel refuses it, unless termination makes it moot
    return whole


def _apply(
    q: Array,
    states: Any,
    actions: Any,
    rewards: Any,
    next_states: Any,
    next_actions: Any,
    terminated: Any,
    alpha: Any,
    gamma: Any,
    valid: Any = None,
    epsilon: float | None = None,
    policy: Any = None,
) -> None:
    alpha, gammas = check.fraction("alpha", alpha), None
    if check.is_lone(gamma):
        gamma = check.fraction("gamma", gamma)
    else:
        gamma, gammas = 0.0, _column("gamma", gamma, check.FLOATS)
    s = _column("states", states, _INDICES)
    a = None if actions is None else _column("actions", actions, _INDICES)
    r = _column("rewards", rewards, check.FLOATS)
    s2 = _column("next_states", next_states, _INDICES)
    a2 = None if next_actions is None else _column("next_actions", next_actions, _INDICES)
    ends = _column("terminated", terminated, _FLAGS)
    for other in a, r, s2, a2, ends, gammas:
        if other is not None and len(other) != len(s):
            check.same_length(
                states=s,
                actions=a,
                rewards=r,
                next_states=s2,
                next_actions=a2,
                terminated=ends,
                gamma=gammas,
            )
    if valid is not None:
        valid = check.shaped("valid", check.flags("valid", valid), q.shape)
    by_row = policy is not None and len(s) < len(q) // 2  # read only what the batch needs
    if by_row:
        policy = _policy_by_row(policy, q.shape, valid, s2, ends)
    elif policy is not None:
        policy = policy_at(slice(None), policy, q.shape, valid, "policy")
    if policy is not None and policy.ndim == 1:  # the expectation over one action is SARSA's target
        a2, policy = policy if by_row else policy.take(s2, mode="clip"), None

    def apply(table: Array, undo: Array | None) -> int:
        rule = alpha, gamma, gammas, policy, by_row, epsilon, valid
        return apply_transitions(table, s, a, r, s2, a2, ends, *rule, undo)

    if len(s) >= max(4 * q.size, _LONG_BATCH) and q.nbytes <= CACHED_BYTES and _try(q, apply):
        return
    row = apply(q, np.empty(len(s), q.dtype))
    if row != NO_FAULT:
        _check_indices(q, row, ends, states, actions, next_states, next_actions)
        if gammas is not None:
            check.fraction(f"gamma[{row}]", gammas[row])
        check.finite("rewards", r[: row + 1])
        action, next_action = (None if x is None else x[row] for x in (a, a2))
        _blame_table(q, row, s[row], action, None if ends[row] else s2[row], next_action, valid)


def _policy_by_row(
    policy: Any, shape: tuple[int, ...], valid: Array | None, next_states: Array, ends: Array
) -> Array:
    """The policy in each row's next state. The kernel refuses one that is out of range."""
    read = ~ends & (next_states >= 0) & (next_states < shape[0])
    part = policy_at(next_states[read], policy, shape, valid, "policy")
    rows = np.zeros((len(ends), *part.shape[1:]), part.dtype)
    rows[read] = part
    return rows


def _try(q: Array, apply: Callable[[Array, Array | None], int]) -> bool:
    """Apply a batch with no undo log. A value that is not finite stays so, and shows at the end."""
    trial = q.copy()
    if apply(trial, None) != NO_FAULT:
        return False
    if not (np.isfinite(trial).all() or (np.isfinite(trial) | (trial == q)).all()):
        return False
    q[...] = trial
    return True


def _check_indices(
    q: Array, row: int, ends: Array, states: Any, actions: Any, next_states: Any, next_actions: Any
) -> None:
    """Check the rows up to the faulty one as the caller wrote them."""
    ignored = ends[: row + 1]
    for name, values, size, unread in [
        ("states", states, q.shape[0], False),
        ("actions", actions, q.shape[1], False),
        ("next_states", next_states, q.shape[0], ignored),
        ("next_actions", next_actions, q.shape[1], ignored),
    ]:
        if values is not None:
            check.indices(name, check.column(name, values)[: row + 1], size, unread)


def _blame_table(
    q: Array,
    row: int,
    state: int,
    action: int | None,
    next_state: int | None,
    next_action: int | None,
    valid: Array | None,
) -> NoReturn:
    """Explain a faulty row whose own entries are in order."""
    if valid is not None and not valid[state, action]:
        raise ValueError(f"actions[{row}] is {action}, which is not valid in state {state}")
    read = [(state, action or 0)]
    if next_state is not None:
        allowed = range(q.shape[1]) if valid is None else np.flatnonzero(valid[next_state]).tolist()
        if not allowed:
            raise ValueError(f"next_states[{row}] is {next_state}, which has no valid action")
        read += [(next_state, b) for b in (allowed if next_action is None else [next_action])]
    for position in sorted(read, key=lambda at: q[at] == -np.inf):  # −inf may be only a mask
        if not np.isfinite(q[position]):
            name, shown = ("v", position[:1]) if action is None else ("q", position)
            raise ValueError(f"{check.entry(name, shown, q[position])}, and row {row} reads it")
    raise FloatingPointError(f"the values diverge: the update of row {row} overflows {q.dtype}")
