"""A wide layer's products on a CPU, in oneDNN.

torch's own go to MKL, which does not use AVX-512 on AMD's processors. There oneDNN, which torch
uses for convolutions, takes half the time.
"""

import threading
from typing import Any

import torch
from torch import Tensor

# Below these, the cost of a call outweighs the gain.
_LEAST_ROWS, _LEAST_WEIGHTS = 16, 2**16
_AVAILABLE = (
    torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
)


class _OwnPass(threading.local):
    """A block for the agent's own passes.

    Elsewhere a layer stays with torch's own operator, which users can trace, export and
    differentiate twice.
    """

    active = False

    def __enter__(self) -> None:
        self.active = _AVAILABLE

    def __exit__(self, *error: object) -> None:
        self.active = False


own_pass = _OwnPass()


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left · rightᵀ + bias."""
    return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        inputs, weight = context.saved_tensors
        by_inputs = _product(grad, weight.t()) if context.needs_input_grad[0] else None
        return by_inputs, _product(grad.t(), inputs.t()), grad.sum(0)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """What `torch.nn.functional.linear` gives, to rounding."""
    wide = own_pass.active and len(inputs) >= _LEAST_ROWS and weight.numel() >= _LEAST_WEIGHTS
    if not (wide and inputs.is_cpu and inputs.ndim == 2):
        return torch.nn.functional.linear(inputs, weight, bias)
    return (_Linear.apply if torch.is_grad_enabled() else _product)(inputs, weight, bias)
