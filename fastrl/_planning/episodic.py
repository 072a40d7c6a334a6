"""The total reward criterion, γ = 1.

A small Bellman residual bounds nothing here, because it recurs at every step of an episode whose
length is unknown. So the solver works in these stages:

1. Merge the zero-reward end components (`Quotient`).
2. Run policy iteration from a proper policy, which is one that terminates from every state.
3. Bound the error by solving a second model for the residual's expected total (`_certify`).
4. If that bound is too large, solve a small model exactly (`rational`), and bracket the optimum of
   a large one between two easier problems (`_bracket`).
"""

import math
import sys
from contextlib import suppress
from dataclasses import replace

import numpy as np

from .._mdp.backups import Backups
from .._mdp.dynamics import EPS, Dynamics, select_rows
from ..kernels.compiler.jit import Array
from ..kernels.dp.model import Model
from . import average, discounted, graph, rational
from .end_components import Quotient, merge_similar
from .iteration import ROUNDING, Answer, Budget, Iteration, NoFiniteValueError, Sweep
from .methods import AdaptiveMethod

_NEARLY_ONE = 1 - 1e-8
_LONG_EPISODE = 1e5  # A first solve aims at a residual that can recur for this many steps.
_REWARD_SHARE = 1e-8  # It also aims at this share of the rewards, which suits longer episodes.
_GAPS = 1e-5, 1e-8, 1e-10, 1e-12, 1e-14
_LEAST_BONUS, _WORTH_A_SOLVE = math.sqrt(sys.float_info.min), 30  # See `_certify`.

_ADVICE = "; raise tol, or use gamma < 1"
_TOO_LONG = "float64 rounding errors add up over episodes this long" + _ADVICE
_DELAYS = "float64 rounding errors add up while a policy delays the end at almost no cost" + _ADVICE
_CANCELS = "a cycle through state {} has rewards that cancel; use gamma < 1"
_POSITIVE_CYCLE = "it lies on a cycle that gains reward for ever"


def solve(dynamics: Dynamics, tol: float, budget: Budget) -> Answer:
    """The optimum. Its policy earns at least the values minus the bound.

    Staying in an end component for ever is charged a tiny fee, once, so that an exit of equal value
    is preferred. A rule for ties could not tell such an exit from one whose tiny loss recurs.
    """
    quotient = Quotient(dynamics)
    merged, fee = replace(quotient.dynamics, terminates=True), 0.0
    if quotient.stays.any():
        reward = merged.model.reward
        fee = min(16 * merged.unit * (abs(reward).max() or 1.0), tol / 8)
        merged = replace(merged, model=merged.model._replace(reward=reward - fee * quotient.stays))
    answer = _optimum(merged, proper_policy(merged), tol - fee, budget)
    values = answer.values.copy()
    if fee:
        staying = merged.live & quotient.stays.take(answer.policy, mode="clip")
        values[:-1][staying] = 0.0
    values, policy = quotient.expand(values), quotient.expand_policy(answer.policy)
    return Answer(values, values, policy, answer.bound + fee, answer.reason)


def proper_policy(dynamics: Dynamics) -> Array:
    """The shortest paths to termination, in a model whose end components are merged."""
    policy = dynamics.model.rows[:-1].copy()
    for state in np.flatnonzero(~graph.route_to(dynamics.model, _terminal(dynamics), policy)):
        raise NoFiniteValueError(int(state), "no episode from it ends, and its rewards never stop")
    return policy


def _terminal(dynamics: Dynamics) -> Array:
    """(S + 1,) flags for the terminal states and for termination."""
    return np.append(~dynamics.live, True)


