"""Learning when an episode ends: from Monte Carlo returns, or offline from λ-returns."""

import math
from typing import NamedTuple

import numpy as np

from ...compiler.intrinsics import unlikely
from ...compiler.jit import ONE, ZERO, Array, Record, inline, signed, unsigned
from ...numerics.schedules import BY_VISITS, by_visits, scheduled_value
from ..control import GREEDY
from ..rules import lambda_return
from ..targets import Backup
from ..values.store import Store, move, table_of
from ..values.table import choose_action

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
    ],
    align=True,
)


class WholeEpisode(NamedTuple):
    # (n_envs, room) EPISODE_STEP. When a row is full, learning takes that for a truncation.
    steps: Array
    # These two are (S, A), and serve tables alone.
    weights: Array  # the number of returns averaged so far, or the sum of their ratios
    first: Array  # uint32: the step of an entry's first visit, in the episode being learnt


@inline
def record(episode: WholeEpisode, store: Store, control: Record, step: Backup) -> None:
    slot = episode.steps[control.env_index, control.count]
    slot.state, slot.column, slot.base, slot.factor = step[:4]
    slot.bootstrap, slot.ratio = step.bootstrap, step.ratio
    control.count += ONE
    if unlikely(control.count == unsigned(episode.steps.shape[1])):
        finish(episode, store, control)


@inline
def _note_visit(episode: WholeEpisode, control: Record, k: int) -> None:
    step = episode.steps[control.env_index, k]
    if control.first_visit:
        episode.first[unsigned(step.state), unsigned(step.column)] = k


@inline
def _average(episode: WholeEpisode, store: Store, control: Record, k: int, alpha: float) -> None:
    """Move a value towards the return `step.base`, whose bootstrap weighs `step.factor`."""
    step = episode.steps[control.env_index, k]
    where = unsigned(step.state), unsigned(step.column)
    if control.first_visit and episode.first[where] != k:
        return
    target, weight = step.base, step.ratio
    if not control.weighted:
        target, weight = weight * target, 1.0
    if weight == 0:
        return
    if control.alpha.kind == BY_VISITS:
        earlier = episode.weights[where]
        alpha = by_visits(control.alpha, weight / (earlier + weight))
        # Counted in full, the guesses that early returns bootstrap from would fade far too slowly.
        if step.factor > 0:
            weight *= max(1 - step.factor, math.sqrt(alpha))
        episode.weights[where] = earlier + weight
    elif control.weighted and alpha > 0:  # α fades the older returns' weights
        episode.weights[where] = (1 - alpha) * episode.weights[where] + weight
        alpha = weight / episode.weights[where]
    move(store, control, control.caches_greedy, *where, target, 0.0, alpha, 0.0)


@inline
def finish(episode: WholeEpisode, store: Store, control: Record) -> None:
    """Update the recorded steps, oldest first.

    Only for a greedy target it is newest first, since each update decides whether its action was
    the target's (Sutton and Barto, section 5.7). That is the first of tied actions: if each of
    them counted as certain, the ratios would grow by their number at every step.
    """
    steps, count = episode.steps[control.env_index], control.count
    if count == ZERO:
        return
    last, greedy_target = (
        steps[count - ONE],
        control.importance_sampling and control.target == GREEDY,
    )
    later, ratio, guessed = last.bootstrap, 1.0, 1.0 * (control.lam == 1)
    alpha, control.count = scheduled_value(control.alpha, control.steps - 1, 1), ZERO
    if greedy_target:
        last.ratio = 1.0  # its bootstrap is a maximum already
        for k in range(signed(count) - 1, -1, -1):
            _note_visit(episode, control, unsigned(k))
    for k in range(signed(count) - 1, -1, -1):
        step = steps[unsigned(k)]
        later = lambda_return(step.base, step.factor, step.bootstrap, later, control.lam)
        ratio, guessed = ratio * step.ratio, guessed * step.factor
        step.base, step.factor, step.ratio = later, guessed, ratio
        if greedy_target:
            _average(episode, store, control, unsigned(k), alpha)
            first_best = choose_action(table_of(store), unsigned(step.state), False, ZERO, ZERO)
            ratio *= unsigned(step.column) == first_best
            ratio = min(ratio, _HEAVIEST) if control.weighted else ratio
        else:
            _note_visit(episode, control, unsigned(k))
    if not greedy_target:
        for k in range(ZERO, count):
            _average(episode, store, control, k, alpha)
