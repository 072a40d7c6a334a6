import os

import numpy as np
import pytest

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
