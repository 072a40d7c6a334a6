import os

import numpy as np
import pytest

from fastrl.kernels.td.values.table import TOP, Table, rank_states


def test_kernels_check_bounds_exactly_when_asked_to():
    """`make test` runs this folder with NUMBA_BOUNDSCHECK=1, on the cache of a run without it."""
    room = np.full(2, 7, np.int32)
    too_short = Table(np.eye(2), np.zeros(2, TOP), greedy_action=room[:1])
    if os.environ.get("NUMBA_BOUNDSCHECK") == "1":
        with pytest.raises(IndexError):
            rank_states(too_short)
        assert room.tolist() == [0, 7]
    else:
        rank_states(too_short)
        assert room.tolist() == [0, 1]
