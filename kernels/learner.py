"""What a learner does at each step, whoever drives the environment."""

import math
from typing import NamedTuple

import numpy as np

from .intrinsics import unlikely
from .jit import Array, Record, inline, kernel, signed, unsigned
from .rng import RNG, random_bits
from .rules import td_step
from .schedules import SCHEDULE, scheduled_value
from .table import Table, choose_action, set_value

NO_ACTION, DIVERGED = -1, -2

CONTROL = np.dtype(
    [
        ("steps", "i8"),
        ("gamma", "f8"),
        ("alpha", SCHEDULE),
        ("epsilon", SCHEDULE),
        ("rng", RNG),
        ("masked", "?"),  # whether any action is not valid
        ("diverged", "?"),  # an update was dropped because it overflowed
    ],
    align=True,
)

# SARSA's last transition, which waits for the action that follows it.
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

    Numba compiles the code behind a None away; as run-time switches these two cost a third of the
    speed. Helpers take control[0] as an argument, because a loop holds it as a local copy.
    """

    control: Array  # (1,) CONTROL
    table: Table
    pending: Array | None  # (1,) PENDING for SARSA; None for Q-learning
    # None while α and ε are constant. Else (S, A + 1) counts with each state's total last, which
    # has no rows unless a schedule goes by visits.
    visits: Array | None


@inline
def _epsilon(control: Record, visits: Array | None, state: int) -> float:
    if visits is None:
        return control.epsilon.end
    visit = visits[state, -1] + 1 if len(visits) else 0
    return scheduled_value(control.epsilon, control.steps, visit)


@inline
def _count_step(control: Record, visits: Array | None, state: int, action: int) -> float:
    """Advance the counts that schedules read, and return this step's α."""
    step, visit = control.steps, 0
    control.steps += 1
    if visits is None:
        return control.alpha.end
    if len(visits):
        visits[state, -1] += 1
        visit = visits[state, action] = visits[state, action] + 1
    return scheduled_value(control.alpha, step, visit)


@inline
def act(learner: Learner, control: Record, state: int) -> int:
    """Draw an action from the ε-greedy policy."""
    threshold = unsigned(signed(_epsilon(control, learner.visits, state) * 2.0**32))
    return choose_action(learner.table, state, control.masked, threshold, random_bits(control.rng))


@inline
def _update(
    table: Table,
    control: Record,
    state: int,
    action: int,
    reward: float,
    next_value: float,
    alpha: float,
) -> None:
    value = td_step(table.q[state, action], reward, next_value, alpha, control.gamma)
    if unlikely(not math.isfinite(value)):
        control.diverged = True
    else:
        set_value(table, state, action, value)


@inline
def _complete(table: Table, control: Record, last: Record, next_action: int) -> None:
    last.waiting = False
    next_value = table.q[last.next_state, next_action]
    _update(table, control, last.state, last.action, last.reward, next_value, last.alpha)


@inline
def _learn(
    table: Table,
    control: Record,
    pending: Array | None,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    terminated: bool,
    alpha: float,
) -> None:
    if pending is not None:
        last = pending[0]
        if last.waiting:
            _complete(table, control, last, action)
        if not unlikely(terminated):
            last.state, last.action, last.reward = state, action, reward
            last.next_state, last.alpha, last.waiting = next_state, alpha, True
            return
    next_value = 0.0 if unlikely(terminated) else table.top[next_state].best
    _update(table, control, state, action, reward, next_value, alpha)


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
    alpha = _count_step(control, learner.visits, state, action)
    table, pending = learner.table, learner.pending
    _learn(table, control, pending, state, action, reward, next_state, terminated, alpha)


@inline
def _flush(learner: Learner, control: Record, pending: Array | None) -> None:
    if pending is not None and pending[0].waiting:
        _complete(learner.table, control, pending[0], act(learner, control, pending[0].next_state))


@inline
def end_episode(learner: Learner, control: Record) -> None:
    """After a truncation, SARSA bootstraps from an action that it draws but never takes."""
    _flush(learner, control, learner.pending)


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
