"""How each method updates the values between two greedy sweeps."""

import math
from collections import deque
from collections.abc import Callable
from functools import cached_property

import numpy as np

from .._mdp.dynamics import Dynamics
from ..kernels.compiler.jit import Array
from ..kernels.dp import sweeps
from . import graph
from .iteration import Iteration, Sweep
from .linear_solver import is_banded

_EXACT = 1e-12  # Reducing the residual by this factor counts as exact evaluation.
_CLEAR = 1e4  # An error this many times the rounding error is no noise.


class ValueIterationMethod:
    """Takes the greedy sweep's result as the new values. It is also the base of the others.

    `solves` says whether a method solves a linear system for each policy's values. At γ = 1 such a
    method needs policies that terminate.
    """

    solves = False

    def __init__(self, run: Iteration) -> None:
        self.run = run
        run.keeps_ties = self.solves
        self._iterations, self._checkpoint = 0, math.inf
        self._reset_progress()

    def step(self, sweep: Sweep, goal: float) -> None:
        """Update the values after `sweep`. The solver will stop at a half span of `goal`."""
        self.run.advance()

    def _reset_progress(self) -> None:
        self._least, self._last, self._highest, self._idle = math.inf, math.inf, -math.inf, 0

    def has_stalled(self, error: float, rounding: float, limited: bool = False) -> bool:
        """Record an iteration's error, and return whether float64 allows no more progress.

        Progress is a new lowest error, or a mean value that is a new highest by over `rounding`.
        After `_patience` iterations without any, exact evaluation is tried before giving up.
        Progress that is far too slow counts as none, unless the iterations are `limited` anyway.
        """
        if self._crawls(error) and not limited:
            return True
        # An error that falls from a peak, far above rounding, needs time to reach a new low.
        self._idle += not _CLEAR * rounding < error < self._last
        self._last = error
        if error < self._least:
            self._least, self._idle = error, 0
        elif (mean := self.run.values.mean()) > self._highest + rounding:
            self._highest, self._idle = mean, 0
        if self._idle <= self._patience():
            return False
        self._reset_progress()
        return not self.evaluate_exactly()

    def _crawls(self, error: float) -> bool:
        """Whether the error fell too slowly since the count of iterations last doubled.

        The demand grows with the count and float64 has a least number, so every solve ends. It
        begins once a change has had time to travel through all states.
        """
        self._iterations += 1
        count = self._iterations
        if count & (count - 1):
            return False
        previous, self._checkpoint = self._checkpoint, error
        first, rate = (64, 1e-3) if self.solves else (1024, 5e-6)
        if count < max(first, 4 * self.run.dynamics.n_states):
            return False
        return not error < previous * math.exp(-rate * count)

    def evaluate_exactly(self) -> bool:
        """Switch from approximate to exact policy evaluation. Return whether that is a change."""
        return False

    def _patience(self) -> float:
        if self.solves:
            return 8
        return self.run.dynamics.n_states if self.run.gamma == 1 else 1 / (1 - self.run.gamma)


MakeMethod = Callable[[Iteration], ValueIterationMethod]


class ModifiedPolicyIterationMethod(ValueIterationMethod):
    """Follows each greedy sweep with a fixed number of evaluation sweeps."""

    def __init__(self, run: Iteration, sweeps: int) -> None:
        super().__init__(run)
        self._sweeps = sweeps

    def step(self, sweep: Sweep, goal: float) -> None:
        self.run.advance()
        if self._sweeps:
            self.run.evaluator.load_policy()
            self.run.evaluator.sweep(self._sweeps)


class PolicyIterationMethod(ValueIterationMethod):
    """Solves for each greedy policy's values."""

    solves = True

    def step(self, sweep: Sweep, goal: float) -> None:
        self.run.evaluator.load_policy()
        self.run.evaluator.solve(_EXACT, max(goal, sweep.rounding) / 8)


