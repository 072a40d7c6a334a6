"""Errors for a release of Numba whose private parts no longer work as fastrl expects."""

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


@contextmanager
def private_api(problem: str) -> Iterator[None]:
    """Explain the error from a private name that has gone, or that takes other arguments."""
    try:
        yield
    except (AttributeError, ImportError, KeyError, TypeError) as error:
        raise _unsupported(f"{problem} ({error})") from error
