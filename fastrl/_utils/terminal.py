"""A progress bar and the handling of Ctrl-C, for long computations."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import Any

from . import checks as check

_QUIET_SECONDS = 0.5


class Progress:
    """A bar on standard error. With `show=None` it appears only on a terminal, in a long run."""

    def __init__(self, show: bool | None, total: int | None, unit: str) -> None:
        if show is None:
            show, wait = sys.stderr is not None and sys.stderr.isatty(), _QUIET_SECONDS
        else:
            show, wait = check.switch("progress", show), 0.0
        self._due = time.monotonic() + wait if show else None
        self._total, self._unit = total, unit
        self._bar: Any = None
        self.update(0)

    def update(self, done: int, note: Callable[[], str] = str) -> None:
        if self._due is None or time.monotonic() < self._due:
            return
        if self._bar is None:
            from tqdm import tqdm  # This takes 70 ms, so short runs skip it.

            large = (self._total or 0) >= 10_000
            self._bar = tqdm(total=self._total, initial=done, unit=self._unit, unit_scale=large)
        self._bar.set_postfix_str(note(), refresh=False)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def deferred_interrupt() -> AbstractContextManager[None]:
    """Delay a Ctrl-C until the block ends. A second one acts at once, in case it hangs."""
    return _interrupt_at_end(also_at_once=False)


def insistent_interrupt() -> AbstractContextManager[None]:
    """Raise a Ctrl-C again if the block discarded it, as LLVM's callbacks do during compiling."""
    return _interrupt_at_end(also_at_once=True)


@contextmanager
def _interrupt_at_end(also_at_once: bool) -> Iterator[None]:
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[FrameType | None] = []

    def hold(number: int, frame: FrameType | None) -> None:
        held.append(frame)
        if also_at_once or len(held) > 1:
            handler(number, frame)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    except KeyboardInterrupt:
        held.clear()
        raise
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(signal.SIGINT, held.pop())
