"""A learner's checked calls, for a user's own loop in Python, Numba or C.

A state comes as an `index` and a `vector`, of which the learner reads the one that it takes. A
call that returns an error code has changed nothing, unless the code is DIVERGED.
"""

import math
from typing import Any, NamedTuple

from ..compiler import simd
from ..compiler.intrinsics import unlikely
from ..compiler.jit import ONE, ZERO, Array, Record, inline, outline, signed, unsigned
from ..compiler.simd import LANES, WORD_BITS
from ..numerics.rng import random_bits
from ..td.backup import Transition
from ..td.control import STATE
from ..td.credit.dispatch import switch_env
from ..td.learner import Learner, act, end_episode, observe
from ..td.masks import Mask, Masks
from ..td.policy import Policies
from ..td.values.store import NO_VECTOR, locate, locate_next
from ..td.values.table import scale_bits
from .arrivals import (
    RESTRICTED,
    SETTLED,
    SUSPECT,
    UNMASKED,
    expects_masks,
    is_overwritten,
    note_address,
)

# MESSAGES[-code] says what a code means. fastrl.h has the same numbers.
MESSAGES = (
    "no error",
    "the learner is NULL, or takes a numbered state where it got a vector, or the reverse",
    "state is out of range, not finite, or of the wrong length",
    "action is out of range",
    "reward is not finite",
    "next_state is out of range, not finite, or of the wrong length",
    "duration is negative or not finite",
    "env_index is out of range",
    "the mask must hold a 0 or a 1 for each action",
    "no action is valid in that state",
    "the policy can take an action that the mask forbids",
    "action is not valid in its state, or has probability 0 under the policy there",
    "state differs from this env's previous next_state; call end_episode() after a reset",
    "this learner has only state values, so it has no greedy action",
    "the features of that state could not be computed",
    "importance sampling takes no mask from a call if target_policy is 'greedy', or if state "
    "values are learnt without policy=; give the masks to the agent as a valid= array",
    "the values diverge: an update overflowed",
    "act got valid=, but the transition to that state had no next_valid=, so its target counted "
    "actions that are not allowed; pass the same flags to both, or all flags set if you mean this",
    "the mask is missing: act needs valid= if the env or next_valid= has given the state a mask, "
    "and with greedy=True if the agent has always learnt with masks. observe needs the env's mask "
    "as next_valid=. To allow every action, set all flags",
    "state and next_state are the same array, which changes between calls: the env overwrites its "
    "observation. Copy the state before the env's step",
    "there is nothing to sample: the buffer is empty, or every priority is 0",
    "the replay buffer needs more memory for its frames than this machine has",
    "an episode terminated, but average_reward=True is for a task that goes on; pass the state in "
    "which it starts again as next_state, with terminated=False",
    "a state is new, but the table holds max_states already; assign a larger agent.max_states",
    "the state's form is not the learner's. Compiled code takes a number for n_states, a tuple for "
    "state_shape, and for a table that grows either only integers or only tuples of one length",
    "only a table of action values knows when its greedy policy changed, and only if it has no "
    "traces and acts by its own values",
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
    NO_NEXT_MASK,
    MASK_MISSING,
    OVERWRITTEN,
    NO_SAMPLE,
    NO_MEMORY,
    NOT_CONTINUING,
    TABLE_FULL,
    BAD_FORM,
    NOT_TRACKED,
) = range(0, -len(MESSAGES), -1)

# Flags. END_ONLY comes with no transition, and CHECK_ONLY returns before anything is changed.
GREEDY = TERMINATED = 1
TRUNCATED, END_ONLY, CHECK_ONLY = 2, 4, 8
WIDTH_SHIFT = 8  # The flags of a C call have a tuple's length from this bit on.


def error_class(code: int) -> type[Exception]:
    if code in (BAD_STATE, BAD_ACTION, BAD_NEXT_STATE, BAD_ENV_INDEX):
        return IndexError
    if code in (NO_GREEDY_ACTION, BAD_FORM, NOT_TRACKED):
        return TypeError
    others = {DIVERGED: FloatingPointError, NO_MEMORY: MemoryError}
    return others.get(code, ValueError)


