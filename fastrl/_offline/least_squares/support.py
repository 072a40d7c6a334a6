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

    A row is censored, and left out, if its next state has none. That can take the support from
    the rows that lead to it, so `seen` shrinks until it is stable.
    """

    def __init__(self, samples: Samples) -> None:
        self.samples = samples
        self.seen = np.ones((samples.features.n_features, samples.n_actions), bool)
        while not np.array_equal(seen := self._features_seen(), self.seen):
            self.seen = seen
        if not any(len(chunk.reward) for chunk in self):
            raise ValueError(
                "next_features always lead to where the samples stop, so no value can be "
                "estimated; set terminated in the rows that end an episode"
            )

    def __iter__(self) -> Iterator[Transitions]:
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
                    self.samples.features.require_finite(rows)  # The sums will not show these.
                    self.samples.next_features.require_finite(rows, ends)
                    chunk = chunk.take(np.flatnonzero(kept))
            if len(chunk.reward):
                yield chunk

    def _features_seen(self) -> Array:
        seen = np.zeros_like(self.seen)
        for chunk in self:
            rows, columns = chunk.state.nonzero()
            seen[columns, chunk.action[rows]] = True
            if np.array_equal(seen, self.seen):  # The later chunks can add nothing.
                break
        return seen
