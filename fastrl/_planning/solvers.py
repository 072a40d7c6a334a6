"""The solvers. Each returns values with a bound on their error that always holds."""

import warnings
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._mdp.dynamics import Dynamics
from .._mdp.mdp import MDP
from .._utils import checks as check
from .._utils.policy import read_policy
from ..kernels.compiler.jit import Array
from . import average, discounted, episodic
from .discounted import Answer, MakeMethod
from .iteration import Budget, Iteration
from .methods import (
    AdaptiveMethod,
    ModifiedPolicyIterationMethod,
    PolicyIterationMethod,
    ValueIterationMethod,
)
from .operators import action_values, checked_mdp, padded_values, rows_taken
from .solution import AverageRewardSolution, ConvergenceWarning, Solution


def solve(mdp: MDP, *, gamma: float, tol: float = 1e-6, progress: bool | None = None) -> Solution:
    """The optimal values to within `tol`, by whatever method suits the model.

    They solve v[s] = max_a (r(s, a) + γ·Σ p(s′ | s, a)·v[s′]). The solution's `v` and `policy` are
    (S,), and its `q` is (S, A).

    At γ = 1 the values are expected total rewards, and `NoFiniteValueError` names a state if there
    are none. `progress` turns the bar on or off; by default a long solve shows it on a terminal.
    """
    return _optimise(mdp, None, gamma, tol, None, None, progress)


def value_iteration(
    mdp: MDP,
    *,
    gamma: float,
    tol: float = 1e-6,
    v0: ArrayLike | None = None,
    max_iterations: int | None = None,
    progress: bool | None = None,
) -> Solution:
    """Repeat v[s] ← max_a (r(s, a) + γ·Σ p(s′ | s, a)·v[s′]), from the (S,) `v0` or from zeros."""
    return _optimise(mdp, ValueIterationMethod, gamma, tol, v0, max_iterations, progress)


def policy_iteration(
    mdp: MDP,
    *,
    gamma: float,
    tol: float = 1e-6,
    v0: ArrayLike | None = None,
    max_iterations: int | None = None,
    progress: bool | None = None,
) -> Solution:
    """Solve v = r_π + γ·P_π·v for the policy π that is greedy on v, and repeat.

    The first policy is greedy on the (S,) `v0`, or on zeros.
    """
    return _optimise(mdp, PolicyIterationMethod, gamma, tol, v0, max_iterations, progress)


def modified_policy_iteration(
    mdp: MDP,
    *,
    gamma: float,
    tol: float = 1e-6,
    sweeps: int = 20,
    v0: ArrayLike | None = None,
    max_iterations: int | None = None,
    progress: bool | None = None,
) -> Solution:
    """Follow each sweep of value iteration with `sweeps` of v ← r_π + γ·P_π·v, for its greedy π.

    It starts from the (S,) `v0`, or from zeros.
    """
    method = partial(ModifiedPolicyIterationMethod, sweeps=check.count("sweeps", sweeps))
    return _optimise(mdp, method, gamma, tol, v0, max_iterations, progress)


def evaluate_policy(
    mdp: MDP, policy: Any, *, gamma: float, tol: float = 1e-6, progress: bool | None = None
) -> Solution:
    """The values v = r_π + γ·P_π·v of a policy π, to within `tol`.

    `policy` is actions (S,), probabilities (S, A), or a function from a state to either.
    """
    gamma, tol = check.fraction("gamma", gamma), check.positive("tol", tol)
    policy = read_policy(policy, checked_mdp(mdp).valid.shape, mdp.valid, mdp.terminal).copy()
    dynamics, weights = rows_taken(mdp, policy)
    if len(weights) > np.count_nonzero(dynamics.live):
        dynamics = dynamics.mixed(weights)
    with closing(Budget(check.UNLIMITED, progress)) as budget:
        answer = _answer(dynamics, None, gamma, tol, None, budget)
    q = partial(action_values, mdp, answer.values, gamma)
    return Solution(answer.values[:-1].copy(), policy, *_report(answer, tol, budget, 3), q)


