"""Make a fork wait for another thread's compilation, whose locks the child could never take."""

import os

from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock

if hasattr(os, "register_at_fork"):
    for _lock in ffi.lib._lock._lock, global_compiler_lock._lock:  # A fork takes the last first.
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )
