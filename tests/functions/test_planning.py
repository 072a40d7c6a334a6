"""Each form of a function gives the values and the bounds of the same model as a matrix."""

import tracemalloc

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastrl
from bench import inventory
from examples import inventory as example

from .. import reference
from ..models import generators
from ..planning.helpers import SOLVERS, solved
from .tables import FORMS, N_STATES, tables

forms = pytest.mark.parametrize("form", FORMS)
gammas = st.sampled_from([0, 0.5, 0.9, 0.999])


def assert_close(ours, matrix, bound=1e-9):
    np.testing.assert_allclose(ours, matrix[:N_STATES], rtol=1e-12, atol=bound)


@forms
@settings(max_examples=60)
@given(tables(), gammas, st.sampled_from(SOLVERS), st.sampled_from([None, 1, 3]))
def test_both_bounds_hold(form, table, gamma, solver, limit):
    options = {} if solver is fastrl.solve else {"max_iterations": limit}
    solution = solved(solver, table.as_function(form), gamma=gamma, tol=1e-3, **options)
    P, R, valid = table.arrays()
    P, R = reference.exact_model(P, R, np.arange(len(P)) == N_STATES)
    best = reference.optimal_values(P, R, valid, gamma)[:N_STATES]
    policy = reference.exact(np.eye(valid.shape[1])[[*solution.policy, 0]])
    earned = reference.policy_values(P, R, policy, gamma)[:N_STATES]
    assert reference.distance(solution.v, best) <= solution.error_bound
    assert (best - earned).max() <= solution.policy_bound
    assert table.valid[np.arange(N_STATES), solution.policy].all()
    assert solution.converged or options.get("max_iterations")


@forms
@given(tables(), st.sampled_from([0.5, 1]), generators)
def test_the_operators_and_a_finite_horizon(form, table, gamma, rng):
    mdp, matrix, v = table.as_function(form), table.as_matrix(), rng.normal(size=N_STATES + 1)
    weights = rng.random(matrix.valid.shape) * matrix.valid
    weights, actions = weights / weights.sum(axis=1, keepdims=True), weights.argmax(axis=1)
    v, theirs = v[:N_STATES], v[: matrix.n_states]
    assert (mdp.valid == table.valid).all()
    q = fastrl.q_from_v(matrix, theirs, gamma=gamma)
    assert_close(fastrl.q_from_v(mdp, v, gamma=gamma), q)
    for policy in None, actions, weights:
        own = {"gamma": gamma, "policy": None if policy is None else policy[:N_STATES]}
        for ours, values in (v, theirs), (q[:N_STATES], q):
            expected = fastrl.bellman_backup(matrix, values, gamma=gamma, policy=policy)
            assert_close(fastrl.bellman_backup(mdp, ours, **own), expected)
    ours, expected = (fastrl.backward_induction(m, 6, gamma=gamma) for m in (mdp, matrix))
    assert_close(ours.v.T, expected.v.T)
    assert_close(ours.q[0], expected.q[0])
    assert (ours.policy == expected.policy[:, :N_STATES]).all()


@forms
@settings(max_examples=50)
@given(tables(), gammas, generators, st.booleans())
def test_a_policys_values(form, table, gamma, rng, at_random):
    matrix = table.as_matrix()
    weights = rng.random(matrix.valid.shape) * matrix.valid
    policy = weights / weights.sum(axis=1, keepdims=True) if at_random else weights.argmax(axis=1)
    ours = fastrl.evaluate_policy(table.as_function(form), policy[:N_STATES], gamma=gamma, tol=1e-3)
    expected = fastrl.evaluate_policy(matrix, policy, gamma=gamma, tol=1e-3)
    assert_close(ours.v, expected.v, ours.error_bound + expected.error_bound)
    best = fastrl.solve(matrix, gamma=gamma, tol=1e-3)
    assert (best.v - expected.v).max() <= ours.policy_bound + 2e-3


@forms
@settings(max_examples=50)
@given(tables())
def test_the_gain(form, table):
    ours = solved(fastrl.relative_value_iteration, table.as_function(form), tol=1e-4)
    expected = solved(fastrl.relative_value_iteration, table.as_matrix(), tol=1e-4)
    assert abs(ours.gain - expected.gain) <= ours.error_bound + expected.error_bound
    assert ours.converged == expected.converged


@forms
@settings(max_examples=20)
@given(tables(ending=[0.5], n_actions=[2]))
def test_total_rewards(form, table):
    table = table._replace(
        ends=table.ends | (table.probability == table.probability.max(2)[..., None])
    )
    mdp, expected = table.as_function(form), fastrl.solve(table.as_matrix(), gamma=1)
    assert_close(fastrl.evaluate_policy(mdp, expected.policy[:-1], gamma=1).v, expected.v, 4e-6)
    if form == "unstored":
        with pytest.raises(ValueError, match=r"not stored. Use gamma < 1 .* store=True"):
            fastrl.solve(mdp, gamma=1)
    else:
        assert_close(fastrl.solve(mdp, gamma=1).v, expected.v, 2e-6)


LENGTH = 300


