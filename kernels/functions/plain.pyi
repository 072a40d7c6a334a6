from collections.abc import Callable, Iterable
from typing import Any

OK: int
FINISHED: int
NO_ACTION: int
ENDLESS: int
MALFORMED: int
OUTSIDE: int

class Recorder:
    state: Any
    action: Any
    outcome: Any
    is_listing: bool
    row_states: list[Any]
    row_actions: list[Any]
    counts: list[int]
    def __init__(
        self,
        outcomes: Callable[[Any, Any], Any],
        actions: list[Any] | Callable[[Any], Any],
        states: Iterable[Any],
        position: Callable[[Any], int] | None,
        plain: Callable[[Any], Any],
        arrays: tuple[Any, ...],
        fill: int,
        longest: int,
    ) -> None: ...
    def record(self, most_rows: int) -> int: ...
