"""LSTD, least-squares Monte Carlo and LSPI, beside plain loops and exact solutions."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastrl
from fastrl._offline.least_squares import samples, solving

FORMS = pytest.mark.parametrize("form", [np.array, sparse.csr_array], ids=["dense", "sparse"])


@pytest.fixture
def small_chunks(monkeypatch):
    for name, size in ("_DENSE_ENTRIES", 1), ("_FEWEST_ROWS", 7), ("_SPARSE_ENTRIES", 500):
        monkeypatch.setattr(samples, name, size)


def episodes(n, n_inputs=2):
    """A walk in the unit box that jumps at each end: states, rewards, next states and flags."""
    rng = np.random.default_rng(0)
    terminated, truncated = rng.random((2, n)) < 0.03
    moves, jumps = rng.normal(0, 0.1, (2, n, n_inputs))
    jumps *= 10 * (terminated | truncated)[:, None]
    path = np.cumsum(np.vstack([np.zeros(n_inputs), moves + jumps]), axis=0)
    states, next_states = (abs(x % 2 - 1) for x in (path[:-1], path[:-1] + moves))
    return states, rng.normal(states[:, 0]), next_states, terminated, truncated


def textbook(features, rewards, next_features, terminated, truncated, gamma, lam, ridge=0):
    n = features.shape[1]
    traces, z = np.zeros(features.shape), np.zeros(n)
    discounts = np.where(terminated, 0, gamma)
    for t, phi in enumerate(features):
        traces[t] = z = z + phi
        z = z * discounts[t] * lam * (not truncated[t])
    a = traces.T @ (features - discounts[:, None] * next_features)
    power, b = np.square(features).sum(axis=0), traces.T @ rewards
    seen, unseen = power > 0, (power == 0) & a.any(axis=0)
    # The features that only follow share one more unknown, which is the mean of the others.
    tied = np.column_stack([np.eye(n)[:, seen], unseen])
    mean = np.append(-power[seen] / power.sum(), 1) * unseen.any()
    a = np.vstack([((a + ridge * np.eye(n)) @ tied)[seen], mean])
    return tied @ np.linalg.pinv(a, 1e-12) @ np.append(b[seen], 0)


def encoded(basis, states, rewards, next_states, *flags):
    now, following = (sparse.csr_array(basis(x)).toarray() for x in (states, next_states))
    return now, rewards, following, *flags


@FORMS
@pytest.mark.parametrize("lam", [0, 0.4, 1])
def test_boyans_weights(form, lam):
    chain, rows = fastrl.envs.boyan_chain(), []
    env = chain.to_gymnasium()
    state, _ = env.reset(seed=0)
    while len(rows) < 20_000 or not rows[-1][3]:
        next_state, reward, terminated, _, _ = env.step(0)
        rows.append((state, reward, next_state, terminated))
        state = env.reset()[0] if terminated else next_state
    states, rewards, next_states, terminated = map(np.array, zip(*rows, strict=True))
    now, following = form(chain.features[states]), form(chain.features[next_states])
    weights = fastrl.lstd(now, rewards, following, terminated, gamma=1, lam=lam)
    np.testing.assert_allclose(weights, [-24, -16, -8, 0], atol=0.25)


def test_boyans_weights_are_exact_for_every_outcome_once():
    states = np.repeat(np.arange(1, 13), 2)
    next_states = (states - np.tile([1, 2], 12)).clip(0)
    batch = states, np.where(states == 1, -2, -3), next_states, next_states == 0
    weights = fastrl.lstd(*batch, gamma=1, basis=fastrl.envs.boyan_chain().features)
    np.testing.assert_allclose(weights, [-24, -16, -8, 0], atol=1e-11)


BASES = {
    "fourier": fastrl.FourierBasis([0, 0], 1, order=2),
    "few tiles": fastrl.TileCoding([0, 0], 1, tilings=3, tiles=3),
    "tiles": fastrl.TileCoding([0, 0], 1, tilings=4, tiles=8),
    "hashed": fastrl.TileCoding([0, 0], 1, tilings=4, tiles=12, size=300),
}


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize(
    ("n", "lam", "ridge"), [(4000, 0, 0), (300, 0, 0), (900, 0.8, 0), (900, 0, 2)]
)
def test_every_form_gives_the_textbooks_least_norm(basis, n, lam, ridge, monkeypatch):
    """With few samples, some tiles occur only as next features, and A's null spaces differ."""
    monkeypatch.setattr(solving, "_MOST_FOR_SVD", solving._FEW)  # it would hide a failed method
    basis, batch = BASES[basis], episodes(n)
    now, rewards, following, terminated, truncated = matrices = encoded(basis, *batch)
    options = {"gamma": np.linspace(0.8, 0.99, n) if ridge else 0.95, "lam": lam, "ridge": ridge}
    expected = textbook(*matrices, **options)
    following[terminated] = batch[2][terminated] = np.nan
    results = [
        fastrl.lstd(*batch, basis=basis, **options),
        fastrl.lstd(sparse.coo_array(now), *matrices[1:], **options),
    ]
    if n < 1000:
        following = sparse.csr_matrix(following)
        results.append(fastrl.lstd(now, rewards, following, terminated, truncated, **options))
    for weights in results:
        np.testing.assert_allclose(weights, expected, atol=1e-6 * abs(expected).max())


