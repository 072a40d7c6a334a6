"""Features that a loop calls through an address, so that it is compiled once for every kind."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..compiler import types
from ..compiler.callbacks import OK, call_python
from ..compiler.coerce import store_numbers
from ..compiler.intrinsics import select, unlikely
from ..compiler.jit import Array, Record, inline, kernel, signed, unsigned
from ..compiler.pointers import array_at, caller, read_only

HEADER = np.dtype(
    [
        ("errors", "u8"),  # the address of the list that `compile_callback` expects first
        ("tables", "u8", 3),  # addresses, whose meaning depends on the kind
        *((name, "i8") for name in ["n_inputs", "n_states", "n_active"]),
        ("segment", "i8"),  # features per hashed tiling, or the start of Fourier's last block
        # Written only by a call that fails.
        ("fault", "i8"),
        ("position", "i8"),
        ("culprit", "f8"),
    ],
    align=True,
)
BAD_INPUT, BAD_STATE, BAD_LENGTH, BAD_FEATURE = range(1, 5)
_FEWER = 5  # A callback that writes k < n_active features returns _FEWER + k.

AXIS = np.dtype(
    [
        # `normalize` maps an input from [low, high] to [0, span].
        *((name, "f8") for name in ["low", "high", "origin", "scale", "span"]),
        ("unbounded", "?"),
        *((name, "f8") for name in ["shift", "gain"]),  # only if unbounded
        ("count", "i8"),  # the number of basis functions along this axis
        ("sharpness", "f8"),  # 1 / (2·width²) of a radial basis
    ],
    align=True,
)

ARGUMENTS = (types.voidptr,) * 4  # header, observation, indices, values
call_encoder = caller(types.int32(types.uint64, *ARGUMENTS[1:]))


class Encoder(NamedTuple):
    """Its addresses are valid while the `Features` that made it lives. Threads may share it."""

    call: Array  # (2,) uint64: the addresses of the code and of its first argument
    header: Array  # one HEADER


@inline
def encode(encoder: Encoder, observation: Array, indices: Array, values: Array) -> int:
    """Write an observation's features. Return their number, or -1 after a fault.

    All three arrays are contiguous: (n_inputs,) float64, (n_active,) uint32 and (n_active,)
    float64. Dense kinds leave `indices` alone.
    """
    code = call_encoder(encoder.call[0], (encoder.call[1], observation, indices, values))
    if not unlikely(code != OK):
        return len(values)
    if code >= _FEWER:
        return code - _FEWER
    encoder.header[0].fault = code
    return -1


@kernel
def encode_rows(
    encoder: Encoder, observations: Array, indices: Array, values: Array
) -> tuple[int, int]:
    """Return the first row that fails, or -1, and the most features that a row had."""
    longest = 0
    for row in range(len(observations)):
        length = encode(encoder, observations[row], indices[row], values[row])
        if length < 0:
            return row, 0
        longest = max(longest, length)
    return -1, longest


@inline
def header_at(address: Any) -> Record:
    return array_at(address, (1,), HEADER)[0]


@inline
def axes_and_inputs(header: Record, observation: Any) -> tuple[Array, Array]:
    shape = (header.n_inputs,)
    return array_at(header.tables[0], shape, AXIS), array_at(observation, shape, np.float64)


@inline
def fail(header: Record, fault: int, position: int, culprit: float) -> int:
    header.fault, header.position, header.culprit = fault, position, culprit
    return fault


@inline
def _clip(x: float, low: float, high: float) -> float:
    x = select(x > low, x, low)
    return select(x < high, x, high)


@inline
def normalize(axis: Record, x: float) -> float:
    """Normalise a number to a position from 0 to the axis's span. NaN gives 0."""
    y = (x - axis.origin) * axis.scale
    if unlikely(axis.unbounded):
        y = _clip(x, axis.low, axis.high) - axis.origin
        y = (y / (1 + abs(y)) + axis.shift) * axis.gain
    return _clip(y, 0.0, axis.span)


@inline
def first_nan(header: Record, observation: Any) -> int:
    """OK, or the fault of an observation that holds NaN."""
    inputs = array_at(observation, (header.n_inputs,), np.float64)
    for i in range(len(inputs)):
        if unlikely(inputs[i] != inputs[i]):
            return fail(header, BAD_INPUT, i, inputs[i])
    return OK


@inline
def _is_state(header: Record, x: float) -> bool:
    return 0 <= x < header.n_states and x == np.floor(x)


def look_up(address: Any, observation: Any, indices: Any, values: Any) -> int:
    """A state's row of a CSR matrix."""
    header, x = header_at(address), array_at(observation, (1,), np.float64)[0]
    if unlikely(not _is_state(header, x)):
        return fail(header, BAD_STATE, 0, x)
    starts = array_at(header.tables[0], (header.n_states + 1,), np.uint64)
    first, stop = starts[unsigned(x)], starts[unsigned(x) + unsigned(1)]
    columns = array_at(header.tables[1], (stop,), np.uint32)
    numbers = array_at(header.tables[2], (stop,), np.float64)
    indices = array_at(indices, (header.n_active,), np.uint32)
    values = array_at(values, (header.n_active,), np.float64)
    for k in range(stop - first):
        indices[k], values[k] = columns[first + k], numbers[first + k]
    length = signed(stop - first)
    return OK if length == header.n_active else _FEWER + length


def copy_row(address: Any, observation: Any, indices: Any, values: Any) -> int:
    """A state's row of a dense matrix."""
    header, x = header_at(address), array_at(observation, (1,), np.float64)[0]
    if unlikely(not _is_state(header, x)):
        return fail(header, BAD_STATE, 0, x)
    matrix = array_at(header.tables[0], (header.n_states, header.n_active), np.float64)
    store_numbers(array_at(values, (header.n_active,), np.float64), matrix[unsigned(x)])
    return OK


@inline
def _check_input(header: Record, observation: Any) -> int:
    x = array_at(observation, (1,), np.float64)[0]
    if header.n_states and not _is_state(header, x):
        return fail(header, BAD_STATE, 0, x)
    return first_nan(header, observation)


@inline
def _check_output(header: Record, values: Array) -> int:
    good = True
    for k in range(len(values)):  # An early exit would prevent vectorisation.
        good &= abs(values[k]) < np.inf
    if unlikely(not good):
        for k in range(len(values)):
            if not abs(values[k]) < np.inf:
                return fail(header, BAD_FEATURE, k, values[k])
    return OK


def encode_in_python(address: Any, observation: Any, indices: Any, values: Any) -> int:
    """Have the Python object at tables[0] write the values."""
    header = header_at(address)
    fault = _check_input(header, observation)
    if fault != OK:
        return fault
    call_python(header.tables[0], observation, values)
    return _check_output(header, array_at(values, (header.n_active,), np.float64))


def make_callback(
    function: Any, finite: bool, n_inputs: int, n_features: int
) -> Callable[..., int]:
    """The body of the callback for a user's jitted function."""

    def encode_jitted(address: Any, observation: Any, indices: Any, values: Any) -> int:
        header = header_at(address)
        fault = _check_input(header, observation)
        if fault != OK:
            return fault
        inputs = array_at(observation, (n_inputs,), np.float64)
        row = array_at(values, (n_features,), np.float64)
        if finite:
            length = store_numbers(row, function(np.int64(inputs[0])))
        else:
            length = store_numbers(row, function(read_only(inputs)))
        if unlikely(length != n_features):
            return fail(header, BAD_LENGTH, length, 0.0)
        return _check_output(header, row)

    return encode_jitted
