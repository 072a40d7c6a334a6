"""Move many small learners into one block of memory.

Each array of a learner is an allocation of its own, so a loop over a thousand of them waits for the
addresses of thousands of pages. One block has large pages. Learners of one size also get the same
offsets between their arrays, so that compiled code needs only one description of them all.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..kernels.compiler.jit import Array
from ..kernels.td.policy import Policies
from ..kernels.td.values.table import Table
from .compiled_agent import CompiledAgent

_LINE = 64  # The bytes of a cache line.
_LARGE = 2**21  # Such an array has large pages already, or is mostly unused.


def gather(agents: Sequence[CompiledAgent]) -> None:
    """A learner's control comes first, and the other array that each call reads follows it."""
    agents = [agent for agent in agents if isinstance(agent._state.store, Table)]
    places: list[dict[int, tuple[Array, int]]] = []
    end = 0
    for agent in agents:
        start, checked = end, agent._embedded
        first = checked.learner.control, checked.arrivals
        own = {id(array): array for array in (*first, *_arrays((checked.learner, checked.masks)))}
        places.append(mine := {})
        for key, array in own.items():
            mine[key] = array, end
            end = _rounded(end + array.nbytes, 8 if array is first[0] else _LINE)
        end += _LINE * ((end - start) // _LINE % 2 == 0)  # An even stride would crowd the cache.
    block = np.empty(end + _LINE, np.uint8)
    block = block[-block.ctypes.data % _LINE :]
    for agent, mine in zip(agents, places, strict=True):
        copies = {key: _copy(array, block, offset) for key, (array, offset) in mine.items()}
        agent._adopt(_replaced(agent._embedded, copies))


def _rounded(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _copy(array: Array, block: Array, offset: int) -> Array:
    block[offset : offset + array.nbytes] = array.reshape(-1).view(np.uint8)
    return np.ndarray(array.shape, array.dtype, block, offset)


def _arrays(node: Any) -> Iterator[Array]:
    """The policies' tables stay, since other objects hold them too."""
    if isinstance(node, np.ndarray) and 0 < node.nbytes < _LARGE:
        yield node
    elif isinstance(node, tuple) and not isinstance(node, Policies):
        for part in node:
            yield from _arrays(part)


def _replaced(node: Any, copies: dict[int, Array]) -> Any:
    if isinstance(node, tuple) and not isinstance(node, Policies):
        return type(node)(*(_replaced(part, copies) for part in node))
    return copies.get(id(node), node)
