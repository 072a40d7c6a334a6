"""Everything that a file can hold. A file names a kind, and never a module or a class."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple


class Kind(NamedTuple):
    """A class of fastrl's, with `_to_fields(self)` and the class method `_from_fields(fields)`."""

    module: str
    version: int = 1  # raised when earlier releases would misread the fields
    adapter: str | None = None  # a module that has `to_fields` and `from_fields` in their place


# The keys are the classes' names, and stay when a class moves.
KINDS = {
    "MDP": Kind("fastrl._mdp.mdp"),
    "Blackjack": Kind("fastrl.envs._blackjack"),
    "BoyanChain": Kind("fastrl.envs._chains"),
    "CarRental": Kind("fastrl.envs._car_rental"),
    "Grid": Kind("fastrl.envs._grid"),
    "Solution": Kind("fastrl._planning.solution"),
    "AverageRewardSolution": Kind("fastrl._planning.solution"),
    "History": Kind("fastrl._core.history"),
    "SweepResult": Kind("fastrl._experiments.result"),
    "LSPIResult": Kind("fastrl._offline.least_squares.control"),
    **dict.fromkeys(
        ["TileCoding", "FourierBasis", "PolynomialBasis", "RadialBasis"],
        Kind("fastrl._features.boxes"),
    ),
    "ArrayFeatures": Kind("fastrl._features.tables"),
    "StateAggregation": Kind("fastrl._features.tables"),
    "FunctionFeatures": Kind("fastrl._features.functions", version=2),
    "ByVisits": Kind("fastrl._core.schedules", adapter=".dataclass"),
    "Exponential": Kind("fastrl._core.schedules", adapter=".dataclass"),
    "Linear": Kind("fastrl._core.schedules", adapter=".dataclass"),
    "ReplayBuffer": Kind("fastrl._replay.buffers", version=2),
    "PrioritizedReplayBuffer": Kind("fastrl._replay.buffers", version=2),
    **dict.fromkeys(
        [
            *("QLearning", "DoubleQLearning", "Sarsa", "ExpectedSarsa"),
            *("MonteCarlo", "TDPrediction", "MCPrediction"),
        ],
        Kind("fastrl._td.learners", version=2, adapter=".learners"),
    ),
    "DQN": Kind("fastrl._deep.dqn", adapter=".deep"),
    "DeepSarsa": Kind("fastrl._deep.on_policy", adapter=".deep"),
    "DeepTD": Kind("fastrl._deep.on_policy", adapter=".deep"),
}


def kind_of(value: Any) -> str | None:
    """The kind of an object's class, or of the nearest base that has one."""
    for cls in type(value).__mro__:
        if cls.__name__ in KINDS and KINDS[cls.__name__].module == cls.__module__:
            return cls.__name__
    return None


def class_of(kind: str) -> Any:
    return getattr(import_module(KINDS[kind].module), kind)


def fields_of(value: Any, kind: str) -> dict[str, Any]:
    if hasattr(value, "state_dict"):
        return value.state_dict()
    adapter = KINDS[kind].adapter
    return import_module(adapter, __package__).to_fields(value) if adapter else value._to_fields()


def builder_of(kind: str) -> Callable[[Any], Any]:
    cls, adapter = class_of(kind), KINDS[kind].adapter
    if adapter and not hasattr(cls, "_from_fields"):
        return partial(import_module(adapter, __package__).from_fields, cls)
    return cls._from_fields
