"""The average reward criterion. The best average reward per step is called the gain."""

from functools import cached_property, partial

import numpy as np

from .._mdp.backups import Backups
from .._mdp.dynamics import Dynamics, select_rows
from ..kernels.compiler.jit import Array
from . import discounted, graph
from .iteration import ROUNDING, Answer, Budget, Iteration, Sweep
from .methods import AdaptiveMethod

_DAMPING, _SLOW, _TRIAL_SWEEPS = 0.25, 0.9, 100
_PLAIN_SWEEPS, _MAX_HORIZON, _MAX_POLICY_HORIZON = 1024, 1e15, 1e10
_AIM, _AMPLE_HORIZON = 1000, 1e8  # Up to that horizon, a step aims to shrink the span this much.
_WORTH_EVALUATING = 50_000  # outcomes
_BATCH, _MAX_BATCHES = 4, 64  # of evaluation sweeps between two greedy ones
_STALLED = (
    "the bound has stopped shrinking, as it does if the gain differs between states; use solve "
    "with gamma near 1"
)


def solve(
    dynamics: Backups, tol: float, start: Array | None, budget: Budget
) -> tuple[Answer, float]:
    """Relative value iteration. Return the bias as an `Answer`, and the gain.

    The gain lies between the least and the greatest change of any sweep, which gives the bound.
    """
    run = Iteration(dynamics, 1.0, start)
    method = _RelativeMethod(run)
    run.warm_up()
    while True:
        if not dynamics.terminates:
            run.values[:-1] -= run.values[0]
        sweep = run.sweep()
        bound = sweep.half_span + sweep.rounding * (1 + run.keeps_ties) + dynamics.reward_error
        budget.spend(bound)
        reason = ROUNDING if sweep.half_span <= sweep.rounding else budget.reason
        if bound <= tol or (reason := reason or method.obstacle(sweep)):
            answer = Answer(run.values, run.values, run.policy, bound, reason)
            return answer, (sweep.low + sweep.high) / 2
        method.step(sweep, tol)


class _RelativeMethod:
    """How the values move between two greedy sweeps. The bound rests on none of this.

    A periodic chain never converges under plain sweeps. So once a sweep shrinks the span by less
    than the factor `_SLOW`, each update keeps the share `_DAMPING` of the old values. In a large
    model, evaluation sweeps follow, as in modified policy iteration. After `_PLAIN_SWEEPS` of
    either kind, or sooner if they gain little, each update is an extrapolation, whose horizon grows
    while progress is slow.
    """

    def __init__(self, run: Iteration) -> None:
        dynamics = run.dynamics
        self._run, self._has_rows = run, dynamics.has_rows
        run.keeps_ties = not self._has_rows  # `obstacle` then waits for the policy to settle.
        has_choices = dynamics.n_rows >= 2 * dynamics.n_states
        self._evaluates = not self._has_rows or (
            has_choices and dynamics.n_outcomes >= _WORTH_EVALUATING
        )
        self._rounds = self._sweeps = 0
        self._previous = self._checkpoint = np.inf
        self._halved = np.inf, 0  # the half span, and the count of sweeps
        self._damped, self._extrapolates, self._horizon = False, False, float(_PLAIN_SWEEPS)

    @cached_property
    def _closed(self) -> Array:
        return graph.closed_classes(self._run.dynamics.skeleton())

    def obstacle(self, sweep: Sweep) -> str:
        """Record a greedy sweep, and return why more of them would not help, or ""."""
        run, self._rounds, self._sweeps = self._run, self._rounds + 1, self._sweeps + 1
        if self._sweeps >= _PLAIN_SWEEPS or (self._has_rows and self._mixes_slowly(sweep)):
            self._extrapolates = self._has_rows or run.evaluator.chain.matrix() is not None
        # Without rows, an extrapolation is for one policy. It must be the last one to gain much.
        is_settled = self._has_rows or not sweep.switches
        stagnates = sweep.half_span > self._previous / 4
        is_short = self._horizon < _AMPLE_HORIZON and sweep.half_span > self._previous / _AIM * 2
        if self._extrapolates and is_settled and (stagnates or is_short):
            self._horizon *= 8
        has_doubled = self._rounds >= 64 and self._rounds.bit_count() == 1
        if self._has_rows:
            if self._horizon > _MAX_HORIZON:
                return ROUNDING
            is_due = self._extrapolates or has_doubled
            return _unequal_gains(run, sweep, self._closed) if is_due else ""
        if has_doubled and (is_settled or self._rounds > 4 * run.dynamics.n_states):
            if sweep.half_span > 0.999 * self._checkpoint:
                return _STALLED
            self._checkpoint = sweep.half_span
        if self._horizon > _MAX_POLICY_HORIZON:
            return _STALLED if sweep.half_span > 100 * sweep.rounding else ROUNDING
        return ""

    def _mixes_slowly(self, sweep: Sweep) -> bool:
        """Whether `_TRIAL_SWEEPS` have passed since the span last halved."""
        if sweep.half_span < self._halved[0] / 2:
            self._halved = sweep.half_span, self._sweeps
        return self._sweeps - self._halved[1] >= _TRIAL_SWEEPS

    def step(self, sweep: Sweep, tol: float) -> None:
        run = self._run
        self._damped |= sweep.half_span > _SLOW * self._previous
        self._previous = sweep.half_span
        if self._extrapolates:
            run.values += self._extrapolation(sweep)
            return
        if self._damped:
            run.improved += _DAMPING * (run.values - run.improved)
        run.advance()
        if self._evaluates:
            self._evaluate(sweep, tol)

    def _evaluate(self, sweep: Sweep, tol: float) -> None:
        """Sweep the greedy policy's chain, the more often the fewer states have switched."""
        run, half_span = self._run, sweep.half_span
        share = sweep.switches / run.dynamics.n_states if self._rounds > 1 else 1
        goal = max(half_span * share / 100, tol / 4, sweep.rounding / 2)
        run.evaluator.chain.load(run.policy)
        for _ in range(min(self._rounds**2 + 1, _MAX_BATCHES)):
            previous, half_span = half_span, run.evaluator.sweep(_BATCH)
            self._sweeps += _BATCH
            if half_span <= goal:
                return
            if half_span > _SLOW * previous:  # `improved` holds the values of the sweep before.
                run.values += _DAMPING * (run.improved - run.values)

    def _extrapolation(self, sweep: Sweep) -> Array:
        """Estimate what `_horizon` more sweeps would add to the values of a slowly mixing model.

        Up to a constant, that is the optimal value of the advantages at γ = 1 − 1 / horizon.
        Without rows, only the greedy policy's advantages take part.
        """
        run, dynamics = self._run, self._run.dynamics
        if self._has_rows:
            rewards = dynamics.advantages(run.values, 1.0)[0]
        else:
            run.evaluator.chain.load(run.policy)
            matrix, rewards = run.evaluator.chain.matrix(), (run.improved - run.values)[:-1]
            assert matrix is not None
            lengths = matrix.stop - matrix.start
            sizes = int(lengths.sum()), int(lengths.max())
            dynamics = Dynamics(matrix, *sizes, dynamics.terminates, dynamics.unit, 0.0)
        if not dynamics.terminates:
            rewards -= (sweep.low + sweep.high) / 2
        rest, tol = dynamics.with_rewards(rewards), sweep.half_span * self._horizon / _AIM
        gamma, method = 1 - 1 / self._horizon, partial(AdaptiveMethod, potential=run.values)
        return discounted.solve(rest, gamma, tol, None, method, Budget()).values


