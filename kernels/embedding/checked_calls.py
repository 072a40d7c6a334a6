"""A learner's checked calls, for a loop that someone else owns: in Python, Numba or C.

A state comes as an `index` and a `vector`, of which the learner reads the one that it takes. A
call that returns a fault has changed nothing, unless that is DIVERGED.
"""

import math
from typing import Any, NamedTuple

from ..compiler.intrinsics import unlikely
from ..compiler.jit import ZERO, Array, Record, inline, outline, signed, unsigned
from ..numerics.rng import random_bits
from ..td.control import STATE
from ..td.learner import Learner, act, end_episode, observe, switch
from ..td.masks import Mask, Masks
from ..td.policy import Policies
from ..td.targets import Transition
from ..td.values.store import NO_VECTOR, locate, locate_next
from ..td.values.table import scale_bits

# MESSAGES[-code] says what a code means. fastrl.h has the same numbers.
MESSAGES = (
    "no error",
    "the learner is NULL, or takes the other kind of state",
    "state is out of range, not finite, or of the wrong length",
    "action is out of range",
    "reward is not finite",
    "next_state is out of range, not finite, or of the wrong length",
    "duration is negative or not finite",
    "env_index is out of range",
    "the mask is not one 0 or 1 for each action",
    "no action is valid in that state",
    "the policy can take an action that the mask forbids",
    "action is not valid in its state, or the policy never takes it there",
    "state is not the last next_state of its env_index; call end_episode() after a reset",
    "state values give no greedy action",
    "the features of that state could not be computed",
    "importance sampling takes a mask at each call only if both policies are given as tables",
    "the values diverge: an update overflowed float64",
)
(
    OK,
    BAD_LEARNER,
    BAD_STATE,
    BAD_ACTION,
    BAD_REWARD,
    BAD_NEXT_STATE,
    BAD_DURATION,
    BAD_ENV_INDEX,
    BAD_MASK,
    NO_VALID_ACTION,
    POLICY_NOT_VALID,
    ACTION_NOT_VALID,
    BROKEN_EPISODE,
    NO_GREEDY_ACTION,
    BAD_FEATURES,
    NO_MASKS,
    DIVERGED,
) = range(0, -len(MESSAGES), -1)

# Flags. END_ONLY comes with no transition, and CHECK_ONLY returns before anything is changed.
GREEDY = TERMINATED = 1
TRUNCATED, END_ONLY, CHECK_ONLY = 2, 4, 8


def error_class(code: int) -> type[Exception]:
    if code in (BAD_STATE, BAD_ACTION, BAD_NEXT_STATE, BAD_ENV_INDEX):
        return IndexError
    return {NO_GREEDY_ACTION: TypeError, DIVERGED: FloatingPointError}.get(code, ValueError)


class CheckedLearner(NamedTuple):
    errors: int  # the address of a list, for the IndexError that only a bounds check can raise
    learner: Learner
    n_states: int  # these four are uint64; this is 0 if states are vectors
    n_inputs: int
    n_actions: int
    n_envs: int
    allowed: Array  # (S, A) bool, or no rows if all actions are
    stuck: Array  # (S,) bool: where none is; empty if there is no such state
    masks: Masks


@inline
def _fits(agent: CheckedLearner, index: int, vector: Any) -> bool:
    if not unlikely(unsigned(index) >= agent.n_states):
        return True
    if agent.n_states != ZERO or unsigned(len(vector)) != agent.n_inputs:
        return False
    k = 0
    while k < len(vector) and math.isfinite(vector[k]):  # too short to pay for vectorising
        k += 1
    return k == len(vector)


@inline
def _stage(flags: Array, allowed: Array, index: int, valid: Any) -> int:
    """Write the actions that both masks allow into `flags`, with no branch on any of them."""
    if len(valid) != len(flags):
        return BAD_MASK
    odd = some = False
    for action in range(ZERO, unsigned(len(flags))):
        flag = valid[action] != 0
        odd |= flag & (valid[action] != 1)
        if len(allowed):
            flag &= allowed[unsigned(index), action]
        flags[action] = flag
        some |= flag
    return BAD_MASK if odd else OK if some else NO_VALID_ACTION


