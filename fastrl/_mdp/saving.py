"""Write a model's outcomes to a state dict, and read them back."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from .._io.arrays import BLOCK_BYTES, Pieces
from .._io.fields import Fields
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.dp.model import Model
from .dynamics import Dynamics, offsets, outcomes_of
from .rows import OutcomeRows, spread


def outcome_fields(dynamics: Dynamics, outcome_rewards: Array | None) -> dict[str, Any]:
    """The outcomes of the valid pairs of non-terminal states, one pair after another."""
    model = dynamics.model
    first, dense = offsets(model.stop - model.start), model.successor is None
    shape = (len(model.start), dynamics.n_states) if dense else (int(first[-1]),)

    def in_order(values: Array | None) -> Pieces | None:
        if values is None:
            return None
        return Pieces(values.dtype, shape, lambda: _row_after_row(values, model, first))

    return {
        "offsets": None if dense else first,
        "probability": in_order(model.probability),
        "next_state": in_order(model.successor),
        "pair_reward": model.reward if outcome_rewards is None else None,
        "outcome_reward": in_order(outcome_rewards),
    }


def _row_after_row(values: Array, model: Model, first: Array) -> Iterator[Array]:
    """Yield `values` in row order. In memory, rows may lie in any order and have gaps."""
    marks = np.arange(0, first[-1], BLOCK_BYTES // 8, dtype=first.dtype)
    for begin, end in pairwise(np.unique([*np.searchsorted(first, marks), len(first) - 1])):
        start, stop = model.start[begin:end], model.stop[begin:end]
        if np.array_equal(start[1:], stop[:-1]):
            yield values[start[0] : stop[-1]]
        else:
            yield values[outcomes_of(model._replace(start=start, stop=stop))[0]]


def rows_from(fields: Fields) -> OutcomeRows:
    """Read the rows, and check their offsets and successors. `pack` checks the probabilities."""
    valid = fields.array("valid", bool, (None, None))
    check.table_size(*valid.shape)
    terminal = fields.array("terminal", bool, valid.shape[:1])
    check.some_action(valid, terminal)
    live = valid & ~terminal[:, None]
    n_states, n_rows = len(valid), int(np.count_nonzero(live))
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
    by_outcome = "outcome_reward" in fields
    name, shape = ("outcome_reward", shape) if by_outcome else ("pair_reward", (n_rows,))
    reward = check.finite(name, fields.array(name, np.float64, shape))
    reward = reward.reshape(-1) if by_outcome else spread(reward, live.shape, live)
    start, stop = (spread(bounds, live.shape, live) for bounds in (first[:-1], first[1:]))
    return OutcomeRows(start, stop, probability, successor, reward, terminal, valid, borrowed=False)


def with_attributes(cls: Any, attributes: dict[str, Any]) -> Any:
    """A model from the attributes of one that is already built, which are not copied or checked."""
    mdp = cls.__new__(cls)
    vars(mdp).update(attributes)
    return mdp
