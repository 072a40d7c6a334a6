"""The estimate of the average reward, against which differential values are learnt.

The rule is that of Wan, Naik and Sutton (2021): the gain moves by a fixed multiple of α times the
TD error, which is right off-policy too. Dividing by the mean duration of a step makes it the same
in any unit of time.
"""

import math

import numpy as np

from ..compiler.intrinsics import unlikely
from ..compiler.jit import Array, Record, inline

GAIN = np.dtype(
    [
        ("value", "f8"),  # reward per unit of time
        ("step", "f8"),  # its step size, as a multiple of α
        ("time", "f8"),  # the sum of all durations
    ]
)


@inline
def centred(gain: Array | None, reward: float, duration: float) -> float:
    """A step's reward, less the average reward for its duration."""
    if gain is None:
        return reward
    gain[0].time += duration
    return reward - gain[0].value * duration


@inline
def move_gain(gain: Record, control: Record, error: float, alpha: float) -> None:
    rate = control.steps / gain.time if gain.time > 0 else 0.0
    value = gain.value + gain.step * alpha * rate * error
    if unlikely(not math.isfinite(value)):
        control.diverged = True
    else:
        gain.value = value
