"""How the time to plan on grids and queues grows with ten times the states.

The rates are states solved per second, so a ratio of 0.67 means fifteen times the time. The names
give the iterations, since policy iteration needs more rounds on some larger models.
"""

from functools import partial

import numpy as np
import pytest

import fastrl

from . import lattices
from .harness import Contender, Target

TOL, STATES = 1e-3, 100_000
MODELS = {
    "walk": lattices.random_walk,
    "grid": lattices.windy_grid,
    "queues": lattices.shared_server,
}


def contender(name, solver, make, dimensions, n_states, gamma):
    P, R, _ = make((round(n_states ** (1 / dimensions)),) * dimensions, gamma)
    mdp = fastrl.MDP(P, R, terminal=np.arange(len(R)) < (gamma == 1))
    if gamma is None:
        run = partial(fastrl.relative_value_iteration, mdp, tol=TOL / 10)
    else:
        run = partial(solver, mdp, gamma=gamma, tol=TOL)
    solution = run()
    assert solution.converged
    return Contender(f"{name} in {solution.iterations} iterations", run, len(R), lambda: 0)


def race_sizes(race, workload, ratio, solver, make, dimensions, n_states, gamma):
    large = contender(f"{n_states:,}", solver, make, dimensions, n_states, gamma)
    small = contender("a tenth", solver, make, dimensions, n_states // 10, gamma)
    race(f"M+ {workload}, {large.name}", large, Target([small], ratio), rounds=3)


@pytest.mark.parametrize("gamma", [0.99, 0.999999, 1, None])
@pytest.mark.parametrize("dimensions", [1, 2, 3])
@pytest.mark.parametrize("name", MODELS)
def test_scaling(race, quick, name, dimensions, gamma):
    workload = f"{name} in {dimensions}D, " + (f"γ={gamma}" if gamma else "average")
    size = 300 if quick else STATES
    race_sizes(race, workload, 0.67, fastrl.solve, MODELS[name], dimensions, size, gamma)


def test_rounds_of_the_textbook_method(race, quick):
    """Exact policy iteration needs more rounds on longer queues too."""
    workload, size = "policy_iteration, queues in 2D, γ=0.999999", 300 if quick else STATES
    race_sizes(race, workload, None, fastrl.policy_iteration, MODELS["queues"], 2, size, 0.999999)
