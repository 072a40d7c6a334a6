"""Learning from whole returns: those of Monte Carlo, or offline λ-returns.

A return is whole when its episode ends, or when the discount of all that is still to come is below
rounding. An episode that loops may be learnt from sooner, as if it had been truncated.
"""

import math
from typing import NamedTuple

import numpy as np

from ...compiler.intrinsics import copy_back, unlikely
from ...compiler.jit import ONE, ZERO, Array, Record, by_class, inline, signed, unsigned
from ...numerics.schedules import BY_VISITS, by_visits, scheduled_value
from ..backup import Backup
from ..control import GREEDY
from ..rules import Target, lambda_return
from ..values.store import Store, move, table_of
from ..values.table import Table, choose_action

# Each update can make its own action greedy, so a weight may grow at every step of an episode.
_LARGEST_WEIGHT = 1e200
NEGLIGIBLE = 2.0**-53

EPISODE_STEP = np.dtype(
    [("state", "u4"), ("column", "u4"), *((name, "f8") for name in [*Target._fields, "ratio"])]
)


class WholeEpisode(NamedTuple):
    steps: Array  # (n_envs, room) EPISODE_STEP; a full row is learnt from as a truncated episode
    counts: Array  # (n_envs,) uint64: the steps in each row
    completed: Array  # (n_envs,) uint64: the episode's earlier steps, which have been learnt from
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
    count += ONE
    ends = count == unsigned(episode.steps.shape[1])
    if unlikely(_is_due(count, control.patience)):
        ends |= _has_looped(store, episode, control)
    if unlikely(ends or _is_due(count, control.horizon + control.horizon)):
        _learn_oldest(episode, store, control, count if ends else _count_complete(episode, control))


@inline
def _is_due(count: int, first: int) -> bool:
    """Whether `count` is `first` times a power of two. Scans at such counts cost O(1) a step."""
    return count >= first and count * (first & (ZERO - first)) == first * (count & (ZERO - count))


def _repeats_a_state(table: Table, episode: WholeEpisode, control: Record) -> bool:
    steps, count = episode.steps[control.env_index], episode.counts[control.env_index]
    for k in range(ZERO, count):
        earlier = unsigned(episode.first[unsigned(steps[k].state), 0])
        if earlier < k and steps[earlier].state == steps[k].state:
            return True
        episode.first[unsigned(steps[k].state), 0] = k
    return False


# (store, episode, control) -> bool. Features cannot tell, so with them every long episode counts.
_has_looped = by_class({Table: _repeats_a_state, object: lambda store, episode, control: True})


@inline
def _count_complete(episode: WholeEpisode, control: Record) -> int:
    """The oldest steps whose returns no later reward can change."""
    steps, count = episode.steps[control.env_index], episode.counts[control.env_index]
    discount = 1.0
    while count > ZERO:
        discount *= abs(steps[count - ONE].factor)
        if discount < NEGLIGIBLE:
            break
        count -= ONE
    return count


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
    # First visits alone would give an episode without end only one return for each entry.
    early = episode.completed[control.env_index] + k < control.horizon
    if episode.first_visit and early and episode.first[where] != k:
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
    """Learn from all the steps that are left when an episode ends."""
    _learn_oldest(episode, store, control, episode.counts[control.env_index])


@inline
def _learn_oldest(episode: WholeEpisode, store: Store, control: Record, n_steps: int) -> None:
    """Update the first `n_steps` recorded steps, oldest first, and keep the others.

    For a greedy target policy the order is newest first, since each update decides whether its
    action was the greedy one (Sutton and Barto, section 5.7). Only the first of tied actions
    counts as greedy. If each of them did, the ratios would grow by their number at every step.
    """
    steps, count = episode.steps[control.env_index], episode.counts[control.env_index]
    if n_steps == ZERO:
        return
    last = steps[count - ONE]
    greedy_target = control.importance_sampling and control.target == GREEDY
    later, ratio, bootstrapped = last.bootstrap, 1.0, 1.0 * (episode.lam == 1)
    alpha = scheduled_value(control.alpha, control.steps - 1, 1)
    if greedy_target:
        for k in range(signed(n_steps) - 1, -1, -1):
            _note_visit(episode, control, unsigned(k))
    for k in range(signed(count) - 1, -1, -1):
        step, due = steps[unsigned(k)], unsigned(k) < n_steps
        later = lambda_return(step.base, step.factor, step.bootstrap, later, episode.lam)
        if not (greedy_target and unsigned(k) + ONE == count):  # its bootstrap is a maximum already
            ratio *= step.ratio
        bootstrapped *= step.factor
        if due:
            step.base, step.factor, step.ratio = later, bootstrapped, ratio
        if greedy_target:
            if due:
                _average(episode, store, control, unsigned(k), alpha)
            first_best = choose_action(table_of(store), unsigned(step.state), False, ZERO, ZERO)
            ratio *= unsigned(step.column) == first_best
            ratio = min(ratio, _LARGEST_WEIGHT) if episode.weighted_importance else ratio
        elif due:
            _note_visit(episode, control, unsigned(k))
    if not greedy_target:
        for k in range(ZERO, n_steps):
            _average(episode, store, control, k, alpha)
    for k in range(n_steps, count):
        copy_back(steps[k - n_steps], steps[k])
    completed = episode.completed[control.env_index] + n_steps
    episode.completed[control.env_index] = completed if n_steps < count else ZERO
    episode.counts[control.env_index] = count - n_steps
