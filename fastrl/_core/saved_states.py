"""The labels of a learner's states and actions, in the `task` of its state dict."""

from typing import Any

import numpy as np

from .._io.fields import Fields
from .._mdp.labels import Integers, Labels, Numbers, Shaped
from .._mdp.saved_labels import fields_of, labels_in
from .._utils import checks as check
from ..kernels.compiler.generators import Form
from .encodings import Encoding
from .label_encodings import Growing, Listed, encoding_of
from .seen_states import SeenStates, checked_most, checked_state


def state_dict(states: Encoding, actions: Encoding) -> dict[str, Any]:
    own = [x.labels if isinstance(x, Listed) else Numbers(1) for x in (states, actions)]
    if not isinstance(states, Growing):
        return fields_of((own[0], own[1]))
    seen = states.seen
    growth = {"n_seen": seen.count, "max_states": seen.most, "compiled": seen.keys is not None}
    return fields_of((seen.snapshot(), own[1])) | {"growth": growth}


def saved_actions(task: Fields, n_actions: int) -> Encoding:
    return encoding_of(labels_in(task, "actions", n_actions))


def saved_states(task: Fields, n_rows: int, n_actions: int, elements: Any) -> Encoding:
    """`elements` is the encoding of the saved space, if the table grows and has one."""
    if "growth" not in task:
        labels = labels_in(task, "states", n_rows)
        if not (labels.numbered() or isinstance(labels, Shaped)):
            raise ValueError("states has labels, but the table has no growth")
        return encoding_of(labels)
    growth = task.part("growth")
    seen = SeenStates(checked_most(growth["max_states"], n_actions), n_rows)
    labels = labels_in(task, "states", check.count("n_seen", growth["n_seen"], 0, seen.room))
    if check.switch("compiled", growth["compiled"]) and len(labels):
        seen.hold_keys(*_keys(labels))
    else:
        seen.hold_labels([checked_state("a saved state", state) for state in labels])
    return Growing(seen, elements)


def _keys(labels: Labels) -> tuple[Any, Form]:
    if not (labels.numbered() or isinstance(labels, Integers)):
        raise ValueError("states has labels that are not integers, but compiled code numbered them")
    array = labels.array if isinstance(labels, Integers) else np.arange(len(labels))
    width = array.shape[1] if array.ndim == 2 else 0
    return array.reshape(len(array), -1).copy(), Form(width)
