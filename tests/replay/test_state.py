"""Copies, pickles and sizes above 4 GiB."""

import copy
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import fastrl
from fastrl import PrioritizedReplayBuffer, ReplayBuffer
from fastrl.kernels.replay.ring import Ring

from ..io.helpers import peak_of, reloaded
from .helpers import assert_same, counted, counting, everything


def read_only_pickle(buffer):
    """As joblib hands large arrays to its workers."""
    arrays = []
    stream = pickle.dumps(buffer, 5, buffer_callback=arrays.append)
    return pickle.loads(stream, buffers=[bytes(array) for array in arrays])


def restored(buffer):
    other = type(buffer)(1, ())
    other.load_state_dict(buffer.state_dict())
    return other


COPIES = {
    "state dict": restored,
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


def test_unpickling_takes_over_the_frames():
    buffer = counted(2000, 2500, width=1000)
    stream = pickle.dumps(buffer, 5)
    loaded, peak = peak_of(lambda: pickle.loads(stream))
    assert_same(everything(loaded), everything(buffer))
    assert peak < 2.2 * buffer.nbytes  # An empty buffer reserves frames first, and touches none.


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("keys", ["x", "xy"])
def test_a_pool_that_has_grown_is_copied_whole(how, keys):
    buffer, rng = (
        ReplayBuffer(40, dict.fromkeys(keys, (2, 3)), frame_stack=2),
        np.random.default_rng(0),
    )
    before = buffer.nbytes
    for t in range(60):
        obs, next_obs = ({key: rng.random((2, 3)) for key in keys} for _ in range(2))
        buffer.add(obs, t, t, next_obs, False, False)
    assert buffer.nbytes > 2 * before
    assert_same(everything(COPIES[how](buffer)), everything(buffer))


class Labelled(ReplayBuffer):
    def __init__(self, label):
        super().__init__(5, 2)
        self.label = label


@pytest.mark.parametrize("how", list(COPIES)[1:])
def test_a_subclass_keeps_its_class_and_attributes(how):
    twin = COPIES[how](Labelled(["a"]))
    assert (type(twin), twin.label, twin.capacity) == (Labelled, ["a"], 5)


def test_a_state_dict_takes_a_buffer_back():
    buffer = counted(50, 70, PrioritizedReplayBuffer, frame_stack=2)
    checkpoint = buffer.state_dict()
    expected = buffer.sample(30)
    for _ in range(2):
        buffer.extend(*counting(70, 120))
        buffer.load_state_dict(checkpoint)
        assert_same(buffer.sample(30), expected)
    with pytest.raises(TypeError, match="expected the state_dict of a ReplayBuffer"):
        counted(5, 5).load_state_dict(checkpoint)


def busy(mode):
    """A buffer in which nothing that changes as it runs still has its first value."""
    options = {"n_envs": 2, "n_steps": 2, "gamma": 0.5, "frame_stack": 2, "seed": 0}
    buffer = PrioritizedReplayBuffer(8, 2, autoreset_mode=mode, **options)
    obs, zeros = np.arange(28.0).reshape(7, 2, 2), np.zeros((6, 2))
    truncated = np.arange(12).reshape(6, 2) % (8 if mode == "SameStep" else 16) == 2
    buffer.add(obs[0], [0, 0], [0, 0], obs[0], [0, 0], [0, 0])
    buffer.clear()
    buffer.extend(obs[:-1], zeros, zeros + 1, obs[1:], zeros, truncated)
    buffer.add(obs[-1], [1, 2], [3, 4], obs[0], [False, True], [mode != "SameStep", False])
    buffer.update_priorities(buffer.sample(3).indices, [2, 3, 4])
    buffer.gamma = 0.25
    return buffer


def inside(value):
    """Every attribute below an object, found without the help of `state_dict`."""
    if isinstance(value, Ring):
        return inside([value.span(), value.masses(), value.gamma, value.autoreset, value.blocks])
    if isinstance(value, np.random.BitGenerator):
        return inside(value.state)
    if type(value).__module__.startswith("fastrl") and hasattr(value, "__dict__"):
        return inside({k: v for k, v in vars(value).items() if k != "_priority_exponent"})
    if isinstance(value, dict):
        return {key: inside(item) for key, item in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        return np.concatenate(value).tobytes().rstrip(b"\0")  # A pool's blocks may be merged.
    if isinstance(value, list | tuple):
        return [inside(item) for item in value]
    return value.tobytes() if isinstance(value, np.ndarray) else value


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep"])
@pytest.mark.parametrize("how", [*COPIES, "file"])
def test_no_field_of_running_state_is_left_out(how, mode, tmp_path):
    buffer = busy(mode)
    twin = reloaded(buffer, tmp_path) if how == "file" else COPIES[how](buffer)
    assert inside(twin) == inside(buffer)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("oldest", lambda _: 10),
        ("latest", lambda _: np.array([9])),
        ("frames", lambda frames: {"0": frames["0"][:1]}),
        ("masses", np.negative),
        ("highest_mass", lambda _: 0.5),
        ("continues", lambda links: links + 1),
        ("next_obs", lambda frames: frames + 2**31),
    ],
)
def test_a_damaged_state_is_refused_and_changes_nothing(name, damage):
    buffer = counted(9, 9, PrioritizedReplayBuffer, frame_stack=2)
    state, before = copy.deepcopy(buffer.state_dict()), everything(buffer)
    with pytest.raises(ValueError, match=r"damaged|beyond the newest"):
        buffer.load_state_dict(state | {name: damage(state[name])})
    assert_same(everything(buffer), before)


def test_indices_count_beyond_32_bits():
    buffer = counted(8, 8, PrioritizedReplayBuffer)
    buffer.load_state_dict(buffer.state_dict() | {"oldest": 2**40, "n_added": 2**40 + 8})
    buffer.extend(*counting(8, 11))
    buffer.update_priorities(2**40 + np.arange(10), np.zeros(10))
    assert (everything(buffer).indices - 2**40).tolist() == list(range(3, 11))
    assert set(buffer.sample(20).actions.tolist()) == {10}


def test_a_file_of_version_1_awaits_its_reset_step():
    """Release 0.1.0 wrote it in NextStep mode, just as the second of two envs terminated."""
    buffer = fastrl.load(Path(__file__).with_name("next_step-1.fastrl"))
    buffer.add([1, 11], [0, 0], [5, 0], [2, 10], [0, 0], [0, 0])
    assert everything(buffer).rewards.tolist() == [1, 2, 5]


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
