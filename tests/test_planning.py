import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastrl

from . import reference
from .models import generators, models

gammas = st.sampled_from([0.0, 0.5, 0.9, 0.99, 0.999])
tolerances = st.sampled_from([1e-1, 1e-6, 1e-10, 1e-20])


def solved(solver, *args, tol, **options):
    """A solution, which must have warned exactly if it fell short."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        solution = solver(*args, tol=tol, **options)
    assert solution.converged == (solution.error_bound <= tol)
    assert [w.category for w in caught] == [fastrl.ConvergenceWarning] * (not solution.converged)
    return solution


@settings(max_examples=300)
@given(models(), gammas, tolerances, st.none() | st.integers(1, 5), st.none() | generators)
def test_the_error_bound_holds_against_exact_arithmetic(model, gamma, tol, most, rng):
    v0 = None if rng is None else rng.normal(size=len(model.P)) * 100
    options = {"gamma": gamma, "tol": tol, "v0": v0, "max_iterations": most}
    solution = solved(fastrl.value_iteration, model.mdp(), **options)
    truth = reference.optimal_values(*model.exact(), model.valid, gamma)
    assert reference.distance(solution.v, truth) <= solution.error_bound
    assert solution.converged or most or tol < 1e-13 * (1 + abs(model.R).max()) / (1 - gamma) ** 2
    assert (np.isneginf(solution.q) == ~model.valid).all()


@given(models(), gammas, tolerances, generators, st.booleans())
def test_a_policys_error_bound_holds(model, gamma, tol, rng, deterministic):
    weights = (rng.random(model.valid.shape) + 0.01) * model.valid
    if deterministic:
        weights = np.eye(weights.shape[1])[weights.argmax(axis=1)]
    weights /= weights.sum(axis=1, keepdims=True)
    policy = weights.argmax(axis=1) if deterministic else weights
    solution = solved(fastrl.evaluate_policy, model.mdp(), policy, gamma=gamma, tol=tol)
    (P, R), weights = model.exact(), reference.exact(weights)
    truth = reference.policy_values(P, R, weights / weights.sum(axis=1, keepdims=True), gamma)
    assert reference.distance(solution.v, truth) <= solution.error_bound
    q = np.where(model.valid, (R + gamma * P.dot(truth)).astype(float), -np.inf)
    np.testing.assert_allclose(solution.q, q, atol=solution.error_bound + 1e-14 * abs(R).max())


@pytest.fixture
def loop():
    return fastrl.MDP([[[0, 1]], [[1, 0]]], [1, 0])


def test_a_capped_run_returns_the_textbook_iterate_and_says_so(loop):
    with pytest.warns(fastrl.ConvergenceWarning, match="max_iterations is 3") as caught:
        solution = fastrl.value_iteration(loop, gamma=0.5, max_iterations=3)
    assert caught[0].filename == __file__
    assert (solution.v.tolist(), solution.iterations) == ([1.25, 0.5], 3)


def test_a_huge_penalty_that_is_never_paid_costs_no_precision():
    mdp = fastrl.MDP([[[1], [1]]], [[1, -1e15]])
    assert fastrl.value_iteration(mdp, gamma=0.99, tol=1e-9).v[0] == pytest.approx(100, abs=1e-9)


def test_overflow():
    with pytest.raises(FloatingPointError):
        fastrl.value_iteration(fastrl.MDP([[[1]]], [1e308]), gamma=0.9)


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
    ],
)
def test_bad_input(loop, change, error, message):
    with pytest.raises(error, match=message):
        fastrl.value_iteration(**{"mdp": loop, "gamma": 0.9} | change)
