"""Schedules for a learner's `alpha` and `epsilon`. Steps count from the learner's first."""

import math
from dataclasses import dataclass, fields
from typing import Any, Self, TypeAlias

from .._io.fields import Fields
from .._io.state import Savable
from .._utils import checks as check
from .._utils.messages import brief
from ..kernels.numerics.schedules import BY_VISITS, EXPONENTIAL, LINEAR


@dataclass(frozen=True)
class _Schedule(Savable):
    def _state_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def _from_fields(cls, state: Fields) -> Self:
        return cls(**{field.name: state[field.name] for field in fields(cls)})


@dataclass(frozen=True)
class _Ramp(_Schedule):
    start: float
    end: float
    steps: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "start", check.fraction("start", self.start))
        object.__setattr__(self, "end", check.fraction("end", self.end))
        object.__setattr__(self, "steps", check.count("steps", self.steps, least=1))


class Linear(_Ramp):
    """A rate that moves in a straight line: start + (end − start)·t / steps after t steps.

    Parameters
    ----------
    start, end : float
        The first and the last value, each from 0 to 1.
    steps : int
        The agent's step count at which the rate reaches `end`, and then stays there.

    Examples
    --------
    >>> agent = fastrl.QLearning("Taxi-v4", epsilon=fastrl.Linear(1.0, 0.05, 10_000))
    """


class Exponential(_Ramp):
    """A rate that decays geometrically: start·(end / start) ** (t / steps) after t steps.

    Parameters
    ----------
    start, end : float
        The first and the last value, each above 0 and at most 1.
    steps : int
        The agent's step count at which the rate reaches `end`, and then stays there.

    Examples
    --------
    >>> agent = fastrl.QLearning("Taxi-v4", alpha=fastrl.Exponential(0.5, 0.01, 100_000))
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        check.positive("start", self.start)
        check.positive("end", self.end)


@dataclass(frozen=True)
class ByVisits(_Schedule):
    """A rate of 1 / n ** power on the n-th visit, for a learner with a table.

    For `alpha` it counts the visits to the state and action, and for `epsilon` those to the state.

    Parameters
    ----------
    power : float, default 1
        With 1, `alpha` gives sample averages. Less than 1 forgets early targets faster.

    Examples
    --------
    >>> agent = fastrl.QLearning("Taxi-v4", alpha=fastrl.ByVisits(0.7))
    """

    power: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "power", check.positive("power", self.power))


Schedule: TypeAlias = float | Linear | Exponential | ByVisits


def checked(name: str, value: Any) -> Schedule:
    if isinstance(value, Linear | Exponential | ByVisits):
        return value
    if callable(value):
        raise TypeError(
            f"{name} is {brief(value)}; expected a number, Linear, Exponential or ByVisits"
        )
    return check.fraction(name, value)


def as_record(schedule: Schedule) -> tuple[int, int, float, float, float]:
    """The fields of the kernels' SCHEDULE."""
    match schedule:
        case Linear(start, end, steps):
            return LINEAR, steps, start, (end - start) / steps, end
        case Exponential(start, end, steps):
            return EXPONENTIAL, steps, start, (math.log(end) - math.log(start)) / steps, end
        case ByVisits(power):
            return BY_VISITS, check.UNLIMITED, 1.0, power, 0.0
        case _:
            return LINEAR, 0, schedule, 0.0, schedule
