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
from . import choice
from .backups import Backups
from .chance import ShockChance
from .dynamics import offsets, outcomes_of
from .factored import Factored, SharedDynamics
from .rows import OutcomeRows, spread


def outcome_fields(dynamics: Backups, outcome_rewards: Array | None) -> dict[str, Any]:
    """The outcomes of the valid pairs of non-terminal states, one pair after another.

    Pairs that share their outcomes and have one reward each list them once, and `row` gives each
    pair's place in that list. A choice under a shock lists the rows of the shock matrix.
    """
    if isinstance(dynamics, Factored) and isinstance(shock := dynamics.chance, ShockChance):
        fields = {"offsets": shock.first, "next_shock": shock.successor}
        return fields | {"probability": shock.probability, "pair_reward": dynamics.reward}
    model, shared = dynamics.stored().model, {}
    if isinstance(dynamics, SharedDynamics) and dynamics.distinct and outcome_rewards is None:
        distinct, shared["row"] = dynamics.distinct
        model = model._replace(start=model.start[distinct], stop=model.stop[distinct])
    first, dense = offsets(model.stop - model.start), model.successor is None
    shape = (len(model.start), dynamics.n_states) if dense else (int(first[-1]),)

    def in_order(values: Array | None) -> Pieces | None:
        if values is None:
            return None
        return Pieces(values.dtype, shape, lambda: _row_after_row(values, model, first))

    rewards: Pieces | Array | None = in_order(outcome_rewards)
    if isinstance(dynamics, SharedDynamics) and outcome_rewards is not None:
        rewards = outcome_rewards.reshape(shape)
    return shared | {
        "offsets": None if dense else first,
        "probability": in_order(model.probability),
        "next_state": in_order(model.successor),
        "pair_reward": model.reward if outcome_rewards is None else None,
        "outcome_reward": rewards,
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
    row: Array | slice = np.s_[:]
    n_listed = n_rows
    if "row" in fields and "outcome_reward" not in fields:
        row = check.indices("row", fields.array("row", np.uint32, (n_rows,)), n_rows)
        n_listed = int(row.max(initial=-1)) + 1
    if "next_state" in fields:
        first, successor = _sparse_rows(fields, "next_state", n_listed, n_states + 1)
        shape = successor.shape
    else:
        successor, first, shape = None, np.arange(n_listed + 1) * n_states, (n_listed, n_states)
    probability = fields.array("probability", np.float64, shape).reshape(-1)
    by_outcome = "outcome_reward" in fields
    name, shape = ("outcome_reward", shape) if by_outcome else ("pair_reward", (n_rows,))
    reward = check.finite(name, fields.array(name, np.float64, shape))
    reward = reward.reshape(-1) if by_outcome else spread(reward, live.shape, live)
    start, stop = (spread(bounds[row], live.shape, live) for bounds in (first[:-1], first[1:]))
    return OutcomeRows(start, stop, probability, successor, reward, terminal, valid, borrowed=False)


def choice_from(fields: Fields) -> tuple[Factored, Array]:
    """Read and check a choice under a shock. Return its dynamics and its valid pairs."""
    valid = fields.array("valid", bool, (None, None))
    check.table_size(*valid.shape)
    n_shocks, rest = divmod(len(valid), valid.shape[1])
    if rest:
        raise ValueError(f"valid has shape {valid.shape}; expected (X*Z, X)")
    first, successor = _sparse_rows(fields, "next_shock", n_shocks, n_shocks)
    row = np.arange(n_shocks).repeat(np.diff(first))
    if (np.diff(row * n_shocks + successor) <= 0).any():
        raise ValueError("next_shock does not rise within each row")
    probability = fields.array("probability", np.float64, successor.shape)
    chance = choice.shock_chance(row, successor, probability, (valid.shape[1], n_shocks), False)
    reward = fields.array("pair_reward", np.float64, (int(np.count_nonzero(valid)),))
    return choice.assemble(valid, check.finite("pair_reward", reward), chance), valid


def _sparse_rows(fields: Fields, name: str, n_rows: int, size: int) -> tuple[Array, Array]:
    """The offsets of the rows, and the field that holds their indices, each below `size`."""
    successor = fields.array(name, np.uint32, (None,))
    if successor.max(initial=0) >= size:
        check.indices(name, successor, size)
    position = np.uint32 if len(successor) < 2**32 else np.uint64
    first = fields.array("offsets", position, (n_rows + 1,))
    if first[0] != 0 or first[-1] != len(successor) or (first[1:] < first[:-1]).any():
        raise ValueError(f"offsets do not rise from 0 to the {len(successor):,} outcomes")
    return first, successor


def with_attributes(cls: Any, attributes: dict[str, Any]) -> Any:
    """A model from the attributes of one that is already built, which are not copied or checked."""
    mdp = cls.__new__(cls)
    vars(mdp).update(attributes)
    return mdp
