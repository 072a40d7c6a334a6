"""A model's fields: the outcomes of its valid pairs, one pair after another."""

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from .._io.arrays import BLOCK_BYTES, Pieces
from .._io.fields import Fields
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.dp.model import Model
from .dynamics import offsets, outcomes_of
from .rows import OutcomeRows

if TYPE_CHECKING:
    from .mdp import MDP


def to_fields(mdp: "MDP") -> dict[str, Any]:
    model, by_outcome = mdp._dynamics.model, mdp._outcome_rewards
    first, dense = offsets(model.stop - model.start), model.successor is None
    shape = (len(model.start), mdp.n_states) if dense else (int(first[-1]),)

    def in_order(values: Array | None) -> Pieces | None:
        if values is None:
            return None
        return Pieces(values.dtype, shape, lambda: _row_after_row(values, model, first))

    return {
        "terminal": mdp.terminal,
        "valid": mdp.valid,
        "start": mdp.start,
        "time_limit": mdp.time_limit,
        "offsets": None if dense else first,
        "probability": in_order(model.probability),
        "next_state": in_order(model.successor),
        "pair_reward": model.reward if by_outcome is None else None,
        "outcome_reward": in_order(by_outcome),
    }


def _row_after_row(values: Array, model: Model, first: Array) -> Iterator[Array]:
    """In memory the rows may lie in any order, with outcomes between them that none has."""
    marks = np.arange(0, first[-1], BLOCK_BYTES // 8, dtype=first.dtype)
    for begin, end in pairwise(np.unique([*np.searchsorted(first, marks), len(first) - 1])):
        start, stop = model.start[begin:end], model.stop[begin:end]
        if np.array_equal(start[1:], stop[:-1]):
            yield values[start[0] : stop[-1]]
        else:
            yield values[outcomes_of(model._replace(start=start, stop=stop))[0]]


def rows_from(fields: Fields) -> OutcomeRows:
    """Rows whose positions and successors are safe to follow. `pack` checks the probabilities."""
    valid = fields.array("valid", bool, (None, None))
    check.table_size(*valid.shape)
    terminal = fields.array("terminal", bool, valid.shape[:1])
    check.some_action(valid, terminal)
    live = valid & ~terminal[:, None]
    n_states, n_rows = len(valid), int(np.count_nonzero(live))

    def by_pair(by_row: Array) -> Array:
        if n_rows == live.size:
            return by_row.reshape(live.shape)
        table = np.zeros(live.shape, by_row.dtype)
        table[live] = by_row
        return table

    if "next_state" in fields:
        successor = fields.array("next_state", np.uint32, (None,))
        if successor.max(initial=0) > n_states:
            check.indices("next_state", successor, n_states + 1)
        position = np.uint32 if len(successor) < 2**32 else np.uint64
        first, shape = fields.array("offsets", position, (n_rows + 1,)), successor.shape
        if first[0] != 0 or first[-1] != len(successor) or (first[1:] < first[:-1]).any():
            raise ValueError(f"offsets do not rise from 0 to the {len(successor):,} outcomes")
    else:
        successor, first, shape = None, np.arange(n_rows + 1) * n_states, (n_rows, n_states)
    probability = fields.array("probability", np.float64, shape).reshape(-1)
    if "outcome_reward" in fields:
        reward = _rewards(fields, "outcome_reward", shape).reshape(-1)
    else:
        reward = by_pair(_rewards(fields, "pair_reward", (n_rows,)))
    start, stop = by_pair(first[:-1]), by_pair(first[1:])
    return OutcomeRows(start, stop, probability, successor, reward, terminal, valid, borrowed=False)


def _rewards(fields: Fields, name: str, shape: tuple[int, ...]) -> Array:
    return check.finite(name, fields.array(name, np.float64, shape))
