"""Running statistics that give a network inputs and outputs of about unit size.

They settle, so that in the end the network fits one fixed function. A `ScaledMlp` holds them.
"""

import math

from ..compiler.jit import Array, double, inline, kernel

# `inputs` has these rows, and a column for each input. The network gets (x − MEAN) / SPREAD.
MEAN, SPREAD, DEVIATION, FARTHEST = range(4)
# `totals` has these entries. The outputs' distances from their mean are multiplied by CONTRAST, and
# then the outputs by UNIT.
UNIT, CONTRAST, LARGEST_RETURN, COUNT = range(4)

_MOST_COUNTED = 2**20  # float32 could not take in the share of a later state.
_WIDEST = 4.0  # An input that is rarely set would otherwise stand hundreds of deviations out.
_LEAST, _MOST = 1e-30, 1e38


@inline
def see_states(inputs: Array, totals: Array, state: Array, next_state: Array) -> None:
    """Count a transition's state by Welford's method, and widen the range to its next one."""
    share = 0.0
    if totals[COUNT] < _MOST_COUNTED:
        totals[COUNT] += 1
        share = 1 / double(totals[COUNT])
    for k in range(inputs.shape[1]):
        offset = double(state[k]) - inputs[MEAN, k]
        mean = inputs[MEAN, k] + share * offset
        variance = (1 - share) * (double(inputs[DEVIATION, k]) ** 2 + share * offset**2)
        farthest = max(double(inputs[FARTHEST, k]), abs(state[k] - mean), abs(next_state[k] - mean))
        deviation, farthest = min(math.sqrt(variance), _MOST), min(farthest, _MOST)
        spread = max(deviation, farthest / _WIDEST)
        inputs[MEAN, k], inputs[DEVIATION, k], inputs[FARTHEST, k] = mean, deviation, farthest
        inputs[SPREAD, k] = spread if spread > _LEAST else 1.0


@inline
def see_return(totals: Array, discounted: float, n_units: float) -> float:
    """Choose the unit so that the largest sum of rewards so far is `n_units` of it.

    Return the factor for the last layer's weights that keeps the values as they were. The first
    reward only sets the unit, since no value has a meaning before it.
    """
    largest, unit = double(totals[LARGEST_RETURN]), double(totals[UNIT])
    size = max(largest, min(abs(discounted), _MOST))
    if size <= _LEAST:
        return 1.0
    totals[LARGEST_RETURN] = size
    totals[UNIT] = totals[LARGEST_RETURN] / n_units
    return unit / totals[UNIT] if largest else 1.0


# For a network in torch, Python calls these.
see_states_kernel, see_return_kernel = kernel(see_states), kernel(see_return)
