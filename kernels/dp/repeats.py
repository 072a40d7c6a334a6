"""Find the rows of a model that are equal bit for bit.

Here a model's `probability` is viewed as uint64.
"""

import numpy as np

from ..compiler import simd
from ..compiler.intrinsics import keep_scalar
from ..compiler.jit import ONE, ZERO, Array, Record, inline, kernel, unsigned
from ..compiler.prefetch import prefetch
from .model import Model, outcome_range, prefetch_outcomes, successor_of

# Rows tend to repeat in runs. So the `follower`, which last came next, is tried before any hash.
DISTINCT = np.dtype([("start", "u8"), ("length", "u8"), ("row", "u4"), ("follower", "u4")], True)

_SPREAD, _MIX = unsigned(0x9E3779B97F4A7C15), unsigned(0xBF58476D1CE4E5B9)
_LANES, _AHEAD = unsigned(simd.LANES), unsigned(256)
_HALF, _LOWER = unsigned(32), unsigned(2**32 - 1)


@inline
def _hash(model: Model, row: int) -> int:
    """A sum over the outcomes, so that the loop can be vectorised."""
    total = ZERO
    for outcome in outcome_range(model, row):
        bits = model.probability[outcome]
        mixed = ((bits ^ bits >> _HALF) + successor_of(model, row, outcome) * _SPREAD) * _MIX
        total += mixed ^ mixed >> _HALF
    return total * _SPREAD


@inline
def _differ(entries: Array | None, one: int, two: int, length: int) -> bool:
    if entries is None:
        return False
    found = False
    if length < _LANES:
        for k in range(ZERO, length):
            found |= entries[one + k] != entries[two + k]
            keep_scalar()
        return found
    for k in range(ZERO, length - _LANES, _LANES):
        prefetch(entries, (one + k + _AHEAD,))
        if simd.differ(entries, one + k, two + k):
            return True
    return simd.differ(entries, one + length - _LANES, two + length - _LANES)


@inline
def _equals(model: Model, row: int, known: Record) -> bool:
    start = unsigned(model.start[row])
    return unsigned(model.stop[row]) - start == known.length and not (
        _differ(model.successor, start, known.start, known.length)
        or _differ(model.probability, start, known.start, known.length)
    )


@inline
def _find_slot(table: Array, tag: int, model: Model, row: int, distinct: Array) -> int:
    """The slot of the distinct row that equals `row`, or else a free one."""
    size = unsigned(len(table))
    slot = tag * size >> _HALF
    while table[slot]:
        if table[slot] >> _HALF == tag and _equals(
            model, row, distinct[(table[slot] & _LOWER) - ONE]
        ):
            break
        slot = slot + ONE if slot + ONE < size else ZERO
    return slot


@kernel
def first_equals(
    begin: int, end: int, model: Model, tables: Array, scratch: Array, first: Array
) -> None:
    """Set first[row] to the first of the rows begin:end that equals it.

    `scratch` has a DISTINCT per row. `tables` has two zeros per row, and this range's part becomes
    a hash table. An entry holds half of a hash, and the number of a distinct row plus 1.
    """
    table, distinct = tables[2 * begin : 2 * end], scratch[begin:end]
    count = previous = distinct[0].follower = ZERO
    for row in range(unsigned(begin), unsigned(end)):
        number = unsigned(distinct[previous].follower)
        if count:
            later = distinct[distinct[distinct[number].follower].follower]
            for k in range(ZERO, min(later.length, _AHEAD), _LANES):
                prefetch_outcomes(model.probability, model.successor, later.start, k)
        if not (count and _equals(model, row, distinct[number])):
            tag = _hash(model, row) >> _HALF
            slot = _find_slot(table, tag, model, row, distinct)
            if not table[slot]:
                new = distinct[count]
                new.start, new.length = model.start[row], model.stop[row] - model.start[row]
                new.row, new.follower, count = row, count, count + ONE
                table[slot] = tag << _HALF | count
            number = distinct[previous].follower = (table[slot] & _LOWER) - ONE
        first[row], previous = distinct[number].row, number