def _optimum(dynamics: Dynamics, proper: Array, tol: float, budget: Budget) -> Answer:
    """Solve from the policy `proper`, with fallbacks for where rounding spoils the bound.

    Rounding in large values can hide a cycle's positive gain, so an infinite bound leads to a
    search among the cycles alone. It can also hide every improvement of a first policy whose
    episodes are extremely long, so the last resort starts again from the optimum at γ just below 1.
    """
    answer = _solve_from(dynamics, proper, tol, budget)
    if answer.bound <= max(tol, 1e-12 * abs(answer.values).max()):
        return answer
    is_futile = dynamics.reward_error > tol  # A wide bracket's centre would spoil good values.
    if rational.is_affordable(dynamics) and not is_futile:
        return _exactly(dynamics, answer)
    if answer.bound == math.inf and (state := average.find_positive_cycle(dynamics)) is not None:
        raise NoFiniteValueError(state, _POSITIVE_CYCLE)
    if is_futile and answer.bound < math.inf:
        return answer
    rough = 1e-3 * abs(dynamics.model.reward).max()
    accurate, has_choice = answer.bound <= rough, np.diff(dynamics.model.rows).max() > 1
    if not has_choice:
        return answer if accurate else _within_totals(dynamics, answer, tol)
    answer = _bracket(dynamics, answer.policy if accurate else proper, answer, tol, budget)
    if accurate or answer.bound <= tol:
        return answer
    policy = discounted.solve(dynamics, _NEARLY_ONE, rough, None, AdaptiveMethod, budget).policy
    policy = made_proper(dynamics, policy, proper)
    second = _solve_from(dynamics, policy, tol, budget)
    answer = second if second.bound < answer.bound else answer
    return _bracket(dynamics, policy, answer, tol, budget)


def _exactly(dynamics: Dynamics, rounded: Answer) -> Answer:
    """The better of `rounded` and the answer of exact arithmetic."""
    try:
        low, policy = rational.optimum(dynamics, rounded.policy, -1)
    except rational.PositiveCycleError as error:
        raise NoFiniteValueError(error.args[0], _POSITIVE_CYCLE) from None
    try:
        high = rational.optimum(dynamics, policy, 1)[0]
    except rational.PositiveCycleError as error:
        return Answer(low, low, policy, math.inf, _CANCELS.format(error.args[0]))
    values = low + (high - low) / 2
    bound = (high - low).max() / 2 + 2 * EPS * max(abs(low).max(), abs(high).max())
    return rounded if rounded.bound < bound else Answer(values, values, policy, bound, ROUNDING)


def _bracket(dynamics: Dynamics, policy: Array, best: Answer, tol: float, budget: Budget) -> Answer:
    """Try to tighten `best` where a policy can wander for very long among states of similar value.

    `_certify` adds a rounding error for each step of the slowest such policy. Instead, take as the
    lower bound the value of a policy that is optimal under a small penalty per step, and so ends
    soon. Take as the upper bound the optimum of a model that merges states of similar value.

    Each of `_GAPS`, relative to the size of the values, is tried as the difference that counts as
    similar. The penalty is a tenth of it.
    """
    if best.bound <= max(tol, 1e-12 * abs(best.values).max()):
        return best
    reward, terminal = dynamics.model.reward, _terminal(dynamics)
    least, scale = -_max_total(dynamics, -reward), abs(reward).max()
    high = np.where(terminal, 0.0, _max_total(dynamics, reward))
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
        if known := evaluated.bound < min(scale, best.bound / 2):
            upper = _upper_bound(dynamics, evaluated.values, gap * scale, tol, budget)
            high = np.minimum(high, upper)
        values, bound = _between(low, high, evaluated.values, tol)
        if bound < best.bound:
            slow = evaluated.bound > bound / 4
            best = Answer(values, values, policy, bound, _TOO_LONG if slow else _DELAYS)
        if best.bound <= tol or not known or evaluated.bound > best.bound:
            break  # A smaller penalty only lengthens the episodes.
    return best


def _within_totals(dynamics: Dynamics, answer: Answer, tol: float) -> Answer:
    """Try to tighten the `answer` of a model that offers no choice by `_max_total` alone."""
    reward, terminal = dynamics.model.reward, _terminal(dynamics)
    low = np.where(terminal, 0.0, np.maximum(_limit(answer, -1), -_max_total(dynamics, -reward)))
    high = np.where(terminal, 0.0, _max_total(dynamics, reward))
    values, bound = _between(low, high, answer.values, tol)
    tighter = Answer(values, values, answer.policy, bound, _TOO_LONG)
    return tighter if bound < answer.bound else answer


def _between(low: Array, high: Array, guess: Array, tol: float) -> tuple[Array, float]:
    """Values between two limits, which stay at `guess` where those are close, and their bound."""
    if not (np.isfinite(high).all() and np.isfinite(low).all()):
        return guess, math.inf
    values = np.where(high - low <= tol, guess.clip(low, high), (low + high) / 2)
    return values, np.maximum(high - values, values - low).max() * (1 + 2 * EPS)


