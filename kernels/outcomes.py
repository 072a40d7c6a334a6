"""The one form in which every model is stored: a list of outcomes per state and action."""

import math
from typing import NamedTuple

import numpy as np

from .jit import ONE, ZERO, Array, double, inline, kernel, signed, unsigned

# Both admit float32's rounding, in a sum and in a remainder such as 1 − 0.9 − 0.1.
SUM_TOLERANCE = 1e-5
LEAST_PROBABILITY = -(2.0**-23)


class Outcomes(NamedTuple):
    """Row s·A + a has the outcomes first[row]:first[row + 1].

    A terminating outcome that lands in s′ has the successor S + s′. Values padded with S zeros
    thus give it no future without a test. Terminal states and invalid actions have no outcomes.
    """

    first: Array  # (S·A + 1,) int64
    successor: Array  # uint32
    probability: Array  # float64, positive, and normalised by row
    reward: Array  # (S, A) expected rewards: 0 in a terminal state, −inf where not valid
    terminal: Array  # (S,) bool


@inline
def _column(columns: Array | None, entry: int, row_start: int) -> int:
    if columns is not None:
        return unsigned(columns[entry])
    return entry - row_start


@kernel
def pack_rows(
    first: Array,
    columns: Array | None,
    probability: Array,
    rewards: Array | None,
    terminated: Array | None,
    live: Array,
    packed: Outcomes,
    packed_rewards: Array,
) -> tuple[int, float]:
    """Copy the `live` rows of a CSR matrix into `packed`, normalised and without their zeros.

    Dense rows need no `columns`. If `rewards` are given per entry, they go to `packed_rewards` and
    their means to `packed.reward`. Return the first row that is no distribution, or −1, and the
    most that cancels in any mean, Σp|r| − |Σpr|, which bounds its rounding error.
    """
    n_states, n_actions = packed.reward.shape
    count, cancelled = ZERO, 0.0
    packed.first[0] = 0
    for row in range(len(live)):
        if live[row]:
            start, stop = unsigned(first[row]), unsigned(first[row + 1])
            total = 0.0
            for entry in range(start, stop):
                if not probability[entry] >= LEAST_PROBABILITY:
                    return row, cancelled
                total += max(double(probability[entry]), 0.0)
            if not abs(total - 1) <= SUM_TOLERANCE:
                return row, cancelled
            mean = magnitude = 0.0
            for entry in range(start, stop):
                if probability[entry] > 0:
                    share, column = probability[entry] / total, _column(columns, entry, start)
                    ends = packed.terminal[column]
                    if terminated is not None:
                        ends |= terminated[entry]
                    packed.successor[count] = np.uint32(signed(column) + n_states * ends)
                    packed.probability[count] = share
                    if rewards is not None:
                        packed_rewards[count] = rewards[entry]
                        mean += share * rewards[entry]
                        magnitude += share * math.fabs(rewards[entry])
                    count += ONE
            if rewards is not None:
                packed.reward[row // n_actions, row % n_actions] = mean
                cancelled = max(cancelled, magnitude - abs(mean))
        packed.first[row + 1] = count
    return -1, cancelled
