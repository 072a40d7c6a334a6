import math

import numba
import numpy as np
import pytest

from fastrl.kernels.numerics.schedules import EXPONENTIAL, SCHEDULE, is_surely_below


@numba.njit
def surely_below(schedule, step, level):
    return is_surely_below(schedule[0], step, level)


@pytest.mark.parametrize(("start", "rate"), [(1.0, -4e-6), (0.3, -0.01), (1e-3, 1e-4)])
def test_the_bound_on_an_exponential_schedule_holds_and_is_close_at_first(start, rate):
    until = int(6 / abs(rate))
    schedule = np.array([(EXPONENTIAL, until, start, rate, 0.5)], SCHEDULE)
    for step in range(0, until, until // 500):
        value = start * math.exp(rate * step)
        assert not surely_below(schedule, step, value)
        assert surely_below(schedule, step, 1.05 * value) or abs(rate * step) > 0.5
    assert not surely_below(schedule, until, 0.4)
