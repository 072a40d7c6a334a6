import warnings

import numpy as np

import fastrl

NAMED = [fastrl.value_iteration, fastrl.policy_iteration, fastrl.modified_policy_iteration]
SOLVERS = [fastrl.solve, *NAMED]


def solved(solver, *args, tol, **options):
    """A solution, which must have warned exactly if it fell short."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        solution = solver(*args, tol=tol, **options)
    optimal = solver is fastrl.evaluate_policy or solution.policy_bound <= 2 * tol
    assert solution.converged == (solution.error_bound <= tol and optimal)
    assert [w.category for w in caught] == [fastrl.ConvergenceWarning] * (not solution.converged)
    return solution


def from_problem(problem, **options):
    return fastrl.MDP(problem.P, problem.R, valid=np.isfinite(problem.R), **options)


def deterministic(successors, rewards, **options):
    return fastrl.MDP(np.eye(len(successors))[np.array(successors)], rewards, **options)
