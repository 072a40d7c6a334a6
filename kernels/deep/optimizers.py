"""A step on a network's flat weights by its flat gradient, with clipping and the last checks."""

import functools
import math
from typing import Any

import numpy as np

from ..compiler import types
from ..compiler.callbacks import Callback, compile_callback
from ..compiler.floats import (
    LANES,
    flushed,
    load,
    place_of,
    read,
    root,
    store,
    total,
    write,
    zeros,
)
from ..compiler.jit import Array, Record, double, inline, kernel
from ..compiler.pointers import array_at, caller
from ..embedding.checked_calls import DIVERGED, OK
from .network import ALIGNMENT, NETWORK

MEAN_DECAY, SQUARE_DECAY, EPSILON = 0.9, 0.999, 1e-8  # those of torch.optim.Adam
LARGEST = float(np.finfo(np.float32).max)
# Below these, a slope and Adam's averages would soon be subnormal, and cannot move a weight.
_LEAST_SLOPE, _LEAST_MEAN, _LEAST_SQUARE = 1e-15, 1e-30, 1e-35

CULPRITS = "network's output", "loss", "gradient"  # what can stop being finite
OUTPUT, LOSS, GRADIENT = range(3)

TRAINING = np.dtype(
    [
        # The places of Adam's averages and of its float32 count of steps. Without Adam they are 0.
        *((name, "i8") for name in ["mean_at", "square_at", "steps_at"]),
        ("max_grad_norm", "f8"),  # infinite for no clipping
        ("updates", "i8"),
        ("loss", "f8"),  # that of the last update
        # For `metrics`: the sum of the losses and their number, then the same of the fitted values.
        ("sums", "f8", (4,)),
        ("culprit", "i8"),  # of the last DIVERGED
    ]
)

STEP = types.voidptr, types.voidptr, types.float64, types.float64, types.float64
_call = caller(types.int32(*STEP))


@inline
def descend(network: Array, training: Array, rate: float, loss: float, value: float) -> int:
    """Clip the gradient as `clip_grad_norm_` does, apply it, and count the update.

    `value` is the mean of the values that were fitted. If the loss or the gradient is not finite,
    this changes nothing and returns DIVERGED.
    """
    return _call(network[0].descend, (network, training, rate, loss, value))


@inline
def count_update(training: Record, loss: float, value: float) -> None:
    """A rule that moves the weights itself calls this in place of `descend`."""
    training.updates, training.loss = training.updates + 1, loss
    for k, term in enumerate((loss, 1.0, value, 1.0)):
        training.sums[k] += term


@inline
def _adam(weights: int, gradient: int, moments: Any, size: int, rate: float, share: float) -> None:
    """One step of Adam (Kingma and Ba 2015) by `share` times the gradient."""
    mean, square, steps = moments
    write(steps, read(steps) + 1)
    length = rate / (1 - MEAN_DECAY ** double(read(steps)))
    unbias = 1 / math.sqrt(1 - SQUARE_DECAY ** double(read(steps)))
    for k in range(0, size, LANES):
        slope, first = flushed(load(gradient + k) * share, _LEAST_SLOPE), load(mean + k)
        first = flushed(first + (slope - first) * (1 - MEAN_DECAY), _LEAST_MEAN)
        second = load(square + k) * SQUARE_DECAY + slope * (1 - SQUARE_DECAY) * slope
        store(mean + k, first)
        store(square + k, flushed(second, _LEAST_SQUARE))
        store(weights + k, load(weights + k) - first / (root(second) * unbias + EPSILON) * length)


@kernel
def adam_step(
    weights: Array,
    gradient: Array,
    mean: Array,
    square: Array,
    steps: Array,
    rate: float,
    share: float,
) -> None:
    """For a network in torch, whose flat arrays fill whole cache lines. `steps` is (1,)."""
    moments = place_of(mean), place_of(square), place_of(steps)
    _adam(place_of(weights), place_of(gradient), moments, len(weights), rate, share)


@inline
def _norm(values: int, size: int) -> float:
    """Four sums run side by side, so that no addition waits for the one before."""
    a = b = c = d = zeros()
    whole = size - size % (4 * LANES)
    for k in range(values, values + whole, 4 * LANES):
        w, x, y, z = load(k), load(k + LANES), load(k + 2 * LANES), load(k + 3 * LANES)
        a, b, c, d = a + w * w, b + x * x, c + y * y, d + z * z
    for k in range(values + whole, values + size, LANES):
        a += load(k) * load(k)
    return math.sqrt(double(total(a + b + c + d)))


def _descend(network: Any, record: Any, rate: float, loss: float, value: float) -> int:
    net, training = array_at(network, (1,), NETWORK)[0], array_at(record, (1,), TRAINING)[0]
    weights, gradient, size = net.weights, net.gradient, net.size
    length = _norm(gradient, size)
    if not (loss <= LARGEST and math.isfinite(length)):
        training.culprit = GRADIENT if loss <= LARGEST else LOSS
        return DIVERGED
    share = min(1.0, training.max_grad_norm / (length + 1e-6))
    if training.mean_at:
        moments = training.mean_at, training.square_at, training.steps_at
        _adam(weights, gradient, moments, size, rate, share)
    else:
        for k in range(0, size, LANES):
            store(weights + k, load(weights + k) - load(gradient + k) * (rate * share))
    count_update(training, loss, value)
    net.work += ALIGNMENT * size
    return OK


@functools.cache
def compiled() -> Callback:
    return compile_callback(_descend, STEP, builtin=True)
