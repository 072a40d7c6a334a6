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
    n_rows = len(model.start)
    size = int(model.stop.sum(dtype=np.uint64) - model.start.sum(dtype=np.uint64))
    if size > len(model.probability):  # They are shared already, as in a file.
        return by_position(model)
    if size < max(_WORTH_A_SEARCH, _SHORTEST * n_rows) or not _sample_repeats(model):
        return None
    bounds = sorted({int(model.rows[state]) for state in partition(model.rows, size)})
    equal = _first_equals(model, np.s_[:], bounds)
    own = np.flatnonzero(equal == np.arange(n_rows, dtype=np.uint32))
    # A row that several threads found gets the number that it has for the first of them.
    first, numbers = np.unique(_first_equals(model, own, [0, len(own)]), return_inverse=True)
    first, index = own[first], np.empty(n_rows, np.uint32)
    if 2 * (int((model.stop[first] - model.start[first]).sum()) + n_rows) > size:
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
    """Whether a sample of 5·√n rows suggests that most of the n rows repeat.

    If each row occurs twice, about 12 pairs in the sample are equal, as in the birthday problem.
    Rows that are far commoner count only if they make up much of the sample.
    """
    n_rows = len(model.start)
    sample = np.unique(np.random.default_rng(0).integers(n_rows, size=5 * math.isqrt(n_rows)))
    counts = np.bincount(_first_equals(model, sample, [0, len(sample)]))
    repeated = counts[counts > 1]
    return len(repeated) >= 4 or 3 * int(repeated.sum()) > len(sample)


def _first_equals(model: Model, rows: Array | slice, bounds: list[int]) -> Array:
    """For each of `rows`, the place of the first equal one in its thread's part of that list."""
    bits = model.probability.view(np.uint64)
    part = model._replace(start=model.start[rows], stop=model.stop[rows], probability=bits)
    table, first = np.zeros(2 * bounds[-1], np.uint64), np.empty(bounds[-1], np.uint32)
    threads.run(first_equals, bounds, part, table, np.empty(len(first), DISTINCT), first)
    return first
