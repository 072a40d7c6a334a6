"""The sums of LSTD(λ) for sparse features: A += z·(φ − γφ′)ᵀ and b += z·r, for a trace z."""

from typing import NamedTuple

import numpy as np

from ..compiler.intrinsics import select, unlikely
from ..compiler.jit import ONE, Array, inline, kernel, signed, unsigned
from ..compiler.prefetch import prefetch

# `first` and `first_next` are where the sample's features and next features begin.
SAMPLE = np.dtype(
    [("first", "u4"), ("first_next", "u4"), ("reward", "f8"), ("discount", "f8"), ("decay", "f8")]
)
FEATURE = np.dtype([("trace", "f8"), ("b", "f8"), ("power", "f8"), ("peak", "f8")])
ENTRY = np.dtype([("column", "u8"), ("value", "f8")])
_NEGLIGIBLE = 2.0**-60  # A trace this small beside its feature's peak counts as 0.
_AHEAD, _FOUR, _RUN, _GAP = map(unsigned, [6, 4, 256, 25])


class Sparse(NamedTuple):
    """The arrays of a CSR matrix. A row may be unsorted."""

    starts: Array
    columns: Array  # uint32
    values: Array  # float64


Chunk = tuple[Array, Sparse, Sparse]  # samples, features and next features


