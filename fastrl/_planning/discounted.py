"""The discounted criterion, γ < 1, where the changes in one sweep bound the error."""

import math

from .._mdp.backups import Backups
from .._mdp.dynamics import EPS
from ..kernels.compiler.jit import Array
from .iteration import OVERFLOW, ROUNDING, Answer, Budget, Iteration
from .methods import MakeMethod, ValueIterationMethod


def solve(
    dynamics: Backups,
    gamma: float,
    tol: float,
    start: Array | None,
    method: MakeMethod,
    budget: Budget,
) -> Answer:
    """The optimal values to within `tol`, from `start` or from zeros.

    If rounding in large values keeps the bound above `tol`, one step of iterative refinement
    follows. The remaining error is the optimal value of the same model with the advantages as its
    rewards, and those are small numbers. Only the rows that can still be optimal take part. `floor`
    is the part of the bound that comes from rounding in the advantages themselves.
    """
    run = Iteration(dynamics, gamma, start)
    answer = _iterate(method(run), tol, budget)
    if answer.bound <= tol or budget.reason or dynamics.reward_error > tol or not dynamics.has_rows:
        return answer

    rows = run.candidate_rows(answer.values, answer.bound)
    del run  # This frees its arrays.
    dynamics = dynamics.with_rows(rows)
    rewards, slack = dynamics.advantages(answer.values, gamma)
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
    """Iterate until the error bound reaches `tol` or stops shrinking, or the budget is spent.

    If a sweep changes every value by between `low` and `high`, the optimum lies between
    γ·low / (1 − γ) and γ·high / (1 − γ) above its result (MacQueen, 1966), and so do the values
    of its greedy policy. In a model that never terminates, the result can be shifted to the centre
    of that interval. It is left unshifted, as the textbook's iterate, if that already meets `tol`
    or if `max_iterations` cuts the solve short.
    """
    run, gamma = method.run, method.run.gamma
    horizon, can_shift = 1 / (1 - gamma), not run.dynamics.terminates
    while True:
        sweep = run.sweep()
        centre = (sweep.low + sweep.high) / 2 * horizon if can_shift else 0.0
        # Keeping a nearly tied action can double the rounding error.
        rounding = sweep.rounding * (1 + run.keeps_ties) + run.dynamics.reward_error
        margin = rounding * horizon + 4 * EPS * abs(centre)
        unshifted = gamma * max(-sweep.low, sweep.high) * horizon * (1 + 4 * EPS) + margin
        half_width = gamma * sweep.half_span * horizon * (1 + 4 * EPS) + margin
        bound = half_width if can_shift else unshifted
        if not math.isfinite(bound):
            raise FloatingPointError(OVERFLOW)
        budget.spend(bound)
        if unshifted <= tol or (budget.reason and bound > tol):
            return Answer(
                run.improved, run.values, run.policy, unshifted, budget.reason, 2 * half_width
            )
        stalled = method.has_stalled(sweep.half_span, sweep.rounding, budget.is_limited)
        if bound <= tol or sweep.half_span <= sweep.rounding or stalled:
            run.values[:-1] += centre
            run.improved[:-1] += gamma * centre
            return Answer(run.improved, run.values, run.policy, bound, ROUNDING, 2 * half_width)
        method.step(sweep, tol * (1 - gamma) / 4)