class CheckedLearner(NamedTuple):
    """A learner, with what it takes to check a caller's input and to keep its masks."""

    errors: int  # the address of a list, for the IndexError that only a bounds check can raise
    learner: Learner
    n_states: int  # 0 if states are vectors; all four sizes are uint64
    n_inputs: int
    n_actions: int
    n_envs: int
    allowed: Array  # (S, A) bool: the valid actions, or no rows if all are valid
    dead_ends: Array  # (S,) bool: the states with no valid action, or empty if there is none
    masks: Masks
    needs_masks: bool  # whether its env gives a mask at each step
    arrivals: Array  # (n_envs,) ARRIVAL


@inline
def is_state(agent: CheckedLearner, index: int, vector: Any) -> bool:
    if not unlikely(unsigned(index) >= agent.n_states):
        return True
    if agent.n_states != ZERO or unsigned(len(vector)) != agent.n_inputs:
        return False
    k = 0
    while k < len(vector) and math.isfinite(vector[k]):  # too short to pay for vectorising
        k += 1
    return k == len(vector)


@inline
def intersect(flags: Array, allowed: Array, index: int, valid: Any) -> tuple[int, int, bool]:
    """Write the actions that both masks allow into `flags`, eight at a time.

    Return a code, the first 64 flags as bits, and whether `valid` masks an action of `allowed`.
    """
    if len(valid) != len(flags):
        return BAD_MASK, ZERO, False
    first = malformed = any_valid = lost = ZERO
    column = 0
    while column < len(flags):
        bits, odd = simd.read_flags(valid, column)
        own = (ONE << unsigned(min(len(flags) - column, LANES))) - ONE
        if len(allowed):
            own = simd.load_flags(allowed, index, column)
        malformed, lost, bits = malformed | odd, lost | own & ~bits, bits & own
        simd.write_flags(flags, column, bits)
        first |= bits << unsigned(column) if column < WORD_BITS else ZERO
        any_valid |= bits
        column += LANES
    return BAD_MASK if malformed else OK if any_valid else NO_VALID_ACTION, first, lost != ZERO


@inline
def _violates(policy: Array, row: int, flags: Array) -> bool:
    found = False
    for action in range(len(flags) if len(policy) else 0):
        found |= policy[row, action] > 0 and not flags[action]
    return found


@inline
def check_mask(
    agent: CheckedLearner,
    policies: Policies | None,
    control: Record,
    index: int,
    masked: bool,
    valid: Any,
    greedy: bool,
) -> int:
    """Check a state's mask, and keep it as the call's. A `greedy` action ignores the policies."""
    if not unlikely(masked):
        dead_end = unlikely(len(agent.dead_ends) > 0) and agent.dead_ends[unsigned(index)]
        return NO_VALID_ACTION if dead_end else OK
    flags = agent.masks.flags[agent.n_envs]
    code, control.mask_bits, control.mask_restricts = intersect(flags, agent.allowed, index, valid)
    if policies is not None and code == OK and not (greedy or control.uniform_policy):
        if control.refuses_masks:
            return NO_MASKS
        row = unsigned(index) if agent.n_states else ZERO
        if _violates(policies.behaviour, row, flags) or _violates(policies.target, row, flags):
            return POLICY_NOT_VALID
    return code


@inline
def _mask(agent: CheckedLearner, control: Record, row: int, on: bool) -> Mask:
    n_first = WORD_BITS if row == agent.n_envs else 0
    return Mask(on and control.target != STATE, row, agent.masks, control.mask_bits, n_first)


@outline
def _draw_uniformly(flags: Array, bits: int) -> int:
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
def _has_state_values(policies: Policies | None, control: Record) -> bool:
    return policies is not None and control.target == STATE


@inline
def _note_mask(control: Record) -> None:
    control.masked = True
    control.met_masks |= control.mask_restricts


@inline
def act_masked(
    agent: CheckedLearner, control: Record, env_index: int, state: int, masked: bool, greedy: bool
) -> int:
    """An action for a state from `locate`, whose mask has just passed `check_mask`."""
    if unlikely(masked) and control.uniform_policy:
        return unsigned(_draw_uniformly(agent.masks.flags[agent.n_envs], random_bits(control.rng)))
    learner, mask = agent.learner, _mask(agent, control, agent.n_envs, masked)
    if unlikely(mask.on) and not greedy:
        _note_mask(control)
    last_steps, policies = learner.last_steps, learner.policies
    return act(learner, last_steps, policies, control, env_index, state, mask, greedy)


