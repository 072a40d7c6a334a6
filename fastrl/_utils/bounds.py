"""The box that continuous observations lie in."""

from typing import Any

import numpy as np

from ..kernels.compiler.jit import Array
from . import checks as check
from .messages import brief

_AS_GOOD_AS_INFINITE = 1e30  # Spaces often write infinity as float32's greatest number.


def bounds(low: Any, high: Any) -> tuple[Array, Array]:
    """Two read-only (n_inputs,) float64 arrays, from bounds or from a Gymnasium Box in `low`."""
    if high is None:
        if not (hasattr(low, "low") and hasattr(low, "high")):
            raise TypeError(
                f"high is missing, and low is {brief(low)}; expected two bounds or one Box"
            )
        low, high = low.low, low.high
    low, high = check.numeric("low", low), check.numeric("high", high)
    if low.ndim and high.ndim:
        check.shaped("high", high, low.shape)
    low, high = (side.astype(np.float64).ravel() for side in np.broadcast_arrays(low, high))
    if not len(low):
        raise ValueError("low and high are empty; expected a bound for each input")
    check.require("low", low, low < _AS_GOOD_AS_INFINITE, "a number below 1e30")
    check.require("high", high, high > -_AS_GOOD_AS_INFINITE, "a number above -1e30")
    check.require("high", high, high >= low, "no less than low")
    low[low <= -_AS_GOOD_AS_INFINITE], high[high >= _AS_GOOD_AS_INFINITE] = -np.inf, np.inf
    return check.read_only(low), check.read_only(high)