@inline
def _exceeds(chances: Array, row: int, flags: Array) -> bool:
    found = False
    for action in range(len(flags) if len(chances) else 0):
        found |= chances[row, action] > 0 and not flags[action]
    return found


@inline
def check_mask(
    agent: CheckedLearner,
    policies: Policies | None,
    index: int,
    masked: bool,
    valid: Any,
    follows: bool,
) -> int:
    """With `follows`, the policies that were given must also keep to the mask."""
    if not unlikely(masked):
        stuck = unlikely(len(agent.stuck) > 0) and agent.stuck[unsigned(index)]
        return NO_VALID_ACTION if stuck else OK
    flags = agent.masks.flags[agent.n_envs]
    code = _stage(flags, agent.allowed, index, valid)
    if policies is not None and code == OK and follows:
        if agent.learner.control[0].refuses_masks:
            return NO_MASKS
        row = unsigned(index) if agent.n_states else ZERO
        if _exceeds(policies.behaviour, row, flags) or _exceeds(policies.target, row, flags):
            return POLICY_NOT_VALID
    return code


@inline
def _mask(agent: CheckedLearner, control: Record, row: int, on: bool) -> Mask:
    return Mask(on and control.target != STATE, row, agent.masks)


@outline
def _draw_evenly(flags: Array, bits: int) -> int:
    count = 0
    for flag in flags:
        count += flag
    skip = signed(scale_bits(bits >> unsigned(32), count))
    for action in range(len(flags)):
        skip -= flags[action]
        if skip < 0:
            return action
    return 0


@inline
def _has_only_states(policies: Policies | None, control: Record) -> bool:
    return policies is not None and control.target == STATE


@inline
def choose(
    agent: CheckedLearner, control: Record, env_index: int, state: int, masked: bool, greedy: bool
) -> int:
    """An action for a state that is located, and whose mask has just been checked."""
    if unlikely(masked) and control.uniform_policy:
        return unsigned(_draw_evenly(agent.masks.flags[agent.n_envs], random_bits(control.rng)))
    mask = _mask(agent, control, agent.n_envs, masked)
    if unlikely(mask.on) and not greedy:
        control.masked = True
    return act(agent.learner, control, env_index, state, mask, greedy)


@inline
def try_act(
    agent: CheckedLearner,
    index: int,
    vector: Any,
    masked: bool,
    valid: Any,
    given_index: int,
    flags: int,
) -> int:
    """An action, or a fault. `valid` is read only if `masked`."""
    learner, env_index, greedy = agent.learner, unsigned(given_index), flags & GREEDY != 0
    control = learner.control[0]
    if unlikely(env_index >= agent.n_envs):
        return BAD_ENV_INDEX
    if unlikely(not _fits(agent, index, vector)):
        return BAD_STATE
    if unlikely(greedy) and _has_only_states(learner.policies, control):
        return NO_GREEDY_ACTION
    code = check_mask(
        agent, learner.policies, index, masked, valid, not (greedy or control.uniform_policy)
    )
    if unlikely(code != OK):
        return code
    state, found = locate(learner.store, control, env_index, unsigned(index), vector)
    if unlikely(not found or flags & CHECK_ONLY != 0):
        return OK if found else BAD_FEATURES
    return signed(choose(agent, control, env_index, state, masked, greedy))


@inline
def _never_taken(policies: Policies | None, control: Record, index: int, action: int) -> bool:
    """Its importance ratio would be infinite."""
    if policies is not None and control.importance_sampling and len(policies.behaviour):
        return policies.behaviour[index, action] == 0
    return False


@inline
def _check_link(
    agent: CheckedLearner, last_steps: Array | None, env_index: int, state: int, action: int
) -> int:
    if last_steps is not None and last_steps[env_index].in_episode:
        if unlikely(state != last_steps[env_index].next_state):
            return BROKEN_EPISODE
        if unlikely(last_steps[env_index].has_mask) and not agent.masks.flags[env_index, action]:
            return ACTION_NOT_VALID
    return OK


@inline
def _is_open(last_steps: Array | None, env_index: int) -> bool:
    return last_steps is not None and last_steps[env_index].in_episode


@inline
def _last_mask(
    agent: CheckedLearner, last_steps: Array | None, control: Record, env_index: int
) -> Mask:
    on = False
    if last_steps is not None:
        on = last_steps[env_index].has_mask
    return _mask(agent, control, env_index, on)


