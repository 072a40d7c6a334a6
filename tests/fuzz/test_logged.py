import numpy as np
import pytest

import fastrl

from .harness import fuzz
from .meanings import LABEL

COLUMNS = {
    "episode": np.arange(12) // 3,
    "time": np.arange(12) % 3,
    "state": np.arange(12) % 3,
    "action": np.arange(12) % 2,
    "reward": np.arange(12) / 4,
    "terminated": np.arange(12) % 6 == 2,
    "probability": np.full(12, 0.5),
}
HEADINGS = {name: name for name in COLUMNS}
DATA = fastrl.Dataset(COLUMNS, **HEADINGS)
POLICY = np.array([[0.5, 0.5], [0.25, 0.75], [1, 0]])


def rows(data):
    return list(data.transitions)


def test_columns():
    accepts = {"episode state action": LABEL, "episode": "inf -inf", "time": LABEL}
    accepts |= {"reward terminated probability": "text"}
    fuzz(
        lambda **columns: fastrl.Dataset(columns, **HEADINGS), COLUMNS, result=rows, accepts=accepts
    )


def test_dataset():
    headings = HEADINGS | {"next_state": None}
    accepts = {"terminated": "number boolean"}  # True says that every episode ends.
    fuzz(fastrl.Dataset, {"table": COLUMNS, **headings}, result=rows, accepts=accepts)
    sizes = {"n_states": 3, "n_actions": 2}
    fuzz(
        lambda **given: fastrl.Dataset(COLUMNS, **HEADINGS | given),
        sizes,
        of=fastrl.Dataset,
        result=rows,
    )
    fuzz(DATA.split, {"fraction": 0.5, "seed": 0}, result=lambda parts: [*map(rows, parts)])


def test_simulate():
    good = {"mdp": DATA.model(), "policy": POLICY, "episodes": 3, "max_steps": 5, "seed": 0}
    fuzz(fastrl.simulate, good, result=rows, costly=["episodes", "max_steps"])


@pytest.mark.parametrize("method", ["auto", "doubly_robust"])
def test_evaluate_offline(method):
    good = {"data": DATA, "policy": POLICY, "gamma": 0.5, "method": method, "confidence": 0.75}
    good |= {"value_range": np.array([0.0, 8.0]), "resamples": 20, "seed": 0}
    fuzz(
        fastrl.evaluate_offline,
        good,
        result=vars,
        accepts={"policy": "length", "value_range": "negative"},
    )


def test_improve_policy():
    fuzz(fastrl.improve_policy, {"data": DATA, "gamma": 0.5}, result=lambda found: found.policy)
    improved = fastrl.improve_policy(DATA, gamma=0.5)
    for method in improved.action, improved.probabilities:
        fuzz(method, {"state": 1}, accepts={"state": "boolean"})  # True finds 1, as in a dict.
