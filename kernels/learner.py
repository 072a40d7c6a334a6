"""What a learner does at each step, whoever drives the environment."""

from typing import NamedTuple

import numpy as np

from .control import SAMPLED
from .credit import Credit, current, learn, settle
from .intrinsics import unlikely
from .jit import ZERO, Array, Record, inline, kernel, signed, unsigned
from .policy import Policies, draw_action
from .rng import random_bits
from .schedules import scheduled_value
from .table import Table, choose_action, move_value
from .targets import Transition

NO_ACTION, DIVERGED = -1, -2
_ALWAYS = unsigned(2**32)

# The last transition, which waits for the action that follows it.
PENDING = np.dtype(
    [
        ("state", "u8"),
        ("action", "u8"),
        ("reward", "f8"),
        ("next_state", "u8"),
        ("alpha", "f8"),
        ("waiting", "?"),
    ],
    align=True,
)


class Learner(NamedTuple):
    """A learner's whole state.

    Plain Q-learning and SARSA have None wherever they can, since Numba compiles the code behind a
    None away. All other methods share one compilation per kind of credit, and switch on `control`.
    Helpers take control[0] as an argument, because a loop holds it as a local copy.
    """

    control: Array  # (1,) CONTROL
    table: Table
    pending: Array | None  # (1,) PENDING; None for plain Q-learning
    # None while a plain method's α and ε are constant. Else (S, A + 1) counts with each state's
    # total last, which has no rows unless a schedule goes by visits.
    visits: Array | None
    policies: Policies | None  # None for a plain method
    credit: Credit


@inline
def _count_step(control: Record, visits: Array | None, state: int, action: int) -> float:
    """Advance the counts that schedules read, and return this step's α."""
    step, visit = control.steps, 0
    control.steps += 1
    if visits is None:
        return control.alpha.end
    if len(visits):
        visit = visits[state, -1] = visits[state, -1] + 1
        if visits.shape[1] > 1:  # state values have only the total
            visit = visits[state, action] = visits[state, action] + 1
    return scheduled_value(control.alpha, step, visit)


@inline
def _act(learner: Learner, policies: Policies | None, control: Record, state: int) -> int:
    if policies is not None and unlikely(control.exploring):
        control.exploring = False
        return choose_action(learner.table, state, True, _ALWAYS, random_bits(control.rng))
    table = current(learner.credit, learner.table, control)
    return draw_action(table, policies, learner.visits, control, state)


@inline
def act(learner: Learner, control: Record, state: int) -> int:
    """Draw an action from the behaviour policy."""
    return _act(learner, learner.policies, control, state)


@inline
def learn_from(
    learner: Learner,
    policies: Policies | None,
    control: Record,
    seen: Transition,
    next_action: int,
    goes_on: bool,
) -> None:
    """Learn from a transition, and if `goes_on`, from the action that follows it."""
    table = learner.table
    if policies is not None:
        learn(learner.credit, table, policies, learner.visits, control, seen, next_action, goes_on)
        return
    if goes_on:
        value = table.q[seen.next_state, next_action]
    else:
        value = 0.0 if unlikely(seen.terminated) else table.top[seen.next_state].best
    target = seen.reward, value, seen.alpha, control.gamma
    move_value(table, control, True, seen.state, seen.action, *target)


@inline
def _complete(
    learner: Learner, control: Record, last: Record, next_action: int, goes_on: bool
) -> None:
    last.waiting = False
    seen = Transition(last.state, last.action, last.reward, last.next_state, False, last.alpha)
    learn_from(learner, learner.policies, control, seen, next_action, goes_on)


@inline
def _observe(
    learner: Learner,
    pending: Array | None,
    policies: Policies | None,
    control: Record,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    terminated: bool,
) -> None:
    if pending is not None and pending[0].waiting:
        _complete(learner, control, pending[0], action, True)
    alpha = _count_step(control, learner.visits, state, action)
    if pending is not None and (policies is None or control.waits) and not unlikely(terminated):
        last = pending[0]
        last.state, last.action, last.reward = state, action, reward
        last.next_state, last.alpha, last.waiting = next_state, alpha, True
    else:
        seen = Transition(state, action, reward, next_state, terminated, alpha)
        learn_from(learner, policies, control, seen, ZERO, False)


@inline
def observe(
    learner: Learner,
    control: Record,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    terminated: bool,
) -> None:
    """Learn from one transition. If it ends an episode, `end_episode` must follow."""
    transition = state, action, reward, next_state, terminated
    _observe(learner, learner.pending, learner.policies, control, *transition)


@inline
def _end(
    learner: Learner, pending: Array | None, policies: Policies | None, control: Record
) -> None:
    if pending is not None and pending[0].waiting:
        sampled = policies is None or control.target == SAMPLED
        next_action = act(learner, control, pending[0].next_state) if sampled else ZERO
        _complete(learner, control, pending[0], next_action, sampled)
    if policies is not None:
        settle(learner.credit, learner.table, control)
        control.exploring = control.explores_first


@inline
def end_episode(learner: Learner, control: Record) -> None:
    """After a truncation, SARSA bootstraps from an action that it draws but never takes."""
    _end(learner, learner.pending, learner.policies, control)


@kernel
def respond(
    learner: Learner,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    terminated: bool,
    ended: bool,
    choose: bool,
) -> int:
    """A whole step in one call from Python, which pays by the call.

    Observe the transition, unless `action` is NO_ACTION; end the episode if `ended`; and return an
    action for `next_state` if `choose`, else NO_ACTION. Return DIVERGED after an overflow.
    """
    control, reached = learner.control[0], unsigned(next_state)
    if action != NO_ACTION:
        observe(learner, control, unsigned(state), unsigned(action), reward, reached, terminated)
    if ended:
        end_episode(learner, control)
    if control.diverged:
        return DIVERGED
    return signed(act(learner, control, reached)) if choose else NO_ACTION
