"""A user's function of the next state's values. It is called by address, as an env is."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..compiler import types
from ..compiler.callbacks import OK
from ..compiler.intrinsics import keep_scalar, unlikely
from ..compiler.jit import ZERO, Array, Record, inline, unsigned
from ..compiler.pointers import array_at, caller
from .values.views import Values, entry

CALL = np.dtype(
    [
        ("errors", "u8"),  # the address of the list that `compile_callback` expects first
        ("code", "u8"),
        ("count", "u8"),  # of the values that the last call got
        ("result", "f8"),  # NaN if it raised
        ("status", "i8"),
    ]
)
ARGUMENTS = types.voidptr, types.voidptr, types.int64
_call = caller(types.int32(*ARGUMENTS))


class Bootstrap(NamedTuple):
    """Its addresses are valid while the object that made it lives."""

    call: Array  # one CALL
    values: Array  # (A,) float64: room for the function's argument


@inline
def bootstrap_value(bootstrap: Bootstrap, q: Values, control: Record, state: int) -> float:
    """The function of a state's valid values. If it fails, the NaN drops the update."""
    if unlikely(control.diverged):  # The first fault is kept for the caller to report.
        return math.nan
    call, values, count = bootstrap.call[0], bootstrap.values, ZERO
    for action in range(ZERO, unsigned(q.shape[1])):
        keep_scalar()
        values[count] = value = entry(q, state, action)
        count += unsigned(value > -math.inf)
    call.count, call.result = count, math.nan
    call.status = _call(call.code, (bootstrap.call, values, count))
    return call.result


def make_callback(function: Any) -> Callable[[Any, Any, int], int]:
    """The body of the callback for a user's jitted function."""

    def call_jitted(call: Any, values: Any, count: int) -> int:
        array_at(call, (1,), CALL)[0].result = function(array_at(values, (count,), np.float64))
        return OK

    return call_jitted
