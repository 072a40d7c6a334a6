"""Read what a Gymnasium env returns, and name the env where it is at fault."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from .._utils import checks as check
from .._utils.messages import brief, reward_wanted
from ..kernels.compiler.jit import Array

_IMMUTABLE = int, np.generic


def copied(observation: Any) -> Any:
    """An env may write its next observation into the same array."""
    if type(observation) is np.ndarray:
        return observation.copy()
    if type(observation) is tuple:
        return tuple([part if type(part) is int else copied(part) for part in observation])
    if type(observation) is dict:
        return {key: copied(part) for key, part in observation.items()}
    return observation if isinstance(observation, _IMMUTABLE) else copy.deepcopy(observation)


def fitted(space: Any, observation: Any) -> Any:
    """A copy of one env's observation in the shape of its space, so that it is never a batch."""
    kind, shape = type(observation), space.shape
    if kind is np.ndarray and observation.shape == shape:
        return observation.copy()
    try:
        if shape is not None:
            return observation if shape == () and kind is np.int64 else _shaped(observation, shape)
        # A policy function may read other entries of a dict, or the attributes of another class.
        if isinstance(space, spaces.Tuple):
            pairs = zip(space.spaces, observation, strict=True)
            parts = tuple([x if type(x) is int else fitted(part, x) for part, x in pairs])
            if kind in (tuple, list, np.ndarray):
                return parts
        elif isinstance(space, spaces.Dict):
            named = {key: fitted(part, observation[key]) for key, part in space.items()}
            if isinstance(observation, dict):
                return observation | named
        return copied(observation)
    except (TypeError, ValueError, LookupError):
        raise ValueError(
            f"env gave the observation {brief(observation)}, which is not one element of its "
            f"observation_space, {brief(space)}"
        ) from None


def _shaped(observation: Any, shape: tuple[int, ...]) -> Any:
    """Axes of length 1 may be added or left out, and an array may come flat."""
    if (given := np.shape(observation)) == shape:
        return copied(observation)
    if len(given) > 1 and [n for n in given if n != 1] != [n for n in shape if n != 1]:
        raise ValueError(given)
    return np.array(check.numeric("observation", observation)).reshape(shape)[()]


def info_entry(info: dict[str, Any], key: str) -> Any:
    try:
        return info[key]
    except (KeyError, TypeError):
        found = f"with {brief(list(info))}" if isinstance(info, Mapping) else brief(info)
        raise ValueError(f"env gave an info {found}; expected {key!r} in it") from None


def read_flags(info: dict[str, Any], key: str) -> Array:
    """A copy of the mask in `info`, or of a vector env's masks."""
    masks = info_entry(info, key)
    if type(masks) is np.ndarray and masks.dtype.kind != "O":
        return masks.copy()
    with check.asking_for_flags():
        return np.array(check.numeric(f"valid, from info[{key!r}],", check.unwrapped(masks)))


def checked_reward(reward: Any, state: Any, action: Any) -> float:
    try:
        value = float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError):
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(
            f"env gave the reward {brief(reward)} in state {brief(state)}, action {brief(action)}; "
            f"expected {reward_wanted(value)}"
        )
    return value
