"""The built-in MLP on a CPU: a torch module whose weights the kernels read and train in place."""

import ctypes
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._core.embedded_agent import ERRORS
from ..kernels.compiler.jit import Array
from ..kernels.compiler.products import GROUP
from ..kernels.deep import optimizers, passes
from ..kernels.deep.network import ABSENT, ALIGNMENT, LAYER, NETWORK, follow_kernel
from .devices import Device
from .model import FlatNetwork, Pass, padded
from .networks import Dueling, Mlp
from .observations import Observations, States
from .records import aligned_zeros, new_record, place_of
from .scaled_mlp import ScaledMlp

_MOST_WEIGHTS = 2**19  # These fill 2 MB. Beyond that, BLAS makes better use of caches and threads.
# An update over this many weights times rows takes about as long as it takes to launch on a GPU.
_MOST_WORK_BESIDE_A_GPU, _FEWEST_ROWS = 2**23, 32
_Pass = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


def _n_weights(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def can_compile(module: nn.Module, observations: Observations) -> bool:
    """A network of numbered states can, however large: torch would need their one-hot vectors."""
    fits = isinstance(observations, States) or _n_weights(module) <= _MOST_WEIGHTS
    return isinstance(module, Mlp) and fits


def beats_a_gpu(module: nn.Module, batch_size: int) -> bool:
    return _n_weights(module) * max(batch_size, _FEWEST_ROWS) <= _MOST_WORK_BESIDE_A_GPU


class _Room:
    """Deals out stretches of a flat array, each of whole cache lines."""

    def __init__(self) -> None:
        self.size = 0

    def take(self, n: int) -> int:
        start, self.size = self.size, self.size + padded(n)
        return start


class CompiledMlp(FlatNetwork):
    """`kernels/deep/network.py` describes its layout, and `record` is its NETWORK."""

    def __init__(
        self, module: Any, observations: Observations, n_outputs: int, device: Device, *rest: Any
    ) -> None:
        self._layers, self.record = _laid_out(module, isinstance(observations, States), n_outputs)
        self._memory: list[Array] = []
        super().__init__(module, observations, n_outputs, device, *rest)
        self.row_size = self.record.row_size
        self.record.weights = place_of(self.weights.numpy())
        self.record.gradient = place_of(self.gradient.numpy())
        self.head_at = int(self._layers["matrix"][-1])
        self.statistics: dict[str, Array] = {}  # the memory of a ScaledMlp's buffers
        for name, buffer in module.named_buffers():
            self.statistics[name] = array = np.zeros(buffer.shape, np.float32)
            setattr(self.record, name, place_of(array) if array.size else 0)
        self._gather_statistics()

    def _new_flat(self) -> Tensor:
        """NumPy owns the memory, so that compiled code is safe if torch moves the weights away."""
        self._memory.append(aligned_zeros(self.record.size))
        return torch.from_numpy(self._memory[-1])

    def views(self, flat: Tensor) -> Iterator[Tensor]:
        *hidden, head = layers = self._layers.view(np.recarray)
        for depth, layer in enumerate(layers):
            by_outputs = depth > 0 and depth == len(hidden)
            strides = (layers[depth - 1].width, 1) if by_outputs else (1, layer.width)
            matrix = flat.as_strided((layer.n_outputs, layer.n_inputs), strides, layer.matrix)
            bias = flat[layer.bias :][: layer.n_outputs]
            if depth < len(hidden):
                yield from (matrix, bias)
        for layer in hidden:
            if layer.gain != ABSENT:
                yield from (flat[at:][: layer.n_outputs] for at in (layer.gain, layer.shift))
        if self.record.dueling:
            half = head.n_inputs // 2
            yield from (matrix[:1, :half], bias[:1], matrix[1:, half:], bias[1:])
        else:
            yield from (matrix, bias)

    def new_units(self, n: int) -> Array:
        return aligned_zeros(n * self.record.row_size).reshape(n, self.record.row_size)

    def compiled(self, trains: bool) -> Array:
        """The NETWORK, with the code for `forward`, and if it `trains` for the rest as well."""
        self.record.forward = passes.compiled("forward").address
        if trains:
            self.record.backward = passes.compiled("backward").address
            self.record.descend = optimizers.compiled().address
        return self.record.array

    def new_pass(self, n: int, training: bool) -> Pass:
        return _CompiledPass(self, n)

    def gather(self) -> None:
        if self.exposed:
            super().gather()
            self.record.weights = self.weights.data_ptr() // 4  # `share_memory` moves them all.
            self._gather_statistics()

    def _gather_statistics(self) -> None:
        for name, array in self.statistics.items():
            buffer = getattr(self.module, name)
            if array.size and buffer.data_ptr() != 4 * getattr(self.record, name):
                array[...] = buffer.detach().numpy()
                with torch.inference_mode(False):
                    setattr(self.module, name, torch.from_numpy(array))

    def follow(self, other: FlatNetwork, tau: float) -> None:
        assert isinstance(other, CompiledMlp)
        self.gather()
        other.gather()
        follow_kernel(self.record.array, other.record.array, tau)


def _laid_out(module: Any, looks_up: bool, n_outputs: int) -> tuple[Array, Any]:
    """The LAYERs of an `Mlp`, and its NETWORK."""
    head, dueling = module.head, isinstance(module.head, Dueling)
    shapes = [(layer.in_features, layer.out_features) for layer in module.hidden]
    # Both dueling streams share a matrix, and each reads its own half of it.
    shapes.append((shapes[-1][1], 1 + n_outputs) if dueling else (head.in_features, n_outputs))
    weights, row, layers = _Room(), _Room(), np.zeros(len(shapes), LAYER)
    has_norms = any(isinstance(norm, nn.LayerNorm) for norm in module.norms)
    has_gains = _n_weights(module.norms) > 0
    n_inputs = 1 if looks_up else shapes[0][0]
    row.take(n_inputs)
    input_at = row.take(n_inputs) if isinstance(module, ScaledMlp) and module.standardizes else 0
    for depth, (n_in, n_out) in enumerate(shapes):
        width, normalizes = padded(n_out), depth < len(shapes) - 1 and has_norms
        if depth and depth == len(shapes) - 1:
            matrix = weights.take(-(-n_out // GROUP) * GROUP * padded(n_in))
        else:
            matrix = weights.take((padded(n_in) if depth else n_in) * width)
        bias = weights.take(width)
        norm = [weights.take(width) if normalizes and has_gains else ABSENT for _ in range(2)]
        units = row.take(width), row.take(width), row.take(width + 1) if normalizes else ABSENT
        layers[depth] = n_in, n_out, width, matrix, bias, *norm, *units
    output_at, grad_at = (row.take(n_outputs), row.take(n_outputs)) if dueling else units[:2]
    looked_up = (shapes[0][0] - 1) * padded(shapes[0][1]) if looks_up else 0
    record = new_record(
        NETWORK,
        errors=id(ERRORS),
        layers=layers.ctypes.data,
        size=weights.size,
        n_layers=len(layers),
        n_inputs=n_inputs,
        n_outputs=n_outputs,
        row_size=row.size | ALIGNMENT,  # An odd number of lines spreads rows over the whole cache.
        input_at=input_at,
        n_weights=_n_weights(module),
        output_at=output_at,
        grad_at=grad_at,
        row_work=weights.size - looked_up,
        looks_up=looks_up,
        dueling=dueling,
    )
    return layers, record


@cache
def _code(name: str) -> Any:
    return _Pass(passes.compiled(name).address)


class _CompiledPass:
    """The same passes for a rule that runs in Python."""

    def __init__(self, model: CompiledMlp, n: int) -> None:
        net, units = model.record, model.new_units(n)
        self._model, self._call = model, (net.array.ctypes.data, units.ctypes.data, n)
        self._inputs = units[:, : net.n_inputs]
        self._outputs = units[:, net.output_at :][:, : net.n_outputs]
        self._grads = units[:, net.grad_at :][:, : net.n_outputs]
        self._values = np.zeros((n, net.n_outputs), np.float32)
        self._result = torch.from_numpy(self._values)

    def forward(self, obs: Tensor) -> Tensor:
        self._model.gather()
        self._inputs[...] = obs.numpy().reshape(self._inputs.shape)
        _code("forward")(*self._call)
        self._values[...] = self._outputs
        return self._result

    def backward(self, grad: Tensor) -> None:
        self._grads[...] = grad.numpy()
        _code("backward")(*self._call)
