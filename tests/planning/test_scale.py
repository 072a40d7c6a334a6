"""Threads, interruption and memory on large models."""

import multiprocessing
import signal
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

import fastrl
from bench import models as structures

from .helpers import deterministic, from_problem


@pytest.fixture(autouse=True)
def restore_threads():
    before = fastrl.get_num_threads()
    yield
    fastrl.set_num_threads(before)


def bits(problem):
    mdp = from_problem(problem)
    solution = fastrl.solve(mdp, gamma=problem.gamma)
    return (
        solution.v.tobytes(),
        solution.q.tobytes(),
        solution.policy.tobytes(),
        solution.error_bound,
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: structures.random_sparse(40_000, 2, 12),
        lambda: structures.random_dense(700, 3),
        lambda: structures.slippery_grid(240),
        lambda: structures.slippery_grid(240, gamma=1),
    ],
)
def test_any_thread_count_gives_the_same_bits(make):
    problem, results = make(), set()
    for count in 1, 2, 5:
        fastrl.set_num_threads(count)
        results.add(bits(problem))
    assert len(results) == 1


def test_only_a_large_model_uses_threads(monkeypatch):
    fastrl.set_num_threads(4)
    monkeypatch.setattr("fastrl._utils.threads._pool", None)
    assert bits(structures.random_sparse(500, 6, 3))
    with pytest.raises(AttributeError, match="submit"):
        bits(structures.random_sparse(40_000, 2, 12))


def test_several_callers_at_once():
    fastrl.set_num_threads(2)
    problem = structures.random_sparse(40_000, 2, 12)
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(bits, [problem] * 3)) == {bits(problem)}


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child():
    fastrl.set_num_threads(2)
    problem = structures.random_sparse(40_000, 2, 12)
    expected = bits(problem)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(bits, [problem]).get(timeout=120) == expected


def test_a_long_solve_shows_progress_and_stops_on_ctrl_c(capsys):
    loop = deterministic([[1], [0]], [1, 0])
    fastrl.value_iteration(loop, gamma=0.5)  # compiles
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        fastrl.value_iteration(loop, gamma=1 - 1e-12, max_iterations=10**12, progress=True)
    assert "sweep/s, error" in capsys.readouterr().err


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("mixing", ["fast", "slow"])
@pytest.mark.parametrize("n_states", [100_000, pytest.param(5_000_000, marks=pytest.mark.long)])
def test_memory(n_states, mixing, copy):
    """Twelve transitions per state, solved in no more than twice the size of the input."""
    rng, n_rows = np.random.default_rng(0), 4 * n_states
    successor = rng.integers(n_states if mixing == "fast" else 41, size=3 * n_rows, dtype=np.int32)
    if mixing == "slow":
        successor = (successor - 20 + np.arange(3 * n_rows, dtype=np.int32) // 12) % n_states
    first = np.arange(0, 3 * n_rows + 1, 3, dtype=np.int32)
    P = sp.csr_array((np.full(3 * n_rows, 1 / 3), successor, first), (n_rows, n_states))
    R = rng.normal(size=(n_states, 4))
    fastrl.solve(fastrl.MDP(P, R, copy=copy), gamma=0.99)  # compiling has its own needs
    tracemalloc.start()
    try:
        solution = fastrl.solve(fastrl.MDP(P, R, copy=copy), gamma=0.99)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    own = P.data.nbytes + P.indices.nbytes + P.indptr.nbytes + R.nbytes
    assert peak <= (2 if copy else 1) * own
    backup = (R + 0.99 * (P @ solution.v).reshape(R.shape)).max(axis=1)
    assert abs(backup - solution.v).max() <= 2e-6
