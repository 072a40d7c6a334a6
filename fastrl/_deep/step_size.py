"""The step size of an on-policy learner, and the one that it chooses for itself."""

from typing import Any

from ..kernels.deep.sarsa import ANNEALING, annealed
from .rates import Rate
from .records import new_record

_FOR_OTHER_OPTIMIZERS = 1e-3
# The first rate, and the rest of an ANNEALING. Control has to follow a policy that changes.
# Evaluation meets the conditions of Robbins and Monro.
_FOR_CONTROL = 0.25, 100_000, 1, 0.02, 0
_FOR_EVALUATION = 0.2, 1000, 0.75, 0, 100_000


class StepSize(Rate):
    """A `schedule` of None anneals from the step at which the agent got its policy."""

    schedule: Any

    def __init__(self, value: Any, normalized: bool) -> None:
        self._normalized, self._evaluates = normalized, False
        self.annealing = new_record(ANNEALING)
        super().__init__("alpha", value)

    def assign(self, value: Any) -> None:
        annealing, rest = self.annealing, [0.0] * 4
        if value is None and self._normalized:
            first, *rest = _FOR_EVALUATION if self._evaluates else _FOR_CONTROL
            super().assign(first)
            self.schedule = None
        else:
            super().assign(_FOR_OTHER_OPTIMIZERS if value is None else value)
        annealing.patience, annealing.power, annealing.least, annealing.memory = rest

    def restart(self, steps: int, evaluates: bool) -> None:
        self.annealing.since, self._evaluates = steps, evaluates
        self.assign(self.schedule)

    def at(self, step: int) -> float:
        return annealed(super().at(step), self.annealing, step)
