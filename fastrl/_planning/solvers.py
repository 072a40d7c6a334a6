"""The public solvers. Each returns values with a guaranteed bound on their error."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import numpy as np

from .._mdp import evidence
from .._mdp.mdp import MDP
from .._mdp.naming import named
from .._utils import checks as check
from .._utils.habits import advising
from ..kernels.compiler.jit import Array
from . import methods, optimum
from .iteration import Answer, Budget, Iteration, NoFiniteValueError
from .operators import PolicyLike, ValuesLike, action_values, checked_mdp, padded_values
from .solution import AverageRewardSolution, ConvergenceWarning, FiniteHorizonQ, Solution
from .support import support_of


@advising
def solve(mdp: MDP, *, gamma: float, tol: float = 1e-6, progress: bool | None = None) -> Solution:
    """Find the optimal values and policy, by the method that suits the model.

    The values solve v[s] = max_a (r(s, a) + γ·Σ p(s′ | s, a)·v[s′]).

    Parameters
    ----------
    mdp : MDP
        The model.
    gamma : float
        The discount, from 0 to 1. At 1 the values are expected total rewards.
    tol : float, default 1e-6
        The largest error allowed in any value.
    progress : bool, optional
        Whether to show a progress bar. By default, a long solve shows one on a terminal.

    Returns
    -------
    Solution
        The (S,) values `v` and `policy`, the (S, A) action values `q`, `error_bound` and
        `policy_bound`.

    Raises
    ------
    NoFiniteValueError
        If `gamma` is 1 and some state's total reward is infinite or undefined.
    FloatingPointError
        If the values overflow float64.

    Warns
    -----
    ConvergenceWarning
        If the solver stops with `error_bound` above `tol`.

    Examples
    --------
    >>> mdp = fastrl.MDP([np.eye(2)] * 2, [[1, 0], [0, 2]])  # action a leads to state a
    >>> solution = fastrl.solve(mdp, gamma=0.9)
    >>> solution.v.round(3), solution.policy
    (array([18., 20.]), array([1, 1]))
    """
    return _optimise(mdp, None, gamma, tol, None, None, progress)


@advising
def value_iteration(
    mdp: MDP,
    *,
    gamma: float,
    tol: float = 1e-6,
    v0: ValuesLike | None = None,
    max_iterations: int | None = None,
    progress: bool | None = None,
) -> Solution:
    """Find the optimal values and policy by value iteration.

    Each iteration sets v[s] ← max_a (r(s, a) + γ·Σ p(s′ | s, a)·v[s′]). At γ = 1 this first runs
    `solve`, to know how far each iterate is from the optimum.

    Parameters
    ----------
    mdp : MDP
        The model.
    gamma : float
        The discount, from 0 to 1. At 1 the values are expected total rewards.
    tol : float, default 1e-6
        The largest error allowed in any value.
    v0 : array_like, dict or callable, optional
        The (S,) values to start from. By default, zeros.
    max_iterations : int, optional
        A limit on the number of greedy sweeps. By default there is none.
    progress : bool, optional
        Whether to show a progress bar. By default, a long solve shows one on a terminal.

    Returns
    -------
    Solution
        The (S,) values `v` and `policy`, the (S, A) action values `q`, `error_bound` and
        `policy_bound`.

    Raises
    ------
    NoFiniteValueError
        If `gamma` is 1 and some state's total reward is infinite or undefined.
    FloatingPointError
        If the values overflow float64.

    Warns
    -----
    ConvergenceWarning
        If the solver stops with `error_bound` above `tol`.

    Examples
    --------
    >>> mdp = fastrl.MDP([np.eye(2)] * 2, [[1, 0], [0, 2]])  # action a leads to state a
    >>> solution = fastrl.value_iteration(mdp, gamma=0.9)
    >>> solution.v.round(3), solution.policy
    (array([18., 20.]), array([1, 1]))
    """
    return _optimise(mdp, methods.ValueIterationMethod, gamma, tol, v0, max_iterations, progress)


@advising
def policy_iteration(
    mdp: MDP,
    *,
    gamma: float,
    tol: float = 1e-6,
    v0: ValuesLike | None = None,
    max_iterations: int | None = None,
    progress: bool | None = None,
) -> Solution:
    """Find the optimal values and policy by policy iteration.

    Each iteration takes the policy π that is greedy on v, and solves v = r_π + γ·P_π·v. At γ = 1
    this first runs `solve`, to know how far each iterate is from the optimum.

    Parameters
    ----------
    mdp : MDP
        The model.
    gamma : float
        The discount, from 0 to 1. At 1 the values are expected total rewards.
    tol : float, default 1e-6
        The largest error allowed in any value.
    v0 : array_like, dict or callable, optional
        The (S,) values on which the first policy is greedy. By default, zeros.
    max_iterations : int, optional
        A limit on the number of greedy sweeps. By default there is none.
    progress : bool, optional
        Whether to show a progress bar. By default, a long solve shows one on a terminal.

    Returns
    -------
    Solution
        The (S,) values `v` and `policy`, the (S, A) action values `q`, `error_bound` and
        `policy_bound`.

    Raises
    ------
    NoFiniteValueError
        If `gamma` is 1 and some state's total reward is infinite or undefined.
    FloatingPointError
        If the values overflow float64.

    Warns
    -----
    ConvergenceWarning
        If the solver stops with `error_bound` above `tol`.

    Examples
    --------
    >>> mdp = fastrl.MDP([np.eye(2)] * 2, [[1, 0], [0, 2]])  # action a leads to state a
    >>> solution = fastrl.policy_iteration(mdp, gamma=0.9)
    >>> solution.v.round(3), solution.policy
    (array([18., 20.]), array([1, 1]))
    """
    return _optimise(mdp, methods.PolicyIterationMethod, gamma, tol, v0, max_iterations, progress)


@advising
def modified_policy_iteration(
    mdp: MDP,
    *,
    gamma: float,
    tol: float = 1e-6,
    sweeps: int = 20,
    v0: ValuesLike | None = None,
    max_iterations: int | None = None,
    progress: bool | None = None,
) -> Solution:
    """Find the optimal values and policy by modified policy iteration.

    Each iteration is one sweep of value iteration, and then several of v ← r_π + γ·P_π·v for its
    greedy policy π. At γ = 1 this first runs `solve`, to know how far each iterate is from the
    optimum.

    Parameters
    ----------
    mdp : MDP
        The model.
    gamma : float
        The discount, from 0 to 1. At 1 the values are expected total rewards.
    tol : float, default 1e-6
        The largest error allowed in any value.
    sweeps : int, default 20
        The number of evaluation sweeps per iteration. With 0, this is value iteration.
    v0 : array_like, dict or callable, optional
        The (S,) values to start from. By default, zeros.
    max_iterations : int, optional
        A limit on the number of greedy sweeps. By default there is none.
    progress : bool, optional
        Whether to show a progress bar. By default, a long solve shows one on a terminal.

    Returns
    -------
    Solution
        The (S,) values `v` and `policy`, the (S, A) action values `q`, `error_bound` and
        `policy_bound`.

    Raises
    ------
    NoFiniteValueError
        If `gamma` is 1 and some state's total reward is infinite or undefined.
    FloatingPointError
        If the values overflow float64.

    Warns
    -----
    ConvergenceWarning
        If the solver stops with `error_bound` above `tol`.

    Examples
    --------
    >>> mdp = fastrl.MDP([np.eye(2)] * 2, [[1, 0], [0, 2]])  # action a leads to state a
    >>> solution = fastrl.modified_policy_iteration(mdp, gamma=0.9, sweeps=5)
    >>> solution.v.round(3), solution.policy
    (array([18., 20.]), array([1, 1]))
    """
    method = partial(methods.ModifiedPolicyIterationMethod, sweeps=check.count("sweeps", sweeps))
    return _optimise(mdp, method, gamma, tol, v0, max_iterations, progress)


@advising
def evaluate_policy(
    mdp: MDP, policy: PolicyLike, *, gamma: float, tol: float = 1e-6, progress: bool | None = None
) -> Solution:
    """Find the values v = r_π + γ·P_π·v of a policy π.

    Parameters
    ----------
    mdp : MDP
        The model.
    policy : array_like, dict, callable or Solution
        (S,) actions or (S, A) probabilities, by number. A dict or a function goes by label, and
        gives each state an action, ``{action: probability}`` or (A,) probabilities.
    gamma : float
        The discount, from 0 to 1. At 1 the values are expected total rewards.
    tol : float, default 1e-6
        The largest error allowed in any value.
    progress : bool, optional
        Whether to show a progress bar. By default, a long solve shows one on a terminal.

    Returns
    -------
    Solution
        The policy's (S,) values `v` and (S, A) action values `q`, `error_bound` and
        `policy_bound`.

    Raises
    ------
    NoFiniteValueError
        If `gamma` is 1 and some state's total reward is infinite or undefined.
    FloatingPointError
        If the values overflow float64.

    Warns
    -----
    ConvergenceWarning
        If the solver stops with `error_bound` above `tol`.

    Examples
    --------
    >>> mdp = fastrl.MDP([np.eye(2)] * 2, [[1, 0], [0, 2]])  # action a leads to state a
    >>> fastrl.evaluate_policy(mdp, [0, 0], gamma=0.9).v.round(3)
    array([10.,  9.])
    """
    gamma, tol = check.fraction("gamma", gamma), check.positive("tol", tol)
    fitted = evidence.fitted_on(policy)
    policy = checked_mdp(mdp)._read_policy(policy).copy()
    with _solving(mdp, None, progress) as budget:
        answer = optimum.solve(mdp._following(policy), gamma, tol, budget)
    q = partial(action_values, mdp, answer.values, gamma)
    loss = partial(optimum.loss_of_policy, mdp._dynamics, gamma, answer.values, answer.bound)
    report = _report(mdp, answer, tol, budget, 4)[:-1]
    kept: dict[str, Any] = _of(mdp, gamma) | {"_episodes": fitted}
    return Solution(answer.values[:-1].copy(), policy, *report, loss, q, **kept)


@advising
def backward_induction(
    mdp: MDP,
    horizon: int,
    *,
    gamma: float,
    v_final: ValuesLike | None = None,
    progress: bool | None = None,
) -> Solution:
    """Find the optimal values and policy for each time step of a finite horizon.

    v[t, s] = max_a (r(s, a) + γ·Σ p(s′ | s, a)·v[t + 1, s′]).

    Parameters
    ----------
    mdp : MDP
        The model.
    horizon : int
        The number of decisions. (horizon + 1)·S may be at most 2³⁰.
    gamma : float
        The discount, from 0 to 1.
    v_final : array_like, dict or callable, optional
        The (S,) values after the last decision, or each state's by label. By default, zeros.
    progress : bool, optional
        Whether to show a progress bar. By default, a long solve shows one on a terminal.

    Returns
    -------
    Solution
        `v` is (horizon + 1, S), `policy` is (horizon, S) and `q` is (horizon, S, A). The first axis
        is time. `error_bound` covers rounding, the only source of error.

    Examples
    --------
    >>> mdp = fastrl.MDP([np.eye(2)] * 2, [[1, 0], [0, 2]])  # action a leads to state a
    >>> solution = fastrl.backward_induction(mdp, 3, gamma=1)
    >>> solution.v[0]
    array([4., 6.])
    >>> solution.policy[:, 0]  # state 0 is worth leaving only at the start
    array([1, 0, 0])
    """
    gamma, horizon = check.fraction("gamma", gamma), check.count("horizon", horizon)
    if (horizon + 1) * checked_mdp(mdp).n_states > check.MAX_PAIRS:
        raise ValueError(f"horizon is {horizon:,}; v can have at most {check.MAX_PAIRS:,} entries")
    values = np.zeros((horizon + 1, mdp.n_states + 1))
    rows = np.empty((horizon, mdp.n_states), np.uint32)
    if v_final is not None:
        values[-1] = padded_values(mdp, "v_final", v_final)
    run, error, bound = Iteration(mdp._dynamics, gamma, values[-1], horizon > 2), 0.0, 0.0
    with _solving(mdp, None, progress) as budget:
        for time in reversed(range(horizon)):
            run.values, run.improved = values[time + 1], values[time]
            error = gamma * error + run.sweep().rounding + mdp._dynamics.reward_error
            rows[time], bound = run.policy, max(bound, error)
            budget.spend(bound)
    v, errors = values[:, :-1], np.array(budget.errors)
    q, kept = FiniteHorizonQ(mdp, gamma, v), _of(mdp, gamma, by_time=True)
    return Solution(v, mdp._actions(rows), bound, horizon, True, errors, 2 * bound, q, **kept)


@advising
def relative_value_iteration(
    mdp: MDP,
    *,
    policy: PolicyLike | None = None,
    tol: float = 1e-6,
    v0: ValuesLike | None = None,
    max_iterations: int | None = None,
    progress: bool | None = None,
) -> AverageRewardSolution:
    """Find the best average reward per step, called the gain, and a policy that earns it.

    The gain and the bias v solve gain + v[s] = max_a (r(s, a) + Σ p(s′ | s, a)·v[s′]), with
    v = 0 in the first state that is not terminal, unless episodes can end. The model may be
    periodic. Terminal states that nothing enters do not count.

    Parameters
    ----------
    mdp : MDP
        The model.
    policy : array_like, dict, callable or Solution, optional
        A policy as for `evaluate_policy`. Its own gain and bias are then found, and not the best.
    tol : float, default 1e-6
        The largest error allowed in the gain.
    v0 : array_like, dict or callable, optional
        The (S,) bias to start from. By default, zeros.
    max_iterations : int, optional
        A limit on the number of greedy sweeps. By default there is none.
    progress : bool, optional
        Whether to show a progress bar. By default, a long solve shows one on a terminal.

    Returns
    -------
    AverageRewardSolution
        The `gain`, the (S,) bias `v` and `policy`, `error_bound` and
        `policy_bound`.

    Warns
    -----
    ConvergenceWarning
        If the solver stops with `error_bound` above `tol`. If that is because the gain differs
        between states, the warning names two of them.

    Examples
    --------
    >>> mdp = fastrl.MDP([np.eye(2)] * 2, [[1, 0], [0, 2]])  # action a leads to state a
    >>> solution = fastrl.relative_value_iteration(mdp)
    >>> print(round(solution.gain, 3), solution.v.round(3))
    2.0 [0. 2.]
    >>> round(fastrl.relative_value_iteration(mdp, policy=[0, 0]).gain, 3)
    1.0
    """
    tol, start, fitted = check.positive("tol", tol), _start(mdp, v0), evidence.fitted_on(policy)
    given = None if policy is None else mdp._read_policy(policy).copy()
    dynamics, kept = mdp._dynamics if given is None else mdp._following(given), _of(mdp, 1.0)
    with _solving(mdp, max_iterations, progress) as budget:
        answer, gain = optimum.solve_average(dynamics, tol, start, budget)
    if given is not None:
        answer = answer._replace(reason=answer.reason.replace("use solve", "use evaluate_policy"))
    v, report = answer.values[:-1].copy(), _report(mdp, answer, tol, budget, 4)

    def q() -> Array:
        return action_values(mdp, answer.values, 1.0) - gain * ~mdp.terminal[:, None]

    if given is None:
        return AverageRewardSolution(v, mdp._actions(answer.policy), *report, q, gain, **kept)
    loss = partial(optimum.loss_of_gain, mdp._dynamics, answer.values, gain - answer.bound)
    kept["_episodes"] = fitted
    return AverageRewardSolution(v, given, *report[:-1], loss, q, gain, **kept)


@contextmanager
def _solving(mdp: MDP, max_iterations: int | None, progress: bool | None) -> Iterator[Budget]:
    """Count a solver's iterations, and give its error the label of the state that it names."""
    with closing(Budget(max_iterations, progress)) as budget:
        try:
            yield budget
        except NoFiniteValueError as error:
            error.state = mdp.states[error.state]
            error.args = error.state, error.reason
            raise


