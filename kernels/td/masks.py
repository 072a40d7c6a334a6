"""Masks that come with a call, and so can differ between two visits to one state.

While a rule reads a state, its forbidden actions are worth −inf in the table itself. So no rule
needs to know of masks. The plain methods read so little that they do it through `allowed`.
"""

import math
from typing import NamedTuple

from ..compiler import simd
from ..compiler.intrinsics import keep_scalar, unlikely
from ..compiler.jit import ZERO, Array, Record, inline, outline, unsigned
from ..compiler.simd import LANES
from .control import NO_STATE
from .values.table import Table, search_row
from .values.views import MaskedValues, row_lanes


class Masks(NamedTuple):
    flags: Array  # (n_envs + 1, A) bool: each stream's last mask, and then the call's
    backup: Array  # (2, A + 3) float64: the row as it was, and below it its top and leader


class Mask(NamedTuple):
    on: bool
    row: int  # of `flags`, read only if `on`
    masks: Masks


@inline
def allowed(q: Array, mask: Mask) -> MaskedValues:
    # Byte by byte as they were just stored: one wide load would wait for all earlier work to end.
    flags, first = mask.masks.flags, ZERO
    for action in range(ZERO, unsigned(min(q.shape[1], LANES))):
        keep_scalar()
        first |= unsigned(flags[mask.row, action]) << action
    return MaskedValues(q, flags, mask.row, first, q.shape)


@outline
def _apply(table: Table, state: int, mask: Mask) -> None:
    q, backup, top_two = table.q, mask.masks.backup, table.top_two[state]
    backup[1, 0], backup[1, 1], backup[1, 2] = (
        top_two.best,
        top_two.runner_up,
        table.greedy_action[state],
    )
    view = allowed(q, mask)
    top_two.best, top_two.runner_up, table.greedy_action[state] = search_row(view, state)
    for column in range(0, q.shape[1], LANES):
        simd.store(backup, 0, column, row_lanes(q, state, column, 0.0))
        simd.store(q, state, column, row_lanes(view, state, column, -math.inf))


@inline
def _remove(table: Table, state: int, backup: Array) -> None:
    top_two = table.top_two[state]
    top_two.best, top_two.runner_up, table.greedy_action[state] = (
        backup[1, 0],
        backup[1, 1],
        backup[1, 2],
    )
    for column in range(0, table.q.shape[1], LANES):
        simd.store(table.q, state, column, simd.load(backup, 0, column, 0.0))


@inline
def apply_mask(table: Table, control: Record, state: int, mask: Mask | None) -> None:
    """Call `remove_mask` before any update. To draw or to average, `control.masked` must be set."""
    if mask is not None and unlikely(mask.on):
        _apply(table, state, mask)
        control.cached_state = NO_STATE


@inline
def remove_mask(table: Table, control: Record, state: int, mask: Mask | None) -> None:
    if mask is not None and unlikely(mask.on):
        _remove(table, state, mask.masks.backup)
        control.cached_state = NO_STATE
