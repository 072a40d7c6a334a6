"""The layouts in which people hold a model, checked and packed into the kernels' `Outcomes`."""

import sys
from typing import Any, NamedTuple, NoReturn

import numpy as np

from . import _checks as check
from .kernels.jit import Array
from .kernels.outcomes import LEAST_PROBABILITY, Outcomes, pack_rows


class Rows(NamedTuple):
    """Compressed rows s·A + a. They may still be the caller's arrays, and no distributions."""

    first: Array
    columns: Array | None  # None for dense rows
    probability: Array
    reward: Array  # (S, A), or flat with one per entry
    terminated: Array | None
    terminal: Array
    valid: Array


def pack(rows: Rows) -> tuple[Outcomes, Array | None, float]:
    """The outcomes, each one's own reward if it has one, and the cancellation in their means."""
    live = rows.valid & ~rows.terminal[:, None]
    by_entry = rows.reward.ndim == 1
    size = np.count_nonzero(rows.probability) if rows.columns is None else len(rows.columns)
    reward = np.where(rows.valid, 0.0, -np.inf)
    if not by_entry:
        np.copyto(reward, rows.reward, where=live)
    first, successor = np.empty(live.size + 1, np.int64), np.empty(size, np.uint32)
    packed = Outcomes(first, successor, np.empty(size), reward, rows.terminal)
    rewards = np.empty(size if by_entry else 0)
    source = rows.first, rows.columns, rows.probability, rows.reward if by_entry else None
    fault, cancellation = pack_rows(*source, rows.terminated, live.ravel(), packed, rewards)
    if fault >= 0:
        _refuse_row(rows, fault)
    used = slice(first[-1])
    packed = packed._replace(successor=successor[used], probability=packed.probability[used])
    return packed, rewards[used] if by_entry else None, cancellation


def _refuse_row(rows: Rows, row: int) -> NoReturn:
    state, action = divmod(row, rows.valid.shape[1])
    entries = slice(rows.first[row], rows.first[row + 1])
    values, where = rows.probability[entries], f"state {state}, action {action}"
    for k in np.flatnonzero(~(values >= LEAST_PROBABILITY)):
        next_state = k if rows.columns is None else rows.columns[entries][k]
        raise ValueError(
            f"P is {values[k]!s} at {where}, next state {next_state}; expected a probability"
        )
    total = values.sum(dtype=np.float64)
    hint = "; a row may be empty only where terminal= or valid= excuses it" if total == 0 else ""
    raise ValueError(f"P sums to {total:.7g} at {where}; expected 1{hint}")


def _is_sparse(matrix: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")  # whoever holds a sparse matrix has imported it
    return sparse is not None and sparse.issparse(matrix)


def _compressed(name: str, matrix: Any) -> Any:
    from scipy.sparse import csr_array

    try:
        result = csr_array(matrix)
        result.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"{name} is not a well-formed sparse matrix: {error}") from error
    return result


def _mask(name: str, values: Any, shape: tuple[int, ...], default: bool) -> Array:
    if values is None:
        return np.full(shape, default)
    return check.flags(name, check.shaped(name, check.numeric(name, values), shape)).copy()


def from_matrix(P: Any, R: Any, terminal: Any, valid: Any) -> Rows:
    sparse = _is_sparse(P)
    P = P if sparse else check.floats("P", P)
    if sparse and P.ndim == 2 and P.shape[1] and P.shape[0] % P.shape[1] == 0:
        shape = n_states, n_actions = P.shape[1], P.shape[0] // P.shape[1]
    elif not sparse and P.ndim == 3 and P.shape[0] == P.shape[2]:
        shape = n_states, n_actions = P.shape[:2]
    else:
        raise ValueError(f"P has shape {P.shape}; expected dense (S, A, S) or sparse (S*A, S)")
    check.table_size(*shape)
    terminal = _mask("terminal", terminal, shape[:1], False)
    valid = _mask("valid", valid, shape, True)
    for state in np.flatnonzero(~(valid.any(axis=1) | terminal)):
        raise ValueError(f"valid[{state}] allows no action, but state {state} is not terminal")

    if sparse:
        P = _compressed("P", P)
        first, columns, probability = P.indptr, P.indices, check.floats("P", P.data)
    else:
        first, columns, probability = (
            np.arange(n_states * n_actions + 1) * n_states,
            None,
            P.ravel(),
        )
    reward = _rewards(R, P, unread=~valid | terminal[:, None])
    return Rows(first, columns, probability, reward, None, terminal, valid)


