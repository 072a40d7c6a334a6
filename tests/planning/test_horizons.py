"""A finite horizon, and the average reward over an endless one."""

import copy
import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastrl
from bench import models as structures

from .. import reference
from ..models import generators, models
from .helpers import deterministic, from_problem, solved


@given(models(), st.integers(0, 6), st.sampled_from([0.0, 0.9, 1.0]), st.none() | generators)
def test_backward_induction(model, horizon, gamma, rng):
    (P, R), (S, A) = model.exact(), model.valid.shape
    final = None if rng is None else rng.normal(size=S)
    solution = fastrl.backward_induction(model.mdp(), horizon, gamma=gamma, v_final=final)
    assert (solution.policy.shape, solution.q.shape) == ((horizon, S), (horizon, S, A))
    v = reference.exact(np.zeros(S) if final is None else final * ~model.terminal)
    assert (solution.v[-1] == v).all()
    earned = v
    for t in reversed(range(horizon)):
        earned = (R + Fraction(gamma) * P.dot(earned))[np.arange(S), solution.policy[t]]
        q = np.where(model.valid, R + Fraction(gamma) * P.dot(v), -np.inf)
        v = q.max(axis=1)
        assert reference.distance(solution.v[t], v) <= solution.error_bound
        assert (v - earned).max() <= solution.policy_bound
        np.testing.assert_allclose(
            solution.q[t], q.astype(float), atol=1e-12 * (1 + abs(model.R).max())
        )
    assert solution.error_bound <= 1e-12 * (9 + abs(model.R).max())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_finite_horizon_solution_has_its_own_action_values(duplicate):
    P, R, gamma = problem = structures.random_dense(5, 3)
    solution = fastrl.backward_induction(from_problem(problem), 4, gamma=gamma)
    expected = [R + gamma * P @ later for later in solution.v[1:]]
    twin = duplicate(solution)
    solution.v[:] = 0
    np.testing.assert_allclose(twin.q, expected)
    twin.q[0] = 7  # once read, the array itself is copied
    assert duplicate(twin).q.tobytes() == twin.q.tobytes()


def test_a_pickle_holds_neither_the_model_nor_the_action_values_of_every_step():
    mdp = from_problem(structures.random_dense(40, 10))
    assert len(pickle.dumps(fastrl.solve(mdp, gamma=0.5))) < len(pickle.dumps(mdp)) / 10
    solution = fastrl.backward_induction(mdp, 500, gamma=0.5)
    assert len(pickle.dumps(solution)) < solution.q.nbytes / 3


def test_frozen_lake_within_its_time_limit():
    """Gymnasium's registry gives 0.74 as the optimum."""
    lake = fastrl.MDP.from_gymnasium("FrozenLake-v1")
    assert fastrl.backward_induction(lake, lake.time_limit, gamma=1).v[0, 0].round(2) == 0.74


def test_a_horizon_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match="horizon is 1,000,000,000,000"):
        fastrl.backward_induction(deterministic([[0]], [1]), 10**12, gamma=1)


@settings(max_examples=200)
@given(models(most_states=4), st.sampled_from([1e-2, 1e-8]), st.none() | st.integers(1, 3))
def test_the_gain_is_the_limit_of_discounted_values(model, tol, most):
    model = model._replace(R=model.R / (abs(model.R).max() or 1))
    solution = solved(fastrl.relative_value_iteration, model.mdp(), tol=tol, max_iterations=most)
    gamma = 1 - Fraction(1, 10**40)
    gains = reference.optimal_values(*model.exact(), model.valid, gamma) * (1 - gamma)
    assert abs(gains - Fraction(solution.gain)).max() <= solution.error_bound + 1e-30
    policy = reference.exact(np.eye(model.valid.shape[1])[solution.policy])
    earned = reference.policy_values(*model.exact(), policy, gamma) * (1 - gamma)
    assert (gains - earned).max() <= solution.policy_bound + 1e-30
    assert solution.converged or most or np.ptp(gains) > 1e-30
    np.testing.assert_allclose(solution.q.max(axis=1), solution.v, atol=solution.error_bound + 1e-9)


