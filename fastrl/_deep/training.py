"""The one update of every deep learner: move the values of some actions towards targets."""

import copy
import math
from typing import Any

import torch
from torch import Tensor

from . import optimizers
from .model import FlatNetwork
from .observations import LARGEST

_CHECK_EVERY = 1024  # updates between two looks at a GPU's losses
DIVERGED = "the {} is no longer finite; lower the learning rate, or scale rewards and observations"


class Trainer:
    """A model with its optimiser.

    On the CPU a loss that is not finite raises before it changes a weight. On a GPU that would
    stall every update, so the losses add up there until `check` reads them.
    """

    def __init__(
        self,
        model: FlatNetwork,
        optimizer: str | optimizers.Factory,
        max_grad_norm: float | None,
        graphed: bool,
    ) -> None:
        self.model, self.max_grad_norm, self.updates = model, max_grad_norm, 0
        self.choice, self.graphed = optimizer, graphed
        self.optimizer = optimizers.build(optimizer, model, graphed)
        self.latest: Tensor | float = math.nan  # the last update's loss
        self._gpu_loss, self._unchecked = model.device.zeros(), model.device.zeros()

    @property
    def loss(self) -> float:
        latest = self.latest
        return float(self.model.device.read(latest)) if isinstance(latest, Tensor) else latest

    def prepare(self, rate: float, count: int = 1) -> None:
        """The host's share of the next `count` updates, which no graph can hold."""
        if self.updates and self.updates % _CHECK_EVERY < count:
            self.check()
        self.optimizer.prepare(rate, self.updates, count)
        if not self.model.device.on_host:
            self.updates, self.latest = self.updates + count, self._gpu_loss

    def step(self, loss: Any) -> None:
        """Clip the model's gradient as `clip_grad_norm_` does, and apply it."""
        gradient, most = self.model.gradient, self.max_grad_norm
        if not self.model.device.on_host:
            self._unchecked.add_(self._gpu_loss.copy_(loss))
            if most is not None:
                norm = torch.linalg.vector_norm(gradient)
                gradient.div_(norm.add_(1e-6).div_(most).clamp_(min=1))
            return self.optimizer.step(1.0)
        length = math.sqrt(torch.dot(gradient, gradient).item())
        if not (loss <= LARGEST and math.isfinite(length)):
            raise FloatingPointError(DIVERGED.format("gradient" if loss <= LARGEST else "loss"))
        self.optimizer.step(1.0 if most is None else min(1.0, most / (length + 1e-6)))
        self.updates, self.latest = self.updates + 1, loss

    def check(self) -> None:
        device = self.model.device
        if not device.on_host:
            total = device.read(self._unchecked)
            self._unchecked.zero_()
            if not math.isfinite(total):
                raise FloatingPointError(DIVERGED.format("loss"))

    def __getstate__(self) -> dict[str, Any]:
        return {
            "arguments": (self.model, self.choice, self.max_grad_norm, self.graphed),
            "optimizer": _on_cpu(self.optimizer.state()),
            "progress": (self.updates, self.loss),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        Trainer.__init__(self, *state["arguments"])
        with torch.inference_mode(False):
            self.optimizer.restore(copy.deepcopy(state["optimizer"]))
        self.updates, self.latest = state["progress"]


def _on_cpu(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _on_cpu(part) for key, part in value.items()}
    # A copy, because multiprocessing moves what it sends into shared memory.
    return value.to("cpu", copy=True) if isinstance(value, Tensor) else copy.copy(value)


class Fit:
    """The gradient, on batches of one size, of `scale` times the sum of the rows' losses.

    A row's loss is e² / 2 for an error e, or with `huber` linear beyond 1.
    """

    def __init__(
        self, model: FlatNetwork, n: int, n_outputs: int, scale: float, huber: bool
    ) -> None:
        self._device = device = model.device
        self._pass = model.new_pass(n, True)
        self.errors = device.zeros(n)  # estimate minus target
        self._grad = device.zeros(n, n_outputs)
        outputs = map(device.operand, (self.errors, self._grad))
        self._fixed = float(scale), 1.0 if huber else math.inf, *outputs

    def differentiate(self, obs: Tensor, actions: Any, targets: Any, weights: Any = None) -> Any:
        """Set the model's gradient, and return the loss. All but `obs` are (n,) operands."""
        values = self._device.operand(self._pass.forward(obs))
        loss = self._device.rules.loss_gradient(values, actions, targets, weights, *self._fixed)
        self._pass.backward(self._grad)
        return loss
