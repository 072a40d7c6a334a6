"""The machine's memory: whether a buffer fits, and where its batches come from."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
_LARGE_BATCH = 31 * 2**20  # bytes; glibc adapts to no block above 32 MiB


class CapacityError(ValueError, MemoryError):
    """A replay buffer needs more memory than the machine has."""


def installed() -> float:
    """The bytes of memory of this machine or container; infinite where that is unknown."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CONTAINER_LIMITS:
        with suppress(ValueError, OSError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def require(capacity: int, n_bytes: int, reason: str = "") -> None:
    """Refuse what cannot fit. The system lends memory lazily, and would kill a full buffer."""
    if n_bytes > (limit := installed()):
        raise CapacityError(
            f"capacity is {capacity:,}, which needs {n_bytes / 2**30:,.1f} GiB{reason}; "
            f"this machine has {limit / 2**30:,.1f} GiB"
        )


@cache
def keep_batches_on_heap() -> None:
    """Free one large block, untouched, so that new batches need no new pages.

    glibc gives free memory back to the system once it exceeds twice the largest block freed so
    far. `obs` and `next_obs` together just do, and their page faults took longer than the copy.
    """
    with suppress(MemoryError):
        np.empty(_LARGE_BATCH, np.uint8)
