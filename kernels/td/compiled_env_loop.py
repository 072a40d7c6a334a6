"""The compiled loop for an env with code of its own, which has checked all that it returns."""

import math

from ..compiler.intrinsics import copy_back, local_copy, unlikely
from ..compiler.jit import ZERO, Array, Record, inline, kernel, signed, unsigned
from ..embedding.checked_calls import (
    BAD_FEATURES,
    DIVERGED,
    OK,
    CheckedLearner,
    check_mask,
    choose,
    close,
    take,
)
from ..envs.compiled_env import EnvHandle, reset_env, step_env
from .learner import switch
from .targets import Transition
from .values.store import locate, locate_next

ENV_FAULT = 1


@inline
def _index(agent: CheckedLearner, env: EnvHandle) -> int:
    return unsigned(signed(env.observation[0])) if agent.n_states else ZERO


@inline
def _check(agent: CheckedLearner, control: Record, env: EnvHandle, greedy: bool) -> int:
    mask = len(env.valid) > 0, env.valid, not (greedy or control.uniform_policy)
    return check_mask(agent, agent.learner.policies, _index(agent, env), *mask)


@kernel
def run(
    agent: CheckedLearner,
    env: EnvHandle,
    current: Array,
    only_greedy: bool,
    time_limit: int,
    max_steps: int,
    returns: Array,
    lengths: Array,
) -> tuple[int, int, int, int]:
    """As `loop.run`, and last OK, ENV_FAULT or the agent's fault.

    With `only_greedy`, the agent takes its best actions and learns nothing.
    """
    control, episode = local_copy(agent.learner.control[0]), local_copy(current[0])
    store, masked = agent.learner.store, len(env.valid) > 0
    state, known, code = ZERO, False, OK
    taken = finished = cut = 0
    if not only_greedy:
        switch(agent.learner, control, ZERO)
    while taken < max_steps:
        if unlikely(not known):
            if episode.length < 0:
                if not reset_env(env):
                    code = ENV_FAULT
                    break
                episode.length, episode.total = 0, 0.0
            state, known = locate(store, control, ZERO, _index(agent, env), env.observation)
            code = _check(agent, control, env, only_greedy) if known else BAD_FEATURES
            if code != OK:
                break
        action = choose(agent, control, ZERO, state, masked, only_greedy)
        done, reward, duration, terminated, truncated = step_env(env, action)
        if unlikely(not done):
            code = ENV_FAULT
            break
        episode.total += reward
        episode.length += 1
        ended = unlikely(terminated or truncated or episode.length == time_limit)
        if unlikely(only_greedy):
            known = False
        else:
            reached, gamma = state, control.gamma
            if not unlikely(terminated):
                seen = _index(agent, env), env.observation
                reached, known = locate_next(store, control, ZERO, state, *seen)
                code = _check(agent, control, env, False) if known else BAD_FEATURES
                if unlikely(code != OK):
                    break
            if unlikely(duration != 1):
                gamma **= duration
            step = Transition(state, action, reward, reached, terminated, math.nan, gamma)
            take(agent, control, ZERO, step, masked and not terminated)
            if ended:
                close(agent, control, ZERO)
            state = reached
        taken += 1
        if ended:
            returns[unsigned(finished)], lengths[unsigned(finished)] = episode.total, episode.length
            finished += 1
            cut += signed(not (terminated or truncated))
            episode.length, known = -1, False
            if finished == len(returns):
                break
    if control.diverged:
        code, control.diverged = DIVERGED, False
    copy_back(agent.learner.control[0], control)
    copy_back(current[0], episode)
    return taken, finished, cut, code
