"""Solving for γ = 1, where an error is bounded by the expected number of steps that it recurs."""

import math
import sys
from contextlib import suppress
from dataclasses import replace

import numpy as np

from .._mdp.dynamics import EPS, Dynamics, select_rows
from .._utils.checks import UNLIMITED
from ..kernels.compiler.jit import Array
from . import average, discounted, graph
from .discounted import Answer, MakeMethod
from .end_components import Quotient, merge_similar
from .iteration import Budget, Iteration, StallDetector, Sweep, advantages, row_values
from .methods import AdaptiveMethod, ValueIterationMethod

_NEARLY_ONE = 1 - 1e-8
_GAPS = 1e-5, 1e-8, 1e-10, 1e-12, 1e-14  # that part two levels of value, relative to the largest
_TOO_LONG = "float64 cannot prove less for episodes this long"
_SLOW_POLICIES = "float64 cannot prove less where a policy can linger for aeons at next to no cost"
_STALLED = "in float64 this method comes no nearer to the optimum that solve finds"
_POSITIVE_CYCLE = "it lies on a cycle that gains reward for ever"


class NoFiniteValueError(ValueError):
    """At γ = 1 the total reward from `state` has no finite value."""

    def __init__(self, state: int, reason: str) -> None:
        super().__init__(state, reason)
        self.state = state

    def __str__(self) -> str:
        return f"at gamma=1, state {self.state} has no finite value: {self.args[1]}"


def solve(
    dynamics: Dynamics,
    tol: float,
    start: Array | None,
    method: MakeMethod | None,
    budget: Budget,
) -> Answer:
    """The optimum, or with a `method`, that method's iterates until they are near the optimum."""
    quotient = Quotient(dynamics)
    merged = replace(quotient.dynamics, terminates=True)
    policy = merged.model.rows[:-1].copy()
    for state in np.flatnonzero(~graph.route_to(merged.model, _terminal(merged), policy)):
        raise NoFiniteValueError(int(state), "from it no episode ends, and the rewards never stop")

    if method is None:
        answer = _exit_on_ties(merged, _optimum(merged, policy, tol, budget), quotient.stays)
    else:
        optimum = _optimum(merged, policy, tol / 4, Budget(UNLIMITED, progress=False))
        optimum = _exit_on_ties(merged, optimum, quotient.stays)
        run = Iteration(merged, 1.0, None if start is None else quotient.merge(start))
        answer = _run_method(method(run), policy, optimum, tol, budget)
    values, q_basis = quotient.expand(answer.values), quotient.expand(answer.q_basis)
    return answer._replace(
        values=values, q_basis=q_basis, policy=quotient.expand_policy(answer.policy)
    )


def _terminal(dynamics: Dynamics) -> Array:
    return np.append(~dynamics.live, True)


def _optimum(dynamics: Dynamics, proper: Array, tol: float, budget: Budget) -> Answer:
    answer = _solve_from(dynamics, proper, tol, budget)
    # Rounding in large values can hide a cycle's gain, but the cycles alone have small numbers.
    if answer.bound == math.inf and (state := average.find_positive_cycle(dynamics)) is not None:
        raise NoFiniteValueError(state, _POSITIVE_CYCLE)
    rough = 1e-3 * abs(dynamics.model.reward).max()
    accurate, answer = answer.bound <= rough, _bracket(dynamics, proper, answer, tol, budget)
    if accurate or answer.bound <= tol:
        return answer
    # If the first policy takes aeons to end, rounding hides every improvement. A discount does not.
    policy = discounted.solve(dynamics, _NEARLY_ONE, rough, None, AdaptiveMethod, budget).policy
    policy = np.where(_improper_states(dynamics, policy), proper, policy)
    second = _solve_from(dynamics, policy, tol, budget)
    answer = second if second.bound < answer.bound else answer
    return _bracket(dynamics, policy, answer, tol, budget)


