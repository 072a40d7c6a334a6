"""Dense bases on a grid of orders or centres, the last axis running fastest.

Each is built one axis at a time, from the last: the features so far are a block, and each function
of the next axis makes a new block from it. So a feature costs one product, or two for a cosine.
"""

import math
from typing import Any

import numpy as np

from ..compiler.callbacks import OK
from ..compiler.jit import Array, Record, inline
from ..compiler.pointers import array_at
from ..numerics.trig import sincos
from .encoder import axes_and_inputs, first_nan, header_at, normalize


@inline
def _unpack(header: Record, observation: Any, output: Any) -> tuple[Array, Array, Array]:
    axes, inputs = axes_and_inputs(header, observation)
    return axes, inputs, array_at(output, (header.n_active,), np.float64)


@inline
def _scale_block(values: Array, block: int, size: int, factor: float) -> None:
    target = values[block * size :]
    for j in range(size):
        target[j] = values[j] * factor


def powers(address: Any, observation: Any, indices: Any, output: Any) -> int:
    header = header_at(address)
    axes, inputs, values = _unpack(header, observation, output)
    values[0], size = 1.0, 1
    for i in range(len(axes) - 1, -1, -1):
        x, power = 2 * normalize(axes[i], inputs[i]) - 1, 1.0
        for k in range(1, axes[i].count):
            power *= x
            _scale_block(values, k, size, power)
        size *= axes[i].count
    return first_nan(header, observation)


def legendre(address: Any, observation: Any, indices: Any, output: Any) -> int:
    """Bonnet's recursion gives each polynomial from the two before it."""
    header = header_at(address)
    axes, inputs, values = _unpack(header, observation, output)
    values[0], size = 1.0, 1
    for i in range(len(axes) - 1, -1, -1):
        x, before, now = 2 * normalize(axes[i], inputs[i]) - 1, 0.0, 1.0
        for k in range(1, axes[i].count):
            before, now = now, x * now + (k - 1) / k * (x * now - before)
            _scale_block(values, k, size, now)
        size *= axes[i].count
    return first_nan(header, observation)


def radial(address: Any, observation: Any, indices: Any, output: Any) -> int:
    header = header_at(address)
    axes, inputs, values = _unpack(header, observation, output)
    values[0], size = 1.0, 1
    for i in range(len(axes) - 1, -1, -1):
        x = normalize(axes[i], inputs[i])  # in spacings between centres
        for k in range(axes[i].count - 1, -1, -1):  # Block 0 is the source, so it changes last.
            _scale_block(values, k, size, math.exp(-axes[i].sharpness * (x - k) * (x - k)))
        size *= axes[i].count
    return first_nan(header, observation)


def fourier(address: Any, observation: Any, indices: Any, output: Any) -> int:
    """Cosines of sums need sines, which are kept in the last block until it is overwritten."""
    header = header_at(address)
    axes, inputs, values = _unpack(header, observation, output)
    fault = first_nan(header, observation)
    if fault != OK:
        return fault
    sines = values[header.segment :]
    values[0], sines[0], size = 1.0, 0.0, 1
    for i in range(len(axes) - 1, -1, -1):
        turn_sine, turn_cosine = sincos(math.pi * normalize(axes[i], inputs[i]))
        sine, cosine = turn_sine, turn_cosine
        for k in range(1, axes[i].count):
            new_cosines, new_sines = values[k * size :], sines[k * size :]
            if i:
                for j in range(size):
                    new_sines[j] = sines[j] * cosine + values[j] * sine
            if i or k + 1 < axes[i].count:
                for j in range(size):
                    new_cosines[j] = values[j] * cosine - sines[j] * sine
            else:  # The last block is `sines`. Naming it so lets LLVM vectorise the loop.
                for j in range(size):
                    sines[j] = values[j] * cosine - sines[j] * sine
            sine, cosine = (
                sine * turn_cosine + cosine * turn_sine,
                cosine * turn_cosine - sine * turn_sine,
            )
        size *= axes[i].count
    return OK
