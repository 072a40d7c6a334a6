"""The update of the on-policy learners, whose batches differ in size from one to the next."""

from typing import Any

import numpy as np

from .devices import Staging
from .predicting import rows_at_once
from .training import Fit, Trainer

_LARGEST_KEPT = 64  # The buffers for a batch with more rows are made anew, which costs little.


class Descent:
    """One step of the optimiser on ½·Σ (target − value)², over any number of rows."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._most = trainer, rows_at_once(trainer.model)
        self._kept: dict[int, tuple[Staging, Fit, list[Any]]] = {}

    def _buffers(self, n: int) -> tuple[Staging, Fit, list[Any]]:
        model = self._trainer.model
        obs = (n, *model.observations.shape), model.observations.dtype
        columns = {"obs": obs, "actions": ((n,), np.int64), "targets": ((n,), np.float32)}
        staging = model.device.staging(columns)
        inputs, *others = staging.tensors.values()
        arguments = [inputs, *map(model.device.operand, others)]
        buffers = staging, Fit(self._trainer, n, 1, False), arguments
        if n <= max(1, min(_LARGEST_KEPT, self._most // 8)):
            self._kept[n] = buffers
        return buffers

    def _differentiate(self, obs: Any, actions: Any, targets: Any) -> Any:
        staging, fit, arguments = self._kept.get(len(obs)) or self._buffers(len(obs))
        arrays = staging.arrays()
        arrays["obs"][:], arrays["actions"][:] = obs, actions
        with np.errstate(over="ignore"):  # The loss reports an overflow.
            arrays["targets"][:] = targets
        staging.send()
        return fit.differentiate(*arguments)

    def _add_up(self, obs: Any, actions: Any, targets: Any) -> Any:
        gradient = self._trainer.model.gradient
        total, loss = gradient.new_zeros(len(gradient)), 0.0
        for start in range(0, len(obs), self._most):
            rows = slice(start, start + self._most)
            loss += self._differentiate(obs[rows], actions[rows], targets[rows])
            total.add_(gradient)
        gradient.copy_(total)
        return loss

    def step(self, obs: Any, actions: Any, targets: Any, rate: float) -> None:
        trainer, n = self._trainer, len(obs)
        with trainer.model.threads(min(n, self._most)):
            loss = (self._differentiate if n <= self._most else self._add_up)(obs, actions, targets)
            trainer.model.leave_training_mode()
            trainer.prepare(rate)
            trainer.step(loss)