def _rewards(R: Any, P: Any, unread: Array) -> Array:
    """Rewards as (S, A), or flat with one for each entry of P."""
    n_states, n_actions = unread.shape
    if _is_sparse(R) and R.shape == P.shape != unread.shape:
        R = _compressed("R", R)
        for k in np.flatnonzero(~np.isfinite(R.data)):
            row = np.searchsorted(R.indptr, k, side="right") - 1
            if not unread.flat[row]:
                check.finite(f"R[{row}, {R.indices[k]}]", R.data[k])
    else:
        shapes = dict.fromkeys([(n_states,), unread.shape, P.shape])
        if _is_sparse(R):
            R = check.shaped("R", R, *shapes).toarray()  # type: ignore[attr-defined]
        R = check.shaped("R", check.floats("R", R), *shapes)
        if R.ndim == 1:
            return np.broadcast_to(check.finite("R", R, unread.all(axis=1))[:, None], unread.shape)
        if R.shape == unread.shape:
            return check.finite("R", R, unread)
        check.finite("R", R, unread.reshape(*R.shape[:-1], 1))
    if not _is_sparse(P):
        return R.ravel()
    entry_rows = np.repeat(np.arange(n_states * n_actions), np.diff(P.indptr))
    return check.floats("R", R[entry_rows, P.indices] if len(entry_rows) else [])


def from_columns(
    state: Any,
    action: Any,
    probability: Any,
    reward: Any,
    next_state: Any,
    terminated: Any,
    n_states: int | None,
    n_actions: int | None,
    terminal: Any,
) -> Rows:
    state, action = check.column("state", state), check.column("action", action)
    probability = check.floats("probability", check.column("probability", probability))
    reward = check.finite("reward", check.floats("reward", check.column("reward", reward)))
    next_state = check.column("next_state", next_state)
    if terminated is None:
        terminated = np.zeros(len(state), bool)
    terminated = check.flags("terminated", check.column("terminated", terminated))
    check.same_length(
        state=state,
        action=action,
        probability=probability,
        reward=reward,
        next_state=next_state,
        terminated=terminated,
    )
    check.require("probability", probability, probability >= LEAST_PROBABILITY, "a probability")
    if n_states is None and terminal is not None:
        n_states = check.numeric("terminal", terminal).size
    known_states = check.MAX_PAIRS if n_states is None else check.count("n_states", n_states, 1)
    known_actions = check.MAX_PAIRS if n_actions is None else check.count("n_actions", n_actions, 1)
    state = check.indices("state", state, known_states)
    action = check.indices("action", action, known_actions)
    # Logs often mark the end with a next state such as −1; where it lands makes no difference.
    nowhere = terminated & ~((next_state >= 0) & (next_state < known_states))
    next_state = check.indices("next_state", next_state, known_states, nowhere)
    if n_states is None:
        known_states = int(max(state.max(initial=-1), next_state.max(initial=-1))) + 1
    if n_actions is None:
        known_actions = int(action.max(initial=-1)) + 1
    shape = known_states, known_actions
    check.table_size(*shape)

    pair = state * known_actions + action
    lengths = np.bincount(pair, minlength=known_states * known_actions)
    valid = (lengths > 0).reshape(shape)
    terminal, dead_end = _mask("terminal", terminal, shape[:1], False), ~valid.any(axis=1)
    stranded = (dead_end & ~terminal)[next_state] & ~terminated & (probability > 0)
    check.require("next_state", next_state, ~stranded, "a state with outcomes, or termination")
    valid[dead_end] = True
    order = np.argsort(pair, kind="stable")
    columns = (values[order] for values in (next_state, probability, reward, terminated))
    first = np.concatenate([[0], np.cumsum(lengths)])
    return Rows(first, *columns, terminal | dead_end, valid)  # type: ignore[call-arg]