@numba.njit
def queue(length, speed):
    """It mixes slowly, and with speed 2 it is periodic. Speed 3 never moves."""
    down = (0.5, 0.52, 0.55, 0.0)[speed]
    if speed == 3:
        yield 1.0, length, float(length % 2)
        return
    yield down, abs(length - 1), -length / 100 - speed
    yield 1 - down, length + 1 if length < LENGTH - 1 else length - 1, -length / 100 - speed


@pytest.mark.parametrize("chain_fits", [True, False])
def test_a_slowly_mixing_periodic_model_that_is_not_stored(monkeypatch, chain_fits):
    monkeypatch.setattr("fastrl._mdp.functions.unstored.Unstored.chain_fits", chain_fits)
    mdp, stored = (
        fastrl.MDP.from_function(queue, actions=range(3), shape=LENGTH, store=store)
        for store in (False, True)
    )
    ours, expected = (fastrl.relative_value_iteration(m) for m in (mdp, stored))
    assert ours.gain == pytest.approx(expected.gain, abs=2e-6)
    ours, expected = (fastrl.solve(m, gamma=0.999) for m in (mdp, stored))
    assert ours.v == pytest.approx(expected.v, abs=2e-6)


@pytest.mark.parametrize("chain_fits", [True, False])
def test_gains_that_differ_end_the_solve(monkeypatch, chain_fits):
    monkeypatch.setattr("fastrl._mdp.functions.unstored.Unstored.chain_fits", chain_fits)
    mdp = fastrl.MDP.from_function(queue, actions=[3], shape=LENGTH, store=False)
    with pytest.warns(fastrl.ConvergenceWarning, match="if the gain differs between states"):
        assert fastrl.relative_value_iteration(mdp).error_bound >= 0.5


@pytest.fixture(scope="module")
def shop():
    orders = list(np.ndindex(15, 7))
    return fastrl.MDP.from_function(example.outcomes, actions=orders, shape=(15, 15, 7, 7))


def test_the_inventory_earns_what_hendrix_and_others_found(shop):
    assert "not stored" in repr(shop)
    solution = fastrl.relative_value_iteration(shop, tol=1e-5)
    assert solution.gain == pytest.approx(4.5225, abs=1e-4)
    assert solution.iterations <= 5


@pytest.mark.long
def test_the_inventory_that_keeps_three_days():
    solution = fastrl.relative_value_iteration(inventory.builder(3, 20, 4)(), tol=inventory.TOL)
    assert solution.gain == pytest.approx(4.8293, abs=1e-4)


def test_partial_sweeps_save_full_ones_and_change_no_answer():
    options = {"actions": list(np.ndindex(9, 4)), "shape": (9, 9, 4, 4), "store": False}
    mdp = fastrl.MDP.from_function(example.outcomes, **options)
    ours, plain = (f(mdp, gamma=0.95) for f in (fastrl.solve, fastrl.modified_policy_iteration))
    assert ours.v == pytest.approx(plain.v, abs=ours.error_bound + plain.error_bound)
    assert ours.iterations <= 5 < plain.iterations


def test_threads_and_shortlists_change_no_bit():
    mdp = fastrl.MDP.from_function(
        example.outcomes, actions=list(np.ndindex(9, 4)), shape=(9, 9, 4, 4), store=False
    )
    v, before = np.zeros(mdp.n_states), fastrl.get_num_threads()
    try:
        fastrl.set_num_threads(1)
        for _ in range(40):  # A single backup keeps no shortlists.
            v = fastrl.bellman_backup(mdp, v, gamma=0.9)
        fastrl.set_num_threads(3)
        assert (fastrl.backward_induction(mdp, 40, gamma=0.9).v[0] == v).all()
    finally:
        fastrl.set_num_threads(before)


@numba.njit
def jump(state, length):
    yield 1.0, (state + length) % 2000, np.sin(state * length)


@pytest.mark.parametrize("actions", [range(3000), lambda state: range(state % 2, 3000)], ids=type)
def test_memory_does_not_grow_with_the_pairs(actions):
    def work():
        mdp = fastrl.MDP.from_function(jump, actions=actions, shape=2000, store=False)
        tracemalloc.reset_peak()  # Building has work space of a fixed size.
        solution = fastrl.solve(mdp, gamma=0.5, tol=0.1)
        fastrl.backward_induction(mdp, 1, gamma=1), fastrl.bellman_backup(mdp, solution.v, gamma=1)
        repr(mdp), fastrl.evaluate_policy(mdp, solution.policy, gamma=0.5).policy_bound

    work()
    tracemalloc.start()
    try:
        work()
        assert tracemalloc.get_traced_memory()[1] < 2000 * 3000 / 2
    finally:
        tracemalloc.stop()


def test_a_policy_must_be_valid():
    mdp = fastrl.MDP.from_function(
        jump, actions=lambda state: range(state % 2, 3000), shape=2000, store=False
    )
    with pytest.raises(ValueError, match=r"policy\[1\] is 0; expected a valid action"):
        fastrl.evaluate_policy(mdp, np.zeros(2000, int), gamma=0.5)
