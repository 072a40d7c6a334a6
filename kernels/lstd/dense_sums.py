"""The sums of LSTD(λ) for dense features: A += z·(φ − γφ′)ᵀ and b += z·r, for a trace z.

With few features the product is limited by memory, and BLAS gains nothing from threads. So
`add_block` multiplies a few samples while they are in the cache, and prefetches the next ones.
"""

from ..compiler.jit import Array, inline, kernel
from ..compiler.prefetch import prefetch
from ..compiler.simd import LANES, TILE_ROWS, add_tile


@inline
def _prepare(
    phi: Array,
    next_phi: Array,
    samples: Array,
    first: int,
    sums: Array,
    differences: Array,
    traces: Array,
) -> None:
    """Write φ − γφ′, and z for features from `first` on. The rows of `sums` are z, b and Σφ²."""
    trace, b, squares = sums[0], sums[1], sums[2]
    for t in range(len(phi)):
        reward, discount, decay = samples[t].reward, samples[t].discount, samples[t].decay
        if discount:
            for i in range(phi.shape[1]):
                differences[t, i] = phi[t, i] - discount * next_phi[t, i]
        else:  # At termination the next features may be NaN.
            for i in range(phi.shape[1]):
                differences[t, i] = phi[t, i]
        row = phi[t, first:]
        for i in range(len(b)):
            squares[i] += row[i] * row[i]
        for i in range(len(b)):
            traces[t, i] = z = trace[i] + row[i]
            b[i] += z * reward
            trace[i] = z * decay if abs(z) > 1e-200 else 0.0  # Subnormal numbers are slow.


prepare = kernel(_prepare)


@kernel
def add_block(
    phi: Array,
    next_phi: Array,
    samples: Array,
    first: int,
    sums: Array,
    differences: Array,
    traces: Array,
    a: Array,
) -> None:
    """Add to the rows of A from `first` on, which `a` holds padded to whole tiles.

    `differences` is as wide as `a`, and `traces` as `a` is high. Their padding is 0.
    """
    size, n_tiles = len(traces), a.size // (TILE_ROWS * LANES)
    # Each tile prefetches this many entries of the next samples.
    share = -(-size * phi.shape[1] // (n_tiles * LANES)) * LANES
    for begin in range(0, len(phi), size):
        end, fetched = min(begin + size, len(phi)), 0
        rows = phi[begin:end], next_phi[begin:end], samples[begin:end]
        _prepare(*rows, first, sums, differences, traces)
        for i in range(0, len(a), TILE_ROWS):
            for j in range(0, a.shape[1], LANES):
                for k in range(fetched, fetched + share, LANES):
                    prefetch(phi, (end, k))
                    prefetch(next_phi, (end, k))
                fetched += share
                add_tile(a, traces, differences, end - begin, i, j)
