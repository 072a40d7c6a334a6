"""DQN's updates: from batches of its memory to steps of its optimiser."""

from typing import Any

import numpy as np

from .._io.fields import Fields
from .._replay.buffers import PrioritizedReplayBuffer
from ..kernels.compiler.jit import Array
from ..kernels.deep.dqn import LEAST_PRIORITY, Dqn
from ..kernels.deep.learner import NeuralLearner
from ..kernels.deep.rescaling import REVIEW_EVERY
from .compiled_mlp import CompiledMlp
from .devices import Cuda, Graphed
from .memory import Memory
from .model import FlatNetwork, as_arrays, fill_tensors
from .predicting import rows_at_once
from .rescaling import Rescaler
from .target_function import OwnTargets, TargetFunction
from .training import Fit, Trainer

_LONGEST_BURST = 32


class Replayer:
    """`train` makes the updates in Python, and `compiled` hands the same parts to the kernels."""

    def __init__(
        self,
        trainer: Trainer,
        memory: Memory,
        batch_size: int,
        huber: bool,
        double: bool,
        function: TargetFunction | None,
    ) -> None:
        model, n = trainer.model, batch_size
        self.trainer, self.memory, self.target = trainer, memory, model.clone()
        self.batch_size, self.huber = batch_size, huber
        self._rescaler = Rescaler(model, self.target)
        self._unprioritized: Array | None = None  # The last batch, until its errors are read.
        # The squared loss is mse_loss, which has no factor of a half.
        self.fit = Fit(trainer, n, (1 if huber else 2) / n, huber)
        self.selector = model.new_pass(n, False) if double else None
        self.own_targets = None if function is None else OwnTargets(function, model, self.target)
        self._bursts: dict[tuple[int, bool], _Burst] = {}
        one_by_one = self.memory.prioritized or model.noise is not None
        fitting = min(max(1, rows_at_once(model) // n), _LONGEST_BURST)
        self._longest_burst = 1 if one_by_one else fitting

    def compiled(self, learner: NeuralLearner, **settings: Any) -> Dqn:
        """The state of the compiled rule. `settings` has the fields that the agent holds."""
        target, n = self.target, self.batch_size
        assert isinstance(target, CompiledMlp)
        return Dqn(
            learner.errors,
            learner,
            self.memory.compiled(n, target.observations, int(learner.n_envs)),
            target.compiled(trains=False),
            self._rescaler.scales,
            huber=self.huber,
            double=self.selector is not None,
            prioritized=self.memory.prioritized,
            units=target.new_units(n),
            q_next=np.zeros((n, target.n_outputs), np.float32),
            targets=np.zeros(n, np.float32),
            td_errors=np.zeros(n, np.float32),
            **settings,
        )

    def train(self, updates: int, rate: float, beta: float) -> None:
        model = self.trainer.model
        try:
            with model.threads(self.batch_size):
                self._train(updates, rate, beta)
        finally:
            model.leave_training_mode()

    def _train(self, updates: int, rate: float, beta: float) -> None:
        memory = self.memory
        while updates:
            count = min(updates, self._longest_burst)
            key = count, memory.usage.has_masks
            burst = self._bursts.get(key) or self._bursts.setdefault(key, _Burst(self, count))
            self.update_priorities()
            arrays = burst.staging.arrays()
            memory.sample(arrays, beta)
            if -self.trainer.updates % REVIEW_EVERY < count:
                self._rescaler.review(arrays["obs"], arrays["rewards"], arrays["discounts"])
            burst.staging.send()
            self.trainer.prepare(rate, count)
            self.target.noise = self.trainer.model.noise
            burst.run()
            if memory.prioritized:
                self._unprioritized = arrays["indices"]
            updates -= count

    def update_priorities(self) -> None:
        """Give the last batch its priorities. This is put off, so that a GPU can run ahead."""
        if self._unprioritized is not None:
            indices, self._unprioritized = self._unprioritized, None
            buffer = self.memory.buffer
            assert isinstance(buffer, PrioritizedReplayBuffer)
            errors = np.abs(self.target.device.read(self.fit.errors))
            if not np.isfinite(errors).all():
                self.trainer.check()
            buffer.update_priorities(indices, errors + LEAST_PRIORITY)

    def state_dict(self) -> dict[str, Any]:
        self.update_priorities()
        target = {"target_network": as_arrays(self.target.tensors())}
        return self.memory.state_dict() | target | self._rescaler.state_dict()

    def load_state_dict(self, state: Fields) -> None:
        self.memory.load_state_dict(state)
        fill_tensors(state.part("target_network"), self.target.tensors())
        self._rescaler.load_state_dict(state)


class _Burst:
    """Several updates in a row, for which the target network takes all the batches at once.

    Nothing here reads a result on the host or changes a Python value, as a CUDA graph demands.
    """

    def __init__(self, owner: Replayer, count: int) -> None:
        target: FlatNetwork = owner.target
        device, n = target.device, count * owner.batch_size
        self._trainer, self._fit, self._selector = owner.trainer, owner.fit, owner.selector
        columns = owner.memory.columns(n, target.observations, owner.memory.usage.has_masks)
        self.staging = device.staging(columns)
        self._own_targets = owner.own_targets
        self._target, self._target_pass = target, target.new_pass(n, False)
        self._device, tensors = device, self.staging.tensors | {"targets": device.zeros(n)}
        self._tensors = tensors
        if not owner.memory.prioritized:
            del tensors["weights"]
        self._whole = whole = {
            name: column if name.endswith("obs") else device.operand(column)
            for name, column in tensors.items()
        }
        self._spans = [slice(i, i + owner.batch_size) for i in range(0, n, owner.batch_size)]
        self._batches = [{k: column[rows] for k, column in whole.items()} for rows in self._spans]
        graphed = owner.trainer.graphed
        self._graphed = Graphed(device) if graphed and isinstance(device, Cuda) else None

    def run(self) -> None:
        if self._own_targets is not None:
            return self._follow(self._own_targets)
        if self._graphed is None:
            return self._work()
        for model in self._trainer.model, self._target:  # A graph reads the flat weights.
            model.gather()
        self._graphed(self._work)

    def _work(self) -> None:
        selector, operand = self._selector, self._device.operand
        q_next = operand(self._target_pass.forward(self._whole["next_obs"]))
        if selector is None:
            self._set_targets(self._whole, q_next, q_next)
        for rows, batch in zip(self._spans, self._batches, strict=True):
            if selector is not None:
                self._set_targets(batch, q_next[rows], operand(selector.forward(batch["next_obs"])))
            self._update(batch)

    def _follow(self, own_targets: OwnTargets) -> None:
        """The user's function sees one batch at a time, since it may read the latest weights."""
        for rows, batch in zip(self._spans, self._batches, strict=True):
            columns = {name: column[rows] for name, column in self._tensors.items()}
            columns["targets"].copy_(own_targets(columns))
            self._update(batch)

    def _update(self, batch: dict[str, Any]) -> None:
        fitted = batch["obs"], batch["actions"], batch["targets"], batch.get("weights")
        self._trainer.step(self._fit.differentiate(*fitted))

    def _set_targets(self, batch: dict[str, Any], q_next: Any, q_selector: Any) -> None:
        columns = batch.get("invalid"), batch["rewards"], batch["discounts"], batch["targets"]
        self._device.rules.q_targets(q_next, q_selector, *columns)
