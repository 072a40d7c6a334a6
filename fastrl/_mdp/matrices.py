"""Read a model that is held as matrices of transition probabilities."""

from collections.abc import Callable, Iterator, ValuesView
from typing import Any

import numpy as np

from .._utils import checks as check
from .._utils.sparse import compressed, is_sparse, unsigned
from ..kernels.compiler.jit import Array
from . import columns as cells
from .labels import as_labels
from .naming import completed, locating, naming
from .rows import OutcomeRows, without_invalid
from .task import terminal_flags


def from_transitions(P: Any, R: Any, terminal: Any, valid: Any) -> OutcomeRows:
    if type(P) is dict:
        raise TypeError("P is a dict; for a Gymnasium table, use MDP.from_gymnasium(P)")
    if isinstance(P, list | tuple) and any(map(is_sparse, P[:1])):
        raise TypeError("P holds sparse matrices; for one per action, use MDP.from_action_matrices")
    borrowed, P = _can_be_shared(P), P if is_sparse(P) else check.floats("P", P)
    if is_sparse(P) and P.ndim == 2 and P.shape[1] and P.shape[0] % P.shape[1] == 0:
        shape = P.shape[1], P.shape[0] // P.shape[1]
    elif not is_sparse(P) and P.ndim == 3 and P.shape[0] == P.shape[2]:
        shape = P.shape[:2]
    else:
        raise ValueError(
            f"P has shape {P.shape}; expected dense (S, A, S) or sparse (S*A, S). "
            "For one matrix per action, use MDP.from_action_matrices"
        )
    terminal, valid = _masks(shape, terminal, valid)
    reward = _rewards(R, P, ~valid | terminal[:, None], lambda ignored: ignored)
    return _rows(P, lambda by_row: by_row.reshape(shape), reward, terminal, valid, borrowed)


def from_action_matrices(matrices: Any, R: Any, terminal: Any, valid: Any) -> OutcomeRows:
    matrices, R = (list(x) if isinstance(x, Iterator | ValuesView) else x for x in (matrices, R))
    P = _stack("matrices", matrices)
    shape = n_states, n_actions = P.shape[-1], int(np.prod(P.shape[:-1])) // max(P.shape[-1], 1)
    terminal, valid = _masks(shape, terminal, valid)
    if _holds_matrices(R):
        R = _stack("R", R)
        if np.prod(R.shape) != np.prod(P.shape):
            raise ValueError(f"R must hold {n_actions} matrices of shape {n_states, n_states}")
        R = (R.toarray() if is_sparse(R) and not is_sparse(P) else R).reshape(P.shape)
    reward = _rewards(R, P, ~valid | terminal[:, None], np.transpose)
    borrowed = _can_be_shared(matrices)
    rows = _rows(P, lambda by_row: by_row.reshape(shape[::-1]).T, reward, terminal, valid, borrowed)
    return rows._replace(name="matrices[{action}]")


def from_pairs(states: Any, actions: Any, P: Any, R: Any, terminal: Any) -> OutcomeRows:
    headings = getattr(P, "columns", None)
    borrowed, P = _can_be_shared(P), P if is_sparse(P) else check.floats("P", P)
    if P.ndim != 2 or 0 in P.shape:
        raise ValueError(f"P has shape {P.shape}; expected one row per pair, as (L, S)")
    known = None
    if headings is not None and cells.has_labels("states", states):
        known = as_labels(dict.fromkeys(headings))
        if len(known) < P.shape[1]:
            raise ValueError("P has two columns with one heading; expected one for each state")
        states = cells.positions("states", states, known)
    states = check.indices("states", check.column("states", states), P.shape[1])
    (actions,), offered = cells.numbered({"actions": actions}, None, "n_actions")
    actions = check.indices("actions", actions, check.MAX_PAIRS)
    R = check.floats("R", check.column("R", R))
    check.same_length(states=states, actions=actions, R=R, P=np.empty((P.shape[0], 0)))
    shape = P.shape[1], int(actions.max(initial=-1)) + 1
    check.table_size(*shape)
    pairs = states * shape[1] + actions
    in_order = len(pairs) == shape[0] * shape[1] and bool((pairs[1:] > pairs[:-1]).all())

    def arrange(by_row: Array) -> Array:
        if in_order:
            return by_row.reshape(shape)
        table = np.zeros(shape, by_row.dtype)
        table.reshape(-1)[pairs] = by_row
        return table

    listed = arrange(np.ones(len(pairs), bool))
    labels = completed((known, offered), shape)
    terminal = terminal_flags(terminal, known) if known else terminal
    terminal = check.mask("terminal", terminal, shape[:1], default=False)
    with locating(labels, lambda k: (states[k], actions[k])):
        reward = arrange(check.model_rewards("R", R, terminal[states]))
    with naming(labels):
        if np.count_nonzero(listed) < len(pairs):
            k = np.argmax(np.bincount(pairs)[pairs] > 1)
            raise ValueError(
                f"state {states[k]} and action {actions[k]} are listed more than once "
                "in states and actions"
            )
        terminal, valid = _masks(shape, terminal, listed)
        return _rows(P, arrange, reward, terminal, valid, borrowed)._replace(labels=labels)