@pytest.mark.parametrize("basis", ["fourier", "tiles"])
def test_parts_add_up_and_a_bad_one_changes_nothing(basis):
    batch = episodes(2000)
    sums = fastrl.LeastSquaresTD(lam=0.9, basis=BASES[basis])
    for first, stop in (0, 1), (1, 1), (1, 700), (700, 2000):
        part = [column[first:stop] for column in batch]
        if first == 700:
            with pytest.raises(ValueError, match=r"features\[0\] is not the last next_features"):
                sums.add(part[0][::-1], *part[1:], gamma=0.9)
            with pytest.raises(FloatingPointError, match="overflow"):
                sums.add(part[0], np.full(1300, 1e308), *part[2:], gamma=0.9)
            sums.solve()
            sums = pickle.loads(pickle.dumps(sums))
        sums.add(*part, gamma=0.9)
    expected = textbook(*encoded(BASES[basis], *batch), 0.9, 0.9)
    np.testing.assert_allclose(sums.solve(), expected, atol=1e-6)
    assert sums.n_samples == 2000


@FORMS
def test_least_squares_mc(form):
    rng = np.random.default_rng(0)
    x, returns = rng.normal(size=(200, 5)), rng.normal(size=200)
    dependent = np.column_stack([x, 10 * x[:, 0] - x[:, 1], np.zeros(200)])
    for features in x, dependent, dependent[:3]:
        y = returns[: len(features)]
        expected = np.linalg.lstsq(features, y)[0]
        np.testing.assert_allclose(fastrl.least_squares_mc(form(features), y), expected, atol=1e-10)
    scales = np.array([1e-6, 1, 1e6, 1e3, 1])
    weights = fastrl.least_squares_mc(form(x * scales), pd.Series(returns))
    np.testing.assert_allclose(weights * scales, np.linalg.lstsq(x, returns)[0])
    expected = np.linalg.solve(x.T @ x + 30 * np.eye(5), x.T @ returns)
    np.testing.assert_allclose(fastrl.least_squares_mc(form(x), returns, ridge=30), expected)


def test_bumps_far_from_the_samples_get_no_vast_weights():
    states = np.random.default_rng(0).uniform(0.4, 0.6, (2000, 2))
    basis, returns = fastrl.RadialBasis([0, 0], 1, centers=14), np.sin(9 * states.sum(axis=1))
    weights = fastrl.least_squares_mc(states, returns, basis=basis)
    np.testing.assert_allclose(basis(states) @ weights, returns, atol=1e-3)
    assert abs(weights).max() < 1e6


@pytest.mark.parametrize("n_states", [3, 400, 20_000])
def test_a_ring_of_one_hot_states(n_states):
    """Its values are 1 / (1 − γ). At γ = 1 there are none, unless the rewards cancel."""
    now = sparse.eye_array(n_states, format="csr")
    following, ones = now[np.roll(np.arange(n_states), -1)], np.ones(n_states)
    np.testing.assert_allclose(fastrl.lstd(now, ones, following, 0 * ones, gamma=0.999), 1000)
    with pytest.raises(np.linalg.LinAlgError, match="pass ridge"):
        fastrl.lstd(now, ones, following, 0 * ones, gamma=1)
    np.testing.assert_allclose(fastrl.lstd(now, ones, following, 0 * ones, gamma=1, ridge=0.5), 2)
    rewards, values = np.zeros((2, n_states))
    rewards[:2], values[1] = (1, -1), -1
    weights = fastrl.lstd(now, rewards, following, 0 * ones, gamma=1)
    np.testing.assert_allclose(weights, values - values.mean(), atol=1e-8)