def backward_induction(
    mdp: MDP,
    horizon: int,
    *,
    gamma: float,
    v_final: ArrayLike | None = None,
    progress: bool | None = None,
) -> Solution:
    """The optimum over `horizon` steps, after which states are worth `v_final` or nothing.

    v[t, s] = max_a (r(s, a) + γ·Σ p(s′ | s, a)·v[t + 1, s′]), and `v_final` is (S,).
    Row t of `v`, (horizon + 1, S), and of `policy`, (horizon, S), is for time t.
    """
    gamma, horizon = check.fraction("gamma", gamma), check.count("horizon", horizon)
    if (horizon + 1) * checked_mdp(mdp).n_states > check.MAX_PAIRS:
        raise ValueError(f"horizon is {horizon:,}; times the states it exceeds {check.MAX_PAIRS:,}")
    values = np.zeros((horizon + 1, mdp.n_states + 1))
    rows = np.empty((horizon, mdp.n_states), np.uint32)
    if v_final is not None:
        values[-1] = padded_values(mdp, "v_final", v_final)
    run, error, bound = Iteration(mdp._dynamics, gamma, values[-1], horizon > 2), 0.0, 0.0
    with closing(Budget(horizon, progress)) as budget:
        for time in reversed(range(horizon)):
            run.values, run.improved = values[time + 1], values[time]
            error = gamma * error + run.sweep().rounding
            rows[time], bound = run.policy, max(bound, error)
            budget.spend(bound)
    q = partial(_timed_action_values, mdp, values, gamma)
    return Solution(
        values[:, :-1], mdp._actions(rows), bound, horizon, True, np.array(budget.errors), q
    )


def relative_value_iteration(
    mdp: MDP,
    *,
    tol: float = 1e-6,
    v0: ArrayLike | None = None,
    max_iterations: int | None = None,
    progress: bool | None = None,
) -> AverageRewardSolution:
    """The best average reward per step, `gain`, to within `tol`, and the bias `v`.

    They solve gain + v[s] = max_a (r(s, a) + Σ p(s′ | s, a)·v[s′]), with v[0] = 0 unless episodes
    can end. If the gain differs between states, it stops and names two of them.
    """
    tol, start = check.positive("tol", tol), _start(mdp, v0)
    with closing(Budget(check.limit("max_iterations", max_iterations, 1), progress)) as budget:
        answer, gain = average.solve(mdp._dynamics, tol, start, budget)
    v, policy = answer.values[:-1].copy(), mdp._actions(answer.policy)
    q = partial(_relative_action_values, mdp, answer.values, gain)
    return AverageRewardSolution(v, policy, *_report(answer, tol, budget, 3), q, gain)


def _start(mdp: MDP, v0: ArrayLike | None) -> Array | None:
    checked_mdp(mdp)
    return None if v0 is None else padded_values(mdp, "v0", v0)


def _optimise(
    mdp: MDP,
    method: MakeMethod | None,
    gamma: float,
    tol: float,
    v0: ArrayLike | None,
    max_iterations: int | None,
    progress: bool | None,
) -> Solution:
    gamma, tol, start = check.fraction("gamma", gamma), check.positive("tol", tol), _start(mdp, v0)
    with closing(Budget(check.limit("max_iterations", max_iterations, 1), progress)) as budget:
        answer = _answer(mdp._dynamics, method, gamma, tol, start, budget)
    v, policy = answer.values[:-1].copy(), mdp._actions(answer.policy)
    q = partial(action_values, mdp, answer.q_basis, gamma)
    return Solution(v, policy, *_report(answer, tol, budget, 4), q)


def _answer(
    dynamics: Dynamics,
    method: MakeMethod | None,
    gamma: float,
    tol: float,
    start: Array | None,
    budget: Budget,
) -> Answer:
    if gamma == 1:
        return episodic.solve(dynamics, tol, start, method, budget)
    return discounted.solve(dynamics, gamma, tol, start, method or AdaptiveMethod, budget)


def _report(
    answer: Answer, tol: float, budget: Budget, stacklevel: int
) -> tuple[float, int, bool, Array]:
    bound = float(answer.bound)
    if bound > tol:
        message = f"stopped with error_bound {bound:.3g}, above tol {tol:.3g}: {answer.reason}"
        warnings.warn(message, ConvergenceWarning, stacklevel)
    return bound, budget.used, bound <= tol, np.array(budget.errors)


def _timed_action_values(mdp: MDP, values: Array, gamma: float) -> Array:
    q = np.empty((len(values) - 1, *mdp.valid.shape))
    for time, later in enumerate(values[1:]):
        q[time] = action_values(mdp, later, gamma)
    return q


def _relative_action_values(mdp: MDP, values: Array, gain: float) -> Array:
    return action_values(mdp, values, 1.0) - gain * ~mdp.terminal[:, None]