def _can_be_shared(given: Any) -> bool:
    """Whether the model could end up sharing this input. If reading copies it, it cannot."""
    if isinstance(given, np.ndarray):
        return given.flags.c_contiguous
    return given.format == "csr" if is_sparse(given) else not isinstance(given, list | tuple)


def _holds_matrices(values: Any) -> bool:
    if is_sparse(values) or hasattr(values, "columns") or not np.iterable(values):
        return False
    first = next(iter(values), 0)
    return is_sparse(first) or np.ndim(first) == 2


def _stack(name: str, matrices: Any) -> Any:
    """Square matrices of one size, as dense (A, S, S), or as sparse (A·S, S) if any is sparse."""
    if not _holds_matrices(matrices):
        raise ValueError(f"{name} must hold one (S, S) matrix per action")
    shapes = [np.shape(matrix) for matrix in matrices]
    for action, shape in enumerate(shapes):
        if shape != (shapes[0][0],) * 2:
            raise ValueError(f"{name}[{action}] has shape {shape}; expected {(shapes[0][0],) * 2}")
    if any(map(is_sparse, matrices)):
        from scipy.sparse import vstack

        return vstack([_as_csr(f"{name}[{a}]", x) for a, x in enumerate(matrices)], format="csr")
    nested = isinstance(matrices, np.ndarray) and matrices.ndim == 1
    return check.floats(name, list(matrices) if nested else matrices)


def _as_csr(name: str, matrix: Any) -> Any:
    from scipy.sparse import csr_array

    return compressed(name, matrix) if is_sparse(matrix) else csr_array(check.floats(name, matrix))


def _masks(shape: tuple[int, ...], terminal: Any, valid: Any) -> tuple[Array, Array]:
    check.table_size(*shape)
    terminal = check.mask("terminal", terminal, shape[:1], default=False)
    allowed = check.mask("valid", valid, shape, default=True)
    if not allowed.all():
        check.some_action(allowed, terminal)
    return terminal, allowed


def _rows(
    P: Any,
    arrange: Callable[[Array], Array],
    reward: Any,
    terminal: Array,
    valid: Array,
    borrowed: bool,
) -> OutcomeRows:
    """`arrange` puts values for the rows of P into an (S, A) table."""
    by_transition = reward.shape != valid.shape or is_sparse(reward)
    if is_sparse(P):
        P = compressed("P", P)
        first, probability = unsigned(P.indptr), check.floats("P", P.data)
        successor = unsigned(P.indices).astype(np.uint32, copy=False)
        if by_transition:
            if len(empty := np.flatnonzero(first[1:] == first[:-1])):
                invalid = np.zeros(P.shape[0], bool)
                invalid[empty[(reward[empty] == -np.inf).nonzero()[0]]] = True
                valid = valid & (~arrange(invalid) | terminal[:, None])
                check.some_action(valid, terminal)
            entry_rows = np.repeat(np.arange(P.shape[0]), np.diff(P.indptr))
            entries = reward[entry_rows, P.indices[: len(entry_rows)]] if len(entry_rows) else []
            reward = check.floats("R", entries)
    else:
        first, probability, successor = np.arange(0, P.size + 1, P.shape[-1]), P.ravel(), None
    reward = reward.ravel() if by_transition else reward
    start, stop = arrange(first[:-1]), arrange(first[1:])
    rows = OutcomeRows(start, stop, probability, successor, reward, terminal, valid, borrowed)
    return without_invalid(rows, "R")


def _rewards(R: Any, P: Any, ignored: Array, as_in_p: Callable[[Array], Array]) -> Any:
    """Checked rewards as (S, A), or shaped as P. `as_in_p` orders an (S, A) table as P's rows."""
    if is_sparse(R) and R.shape == P.shape != ignored.shape:
        R = compressed("R", R)
        for k in np.flatnonzero(~(R.data < np.inf)):
            row = np.searchsorted(R.indptr, k, side="right") - 1
            if not as_in_p(ignored).flat[row]:
                check.model_rewards(f"R[{row}, {R.indices[k]}]", R.data[k])
        return R
    shapes = dict.fromkeys([ignored.shape[:1], ignored.shape, P.shape])
    if is_sparse(R):
        R = check.shaped("R", R, *shapes)
        R = (R if R.ndim == 1 else compressed("R", R)).toarray()
    R = check.shaped("R", check.floats("R", R), *shapes)
    if R.ndim == 1:
        return np.broadcast_to(
            check.model_rewards("R", R, ignored.all(axis=1))[:, None], ignored.shape
        )
    if R.shape != ignored.shape:
        ignored = as_in_p(ignored).reshape(*R.shape[:-1], 1)
    return check.model_rewards("R", R, ignored)
