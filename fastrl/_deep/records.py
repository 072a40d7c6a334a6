"""Numbers that Python and the kernels share."""

from functools import cache
from typing import Any

import numpy as np

from ..kernels.compiler.jit import Array
from ..kernels.deep.network import ALIGNMENT


def new_record(dtype: np.dtype[Any], **fields: Any) -> Any:
    """A record whose fields are plain attributes. Kernels take its `array`, of shape (1,)."""
    array = np.zeros(1, dtype)
    record = _structure(dtype).from_buffer(array.view(np.uint8))
    for name, value in (fields | {"array": array}).items():
        setattr(record, name, value)
    return record


@cache
def _structure(dtype: np.dtype[Any]) -> Any:
    """ctypes reads a field ten times as fast as NumPy does."""
    return np.ctypeslib.as_ctypes_type(dtype)


def aligned_zeros(size: int) -> Array:
    """float32 zeros that begin on a cache line."""
    block = np.zeros(size + ALIGNMENT, np.float32)
    return block[-place_of(block) % ALIGNMENT :][:size]


def place_of(array: Array) -> int:
    return array.ctypes.data // 4
