"""Tables and functions, and what all kinds of features share."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from scipy import sparse

import fastrl
from fastrl import ArrayFeatures, FunctionFeatures, StateAggregation, TileCoding
from fastrl._features.reading import as_features

THIN = np.array([[0, 2, 0, 0], [0, 0, 0, 0], [-1, 0, 0, 3], [0, 0, 1, 0]])
FULL = np.arange(12).reshape(4, 3)


@pytest.mark.parametrize("held", [np.array, np.ndarray.tolist, sparse.csr_array, sparse.coo_matrix])
def test_a_table_gives_its_rows(held):
    thin, full, states = ArrayFeatures(held(THIN)), ArrayFeatures(held(FULL)), [3, 1, 2, 2, 0]
    assert (thin.dense, thin.n_active, full.dense, full.n_active) == (False, 2, True, 3)
    np.testing.assert_array_equal(thin(states).toarray(), THIN[states])
    np.testing.assert_array_equal(full(states), FULL[states])
    np.testing.assert_array_equal(thin(2), THIN[2])
    assert (thin, full) == (ArrayFeatures(THIN), ArrayFeatures(FULL))
    for features in thin, full:
        for state in 4, -1, 0.5, np.nan, 1e30:
            with pytest.raises(IndexError, match=r"observations\[1\] is .*from 0 to 3"):
                features([0, state])


def test_a_table_is_copied_and_summed():
    given = sparse.csr_array(([1.0, 2, 0], [1, 1, 0], [0, 2, 3]), (2, 3))
    features = ArrayFeatures(given)
    assert given.nnz == 3
    given.data[:] = 9
    assert (features.n_active, features(0).tolist()) == (1, [0, 3, 0])
    assert ArrayFeatures(sparse.eye_array(10**6)).n_active == 1


def test_one_full_row_does_not_widen_the_others():
    n = 100_000
    features = ArrayFeatures(sparse.vstack([np.ones((1, n)), sparse.eye_array(n)]))
    assert features(np.arange(n + 1)).nnz == 2 * n  # padded, they would take 120 GB
    weights = fastrl.least_squares_mc([5, 7, 7], [1, 2, 4], basis=features)
    np.testing.assert_allclose(weights[[4, 5, 6]], [1, 0, 3])


def test_state_aggregation():
    np.testing.assert_array_equal(
        StateAggregation([2, 0, 2])([0, 1, 2]).toarray(), np.eye(3)[[2, 0, 2]]
    )
    groups = StateAggregation(10, n_states=1000)([0, 99, 100, 999])
    assert (groups.shape, groups.indices.tolist()) == ((4, 10), [0, 0, 1, 9])


@numba.njit
def moody(x):
    if x[0] < 0:
        raise KeyError("negative", x[0])
    return np.full(int(x[0]), x[1])


@pytest.mark.parametrize("function", [moody, moody.py_func], ids=["compiled", "plain"])
def test_a_function(function):
    features = FunctionFeatures(function, n_inputs=2, n_features=3)
    assert features([[3, 1], [3, 7]]).tolist() == [[1] * 3, [7] * 3]
    for observation, error, message in [
        ([-2, 0], KeyError, "'negative', .*-2.0"),
        ([500, 0], ValueError, "has 500 features; expected 3"),
        ([3, np.inf], ValueError, r"feature 0 of observations\[1\] is inf"),
        ([np.nan, 0], ValueError, r"observations\[1, 0\] is nan"),
    ]:
        with pytest.raises(error, match=message):
            features([[3, 0], observation])

    batches = [np.column_stack([np.full(2000, 3), np.arange(2000) + k]) for k in range(4)]
    with ThreadPoolExecutor(2) as pool:
        for batch, matrix in zip(batches, pool.map(features, batches), strict=True):
            np.testing.assert_array_equal(matrix, batch[:, [1, 1, 1]])


def test_a_function_of_states_is_counted():
    def powers(state):
        return 1, state, (0.5, 2.5)[state]

    for function in powers, numba.njit(powers):
        features = as_features(function, 1, 3)
        assert features([1, 0]).tolist() == [[1, 1, 2.5], [1, 0, 0.5]]
        with pytest.raises(IndexError, match="out of range"):
            features(2)
        with pytest.raises(IndexError, match="from 0 to 2"):
            features(3)


def test_ctrl_c_in_a_plain_function_comes_through():
    def interrupted(observation):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        FunctionFeatures(interrupted, n_inputs=1, n_features=1)(0)


def test_features_survive_pickle_and_files(tmp_path):
    kinds = [
        TileCoding(0, 3, tilings=5, tiles=2),
        TileCoding(-np.inf, 3, tiles=99, size=100),
        fastrl.FourierBasis(0, 3, order=2),
        fastrl.PolynomialBasis(0, 3, order=2),
        fastrl.RadialBasis(0, 3, width=2),
        ArrayFeatures(THIN),
        ArrayFeatures(FULL),
        StateAggregation(2, n_states=4),
        FunctionFeatures(np.exp, n_inputs=1),
    ]
    for features in kinds:
        features.save(path := tmp_path / "features")
        given = {"features": np.exp} if features is kinds[-1] else {}
        features(2)  # A copy must not take over the addresses that this call stores.
        copies = pickle.loads(pickle.dumps(features)), copy.copy(features)
        for other in fastrl.load(path, **given), *copies:
            assert not features.__getstate__()[1], "an attribute is not annotated"
            assert other.encoder.header["errors"] != features.encoder.header["errors"]
            assert [other == kind for kind in kinds] == [kind is features for kind in kinds]
            assert hash(other) == hash(features)
            np.testing.assert_array_equal(other(2), features(2))
    with pytest.raises(TypeError, match="pass features="):
        fastrl.load(path)
    assert fastrl.load(path, features=kinds[-1]) == kinds[-1]


@pytest.mark.parametrize(
    ("given", "n_inputs", "n_states", "error", "message"),
    [
        (np.eye(3), 1, 4, ValueError, "3 states>, but observations are indices of 4 states"),
        (np.eye(3), 1, None, ValueError, "1 continuous inputs"),
        (TileCoding([0, 0], 1), 3, None, ValueError, "3 continuous inputs"),
        (TileCoding([0, 0], 1), None, 9, ValueError, "indices of 9 states"),
        (TileCoding, 2, None, TypeError, "expected an object such as"),
        (np.exp, None, None, TypeError, "kind of its observations is unknown"),
        (lambda x: 1 / 0, 2, None, ZeroDivisionError, "to count the features"),
        (numba.njit(lambda x: "a"), 2, None, TypeError, "expected a tuple or a 1-D array"),
        ([1, 2], None, 2, ValueError, r"features has shape \(2,\)"),
        ([[1, np.nan]], None, 1, ValueError, r"features\[0, 1\] is nan"),
        (sparse.csr_array([[0, 0], [0, np.inf]]), None, 2, ValueError, r"\[1, 1\] is inf"),
        (sparse.csr_array(([1], [7], [0, 1]), (1, 2)), None, 1, ValueError, "not a well-formed"),
    ],
)
def test_features_that_do_not_fit(given, n_inputs, n_states, error, message):
    with pytest.raises(error, match=message):
        as_features(given, n_inputs, n_states)
