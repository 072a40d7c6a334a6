"""The drop-in beside the buffers it replaces, alone and inside real training runs."""

import copy
import importlib
import io
import pickle
import sys
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common import buffers
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.save_util import save_to_pkl
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from fastrl.dropin import sb3

from ..io.helpers import peak_of
from .samples import FILES, SAMPLES, filled_model, with_time

OBSERVATIONS = [
    spaces.Box(-1, 1, (3,), np.float64),
    spaces.Box(0, 255, (3, 20, 20), np.uint8),
    spaces.Discrete(5),
    spaces.MultiDiscrete([3, 4]),
    spaces.MultiBinary([2, 2]),
    spaces.Dict(id=spaces.Discrete(5), position=spaces.Box(-1, 1, (2,))),
]
ACTIONS = [spaces.Discrete(3), spaces.Box(-1, 1, (2, 2), np.float64), spaces.MultiDiscrete([2, 3])]
ARRAYS = "observations", "next_observations", "actions", "rewards", "dones", "timeouts"


def seed_globally():
    np.random.seed(0)  # noqa: NPY002


def feed(pair, n_steps, n_envs):
    rng = np.random.default_rng(0)
    obs_space = gym.vector.utils.batch_space(pair[0].observation_space, n_envs)
    action_space = gym.vector.utils.batch_space(pair[0].action_space, n_envs)
    for _ in range(n_steps):
        done = rng.random(n_envs) < 0.4
        infos = [{"TimeLimit.truncated": end and rng.random() < 0.5} for end in done]
        step = obs_space.sample(), obs_space.sample(), action_space.sample(), rng.random(n_envs)
        for buffer in pair:
            buffer.add(*step, done, infos)


def assert_same_samples(ours, theirs, env=None, **tolerance):
    batches = []
    for buffer in ours, theirs:
        seed_globally()
        batch = buffer.sample(200, env)
        if batch.discounts is not None:  # they count only where the episode goes on
            batch = batch._replace(discounts=batch.discounts * (1 - batch.dones))
        batches.append(batch)
    assert type(batches[0]) is type(batches[1])
    torch.testing.assert_close(*batches, **{"rtol": 0, "atol": 0} | tolerance)


@pytest.mark.parametrize("obs_space", OBSERVATIONS, ids=lambda space: type(space).__name__)
@pytest.mark.parametrize("action_space", ACTIONS, ids=lambda space: type(space).__name__)
@pytest.mark.parametrize(("n_envs", "timeouts"), [(1, True), (3, True), (2, False)])
def test_samples_and_attributes_are_those_of_the_original(
    obs_space, action_space, n_envs, timeouts
):
    name = "DictReplayBuffer" if isinstance(obs_space, spaces.Dict) else "ReplayBuffer"
    arguments = 20, obs_space, action_space, "cpu", n_envs, False, timeouts
    ours, theirs = pair = [getattr(module, name)(*arguments) for module in (sb3, buffers)]
    assert isinstance(ours, type(theirs))
    for n_steps in 4, 21:
        feed(pair, n_steps, n_envs)
        assert_same_samples(ours, theirs)
        for attribute in "pos", "full", "buffer_size", "obs_shape", "action_dim", *ARRAYS:
            np.testing.assert_equal(getattr(ours, attribute), getattr(theirs, attribute))
    for buffer in pair:
        buffer.reset()
    feed(pair, 2, n_envs)
    assert_same_samples(ours, theirs)


def test_setting_pos_empties_the_buffer_or_is_refused():
    arguments = 20, spaces.Box(-1, 1, (3,)), spaces.Discrete(3), "cpu"
    ours, theirs = pair = [module.ReplayBuffer(*arguments) for module in (sb3, buffers)]
    feed(pair, 27, 1)
    for buffer in pair:
        buffer.pos, buffer.full = 0, False
    feed(pair, 3, 1)
    assert_same_samples(ours, theirs)
    ours.pos = 1
    with pytest.raises(ValueError, match="pos was set to 1; expected 3"):
        feed([ours], 1, 1)


def test_reading_the_observations_makes_one_copy_of_them():
    arguments = 400, spaces.Box(0, 255, (50_000,), np.uint8), spaces.Discrete(3), "cpu", 2
    ours, theirs = pair = [module.ReplayBuffer(*arguments) for module in (sb3, buffers)]
    feed(pair, 30, 2)
    tracemalloc.start()
    observations = ours.observations
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * observations.nbytes
    assert np.array_equal(observations, theirs.observations)


