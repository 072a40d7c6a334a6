"""Move arrays to and from .npy streams a block at a time, so that none is held twice."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from ..kernels.compiler.jit import Array

BLOCK_BYTES = 2**19  # A block stays in the cache for its copy, its checksum and its write.
_OPENING = b"\x93NUMPY\x01\x00"


@dataclass(frozen=True)
class Pieces:
    """An array that is saved without being assembled: `parts()` are its slices along axis 0.

    A pickle or a deep copy of it is the assembled array.
    """

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    parts: Callable[[], Iterable[Array]]

    def copy_to(self, out: Array) -> Array:
        first = 0
        for part in self.parts():
            rows = part.reshape(-1, *self.shape[1:])  # A part may be the flat form of its rows.
            out[first : first + len(rows)] = rows
            first += len(rows)
        return out

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return self.copy_to(np.empty(self.shape, dtype or self.dtype))

    def __reduce__(self) -> tuple[Any, ...]:
        return _assembled, (self.dtype, self.shape, list(self.parts()))


def _assembled(dtype: np.dtype[Any], shape: tuple[int, ...], parts: list[Array]) -> Array:
    if len(parts) == 1:
        return parts[0].astype(dtype, copy=False).reshape(shape)
    return np.asarray(Pieces(dtype, shape, lambda: parts))


def write(stream: IO[bytes], array: Pieces) -> None:
    header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
    np.lib.format.write_array_header_1_0(stream, header)
    for part in array.parts():
        for block in _blocks(part):
            if not (block.flags.c_contiguous and block.dtype == array.dtype):
                block = _copied(block, np.empty(block.shape, array.dtype))
            stream.write(block.reshape(-1).view(np.uint8).data)


def read(stream: IO[bytes], dtype: np.dtype[Any], out: Array) -> None:
    """Fill `out`, which may be strided. The stream's own header is skipped, and never parsed."""
    if stream.read(len(_OPENING)) != _OPENING:
        raise ValueError("an array does not open as a .npy file of version 1.0")
    stream.read(int.from_bytes(stream.read(2), "little"))
    stored = np.dtype(np.uint8) if dtype.kind == "b" else dtype  # The cast then leaves 0 or 1.
    for block in _blocks(out):
        data = stream.read(block.size * stored.itemsize)
        _copied(np.frombuffer(data, stored).reshape(block.shape), block)
    if stream.read(1):  # A zip member's checksum is compared at its end.
        raise ValueError("an array is longer than its shape")


def _copied(source: Array, target: Array) -> Array:
    """Whole rows move as single items where they can, which is several times faster if short."""
    pair = [source, target]
    alike = source.ndim > 1 and source.size and source.dtype == target.dtype
    if alike and all(x[0].flags.c_contiguous for x in pair):
        pair = [x.reshape((len(x), -1), copy=False).view(f"V{x[0].nbytes}") for x in pair]
    pair[1][...] = pair[0]
    return target


def _blocks(array: Array) -> Iterator[Array]:
    """Views of at most BLOCK_BYTES that cover an array in row-major order."""
    if array.nbytes <= BLOCK_BYTES:
        yield array
    elif rows := BLOCK_BYTES // array[0].nbytes:
        yield from (array[first : first + rows] for first in range(0, len(array), rows))
    else:
        for row in array:
            yield from _blocks(row)