@inline
def _match_masks(
    agent: CheckedLearner, control: Record, arrival: Record, state: int, masked: bool
) -> int:
    """Compare the mask of `act` with that of the transition which led to its state."""
    arrived = state == arrival.state
    if not masked:
        return MASK_MISSING if agent.needs_masks or (arrived and arrival.mask == RESTRICTED) else OK
    unmasked = arrival.mask == UNMASKED or arrival.mask == SUSPECT
    if arrived and unmasked and control.target != STATE and control.mask_restricts:
        return NO_NEXT_MASK
    return OK


@inline
def try_act(
    agent: CheckedLearner,
    index: int,
    vector: Any,
    masked: bool,
    valid: Any,
    given_env: int,
    flags: int,
) -> int:
    """Return an action or an error code. `valid` is read only if `masked`."""
    learner, env_index, greedy = agent.learner, unsigned(given_env), flags & GREEDY != 0
    control = learner.control[0]
    if unlikely(env_index >= agent.n_envs):
        return BAD_ENV_INDEX
    if unlikely(not is_state(agent, index, vector)):
        return BAD_STATE
    if unlikely(greedy) and _has_state_values(learner.policies, control):
        return NO_GREEDY_ACTION
    if unlikely(greedy) and not masked and expects_masks(control):
        return MASK_MISSING
    code = check_mask(agent, learner.policies, control, index, masked, valid, greedy)
    if unlikely(code != OK):
        return code
    state, found = locate(learner.store, control, env_index, unsigned(index), vector)
    if unlikely(not found):
        return BAD_FEATURES
    arrival, suspect = agent.arrivals[env_index], False
    if unlikely(masked | agent.needs_masks | (arrival.mask >= RESTRICTED)):
        code = _match_masks(agent, control, arrival, state, masked)
        # A greedy call may only be a question. If its answer is then taken, `observe` refuses.
        suspect = greedy and code == NO_NEXT_MASK
        if code != OK and not suspect:
            return code
        if arrival.mask == SUSPECT and not greedy and flags & CHECK_ONLY == 0:
            arrival.mask = UNMASKED
    if unlikely(flags & CHECK_ONLY != 0):
        return OK
    if not (masked or greedy):
        control.omitted_masks = True
    action = act_masked(agent, control, env_index, state, masked, greedy)
    if unlikely(suspect):
        arrival.mask, arrival.action = SUSPECT, action
    return signed(action)


@inline
def _never_taken(policies: Policies | None, control: Record, index: int, action: int) -> bool:
    """Whether the action's importance ratio would be infinite."""
    if policies is not None and control.importance_sampling and len(policies.behaviour):
        return policies.behaviour[index, action] == 0
    return False


@inline
def _check_sequence(
    agent: CheckedLearner, last_steps: Array | None, env_index: int, state: int, action: int
) -> int:
    if last_steps is not None and last_steps[env_index].in_episode:
        if unlikely(state != last_steps[env_index].next_state):
            return BROKEN_EPISODE
        if unlikely(last_steps[env_index].has_mask) and not agent.masks.flags[env_index, action]:
            return ACTION_NOT_VALID
    return OK


@inline
def _in_episode(last_steps: Array | None, env_index: int) -> bool:
    return last_steps is not None and last_steps[env_index].in_episode


@inline
def _last_mask(agent: CheckedLearner, last_steps: Array | None, control: Record, env: int) -> Mask:
    on = False
    if last_steps is not None:
        on = last_steps[env].has_mask
    return _mask(agent, control, env, on)


@inline
def _keep_mask(agent: CheckedLearner, last_steps: Array | None, env: int, masked: bool) -> None:
    if last_steps is not None:
        last_steps[env].has_mask = masked
        for action in range(agent.n_actions if unlikely(masked) else ZERO):
            agent.masks.flags[env, action] = agent.masks.flags[agent.n_envs, action]


