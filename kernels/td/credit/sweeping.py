"""Prioritized sweeping: Sutton and Barto, section 8.4, with expected updates.

The queue holds exactly the pairs whose error under the model is above a threshold, and the first
pair wins a tie. So it follows from the model and the values, and a file need not hold it.
"""

from typing import Any, NamedTuple

import numpy as np

from ...compiler.intrinsics import unlikely
from ...compiler.jit import ONE, ZERO, Array, Record, inline, kernel, unsigned
from ..backup import Transition
from ..masks import Mask
from ..rules import Target
from ..values.table import Table, move_value
from .model import LearntModel, next_value, planning_alpha, remember

QUEUED = np.dtype([("priority", "f8"), ("pair", "u8")])


class Sweeping(NamedTuple):
    model: LearntModel
    planning_steps: int
    threshold: float
    queue: Array  # QUEUED: a binary heap whose root is entry 1


@inline
def _precedes(entry: Record, priority: float, pair: int) -> bool:
    return (entry.priority > priority) | ((entry.priority == priority) & (entry.pair < pair))


@inline
def _put(sweeping: Sweeping, place: int, priority: float, pair: int) -> None:
    sweeping.queue[place].priority, sweeping.queue[place].pair = priority, pair
    sweeping.model.pairs[pair].place = place


@inline
def _settle(sweeping: Sweeping, place: int, priority: float, pair: int) -> None:
    """Put a pair in the heap, beginning at a place that is free."""
    queue, last = sweeping.queue, sweeping.model.used[0].queue
    while place > ONE and not _precedes(queue[place >> ONE], priority, pair):
        _put(sweeping, place, queue[place >> ONE].priority, queue[place >> ONE].pair)
        place >>= ONE
    while place << ONE <= last:
        child = place << ONE
        other = queue[min(child + ONE, last)]
        child += unsigned(_precedes(other, queue[child].priority, queue[child].pair))
        if not _precedes(queue[child], priority, pair):
            break
        _put(sweeping, place, queue[child].priority, queue[child].pair)
        place = child
    _put(sweeping, place, priority, pair)


@inline
def _weigh(model: LearntModel, pair: Record) -> None:
    k = unsigned(pair.newest)
    while k:
        outcome = model.outcomes[k]
        outcome.weight, k = outcome.count / pair.count * outcome.discount, unsigned(outcome.sibling)


@inline
def _expected(model: LearntModel, table: Table, pair: Record) -> float:
    total, k = pair.reward, unsigned(pair.newest)
    while k:
        total += model.outcomes[k].weight * next_value(model, table, k)
        k = unsigned(model.outcomes[k].sibling)
    return total


@inline
def _prioritize(sweeping: Sweeping, table: Table, number: int) -> None:
    """Give a pair its present error as its priority, or take it out of the queue."""
    model, pair = sweeping.model, sweeping.model.pairs[number]
    error = abs(_expected(model, table, pair) - table.q[pair.state, pair.action])
    used, place = model.used[0], unsigned(pair.place)
    if error > sweeping.threshold:
        if place == ZERO:
            place = used.queue = used.queue + ONE
    else:
        if place == ZERO:
            return
        last, pair.place = sweeping.queue[used.queue], 0
        used.queue -= ONE
        if place > used.queue:
            return
        error, number = last.priority, last.pair
    _settle(sweeping, place, error, number)


def learn_sweeping(
    sweeping: Sweeping,
    table: Table,
    control: Record,
    seen: Transition,
    mask: Mask | None,
    *unused: Any,
) -> None:
    """Queue the pair that was taken, and then update those whose errors are the greatest."""
    model = sweeping.model
    number = unsigned(model.outcomes[remember(model, seen, mask)].pair)
    _weigh(model, model.pairs[number])
    _prioritize(sweeping, table, number)
    for _ in range(sweeping.planning_steps):
        if model.used[0].queue == ZERO or unlikely(control.diverged):
            break
        number = sweeping.queue[ONE].pair
        pair = model.pairs[number]
        state, action = unsigned(pair.state), unsigned(pair.action)
        target, best = Target(_expected(model, table, pair), 0.0, 0.0), table.top_two[state].best
        alpha = planning_alpha(control, pair, seen.alpha)
        move_value(table, control, True, state, action, target, alpha)
        _prioritize(sweeping, table, number)
        # Under a mask, another action than the best may be the one that a predecessor reads.
        changed = table.top_two[state].best != best
        k = unsigned(model.arrivals[state]) if changed or control.masked else ZERO
        while k:
            if changed or model.outcomes[k].masked:
                _prioritize(sweeping, table, unsigned(model.outcomes[k].pair))
            k = unsigned(model.outcomes[k].arrival)


@kernel
def fill_queue(sweeping: Sweeping, table: Table) -> None:
    """Make the queue agree with a model or with values that have been replaced."""
    model = sweeping.model
    for number in range(ONE, model.used[0].pairs + ONE):
        _weigh(model, model.pairs[number])
        _prioritize(sweeping, table, number)
