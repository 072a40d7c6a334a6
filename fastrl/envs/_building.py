"""Check the parameters of a problem, and build its model from arrays."""

from collections.abc import Mapping, Set
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from .._mdp.mdp import MDP
from .._mdp.rows import OutcomeRows
from .._utils import checks as check
from .._utils.messages import brief
from ..kernels.compiler.jit import Array

Problem = TypeVar("Problem", bound=MDP)


def amount(name: str, value: Any) -> float:
    """A reward or cost that is small enough not to overflow while the model is built."""
    if not abs(result := check.number(name, value)) <= 1e300:
        raise ValueError(f"{name} is {result}; expected a finite number from -1e300 to 1e300")
    return result


def parts(name: str, value: Any, *names: str) -> tuple[Any, ...]:
    """The items of a tuple that should have one for each of `names`."""
    listed = value.tolist() if hasattr(value, "tolist") else value
    items = tuple(listed) if np.iterable(listed) and not isinstance(listed, Set | Mapping) else ()
    if len(items) != len(names):
        raise ValueError(f"{name} is {brief(value)}; expected ({', '.join(names)})")
    return items


def require_room(n_outcomes: int, **sizes: Any) -> None:
    """Refuse `sizes` that make too large a model, before anything is allocated."""
    if n_outcomes > check.MAX_PAIRS:
        given = " and ".join(f"{name} is {value}" for name, value in sizes.items())
        raise ValueError(
            f"{given}, which makes {n_outcomes:,} outcomes; expected at most {check.MAX_PAIRS:,}"
        )


def tabulate(
    kind: type[Problem],
    successor: Array,
    probability: ArrayLike,
    reward: ArrayLike,
    *,
    terminal: Array,
    start: Any,
    time_limit: int | None = None,
    valid: ArrayLike = True,
) -> Problem:
    """A model with K outcomes for each pair, from arrays that broadcast to (S, A, K).

    The successor S ends the episode. Unlike `MDP.from_outcomes`, this neither sorts nor checks.
    """
    outcomes = np.broadcast_arrays(successor, probability, reward)
    successor, probability, reward = (
        np.array(values, dtype, order="C").ravel()
        for values, dtype in zip(outcomes, (np.uint32, np.float64, np.float64), strict=True)
    )
    n_states, n_actions, width = outcomes[0].shape
    first = np.arange(0, successor.size, width, dtype=np.uint32).reshape(n_states, n_actions)
    # Terminal states allow every action, so most problems need no action mask at all.
    valid = np.broadcast_to(valid, first.shape) | terminal[:, None]
    rows = OutcomeRows(first, first + width, probability, successor, reward, terminal, valid, False)
    return kind._from_rows(rows, start, time_limit, copy=False)
