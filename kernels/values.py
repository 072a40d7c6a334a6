"""Read a table of values, whether it holds them as they are or owes them an update."""

from typing import NamedTuple, TypeAlias

import numpy as np

from . import lanes
from .jit import Array, by_class


class Lagging(NamedTuple):
    """The table base + traces·total."""

    base: Array
    traces: Array
    total: float
    shape: tuple[int, ...]


Values: TypeAlias = Array | Lagging


def _lagging_entry(q: Lagging, state: int, action: int) -> float:
    return q.base[state, action] + q.traces[state, action] * q.total


def _lagging_lanes(q: Lagging, state: int, column: int, fill: float) -> object:
    owed = lanes.multiply(lanes.load(q.traces, state, column, 0.0), q.total)
    return lanes.add(lanes.load(q.base, state, column, fill), owed)


# (q, state, action) -> value
entry = by_class({np.ndarray: lambda q, state, action: q[state, action], Lagging: _lagging_entry})

# (q, state, column, fill) -> eight values, as `lanes.load` gives them
row_lanes = by_class(
    {
        np.ndarray: lambda q, state, column, fill: lanes.load(q, state, column, fill),
        Lagging: _lagging_lanes,
    }
)
