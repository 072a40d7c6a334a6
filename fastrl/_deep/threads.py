"""Keep torch's threads out of work that they would slow down or hang."""

import os
from functools import partial

import torch

if hasattr(os, "register_at_fork"):
    # OpenMP's threads do not survive a fork, and the child would wait for them for ever.
    os.register_at_fork(after_in_child=partial(torch.set_num_threads, 1))


class OneThread:
    """A block whose torch operations stay on the calling thread.

    MKL shares out even a 32 × 5 × 64 product. That is slower on an idle machine, and on a busy one
    each product waits until all threads have had a core.
    """

    def __enter__(self) -> None:
        self._before = torch.get_num_threads()
        if self._before > 1:
            torch.set_num_threads(1)

    def __exit__(self, *error: object) -> None:
        if self._before > 1:
            torch.set_num_threads(self._before)
