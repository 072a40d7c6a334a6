"""Move the arrays of many small learners into stacks, with one row for each learner.

A loop over a thousand learners with allocations of their own waits for the addresses of thousands
of pages. In stacks, what every step reads lies in a few pages, and compiled code needs only one
description of all the learners.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._utils.memory import line_aligned_zeros
from ..kernels.compiler.jit import Array
from ..kernels.td.control import CONTROL
from ..kernels.td.policy import Policies
from ..kernels.td.values.table import Table
from .compiled_agent import CompiledAgent

_PAGE, _LARGE_PAGE = 2**12, 2**21


def stack(agents: Sequence[CompiledAgent]) -> None:
    """Learners share stacks if their arrays have the same shapes."""
    groups = defaultdict(list)
    for agent in agents:
        if isinstance(agent._state.store, Table) and agent._state.store.q.nbytes < _LARGE_PAGE:
            arrays = _movable(agent)
            groups[tuple((x.shape, x.dtype) for x in arrays)].append((agent, arrays))
    for kinds, members in groups.items():
        stacks = [line_aligned_zeros((len(members), *shape), dtype) for shape, dtype in kinds]
        for k, (agent, arrays) in enumerate(members):
            rows = {id(array): whole[k] for array, whole in zip(arrays, stacks, strict=True)}
            for array in arrays:
                rows[id(array)][...] = array
            agent._adopt(_replaced(agent._embedded, rows))


def locate(agent: CompiledAgent) -> tuple[Any, int]:
    """A key and a row. Between agents with equal keys, all arrays lie as far apart as the rows."""
    if "location" not in agent._cache:
        row = agent._state.control.ctypes.data // CONTROL.itemsize
        key = tuple(
            (x.shape, x.size and x.ctypes.data - row * x.nbytes) if isinstance(x, np.ndarray) else x
            for x in _leaves(agent._embedded)
        )
        agent._cache["location"] = key, row
    return agent._cache["location"]


def _movable(agent: CompiledAgent) -> list[Array]:
    """Other objects hold the policies' tables too, and room for episodes is mostly untouched."""
    checked = agent._embedded
    learner, most = checked.learner._replace(policies=None), 2 * checked.learner.store.q.nbytes
    leaves = _leaves((learner, checked.masks, checked.arrivals))
    arrays = (x for x in leaves if isinstance(x, np.ndarray) and 0 < x.nbytes <= most + _PAGE)
    return list({id(array): array for array in arrays}.values())


def _leaves(node: tuple[Any, ...]) -> Iterator[Any]:
    for part in node:
        if isinstance(part, tuple):
            yield from _leaves(part)
        else:
            yield part


def _replaced(node: Any, rows: dict[int, Array]) -> Any:
    if isinstance(node, tuple) and not isinstance(node, Policies):
        return type(node)(*(_replaced(part, rows) for part in node))
    return rows.get(id(node), node)
