"""Average a run's episodes into the bins of a curve, and average over runs."""

from typing import NamedTuple

import numpy as np

from .._core.history import History
from ..kernels.compiler.jit import Array

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """A mean over runs, and the ends of its confidence interval."""

    mean: Array
    low: Array
    high: Array


def estimate(samples: Array, axis: int) -> Estimate:
    """The mean and Student's t interval, ignoring NaN. The interval needs two samples."""
    from scipy.special import stdtrit

    present = ~np.isnan(samples)
    n = present.sum(axis)
    with np.errstate(all="ignore"):
        mean = samples.sum(axis, where=present) / n
        squares = np.square(samples - np.expand_dims(mean, axis)).sum(axis, where=present)
        counts, which = np.unique(n, return_inverse=True)
        half = stdtrit(counts - 1, (1 + CONFIDENCE) / 2)[which] * np.sqrt(squares / (n * (n - 1)))
        return Estimate(mean, mean - half, mean + half)


def bin_ends(total: int, most: int) -> Array:
    """Cut 1 to `total` into at most `most` nearly equal bins, and return where each ends."""
    n = min(total, most)
    size, rest = divmod(total, max(n, 1))
    numbers = np.arange(1, n + 1)
    return numbers * size + numbers * rest // max(n, 1)


def binned(values: Array, ends: Array) -> Array:
    """The mean of the values in each bin, or NaN for a bin beyond the last value."""
    if len(values) == len(ends) and (not len(ends) or ends[-1] == len(ends)):
        return values
    return _means(values, np.minimum(ends, len(values)))


def by_episodes(run: History, ends: Array) -> Array:
    """The mean return in each bin of episodes, or NaN if the run stopped before that bin.

    A long history holds only the means of groups of episodes. A group counts for the bin in which
    it ends, and for any bin that lies wholly inside it.
    """
    if run.group == 1 or not len(run.returns):
        return binned(run.returns, ends)
    stops = np.minimum(ends // run.group, len(run.returns))
    means, began = _means(run.returns, stops), np.append(0, ends[:-1]) < len(run)
    return np.where(np.isnan(means) & began, run.returns.take(stops, mode="clip"), means)


def by_steps(run: History, ends: Array) -> Array:
    """The mean return of the episodes that end in each bin of steps, or else the last such mean."""
    stops = np.searchsorted(np.cumsum(run.lengths) * run.group, ends, side="right")
    means = _means(run.returns, stops)
    return means[np.maximum.accumulate(np.where(np.isnan(means), 0, np.arange(len(means))))]


def reward_by_steps(run: History, ends: Array) -> Array:
    """The reward per step in each bin, for a run without episodes. It is NaN after the run."""
    edges, stops = np.append(0, np.cumsum(run.spans)), np.append(0, ends)
    with np.errstate(all="ignore"):
        totals = np.interp(stops, edges, np.append(0, np.cumsum(run.reward_per_step * run.spans)))
        return np.diff(totals) / np.diff(np.minimum(stops, edges[-1]))


BY = {"episodes": by_episodes, "steps": by_steps}


def _means(values: Array, stops: Array) -> Array:
    starts = np.concatenate(([0], stops))[:-1]
    filled, means = stops > starts, np.full(len(stops), np.nan)
    if filled.any():
        with np.errstate(all="ignore"):  # The run's score reports an overflow.
            sums = np.add.reduceat(values[: stops[-1]], starts[filled], dtype=np.float64)
        means[filled] = sums / (stops - starts)[filled]
    return means
