"""What a learner does at each step, whoever drives the environment.

Numba removes a branch on None only for an argument. So these functions take a learner's
`last_steps` and `policies` beside it. They also take control[0], of which a loop has a local copy.
"""

from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from ..compiler.intrinsics import unlikely
from ..compiler.jit import ONE, ZERO, Array, Record, by_class, inline, unsigned
from ..numerics.rng import random_bits
from ..numerics.schedules import scheduled_value
from .backup import Transition
from .control import SAMPLED
from .credit.dispatch import Credit, flush, learn, prepare, true_table
from .gain import centred
from .masks import Mask, apply_mask, masked_values, remove_mask
from .policy import Policies, draw_action, keeps_chances, over_chance, threshold_in
from .rules import Target
from .targets import q_learning, sarsa
from .values.store import Store, arrive, move, rewind, row_of, table_of
from .values.table import choose_action, choose_from_row, first_best

_ALWAYS_EXPLORE = unsigned(2**32)

# An env's last transition.
LAST_STEP = np.dtype(
    [
        ("state", "u8"),
        ("action", "u8"),
        ("reward", "f8"),
        ("next_state", "u8"),
        ("alpha", "f8"),
        ("gamma", "f8"),
        # Other envs change the values between an action and its transition, and so its chance.
        ("drawn", "u8"),  # the action that `act` drew in `next_state`
        ("inverse_chance", "f8"),  # 1 / its probability then, or 0 if no ratio will need it
        ("awaits_action", "?"),  # it is learnt from once the action that follows it is known
        ("in_episode", "?"),  # the next transition must begin at `next_state`
        ("has_mask", "?"),  # `next_state` came with a mask
        ("exploring_start", "?"),  # the next action is one
    ],
    align=True,
)


class Learner(NamedTuple):
    """A learner's whole state.

    The plain methods are one-step Q-learning and SARSA with an ε-greedy policy. They have None
    wherever they can, which compiles to less code. All other methods share one compilation for each
    kind of credit and store, and branch on `control`.
    """

    control: Array  # (1,) CONTROL
    store: Store
    last_steps: Array | None  # (n_envs,) LAST_STEP; None for plain Q-learning on a table
    # None while a plain method's α and ε are constant. Else (S, A + 1) counts with each state's
    # total last, which has no rows unless a schedule goes by visits.
    visits: Array | None
    policies: Policies | None  # None for a plain method
    credit: Credit
    gain: Array | None = None  # (1,) GAIN, if the values are differential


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
    needs_chance: bool,
) -> int:
    """With `needs_chance`, it sets the control's `inverse_chance` for the action."""
    store, credit, row = learner.store, learner.credit, row_of(learner.store, state)
    if policies is None or greedy or exploring or not len(policies.choices):
        prepare(store, credit, control, state)
    table = table_of(store)
    if policies is None and mask is not None and unlikely(mask.on):
        threshold = bits = ZERO
        if not greedy:
            threshold, bits = threshold_in(control, learner.visits, row), random_bits(control.rng)
        return choose_from_row(masked_values(table.q, mask), row, threshold, bits)
    if policies is not None:
        apply_mask(table, control, row, mask)
    values = true_table(store, credit, control)
    if unlikely(greedy):
        action = first_best(values.q, row)
    elif policies is not None and unlikely(exploring):
        action = choose_action(table, row, True, _ALWAYS_EXPLORE, random_bits(control.rng))
    else:
        action = draw_action(values, policies, learner.visits, control, row)
    if policies is not None:
        if unlikely(needs_chance):
            explorer, visits = policies.explorer, learner.visits
            control.inverse_chance = over_chance(
                1.0, values, explorer, visits, control, row, action
            )
        remove_mask(table, control, row, mask)
    return action