def test_a_periodic_chain():
    solution = fastrl.relative_value_iteration(deterministic([[1], [2], [0]], [3, 0, 0]), tol=1e-9)
    assert solution.gain == pytest.approx(1, abs=1e-9)
    np.testing.assert_allclose(solution.v, [0, -2, -1], atol=1e-8)


def test_a_queue():
    problem = structures.queue(200, 1 - 1e-8)
    mdp = from_problem(problem)
    nearly = fastrl.solve(mdp, gamma=problem.gamma, tol=1).v[0] * (1 - problem.gamma)
    assert fastrl.relative_value_iteration(mdp).gain == pytest.approx(nearly, abs=1e-4)


def test_gains_that_differ_between_states_are_named():
    with pytest.warns(
        fastrl.ConvergenceWarning, match="3 or more at state 1 and 1 or less at state 0"
    ):
        solution = fastrl.relative_value_iteration(deterministic([[0], [1]], [1, 3]))
    assert (solution.gain, solution.error_bound) == pytest.approx((2, 1))


@pytest.mark.parametrize("layout", ["table", "dense", "shared"])
def test_terminal_states_that_nothing_enters_have_no_gain(layout):
    """A table whose states are numbered from 1 has such a state."""
    rng, (S, A) = np.random.default_rng(0), (120, 20) if layout == "shared" else (6, 3)
    P, R = rng.dirichlet(np.ones(S), (S, A)), rng.normal(size=(S, A))
    P = P[:1].repeat(S, axis=0) if layout == "shared" else P
    expected, used = fastrl.relative_value_iteration(fastrl.MDP(P, R)), 2 * np.arange(S) + 1
    if layout == "dense":
        wide, paid = np.zeros((2 * S, A, 2 * S)), R.repeat(2, axis=0)
        wide[1::2, :, 1::2] = P
        mdp = fastrl.MDP(wide, paid, terminal=np.arange(2 * S) % 2 == 0)
    else:
        s, a, after = np.indices(P.shape).reshape(3, -1)
        mdp = fastrl.MDP.from_outcomes(
            state=used[s], action=a, probability=P.ravel(), reward=R[s, a], next_state=used[after]
        )
    found = fastrl.relative_value_iteration(mdp)
    assert found.converged
    assert found.gain == pytest.approx(expected.gain, abs=2e-6)
    assert found.policy[used].tolist() == expected.policy.tolist()
    assert found.q[used] == pytest.approx(expected.q, abs=1e-4)
    assert not found.v[::2].any()


@pytest.mark.parametrize("soft", [False, True])
def test_the_gain_of_a_given_policy(soft, tmp_path):
    rng = np.random.default_rng(0)
    P, R = rng.dirichlet(np.ones(6), (6, 3)), rng.normal(size=(6, 3))
    states, actions = np.divmod(np.arange(18), 3)
    mdp = fastrl.MDP.from_pairs(states, actions, P.reshape(18, 6), R.ravel())
    policy = rng.dirichlet(np.ones(3), 6) if soft else rng.integers(3, size=6)
    table = policy if soft else np.eye(3)[policy]
    found, best = (fastrl.relative_value_iteration(mdp, policy=x) for x in (policy, None))
    gain = fastrl.stationary_distribution(mdp, policy) @ (table * R).sum(axis=1)
    assert found.gain == pytest.approx(gain, abs=1e-5)
    np.testing.assert_allclose((table * found.q).sum(axis=1), found.v, atol=1e-5)
    assert 0 < best.gain - found.gain <= found.policy_bound < 10
    assert fastrl.relative_value_iteration(mdp, policy=best).policy_bound < 1e-5
    found.save(tmp_path / "found")
    np.testing.assert_array_equal(fastrl.load(tmp_path / "found").policy, policy)
    with pytest.raises(fastrl.NoFiniteValueError, match="also takes policy="):
        fastrl.evaluate_policy(mdp, policy, gamma=1)


def test_a_policy_with_two_gains_has_no_single_one():
    mdp = fastrl.MDP([np.eye(2)] * 2, [[1, 0], [0, 2]])
    with pytest.warns(fastrl.ConvergenceWarning, match="no single gain fits; use evaluate_policy"):
        fastrl.relative_value_iteration(mdp, policy=[0, 1])