@inline
def _keep_mask(
    agent: CheckedLearner, last_steps: Array | None, env_index: int, masked: bool
) -> None:
    if last_steps is not None:
        last_steps[env_index].has_mask = masked
        for action in range(agent.n_actions if unlikely(masked) else ZERO):
            agent.masks.flags[env_index, action] = agent.masks.flags[agent.n_envs, action]


@inline
def take(
    agent: CheckedLearner, control: Record, env_index: int, seen: Transition, masked: bool
) -> None:
    """Learn from a checked transition of the control's stream."""
    learner = agent.learner
    mask = _last_mask(agent, learner.last_steps, control, env_index)
    next_mask = _mask(agent, control, agent.n_envs, masked)
    if unlikely(next_mask.on):
        control.masked = True
    observe(learner, control, seen, mask, next_mask)
    _keep_mask(agent, learner.last_steps, env_index, masked)


@inline
def close(agent: CheckedLearner, control: Record, env_index: int) -> None:
    learner = agent.learner
    end_episode(learner, control, _last_mask(agent, learner.last_steps, control, env_index))
    _keep_mask(agent, learner.last_steps, env_index, False)


@inline
def try_observe(
    agent: CheckedLearner,
    index: int,
    vector: Any,
    action: int,
    reward: float,
    next_index: int,
    next_vector: Any,
    masked: bool,
    next_valid: Any,
    duration: float,
    given_index: int,
    flags: int,
) -> int:
    """OK, or a fault. `next_valid` is read only if `masked`, and no next state if TERMINATED."""
    learner, env_index, taken = agent.learner, unsigned(given_index), unsigned(action)
    control, store, terminated = learner.control[0], learner.store, flags & TERMINATED != 0
    if unlikely(env_index >= agent.n_envs):
        return BAD_ENV_INDEX
    seen = Transition(ZERO, taken, reward, ZERO, terminated, math.nan, control.gamma)
    if not unlikely(flags & END_ONLY != 0):
        if unlikely(not _fits(agent, index, vector)):
            return BAD_STATE
        if unlikely(taken >= agent.n_actions):
            return BAD_ACTION
        if unlikely(not math.isfinite(reward)):
            return BAD_REWARD
        gamma = control.gamma
        if unlikely(duration != 1):
            if not 0 <= duration < math.inf:
                return BAD_DURATION
            gamma **= duration
        if unlikely(len(agent.allowed) > 0) and not agent.allowed[unsigned(index), taken]:
            return ACTION_NOT_VALID
        if unlikely(_never_taken(learner.policies, control, unsigned(index), taken)):
            return ACTION_NOT_VALID
        state, found = locate(store, control, env_index, unsigned(index), vector)
        code = (
            _check_link(agent, learner.last_steps, env_index, state, taken)
            if found
            else BAD_FEATURES
        )
        if unlikely(code != OK):
            return code
        next_state, masked = state, masked and not terminated
        if not unlikely(terminated):
            if unlikely(not _fits(agent, next_index, next_vector)):
                return BAD_NEXT_STATE
            follows = not control.uniform_policy
            code = check_mask(agent, learner.policies, next_index, masked, next_valid, follows)
            reached = unsigned(next_index), next_vector
            next_state, found = locate_next(store, control, env_index, state, *reached)
        if unlikely(code != OK or not found or flags & CHECK_ONLY != 0):
            return code if found else BAD_FEATURES
        seen = Transition(state, taken, reward, next_state, terminated, math.nan, gamma)
    elif not _is_open(learner.last_steps, env_index):
        return OK
    switch(learner, control, env_index)
    if not unlikely(flags & END_ONLY != 0):
        take(agent, control, env_index, seen, masked)
    if unlikely(flags != 0):
        close(agent, control, env_index)
    if unlikely(control.diverged):
        control.diverged = False
        return DIVERGED
    return OK


@inline
def try_end(agent: CheckedLearner, given_index: int) -> int:
    nothing = 0, NO_VECTOR, 0, 0.0, 0, NO_VECTOR, False, NO_VECTOR, 1.0
    return try_observe(agent, *nothing, given_index, END_ONLY)
