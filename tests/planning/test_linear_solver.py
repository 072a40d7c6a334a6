"""The linear solver of policy evaluation, against SciPy and exact arithmetic."""

import math
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.linalg import splu, spsolve

import fastrl
from bench import lattices
from fastrl._planning import factors, linear_solver, multigrid
from fastrl._planning.linear_solver import LinearSolver
from fastrl._planning.occupancy import part_of
from fastrl.kernels.dp.model import Model

from ..models import generators


def chain_of(P):
    """From (S, S + 1) probabilities, whose last column is termination."""
    rows, first = np.arange(P.shape[0] + 1, dtype=np.uint32), P.indptr.astype(np.uint32)
    reward, successor = np.zeros(P.shape[0]), P.indices.astype(np.uint32)
    return Model(rows, first[:-1], first[1:], reward, P.data, successor)


def matrix(successors, rates):
    n, k = successors.shape
    rates = np.broadcast_to(rates, (n, k))
    weights = (rates / rates.sum(axis=1, keepdims=True)).ravel()
    return sp.csr_array((weights, successors.ravel(), np.arange(n + 1) * k), (n, n + 1))


def shuffled(P):
    order = np.random.default_rng(0).permutation(P.shape[0])
    return P[order][:, np.append(order, len(order))], order


def steps_on(*shape):
    """Each state's neighbours in a grid, whose first corner leads to termination."""
    successors = np.hstack(lattices.neighbours(shape)[1:])
    successors[0, 0] = len(successors)
    return successors


def wells(n):
    """A walk that is drawn into the nearest of many wells."""
    successors, (y, x) = steps_on(n, n), np.divmod(np.arange(n * n + 1), n)
    height = 4 * (np.sin(y / 3) + np.sin(x / 2))
    return matrix(successors, np.exp((height[:-1, None] - height[successors]) / 2))


def clusters(n, size=20):
    rng = np.random.default_rng(0)
    successors = np.arange(n)[:, None] // size * size + rng.integers(size, size=(n, 4))
    successors[:, 3] = rng.integers(n, size=n)
    return matrix(successors, [2, 1, 1, 1e-6])


