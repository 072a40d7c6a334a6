"""The layout in which planning stores every model, and the kernels that read its rows."""

from typing import Any, NamedTuple

from ..compiler.intrinsics import add_product
from ..compiler.jit import ONE, ZERO, Array, inline, kernel, signed, unsigned
from ..compiler.prefetch import prefetch

# Both allow for float32 rounding, in a sum and in a remainder such as 1 − 0.9 − 0.1.
SUM_TOLERANCE = 1e-5
LEAST_PROBABILITY = -(2.0**-23)

# How far ahead to prefetch. The hardware prefetcher alone gives half the speed.
OUTCOMES_AHEAD, ROWS_AHEAD = unsigned(128), unsigned(12)
_TWO, _EIGHT = unsigned(2), unsigned(8)


class Model(NamedTuple):
    """A sparse matrix with a row per valid state-action pair and an entry per outcome.

    Each row has its own start and stop, so rows can be selected and reordered without moving their
    outcomes. The successor S stands for termination. Value arrays therefore have S + 1 entries, of
    which the last, like those of terminal states, stays 0.

    Attributes
    ----------
    rows : (S + 1,) uint32
        State s has the rows rows[s]:rows[s + 1]. A terminal state has none.
    start, stop : uint32, or uint64 from 2³² outcomes on
        Row k has the outcomes start[k]:stop[k].
    reward : float64
        The expected reward of each row.
    probability : float64
        The probability of each outcome, which may be 0.
    successor : uint32 or None
        The next state of each outcome. None in a dense model, where each row lists all S states.
    """

    rows: Array
    start: Array
    stop: Array
    reward: Array
    probability: Array
    successor: Array | None


@inline
def outcome_range(model: Model, row: int) -> range:
    return range(unsigned(model.start[row]), unsigned(model.stop[row]))


@inline
def rows_of(model: Model, state: int) -> range:
    return range(unsigned(model.rows[state]), unsigned(model.rows[state + ONE]))


@inline
def _successor(successor: Array | None, outcome: int, start: int) -> int:
    if successor is None:
        return outcome - start
    return unsigned(successor[outcome])


@inline
def successor_of(model: Model, row: int, outcome: int) -> int:
    return _successor(model.successor, outcome, unsigned(model.start[row]))


@inline
def _pair(probability: Array, successor: Array, at: int, values: Array) -> float:
    first = probability[at] * values[successor[at]]
    return first + probability[at + ONE] * values[successor[at + ONE]]


@inline
def prefetch_outcomes(
    probability: Array, successor: Array | None, outcome: int, offset: int
) -> None:
    if successor is not None:
        prefetch(probability, (outcome + offset,))
        prefetch(successor, (outcome + offset,))


@inline
def expectation(
    probability: Array, successor: Array | None, start: int, stop: int, values: Array, offset: int
) -> float:
    """Σ p(s′)·values[s′] over the outcomes start:stop, prefetching `offset` outcomes ahead."""
    total = 0.0
    if successor is None:
        for state in range(ZERO, stop - start):
            total = add_product(total, probability[start + state], values[state])
        return total
    while True:
        prefetch_outcomes(probability, successor, start, offset)
        if start + _EIGHT > stop:
            break
        for _ in range(2):
            pair = _pair(probability, successor, start, values)
            total += pair + _pair(probability, successor, start + _TWO, values)
            start += _TWO + _TWO
    while start + ONE < stop:
        total += _pair(probability, successor, start, values)
        start += _TWO
    if start < stop:
        total += probability[start] * values[successor[start]]
    return total


@inline
def backup(model: Model, row: int, values: Array, gamma: float, offset: int) -> float:
    """r + γ·Σ p(s′)·values[s′] for one row."""
    start, stop = unsigned(model.start[row]), unsigned(model.stop[row])
    return model.reward[row] + gamma * expectation(
        model.probability, model.successor, start, stop, values, offset
    )


@inline
def prefetch_offset(model: Model, row: int, later: int) -> int:
    """The `offset` that prefetches the row `later` while `row` is read, for rows that lie apart.

    The unsigned difference wraps around if `later` is stored first, and so does the sum with it.
    """
    later = min(unsigned(later), unsigned(len(model.start) - 1))
    return unsigned(model.start[later]) - unsigned(model.start[row])


