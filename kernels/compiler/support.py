"""Errors for a Numba that is switched off, or whose private parts work in another way."""

from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite
import numba

SUPPORTED = "numba>=0.63,<0.69"  # as in pyproject.toml


def _unsupported(problem: str) -> RuntimeError:
    return RuntimeError(
        f"fastrl does not work with Numba {numba.__version__} and llvmlite {llvmlite.__version__}: "
        f"{problem}. Install a supported release with: pip install '{SUPPORTED}'"
    )


def require(working: object, problem: str) -> None:
    """Raise an error that describes the problem, unless a hook into Numba has taken effect."""
    if not working:
        raise _unsupported(problem)


def require_jit() -> None:
    """Kernels are built from LLVM's own operations, so Python cannot run them."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError(
            "fastrl needs Numba's compiler, which NUMBA_DISABLE_JIT turns off; unset it. To debug "
            "an @njit function of your own, call its py_func"
        )


@contextmanager
def private_api(problem: str) -> Iterator[None]:
    """Explain the error from a private name that has gone, or that takes other arguments."""
    try:
        yield
    except (AttributeError, ImportError, KeyError, TypeError) as error:
        raise _unsupported(f"{problem} ({error})") from error
