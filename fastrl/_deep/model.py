"""A network whose parameters are views of one flat tensor, and its passes through autograd.

With one tensor of weights and one of gradients, clipping, an optimiser's step and a target's
update are one operation each, however many layers there are.
"""

import copy
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol, Self

import torch
from torch import Tensor, nn

from .._io.fields import External, Fields
from .._replay.fields import lengths
from .._utils import checks as check
from ..kernels.deep.network import ALIGNMENT
from . import products
from .devices import Device, reopen
from .networks import ConvNet, Mlp, require_fit
from .observations import Observations
from .threads import OneThread

OWN = "own"  # In a file, this stands for a module or a function that `load` must be given.
_LITTLE_WORK = 2**23  # A pass over this many weights times rows takes about 0.2 ms.
_AS_IT_IS = nullcontext()
_NOT_INTACT = (
    "the network's parameters were replaced, frozen, or moved to another device or dtype; "
    "change them in place, as load_state_dict does, or work on a deep copy"
)


def padded(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Pass(Protocol):
    """The work on batches of one size."""

    def forward(self, obs: Tensor) -> Tensor:
        """Stored observations to values, (n, outputs), which the next call may overwrite."""

    def backward(self, grad: Tensor) -> None:
        """Set the model's `gradient`, given the loss's gradient by the last values."""


class FlatNetwork:
    def __init__(
        self,
        module: nn.Module,
        observations: Observations,
        n_outputs: int,
        device: Device,
        noise: int | None,
        architecture: dict[str, Any] | None = None,
    ) -> None:
        """It takes `module` over. `architecture` has the arguments that made a built-in one.

        `noise` seeds the next passes of a module that draws random numbers, as dropout does.
        """
        self.module, self.observations, self.device = module.to(device.place), observations, device
        self.n_outputs, self.noise, self.architecture = n_outputs, noise, architecture
        self.row_size = math.prod(observations.input_shape)  # A pass takes this many floats a row.
        self.parameters = [p for p in module.eval().parameters() if p.requires_grad]
        self.weights = self._new_flat()
        self.gradient = self._new_flat()
        self.gradients = list(self.views(self.gradient))
        self._views = list(self.views(self.weights))
        for parameter, view in zip(self.parameters, self._views, strict=True):
            parameter.data, parameter.grad = view.copy_(parameter.detach()), None
        self.exposed = architecture is None  # Whether the user's code can reach the module.
        self._has_constants = bool(self._constants())
        every = list(module.parameters())
        # Convolutions and sequences use each weight many times, so their work is not known.
        plain = len(observations.input_shape) == 1 and all(p.ndim <= 2 for p in every)
        known = device.on_host and (plain or isinstance(module, Mlp))
        self._few_rows = _LITTLE_WORK // sum(p.numel() for p in every) if known else 0

    def _constants(self) -> list[Tensor]:
        """Buffers and frozen parameters, which lie outside `weights`."""
        frozen = [tensor for tensor in self.module.parameters() if not tensor.requires_grad]
        return [*self.module.buffers(), *frozen]

    def _new_flat(self) -> Tensor:
        return self.device.zeros(sum(padded(parameter.numel()) for parameter in self.parameters))

    def views(self, flat: Tensor) -> Iterator[Tensor]:
        """Where each parameter, or its gradient, lies."""
        start = 0
        for parameter in self.parameters:
            strides = torch.empty_like(parameter).stride()  # This keeps a channels-last layout.
            yield flat.as_strided(parameter.shape, strides, start)
            start += padded(parameter.numel())

    def new_pass(self, n: int, training: bool) -> Pass:
        return _AutogradPass(self, n, training)

    def threads(self, n: int) -> AbstractContextManager[None]:
        """A block for the work on batches of n rows."""
        return OneThread() if n <= self._few_rows else _AS_IT_IS

    def drawing(self) -> AbstractContextManager[None]:
        return _AS_IT_IS if self.noise is None else self.device.seeded(self.noise)

    def leave_training_mode(self) -> None:
        """Call this after updates, since the user may hold the module and call it at any time."""
        if self.module.training:
            self.module.eval()

    def follow(self, other: "FlatNetwork", tau: float) -> None:
        """Move this share of the way to another model's weights, and copy its constants."""
        self.gather()
        other.gather()
        with self.threads(1):
            if tau == 1:
                self.weights.copy_(other.weights)
            else:
                self.weights.lerp_(other.weights, tau)
        if self._has_constants:
            for mine, theirs in zip(self._constants(), other._constants(), strict=True):
                mine.copy_(theirs)

    def expose(self) -> nn.Module:
        """The module, for the user."""
        self.exposed = True
        self.require_intact()
        return self.module.eval()

    def gather(self) -> None:
        """Copy back into `weights` each parameter that has moved out. Call it before using them.

        A recurrent layer's `flatten_parameters` moves them on a GPU, as does assigning to `.data`.
        """
        if not self.exposed:
            return
        for parameter, view in zip(self.parameters, self._views, strict=True):
            if parameter.data_ptr() != view.data_ptr():
                if len({(x.shape, x.dtype, x.device) for x in (parameter, view)}) > 1:
                    raise RuntimeError(_NOT_INTACT)
                parameter.data = view.copy_(parameter.detach())

    def require_intact(self) -> None:
        """A parameter that was replaced or frozen would silently differ from what learns."""
        if self.exposed:
            now = (id(tensor) for tensor in self.module.parameters() if tensor.requires_grad)
            if set(now) != set(map(id, self.parameters)):
                raise RuntimeError(_NOT_INTACT)
            self.gather()

    def clone(self) -> Self:
        with torch.inference_mode(False):  # Tensors made in that mode could never learn.
            rest = self.observations, self.n_outputs, self.device, self.noise, self.architecture
            return type(self)(copy.deepcopy(self.module), *rest)

    @property
    def names(self) -> list[str]:
        """The names of `parameters`."""
        return [name for name, tensor in self.module.named_parameters() if tensor.requires_grad]

    def tensors(self) -> dict[str, Tensor]:
        """All but the sparse ones, which are no arrays and travel with the module."""
        named = [*self.module.named_parameters(), *self.module.named_buffers()]
        return {name: tensor for name, tensor in named if tensor.layout == torch.strided}

    def state_dict(self) -> dict[str, Any]:
        self.require_intact()
        # A module is copied, since each of its views would be pickled with all of the flat tensor.
        own = self.architecture or External(copy.deepcopy(self.module).cpu(), OWN)
        state = {"architecture": own, "device": External(self.device, self.device.request)}
        return state | {"network": as_arrays(self.tensors()), "noise_seed": self.noise}

    @staticmethod
    def arguments(state: Fields, observations: Observations) -> dict[str, Any]:
        """What to pass to an agent's constructor for a network that can load this state."""
        found = {"device": state.given("device", None) or reopen(state["device"])}
        if state["architecture"] == OWN:
            module = state.held("architecture")
            return found | {"network": state.given("network") if module is None else module}
        saved = state.part("architecture")
        kind, shape = saved["network"], observations.input_shape
        if kind == "cnn":  # The files that name no order have the channels on the shorter axis.
            kind = "cnn_hwc" if len(shape) == 3 and shape[2] < shape[0] else "cnn_chw"
        # Without this check, a damaged size would be allocated before it was found to be wrong.
        weights = state.part("network")
        sizes = {size for name in weights.names() for size in weights.shape(name)}
        wanted = {*lengths("hidden", saved["hidden"]), *[math.prod(shape)] * (kind == "mlp")}
        if absent := wanted - sizes:
            raise ValueError(f"the network has no layer with {max(absent):,} inputs or outputs")
        found |= {"network": kind, "hidden": saved["hidden"]}
        return found | dict.fromkeys(filter(saved.get, ("dueling", "layer_norm", "rescale")), True)

    def load_state_dict(self, state: Fields) -> None:
        fill_tensors(state.part("network"), self.tensors())
        if "noise_seed" in state:
            self.noise = check.count("noise_seed", state["noise_seed"], most=2**64 - 1)


def as_arrays(tensors: dict[str, Any]) -> dict[str, Any]:
    return {k: x.detach().cpu().numpy() if isinstance(x, Tensor) else x for k, x in tensors.items()}


def fill_tensors(state: Fields, tensors: dict[str, Tensor]) -> None:
    """Read each tensor in place, so that the views of a flat tensor stay views."""
    if extra := state.names() - tensors.keys():
        raise ValueError(f"the network has no {min(extra)}")
    for name, tensor in tensors.items():
        host = tensor.detach().cpu()
        state.fill(name, host.numpy())
        if tensor.device != host.device:
            tensor.detach().copy_(host)


class _AutogradPass:
    def __init__(self, model: FlatNetwork, n: int, training: bool) -> None:
        self._model, self._training = model, training
        self._inputs = model.device.zeros(n, *model.observations.input_shape)
        if isinstance(model.module, ConvNet):
            self._inputs = model.module.laid_out(self._inputs)
        # A CPU interleaves a few channels three times as fast one by one.
        interleaved = model.device.on_host and n > 1 and not self._inputs.is_contiguous()
        self._channels = self._inputs.unbind(1) if interleaved else ()
        self._output: Tensor | None = None

    def forward(self, obs: Tensor) -> Tensor:
        model, training = self._model, self._training
        if self._channels:
            torch._foreach_copy_(self._channels, obs.unbind(1))
        else:
            model.observations.load(obs, self._inputs)
        if model.exposed and model.module.training != training:  # No built-in layer has modes.
            model.module.train(training)
        ordinary = torch.inference_mode(False) if torch.is_inference_mode_enabled() else _AS_IT_IS
        with model.drawing(), ordinary, torch.set_grad_enabled(training):
            with products.own_pass:
                output = model.module(self._inputs)
            if output.ndim < 2:  # It has one output, or the module squeezed a batch of one.
                output = output.reshape(len(obs), -1)
        require_fit(self._inputs, output, model.n_outputs)  # Kernels read it unchecked.
        self._output = output if training else None
        return output.detach().float().contiguous()

    def backward(self, grad: Tensor) -> None:
        model, output, self._output = self._model, self._output, None
        assert output is not None
        gradients = torch.autograd.grad(output, model.parameters, grad, materialize_grads=True)
        torch._foreach_copy_(model.gradients, gradients)
        if model.noise is not None:
            model.noise += 1
