from typing import Any, Generic, TypeVar

import numpy as np

from ..compiler.jit import Array

Batch = TypeVar("Batch")

IS_TERMINATED: int
IS_TRUNCATED: int
LINK_SHIFT: int

class Ring(Generic[Batch]):
    blocks: list[Array]
    autoreset: Any
    gamma: float
    def __init__(
        self,
        layout: Any,
        settings: Any,
        state: Any,
        records: Array,
        generator: np.random.BitGenerator,
        autoreset: Any,
        batch_class: type[Batch],
    ) -> None: ...
    def span(self) -> tuple[int, int]: ...
    def masses(self) -> tuple[Array, float]: ...
    def clear(self) -> None: ...
    def end_episodes(self, envs: Array) -> int: ...
    def follow(self, autoreset: Any) -> None: ...
    def write(self, *columns: Any, steps: int = ...) -> None: ...
    def write_from(self, envs: int | Array, *columns: Any) -> None: ...
    def sample(
        self,
        shape: tuple[int, ...],
        out: Batch | None,
        beta: float,
        generator: np.random.BitGenerator | None = None,
    ) -> Batch | None: ...
    def take(self, indices: Array, out: Batch | None) -> Batch | None: ...
    def take_slots(self, slots: Array, n_steps: int) -> Batch | None: ...
    def windows(self, slots: Array) -> tuple[Array, Array]: ...
    def update_priorities(self, indices: Any, priorities: Any) -> bool: ...
