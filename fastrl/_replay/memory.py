"""The machine's memory: whether a buffer fits, and where its batches come from."""

import math
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
_LARGE_BATCH = 31 * 2**20  # glibc adapts to no block above 32 MiB.


class CapacityError(ValueError, MemoryError):
    """A replay buffer, or a batch, needs more memory than the machine has."""


def installed() -> float:
    """The bytes of memory of this machine or container; infinite where that is unknown."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CONTAINER_LIMITS:
        with suppress(ValueError, OSError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def require(subject: str, n_bytes: float, reason: str = "") -> None:
    """Refuse what cannot fit. The OS allocates lazily, and would kill the process as it fills."""
    if n_bytes > (limit := installed()):
        raise CapacityError(
            f"{subject} {n_bytes / 2**30:,.1f} GiB{reason}; "
            f"this machine has {limit / 2**30:,.1f} GiB"
        )


def keep_on_heap(n_bytes: float) -> None:
    """Free an untouched block as large as two batches, so that later ones need no new pages.

    glibc gives free memory back to the system once it exceeds twice the largest block freed so
    far. `obs` and `next_obs` together just do, and their page faults took longer than the copy.
    """
    with suppress(MemoryError):
        np.empty(int(min(2 * n_bytes, _LARGE_BATCH)), np.uint8)
