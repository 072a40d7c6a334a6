"""LSTD(λ) and least-squares Monte Carlo."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._core.transitions import Transitions
from ..._features.base import Features
from ..._features.reading import as_features
from ..._utils import checks as check
from ...kernels.compiler.jit import Array
from .. import logs
from .samples import FeatureRows, Samples
from .solving import System, solve
from .sums import sums_for

_TD = logs.LogReader("features rewards next_features terminated truncated gamma")
_MONTE_CARLO = logs.LogReader("features returns next_features terminated gamma")


def lstd(
    features: Any,
    rewards: ArrayLike,
    next_features: Any,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    *,
    gamma: float | ArrayLike,
    lam: float = 0.0,
    ridge: float = 0.0,
    basis: Any = None,
) -> Array:
    """The weights (d,) that solve (Σ z·(φ − γφ′)ᵀ + ridge·I)·w = Σ z·r, where z ← γλz + φ.

    This is LSTD(λ) (Boyan, 2002). `features` and `next_features` are (n, d), dense or SciPy
    sparse; with a `basis` such as a TileCoding they are the observations instead. With `lam` above
    0 the rows are episodes end to end. A singular system gives the solution of least norm, or else
    a LinAlgError.
    """
    ridge = checked_ridge(ridge)
    sums = LeastSquaresTD(lam=lam, basis=basis)
    sums.add(features, rewards, next_features, terminated, truncated, gamma=gamma)
    return sums.solve(ridge=ridge)


def least_squares_mc(
    features: Any, returns: ArrayLike, *, ridge: float = 0.0, basis: Any = None
) -> Array:
    """The weights (d,) that minimise Σ (φ·w − return)² + ridge·|w|², the least of them if several.

    `features` and `basis` are as for `lstd`.
    """
    ridge = checked_ridge(ridge)
    sums = LeastSquaresMC(basis=basis)
    sums.add(features, returns)
    return sums.solve(ridge=ridge)


def checked_ridge(ridge: Any) -> float:
    if not 0 <= (result := check.number("ridge", ridge)) < math.inf:
        raise ValueError(f"ridge is {ridge}; expected a finite number from 0")
    return result


def checked_basis(basis: Any) -> Features | None:
    return None if basis is None else as_features(basis, None, None, "basis")


def norm(values: Array) -> float:
    """Without overflow or underflow in the squares."""
    peak = abs(values).max(initial=0)
    return peak and float(peak * math.sqrt(np.square(values / peak).sum()))


class _Batch:
    def __init__(self, lam: float, basis: Any) -> None:
        self._lam, self._basis = check.fraction("lam", lam), checked_basis(basis)
        self.n_samples, self._reward_norm = 0, 0.0
        self._system: System | None = None
        self._awaited: Any = None  # the next features of the last row, if its episode goes on

    def solve(self, *, ridge: float = 0.0) -> Array:
        """The weights (d,) for all samples so far. More may be added afterwards."""
        ridge = checked_ridge(ridge)
        if self._system is None or not self.n_samples:
            raise ValueError("there are no samples; expected at least one")
        return solve(self._system, ridge, self._reward_norm)

    def _add(self, samples: Samples) -> None:
        """It keeps nothing until the end, so that bad input changes nothing."""
        old, now = self._system, samples.features
        if old is not None:
            now.require_width(len(old.b), "each earlier part")
        sums = sums_for(now, lam=self._lam, trace=0.0 if old is None else old.trace)
        awaited, reward_norm = self._awaited, self._reward_norm
        with np.errstate(all="ignore"):
            for rows, chunk in samples:
                sums.add(chunk)
                reward_norm = math.hypot(reward_norm, norm(chunk.reward))
                if self._lam:
                    awaited = _require_episodes(chunk, rows.start, awaited)
            system = sums.system() if old is None else old.then(sums.system())
        samples.require_finite(system)
        self._system, self._awaited, self._reward_norm = system, awaited, reward_norm
        self.n_samples += len(now)


class LeastSquaresTD(_Batch):
    """`lstd` for samples that come in parts. An episode may go on from one part into the next."""

    def __init__(self, *, lam: float = 0.0, basis: Any = None) -> None:
        super().__init__(lam, basis)

    def add(
        self,
        features: Any,
        rewards: ArrayLike,
        next_features: Any,
        terminated: ArrayLike,
        truncated: ArrayLike | None = None,
        *,
        gamma: float | ArrayLike,
    ) -> None:
        """Take in more transitions, shaped as for `lstd`."""
        now = FeatureRows("features", features, self._basis)
        following = FeatureRows("next_features", next_features, self._basis)
        self._add(Samples(_TD, now, rewards, following, terminated, truncated, gamma))


class LeastSquaresMC(_Batch):
    """`least_squares_mc` for samples that come in parts."""

    def __init__(self, *, basis: Any = None) -> None:
        super().__init__(0.0, basis)

    def add(self, features: Any, returns: ArrayLike) -> None:
        """Take in more samples, shaped as for `least_squares_mc`."""
        rows = FeatureRows("features", features, self._basis)
        self._add(Samples(_MONTE_CARLO, rows, returns, rows, np.broadcast_to(True, len(rows)), 0.0))


def _require_episodes(chunk: Transitions, first_row: int, awaited: float | None) -> float | None:
    """Check that each row continues the one before, comparing one projection of their features.

    `awaited` is the projection that the first row must have, or None if it begins an episode. The
    result is the same for the next chunk.
    """
    probe = 2 + np.cos(np.arange(chunk.state.shape[1]))
    here, there = chunk.state @ probe, chunk.next_state @ probe
    continues = np.append(awaited is not None, chunk.gamma > 0)
    if chunk.truncated is not None:
        continues[1:] &= ~chunk.truncated
    gaps = abs(here - np.append(awaited or 0.0, there[:-1]))
    # The tolerance allows for features that were rounded to float32 in two different ways.
    suspects = np.flatnonzero(continues[:-1] & (gaps > 1e-6 * abs(here)))
    tolerance = 1e-6 * (abs(chunk.state[suspects]) @ probe)
    for row in suspects[gaps[suspects] > tolerance] + first_row:
        before = f"next_features[{row - 1}]" if row else "the last next_features added"
        raise logs.broken_episode(f"features[{row}] is not {before}")
    return there[-1] if continues[-1] else None