def _bracket(dynamics: Dynamics, policy: Array, best: Answer, tol: float, budget: Budget) -> Answer:
    """Better the `best` answer where policies can linger among states of all but equal value.

    `_certify` charges each step of the slowest such policy. Instead, bound the optimum from below
    by a policy that a small toll hurries, and from above by a model in which those states are one.
    """
    if best.bound <= max(tol, 1e-12 * abs(best.values).max()):
        return best
    reward, terminal = dynamics.model.reward, _terminal(dynamics)
    least = 0.0 if reward.min() >= dynamics.reward_error else -math.inf
    high, scale = np.where(terminal, 0.0, _max_total_reward(dynamics)), abs(reward).max()
    for gap in _GAPS:
        try:
            penalised = dynamics.with_rewards(reward - gap * scale / 10)
            policy = _policy_iteration(penalised, policy, 0.0, budget, exact=True).policy
            chain = dynamics.with_rows(policy[dynamics.live])
            evaluated = _solve_from(chain, chain.model.rows[:-1], tol / 4, budget)
        except (NoFiniteValueError, FloatingPointError):
            break
        low = np.where(terminal, 0.0, np.maximum(_limit(evaluated, -1), least))
        scale = max(abs(evaluated.values).max(), reward.max())
        if known := evaluated.bound < scale:
            high = np.minimum(
                high, _upper_bound(dynamics, evaluated.values, gap * scale, tol, budget)
            )
        if np.isfinite(high).all() and np.isfinite(low).all():
            values = np.where(high - low <= tol, evaluated.values.clip(low, high), (low + high) / 2)
            bound = np.maximum(high - values, values - low).max() * (1 + 2 * EPS)
            if bound < best.bound:
                slow = evaluated.bound > bound / 4
                best = Answer(values, values, policy, bound, _TOO_LONG if slow else _SLOW_POLICIES)
        if best.bound <= tol or not known or evaluated.bound > best.bound:
            break  # a smaller toll only makes the policy slower
    return best


def _max_total_reward(dynamics: Dynamics) -> float:
    """The most that a row earns per chance that it ends the episode. No policy earns more."""
    reward = dynamics.model.reward + dynamics.reward_error
    chance = row_values(dynamics.with_rewards(0 * reward), _terminal(dynamics).astype(float), 1.0)
    with np.errstate(divide="ignore", over="ignore"):
        return (reward[reward > 0] / chance[reward > 0]).max(initial=0) * (1 + 2 * dynamics.unit)


def _upper_bound(
    dynamics: Dynamics, values: Array, gap: float, tol: float, budget: Budget
) -> Array:
    """What no policy can exceed, from the model in which states of like `values` are one."""
    merged, roots = merge_similar(dynamics, values, gap)
    policy = merged.model.rows[:-1].copy()
    graph.route_to(merged.model, _terminal(merged), policy)
    with suppress(NoFiniteValueError, FloatingPointError):  # merging can close a gaining cycle
        return _limit(_solve_from(merged, policy, tol / 4, budget), 1)[roots]
    return np.full(len(roots), math.inf)


def _limit(answer: Answer, sign: int) -> Array:
    """The least or the greatest that the true values can be."""
    return np.nextafter(answer.values + sign * answer.bound, sign * math.inf)


def _solve_from(dynamics: Dynamics, policy: Array, tol: float, budget: Budget) -> Answer:
    run = _policy_iteration(dynamics, policy, 0.0, budget)
    answer = _certify(run, 0.0, budget)
    if answer.bound <= tol:
        return answer
    # As for γ < 1, what error rounding hides is the value of a model with small numbers.
    rewards, slack = advantages(dynamics, run.values, 1.0)
    try:
        rest = _policy_iteration(dynamics.with_rewards(rewards), run.policy, 0.0, budget)
    except NoFiniteValueError:
        return answer
    error, values = _certify(rest, slack, budget), run.values + rest.values
    bound = error.bound + EPS * abs(values).max()
    return (
        error._replace(values=values, q_basis=values, bound=bound)
        if bound < answer.bound
        else answer
    )


def _policy_iteration(
    dynamics: Dynamics, policy: Array, goal: float, budget: Budget, exact: bool = False
) -> Iteration:
    """Policy iteration from a policy that ends, until no value changes by more than `goal`."""
    run, stall = Iteration(dynamics, 1.0), StallDetector()
    method, run.policy[:] = AdaptiveMethod(run), policy
    if exact:  # rough values can lead to a policy too slow to evaluate
        method.evaluate_exactly()
    method.step(Sweep(0.0, 0.0, 0.0, dynamics.n_states), goal)
    while True:
        before = run.policy.copy()
        sweep = run.sweep()
        budget.spend(sweep.half_span)
        repaired = sweep.switches > 0 and _keep_proper(run, before, sweep.rounding)
        # Values that a cycle pumps up can rise for ever, which is no headway.
        stall.record(sweep.half_span, run.values, math.inf if repaired else sweep.rounding)
        if 2 * sweep.half_span <= max(goal, 2 * sweep.rounding) and not repaired:
            return run
        if stall.idle > method.patience():
            if not method.evaluate_exactly():
                return run
            stall = StallDetector()
        method.step(sweep, goal)


def _improper_states(dynamics: Dynamics, policy: Array) -> Array:
    """The states from which a policy never ends."""
    chain = select_rows(dynamics.model, policy[dynamics.live])
    return graph.distances(chain, _terminal(dynamics))[:-1] < 0


