"""Features of a box, beside their definitions."""

import itertools
import math

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import eval_legendre

from fastrl import FourierBasis, PolynomialBasis, RadialBasis, TileCoding

LOW, HIGH = np.array([-1.2, 0, 5]), np.array([0.6, 1e-3, 900])
KINDS = TileCoding, FourierBasis, PolynomialBasis, RadialBasis


def points(n, n_inputs=3):
    """Some lie outside. Return them, and their places in the unit box."""
    units = np.random.default_rng(0).uniform(-0.1, 1.1, (n, n_inputs))
    return (LOW + units @ np.eye(n_inputs, 3) * (HIGH - LOW))[:, :n_inputs], units.clip(0, 1)


def active(matrix):
    return matrix.indices.reshape(matrix.shape[0], -1)


@pytest.mark.parametrize(
    ("tilings", "tiles", "steps"),
    [
        (8, [8, 8, 8], [1, 3, 5]),
        (1, [4, 1, 3], [0, 0, 0]),
        (3, [2, 5, 1], [1, 2, 4]),
        (10, [3, 4, 5], [1, 3, 7]),
        (32, [2, 2, 7], [1, 3, 5]),
    ],
)
def test_tiles_are_shifted_grids(tilings, tiles, steps):
    observations, units = points(300)
    coding = TileCoding(LOW, HIGH, tilings=tilings, tiles=tiles)
    shape = tilings, *(n + (tilings > 1) for n in tiles)
    expected = np.zeros((300, *shape))
    for row, unit in zip(expected, units.clip(0, 1 - 1e-12), strict=True):
        for tiling in range(tilings):
            offsets = np.array(steps) * tiling % tilings / tilings
            row[tiling, *np.floor(unit * tiles + offsets).astype(int)] = 1
    np.testing.assert_array_equal(coding(observations).toarray(), expected.reshape(300, -1))
    np.testing.assert_array_equal(coding(observations[7]), expected[7].ravel())
    assert (coding.n_features, coding.alpha_scale) == (math.prod(shape), 1 / tilings)


