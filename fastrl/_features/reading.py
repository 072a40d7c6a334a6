"""Turn what a caller passes, or what a state dict holds, into `Features`."""

from typing import Any

from .._io.fields import Fields
from .._utils.messages import brief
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
            f"{name} is {brief(given)}; expected an object such as TileCoding(low, high), "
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
            f"{name} is a function, but the kind of its observations is unknown; "
            "pass FunctionFeatures(function, n_inputs=...), or n_states=... for state indices"
        )

    if n_states is not None:
        fits = features.n_states in (None, n_states) and features.n_inputs == 1
        observations = f"indices of {n_states} states"
    else:
        fits = n_inputs is None or (features.n_inputs == n_inputs and features.n_states is None)
        observations = f"{n_inputs} continuous inputs"
    if not fits:
        raise ValueError(f"{name} is {brief(features)}, but observations are {observations}")
    return features


def features_in(fields: Fields, name: str) -> Features | None:
    """A field that must hold features or None."""
    if not isinstance(features := fields[name], Features | None):
        raise ValueError(f"{name} is a {type(features).__name__}; expected features")
    return features
