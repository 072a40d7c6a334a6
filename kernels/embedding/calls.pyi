from typing import Any

class Labelling:
    def __init__(self, actions: Any = None, shape: Any = None) -> None: ...
    def follow(
        self,
        numbers: dict[Any, int],
        labels: list[Any] | None,
        checked: Any,
        room: int,
        blank_row: int,
    ) -> None: ...

# `act` and `observe` are left out, so that editors and type checkers show those of `Agent`.
class Calls:
    _labelling: Labelling | None
    _watched_ends: int
    _after_end: bool
    _only_whole_steps: bool
    _met_reuse: bool
    _floats_are_labels: bool
    def _attach(
        self,
        sizes: tuple[int, ...],
        core: int,
        act: int,
        observe: int,
        messages: int,
        follows: bool,
        direct: bool,
        asks: bool,
    ) -> None: ...
    def _attach_reader(self, read: int) -> None: ...
    def _lend(self) -> object: ...
    def _require_own(self) -> None: ...
    def _detach(self) -> None: ...
    def _struct_address(self) -> int: ...
    def _act_encoded(self, state: Any, greedy: bool, valid: Any, env_index: Any) -> Any: ...
    def _observe_encoded(self, rows: tuple[Any, ...], learns: bool = True) -> None: ...
    def _end(self, env_index: int) -> int: ...
