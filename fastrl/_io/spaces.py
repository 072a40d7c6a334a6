"""Gymnasium's spaces as plain fields."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from .._utils import checks as check
from .._utils.messages import brief
from .fields import Fields

_MOST_BITS = 2**24  # No array in the file vouches for this size.


def described(space: Any) -> dict[str, Any] | None:
    """None for a space of another type, or one that holds such a space."""
    match space:
        case spaces.Discrete():
            return {"type": "Discrete", "n": space.n, "start": space.start}
        case spaces.Box():
            return {"type": "Box", "low": space.low, "high": space.high}
        case spaces.MultiDiscrete():
            return {"type": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": space.n}
        case spaces.Tuple():
            parts = list(map(described, space))
            return {"type": "Tuple", "parts": parts} if all(parts) else None
        case spaces.Dict():
            parts = list(map(described, space.values()))
            return {"type": "Dict", "parts": parts, "keys": list(space)} if all(parts) else None
    return None


def saved_space(fields: Fields, name: str) -> Any:
    """The space that a field holds or describes, or None."""
    if (space := fields.held(name)) is not None:
        return space
    return rebuilt(fields[name]) if name in fields else None


def rebuilt(saved: dict[str, Any]) -> Any:
    match saved["type"]:
        case "Discrete":
            return spaces.Discrete(saved["n"], start=saved["start"])
        case "Box":
            low, high = np.asarray(saved["low"]), np.asarray(saved["high"])
            if low.dtype != high.dtype:
                raise ValueError(f"a Box has bounds of {low.dtype} and of {high.dtype}")
            return spaces.Box(low, high, dtype=low.dtype.type)
        case "MultiDiscrete":
            sizes = np.asarray(saved["nvec"])
            return spaces.MultiDiscrete(sizes, sizes.dtype.type, start=saved["start"])
        case "MultiBinary":
            space = spaces.MultiBinary(saved["n"])
            check.count("the size of a MultiBinary", math.prod(space.shape), most=_MOST_BITS)
            return space
        case "Tuple":
            return spaces.Tuple(map(rebuilt, saved["parts"]))
        case "Dict":  # Pairs keep their order, whereas a dict would be sorted.
            return spaces.Dict(list(zip(saved["keys"], map(rebuilt, saved["parts"]), strict=True)))
    raise ValueError(f"a space has the unknown type {brief(saved['type'])}")
