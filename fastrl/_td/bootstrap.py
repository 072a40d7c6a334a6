"""Compile a user's `bootstrap=` function, and report its faults."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from .._utils.messages import brief
from ..kernels.compiler import types
from ..kernels.compiler.callbacks import OK, Callback, compile_callback
from ..kernels.compiler.user_code import frozen, result_type
from ..kernels.td.bootstrap import ARGUMENTS, CALL, Bootstrap, make_callback


class CompiledBootstrap:
    """One learner's own record of calls to the function, whose code learners share."""

    def __init__(self, function: Any) -> None:
        if not callable(function):
            raise TypeError(f"bootstrap is {brief(function)}; expected a function")
        self.function = frozen("bootstrap", function)
        kind = result_type("bootstrap", self.function, types.float64[::1])
        if not isinstance(kind, types.Float | types.Integer):
            raise TypeError(f"bootstrap returns {kind}; expected one number")
        self._callback, self._errors = _callback(self.function), list[BaseException]()
        self._part = Bootstrap(np.zeros(1, CALL), np.empty(0))
        self._part.call[["errors", "code"]] = id(self._errors), self._callback.address

    def for_kernels(self, n_actions: int) -> Bootstrap:
        self._part = self._part._replace(values=np.empty(n_actions))
        return self._part

    def raise_fault(self) -> None:
        """Raise if it was the last call that made an update fail."""
        call, errors = self._part.call[0], self._errors.copy()
        result, call["result"] = float(call["result"]), 0.0
        self._errors.clear()
        if math.isfinite(result):
            return
        values = brief(self._part.values[: call["count"]].tolist())
        if call["status"] != OK:
            errors[-1].add_note(f"raised by bootstrap for the values {values}")
            raise errors[-1]
        raise FloatingPointError(f"bootstrap returned {result} for the values {values}")


@lru_cache
def _callback(function: Any) -> Callback:
    return compile_callback(make_callback(function), ARGUMENTS, builtin=False)
