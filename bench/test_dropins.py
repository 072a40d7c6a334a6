"""Build and solve through each drop-in, beside the same call of the library that it replaces."""

import importlib
from functools import partial

import numpy as np
import pytest

from . import models
from .harness import Contender, Target, rival

EPSILON = 1e-6


def problem(kind, size, quick):
    """The model and its name. `size` is the grid's side, or else the number of states."""
    if kind == "grid":
        size = 8 if quick else size
        return models.slippery_grid(size), f"{size}×{size} grid"
    size = 50 if quick else size
    if kind == "dense":
        return models.random_dense(size, 20), f"dense {size:,}×20"
    n_actions, successors = (8, 10) if kind == "wide" else (6, 3)
    return models.random_sparse(size, n_actions, successors), f"sparse {size:,}×{n_actions}"


def contenders(name, module, call):
    """`call` takes the library's module, and is the same for both sides."""
    package = module.split(".")[0]
    ours = f"fastrl.dropin.{package if package == 'quantecon' else module}"
    peer = rival(name, package, lambda: partial(call, importlib.import_module(module)))
    return Contender("fastrl", partial(call, importlib.import_module(ours))), Target([peer], 2)


# QuantEcon's policy iteration factorises a sparse matrix for each policy, which limits its sizes.
# Its value iteration needs a higher max_iter to agree; given one, the drop-in keeps to the method.
@pytest.mark.parametrize(
    ("kind", "size", "method", "max_iter", "rounds"),
    [
        ("wide", 100_000, "mpi", None, 7),
        ("grid", 300, "mpi", None, 3),
        ("narrow", 500, "mpi", None, 101),
        ("dense", 1000, "mpi", None, 9),
        ("wide", 2000, "pi", None, 3),
        ("grid", 100, "pi", None, 3),
        ("narrow", 500, "pi", None, 15),
        ("dense", 1000, "pi", None, 9),
        ("wide", 100_000, "mpi", 10_000, 7),
        ("grid", 300, "mpi", 10_000, 3),
        ("narrow", 500, "vi", 10_000, 15),
    ],
)
def test_quantecon(race, quick, kind, size, method, max_iter, rounds):
    model, name = problem(kind, size, quick)
    arguments = models.as_pairs(model)

    def call(library):
        return library.DiscreteDP(*arguments).solve(method, epsilon=EPSILON, max_iter=max_iter).v

    workload = f"P6 DiscreteDP {method}{' with max_iter' if max_iter else ''}, {name}"
    sides = contenders("QuantEcon", "quantecon.markov", call)
    race(workload, *sides, rounds=rounds, rtol=0, atol=EPSILON)


# pymdptoolbox makes each sparse matrix dense to check it, which limits its sizes.
@pytest.mark.filterwarnings("ignore:Comparing a sparse matrix with 0")
@pytest.mark.parametrize(
    ("kind", "size", "solver", "rounds"),
    [
        ("wide", 3000, "PolicyIterationModified", 3),
        ("grid", 50, "PolicyIterationModified", 3),
        ("narrow", 500, "PolicyIterationModified", 7),
        ("dense", 1000, "PolicyIterationModified", 7),
        ("wide", 2500, "PolicyIteration", 3),
        ("grid", 35, "PolicyIteration", 3),
        ("narrow", 500, "PolicyIteration", 7),
        ("dense", 1000, "PolicyIteration", 7),
        ("wide", 1500, "ValueIteration", 3),
        ("grid", 50, "ValueIteration", 3),
        ("narrow", 500, "ValueIteration", 3),
        ("dense", 1000, "ValueIteration", 5),
    ],
)
def test_mdptoolbox(race, quick, kind, size, solver, rounds):
    model, name = problem(kind, size, quick)
    matrices = models.as_action_matrices(model)
    options = {} if solver == "PolicyIteration" else {"epsilon": EPSILON}

    def call(library):
        solved = getattr(library, solver)(matrices, model.R, model.gamma, **options)
        solved.run()
        # The original's iterative solvers stop with all values off by nearly the same amount.
        return np.array(solved.V) - (solved.V[-1] if options else 0)

    sides = contenders("pymdptoolbox", "mdptoolbox.mdp", call)
    race(f"P6 {solver}, {name}", *sides, rounds=rounds, rtol=0, atol=2 * EPSILON)
