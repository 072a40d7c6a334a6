"""Find the rows that several pairs have in common, so that a model keeps each once."""

import math
from typing import NamedTuple

import numpy as np

from .._utils import threads
from ..kernels.compiler.jit import Array
from ..kernels.dp.model import Model
from ..kernels.dp.repeats import DISTINCT, first_equals
from .dynamics import partition, ranges

_WORTH_A_SEARCH = 200_000  # A model with fewer outcomes is solved in about the time of a search.
_HEAD = 16  # This many outcomes tell most rows apart.
_SHORTEST = 4  # Shorter rows cost little more to multiply than to look up.


class Repeats(NamedTuple):
    """The distinct rows of a model.

    Attributes
    ----------
    first
        For each distinct row, the first row of the model that equals it.
    number : uint32
        For each row of the model, the number of its distinct row.
    """

    first: Array
    number: Array

    def distinct(self, model: Model) -> Model:
        """A copy of the distinct rows, without rewards. They are dealt evenly to the states."""
        n_states, count = len(model.rows) - 1, len(self.first)
        positions, first = ranges(model.start[self.first], model.stop[self.first])
        rows = (np.arange(n_states + 1) * count // n_states).astype(np.uint32)
        successor = None if model.successor is None else model.successor[positions]
        probability = model.probability[positions]
        return Model(rows, first[:-1], first[1:], np.zeros(count), probability, successor)

    def pointing_to(self, distinct: Model, model: Model) -> Model:
        """`model`, with each of its rows pointing to the outcomes of one in `distinct`."""
        start, stop = distinct.start.take(self.number), distinct.stop.take(self.number)
        return distinct._replace(rows=model.rows, start=start, stop=stop, reward=model.reward)


def find(model: Model) -> Repeats | None:
    """The distinct rows, or None unless keeping only those would halve the work of a sweep."""
    n_rows, stored = len(model.start), len(model.probability)
    if (model.start[1:] < model.stop[:-1]).any() and _size(model) > stored:
        return by_position(model)  # They are shared already, as in a file.
    if stored < max(_WORTH_A_SEARCH, _SHORTEST * n_rows) or not _sample_repeats(model):
        return None
    size = _size(model)
    bounds = sorted({int(model.rows[state]) for state in partition(model.rows, size)})
    equal = first_of_each(model, bounds)
    own = np.flatnonzero(equal == np.arange(n_rows, dtype=np.uint32))
    # A row that several threads found gets the number that it has for the first of them.
    first, numbers = np.unique(first_of_each(_only(model, own)), return_inverse=True)
    first, index = own[first], np.empty(n_rows, np.uint32)
    if 2 * (_size(_only(model, first)) + n_rows) > size:
        return None
    index[own] = numbers
    return Repeats(first, index.take(equal))


def by_position(model: Model) -> Repeats | None:
    """The rows that point to the same outcomes, or None if some overlap only in part."""
    numbers = np.zeros(len(model.probability) + 1, np.uint32)
    numbers[model.start] = 1
    starts = np.flatnonzero(numbers)
    numbers[starts] = np.arange(len(starts))
    index, first = numbers.take(model.start), np.empty(len(starts), np.int64)
    first[index[::-1]] = np.arange(len(index))[::-1]
    whole = np.array_equal(model.stop[first].take(index), model.stop)
    return Repeats(first, index) if whole else None


def _sample_repeats(model: Model) -> bool:
    """Whether a sample of 3·√n rows suggests that most of the n rows repeat.

    If each row occurs three times, about 9 pairs in the sample are equal, as in the birthday
    problem. Rows that are far commoner count only if they make up much of the sample.
    """
    n_rows = len(model.start)
    drawn = np.sort(np.random.default_rng(0).integers(n_rows, size=3 * math.isqrt(n_rows)))
    sample = _only(model, drawn[np.diff(drawn, prepend=-1) > 0])
    heads = sample._replace(stop=sample.start + np.minimum(sample.stop - sample.start, _HEAD))
    for rows in heads, sample:
        counts = np.bincount(first_of_each(rows))
        rare = np.count_nonzero((counts > 1) & (counts < 5))
        if rare < 3 and 3 * counts[counts > 1].sum() < len(rows.start):
            return False
    return True


def _size(model: Model) -> int:
    return int((model.stop - model.start).sum())


def _only(model: Model, rows: Array) -> Model:
    """A model whose `start` and `stop` list only some rows."""
    return model._replace(start=model.start[rows], stop=model.stop[rows])


def first_of_each(model: Model, bounds: list[int] | None = None) -> Array:
    """For each row, the first that equals it among those between the same two `bounds`."""
    count, bits = len(model.start), model._replace(probability=model.probability.view(np.uint64))
    table, first = np.zeros(2 * count, np.uint64), np.empty(count, np.uint32)
    threads.run(first_equals, bounds or [0, count], bits, table, np.empty(count, DISTINCT), first)
    return first
