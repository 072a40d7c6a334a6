import os
import platform
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy import stats

import fastrl
from fastrl import Batch, PrioritizedReplayBuffer, ReplayBuffer

from .helpers import assert_same, counted, counting

KINDS = pytest.mark.parametrize("kind", [ReplayBuffer, PrioritizedReplayBuffer])


def assert_frequencies(draws, masses):
    counts = np.bincount(draws, minlength=len(masses))
    assert not counts[masses == 0].any()
    expected = masses / masses.sum() * len(draws)
    assert stats.chisquare(counts[masses > 0], expected[masses > 0]).pvalue > 1e-3


def prioritized(priorities, exponent=1.0, capacity=None):
    n = len(priorities)
    buffer = counted(capacity or n, n, PrioritizedReplayBuffer, priority_exponent=exponent)
    buffer.update_priorities(range(n), priorities)
    return buffer


def test_the_exponent_can_be_read_back(tmp_path):
    (buffer := prioritized([1.0, 2.0], exponent=0.25)).save(tmp_path / "buffer")
    loaded = fastrl.load(tmp_path / "buffer")
    assert buffer.priority_exponent == loaded.priority_exponent == 0.25


@KINDS
@pytest.mark.parametrize(("capacity", "n"), [(100, 37), (100, 100), (100, 1234), (7, 9)])
def test_draws_are_uniform_and_independent(kind, capacity, n):
    buffer = counted(capacity, n, kind)
    size, batch = len(buffer), buffer.sample(200_000)
    draws = batch.indices - buffer.indices.start
    assert_same(batch.actions, batch.indices)
    assert_frequencies(draws, np.ones(size))
    assert_frequencies(draws[::2] * size + draws[1::2], np.ones(size * size))


@pytest.mark.parametrize("exponent", [0.3, 0.6, 1])
@pytest.mark.parametrize(("capacity", "n"), [(8, 8), (9, 9), (65, 64), (5000, 1000)])
def test_draws_are_proportional_and_weighted(exponent, capacity, n):
    rng = np.random.default_rng(n)
    priorities = rng.uniform(0.1, 5, n) * (rng.random(n) < 0.8)
    batch = prioritized(priorities, exponent, capacity).sample(300_000, beta=0.7)
    masses = priorities**exponent
    assert_frequencies(batch.indices, masses)
    weights = (n * masses[masses > 0] / masses.sum()) ** -0.7
    expected = (n * masses[batch.indices] / masses.sum()) ** -0.7 / weights.max()
    np.testing.assert_allclose(batch.weights, expected, rtol=1e-6)


def test_an_exponent_of_zero_is_uniform():
    batch = prioritized([0, 1, 100], exponent=0).sample(10_000)
    assert_frequencies(batch.indices, np.ones(3))
    assert (batch.weights == 1).all()


def test_a_new_transition_gets_the_highest_priority_with_the_exponent_applied_once():
    buffer = prioritized([1, 16], exponent=0.5, capacity=3)
    buffer.extend(*counting(2, 3))
    buffer.update_priorities([0], [81])
    assert_frequencies(buffer.sample(50_000).indices, np.array([9, 4, 4]))


def test_a_late_update_for_an_overwritten_transition_is_ignored():
    buffer = prioritized([1, 1, 1])
    buffer.extend(*counting(3, 5))
    buffer.update_priorities([0, 1, 2], [1e9, 0, 2])
    buffer.update_priorities([4], [1])
    assert_frequencies(buffer.sample(50_000).indices, np.array([0, 0, 2, 1, 1]))
    buffer.extend(*counting(5, 6))
    assert_frequencies(buffer.sample(50_000).indices, np.array([0, 0, 0, 1, 1, 2]))


