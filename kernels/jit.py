"""The decorators that every kernel uses, and the types of their arguments."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.core.ccallback import CFunc
from numpy.typing import NDArray

from .cache import disk_cache
from .fragments import FragmentCompiler

Array: TypeAlias = NDArray[Any]
Record: TypeAlias = Any  # one element of a structured array; compiled code uses attributes
Function = TypeVar("Function", bound=Callable[..., Any])

# An unsigned index spares Numba's test for negative ones. Mind that unsigned + signed is signed.
unsigned = cast(Callable[[Any], int], np.uint64)
signed = cast(Callable[[Any], int], np.int64)
double = cast(Callable[[Any], float], np.float64)  # float() would leave a float32 as it is
ZERO, ONE = unsigned(0), unsigned(1)

# Without the runtime (_nrt) nothing counts references inside a loop, and nothing can allocate.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
HELPER = {"pipeline_class": FragmentCompiler, **_OPTIONS}


def kernel(function: Function) -> Function:
    """Compile an entry point on first use, cache it on disk, and run it without the GIL."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = disk_cache(function)
    return dispatcher


class Callback:
    """A function with C's calling convention. It must not raise: nobody could catch it."""

    def __init__(self, function: Callable[..., Any], signature: Any) -> None:
        self._function, self._signature = function, signature

    @cached_property
    def _compiled(self) -> Any:
        signature = self._signature.args, self._signature.return_type
        compiled: Any = CFunc(self._function, signature, {}, {"nopython": True, **_OPTIONS})
        compiled._cache = disk_cache(self._function)
        compiled.compile()
        return compiled

    @property
    def address(self) -> int:
        """Where the code stands in this process. The first use compiles it or loads it."""
        return self._compiled.address


def callback(signature: Any) -> Callable[[Callable[..., Any]], Callback]:
    """Make a `Callback` of a signature such as `types.int32(types.voidptr, types.int64)`."""
    return lambda function: Callback(function, signature)


def inline(function: Function) -> Function:
    """Compile a helper into each of its callers."""
    return numba.extending.register_jitable(forceinline=True, **HELPER)(function)


def outline(function: Function) -> Function:
    """Compile a helper for a rare path on its own, so that it crowds no hot loop's registers."""
    return numba.extending.register_jitable(forceinline=False, **HELPER)(function)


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

    numba.extending.overload(function, {"forceinline": True, **HELPER}, strict=False)(choose)
    return function
