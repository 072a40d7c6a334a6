"""The one update of every deep learner: move the values of some actions towards targets."""

import copy
import math
from typing import Any

import torch
from torch import Tensor

from . import optimizers
from .model import Model

_CHECK_EVERY = 1024  # updates between two looks at a GPU's losses
DIVERGED = "the {} is no longer finite; lower the learning rate, or scale rewards and observations"


class Trainer:
    """A model with its optimiser.

    On the CPU a loss that is not finite raises before it changes a weight. On a GPU that would
    stall every update, so the losses add up there until `check` reads them.
    """

    def __init__(
        self,
        model: Model,
        optimizer: str | optimizers.Factory,
        max_grad_norm: float | None,
        graphed: bool,
    ) -> None:
        self.model, self.max_grad_norm, self.updates = model, max_grad_norm, 0
        self.choice, self.graphed = optimizer, graphed
        self.optimizer = optimizers.build(optimizer, model, graphed)
        self.latest: Fit | float = math.nan
        self.unchecked = model.device.zeros()

    @property
    def loss(self) -> float:
        return self.latest if isinstance(self.latest, float) else self.latest.loss()

    def prepare(self, rate: float, count: int = 1) -> None:
        """The host's share of the next `count` updates, which no graph can hold."""
        if self.updates and self.updates % _CHECK_EVERY < count:
            self.check()
        self.optimizer.prepare(rate, self.updates, count)
        self.updates += count

    def step(self) -> None:
        """Clip the model's gradient as `clip_grad_norm_` does, and apply it."""
        gradient, most = self.model.gradient, self.max_grad_norm
        if self.model.device.on_host:
            norm = math.sqrt(torch.dot(gradient, gradient).item())
            if not math.isfinite(norm):
                raise FloatingPointError(DIVERGED.format("gradient"))
            if most is not None and norm + 1e-6 > most:
                gradient.mul_(most / (norm + 1e-6))
        elif most is not None:
            gradient.div_(torch.linalg.vector_norm(gradient).add_(1e-6).div_(most).clamp_(min=1))
        self.optimizer.step()

    def check(self) -> None:
        device = self.model.device
        if not device.on_host:
            total = device.read(self.unchecked)
            self.unchecked.zero_()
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
    return value.cpu() if isinstance(value, Tensor) else copy.copy(value)


class Fit:
    """The gradient, on batches of one size, of `scale` times the sum of the rows' losses.

    A row's loss is e² / 2 for an error e, or with `huber` linear beyond 1.
    """

    def __init__(self, trainer: Trainer, n: int, n_outputs: int, scale: float, huber: bool) -> None:
        device = trainer.model.device
        self._trainer, self._pass, self._huber = trainer, trainer.model.new_pass(n, True), huber
        self._scale = None if scale == 1 else device.zeros().fill_(scale)
        self._on_host = device.on_host
        self.errors, self._slopes = device.zeros(n), device.zeros(n)  # estimate minus target
        self._error_column, self._slope_column = self.errors[:, None], self._slopes[:, None]
        self._by_output = device.zeros(n, n_outputs)

    def differentiate(
        self, obs: Tensor, actions: Tensor, targets: Tensor, weights: Tensor | None = None
    ) -> None:
        """Set the model's gradient. `actions` is (n, 1); `targets` and `weights` are (n,)."""
        errors, slopes = self.errors, self._slopes
        torch.gather(self._pass.forward(obs), 1, actions, out=self._error_column)
        errors.sub_(targets)
        if self._huber:
            torch.clamp(errors, -1.0, 1.0, out=slopes)
        else:
            slopes.copy_(errors)
        if self._scale is not None:
            slopes.mul_(self._scale)
        if weights is not None:
            slopes.mul_(weights)
        self._trainer.latest = self
        bound = torch.dot(errors, slopes)  # from the loss to twice the loss
        if not self._on_host:
            self._trainer.unchecked.add_(bound)
        elif not math.isfinite(bound.item()):
            raise FloatingPointError(DIVERGED.format("loss"))
        self._pass.backward(self._by_output.zero_().scatter_(1, actions, self._slope_column))

    def loss(self) -> float:
        """That of the last batch."""
        bent = self.errors.clamp(-1, 1) if self._huber else self.errors
        return float(
            self._trainer.model.device.read(torch.dot(self.errors - bent / 2, self._slopes))
        )
