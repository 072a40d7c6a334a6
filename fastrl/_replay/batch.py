"""What a replay buffer returns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._utils.extras import require_extra


class Batch(NamedTuple):
    """Transitions along the first axis, as NumPy arrays or, after `to_torch`, as tensors.

    The target of a value is `rewards + discounts * value(next_obs)`.
    """

    obs: Any  # an array, or a dict of arrays
    actions: Any
    rewards: Any  # float32; with n_steps, the discounted sum over the window
    next_obs: Any
    terminated: Any  # bool
    discounts: Any  # float32: 0 at termination, else gamma ** steps; None without gamma
    indices: Any  # int64: how many transitions were added before this one
    weights: Any = None  # float32 importance weights, from a prioritized buffer

    def to_torch(self, device: Any = None) -> "Batch":
        """The batch as tensors. On the CPU they share its memory."""
        torch = require_extra("torch", "to_torch", extra="torch")
        place = None if device is None else torch_device(torch.device, device)

        def convert(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                value = torch.from_numpy(value)
            return value if place is None else value.to(place)

        return Batch._make(map_arrays(convert, column) for column in self)


def torch_device(resolve: Callable[[Any], Any], device: Any) -> Any:
    try:
        return resolve(device)
    except (RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"device is {device!r}; expected one such as 'cpu' or 'cuda'") from error


def map_arrays(function: Callable[[Any], Any], column: Any) -> Any:
    """Apply a function to a column of a batch, which is an array, a dict of arrays or None."""
    if isinstance(column, dict):
        return {key: function(part) for key, part in column.items()}
    return None if column is None else function(column)
