"""What a replay buffer returns."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from .._utils.extras import require_extra
from .._utils.messages import brief

if TYPE_CHECKING:
    import torch

# An array, a tensor, a dict of either or None. A union would make every use need a cast.
BatchColumn: TypeAlias = Any


class Batch(NamedTuple):
    """Transitions along the first axis, as NumPy arrays or, after `to_torch`, as tensors.

    The target of a value is `rewards + discounts * value(next_obs)`.

    Attributes
    ----------
    obs : ndarray or dict of ndarray
        The observations, in the dtype in which they are stored.
    actions : ndarray
        The actions that were taken.
    rewards : ndarray of float32
        With `n_steps`, the discounted sum over the steps that the transition spans.
    next_obs : ndarray or dict of ndarray
        The observations after the last of those steps.
    terminated : ndarray of bool
        Whether that step ended in a terminal state.
    discounts : ndarray of float32, or None
        0 at termination, else `gamma ** steps`. None if the buffer has no `gamma`.
    indices : ndarray of int64
        How many transitions were added before each one.
    weights : ndarray of float32, or None
        The importance weights of a prioritized sample.

    Examples
    --------
    >>> buffer = fastrl.ReplayBuffer(10, obs_shape=(), gamma=0.5)
    >>> buffer.add(0, 0, 1.0, 4, False, False)
    >>> batch = buffer.sample(2)
    >>> batch.rewards + batch.discounts * batch.next_obs
    array([3., 3.], dtype=float32)
    """

    obs: BatchColumn
    actions: BatchColumn
    rewards: BatchColumn
    next_obs: BatchColumn
    terminated: BatchColumn
    discounts: BatchColumn
    indices: BatchColumn
    weights: BatchColumn = None

    def to_torch(self, device: torch.device | str | None = None) -> Batch:
        """Convert the batch to tensors.

        Parameters
        ----------
        device : torch.device or str, optional
            Where to move them. On the CPU they share the batch's memory.

        Returns
        -------
        Batch
            The same fields, as tensors.
        """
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
        raise ValueError(
            f"device is {brief(device)}; expected one such as 'cpu' or 'cuda'"
        ) from error


def map_arrays(function: Callable[[Any], Any], column: Any) -> Any:
    """Apply a function to a column of a batch, which is an array, a dict of arrays or None."""
    if isinstance(column, dict):
        return {key: function(part) for key, part in column.items()}
    return None if column is None else function(column)
