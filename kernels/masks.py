"""Masks that come with a call, and so can differ between two visits to one state.

While a rule reads a state, its forbidden actions are worth −inf in the table itself. So no rule
needs to know of masks.
"""

import math
from typing import NamedTuple

from .control import NO_STATE
from .intrinsics import unlikely
from .jit import ZERO, Array, Record, inline, outline, unsigned
from .table import Table, rank_state


class Masks(NamedTuple):
    flags: Array  # (n_envs + 1, A) bool: each stream's last mask, and then the call's
    stash: Array  # (A,) float64, the hidden values


class Mask(NamedTuple):
    on: bool
    row: int  # of `flags`, read only if `on`
    masks: Masks


@outline
def _exchange(table: Table, state: int, masks: Masks, row: int, hiding: bool) -> None:
    flags, stash = masks.flags[row], masks.stash
    changed = False
    for action in range(ZERO, unsigned(len(flags))):
        if flags[action]:
            continue
        changed = True
        if hiding:
            stash[action], table.q[state, action] = table.q[state, action], -math.inf
        else:
            table.q[state, action] = stash[action]
    if changed:
        rank_state(table, state)


@inline
def hide(table: Table, control: Record, state: int, mask: Mask | None) -> None:
    """Call `reveal` before any update. To draw or to average, `control.masked` must be set."""
    if mask is not None and unlikely(mask.on):
        _exchange(table, state, mask.masks, mask.row, True)
        control.led = NO_STATE


@inline
def reveal(table: Table, control: Record, state: int, mask: Mask | None) -> None:
    if mask is not None and unlikely(mask.on):
        _exchange(table, state, mask.masks, mask.row, False)
        control.led = NO_STATE
