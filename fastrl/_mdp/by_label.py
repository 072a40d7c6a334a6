"""Read what a user gives for each state by its label: a dict, a function or a pandas object.

A model orders its states in its own way, and pandas mostly sorts them. So to read a labelled
column by position would silently give each state the entry of another.
"""

from collections.abc import Callable, Mapping
from typing import Any

from .._utils.messages import brief
from ..kernels.compiler.jit import Array
from .labels import Labels
from .naming import Names


def is_pandas(given: Any) -> bool:
    return type(getattr(given, "index", None)).__name__.endswith("Index")


def as_dict(name: str, given: Any, labels: Names | None) -> Any:
    """A Series as {state: entry}, and a frame as {state: {action: entry}}. The rest stays as it is.

    So does everything in a model without labels, where an index may be a file's row numbers.
    """
    if not (labels and is_pandas(given)):
        return given
    states = _keys(f"the index of {name}", given.index, labels[0])
    if given.ndim == 1:
        return dict(zip(states, given.tolist(), strict=True))
    actions = _keys(f"the headings of {name}", given.columns, labels[1])
    if states is labels[0] and actions is labels[1]:
        return given
    rows = (dict(zip(actions, row, strict=True)) for row in given.to_numpy().tolist())
    return dict(zip(states, rows, strict=True))


def looking_up(name: str, given: Mapping[Any, Any], kind: str = "action") -> Callable[[Any], Any]:
    """A dict as a function of the state, whose entries messages call `kind`."""

    def entry(state: Any) -> Any:
        try:
            return given[state]
        except KeyError:
            expected = "one for each state that is not terminal"
            raise ValueError(
                f"{name} has no {kind} for state {brief(state)}; expected {expected}"
            ) from None

    return entry


def in_order(name: str, given: Any, states: Labels, terminal: Array) -> Any:
    """A dict's or a function's values as a list, with 0 if terminal. The rest stays as it is."""
    value = looking_up(name, given, "value") if isinstance(given, Mapping) else given
    if not callable(value):
        return given
    return [0 if ends else value(state) for state, ends in zip(states, terminal, strict=True)]


def _keys(name: str, index: Any, labels: Labels) -> Any:
    """The labels along an axis. pandas' default, 0 to n − 1, stands for the model's own order."""
    keys = index.tolist()
    if type(index).__name__ == "RangeIndex" and keys == list(range(len(labels))):
        if not labels.numbered() and all(key in labels for key in keys):
            raise ValueError(
                f"{name} may be positions or labels, as the model has the order {labels}; "
                "pass a dict for labels, or a NumPy array for positions"
            )
        return labels
    if not index.is_unique:
        twice = brief(keys[index.duplicated().argmax()])
        raise ValueError(f"{twice} occurs twice in {name}; expected each label once")
    return keys
