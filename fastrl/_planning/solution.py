"""What a solver returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._io.fields import Fields
from .._io.writing import Savable
from .._utils import checks as check
from ..kernels.compiler.jit import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ConvergenceWarning(RuntimeWarning):
    """A solver stopped before its error bound reached `tol`."""


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Savable):
    """max|v − truth| ≤ error_bound always holds; `converged` means error_bound ≤ tol.

    `errors` is the solver's own measure of its error after each iteration, and proves nothing.
    """

    v: Array
    policy: Array
    error_bound: float
    iterations: int
    converged: bool
    errors: Array
    _action_values: Callable[[], Array] = field(repr=False)

    @cached_property
    def q(self) -> Array:
        """The action values, −inf where not valid. They cost a sweep when first read."""
        return self._action_values()

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw `errors` by iteration. `options` are those of `fastrl.plot_convergence`."""
        from .._experiments.line_plots import plot_convergence

        return plot_convergence(self, ax=ax, **options)

    def __repr__(self) -> str:
        outcome = "converged" if self.converged else "not converged"
        return (
            f"{type(self).__name__}({self.v.shape[-1]:,} states, {outcome} after "
            f"{self.iterations:,} iterations, error_bound={self.error_bound:.2g}, {self._worth()})"
        )

    def _worth(self) -> str:
        return f"v from {self.v.min():.4g} to {self.v.max():.4g}"

    def _to_fields(self) -> dict[str, Any]:
        names = "v", "policy", "error_bound", "iterations", "converged", "errors"
        q = vars(self)["q"] if "q" in vars(self) else self._action_values()  # saving keeps none
        return {name: getattr(self, name) for name in names} | {"q": q}

    @classmethod
    def _from_fields(cls, fields: Fields, **more: Any) -> Self:
        shape = fields.shape("q")
        if len(shape) not in (2, 3):
            raise ValueError(f"q has shape {shape}; expected (S, A) or (horizon, S, A)")
        v_shape = shape[:1] if len(shape) == 2 else (shape[0] + 1, shape[1])
        if fields.shape("policy") == shape:
            policy = fields.array("policy", np.float64, shape)
        else:
            policy = check.indices(
                "policy", fields.array("policy", np.int64, shape[:-1]), shape[-1]
            )
        return cls(
            fields.array("v", np.float64, v_shape),
            policy,
            check.number("error_bound", fields["error_bound"]),
            check.count("iterations", fields["iterations"]),
            check.switch("converged", fields["converged"]),
            fields.array("errors", np.float64, (None,)),
            partial(np.asarray, fields.array("q", np.float64, shape)),
            **more,
        )


@dataclass(frozen=True, eq=False, repr=False)
class AverageRewardSolution(Solution):
    """Every state's best gain is within `error_bound` of `gain`. `v` is the bias."""

    gain: float

    def _worth(self) -> str:
        return f"gain={self.gain:.6g}"

    def _to_fields(self) -> dict[str, Any]:
        return super()._to_fields() | {"gain": self.gain}

    @classmethod
    def _from_fields(cls, fields: Fields, **more: Any) -> Self:
        return super()._from_fields(fields, gain=check.number("gain", fields["gain"]), **more)
