"""Solving for γ < 1, where one sweep proves how far any values are from optimal."""

import math
from collections.abc import Callable
from typing import NamedTuple

from .._mdp.dynamics import EPS, Dynamics
from ..kernels.compiler.jit import Array
from .iteration import Budget, Headway, Iteration, advantages
from .methods import ValueIteration

Method = Callable[[Iteration], ValueIteration]


class Answer(NamedTuple):
    values: Array  # (S + 1,)
    basis: Array  # the values whose backups are the action values
    policy: Array  # a row for each state
    bound: float
    obstacle: str = ""  # why the bound may exceed the tolerance


def solve(
    dynamics: Dynamics,
    gamma: float,
    tol: float,
    start: Array | None,
    method: Method,
    budget: Budget,
) -> Answer:
    run = Iteration(dynamics, gamma, start)
    answer = _converge(method(run), tol, budget)
    if answer.bound <= tol or budget.used >= budget.limit:
        return answer

    # Rounding in large values hides what error is left. That error is the value of the same model
    # with advantages for rewards, whose numbers are small.
    rows = run.contenders(answer.values, answer.bound)
    del run  # and its memory
    dynamics = dynamics.with_rows(rows)
    rewards, slack = advantages(dynamics, answer.values, gamma)
    live = dynamics.live

    def floor(slacks: Array) -> float:
        return slacks.max() / (1 - gamma) + 2 * EPS * abs(answer.values).max()

    least = floor(slack.take(rows.searchsorted(answer.policy[live]), mode="clip"))
    left = max(tol - least, least / 8) / 2
    error = _converge(method(Iteration(dynamics.with_rewards(rewards), gamma)), left, budget)
    bound = error.bound + floor(slack[error.policy[live]]) + EPS * abs(error.values).max()
    obstacle = error.obstacle or answer.obstacle
    if bound >= answer.bound:
        return answer._replace(obstacle=obstacle)
    values, basis = answer.values + error.values, answer.values + error.basis
    policy = rows.take(error.policy, mode="clip").astype(answer.policy.dtype)
    return Answer(values, basis, policy, bound, obstacle)


def _converge(method: ValueIteration, tol: float, budget: Budget) -> Answer:
    """Iterate until the bound is `tol`, or stops shrinking.

    If a sweep changes each value by `low` to `high`, the optimum lies between γ·low / (1 − γ) and
    γ·high / (1 − γ) above its result (MacQueen, 1966). In a model that never terminates, the result
    is shifted to the middle of that range.
    """
    run, headway = method.run, Headway()
    gamma, horizon, shifts = run.gamma, 1 / (1 - run.gamma), not run.dynamics.terminates
    goal = tol * (1 - gamma) / 4
    while True:
        sweep = run.sweep()
        centre = (sweep.low + sweep.high) / 2 * horizon if shifts else 0.0
        # A tie that was kept may cost as much again as the rounding.
        rounding = sweep.noise * (1 + run.keeps_ties) * horizon + 4 * EPS * abs(centre)
        plain = gamma * max(-sweep.low, sweep.high) * horizon * (1 + 4 * EPS) + rounding
        bound = gamma * sweep.spread * horizon * (1 + 4 * EPS) + rounding if shifts else plain
        if not math.isfinite(bound):
            raise FloatingPointError("the values overflow float64; scale the rewards down")
        last = budget.spend(bound)
        if plain <= tol or (last and bound > tol):  # the textbook's iterate, with no shift
            obstacle = f"max_iterations is {budget.limit}"
            return Answer(run.improved, run.values, run.policy, plain, obstacle * last)
        headway.note(sweep.spread, run.values, sweep.noise)
        stuck = headway.idle > method.patience()
        if stuck and method.try_harder():
            headway, stuck = Headway(), False
        if bound <= tol or sweep.spread <= sweep.noise or stuck:
            run.values[:-1] += centre
            run.improved[:-1] += gamma * centre
            obstacle = "float64 cannot prove less for values of this size"
            return Answer(run.improved, run.values, run.policy, bound, obstacle)
        method.step(sweep, goal)
