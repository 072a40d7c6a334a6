"""What comes back from a file is what went in."""

import pickle
import threading

import numpy as np
import pytest
from scipy import sparse

import fastrl
from fastrl import MDP, PrioritizedReplayBuffer, ReplayBuffer, envs
from fastrl._io import arrays
from fastrl._io.kinds import KINDS
from fastrl._io.writing import save

from ..replay.helpers import assert_same, counted, counting, everything
from .helpers import contents, peak_of, reloaded
from .samples import FILES, SAMPLES, file_of, forest


@pytest.fixture(params=[arrays.BLOCK_BYTES, 64], ids=["one block", "many blocks"])
def blocks(request, monkeypatch):
    monkeypatch.setattr(arrays, "BLOCK_BYTES", request.param)
    monkeypatch.setattr("fastrl._mdp.saving.BLOCK_BYTES", request.param)
    monkeypatch.setattr("fastrl._replay.columns._ROWS", request.param // 8)


@pytest.mark.parametrize("path", sorted(FILES.glob("*.fastrl")), ids=lambda path: path.stem)
def test_the_files_of_every_version_open(path):
    kind = path.stem.partition("-")[0]
    sample = SAMPLES[kind]
    loaded = fastrl.load(path, **sample.given())
    assert type(loaded).__name__ == kind
    assert sample.facts(loaded) == sample.expected


@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_keeps_its_layout_until_its_version_rises(kind, tmp_path):
    assert file_of(kind).exists(), "add a sample, and run `python -m tests.io.samples`"
    sample = SAMPLES[kind]
    save(fastrl.load(file_of(kind), **sample.given()), tmp_path / "again")
    assert contents(tmp_path / "again") == contents(file_of(kind))
    assert sample.facts(reloaded(sample.make(), tmp_path, **sample.given())) == sample.expected


def chances(shape, share=1.0):
    rng = np.random.default_rng(0)
    P = rng.random(shape) * (rng.random(shape) < share)
    P[..., 0] += 0.1
    return P / P.sum(axis=-1, keepdims=True)


MASKS = {"terminal": np.arange(30) % 7 == 3, "valid": chances((30, 3), 0.6) > 0}
MODELS = {
    "dense": lambda: MDP(chances((30, 3, 30)), chances((30, 3)), start=chances(30)),
    "dense float32, masked": lambda: MDP(
        chances((30, 3, 30)).astype("f4"), chances((30, 3, 30)), **MASKS, time_limit=9
    ),
    "dense by action": lambda: MDP.from_action_matrices(chances((3, 30, 30)), chances(30), **MASKS),
    "dense turned sparse": lambda: MDP(chances((99, 2, 99), 0.02) * (1 + 8e-15), chances(99)),
    "sparse by action": lambda: MDP.from_action_matrices(
        list(map(sparse.csr_array, chances((3, 30, 30), 0.2))), chances((3, 30, 30)), **MASKS
    ),
    "shared": lambda: MDP(sparse.csr_array(chances((90, 30), 0.2)), chances((30, 3)), copy=False),
    "pairs": lambda: MDP.from_pairs([1, 0, 1], [2, 0, 0], chances((3, 2)), [1, 2, 3]),
    "FrozenLake": lambda: MDP.from_gymnasium("FrozenLake-v1"),
    "gambler": lambda: envs.gambler(20),
    "windy": lambda: envs.windy_gridworld(king_moves=True, gust=0.5),
    "jumps": envs.jump_gridworld,
}


@pytest.mark.usefixtures("blocks")
@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_plans_and_simulates_to_the_same_bits(name, tmp_path):
    def behaviour(mdp):
        solution, agent = fastrl.solve(mdp, gamma=0.9), fastrl.QLearning(mdp, seed=0)
        agent.learn(steps=2000)
        return mdp.start, mdp.terminal, mdp.valid, solution.v, solution.q, agent.q

    mdp = MODELS[name]()
    mdp.save(tmp_path / "model")
    loaded = fastrl.load(tmp_path / "model")
    assert (type(loaded), repr(loaded)) == (type(mdp), repr(mdp))
    assert_same(behaviour(loaded), behaviour(mdp))


def test_what_a_model_never_reads_is_not_saved(tmp_path):
    P, R = chances((3, 2, 3)), np.ones((3, 2, 3))
    P[2] = R[2] = np.nan
    loaded = reloaded(MDP(P, R, terminal=[0, 0, 1]), tmp_path)
    assert fastrl.solve(loaded, gamma=0).v == pytest.approx([1, 1, 0])


def test_a_users_subclass_comes_back_as_its_base(tmp_path):
    class Grid(MDP):  # the name of another kind
        pass

    assert type(reloaded(Grid(chances((2, 1, 2)), [0, 1]), tmp_path)) is MDP


@pytest.mark.parametrize(
    "solve",
    [
        lambda: fastrl.solve(envs.gambler(8), gamma=0.9),
        lambda: fastrl.evaluate_policy(forest(), np.full((3, 2), 0.5), gamma=0.9),
        lambda: fastrl.backward_induction(forest(), 4, gamma=1),
        lambda: fastrl.backward_induction(forest(), 0, gamma=1),
        lambda: fastrl.relative_value_iteration(forest()),
    ],
)
def test_a_solution_keeps_every_field(solve, tmp_path):
    solution = solve()
    loaded = pickle.loads(pickle.dumps(reloaded(solution, tmp_path)))
    assert "q" not in vars(solution)
    assert repr(loaded) == repr(solution)
    for name in ("v", "q", "policy", "errors"):
        assert_same(getattr(loaded, name), getattr(solution, name))
    assert (loaded.error_bound, loaded.converged) == (solution.error_bound, solution.converged)


def test_an_infinite_bound_is_saved_as_strict_json(tmp_path):
    solution = fastrl.solve(forest(), gamma=0.9)
    vars(solution)["error_bound"] = np.inf
    assert reloaded(solution, tmp_path).error_bound == np.inf
    assert b"Infinity" not in (tmp_path / "saved").read_bytes()


@pytest.mark.usefixtures("blocks")
@pytest.mark.parametrize("kind", [ReplayBuffer, PrioritizedReplayBuffer])
@pytest.mark.parametrize(
    ("n", "width", "frame_stack"), [(0, 2, 1), (0, 2, 2), (20, 2, 2), (70, 2, 1), (70, 300, 1)]
)
def test_a_loaded_buffer_carries_on_like_one_never_saved(kind, n, width, frame_stack, tmp_path):
    def start():
        buffer = counted(50, n, kind, width, n_steps=3, gamma=0.5, frame_stack=frame_stack)
        if n and kind is PrioritizedReplayBuffer:
            buffer.update_priorities(buffer.sample(30).indices, np.arange(30))
        return buffer

    def carry_on(buffer):
        buffer.extend(*counting(n, n + 25, width))
        return buffer.sample(200)

    original = start()
    original.save(tmp_path / "buffer")
    loaded, expected = fastrl.load(tmp_path / "buffer"), carry_on(start())
    assert type(loaded) is kind
    assert_same(carry_on(pickle.loads(pickle.dumps(loaded))), expected)
    assert_same(carry_on(loaded), expected)
    assert_same(carry_on(original), expected)


@pytest.mark.usefixtures("blocks")
@pytest.mark.parametrize("frame_stack", [1, 2])
@pytest.mark.parametrize("cleared", [False, True])
def test_a_buffer_keeps_odd_keys_dtypes_and_envs_out_of_step(frame_stack, cleared, tmp_path):
    dtypes = {"a/b": "uint8", 3: "float64", ("$x", 1): "bool", "z": "complex64"}
    options = {"action_shape": (2, 1), "action_dtype": "float16", "autoreset_mode": "Disabled"}
    options |= {"n_envs": 3, "n_steps": 4, "gamma": 0.9, "frame_stack": frame_stack, "seed": 0}
    buffer = ReplayBuffer(40, dict.fromkeys(dtypes, (2, 3)), dtypes, **options)

    def fill(buffer, begin, end):
        rng = np.random.default_rng(begin)
        for t in range(begin, end):  # the frames that no step shares make the pool grow
            obs = {key: rng.integers(2, size=(2, 3)) * (t % 5 > 2) for key in dtypes}
            ends = rng.random(2) < 0.1
            buffer.add_from(int(rng.integers(3)), obs, rng.random((2, 1)), t, obs, *ends)

    fill(buffer, 0, 100)
    if cleared:
        buffer.clear()
    loaded = reloaded(buffer, tmp_path)
    fill(buffer, 100, 120), fill(loaded, 100, 120)
    assert_same(everything(loaded), everything(buffer))
    assert_same(loaded.sample(50), buffer.sample(50))


def test_a_buffer_that_changes_in_mid_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    buffer, write = counted(50, 60), arrays.write
    buffer.save(tmp_path / "buffer")

    def disturbed(stream, array):
        thread = threading.Thread(target=buffer.extend, args=counting(60, 61))
        thread.start(), thread.join()
        write(stream, array)

    monkeypatch.setattr(arrays, "write", disturbed)
    with pytest.raises(RuntimeError, match="another thread changed the ReplayBuffer"):
        buffer.save(tmp_path / "buffer")
    assert fastrl.load(tmp_path / "buffer").indices == range(10, 60)


@pytest.mark.parametrize(
    "make",
    [
        lambda: counted(40_000, 50_000, PrioritizedReplayBuffer, 100),
        lambda: counted(8_000, 10_000, ReplayBuffer, 1000),
        lambda: MDP.from_action_matrices(chances((4, 1000, 1000)), np.zeros(1000)),
    ],
    ids=["records", "frames", "model"],
)
def test_saving_and_loading_make_no_second_copy(make, tmp_path):
    value, path = make(), tmp_path / "large"
    reloaded(value, tmp_path)  # imports and compiles
    assert peak_of(lambda: value.save(path))[1] < path.stat().st_size / 10
    loaded, peak = peak_of(lambda: fastrl.load(path))
    # A buffer is first made empty, with frames that are reserved and never touched.
    untouched = loaded.nbytes if getattr(loaded, "capacity", 0) == 8000 else 0
    assert peak - untouched < 1.15 * path.stat().st_size
