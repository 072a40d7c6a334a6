"""Three estimators of a policy's value from logged episodes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...kernels.compiler.jit import Array
from ...kernels.offline.logged import multiply_along
from .empirical import EmpiricalChain, Frequencies, Range, ratio, reward_range
from .episodes import Episodes
from .intervals import Linearised

_FEW, _STRETCHES = 30, 200  # Fewer episodes than this are cut into so many stretches.
_FOLDS = 2


class Bracket(NamedTuple):
    """An estimate, and what it is if all that the log does not show goes badly, or well."""

    value: float
    low: Linearised
    high: Linearised
    effective_sample_size: float


class FittedQ:
    """A policy's values in the log's own model, which is where tabular fitted Q converges to.

    An unknown future is filled with the logged policy's value, but only for the point estimate.
    """

    def __init__(
        self, log: Episodes, policy: Array | None, gamma: float, given: Range | None = None
    ) -> None:
        self.log, self.model = log, Frequencies(log, gamma)
        self.is_logged, self._given = policy is None, given
        self.chain = EmpiricalChain(self.model, self.model.logged if policy is None else policy)

    @cached_property
    def _logged(self) -> EmpiricalChain:
        return self.chain if self.is_logged else EmpiricalChain(self.model, self.model.logged)

    @cached_property
    def _duration(self) -> float:
        """The most steps that an episode takes, as far as the log shows."""
        longest = float(self.log.lengths.max())
        if not self.log.rows.truncated.any():
            return longest
        if self.model.gamma < 1:
            return np.inf
        # Cut episodes say nothing of how long they last, but the rate at which they end does.
        steps = np.ones(self.log.shape[0])
        return max(longest, *(chain.total(steps).max() for chain in {self.chain, self._logged}))

    @cached_property
    def widest(self) -> Range:
        """What an episode may be worth."""
        return self._given or reward_range(self.log, self.model.gamma, self._duration)

    @cached_property
    def bounds(self) -> Range:
        """What an unknown future may be worth.

        It may lead back to the start, and from there to the unknown again. So the less often the
        policy ends an episode in ways that the log shows, the longer it may last.
        """
        steps = self._duration / max(1 - self.unsupported, 1e-12)
        return self._given or self.chain.range_of_unknown(
            reward_range(self.log, self.model.gamma, steps)
        )

    @cached_property
    def fill(self) -> Array:
        if not self.chain.unknown.any():
            return np.zeros(self.log.shape[0])
        logged = self._logged
        known = 1 - (unknown := logged.total(logged.unknown))
        # States without data get the mean value of the others, weighted by their rows.
        rows, earned = self.log.counts.sum(axis=1), logged.values(0.0)
        typical = rows @ earned / (rows @ known) if rows @ known > 1e-9 else np.mean(self.widest)
        return np.clip(earned + unknown * typical, *self.widest)

    @cached_property
    def v(self) -> Array:
        return self.chain.values(self.fill)

    @cached_property
    def occupancy(self) -> Array:
        return self.chain.occupancy()

    @cached_property
    def unsupported(self) -> float:
        """The discounted chance that an episode comes to something that the log does not show."""
        return min(float(self.occupancy @ self.chain.unknown), 1.0)

    def bracket(self) -> Bracket:
        log, visits = self.log, self.occupancy[:, None] * self.chain.policy
        weight = ratio(visits, log.counts)
        low = self._linearised(self.bounds.low, weight)
        high = self._linearised(self.bounds.high, weight) if self.unsupported else low
        size = ratio(visits.sum(), (weight * visits).sum())
        return Bracket(float(log.start @ self.v), low, high, float(size))

    def _linearised(self, fill: float, weight: Array) -> Linearised:
        """A row's influence is its TD error, times the visits that it stands for."""
        log, v = self.log, self.chain.values(fill)
        value, targets = float(log.start @ v), self.model.targets(v, fill)
        if self.is_logged:  # Which actions were taken is then part of the noise.
            errors, hidden = targets - v.take(log.rows.state), 0.0
        else:
            q = self.model.action_values(v, fill)
            errors = targets - q.take(log.pair)
            hidden = self._hidden_variance(errors, q, weight)
        terms = errors * weight.take(log.pair)
        terms[log.first[:-1]] += (v[log.rows.state[log.first[:-1]]] - value) / len(log)
        if len(log) >= _FEW:
            return Linearised(value, log.by_episode(terms), hidden)
        # TD errors are uncorrelated, so the stretches of a long episode serve as episodes.
        stretches = min(_STRETCHES, len(terms))
        stretch = np.arange(len(terms)) * stretches // len(terms)
        return Linearised(value, np.bincount(stretch, terms), hidden)

    def _hidden_variance(self, errors: Array, q: Array, weight: Array) -> float:
        """Errors about a pair's own mean lack one row's variance: all of it, if it has one row.

        Each pair gets that back, at the mean variance of the pairs that the policy takes, or at its
        state's if that is greater: other actions may show an outcome that its own rows missed.
        """
        counts = self.log.counts
        variance = ratio(squares := self.log.by_pair(errors**2), counts - 1)
        of_state = self.model.state_variance(q, squares)
        share = weight * (counts - 1).clip(0)
        widest = (self.bounds.high - self.bounds.low) ** 2 / 4
        typical = (share * variance).sum() / share.sum() if share.any() else widest
        return float((np.maximum(typical, of_state) * weight**2).sum())


