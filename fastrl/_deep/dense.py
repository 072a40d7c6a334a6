"""The built-in MLP without autograd, whose bookkeeping costs more than a small network's sums.

A layer's weights and biases form one matrix, and its input ends in a column of ones. So one
product gives its output, and one its whole gradient. Every result has a place made in advance.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .devices import Device
from .model import FlatNetwork, Pass, padded
from .networks import DenseLayer, Dueling
from .observations import Observations, States

_relu_backward = torch.ops.aten.threshold_backward.grad_input


class FlatMlp(FlatNetwork):
    def __init__(
        self,
        module: Any,
        observations: Observations,
        n_outputs: int,
        device: Device,
        *rest: Any,
    ) -> None:
        self._head = head = module.head
        # On a GPU, adding up the gradients of a state's rows would not be deterministic.
        self.looks_up = isinstance(observations, States) and device.on_host
        self.shapes = [
            (layer.in_features, layer.out_features)
            for layer in [*module.hidden, head]
            if isinstance(layer, DenseLayer)
        ]
        if isinstance(head, Dueling):  # Both streams share a matrix, and each reads its own half.
            self.shapes.append((2 * head.value.in_features, 1 + head.advantage.out_features))
        super().__init__(module, observations, n_outputs, device, *rest)
        if self.looks_up:
            self.row_size = self.shapes[0][1]
        self.connected: Tensor | None = None
        if isinstance(head, Dueling):
            marks = torch.zeros_like(self.weights)
            for view in self.views(marks):
                view.fill_(1)
            self.connected = self.matrices(marks)[-1].clone()

    def _size(self) -> int:
        return sum(padded((n_in + 1) * n_out) for n_in, n_out in self.shapes)

    def matrices(self, flat: Tensor) -> list[Tensor]:
        """Each layer's (inputs + 1, outputs) matrix, with the biases in its last row."""
        matrices, start = [], 0
        for n_in, n_out in self.shapes:
            # Products were up to five times slower with the short side contiguous.
            by_rows = n_out >= n_in or (self.looks_up and not start)
            strides = (n_out, 1) if by_rows else (1, n_in + 1)
            matrices.append(flat.as_strided((n_in + 1, n_out), strides, start))
            start += padded((n_in + 1) * n_out)
        return matrices

    def views(self, flat: Tensor) -> Iterator[Tensor]:
        *hidden, last = self.matrices(flat)
        for matrix in hidden:
            yield from (matrix[:-1].t(), matrix[-1])
        if isinstance(self._head, Dueling):
            half = len(last) // 2
            yield from (last[:half, :1].t(), last[-1, :1], last[half:-1, 1:].t(), last[-1, 1:])
        else:
            yield from (last[:-1].t(), last[-1])

    def new_pass(self, n: int, training: bool) -> Pass:
        return _DensePass(self, n, training)


def _with_ones(device: Device, n: int, width: int) -> tuple[Tensor, Tensor, Tensor]:
    """A padded block of ones, its part for a layer's units, and that with one more column."""
    block = device.zeros(n, padded(width + 1)).fill_(1)
    return block, block[:, :width], block[:, : width + 1]


class _DensePass:
    def __init__(self, model: FlatMlp, n: int, training: bool) -> None:
        self._model = model
        zeros, matrices = model.device.zeros, model.matrices(model.weights)
        gradients = model.matrices(model.gradient)
        hidden = [_with_ones(model.device, n, n_in) for n_in, _ in model.shapes[1:]]
        self._outputs = zeros(n, model.shapes[-1][1])
        first, *later = [*(units for _, units, _ in hidden), self._outputs]
        entry = _Lookup if model.looks_up else _Product
        self._entry = entry(model, matrices[0], gradients[0], first)
        self._forwards = [
            (block, inputs, matrix, outputs)
            for (block, _, inputs), matrix, outputs in zip(hidden, matrices[1:], later, strict=True)
        ]
        self._connected, self._head_gradient = model.connected, gradients[-1]
        if self._connected is not None:
            self._streams = _Streams(model.device, self._outputs)
        if training:
            layers = zip(hidden, matrices[1:], gradients[1:], strict=True)
            self._backwards = [
                (inputs.t(), gradient, matrix[:-1].t(), units, zeros(*units.shape))
                for (_, units, inputs), matrix, gradient in layers
            ][::-1]

    def forward(self, obs: Tensor) -> Tensor:
        self._model.gather()
        self._entry.forward(obs)
        for block, inputs, matrix, outputs in self._forwards:
            block.relu_()  # The whole block is contiguous, and its ones stay as they are.
            torch.mm(inputs, matrix, out=outputs)
        return self._outputs if self._connected is None else self._streams.join()

    def backward(self, grad: Tensor) -> None:
        if self._connected is not None:
            grad = self._streams.split(grad)
        for inputs, gradient, weights, units, below in self._backwards:
            torch.mm(inputs, grad, out=gradient)
            torch.mm(grad, weights, out=below)
            grad = _relu_backward(below, units, 0, grad_input=below)
        self._entry.backward(grad)
        if self._connected is not None:
            self._head_gradient.mul_(self._connected)


class _Product:
    """The first layer, which takes stored observations."""

    def __init__(self, model: FlatMlp, matrix: Tensor, gradient: Tensor, out: Tensor) -> None:
        observations, n = model.observations, len(out)
        _, units, self._inputs = _with_ones(model.device, n, model.shapes[0][0])
        self._load, self._obs = observations.load, units.view(n, *observations.input_shape)
        self._matrix, self._gradient, self._out = matrix, gradient, out
        self._transposed = self._inputs.t()

    def forward(self, obs: Tensor) -> None:
        self._load(obs, self._obs)
        torch.mm(self._inputs, self._matrix, out=self._out)

    def backward(self, grad: Tensor) -> None:
        torch.mm(self._transposed, grad, out=self._gradient)


class _Lookup:
    """The same for numbered states: a one-hot vector picks a row, however many there are."""

    def __init__(self, model: FlatMlp, matrix: Tensor, gradient: Tensor, out: Tensor) -> None:
        self._matrix, self._biases, self._out = matrix, matrix[-1], out
        self._gradient, self._by_bias = gradient, gradient[-1]

    def forward(self, obs: Tensor) -> None:
        self._states = obs
        torch.add(self._matrix.index_select(0, obs), self._biases, out=self._out)

    def backward(self, grad: Tensor) -> None:
        self._gradient.zero_().index_add_(0, self._states, grad)
        torch.sum(grad, 0, out=self._by_bias)


class _Streams:
    """The dueling sum of a head's outputs: V in the first column, and A in the others."""

    def __init__(self, device: Device, outputs: Tensor) -> None:
        n, n_actions = len(outputs), outputs.shape[1] - 1
        self._outputs, self._value, self._advantages = outputs, outputs[:, :1], outputs[:, 1:]
        self._share, self._total = 1 / n_actions, device.zeros(n, 1)
        self._q = device.zeros(n, n_actions)

    def join(self) -> Tensor:
        torch.sum(self._advantages, 1, keepdim=True, out=self._total)
        torch.add(self._advantages, self._value, out=self._q)
        return self._q.sub_(self._total, alpha=self._share)

    def split(self, grad: Tensor) -> Tensor:
        """Overwrite the head's outputs with the loss's gradient by them."""
        torch.sum(grad, 1, keepdim=True, out=self._total)
        torch.sub(grad, self._total, alpha=self._share, out=self._advantages)
        self._value.copy_(self._total)
        return self._outputs
