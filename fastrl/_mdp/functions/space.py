"""Which states a model has: all those of a shape, or those that its start states can reach."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..._utils import checks as check
from ..._utils.memory import installed
from ..._utils.messages import brief
from ...kernels.compiler.jit import Array
from ...kernels.dp.model import SUM_TOLERANCE
from ..by_label import is_pandas
from ..labels import Labels, Numbers, Shaped, plain
from . import faults

_MAX_STATES = {False: 1_000_000, True: 10_000_000}  # for a plain and for a compiled function
_UNASKED_OUTCOMES = 40_000_000  # About a gigabyte, for a state space that may never close.
_BYTES_PER_OUTCOME = 40  # at the peak, while an array grows


def hashable(name: str, label: Any) -> Any:
    try:
        hash(label)
    except TypeError:
        raise TypeError(
            f"{name} is {brief(label)}; expected a hashable value, such as a tuple"
        ) from None
    return plain(label)


def named_class(label: Any) -> Any:
    """The class of a named tuple, or None for anything else."""
    return type(label) if isinstance(label, tuple) and hasattr(label, "_fields") else None


class Space:
    """The checked arguments that say which states there are, and how much may be stored.

    Attributes
    ----------
    shape
        As it was given: None, an integer for states that are integers, or a tuple.
    sizes
        `shape` as a tuple, which is empty for None.
    starts
        The probability of each start state. It is empty if every state is as likely.
    tolerance
        How far from 1 a pair's probabilities may sum.
    """

    def __init__(
        self, start: Any, shape: Any, max_states: Any, normalize: Any, compiled: bool
    ) -> None:
        if start is None and shape is None:
            raise TypeError("expected start=, to find the states that it can reach, or shape=")
        self.tolerance = (
            np.finfo(float).max if check.switch("normalize", normalize) else SUM_TOLERANCE
        )
        self.shape = None if shape is None else _checked_shape(shape)
        self.sizes = (self.shape,) if isinstance(self.shape, int) else self.shape or ()
        self.max_outcomes = int(min(installed() / _BYTES_PER_OUTCOME, 2**32 - 1))
        if max_states is not None:
            self.max_states = check.count("max_states", max_states, 1)
        elif shape is None:
            self.max_states = _MAX_STATES[compiled]
            self.max_outcomes = min(self.max_outcomes, _UNASKED_OUTCOMES)
        else:
            self.max_states = check.MAX_PAIRS
        if shape is not None and self.size > (most := min(self.max_states, check.MAX_PAIRS)):
            raise ValueError(f"shape is {brief(shape)}; expected at most {most:,} states in all")
        self.starts = {} if start is None else self._checked_starts(start)

    @property
    def size(self) -> int:
        """The number of states of the shape."""
        return math.prod(self.sizes)

    @property
    def named(self) -> Any:
        """The class in which the functions get the states of the shape, if `start` has one."""
        return named_class(next(iter(self.starts), None))

    def labels(self) -> Labels:
        """The states of the shape."""
        is_flat = isinstance(self.shape, int)
        return Numbers(self.size) if is_flat else Shaped(self.sizes, self.named)

    def position(self, state: Any) -> int:
        """A state's number in the shape, or −1 if it is outside."""
        parts, position = (state,) if isinstance(self.shape, int) else state, 0
        if not isinstance(parts, tuple) or len(parts) != len(self.sizes):
            return -1
        for part, size in zip(parts, self.sizes, strict=True):
            if not (isinstance(part, int | float) and 0 <= part < size and part == int(part)):
                return -1
            position = position * size + int(part)
        return position

    def start(self, n_states: int) -> Array | None:
        """The start distribution. Without a shape, the start states come first."""
        if not self.starts:
            return None
        numbers = map(self.position, self.starts) if self.sizes else range(len(self.starts))
        distribution = np.zeros(n_states)
        distribution[list(numbers)] = list(self.starts.values())
        return distribution / distribution.sum()

    def require_room(
        self, n_states: int, n_outcomes: int, label: Callable[[int], Any], label_bytes: int = 0
    ) -> None:
        """Stop an exploration that has outgrown its limits.

        The labels may take as much memory as the stored outcomes. That stops states which grow
        themselves, as a history does, and would fill the memory long before `max_states`.
        """
        most_bytes = self.max_outcomes * _BYTES_PER_OUTCOME // 2
        is_small = n_outcomes <= self.max_outcomes and label_bytes <= most_bytes
        if n_states <= self.max_states and is_small:
            return
        limit = f"more than the {self.max_outcomes:,} outcomes that may be stored"
        if self.sizes:
            raise faults.TooLargeError(
                f"the model has {limit}; use an @njit function with store=False"
            )
        if n_states > self.max_states:
            limit = f"are more than max_states={self.max_states:,}"
        elif label_bytes > most_bytes:
            limit = f"take more than {most_bytes // 10**6:,} MB"
        else:
            limit = f"have {limit}"
        latest = [label(number) for number in range(max(n_states - 3, 0), n_states)]
        raise faults.never_closes(limit, latest)

    def _checked_starts(self, start: Any) -> dict[Any, float]:
        if not (isinstance(start, Mapping) or is_pandas(start)):
            start = {hashable("start", start): 1.0}
        starts = {plain(s): check.fraction(f"start[{brief(s)}]", p) for s, p in start.items()}
        if not (total := sum(starts.values())) or abs(total - 1) > self.tolerance:
            raise ValueError(f"start has probabilities that sum to {total:.7g}; expected 1")
        for state in starts if self.sizes else ():
            if self.position(state) < 0:
                raise ValueError(
                    f"start has the state {brief(state)}; expected one within shape={self.shape}"
                )
        return starts


def _checked_shape(shape: Any) -> int | tuple[int, ...]:
    if check.is_lone(shape) or isinstance(shape, str | bytes):
        return check.count("shape", shape, 1)
    if not 0 < len(shape) <= 64:
        raise ValueError(f"shape is {brief(shape)}; expected 1 to 64 sizes")
    return tuple(check.count(f"shape[{k}]", size, 1) for k, size in enumerate(shape))
