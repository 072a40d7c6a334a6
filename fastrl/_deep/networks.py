"""The built-in networks, as ordinary torch modules, and the checks on a user's own."""

import copy
import math
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._replay import memory
from .._replay.fields import lengths
from .._utils import checks as check
from .._utils.messages import brief
from . import products
from .devices import Device
from .observations import Observations

_KINDS = "mlp", "cnn", "cnn_chw", "cnn_hwc", "small_cnn", "small_cnn_chw", "small_cnn_hwc"
_BYTES_PER_WEIGHT = 20  # itself, its gradient, its target and Adam's two averages
_LEAST_SCREEN = 36  # pixels a side, below which the strides for Atari leave nothing
# Channels, kernel, stride and padding. The first are those of Mnih et al. (2015).
_FOR_SCREENS = (32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)
_FOR_BOARDS = (16, 3, 1, 1), (32, 3, 2, 1), (32, 3, 1, 1)
_LEAST_UNPADDED = 8  # On a smaller board, the cells at the edge are too many to lose.


class DenseLayer(nn.Linear):
    def reset_parameters(self) -> None:
        """`build` sets them, without torch's global generator."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            return nn.functional.linear(input, self.weight, self.bias)
        return products.linear(input, self.weight, self.bias)


class Conv2d(nn.Conv2d):
    def reset_parameters(self) -> None:
        """`build` sets them, without torch's global generator."""


class ChannelNorm(nn.LayerNorm):
    """LayerNorm over the channels of each pixel, as in PQN (Gallici et al. 2024)."""

    def forward(self, input: Tensor) -> Tensor:
        pixels, shape = input.permute(0, 2, 3, 1), self.normalized_shape
        return nn.functional.layer_norm(pixels, shape, self.weight, self.bias).permute(0, 3, 1, 2)


class Dueling(nn.Module):
    """Q = V + A − mean(A), each from its own half of the last hidden layer (Wang et al. 2016)."""

    def __init__(self, width: int, n_actions: int) -> None:
        super().__init__()
        self.value, self.advantage = DenseLayer(width, 1), DenseLayer(width, n_actions)

    def forward(self, features: Tensor) -> Tensor:
        for_value, for_advantage = features.chunk(2, dim=1)
        advantages = self.advantage(for_advantage)
        return self.value(for_value) + advantages - advantages.mean(dim=1, keepdim=True)


class Mlp(nn.Module):
    """Fully connected layers with ReLU between them, and perhaps LayerNorm before each ReLU."""

    def __init__(self, n_inputs: int, hidden: list[int], n_outputs: int, dueling: bool) -> None:
        super().__init__()
        widths = [n_inputs, *hidden[:-1], 2 * hidden[-1]] if dueling else [n_inputs, *hidden]
        n_weights = sum(a * b for a, b in pairwise([*widths, n_outputs]))
        if (n_bytes := _BYTES_PER_WEIGHT * n_weights) > memory.installed():
            raise memory.CapacityError(
                f"hidden is {brief(hidden)} after {n_inputs:,} inputs, which needs "
                f"{n_bytes / 2**30:,.1f} GiB to train; this machine has "
                f"{memory.installed() / 2**30:,.1f} GiB"
            )
        self.hidden = nn.ModuleList(DenseLayer(*pair) for pair in pairwise(widths))
        self.norms = nn.ModuleList(nn.Identity() for _ in hidden)
        self.head = Dueling(hidden[-1], n_outputs) if dueling else DenseLayer(widths[-1], n_outputs)

    def add_norms(self) -> None:
        layers: Any = self.hidden
        self.norms = nn.ModuleList(nn.LayerNorm(layer.out_features) for layer in layers)

    def forward(self, obs: Tensor) -> Tensor:
        features = obs.reshape(obs.shape[0], -1)
        for layer, norm in zip(self.hidden, self.norms):  # noqa: B905 (TorchScript has no strict)
            features = norm(layer(features)).relu_()
        return self.head(features)


