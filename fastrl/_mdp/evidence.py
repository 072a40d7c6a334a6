"""The data behind an estimated model, and which episodes a policy was fitted on."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np

from .._io.fields import Fields
from .._utils import checks as check
from ..kernels.compiler.jit import Array

THIN = 10  # A pair with fewer rows than this counts as thin.
_SAME = 0.9  # Logs that agree on this share of common episodes, beyond chance, have one source.

# By the id of a policy's array, so that `solution.policy` is known as well as `solution`.
_FITTED: dict[int, Array] = {}


class Evidence(NamedTuple):
    """A log's (S, A) `counts`, and the (2, n) hashes of its episodes' names and steps, if known."""

    counts: Array
    episodes: Array | None = None

    @classmethod
    def read(cls, fields: Fields, shape: tuple[int, ...]) -> Evidence | None:
        if "counts" not in fields:
            return None
        counts = fields.array("counts", np.int64, shape)
        check.require("counts", counts, counts >= 0, "a count")
        return cls(counts, read_episodes(fields))


class Support(NamedTuple):
    """How much data an estimated model has where a policy goes."""

    transitions: int  # in the whole log
    median_count: int  # Half of the policy's steps take a pair with at most this many rows.
    thin: float  # The share of its steps that take a pair with fewer than `THIN` rows.

    @classmethod
    def of(cls, counts: Array, visits: Array) -> Support:
        """From the (S, A) rows of a log, and the expected visits of a policy."""
        if not (taken := visits > 0).any():
            return cls(int(counts.sum()), 0, 0.0)
        order = np.argsort(seen := counts[taken])
        seen, share = seen[order], visits[taken][order] / visits.sum()
        median = seen[np.searchsorted(share.cumsum(), 0.5)]
        return cls(int(counts.sum()), int(median), min(float(share[seen < THIN].sum()), 1.0))

    @classmethod
    def read(cls, fields: Fields) -> Support:
        counts = (check.count(name, fields[name]) for name in ("transitions", "median_count"))
        return cls(next(counts), next(counts), check.fraction("thin", fields["thin"]))

    def __str__(self) -> str:
        return (
            f"The bound is about a model estimated from {self.transitions:,} transitions, and not "
            f"about the real process.\n{self.thin:.0%} of the policy's steps take an action that "
            f"was logged under {THIN} times in its state (median {self.median_count:,}).\n"
            "For the policy's real value, use evaluate_offline on other episodes."
        )


def read_episodes(fields: Fields) -> Array | None:
    return fields.array("episodes", np.uint64, (2, None)) if "episodes" in fields else None


def mark_fitted(policy: Array, episodes: Array | None) -> None:
    """Remember the episodes that a policy was fitted on, for as long as its array lives."""
    if episodes is not None:
        _FITTED[id(policy)] = episodes
        weakref.finalize(policy, _FITTED.pop, id(policy), None)


def fitted_on(policy: Any) -> Array | None:
    """The episodes behind a result, its `policy` or its method `action`."""
    owner = getattr(policy, "__self__", policy)
    return _FITTED.get(id(getattr(owner, "policy", owner)))


def shared_episodes(one: Array, other: Array) -> int:
    """How many episodes two logs share.

    Unrelated logs often reuse names such as 0, 1 and 2, and some of those agree by chance.
    """
    _, here, there = np.intersect1d(one[0], other[0], return_indices=True)
    same = np.count_nonzero(one[1, here] == other[1, there])
    steps = np.sort(other[1])
    equal = (steps.searchsorted(one[1], "right") - steps.searchsorted(one[1])).sum()
    by_chance = len(here) * (equal - same) / max(one.shape[1] * len(steps) - len(here), 1)
    return int(same) if same - by_chance > _SAME * (len(here) - by_chance) else 0
