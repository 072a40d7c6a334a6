"""The compiled loop of a learner in several simulations of one model.

In a round, every env acts, and then the learner takes their transitions in order. Each stage starts
the reads that the next one needs, so that a large model's waits for memory overlap.
"""

import math

import numpy as np

from ..compiler.intrinsics import copy_back, local_copy, unlikely
from ..compiler.jit import ONE, ZERO, Array, Record, inline, kernel, signed, unsigned
from ..compiler.prefetch import prefetch_far
from ..td.backup import Transition
from ..td.credit.dispatch import switch_env
from ..td.learner import Learner, act, end_episode, observe
from ..td.values.store import NO_VECTOR, locate, locate_next, table_of
from ..td.values.table import prefetch_row
from .model_loop import begin_episode, count_actions
from .simulator import (
    Simulator,
    draw_outcome,
    draw_start,
    observed,
    prefetch_draw,
    prefetch_pair,
)

# An env's step in the round at hand, from the state of its EPISODE.
OUTCOME = np.dtype([("action", "u8"), ("reward", "f8"), ("next_state", "u8")])
_GROUP = unsigned(32)  # More envs go through the stages in groups, whose reads stay in the cache.


@inline
def _step_envs(
    learner: Learner,
    control: Record,
    simulator: Simulator,
    episodes: Array,
    outcomes: Array,
    first: int,
    last: int,
) -> bool:
    """Return whether the features of all their states could be computed."""
    store, table = learner.store, table_of(learner.store)
    last_steps, policies = learner.last_steps, learner.policies
    n_actions = count_actions(table.q, policies)
    for env in range(first, last):
        episode = episodes[env]
        if unlikely(episode.length < 0):
            episode.next_start = draw_start(simulator, episode.rng)
            begin_episode(simulator, episode)
        seen = observed(simulator, episode.state)
        state, found = locate(store, control, env, seen, NO_VECTOR)
        if unlikely(not found):
            return False
        action = act(learner, last_steps, policies, control, env, state, None, False)
        outcomes[env].action = action
        prefetch_draw(simulator, episode.state * n_actions + action, episode.rng)
    for env in range(first, last):
        outcome, row = outcomes[env], episodes[env].state * n_actions + outcomes[env].action
        outcome.next_state, outcome.reward = draw_outcome(simulator, row, episodes[env].rng)
        prefetch_far(table.top_two, (observed(simulator, outcome.next_state),))
    return True


@kernel
def run(
    learner: Learner,
    simulator: Simulator,
    episodes: Array,
    outcomes: Array,
    turn: Array,
    time_limit: int,
    max_steps: int,
    returns: Array,
    lengths: Array,
) -> tuple[int, int, int]:
    """As `model_loop.run`, with an EPISODE and an OUTCOME for each env.

    turn[0] is the env whose transition comes next. Unless it is 0, a round is under way.
    """
    control, n_envs, env = local_copy(learner.control[0]), unsigned(len(episodes)), turn[0]
    store, last_steps, policies = learner.store, learner.last_steps, learner.policies
    table = table_of(store)
    n_states, n_actions = unsigned(len(table.q)), count_actions(table.q, policies)
    start, stop, found = control.steps, control.steps + max_steps, True
    finished = truncated = 0
    while control.steps < stop and finished < len(returns):
        first = ZERO if unlikely(env == ZERO) else n_envs
        while first < n_envs and found:
            last = min(first + _GROUP, n_envs)
            found = _step_envs(learner, control, simulator, episodes, outcomes, first, last)
            first = last
        episode, outcome = episodes[env], outcomes[env]
        state, next_state = ZERO, observed(simulator, outcome.next_state)
        terminated = next_state >= n_states
        # These are for the next round. In one burst, they made a step a third slower.
        prefetch_far(table.greedy_action, (next_state,))
        prefetch_pair(simulator, outcome.next_state * n_actions)
        prefetch_pair(simulator, (outcome.next_state + ONE) * n_actions - ONE)
        prefetch_row(table.q, next_state)
        if found:
            state, found = locate(
                store, control, env, observed(simulator, episode.state), NO_VECTOR
            )
        if found and not unlikely(terminated):
            next_state, found = locate_next(store, control, env, state, next_state, NO_VECTOR)
        if unlikely(not found):
            control.diverged, control.bad_features, episode.length = True, True, -1
            break
        switch_env(learner.credit, store, control, last_steps, env)
        action, reward = outcome.action, outcome.reward
        step = Transition(state, action, reward, next_state, terminated, math.nan, control.gamma)
        observe(learner, last_steps, control, step, None, None, 1.0)
        episode.state = outcome.next_state
        episode.total += reward
        episode.length += 1
        if unlikely(terminated or episode.length == time_limit):
            end_episode(learner, last_steps, policies, control, None)
            returns[unsigned(finished)], lengths[unsigned(finished)] = episode.total, episode.length
            finished += 1
            truncated += signed(not terminated)
            begin_episode(simulator, episode)
        env = ZERO if env + ONE == n_envs else env + ONE
    copy_back(learner.control[0], control)
    turn[0] = env
    return control.steps - start, finished, truncated
