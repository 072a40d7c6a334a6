"""Change a network's scales, but only when the batches that it learns from do not fit them.

Adam moves each weight by about its learning rate, so it never reaches values in the millions, and
cannot tell 300.1 from 300.2. A task of ordinary size keeps the plain network, to the bit.

The network also records the largest reward and each input's range, to within a factor of two. So a
trained one keeps its scales in a new agent, whose first batches may show only a corner of the task.
"""

import math
from typing import NamedTuple

import numpy as np

from ..compiler.floats import place_of, read, write
from ..compiler.jit import Array, Record, double, inline, kernel, outline
from .network import copy_scales
from .optimizers import LARGEST
from .scaling import FARTHEST, LARGEST_RETURN, MEAN, SPREAD, UNIT

REVIEW_EVERY = 16  # DQN shows one batch in so many.

SEEN = np.dtype(
    [
        ("count", "f8"),  # of the transitions
        ("reward", "f8"),  # the sum of their rewards' sizes
        ("ending", "f8"),  # the sum of 1 − discount
        ("largest", "f8"),  # of those sizes
    ]
)
# `columns` has these rows, and a column for each input.
AVERAGE, VARIANCE, LOWEST, HIGHEST = range(4)

# A unit fits if the largest reward has from _FEWEST_UNITS to _MOST_UNITS of it, and values have at
# most _LARGEST_SIZE. A new one gives them _USUAL_SIZE.
_FEWEST_UNITS, _MOST_UNITS, _USUAL_SIZE, _LARGEST_SIZE = 0.5, 256.0, 64.0, 2048.0
_NEGLIGIBLE, _LONGEST_HORIZON = 1e-12, 1000.0
_LARGEST_REWARD = 1e15  # In the unit of a larger one, every later loss would overflow.
# A scaled input fits if its root mean square is at most _LARGEST_INPUT, and its range is at least
# _NARROWEST of its mean, which counts as _LEAST_MEAN or more.
_LARGEST_INPUT, _NARROWEST, _LEAST_MEAN = 16.0, 1 / 32, 0.25
_WIDEST = 8.0  # The range of an input that is rarely set spans at most this many spreads.


class Scales(NamedTuple):
    """Without rescaling, `seen` is empty."""

    seen: Array  # (1,) SEEN
    columns: Array  # (4, n_inputs) float64, or without columns if inputs stay as they are
    head_at: int  # In a compiled network, the weights from this one on are the last layer's.


@inline
def see(scales: Scales, obs: Array, rewards: Array, discounts: Array) -> None:
    """Take in a batch. Each row of `obs` begins with a state's inputs."""
    seen, columns = scales.seen[0], scales.columns
    for i in range(len(rewards)):
        first = seen.count == 0
        seen.count += 1
        size = abs(double(rewards[i])) if abs(rewards[i]) <= _LARGEST_REWARD else 0.0
        seen.reward, seen.largest = seen.reward + size, max(seen.largest, size)
        seen.ending += 1 - double(discounts[i])
        share = 1 / seen.count
        for k in range(columns.shape[1]):
            x = double(obs[i, k])
            offset = x - columns[AVERAGE, k]
            columns[AVERAGE, k] += share * offset
            columns[VARIANCE, k] = (1 - share) * (columns[VARIANCE, k] + share * offset * offset)
            columns[LOWEST, k] = x if first else min(columns[LOWEST, k], x)
            columns[HIGHEST, k] = x if first else max(columns[HIGHEST, k], x)


@inline
def _fit_inputs(columns: Array, inputs: int) -> bool:
    changed, n = False, columns.shape[1]
    for k in range(n):
        mean_at, spread_at = inputs + MEAN * n + k, inputs + SPREAD * n + k
        width, width_at = columns[HIGHEST, k] - columns[LOWEST, k], inputs + FARTHEST * n + k
        if width > 2 * double(read(width_at)) + _NEGLIGIBLE:
            write(width_at, min(width, LARGEST))
            changed = True
        width, variance = max(width, double(read(width_at))), columns[VARIANCE, k]
        offset, spread = abs(columns[AVERAGE, k] - read(mean_at)), double(read(spread_at))
        varies = width > _NEGLIGIBLE
        large = math.sqrt(offset * offset + variance) > _LARGEST_INPUT * spread
        if large or (varies and width < _NARROWEST * max(offset, _LEAST_MEAN * spread)):
            write(mean_at, columns[AVERAGE, k])
            write(spread_at, max(math.sqrt(variance), width / _WIDEST) if varies else spread)
            changed = True
    return changed


@inline
def _fit_unit(seen: Record, totals: int) -> tuple[bool, float]:
    """Before the first reward, values are noise, and need not be kept."""
    unit, recorded = double(read(totals + UNIT)), double(read(totals + LARGEST_RETURN))
    largest, changed = max(seen.largest, recorded), seen.largest > 2 * recorded + _NEGLIGIBLE
    if changed:
        write(totals + LARGEST_RETURN, largest)
    size = max(largest, seen.reward / max(seen.ending, seen.count / _LONGEST_HORIZON))
    fits = _FEWEST_UNITS <= largest / unit <= _MOST_UNITS and size / unit <= _LARGEST_SIZE
    if fits or largest <= _NEGLIGIBLE:
        return changed, 1.0
    write(totals + UNIT, min(size / _USUAL_SIZE, largest))
    return True, unit / read(totals + UNIT) if recorded else 1.0


@inline
def _fit(scales: Scales, inputs: int, totals: int) -> tuple[bool, float]:
    """Whether anything has changed, and the factor for the last layer that keeps the values."""
    changed, factor = _fit_unit(scales.seen[0], totals)
    return _fit_inputs(scales.columns, inputs) or changed, factor


@outline
def review(scales: Scales, network: Array, target: Array) -> None:
    """Fit a compiled network to what was seen. Its target may be the network itself."""
    net, others = network[0], target[0].weights
    changed, factor = _fit(scales, net.inputs, net.totals)
    if changed:
        copy_scales(target, network)
    for k in range(scales.head_at, net.size if factor != 1 else 0):
        own, other = read(net.weights + k), read(others + k)
        write(net.weights + k, own * factor)
        write(others + k, other * factor)


@kernel
def fit_arrays(scales: Scales, inputs: Array, totals: Array) -> tuple[bool, float]:
    """For a network in torch, Python calls this and `see_kernel`."""
    return _fit(scales, place_of(inputs), place_of(totals))


see_kernel = kernel(see)


@inline
def gradient_share(network: Array, huber_delta: float) -> float:
    """What makes the loss's gradient that of errors in the network's own unit."""
    unit = double(read(network[0].totals + UNIT)) if network[0].totals else 1.0
    return 1 / (unit * min(unit, huber_delta))
