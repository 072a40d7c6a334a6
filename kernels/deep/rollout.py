"""A rollout: the latest transitions of all envs in the order of their arrival, and their λ-returns.

Learning from a full rollout takes *stages*, each over one minibatch of rows. The first pass values
the next states, and each later pass is an epoch of updates. A caller may pause between two stages.
"""

from typing import NamedTuple

import numpy as np

from ..compiler.jit import Array, inline, kernel, signed
from ..numerics.rng import next_double

NO_ROW = -1

PROGRESS = np.dtype(
    [
        ("count", "i8"),  # the rows that are filled
        ("stage", "i8"),  # the next one
        ("gamma", "f8"),
        ("waits", "?"),  # whether Python will come for a full rollout, and make its stages
    ],
    align=True,
)


class Rollout(NamedTuple):
    """All but the observations, whose dtype depends on the network."""

    progress: Array  # (1,) PROGRESS
    actions: Array
    rewards: Array
    discounts: Array  # 0 after termination
    invalid: Array  # (size, A) bool: the actions that are not allowed in the next state
    successors: Array  # the row of the episode's next step, or NO_ROW
    latest: Array  # (n_envs,) the last row of each env's open episode, or NO_ROW
    targets: Array
    order: Array  # the rows, as the current epoch takes them
    lam: float
    n_minibatches: int
    n_stages: int
    clip_rewards: bool


@inline
def append(
    rollout: Rollout,
    env: int,
    action: int,
    reward: float,
    duration: float,
    terminated: bool,
    truncated: bool,
) -> None:
    """The caller fills the row's observations and `invalid`."""
    progress = rollout.progress[0]
    row, before = progress.count, rollout.latest[env]
    rollout.actions[row] = action
    rollout.rewards[row] = min(max(reward, -1.0), 1.0) if rollout.clip_rewards else reward
    discount = progress.gamma if duration == 1 else progress.gamma**duration
    rollout.discounts[row] = 0.0 if terminated else discount
    if before != NO_ROW:
        rollout.successors[before] = row
    rollout.successors[row], progress.count = NO_ROW, row + 1
    rollout.latest[env] = NO_ROW if terminated or truncated else row


@kernel
def append_rows(rollout: Rollout, steps: Array) -> None:
    """`steps` are STEP records."""
    for step in steps:
        ends = step.terminated, step.truncated
        append(rollout, step.env_index, step.action, step.reward, step.duration, *ends)


@inline
def _lambda_returns(rollout: Rollout) -> None:
    """Turn the one-step targets into those of Q(λ) (Peng and Williams 1996)."""
    targets, lam = rollout.targets, rollout.lam
    for row in range(len(targets) - 1, -1, -1):
        successor = rollout.successors[row]
        if successor != NO_ROW:
            longer = rollout.rewards[row] + rollout.discounts[row] * targets[successor]
            targets[row] = (1 - lam) * targets[row] + lam * longer


@inline
def _shuffle(order: Array, generator: int) -> None:
    """The shuffle of Fisher and Yates, which deals the rows out as it goes."""
    for row in range(len(order)):
        other = signed(next_double(generator) * (row + 1))
        order[row] = order[other]
        order[other] = row


@inline
def stage_rows(rollout: Rollout, stage: int) -> tuple[int, int]:
    """The start and the stop of a stage's rows. Their numbers differ by one at most."""
    size, n = len(rollout.order), rollout.n_minibatches
    minibatch = stage % n
    return minibatch * size // n, (minibatch + 1) * size // n


@inline
def clear(rollout: Rollout) -> None:
    rollout.progress[0].count = rollout.progress[0].stage = 0
    for env in range(len(rollout.latest)):
        rollout.latest[env] = NO_ROW


@inline
def end_stage(rollout: Rollout, generator: int) -> None:
    """Get ready for the next stage, or after the last for a new rollout."""
    stage = rollout.progress[0].stage = rollout.progress[0].stage + 1
    if stage == rollout.n_minibatches:
        _lambda_returns(rollout)
    if stage == rollout.n_stages:
        clear(rollout)
    elif stage % rollout.n_minibatches == 0:
        _shuffle(rollout.order, generator)


end_stage_kernel = kernel(end_stage)
