"""n-step returns, at a cost per step that does not grow with n.

Steps fill the window in blocks of n. When a block is full, one backward pass turns each of its
steps into the return from there to the block's end. The control's `total` and `scale` are the same
for the new block's steps so far, and `held` is their bootstrap. A return joins one of each, so
nothing is ever subtracted or divided.
"""

from typing import NamedTuple

import numpy as np

from ...compiler.intrinsics import unlikely
from ...compiler.jit import ONE, ZERO, Array, Record, inline, signed, unsigned
from ..targets import Backup
from ..values.store import Store, move

N_STEP_ENTRY = np.dtype(
    [("state", "u4"), ("column", "u4"), ("base", "f8"), ("factor", "f8"), ("alpha", "f8")]
)


class NStep(NamedTuple):
    steps: Array  # (n_envs, n) WINDOW_STEP


@inline
def _accumulate(steps: Array, count: int) -> None:
    base, factor = 0.0, 1.0
    for k in range(signed(count) - 1, -1, -1):
        step = steps[unsigned(k)]
        base, factor = step.base + step.factor * base, step.factor * factor
        step.base, step.factor = base, factor


@inline
def _update(store: Store, control: Record, step: Record, rest: float) -> None:
    where = unsigned(step.state), unsigned(step.column)
    move(store, control, control.caches_greedy, *where, step.base, rest, step.alpha, step.factor)


@inline
def slide(window: NStep, store: Store, control: Record, step: Backup) -> None:
    """Add a step, and update the one that came n − 1 before it."""
    steps = window.steps[control.env_index]
    slot = steps[control.count]
    slot.state, slot.column, slot.alpha = step.state, step.column, step.alpha
    slot.base, slot.factor = step.base, step.factor
    control.total += control.scale * step.base
    control.scale *= step.factor
    control.held = step.bootstrap
    control.count += ONE
    if control.count == unsigned(len(steps)):
        _accumulate(steps, control.count)
        control.count, control.filled, control.total, control.scale = ZERO, True, 0.0, 1.0
    if not unlikely(not control.filled):
        _update(store, control, steps[control.count], control.total + control.scale * control.held)


@inline
def drain(window: NStep, store: Store, control: Record) -> None:
    """Update an episode's last steps, oldest first, with their shorter returns."""
    steps = window.steps[control.env_index]
    if control.filled:
        rest = control.total + control.scale * control.held
        for k in range(control.count + ONE, unsigned(len(steps))):
            _update(store, control, steps[k], rest)
    _accumulate(steps, control.count)
    for k in range(ZERO, control.count):
        _update(store, control, steps[k], control.held)
    control.count, control.filled, control.total, control.scale = ZERO, False, 0.0, 1.0
