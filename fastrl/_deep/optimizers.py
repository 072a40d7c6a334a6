"""Steps on a model's flat weights, by its flat gradient."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from .._io.fields import External, Fields
from .._utils import checks as check
from .._utils.messages import brief
from ..kernels.deep.optimizers import EPSILON, MEAN_DECAY, SQUARE_DECAY, adam_step
from .model import FlatNetwork, as_arrays, fill_tensors

Factory: TypeAlias = Callable[..., torch.optim.Optimizer]

_NEGLIGIBLE = 1e-30
_FEW_WEIGHTS = 2**17  # Up to this size, a step on a CPU has no use for threads.
_FLUSH_EVERY = 128  # In these steps Adam's mean decays from _NEGLIGIBLE to no less than 1e-36.


class Optimizer:
    """Plain gradient descent, and the base of the others."""

    def __init__(self, model: FlatNetwork, graphed: bool) -> None:
        self._model, self._value = model, -1.0
        # A graph would freeze a Python number at its capture.
        self._rate: Any = model.device.zeros() if graphed and not model.device.on_host else 0.0

    def prepare(self, rate: float, updates: int, count: int) -> None:
        """The host's work before `count` steps, which follow `updates` earlier ones."""
        if rate != self._value:
            self._value = rate
            self._rate = self._rate.fill_(rate) if isinstance(self._rate, Tensor) else float(rate)

    def step(self, share: float) -> None:
        """Follow this share of the gradient."""
        model = self._model
        if isinstance(self._rate, Tensor):
            model.weights.addcmul_(model.gradient, self._rate, value=-share)
        else:
            model.weights.sub_(model.gradient, alpha=self._rate * share)

    def places(self) -> dict[str, int]:
        """Where a compiled rule finds this optimiser's state, as fields of its TRAINING."""
        return {}

    def _scale_gradient(self, share: float) -> None:
        if share < 1:
            self._model.gradient.mul_(share)

    def state_dict(self) -> dict[str, Any]:
        """Each parameter's state goes by its name, as `torch.optim` would hold it."""
        return {"optimizer_state": {name: as_arrays(x) for name, x in self._by_parameter().items()}}

    def load_state_dict(self, state: Fields) -> None:
        """Tensors are filled in place, so that a captured graph stays right."""
        for name, tensors in self._by_parameter().items():
            fill_tensors(state.part("optimizer_state").part(name), tensors)

    def _by_parameter(self) -> dict[str, dict[str, Any]]:
        return {}