@kernel
def check_rows(begin: int, end: int, model: Model) -> tuple[int, float, int, int, float]:
    """Check that the rows of the states begin:end are distributions, and gather statistics.

    Return the first invalid row or −1, the largest deviation from an exact distribution, the
    length of the longest row, the number of positive probabilities, and the largest Σp² of a row.
    """
    deviation, longest, positive, most_squares = 0.0, 0, 0, 0.0
    for row in range(unsigned(model.rows[begin]), unsigned(model.rows[end])):
        total = magnitude = squares = 0.0
        for outcome in outcome_range(model, row):
            probability = model.probability[outcome]
            total = add_product(total, probability, 1.0)
            magnitude = add_product(magnitude, abs(probability), 1.0)
            squares = add_product(squares, probability, probability)
            positive += probability > 0
        if not (abs(total - 1) <= SUM_TOLERANCE and total - magnitude >= 2 * LEAST_PROBABILITY):
            return signed(row), deviation, longest, positive, most_squares
        deviation = max(deviation, abs(total - 1) + (magnitude - total))
        most_squares = max(most_squares, squares)
        longest = max(longest, signed(model.stop[row]) - signed(model.start[row]))
    return -1, deviation, longest, positive, most_squares


@kernel
def normalise(begin: int, end: int, model: Model) -> None:
    """Set negative probabilities to 0, and scale each row of the states begin:end to sum to 1."""
    for row in range(unsigned(model.rows[begin]), unsigned(model.rows[end])):
        total = 0.0
        for outcome in outcome_range(model, row):
            total += max(model.probability[outcome], 0.0)
        for outcome in outcome_range(model, row):
            model.probability[outcome] = max(model.probability[outcome], 0.0) / total


@kernel
def average_rewards(begin: int, end: int, model: Model, outcome_rewards: Array) -> float:
    """Set `model.reward` to each row's expected reward.

    Return the largest cancellation, Σp|r| − |Σpr|, from which its rounding error is bounded.
    """
    cancelled = 0.0
    for row in range(unsigned(model.rows[begin]), unsigned(model.rows[end])):
        mean = magnitude = 0.0
        for outcome in outcome_range(model, row):
            mean += model.probability[outcome] * outcome_rewards[outcome]
            magnitude += model.probability[outcome] * abs(outcome_rewards[outcome])
        model.reward[row] = mean
        cancelled = max(cancelled, magnitude - abs(mean))
    return cancelled


@inline
def _copy_successor(source: Array | None, target: Any, outcome: int, position: int) -> None:
    if source is not None:
        target[position] = source[outcome]


@kernel
def load_policy(
    begin: int, end: int, model: Model, policy: Array, chain: Model, loaded: Array, width: int
) -> None:
    """Make `chain` the Markov chain that `policy` induces: one row of `model` per state.

    `loaded` holds the row that each state has now, so only changed states are written. With a
    `width`, outcomes are copied into zero-padded slots of that width, which sweeps read
    sequentially. With a width of 0, `chain` points into the outcomes of `model`.
    """
    for state in range(unsigned(begin), unsigned(end)):
        row = unsigned(policy[state])
        if row == loaded[state] or model.rows[state] == model.rows[state + ONE]:
            continue
        loaded[state], chain.reward[state] = row, model.reward[row]
        if width == 0:
            chain.start[state], chain.stop[state] = model.start[row], model.stop[row]
            continue
        position = chain.start[state] = state * unsigned(width)
        offset = prefetch_offset(model, row, policy[min(state + ROWS_AHEAD, unsigned(end - 1))])
        prefetch_outcomes(model.probability, model.successor, unsigned(model.start[row]), offset)
        prefetch_outcomes(model.probability, model.successor, unsigned(model.stop[row]), offset)
        for outcome in outcome_range(model, row):
            chain.probability[position] = model.probability[outcome]
            _copy_successor(model.successor, chain.successor, outcome, position)
            position += ONE
        chain.stop[state] = position
        for padding in range(position, (state + ONE) * unsigned(width)):
            chain.probability[padding] = 0.0
