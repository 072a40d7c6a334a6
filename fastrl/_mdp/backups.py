"""The interface through which every solver reaches a model, whatever its form.

A backup is a choice followed by chance: q(s, a) = r(s, a) + γ·w[row(s, a)], with w = Chance·v.
The forms differ in how they hold Chance. Value arrays have S + 1 entries, as in `Model`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from ..kernels.compiler.jit import Array
from ..kernels.dp.model import Model
from ..kernels.dp.sweeps import GreedyArgs, Summary

if TYPE_CHECKING:
    from .dynamics import Dynamics


class Chain(ABC):
    """The Markov chain and the rewards of one policy at a time.

    `size` is the cost of a sweep, as a number of stored outcomes that take as long.
    """

    size: int

    @abstractmethod
    def load(self, policy: Array) -> None:
        """Follow `policy` from now on. The caller may change that array afterwards."""

    @abstractmethod
    def sweep(self, values: Array, gamma: float, spare: Array, count: int) -> tuple[float, float]:
        """Apply v ← r + γ·P·v `count` times, writing to `spare` and `values` in turn.

        Return the least and the greatest change of a value in the last sweep.
        """

    @property
    def matrix_size(self) -> int:
        """About how many outcomes `matrix` has."""
        return self.size

    def matrix(self) -> Model | None:
        """P with one row per state, or None if it cannot be stored.

        It is the same object at every call, and `load` updates it in place.
        """
        return None


class Backups(ABC):
    """A model's Bellman backups, with the sizes and error bounds that the solvers need.

    The abstract methods are enough for the discounted and the average reward criteria. The others
    need rows, and by default go through `stored`.

    Attributes
    ----------
    n_outcomes
        The number of outcomes of all pairs.
    terminates
        False only if no episode can end.
    unit
        A bound on a backup's relative rounding error, from `rounding_unit`.
    reward_error
        A bound on the further absolute error from cancellation in the expected rewards.
    """

    n_outcomes: int
    terminates: bool
    unit: float
    reward_error: float

    @property
    @abstractmethod
    def n_states(self) -> int: ...

    @property
    @abstractmethod
    def n_rows(self) -> int:
        """The number of valid pairs of the states that are not terminal."""

    @property
    @abstractmethod
    def live(self) -> Array:
        """Which states are not terminal."""

    @abstractmethod
    def first_policy(self) -> Array:
        """A new (S,) uint32 policy that takes each state's first valid action.

        Where a model has rows, a policy lists their numbers. Any other form chooses its own code.
        """

    @abstractmethod
    def greedy_sweep(self, args: GreedyArgs) -> list[Summary]:
        """Do what the kernel `greedy_sweep` does, and return the summary of each thread."""

    def greedy_sweeper(self) -> Callable[[GreedyArgs], list[Summary]]:
        """A `greedy_sweep` for one run at one γ, which may save work by what its last calls saw."""
        return self.greedy_sweep

    def partial_sweeps(self) -> Iterable[Callable[[GreedyArgs], list[Summary]]]:
        """Greedy sweeps that each try the policy's action and a few others, and so prove nothing.

        Together they try every action once. A form offers them only where full sweeps are costly.
        """
        return ()

    @abstractmethod
    def chain(self, pack: bool) -> Chain:
        """A chain that has no policy yet. `pack` allows a copy that speeds up repeated sweeps."""

    @abstractmethod
    def row_values(self, values: Array, gamma: float) -> Array:
        """The backup of each of the `n_rows` pairs, r + γ·Σ p(s′)·values[s′]."""

    @abstractmethod
    def stored(self) -> Dynamics:
        """The model with explicit rows, for the code that walks its graph.

        A form that cannot have them raises a ValueError that says what the user can do.
        """

    def skeleton(self) -> Model:
        """A model in which the S states reach the same states, perhaps through further ones.

        Those are numbered from S on. Where pairs share their rows, it has far fewer outcomes.
        """
        return self.stored().model

    @property
    def sweep_cost(self) -> int:
        """The work of a greedy sweep, as a number of stored outcomes that take as long."""
        return self.n_outcomes

    @property
    def has_rows(self) -> bool:
        """Whether `stored` is possible and affordable."""
        return True

    def with_rewards(self, reward: Array) -> Backups:
        """The model with another reward for each row, which counts as exact."""
        return self.stored().with_rewards(reward)

    def with_rows(self, chosen: Array) -> Backups:
        """The model with only some rows, given by their ascending numbers."""
        return self.stored().with_rows(chosen)

    def mixed(self, weights: Array) -> Backups:
        """The chain of a stochastic policy, given the positive probability of taking each row."""
        return self.stored().mixed(weights)

    def advantages(self, values: Array, gamma: float) -> tuple[Array, Array]:
        """Return an upper bound on each row's advantage, and how far too high that bound can be.

        The advantage is the row's backup minus its state's value. With the advantages as its
        rewards, a model's optimal values are the original model's optimal values minus `values`.
        """
        return self.stored().advantages(values, gamma)

    @property
    def rows(self) -> Array:
        """State s has the rows rows[s]:rows[s + 1]."""
        return self.stored().model.rows

    @property
    def reward(self) -> Array:
        """The expected reward of each row."""
        return self.stored().model.reward
