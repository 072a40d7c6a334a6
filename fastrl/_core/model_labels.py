"""Let an agent in a labelled model take that model's labels, as well as positions.

A plain integer is a position, since that is what the model's env shows. So a label that is one is
marked before a user's function gets it, and the function can then pass it on to the agent.
"""

from typing import Any

import numpy as np

from .._mdp.labels import Labels
from .._mdp.naming import Names
from .._utils.messages import brief


class _IntLabel(int):
    __slots__ = ()


def marked(label: Any) -> Any:
    return _IntLabel(label) if type(label) is int else label


def is_label(given: Any) -> bool:
    """Whether it is a label or a list of them, rather than a position or a batch of those."""
    if isinstance(given, list):
        return bool(given) and is_label(given[0])
    if isinstance(given, tuple | Labels):  # Either may have a `shape`.
        return True
    if isinstance(given, np.generic):
        return given.dtype.kind not in "iu"
    return not (type(given) in (int, range) or hasattr(given, "shape"))


def state_positions(labels: Labels, given: Any) -> Any:
    """The position of one state, or those of a list."""
    if not isinstance(given, list | Labels):
        return labels.number("states", given)
    return [labels.number(f"states[{k}]", state) for k, state in enumerate(given)]


def one_position(labels: Labels, given: Any) -> int:
    if isinstance(given, list | Labels):
        raise TypeError(
            f"state is {brief(given)}; expected one label, or a batch of positions in mdp.states"
        )
    return labels.number("state", given)


def positions(labels: Names, state: Any, action: Any, next_state: Any, ended: Any) -> list[int]:
    """Those of a transition that is given by label. After termination any next state will do."""
    here, taken = one_position(labels[0], state), labels[1].number("action", action, "action")
    if np.all(ended) and next_state not in labels[0]:
        return [here, taken, here]
    return [here, taken, labels[0].number("next_state", next_state)]


def require_same_order(own: Names | None, other: Names | None) -> None:
    """An agent's values go by position, so no label may have another one in a second model."""
    for kind, ours, theirs in zip(("state", "action"), own or (), other or (), strict=False):
        for k, label in enumerate(ours) if ours != theirs else ():
            if (place := theirs.find(label)) not in (-1, k):
                raise ValueError(
                    f"env has the {kind} {brief(label)} at position {place}, but the agent has it "
                    f"at {k}; build both models in one order, as with the same start= and actions="
                )