@pytest.mark.parametrize("n_updates", [10**6, pytest.param(10**8, marks=pytest.mark.long)])
def test_sums_do_not_drift(n_updates):
    """After updates over 60 orders of magnitude, draws are those of a tree that had none."""
    rng, size = np.random.default_rng(0), 10**5
    final = np.where(rng.random(3000) < 0.01, 1e-30, 0)
    worn, fresh = prioritized(final, capacity=5000), prioritized(final, capacity=5000)
    for _ in range(n_updates // size):
        worn.update_priorities(rng.integers(3000, size=size), 10 ** rng.uniform(-30, 30, size))
    for indices in np.array_split(rng.permutation(3000), 500):
        worn.update_priorities(indices, final[indices])
    batch = worn.sample(size)
    assert_same(batch, fresh.sample(size))
    assert_frequencies(batch.indices, final)


@pytest.mark.parametrize("tiny", [5e-324, 1e-320, 1e-300])
def test_rounding_never_lands_on_an_empty_slot(tiny):
    priorities = np.zeros(600)
    priorities[[3, 70, 598]] = tiny
    drawn = prioritized(priorities, capacity=10_000).sample(10_000).indices
    assert set(drawn.tolist()) == {3, 70, 598}


@pytest.mark.parametrize(
    ("indices", "priorities", "error", "message"),
    [
        ([0, 1], [5, -1], ValueError, "priorities[1] is -1; expected a number from 0"),
        ([0, 1], [5, np.nan], ValueError, "priorities[1] is nan"),
        ([0, 1], [5, np.inf], ValueError, "priorities[1] is inf"),
        ([0, 3], [5, 5], IndexError, "indices[1] is 3; expected an index from 0 to 2"),
        ([0, -1], [5, 5], IndexError, "indices[1] is -1"),
        ([0, 0.5], [5, 5], ValueError, "indices[1] is 0.5"),
        ([True, False], [5, 5], TypeError, "indices holds booleans"),
        ([0, 1], [5], ValueError, "priorities has shape (1,); expected (2,)"),
    ],
)
def test_bad_priorities_change_nothing(indices, priorities, error, message):
    buffer = prioritized([1, 2, 3])
    with pytest.raises(error, match=re.escape(message)):
        buffer.update_priorities(indices, priorities)
    assert_same(buffer.sample(100), prioritized([1, 2, 3]).sample(100))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_priorities_may_be_a_column_of_td_errors_and_the_last_one_counts(dtype):
    buffer = prioritized([1, 1, 1])
    errors = torch.tensor([[1.0], [2.0], [3.0], [0.5]], dtype=dtype, requires_grad=True)
    buffer.update_priorities(torch.tensor([2, 1, 2, 0], dtype=torch.int32), errors)
    assert_same(buffer.sample(100), prioritized([0.5, 2, 3]).sample(100))


@KINDS
def test_bad_requests(kind):
    with pytest.raises(ValueError, match="nothing to sample: the buffer is empty"):
        kind(5, 2).sample(1)
    buffer = counted(5, 8, kind)
    for size in 0, -1, 2.5, (2, 0), 2**63:
        with pytest.raises(ValueError, match="batch_size is"):
            buffer.sample(size)
    for size in 2**62, (2**40, 2**40), (1,) * 70:
        with pytest.raises(ValueError, match=r"batch_size asks for|axes"):
            buffer.sample(size)
    for index in 2, 8, -1, -(2**63):
        with pytest.raises(IndexError, match=rf"indices\[1\] is {index}; .* from 3 to 7"):
            buffer.take([3, index])
    assert_same(buffer.sample(np.uint8(9)), counted(5, 8, kind).sample(9.0))


def test_bad_prioritized_requests():
    with pytest.raises(ValueError, match="every priority is 0"):
        prioritized([0, 0]).sample(1)
    with pytest.raises(ValueError, match="beta is nan"):
        prioritized([1]).sample(1, beta=np.nan)


@KINDS
def test_one_seed_gives_the_same_draws_however_they_are_cut_into_calls(kind):
    whole, pieces, other = (counted(50, 70, kind, seed=seed) for seed in (1, 1, 2))
    burst = whole.sample((7, 100))
    assert burst.obs.shape == (7, 100, 2)
    for row in burst.indices:
        assert_same(pieces.sample(100).indices, row)
    assert (other.sample(100).indices != burst.indices[0]).any()


@KINDS
def test_a_batch_shares_memory_with_its_tensors_and_with_nothing_else(kind):
    buffer = counted(5, 5, kind, gamma=0.5)
    batch, expected = buffer.sample(9), counted(5, 5, kind, gamma=0.5).sample(9)
    buffer.extend(*counting(5, 10))
    buffer.sample(9)
    assert_same(batch, expected)
    for array, tensor in zip(batch, batch.to_torch(), strict=True):
        assert tensor is None if array is None else tensor.data_ptr() == array.ctypes.data
    assert batch.to_torch("meta").obs.is_meta


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators differ")
@pytest.mark.skipif("libasan" in os.environ.get("LD_PRELOAD", ""), reason="it replaces malloc")
def test_wide_batches_cause_no_page_faults_in_a_new_process():
    script = """
import resource, numpy as np, fastrl
buffer, obs = fastrl.ReplayBuffer(10, 376), np.zeros(376)
buffer.add(obs, 0, 0, obs, False, False)
for n_batches in 10, 100:
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(n_batches):
        buffer.sample(1024)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 1000


def test_to_torch_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ModuleNotFoundError, match="`torch` extra"):
        counted(1, 1).sample(1).to_torch()


@KINDS
@pytest.mark.parametrize("tensors", [False, True])
def test_out_is_filled_in_place(kind, tensors):
    def build():
        buffer = kind(9, {"a": 2, "b": ()}, gamma=0.5, seed=0)
        obs, actions, rewards, next_obs, *flags = counting(0, 9)
        parts = ({"a": x, "b": -x[:, 0]} for x in (obs, next_obs))
        buffer.extend(next(parts), actions, rewards, next(parts), *flags)
        return buffer

    buffer, twin = build(), build()
    arrays, _ = buffer.sample((2, 300)), twin.sample((2, 300))
    out = arrays.to_torch() if tensors else arrays
    assert buffer.sample((2, 300), out=out) is out
    assert_same(arrays, twin.sample((2, 300)))
    indices = 8 - arrays.indices
    assert buffer.take(indices, out=out).weights is None
    assert_same(arrays[:7], twin.take(indices)[:7])


def test_columns_of_out_that_were_not_filled_are_not_returned():
    out = counted(9, 9, PrioritizedReplayBuffer, gamma=0.5).sample(4)
    batch = counted(9, 9).sample(4, out=out)
    assert batch.obs is out.obs
    assert (batch.discounts, batch.weights) == (None, None)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"obs": np.zeros((5, 2), "f4")}, ValueError, "out.obs has shape (5, 2); expected (4, 2)"),
        ({"rewards": np.zeros(4)}, TypeError, "out.rewards has dtype float64; expected float32"),
        ({"rewards": np.zeros(4, ">f4")}, TypeError, "out.rewards has dtype >f4"),
        ({"indices": np.zeros(8, int)[::2]}, ValueError, "out.indices is read-only or strided"),
        ({"indices": np.frombuffer(bytes(32), int)}, ValueError, "out.indices is read-only"),
        ({"actions": [0] * 4}, TypeError, "out.actions is a list"),
        ({"discounts": None}, TypeError, "out.discounts is"),
    ],
)
def test_a_bad_out_is_refused_before_any_draw(change, error, message):
    buffer, twin = counted(9, 9, gamma=1), counted(9, 9, gamma=1)
    out = buffer.take([0, 0, 0, 0])
    with pytest.raises(error, match=re.escape(message)):
        buffer.sample(4, out=out._replace(**change))
    with pytest.raises(TypeError, match=r"out is a tuple; expected a fastrl\.Batch"):
        buffer.sample(4, out=tuple(out))
    assert_same(out, twin.take([0, 0, 0, 0]))
    assert_same(buffer.sample(4, out=Batch(*out)), twin.sample(4))
