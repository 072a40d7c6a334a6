"""Read values from an array, with the updates that traces owe, through a mask, or with a bonus."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...compiler import simd
from ...compiler.jit import ZERO, Array, by_class, double, inline, unsigned


class LazyValues(NamedTuple):
    """The table base + traces·error_sum."""

    base: Array
    traces: Array
    error_sum: float
    shape: tuple[int, ...]


class SummedValues(NamedTuple):
    """The table base + Σ traces[k]·error_sums[k], summed in the order of k."""

    base: Array
    traces: Array
    error_sums: Array
    shape: tuple[int, ...]


class MaskedValues(NamedTuple):
    """A table whose every state has the mask flags[row]. Only `row_lanes` reads it."""

    base: Array
    flags: Array
    row: int
    first: int  # the first flags, as bits
    n_first: int  # how many those are, in whole lanes
    shape: tuple[int, ...]


class UpperBounds(NamedTuple):
    """The table base + scale / √counts, or inf where a count is 0. Only `row_lanes` reads it."""

    base: Any
    counts: Array
    scale: float
    shape: tuple[int, ...]


Values: TypeAlias = Array | LazyValues | SummedValues | MaskedValues | UpperBounds


@inline
def valid_only(q: Array, valid: Array, state: int) -> MaskedValues:
    return MaskedValues(q, valid, state, simd.load_flags(valid, state, 0), simd.LANES, q.shape)


def _lazy_entry(q: LazyValues, state: int, action: int) -> float:
    return q.base[state, action] + q.traces[state, action] * q.error_sum


def _lazy_lanes(q: LazyValues, state: int, column: int, fill: float) -> object:
    pending = simd.multiply(simd.load(q.traces, state, column, 0.0), q.error_sum)
    return simd.add(simd.load(q.base, state, column, fill), pending)


def _summed_entry(q: SummedValues, state: int, action: int) -> float:
    value = q.base[state, action]
    for k in range(ZERO, unsigned(len(q.error_sums))):
        value += q.traces[k, state, action] * q.error_sums[k]
    return value


def _summed_lanes(q: SummedValues, state: int, column: int, fill: float) -> object:
    values = simd.load(q.base, state, column, fill)
    for k in range(ZERO, unsigned(len(q.error_sums))):
        pending = simd.multiply(simd.load(q.traces[k], state, column, 0.0), q.error_sums[k])
        values = simd.add(values, pending)
    return values


def _masked_lanes(q: MaskedValues, state: int, column: int, fill: float) -> object:
    known = column < q.n_first
    bits = q.first >> unsigned(column) if known else simd.load_flags(q.flags, q.row, column)
    return simd.where(bits, simd.load(q.base, state, column, fill), fill)


def _bound_lanes(q: UpperBounds, state: int, column: int, fill: float) -> object:
    """`fill` must be −inf."""
    values = row_lanes(q.base, state, column, fill)
    counts = simd.load(q.counts, state, column, 1.0)
    bounds = simd.add(values, simd.over_root(q.scale, counts))
    return simd.keep_invalid(simd.where(simd.at_least(counts, 1.0), bounds, math.inf), values)


# (q, state, action) -> value
entry = by_class(
    {
        np.ndarray: lambda q, state, action: double(q[state, action]),
        LazyValues: _lazy_entry,
        SummedValues: _summed_entry,
    }
)

# (q, state, column, fill) -> eight values, as `simd.load` gives them
row_lanes = by_class(
    {
        np.ndarray: lambda q, state, column, fill: simd.load(q, state, column, fill),
        LazyValues: _lazy_lanes,
        SummedValues: _summed_lanes,
        MaskedValues: _masked_lanes,
        UpperBounds: _bound_lanes,
    }
)
