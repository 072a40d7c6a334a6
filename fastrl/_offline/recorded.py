"""Run a learner over recorded episodes, on the caller's own table.

It works on a float64 copy of the table's rows that the episodes visit, and writes them back at the
end. So a failed call changes nothing, the cost depends on the batch and not on the table, and one
compilation serves every dtype.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._core import schedules
from .._core.transitions import Transitions
from .._td import method as methods
from .._td import policies
from .._td.method import Method
from .._utils import checks as check
from .._utils.policy import policy_at
from ..kernels.compiler.jit import Array
from ..kernels.offline.episodes import learn_rows, renumber
from ..kernels.td.control import EXPECTED, RESAMPLED, SAMPLED, STATE
from ..kernels.td.credit.double import Double
from . import logs

_READER = logs.LogReader(
    "states actions rewards next_states next_actions terminated truncated",
    optional="actions next_actions truncated",
)
_UNREAD = check.read_only(np.empty(0, np.int64))
_ENTRIES_PER_ROW = 16  # Up to this, copying the table is faster than finding the states visited.


def learn(
    method: Method,
    tables: dict[str, Any],
    given: tuple[Any, ...],
    alpha: Any,
    gamma: Any,
    policy: Any = None,
    target_policy: Any = None,
    valid: Any = None,
    epsilon: Any = None,
    seed: check.Seed = 0,
) -> None:
    """Update `tables` in place from the columns `given`, which come in the order of `_READER`.

    `tables` holds the values by name, and after them Double Q-learning's second estimate or Monte
    Carlo's counts. Unless the whole table is copied, `used` lists the states that the log visits,
    and `numbered` is the log with each state replaced by its position in that list.
    """
    by_state, off_policy = method.target == STATE, target_policy is not None
    if policy is None and methods.importance_sampling(method, off_policy):
        raise TypeError("target_policy needs policy=, which the episodes followed")
    if method.target == EXPECTED and not off_policy and (epsilon is None) == (policy is None):
        raise TypeError("Expected SARSA takes exactly one of epsilon= and policy=")
    arrays = _tables(tables, by_state)
    shape = arrays[0].shape
    if by_state and off_policy:
        shape = shape[0], _n_actions(policy, shape[0])
    valid = None if valid is None else check.shaped_flags("valid", valid, shape)
    in_episodes = method.credit is not Double
    actions = None if by_state and not off_policy else check.column("actions", given[1])
    log = _READER.checked(_READER.columns((given[0], actions, *given[2:])), shape)
    ends = logs.episode_ends(log)
    if in_episodes:
        logs.require_episodes(log, ends)
    rate = schedules.ByVisits() if "counts" in tables else check.fraction("alpha", alpha)
    gamma = check.fraction("gamma", gamma)
    epsilon = 0.0 if epsilon is None else check.fraction("epsilon", epsilon)
    if method.target == SAMPLED and not off_policy and log.next_action is None:
        good = ~ends | log.terminated
        check.require("terminated", log.terminated, good, "next_actions to bootstrap from")

    used: Any = slice(None)
    numbered, n_values = log, 2 if method.credit is Double else 1
    large = shape[0] * shape[1] > _ENTRIES_PER_ROW * len(log.state)
    whole = valid is None and not large and _are_usable(tables, arrays)
    if not whole:
        used, numbered = _renumbered(log, ends if in_episodes else True)
    behaviour, target = _policies(method, used, numbered, shape, valid, policy, target_policy)
    if not len(log.state):
        return
    copies = [array[used].astype(np.float64, order="C", copy=whole) for array in arrays]
    allowed = None
    if not whole and (valid is not None or not _are_usable(tables, copies)):
        allowed = _allowed(dict(zip(tables, copies, strict=True)), used, valid)
    if allowed is not None:
        logs.require_valid(allowed, log, numbered)
        if target is not None:
            name = "target_policy" if off_policy else "policy"
            for row, action in np.argwhere((target > 0) & ~allowed):
                fault = check.entry(name, (used[row], action), target[row, action])
                raise ValueError(f"{fault}; expected 0 for an action that is worth -inf")
        copies[:n_values] = (np.where(allowed, values, -np.inf) for values in copies[:n_values])

    masked, room = allowed is not None, (1, len(log.state) + 1)
    learner = methods.new_learner(method, methods.new_table(copies[0]), masked, room, *copies[1:])
    known = policies.tables(shape[1], behaviour, target, draws=method.resample_next_action)
    learner = methods.configured(learner, method, known, off_policy, 1, acts=False)
    settings = learner.control[0]
    settings["alpha"], settings["gamma"] = schedules.as_record(rate), gamma
    settings["epsilon"] = schedules.as_record(epsilon)
    is_sound = type(seed) is int and seed >= 0  # To check it would slow a short batch.
    if method.credit is Double or method.resample_next_action or not is_sound:
        settings["rng"] = check.seeds(seed, 1)[0]
    learn_rows(learner, *_kernel_columns(numbered, ends))

    if isinstance(learner.credit, Double):
        copies = [learner.credit.pair.q[k::2] for k in (0, 1)]
    for k, array in enumerate(arrays):
        if allowed is not None:
            copies[k] = np.where(allowed, copies[k], 0)
        if array.dtype != np.float64:
            with np.errstate(over="ignore"):
                copies[k] = copies[k].astype(array.dtype)
        if settings["diverged"] or not check.every(np.isfinite(copies[k])):
            raise FloatingPointError(f"the values diverge: an update overflows {array.dtype}")
    for array, result in zip(arrays, copies, strict=True):
        array[used] = result if allowed is None else np.where(allowed, result, array[used])


def _kernel_columns(log: Transitions, ends: Array) -> list[Array]:
    """Every column is contiguous and read-only, so that one compilation serves all calls."""
    rewards = log.reward.astype(np.float64, copy=False)
    columns = log.state, log.action, rewards, log.next_state, log.next_action, log.terminated, ends
    return [_UNREAD if c is None else check.read_only(np.ascontiguousarray(c)) for c in columns]


def _tables(tables: dict[str, Any], by_state: bool) -> list[Array]:
    layout = ("(S,)", 1) if by_state else ("(S, A)", 2)
    first, *others = arrays = [check.table(name, table, *layout) for name, table in tables.items()]
    for name, other in zip(list(tables)[1:], others, strict=True):
        if np.shares_memory(first, check.shaped(name, other, first.shape)):
            raise ValueError(
                f"{name} shares memory with {next(iter(tables))}; expected a separate array"
            )
    return [array[:, None] for array in arrays] if by_state else arrays


def _n_actions(policy: Any, n_states: int) -> int:
    """State values do not show the number of actions, so it is taken from the policy."""
    table = check.numeric("policy", policy(0) if callable(policy) else policy)
    leading = () if callable(policy) else (n_states,)
    if table.shape[:-1] != leading or not table.ndim or not table.size:
        raise ValueError(f"policy has shape {table.shape}; expected probabilities ({n_states}, A)")
    return table.shape[-1]


def _policies(
    method: Method,
    used: Any,
    numbered: Transitions,
    shape: tuple[int, ...],
    valid: Array | None,
    policy: Any,
    target_policy: Any,
) -> tuple[Array | None, Array | None]:
    """The behaviour and target policies' probabilities in the states `used`, where needed."""
    if method.resample_next_action and (policy is None or target_policy is not None):
        raise TypeError("resample_next_action needs a policy= to draw from, and no target_policy")
    if policy is None and target_policy is None:
        return None, None

    def read(name: str, given: Any) -> Array:
        return policies.probabilities(policy_at(used, given, shape, valid, name), shape[1])

    if target_policy is None:
        if method.target not in (EXPECTED, RESAMPLED):
            raise TypeError("policy is used only for importance sampling; pass a target_policy too")
        return (table := read("policy", policy)), table
    greedy = methods.named_target(method, target_policy)
    target = None if greedy else read("target_policy", target_policy)
    behaviour = None if policy is None else read("policy", policy)
    if behaviour is None or not methods.importance_sampling(method, off_policy=True):
        return None, target
    if target is not None:
        unread = False if valid is None else ~valid[used].any(axis=1)
        policies.require_coverage(behaviour, target, unread, used)
    taken = behaviour[numbered.state, numbered.action] > 0
    check.require("actions", numbered.action, taken, "one that policy can take in its state")
    return behaviour, target


