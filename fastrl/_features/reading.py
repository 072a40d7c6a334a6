"""Make `Features` of what a caller passes, or of what was saved."""

from typing import Any

from .base import Features
from .boxes import FourierBasis, PolynomialBasis, RadialBasis, TileCoding
from .functions import FunctionFeatures
from .tables import ArrayFeatures, StateAggregation

_KINDS: dict[str, type[Features]] = {
    kind.__name__: kind
    for kind in (
        *(TileCoding, FourierBasis, PolynomialBasis, RadialBasis),
        *(ArrayFeatures, StateAggregation, FunctionFeatures),
    )
}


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
        features = ArrayFeatures(given)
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


def restored_features(saved: dict[str, Any], function: Any = None) -> Features:
    """The features that gave `saved()`. Those of a function need the function again."""
    arguments = dict(saved)
    name = str(arguments.pop("kind"))
    if name not in _KINDS:
        raise ValueError(f"the saved features are of the unknown kind {name!r}")
    if _KINDS[name] is FunctionFeatures:
        if function is None:
            raise TypeError("the saved features were a function's; pass it again as features=")
        arguments["function"] = getattr(function, "function", function)
    return _KINDS[name]._rebuild(arguments)