def model_for(algorithm, buffer_class, n_envs=2, normalize=False, keyed=False, stack=1, **options):
    """Episodes have a short time limit, and CartPole's also terminate."""
    env = make_vec_env(
        lambda: gym.make(
            "CartPole-v1" if algorithm is DQN else "Pendulum-v1", max_episode_steps=15
        ),
        n_envs,
        wrapper_class=with_time if keyed else None,
    )
    env = VecFrameStack(env, stack) if stack > 1 else env
    return algorithm(
        "MultiInputPolicy" if keyed else "MlpPolicy",
        VecNormalize(env, clip_reward=0.5) if normalize else env,
        replay_buffer_class=buffer_class,
        buffer_size=101,
        learning_starts=20,
        train_freq=4,
        batch_size=16,
        policy_kwargs={"net_arch": [8]},
        seed=0,
        device="cpu",
        **options,
    )


def assert_same_weights(ours, theirs):
    torch.testing.assert_close(ours.policy.state_dict(), theirs.policy.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        (DQN, {"n_envs": 1}),
        (DQN, {"normalize": True}),
        (DQN, {"normalize": True, "keyed": True}),
        (SAC, {"n_envs": 1}),
        (SAC, {"normalize": True}),
        (SAC, {"keyed": True}),
        (TD3, {}),
    ],
)
def test_training_ends_with_the_same_weights_also_across_a_saved_buffer(
    algorithm, options, tmp_path
):
    def train(buffer_class):
        model = model_for(algorithm, buffer_class, **options).learn(120)
        model.save_replay_buffer(tmp_path / "buffer")
        model.replay_buffer = None
        model.load_replay_buffer(tmp_path / "buffer")
        return model.learn(80)

    ours = train(sb3.DictReplayBuffer if "keyed" in options else sb3.ReplayBuffer)
    assert isinstance(ours.replay_buffer, sb3.ReplayBuffer)
    assert ours.replay_buffer.timeouts.any()
    assert_same_weights(ours, train(None))


@pytest.mark.parametrize("version", range(1, sb3._VERSION + 1))
@pytest.mark.parametrize("name", SAMPLES)
def test_the_buffers_that_every_release_saved_open_whole_and_training_goes_on(name, version):
    sample = SAMPLES[name]
    ours, theirs = filled_model(True, **sample | {"n_added": 0}), filled_model(False, **sample)
    ours.load_replay_buffer(FILES / f"{name}-{version}.pkl")
    for buffer in ours.replay_buffer, pickle.loads(pickle.dumps(ours.replay_buffer)):
        for attribute in "pos", "full", *ARRAYS:
            expected = getattr(theirs.replay_buffer, attribute)
            np.testing.assert_equal(getattr(buffer, attribute), expected)
        assert_same_samples(buffer, theirs.replay_buffer)
    if name == "n_steps":  # The original's windows would run across the reset in `learn`.
        theirs = filled_model(True, **sample)
    for model in ours, theirs:
        model.set_random_seed(0)
        model.learn(40)
    assert_same_weights(ours, theirs)


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("name", SAMPLES)
def test_a_pickle_names_nothing_private_of_fastrl(name, protocol):
    named = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(module)
            return super().find_class(module, name)

    buffer = filled_model(True, **SAMPLES[name]).replay_buffer
    feed([buffer], 20, buffer.n_envs)  # Stacks that share no frame make the pool grow.
    buffer.note = "the user's own"
    loaded = Recorder(io.BytesIO(pickle.dumps(buffer, protocol))).load()
    assert {module for module in named if "fastrl" in module} == {"fastrl.dropin.sb3"}
    assert vars(loaded).keys() == vars(buffer).keys()
    twin = copy.deepcopy(buffer)
    feed([twin], 1, buffer.n_envs)
    assert_same_samples(loaded, buffer)


def test_a_pickle_of_a_later_release_is_refused():
    buffer = filled_model(True, 1).replay_buffer
    with pytest.raises(ValueError, match="version 99, which needs a newer fastrl"):
        buffer.__setstate__(buffer.__getstate__() | {"version": 99})


@pytest.mark.parametrize("width", [100, 1000])
def test_saving_makes_no_second_copy(width, tmp_path):
    buffer = sb3.ReplayBuffer(2000, spaces.Box(0, 1, (width,)), spaces.Discrete(2), "cpu", 100)
    feed([buffer], 20, 100)
    peak = peak_of(lambda: save_to_pkl(tmp_path / "buffer.pkl", buffer))[1]
    assert peak < (tmp_path / "buffer.pkl").stat().st_size / 10


