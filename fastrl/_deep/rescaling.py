"""The statistics of `kernels/deep/rescaling.py`, and its review for a rule that runs in Python."""

from typing import Any

import numpy as np
import torch

from .._io.fields import Fields
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.deep import rescaling as kernels
from .compiled_mlp import CompiledMlp
from .model import FlatNetwork
from .scaled_mlp import scaled_part


class Rescaler:
    """It does nothing unless `model` is a built-in network with scales."""

    def __init__(self, model: FlatNetwork, target: FlatNetwork | None = None) -> None:
        self._models = [model] if target is None else [model, target]
        self._part: Any = scaled_part(model.module) if model.architecture else None
        seen = np.zeros(0 if self._part is None else 1, kernels.SEEN)
        columns = np.zeros((4, 0) if self._part is None else self._part.inputs.shape)
        head_at = model.head_at if isinstance(model, CompiledMlp) else 0
        self.scales = kernels.Scales(seen, columns, head_at)
        self._known: list[Array] = []  # The scales as last read, so that a GPU need not be asked.

    def review(self, obs: Array, rewards: Array, discounts: Array) -> None:
        """Take in a batch, and change the scales that it does not fit."""
        if self._part is None:
            return
        n_inputs, device = self.scales.columns.shape[1], self._models[0].device
        rows = obs.reshape(len(obs), -1)[:, :n_inputs].astype(np.float32, order="C")
        kernels.see_kernel(self.scales, rows, rewards, discounts)
        if self._known and not kernels.fit_arrays(self.scales, *self._known)[0]:
            return
        scales = [device.read(x).copy() for x in (self._part.inputs, self._part.totals)]
        changed, factor = kernels.fit_arrays(self.scales, *scales)
        self._known = [] if device.on_host else scales
        for model in self._models if changed else ():
            _assign(model, scales, factor)

    def state_dict(self) -> dict[str, Any]:
        seen, columns, _ = self.scales
        return {"scales": {"seen": seen, "columns": columns}} if len(seen) else {}

    def load_state_dict(self, state: Fields) -> None:
        if self._part is None:
            return
        saved, (seen, columns, _) = state.part("scales"), self.scales
        sums = check.finite("seen", saved.fill("seen", seen).view(float))
        check.require("seen", sums, sums >= 0, "0 or more")
        check.finite("columns", saved.fill("columns", columns))
        self._part.require_usable()
        self._known = []


def _assign(model: FlatNetwork, scales: list[Array], factor: float) -> None:
    model.gather()
    part: Any = scaled_part(model.module)
    for buffer, array in zip((part.inputs, part.totals), scales, strict=True):
        buffer.copy_(torch.from_numpy(array))
    for parameter in part.head.parameters():
        parameter.detach().mul_(factor)
