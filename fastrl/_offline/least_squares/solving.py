"""Find the least-norm solution of A·w = b, where A is square, unsymmetric and often singular.

A singular value decomposition always finds it, but is far too slow for 4,000 unknowns. So two
faster methods go first, and every answer is checked against the equations.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...kernels.compiler.jit import Array
from .factors import MOST_DENSE, as_array, damped_gram, diagonal, factorised

_FEW, _MOST_FOR_SVD = 200, 2500  # unknowns
_NOISE = 1e-13  # Relative to the greatest singular value, this much is rounding error.
_FLOOR = 1e-4  # the least scale of a feature, relative to the greatest
_ROUNDS = 30


class System(NamedTuple):
    a: Any  # an array or CSR
    b: Array
    power: Array  # each feature's sum of squares
    unit: Array  # each feature's typical size
    trace: Array  # z after the last sample

    def plus(self, later: "System") -> "System":
        """The system of these samples followed by the `later` ones."""
        sums = self.a + later.a, self.b + later.b, self.power + later.power
        return System(*sums, np.maximum(self.unit, later.unit), later.trace)


def solve(system: System, ridge: float, reward_norm: float, only_seen: bool = False) -> Array:
    """Return the weights of least norm that solve the system, or raise a LinAlgError.

    A feature that occurs only among the next features has no equation. It gets the mean weight of
    the others, or with `only_seen` the weight 0.
    """
    a, b, power, unit, _ = system
    weights, kept = np.zeros(len(b)), np.flatnonzero(power > 0)
    if not b.any():
        return weights
    unseen = np.zeros(len(b), bool)
    if len(kept) < len(b):
        a = a[kept]
        if not only_seen:
            unseen = (power == 0) & (abs(a).T @ np.ones(len(kept)) > 0)
        column, a = a @ unseen.astype(np.float64), a[:, kept]
    b, size, unit = b[kept], np.sqrt(power[kept]), unit[kept]
    if ridge:
        a, size = a + diagonal(a, np.full(len(b), ridge)), np.sqrt(size**2 + ridge)
    if unseen.any():
        a = _with_mean_weight(a, column, power[kept])
        b, size, unit = np.append(b, 0), np.append(size, size.max()), np.append(unit, unit.max())

    with np.errstate(all="ignore"):
        for found, tolerance in _candidates(a, b, size, unit, ridge):
            # At w = 0 a residual is at most about the norm of the rewards.
            if found is not None and (abs(b - a @ found) <= tolerance * reward_norm).all():
                weights[kept], weights[unseen] = found[: len(kept)], found[-1]
                return weights
    raise np.linalg.LinAlgError(
        "features and next_features make a singular system, which no weights solve; pass "
        + (f"a ridge above {ridge:g}" if ridge else "ridge, such as ridge=1e-3")
    )


def _with_mean_weight(a: Any, column: Array, power: Array) -> Any:
    """Add an unknown with this column, and the equation that it is the mean of the other weights.

    A weight of 0 would end the episode wherever the samples stop, and a free one would void the
    equations of the states before. The mean counts each feature by its sum of squares.
    """
    row = np.append(-power / power.sum(), 1.0) * power.max()
    if isinstance(a, np.ndarray):
        return np.block([[a, column[:, None]], [row]])
    from scipy.sparse import csr_array, hstack, vstack

    return vstack([hstack([a, csr_array(column[:, None])]), csr_array(row[None])], "csr")


def _candidates(
    a: Any, b: Array, size: Array, unit: Array, ridge: float
) -> Iterator[tuple[Array | None, Array]]:
    """Yield the weights from each suitable method, fastest first, with each equation's tolerance.

    In a singular system the features' scales have a floor. Without it, a radial feature far from
    every sample would get a huge weight, to fit one sample with its tail.
    """
    floored, unit = (np.maximum(x, _FLOOR * x.max()) for x in (size, unit))
    if len(b) > _FEW:
        yield _by_lu(a, b, unit, ridge), 1e-9 * size
        if len(b) <= MOST_DENSE:
            rows = unit / floored**2 / unit.max()  # Scaling rows keeps the solutions.
            scaled = a * rows[:, None] if isinstance(a, np.ndarray) else diagonal(a, rows) @ a
            yield _by_qr(scaled, b * rows), (1e-8 if len(b) <= _MOST_FOR_SVD else 1e-6) * floored
    if len(b) <= _MOST_FOR_SVD:
        if (size < floored).any():
            nearly = np.maximum(size, _FLOOR**2 * size.max())
            yield _by_svd(a, b, nearly, only_regular=True), 1e-6 * nearly
        yield _by_svd(a, b, floored), 1e-6 * floored


def _by_svd(a: Any, b: Array, size: Array, only_regular: bool = False) -> Array | None:
    """Judge the rank with all features scaled alike, but minimise the unscaled weights' norm."""
    left, values, right = np.linalg.svd(as_array(a) / size / size[:, None])
    # Sparse sums add one term at a time, and so round more than a matrix product does.
    noise = _NOISE if isinstance(a, np.ndarray) else 100 * _NOISE
    rank = np.count_nonzero(values > noise * max(values[0], 1))
    if only_regular and rank < len(b):
        return None
    weights = (left[:, :rank].T @ (b / size) / values[:rank]) @ right[:rank] / size
    null, _ = np.linalg.qr((right[rank:] / size).T)
    return weights - null @ (null.T @ weights)


def _by_qr(a: Any, b: Array) -> Array:
    """Solve w = Aᵀ(AAᵀ + μ²I)⁻¹b, and refine until the damping μ affects only the null space."""
    inverse = damped_gram(a, 1000 * _NOISE * max(abs(a).sum(axis=1).max(), 1))
    return _refined(a, b, lambda residual: a.T @ inverse(residual))


def _by_lu(a: Any, b: Array, unit: Array, ridge: float) -> Array | None:
    """Factorise A + εI once, and use ε(A + εI)⁻¹ to project out A's null space.

    That gives a solution in A's range. It has the least norm if A and Aᵀ have the same null space,
    as when every next state is also sampled as a state. Otherwise the result is None.
    """
    greatest = max((abs(a) @ (1 / unit) / unit).max(), 1.0)
    regular = ridge >= 10 * _NOISE * greatest * unit.max() ** 2
    shift = (0.0 if regular else 100 * _NOISE * greatest) * unit**2
    inverse = factorised(a + diagonal(a, shift))
    if inverse is None:
        return None
    weights = _refined(a, b, lambda residual: inverse(residual, False))
    if regular:
        return weights
    for _ in range(2):  # Rounding in the sums moves the weights along the null space.
        drift = inverse(shift * inverse(shift * weights, False), False)
        weights -= drift
        if np.linalg.norm(drift) <= 1e-5 * np.linalg.norm(weights):
            break
    spare = shift * inverse(shift * inverse(weights, True), True)
    return weights if np.linalg.norm(spare) <= 1e-8 * np.linalg.norm(weights) else None


def _refined(a: Any, b: Array, inverse: Callable[[Array], Array]) -> Array:
    """Iterative refinement, which stops when a correction is tiny or no longer halves."""
    weights, last = np.zeros(len(b)), np.inf
    for _ in range(_ROUNDS):
        step = inverse(b - a @ weights)
        weights += step
        if not 1e-11 * abs(weights).max() < abs(step).max() < last / 2:
            break
        last = abs(step).max()
    return weights
