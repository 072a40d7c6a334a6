"""The machine's memory: whether a buffer fits, and where its batches come from."""

from contextlib import suppress

import numpy as np

from .._utils.memory import installed as installed

_LARGE_BATCH = 31 * 2**20  # glibc adapts to no block above 32 MiB.


class CapacityError(ValueError, MemoryError):
    """A replay buffer, or a batch, needs more memory than the machine has."""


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
