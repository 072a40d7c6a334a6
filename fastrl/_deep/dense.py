"""The built-in MLP without autograd, whose bookkeeping costs more than a small network's sums.

A layer's weights and biases form one matrix, and its input ends in a column of ones. So one
product gives its output, and one its whole gradient. Every result has a place made in advance.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from .devices import Device
from .model import Model, Pass, padded
from .networks import Dueling, Linear, Mlp
from .observations import Observations

_relu_backward = torch.ops.aten.threshold_backward.grad_input


class DenseModel(Model):
    def __init__(
        self, module: Mlp, observations: Observations, device: Device, noise: int | None
    ) -> None:
        self._head = head = module.head
        self.shapes = [
            (layer.in_features, layer.out_features)
            for layer in [*module.hidden, head]
            if isinstance(layer, Linear)
        ]
        if isinstance(head, Dueling):  # one matrix, in which neither stream reads the other's half
            self.shapes.append((2 * head.value.in_features, 1 + head.advantage.out_features))
        super().__init__(module, observations, device, noise)
        self.connected: Tensor | None = None
        if isinstance(head, Dueling):
            marks = torch.zeros_like(self.weights)
            for view in self._views(marks):
                view.fill_(1)
            self.connected = self.matrices(marks)[-1].clone()

    def _size(self) -> int:
        return sum(padded((n_in + 1) * n_out) for n_in, n_out in self.shapes)

    def matrices(self, flat: Tensor) -> list[Tensor]:
        """Each layer's (inputs + 1, outputs) matrix, with the biases in its last row."""
        matrices, start = [], 0
        for n_in, n_out in self.shapes:
            # Products were up to five times slower with the short side contiguous.
            strides = (n_out, 1) if n_out >= n_in else (1, n_in + 1)
            matrices.append(flat.as_strided((n_in + 1, n_out), strides, start))
            start += padded((n_in + 1) * n_out)
        return matrices

    def _views(self, flat: Tensor) -> Iterator[Tensor]:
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


class _DensePass:
    def __init__(self, model: DenseModel, n: int, training: bool) -> None:
        zeros, matrices = model.device.zeros, model.matrices(model.weights)
        widths = [n_in for n_in, _ in model.shapes]
        # ReLU runs on whole padded blocks, which are contiguous, and leaves their ones alone.
        blocks = [zeros(n, padded(width + 1)).fill_(1) for width in widths]
        units = [block[:, :width] for block, width in zip(blocks, widths, strict=True)]
        inputs = [block[:, : width + 1] for block, width in zip(blocks, widths, strict=True)]
        shape = model.observations.input_shape
        self._load, self._obs = model.observations.load, units[0].view(n, *shape)
        self._hidden = list(zip(inputs, matrices, units[1:], blocks[1:], strict=False))
        self._head = inputs[-1], matrices[-1], zeros(n, model.shapes[-1][1])
        self._connected = model.connected
        if self._connected is not None:
            self._streams = _Streams(model.device, self._head[2])
        if training:
            gradients = model.matrices(model.gradient)
            self._first = inputs[0].t(), gradients[0]
            self._head_gradient = gradients[-1]
            self._backwards = [
                (inputs[k].t(), gradients[k], matrices[k][:-1].t(), units[k], zeros(n, widths[k]))
                for k in range(len(widths) - 1, 0, -1)
            ]

    def forward(self, obs: Tensor) -> Tensor:
        self._load(obs, self._obs)
        for inputs, matrix, units, block in self._hidden:
            torch.mm(inputs, matrix, out=units)
            block.relu_()
        inputs, matrix, outputs = self._head
        torch.mm(inputs, matrix, out=outputs)
        return outputs if self._connected is None else self._streams.join()

    def backward(self, slopes: Tensor) -> None:
        if self._connected is not None:
            slopes = self._streams.split(slopes)
        for inputs, gradient, weights, units, below in self._backwards:
            torch.mm(inputs, slopes, out=gradient)
            torch.mm(slopes, weights, out=below)
            slopes = _relu_backward(below, units, 0, grad_input=below)
        inputs, gradient = self._first
        torch.mm(inputs, slopes, out=gradient)
        if self._connected is not None:
            self._head_gradient.mul_(self._connected)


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

    def split(self, slopes: Tensor) -> Tensor:
        """The slopes of the outputs, in their place."""
        torch.sum(slopes, 1, keepdim=True, out=self._total)
        torch.sub(slopes, self._total, alpha=self._share, out=self._advantages)
        self._value.copy_(self._total)
        return self._outputs
