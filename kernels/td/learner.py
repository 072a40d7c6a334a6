"""What a learner does at each step, whoever drives the environment."""

from typing import NamedTuple

import numpy as np

from ..compiler.intrinsics import unlikely
from ..compiler.jit import ZERO, Array, Record, inline, unsigned
from ..numerics.rng import random_bits
from ..numerics.schedules import scheduled_value
from .control import SAMPLED
from .credit.dispatch import Credit, current, enter, learn, leave, prepare, settle
from .masks import Mask, allowed, apply_mask, remove_mask
from .policy import Policies, draw_action, threshold_in
from .rules import row_maximum
from .targets import Transition
from .values.store import Store, arrive, move, rewind, row_of, table_of
from .values.table import choose_action, choose_from_row, first_best

_ALWAYS = unsigned(2**32)

# One of the episodes that a learner follows side by side.
LAST_STEP = np.dtype(
    [
        # The last transition
        ("state", "u8"),
        ("action", "u8"),
        ("reward", "f8"),
        ("next_state", "u8"),
        ("alpha", "f8"),
        ("gamma", "f8"),
        ("awaits_action", "?"),  # for the action that follows it
        ("in_episode", "?"),  # the next transition must begin at `next_state`
        ("has_mask", "?"),  # `next_state` came with a mask
        ("exploring_start", "?"),  # the next action is an exploring start
        # The control's fields of these names, while it holds another stream's
        ("filled", "?"),
        ("count", "u8"),
        ("total", "f8"),
        ("scale", "f8"),
        ("held", "f8"),
    ],
    align=True,
)


class Learner(NamedTuple):
    """A learner's whole state.

    Plain Q-learning and SARSA have None wherever they can, since Numba compiles the
    code behind a None away. All other methods share one compilation per kind of credit and store,
    and switch on `control`. Helpers take control[0] as an argument, because a loop holds it as a
    local copy.
    """

    control: Array  # (1,) CONTROL
    store: Store
    last_steps: Array | None  # (n_envs,) STREAM; None for plain Q-learning on a table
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
def _draw(
    learner: Learner,
    policies: Policies | None,
    control: Record,
    state: int,
    mask: Mask | None,
    exploring: bool,
    greedy: bool,
) -> int:
    store, credit, row = learner.store, learner.credit, row_of(learner.store, state)
    if policies is None or greedy or exploring or not len(policies.choices):
        prepare(store, credit, control, state)
    if policies is None and mask is not None and unlikely(mask.on):
        threshold = bits = ZERO
        if not greedy:
            threshold, bits = threshold_in(control, learner.visits, row), random_bits(control.rng)
        return choose_from_row(allowed(table_of(store).q, mask), row, threshold, bits)
    if policies is not None:
        apply_mask(table_of(store), control, row, mask)
    table = current(store, credit, control)
    if unlikely(greedy):
        action = first_best(table.q, row)
    elif unlikely(exploring):
        action = choose_action(table_of(store), row, True, _ALWAYS, random_bits(control.rng))
    else:
        action = draw_action(table, policies, learner.visits, control, row)
    if policies is not None:
        remove_mask(table_of(store), control, row, mask)
    return action


@inline
def _explores(last_steps: Array | None, policies: Policies | None, env_index: int) -> bool:
    if (
        last_steps is not None
        and policies is not None
        and unlikely(last_steps[env_index].exploring_start)
    ):
        last_steps[env_index].exploring_start = False
        return True
    return False


@inline
def act(
    learner: Learner, control: Record, env_index: int, state: int, mask: Mask | None, greedy: bool
) -> int:
    """Draw an action from the behaviour policy. A `greedy` one is the first best, with no draw."""
    exploring = not greedy and _explores(learner.last_steps, learner.policies, env_index)
    return _draw(learner, learner.policies, control, state, mask, exploring, greedy)


