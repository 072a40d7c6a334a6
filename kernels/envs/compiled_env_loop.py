"""The compiled loop of a learner in a `CompiledEnv`, whose wrapper checks what it returns."""

import math
from types import NoneType
from typing import NamedTuple

from ..compiler.intrinsics import copy_back, local_copy, unlikely
from ..compiler.jit import ONE, ZERO, Array, Record, by_class, inline, kernel, signed, unsigned
from ..embedding.checked_calls import (
    BAD_FEATURES,
    DIVERGED,
    NOT_CONTINUING,
    OK,
    TABLE_FULL,
    CheckedLearner,
    act_masked,
    check_mask,
    end_masked,
    observe_masked,
)
from ..functions.numbering import UNKNOWN, KeyTable, add_key, slot_of
from ..td.backup import Transition
from ..td.credit.dispatch import switch_env
from ..td.values.store import locate, locate_next
from .compiled_env import EnvHandle, reset_env, step_env

ENV_FAULT = 1


class Growth(NamedTuple):
    """The states of a table that grows. Python lengthens it between two runs."""

    table: KeyTable
    max_states: int


def _given_index(
    growth: None, agent: CheckedLearner, env: EnvHandle, adds: bool
) -> tuple[int, int]:
    return unsigned(signed(env.observation[0])) if agent.n_states else ZERO, OK


def _found_index(
    growth: Growth, agent: CheckedLearner, env: EnvHandle, adds: bool
) -> tuple[int, int]:
    table = growth.table
    number = unsigned(table.slots[slot_of(table.keys, table.slots, env.observation)])
    if not unlikely(number == UNKNOWN):
        return number, OK
    if not adds or table.size[0] == growth.max_states:  # The last row is that of no state.
        return agent.n_states - ONE, TABLE_FULL if adds else OK
    add_key(table, env.observation)
    return unsigned(table.size[0] - 1), OK


# (growth, agent, env, adds) -> the number of the env's state, and a code
_index = by_class({NoneType: _given_index, Growth: _found_index})


@inline
def _needs_rows(growth: Growth | None, agent: CheckedLearner) -> bool:
    """Whether two new states, which one step may bring, could reach the last row."""
    return growth is not None and growth.table.size[0] + 2 >= signed(agent.n_states)


@inline
def _check(agent: CheckedLearner, control: Record, env: EnvHandle, index: int, greedy: bool) -> int:
    policies, masked = agent.learner.policies, len(env.valid) > 0
    return check_mask(agent, policies, control, index, masked, env.valid, greedy)


@kernel
def run(
    agent: CheckedLearner,
    growth: Growth | None,
    env: EnvHandle,
    current: Array,
    evaluating: bool,
    time_limit: int,
    max_steps: int,
    returns: Array,
    lengths: Array,
) -> tuple[int, int, int, int]:
    """Return what `model_loop.run` does, and then OK, ENV_FAULT or the agent's error code.

    If `evaluating`, the agent takes its greedy actions and learns nothing. The run stops early if a
    table must grow.
    """
    control, episode = local_copy(agent.learner.control[0]), local_copy(current[0])
    store, masked = agent.learner.store, len(env.valid) > 0
    state, located, code = ZERO, False, OK
    taken = finished = cut = 0
    if not evaluating:
        switch_env(agent.learner.credit, store, control, agent.learner.last_steps, ZERO)
    while taken < max_steps and not unlikely(_needs_rows(growth, agent) and not evaluating):
        if unlikely(not located):
            if episode.length < 0:
                if not reset_env(env):
                    code = ENV_FAULT
                    break
                episode.length, episode.total = 0, 0.0
            index, code = _index(growth, agent, env, not evaluating)
            state, located = locate(store, control, ZERO, index, env.observation)
            if code == OK:
                code = _check(agent, control, env, index, evaluating) if located else BAD_FEATURES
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
                index, code = _index(growth, agent, env, True)
                seen = index, env.observation
                next_state, located = locate_next(store, control, ZERO, state, *seen)
                if code == OK:
                    code = _check(agent, control, env, index, False) if located else BAD_FEATURES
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
