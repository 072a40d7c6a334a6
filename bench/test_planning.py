"""Planning beside QuantEcon, mdpsolver and pymdptoolbox, each with its best method."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp

import fastrl

from . import models
from .harness import Contender, Target, rival

TOL = 1e-6
FACTORISING = {"QuantEcon PI"}
SWEEPING = {"QuantEcon MPI", "QuantEcon MPI, k=200", "mdpsolver"}


def model(problem):
    return fastrl.MDP(problem.P, problem.R, valid=np.isfinite(problem.R))


def discrete_dp(problem):
    from quantecon.markov import DiscreteDP

    return DiscreteDP(*models.as_pairs(problem))


def quantecon(problem, method, **options):
    ddp = discrete_dp(problem)
    return lambda: ddp.solve(method, epsilon=2 * TOL, max_iter=10**6, **options).v


def mdpsolver(problem):
    import mdpsolver

    P, R, gamma = problem
    A, first = R.shape[1], P.indptr[1:-1]
    allowed = [np.flatnonzero(np.isfinite(row)) for row in R]

    def nested(by_row):
        return [[by_row[s * A + a].tolist() for a in row] for s, row in enumerate(allowed)]

    lists = nested(R.ravel()), nested(np.split(P.data, first)), nested(np.split(P.indices, first))
    loaded = []

    def load():  # a solved model would start from its own solution
        loaded[:] = [mdpsolver.model()]
        loaded[0].mdp(gamma, lists[0], tranMatProbs=lists[1], tranMatColumns=lists[2])

    def run():
        loaded[0].solve(tolerance=TOL)
        return loaded[0].getValueVector()

    run.setup = load
    return run


def pymdptoolbox(problem):
    from mdptoolbox.mdp import PolicyIteration

    matrices, solvers = models.as_action_matrices(problem), []

    def load():
        solvers[:] = [PolicyIteration(matrices, problem.R, problem.gamma)]

    def run():
        solvers[0].run()
        return solvers[0].V

    run.setup = load
    return run


def peers(problem, skipped):
    """`skipped` names the peers that take minutes on this model, and lose."""
    builders = {
        "QuantEcon MPI": partial(quantecon, problem, "mpi"),
        "QuantEcon MPI, k=200": partial(quantecon, problem, "mpi", k=200),
        "QuantEcon PI": partial(quantecon, problem, "pi"),
    }
    found = [rival(name, "quantecon", builders[name]) for name in builders if name not in skipped]
    if not sp.issparse(problem.P):
        found.append(rival("pymdptoolbox PI", "mdptoolbox", partial(pymdptoolbox, problem)))
    elif "mdpsolver" not in skipped:
        found.append(rival("mdpsolver", "mdpsolver", partial(mdpsolver, problem)))
    return found


def race_to_solve(race, workload, problem, ratio, rounds, skipped):
    mdp = model(problem)
    ours = Contender("fastrl", lambda: fastrl.solve(mdp, gamma=problem.gamma, tol=TOL).v)
    target = Target(peers(problem, skipped), ratio)
    race(workload, ours, target, rounds=rounds, rtol=1e-9, atol=3 * TOL)


def test_sweep(race, quick):
    problem = models.random_sparse(200 if quick else 100_000, 8, 10)
    mdp, v = model(problem), np.random.default_rng(1).normal(size=len(problem.R))
    ours = Contender("fastrl", lambda: fastrl.bellman_backup(mdp, v, gamma=problem.gamma))
    peer = rival(
        "QuantEcon", "quantecon", lambda: partial(discrete_dp(problem).bellman_operator, v)
    )
    race("P1 one sweep, sparse 100,000×8", ours, Target([peer], 2.5), rounds=51, atol=1e-12)


@pytest.mark.parametrize(
    ("workload", "make", "size", "ratio", "rounds", "skipped"),
    [
        (
            "P2 sparse 100,000×8",
            lambda n: models.random_sparse(n, 8, 10),
            100_000,
            4,
            9,
            FACTORISING,
        ),
        ("P3 300×300 grid", models.slippery_grid, 300, 5, 5, FACTORISING),
        ("P4 sparse 500×6", lambda n: models.random_sparse(n, 6, 3), 500, 5, 101, ()),
        ("P5 dense 1,000×20", lambda n: models.random_dense(n, 20), 1000, 2, 9, ()),
    ],
    ids=["P2", "P3", "P4", "P5"],
)
def test_solve(race, quick, workload, make, size, ratio, rounds, skipped):
    race_to_solve(race, workload, make(12 if quick else size), ratio, rounds, skipped)


# name: (a function of size and γ, the size, the peers to skip at γ = 0.9999)
STRUCTURES = {
    "chain of 2,000": (models.river, 2000, {"mdpsolver"}),
    "maze without costs 100×100": (models.free_maze, 100, ()),
    "queue of 20,000": (models.queue, 20_000, SWEEPING),
    "inventory of 400": (models.inventory, 400, ()),
    "tandem queues 100×100": (models.tandem_queues, 100, ()),
    "deterministic 50,000×4": (lambda n, g: models.random_sparse(n, 4, 1, g), 50_000, SWEEPING),
    "sparse 2,000×200": (lambda n, g: models.random_sparse(n, 200, 5, g), 2000, ()),
}


@pytest.mark.parametrize("gamma", [0.9, 0.99, 0.9999])
@pytest.mark.parametrize("name", STRUCTURES)
def test_structures(race, quick, name, gamma):
    make, size, skipped = STRUCTURES[name]
    problem, skipped = make(12 if quick else size, gamma), skipped if gamma > 0.99 else ()
    race_to_solve(race, f"P+ {name}, γ={gamma}", problem, 2, 5, skipped)