@pytest.mark.parametrize("width", [1, 5, 6, 8, 49, 100, 256, 257])
def test_dense_features_of_any_width(width):
    rng = np.random.default_rng(0)
    path, (terminated, truncated) = rng.normal(size=(2801, width)), rng.random((2, 2800)) < 0.03
    batch = path[:-1], rng.normal(size=2800), path[1:], terminated, truncated
    expected = textbook(*batch, 0.9, 0.5)
    np.testing.assert_allclose(fastrl.lstd(*batch, gamma=0.9, lam=0.5), expected, atol=1e-10)
    parts, last = fastrl.LeastSquaresTD(lam=0.5), terminated.argmax()
    for rows in slice(last), slice(last, last + 1), slice(last + 1, None):  # a trace meets an end
        parts.add(*(column[rows] for column in batch), gamma=0.9)
    np.testing.assert_allclose(parts.solve(), expected, atol=1e-10)
    expected = np.linalg.lstsq(*batch[:2])[0]
    np.testing.assert_allclose(fastrl.least_squares_mc(*batch[:2]), expected, atol=1e-10)


@pytest.mark.parametrize("basis", [BASES["few tiles"], fastrl.FourierBasis([0, 0], 1, order=7)])
@pytest.mark.parametrize("lam", [0, 0.5])
def test_threads_change_no_bit(lam, basis):
    batch, results, before = episodes(10_000), [], fastrl.get_num_threads()
    try:
        for count in 1, 3:
            fastrl.set_num_threads(count)
            results.append(fastrl.lstd(*batch, gamma=0.9, lam=lam, basis=basis))
    finally:
        fastrl.set_num_threads(before)
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("basis", ["fourier", "few tiles"])
def test_memory_does_not_grow_with_the_samples(basis):
    batch, peaks = episodes(800_000), []
    for n in 200_000, 200_000, 800_000:  # the first may compile
        tracemalloc.start()
        fastrl.lstd(*(column[:n] for column in batch), gamma=0.9, basis=BASES[basis])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 300_000


def changed(array, position, value):
    array = np.array(array, float)
    array[position] = value
    return array


NOW, ONES = np.tile(np.eye(2), (50, 1)), np.ones(100)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": changed(NOW, (90, 1), np.nan)}, r"features\[90, 1\] is nan"),
        ({"features": sparse.csr_array(changed(NOW, (90, 1), np.inf))}, r"\[90, 1\] is inf"),
        ({"next_features": changed(NOW, (91, 0), np.inf)}, r"next_features\[91, 0\] is inf"),
        ({"next_features": np.ones((100, 3))}, "next_features has 3 columns but features has 2"),
        ({"features": ONES}, r"features has shape \(100,\)"),
        ({"rewards": changed(ONES, 77, np.nan)}, r"rewards\[77\] is nan"),
        ({"rewards": ONES[1:]}, "rewards has 99 rows but features has 100"),
        ({"terminated": changed(ONES, 80, 2)}, r"terminated\[80\] is 2"),
        ({"gamma": changed(ONES, 70, 1.5)}, r"gamma\[70\] is 1.5"),
        ({"gamma": -1}, "gamma is -1"),
        ({"ridge": -1}, "ridge is -1"),
        ({"lam": 0.5}, r"features\[1\] is not next_features\[0\]"),
        ({"basis": BASES["tiles"], "features": changed(NOW, (95, 1), np.nan)}, r"\[95, 1\] is nan"),
    ],
)
def test_bad_input_is_named(changes, message):
    good = {"features": NOW, "rewards": ONES, "next_features": NOW, "terminated": 0 * ONES}
    with pytest.raises(ValueError, match=message):
        fastrl.lstd(**good | {"gamma": 0.9} | changes)


def test_limits():
    with pytest.raises(ValueError, match="no samples"):
        fastrl.least_squares_mc(np.zeros((0, 3)), [])
    with pytest.raises(ValueError, match="100,000 dense features; expected at most 16,384"):
        fastrl.least_squares_mc(np.zeros((1, 10**5)), [1])