@inline
def learn_from(
    learner: Learner,
    policies: Policies | None,
    control: Record,
    seen: Transition,
    mask: Mask | None,
    next_action: int,
    has_next_action: bool,
) -> None:
    """Learn from a transition, and if `has_next_action`, from the action that follows it."""
    store, credit, table = learner.store, learner.credit, table_of(learner.store)
    if policies is not None:
        learn(
            credit,
            store,
            policies,
            learner.visits,
            control,
            seen,
            mask,
            next_action,
            has_next_action,
        )
        return
    value = 0.0
    if not unlikely(seen.terminated):
        row = row_of(store, seen.next_state)
        prepare(store, credit, control, seen.next_state)
        if has_next_action:
            value = table.q[row, next_action]
        elif mask is not None and unlikely(mask.on):
            value = row_maximum(allowed(table.q, mask), row)
        else:
            value = table.top_two[row].best
    move(store, control, True, seen.state, seen.action, seen.reward, value, seen.alpha, seen.gamma)


@inline
def _complete(
    learner: Learner,
    control: Record,
    last: Record,
    mask: Mask | None,
    next_action: int,
    has_next_action: bool,
) -> None:
    last.awaits_action = False
    rates = last.alpha, last.gamma
    seen = Transition(last.state, last.action, last.reward, last.next_state, False, *rates)
    learn_from(learner, learner.policies, control, seen, mask, next_action, has_next_action)


@inline
def _observe(
    learner: Learner,
    last_steps: Array | None,
    policies: Policies | None,
    control: Record,
    given: Transition,
    mask: Mask | None,
    next_mask: Mask | None,
) -> None:
    if last_steps is not None and last_steps[control.env_index].awaits_action:
        _complete(learner, control, last_steps[control.env_index], mask, given.action, True)
    alpha = _count_step(control, learner.visits, given.state, given.action)
    if last_steps is not None:
        last = last_steps[control.env_index]
        last.next_state, last.alpha, last.in_episode = given.next_state, alpha, control.sequential
        arrive(learner.store, control, given.next_state)
        if control.needs_next_action and not unlikely(given.terminated):
            last.state, last.action, last.reward = given.state, given.action, given.reward
            last.gamma, last.awaits_action = given.gamma, True
            return
    seen = Transition(*given[:5], alpha, given.gamma)
    learn_from(learner, policies, control, seen, next_mask, ZERO, False)


@inline
def observe(
    learner: Learner,
    control: Record,
    given: Transition,
    mask: Mask | None,
    next_mask: Mask | None,
) -> None:
    """Learn from one transition of the control's stream, with α from the schedule.

    `mask` is the `next_mask` of the one before. If this ends an episode, `end_episode` must follow.
    """
    _observe(learner, learner.last_steps, learner.policies, control, given, mask, next_mask)


@inline
def _end(
    learner: Learner,
    last_steps: Array | None,
    policies: Policies | None,
    control: Record,
    mask: Mask | None,
) -> None:
    if last_steps is not None:
        last, next_action = last_steps[control.env_index], ZERO
        if last.awaits_action:
            sampled = policies is None or control.target == SAMPLED
            if sampled:
                next_action = _draw(learner, policies, control, last.next_state, mask, False, False)
            _complete(learner, control, last, mask, next_action, sampled)
        last.in_episode = False
        if policies is not None:
            settle(learner.credit, learner.store, control)
            last.exploring_start = control.exploring_starts
        rewind(learner.store, control)


@inline
def end_episode(learner: Learner, control: Record, mask: Mask | None) -> None:
    """After a truncation, SARSA bootstraps from an action that it draws but never takes."""
    _end(learner, learner.last_steps, learner.policies, control, mask)


@inline
def _switch(
    learner: Learner,
    last_steps: Array | None,
    policies: Policies | None,
    control: Record,
    env_index: int,
) -> None:
    if last_steps is not None and policies is not None and unlikely(env_index != control.env_index):
        old, new = last_steps[control.env_index], last_steps[env_index]
        leave(learner.credit, learner.store, control, old.alpha)
        old.filled, old.count, old.held = control.filled, control.count, control.held
        old.total, old.scale = control.total, control.scale
        control.filled, control.count, control.held = new.filled, new.count, new.held
        control.total, control.scale, control.env_index = new.total, new.scale, env_index
        enter(learner.credit, control)
    if last_steps is not None and policies is None:
        control.env_index = env_index


@inline
def switch(learner: Learner, control: Record, env_index: int) -> None:
    """Make this the stream that `observe` and `end_episode` are about."""
    _switch(learner, learner.last_steps, learner.policies, control, env_index)
