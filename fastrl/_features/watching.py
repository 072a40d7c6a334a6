"""Show a learner's first observations to a check of its features' bounds.

Once the check is satisfied, the learner calls the features directly, so later steps cost no more.
"""

import ctypes
from collections.abc import Callable

import numpy as np

from ..kernels.compiler.jit import Array
from ..kernels.features.encoder import Encoder
from ..kernels.features.watching import WATCH, watch_inputs
from .base import Features, builtin_callback
from .spread import FEWEST, MOST

_MOST_NUMBERS = 2**21


def learner_encoder(features: Features) -> Encoder:
    """An encoder for one new learner. Its `call` is a view that keeps the whole watch alive."""
    plain, capacity = features.encoder, _capacity(features.n_inputs)
    if features._judge is None or capacity < FEWEST:
        return plain
    memory = np.empty(WATCH.itemsize + 8 * capacity * features.n_inputs, np.uint8)
    watch, address = memory[: WATCH.itemsize].view(WATCH), memory.ctypes.data
    watch["errors"], watch["judge"] = id(features._errors), id(features._judge)
    watch["call"], watch["inner"] = (builtin_callback(watch_inputs).address, address), plain.call
    watch["rows"], watch["seen"], watch["due"] = address + WATCH.itemsize, 0, FEWEST
    return plain._replace(call=watch["call"][0])


def end_watch(encoder: Encoder, features: Features) -> None:
    encoder.call[:] = features.encoder.call


def judge(check: Callable[[Array], bool], n_inputs: int, address: int, _: int) -> None:
    """Called from compiled code. `check` raises, or returns whether it has seen enough."""
    watch = _bytes_at(address, WATCH.itemsize).view(WATCH)[0]
    due = int(watch["due"])
    rows = _bytes_at(int(watch["rows"]), 8 * due * n_inputs).view(np.float64).reshape(due, -1)
    if check(rows) or 2 * due > _capacity(n_inputs):
        watch["call"] = watch["inner"]
    else:
        watch["due"] = 2 * due


def _bytes_at(address: int, size: int) -> Array:
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


def _capacity(n_inputs: int) -> int:
    return min(MOST, _MOST_NUMBERS // n_inputs)
