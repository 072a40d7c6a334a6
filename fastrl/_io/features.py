"""Features are saved as the arguments that make them, which their constructors check.

Saved weights mean something only with the same features. So a change in what some arguments give,
such as another hash or other shifts of the tilings, needs a new version of that kind.
"""

from typing import Any

from .._features.base import Features
from .fields import Fields

_BOX = "low", "high"
_ARGUMENTS = {
    "TileCoding": (*_BOX, "tilings", "tiles", "size"),
    "FourierBasis": (*_BOX, "order"),
    "PolynomialBasis": (*_BOX, "order"),
    "RadialBasis": (*_BOX, "centers", "width"),
    "StateAggregation": ("groups",),
    "ArrayFeatures": ("features", "n_features", "starts", "columns", "numbers"),
    "FunctionFeatures": ("n_inputs", "n_states", "n_features"),
}


def to_fields(features: Features) -> dict[str, Any]:
    return {name: value for name, value in features._arguments.items() if name != "function"}


def from_fields(cls: type[Features], fields: Fields) -> Features:
    arguments = {name: fields[name] for name in _ARGUMENTS[cls.__name__] if name in fields}
    if cls.__name__ == "FunctionFeatures":
        given = fields.given("features")
        arguments["function"] = getattr(given, "function", given)
    return cls._rebuild(arguments)


def features_in(fields: Fields, name: str) -> Features | None:
    if not isinstance(features := fields[name], Features | None):
        raise ValueError(f"{name} is a {type(features).__name__}; expected features")
    return features
