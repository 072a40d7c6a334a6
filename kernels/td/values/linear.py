"""Values that are linear in features: q(s, a) = Σ weights[i, a]·x_i(s).

To the rules, a state is the number of a slot that holds its observation. Each env has a ring of
slots, long enough for all the steps that wait for an update. The rules read values from a table,
into which `evaluate` first writes the state's row.
"""

import math
from typing import Any, NamedTuple

from ...compiler import simd
from ...compiler.intrinsics import keep_scalar, unlikely
from ...compiler.jit import ONE, ZERO, Array, Record, double, inline, unsigned
from ...compiler.simd import LANES
from ...features.encoder import Encoder, encode
from ..control import NO_STATE
from ..rules import Target, value_of
from .table import Table, cache_greedy_action, set_row
from .views import Values, entry, row_lanes

LARGEST_ERROR = 1e140  # times any feature that has a finite square, it still fits a weight


class LinearValues(NamedTuple):
    q: Array  # the weights: (F, A), or (F, 1) for state values
    alpha_scale: float
    table: Table  # a row per state, or one for all if observations are vectors
    finite: bool  # whether an observation is the number of a state
    encoder: Encoder
    observations: Array  # (n_envs·ring, n_inputs)
    ring: int
    latest: Array  # (n_envs,) uint64: the slot that each env has reached
    # A cache of the features of recent slots. Slot k uses line k mod E, where E is a power of two.
    owners: Array  # (E,) uint64: the slot whose features a line holds
    lengths: Array  # (E,) uint32: how much of a line is in use
    indices: Array  # (E, n_active) uint32
    values: Array  # (E, n_active) float64


@inline
def _line(linear: LinearValues, slot: int) -> int:
    return slot & unsigned(len(linear.owners) - 1)


@inline
def _encode(linear: LinearValues, slot: int) -> bool:
    line = _line(linear, slot)
    length = encode(
        linear.encoder, linear.observations[slot], linear.indices[line], linear.values[line]
    )
    linear.owners[line] = slot if length >= 0 else unsigned(NO_STATE)
    linear.lengths[line] = max(length, 0)
    return length >= 0


@inline
def features_of(linear: LinearValues, control: Record, slot: int) -> int:
    """The line of `indices` and `values` that holds a slot's features, until the next call."""
    line = _line(linear, slot)
    if unlikely(linear.owners[line] != slot) and not _encode(linear, slot):
        control.diverged = control.bad_features = True
    return line


@inline
def _holds(linear: LinearValues, slot: int, index: int, vector: Any) -> bool:
    if linear.finite:
        return linear.observations[slot, 0] == index
    k = ZERO
    while k < len(vector) and linear.observations[slot, k] == vector[k]:
        k += ONE
    return k == len(vector)


@inline
def slot_after(
    linear: LinearValues, control: Record, env_index: int, slot: int, index: int, vector: Any
) -> tuple[int, bool]:
    """Put a state in the slot after `slot`. Return that, and whether it could be encoded."""
    slot += ONE
    if slot == (env_index + ONE) * linear.ring:
        slot -= linear.ring
    if linear.finite:
        linear.observations[slot, 0] = index
    else:
        for k in range(ZERO, unsigned(len(vector))):
            linear.observations[slot, k] = vector[k]
            keep_scalar()
    if control.cached_state == slot:
        control.cached_state = NO_STATE
    return slot, _encode(linear, slot)


@inline
def slot_of(
    linear: LinearValues, control: Record, env_index: int, index: int, vector: Any
) -> tuple[int, bool]:
    """The env's latest slot if that holds the state, else the one after it."""
    slot = linear.latest[env_index]
    if unlikely(not _holds(linear, slot, index, vector)):
        return slot_after(linear, control, env_index, slot, index, vector)
    return slot, linear.owners[_line(linear, slot)] == slot or _encode(linear, slot)


@inline
def row_of(linear: LinearValues, slot: int) -> int:
    return unsigned(linear.observations[slot, 0]) if linear.finite else ZERO


@inline
def evaluate(linear: LinearValues, weights: Values, control: Record, slot: int) -> None:
    """Write a state's values into its row of the table."""
    if control.cached_state == slot:
        return
    line, row, table = features_of(linear, control, slot), row_of(linear, slot), linear.table
    for column in range(0, weights.shape[1], LANES):
        total = simd.zeros()
        for k in range(ZERO, unsigned(linear.lengths[line])):
            own_weights = row_lanes(weights, unsigned(linear.indices[line, k]), column, 0.0)
            total = simd.add(total, simd.multiply(own_weights, linear.values[line, k]))
        set_row(table, row, column, total)
    if unlikely(weights.shape[1] > LANES):
        cache_greedy_action(table, row)
    control.cached_state = slot


@inline
def product(linear: LinearValues, weights: Values, line: int, column: int) -> float:
    """One column of the weights, times a line of features."""
    total = 0.0
    for k in range(ZERO, unsigned(linear.lengths[line])):
        total += entry(weights, unsigned(linear.indices[line, k]), column) * linear.values[line, k]
    return total


@inline
def move_weights(
    linear: LinearValues,
    control: Record,
    caches_greedy: bool,
    slot: int,
    column: int,
    target: Target,
    alpha: float,
) -> None:
    """The semi-gradient step: Sutton and Barto, eq. 9.7 and 10.2."""
    line, weights = features_of(linear, control, slot), linear.q
    error = value_of(target) - product(linear, weights, line, column)
    if unlikely(not math.fabs(error) < LARGEST_ERROR):
        control.diverged = True
        return
    step, control.cached_state = double(alpha) * linear.alpha_scale * error, NO_STATE
    for k in range(ZERO, unsigned(linear.lengths[line])):
        weights[unsigned(linear.indices[line, k]), column] += step * linear.values[line, k]
