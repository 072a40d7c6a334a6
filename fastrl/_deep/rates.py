"""A learning rate or a probability, which Python and the kernels read at every step."""

from typing import Any

from .._core import schedules
from ..kernels.numerics.schedules import SCHEDULE, scheduled_value
from .records import new_record


class Rate:
    """`record` is its SCHEDULE, which stays in place when the rate is assigned."""

    def __init__(self, name: str, value: Any) -> None:
        self._name, self.record = name, new_record(SCHEDULE)
        self.assign(value)

    def assign(self, value: Any) -> None:
        name, schedule = self._name, schedules.checked(self._name, value)
        if isinstance(schedule, schedules.ByVisits):
            raise TypeError(f"{name} is {value}, but a network counts no visits; use Linear")
        self.schedule, self.record.array[0] = schedule, schedules.as_record(schedule)

    def at(self, step: int) -> float:
        return scheduled_value(self.record, step, 1)
