"""Refuse a buffer that cannot fit. The system lends memory lazily, and would kill it when full."""

import math
import os
from contextlib import suppress
from pathlib import Path

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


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
    if n_bytes > (limit := installed()):
        raise CapacityError(
            f"capacity is {capacity:,}, which needs {n_bytes / 2**30:,.1f} GiB{reason}; "
            f"this machine has {limit / 2**30:,.1f} GiB"
        )
