from typing import Any

from numpy.typing import ArrayLike

class Calls:
    def act(
        self,
        state: Any,
        *,
        greedy: bool = False,
        valid: ArrayLike | None = None,
        env_index: ArrayLike | None = None,
    ) -> Any: ...
    def observe(
        self,
        state: Any,
        action: Any,
        reward: ArrayLike,
        next_state: Any,
        terminated: ArrayLike,
        truncated: ArrayLike = False,
        *,
        next_valid: ArrayLike | None = None,
        duration: ArrayLike = 1.0,
        env_index: ArrayLike | None = None,
    ) -> None: ...
    def _attach(
        self,
        sizes: tuple[int, ...],
        core: int,
        act: int,
        observe: int,
        messages: int,
        links: bool,
        direct: bool,
    ) -> None: ...
    def _lend(self) -> object: ...
    def _detach(self) -> None: ...
    def _struct_address(self) -> int: ...
    def _act(self, *given: Any) -> Any: ...
    def _observe(self, *given: Any) -> None: ...
    def _check_rows(self, cleaned: tuple[Any, ...], single: bool) -> None: ...
    def _end(self, env_index: int) -> int: ...
