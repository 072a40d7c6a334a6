"""Files with good checksums, of which one field or array is changed."""

import copy
import gc
import time
import warnings
from contextlib import suppress
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import fastrl
from fastrl._io.fields import ArgumentError
from fastrl._io.kinds import KINDS
from fastrl._io.reading import MismatchError

from ..io.helpers import pack, unpacked
from ..io.samples import SAMPLES, corridor, file_of, learnt
from .harness import REFUSALS, _capped, fuzz

NO_COLUMNS = {"$array": "none.npy", "dtype": "<f8", "shape": [2**40, 0]}
ODD = [
    *(None, True, -1, 0, 1, 2, 5, 0.5, 2**20, 2**27, 2**40, 2**62, 2**70, 1e308),
    *("x", "O", "os:system", [], [2], [2**16] * 2, {}, {"$tuple": [1]}),
    *({"$float": "nan"}, {"$float": "inf"}, {"$kind": "ByVisits", "$version": 1, "power": 1}),
]
ENTRIES = 0, 1, 2, 7, -1, 2**31 - 1, 2**62, np.nan, np.inf, -1e308
# No array need be as large as these, so a good file too can ask for more memory than there is.
COSTLY = {"capacity", "n_envs", "n_actions", "shape", "hidden"}


def odd_arrays(array):
    rows = np.atleast_1d(array)
    yield from (rows[:0], rows[:-1], np.concatenate([rows, rows[:1]]), rows[None], rows.T)
    yield from (rows[..., :0], rows[::-1], np.zeros_like(rows), np.zeros((), rows.dtype))
    with np.errstate(all="ignore"):
        yield from (array.astype(dtype) for dtype in ("?", "i1", ">u8", "f2", "c16"))
        for k, entry in enumerate(ENTRIES if array.size else ()):
            for position in slice(None), (k * 7) % array.size:
                spoilt = array.copy()
                spoilt.flat[position] = np.array(entry).astype(array.dtype)
                yield spoilt


def changes(node, arrays, path=()):
    """Pairs of a place in the header and what to put there."""
    if len(path) > 1:
        yield from ((path, value) for value in ODD)
    if isinstance(node, dict) and "$array" in node:
        yield from ((path, array) for array in odd_arrays(arrays[node["$array"]]))
    elif isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from changes(node[key], arrays, (*path, key))


def changed(header, arrays, path, value):
    node = header = copy.deepcopy(header)
    for key in path[:-1]:
        node = node[key]
    if isinstance(value, np.ndarray):
        name = node[path[-1]]["$array"]
        arrays = arrays | {name: np.array(value, order="C")}
        value = {"$array": name, "dtype": value.dtype.str, "shape": value.shape}
    node[path[-1]] = value
    return header, arrays


def use(loaded):
    repr(loaded)
    if isinstance(loaded, fastrl.MDP):
        fastrl.bellman_backup(loaded, np.zeros(loaded.n_states), gamma=0.5)
        fastrl.QLearning(loaded, seed=0).learn(steps=200)
    elif isinstance(loaded, fastrl.ReplayBuffer):
        batch = loaded.sample((9, loaded.n_envs))
        columns = batch.obs, batch.actions, batch.rewards, batch.next_obs
        loaded.extend(*columns, batch.terminated, batch.terminated)
        loaded.sample(50)
    elif isinstance(loaded, fastrl.Features):
        loaded(np.ones((2, loaded.n_inputs)))
    elif isinstance(loaded, fastrl.LSPIResult):
        loaded.greedy_actions([0, 1])
    elif isinstance(loaded, fastrl.SweepResult):
        loaded.to_frame(runs=True)
    elif hasattr(loaded, "learn"):
        with suppress(TypeError):  # no env
            loaded.learn(steps=30)
        if loaded.n_envs < 100:
            loaded.end_episode()


def outcome(file, given):
    gc.disable()  # A collection's time depends on the earlier tests, and not on this file.
    started = time.thread_time()
    try:
        loaded = fastrl.load(file, **given)
    except (fastrl.FileFormatError, ArgumentError, MismatchError):
        return "refused" if time.thread_time() - started < 1 else "refused slowly"
    finally:
        gc.enable()
    with suppress(*REFUSALS):
        use(loaded)
    return "used"