def test_a_saved_model_comes_back_with_the_dropin(tmp_path):
    model_for(DQN, sb3.ReplayBuffer).learn(40).save(tmp_path / "model")
    assert type(DQN.load(tmp_path / "model", device="cpu").replay_buffer) is sb3.ReplayBuffer


@pytest.mark.parametrize("normalize", [False, True])
def test_n_step_samples_are_those_of_the_original(normalize):
    common = {"normalize": normalize, "gradient_steps": 0, "gamma": 0.9}
    kwargs = {"n_steps": 3, "gamma": 0.9}
    ours = model_for(DQN, sb3.ReplayBuffer, replay_buffer_kwargs=kwargs, **common).learn(250)
    theirs = model_for(DQN, None, n_steps=3, **common).learn(250)
    env = ours.get_vec_normalize_env()
    assert_same_samples(ours.replay_buffer, theirs.replay_buffer, env, atol=1e-6)


def test_frame_stacks_train_the_same():
    ours = model_for(DQN, sb3.ReplayBuffer, stack=4, replay_buffer_kwargs={"frame_stack": 4})
    assert_same_weights(ours.learn(200), model_for(DQN, None, stack=4).learn(200))


def test_optimize_memory_usage_trains_as_the_original_also_once_the_buffer_is_full():
    options = {
        "optimize_memory_usage": True,
        "replay_buffer_kwargs": {"handle_timeout_termination": False},
    }
    ours, theirs = (model_for(DQN, kind, **options).learn(240) for kind in (sb3.ReplayBuffer, None))
    assert_same_weights(ours, theirs)
    with pytest.warns(UserWarning, match="last trajectory"):
        ours.learn(8)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("made_with", [{}, {"n_steps": 2, "gamma": 0.9}])
def test_assigned_attributes_act_as_in_the_original(made_with, normalize):
    common = {"normalize": normalize, "gradient_steps": 0}
    model = model_for(DQN, sb3.ReplayBuffer, replay_buffer_kwargs=made_with, **common).learn(250)
    ours, env = model.replay_buffer, model.get_vec_normalize_env()
    theirs = model_for(DQN, None, n_steps=2, **common).learn(250).replay_buffer
    for assigned in {"n_steps": 2, "gamma": 0.5}, {"gamma": 0.7}, {"n_steps": 4}, {"device": "cpu"}:
        for buffer in ours, theirs:
            vars(buffer).update(assigned)
        for buffer in pickle.loads(pickle.dumps(ours)), ours:
            assert_same_samples(buffer, theirs, env, atol=1e-6)
    ours.gamma = 2
    with pytest.raises(ValueError, match="gamma is 2"):
        ours.sample(1)


def test_an_assigned_size_needs_a_reset():
    arguments = spaces.Box(-1, 1, (3,)), spaces.Discrete(3), "cpu"
    ours, theirs = pair = [module.ReplayBuffer(20, *arguments) for module in (sb3, buffers)]
    ours.buffer_size = theirs.buffer_size = 5
    feed(pair, 7, 1)
    with pytest.raises(ValueError, match=r"were set to \(5, 1, 1\); expected \(20, 1, 1\)"):
        ours.sample(1)
    ours.reset(), theirs.reset()
    feed(pair, 7, 1)
    assert_same_samples(ours, theirs)


def test_bad_use_is_refused():
    buffer = sb3.ReplayBuffer(5, spaces.Discrete(2), spaces.Discrete(2), "cpu")
    zero = np.zeros(1)
    with pytest.raises(ValueError, match=r"reward\[0\] is nan"):
        buffer.add(zero, zero, zero, zero + np.nan, zero, [{}])
    with pytest.raises(ValueError, match="the buffer is empty"):
        buffer.sample(1)
    with pytest.raises(IndexError, match=r"batch_inds\[0\] is 5"):
        buffer._get_samples(np.array([5]))
    for name in ARRAYS:
        with pytest.raises(ValueError, match="read-only"):
            getattr(buffer, name)[0] = 1


def test_samples_go_to_the_buffers_device():
    buffer = sb3.ReplayBuffer(5, spaces.Discrete(2), spaces.Discrete(2), "meta")
    feed([buffer], 1, 1)
    assert all(tensor.is_meta for tensor in buffer.sample(2)[:5])
    assert sb3.ReplayBuffer(5, spaces.Discrete(2), spaces.Discrete(2), "mps").device.type == "mps"


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "fastrl.dropin.sb3")
    monkeypatch.setitem(sys.modules, "stable_baselines3.common", None)
    with pytest.raises(ModuleNotFoundError, match="`sb3` extra"):
        importlib.import_module("fastrl.dropin.sb3")
