"""Learning when an episode ends: from Monte Carlo returns, or offline from λ-returns."""

import math
from typing import NamedTuple

import numpy as np

from ...compiler.intrinsics import unlikely
from ...compiler.jit import ONE, ZERO, Array, Record, inline, signed, unsigned
from ...numerics.schedules import BY_VISITS, by_visits, scheduled_value
from ..backup import Backup
from ..control import GREEDY
from ..rules import Target, lambda_return
from ..values.store import Store, move, table_of
from ..values.table import choose_action

# Each update can make its own action greedy, so a weight may grow at every step of an episode.
_LARGEST_WEIGHT = 1e200

EPISODE_STEP = np.dtype(
    [("state", "u4"), ("column", "u4"), *((name, "f8") for name in [*Target._fields, "ratio"])]
)


class WholeEpisode(NamedTuple):
    steps: Array  # (n_envs, room) EPISODE_STEP; a full row is learnt from as a truncated episode
    counts: Array  # (n_envs,) uint64: the steps in each row
    # These two are (S, A) with a table, and empty with features.
    weights: Array  # the number of returns averaged so far, or the sum of their ratios
    first: Array  # uint32: the step of an entry's first visit, in the episode being learnt
    lam: float
    first_visit: bool
    weighted_importance: bool  # ratios weight the average of the returns rather than scale them


def record(episode: WholeEpisode, store: Store, control: Record, step: Backup) -> None:
    count = episode.counts[control.env_index]
    slot, episode.counts[control.env_index] = episode.steps[control.env_index, count], count + ONE
    slot.state, slot.column, slot.ratio = step.state, step.column, step.ratio
    slot.base, slot.factor, slot.bootstrap = step.target
    if unlikely(count + ONE == unsigned(episode.steps.shape[1])):
        finish(episode, store, control)


@inline
def _note_visit(episode: WholeEpisode, control: Record, k: int) -> None:
    step = episode.steps[control.env_index, k]
    if episode.first_visit:
        episode.first[unsigned(step.state), unsigned(step.column)] = k


@inline
def _average(episode: WholeEpisode, store: Store, control: Record, k: int, alpha: float) -> None:
    """Move a value towards the return `step.base`, in which a bootstrap has the share `factor`."""
    step = episode.steps[control.env_index, k]
    where = unsigned(step.state), unsigned(step.column)
    if episode.first_visit and episode.first[where] != k:
        return
    value, weight = step.base, step.ratio
    if not episode.weighted_importance:
        value, weight = weight * value, 1.0
    if weight == 0:
        return
    if control.alpha.kind == BY_VISITS:
        earlier = episode.weights[where]
        alpha = by_visits(control.alpha, weight / (earlier + weight))
        # At full weight, the poor estimates that early returns bootstrap from fade too slowly.
        if step.factor > 0:
            weight *= max(1 - step.factor, math.sqrt(alpha))
        episode.weights[where] = earlier + weight
    elif episode.weighted_importance and alpha > 0:  # α fades the older returns' weights
        episode.weights[where] = (1 - alpha) * episode.weights[where] + weight
        alpha = weight / episode.weights[where]
    move(store, control, control.caches_greedy, *where, Target(value, 0.0, 0.0), alpha)


@inline
def finish(episode: WholeEpisode, store: Store, control: Record) -> None:
    """Update the recorded steps, oldest first.

    For a greedy target policy the order is newest first, since each update decides whether its
    action was the greedy one (Sutton and Barto, section 5.7). Only the first of tied actions
    counts as greedy. If each of them did, the ratios would grow by their number at every step.
    """
    steps, count = episode.steps[control.env_index], episode.counts[control.env_index]
    if count == ZERO:
        return
    last, episode.counts[control.env_index] = steps[count - ONE], ZERO
    greedy_target = control.importance_sampling and control.target == GREEDY
    later, ratio, bootstrapped = last.bootstrap, 1.0, 1.0 * (episode.lam == 1)
    alpha = scheduled_value(control.alpha, control.steps - 1, 1)
    if greedy_target:
        last.ratio = 1.0  # its bootstrap is a maximum already
        for k in range(signed(count) - 1, -1, -1):
            _note_visit(episode, control, unsigned(k))
    for k in range(signed(count) - 1, -1, -1):
        step = steps[unsigned(k)]
        later = lambda_return(step.base, step.factor, step.bootstrap, later, episode.lam)
        ratio, bootstrapped = ratio * step.ratio, bootstrapped * step.factor
        step.base, step.factor, step.ratio = later, bootstrapped, ratio
        if greedy_target:
            _average(episode, store, control, unsigned(k), alpha)
            first_best = choose_action(table_of(store), unsigned(step.state), False, ZERO, ZERO)
            ratio *= unsigned(step.column) == first_best
            ratio = min(ratio, _LARGEST_WEIGHT) if episode.weighted_importance else ratio
        else:
            _note_visit(episode, control, unsigned(k))
    if not greedy_target:
        for k in range(ZERO, count):
            _average(episode, store, control, k, alpha)
