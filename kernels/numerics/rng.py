"""Wang Yi's wyrand generator.

Its state is one word. NumPy's SFC64 has four, which would take too many of a hot loop's registers.
"""

import numpy as np

from ..compiler.intrinsics import multiply_high
from ..compiler.jit import Record, inline, unsigned

RNG = np.dtype([("state", "u8")])
_INCREMENT, _SCRAMBLE = unsigned(0x2D358DCCAA6C78A5), unsigned(0x8BB84B93962EACC9)


@inline
def random_bits(rng: Record) -> int:
    """The next 64 random bits."""
    rng.state += _INCREMENT
    scrambled = rng.state ^ _SCRAMBLE
    return multiply_high(rng.state, scrambled) ^ rng.state * scrambled
