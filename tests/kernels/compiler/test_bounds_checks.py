import os

import numba
import numpy as np
import pytest

import fastrl
from fastrl.kernels.td.values.table import TOP_TWO, Table, cache_greedy_actions


def test_kernels_check_bounds_exactly_when_asked_to():
    """`make test` runs this folder with NUMBA_BOUNDSCHECK=1, on the cache of a run without it."""
    room = np.full(2, 7, np.int32)
    too_short = Table(np.eye(2), np.zeros(2, TOP_TWO), greedy_action=room[:1])
    if os.environ.get("NUMBA_BOUNDSCHECK") == "1":
        with pytest.raises(IndexError):
            cache_greedy_actions(too_short)
        assert room.tolist() == [0, 7]
    else:
        cache_greedy_actions(too_short)
        assert room.tolist() == [0, 1]


@pytest.mark.parametrize("store", [True, False])
def test_a_models_function_runs_under_bounds_checks(store):
    """Users turn the checks on to debug their function, so ours must not trip them."""

    @numba.njit
    def outcomes(state, step):
        yield 1.0, min(state + step, 3), -1.0, state + step >= 3

    @numba.njit
    def steps(state):
        yield 1
        yield 2

    states = {"start": 0} if store else {"shape": 3}
    mdp = fastrl.MDP.from_function(outcomes, actions=steps, store=store, **states)
    assert fastrl.solve(mdp, gamma=0.5).value(0) == pytest.approx(-1.5)
