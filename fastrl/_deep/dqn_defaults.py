"""DQN's defaults that depend on its observations and its network."""

import math
from typing import Any, NamedTuple

from torch import nn

from .._core.schedules import Exponential, Linear, Schedule
from . import networks
from .observations import Observations

# Each is a learning rate, and an interval for the target network.
_FOR_VECTORS = Exponential(2e-3, 5e-5, 400_000), 200
_FOR_IMAGES = Linear(1e-3, 5e-5, 400_000), 500
# A buffer that keeps the early failures stops a good policy from forgetting why it avoids them.
_MOST_TRANSITIONS, _FEWEST_TRANSITIONS, _BUFFER_BYTES = 500_000, 50_000, 2**29
_NARROWEST = 8  # LayerNorm removes two of a layer's degrees of freedom.


class Defaults(NamedTuple):
    learning_rate: Schedule
    target_update_interval: int
    buffer_size: int
    layer_norm: bool
    dueling: bool

    def unless_given(self, **given: Any) -> "Defaults":
        return self._replace(**{name: value for name, value in given.items() if value is not None})


def defaults(network: Any, hidden: Any, stacked: bool, observations: Observations) -> Defaults:
    own = isinstance(network, nn.Module)
    kind, widths = networks.choose(None if own else network, hidden, stacked, observations)
    roomy = not own and min(widths, default=0) >= _NARROWEST
    fitting = _BUFFER_BYTES // max(math.prod(observations.shape) * observations.dtype.itemsize, 1)
    learning_rate, interval = _FOR_VECTORS if kind == "mlp" else _FOR_IMAGES
    return Defaults(
        learning_rate,
        interval,
        buffer_size=min(max(fitting, _FEWEST_TRANSITIONS), _MOST_TRANSITIONS),
        layer_norm=roomy,
        dueling=roomy and kind == "mlp",  # After convolutions it would double the largest layer.
    )
