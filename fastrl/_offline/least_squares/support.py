"""Keep LSPI to the actions and the states that its samples support.

A feature that no sample has with an action keeps the weight 0. Where rewards are costs that looks
better than anything that was tried, so a greedy policy would seek it out.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._core.transitions import Transitions
from ...kernels.compiler.jit import Array
from .samples import Samples


def supported(features: Any, seen: Array, valid: Array | None) -> Array:
    """Flag each row's valid actions that were seen with the most of its nonzero features.

    `seen` is (d, A). An action that was seen with none of them is not flagged.
    """
    allowed = np.broadcast_to(True if valid is None else valid, (features.shape[0], seen.shape[1]))
    if seen.all():
        return allowed
    active = (features != 0).astype(np.float32)
    counts = np.where(allowed, active @ seen.astype(np.float32), -1)
    blank = active @ np.ones((len(seen), 1), np.float32) == 0  # Its values are 0 by design.
    return allowed & (counts == counts.max(axis=1, keepdims=True)) & ((counts > 0) | blank)


class SupportedSamples:
    """Chunks in which `next_valid` flags the supported actions.

    A row is censored if its next state has none. That can take the support from the rows that lead
    to it, so `seen` shrinks until it is stable.

    A censored row still shows a reward, and that the episode went on. So it counts if uncensored
    rows have the same features and action, by the rules of `MDP.estimate`.
    """

    def __init__(self, samples: Samples) -> None:
        self.samples = samples
        self.seen = np.ones((samples.features.n_features, samples.n_actions), bool)
        while not np.array_equal(seen := self._features_seen(), self.seen):
            self.seen = seen
        if not any(len(chunk.reward) for chunk in self.uncensored()):
            raise ValueError(
                "next_features always lead to where the samples stop, so no value can be "
                "estimated; set terminated in the rows that end an episode"
            )
        self._pairs = None if self.seen.all() else _CensoredPairs.of(self)

    def __iter__(self) -> Iterator[Transitions]:
        if self._pairs is None:
            yield from self.uncensored()
            return
        for known, censored in self.split():
            gain, _ = self._pairs.fate(known)
            if len(known.reward):  # The rows that go on stand in for the censored rows' futures.
                yield known._replace(gamma=known.gamma * (1 + gain))
            gain, counts = self._pairs.fate(censored)
            if (shared := np.flatnonzero(gain)).size:
                yield censored.take(shared)._replace(gamma=np.zeros(len(shared)))
            if (alone := np.flatnonzero(counts & (gain == 0))).size:
                yield self._staying(censored.take(alone))

    def uncensored(self) -> Iterator[Transitions]:
        return (known for known, _ in self.split() if len(known.reward))

    def split(self) -> Iterator[tuple[Transitions, Transitions]]:
        """The rows of each chunk that are not censored, and those that are."""
        for rows, chunk in self.samples:
            ends = chunk.gamma == 0
            if chunk.next_valid is not None:
                for row in np.flatnonzero(~(chunk.next_valid.any(axis=1) | ends)) + rows.start:
                    raise ValueError(
                        f"next_valid[{row}] allows no action, but the row is not terminated"
                    )
            if not self.seen.all():
                options = supported(chunk.next_state, self.seen, chunk.next_valid)
                chunk = chunk._replace(next_valid=options)
                if not (kept := options.any(axis=1) | ends).all():
                    self.samples.features.require_finite(rows)  # The sums may not show these.
                    self.samples.next_features.require_finite(rows, ends)
                    yield chunk.take(np.flatnonzero(kept)), chunk.take(np.flatnonzero(~kept))
                    continue
            yield chunk, chunk.take(slice(0))

    def _staying(self, rows: Transitions) -> Transitions:
        """Lead rows back to their own states, whose masks are known to allow only their actions."""
        taken = rows.action[:, None] == np.arange(self.samples.n_actions)
        valid = None if self.samples.log.next_valid is None else taken
        options = supported(rows.state, self.seen, valid) | taken
        return rows._replace(next_state=rows.state, next_valid=options)

    def _features_seen(self) -> Array:
        seen = np.zeros_like(self.seen)
        for chunk in self.uncensored():
            rows, columns = chunk.state.nonzero()
            seen[columns, chunk.action[rows]] = True
            if np.array_equal(seen, self.seen):  # The later chunks can add nothing.
                break
        return seen


class _CensoredPairs:
    """The pairs of features and action that have censored rows, and what their other rows do."""

    def __init__(self, projection: Array, keys: Array) -> None:
        self._projection, self._keys = projection, keys
        # Each has a last entry for all other pairs. The first two are sums of discounts.
        self._lost, self._observed, self._n_known = np.zeros((3, len(keys) + 1))

    @classmethod
    def of(cls, samples: SupportedSamples) -> "_CensoredPairs | None":
        """None if no censored row shares its pair with an uncensored one."""
        projection = np.random.default_rng(0).random(len(samples.seen))
        keys = np.concatenate([_keys(rows, projection) for _, rows in samples.split()])
        if not len(keys):
            return None
        pairs = cls(projection, np.unique(keys))
        for known, censored in samples.split():
            np.add.at(pairs._lost, pairs._find(censored), censored.gamma)
            np.add.at(pairs._observed, found := pairs._find(known), known.gamma)
            np.add.at(pairs._n_known, found, 1)
        return pairs if pairs._n_known[:-1].any() else None

    def fate(self, rows: Transitions) -> tuple[Array, Array]:
        """For each row's pair: its lost future over its observed one, and whether it is known."""
        found = self._find(rows)
        observed, gain = self._observed[found], np.zeros(len(found))
        np.divide(self._lost[found], observed, out=gain, where=observed > 0)
        return gain, self._n_known[found] > 0

    def _find(self, rows: Transitions) -> Array:
        keys, n = _keys(rows, self._projection), len(self._keys)
        places = np.searchsorted(self._keys, keys).clip(max=n - 1)
        return np.where(self._keys[places] == keys, places, n)


def _keys(rows: Transitions, projection: Array) -> Array:
    """Numbers that are equal for equal features and actions. BLAS would round by position."""
    if isinstance(rows.state, np.ndarray):
        return (rows.state * projection).sum(axis=1) + 1j * rows.action
    return rows.state @ projection + 1j * rows.action
