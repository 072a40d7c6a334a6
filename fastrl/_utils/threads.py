"""Share a kernel's states among threads, and stay usable in a forked child.

Kernels release the GIL and run on a plain pool. Numba's own `parallel=True` kills a forked child
or aborts under two calling threads, depending on its back end.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

from ..kernels.compiler import config
from . import checks as check

Result = TypeVar("Result")

_MAX_THREADS = 1024
_count: int = config.NUMBA_NUM_THREADS


def _new_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(_MAX_THREADS, "fastrl")  # It starts threads only as needed.


_pool: ThreadPoolExecutor
_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)


def get_num_threads() -> int:
    """Return the most threads that planning and least squares use.

    Returns
    -------
    int
        What `set_num_threads` set. Before that it is ``NUMBA_NUM_THREADS``, or else the number of
        usable cores.

    Examples
    --------
    >>> fastrl.get_num_threads() >= 1
    True
    """
    return _count


def set_num_threads(count: int) -> None:
    """Limit the threads that planning and least squares use.

    Planning gives the same bits for any count.

    Parameters
    ----------
    count : int
        The most threads to use, at least 1. A count above 1,024 is taken as 1,024.

    Examples
    --------
    >>> before = fastrl.get_num_threads()
    >>> fastrl.set_num_threads(1)
    >>> fastrl.get_num_threads()
    1
    >>> fastrl.set_num_threads(before)
    """
    global _count
    _count = min(check.count("count", count, least=1), _MAX_THREADS)


def run(kernel: Callable[..., Result], bounds: Sequence[int], *args: Any) -> list[Result]:
    """Run kernel(begin, end, *args) in parallel for each pair of neighbouring `bounds`."""
    if len(bounds) == 2:
        return [kernel(*bounds, *args)]
    own, *others = pairwise(bounds)
    results = [_started(partial(kernel, *pair, *args)) for pair in others]
    return [kernel(*own, *args), *(result() for result in results)]


def _started(job: Callable[[], Result]) -> Callable[[], Result]:
    """Start a job, and return a function that waits for its result."""
    try:
        return _pool.submit(job).result
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
        return job  # Pools close when the main thread ends, but other threads may still be running.
