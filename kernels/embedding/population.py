"""A population as an argument of the user's own `@njit` function."""

from typing import Any, NamedTuple

import numpy as np

from ..compiler.borrowing import Borrowed, borrowed_at, contents, register_borrowed
from ..compiler.intrinsics import raiser, unlikely
from ..compiler.jit import Array, inline, signed, unsigned
from ..compiler.pointers import array_at
from ..compiler.prefetch import prefetch
from ..td.control import CONTROL
from .arrivals import ARRIVAL
from .numba_api import AgentType, require_integers

_AHEAD, _HOT_BYTES = unsigned(6), CONTROL.itemsize + ARRIVAL.itemsize
_raise_outside = raiser({-1: (IndexError, "the index of an agent is outside its population")})


class Members(NamedTuple):
    cores: Array  # uint64: the address of each agent's packed tuple, or of its row of `pairs`
    pairs: Array  # (n, 2) uint64 for crowded agents: their `Relative` blocks, and their controls


class PopulationType(Borrowed):
    """Its tuple is a `Members`, and each address there is that of an agent of type `member`."""

    def __init__(self, layout: Any, member: AgentType) -> None:
        super().__init__("fastrl.Population", layout, member.name)
        self.member = member


@inline
def _prefetch_control(pairs: Array, position: int) -> None:
    """A loop mostly takes the members in order."""
    control = array_at(pairs[min(position, unsigned(len(pairs) - 1)), 1], (_HOT_BYTES,), np.uint8)
    for offset in range(0, _HOT_BYTES, 64):
        prefetch(control, (offset,))


def _member(population: PopulationType, index: Any) -> Any:
    require_integers(index=index)
    agent_at, crowded = borrowed_at(population.member), population.member.crowded

    def member(population, index):  # type: ignore[no-untyped-def]
        cores, position = contents(population).cores, signed(index)
        if unlikely(unsigned(position) >= unsigned(len(cores))):
            position += len(cores)
            _raise_outside(0 if 0 <= position < len(cores) and index < 0 else -1)
        if crowded:
            _prefetch_control(contents(population).pairs, unsigned(position) + _AHEAD)
        return agent_at(cores[unsigned(position)])

    return member


register_borrowed(
    PopulationType,
    lend="_lend",
    address="_core",
    functions={
        "getitem": _member,
        "len": lambda population: lambda population: len(contents(population).cores),
    },
    cannot_store="a fastrl population cannot be stored in compiled code; pass it to each call",
)
