"""What compiler/jit.py promises of a helper, whoever calls it."""

import gc
import math

import numba
import pytest
from numba.core import event

from fastrl.kernels.compiler.jit import inline, outline


def test_a_callers_fastmath_leaves_a_helper_its_check_for_nan():
    @inline
    def is_finite(x):
        return math.fabs(x) < math.inf and x == x

    careless = numba.njit(fastmath=True)(lambda x: is_finite(x))
    assert [careless(x) for x in (1.0, math.nan, math.inf)] == [True, False, False]


def test_a_helper_compiles_once_for_callers_with_other_options():
    @inline
    def twice(x):
        return 2 * x

    @outline
    def apart(x):
        return twice(x)

    with event.install_recorder("numba:compile") as recorder:
        assert numba.njit(lambda x: twice(x) + apart(x))(3) == 12
    compiled = [seen.data["dispatcher"].py_func for _, seen in recorder.buffer if seen.is_start]
    assert compiled.count(twice) == 1


def test_a_failed_compilation_turns_the_collector_on_again():
    @inline
    def wrong(x):
        return x.missing

    with pytest.raises(numba.TypingError, match="missing"):
        numba.njit(lambda x: wrong(x))(1)
    assert gc.isenabled()
