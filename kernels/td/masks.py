"""Masks that come with a call, and so can differ between two visits to one state.

While a rule reads a state, its forbidden actions are worth −inf in the table itself. So no rule
needs to know of masks. The plain methods read so little that they use `masked_values` instead.
"""

import math
from typing import NamedTuple

from ..compiler import simd
from ..compiler.intrinsics import unlikely
from ..compiler.jit import Array, Record, inline, outline
from ..compiler.simd import LANES
from .control import NO_STATE
from .values.table import Table, search_row
from .values.views import MaskedValues, row_lanes


class Masks(NamedTuple):
    flags: Array  # (n_envs + 1, A) bool: each env's last mask, and then the call's
    backup: Array  # (2, A + 3) float64: the row as it was, and below it what the table had cached


class Mask(NamedTuple):
    on: bool
    row: int  # of `flags`, read only if `on`
    masks: Masks
    # The first flags as bits, and their number. To load flags that were just stored would stall.
    first: int
    n_first: int


@inline
def masked_values(q: Array, mask: Mask) -> MaskedValues:
    return MaskedValues(q, mask.masks.flags, mask.row, mask.first, mask.n_first, q.shape)


@outline
def _apply(table: Table, state: int, mask: Mask) -> None:
    q, backup, top = table.q, mask.masks.backup, table.top_two[state]
    backup[1, 0], backup[1, 1], backup[1, 2] = (top.best, top.runner_up, table.greedy_action[state])
    view = masked_values(q, mask)
    top.best, top.runner_up, table.greedy_action[state] = search_row(view, state)
    for column in range(0, q.shape[1], LANES):
        simd.store(backup, 0, column, row_lanes(q, state, column, 0.0))
        simd.store(q, state, column, row_lanes(view, state, column, -math.inf))


@inline
def _remove(table: Table, state: int, backup: Array) -> None:
    top = table.top_two[state]
    top.best, top.runner_up, table.greedy_action[state] = (backup[1, 0], backup[1, 1], backup[1, 2])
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
