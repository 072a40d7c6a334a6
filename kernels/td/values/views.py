"""Read a table of values, whether it holds them as they are, owes them an update or hides some."""

from typing import NamedTuple, TypeAlias

import numpy as np

from ...compiler import simd
from ...compiler.jit import Array, by_class, inline


class LazyValues(NamedTuple):
    """The table base + traces·total."""

    base: Array
    traces: Array
    total: float
    shape: tuple[int, ...]


class MaskedValues(NamedTuple):
    """A table that holds only where flags[row] is set, whatever the state. It is read by lanes."""

    base: Array
    flags: Array
    row: int
    first: int  # the first eight flags, as bits
    shape: tuple[int, ...]


Values: TypeAlias = Array | LazyValues | MaskedValues


@inline
def valid_only(q: Array, valid: Array, state: int) -> MaskedValues:
    return MaskedValues(q, valid, state, simd.load_flags(valid, state, 0), q.shape)


def _lazy_entry(q: LazyValues, state: int, action: int) -> float:
    return q.base[state, action] + q.traces[state, action] * q.total


def _lazy_lanes(q: LazyValues, state: int, column: int, fill: float) -> object:
    owed = simd.multiply(simd.load(q.traces, state, column, 0.0), q.total)
    return simd.add(simd.load(q.base, state, column, fill), owed)


def _masked_lanes(q: MaskedValues, state: int, column: int, fill: float) -> object:
    bits = simd.load_flags(q.flags, q.row, column) if column else q.first
    return simd.where(bits, simd.load(q.base, state, column, fill), fill)


# (q, state, action) -> value
entry = by_class({np.ndarray: lambda q, state, action: q[state, action], LazyValues: _lazy_entry})

# (q, state, column, fill) -> eight values, as `simd.load` gives them
row_lanes = by_class(
    {
        np.ndarray: lambda q, state, column, fill: simd.load(q, state, column, fill),
        LazyValues: _lazy_lanes,
        MaskedValues: _masked_lanes,
    }
)
