"""What each solver does between two greedy sweeps."""

import math
from collections import deque
from functools import cached_property

import numpy as np

from ..kernels.dp import sweeps
from . import graph
from .iteration import Iteration, Sweep


class ValueIterationMethod:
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

    def evaluate_exactly(self) -> bool:
        """Change to a surer way, if there is one."""
        return False


class ModifiedPolicyIterationMethod(ValueIterationMethod):
    def __init__(self, run: Iteration, sweeps: int) -> None:
        super().__init__(run)
        self._sweeps = sweeps

    def step(self, sweep: Sweep, goal: float) -> None:
        self.run.advance()
        if self._sweeps:
            self.run.evaluator.load_policy(sweep.switches)
            self.run.evaluator.sweep(self._sweeps)


class PolicyIterationMethod(ValueIterationMethod):
    solves = True
    _reduction = 1e-12

    def step(self, sweep: Sweep, goal: float) -> None:
        self.run.evaluator.load_policy(sweep.switches)
        self.run.evaluator.solve(self._reduction, max(goal, sweep.rounding) / 8)

    def patience(self) -> float:
        return 8


class AdaptiveMethod(PolicyIterationMethod):
    """Sweeps the policy's chain while that converges fast, and else solves for its values.

    Each policy is evaluated only roughly, since the next will differ. When solving, in-place
    sweeps follow, which carry an improvement across many states at once.
    """

    _reduction = 0.02
    _FEW_ACTIONS = 12
    _CALL_COST = (
        12_000  # outcomes that are swept in the time of another call, so better too many sweeps
    )
    _MIN_WORK = 500_000  # outcomes swept, before which a small model may well be done
    _MANY_ROUNDS = 32  # rounds, after which a few switches each mean a front that has far to go
    _SLOW, _SLOW_IF_BANDED = 0.955, 0.75  # ratios of one sweep's spread to the last one's

    def __init__(self, run: Iteration) -> None:
        super().__init__(run)
        self.solves = run.keeps_ties = run.gamma == 1
        self._round, self._ratio = 0, 0.0
        self._spans: deque[float] = deque(maxlen=8)  # of the last greedy sweeps

    def step(self, sweep: Sweep, goal: float) -> None:
        run, n_states = self.run, self.run.dynamics.n_states
        switches, self._round = sweep.switches if self._round else n_states, self._round + 1
        enough, goal = max(1.5 * goal, sweep.rounding / 2), max(goal, sweep.rounding)
        actions = len(run.dynamics.model.reward) / n_states
        run.evaluator.load_policy(switches)
        if actions <= 1 and len(run.dynamics.model.reward) == np.count_nonzero(run.dynamics.live):
            switches = 0  # the first policy is the only one
        # It pays to evaluate further when few states switch, and when a greedy sweep costs more.
        reduction = max(10 * switches / n_states, 1e-3) if switches else 1e-8
        reduction = min(reduction, 1e-4 if actions > self._FEW_ACTIONS else 0.1)
        if not self.solves:
            run.advance()
            target = max(enough, sweep.half_span * reduction)
            if not self._improves_slowly(sweep) and self._sweep(sweep.half_span, target):
                return
            self.solves = run.keeps_ties = True
            del run.evaluator  # for one without the packed copy
            self._route_to_goals()
            run.evaluator.load_policy(n_states)
        run.evaluator.solve(min(reduction, self._reduction), goal / 8)
        cheap = actions <= self._FEW_ACTIONS or self._round > actions / 4 + 8
        if switches * 1000 > n_states and actions > 1 and cheap:
            for backwards in (True, False):
                sweeps.gauss_seidel_sweep(run.dynamics.model, run.values, run.gamma, backwards)
        slow = self._round >= self._MANY_ROUNDS and 0 < switches * self._MANY_ROUNDS < n_states
        if slow and self._round.bit_count() == 1 and run.gamma < 1:
            self._route_to_best_state(goal / 8)

    def _improves_slowly(self, sweep: Sweep) -> bool:
        """Whether policies evaluate quickly but gain little, as when news crosses a maze."""
        self._spans.append(sweep.half_span)
        spent = self._round * (self.run.dynamics.n_outcomes + self._CALL_COST)
        if len(self._spans) != self._spans.maxlen or spent < self._MIN_WORK:
            return False
        return sweep.switches > 0 and sweep.half_span > self._spans[0] / 4

    def _sweep(self, half_span: float, goal: float) -> bool:
        """Sweep the chain until its spread is down to `goal`, or give up as too slow."""
        swept, spare = 0, min(self._CALL_COST // self.run.evaluator.size, 8)
        while half_span > goal:
            count = 2 + spare
            if self._ratio:  # the last one measured, perhaps under the previous policy
                needed = math.log(goal / half_span) / math.log(min(self._ratio, self._SLOW))
                count = min(math.ceil(needed) + spare // 2, 2 * swept + 6 + 4 * spare)
            previous, half_span = half_span, self.run.evaluator.sweep(count)
            self._ratio, swept = (half_span / previous) ** (1 / count), swept + count
            if swept > 8 and self._too_slow() and (half_span > goal or self._banded):
                return False
        return True

    def _too_slow(self) -> bool:
        return self._ratio > self._SLOW or (self._ratio > self._SLOW_IF_BANDED and self._banded)

    @cached_property
    def _banded(self) -> bool:
        return self.run.evaluator.narrow_band() is not None

    def _route_to_goals(self) -> None:
        """Start from the shortest ways to where episodes end, if there are such places.

        From a policy that loiters, the news of a goal would spread only a few states per round.
        """
        run, model = self.run, self.run.dynamics.model
        goals = graph.count_exits(model, most=1) == 0
        if len(model.reward) > len(goals) and (run.dynamics.terminates or np.any(goals[:-1])):
            graph.route_to(model, goals, run.policy)

    def _route_to_best_state(self, goal: float) -> None:
        """Raise the values to those of the shortest ways to the best state, where those are more.

        That state is a goal in all but name, whose news would spread by one state per round.
        """
        run, kept = self.run, self.run.values.copy()
        goals = np.arange(len(kept)) == kept[:-1].argmax()
        graph.route_to(run.dynamics.model, goals, run.policy)
        run.evaluator.load_policy(run.dynamics.n_states)
        run.evaluator.solve(1e-8, goal)
        np.maximum(run.values, kept, out=run.values)

    def patience(self) -> float:
        return super().patience() if self.solves else ValueIterationMethod.patience(self)

    def evaluate_exactly(self) -> bool:
        rough, self._reduction = self._reduction > PolicyIterationMethod._reduction, 1e-12
        return rough
