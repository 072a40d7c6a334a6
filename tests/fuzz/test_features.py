from functools import partial

import numpy as np
import pytest
from scipy import sparse

import fastrl

from .harness import fuzz
from .meanings import BATCH

BOX = {"low": np.array([0.0, -1.0]), "high": np.array([1.0, 2.0])}
POINTS = np.array([[0.25, 0.5], [0.75, -0.5], [1.0, 2.0]])
TABLE = np.array([[0.0, 2, 0, 0], [0, 0, 0, 0], [-1, 0, 0, 3]])
STATES = np.array([2, 0, 1, 2])


def sums(x):
    return 1.0, np.sum(x)


KINDS = {
    fastrl.TileCoding: BOX | {"tilings": 3, "tiles": np.array([2, 4]), "size": 30},
    fastrl.FourierBasis: BOX | {"order": 2},
    fastrl.PolynomialBasis: BOX | {"order": np.array([1, 2]), "family": "powers"},
    fastrl.RadialBasis: BOX | {"centers": 3, "width": 0.5},
    fastrl.ArrayFeatures: {"features": TABLE},
    fastrl.StateAggregation: {"groups": np.array([1, 0, 1]), "n_states": 3},
    fastrl.FunctionFeatures: {"function": sums, "n_inputs": 2, "n_features": 2},
}
each_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)


def as_array(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def inputs_of(features):
    return STATES if features.n_states else POINTS


@each_kind
def test_making(kind):
    def made_and_used(**arguments):
        features = kind(**arguments)
        if kind is not fastrl.FunctionFeatures and features.n_features < 10**6:
            assert np.isfinite(as_array(features(np.zeros((1, features.n_inputs))))).all()
        return features

    fuzz(
        made_and_used,
        KINDS[kind],
        of=kind,
        accepts={
            "low high": "fill negative inf -inf",
            "tiles order": "fill",
            "order": "sequence",
            "tiles order groups": "huge",
            "features": "length",
        },
        result=lambda x: (x.alpha_scale, as_array(x(inputs_of(x)))),
        unnamed=KINDS[kind].keys() & {"low"},
    )


def test_equal_shares():
    fuzz(fastrl.StateAggregation, {"groups": 2, "n_states": 5}, result=lambda x: x.groups)


@each_kind
def test_calling(kind):
    features = kind(**KINDS[kind])
    accepts = {"observations": BATCH + " inf -inf" * (not features.n_states)}  # A box clips them.
    fuzz(features, {"observations": inputs_of(features)}, result=as_array, accepts=accepts)


def learner():
    return fastrl.QLearning(features=fastrl.TileCoding(**BOX, tilings=2, tiles=1), n_actions=2)


def test_a_linear_learner():
    def assign(agent, weights):
        agent.weights = weights

    def values(agent, states):
        agent.weights = np.arange(16).reshape(8, 2)
        return agent.values(states)

    weights = np.arange(16.0).reshape(8, 2)
    held = {"subject": learner, "accepts": {"weights": "fill", "states": BATCH}}
    fuzz(assign, {"weights": weights}, state=lambda agent: agent.weights, **held)
    fuzz(values, {"states": POINTS}, state=lambda agent: agent.steps, **held)
    fuzz(
        lambda features: fastrl.Sarsa(features=features, n_states=3, n_actions=2).q,
        {"features": TABLE},
        of=fastrl.Sarsa,
        accepts={"features": "length"},
    )


def test_a_function_of_states():
    make = partial(fastrl.FunctionFeatures, sums)
    fuzz(make, {"n_states": 3}, result=lambda features: as_array(features(STATES)))


def test_the_usual_alpha():
    fuzz(fastrl.TileCoding(**BOX).usual_alpha, {"decay": 0.5})
