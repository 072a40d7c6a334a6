from typing import Any, Generic, TypeVar

import numpy as np

from ..compiler.jit import Array

Batch = TypeVar("Batch")

IS_TERMINATED: int
IS_TRUNCATED: int
LINK_SHIFT: int
UNDECLARED: int
NEXT_STEP: int
SAME_STEP: int
DISABLED: int
STORED_RESET: int
LOST_FINAL_OBS: int
REUSED_ARRAY: int

class Ring(Generic[Batch]):
    blocks: list[Array]
    fault: int
    gamma: float
    def __init__(
        self,
        layout: Any,
        batch_class: type[Batch],
        generator: np.random.BitGenerator,
        records: Array,
        latest: Array,
        blocks: list[Array],
        count: int,
        oldest: int,
        n_steps: int,
        gamma: float | None,
        autoreset: int,
    ) -> None: ...
    def prioritize(self, exponent: float, masses: Array, highest: float) -> None: ...
    def span(self) -> tuple[int, int]: ...
    def masses(self) -> tuple[Array, float]: ...
    def clear(self) -> None: ...
    def end_episodes(self, first: int = ..., stop: int = ...) -> None: ...
    def write(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        steps: int = ...,
    ) -> int: ...
    def write_from(
        self,
        envs: int | Array,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
    ) -> int: ...
    def sample(
        self, shape: tuple[int, ...], out: Batch | None, beta: float = ...
    ) -> Batch | None: ...
    def take(self, indices: Array, out: Batch | None) -> Batch | None: ...
    def take_slots(self, slots: Array, n_steps: int) -> Batch | None: ...
    def windows(self, slots: Array) -> tuple[Array, Array]: ...
    def update_priorities(self, indices: Any, priorities: Any) -> bool: ...
