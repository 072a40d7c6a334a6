"""The best average reward per step, the gain."""

import numpy as np

from .._dynamics import Dynamics, select_rows
from ..kernels.jit import Array
from . import graph
from .discounted import Answer
from .iteration import Budget, Iteration, Sweep

# A periodic chain never settles unless each sweep keeps part of the old values.
_KEPT = 0.25
_SLOW = 0.9


def solve(
    dynamics: Dynamics, tol: float, start: Array | None, budget: Budget
) -> tuple[Answer, float]:
    """Relative values, and the gain, which lies between any sweep's least and greatest change."""
    run, previous, damped = Iteration(dynamics, 1.0, start), np.inf, False
    while True:
        sweep = run.sweep()
        bound = sweep.spread + sweep.noise
        obstacle = f"max_iterations is {budget.limit}" if budget.spend(bound) else ""
        if sweep.spread <= sweep.noise:
            obstacle = "float64 cannot prove less for values of this size"
        elif budget.used >= 64 and budget.used.bit_count() == 1:
            obstacle = obstacle or _unequal_gains(run, sweep)
        if bound <= tol or obstacle:
            answer = Answer(run.values, run.values, run.policy, bound, obstacle)
            return answer, (sweep.low + sweep.high) / 2
        damped, previous = damped or sweep.spread > _SLOW * previous, sweep.spread
        if damped:
            run.improved += _KEPT * (run.values - run.improved)
        if not dynamics.terminates:
            run.improved[:-1] -= run.improved[0]
        run.advance()


def _unequal_gains(run: Iteration, sweep: Sweep) -> str:
    """Name two states whose gains provably differ, if there are such, for then no sweep helps.

    A set that the policy never leaves gains at least its least change, and a set that no action
    leaves gains at most its greatest. Termination is such a set, with a gain of 0.
    """
    model, change = run.dynamics.model, (run.improved - run.values)[:-1]
    followed = select_rows(model, run.policy[run.dynamics.live])
    ended = [(0.0, "termination")] if run.dynamics.terminates else []
    least, rich = max(_best_set(graph.closed_classes(followed), change) + ended)
    negated, poor = max(_best_set(graph.closed_classes(model), -change) + ended)
    if least + negated <= 2 * sweep.noise:
        return ""
    high, low = f"{least:.6g} or more at {rich}", f"{0 - negated:.6g} or less at {poor}"
    return f"no one gain fits, since it is {high} and {low}"


def _best_set(classes: Array, values: Array) -> list[tuple[float, str]]:
    """The greatest of the sets' least values, and a state of that set."""
    states = np.flatnonzero(classes >= 0)
    least = np.full(len(classes) + 1, np.inf)
    np.minimum.at(least, classes[states], values[states])
    best = states[np.argsort(-least[classes[states]], kind="stable")[:1]]
    return [(least[classes[state]], f"state {state}") for state in best]
