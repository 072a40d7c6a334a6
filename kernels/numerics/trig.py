"""Sine and cosine together, inline and without a branch."""

import math

import numpy as np

from ..compiler.jit import inline

# pi/2 in two parts. The first has 33 bits, so its products with up to 2**20 turns are exact.
_QUARTER, _QUARTER_REST = 1.5707963267341256, 6.077100506506192e-11
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(1, 9))


@inline
def _series(c: tuple[float, ...], z: float) -> float:
    """Eight terms, in pairs, so that few operations wait for each other."""
    z2 = z * z
    first = (c[0] + c[1] * z) + (c[2] + c[3] * z) * z2
    return first + ((c[4] + c[5] * z) + (c[6] + c[7] * z) * z2) * (z2 * z2)


@inline
def small_sincos(x: float) -> tuple[float, float]:
    """(sin x, cos x) for |x| up to pi/4."""
    z = x * x
    return x + x * z * _series(_SINE, z), 1 + z * _series(_COSINE, z)


@inline
def sincos(x: float) -> tuple[float, float]:
    """(sin x, cos x), within 3e-16 for |x| up to a million."""
    turns = np.rint(x * (2 / math.pi))
    sine, cosine = small_sincos(x - turns * _QUARTER - turns * _QUARTER_REST)
    quadrant = np.int64(turns)
    first, second = (cosine, -sine) if quadrant & 1 else (sine, cosine)
    sign = 1.0 - (quadrant & 2)
    return sign * first, sign * second
