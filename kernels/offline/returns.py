"""Returns of recorded rewards. Arrays are (T, N): time first, then environments."""

import math

from ..compiler.intrinsics import copy_back, local_copy, select, unlikely
from ..compiler.jit import ONE, ZERO, Array, inline, kernel, unsigned
from ..td.backup import Backup
from ..td.credit.n_step import NStep, drain, slide, swap_block
from ..td.rules import Target, lambda_return
from ..td.values.table import Table

_TURN = unsigned(8)


@inline
def _bootstrap(
    next_values: Array, terminated: Array, gammas: Array, t: int, env: int
) -> tuple[float, float]:
    """A step's discount and next value. Either array may be (1, 1), with one number for all."""
    gamma = gammas[t, env] if gammas.size > 1 else gammas[0, 0]
    value = next_values[t, env] if next_values.size > 1 else next_values[0, 0]
    return select(terminated[t, env], 0.0, gamma), select(terminated[t, env], 0.0, value)


@kernel
def fill_lambda_returns(
    rewards: Array,
    next_values: Array,
    terminated: Array,
    ended: Array,
    gammas: Array,
    lam: float,
    returns: Array,
) -> None:
    """`ended` marks terminations, truncations and the last step."""
    later = 0.0
    for step in range(len(rewards) - 1, -1, -1):
        t = unsigned(step)
        for env in range(ZERO, unsigned(rewards.shape[1])):
            if rewards.shape[1] > 1:  # else it is still in a register
                later = returns[unsigned(min(step + 1, len(rewards) - 1)), env]
            gamma, value = _bootstrap(next_values, terminated, gammas, t, env)
            later = select(ended[t, env], value, later)
            later = returns[t, env] = lambda_return(rewards[t, env], gamma, value, later, lam)


@kernel
def fill_n_step_returns(
    rewards: Array,
    next_values: Array,
    terminated: Array,
    ended: Array,
    gammas: Array,
    window: NStep,
    control: Array,
    returns: Table,
) -> None:
    """Run a learner's n-step window with α = 1, on a table of zeros with an entry for each step.

    Each environment has a row of the window. They take turns, a few steps each, so
    that the rows of the arrays are read while they are in the cache.
    """
    n_steps, n_envs = unsigned(len(rewards)), unsigned(rewards.shape[1])
    turn = _TURN if n_envs > ONE else n_steps
    local = local_copy(control[0])
    for first in range(ZERO, n_steps, turn):
        for env in range(ZERO, n_envs):
            swap_block(window, returns, local, None, env)
            for t in range(first, min(first + turn, n_steps)):
                gamma, value = _bootstrap(next_values, terminated, gammas, t, env)
                step = Backup(t, env, Target(rewards[t, env], gamma, value), math.nan, 1.0, 1.0)
                slide(window, returns, local, step)
                if unlikely(ended[t, env]):
                    drain(window, returns, local)
    copy_back(control[0], local)
