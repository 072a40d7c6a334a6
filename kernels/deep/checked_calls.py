"""A neural learner's checked calls. They have the arguments and the codes of a table's."""

import functools
import math
from typing import Any

import numpy as np

from ..compiler import types
from ..compiler.callbacks import Callback, compile_callback
from ..compiler.jit import Record, inline, outline, signed, unsigned
from ..compiler.packing import Packed
from ..compiler.pointers import caller
from ..embedding.arrivals import RESTRICTED, SETTLED, SUSPECT, UNMASKED, expects_masks
from ..embedding.c_api import ACT, OBSERVE, mask_at, state_at
from ..embedding.checked_calls import (
    ACTION_NOT_VALID,
    BAD_ACTION,
    BAD_DURATION,
    BAD_ENV_INDEX,
    BAD_NEXT_STATE,
    BAD_REWARD,
    BAD_STATE,
    BROKEN_EPISODE,
    CHECK_ONLY,
    END_ONLY,
    GREEDY,
    MASK_MISSING,
    NO_GREEDY_ACTION,
    NO_NEXT_MASK,
    NO_VALID_ACTION,
    OK,
    OVERWRITTEN,
    POLICY_NOT_VALID,
    TERMINATED,
    TRUNCATED,
    intersect,
)
from ..embedding.numba_api import register_learner
from .learner import END_OF_EPISODE, EVENT, TRANSITION, NeuralLearner, draw_action, violates_policy
from .optimizers import LARGEST

_call_rule = caller(types.int32(types.uint64, *EVENT))


@inline
def _read(learner: NeuralLearner, side: int, index: int, vector: Any) -> bool:
    """Put a state in `states[side]`, and return whether it is one."""
    if learner.n_states:
        learner.states[side, 0] = index
        return unsigned(index) < learner.n_states
    good, k = unsigned(len(vector)) == learner.n_inputs, 0
    while good and k < len(vector):
        x = np.float64(vector[k])
        good = learner.limits[0] <= x <= learner.limits[1]
        good &= not learner.whole_inputs or x == np.floor(x)
        learner.states[side, k], k = x, k + 1
    return good


@inline
def _read_mask(learner: NeuralLearner, index: int, masked: bool, valid: Any) -> tuple[int, bool]:
    """Put the actions that both the call and the learner's table allow in `learner.valid`.

    Return a code, and whether the call masks an action that the table allows.
    """
    flags, allowed, some = learner.valid, learner.allowed, False
    if masked:
        code, _, restricts = intersect(flags, allowed, index, valid)
        return code, restricts
    for a in range(len(flags)):
        flags[a] = not len(allowed) or allowed[index, a]
        some |= flags[a]
    return OK if some else NO_VALID_ACTION, False


@outline
def _has_arrived(learner: NeuralLearner, env: int) -> bool:
    """Whether the call's state is the one to which its env's last transition led."""
    same = True
    for k in range(learner.states.shape[1]):
        same &= learner.states[0, k] == learner.last_states[env, k]
    return same


@inline
def _match_masks(learner: NeuralLearner, env: int, masked: bool, restricts: bool) -> int:
    """Compare the mask of `act` with that of the transition which led to its state."""
    known = learner.arrivals[env].mask
    if not masked:
        lost = learner.needs_masks or (known == RESTRICTED and _has_arrived(learner, env))
        return MASK_MISSING if lost else OK
    if known in (UNMASKED, SUSPECT) and not learner.state_values and _has_arrived(learner, env):
        return NO_NEXT_MASK if restricts else OK
    return OK


@inline
def _note_mask(control: Record, restricts: bool, masked: bool) -> None:
    if not control.trusting:
        control.met_masks |= restricts
        control.omitted_masks |= not masked


@inline
def try_act(
    learner: NeuralLearner, index: int, vector: Any, masked: bool, valid: Any, env: int, flags: int
) -> int:
    control, greedy = learner.control[0], flags & GREEDY != 0
    if unsigned(env) >= learner.n_envs:
        return BAD_ENV_INDEX
    if not _read(learner, 0, index, vector):
        return BAD_STATE
    if greedy and learner.state_values:
        return NO_GREEDY_ACTION
    if greedy and not masked and expects_masks(control):
        return MASK_MISSING
    code, restricts = _read_mask(learner, index, masked, valid)
    if code == OK:
        code = _match_masks(learner, env, masked, restricts)
    # A greedy call may only be a question. If its answer is then taken, `observe` refuses.
    arrival, suspect = learner.arrivals[env], greedy and code == NO_NEXT_MASK
    if code != OK and not suspect:
        return code
    if flags & CHECK_ONLY:
        violates = not greedy and violates_policy(learner, learner.states[0], learner.valid)
        return POLICY_NOT_VALID if violates else OK
    action = draw_action(learner, learner.states[0], learner.valid, greedy)
    if not greedy and action >= 0:
        _note_mask(control, restricts, masked)
    if suspect:
        arrival.mask, arrival.action = SUSPECT, action
    elif arrival.mask == SUSPECT and not greedy:
        arrival.mask = UNMASKED
    return action


