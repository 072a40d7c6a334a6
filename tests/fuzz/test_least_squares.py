import inspect
import pickle

import numpy as np
import pytest

import fastrl

from .harness import fuzz
from .meanings import BATCH

rng = np.random.default_rng(0)
PATH = rng.random((9, 2))
TABLE = np.array([[1.0, 0, 0], [0, 2, 0], [0, 0, 1], [1, 0, 1]])
STATES = np.array([0, 1, 2, 3, 1, 0, 3, 2, 1])
GOOD = {
    "features": PATH[:-1].copy(),
    "next_features": PATH[1:].copy(),
    "actions": np.arange(8) % 2,
    "rewards": rng.random(8),
    "returns": rng.random(8),
    "terminated": np.arange(8) == 3,
    "truncated": np.arange(8) == 5,
    "next_valid": np.arange(16).reshape(8, 2) % 3 > 0,
    "n_actions": 2,
    "gamma": 0.5,
    "lam": 0.5,
    "ridge": 0.25,
    "max_iterations": 9,
}
ENCODED = {
    "features": STATES[:-1].copy(),
    "next_features": STATES[1:].copy(),
    "gamma": np.full(8, 0.5),
    "basis": TABLE,
}


def arguments_of(function, good=GOOD):
    return {name: good[name] for name in inspect.signature(function).parameters if name in good}


@pytest.mark.parametrize("name", ["lstd", "least_squares_mc", "lspi"])
def test_functions(name):
    function = getattr(fastrl, name)
    options = {"result": vars} if name == "lspi" else {}
    options |= {"accepts": {"features": "length"}} if name == "least_squares_mc" else {}
    fuzz(function, arguments_of(function), **options, costly=["max_iterations"] * (name == "lspi"))


@pytest.mark.parametrize("name", ["lstd", "least_squares_mc", "lspi"])
def test_functions_with_a_basis(name):
    function = getattr(fastrl, name)

    def weights(**changed):
        found = function(**arguments_of(function) | changed)
        return getattr(found, "weights", found)

    # A basis of too few states shows in the features.
    options = {"of": function, "accepts": {"gamma": "fill", "basis": "length"}}
    fuzz(weights, arguments_of(function, ENCODED), unnamed=["basis"], **options)
    with pytest.raises(ValueError, match=r"basis\[0, 1\] is nan"):
        weights(basis=[[0, np.nan]])


@pytest.mark.parametrize("kind", [fastrl.LeastSquaresTD, fastrl.LeastSquaresMC])
def test_parts(kind):
    part = arguments_of(kind.add)

    def begun(**options):
        sums = kind(**options)
        sums.add(**part | ({"truncated": np.arange(8) > 4} if "truncated" in part else {}))
        return sums

    fuzz(begun, arguments_of(kind) | {"basis": None}, of=kind, result=kind.solve, unnamed=["basis"])
    fuzz(kind.add, part, subject=begun, state=lambda sums: (sums.n_samples, sums.solve()))
    fuzz(kind.solve, {"ridge": 0.25}, subject=begun, state=pickle.dumps)


def test_the_result_of_lspi():
    result = fastrl.lspi(**arguments_of(fastrl.lspi))
    fuzz(result.values, {"features": PATH}, accepts={"features": BATCH})
    fuzz(
        result.greedy_actions,
        {"features": PATH, "valid": np.array([False, True])},
        accepts={"features": BATCH},
    )
