"""n-step returns, at a cost per step that does not grow with n.

Steps fill a window in blocks of n. When a block is full, one backward pass turns each of its steps
into the return from there to the block's end. A running sum holds the return of the new block's
steps so far. An n-step return joins one of each, so nothing is ever subtracted or divided.
"""

from typing import Any, NamedTuple

import numpy as np

from ...compiler.intrinsics import copy_back, unlikely
from ...compiler.jit import ONE, ZERO, Array, Record, inline, signed, unsigned
from ..backup import Backup
from ..rules import Target
from ..values.store import Store, move

N_STEP_ENTRY = np.dtype(
    [("state", "u4"), ("column", "u4"), ("base", "f8"), ("factor", "f8"), ("alpha", "f8")]
)


class NStep(NamedTuple):
    steps: Array  # (n_envs, n) N_STEP_ENTRY
    blocks: Array  # (n_envs,) BLOCK; that of the control's env is in the control


@inline
def _accumulate(steps: Array, count: int) -> None:
    base, factor = 0.0, 1.0
    for k in range(signed(count) - 1, -1, -1):
        step = steps[unsigned(k)]
        base, factor = step.base + step.factor * base, step.factor * factor
        step.base, step.factor = base, factor


@inline
def _update(store: Store, control: Record, step: Record, rest: float) -> None:
    state, column = unsigned(step.state), unsigned(step.column)
    target = Target(step.base, step.factor, rest)
    move(store, control, control.caches_greedy, state, column, target, step.alpha)


@inline
def slide(window: NStep, store: Store, control: Record, step: Backup) -> None:
    """Add a step, and update the one that came n − 1 steps before it."""
    steps, block, target = window.steps[control.env_index], control.block, step.target
    slot = steps[block.count]
    slot.state, slot.column, slot.alpha = step.state, step.column, step.alpha
    slot.base, slot.factor = target.base, target.factor
    block.base += block.factor * target.base
    block.factor *= target.factor
    block.bootstrap = target.bootstrap
    block.count += ONE
    if block.count == unsigned(len(steps)):
        _accumulate(steps, block.count)
        block.count, block.base, block.factor, block.follows_full = ZERO, 0.0, 1.0, True
    if not unlikely(not block.follows_full):
        _update(store, control, steps[block.count], block.base + block.factor * block.bootstrap)


@inline
def drain(window: NStep, store: Store, control: Record) -> None:
    """Update an episode's last steps, oldest first, with their shorter returns."""
    steps, block = window.steps[control.env_index], control.block
    if block.follows_full:
        rest = block.base + block.factor * block.bootstrap
        for k in range(block.count + ONE, unsigned(len(steps))):
            _update(store, control, steps[k], rest)
    _accumulate(steps, block.count)
    for k in range(ZERO, block.count):
        _update(store, control, steps[k], block.bootstrap)
    block.count, block.base, block.factor, block.follows_full = ZERO, 0.0, 1.0, False


@inline
def swap_block(window: NStep, store: Store, control: Record, last_steps: Any, env: int) -> None:
    if unlikely(env != control.env_index):
        copy_back(window.blocks[control.env_index], control.block)
        copy_back(control.block, window.blocks[env])
        control.env_index = env
