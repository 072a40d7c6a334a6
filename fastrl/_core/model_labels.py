"""Let an agent in a labelled model take that model's labels, as well as positions.

A plain number is a position, since that is what the model's env shows. So a label that is a number
is marked before a user's function gets it, and the function can then pass it on to the agent.
"""

from collections.abc import Callable
from numbers import Number
from typing import Any

from .._mdp.naming import Names


class _IntLabel(int):
    __slots__ = ()


class _FloatLabel(float):
    __slots__ = ()


_MARKED = {int: _IntLabel, float: _FloatLabel}


def taking_labels(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The function, which now gets its label marked."""
    return lambda label: function(_MARKED[type(label)](label) if type(label) in _MARKED else label)


def is_label(state: Any) -> bool:
    """Whether it is neither a position nor a batch of them."""
    if isinstance(state, _IntLabel | _FloatLabel | str | tuple):
        return True
    return not (isinstance(state, Number | list | range) or hasattr(state, "shape"))


def positions(labels: Names, state: Any, action: Any, next_state: Any, ended: bool) -> list[int]:
    """Those of a transition that is given by label. After termination any next state will do."""
    here, taken = labels[0].number("state", state), labels[1].number("action", action, "action")
    if ended and next_state not in labels[0]:
        return [here, taken, here]
    return [here, taken, labels[0].number("next_state", next_state)]
