"""The compiled loop of a learner in a simulated model.

`compiled_env_loop.py` makes the same calls of the learner. One loop for both took a sixth longer
for a step in a model, and was slower to compile.
"""

import math

import numpy as np

from ..compiler.intrinsics import copy_back, local_copy, unlikely
from ..compiler.jit import ZERO, Array, Record, inline, kernel, signed, unsigned
from ..numerics.rng import RNG
from ..td.backup import Transition
from ..td.credit.dispatch import switch_env
from ..td.learner import Learner, act, end_episode, observe
from ..td.policy import Policies
from ..td.values.store import NO_VECTOR, locate, locate_next, table_of
from .simulator import Simulator, draw_outcome, draw_start, observed, prefetch_outcomes

EPISODE = np.dtype(
    [("state", "u8"), ("length", "i8"), ("total", "f8"), ("next_start", "u8"), ("rng", RNG)],
    align=True,
)


@inline
def begin_episode(simulator: Simulator, episode: Record) -> None:
    # Starts are drawn one episode early, so that an episode's first step need not wait for one.
    episode.state, episode.length, episode.total = episode.next_start, 0, 0.0
    episode.next_start = draw_start(simulator, episode.rng)


@kernel
def begin(simulator: Simulator, current: Array) -> None:
    """Begin an episode for a caller in Python, with the draws that `run` makes."""
    if current[0].length < 0:
        current[0].next_start = draw_start(simulator, current[0].rng)
    begin_episode(simulator, current[0])


@kernel
def draw(simulator: Simulator, current: Array, row: int) -> tuple[int, float]:
    """A successor and its reward for such a caller. `row` is s·A + a, where a is valid."""
    return draw_outcome(simulator, unsigned(row), current[0].rng)


@inline
def count_actions(q: Array, policies: Policies | None) -> int:
    if policies is None:
        return unsigned(q.shape[1])
    return unsigned(policies.target.shape[1])  # state values have one column


@kernel
def run(
    learner: Learner,
    simulator: Simulator,
    current: Array,
    time_limit: int,
    max_steps: int,
    returns: Array,
    lengths: Array,
) -> tuple[int, int, int]:
    """Step until `max_steps` are taken or `returns` and `lengths` are full.

    `current` is a (1,) EPISODE, of length −1 before the first. Return the steps taken, the
    episodes finished, and how many of those the time limit ended.
    """
    control, episode = local_copy(learner.control[0]), local_copy(current[0])
    store, q = learner.store, table_of(learner.store).q
    last_steps, policies = learner.last_steps, learner.policies
    n_states, n_actions = unsigned(len(q)), count_actions(q, policies)
    switch_env(learner.credit, store, control, last_steps, ZERO)
    if episode.length < 0:
        episode.next_start = draw_start(simulator, episode.rng)
        begin_episode(simulator, episode)
    start, stop = control.steps, control.steps + max_steps
    finished = truncated = 0
    while control.steps < stop:
        seen, first_row = observed(simulator, episode.state), episode.state * n_actions
        prefetch_outcomes(simulator, first_row)
        state, found = locate(store, control, ZERO, seen, NO_VECTOR)
        action = act(learner, last_steps, policies, control, ZERO, state, None, False)
        episode.state, reward = draw_outcome(simulator, first_row + action, episode.rng)
        episode.total += reward
        episode.length += 1
        next_state = observed(simulator, episode.state)
        terminated = next_state >= n_states
        if found and not unlikely(terminated):
            next_state, found = locate_next(store, control, ZERO, state, next_state, NO_VECTOR)
        if unlikely(not found):
            control.diverged, control.bad_features, episode.length = True, True, -1
            break
        step = Transition(state, action, reward, next_state, terminated, math.nan, control.gamma)
        observe(learner, last_steps, control, step, None, None, 1.0)
        if unlikely(terminated or episode.length == time_limit):
            end_episode(learner, last_steps, policies, control, None)
            returns[unsigned(finished)], lengths[unsigned(finished)] = episode.total, episode.length
            finished += 1
            truncated += signed(not terminated)
            begin_episode(simulator, episode)
            if finished == len(returns):
                break
    copy_back(learner.control[0], control)
    copy_back(current[0], episode)
    return control.steps - start, finished, truncated