@inline
def spread(index: int) -> int:
    """A feature's position in a dense row that has a gap after every 256 features.

    Tilings often lie a power of two apart, and their tiles would then compete for one cache set.
    """
    return unsigned(index) + _GAP * (unsigned(index) // _RUN)


@inline
def _add_entries(
    rows: Sparse, first: int, stop: int, factor: float, scratch: tuple[Array, Array, Array], n: int
) -> int:
    row, listed, columns = scratch
    for k in range(unsigned(first), unsigned(stop)):
        j = rows.columns[k]
        row[spread(j)] += factor * rows.values[k]
        if unlikely(not listed[j]):
            listed[j], columns[n] = True, j
            n += ONE
    return n


@inline
def _prefetch_entries(rows: Sparse, first: int) -> None:
    prefetch(rows.columns, (signed(first),))
    prefetch(rows.values, (signed(first),))
    prefetch(rows.values, (signed(first) + 8,))


@kernel
def add_rows(
    begin: int,
    old: Sparse,
    new: Sparse,
    features: Array,
    visits: Sparse,
    chunk: Chunk,
    row: Array,
    listed: Array,
) -> int:
    """Write rows of A into `new` from `begin` on, as `old` plus the chunk's sums, while they fit.

    Return the first row that was not written. `visits` lists, for each feature, the samples in
    which it is active. Row i depends only on the trace of feature i, so it is summed over all the
    samples in one dense `row` that stays in the cache. `listed` flags the columns that the row has
    so far. Both are all zeros before and after the call.
    """
    samples, now, following = chunk
    n_samples = unsigned(len(samples) - 1)
    for i in range(begin, len(features)):
        n = first = new.starts[i]
        k, stop = unsigned(visits.starts[i]), unsigned(visits.starts[i + 1])
        most = signed(old.starts[i + 1] - old.starts[i]) + len(now.values) + len(following.values)
        if signed(first) + min(most, len(listed)) >= len(new.values):
            return i
        for e in range(old.starts[i], old.starts[i + 1]):
            listed[old.columns[e]], new.columns[n] = True, old.columns[e]
            n += ONE

        feature, scratch = features[i], (row, listed, new.columns)
        z, b, power, peak, t = feature.trace, 0.0, 0.0, feature.peak, unsigned(0)
        while t < n_samples:
            if abs(z) <= _NEGLIGIBLE * peak:
                z = 0.0
                if k == stop:
                    break
                t = unsigned(visits.columns[k])
            while k < stop and visits.columns[k] == t:
                x = visits.values[k]
                z, power, peak = z + x, power + x * x, max(peak, abs(x))
                k += ONE
            if k + _AHEAD + _AHEAD < stop:
                prefetch(samples, (signed(visits.columns[k + _AHEAD + _AHEAD]),))
                soon = samples[visits.columns[k + _AHEAD]]
                _prefetch_entries(now, soon.first)
                _prefetch_entries(following, soon.first_next)
            sample, after = samples[t], samples[t + ONE]
            b += z * sample.reward
            n = _add_entries(now, sample.first, after.first, z, scratch, n)
            if sample.discount:
                factor = -z * sample.discount
                n = _add_entries(following, sample.first_next, after.first_next, factor, scratch, n)
            z *= sample.decay
            t += ONE
        feature.trace, feature.peak = z, peak
        feature.b += b
        feature.power += power

        # Adding the old sums last limits rounding error.
        for e in range(old.starts[i], old.starts[i + 1]):
            row[spread(old.columns[e])] += old.values[e]
        for e in range(first, n):
            j = new.columns[e]
            new.values[e], row[spread(j)], listed[j] = row[spread(j)], 0.0, False
        new.starts[i + 1] = n
    return len(features)


@inline
def _difference(chunk: Chunk, t: int, entries: Array) -> int:
    """Write φ − γφ′ and return its length. A column at the same position in both is merged."""
    samples, now, following = chunk
    sample, after = samples[t], samples[t + ONE]
    n = length = unsigned(after.first - sample.first)
    for k in range(length):
        entries[k].column = spread(now.columns[sample.first + k])
        entries[k].value = now.values[sample.first + k]
    for k in range(unsigned(after.first_next - sample.first_next if sample.discount else 0)):
        column = spread(following.columns[sample.first_next + k])
        entries[n].column, entries[n].value = column, 0.0
        shared = entries[k].column == column
        entry = entries[select(shared, k, n)]
        entry.value -= sample.discount * following.values[sample.first_next + k]
        n += unsigned(not (shared and k != n))
    return n


@kernel
def add_samples(
    begin: int,
    end: int,
    a: Array,
    features: Array,
    order: Array,
    chunk: Chunk,
    entries: Array,
    own: Array,
) -> None:
    """For λ = 0, add a chunk to rows `begin` to `end` of A, a dense array indexed by `spread`.

    Samples are taken in the given `order`. `entries` and `own` are scratch space, with an ENTRY for
    each of a sample's features and next features.
    """
    samples, now, following = chunk
    for place in range(unsigned(len(order))):
        if place + _AHEAD + _AHEAD < unsigned(len(order)):
            prefetch(samples, (signed(order[place + _AHEAD + _AHEAD]),))
            soon = samples[order[place + _AHEAD]]
            _prefetch_entries(now, soon.first)
            _prefetch_entries(following, soon.first_next)
        t, n_own = order[place], unsigned(0)
        n_entries = _difference(chunk, t, entries)
        for k in range(unsigned(samples[t].first), unsigned(samples[t + ONE].first)):
            i, x = now.columns[k], now.values[k]
            if begin <= i < end:
                own[n_own].column, own[n_own].value, feature = spread(i), x, features[i]
                feature.b += x * samples[t].reward
                feature.power += x * x
                feature.peak = max(feature.peak, abs(x))
                n_own += ONE
        while n_own >= _FOUR:  # Four rows at a time share each load of an entry.
            n_own -= _FOUR
            p, q, r, s = own[n_own:][0], own[n_own:][1], own[n_own:][2], own[n_own:][3]
            rows = a[p.column], a[q.column], a[r.column], a[s.column]
            factors = p.value, q.value, r.value, s.value
            for e in range(n_entries):
                j, difference = entries[e].column, entries[e].value
                rows[0][j] += factors[0] * difference
                rows[1][j] += factors[1] * difference
                rows[2][j] += factors[2] * difference
                rows[3][j] += factors[3] * difference
        for k in range(n_own):
            row, factor = a[own[k].column], own[k].value
            for e in range(n_entries):
                row[entries[e].column] += factor * entries[e].value


@kernel
def take_entries(a: Array, taken: Sparse) -> None:
    """Move the non-zero entries that `add_samples` left in `a` into `taken`, and zero them.

    The width of `a` is a multiple of 8.
    """
    n, bits = unsigned(0), a.view(np.uint64)
    for feature in range(len(taken.starts) - 1):
        i = spread(feature)
        for first in range(unsigned(0), unsigned(a.shape[1]), unsigned(8)):
            some = unsigned(0)
            for k in range(unsigned(8)):
                some |= bits[i, first + k]
            if some:
                for j in range(first, first + unsigned(8)):
                    taken.columns[n], taken.values[n] = j - _GAP * (j // (_RUN + _GAP)), a[i, j]
                    n += unsigned(a[i, j] != 0)
                    a[i, j] = 0
        taken.starts[feature + 1] = n
