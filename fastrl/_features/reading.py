"""Make `Features` of what a caller passes."""

from typing import Any

from .base import Features
from .functions import FunctionFeatures
from .tables import ArrayFeatures


def as_features(
    given: Any, n_inputs: int | None, n_states: int | None, name: str = "features"
) -> Features:
    """Features for observations of `n_inputs` numbers, or for `n_states` states, where known."""
    features: Features
    if isinstance(given, Features):
        features = given
    elif isinstance(given, type | str):
        raise TypeError(
            f"{name} is {given!r}; expected an object such as TileCoding(low, high), "
            "an (n_states, n_features) array or a function"
        )
    elif not callable(given):
        features = ArrayFeatures(given, _name=name)
    elif n_states is not None:
        features = FunctionFeatures(given, n_states=n_states)
    elif n_inputs is not None:
        features = FunctionFeatures(given, n_inputs=n_inputs)
    else:
        raise TypeError(
            f"{name} is a function, and nothing says what it takes; "
            "pass FunctionFeatures(function, n_inputs=...), or n_states=... for state indices"
        )

    if n_states is not None:
        fits = features.n_states in (None, n_states) and features.n_inputs == 1
        observations = f"indices of {n_states} states"
    else:
        fits = n_inputs is None or (features.n_inputs == n_inputs and features.n_states is None)
        observations = f"{n_inputs} continuous inputs"
    if not fits:
        raise ValueError(f"{name} is {features!r}, but observations are {observations}")
    return features
