"""Steps on a model's flat weights, by its flat gradient."""

import reprlib
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .._utils import checks as check
from ..kernels.deep import descent
from .model import FlatNetwork

Factory: TypeAlias = Callable[..., torch.optim.Optimizer]

_NEGLIGIBLE = 1e-30
_FEW_WEIGHTS = 2**17  # up to which a step on a CPU has no use for threads
_FLUSH_EVERY = 128  # steps, in which Adam's mean decays from _NEGLIGIBLE to no less than 1e-36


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

    def _shorten(self, share: float) -> None:
        if share < 1:
            self._model.gradient.mul_(share)

    def state(self) -> dict[str, Any]:
        """Tensors and numbers, as in a `state_dict`."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        """In place, so that a captured graph stays right."""
        for name, tensor in self.state().items():
            tensor.copy_(state[name])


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
        # The averages of a dead unit decay into subnormal numbers, on which many CPUs crawl.
        if updates % _FLUSH_EVERY < count and self._model.device.on_host:
            for average in (self._mean, self._square):
                torch.hardshrink(average, _NEGLIGIBLE, out=average)

    def step(self, share: float) -> None:
        if self._arrays:  # the weights anew, since `share_memory` moves them
            weights, (gradient, mean, square, steps) = self._model.weights.numpy(), self._arrays
            return descent.adam_step(weights, gradient, mean, square, steps, self._rate, share)
        self._shorten(share)
        torch._fused_adam_(
            *self._lists,
            [],
            [self._steps.add_(self._one)],
            lr=self._rate,
            beta1=descent.MEAN_DECAY,
            beta2=descent.SQUARE_DECAY,
            weight_decay=0.0,
            eps=descent.EPSILON,
            amsgrad=False,
            maximize=False,
        )

    def state(self) -> dict[str, Any]:
        return {"exp_avg": self._mean, "exp_avg_sq": self._square, "step": self._steps}


class Borrowed(Optimizer):
    """One of `torch.optim`, on the module's own parameters."""

    def __init__(self, model: FlatNetwork, factory: Factory) -> None:
        super().__init__(model, graphed=False)
        self._inner = factory(model.parameters, lr=1e-3)
        if not isinstance(self._inner, torch.optim.Optimizer):
            kind = type(self._inner).__name__
            raise TypeError(f"optimizer returns a {kind}; expected a torch.optim.Optimizer")

    def step(self, share: float) -> None:
        self._shorten(share)
        for group in self._inner.param_groups:
            group["lr"] = self._rate
        for parameter, gradient in zip(self._model.parameters, self._model.gradients, strict=True):
            parameter.grad = gradient
        self._inner.step()

    def state(self) -> dict[str, Any]:
        return self._inner.state_dict()

    def restore(self, state: dict[str, Any]) -> None:
        self._inner.load_state_dict(state)


def checked(value: Any) -> str | Factory:
    if isinstance(value, str):
        return check.choice("optimizer", value, ("adam", "sgd"))
    if not callable(value):
        raise TypeError(
            f"optimizer is {reprlib.repr(value)}; expected 'adam', 'sgd', or a class of "
            "torch.optim, which the agent calls with its own parameters and lr="
        )
    if isinstance(value, partial) and "lr" in value.keywords:
        raise ValueError(
            f"optimizer sets lr={value.keywords['lr']}, which the agent would overwrite; "
            "pass it as DQN's learning_rate=, or as alpha="
        )
    return value


def build(choice: str | Factory, model: FlatNetwork, graphed: bool) -> Optimizer:
    if isinstance(choice, str):
        return (Adam if choice == "adam" else Optimizer)(model, graphed)
    return Borrowed(model, choice)