class Adam(Optimizer):
    """`torch.optim.Adam` with its defaults, but without the class, whose own work per step takes
    as long as a small network's whole update."""

    def __init__(self, model: FlatNetwork, graphed: bool) -> None:
        super().__init__(model, graphed)
        zeros, size = model.device.zeros, len(model.weights)
        self._mean, self._square = zeros(size), zeros(size)
        self._steps, self._one = zeros(), zeros().fill_(1)
        self._lists = [model.weights], [model.gradient], [self._mean], [self._square]
        self._arrays: list[Any] = []
        if model.device.on_host and size <= _FEW_WEIGHTS:
            flat = model.gradient, self._mean, self._square, self._steps[None]
            self._arrays = [tensor.numpy() for tensor in flat]

    def prepare(self, rate: float, updates: int, count: int) -> None:
        super().prepare(rate, updates, count)
        # The averages of a dead unit decay into subnormal numbers, which are slow on many CPUs.
        if updates % _FLUSH_EVERY < count and self._model.device.on_host and not self._arrays:
            for average in (self._mean, self._square):
                torch.hardshrink(average, _NEGLIGIBLE, out=average)

    def places(self) -> dict[str, int]:
        tensors = {"mean_at": self._mean, "square_at": self._square, "steps_at": self._steps}
        return {name: tensor.data_ptr() // 4 for name, tensor in tensors.items()}

    def step(self, share: float) -> None:
        if self._arrays:  # The weights are looked up each time, since `share_memory` moves them.
            weights, (gradient, mean, square, steps) = self._model.weights.numpy(), self._arrays
            return adam_step(weights, gradient, mean, square, steps, self._rate, share)
        self._scale_gradient(share)
        torch._fused_adam_(
            *self._lists,
            [],
            [self._steps.add_(self._one)],
            lr=self._rate,
            beta1=MEAN_DECAY,
            beta2=SQUARE_DECAY,
            weight_decay=0.0,
            eps=EPSILON,
            amsgrad=False,
            maximize=False,
        )

    def _by_parameter(self) -> dict[str, dict[str, Any]]:
        model = self._model
        moments = zip(model.names, model.views(self._mean), model.views(self._square), strict=True)
        return {k: {"step": self._steps, "exp_avg": m, "exp_avg_sq": v} for k, m, v in moments}


class TorchOptimizer(Optimizer):
    """One of `torch.optim`, on the module's own parameters."""

    def __init__(self, model: FlatNetwork, factory: Factory) -> None:
        super().__init__(model, graphed=False)
        self._inner = factory(model.parameters, lr=1e-3)
        if not isinstance(self._inner, torch.optim.Optimizer):
            kind = type(self._inner).__name__
            raise TypeError(f"optimizer returns a {kind}; expected a torch.optim.Optimizer")

    def step(self, share: float) -> None:
        self._scale_gradient(share)
        for group in self._inner.param_groups:
            group["lr"] = self._rate
        for parameter, gradient in zip(self._model.parameters, self._model.gradients, strict=True):
            parameter.grad = gradient
        self._inner.step()

    def _by_parameter(self) -> dict[str, dict[str, Any]]:
        pairs = zip(self._model.names, self._model.parameters, strict=True)
        state = self._inner.state
        return {name: state[tensor] for name, tensor in pairs if tensor in state}

    def state_dict(self) -> dict[str, Any]:
        """Some optimisers keep state in their groups or beside the parameters', of any type."""
        rest = self._inner.state_dict()
        rest["state"] = {key: x for key, x in rest["state"].items() if not isinstance(key, int)}
        return super().state_dict() | {"optimizer_groups": External(rest)}

    def load_state_dict(self, state: Fields) -> None:
        inner, saved = self._inner, state["optimizer_state"]
        names = dict(zip(self._model.parameters, self._model.names, strict=True))
        listed = [(tensor, group) for group in inner.param_groups for tensor in group["params"]]
        entries = {
            k: {
                key: _laid_out_as(tensor, key, value, bool(group.get("fused")))
                for key, value in dict(saved[names[tensor]]).items()
            }
            for k, (tensor, group) in enumerate(listed)
            if names[tensor] in saved
        }
        rest = state.held("optimizer_groups") or inner.state_dict()
        inner.load_state_dict(rest | {"state": rest["state"] | entries})


def _laid_out_as(parameter: Tensor, key: str, value: Any, fused: bool) -> Any:
    """An entry of an optimiser's state with its parameter's strides, which fused kernels assume."""
    if not isinstance(value, np.ndarray):
        return value
    if value.shape == parameter.shape:
        return torch.empty_like(parameter).copy_(torch.from_numpy(value))
    if fused:
        check.shaped(key, value, () if key == "step" else tuple(parameter.shape))
    return torch.from_numpy(value)


def checked(value: Any, rate_name: str) -> str | Factory:
    """`rate_name` is the agent's argument for the step size."""
    if isinstance(value, str):
        return check.choice("optimizer", value, ("adam", "sgd"))
    if not callable(value):
        raise TypeError(
            f"optimizer is {brief(value)}; expected 'adam', 'sgd', or a class of "
            "torch.optim, which the agent calls with its own parameters and lr="
        )
    if isinstance(value, partial) and "lr" in value.keywords:
        raise ValueError(
            f"optimizer sets lr={value.keywords['lr']}, which the agent would overwrite; "
            f"pass it to the agent as {rate_name}="
        )
    return value


def build(choice: str | Factory, model: FlatNetwork, graphed: bool) -> Optimizer:
    if isinstance(choice, str):
        return (Adam if choice == "adam" else Optimizer)(model, graphed)
    return TorchOptimizer(model, choice)
