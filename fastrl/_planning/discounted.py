"""Solving for γ < 1, where one sweep proves how far any values are from optimal."""

import math
from collections.abc import Callable
from typing import NamedTuple

from .._mdp.dynamics import EPS, Dynamics
from ..kernels.compiler.jit import Array
from .iteration import Budget, Iteration, StallDetector, advantages
from .methods import ValueIterationMethod

MakeMethod = Callable[[Iteration], ValueIterationMethod]


class Answer(NamedTuple):
    values: Array  # (S + 1,)
    q_basis: Array  # the values whose backups are the action values
    policy: Array  # a row for each state
    bound: float
    reason: str = ""  # why the bound may exceed the tolerance


def solve(
    dynamics: Dynamics,
    gamma: float,
    tol: float,
    start: Array | None,
    method: MakeMethod,
    budget: Budget,
) -> Answer:
    run = Iteration(dynamics, gamma, start)
    answer = _iterate(method(run), tol, budget)
    if answer.bound <= tol or budget.used >= budget.limit:
        return answer

    # Rounding in large values hides what error is left. That error is the value of the same model
    # with advantages for rewards, whose numbers are small.
    rows = run.candidate_rows(answer.values, answer.bound)
    del run  # and its memory
    dynamics = dynamics.with_rows(rows)
    rewards, slack = advantages(dynamics, answer.values, gamma)
    live = dynamics.live

    def floor(slacks: Array) -> float:
        return slacks.max() / (1 - gamma) + 2 * EPS * abs(answer.values).max()

    best_floor = floor(slack.take(rows.searchsorted(answer.policy[live]), mode="clip"))
    target = max(tol - best_floor, best_floor / 8) / 2
    error = _iterate(method(Iteration(dynamics.with_rewards(rewards), gamma)), target, budget)
    bound = error.bound + floor(slack[error.policy[live]]) + EPS * abs(error.values).max()
    reason = error.reason or answer.reason
    if bound >= answer.bound:
        return answer._replace(reason=reason)
    values, q_basis = answer.values + error.values, answer.values + error.q_basis
    policy = rows.take(error.policy, mode="clip").astype(answer.policy.dtype)
    return Answer(values, q_basis, policy, bound, reason)


def _iterate(method: ValueIterationMethod, tol: float, budget: Budget) -> Answer:
    """Iterate until the bound is `tol`, or stops shrinking.

    If a sweep changes each value by `low` to `high`, the optimum lies between γ·low / (1 − γ) and
    γ·high / (1 − γ) above its result (MacQueen, 1966). In a model that never terminates, the result
    is shifted to the middle of that range.
    """
    run, stall = method.run, StallDetector()
    gamma, horizon, can_shift = run.gamma, 1 / (1 - run.gamma), not run.dynamics.terminates
    goal = tol * (1 - gamma) / 4
    while True:
        sweep = run.sweep()
        centre = (sweep.low + sweep.high) / 2 * horizon if can_shift else 0.0
        # A tie that was kept may cost as much again as the rounding.
        margin = sweep.rounding * (1 + run.keeps_ties) * horizon + 4 * EPS * abs(centre)
        unshifted = gamma * max(-sweep.low, sweep.high) * horizon * (1 + 4 * EPS) + margin
        bound = (
            gamma * sweep.half_span * horizon * (1 + 4 * EPS) + margin if can_shift else unshifted
        )
        if not math.isfinite(bound):
            raise FloatingPointError("the values overflow float64; scale the rewards down")
        last = budget.spend(bound)
        if unshifted <= tol or (last and bound > tol):  # the textbook's iterate, with no shift
            reason = f"max_iterations is {budget.limit}"
            return Answer(run.improved, run.values, run.policy, unshifted, reason * last)
        stall.record(sweep.half_span, run.values, sweep.rounding)
        stuck = stall.idle > method.patience()
        if stuck and method.evaluate_exactly():
            stall, stuck = StallDetector(), False
        if bound <= tol or sweep.half_span <= sweep.rounding or stuck:
            run.values[:-1] += centre
            run.improved[:-1] += gamma * centre
            reason = "float64 cannot prove less for values of this size"
            return Answer(run.improved, run.values, run.policy, bound, reason)
        method.step(sweep, goal)
