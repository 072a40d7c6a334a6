"""What a solver returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from ..kernels.jit import Array


class ConvergenceWarning(RuntimeWarning):
    """A solver stopped before its error bound reached `tol`."""


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """max|v − truth| ≤ error_bound always holds; `converged` means error_bound ≤ tol."""

    v: Array
    policy: Array
    error_bound: float
    iterations: int
    converged: bool
    _action_values: Callable[[], Array] = field(repr=False)

    @cached_property
    def q(self) -> Array:
        """The action values, −inf where not valid. They cost a sweep when first read."""
        return self._action_values()

    def __repr__(self) -> str:
        outcome = "converged" if self.converged else "not converged"
        return (
            f"{type(self).__name__}({self.v.shape[-1]:,} states, {outcome} after "
            f"{self.iterations:,} iterations, error_bound={self.error_bound:.2g})"
        )


@dataclass(frozen=True, eq=False, repr=False)
class AverageRewardSolution(Solution):
    """Every state's best gain is within `error_bound` of `gain`. `v` is the bias."""

    gain: float