@inline
def observe_masked(
    agent: CheckedLearner,
    control: Record,
    env_index: int,
    seen: Transition,
    masked: bool,
    duration: float,
) -> None:
    """Learn from a checked transition of the control's env. The call's mask is the next state's."""
    learner, last_steps = agent.learner, agent.learner.last_steps
    mask = _last_mask(agent, last_steps, control, env_index)
    next_mask = _mask(agent, control, agent.n_envs, masked)
    if unlikely(next_mask.on):
        _note_mask(control)
    observe(learner, last_steps, control, seen, mask, next_mask, duration)
    _keep_mask(agent, last_steps, env_index, masked)


@inline
def end_masked(agent: CheckedLearner, control: Record, env_index: int) -> None:
    learner, last_steps = agent.learner, agent.learner.last_steps
    mask = _last_mask(agent, last_steps, control, env_index)
    end_episode(learner, last_steps, learner.policies, control, mask)
    _keep_mask(agent, last_steps, env_index, False)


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
    given_env: int,
    flags: int,
) -> int:
    """Return a code. `next_valid` is read only if `masked`, and no next state if TERMINATED."""
    learner, env_index, taken = agent.learner, unsigned(given_env), unsigned(action)
    control, store, terminated = learner.control[0], learner.store, flags & TERMINATED != 0
    last_steps, policies = learner.last_steps, learner.policies
    if unlikely(env_index >= agent.n_envs):
        return BAD_ENV_INDEX
    arrival = agent.arrivals[env_index]
    seen = Transition(ZERO, taken, reward, ZERO, terminated, math.nan, control.gamma)
    if not unlikely(flags & END_ONLY != 0):
        if unlikely(not is_state(agent, index, vector)):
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
        if unlikely(_never_taken(policies, control, unsigned(index), taken)):
            return ACTION_NOT_VALID
        state, found = locate(store, control, env_index, unsigned(index), vector)
        if unlikely(not found):
            return BAD_FEATURES
        if is_overwritten(store, arrival, state, index, next_index):
            return OVERWRITTEN
        if unlikely(arrival.mask == SUSPECT) and state == arrival.state and taken == arrival.action:
            return NO_NEXT_MASK
        code = _check_sequence(agent, last_steps, env_index, state, taken)
        if unlikely(code != OK):
            return code
        next_state, masked = state, masked and not terminated
        if not unlikely(terminated):
            if unlikely(not is_state(agent, next_index, next_vector)):
                return BAD_NEXT_STATE
            code = check_mask(agent, policies, control, next_index, masked, next_valid, False)
            if unlikely(agent.needs_masks) and not masked and control.target != STATE:
                return MASK_MISSING
            reached = unsigned(next_index), next_vector
            next_state, found = locate_next(store, control, env_index, state, *reached)
        elif control.continuing:
            return NOT_CONTINUING
        if unlikely(code != OK or not found or flags & CHECK_ONLY != 0):
            return code if found else BAD_FEATURES
        seen = Transition(state, taken, reward, next_state, terminated, math.nan, gamma)
        arrival.state, arrival.mask = next_state, UNMASKED
        if unlikely(masked):
            arrival.mask = RESTRICTED if control.mask_restricts else SETTLED
        elif not terminated:
            control.omitted_masks = True
        note_address(store, arrival, index, next_index)
    if unlikely(flags != 0):
        arrival.mask, arrival.address = SETTLED, ZERO
        if flags & END_ONLY != 0 and not _in_episode(last_steps, env_index):
            return OK
    switch_env(learner.credit, store, control, last_steps, env_index)
    if not unlikely(flags & END_ONLY != 0):
        observe_masked(agent, control, env_index, seen, masked, duration)
    if unlikely(flags != 0):
        end_masked(agent, control, env_index)
    if unlikely(control.diverged):
        control.diverged = False
        return DIVERGED
    return OK


@inline
def try_end(agent: CheckedLearner, given_env: int) -> int:
    nothing = 0, NO_VECTOR, 0, 0.0, 0, NO_VECTOR, False, NO_VECTOR, 1.0
    return try_observe(agent, *nothing, given_env, END_ONLY)
