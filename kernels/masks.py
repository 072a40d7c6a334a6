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


class Mask(NamedTuple):
    on: bool
    flags: Array  # (A,) bool, read only if `on`
    stash: Array  # (A,) float64, the hidden values


@outline
def _exchange(table: Table, state: int, flags: Array, stash: Array, hiding: bool) -> None:
    for action in range(ZERO, unsigned(len(flags))):
        if flags[action]:
            continue
        if hiding:
            stash[action], table.q[state, action] = table.q[state, action], -math.inf
        else:
            table.q[state, action] = stash[action]
    rank_state(table, state)


@inline
def hide(table: Table, control: Record, state: int, mask: Mask | None) -> None:
    """Call `reveal` before any update."""
    if mask is not None and unlikely(mask.on):
        _exchange(table, state, mask.flags, mask.stash, True)
        control.masked, control.led = True, NO_STATE


@inline
def reveal(table: Table, control: Record, state: int, mask: Mask | None) -> None:
    if mask is not None and unlikely(mask.on):
        _exchange(table, state, mask.flags, mask.stash, False)
        control.led = NO_STATE
