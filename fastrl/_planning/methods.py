"""What each solver does between two greedy sweeps."""

import math
from collections import deque
from functools import cached_property

import numpy as np

from ..kernels.dp import sweeps
from . import graph
from .iteration import Iteration, Sweep


class ValueIteration:
    """The base of all methods: the swept values become the current ones."""

    solves = False  # whether it solves for a policy's values, which at γ = 1 must exist

    def __init__(self, run: Iteration) -> None:
        self.run = run
        run.keeps_ties = self.solves

    def step(self, sweep: Sweep, goal: float) -> None:
        """Move the values on. `goal` is the spread of changes at which the solver will stop."""
        self.run.advance()

    def patience(self) -> float:
        """How many iterations without headway prove that there will be none."""
        return self.run.dynamics.n_states if self.run.gamma == 1 else 1 / (1 - self.run.gamma)

    def try_harder(self) -> bool:
        """Change to a surer way, if there is one."""
        return False


class ModifiedPolicyIteration(ValueIteration):
    def __init__(self, run: Iteration, sweeps: int) -> None:
        super().__init__(run)
        self._sweeps = sweeps

    def step(self, sweep: Sweep, goal: float) -> None:
        self.run.advance()
        if self._sweeps:
            self.run.chain.follow(sweep.switches)
            self.run.chain.sweep(self._sweeps)


class PolicyIteration(ValueIteration):
    solves = True
    _reduction = 1e-12

    def step(self, sweep: Sweep, goal: float) -> None:
        self.run.chain.follow(sweep.switches)
        self.run.chain.solve(self._reduction, max(goal, sweep.noise) / 8)

    def patience(self) -> float:
        return 8


class Automatic(PolicyIteration):
    """Sweeps the policy's chain while that converges fast, and else solves for its values.

    Each policy is evaluated only roughly, since the next will differ. When solving, in-place
    sweeps follow, which carry an improvement across many states at once.
    """

    _reduction = 0.02
    _FEW_CHOICES = 12
    _CALL = 12_000  # outcomes that are swept in the time of another call, so better too many sweeps
    _WORTH_A_CHANGE = 500_000  # outcomes swept, before which a small model may well be done
    _CREEPING = 32  # rounds, after which a few switches each mean a front that has far to go
    _SLOW, _SLOW_FOR_A_BAND = 0.955, 0.75  # ratios of one sweep's spread to the last one's

    def __init__(self, run: Iteration) -> None:
        super().__init__(run)
        self.solves = run.keeps_ties = run.gamma == 1
        self._round, self._ratio = 0, 0.0
        self._spreads: deque[float] = deque(maxlen=8)  # of the last greedy sweeps

    def step(self, sweep: Sweep, goal: float) -> None:
        run, n_states = self.run, self.run.dynamics.n_states
        switches, self._round = sweep.switches if self._round else n_states, self._round + 1
        enough, goal = max(1.5 * goal, sweep.noise / 2), max(goal, sweep.noise)
        choices = len(run.dynamics.model.reward) / n_states
        run.chain.follow(switches)
        if choices <= 1 and len(run.dynamics.model.reward) == np.count_nonzero(run.dynamics.live):
            switches = 0  # the first policy is the only one
        # It pays to evaluate further when few states switch, and when a greedy sweep costs more.
        reduction = max(10 * switches / n_states, 1e-3) if switches else 1e-8
        reduction = min(reduction, 1e-4 if choices > self._FEW_CHOICES else 0.1)
        if not self.solves:
            run.advance()
            target = max(enough, sweep.spread * reduction)
            if not self._stalls(sweep) and self._sweep(sweep.spread, target):
                return
            self.solves = run.keeps_ties = True
            del run.chain  # for one without the packed copy
            self._head_for_goals()
            run.chain.follow(n_states)
        run.chain.solve(min(reduction, self._reduction), goal / 8)
        cheap = choices <= self._FEW_CHOICES or self._round > choices / 4 + 8
        if switches * 1000 > n_states and choices > 1 and cheap:
            for backwards in (True, False):
                sweeps.gauss_seidel_sweep(run.dynamics.model, run.values, run.gamma, backwards)
        creeping = self._round >= self._CREEPING and 0 < switches * self._CREEPING < n_states
        if creeping and self._round.bit_count() == 1 and run.gamma < 1:
            self._try_the_best_state(goal / 8)

    def _stalls(self, sweep: Sweep) -> bool:
        """Whether policies evaluate quickly but gain little, as when news crosses a maze."""
        self._spreads.append(sweep.spread)
        spent = self._round * (self.run.dynamics.n_outcomes + self._CALL)
        if len(self._spreads) != self._spreads.maxlen or spent < self._WORTH_A_CHANGE:
            return False
        return sweep.switches > 0 and sweep.spread > self._spreads[0] / 4

    def _sweep(self, spread: float, goal: float) -> bool:
        """Sweep the chain until its spread is down to `goal`, or give up as too slow."""
        swept, spare = 0, min(self._CALL // self.run.chain.size, 8)
        while spread > goal:
            count = 2 + spare
            if self._ratio:  # the last one measured, perhaps under the previous policy
                needed = math.log(goal / spread) / math.log(min(self._ratio, self._SLOW))
                count = min(math.ceil(needed) + spare // 2, 2 * swept + 6 + 4 * spare)
            previous, spread = spread, self.run.chain.sweep(count)
            self._ratio, swept = (spread / previous) ** (1 / count), swept + count
            if swept > 8 and self._too_slow() and (spread > goal or self._narrow):
                return False
        return True

    def _too_slow(self) -> bool:
        return self._ratio > self._SLOW or (self._ratio > self._SLOW_FOR_A_BAND and self._narrow)

    @cached_property
    def _narrow(self) -> bool:
        return self.run.chain.band() is not None

    def _head_for_goals(self) -> None:
        """Start from the shortest ways to where episodes end, if there are such places.

        From a policy that loiters, the news of a goal would spread only a few states per round.
        """
        run, model = self.run, self.run.dynamics.model
        goals = graph.moves(model, most=1) == 0
        if len(model.reward) > len(goals) and (run.dynamics.terminates or np.any(goals[:-1])):
            graph.head_for(model, goals, run.policy)

    def _try_the_best_state(self, goal: float) -> None:
        """Raise the values to those of the shortest ways to the best state, where those are more.

        That state is a goal in all but name, whose news would spread by one state per round.
        """
        run, kept = self.run, self.run.values.copy()
        goals = np.arange(len(kept)) == kept[:-1].argmax()
        graph.head_for(run.dynamics.model, goals, run.policy)
        run.chain.follow(run.dynamics.n_states)
        run.chain.solve(1e-8, goal)
        np.maximum(run.values, kept, out=run.values)

    def patience(self) -> float:
        return super().patience() if self.solves else ValueIteration.patience(self)

    def try_harder(self) -> bool:
        rough, self._reduction = self._reduction > PolicyIteration._reduction, 1e-12
        return rough
