"""The one update of every deep learner: move the values of some actions towards targets."""

import math
from typing import Any

import torch
from torch import Tensor

from .._core.collector import MOST_STEPS
from .._core.watching import mean
from .._io.fields import Fields
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.deep.optimizers import LARGEST, TRAINING
from ..kernels.deep.scaling import UNIT
from . import optimizers
from .devices import Device
from .model import FlatNetwork
from .records import new_record
from .scaled_mlp import scaled_part

_CHECK_EVERY = 1024  # A GPU's losses are read once in this many updates.
_INSPECT_EVERY = 64  # The module is searched for replaced parameters once in this many updates.
DIVERGED = "the {} is no longer finite; lower the learning rate, or scale rewards and observations"


class Tally:
    """The running sums behind the "loss" and "value" of an agent's `metrics`.

    Whatever makes an update adds to `sums`, which lie where the network does and never move: the
    losses, the updates, the estimates that were fitted, and their number.
    """

    def __init__(self, device: Device, on_host: Array) -> None:
        self._device = device
        self.sums: Any = on_host if device.on_host else device.zeros(4).double()

    def add_loss(self, loss: Any) -> None:
        self.sums[0] += loss
        self.sums[1] += 1

    def add_values(self, errors: Any, targets: Any) -> None:
        self.sums[2] += (errors + targets).sum()
        self.sums[3] += len(errors)

    def restart(self) -> None:
        self.sums[:] = 0

    def means(self) -> dict[str, float]:
        sums = self.sums if self._device.on_host else self._device.read(self.sums)
        return {"loss": mean(*sums[:2]), "value": mean(*sums[2:])}


class Trainer:
    """A model with its optimiser.

    On the CPU a loss that is not finite raises before it changes a weight. On a GPU that would
    stall every update, so the losses add up there until `check` reads them. A compiled rule
    makes the same updates through `record`.
    """

    def __init__(
        self,
        model: FlatNetwork,
        optimizer: str | optimizers.Factory,
        max_grad_norm: float | None,
        graphed: bool,
    ) -> None:
        self.model, self.max_grad_norm, self.graphed = model, max_grad_norm, graphed
        self.optimizer = optimizers.build(optimizer, model, graphed)
        self.record = new_record(TRAINING, loss=math.nan, max_grad_norm=max_grad_norm or math.inf)
        self.tally = Tally(model.device, self.record.array["sums"][0])
        self._gpu_loss, self._unchecked = model.device.zeros(), model.device.zeros()
        self._loss_is_on_gpu, self._next_inspection = False, 0

    @property
    def updates(self) -> int:
        return self.record.updates

    @property
    def loss(self) -> float:
        """That of the last update."""
        on_gpu = self._loss_is_on_gpu
        return float(self.model.device.read(self._gpu_loss)) if on_gpu else self.record.loss

    def compiled(self) -> Array:
        """Its TRAINING, for a model on the host."""
        for name, place in self.optimizer.places().items():
            setattr(self.record, name, place)
        return self.record.array

    def inspect(self) -> None:
        """Take in changes that the user has made to the module."""
        if self.model.exposed:
            if self.updates >= self._next_inspection:
                self.model.require_intact()
                self._next_inspection = self.updates + _INSPECT_EVERY
            self.model.gather()

    def prepare(self, rate: float, count: int = 1) -> None:
        """The host's share of the next `count` updates, which no graph can hold."""
        if self.updates and self.updates % _CHECK_EVERY < count:
            self.check()
        self.inspect()
        self.optimizer.prepare(rate, self.updates, count)
        if not self.model.device.on_host:
            self.record.updates, self._loss_is_on_gpu = self.updates + count, True

    def step(self, loss: Any) -> None:
        """Clip the model's gradient as `clip_grad_norm_` does, and apply it."""
        self.model.gather()
        gradient, most = self.model.gradient, self.max_grad_norm
        if not self.model.device.on_host:
            self._unchecked.add_(self._gpu_loss.copy_(loss))
            self.tally.add_loss(loss)
            if most is not None:
                norm = torch.linalg.vector_norm(gradient)
                gradient.div_(norm.add_(1e-6).div_(most).clamp_(min=1))
            return self.optimizer.step(1.0)
        length = math.sqrt(torch.dot(gradient, gradient).item())
        if not (loss <= LARGEST and math.isfinite(length)):
            raise FloatingPointError(DIVERGED.format("gradient" if loss <= LARGEST else "loss"))
        self.optimizer.step(1.0 if most is None else min(1.0, most / (length + 1e-6)))
        self.record.updates, self.record.loss = self.updates + 1, loss
        self.tally.add_loss(loss)

    def check(self) -> None:
        device = self.model.device
        if not device.on_host:
            total = device.read(self._unchecked)
            self._unchecked.zero_()
            if not math.isfinite(total):
                raise FloatingPointError(DIVERGED.format("loss"))

    def state_dict(self) -> dict[str, Any]:
        progress = {"updates": self.updates, "loss": self.loss}
        return progress | self.model.state_dict() | self.optimizer.state_dict()

    def load_state_dict(self, state: Fields) -> None:
        self.record.updates = check.count("updates", state["updates"], most=MOST_STEPS)
        self.record.loss = check.number("loss", state["loss"])
        with torch.inference_mode(False):
            self.model.load_state_dict(state)
            self.optimizer.load_state_dict(state)


class Fit:
    """The gradient, on batches of one size, of `scale` times the sum of the rows' losses.

    A row's loss is e² / 2 for an error e, or with `huber` linear beyond 1.
    """

    def __init__(self, trainer: Trainer, n: int, scale: float, huber: bool) -> None:
        model, self._tally = trainer.model, trainer.tally
        self._device = device = model.device
        self._pass = model.new_pass(n, True)
        self._scaled = scaled_part(model.module) if model.architecture else None
        self.errors = device.zeros(n)  # Each is an estimate minus its target.
        self._grad = device.zeros(n, model.n_outputs)
        outputs = map(device.operand, (self.errors, self._grad))
        self._fixed = float(scale), 1.0 if huber else math.inf, *outputs

    def differentiate(self, obs: Tensor, actions: Any, targets: Any, weights: Any = None) -> Any:
        """Set the model's gradient, and return the loss. All but `obs` are (n,) operands."""
        values = self._device.operand(self._pass.forward(obs))
        loss = self._device.rules.loss_gradient(values, actions, targets, weights, *self._fixed)
        if self._scaled is not None:  # This is `gradient_share` of kernels/deep/rescaling.py.
            unit = self._scaled.totals[UNIT]
            self._grad.div_(unit * unit.clamp(max=self._fixed[1]))
        self._pass.backward(self._grad)
        self._tally.add_values(self._fixed[2], targets)
        return loss
