"""A population as an argument of the user's own `@njit` function."""

from typing import Any, NamedTuple

from ..compiler.borrowing import BorrowedSequence, borrowed_at, contents, register_borrowed
from ..compiler.intrinsics import raiser, unlikely
from ..compiler.jit import Array, signed, unsigned
from .numba_api import AgentType, require_integers

_raise_outside = raiser({-1: (IndexError, "the index of an agent is outside its population")})


class Members(NamedTuple):
    cores: Array  # uint64: the address of each agent's packed tuple, or of its row of `pairs`
    pairs: Array  # (n + AHEAD, 2) int64 for crowded agents: their `Stacked` blocks and rows


class PopulationType(BorrowedSequence):
    """Its tuple is a `Members`, and each address there is that of an agent of type `member`."""

    def __init__(self, layout: Any, member: AgentType) -> None:
        super().__init__("fastrl.Population", layout, member.name)
        self.member = member


def _member(population: PopulationType, index: Any) -> Any:
    require_integers(index=index)
    agent_at = borrowed_at(population.member)

    def member(population, index):  # type: ignore[no-untyped-def]
        cores, position = contents(population).cores, signed(index)
        if unlikely(unsigned(position) >= unsigned(len(cores))):
            position += len(cores)
            _raise_outside(0 if 0 <= position < len(cores) and index < 0 else -1)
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
