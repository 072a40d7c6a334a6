"""Everything that a file can hold. A file names a kind, and never a module or a class."""

from importlib import import_module
from typing import Any, NamedTuple


class Kind(NamedTuple):
    """Where a `Savable` class is defined, and the version of its fields."""

    module: str
    version: int = 1  # It rises whenever an earlier release would misread the fields.


# The keys are the classes' names, and stay when a class moves.
KINDS = {
    "MDP": Kind("fastrl._mdp.mdp"),
    "Blackjack": Kind("fastrl.envs._blackjack"),
    "BoyanChain": Kind("fastrl.envs._chains"),
    "CarRental": Kind("fastrl.envs._car_rental"),
    "Grid": Kind("fastrl.envs._grid"),
    "Solution": Kind("fastrl._planning.solution", version=2),
    "AverageRewardSolution": Kind("fastrl._planning.solution", version=2),
    "ImprovedPolicy": Kind("fastrl._offline.logged.improvement"),
    "History": Kind("fastrl._core.history"),
    "SweepResult": Kind("fastrl._experiments.result"),
    "LSPIResult": Kind("fastrl._offline.least_squares.control", version=2),
    **dict.fromkeys(
        ["TileCoding", "FourierBasis", "RadialBasis"],
        Kind("fastrl._features.boxes"),
    ),
    "PolynomialBasis": Kind("fastrl._features.boxes", version=2),
    "ArrayFeatures": Kind("fastrl._features.tables"),
    "StateAggregation": Kind("fastrl._features.tables"),
    "FunctionFeatures": Kind("fastrl._features.functions", version=2),
    "ByVisits": Kind("fastrl._core.schedules"),
    "Exponential": Kind("fastrl._core.schedules"),
    "Linear": Kind("fastrl._core.schedules"),
    "Softmax": Kind("fastrl._core.exploration"),
    "UCB": Kind("fastrl._core.exploration"),
    "ReplayBuffer": Kind("fastrl._replay.buffers", version=2),
    "PrioritizedReplayBuffer": Kind("fastrl._replay.buffers", version=2),
    **dict.fromkeys(
        [
            *("QLearning", "DoubleQLearning", "Sarsa", "ExpectedSarsa"),
            *("MonteCarlo", "TDPrediction", "MCPrediction"),
        ],
        Kind("fastrl._td.learners", version=2),
    ),
    "DynaQ": Kind("fastrl._td.planners", version=2),
    "PrioritizedSweeping": Kind("fastrl._td.planners", version=2),
    "DQN": Kind("fastrl._deep.dqn", version=2),
    "PQN": Kind("fastrl._deep.pqn", version=2),
    "DeepSarsa": Kind("fastrl._deep.on_policy", version=2),
    "DeepTD": Kind("fastrl._deep.on_policy", version=2),
}


def kind_of(value: Any) -> str | None:
    """The kind of an object's class, or of the nearest base that has one."""
    for cls in type(value).__mro__:
        if cls.__name__ in KINDS and KINDS[cls.__name__].module == cls.__module__:
            return cls.__name__
    return None


def class_of(kind: str) -> Any:
    return getattr(import_module(KINDS[kind].module), kind)
