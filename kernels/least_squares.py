"""The sums of LSTD(λ) over a chunk of samples: A += z·(φ − γφ′)ᵀ and b += z·r, for a trace z."""

from typing import NamedTuple

import numpy as np

from .intrinsics import prefetch, unlikely
from .jit import ONE, Array, inline, kernel, signed, unsigned

# `first` and `first_next` are where the sample's features and next features begin.
SAMPLE = np.dtype(
    [("first", "u4"), ("first_next", "u4"), ("reward", "f8"), ("discount", "f8"), ("decay", "f8")]
)
FEATURE = np.dtype([("trace", "f8"), ("b", "f8"), ("power", "f8"), ("peak", "f8")])
_NEGLIGIBLE = 2.0**-60  # a trace, beside its feature's greatest value
_AHEAD = unsigned(6)


class Sparse(NamedTuple):
    """The arrays of a CSR matrix. A row may be unsorted."""

    starts: Array
    columns: Array  # uint32
    values: Array  # float64


@kernel
def prepare_dense(
    now: Array, following: Array, samples: Array, sums: Array, differences: Array, traces: Array
) -> None:
    """Write φ − γφ′, and z unless `traces` is empty. The rows of `sums` are z, b and Σφ²."""
    trace, b, power = sums[0], sums[1], sums[2]
    for t in range(len(now)):
        reward, discount, decay = samples[t].reward, samples[t].discount, samples[t].decay
        if discount:
            for i in range(len(b)):
                differences[t, i] = now[t, i] - discount * following[t, i]
        else:  # the next features may hold anything
            for i in range(len(b)):
                differences[t, i] = now[t, i]
        for i in range(len(b)):
            power[i] += now[t, i] * now[t, i]
        if len(traces):
            for i in range(len(b)):
                z = trace[i] + now[t, i]
                b[i] += z * reward
                # Subnormal numbers would slow the matrix product a hundredfold.
                traces[t, i], trace[i] = z, z * decay if abs(z) > 1e-200 else 0.0
        else:
            for i in range(len(b)):
                b[i] += now[t, i] * reward


@inline
def _add_entries(
    rows: Sparse, first: int, stop: int, factor: float, scratch: tuple[Array, Array, Array], n: int
) -> int:
    row, listed, columns = scratch
    for k in range(unsigned(first), unsigned(stop)):
        j = rows.columns[k]
        row[j] += factor * rows.values[k]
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
    chunk: tuple[Array, Sparse, Sparse],
    row: Array,
    listed: Array,
) -> int:
    """Write rows of A from `begin` on, as `old` plus the chunk's share, while `new` has room.

    Return the first row not written. `visits` lists, for each feature, the samples that have it.
    A row follows its own feature's trace through the samples, so the sum is built in one dense
    `row` that stays in the cache. That and `listed` are zeros before and after.
    """
    samples, now, following = chunk
    n_samples = unsigned(len(samples) - 1)
    for i in range(begin, len(features)):
        n = first = new.starts[i]
        k, stop = unsigned(visits.starts[i]), unsigned(visits.starts[i + 1])
        most = signed(old.starts[i + 1] - old.starts[i]) + len(now.values) + len(following.values)
        if signed(first) + min(most, len(row)) >= len(new.values):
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

        # The old sums go in last, which keeps rounding to that of one chunk.
        for e in range(old.starts[i], old.starts[i + 1]):
            row[old.columns[e]] += old.values[e]
        for e in range(first, n):
            j = new.columns[e]
            new.values[e], row[j], listed[j] = row[j], 0.0, False
        new.starts[i + 1] = n
    return len(features)


@kernel
def add_samples(
    begin: int,
    end: int,
    a: Array,
    features: Array,
    order: Array,
    chunk: tuple[Array, Sparse, Sparse],
) -> None:
    """Without traces, add a chunk's share of some rows of A straight into a dense array."""
    samples, now, following = chunk
    for place in range(unsigned(len(order))):
        if place + _AHEAD + _AHEAD < unsigned(len(order)):
            prefetch(samples, (signed(order[place + _AHEAD + _AHEAD]),))
            soon = samples[order[place + _AHEAD]]
            _prefetch_entries(now, soon.first)
            _prefetch_entries(following, soon.first_next)
        sample, after = samples[order[place]], samples[order[place] + ONE]
        own = range(unsigned(sample.first), unsigned(after.first))
        stop = after.first_next if sample.discount else sample.first_next
        others = range(unsigned(sample.first_next), unsigned(stop))
        for k in own:
            i, x = now.columns[k], now.values[k]
            if begin <= i < end:
                feature, row, factor = features[i], a[i], x * sample.discount
                feature.b += x * sample.reward
                feature.power += x * x
                feature.peak = max(feature.peak, abs(x))
                for e in own:
                    row[now.columns[e]] += x * now.values[e]
                for e in others:
                    row[following.columns[e]] -= factor * following.values[e]


@kernel
def take_entries(a: Array, taken: Sparse) -> None:
    """Move the non-zero entries of an array, whose width is a multiple of 8, into `taken`."""
    n, bits = unsigned(0), a.view(np.uint64)
    for i in range(len(a)):
        for first in range(unsigned(0), unsigned(a.shape[1]), unsigned(8)):
            some = unsigned(0)
            for k in range(unsigned(8)):
                some |= bits[i, first + k]
            if some:
                for j in range(first, first + unsigned(8)):
                    taken.columns[n], taken.values[n] = j, a[i, j]
                    n += unsigned(a[i, j] != 0)
                    a[i, j] = 0
        taken.starts[i + 1] = n
