"""Read where a model's episodes start and end, by label or by number."""

from collections.abc import Hashable, Mapping, Set
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._utils import checks as check
from .._utils.messages import brief
from ..kernels.compiler.jit import Array
from .by_label import as_dict, is_pandas
from .labels import Labels, Numbers, Shaped
from .naming import Names, locating

Start: TypeAlias = Hashable | Mapping[Any, float] | ArrayLike | None


def start_distribution(start: ArrayLike | None, terminal: Array) -> Array:
    """From a state's number, or from (S,) probabilities."""
    if terminal.all():
        raise ValueError("every state is terminal; expected at least one that is not, to start in")
    if start is None:
        return ~terminal / np.count_nonzero(~terminal)
    given = check.shaped("start", check.numeric("start", start), (), terminal.shape)
    if given.ndim == 0:
        state = check.indices("start", given, len(terminal))
        check.require("start", given, ~terminal[state], "a state that is not terminal")
        return (np.arange(len(terminal)) == state).astype(np.float64)
    weights = check.distributions("start", given)
    check.require("start", given, ~terminal | (weights == 0), "0 for a terminal state")
    return weights


def numbered_start(
    start: Any, terminal: Array, labels: Names | None, normalize: bool = False
) -> Any:
    """The user's `start` as `start_distribution` takes it. A list or an array goes by number."""
    states = labels[0] if labels else Numbers(len(terminal))
    if isinstance(start := as_dict("start", start, labels), Mapping):
        weights = np.zeros(len(terminal))
        for state, chance in start.items():
            weight = check.number(f"start[{brief(state)}]", chance)
            weights[states.number("a state of start", state)] = weight
        start = weights
    elif start is None or (states.numbered() and not normalize):
        return start
    elif not (states.numbered() or _is_array(start)):
        if terminal[number := states.number("start", start)]:
            raise ValueError(f"start is {brief(start)}; expected a state that is not terminal")
        return number
    start = check.numeric("start", start)
    if normalize and start.ndim == 1 and start.min(initial=0) >= 0:
        with np.errstate(over="ignore"):
            total = start.sum(dtype=np.float64)
        start = start / total if 0 < total < np.inf else start
    with locating(labels):
        start_distribution(start, terminal)
    return start


def shaped_start(start: Any, states: Shaped, normalize: bool) -> Any:
    """As `numbered_start`, which may also be a state's number or probabilities in the shape."""
    if isinstance(start, tuple) and len(start) == len(states.shape):
        place = [check.index(f"start[{k}]", start[k], n) for k, n in enumerate(states.shape)]
        return states.find(place)
    if not (start is None or isinstance(start, Mapping) or (is_pandas(start) and start.ndim == 1)):
        start = check.numeric("start", start)
        if start.ndim == 0:
            return start
        if start.ndim > 1:
            start = check.shaped("start", start, states.shape).ravel()
    return numbered_start(start, np.zeros(len(states), bool), (states, Numbers(1)), normalize)


def terminal_flags(terminal: Any, states: Labels) -> Any:
    """Flags from the user's `terminal`. Without labels, only a set lists states."""
    if terminal is None or (states.numbered() and not isinstance(terminal, Set)):
        return terminal
    if is_pandas(terminal) and terminal.ndim == 1 and terminal.dtype.kind == "b":
        flagged = as_dict("terminal", terminal, (states, Numbers(1)))
        given = [state for state, flag in flagged.items() if flag]
    elif isinstance(terminal, Set) or _is_array(terminal):
        given = terminal.tolist() if hasattr(terminal, "tolist") else list(terminal)
    elif isinstance(terminal, tuple) and terminal not in states:
        given = list(terminal)
    else:
        given = [terminal]
    if len(given) == len(states) and all(isinstance(flag, bool | np.bool_) for flag in given):
        return np.array(given)
    flags = np.zeros(len(states), bool)
    flags[[states.number("a state of terminal", state) for state in given]] = True
    return flags


def _is_array(value: Any) -> bool:
    return isinstance(value, list | range) or getattr(value, "ndim", 0) > 0