def _max_total(dynamics: Dynamics, reward: Array) -> float:
    """A bound on any policy's total `reward`: the largest ratio of a row's to its chance to end."""
    reward = reward + dynamics.reward_error
    chance = dynamics.with_rewards(0 * reward).row_values(_terminal(dynamics).astype(float), 1.0)
    with np.errstate(divide="ignore", over="ignore"):
        return (reward[reward > 0] / chance[reward > 0]).max(initial=0) * (1 + 2 * dynamics.unit)


def _upper_bound(
    dynamics: Dynamics, values: Array, gap: float, tol: float, budget: Budget
) -> Array:
    """Upper bounds on the optimum, from the model that merges states of similar `values`."""
    merged, roots = merge_similar(dynamics, values, gap)
    policy = merged.model.rows[:-1].copy()
    graph.route_to(merged.model, _terminal(merged), policy)
    with suppress(NoFiniteValueError, FloatingPointError):  # Merging can make a positive cycle.
        return _limit(_solve_from(merged, policy, tol / 4, budget), 1)[roots]
    return np.full(len(roots), math.inf)


def _limit(answer: Answer, sign: int) -> Array:
    """The least (`sign` −1) or the greatest (+1) that the true values can be."""
    return np.nextafter(answer.values + sign * answer.bound, sign * math.inf)


def _solve_from(dynamics: Dynamics, policy: Array, tol: float, budget: Budget) -> Answer:
    """Policy iteration from a proper `policy`, with a bound on its error.

    If the bound is above `tol`, one step of iterative refinement follows, as in `discounted.solve`.
    It comes at once if the rounding in the values, recurring at every step, would exceed `tol`.
    """
    scale = float(abs(dynamics.model.reward).max())
    run = _policy_iteration(
        dynamics, policy, min(tol / _LONG_EPISODE, _REWARD_SHARE * scale), budget
    )
    if dynamics.reward_error > tol:
        return _certify(run, 0.0, budget)
    largest = float(abs(run.values).max())
    is_hopeless = largest > 0 and EPS * largest * (largest / scale) > tol
    answer = None if is_hopeless else _certify(run, 0.0, budget)
    if answer and answer.bound <= tol:
        return answer
    rewards, slack = dynamics.advantages(run.values, 1.0)
    try:
        rest = _policy_iteration(dynamics.with_rewards(rewards), run, 0.0, budget)
    except NoFiniteValueError:
        return answer or _certify(run, 0.0, budget)
    error, values = _certify(rest, slack, budget, tol), run.values + rest.values
    bound = error.bound + EPS * abs(values).max()
    refined = Answer(values, values, error.policy, bound, error.reason)
    if not answer and bound < math.inf:
        return refined
    answer = answer or _certify(run, 0.0, budget)
    return refined if bound < answer.bound else answer


def _policy_iteration(
    dynamics: Backups, start: Array | Iteration, goal: float, budget: Budget, exact: bool = False
) -> Iteration:
    """Improve a proper policy until no value changes by more than `goal`, or progress stalls.

    `start` is that policy, or a run on the same rows, which hands on its policy and linear solver.
    `exact` evaluates each policy exactly from the start, because approximate values can lead to a
    policy whose episodes are too long to evaluate.
    """
    run, best_reward, margin = Iteration(dynamics, 1.0), dynamics.reward.max(), 0.0
    method = AdaptiveMethod(run)
    if isinstance(start, Iteration):
        run.evaluator.solver, start = start.evaluator.solver, start.policy
    run.policy[:] = start
    if exact:
        method.evaluate_exactly()
    method.step(Sweep(0.0, 0.0, 0.0, dynamics.n_states), goal)
    while True:
        before = run.policy.copy()
        sweep = run.sweep()
        budget.spend(sweep.half_span)
        # A cycle's gain is a mean of its rewards, and also of its changes. These may exclude one.
        may_cycle = sweep.switches > 0 and sweep.low - 2 * (margin + sweep.rounding) <= best_reward
        margin = sweep.rounding
        repaired = may_cycle and _keep_proper(run, before, sweep.rounding)
        if 2 * sweep.half_span <= max(goal, 2 * sweep.rounding) and not repaired:
            return run
        # A cycle can raise the values for ever, so after a repair a rise is not progress.
        if method.has_stalled(sweep.half_span, math.inf if repaired else sweep.rounding):
            return run
        method.step(sweep, goal)


