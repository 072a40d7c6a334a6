"""Read the action that a Gymnasium env's `step` receives."""

import operator
from typing import Any

import numpy as np

from ..kernels.compiler.jit import Array
from . import checks as check


def checked_action(action: Any, n_actions: int) -> int:
    """As `check.index`, with a fast path for an integer in range."""
    try:
        if 0 <= (number := operator.index(action)) < n_actions:
            return number
    except TypeError:
        pass
    return check.index("action", action, n_actions)


def nearest_valid(action: int, mask: Array) -> int:
    """The valid action whose number is nearest, or the lower of two that are equally near."""
    valid = np.flatnonzero(mask)
    return int(valid[abs(valid - action).argmin()])