def _unequal_gains(run: Iteration, sweep: Sweep, closed: Array) -> str:
    """A reason that names two states whose gains provably differ, or "" if none are found.

    In a class that the policy never leaves, the gain is at least the least change of the last
    sweep. In a class that no action leaves, it is at most the greatest. Termination counts as such
    a class, with a gain of 0. `closed` labels those classes.
    """
    change = np.full(len(closed), -np.inf)  # Only the model's own states count.
    change[: run.dynamics.n_states] = (run.improved - run.values)[:-1]

    def with_termination(gain: float, state: int) -> tuple[float, str]:
        ends = run.dynamics.terminates and gain <= 0
        return (0.0, "termination") if ends else (gain, f"state {state}")

    negated, low_at = with_termination(*_best_class(closed, -change))
    noise = 2 * (sweep.rounding + run.dynamics.reward_error)
    if sweep.high + negated <= noise:  # This saves a search, as no class can gain more.
        return ""
    least, high_at = with_termination(*_best_recurrent_class(run))
    if least + negated <= noise:
        return ""
    high, low = f"{least:.6g} or more at {high_at}", f"{0 - negated:.6g} or less at {low_at}"
    return f"the gain is {high} and {low}, so no single gain fits; use solve with gamma near 1"


def find_positive_cycle(dynamics: Dynamics) -> int | None:
    """A state in an end component with provably positive gain, if `_PLAIN_SWEEPS` find one."""
    rows = graph.end_components(dynamics.model, np.arange(len(dynamics.model.reward)))[0]
    if not (dynamics.model.reward[rows] > 0).any():
        return None
    run = Iteration(dynamics.with_rows(rows), 1.0)
    for count in range(1, _PLAIN_SWEEPS + 1):
        sweep = run.sweep()
        if count.bit_count() == 1:
            least, state = _best_recurrent_class(run)
            if least > 2 * (sweep.rounding + dynamics.reward_error):
                return state
        run.values += (1 - _DAMPING) * (run.improved - run.values)
    return None


def _best_recurrent_class(run: Iteration) -> tuple[float, int]:
    """`_best_class` of the last sweep's changes, among the policy's recurrent classes."""
    chain = select_rows(run.dynamics.stored().model, run.policy[run.dynamics.live])
    return _best_class(graph.closed_classes(chain), (run.improved - run.values)[:-1])


def _best_class(classes: Array, values: Array) -> tuple[float, int]:
    """Find the class whose least value is greatest. The label −1 means no class.

    Return that value, or −inf if there is no class, and a state of the class.
    """
    least = np.full(len(classes) + 1, np.inf)
    np.minimum.at(least, classes[classes >= 0], values[classes >= 0])
    by_state = np.where(classes >= 0, least[classes], -np.inf)
    return by_state.max(), int(by_state.argmax())
