"""BiCGSTAB on a chain's incomplete factors, for its values or, transposed, for its occupancy."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from .._mdp.dynamics import EPS, OUTCOMES_PER_CALL
from ..kernels.compiler.jit import Array
from ..kernels.dp import krylov
from ..kernels.dp.entries import Entries, substitute

_BATCH = 8


def random_shadow(n_states: int) -> Array:
    """The usual shadow, the first residual, breaks down when only a few states have a residual."""
    return np.random.default_rng(0).random(n_states, np.float32)


class SplitSystem(NamedTuple):
    """The matrix diag(excess + 2) − lower − upper, as `krylov.factorise` leaves it.

    `work` is (6, S).
    """

    lower: Entries
    upper: Entries
    excess: Array
    shadow: Array
    work: Array

    @property
    def size(self) -> int:
        return len(self.excess) + len(self.lower.row) + len(self.upper.row)

    def transposed(self) -> Self:
        lower, upper = (
            Entries(*(part[::-1].copy() for part in (column, row, weight)))
            for row, column, weight in (self.upper, self.lower)
        )
        return self._replace(lower=lower, upper=upper)

    def times(self, x: Array) -> tuple[Array, Array]:
        """The product with `x`, and an allowance for its rounding."""
        diagonal = (self.excess + 2) * x
        product = diagonal.copy()
        for row, column, weight in self.lower, self.upper:
            product -= np.bincount(row, weight * x.take(column), len(x))
        return product, 4 * EPS * abs(diagonal)

    def solve(
        self, given: Array, reduction: float, gives_up: Callable[[int, float], bool]
    ) -> Array | None:
        """A solution, in `work`, whose residual is `reduction` times the first, or else None.

        After each `_BATCH` of steps, `gives_up` gets their count and the reduction so far, which
        is NaN after a breakdown.
        """
        x, residual, direction = self.work[:3]
        residual[:] = given
        substitute(self.lower, residual)
        x[:], direction[:] = 0.0, residual
        first = square = krylov.bicgstab(*self, 0.0, 0)
        goal, steps = first * reduction**2, 0
        batch = 1 if self.size > OUTCOMES_PER_CALL else _BATCH
        while not square <= goal < math.inf:
            if steps and steps % _BATCH == 0 and gives_up(steps, math.sqrt(square / first)):
                return None
            square, steps = krylov.bicgstab(*self, goal, batch), steps + batch
        substitute(self.upper, x)
        return x
