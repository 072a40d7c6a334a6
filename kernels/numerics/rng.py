"""Wang Yi's wyrand generator, and draws from NumPy's generators.

wyrand's state is one word. NumPy's SFC64 has four, which would take too many of a hot loop's
registers. A network's loop can afford a call, and so shares its generators with Python.
"""

from typing import NamedTuple

import numpy as np

from ..compiler import types
from ..compiler.intrinsics import multiply_high
from ..compiler.jit import Record, by_class, inline, unsigned
from ..compiler.pointers import array_at, caller

RNG = np.dtype([("state", "u8")])
_INCREMENT, _SCRAMBLE = unsigned(0x2D358DCCAA6C78A5), unsigned(0x8BB84B93962EACC9)


@inline
def random_bits(rng: Record) -> int:
    """The next 64 random bits."""
    rng.state += _INCREMENT
    scrambled = rng.state ^ _SCRAMBLE
    return multiply_high(rng.state, scrambled) ^ rng.state * scrambled


class NumpyBits(NamedTuple):
    address: int  # of a `bitgen_t`: its state, and its functions for 64 bits, 32 bits and a double


_call_for_bits, _call_for_double = caller(types.u8(types.u8)), caller(types.f8(types.u8))


@inline
def next_double(address: int) -> float:
    """What `Generator.random()` would give."""
    words = array_at(address, (4,), np.uint64)
    return _call_for_double(words[3], (words[0],))


def _next_bits(rng: NumpyBits) -> int:
    words = array_at(rng.address, (4,), np.uint64)
    return _call_for_bits(words[1], (words[0],))


# (rng) -> 64 random bits, from a generator of either kind
any_bits = by_class({NumpyBits: _next_bits, object: random_bits})
