"""Schedules for `alpha`, `epsilon` and a temperature. Steps count from the learner's first."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._io.fields import Fields
from .._io.state import Savable
from .._utils import checks as check
from .._utils.messages import brief
from ..kernels.numerics.schedules import BY_VISITS, EXPONENTIAL, LINEAR

_NEGLIGIBLE = 1e-200  # A decay without an end is 0 from here on, since subnormal numbers are slow.


@dataclass(frozen=True, repr=False)
class FrozenSettings(Savable):
    """A frozen dataclass whose fields are its arguments."""

    def _state_dict(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if value is not None}

    @classmethod
    def _from_fields(cls, state: Fields) -> Self:
        return cls(**{field.name: state.get(field.name) for field in fields(cls)})

    def _set(self, **values: Any) -> None:
        vars(self).update(values)

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self._state_dict().items())
        return f"{type(self).__name__}({listed})"


class _Ramp(FrozenSettings):
    def __call__(self, step: ArrayLike) -> Any:
        """Return the value after this many steps: a float, or an array for an array."""
        kind, until, start, rate, end = as_record(self)  # type: ignore[arg-type]
        step = _counts("step", step, least=0)
        if type(step) is float:
            if step >= until:
                return end
            return start + rate * step if kind == LINEAR else start * math.exp(rate * step)
        change = rate * np.minimum(step, until)
        ramp = start + change if kind == LINEAR else start * np.exp(change)
        return np.where(step >= until, end, ramp)


def _counts(name: str, given: Any, least: int) -> Any:
    """A float, or an array of them. They need not be whole, so that a plot can take any points."""
    if type(given) is int and least <= given <= check.UNLIMITED:
        return float(given)
    counts = check.finite(name, check.numeric(name, given).astype(np.float64))
    check.require(name, counts, counts >= least, f"{least} or more")
    return counts if counts.ndim else float(counts)


@dataclass(frozen=True, repr=False)
class Linear(_Ramp):
    """A rate that moves in a straight line: start + (end − start)·t / steps after t steps.

    Parameters
    ----------
    start, end : float
        The first and the last value, each 0 or more. Only a temperature may be above 1.
    steps : int
        The agent's step count at which the rate reaches `end`, and then stays there.

    Examples
    --------
    >>> agent = fastrl.QLearning("Taxi-v4", epsilon=fastrl.Linear(1.0, 0.05, 10_000))
    >>> fastrl.Linear(1.0, 0.0, 100)([0, 25, 200])
    array([1.  , 0.75, 0.  ])
    """

    start: float
    end: float
    steps: int

    def __post_init__(self) -> None:
        start, end = check.non_negative("start", self.start), check.non_negative("end", self.end)
        self._set(start=start, end=end, steps=check.count("steps", self.steps, least=1))


@dataclass(frozen=True, repr=False)
class Exponential(_Ramp):
    """A rate that decays geometrically, in a given number of `steps` or at a given `rate`.

    After t steps it is start·(end / start) ** (t / steps), or else start·exp(−rate·t).

    Parameters
    ----------
    start : float
        The first value, above 0. Only a temperature may be above 1.
    end : float, optional
        The last value, at which it stays. With `steps` it is required, and above 0. With `rate` it
        is at most `start`, and by default 0.
    steps : int, optional
        The agent's step count at which it reaches `end`.
    rate : float, optional
        In place of `steps`, the decay per step. For a factor of d per step, pass ``-log(d)``.

    Examples
    --------
    >>> agent = fastrl.QLearning("Taxi-v4", alpha=fastrl.Exponential(0.5, 0.01, 100_000))
    >>> round(fastrl.Exponential(1.0, rate=4e-6)(250_000), 3)
    0.368
    """

    start: float
    end: float | None = None
    steps: int | None = None
    rate: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        start = check.positive("start", self.start)
        if (self.steps is None) == (self.rate is None):
            raise TypeError("Exponential needs either end and steps, or rate=")
        if self.rate is None:
            end = check.positive("end", self.end)
            return self._set(start=start, end=end, steps=check.count("steps", self.steps, least=1))
        end = 0.0 if self.end is None else check.non_negative("end", self.end)
        if end > start:
            raise ValueError(f"end is {end}; with rate=, expected at most start, which is {start}")
        self._set(start=start, end=end, rate=check.positive("rate", self.rate))


@dataclass(frozen=True, repr=False)
class ByVisits(FrozenSettings):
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
        self._set(power=check.positive("power", self.power))

    def __call__(self, visit: ArrayLike) -> Any:
        """Return the value on this visit, counted from 1: a float, or an array for an array."""
        return (1 / _counts("visit", visit, least=1)) ** self.power


Schedule: TypeAlias = float | Linear | Exponential | ByVisits


def checked(name: str, value: Any, bounded: bool = True) -> Schedule:
    """A number or a schedule that is 0 or more, and if `bounded` at most 1."""
    if isinstance(value, Linear | Exponential) and bounded and max(value.start, value.end or 0) > 1:
        raise ValueError(f"{name} is {value}; expected values from 0 to 1")
    if isinstance(value, Linear | Exponential | ByVisits):
        return value
    if callable(value):
        raise TypeError(
            f"{name} is {brief(value)}; expected a number, Linear, Exponential or ByVisits"
        )
    return check.fraction(name, value) if bounded else check.non_negative(name, value)


def as_record(schedule: Schedule) -> tuple[int, int, float, float, float]:
    """The fields of the kernels' SCHEDULE."""
    match schedule:
        case Linear(start, end, steps):
            return LINEAR, steps, start, (end - start) / steps, end
        case Exponential(start, end, steps, rate=rate):
            end = end or 0.0
            change = math.log(end or min(start, _NEGLIGIBLE)) - math.log(start)
            if rate is not None:
                until = math.ceil(min(-change / rate, check.UNLIMITED))
                return EXPONENTIAL, until, start, -rate, end
            assert steps is not None
            return EXPONENTIAL, steps, start, change / steps, end
        case ByVisits(power):
            return BY_VISITS, check.UNLIMITED, 1.0, power, 0.0
        case _:
            return LINEAR, 0, schedule, 0.0, schedule