def _improper_states(dynamics: Dynamics, policy: Array) -> Array:
    """Flags for the states from which a policy never terminates."""
    model = dynamics.model
    start, stop, reward = (x.take(policy, mode="clip") for x in model[1:4])
    chain = Model(np.arange(len(model.rows), dtype=np.uint32), start, stop, reward, *model[4:])
    return graph.distances(chain, _terminal(dynamics))[:-1] < 0


def made_proper(dynamics: Dynamics, policy: Array, proper: Array) -> Array:
    """`policy`, with the rows of `proper` in the states from which it never terminates."""
    return np.where(_improper_states(dynamics, policy), proper, policy)


def _keep_proper(run: Iteration, before: Array, rounding: float) -> bool:
    """Undo the switches that made the policy improper, and return whether there were any.

    Such a switch is usually an artefact of approximate values. But if it closes a cycle with
    positive gain, raise NoFiniteValueError. A recurrent class's gain is a weighted mean of its
    rewards, and also of its changes in the last sweep, so either can prove that it is positive.
    """
    improper = _improper_states(run.dynamics.stored(), run.policy)
    if not improper.any():
        return False
    model, states = run.dynamics.stored().model, np.flatnonzero(improper)
    rounding += run.dynamics.reward_error
    if (model.reward[run.policy[states]] > 0).any():
        classes = graph.closed_classes(select_rows(model, run.policy[states]))[states]
        states, classes = states[classes >= 0], classes[classes >= 0]
        reward, change = model.reward[run.policy[states]], (run.improved - run.values)[states]

        def any_in_class(flags: Array) -> Array:
            return np.isin(classes, classes[flags])

        rises = ~any_in_class(change < -2 * rounding) & any_in_class(reward > 1e9 * rounding)
        rises &= any_in_class(change > 4 * rounding)
        for state in states[(rises | ~any_in_class(reward < 0)) & (reward > 0)]:
            raise NoFiniteValueError(int(state), _POSITIVE_CYCLE)
    run.policy[improper] = before[improper]
    return True


def _certify(run: Iteration, slack: Array | float, budget: Budget, tol: float = math.inf) -> Answer:
    """Bound the error of converged values v, for rewards that may be too high by `slack`.

    Solve the model whose rewards are the advantages plus a small bonus, and call its values w. If
    w is within half the bonus of a fixed point, then every backup strictly lowers v + w, so no
    policy earns more. The policy's own backups raise v − w, so it earns at least that.

    A row of the policy whose advantage is very uncertain gets a larger bonus of its own. Giving
    that to all rows would multiply it by the length of an episode. Such rows also raise the mean,
    which is the first bonus. So if that misses `tol`, a typical row's need is tried, and failing
    that the least bonus that rounding in w allows.
    """
    upper, width = run.dynamics.advantages(run.values, 1.0)
    taken = run.policy[run.dynamics.live]
    needed = np.maximum(2.1 * (width + slack - 2 * upper)[taken], width[taken])

    def prove(bonus: float) -> tuple[Answer, float]:
        """The answer, and the rounding error in a backup of w."""
        rewards = upper + bonus
        rewards[taken] = upper[taken] + np.maximum(needed, bonus)
        answer = Answer(run.values, run.values, run.policy, math.inf)
        try:
            steps = _policy_iteration(run.dynamics.with_rewards(rewards), run, bonus / 4, budget)
        except NoFiniteValueError as error:
            cycle = _CANCELS.format(error.state)
            return answer._replace(reason=cycle if run.dynamics.reward.max() > 0 else _DELAYS), 0.0
        sweep = steps.sweep()
        proven = sweep.high + sweep.rounding <= bonus / 2
        bound = float(steps.values.max()) if proven else math.inf
        return answer._replace(bound=bound, reason=_TOO_LONG), sweep.rounding

    answer = prove(first := max(needed.mean(), 2 * upper.max(), _LEAST_BONUS))[0]
    if not tol < answer.bound < math.inf:
        return answer
    bonus = max(np.median(needed), _LEAST_BONUS)
    for _ in range(2):
        if bonus > first / _WORTH_A_SOLVE:
            break
        tighter, rounding = prove(bonus)
        if tighter.bound < answer.bound:
            return tighter
        if not bonus < (bonus := 8 * rounding):
            break
    return answer