@inline
def act(
    learner: Learner,
    last_steps: Array | None,
    policies: Policies | None,
    control: Record,
    env_index: int,
    state: int,
    mask: Mask | None,
    greedy: bool,
) -> int:
    """Draw an action from the behaviour policy. A `greedy` one is the first best, with no draw."""
    exploring = needs_chance = False
    if last_steps is not None and policies is not None:
        last = last_steps[env_index]
        if unlikely(last.exploring_start) and not greedy:
            exploring, last.exploring_start = True, False
        if keeps_chances(policies) and not greedy:
            needs_chance = last.awaits_action and state == last.next_state
    action = _draw(learner, policies, control, state, mask, exploring, greedy, needs_chance)
    if last_steps is not None and policies is not None and unlikely(needs_chance):
        last = last_steps[env_index]
        last.drawn, last.inverse_chance, control.inverse_chance = action, control.inverse_chance, 0
    return action


def _learn_plainly(
    policies: None,
    learner: Learner,
    control: Record,
    seen: Transition,
    mask: Mask | None,
    next_action: int,
    has_next_action: bool,
) -> None:
    """Learn from a transition, and if `has_next_action`, from the action that follows it."""
    store, credit = learner.store, learner.credit
    target = Target(seen.reward, seen.gamma, 0.0)
    if not unlikely(seen.terminated):
        table, row = table_of(store), row_of(store, seen.next_state)
        prepare(store, credit, control, seen.next_state)
        if has_next_action:
            target = sarsa(table.q, seen.reward, seen.gamma, row, next_action)
        elif mask is not None and unlikely(mask.on):
            target = q_learning(masked_values(table.q, mask), seen.reward, seen.gamma, row)
        else:
            target = q_learning(table, seen.reward, seen.gamma, row)
    move(store, control, True, seen.state, seen.action, target, seen.alpha)


def _learn_by_credit(policies: Policies, learner: Learner, *step: Any) -> None:
    learn(learner.credit, learner.store, *step, policies, learner.visits, learner.gain)


learn_from = by_class({NoneType: _learn_plainly, Policies: _learn_by_credit})


@inline
def _learn_from_last(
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
    has_chance = keeps_chances(learner.policies)
    if has_chance:
        control.inverse_chance = last.inverse_chance if next_action == last.drawn else 0.0
    learn_from(learner.policies, learner, control, seen, mask, next_action, has_next_action)
    if has_chance:
        last.drawn, last.inverse_chance, control.inverse_chance = ZERO, 0.0, 0.0


@inline
def observe(
    learner: Learner,
    last_steps: Array | None,
    control: Record,
    given: Transition,
    mask: Mask | None,
    next_mask: Mask | None,
    duration: float,
) -> None:
    """Learn from one transition of the control's env, with α from the schedule.

    `mask` is the `next_mask` of the one before. If this ends an episode, `end_episode` must follow.
    """
    if last_steps is not None and last_steps[control.env_index].awaits_action:
        _learn_from_last(learner, control, last_steps[control.env_index], mask, given.action, True)
    alpha, reward = _count_step(control, learner.visits, given.state, given.action), given.reward
    if last_steps is not None:
        last, reward = last_steps[control.env_index], centred(learner.gain, reward, duration)
        last.next_state, last.alpha, last.in_episode = given.next_state, alpha, control.sequential
        arrive(learner.store, control, given.next_state)
        if control.needs_next_action and not unlikely(given.terminated):
            last.state, last.action, last.reward = given.state, given.action, reward
            last.gamma, last.awaits_action = given.gamma, True
            return
    seen = Transition(given.state, given.action, reward, *given[3:5], alpha, given.gamma)
    learn_from(learner.policies, learner, control, seen, next_mask, ZERO, False)


@inline
def end_episode(
    learner: Learner,
    last_steps: Array | None,
    policies: Policies | None,
    control: Record,
    mask: Mask | None,
) -> None:
    """After a truncation, SARSA bootstraps from an action that it draws but never takes."""
    if last_steps is not None:
        last, next_action = last_steps[control.env_index], ZERO
        if last.awaits_action:
            sampled = policies is None or control.target == SAMPLED
            if sampled:
                state = last.next_state
                next_action = _draw(learner, policies, control, state, mask, False, False, False)
            _learn_from_last(learner, control, last, mask, next_action, sampled)
        last.in_episode = False
        if policies is not None:
            flush(learner.credit, learner.store, control)
            control.flushes += ONE
            last.exploring_start = control.exploring_starts
        rewind(learner.store, control)