def _renumbered(log: Transitions, ends: Array | bool) -> tuple[Array, Transitions]:
    """Return the distinct states, and the log with each state as its position among them."""
    # Within an episode the next state is that of the next row, so only truncations add any.
    later = np.flatnonzero(ends & ~log.terminated)
    occurring = np.append(log.state, log.next_state[later])
    numbers, distinct = np.empty((2, len(occurring)), np.int64)
    slots = np.zeros(2 << len(occurring).bit_length(), np.uint32)
    count = renumber(occurring, numbers, distinct, slots)
    states, next_states = numbers[: len(log.state)], np.zeros_like(log.state)
    next_states[:-1], next_states[later] = states[1:], numbers[len(states) :]
    return distinct[:count], log._replace(state=states, next_state=next_states)


def _usable(name: str, values: Array) -> Array:
    return np.isfinite(values) & (values >= 0) if name == "counts" else np.isfinite(values)


def _are_usable(names: Iterable[str], tables: list[Array]) -> bool:
    return all(map(check.every, map(_usable, names, tables)))


def _allowed(parts: dict[str, Array], used: Array, valid: Array | None) -> Array | None:
    """Mask the actions that are `valid` and not worth −inf, or return None if that is all.

    Raise if an entry that is not masked is NaN or infinite, or is a negative count.
    """
    allowed = np.ones(next(iter(parts.values())).shape, bool) if valid is None else valid[used]
    for name in parts.keys() - {"v", "counts"}:
        allowed = allowed & (parts[name] != -np.inf)
    for name, values in parts.items():
        if (bad := allowed & ~_usable(name, values)).any():
            row, column = np.argwhere(bad)[0]
            position = (used[row],) if "v" in parts else (used[row], column)
            fault = check.entry(name, position, values[row, column])
            raise ValueError(f"{fault}, and the episodes visit that state")
    return None if allowed.all() else allowed