@pytest.mark.usefixtures("small_chunks")
@FORMS
@pytest.mark.parametrize("masked", [False, True])
def test_lspi_solves_the_model_of_its_log(form, masked):
    rng = np.random.default_rng(0)
    valid = (rng.random((12, 3)) < 0.6) | np.eye(3, dtype=bool)[np.arange(12) % 3] | (not masked)
    states, actions = np.repeat(np.nonzero(valid), 4, axis=1)
    n, one_hot = len(states), np.eye(12)
    rewards, next_states, terminated = (
        rng.normal(-1, 1, n),
        rng.integers(12, size=n),
        rng.random(n) < 0.1,
    )
    model = fastrl.MDP.estimate(states, actions, rewards, next_states, terminated)
    truth = fastrl.solve(model, gamma=0.9, tol=1e-10)

    following = np.where(terminated[:, None], np.nan, one_hot[next_states])
    log = form(one_hot[states]), actions, rewards, form(following), terminated
    options = {"gamma": 0.9, "next_valid": valid[next_states] if masked else None}
    result = fastrl.lspi(*log, **options)
    assert result.converged
    assert result.iterations > 1
    np.testing.assert_allclose(result.weights, np.where(valid, truth.q, 0), atol=1e-8)
    np.testing.assert_array_equal(result.greedy_actions(form(one_hot), valid=valid), truth.policy)
    np.testing.assert_allclose(result.values(one_hot), truth.q, atol=1e-8)
    np.testing.assert_allclose(result.values(one_hot[5]), truth.q[5], atol=1e-8)
    with pytest.warns(fastrl.ConvergenceWarning, match="max_iterations"):
        assert not fastrl.lspi(*log, **options, max_iterations=1).converged


@pytest.mark.usefixtures("small_chunks")
@FORMS
@pytest.mark.parametrize("seed", range(10))
def test_lspi_takes_no_untried_action_and_no_trail_to_where_the_log_stops(form, seed, tmp_path):
    rng = np.random.default_rng(seed)
    states, actions = np.divmod(rng.permutation(90)[:45], 3)
    rewards, after, ended = -rng.random(45), rng.integers(32, size=45), np.arange(45) < 4
    model = fastrl.MDP.estimate(states, actions, rewards, after, ended, n_states=32)
    truth, one_hot = fastrl.solve(model, gamma=0.9, tol=1e-10), np.eye(32)
    log = form(one_hot[states]), actions, rewards, form(one_hot[after]), ended
    fastrl.lspi(*log, gamma=0.9).save(tmp_path / "result")
    result = fastrl.load(tmp_path / "result")
    np.testing.assert_allclose(result.values(one_hot), truth.q, atol=1e-8)
    np.testing.assert_array_equal(result.greedy_actions(one_hot), truth.policy)
    assert result.greedy_actions(one_hot[31], valid=[0, 1, 1]) == 1


@FORMS
@pytest.mark.parametrize("seed", range(5))
def test_lspi_keeps_the_rewards_and_the_going_on_of_censored_rows(form, seed):
    """Pairs repeat, and half of the states are only ever reached."""
    rng, one_hot = np.random.default_rng(seed), np.eye(16)
    states, actions, after = rng.integers([[8], [3], [16]], size=(3, 70))
    rewards, ended = -rng.random(70) - 9 * (after > 7), rng.random(70) < 0.3
    model = fastrl.MDP.estimate(states, actions, rewards, after, ended, n_states=16)
    log = form(one_hot[states]), actions, rewards, form(one_hot[after]), ended
    truth = fastrl.solve(model, gamma=0.9, tol=1e-10).q
    np.testing.assert_allclose(fastrl.lspi(*log, gamma=0.9).values(one_hot), truth, atol=1e-8)


@pytest.mark.parametrize("next_valid", [None, np.ones((4, 2))])
def test_lspi_does_not_steer_for_a_risk_whose_bad_outcome_ends_the_log(next_valid):
    log = [0, 0, 0, 0], [0, 1, 1, 1], [-2, 0, -100, -100], [0, 0, 1, 1], [1, 1, 0, 0]
    result = fastrl.lspi(*log, gamma=0.9, basis=np.eye(2), next_valid=next_valid)
    assert result.greedy_actions(0) == 0


def test_lspi_refuses_samples_that_all_lead_nowhere():
    with pytest.raises(ValueError, match="always lead to where the samples stop"):
        fastrl.lspi([0, 1], [0, 0], [1, 1], [1, 2], [0, 0], gamma=0.9, basis=np.eye(3))


@FORMS
@pytest.mark.parametrize("lam", [0, 0.5])
@pytest.mark.parametrize("n", [2, 400])
def test_lstd_finds_no_exit_where_the_log_stops(form, lam, n):
    """Every step costs 1 and none terminates."""
    path = form(np.eye(n + 1)[[*range(n), *range(n + 1)]])
    log = path[:-1], -np.ones(2 * n), path[1:], np.zeros(2 * n)
    np.testing.assert_allclose(fastrl.lstd(*log, gamma=0.99, lam=lam), -100)
    np.testing.assert_allclose(fastrl.lstd(*log, gamma=0.99, lam=lam, ridge=1e-6), -100, 1e-3)


