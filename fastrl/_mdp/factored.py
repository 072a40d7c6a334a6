"""Backups that take each afterstate's expectation once, and then choose among those."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from .._utils import threads
from ..kernels.compiler.jit import Array
from ..kernels.compiler.simd import LANES
from ..kernels.dp.factored import NO_RUN, Choices, choose, follow
from ..kernels.dp.model import Model
from ..kernels.dp.sweeps import GreedyArgs, Summary
from . import repeats
from .backups import Backups, Chain
from .chance import Chance, MixedChance, Outcomes, ShockChance, StoredChance
from .dynamics import (
    Dynamics,
    StoredChain,
    mixed_rewards,
    offsets,
    partition,
    ranges,
    rounding_unit,
)
from .shifted import stored_chance

_MOST_STORED = 2**26  # A solver forms no more outcomes than this only to save time.


@dataclass(frozen=True)
class Factored(Backups):
    """A model held as its `choices` and its `chance` step, without a row for each pair."""

    choices: Choices
    chance: Chance
    n_outcomes: int
    terminates: bool
    unit: float
    reward_error: float

    @property
    def n_states(self) -> int:
        return len(self.choices.rows) - 1

    @property
    def n_rows(self) -> int:
        return len(self.choices.reward)

    @property
    def rows(self) -> Array:
        return self.choices.rows

    @property
    def reward(self) -> Array:
        return self.choices.reward

    @property
    def live(self) -> Array:
        return self.rows[1:] != self.rows[:-1]

    @property
    def sweep_cost(self) -> int:
        return self.chance.cost + self._choosing_cost

    @property
    def has_rows(self) -> bool:
        most = max(_MOST_STORED, self.chance.cost)
        return isinstance(self.chance, StoredChance) or self.chance.lengths.sum() <= most

    def first_policy(self) -> Array:
        return self.rows[:-1].copy()

    def _expectations(self, values: Array, gamma: float) -> Array:
        w = np.zeros(len(self.chance.lengths))
        if gamma:
            self.chance.expect(values, w)
        return w

    def greedy_sweep(self, args: GreedyArgs) -> list[Summary]:
        values, gamma = args[:2]
        w = self._expectations(values, gamma)
        w *= gamma
        arguments = self.choices, self._runs, self.reward[None], w[None], args
        return threads.run(choose, partition(self.rows, self._choosing_cost), *arguments)

    @cached_property
    def _runs(self) -> Array:
        """See `choose`. Under a shock, the afterstates rise with the actions."""
        if not isinstance(self.chance, ShockChance):
            return np.full(self.n_states, NO_RUN, np.uint32)
        first, last = (
            self.choices.after.take(k, mode="clip") for k in (self.rows[:-1], self.rows[1:] - 1)
        )
        counts = np.diff(self.rows)
        return np.where((counts > LANES) & (last - first == counts - 1), first, np.uint32(NO_RUN))

    @property
    def _choosing_cost(self) -> int:
        return self.n_rows // 2 if isinstance(self.chance, ShockChance) else self.n_rows

    def row_values(self, values: Array, gamma: float) -> Array:
        q = np.empty(self.n_rows)
        follow(self.reward, self.choices.after, self._expectations(values, gamma), gamma, q)
        return q

    def chain(self, pack: bool) -> Chain:
        return FactoredChain(self, pack)

    def stored(self) -> "SharedDynamics":
        """Pairs point to the rows of their afterstates. This works even without `has_rows`."""
        rows, after = self.chance.outcomes, self.choices.after
        start, stop = rows.start.take(after), rows.stop.take(after)
        model = Model(self.rows, start, stop, self.reward, rows.probability, rows.successor)
        size, longest = int((stop - start).sum()), int((rows.stop - rows.start).max())
        return SharedDynamics(model, size, longest, self.terminates, self.unit, self.reward_error)

    def skeleton(self) -> Model:
        """Each pair leads to its afterstate, which is a state with one row."""
        rows, n_states, n_after = self.chance.outcomes, self.n_states, len(self.chance.lengths)
        positions, first = ranges(rows.start, rows.stop)
        successor = positions % n_states if rows.successor is None else rows.successor[positions]
        successor = np.where(successor == n_states, n_states + n_after, successor)
        first = offsets(np.append(np.ones(self.n_rows, np.uint32), np.diff(first)))
        return Model(
            np.append(self.rows, self.rows[-1] + np.arange(1, n_after + 1, dtype=np.uint32)),
            first[:-1],
            first[1:],
            np.zeros(self.n_rows + n_after),
            np.append(np.ones(self.n_rows), rows.probability[positions]),
            np.append(self.choices.after + n_states, successor).astype(np.uint32),
        )

    def with_rewards(self, reward: Array) -> Self:
        return replace(self, choices=self.choices._replace(reward=reward), reward_error=0.0)

    def with_rows(self, chosen: Array) -> Self:
        rows, after = chosen.searchsorted(self.rows).astype(np.uint32), self.choices.after[chosen]
        choices = self.choices._replace(rows=rows, reward=self.reward[chosen], after=after)
        return replace(self, choices=choices, n_outcomes=int(self.chance.lengths[after].sum()))

    def mixed(self, weights: Array) -> "Factored":
        reward, cancelled = mixed_rewards(self, weights)
        chance = MixedChance(self.choices, weights, self.chance)
        choices = Choices(offsets(self.live), reward, np.arange(len(reward), dtype=np.uint32))
        # The explicit rows, whose sums are longer, may stand in for the two steps.
        unit = self.unit + rounding_unit(int(chance.lengths.max() + np.diff(self.rows).max()))
        error, size = self.reward_error + unit * cancelled, int(chance.lengths.sum())
        return Factored(choices, chance, size, self.terminates, unit, error)


class FactoredChain(Chain):
    """A policy's afterstates. It forms their explicit rows only where those are of use."""

    def __init__(self, dynamics: Factored, pack: bool) -> None:
        self._dynamics, self._pack, n_states = dynamics, pack, dynamics.n_states
        self._w = np.zeros(len(dynamics.chance.lengths) + 1)  # Terminal states read the last 0.
        self._reward, self._after = np.zeros(n_states), np.zeros(n_states, np.uint32)
        self._terminal = np.flatnonzero(~dynamics.live)
        self._stored: StoredChain | None = None
        self._stored_size = max(1, dynamics.n_outcomes * n_states // dynamics.n_rows)
        self.size = min(self._stored_size, dynamics.chance.sweep_cost + 2 * n_states)

    @property
    def matrix_size(self) -> int:
        return self._stored_size

    def load(self, policy: Array) -> None:
        choices = self._dynamics.choices
        choices.reward.take(policy, out=self._reward, mode="clip")
        choices.after.take(policy, out=self._after, mode="clip")
        self._reward[self._terminal], self._after[self._terminal] = 0.0, len(self._w) - 1
        if self._stored is not None:
            self._load_rows(self._stored)

    def _load_rows(self, stored: StoredChain) -> None:
        stored.load(self._after)
        stored.matrix().reward[:] = self._reward

    def _rows(self) -> StoredChain:
        if self._stored is None:
            dynamics, outcomes = self._dynamics, self._dynamics.chance.outcomes
            lengths = outcomes.stop - outcomes.start
            sizes = int(lengths.sum()), int(lengths.max())
            rows = Dynamics(outcomes.as_model(dynamics.rows), *sizes, dynamics.terminates, 0, 0)
            self._stored = StoredChain(rows, self._pack)
            self._load_rows(self._stored)
        return self._stored

    def sweep(self, values: Array, gamma: float, spare: Array, count: int) -> tuple[float, float]:
        if self.size == self._stored_size and self._dynamics.has_rows:
            return self._rows().sweep(values, gamma, spare, count)
        self._dynamics.chance.sweep(
            (self._reward, self._after, self._w), values, gamma, spare, count
        )
        with np.errstate(all="ignore"):  # The next greedy sweep reports an overflow.
            change = (spare - values if count % 2 else values - spare)[:-1]
        return float(change.min()), float(change.max())

    def matrix(self) -> Model | None:
        return self._rows().matrix() if self._dynamics.has_rows else None


class SharedDynamics(Dynamics):
    """A `Model` whose pairs may point to the same outcomes, which a backup then multiplies once."""

    @cached_property
    def distinct(self) -> repeats.Repeats | None:
        """None if few rows are shared, as may be after `with_rows`."""
        found, model = repeats.by_position(self.model), self.model
        if found is None:
            return None
        cost = int((model.stop[found.first] - model.start[found.first]).sum()) + self.n_rows
        return found if cost < self.n_outcomes else None

    @cached_property
    def factored(self) -> Factored | None:
        if self.distinct is None:
            return None
        model, (first, index) = self.model, self.distinct
        rows = Outcomes(model.start[first], model.stop[first], model.probability, model.successor)
        sizes = self.n_outcomes, self.terminates, self.unit, self.reward_error
        chance = stored_chance(rows, self.n_states)
        return Factored(Choices(model.rows, model.reward, index), chance, *sizes)

    @property
    def _fastest(self) -> Backups:
        return self.factored or cast(Backups, super())

    @property
    def sweep_cost(self) -> int:
        return self._fastest.sweep_cost

    def greedy_sweep(self, args: GreedyArgs) -> list[Summary]:
        return self._fastest.greedy_sweep(args)

    def row_values(self, values: Array, gamma: float) -> Array:
        return self._fastest.row_values(values, gamma)

    def chain(self, pack: bool) -> Chain:
        return self._fastest.chain(pack)

    def mixed(self, weights: Array) -> Backups:
        return self._fastest.mixed(weights)

    def skeleton(self) -> Model:
        return self._fastest.skeleton()