class AdaptiveMethod(ValueIterationMethod):
    """The method of `fastrl.solve`, which evaluates each policy only as far as pays.

    It starts as modified policy iteration. When the evaluation sweeps converge too slowly, or at
    γ = 1 from the start, it uses a linear solver instead. Gauss-Seidel sweeps then follow each
    evaluation, to carry an improvement across many states at once.

    If the model's rewards are another's advantages, `potential` holds the values that gave them.

    Attributes
    ----------
    _FEW_ACTIONS
        With more actions per state, a greedy sweep costs much more than an evaluation sweep.
    _CALL_COST
        The overhead of a kernel call, as a number of outcomes swept.
    _MIN_WORK
        Outcomes to sweep before judging the improvement slow. A small model is solved by then.
    _MANY_ROUNDS
        After this many rounds, few switches per round mean that the policy is being corrected
        along a long path, a few states at a time.
    _SLOW, _SLOW_IF_BANDED
        The contraction ratios of a sweep above which a linear solver is faster.
    _LOOSEST, _TIGHTEST
        The range of the factor by which a linear solver shrinks the residual, short of `_EXACT`.
    """

    _FEW_ACTIONS, _MANY_ROUNDS, _LONG_ROWS = 12, 32, 64
    _CALL_COST, _MIN_WORK = 12_000, 500_000
    _SLOW, _SLOW_IF_BANDED = 0.955, 0.75
    _LOOSEST, _TIGHTEST = 0.02, 1e-8

    def __init__(self, run: Iteration, potential: Array | float = 0.0) -> None:
        super().__init__(run)
        self._potential, self._actions = potential, run.dynamics.n_rows / run.dynamics.n_states
        self.solves = run.keeps_ties = run.gamma == 1
        self._round, self._ratio, self._reduction, self._span = 0, 0.0, self._LOOSEST, math.inf
        self._spans: deque[float] = deque(maxlen=8)
        dynamics = run.dynamics  # Its rows are used, unless reading them takes many sweeps' time.
        cheap = dynamics.n_outcomes <= self._MANY_ROUNDS * dynamics.sweep_cost
        self._graph = dynamics.model if isinstance(dynamics, Dynamics) and cheap else None
        run.warm_up()

    def step(self, sweep: Sweep, goal: float) -> None:
        run, n_states = self.run, self.run.dynamics.n_states
        switches, self._round = sweep.switches if self._round else n_states, self._round + 1
        enough, goal = max(1.5 * goal, sweep.rounding / 2), max(goal, sweep.rounding)
        model, actions = self._graph, self._actions
        run.evaluator.load_policy()
        if actions <= 1 and run.dynamics.n_rows == np.count_nonzero(run.dynamics.live):
            switches = 0  # The first policy is the only one.
        # Evaluate more accurately if few states switched, or if greedy sweeps are costly.
        reduction = max(10 * switches / n_states, 1e-3) if switches else self._TIGHTEST
        reduction = min(reduction, 1e-4 if self._greedy_cost(actions) > self._FEW_ACTIONS else 0.1)
        if not self.solves:
            run.advance()
            target = max(enough, sweep.half_span * reduction)
            if not self._improves_slowly(sweep) and self._sweep(sweep.half_span, target):
                return
            self.solves = run.keeps_ties = True
            del run.evaluator  # The next one will not pack its rows.
            if model:
                self._route_to_goals()
            run.evaluator.load_policy()
        elif self._reduction > _EXACT:
            self._adapt_reduction(sweep)
        run.evaluator.solve(min(reduction, self._reduction), goal / 8)
        if model is None:
            return
        cheap = actions <= self._FEW_ACTIONS or self._round > actions / 4 + 8
        if switches * 1000 > n_states and actions > 1 and cheap:
            for backwards in (True, False):
                if sweeps.gauss_seidel_sweep(model, run.values, run.gamma, backwards) <= goal:
                    break
        slow = self._round >= self._MANY_ROUNDS and 0 < switches * self._MANY_ROUNDS < n_states
        if slow and self._round.bit_count() == 1 and run.gamma < 1:
            self._route_to_best_state(goal / 8)

    def _adapt_reduction(self, sweep: Sweep) -> None:
        """Evaluate more accurately for a few rounds after the error has jumped.

        Long episodes amplify a small residual, so rough values can make the policy oscillate.
        """
        factor = 0.01 if sweep.half_span > 4 * self._span > 0 else 3
        self._reduction = min(max(factor * self._reduction, self._TIGHTEST), self._LOOSEST)
        self._span = sweep.half_span

    def _greedy_cost(self, actions: float) -> float:
        """How many evaluation sweeps take as long as a greedy one."""
        dynamics = self.run.dynamics
        if dynamics.sweep_cost == dynamics.n_outcomes:
            return actions
        return dynamics.sweep_cost / self.run.evaluator.size

    def _improves_slowly(self, sweep: Sweep) -> bool:
        """Whether the last eight greedy sweeps gained little, as along the corridors of a maze."""
        self._spans.append(sweep.half_span)
        spent = self._round * (self.run.dynamics.n_outcomes + self._CALL_COST)
        if len(self._spans) != self._spans.maxlen or spent < self._MIN_WORK:
            return False
        return sweep.switches > 0 and sweep.half_span > self._spans[0] / 4

    def _sweep(self, half_span: float, goal: float) -> bool:
        """Run evaluation sweeps until the half span is `goal`. Return False if that is too slow.

        The sweeps run in batches, whose size is predicted from the measured contraction ratio. A
        small model gets spare sweeps, which cost less than another call would.
        """
        swept, spare = 0, min(self._CALL_COST // self.run.evaluator.size, 8)
        while half_span > goal:
            count = 2 + spare
            if self._ratio:  # It may have been measured on the previous policy.
                needed = math.log(goal / half_span) / math.log(min(self._ratio, self._slow))
                count = min(math.ceil(needed) + spare // 2, 2 * swept + 6 + 4 * spare)
            previous, half_span = half_span, self.run.evaluator.sweep(count)
            self._ratio, swept = (half_span / previous) ** (1 / count), swept + count
            if swept > 8 and self._too_slow() and (half_span > goal or self._banded):
                return False
        return True

    @cached_property
    def _slow(self) -> float:
        """`_SLOW`, or a higher ratio if a sweep costs less than reading the policy's matrix.

        With `_LONG_ROWS`, a preconditioner gains only half as much.
        """
        chain = self.run.evaluator.chain
        is_long = chain.matrix_size >= self._LONG_ROWS * self.run.dynamics.n_states
        return float(self._SLOW ** (chain.size / chain.matrix_size / (1 + is_long)))

    def _too_slow(self) -> bool:
        return self._ratio > self._slow or (self._ratio > self._SLOW_IF_BANDED and self._banded)

    @cached_property
    def _banded(self) -> bool:
        stored = isinstance(self.run.dynamics, Dynamics)
        matrix = self.run.evaluator.chain.matrix() if stored else None
        return matrix is not None and is_banded(matrix)

    def _route_to_goals(self) -> None:
        """Set the policy to the shortest paths to termination and absorbing states, if any.

        From a policy that never reaches a goal, each round would correct only the few states next
        to those that already do.
        """
        run, model = self.run, self.run.dynamics.stored().model
        goals = graph.count_exits(model, most=1) == 0
        if len(model.reward) > len(goals) and (run.dynamics.terminates or np.any(goals[:-1])):
            graph.route_to(model, goals, run.policy)

    def _route_to_best_state(self, goal: float) -> None:
        """Evaluate the shortest paths to the best state, and keep those values where higher.

        That state acts as a goal, whose value would otherwise propagate by one state per round.
        """
        run, kept = self.run, self.run.values.copy()
        goals = np.arange(len(kept)) == (kept + self._potential)[:-1].argmax()
        graph.route_to(run.dynamics.stored().model, goals, run.policy)
        run.evaluator.load_policy()
        run.evaluator.solve(self._TIGHTEST, goal)
        np.maximum(run.values, kept, out=run.values)

    def evaluate_exactly(self) -> bool:
        changed, self._reduction = self._reduction > _EXACT, _EXACT
        return changed
