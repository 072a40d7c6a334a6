"""Action elimination, which only large models get unless a test says so."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastrl
from bench import models as structures
from fastrl._planning.iteration import Iteration

from ..models import generators, models
from .helpers import SOLVERS, from_problem, solved
from .test_discounted import check_against_exact_arithmetic


def elimination(on):
    return patch("fastrl._planning.iteration.is_worthwhile", lambda dynamics: on)


def same_bits(solve):
    results = set()
    for on in True, False:
        with elimination(on):
            solution = solve()
        results.add((solution.v.tobytes(), solution.policy.tobytes()))
    return len(results) == 1


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "problem",
    [
        structures.random_sparse(9000, 5, 7, 0.9),  # enough blocks to read some of them whole
        structures.random_dense(60, 8),
        structures.inventory(50, 0.9),
        structures.slippery_grid(12, 0.9, costs=(1, 1)),
    ],
    ids=["sparse", "dense", "uneven", "ties"],
)
def test_elimination_changes_no_bit(problem, solver):
    mdp = from_problem(problem)
    assert same_bits(lambda: solver(mdp, gamma=problem.gamma))


def test_elimination_changes_no_bit_in_the_refinement():
    mdp = from_problem(structures.random_dense(60, 8))
    assert same_bits(lambda: fastrl.solve(mdp, gamma=0.9999, tol=1e-8))


@settings(max_examples=200)
@given(models(most_states=12), generators, st.sampled_from([1e-200, 1e-3, 1, 1e3, 1e307]))
def test_elimination_changes_no_bit_from_any_values(model, rng, size):
    mdp, final = model.mdp(), rng.uniform(-10, 10, len(model.P)) * size
    try:
        assert same_bits(lambda: fastrl.backward_induction(mdp, 6, gamma=0.9, v_final=final))
    except FloatingPointError:
        assert size == 1e307


@settings(max_examples=200)
@given(models(), st.sampled_from([0.9, 0.9999, 1 - 1e-9]), st.sampled_from([1e-10, 1e-20]))
def test_the_refinement_keeps_every_action_that_can_be_best(model, gamma, tol):
    with elimination(True):
        solution = solved(fastrl.solve, model.mdp(), gamma=gamma, tol=tol)
    check_against_exact_arithmetic(model, solution, gamma)


def test_nearly_even_rows_are_ruled_out_without_being_read():
    problem = structures.random_dense(200, 20)
    mdp = from_problem(problem)
    solution = fastrl.solve(mdp, gamma=problem.gamma)
    bounds = Iteration(mdp._dynamics, problem.gamma).bounds
    rows = bounds.can_reach(np.append(solution.v, 0), solution.v.repeat(20) - 1e-6)
    assert np.isin(np.arange(200) * 20 + solution.policy, rows).all()
    assert len(rows) < 3 * 200
