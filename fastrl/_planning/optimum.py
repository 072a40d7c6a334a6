"""Choose how to find the optimal values and policy, for any γ or by average reward."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from .._mdp.backups import Backups
from .._mdp.dynamics import EPS, Dynamics, offsets
from ..kernels.compiler.jit import Array
from . import average, components, discounted, episodic, graph
from .end_components import Quotient
from .iteration import ROUNDING, Answer, Budget, Iteration, NoFiniteValueError
from .methods import AdaptiveMethod, MakeMethod

# A discounted model is searched for components if it has this many outcomes, and is solved by them
# if none has more states than this. On other models the search ends early, and costs little.
_WORTH_A_SEARCH, _SMALL_COMPONENT = 50_000, 256


def solve(dynamics: Backups, gamma: float, tol: float, budget: Budget) -> Answer:
    """The optimum to within `tol`, or as near as float64 allows."""

    def solve_block(block: Dynamics, tol: float) -> Answer:
        if gamma == 1:
            return episodic.solve(block, tol, budget)
        return discounted.solve(block, gamma, tol, None, AdaptiveMethod, budget)

    if gamma < 1 and not isinstance(dynamics, Dynamics):
        return discounted.solve(dynamics, gamma, tol, None, AdaptiveMethod, budget)
    dynamics = dynamics.stored()
    parts = None
    if gamma == 1:
        parts = graph.strong_components(dynamics.model)
    elif dynamics.n_outcomes >= _WORTH_A_SEARCH:
        parts = graph.small_components(
            dynamics.model, min(_SMALL_COMPONENT, dynamics.n_states // 8)
        )
    if parts is None:
        answer = solve_block(dynamics, tol)
        if not components.blurs_small_values(answer, dynamics, tol):
            return answer
        parts = graph.strong_components(dynamics.model)
        others = np.zeros(dynamics.n_states + 1, bool)
        others[parts.states[: parts.first[-2]]] = True
        if not dynamics.model.reward[others[:-1].repeat(np.diff(dynamics.model.rows))].any():
            # All but the last component are free goals, so a second solve would repeat the first.
            answer.values[others] = answer.q_basis[others] = 0.0
            return answer
    return components.solve(dynamics, parts, gamma, tol, solve_block, budget)


def solve_average(
    dynamics: Backups, tol: float, start: Array | None, budget: Budget
) -> tuple[Answer, float]:
    """The bias and the gain, which large rewards outside the closed classes cannot blur."""
    if _has_only_unused_ends(dynamics):
        return _without_unused_states(dynamics.stored(), tol, start, budget)
    answer, gain = average.solve(dynamics, tol, start, budget)
    if answer.bound > tol and answer.reason == ROUNDING and dynamics.has_rows:
        with suppress(NoFiniteValueError):
            apart = _closed_classes_first(dynamics.stored(), tol, budget)
            if apart and apart[0].bound < answer.bound:
                return apart
    return answer, gain


def _has_only_unused_ends(dynamics: Backups) -> bool:
    """Whether there are terminal states, but no outcome enters one or terminates."""
    if (live := dynamics.live).all():
        return False
    unpaid = dynamics.with_rewards(np.zeros(dynamics.n_rows))
    return not unpaid.row_values(np.append(~live, 1.0), 1.0).any()


def _without_unused_states(
    dynamics: Dynamics, tol: float, start: Array | None, budget: Budget
) -> tuple[Answer, float]:
    """Keep the gain of 0 in states that never occur, such as 0 in a table from 1, out of the bound.

    Each gets a copy of the model's first row, so that it has the gain of the others.
    """
    model, unused = dynamics.model, ~dynamics.live
    source = np.insert(np.arange(dynamics.n_rows), model.rows[:-1][unused].astype(np.int64), 0)
    copies = {name: getattr(model, name)[source] for name in ("start", "stop", "reward")}
    filled = model._replace(rows=offsets(np.diff(model.rows).clip(1)), **copies)
    size = int((filled.stop - filled.start).sum())
    endless = replace(dynamics, model=filled, n_outcomes=size, terminates=False)
    answer, gain = solve_average(endless, tol, start, budget)
    bias = (answer.values - answer.values[unused.argmin()]) * np.append(~unused, False)
    return answer._replace(values=bias, q_basis=bias, policy=source[answer.policy]), gain


def _closed_classes_first(
    dynamics: Dynamics, tol: float, budget: Budget
) -> tuple[Answer, float] | None:
    """Find the gain of the classes that no action leaves, and then the best way into them.

    That way earns the total of reward minus gain. If this is finite, no cycle outside gains more.
    """
    model, outside = dynamics.model, graph.closed_classes(dynamics.model) < 0
    if not outside.any():
        return None
    is_outer = outside.repeat(np.diff(model.rows))
    way_in = dynamics.first_policy()
    graph.route_to(model, np.append(~outside, True), way_in)
    rows = np.union1d(np.flatnonzero(~is_outer), way_in[outside])
    closed = replace(dynamics, model=model._replace(reward=np.where(is_outer, 0, model.reward)))
    inner, gain = average.solve(closed.with_rows(rows), tol, None, budget)
    bias, outer_rows = inner.values * np.append(~outside, False), np.flatnonzero(is_outer)
    rest = dynamics.with_rewards(dynamics.row_values(bias, 1.0) - (gain + inner.bound))
    outer = solve(replace(rest.with_rows(outer_rows), terminates=True), 1.0, tol, Budget())
    if outer.bound == math.inf:
        return None
    bias += outer.values
    bias[:-1] -= 0 if dynamics.terminates else bias[0]
    inner_rows = rows.take(inner.policy, mode="clip")
    policy = np.where(outside, outer_rows.take(outer.policy, mode="clip"), inner_rows)
    return inner._replace(values=bias, q_basis=bias, policy=policy.astype(np.uint32)), gain


def run_method(
    dynamics: Backups,
    method: MakeMethod,
    gamma: float,
    tol: float,
    start: Array | None,
    budget: Budget,
) -> Answer:
    """A textbook method's first iterate within `tol` of the optimum, or its last within `budget`.

    If the method stalls, or would take millions of iterations more, `solve` finishes the job.
    """
    if gamma == 1:
        return _run_undiscounted(dynamics.stored(), method, tol, start, budget)
    answer = discounted.solve(dynamics, gamma, tol, start, method, budget)
    if answer.bound <= tol or budget.reason:
        return answer
    finished = solve(dynamics, gamma, tol, Budget())
    return finished if finished.bound <= 2 * answer.bound else answer


def _run_undiscounted(
    dynamics: Dynamics, make_method: MakeMethod, tol: float, start: Array | None, budget: Budget
) -> Answer:
    """At γ = 1 a residual bounds nothing, so iterates are measured against the optimum."""
    optimum, quotient = solve(dynamics, 1.0, tol / 4, Budget()), Quotient(dynamics)
    merged = replace(quotient.dynamics, terminates=True)
    policy = episodic.proper_policy(merged)
    run = Iteration(merged, 1.0, None if start is None else quotient.merge(start))
    method = make_method(run)
    while True:
        sweep = run.sweep()
        values = quotient.expand(run.improved)
        distance = abs(values - optimum.values).max() * (1 + EPS)
        budget.spend(distance)
        answer = Answer(values, quotient.expand(run.values), optimum.policy, 0.0, budget.reason)
        if distance <= tol - optimum.bound:
            return answer._replace(bound=distance + optimum.bound, policy_bound=2 * optimum.bound)
        if method.solves or budget.reason:
            run.policy[:] = policy = episodic.made_proper(merged, run.policy, policy)
        if budget.reason:
            break
        stalled = method.has_stalled(distance, sweep.rounding, budget.is_limited)
        if stalled or sweep.half_span == 0 or distance <= optimum.bound:
            return optimum
        method.step(sweep, 0.0)
    policy = quotient.expand_policy(policy)
    earned = solve(dynamics.with_rows(policy[dynamics.live]), 1.0, tol, Budget())
    loss = (optimum.values - earned.values).max() * (1 + EPS) + optimum.bound + earned.bound
    return answer._replace(policy=policy, bound=distance + optimum.bound, policy_bound=loss)


def loss_of_policy(dynamics: Backups, gamma: float, values: Array, error: float) -> float:
    """Bound how far below the optimum a policy is whose values are within `error` of `values`.

    It takes one sweep. At γ = 1 that proves nothing, unless the model offers no choice.
    """
    if dynamics.n_rows == np.count_nonzero(dynamics.live):
        return 0.0
    if gamma == 1:
        return math.inf
    sweep = Iteration(dynamics, gamma, values, eliminate=False).sweep()
    gain = max(sweep.high, 0.0) + sweep.rounding + dynamics.reward_error
    return (gain / (1 - gamma) + error) * (1 + 4 * EPS)


def loss_of_gain(dynamics: Backups, bias: Array, least_gain: float) -> float:
    """Bound how far below the best gain a policy is. No gain exceeds a sweep's greatest change."""
    sweep = Iteration(dynamics, 1.0, bias, eliminate=False).sweep()
    best = max(sweep.high, 0.0) if dynamics.terminates else sweep.high
    noise = sweep.rounding + dynamics.reward_error + 4 * EPS * (abs(best) + abs(least_gain))
    return max(best - least_gain + noise, 0.0)
