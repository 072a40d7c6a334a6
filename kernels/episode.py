"""Learning when an episode ends: from Monte Carlo returns, or offline from λ-returns."""

import math
from typing import NamedTuple

import numpy as np

from .control import GREEDY
from .intrinsics import unlikely
from .jit import ONE, ZERO, Array, Record, inline, signed, unsigned
from .rules import lambda_return
from .schedules import BY_VISITS, by_visits, scheduled_value
from .table import Table, choose_action, move_value
from .targets import Step

# Each update can make its own action greedy, so a weight may grow at every step of an episode.
_HEAVIEST = 1e200

EPISODE_STEP = np.dtype(
    [
        ("state", "u4"),
        ("column", "u4"),
        ("base", "f8"),
        ("factor", "f8"),
        ("bootstrap", "f8"),
        ("ratio", "f8"),
        ("repeat", "?"),  # of a first visit
    ],
    align=True,
)


class Episode(NamedTuple):
    steps: Array  # EPISODE_STEP. When it is full, learning takes that for a truncation.
    weights: Array  # (S, A): the number of returns averaged so far, or the sum of their ratios
    seen: Array  # (S, A) flags, for first visits


@inline
def record(episode: Episode, table: Table, control: Record, step: Step) -> None:
    slot = episode.steps[control.count]
    slot.state, slot.column, slot.base, slot.factor = step[:4]
    slot.bootstrap, slot.ratio = step.bootstrap, step.ratio
    if control.first_visit:
        slot.repeat = episode.seen[step.state, step.column]
        episode.seen[step.state, step.column] = True
    control.count += ONE
    if unlikely(control.count == unsigned(len(episode.steps))):
        finish(episode, table, control)


@inline
def _average(episode: Episode, table: Table, control: Record, step: Record, alpha: float) -> None:
    """Move a value towards the return `step.base`, whose bootstrap weighs `step.factor`."""
    where = unsigned(step.state), unsigned(step.column)
    if control.first_visit:
        episode.seen[where] = False
        if step.repeat:
            return
    target, weight = step.base, step.ratio
    if not control.weighted:
        target, weight = weight * target, 1.0
    if weight == 0:
        return
    earlier = episode.weights[where]
    if control.alpha.kind == BY_VISITS:
        alpha = by_visits(control.alpha, weight / (earlier + weight))
        # Counted in full, the guesses that early returns bootstrap from would fade far too slowly.
        if step.factor > 0:
            weight *= max(1 - step.factor, math.sqrt(alpha))
        episode.weights[where] = earlier + weight
    elif control.weighted and alpha > 0:  # α fades the older returns' weights
        episode.weights[where] = (1 - alpha) * earlier + weight
        alpha = weight / episode.weights[where]
    move_value(table, control, control.ranked, *where, target, 0.0, alpha, 0.0)


@inline
def finish(episode: Episode, table: Table, control: Record) -> None:
    """Update the recorded steps, oldest first.

    Only for a greedy target it is newest first, since each update decides whether its action was
    the target's (Sutton and Barto, section 5.7). That is the first of tied actions: if each of
    them counted as certain, the ratios would grow by their number at every step.
    """
    steps, count = episode.steps, control.count
    if count == ZERO:
        return
    last, chasing = steps[count - ONE], control.weighs and control.target == GREEDY
    later, ratio, guessed = last.bootstrap, 1.0, 1.0 * (control.lam == 1)
    alpha, control.count = scheduled_value(control.alpha, control.steps - 1, 1), ZERO
    if chasing:
        last.ratio = 1.0  # its bootstrap is a maximum already
    for k in range(signed(count) - 1, -1, -1):
        step = steps[unsigned(k)]
        later = lambda_return(step.base, step.factor, step.bootstrap, later, control.lam)
        ratio, guessed = ratio * step.ratio, guessed * step.factor
        step.base, step.factor, step.ratio = later, guessed, ratio
        if chasing:
            _average(episode, table, control, step, alpha)
            first_best = choose_action(table, unsigned(step.state), False, ZERO, ZERO)
            ratio *= unsigned(step.column) == first_best
            ratio = min(ratio, _HEAVIEST) if control.weighted else ratio
    if not chasing:
        for k in range(ZERO, count):
            _average(episode, table, control, steps[k], alpha)