def _keep_proper(run: Iteration, before: Array, rounding: float) -> bool:
    """Take back the switches that keep a policy from ending, and say whether there were any.

    If the new policy's cycle gains, it is no artefact of rough values, and the model has none.
    """
    improper = _improper_states(run.dynamics, run.policy)
    if not improper.any():
        return False
    model, states = run.dynamics.model, np.flatnonzero(improper)
    if (model.reward[run.policy[states]] > 0).any():
        classes = graph.closed_classes(select_rows(model, run.policy[states]))[states]
        states, classes = states[classes >= 0], classes[classes >= 0]
        reward, change = model.reward[run.policy[states]], (run.improved - run.values)[states]

        def anywhere(flags: Array) -> Array:
            return np.isin(classes, classes[flags])

        # A cycle's gain is a mean of its rewards, and also a mean of its values' changes.
        rises = ~anywhere(change < -2 * rounding) & anywhere(reward > 1e9 * rounding)
        rises &= anywhere(change > 4 * rounding)
        for state in states[(rises | ~anywhere(reward < 0)) & (reward > 0)]:
            raise NoFiniteValueError(int(state), _POSITIVE_CYCLE)
    run.policy[improper] = before[improper]
    return True


def _certify(run: Iteration, slack: Array | float, budget: Budget) -> Answer:
    """Bound the error of converged values, for rewards that may be too high by `slack`.

    Solve the model whose rewards are the advantages plus a small bonus. Call the result w. If it is
    within half the bonus of a fixed point, then backups strictly lower values + w, so no policy
    earns more; and the policy's own backups raise values − w, so it earns at least that.
    """
    upper, width = advantages(run.dynamics, run.values, 1.0)
    taken = run.policy[run.dynamics.live]
    needed = np.maximum(2.1 * (width + slack - 2 * upper)[taken], width[taken])
    bonus = max(needed.mean(), 2 * upper.max(), math.sqrt(sys.float_info.min))
    # Only the rows that need more get more, or one steep step would be charged to every step.
    rewards = upper + bonus
    rewards[taken] = upper[taken] + np.maximum(needed, bonus)
    answer = Answer(run.values, run.values, run.policy, math.inf)
    try:
        steps = _policy_iteration(run.dynamics.with_rewards(rewards), run.policy, bonus / 4, budget)
    except NoFiniteValueError as error:
        cycle = f"a cycle through state {error.state} has rewards that cancel, to within rounding"
        return answer._replace(
            reason=cycle if run.dynamics.model.reward.max() > 0 else _SLOW_POLICIES
        )
    sweep = steps.sweep()
    proven = sweep.high + sweep.rounding <= bonus / 2
    bound = float(steps.values.max()) if proven else math.inf
    return answer._replace(bound=bound, reason=_TOO_LONG)


def _run_method(
    method: ValueIterationMethod, proper: Array, optimum: Answer, tol: float, budget: Budget
) -> Answer:
    """A residual says nothing at γ = 1, so a named method is judged against the known optimum."""
    run, stall, restarts = method.run, StallDetector(), [optimum.policy, proper] * method.solves
    while True:
        sweep = run.sweep()
        distance = abs(run.improved - optimum.values).max() * (1 + EPS)
        last = budget.spend(distance)
        stall.record(distance, run.values, sweep.rounding)
        near = distance <= max(tol - optimum.bound, tol / 4)
        finished = near or sweep.half_span == 0 or stall.idle > method.patience()
        if finished and restarts and not near:
            # Rounding hides how to improve a policy that takes aeons to end. Start afresh.
            run.policy[:], run.values[:], stall, finished = (
                restarts.pop(),
                0.0,
                StallDetector(),
                False,
            )
            sweep = Sweep(0.0, 0.0, 0.0, run.dynamics.n_states)
        if method.solves or (last and not near):
            proper = np.where(_improper_states(run.dynamics, run.policy), proper, run.policy)
            run.policy[:] = proper
        if finished or last:
            reason = optimum.reason if near or optimum.bound > distance else _STALLED
            reason = reason if finished else f"max_iterations is {budget.limit}"
            policy = optimum.policy if finished else proper
            return Answer(run.improved, run.values, policy, distance + optimum.bound, reason)
        method.step(sweep, 0.0)


def _exit_on_ties(dynamics: Dynamics, answer: Answer, stays: Array) -> Answer:
    """Where staying for ever is no better than a way out, take the way out."""
    live, first = dynamics.live, dynamics.model.rows
    staying = live & stays.take(answer.policy, mode="clip") & (np.diff(first) > 1)
    if not staying.any():
        return answer
    q = np.where(stays, -np.inf, row_values(dynamics, answer.q_basis, 1.0))
    owner = np.repeat(np.arange(dynamics.n_states), np.diff(first))
    error = answer.bound if math.isfinite(answer.bound) else 0.0
    ties = np.flatnonzero(staying[owner] & (q >= -error))
    ties = ties[np.argsort(q[ties])]
    policy = answer.policy.copy()
    policy[owner[ties]] = ties  # the best of a state's is written last
    return answer._replace(
        policy=np.where(_improper_states(dynamics, policy), answer.policy, policy)
    )
