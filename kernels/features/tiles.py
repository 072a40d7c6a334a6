"""Tile coding, eight tilings at a time and without a division.

A tile's code is a start for its tiling, plus its coordinate on each axis times a multiplier, modulo
2**32. With a grid's strides the code is the index. With random multipliers it is hashed
into the tiling's own segment of the features, so two tilings never share an index.
"""

from typing import Any

import numpy as np

from ..compiler import tile_codes
from ..compiler.callbacks import OK
from ..compiler.intrinsics import unlikely
from ..compiler.jit import inline, signed, unsigned
from ..compiler.pointers import array_at
from ..compiler.simd import LANES
from ..compiler.tile_codes import SHIFTS
from .encoder import BAD_INPUT, axes_and_inputs, fail, header_at, normalize


@inline
def _tile(address: Any, observation: Any, outputs: Any, tilings: int, segment: int) -> int:
    header = header_at(address)
    axes, inputs = axes_and_inputs(header, observation)
    n_groups = signed(unsigned(tilings + LANES - 1) // unsigned(LANES))
    starts = array_at(header.tables[1], (n_groups, LANES), np.uint32)
    shifts = array_at(header.tables[2], (n_groups, len(axes)), SHIFTS)
    indices = array_at(outputs[0], (tilings,), np.uint32)
    values = array_at(outputs[1], (tilings,), np.float64)
    for group in range(n_groups):
        codes = tile_codes.load(starts[group])
        for i in range(len(axes)):
            if unlikely(inputs[i] != inputs[i]):
                return fail(header, BAD_INPUT, i, inputs[i])
            codes = tile_codes.add_axis(codes, normalize(axes[i], inputs[i]), shifts[group, i])
        if segment:
            codes = tile_codes.hashed(codes, group * LANES, segment)
        tile_codes.store(indices, values, group * LANES, codes)
    return OK


def tile(address: Any, observation: Any, indices: Any, values: Any) -> int:
    header = header_at(address)
    return _tile(address, observation, (indices, values), header.n_active, header.segment)


def tile_one_group(address: Any, observation: Any, indices: Any, values: Any) -> int:
    """The default of eight tilings without hashing, with no loop over groups."""
    return _tile(address, observation, (indices, values), LANES, 0)
