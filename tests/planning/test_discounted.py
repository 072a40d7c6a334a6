import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.linalg import spsolve

import fastrl
from bench import models as structures
from bench.lattices import shuffled

from .. import reference
from ..models import generators, models
from .helpers import NAMED, SOLVERS, deterministic, from_problem, solved

gammas = st.sampled_from([0.0, 0.5, 0.9, 0.99, 0.999])
tolerances = st.sampled_from([1e-1, 1e-6, 1e-10, 1e-20])


def check_against_exact_arithmetic(model, solution, gamma, v0=None):
    P, R = model.exact()
    truth = reference.optimal_values(P, R, model.valid, gamma)
    assert reference.distance(solution.v, truth) <= solution.error_bound
    policy = reference.exact(np.eye(R.shape[1])[solution.policy])
    assert (truth - reference.policy_values(P, R, policy, gamma)).max() <= solution.policy_bound
    assert (np.isneginf(solution.q) == ~model.valid).all()
    states = np.arange(len(P))
    rounding = 1e-13 * sum(abs(x).max() for x in (solution.v, model.R, v0) if x is not None)
    np.testing.assert_allclose(solution.q[states, solution.policy], solution.v, atol=rounding)
    np.testing.assert_allclose(solution.q.max(axis=1), solution.v, atol=rounding)


@settings(max_examples=400)
@given(models(), gammas | st.sampled_from([0.9999, 1 - 1e-9]), tolerances)
def test_solve_proves_its_error(model, gamma, tol):
    solution = solved(fastrl.solve, model.mdp(), gamma=gamma, tol=tol)
    check_against_exact_arithmetic(model, solution, gamma)
    assert solution.converged or tol < 1e-12 * abs(model.R).max() / (1 - gamma)


@pytest.mark.parametrize("solver", NAMED)
@settings(max_examples=150)
@given(models(), gammas, tolerances, st.none() | st.integers(1, 5), st.none() | generators)
def test_each_method_proves_its_error_also_when_stopped(solver, model, gamma, tol, most, rng):
    v0 = None if rng is None else rng.normal(size=len(model.P)) * 100
    solution = solved(solver, model.mdp(), gamma=gamma, tol=tol, v0=v0, max_iterations=most)
    check_against_exact_arithmetic(model, solution, gamma, v0)
    assert solution.iterations <= (most or np.inf)
    assert solution.converged or most or tol < 1e-12 * (1 + abs(model.R).max()) / (1 - gamma)


@given(models(), gammas, tolerances, generators, st.booleans())
def test_a_policys_values(model, gamma, tol, rng, single):
    weights = (rng.random(model.valid.shape) + 0.01) * model.valid
    if single:
        weights = np.eye(weights.shape[1])[weights.argmax(axis=1)]
    weights /= weights.sum(axis=1, keepdims=True)
    policy = weights.argmax(axis=1) if single else weights
    solution = solved(fastrl.evaluate_policy, model.mdp(), policy, gamma=gamma, tol=tol)
    (P, R), weights = model.exact(), reference.exact(weights)
    truth = reference.policy_values(P, R, weights / weights.sum(axis=1, keepdims=True), gamma)
    assert reference.distance(solution.v, truth) <= solution.error_bound
    q = np.where(model.valid, (R + gamma * P.dot(truth)).astype(float), -np.inf)
    np.testing.assert_allclose(
        solution.q, q, atol=solution.error_bound + 1e-14 * abs(model.R).max()
    )


STRUCTURES = {
    "random": lambda gamma: structures.random_sparse(300, 4, 3, gamma),
    "long rows": lambda gamma: structures.random_sparse(200, 6, 30, gamma),
    "dense": lambda gamma: structures.random_dense(60, 5, gamma),
    "deterministic": lambda gamma: structures.random_sparse(500, 3, 1, gamma),
    "grid": lambda gamma: structures.slippery_grid(45, gamma),
    "grid with traps": lambda gamma: structures.slippery_grid(45, gamma, 1 / 3, 500, (0, 1)),
    "river": lambda gamma: structures.river(400, gamma),
    "queue": lambda gamma: structures.queue(400, gamma),
    "shuffled queue": lambda gamma: shuffled(structures.queue(400, gamma)),
    "inventory": lambda gamma: structures.inventory(60, gamma),
    "tandem": lambda gamma: structures.tandem_queues(50, gamma),
}


