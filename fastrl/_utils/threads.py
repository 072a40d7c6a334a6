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

import numba
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock

from . import checks as check

Result = TypeVar("Result")

_MOST_THREADS = 1024
_count: int = numba.config.NUMBA_NUM_THREADS


def _new_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(_MOST_THREADS, "fastrl")  # it starts threads only as needed


_pool: ThreadPoolExecutor
_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)
    # A fork waits for another thread's compilation, whose locks the child could never take.
    for _lock in ffi.lib._lock._lock, global_compiler_lock._lock:  # taken in reverse order
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )


def get_num_threads() -> int:
    """The most threads that planning uses: NUMBA_NUM_THREADS, or else one per usable core."""
    return _count


def set_num_threads(count: int) -> None:
    """Limit the threads that planning uses. Results are the same, bit for bit, for any count."""
    global _count
    _count = min(check.count("count", count, least=1), _MOST_THREADS)


def run(kernel: Callable[..., Result], bounds: Sequence[int], *args: Any) -> list[Result]:
    """kernel(begin, end, *args) for each stretch between `bounds`, side by side."""
    if len(bounds) == 2:
        return [kernel(*bounds, *args)]
    own, *others = pairwise(bounds)
    results = [_started(partial(kernel, *stretch, *args)) for stretch in others]
    return [kernel(*own, *args), *(result() for result in results)]


def _started(job: Callable[[], Result]) -> Callable[[], Result]:
    """A function that waits for the job's result."""
    try:
        return _pool.submit(job).result
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
        return job  # pools close when the main thread ends, but other threads may run on
