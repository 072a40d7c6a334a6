"""Schedules for a learner's `alpha` and `epsilon`. Steps count from the learner's first."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

from .._utils import checks as check
from ..kernels.numerics.schedules import BY_VISITS, EXPONENTIAL, LINEAR


@dataclass(frozen=True)
class _Ramp:
    start: float
    end: float
    steps: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "start", check.fraction("start", self.start))
        object.__setattr__(self, "end", check.fraction("end", self.end))
        object.__setattr__(self, "steps", check.count("steps", self.steps, least=1))


class Linear(_Ramp):
    """start + (end − start)·t / steps after t steps, and `end` from `steps` on."""


class Exponential(_Ramp):
    """start·(end / start) ** (t / steps) after t steps, and `end` from `steps` on."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check.positive("start", self.start)
        check.positive("end", self.end)


@dataclass(frozen=True)
class ByVisits:
    """1 / n ** power on the n-th visit: to the state and action for α, to the state for ε."""

    power: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "power", check.positive("power", self.power))


Schedule: TypeAlias = float | Linear | Exponential | ByVisits


def checked(name: str, value: Any) -> Schedule:
    if isinstance(value, Linear | Exponential | ByVisits):
        return value
    if callable(value):
        raise TypeError(f"{name} is {value!r}; expected a number, Linear, Exponential or ByVisits")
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
