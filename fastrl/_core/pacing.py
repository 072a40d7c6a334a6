"""Size the slices of a run, so that Ctrl-C and progress are served often whatever a step costs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from .env_spec import EnvSpec

SLICE_SECONDS = 0.05  # for a loop in Python, which reads the clock as it goes
_COMPILED_SECONDS = 0.02
_LARGEST = 2**19  # These steps take 3 ms in the cache, and 0.1 s if each one misses it.


class Pace:
    def __init__(self) -> None:
        self._steps = 16

    @contextmanager
    def slice(self, wanted: int, simulated: EnvSpec | None = None) -> Iterator[int]:
        """The steps to take now. Only a table in a `simulated` model has a known cost."""
        if simulated is not None and simulated.features is None:
            yield min(wanted, max(1, _LARGEST // (1 + simulated.n_actions // 64)))
            return
        began = time.perf_counter()
        yield min(wanted, self._steps)
        if wanted >= self._steps:
            growth = min(32, _COMPILED_SECONDS / max(time.perf_counter() - began, 1e-6))
            self._steps = min(max(1, int(self._steps * growth)), _LARGEST)