class Weights:
    """Per-decision importance weights, normalised over the episodes at each step.

    An episode that has ended keeps its last weight, as if it stayed in an absorbing state.
    """

    def __init__(self, fit: FittedQ, policy: Array | None) -> None:
        self._fit, log = fit, fit.log
        weight = np.ones(len(log.pair))
        if policy is not None:
            logged = fit.model.logged.take(log.pair) if log.probability is None else log.probability
            multiply_along(log.first, weight := policy.take(log.pair) / logged.clip(1e-100))
        self._weight, self._final = weight, weight[log.last]
        self.effective_sample_size = float(ratio(self._final.sum() ** 2, (self._final**2).sum()))

    def importance_sampling(self) -> Bracket:
        """Weighted per-decision importance sampling (Precup, Sutton and Singh 2000)."""
        fit, log = self._fit, self._fit.log
        amounts, (starts, tails) = log.rows.reward.copy(), np.zeros((2, len(log)))
        if (cut := log.rows.truncated[log.last]).any():
            tails = (fit.model.targets(fit.v, fit.fill) - amounts)[log.last] * cut
            amounts[log.last] += tails
        # Normalising would hand the lost weight to the other episodes, so the ends keep it apart.
        lost, share = self._lost_weight()
        low, high = (
            end._replace(value=end.value + lost * bound)
            for bound, end in self._ends(amounts, starts, tails, share)
        )
        value = self._linearised(amounts, starts).value if lost or cut.any() else low.value
        return Bracket(value, low, high, self.effective_sample_size)

    def doubly_robust(self, policy: Array | None, rng: np.random.Generator) -> Bracket:
        """Weighted doubly robust (Thomas and Brunskill 2016), with Q from the other episodes."""
        log, gamma = self._fit.log, self._fit.model.gamma
        rows, fold = log.rows, rng.permutation(len(log)) % _FOLDS
        errors, (starts, tails) = np.empty(len(log.pair)), np.empty((2, len(log)))
        for own in (fold == k for k in range(_FOLDS)):
            fit = FittedQ(log.take(~own), policy, gamma, self._fit.widest)
            q = fit.model.action_values(fit.v, fit.fill)
            q = np.broadcast_to(fit.v[:, None], q.shape) if policy is None else q
            later = fit.v[np.where(rows.next_state < 0, rows.state, rows.next_state)]
            later *= gamma * ~rows.terminated
            np.copyto(errors, rows.reward + later - q.take(log.pair), where=own.repeat(log.lengths))
            starts[own], tails[own] = fit.v[rows.state[log.first[:-1][own]]], later[log.last[own]]
        value, lost = self._linearised(errors, starts).value, self._lost_weight()[0]
        # The lost weight is worth what the model assumed for it, and the ends replace that.
        gaps = self._fit.occupancy * self._fit.chain.unknown
        assumed = float(gaps @ self._fit.fill / gaps.sum()) if gaps.any() else value
        low, high = (
            end._replace(value=end.value + lost * (bound - assumed))
            for bound, end in self._ends(errors, starts, tails)
        )
        return Bracket(value, low, high, self.effective_sample_size)

    def _ends(
        self, amounts: Array, starts: Array, tails: Array, share: float = 0.0
    ) -> Iterator[tuple[float, Linearised]]:
        """Each bound, and the estimate with it in place of the model's `tails` of cut episodes."""
        log, end = self._fit.log, None
        cut = log.rows.truncated[log.last]
        for bound in self._fit.bounds:
            if end is None or cut.any():
                changed = amounts.copy()
                changed[log.last] += cut * (self._fit.model.gamma * bound - tails)
                end = self._linearised(changed, starts, share)
            yield bound, end

    @cached_property
    def _discount(self) -> Array:
        return self._fit.model.gamma ** np.arange(self._fit.log.lengths.max())

    @cached_property
    def _total(self) -> Array:
        """The sum of all episodes' weights at each step."""
        log = self._fit.log
        ended = np.bincount(log.lengths, self._final).cumsum()[:-1]
        return np.bincount(log.time, self._weight) + ended

    def _linearised(self, amounts: Array, starts: Array, share: float = 0.0) -> Linearised:
        """The mean of `starts`, plus each step's weighted mean of `amounts`.

        This `share` of the weights' shortfall counts as episodes whose amounts are 0.
        """
        log = self._fit.log
        total = (1 - share) * self._total + share * len(log)
        mean = ratio(np.bincount(log.time, self._weight * amounts), total)
        unit = ratio(self._discount, np.where(total > 1e-200, total, 0))
        terms = self._weight * unit.take(log.time) * (amounts - mean.take(log.time))
        after = np.append((unit * mean)[::-1].cumsum()[::-1], 0.0)
        influence = log.by_episode(terms) - self._final * after[log.lengths]
        influence += (starts - starts.mean()) / len(log)
        return Linearised(float(starts.mean() + self._discount @ mean), influence)

    def _lost_weight(self) -> tuple[float, float]:
        """How much of the policy no logged episode stands for, and its share of the shortfall.

        Weights average 1 if the logged policy can do all that this one does. A shortfall is lost
        if actions that were never logged explain it, or if it is too large for chance.
        """
        log, before = self._fit.log, np.roll(self._weight, 1)
        before[log.first[:-1]] = 1.0
        drops = log.by_episode((before - self._weight) * self._discount.take(log.time))
        shortfall, noise = drops.mean(), drops.std() / np.sqrt(len(log))
        lost = float(max(min(shortfall, self._fit.unsupported), shortfall - 2 * noise, 0.0))
        return lost, float(lost / shortfall) if lost else 0.0
