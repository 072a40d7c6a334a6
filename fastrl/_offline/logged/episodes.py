"""A checked log, with its rows in order of episode and time."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._core.transitions import Transitions
from ..._mdp.labels import Labels
from ..._mdp.naming import Names
from ...kernels.compiler.jit import Array

_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Episodes:
    """Episode k is called `names[k]`, and has the rows first[k]:first[k + 1] of `rows`.

    A next state is −1 where the log does not give it, which happens only in an episode's last row.
    """

    rows: Transitions
    probability: Array | None
    first: Array
    names: Array
    labels: Names
    valid: Array | None = None  # Only a simulated log knows which actions each state allows.
    source: int = 0  # It tells apart simulated logs, whose episodes all have the same names.

    def __len__(self) -> int:
        return len(self.names)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.labels[0]), len(self.labels[1])

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.first)

    @cached_property
    def last(self) -> Array:
        return self.first[1:] - 1

    @cached_property
    def time(self) -> Array:
        """The number of steps before each row in its episode."""
        return np.arange(self.first[-1]) - self.first[:-1].repeat(self.lengths)

    @cached_property
    def pair(self) -> Array:
        """s·A + a for each row."""
        return self.rows.state * self.shape[1] + self.rows.action

    @cached_property
    def counts(self) -> Array:
        return self.by_pair(None)

    @cached_property
    def start(self) -> Array:
        """The share of episodes that begin in each state."""
        return np.bincount(self.rows.state[self.first[:-1]], minlength=self.shape[0]) / len(self)

    @cached_property
    def best_rewards(self) -> dict[int, tuple[float, float]]:
        """By sign, the greatest sign·reward of a row that terminates, and of one that does not."""
        reward, terminated = self.rows.reward, self.rows.terminated
        final, other = reward[terminated], reward[~terminated]
        return {
            1: (final.max(initial=-np.inf), other.max(initial=-np.inf)),
            -1: (-final.min(initial=np.inf), -other.min(initial=np.inf)),
        }

    def by_pair(self, values: Array | None, rows: Array | slice = np.s_[:]) -> Array:
        """The (S, A) sums of `values`, which has one entry for each of `rows`."""
        size = self.shape[0] * self.shape[1]
        return np.bincount(self.pair[rows], values, size).reshape(self.shape)

    def by_episode(self, values: Array) -> Array:
        return np.add.reduceat(values, self.first[:-1])

    def take(self, chosen: Array) -> Episodes:
        """The episodes that are flagged, with the same numbers for states and actions."""
        kept = chosen.repeat(self.lengths)
        return replace(
            self,
            rows=self.rows.take(kept),
            probability=None if self.probability is None else self.probability[kept],
            first=np.append(0, self.lengths[chosen].cumsum()),
            names=self.names[chosen],
        )

    @cached_property
    def hashes(self) -> Array:
        """A hash of each episode's name, and one of its steps. Neither depends on the numbering."""
        states, actions = map(_hashed, self.labels)
        steps = states[self.rows.state] * _ODD + actions[self.rows.action]
        steps = _mixed(steps * _ODD + self.time.astype(np.uint64))
        names = self.names.astype(np.uint64) if self.names.dtype.kind == "i" else None
        names = _hashed(self.names.tolist()) if names is None else names
        return np.stack([names + np.uint64(self.source), self.by_episode(steps)])


def _hashed(labels: Labels | list[object]) -> Array:
    """Python's own hash of text differs from one process to the next."""
    texts = (repr(label).encode() for label in labels)
    codes = (zlib.crc32(text) << 32 | zlib.crc32(text[::-1]) for text in texts)
    return _mixed(np.fromiter(codes, np.uint64, len(labels)))


def _mixed(codes: Array) -> Array:
    codes = (codes ^ codes >> np.uint64(32)) * _ODD
    return codes ^ codes >> np.uint64(29)
