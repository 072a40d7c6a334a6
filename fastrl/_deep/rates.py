"""A learning rate or a probability, read from Python at every step."""

from typing import Any

from .._core import schedules
from ..kernels.numerics.schedules import SCHEDULE, scheduled_value


class Rate:
    """It has the attributes of the kernels' SCHEDULE."""

    until: int
    end: float

    def __init__(self, name: str, value: Any) -> None:
        self.schedule = schedules.checked(name, value)
        if isinstance(self.schedule, schedules.ByVisits):
            raise TypeError(f"{name} is {value}, but a network counts no visits; use Linear")
        record = schedules.as_record(self.schedule)
        vars(self).update(zip(SCHEDULE.names or (), record, strict=True))

    def at(self, step: int) -> float:
        return self.end if step >= self.until else scheduled_value(self, step, 1)