def _of(mdp: MDP, gamma: float, *, by_time: bool = False) -> dict[str, Any]:
    """What a `Solution` keeps of its model."""
    terminal = mdp.terminal if mdp.terminal.any() else None
    kept: dict[str, Any] = {"_labels": (mdp.states, mdp.actions), "_terminal": terminal}
    if mdp._evidence:
        kept["_support"] = partial(support_of, mdp, mdp._evidence.counts, gamma, by_time)
        kept["_episodes"] = mdp._evidence.episodes
    return kept


def _start(mdp: MDP, v0: ValuesLike | None) -> Array | None:
    """Check the model, and return `v0` as padded values."""
    checked_mdp(mdp)
    return None if v0 is None else padded_values(mdp, "v0", v0)


def _optimise(
    mdp: MDP,
    method: methods.MakeMethod | None,
    gamma: float,
    tol: float,
    v0: ValuesLike | None,
    max_iterations: int | None,
    progress: bool | None,
) -> Solution:
    """The body of `solve`, for which `method` is None, and of the three named methods."""
    gamma, tol, start = check.fraction("gamma", gamma), check.positive("tol", tol), _start(mdp, v0)
    with _solving(mdp, max_iterations, progress) as budget:
        if method is None:
            answer = optimum.solve(mdp._dynamics, gamma, tol, budget)
        else:
            answer = optimum.run_method(mdp._dynamics, method, gamma, tol, start, budget)
    v, policy = answer.values[:-1].copy(), mdp._actions(answer.policy)
    q = partial(action_values, mdp, answer.q_basis, gamma)
    return Solution(v, policy, *_report(mdp, answer, tol, budget, 5), q, **_of(mdp, gamma))


def _report(
    mdp: MDP, answer: Answer, tol: float, budget: Budget, stacklevel: int
) -> tuple[float, int, bool, Array, float]:
    """Warn if `tol` was missed. Return the fields of a `Solution` from `error_bound` on."""
    bound = float(answer.bound)
    loss = 2 * bound if answer.policy_bound is None else float(answer.policy_bound)
    converged = bound <= tol and loss <= 2 * tol
    if not converged:
        reached = f"error_bound={bound:.3g}" if bound > tol else f"policy_bound={loss:.3g}"
        message = f"stopped at {reached}, short of tol={tol:.3g}: {answer.reason}"
        warnings.warn(named(message, mdp._labels), ConvergenceWarning, stacklevel)
    return bound, budget.used, converged, np.array(budget.errors), loss
