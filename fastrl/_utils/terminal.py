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


class _Deferral:
    """A handler of Ctrl-C, and a block until whose end it holds the first one back."""

    def __init__(self, handler: Any, also_at_once: bool) -> None:
        self._handler, self._also_at_once = handler, also_at_once
        self._held: list[FrameType | None] | None = None

    def handle(self, number: int, frame: FrameType | None) -> None:
        if (held := self._held) is not None:
            held.append(frame)
        if held is None or self._also_at_once or len(held) > 1:
            self._handler(number, frame)

    def __enter__(self) -> None:
        self._held = []

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        held, self._held = self._held, None
        if held and not (kind and issubclass(kind, KeyboardInterrupt)):
            self._handler(signal.SIGINT, held.pop())


@contextmanager
def deferrable_interrupt(also_at_once: bool = False) -> Iterator[AbstractContextManager[None]]:
    """Lend a block that delays a Ctrl-C until it ends. A second one acts at once, in case it hangs.

    The block can be entered many times, and that takes no system call.
    """
    handler = signal.getsignal(signal.SIGINT)
    deferral = _Deferral(handler, also_at_once)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield deferral
        return
    try:
        signal.signal(signal.SIGINT, deferral.handle)
        yield deferral
    finally:
        if signal.getsignal(signal.SIGINT) == deferral.handle:  # The block may have set its own.
            signal.signal(signal.SIGINT, handler)


@contextmanager
def insistent_interrupt() -> Iterator[None]:
    """Raise a Ctrl-C again if the block discarded it, as LLVM's callbacks do during compiling."""
    with deferrable_interrupt(also_at_once=True) as insistent, insistent:
        yield
