"""Features that a user's function works out."""

import ctypes
import reprlib
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from .._utils import checks as check
from .._utils.checks import MAX_PAIRS
from ..kernels.compiler import is_jitted, types
from ..kernels.compiler.callbacks import compile_callback
from ..kernels.compiler.coerce import storable
from ..kernels.compiler.jit import Array
from ..kernels.compiler.user_code import result_type, with_bounds_checks
from ..kernels.features import encoder as kernels
from .base import MAX_ACTIVE, MAX_INPUTS, Features, stock_code


class FunctionFeatures(Features):
    """`function(observation)`, which returns a tuple, list or 1-D array of all the features.

    It gets an integer if `n_states` is given, and else a float64 array (n_inputs,). An `@njit`
    function runs compiled, and any other through Python. Unless `n_features` is given, one call at
    state 0, or at zeros, counts them.
    """

    dense = True

    def __init__(
        self,
        function: Callable[[Any], Any],
        *,
        n_inputs: int | None = None,
        n_states: int | None = None,
        n_features: int | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"function is {reprlib.repr(function)}; expected a callable")
        if (n_inputs is None) == (n_states is None):
            raise TypeError("a function of observations needs either n_inputs or n_states")
        self.function = function
        self.n_states = (
            None if n_states is None else check.count("n_states", n_states, 1, MAX_PAIRS)
        )
        self.n_inputs = 1 if n_inputs is None else check.count("n_inputs", n_inputs, 1, MAX_INPUTS)
        finite = n_states is not None
        compiled = _checked_copy(function, finite) if is_jitted(function) else None
        if n_features is None:
            n_features = self._count(compiled or function)
        self.n_features = self.n_active = check.count("n_features", n_features, 1, MAX_ACTIVE)

        shape = finite, self.n_inputs, self.n_features
        self._compiled = compiled and _user_code(compiled, *shape)
        sizes = {"n_states": self.n_states} if finite else {"n_inputs": self.n_inputs}
        arguments = {"function": function, **sizes, "n_features": self.n_features}
        self._define(arguments, partial(_answer, function, *shape))

    def _count(self, function: Callable[[Any], Any]) -> int:
        zeros = np.zeros(self.n_inputs)
        try:
            with np.errstate(all="ignore"):
                seen = check.read_only(zeros) if is_jitted(function) else zeros
                return len(_as_row(function(0 if self.n_states else seen)))
        except Exception as error:
            error.add_note(
                "raised by a call at zero, to count the features; "
                "FunctionFeatures(..., n_features=) does without that call"
            )
            raise

    def _code(self) -> Any:
        return self._compiled or stock_code(kernels.encode_in_python)


@lru_cache
def _checked_copy(function: Any, finite: bool) -> Any:
    copy = with_bounds_checks(function)
    argument = types.int64 if finite else types.Array(types.float64, 1, "C", readonly=True)
    kind = result_type("the features function", copy, argument)
    if not storable(kind):
        raise TypeError(
            f"the features function returns {kind}; expected a tuple or a 1-D array of numbers"
        )
    return copy


@lru_cache
def _user_code(function: Any, *shape: Any) -> Any:
    return compile_callback(
        kernels.make_callback(function, *shape), kernels.ARGUMENTS, builtin=False
    )


def _as_row(result: Any) -> Array:
    return check.column("the features function's result", result)


def _answer(
    function: Any, finite: bool, n_inputs: int, n_features: int, observation: int, values: int
) -> None:
    """What compiled code calls, with two addresses."""
    inputs = (ctypes.c_double * n_inputs).from_address(observation)
    row = _as_row(function(int(inputs[0]) if finite else np.array(inputs)))
    if len(row) != n_features:
        raise ValueError(f"the observation has {len(row)} features; expected {n_features}")
    np.asarray((ctypes.c_double * n_features).from_address(values))[:] = row
