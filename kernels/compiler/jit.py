"""The decorators that every kernel uses, and the types of their arguments."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from .cache import cache_on_disk
from .pipeline import FragmentCompiler, KernelCompiler, register
from .support import require_jit

Array: TypeAlias = NDArray[Any]
Record: TypeAlias = Any  # one element of a structured array; compiled code uses attributes
Function = TypeVar("Function", bound=Callable[..., Any])

# Numba tests a signed index for being negative. Note that unsigned + signed is signed.
unsigned = cast(Callable[[Any], int], np.uint64)
signed = cast(Callable[[Any], int], np.int64)
double = cast(Callable[[Any], float], np.float64)  # float() would leave a float32 as it is.
ZERO, ONE = unsigned(0), unsigned(1)

# Without Numba's runtime (_nrt), a loop counts no references and cannot allocate.
# Unless `fastmath` is set, a helper inherits it from a user's function and loses its NaN checks.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "fastmath": False, "no_cfunc_wrapper": True}
_HELPER = {"pipeline_class": FragmentCompiler, "no_cpython_wrapper": True, **_OPTIONS}
INLINED: dict[str, Any] = {"jit_options": {"forceinline": True, **_HELPER}, "strict": False}


def kernel(function: Function) -> Function:
    """Compile an entry point on first use, cache it on disk, and run it without the GIL."""
    if numba.config.DISABLE_JIT:  # The import succeeds, for the parts that need no kernel.
        return cast(Function, wraps(function)(lambda *_, **__: require_jit()))
    dispatcher = numba.njit(nogil=True, pipeline_class=KernelCompiler, **_OPTIONS)(function)
    cache_on_disk(dispatcher, function)
    return dispatcher


def inline(function: Function) -> Function:
    """Compile a helper into each of its callers."""
    register(function, lambda *_: function, forceinline=True, **_HELPER)
    return function


def outline(function: Function) -> Function:
    """Compile a helper for a rare path without inlining, to leave the hot loop its registers."""
    register(function, lambda *_: function, forceinline=False, **_HELPER)
    return function


def by_class(implementations: dict[type, Any]) -> Callable[..., Any]:
    """One inlined function that picks its body by the class of its first argument.

    The keys are NamedTuple classes, np.ndarray or NoneType, and `object` gives the default.
    """

    def body(kind: type) -> Callable[..., Any]:
        return implementations.get(kind) or implementations[object]

    def function(*args: Any) -> Any:
        return body(type(args[0]))(*args)

    def choose(*types: Any) -> Callable[..., Any]:
        plain = type(None) if isinstance(types[0], numba.types.NoneType) else np.ndarray
        return body(getattr(types[0], "instance_class", plain))

    register(function, choose, forceinline=True, **_HELPER)
    return function
