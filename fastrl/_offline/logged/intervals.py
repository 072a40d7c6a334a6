"""Confidence intervals from resampled episodes.

To first order, each estimator's error is a sum of one term per episode, its influence. Resampling
these terms costs nothing per row, where fitting again would cost a pass over the log and a solve.
"""

from typing import NamedTuple

import numpy as np

from ...kernels.compiler.jit import Array

_GROUPS = 1024  # More episodes are resampled in this many random groups.
_AT_ONCE = 64  # resamples, whose counts then stay in the cache


class Linearised(NamedTuple):
    """An estimate, each episode's `influence` on it, and a `variance` that those do not show."""

    value: float
    influence: Array
    variance: float = 0.0


def half_widths(
    estimates: list[Linearised], confidence: float, resamples: int, rng: np.random.Generator
) -> Array:
    """The symmetric bootstrap-t interval of each estimate, as its distance from the value.

    Each resample is divided by its own standard error. So an estimate that hangs on a few episodes
    gets a wide interval, as the resamples without them have a large error and a small spread.
    """
    terms = np.array([estimate.influence for estimate in estimates])
    if (n := terms.shape[1]) > _GROUPS:
        group, n = rng.permutation(n) % _GROUPS, _GROUPS
        terms = np.array([np.bincount(group, row) for row in terms])
    if n < 2:
        return np.full(len(estimates), np.inf)
    terms -= terms.mean(axis=1, keepdims=True)
    hidden, moments = np.array([x.variance for x in estimates]), np.vstack([terms, terms**2]).T
    sums = []
    for size in np.diff([*range(0, resamples, _AT_ONCE), resamples]):
        drawn = rng.integers(n, size=(size, n), dtype=np.int32) + n * np.arange(size)[:, None]
        sums.append(np.bincount(drawn.ravel(), minlength=size * n).reshape(size, n) @ moments)
    error, squares = np.hsplit(np.vstack(sums), 2)
    spread = np.sqrt((squares - error**2 / n).clip(0) + hidden)
    error += np.sqrt(hidden) * rng.standard_normal((resamples, 1))
    scale = np.sqrt((terms**2).sum(axis=1) + hidden)
    studentised = np.abs(error) / np.maximum(spread, 1e-9 * scale + 1e-300)
    return scale * np.quantile(studentised, confidence, axis=0, method="higher")