@inline
def _check_sequence(learner: NeuralLearner, env: int, index: int, action: int, shared: int) -> int:
    """Compare a transition with its env's last. `shared` is where both its states lie, or 0."""
    arrival, arrived = learner.arrivals[env], _has_arrived(learner, env)
    if len(learner.allowed) and not learner.allowed[index, action]:
        return ACTION_NOT_VALID
    if shared and unsigned(shared) == arrival.address and not arrived:
        return OVERWRITTEN
    if arrived and arrival.mask == SUSPECT and action == arrival.action:
        return NO_NEXT_MASK
    if arrival.in_episode and not arrived:
        return BROKEN_EPISODE
    if arrival.in_episode and arrival.mask == RESTRICTED and not learner.last_valid[env, action]:
        return ACTION_NOT_VALID
    return OK


@outline
def _arrive(learner: NeuralLearner, control: Record, restricted: bool, masked: bool) -> None:
    step, env = control.step, control.step.env_index
    arrival, goes_on = learner.arrivals[env], not (step.terminated or step.truncated)
    arrival.in_episode = goes_on and learner.follows_episodes
    arrival.mask = SETTLED
    if goes_on:
        arrival.mask = RESTRICTED if restricted else SETTLED if masked else UNMASKED
    for k in range(learner.states.shape[1]):
        learner.last_states[env, k] = learner.states[1, k]
    for a in range(len(learner.valid) if restricted and arrival.in_episode else 0):
        learner.last_valid[env, a] = learner.valid[a]
    if not step.terminated:
        _note_mask(control, restricted, masked)
    control.steps += 1


@inline
def _tell_rule(learner: NeuralLearner, event: int) -> int:
    return signed(_call_rule(learner.rule[0], (learner.rule[1], event, 0)))


@inline
def try_end(learner: NeuralLearner, env: int) -> int:
    if unsigned(env) >= learner.n_envs:
        return BAD_ENV_INDEX
    arrival, learner.control[0].step.env_index = learner.arrivals[env], env
    arrival.mask, arrival.address, arrival.in_episode = SETTLED, 0, False
    return _tell_rule(learner, END_OF_EPISODE)


@inline
def try_observe(
    learner: NeuralLearner,
    index: int,
    vector: Any,
    action: int,
    reward: float,
    next_index: int,
    next_vector: Any,
    masked: bool,
    next_valid: Any,
    duration: float,
    env: int,
    flags: int,
) -> int:
    """After termination, a next state that is not one is replaced by the state itself."""
    control, terminated, code = learner.control[0], flags & TERMINATED != 0, OK
    if unsigned(env) >= learner.n_envs:
        return BAD_ENV_INDEX
    if not _read(learner, 0, index, vector):
        return BAD_STATE
    if unsigned(action) >= learner.n_actions:
        return BAD_ACTION
    if not abs(reward) <= LARGEST:
        return BAD_REWARD
    if not 0 <= duration < math.inf:
        return BAD_DURATION
    if not _read(learner, 1, next_index, next_vector):
        if not terminated:
            return BAD_NEXT_STATE
        for k in range(learner.states.shape[1]):
            learner.states[1, k] = learner.states[0, k]
    shared = index if index == next_index and not (learner.n_states or terminated) else 0
    restricted = False
    if not terminated:
        code, restricted = _read_mask(learner, next_index, masked, next_valid)
        if learner.needs_masks and not (masked or learner.state_values):
            code = MASK_MISSING
    if code == OK and not control.trusting:
        code = _check_sequence(learner, env, index, action, shared)
    if code != OK or flags & CHECK_ONLY:
        return code
    step, masked = control.step, masked and not terminated
    step.env_index, step.action, step.reward, step.duration = env, action, reward, duration
    step.terminated, step.truncated = terminated, flags & TRUNCATED != 0
    step.masked = masked or (len(learner.allowed) > 0 and not terminated)
    learner.arrivals[env].address = 0 if step.truncated else shared
    _arrive(learner, control, restricted, masked)
    return _tell_rule(learner, TRANSITION)


register_learner(NeuralLearner, try_act, try_observe, try_end, lambda x: x.control[0].steps)


def _act(learner: NeuralLearner, state: int, valid: int, env: int, flags: int) -> int:
    return try_act(learner, *state_at(learner, state), *mask_at(learner, valid), env, flags)


def _observe(
    learner: NeuralLearner,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    flags: int,
    env: int,
    duration: float,
    next_valid: int,
) -> int:
    if flags & END_ONLY:
        return try_end(learner, env)
    here, there = state_at(learner, state), state_at(learner, next_state)
    mask = mask_at(learner, next_valid)
    return try_observe(learner, *here, action, reward, *there, *mask, duration, env, flags)


@functools.cache
def entrance(name: str, layout: Any) -> Callback:
    """The C function "act" or "observe", for the Numba type of a `NeuralLearner`."""
    function, arguments = {"act": (_act, ACT), "observe": (_observe, OBSERVE)}[name]
    return compile_callback(function, (Packed(layout), *arguments), builtin=True)  # type: ignore[arg-type]


@functools.cache
def compiled_rule(rule: Any, layout: Any) -> Callback:
    """A rule as a C function, for the Numba type of its state."""
    return compile_callback(rule, (Packed(layout), *EVENT), builtin=True)