def test_hashing_keeps_tiles_together_and_spreads_them_evenly():
    observations = np.random.default_rng(0).random((4000, 5))
    whole, hashed = (TileCoding([0] * 5, 1, tilings=12, size=n) for n in (None, 120_007))
    assert (whole.hashed, hashed.hashed, hashed.n_features) == (False, True, 120_007)
    tiles, slots = active(whole(observations)), active(hashed(observations))
    assert (slots // 10_000 == np.arange(12)).all()
    n_tiles = len(np.unique(tiles))
    assert len(np.unique(tiles.astype(np.int64) * 2**20 + slots)) == n_tiles
    by_chance = 120_000 * (1 - math.exp(-n_tiles / 120_000))
    assert len(np.unique(slots)) == pytest.approx(by_chance, rel=0.01)
    assert TileCoding(np.zeros(500), 1).n_features == 2**22


@pytest.mark.parametrize("orders", [[3], [1, 1], [2, 17], [4, 1, 2]])
def test_dense_bases(orders):
    d = len(orders)
    observations, units = points(40, d)
    box = LOW[:d], HIGH[:d]
    grid = np.array(list(itertools.product(*(range(order + 1) for order in orders))))
    distances, centred = units[:, None] * orders - grid, 2 * units[:, None] - 1
    for basis, expected in [
        (FourierBasis(*box, order=orders), np.cos(np.pi * units @ grid.T)),
        (PolynomialBasis(*box, order=orders), eval_legendre(grid, centred).prod(axis=2)),
        (PolynomialBasis(*box, order=orders, family="powers"), (centred**grid).prod(axis=2)),
        (
            RadialBasis(*box, centers=np.add(orders, 1), width=0.9),
            np.exp(-(distances**2).sum(axis=2) / (2 * 0.9**2)),
        ),
    ]:
        np.testing.assert_allclose(basis(observations), expected, atol=1e-12)
        # So alpha=1 at most reaches its target.
        dense = np.random.default_rng(1).uniform(*box, (2000, d))
        squares = np.square(basis(np.vstack([dense, box[0]]))).sum(axis=1)
        assert 0.95 < basis.alpha_scale * squares.max() < 1.001


def test_infinite_bounds_squash():
    top = np.finfo(np.float32).max
    for low, high, x, unit in [
        (-np.inf, np.inf, [-np.inf, -3, 0, 1, 1e308], [0, 0.125, 0.5, 0.75, 1]),
        (-top, top, [-3, 1], [0.125, 0.75]),
        (2, np.inf, [-np.inf, 2, 3, 5, np.inf], [0, 0, 0.5, 0.75, 1]),
        (-np.inf, 2, [-1, 1, 2, 9], [0.25, 0.5, 1, 1]),
        (4, 4, [3, 4, np.inf], [0, 0, 0]),
    ]:
        placed = (PolynomialBasis(low, high, order=1)(x)[:, 1] + 1) / 2
        np.testing.assert_allclose(placed, unit)
        tiles = active(TileCoding(low, high, tilings=1, tiles=7)(x))[:, 0]
        np.testing.assert_array_equal(tiles, np.minimum(np.floor(np.multiply(unit, 7)), 6))
    space = gym.make("CartPole-v1").observation_space
    assert TileCoding(space) == TileCoding(space.low, space.high)


ENDS = st.floats(-1e29, 1e29)


@given(
    low=st.tuples(ENDS | st.just(-math.inf), ENDS),
    width=st.floats(0, math.inf),
    observation=st.tuples(*[st.floats(allow_nan=False)] * 2),
    tilings=st.integers(1, 20),
    size=st.none() | st.integers(20, 99),
)
def test_any_number_lands_on_the_features(low, width, observation, tilings, size):
    high = np.maximum(low, -1e29) + width
    coding = TileCoding(low, high, tilings=tilings, tiles=[3, 16], size=size)
    indices, values = coding.entries("observations", np.array([observation]))
    assert len(set(indices[0])) == values.sum() == tilings
    assert indices.max() < coding.n_features
    for kind in KINDS[1:]:
        assert abs(kind(low, high)(observation)).max() < 1 + 1e-12


@pytest.mark.parametrize("kind", KINDS)
def test_observations_as_people_hold_them(kind):
    features = kind([0, 0], [9, 9])
    clean = np.array([[1.0, 2], [3, 8], [0, 5]])
    expected = [features(row) for row in clean]
    for held in clean.tolist(), clean.astype(np.int8, "F"), pd.DataFrame(clean), clean[::-1][::-1]:
        matrix = features(held)
        np.testing.assert_array_equal(matrix if features.dense else matrix.toarray(), expected)
    assert features([]).shape == (0, features.n_features)
    with pytest.raises(ValueError, match=r"observations\[1, 0\] is nan"):
        features([[0, 0], [np.nan, 0]])
    with pytest.raises(ValueError, match=r"shape \(3,\); expected \(2,\) or \(n, 2\)"):
        features([1, 2, 3])


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: TileCoding([0, 1]), TypeError, "high is missing"),
        (lambda: TileCoding([0, 1], [1, 1, 1]), ValueError, "high has shape"),
        (lambda: TileCoding([0, 3], [1, 2]), ValueError, r"high\[1\] is 2.0"),
        (lambda: TileCoding([np.nan], 1), ValueError, r"low\[0\] is nan"),
        (lambda: TileCoding([], []), ValueError, "are empty"),
        (lambda: TileCoding(0, 1, tilings=0), ValueError, "tilings is 0"),
        (lambda: TileCoding(0, 1, tilings=10**9), ValueError, "1 to 4,096"),
        (lambda: TileCoding([0, 0], 1, tiles=[4, 2.5]), ValueError, r"tiles\[1\] is 2.5"),
        (lambda: TileCoding([0, 0], 1, tiles=[4] * 3), ValueError, "tiles has shape"),
        (lambda: TileCoding(0, 1, size=7), ValueError, "size is 7"),
        (lambda: TileCoding(0, 1, size=2**31), ValueError, r"to 1,073,741,824"),
        (lambda: FourierBasis(0, 1, order=0), ValueError, "order is 0"),
        (lambda: FourierBasis(np.zeros(100), 1), ValueError, "about 1e60 features"),
        (lambda: RadialBasis(0, 1, centers=1), ValueError, "centers is 1"),
        (lambda: RadialBasis(0, 1, width=0), ValueError, "width is 0"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make()
