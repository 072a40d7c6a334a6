"""LSTD beside the matrix products that NumPy and SciPy users write."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import splu

import fastrl

from .harness import Contender, Target

GAMMA, RIDGE = 0.99, 1e-6


def walk(n, n_inputs, shuffled=False):
    """Transitions of a random walk that bounces around the unit box, in episodes of about 500."""
    rng = np.random.default_rng(0)
    path = abs(np.cumsum(rng.normal(0, 0.03, (n + 1, n_inputs)), axis=0) % 2 - 1)
    order = rng.permutation(n) if shuffled else np.arange(n)
    rewards = path[order, 0] + rng.normal(0, 0.1, n)
    return path[order], rewards, path[order + 1], rng.random(n) < 0.002


def sums(features, rewards, next_features, terminated, rows):
    """A and b, from so many rows at a time."""
    discounts, a = GAMMA * ~terminated, 0
    for k in range(0, len(rewards), rows):
        part = slice(k, k + rows)
        now, following = (x if rows == len(rewards) else x[part] for x in (features, next_features))
        if sparse.issparse(now):
            scaled = following.copy()
            scaled.data *= np.repeat(discounts[part], np.diff(scaled.indptr))
            a = a + now.T.tocsr() @ (now - scaled)
        else:
            a = a + now.T @ (now - discounts[part, None] * following)
    return a, features.T @ rewards


def test_dense(race, quick):
    n = 5000 if quick else 10**6
    states, rewards, next_states, terminated = walk(n, 2)
    basis = fastrl.FourierBasis([0, 0], 1, order=9)
    batch = basis(states), rewards, basis(next_states), terminated
    rivals = [
        Contender(name, lambda rows=rows: np.linalg.solve(*sums(*batch, rows)))
        for name, rows in [("NumPy", n), ("NumPy in chunks", 2048)]
    ]
    ours = Contender("fastrl", lambda: fastrl.lstd(*batch, gamma=GAMMA))
    race("L4 LSTD, 100 dense features", ours, Target(rivals, 1), rounds=5, atol=1e-7)


@pytest.mark.parametrize("order", ["in order", "shuffled"])
def test_tiles(race, quick, order):
    """SciPy needs a ridge for these singular systems, so the fitted values are compared."""
    n = 20_000 if quick else 10**6
    states, rewards, next_states, terminated = walk(n, 3, order == "shuffled")
    tiles = fastrl.TileCoding([0, 0, 0], 1, tilings=8, tiles=3 if quick else 7)
    batch = tiles(states), rewards, tiles(next_states), terminated
    some = batch[0][:: n // 1000]

    def with_scipy(rows):
        a, b = sums(*batch, rows)
        a = (a + RIDGE * sparse.eye_array(len(b))).tocsc()
        options = {"diag_pivot_thresh": 0.01, "options": {"SymmetricMode": True}}
        return some @ splu(a, "MMD_AT_PLUS_A", **options).solve(b)

    rivals = [
        Contender(name, lambda rows=rows: with_scipy(rows))
        for name, rows in [("SciPy", n), ("SciPy in chunks", 2**15)]
    ]
    ours = Contender("fastrl", lambda: some @ fastrl.lstd(*batch, gamma=GAMMA))
    targets = [Target([rival], 3) for rival in rivals]
    race(f"L4 LSTD, 4,096 tile features, {order}", ours, *targets, rounds=3, rtol=1e-5)
