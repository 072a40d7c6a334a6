"""DQN's updates: from batches of its memory to steps of its optimiser."""

import copy
from typing import Any

import numpy as np

from .._replay.buffers import PrioritizedReplayBuffer
from ..kernels.compiler.jit import Array
from .devices import Cuda, Graphed
from .memory import Memory
from .model import FlatNetwork
from .predicting import rows_at_once
from .training import Fit, Trainer

_LEAST_PRIORITY = 1e-6
_LONGEST_BURST = 32


class Replayer:
    def __init__(
        self,
        trainer: Trainer,
        memory: Memory,
        batch_size: int,
        n_actions: int,
        huber: bool,
        double: bool,
    ) -> None:
        self.trainer, self.memory, self.target = trainer, memory, copy.deepcopy(trainer.model)
        self.batch_size, self.n_actions, self._huber = batch_size, n_actions, huber
        self.double = double
        self._unprioritized: Array | None = None  # the last batch, until its errors are read
        self._make_room()

    def _make_room(self) -> None:
        model, n = self.trainer.model, self.batch_size
        # The squared loss is mse_loss, which has no factor of a half.
        self.fit = Fit(model, n, self.n_actions, (1 if self._huber else 2) / n, self._huber)
        self.chooser = model.new_pass(n, False) if self.double else None
        self._bursts: dict[tuple[int, bool], _Burst] = {}
        one_by_one = self.memory.prioritized or model.noise is not None
        self._longest_burst = (
            1 if one_by_one else min(max(1, rows_at_once(model) // n), _LONGEST_BURST)
        )

    def train(self, updates: int, rate: float, beta: float) -> None:
        model = self.trainer.model
        try:
            with model.threads(self.batch_size):
                self._train(updates, rate, beta)
        finally:
            model.rest()

    def _train(self, updates: int, rate: float, beta: float) -> None:
        memory = self.memory
        while updates:
            count = min(updates, self._longest_burst)
            key = count, memory.invalid is None
            burst = self._bursts.get(key) or self._bursts.setdefault(key, _Burst(self, count))
            self.settle()
            arrays = burst.staging.arrays()
            memory.sample(arrays, beta)
            burst.staging.send()
            self.trainer.prepare(rate, count)
            self.target.noise = self.trainer.model.noise
            burst.run()
            if memory.prioritized:
                self._unprioritized = arrays["indices"]
            updates -= count

    def settle(self) -> None:
        """Give the last batch its priorities. Until the memory is next used, a GPU runs on."""
        if self._unprioritized is not None:
            indices, self._unprioritized = self._unprioritized, None
            buffer = self.memory.buffer
            assert isinstance(buffer, PrioritizedReplayBuffer)
            errors = np.abs(self.target.device.read(self.fit.errors))
            if not np.isfinite(errors).all():
                self.trainer.check()
            buffer.update_priorities(indices, errors + _LEAST_PRIORITY)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("fit", "chooser", "_bursts")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._make_room()


class _Burst:
    """Several updates in a row. The target network stands still, so it takes all their batches at
    once. Nothing here reads a result on the host or changes a Python value, as a graph demands."""

    def __init__(self, owner: Replayer, count: int) -> None:
        target: FlatNetwork = owner.target
        device, n = target.device, count * owner.batch_size
        self._trainer, self._fit, self._chooser = owner.trainer, owner.fit, owner.chooser
        self.staging = device.staging(owner.memory.columns(n, target.observations))
        self._target_pass = target.new_pass(n, False)
        self._device, tensors = device, self.staging.tensors | {"targets": device.zeros(n)}
        if not owner.memory.prioritized:
            del tensors["weights"]
        self._whole = whole = {
            name: column if name.endswith("obs") else device.operand(column)
            for name, column in tensors.items()
        }
        self._spans = [slice(i, i + owner.batch_size) for i in range(0, n, owner.batch_size)]
        self._batches = [{k: column[rows] for k, column in whole.items()} for rows in self._spans]
        self._graphed = (
            Graphed(device) if owner.trainer.graphed and isinstance(device, Cuda) else None
        )

    def run(self) -> None:
        return self._work() if self._graphed is None else self._graphed(self._work)

    def _work(self) -> None:
        chooser, operand = self._chooser, self._device.operand
        q_next = operand(self._target_pass.forward(self._whole["next_obs"]))
        if chooser is None:
            self._aim(self._whole, q_next, q_next)
        for rows, batch in zip(self._spans, self._batches, strict=True):
            if chooser is not None:
                self._aim(batch, q_next[rows], operand(chooser.forward(batch["next_obs"])))
            fitted = batch["obs"], batch["actions"], batch["targets"], batch.get("weights")
            self._trainer.step(self._fit.differentiate(*fitted))

    def _aim(self, batch: dict[str, Any], q_next: Any, q_selector: Any) -> None:
        columns = batch.get("invalid"), batch["rewards"], batch["discounts"], batch["targets"]
        self._device.rules.q_targets(q_next, q_selector, *columns)
