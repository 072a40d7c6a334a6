"""LSTD(λ) and least-squares Monte Carlo."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ..._core.assignment import Guarded
from ..._core.reuse_watch import require_own_arrays
from ..._core.transitions import Transitions
from ..._features.base import Features
from ..._features.reading import as_features
from ..._utils import checks as check
from ..._utils.habits import advising
from ...kernels.compiler.jit import Array
from .. import logs
from .samples import Basis, FeatureRows, Matrix, Samples, require_fitting_bounds
from .solving import System, solve
from .sums import sums_for

_TD = logs.LogReader("features rewards next_features terminated truncated gamma")
_MONTE_CARLO = logs.LogReader("features returns next_features terminated gamma")


@advising
def lstd(
    features: Matrix,
    rewards: ArrayLike,
    next_features: Matrix,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    *,
    gamma: float | ArrayLike,
    lam: float = 0.0,
    ridge: float = 0.0,
    basis: Basis = None,
) -> Array:
    """Fit linear state values to a batch of transitions by LSTD(λ).

    The weights w solve ``(Σ z·(φ − γφ′)ᵀ + ridge·I)·w = Σ z·r``, with the trace ``z ← γλz + φ``
    (Boyan, 2002).

    Parameters
    ----------
    features : array_like or sparse matrix of shape (n, d)
        The features of each sample's state. With a `basis`, the observations instead.
    rewards : array_like of float, shape (n,)
        The reward received.
    next_features : array_like or sparse matrix of shape (n, d)
        The same for the next state. It is ignored where `terminated` is set.
    terminated : array_like of bool, shape (n,)
        Whether the next state is terminal, so that its value is 0. A time limit does not count.
    truncated : array_like of bool, shape (n,), optional
        Whether the episode was cut short there, which clears the traces.
    gamma : float or array_like of shape (n,)
        The discount, from 0 to 1, or one for each transition.
    lam : float, default 0
        The decay of the traces, λ, from 0 to 1. Above 0 the rows must be episodes, one after
        another.
    ridge : float, default 0
        Added to the diagonal of the system. The system is a sum over samples and not a mean, so 1
        weighs as much as one sample of a binary feature.
    basis : features object or array_like of shape (S, d), optional
        Encodes the observations, as a `TileCoding` does. The feature matrix is then never held in
        full.

    Returns
    -------
    ndarray of shape (d,)
        The weights. If several solutions exist, it is the one of least norm.

    Raises
    ------
    numpy.linalg.LinAlgError
        If the system has no solution, as when γ is 1 and rewards never end. A `ridge` helps.

    See Also
    --------
    LeastSquaresTD : The same, for samples that come in parts.

    Examples
    --------
    >>> phi = np.eye(2)
    >>> fastrl.lstd(phi, [1.0, 2.0], phi[[1, 0]], [False, True], gamma=0.5).round(6).tolist()
    [2.0, 2.0]
    """
    ridge = checked_ridge(ridge)
    sums = LeastSquaresTD(lam=lam, basis=basis)
    sums.add(features, rewards, next_features, terminated, truncated, gamma=gamma)
    return sums.solve(ridge=ridge)


def least_squares_mc(
    features: Matrix, returns: ArrayLike, *, ridge: float = 0.0, basis: Basis = None
) -> Array:
    """Fit linear state values to returns by least squares.

    The weights w minimise ``Σ (φ·w − return)² + ridge·|w|²``.

    Parameters
    ----------
    features : array_like or sparse matrix of shape (n, d)
        The features of each sample's state. With a `basis`, the observations instead.
    returns : array_like of float, shape (n,)
        The value to fit for each sample.
    ridge : float, default 0
        Added to the diagonal of the system. The system is a sum over samples and not a mean, so 1
        weighs as much as one sample of a binary feature.
    basis : features object or array_like of shape (S, d), optional
        Encodes the observations, as a `TileCoding` does. The feature matrix is then never held in
        full.

    Returns
    -------
    ndarray of shape (d,)
        The weights. If several solutions exist, it is the one of least norm.

    See Also
    --------
    LeastSquaresMC : The same, for samples that come in parts.

    Examples
    --------
    >>> fastrl.least_squares_mc([[1, 0], [1, 1], [1, 2]], [1, 3, 5]).round(6).tolist()
    [1.0, 2.0]
    """
    ridge = checked_ridge(ridge)
    sums = LeastSquaresMC(basis=basis)
    sums.add(features, returns)
    return sums.solve(ridge=ridge)


def checked_ridge(ridge: Any) -> float:
    if not 0 <= (result := check.number("ridge", ridge)) < math.inf:
        raise ValueError(f"ridge is {ridge}; expected a finite number, 0 or more")
    return result


def checked_basis(basis: Any) -> Features | None:
    return None if basis is None else as_features(basis, None, None, "basis")


def norm(values: Array) -> float:
    """The Euclidean norm, scaled so that the squares neither overflow nor underflow."""
    peak = abs(values).max(initial=0)
    return peak and float(peak * math.sqrt(np.square(values / peak).sum()))


class _LeastSquares(Guarded):
    _remedies: ClassVar[Mapping[str, str]] = {
        "gamma": "pass gamma= with the samples",
        "ridge": "pass ridge= to solve",
    }

    def __init__(self, *, lam: float = 0.0, basis: Basis = None) -> None:
        self._lam, self._basis = check.fraction("lam", lam), checked_basis(basis)
        self.n_samples, self._reward_norm = 0, 0.0
        self._system: System | None = None
        self._sample: Array | None = None  # of the observations
        self._expected: float | None = None  # See `_require_episodes`.

    def solve(self, *, ridge: float = 0.0) -> Array:
        """Solve for the weights of all samples so far. More may be added afterwards.

        Parameters
        ----------
        ridge : float, default 0
            Added to the diagonal of the system. The system is a sum over samples and not a mean, so
            1 weighs as much as one sample of a binary feature.

        Returns
        -------
        ndarray of shape (d,)
            The weights. If several solutions exist, it is the one of least norm.

        Raises
        ------
        ValueError
            If there are no samples yet.
        numpy.linalg.LinAlgError
            If the system has no solution, as when γ is 1 and rewards never end. A `ridge` helps.
        """
        ridge = checked_ridge(ridge)
        if self._system is None or not self.n_samples:
            raise ValueError("there are no samples; expected at least one")
        require_fitting_bounds(self._basis, self._sample)
        return solve(self._system, ridge, self._reward_norm)

    def _add(self, samples: Samples) -> None:
        """Attributes are assigned only at the end, so that bad input changes nothing."""
        old, now = self._system, samples.features
        if old is not None:
            now.require_width(len(old.b), "each earlier part")
        sums = sums_for(now, lam=self._lam, trace=0.0 if old is None else old.trace)
        expected, reward_norm = self._expected, self._reward_norm
        with np.errstate(all="ignore"):
            for rows, chunk in samples:
                sums.add(chunk)
                reward_norm = math.hypot(reward_norm, norm(chunk.reward))
                if self._lam:
                    expected = _require_episodes(chunk, rows.start, expected)
            system = sums.system() if old is None else old.plus(sums.system())
        samples.require_finite(system)
        self._system, self._expected, self._reward_norm = system, expected, reward_norm
        self.n_samples, self._sample = self.n_samples + len(now), now.sample(self._sample)


class LeastSquaresTD(_LeastSquares):
    """LSTD(λ) for samples that come in parts.

    It keeps only the sums that `lstd` solves. An episode may continue from one part into the next.

    Parameters
    ----------
    lam : float, default 0
        The decay of the traces, λ, from 0 to 1. Above 0 the rows must be episodes, one after
        another.
    basis : features object or array_like of shape (S, d), optional
        Encodes the observations, as a `TileCoding` does. The feature matrix is then never held in
        full.

    Attributes
    ----------
    n_samples : int
        How many samples have been added.

    Examples
    --------
    >>> fit = fastrl.LeastSquaresTD()
    >>> fit.add([[1, 0]], [1.0], [[0, 1]], [False], gamma=0.5)
    >>> fit.add([[0, 1]], [2.0], [[0, 0]], [True], gamma=0.5)
    >>> fit.solve().round(6).tolist()
    [2.0, 2.0]
    """

    def add(
        self,
        features: Matrix,
        rewards: ArrayLike,
        next_features: Matrix,
        terminated: ArrayLike,
        truncated: ArrayLike | None = None,
        *,
        gamma: float | ArrayLike,
    ) -> None:
        """Add a batch of transitions. If this raises an error, nothing is added.

        Parameters
        ----------
        features : array_like or sparse matrix of shape (n, d)
            The features of each sample's state. With a `basis`, the observations instead.
        rewards : array_like of float, shape (n,)
            The reward received.
        next_features : array_like or sparse matrix of shape (n, d)
            The same for the next state. It is ignored where `terminated` is set.
        terminated : array_like of bool, shape (n,)
            Whether the next state is terminal, so that its value is 0. A time limit does not count.
        truncated : array_like of bool, shape (n,), optional
            Whether the episode was cut short there, which clears the traces.
        gamma : float or array_like of shape (n,)
            The discount, from 0 to 1, or one for each transition.
        """
        require_own_arrays("features", features, next_features, terminated)
        now = FeatureRows("features", features, self._basis)
        following = FeatureRows("next_features", next_features, self._basis)
        self._add(Samples(_TD, now, rewards, following, terminated, truncated, gamma))


class LeastSquaresMC(_LeastSquares):
    """Least-squares Monte Carlo for samples that come in parts.

    It keeps only the sums that `least_squares_mc` solves.

    Parameters
    ----------
    basis : features object or array_like of shape (S, d), optional
        Encodes the observations, as a `TileCoding` does. The feature matrix is then never held in
        full.

    Attributes
    ----------
    n_samples : int
        How many samples have been added.

    Examples
    --------
    >>> fit = fastrl.LeastSquaresMC()
    >>> fit.add([[1, 0], [1, 1]], [1, 3])
    >>> fit.add([[1, 2]], [5])
    >>> fit.n_samples, fit.solve().round(6).tolist()
    (3, [1.0, 2.0])
    """

    def __init__(self, *, basis: Basis = None) -> None:
        super().__init__(basis=basis)

    def add(self, features: Matrix, returns: ArrayLike) -> None:
        """Add a batch of samples. If this raises an error, nothing is added.

        Parameters
        ----------
        features : array_like or sparse matrix of shape (n, d)
            The features of each sample's state. With a `basis`, the observations instead.
        returns : array_like of float, shape (n,)
            The value to fit for each sample.
        """
        rows = FeatureRows("features", features, self._basis)
        self._add(Samples(_MONTE_CARLO, rows, returns, rows, np.broadcast_to(True, len(rows)), 0.0))


def _require_episodes(chunk: Transitions, first_row: int, expected: float | None) -> float | None:
    """Check that each row continues the one before, comparing one projection of their features.

    `expected` is the projection that the first row must have, or None if it begins an episode. The
    result is the same for the next chunk.
    """
    probe = 2 + np.cos(np.arange(chunk.state.shape[1]))
    here, there = chunk.state @ probe, chunk.next_state @ probe
    continues = np.append(expected is not None, chunk.gamma > 0)
    if chunk.truncated is not None:
        continues[1:] &= ~chunk.truncated
    gaps = abs(here - np.append(expected or 0.0, there[:-1]))
    # The tolerance allows for features that were rounded to float32 in two different ways.
    suspects = np.flatnonzero(continues[:-1] & (gaps > 1e-6 * abs(here)))
    tolerance = 1e-6 * (abs(chunk.state[suspects]) @ probe)
    for row in suspects[gaps[suspects] > tolerance] + first_row:
        before = f"next_features[{row - 1}]" if row else "the last next_features added"
        raise logs.broken_episode(f"features[{row}] is not {before}")
    return there[-1] if continues[-1] else None
