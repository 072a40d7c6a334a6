"""The best average reward per step, the gain."""

import numpy as np

from .._mdp.dynamics import Dynamics, select_rows
from .._utils.checks import UNLIMITED
from ..kernels.compiler.jit import Array
from . import discounted, graph
from .discounted import Answer
from .iteration import Budget, Iteration, Sweep, advantages
from .methods import AdaptiveMethod

# A periodic chain never settles unless each sweep keeps part of the old values.
_DAMPING = 0.25
_SLOW = 0.9
_PLAIN_SWEEPS = 1024  # after which each iteration leaps
_MAX_HORIZON = 1e15


def solve(
    dynamics: Dynamics, tol: float, start: Array | None, budget: Budget
) -> tuple[Answer, float]:
    """Relative values, and the gain, which lies between any sweep's least and greatest change."""
    run, previous, damped = Iteration(dynamics, 1.0, start), np.inf, False
    horizon = float(_PLAIN_SWEEPS)
    if not dynamics.terminates:
        run.values[:-1] -= run.values[0]
    while True:
        sweep = run.sweep()
        bound = sweep.half_span + sweep.rounding
        reason = f"max_iterations is {budget.limit}" if budget.spend(bound) else ""
        extrapolate = budget.used >= _PLAIN_SWEEPS
        if extrapolate and sweep.half_span > previous / 4:
            horizon *= 8
        if sweep.half_span <= sweep.rounding or horizon > _MAX_HORIZON:
            reason = "float64 cannot prove less for values of this size"
        elif extrapolate or (budget.used >= 64 and budget.used.bit_count() == 1):
            reason = reason or _unequal_gains(run, sweep)
        if bound <= tol or reason:
            answer = Answer(run.values, run.values, run.policy, bound, reason)
            return answer, (sweep.low + sweep.high) / 2
        damped, previous = damped or sweep.half_span > _SLOW * previous, sweep.half_span
        if extrapolate:
            run.improved[:] = run.values + _extrapolation(run, sweep, horizon)
        elif damped:
            run.improved += _DAMPING * (run.values - run.improved)
        if not dynamics.terminates:
            run.improved[:-1] -= run.improved[0]
        run.advance()


def _extrapolation(run: Iteration, sweep: Sweep, horizon: float) -> Array:
    """What about `horizon` more sweeps would add to the values, for a model that mixes slowly.

    That is the discounted value of the advantages, apart from a constant.
    """
    rewards = advantages(run.dynamics, run.values, 1.0)[0]
    if not run.dynamics.terminates:
        rewards -= (sweep.low + sweep.high) / 2
    rest, tol = run.dynamics.with_rewards(rewards), sweep.half_span * horizon / 100
    budget = Budget(UNLIMITED, progress=False)
    return discounted.solve(rest, 1 - 1 / horizon, tol, None, AdaptiveMethod, budget).values


def _unequal_gains(run: Iteration, sweep: Sweep) -> str:
    """Name two states whose gains provably differ, if there are such, for then no sweep helps.

    A set that the policy never leaves gains at least its least change, and a set that no action
    leaves gains at most its greatest. Termination is such a set, with a gain of 0.
    """
    model, change = run.dynamics.model, (run.improved - run.values)[:-1]

    def best(sets: list[tuple[float, int]]) -> tuple[float, str]:
        ended = [(0.0, "termination")] if run.dynamics.terminates else []
        return max([(value, f"state {state}") for value, state in sets] + ended)

    least, high_at = best(_best_recurrent_class(run))
    negated, low_at = best(_best_class(graph.closed_classes(model), -change))
    if least + negated <= 2 * sweep.rounding:
        return ""
    high, low = f"{least:.6g} or more at {high_at}", f"{0 - negated:.6g} or less at {low_at}"
    return f"no one gain fits, since it is {high} and {low}"


def find_positive_cycle(dynamics: Dynamics) -> int | None:
    """A state on a cycle that provably gains, if a thousand sweeps or so can find one."""
    rows = graph.end_components(dynamics.model, np.arange(len(dynamics.model.reward)))[0]
    if not (dynamics.model.reward[rows] > 0).any():
        return None
    run = Iteration(dynamics.with_rows(rows), 1.0)
    for count in range(1, _PLAIN_SWEEPS + 1):
        sweep = run.sweep()
        for least, state in _best_recurrent_class(run) if count.bit_count() == 1 else ():
            if least > 2 * sweep.rounding:
                return state
        run.values += (1 - _DAMPING) * (run.improved - run.values)
    return None


def _best_recurrent_class(run: Iteration) -> list[tuple[float, int]]:
    """`_best_class` of the last sweep's changes, among the sets that the policy never leaves."""
    chain = select_rows(run.dynamics.model, run.policy[run.dynamics.live])
    return _best_class(graph.closed_classes(chain), (run.improved - run.values)[:-1])


def _best_class(classes: Array, values: Array) -> list[tuple[float, int]]:
    """The greatest of the sets' least values, and a state of that set."""
    states = np.flatnonzero(classes >= 0)
    least = np.full(len(classes) + 1, np.inf)
    np.minimum.at(least, classes[states], values[states])
    best = states[np.argsort(-least[classes[states]], kind="stable")[:1]]
    return [(least[classes[state]], int(state)) for state in best]
