import inspect

import numpy as np
import pytest

import fastrl

from .harness import fuzz

rng = np.random.default_rng(0)
GOOD = {
    "v": rng.random(5),
    "q": rng.random((5, 3)),
    "states": np.array([0, 1, 2, 4, 3, 1]),
    "actions": np.array([2, 0, 1, 1, 0, 2]),
    "rewards": rng.random(6),
    "next_states": np.array([1, 2, 3, 3, 1, 0]),
    "next_actions": np.array([0, 1, 0, 0, 2, 1]),
    "terminated": np.arange(6) == 2,
    "truncated": np.arange(6) == 5,
    "alpha": 0.25,
    "gamma": 0.9,
}


@pytest.mark.parametrize("name", ["td_update", "q_learning_update", "sarsa_update"])
def test_one_step_updates(name):
    function = getattr(fastrl, name)
    arguments = {key: GOOD[key] for key in inspect.signature(function).parameters if key in GOOD}
    table = next(iter(arguments))
    fuzz(function, arguments, in_place=[table], unnamed=[table])
