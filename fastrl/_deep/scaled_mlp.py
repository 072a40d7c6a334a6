"""A built-in network that standardises its inputs, and gives its values in the rewards' units.

The statistics are buffers, so the module is a whole policy, and its `state_dict` carries them.
"""

from typing import Any

import torch
from torch import Tensor, nn

from ..kernels.deep.scaling import CONTRAST, LARGEST_RETURN, SPREAD, UNIT
from .networks import Mlp
from .observations import Observations, States

# Below 1, one action's error moves the values of all together, and so upsets their order less.
_CONTRAST = 0.3


class ScaledMlp(Mlp):
    """It takes over the layers of an `Mlp`. `kernels/deep/scaling.py` describes its buffers."""

    inputs: Tensor
    totals: Tensor

    def __init__(self, mlp: Mlp, n_standardized: int, contrast: float) -> None:
        nn.Module.__init__(self)
        self.hidden, self.norms, self.head = mlp.hidden, mlp.norms, mlp.head
        self.standardizes = n_standardized > 0
        for name, shape in ("inputs", (4, n_standardized)), ("totals", (4,)):
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float32, device="cpu"))
        self.inputs[SPREAD], self.totals[UNIT], self.totals[CONTRAST] = 1, 1, contrast

    def forward(self, obs: Tensor) -> Tensor:
        features = obs.reshape(obs.shape[0], -1)
        if self.standardizes:  # TorchScript can read neither global names nor `super()`.
            features = (features - self.inputs[0]) / self.inputs[1]
        for layer, norm in zip(self.hidden, self.norms):  # noqa: B905 (TorchScript has no strict)
            features = norm(layer(features)).relu_()
        outputs = self.head(features)
        mean = outputs.mean(dim=1, keepdim=True)
        return (mean + (outputs - mean) * self.totals[1]) * self.totals[0]

    def require_usable(self) -> None:
        """Check statistics that came from a file."""
        if not (self.totals[UNIT] > 0 and (self.totals[LARGEST_RETURN:] >= 0).all()):
            raise ValueError(f"totals is {self.totals.tolist()}; expected positive numbers")


def scaled(module: nn.Module, observations: Observations, contrast: float) -> nn.Module:
    """One-hot states, and the features that convolutions give, need no standardising."""
    if not isinstance(module, Mlp):
        module.dense = ScaledMlp(module.dense, 0, contrast)  # type: ignore[arg-type]
        return module
    n_inputs = torch.Size(observations.input_shape).numel()
    return ScaledMlp(module, 0 if isinstance(observations, States) else n_inputs, contrast)


def for_normalized_step(module: Any, observations: Observations) -> nn.Module:
    """Under that step and sparse rewards, a learnt gain and shift would switch off every ReLU."""
    norms = (module if isinstance(module, Mlp) else module.dense).norms
    for depth, norm in enumerate(norms):
        if isinstance(norm, nn.LayerNorm):
            norms[depth] = nn.LayerNorm([*norm.normalized_shape], elementwise_affine=False)
    return scaled(module, observations, _CONTRAST)


def scaled_part(module: nn.Module) -> ScaledMlp | None:
    return next((part for part in module.modules() if isinstance(part, ScaledMlp)), None)
