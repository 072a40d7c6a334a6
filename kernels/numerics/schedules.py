"""Step sizes and exploration rates that change as a learner goes."""

import math

import numpy as np

from ..compiler.intrinsics import unlikely
from ..compiler.jit import Record, inline

LINEAR, EXPONENTIAL, BY_VISITS = range(3)

# From step `until` on the value is `end`, so a constant is a schedule with until = 0.
SCHEDULE = np.dtype(
    [("kind", "i8"), ("until", "i8"), ("start", "f8"), ("rate", "f8"), ("end", "f8")], align=True
)


@inline
def by_visits(schedule: Record, share: float) -> float:
    """The value on a visit that has this share of the weight of all visits so far."""
    return share**schedule.rate if unlikely(schedule.rate != 1) else share


@inline
def is_surely_below(schedule: Record, step: int, level: float) -> bool:
    """Whether a schedule is exponential now, and a bound that needs no `exp` is below `level`."""
    if step >= schedule.until or schedule.kind != EXPONENTIAL:
        return False
    x = -schedule.rate * step  # exp(x) is never less than its Taylor polynomial of degree 3.
    return level * (1 + x + x * x * (0.5 + x * (1 / 6))) > schedule.start * (1 + 1e-9)


@inline
def scheduled_value(schedule: Record, step: int, visits: int) -> float:
    """The value after `step` steps, on the `visits`-th visit."""
    if step >= schedule.until:
        return schedule.end
    if schedule.kind == LINEAR:
        return schedule.start + schedule.rate * step
    if schedule.kind == EXPONENTIAL:
        return schedule.start * math.exp(schedule.rate * step)
    return by_visits(schedule, 1 / visits)