class ConvNet(nn.Module):
    """Convolutions with ReLU, perhaps with LayerNorm before each ReLU, and then an `Mlp`."""

    def __init__(
        self, images: Observations, kind: str, hidden: list[int], n_outputs: int, dueling: bool
    ) -> None:
        super().__init__()
        shape, self.scale = images.input_shape, images.scale
        self.has_channels = len(shape) == 3
        self.channels_last = self.has_channels and kind.endswith("hwc")
        channels, *sides = (shape[2], *shape[:2]) if self.channels_last else (1, *shape)[-3:]
        self.convolutions = nn.ModuleList()
        for width, kernel, stride, padding in _convolutions(kind, min(sides)):
            self.convolutions.append(Conv2d(channels, width, kernel, stride, padding))
            channels, sides = width, [(n + 2 * padding - kernel) // stride + 1 for n in sides]
        self.norms = nn.ModuleList(nn.Identity() for _ in self.convolutions)
        self.dense = Mlp(channels * math.prod(sides), hidden, n_outputs, dueling)

    def add_norms(self) -> None:
        layers: Any = self.convolutions
        self.norms = nn.ModuleList(ChannelNorm(layer.out_channels) for layer in layers)
        self.dense.add_norms()

    def laid_out(self, obs: Tensor) -> Tensor:
        """The batch with its channels side by side in memory, which spares `forward` a copy."""
        if not self.has_channels or self.channels_last:
            return obs
        with torch.inference_mode(False):
            return obs.contiguous(memory_format=torch.channels_last)

    def forward(self, obs: Tensor) -> Tensor:
        images = obs if self.has_channels else obs.unsqueeze(1)
        features = images.permute(0, 3, 1, 2) if self.channels_last else images
        if self.scale != 1:
            features = features * self.scale
        for convolution, norm in zip(self.convolutions, self.norms):  # noqa: B905
            features = norm(convolution(features)).relu()
        return self.dense(features.permute(0, 2, 3, 1))  # This is their order in memory.


def _convolutions(kind: str, side: int) -> tuple[tuple[int, int, int, int], ...]:
    if kind.startswith("small"):  # This is the network of Young and Tian (2019) for MinAtar.
        return ((16, 3, 1, int(side < _LEAST_UNPADDED)),)
    return _FOR_SCREENS if side >= _LEAST_SCREEN else _FOR_BOARDS


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    """Two equal neighbours are the sides of a square image. Otherwise channels are the fewer."""
    first, middle, last = shape
    return first == middle or (middle != last and last <= first)


def choose(
    kind: Any, hidden: Any, stacked: bool, observations: Observations
) -> tuple[str, list[int]]:
    """The full name and the hidden widths of the built-in network that these arguments ask for.

    `stacked` says that an observation's first axis is known to hold frames.
    """
    shape = observations.input_shape
    channels_last = len(shape) == 3 and _has_channels_last(shape) and not stacked
    if kind is None:
        small = min(shape[:2] if channels_last else shape[-2:]) < _LEAST_SCREEN
        screen = len(shape) == 2 and observations.dtype == np.uint8 and not small
        kind = ("small_cnn" if small else "cnn") if len(shape) == 3 or screen else "mlp"
    elif not isinstance(kind, str):
        raise TypeError(f"network is {brief(kind)}; expected an nn.Module, or a name such as 'mlp'")
    kind = check.choice("network", kind, _KINDS)
    if hidden is None:
        hidden = (64, 64) if kind == "mlp" else (128,) if kind.startswith("small") else (512,)
    widths = list(lengths("hidden", hidden))
    if kind != "mlp" and len(shape) not in (2, 3):
        raise ValueError(f"network is {kind!r}, which needs images; the agent has {observations}")
    if kind.endswith("cnn"):
        kind += "_hwc" if channels_last else "_chw"
    return kind, widths


def build(
    kind: Any,
    hidden: Any,
    stacked: bool,
    observations: Observations,
    n_outputs: int,
    dueling: bool,
    layer_norm: bool,
    seed: int,
) -> tuple[nn.Module, dict[str, Any]]:
    """A built-in network, with weights drawn as torch's layers draw them, and its arguments."""
    kind, widths = choose(kind, hidden, stacked, observations)
    if dueling and not widths:
        raise ValueError("hidden is empty; dueling needs a hidden layer to split")
    module: Mlp | ConvNet
    if kind == "mlp":
        module = Mlp(math.prod(observations.input_shape), widths, n_outputs, dueling)
    else:
        module = ConvNet(observations, kind, widths, n_outputs, dueling)
    if layer_norm:
        module.add_norms()
    module.to("cpu", torch.float32)
    generator = torch.Generator("cpu").manual_seed(seed)
    for layer in module.modules():
        if isinstance(layer, DenseLayer | Conv2d):
            bound = layer.weight[0].numel() ** -0.5
            for parameter in layer.parameters():
                nn.init.uniform_(parameter, -bound, bound, generator=generator)
    # The first convolution's backward pass took 2.4 times as long with channels first.
    module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return module, {"network": kind, "hidden": widths, "dueling": dueling, "layer_norm": layer_norm}


def require_fit(inputs: Tensor, output: Tensor, n_outputs: int) -> None:
    if output.shape != (inputs.shape[0], n_outputs):
        raise ValueError(
            f"network turns input {tuple(inputs.shape)} into {tuple(output.shape)}; "
            f"expected {(len(inputs), n_outputs)}"
        )


def adopt(
    given: nn.Module, observations: Observations, n_outputs: int, device: Device, seed: int
) -> tuple[nn.Module, bool]:
    """A float32 copy of a user's module that fits the task, and whether it draws random numbers."""
    module = copy.deepcopy(given).to(device.place, torch.float32).eval()
    # The number of rows differs from that of the outputs, so that a transposed result shows.
    inputs = device.zeros(3 if n_outputs == 2 else 2, *observations.input_shape)
    with device.seeded(seed), torch.no_grad():
        try:
            output = module(inputs)  # A lazy module makes its parameters here.
        except (torch.OutOfMemoryError, torch.AcceleratorError):
            raise
        except (RuntimeError, ValueError) as error:
            given_shape = tuple(inputs.shape)
            raise ValueError(f"network fails on float32 input {given_shape}: {error}") from error
        before = [generator.get_state() for generator in device.generators()]
        module(inputs)
        copy.deepcopy(module).train()(inputs)
        after = [generator.get_state() for generator in device.generators()]
    if not isinstance(output, Tensor):
        raise TypeError(f"network returns a {type(output).__name__}; expected a tensor")
    require_fit(inputs, output[:, None] if output.ndim == n_outputs == 1 else output, n_outputs)
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise ValueError("network has no parameter to train")
    return module, not all(map(torch.equal, before, after))
