"""The decorators that every kernel uses, and the types of their arguments."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from .cache import disk_cache
from .pipeline import FragmentCompiler, KernelCompiler, register

Array: TypeAlias = NDArray[Any]
Record: TypeAlias = Any  # one element of a structured array; compiled code uses attributes
Function = TypeVar("Function", bound=Callable[..., Any])

# An unsigned index spares Numba's test for negative ones. Mind that unsigned + signed is signed.
unsigned = cast(Callable[[Any], int], np.uint64)
signed = cast(Callable[[Any], int], np.int64)
double = cast(Callable[[Any], float], np.float64)  # float() would leave a float32 as it is
ZERO, ONE = unsigned(0), unsigned(1)

# Without the runtime (_nrt) nothing counts references inside a loop, and nothing can allocate.
# A helper would inherit `fastmath` from a user's function, and lose its checks for NaN.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "fastmath": False, "no_cfunc_wrapper": True}
_HELPER = {"pipeline_class": FragmentCompiler, "no_cpython_wrapper": True, **_OPTIONS}
INLINED: dict[str, Any] = {"jit_options": {"forceinline": True, **_HELPER}, "strict": False}


def kernel(function: Function) -> Function:
    """Compile an entry point on first use, cache it on disk, and run it without the GIL."""
    dispatcher = numba.njit(nogil=True, pipeline_class=KernelCompiler, **_OPTIONS)(function)
    dispatcher._cache = disk_cache(function)
    return dispatcher


def inline(function: Function) -> Function:
    """Compile a helper into each of its callers."""
    register(function, lambda *_: function, forceinline=True, **_HELPER)
    return function


def outline(function: Function) -> Function:
    """Compile a helper for a rare path on its own, so that it crowds no hot loop's registers."""
    register(function, lambda *_: function, forceinline=False, **_HELPER)
    return function


def by_class(implementations: dict[type, Any]) -> Callable[..., Any]:
    """One inlined function that picks its body by the class of its first argument.

    That is a NamedTuple's or np.ndarray, and `object` stands for any other.
    """

    def body(kind: type) -> Callable[..., Any]:
        return implementations.get(kind) or implementations[object]

    def function(*args: Any) -> Any:
        return body(type(args[0]))(*args)

    def choose(*types: Any) -> Callable[..., Any]:
        return body(getattr(types[0], "instance_class", np.ndarray))

    register(function, choose, forceinline=True, **_HELPER)
    return function