def faults_in(source, folder, given=dict, trials=None):
    header, arrays = unpacked(source)
    tried, outcomes = list(changes(header, arrays)), []
    assert outcome(source, given()) == "used"  # which compiles
    for k in np.random.default_rng(0).permutation(len(tried))[:trials]:
        path, value = tried[k]
        file = pack(folder / "odd", *changed(header, arrays, path, value))
        with _capped(), warnings.catch_warnings(action="ignore"):
            try:
                outcomes.append((outcome(file, given()), path, value))
            except Exception as error:
                if not (isinstance(error, MemoryError) and COSTLY & set(path)):
                    outcomes.append((repr(error), path, value))
    assert "refused" in (found for found, *_ in outcomes)
    return [f"{trial!r:.300}" for trial in outcomes if trial[0] not in ("refused", "used")]


@pytest.mark.parametrize("trials", [30, pytest.param(3000, marks=pytest.mark.long)])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_refused_or_safe_to_use(kind, trials, tmp_path):
    faults = faults_in(file_of(kind), tmp_path, SAMPLES[kind].given, trials)
    assert not faults, "\n".join(faults)


def translated():
    parts = {
        "a": spaces.MultiBinary(2),
        "b": spaces.Tuple([spaces.MultiDiscrete([2, 2]), spaces.Box(0, 1, (1,), int)]),
    }
    space = spaces.Dict(parts, seed=0)
    env = gym.wrappers.TransformObservation(
        corridor().to_gymnasium(), lambda _: space.sample(), space
    )
    return fastrl.QLearning(env, seed=0)


LEARNERS = {
    "an aliased model": lambda: fastrl.QLearning("Blackjack-v1", seed=0),
    "a stepped model": lambda: fastrl.Sarsa(corridor(), valid="action_mask", lam=0.5, seed=0),
    "translated spaces": translated,
    "a window of features": lambda: fastrl.Sarsa(corridor(), features=np.eye(5), n_steps=3, seed=0),
    "a stepped twin": lambda: fastrl.TDPrediction(
        "MountainCar-v0", features=fastrl.FourierBasis([-1, -1], 1), policy=coasting, seed=0
    ),
}


def coasting(car):
    return 1


@pytest.mark.long
@pytest.mark.parametrize("name", LEARNERS)
def test_other_learners_are_refused_or_safe_to_use(name, tmp_path):
    agent = learnt(LEARNERS[name](), 7)
    agent.save(tmp_path / "agent")
    given = {"policy": coasting} if agent.policy is coasting else {}
    faults = faults_in(tmp_path / "agent", tmp_path, lambda: given)
    assert not faults, "\n".join(faults)


def nested(depth, wrap, inner):
    for _ in range(depth):
        inner = wrap(inner)
    return inner


def test_a_small_header_cannot_cost_much(tmp_path):
    header, arrays = unpacked(file_of("SweepResult"))
    many_axes = NO_COLUMNS | {"shape": [2**62] * 100_000}
    for settings, message in [
        (NO_COLUMNS, "more than the file holds"),
        (many_axes, "number of axes"),
        (nested(600, lambda x: [x], 0), "recursion"),
        (nested(9, lambda x: {"$kind": "ByVisits", "$version": 1, "power": x}, 1), "depth"),
    ]:
        content = header["content"] | {"settings": settings}
        with _capped(), pytest.raises(fastrl.FileFormatError, match=message):
            fastrl.load(pack(tmp_path / "odd", header | {"content": content}, arrays))


def test_paths_and_envs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    agent = fastrl.load(file_of("QLearning"))
    fuzz(agent.save, {"path": "agent"}, accepts={"path": "text"})
    fuzz(partial(fastrl.load, "agent"), {"env": corridor()}, result=lambda loaded: loaded.q)

    def load(path):
        try:
            return fastrl.load(path).q
        except OSError as error:  # A missing file is Python's usual error.
            raise ValueError(f"path: {error.strerror}") from error

    fuzz(load, {"path": "agent"}, of=fastrl.load, accepts={"path": "text"})
