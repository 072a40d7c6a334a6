"""The number of steps after which a discounted return is complete."""

import math

from ..kernels.td.control import NEVER
from ..kernels.td.credit.monte_carlo import NEGLIGIBLE

_SHORTEST = 128  # Episodes up to this length are learnt from whole, whatever the discount.


def horizon(gamma: float) -> int:
    """The steps whose discount is below rounding, or NEVER."""
    if gamma == 1:
        return NEVER
    steps = math.log(NEGLIGIBLE) / math.log(gamma) if gamma else 0
    return min(max(math.floor(steps) + 1, _SHORTEST), NEVER)