def test_lspi_stops_at_a_cycle():
    """Two states share their feature: each action looks the better while the other is taken."""
    log = [[1], [1]], [0, 1], [1, 1], [[2], [-1]], [False, False]
    with pytest.warns(fastrl.ConvergenceWarning, match="cycle"):
        result = fastrl.lspi(*log, gamma=0.9, ridge=0)
    assert not result.converged
    assert result.iterations < 9


def test_lspi_needs_no_ridge_for_a_table_however_long_it_takes():
    cells, moves = np.repeat(np.arange(30), 2), np.tile([0, 1], 30)
    after = (cells + 2 * moves - 1).clip(0)
    result = fastrl.lspi(cells, moves, after == 30, after, after == 30, gamma=0.9, basis=np.eye(30))
    assert (result.converged, result.ridge) == (True, 0)
    assert result.iterations > 10
    np.testing.assert_allclose(result.weights[:, 1], 0.9 ** np.arange(30)[::-1])


def test_lspi_settles_on_mountain_car_with_rarely_visited_tiles():
    """If those tiles were worth 0, the car would seek them out and never arrive."""
    car, rng, rows = fastrl.envs.mountain_car(), np.random.default_rng(0), []
    env = car.to_gymnasium()
    seen, _ = env.reset(seed=0)
    for _ in range(4000):
        action = int(rng.integers(3) if rng.random() < 0.4 else 2 * (seen[1] >= 0))
        after, reward, terminated, truncated, _ = env.step(action)
        rows.append((seen, action, reward, after, terminated))
        seen = env.reset()[0] if terminated or truncated else after
    tiles = fastrl.TileCoding(car.low, car.high)
    result = fastrl.lspi(*zip(*rows, strict=True), gamma=0.99, basis=tiles)
    assert (result.converged, result.ridge) == (True, 1)
    arrivals = 0
    for seed in range(10):
        seen, terminated, truncated = env.reset(seed=seed)[0], False, False
        while not (terminated or truncated):
            seen, _, terminated, truncated, _ = env.step(result.greedy_actions(seen))
        arrivals += terminated
    assert arrivals >= 7


def test_lspi_balances_a_pole():
    env, rng, rows = (
        fastrl.envs.cart_pole(sutton_barto_reward=True).to_gymnasium(),
        np.random.default_rng(0),
        [],
    )
    seen, _ = env.reset(seed=0)
    for action in rng.integers(2, size=5000).tolist():
        after, reward, terminated, _, _ = env.step(action)
        rows.append((seen, action, reward, after, terminated))
        seen = env.reset()[0] if terminated else after
    basis = fastrl.PolynomialBasis([-2.4, -3, -0.21, -3], [2.4, 3, 0.21, 3], order=[0, 0, 2, 2])
    result = fastrl.lspi(*zip(*rows, strict=True), gamma=0.95, basis=basis)
    seen, _ = env.reset()
    for _ in range(150):  # chance lasts about 22 steps
        seen, _, terminated, _, _ = env.step(result.greedy_actions(seen))
        assert not terminated


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"actions": [0, -1]}, IndexError, r"actions\[1\] is -1"),
        ({"actions": [0, np.nan]}, ValueError, r"actions\[1\] is nan"),
        ({"actions": [0, 10**12]}, ValueError, "too many weights"),
        ({"n_actions": 1}, IndexError, r"actions\[1\] is 1"),
        ({"next_valid": [[1, 0], [0, 0]]}, ValueError, r"next_valid\[1\] allows no action"),
        ({"next_valid": [1, 0]}, ValueError, "next_valid has shape"),
    ],
)
def test_lspi_names_bad_input(changes, error, message):
    good = {"actions": [0, 1], "rewards": [0, 1], "terminated": [0, 0], "gamma": 0.9}
    with pytest.raises(error, match=message):
        fastrl.lspi(features=np.eye(2), next_features=np.eye(2), **good | changes)


def test_lspi_does_without_a_ridge_if_only_that_converges():
    rng = np.random.default_rng(50)
    here, actions = rng.random((400, 2)), rng.integers(0, 3, 400)
    moves = 0.1 * np.array([[1, 0], [0, 1], [-1, -1]])[actions] + 0.02 * rng.normal(size=(400, 2))
    there, basis = np.clip(here + moves, 0, 1), fastrl.RadialBasis([0, 0], [1, 1], centers=4)
    log = here, actions, -np.ones(400), there, there.sum(axis=1) > 1.7
    result = fastrl.lspi(*log, gamma=0.95, basis=basis)
    assert (result.converged, result.ridge) == (True, 0)
