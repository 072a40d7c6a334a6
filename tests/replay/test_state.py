"""Copies, pickles and sizes above 4 GiB."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest

from fastrl import PrioritizedReplayBuffer, ReplayBuffer
from fastrl._replay.storage import Storage

from .helpers import assert_same, counted, counting, everything


def read_only_pickle(buffer):
    """As joblib hands large arrays to its workers."""
    arrays = []
    stream = pickle.dumps(buffer, 5, buffer_callback=arrays.append)
    return pickle.loads(stream, buffers=[bytes(array) for array in arrays])


COPIES = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "protocol 2": lambda buffer: pickle.loads(pickle.dumps(buffer, 2)),
    "protocol 5": lambda buffer: pickle.loads(pickle.dumps(buffer, 5)),
    "read-only": read_only_pickle,
}


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("kind", [ReplayBuffer, PrioritizedReplayBuffer])
@pytest.mark.parametrize(("n", "frame_stack"), [(0, 2), (20, 1), (20, 2), (70, 1), (70, 2)])
def test_a_copy_carries_on_like_the_original_and_apart_from_it(how, kind, n, frame_stack):
    def start():
        buffer = counted(50, n, kind, n_steps=3, gamma=0.5, frame_stack=frame_stack)
        if n and kind is PrioritizedReplayBuffer:
            buffer.update_priorities(buffer.sample(30).indices, np.arange(30))
        return buffer

    original, never_copied = start(), start()
    twin = COPIES[how](original)
    assert type(twin) is kind
    never_copied.extend(*counting(n, n + 25))
    expected = never_copied.sample(200)
    for buffer in twin, original:
        assert buffer.indices.stop == n
        buffer.extend(*counting(n, n + 25))
        assert_same(buffer.sample(200), expected)


def test_only_the_written_part_is_saved():
    assert len(pickle.dumps(counted(100_000, 10, PrioritizedReplayBuffer, width=500))) < 30_000


@pytest.mark.parametrize("width", [100, 1000])
def test_saving_makes_no_second_copy(width, tmp_path):
    buffer = counted(10_000, 12_000, PrioritizedReplayBuffer, width)
    tracemalloc.start()
    with open(tmp_path / "buffer", "wb") as file:
        pickle.dump(buffer, file, protocol=5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < buffer.nbytes / 20


def with_record(state, name, value):
    records = state.records.copy()
    records[name][0] = value
    return state._replace(records=records)


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state._replace(n_added=3),
        lambda state: state._replace(oldest=-1),
        lambda state: state._replace(latest=np.array([9])),
        lambda state: state._replace(frames=[]),
        lambda state: state._replace(masses=-state.masses),
        lambda state: with_record(state, "marks", 2**31),
        lambda state: with_record(state, "next_obs", 2**31),
    ],
)
def test_a_damaged_state_is_refused(damage):
    storage = counted(9, 9, PrioritizedReplayBuffer, frame_stack=2)._storage
    with pytest.raises(ValueError, match="damaged"):
        Storage(storage.layout, storage.settings, 0, damage(storage.state()))


def test_indices_count_beyond_32_bits():
    buffer = counted(8, 8, PrioritizedReplayBuffer)
    old = buffer._storage
    state = old.state()._replace(oldest=2**40, n_added=2**40 + 8)
    buffer._storage = Storage(old.layout, old.settings, 0, state)
    buffer.extend(*counting(8, 11))
    buffer.update_priorities(2**40 + np.arange(10), np.zeros(10))
    assert (everything(buffer).indices - 2**40).tolist() == list(range(3, 11))
    assert set(buffer.sample(20).actions.tolist()) == {10}


@pytest.mark.long
@pytest.mark.parametrize(("width", "frame_stack"), [(250, 1), (2000, 1), (4000, 2)])
def test_a_buffer_above_4_gib_works_and_can_be_saved(width, frame_stack, tmp_path):
    capacity = 2_300_000 if width == 250 else 600_000
    buffer = ReplayBuffer(capacity, width, n_steps=2, gamma=1, frame_stack=frame_stack, seed=0)
    slide = np.arange(width, dtype=np.float32) * frame_stack // width
    for begin in range(0, capacity + 50_000, 5000):
        obs, actions, rewards, next_obs, *flags = counting(begin, begin + 5000, width)
        buffer.extend(obs + slide, actions, rewards, next_obs + slide, *flags)
    assert 2**32 < buffer.nbytes < 1.3 * 2**32
    with open(tmp_path / "buffer", "wb") as file:
        pickle.dump(buffer, file, protocol=5)
    batch, end = buffer.sample(10_000), buffer.indices.stop
    assert_same(batch.obs, batch.indices[:, None].astype("f4") + slide)
    assert_same(batch.next_obs, np.minimum(batch.indices + 2, end)[:, None].astype("f4") + slide)
    del buffer
    with open(tmp_path / "buffer", "rb") as file:
        assert_same(pickle.load(file).sample(10_000), batch)
    (tmp_path / "buffer").unlink()