def tree(n):
    states = np.arange(n)[:, None]
    children = np.where(2 * states + [1, 2] < n, 2 * states + [1, 2], states)
    return matrix(np.hstack([np.where(states, (states - 1) // 2, n), children]), [2, 1, 1])


def acyclic(n):
    rng = np.random.default_rng(0)
    return matrix(np.minimum(np.arange(n)[:, None] + rng.integers(1, 50, (n, 3)), n), 1.0)


def random_rates(n):
    return matrix(steps_on(n, n), np.exp(2 * np.random.default_rng(0).normal(size=(n * n, 4))))


CHAINS = {
    "path": lambda: (matrix(steps_on(3000), 1.0), 1),
    "strip": lambda: (matrix(steps_on(500, 6), 1.0), 1),
    "square": lambda: (matrix(steps_on(80, 80), 1.0), 1),
    "cube": lambda: (matrix(steps_on(14, 14, 14), 1.0), 1),
    "drift": lambda: (matrix(steps_on(80, 80), [1.1, 1.1, 1, 1]), 1),
    "rows": lambda: (matrix(steps_on(80, 80), [0.01, 1, 0.01, 1]), 1),
    "tree": lambda: (tree(3000), 1),
    "wells": lambda: (wells(80), 1 - 1e-7),
    "random rates": lambda: (random_rates(80), 1 - 1e-7),
    "clusters": lambda: (clusters(2000), 1 - 1e-7),
}


def solution(P, gamma, b, reduction=1e-10):
    x = b.copy()
    LinearSolver(chain_of(P), gamma).solve(x, reduction)
    return x


def check(P, gamma):
    n = P.shape[0]
    b = np.random.default_rng(0).uniform(-0.5, 1, n)
    expected = spsolve((sp.eye_array(n) - gamma * P[:, :n]).tocsc(), b)
    np.testing.assert_allclose(solution(P, gamma, b), expected, atol=1e-7 * abs(expected).max())


def spy(monkeypatch, owner, name):
    wrapper = mock.create_autospec(getattr(owner, name), side_effect=getattr(owner, name))
    monkeypatch.setattr(owner, name, wrapper)
    return wrapper


@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize("name", CHAINS)
def test_chains_that_mix_slowly(name, in_order, monkeypatch):
    builds, (P, gamma) = spy(monkeypatch, multigrid.Hierarchy, "_build"), CHAINS[name]()
    check(P if in_order else shuffled(P)[0], gamma)
    assert builds.call_count <= 1  # A second would mean that the iteration had failed.


@pytest.mark.parametrize("levels", ["none", "one", "renumbered", "dissected", "many"])
@given(st.integers(1, 40), st.booleans(), generators)
def test_any_number_of_levels(levels, n, dense, rng):
    """Rows may repeat a successor, list one with probability 0, or be empty."""
    P = matrix(rng.integers(n + 1, size=(n, 4)), rng.random((n, 4)) * [1, 1, 1, 0])
    chain, live = chain_of(P), rng.random(n) < 0.9
    if dense:
        P = matrix(np.tile(np.arange(n), (n, 1)), P.toarray()[:, :n] + np.eye(n))
        chain = chain_of(P)._replace(successor=None)
    chain, b = chain._replace(stop=np.where(live, chain.stop, chain.start)), rng.random(n) * live
    expected = np.linalg.solve(np.eye(n) - 0.99 * P.toarray()[:, :n] * live[:, None], b)
    with pytest.MonkeyPatch.context() as patch:
        if levels != "none":
            patch.setattr(linear_solver, "SMALL", 0)
            patch.setattr(linear_solver, "is_banded", lambda _: False)
        if levels not in ("none", "one"):
            patch.setattr(linear_solver._OneLevel, "solve", lambda *_: False)
        if levels in ("dissected", "many"):
            patch.setattr(factors, "SMALL", 2)
            patch.setattr(multigrid, "_EXACT_WORK", 1e-9)
        if levels == "many":
            patch.setattr(multigrid, "dissection_order", lambda *_: None)
        LinearSolver(chain, 0.99).solve(b, 1e-13)
    np.testing.assert_allclose(b, expected, atol=1e-9)


@pytest.mark.parametrize("n", [100, 400])
def test_episodes_of_1e30_steps_and_more_keep_every_digit(n):
    P, order = shuffled(matrix(steps_on(n), [1, 3]))
    descents = [Fraction(4)]  # the steps from a state to the one below, from the last state on
    for _ in range(n - 1):
        descents.append(4 + 3 * descents[-1])
    expected = np.cumsum(descents[::-1]).astype(float)[order]
    np.testing.assert_allclose(solution(P, 1, np.ones(n)), expected, rtol=1e-12)


@pytest.mark.parametrize("make", [lambda n: matrix(steps_on(n), 1.0), tree, acyclic])
def test_paths_trees_and_acyclic_chains_do_not_fill_in(make):
    P, hierarchy = shuffled(make(3000))[0], multigrid.Hierarchy(1.0)
    hierarchy.solve(chain_of(P), np.ones(3000), 0.1)
    assert len(hierarchy._top._entries.weight) <= P.nnz


@pytest.mark.parametrize("shape", [(60, 60), (240, 240), (16, 16, 16), (40, 40, 40)])
def test_the_number_of_steps_does_not_grow_with_a_grid(shape, monkeypatch):
    monkeypatch.setattr(multigrid, "dissection_order", lambda *_: None)
    steps, n = spy(monkeypatch, multigrid._Level, "_step"), math.prod(shape)
    P, x = shuffled(matrix(steps_on(*shape), 1.0))[0], np.ones(n)
    hierarchy = multigrid.Hierarchy(1.0)
    hierarchy.solve(chain_of(P), x, 1e-8)
    assert abs(1 + P[:, :n] @ x - x).max() < 1e-5
    assert 0 < sum(call.args[0] is hierarchy._top for call in steps.call_args_list) <= 25


@given(st.integers(1, 200), st.integers(1, 3), generators)
def test_a_dissection_orders_every_state_once(n, links, rng):
    """With few links, the chain falls into many parts."""
    chain = chain_of(matrix(rng.integers(n + 1, size=(n, links)), 1.0))
    assert sorted(factors.dissection_order(chain, math.inf)) == list(range(n))


@pytest.mark.parametrize("n", [30, 90])
def test_a_dissected_plane_takes_cubic_work_in_its_width(n):
    chain = chain_of(shuffled(matrix(steps_on(n, n), 1.0))[0])
    ordered = part_of(chain, factors.dissection_order(chain, 14 * n**3))
    assert factors.ExactFactors.within(math.inf, ordered, 1.0).work < 14 * n**3
    assert factors.dissection_order(chain, 5 * n**3) is None


def test_walks_that_go_round_in_circles_cost_one_failed_attempt(monkeypatch):
    attempts = spy(monkeypatch, multigrid._Level, "solve")
    check(lattices.whirl(120, 0.0).P @ sp.eye_array(120**2, 120**2 + 1), 1 - 1e-7)
    assert attempts.call_count <= 1


def test_a_cube_gets_the_steps_to_cross_it(monkeypatch):
    copies, x = spy(monkeypatch, multigrid.Hierarchy, "_copy"), np.ones(40**3)
    P = matrix(steps_on(40, 40, 40), 1.0)
    x = solution(P, 1, x, 1e-8)
    assert abs(1 + P[:, :-1] @ x - x).max() < 1e-5
    assert not copies.called


@pytest.mark.parametrize(("pull", "share"), [(0.3, 1e-11), (0.6, 1e-11), (0.8, 1e-5)])
def test_the_bound_holds_and_is_tight_in_a_whirl_that_is_seldom_left(pull, share):
    """Episodes last up to 2·10¹³ steps. The reference refines with exact residuals."""
    P, R, _ = lattices.whirl(30, pull)
    with pytest.warns(fastrl.ConvergenceWarning):
        result = fastrl.solve(fastrl.MDP(P, R, terminal=np.arange(900) == 0), gamma=1, tol=1e-9)
    system = (sp.eye_array(900) - P).tocsc()[1:, 1:]
    lu, exact = splu(system), np.vectorize(Fraction, [object])
    terms, values = system.tocoo(), exact(np.zeros(899))
    for _ in range(12):
        residual = exact(R[1:, 0])
        np.subtract.at(residual, terms.row, exact(terms.data) * values[terms.col])
        values += exact(correction := lu.solve(residual.astype(float)))
    assert abs(correction).max() < 1e-6 * result.error_bound
    assert abs(exact(result.v[1:]) - values).max() <= result.error_bound < share * -result.v.min()


def test_an_iteration_that_keeps_failing_ends_in_elimination(monkeypatch):
    monkeypatch.setattr(multigrid, "dissection_order", lambda *_: None)
    monkeypatch.setattr(multigrid._Level, "solve", lambda *_: False)
    check(*CHAINS["wells"]())


@pytest.mark.parametrize("shape", [(50,), (3000,), (80, 80)])
def test_a_singular_system_has_no_finite_solution(shape):
    P = shuffled(matrix(np.hstack(lattices.neighbours(shape)[1:]), 1.0))[0]
    assert not np.isfinite(solution(P, 1, np.ones(P.shape[0]))).any()


def test_elimination_that_pauses_for_ctrl_c_gives_the_same_bits(monkeypatch):
    P, b = matrix(steps_on(100, 6), 1.0), np.ones(600)
    expected, calls = solution(P, 1, b), spy(monkeypatch, factors.elimination, "eliminate")
    monkeypatch.setattr(factors, "_WORK_PER_CALL", 100)
    assert solution(P, 1, b).tobytes() == expected.tobytes()
    assert calls.call_count > 100


@pytest.mark.parametrize("changed", [0, 3, 3000])
@pytest.mark.parametrize("name", ["strip", "square"])
def test_a_solver_follows_a_change_of_policy(name, changed):
    P = shuffled(CHAINS[name]()[0])[0]
    n, chain = P.shape[0], chain_of(P)
    solver, x = LinearSolver(chain, 1.0), np.ones(n)
    solver.follow(chain, np.zeros(n))
    solver.solve(x.copy(), 1e-10)
    P.data[: 4 * changed] = np.tile([0.3, 0.2, 0.3, 0.2], changed)
    solver.follow(chain, np.arange(n) < changed)
    solver.solve(x, 1e-10)
    assert abs(1 + P[:, :n] @ x - x).max() < 1e-9 * x.max()


@pytest.mark.parametrize("shape", [(10_000,), (80, 80)])
def test_a_shuffled_walk_is_set_up_once_and_solved_in_a_few_iterations(shape, monkeypatch):
    builds = spy(monkeypatch, multigrid.Hierarchy, "eliminates_cheaply")
    P, R, _ = lattices.shuffled(lattices.random_walk(shape, 1))
    result = fastrl.solve(fastrl.MDP(P, R, terminal=np.arange(len(R)) == 0), gamma=1, tol=1e-3)
    assert (result.converged, builds.call_count) == (True, 1)
    assert result.iterations <= 8


def test_rough_values_do_not_keep_a_policy_oscillating():
    P, R, gamma = lattices.windy_grid((100, 100), 0.999999, prizes=2)
    result = fastrl.solve(fastrl.MDP(P, R), gamma=gamma, tol=1e-3)
    assert result.converged
    assert result.iterations <= 30  # A fixed accuracy takes 82.


def test_a_large_chain_with_a_slow_start_is_not_copied(monkeypatch):
    copies = spy(monkeypatch, multigrid.Hierarchy, "_copy")
    P, R, gamma = lattices.windy_grid((300, 300), 0.999999)
    assert fastrl.solve(fastrl.MDP(P, R), gamma=gamma, tol=1e-3).converged
    assert not copies.called


def test_the_way_to_the_best_trap_is_not_found_one_state_at_a_time(monkeypatch):
    solves = spy(monkeypatch, LinearSolver, "solve")
    P, R, _ = lattices.windy_grid((30_000,), None)
    result = fastrl.relative_value_iteration(fastrl.MDP(P, R))
    changes = (R + (P @ result.v).reshape(R.shape)).max(axis=1) - result.v
    assert abs(changes - result.gain).max() <= 1e-6
    assert solves.call_count <= 400


def test_a_tolerance_out_of_reach_does_not_solve_a_grid_twice():
    P, R, gamma = lattices.windy_grid((60, 60), 0.99)
    usual = fastrl.solve(fastrl.MDP(P, R), gamma=gamma)
    with pytest.warns(fastrl.ConvergenceWarning):
        hopeless = fastrl.solve(fastrl.MDP(P, R), gamma=gamma, tol=1e-18)
    assert hopeless.iterations < 2 * usual.iterations
    assert hopeless.v[0] == 0
    np.testing.assert_allclose(hopeless.v, usual.v, atol=1e-6)