def check_against_a_direct_solve(problem, solution):
    P, R, gamma = problem
    P = sp.csr_array(P.reshape(R.size, -1))
    taken = np.arange(len(R)) * R.shape[1] + solution.policy
    v = spsolve((sp.eye_array(len(R)) - gamma * P[taken]).tocsc(), R.ravel()[taken])
    own_error = 1e-14 * abs(v).max() / (1 - gamma)
    assert abs(v - solution.v).max() <= 2 * solution.error_bound + own_error
    assert (R + gamma * (P @ v).reshape(R.shape) <= v[:, None] + 2e-6 + own_error).all()


@pytest.mark.parametrize("gamma", [0.9, 0.99, 0.9999])
@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("solver", [fastrl.solve, fastrl.policy_iteration])
def test_models_of_every_structure(solver, structure, gamma):
    problem = STRUCTURES[structure](gamma)
    check_against_a_direct_solve(problem, solver(from_problem(problem), gamma=gamma))


def test_large_values_are_still_proven_to_the_default_tolerance():
    solution = fastrl.solve(from_problem(structures.queue(20_000, 0.9999)), gamma=0.9999)
    assert solution.v.min() < -1e6
    assert solution.error_bound <= 1e-6


@pytest.mark.parametrize("solver", SOLVERS)
def test_tied_actions_do_not_cycle(solver):
    problem = structures.slippery_grid(12, costs=(1, 1))
    solution = solver(from_problem(problem), gamma=problem.gamma, tol=1e-9)
    check_against_a_direct_solve(problem, solution)


@pytest.fixture
def loop():
    return deterministic([[1], [0]], [1, 0])


def test_there_is_no_hidden_cap(loop):
    solution = fastrl.value_iteration(loop, gamma=0.999)
    assert solution.converged
    assert solution.iterations > 10_000


def test_a_capped_run_returns_the_textbook_iterate_and_says_so(loop):
    with pytest.warns(fastrl.ConvergenceWarning, match="max_iterations is 3") as caught:
        solution = fastrl.value_iteration(loop, gamma=0.5, max_iterations=3)
    assert caught[0].filename == __file__
    assert (solution.v.tolist(), solution.iterations) == ([1.25, 0.5], 3)
    assert repr(solution).startswith("Solution(2 states, not converged after 3 iterations")


def test_a_solution_is_its_owners(loop):
    solution = pickle.loads(pickle.dumps(fastrl.solve(loop, gamma=0.5)))
    solution.v[:] = 0
    np.testing.assert_allclose(solution.q, [[4 / 3], [2 / 3]], atol=1e-6)


def test_a_huge_penalty_that_is_never_paid_costs_no_precision():
    mdp = fastrl.MDP([[[1], [1]]], [[1, -1e15]])
    assert fastrl.solve(mdp, gamma=0.99, tol=1e-9).v[0] == pytest.approx(100, abs=1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
def test_overflow(solver):
    with pytest.raises(FloatingPointError):
        solver(deterministic([[0], [1]], [1e308, -1e308]), gamma=0.9)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"mdp": "Taxi-v4"}, TypeError, "from_gymnasium"),
        ({"gamma": 1.5}, ValueError, "gamma is 1.5"),
        ({"gamma": -0.1}, ValueError, "gamma is -0.1"),
        ({"tol": 0}, ValueError, "tol is 0"),
        ({"v0": [0]}, ValueError, r"v0 has shape \(1,\)"),
        ({"v0": [0, np.nan]}, ValueError, r"v0\[1\] is nan"),
        ({"max_iterations": 0}, ValueError, "max_iterations is 0"),
        ({"sweeps": -1}, ValueError, "sweeps is -1"),
    ],
)
def test_bad_input(loop, change, error, message):
    with pytest.raises(error, match=message):
        fastrl.modified_policy_iteration(**{"mdp": loop, "gamma": 0.9} | change)
