"""The compiled loop of a learner in a `CompiledEnv`, whose wrapper checks what it returns."""

import math

from ..compiler.intrinsics import copy_back, local_copy, unlikely
from ..compiler.jit import ZERO, Array, Record, inline, kernel, signed, unsigned
from ..embedding.checked_calls import (
    BAD_FEATURES,
    DIVERGED,
    NOT_CONTINUING,
    OK,
    CheckedLearner,
    act_masked,
    check_mask,
    end_masked,
    observe_masked,
)
from ..td.backup import Transition
from ..td.credit.dispatch import switch_env
from ..td.values.store import locate, locate_next
from .compiled_env import EnvHandle, reset_env, step_env

ENV_FAULT = 1


@inline
def _index(agent: CheckedLearner, env: EnvHandle) -> int:
    return unsigned(signed(env.observation[0])) if agent.n_states else ZERO


@inline
def _check(agent: CheckedLearner, control: Record, env: EnvHandle, greedy: bool) -> int:
    policies, masked = agent.learner.policies, len(env.valid) > 0
    return check_mask(agent, policies, control, _index(agent, env), masked, env.valid, greedy)


@kernel
def run(
    agent: CheckedLearner,
    env: EnvHandle,
    current: Array,
    evaluating: bool,
    time_limit: int,
    max_steps: int,
    returns: Array,
    lengths: Array,
) -> tuple[int, int, int, int]:
    """Return what `model_loop.run` does, and then OK, ENV_FAULT or the agent's error code.

    If `evaluating`, the agent takes its greedy actions and learns nothing.
    """
    control, episode = local_copy(agent.learner.control[0]), local_copy(current[0])
    store, masked = agent.learner.store, len(env.valid) > 0
    state, located, code = ZERO, False, OK
    taken = finished = cut = 0
    if not evaluating:
        switch_env(agent.learner.credit, store, control, agent.learner.last_steps, ZERO)
    while taken < max_steps:
        if unlikely(not located):
            if episode.length < 0:
                if not reset_env(env):
                    code = ENV_FAULT
                    break
                episode.length, episode.total = 0, 0.0
            state, located = locate(store, control, ZERO, _index(agent, env), env.observation)
            code = _check(agent, control, env, evaluating) if located else BAD_FEATURES
            if code != OK:
                break
        action = act_masked(agent, control, ZERO, state, masked, evaluating)
        ok, reward, duration, terminated, truncated = step_env(env, action)
        if unlikely(not ok):
            code = ENV_FAULT
            break
        episode.total += reward
        episode.length += 1
        ended = unlikely(terminated or truncated or episode.length == time_limit)
        if unlikely(evaluating):
            located = False
        else:
            next_state, gamma = state, control.gamma
            if not unlikely(terminated):
                seen = _index(agent, env), env.observation
                next_state, located = locate_next(store, control, ZERO, state, *seen)
                code = _check(agent, control, env, False) if located else BAD_FEATURES
                if unlikely(code != OK):
                    break
            elif control.continuing:
                code = NOT_CONTINUING
                break
            if unlikely(duration != 1):
                gamma **= duration
            step = Transition(state, action, reward, next_state, terminated, math.nan, gamma)
            observe_masked(agent, control, ZERO, step, masked and not terminated, duration)
            if ended:
                end_masked(agent, control, ZERO)
            state = next_state
        taken += 1
        if ended:
            returns[unsigned(finished)], lengths[unsigned(finished)] = episode.total, episode.length
            finished += 1
            cut += signed(not (terminated or truncated))
            episode.length, located = -1, False
            if finished == len(returns):
                break
    if control.diverged:
        code, control.diverged = DIVERGED, False
    copy_back(agent.learner.control[0], control)
    copy_back(current[0], episode)
    return taken, finished, cut, code
