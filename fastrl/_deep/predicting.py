"""A model's values for observations that the host holds."""

import math
import threading
from typing import Any

import numpy as np

from ..kernels.compiler.jit import Array
from .devices import Staging
from .model import FlatNetwork, Pass
from .training import DIVERGED

_MOST_ROWS = 512  # More would push a layer's units out of the cache.
_MOST_INPUTS = 2**21


def rows_at_once(model: FlatNetwork) -> int:
    """How many observations one pass should take."""
    return max(1, min(_MOST_ROWS, _MOST_INPUTS // model.row_size))


class Predictor:
    def __init__(self, model: FlatNetwork) -> None:
        self._model, self._n_outputs = model, model.n_outputs
        self._passes: dict[int, tuple[Staging, Pass]] = {}
        self._lock = threading.Lock()  # A pass has one set of buffers, and torch releases the GIL.

    def _new_pass(self, n: int) -> tuple[Staging, Pass]:
        model, observations = self._model, self._model.observations
        staging = model.device.staging({"obs": ((n, *observations.shape), observations.dtype)})
        return self._passes.setdefault(n, (staging, model.new_pass(n, False)))

    def one(self, obs: Any) -> list[float]:
        with self._lock:
            staging, forward = self._passes.get(1) or self._new_pass(1)
            staging.arrays()["obs"][0] = obs
            staging.send()
            values = self._model.device.read_row(forward.forward(staging.tensors["obs"]))
        if not math.isfinite(sum(values)):
            raise FloatingPointError(DIVERGED.format("network's output"))
        return values

    def many(self, obs: Array) -> Array:
        values, most = np.empty((len(obs), self._n_outputs), np.float32), rows_at_once(self._model)
        for start in range(0, len(obs), most):
            rows = obs[start : start + most]
            n = len(rows)
            grain = 1 << max(0, n.bit_length() - 3)  # Four sizes per doubling keep the passes few.
            size = min(most, -(-n // grain) * grain)
            with self._lock, self._model.threads(size):
                staging, forward = self._passes.get(size) or self._new_pass(size)
                staged = staging.arrays()["obs"]
                staged[:n], staged[n:] = rows, rows[0]
                staging.send()
                output = forward.forward(staging.tensors["obs"])
                values[start : start + n] = self._model.device.read(output)[:n]
        if not np.isfinite(values).all():
            raise FloatingPointError(DIVERGED.format("network's output"))
        return values
