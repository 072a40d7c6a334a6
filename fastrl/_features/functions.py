"""Features that a user's function computes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._io.fields import External, Fields
from .._utils import checks as check
from .._utils.messages import brief
from ..kernels.compiler import is_jitted, types
from ..kernels.compiler.callbacks import Callback, compile_callback
from ..kernels.compiler.coerce import storable
from ..kernels.compiler.jit import Array
from ..kernels.compiler.user_code import frozen, result_type
from ..kernels.features import encoder as kernels
from .base import MAX_ACTIVE, MAX_INPUTS, Features


class FunctionFeatures(Features):
    """Features that your own function computes.

    Give either `n_inputs` or `n_states`. A file cannot hold the function, so `fastrl.load` takes
    it again as ``features=``.

    Parameters
    ----------
    function : callable
        Takes one observation, and returns a tuple, list or 1-D array of all its features. An
        ``@njit`` function runs compiled, with its indices checked, and must not write to its
        argument. It keeps the values that its global and closure variables have now. Any other
        function is called through Python.
    n_inputs : int, optional
        The function takes a float64 array of this length.
    n_states : int, optional
        The function takes a state index below this number.
    n_features : int, optional
        The number of features. By default, one call at state 0 or at zeros counts them.

    Examples
    --------
    >>> features = fastrl.FunctionFeatures(lambda x: (1, x[0], x[0] * x[1]), n_inputs=2)
    >>> features([2, 3])
    array([1., 2., 6.])
    """

    dense = True
    function: Callable[[Any], ArrayLike]

    def __init__(
        self,
        function: Callable[[Any], ArrayLike],
        *,
        n_inputs: int | None = None,
        n_states: int | None = None,
        n_features: int | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"function is {brief(function)}; expected a callable")
        if (n_inputs is None) == (n_states is None):
            raise TypeError("a function of observations needs either n_inputs or n_states")
        self.function = function
        finite = n_states is not None
        self.n_states = check.count("n_states", n_states, 1, check.MAX_PAIRS) if finite else None
        self.n_inputs = 1 if n_inputs is None else check.count("n_inputs", n_inputs, 1, MAX_INPUTS)
        compiled = _checked_copy(function, finite) if is_jitted(function) else None
        function = compiled or function
        if n_features is None:
            n_features = self._count(function)
        self.n_features = self.n_active = check.count("n_features", n_features, 1, MAX_ACTIVE)

        shape = finite, self.n_inputs, self.n_features
        code = _user_code(compiled, *shape) if compiled else kernels.encode_in_python
        sizes = {"n_states": self.n_states} if finite else {"n_inputs": self.n_inputs}
        arguments = {"features": External(function), **sizes, "n_features": self.n_features}
        self._define(arguments, code, partial(_write_features, function, *shape))

    @classmethod
    def _from_fields(cls, fields: Fields) -> Self:
        given = fields.given("features")
        if isinstance(given, FunctionFeatures):
            given = given._arguments["features"].value
        names = "n_inputs", "n_states", "n_features"
        sizes = {name: fields[name] for name in names if name in fields}
        return cls(given, **sizes)

    def _count(self, function: Callable[[Any], Any]) -> int:
        zeros = np.zeros(self.n_inputs)
        try:
            with np.errstate(all="ignore"):
                observation = check.read_only(zeros) if is_jitted(function) else zeros
                return len(_as_row(function(0 if self.n_states else observation)))
        except Exception as error:
            error.add_note(
                "raised by a call at zero, to count the features; "
                "FunctionFeatures(..., n_features=) skips that call"
            )
            raise


def _checked_copy(function: Any, finite: bool) -> Any:
    copy = frozen("the features function", function)
    argument = types.int64 if finite else types.Array(types.float64, 1, "C", readonly=True)
    kind = result_type("the features function", copy, argument)
    if not storable(kind):
        raise TypeError(
            f"the features function returns {kind}; expected a tuple or a 1-D array of numbers"
        )
    return copy


@lru_cache
def _user_code(function: Any, *shape: Any) -> Callback:
    body = kernels.make_callback(function, *shape)
    return compile_callback(body, kernels.ARGUMENTS, builtin=False)


def _as_row(result: Any) -> Array:
    return check.column("the features function's result", result)


def _write_features(
    function: Any, finite: bool, n_inputs: int, n_features: int, observation: int, values: int
) -> None:
    """Called from compiled code, with the addresses of the observation and of the result."""
    inputs = (ctypes.c_double * n_inputs).from_address(observation)
    row = _as_row(function(int(inputs[0]) if finite else np.array(inputs)))
    if len(row) != n_features:
        raise ValueError(f"the observation has {len(row)} features; expected {n_features}")
    np.asarray((ctypes.c_double * n_features).from_address(values))[:] = row
