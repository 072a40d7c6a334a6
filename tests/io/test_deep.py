"""A deep learner that is saved and loaded is one that never stopped."""

import copy
from functools import partial
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn

import fastrl
from fastrl import DQN, DeepSarsa, DeepTD

from ..deep.conftest import on_the_cpu, one_thread  # noqa: F401 (fixtures)
from ..td.test_agents import POLICY, VALID, world
from .helpers import contents, edited, peak_of, reloaded

SMALL = {"learning_starts": 10, "batch_size": 4, "buffer_size": 50, "target_update_interval": 7}


def bits(agent):
    tensors = [x.numpy().tobytes() for x in agent.network.state_dict().values()]
    return tensors, agent.steps, agent.updates, str(agent.loss), agent.history.returns.tolist()


def noisy(n_outputs):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, n_outputs)
    return nn.Sequential(*layers)


@pytest.mark.parametrize(
    ("learner", "env", "options", "given"),
    [
        (DQN, "CartPole-v1", SMALL, {}),
        (DQN, "CartPole-v1", SMALL | {"prioritized": True, "double": True, "dueling": True}, {}),
        (DQN, world(9), SMALL | {"train_freq": (2, "episode"), "gradient_steps": -1}, {}),
        (DQN, "CartPole-v1", SMALL, {"network": noisy(2), "optimizer": torch.optim.RMSprop}),
        (DQN, "CartPole-v1", SMALL, {"optimizer": partial(torch.optim.Adam, fused=True)}),
        (DeepSarsa, world(9), {"optimizer": "adam", "valid": VALID}, {}),
        (DeepSarsa, "CartPole-v1", {"n_steps": 3, "hidden": ()}, {"policy": lambda _: [0.4, 0.6]}),
        (DeepTD, world(9), {"n_steps": None, "policy": POLICY}, {}),
    ],
)
def test_a_deep_learner_resumes(learner, env, options, given, tmp_path):
    whole, cut = (learner(env, **options, **given, seed=0) for _ in "ab")
    for steps in 0, 1, 14, 27, 41:
        whole.learn(steps=steps), cut.learn(steps=steps)
        cut = reloaded(cut, tmp_path, **given)
        assert bits(cut) == bits(whole)
    assert np.array_equal(*(x.evaluate(episodes=2) for x in (cut, whole)))
    for name in given:
        with pytest.raises(TypeError, match=f"does not hold its {name}; pass {name}="):
            fastrl.load(tmp_path / "saved", **{k: v for k, v in given.items() if k != name})


@pytest.mark.parametrize("learner", [partial(DQN, **SMALL), partial(DeepSarsa, n_steps=2)])
def test_images_masks_and_durations_resume_without_an_env(learner, tmp_path):
    def run(between):
        sizes = {"obs_shape": (2, 5, 5), "obs_dtype": "uint8", "n_actions": 3, "n_envs": 2}
        sizes["autoreset_mode"] = "Disabled"
        agent, rng = learner(**sizes, hidden=4, seed=0), np.random.default_rng(0)
        screens = rng.integers(256, size=(31, 2, 2, 5, 5), dtype=np.uint8)
        for t in range(30):
            extras = {"next_valid": [[1, 1, t % 2]] * 2, "duration": 1 + t % 3}
            valid = [1, 1, (t + 1) % 2]
            outcome = rng.random(2), screens[t + 1], rng.random(2) < 0.2, [False] * 2
            agent.observe(screens[t], agent.act(screens[t], valid=valid), *outcome, **extras)
            agent = between(agent) if t % 7 == 0 else agent
        return bits(agent)

    assert run(lambda agent: reloaded(agent, tmp_path)) == run(lambda agent: agent)


def test_without_its_env_object_an_agent_acts_and_loses_nothing(tmp_path):
    agent = DQN(gym.make("Blackjack-v1"), **SMALL, seed=0)
    agent.learn(steps=30)
    bare, before = reloaded(agent, tmp_path), contents(tmp_path / "saved")
    assert bare.values((13, 2, 1)).tolist() == agent.values((13, 2, 1)).tolist()
    with pytest.raises(TypeError, match=r"without its env, .*Blackjack.*pass env="):
        bare.learn(steps=1)
    bare.save(tmp_path / "saved")
    assert contents(tmp_path / "saved") == before
    with pytest.raises(ValueError, match=r"env has observations of shape \(4,\)"):
        fastrl.load(tmp_path / "saved", "CartPole-v1")


def test_no_return_crosses_into_the_episode_of_a_new_env_object(tmp_path):
    agent = DQN(gym.make("CartPole-v1"), n_steps=3, gamma=1, seed=0)
    agent.learn(steps=4)
    loaded = reloaded(agent, tmp_path, env=gym.make("CartPole-v1"))
    loaded.learn(steps=3)
    batch = loaded.buffer.take(range(7))
    assert batch.rewards.tolist() == [3, 3, 2, 1, 3, 2, 1]
    assert not np.array_equal(batch.obs[0], batch.obs[4])


def test_a_file_from_a_gpu_opens_where_there_is_none(tmp_path):
    agent = DQN("CartPole-v1", **SMALL, cuda_graph=True, seed=0)
    agent.save(tmp_path / "dqn")
    loaded = fastrl.load(edited(tmp_path / "dqn", tmp_path / "gpu", device="cuda:99"))
    agent.learn(steps=20), loaded.learn(steps=20)
    assert bits(loaded) == bits(agent)


def test_replay_has_no_second_copy(tmp_path):
    agent, obs = DQN(obs_shape=200, n_actions=2, hidden=2, learning_starts=1e9), np.ones((500, 200))
    for _ in range(20):
        agent.observe(obs, [0] * 500, obs[:, 0], obs, obs[:, 0], obs[:, 0], env_index=[0] * 500)
    assert peak_of(lambda: agent.save(tmp_path / "dqn"))[1] < (tmp_path / "dqn").stat().st_size / 5


@pytest.mark.long
@pytest.mark.parametrize("n_envs", [1, 2])
def test_an_atari_agent_comes_back_with_its_game(n_envs, tmp_path):
    pytest.importorskip("ale_py")
    agent = DQN.atari("ALE/Pong-v5", n_envs=n_envs, **SMALL, seed=0)
    agent.learn(steps=20)
    loaded = reloaded(reloaded(agent, tmp_path), tmp_path)
    assert bits(loaded) == bits(agent)
    loaded.learn(steps=20)
    assert loaded.buffer.indices == range(40)
    assert loaded.updates > agent.updates


@pytest.mark.parametrize(
    "learner", [partial(DQN, **SMALL, train_freq=(1, "episode")), partial(DeepSarsa, n_steps=3)]
)
def test_loading_for_a_new_episode_changes_no_weight(learner, tmp_path):
    agent = learner(gym.make("MountainCar-v0"), seed=0)
    agent.learn(steps=20)
    loaded = reloaded(agent, tmp_path, env=gym.make("MountainCar-v0"))
    assert bits(loaded) == bits(agent)
    assert loaded.learn(episodes=1).lengths.tolist() == [200]
    assert loaded.updates > agent.updates


@pytest.mark.parametrize("learner", [partial(DQN, **SMALL), fastrl.QLearning])
def test_another_env_is_not_taken_for_damage(learner, tmp_path):
    with pytest.raises(ValueError, match="env has") as caught:
        reloaded(learner("CliffWalking-v1"), tmp_path, env="FrozenLake-v1")
    assert not isinstance(caught.value, fastrl.FileFormatError)


def carts(n_envs, mode="NextStep"):
    """Episodes of at most seven steps, whose observations are stacks of two frames."""

    def make():
        return gym.wrappers.FrameStackObservation(gym.make("CartPole-v1", max_episode_steps=7), 2)

    return gym.vector.SyncVectorEnv([make] * n_envs, autoreset_mode=mode) if n_envs else make()


COUNTS = pytest.mark.parametrize(("before", "after"), [(0, 2), (2, 5), (4, 0), (5, 2)])


@COUNTS
@pytest.mark.parametrize("train_freq", [3, (2, "episode")])
def test_dqn_resumes_on_another_number_of_envs(before, after, train_freq, tmp_path):
    options = SMALL | {"n_steps": 3, "gamma": 1, "prioritized": True, "train_freq": train_freq}
    agent = DQN(carts(before), **options, seed=0)
    agent.learn(steps=59)
    loaded = reloaded(agent, tmp_path, env=carts(after, "SameStep"))
    loaded = reloaded(loaded, tmp_path, env=carts(after))
    assert bits(loaded) == bits(agent)
    assert loaded.n_envs == loaded.buffer.n_envs == (after or 1)
    assert loaded.autoreset_mode == ("NextStep" if after else None)
    np.testing.assert_equal(*(copy.copy(x.buffer).sample(200) for x in (loaded, agent)))
    loaded.learn(steps=20)
    # No return of an old transition runs on into the new episodes.
    np.testing.assert_equal(*(x.buffer.take(range(29, 59)) for x in (loaded, agent)))
    assert loaded.buffer.take(59).rewards == 3
    loaded.learn(steps=60)
    assert (loaded.buffer.frame_stack, loaded.steps) == (2, 139)
    if train_freq == 3:
        assert loaded.updates - agent.updates - 80 // (3 * loaded.n_envs) in (0, 1)


@COUNTS
@pytest.mark.parametrize("learner", [DeepSarsa, DeepTD])
def test_held_steps_are_learnt_from_on_another_number_of_envs(learner, before, after, tmp_path):
    agent = learner(carts(before), n_steps=None, optimizer="sgd", seed=0)
    agent.learn(steps=5)
    loaded = reloaded(reloaded(agent, tmp_path, env=carts(after)), tmp_path, env=carts(after))
    assert bits(loaded) == bits(agent)
    loaded.learn(steps=1)
    agent.end_episode()
    assert loaded.updates == (before or 1)
    if learner is DeepTD:  # DeepSarsa draws the actions that it bootstraps from.
        assert bits(loaded)[0] == bits(agent)[0]
    assert len(loaded.learn(episodes=6)) == 6


@COUNTS
def test_steps_that_await_an_action_are_learnt_from_on_another_number_of_envs(
    before, after, tmp_path
):
    agent = DeepSarsa(carts(before), seed=0)
    agent.learn(steps=20)
    loaded = reloaded(reloaded(agent, tmp_path, env=carts(after)), tmp_path, env=carts(after))
    assert bits(loaded) == bits(agent)
    loaded.learn(episodes=3)
    loaded.end_episode()
    assert loaded.updates == loaded.steps


def failing(*_, **__):
    raise KeyError("the user's own fault")


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"env": "Acrobot-v1"}, ValueError, r"env has observations of shape \(6,\)"),
        ({"env": "NoSuchEnv-v0"}, ValueError, "NoSuchEnv"),
        ({"env": 3}, TypeError, "env is 3"),
        ({"env": gym.make_vec("CartPole-v1", 51)}, ValueError, "buffer_size is only 50"),
        ({"network": noisy(3)}, ValueError, r"expected \(3, 2\)"),
        ({"network": nn.Linear(4, 2)}, ValueError, "the network has no 0.bias"),
        ({"network": 3}, TypeError, "network is 3"),
        ({"optimizer": failing}, ValueError, "own fault"),
        ({"policy": [0, 1]}, TypeError, "needs numbered states"),
        ({"device": "cuda"}, ValueError, "device is 'cuda', but torch"),
        ({"device": "mps"}, ValueError, "device is 'mps'; expected"),
    ],
)
def test_a_wrong_argument_is_not_taken_for_damage(given, error, message, tmp_path):
    own = {"network": noisy(2), "optimizer": torch.optim.RMSprop, "policy": lambda _: 0}
    with pytest.raises(error, match=message) as caught:
        reloaded(DQN("CartPole-v1", **SMALL, **own), tmp_path, **own | given)
    assert not isinstance(caught.value, fastrl.FileFormatError)
    assert "damaged" not in str(caught.value).replace(str(tmp_path), "")


@pytest.mark.parametrize(
    "fault",
    [
        torch.OutOfMemoryError("CUDA out of memory"),
        torch.AcceleratorError("CUDA error: no kernel image is available"),
        RuntimeError("Cannot re-initialize CUDA in forked subprocess"),
        MemoryError(),
    ],
)
@pytest.mark.parametrize("given", [{}, {"device": "cuda"}])
def test_the_machines_errors_pass_through_load(fault, given, tmp_path, monkeypatch):
    DQN("CartPole-v1", **SMALL, cuda_graph=True).save(tmp_path / "dqn")  # It prefers a GPU.
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", mock.Mock(side_effect=fault))
    with pytest.raises(type(fault)) as caught:
        fastrl.load(tmp_path / "dqn", **given)
    assert caught.value is fault


@pytest.mark.parametrize("options", [{"hidden": 9000}, {"buffer_size": 10**5}])
def test_a_smaller_machine_says_so(options, tmp_path, monkeypatch):
    DQN("CartPole-v1", **options).save(tmp_path / "dqn")
    monkeypatch.setattr("fastrl._replay.memory.installed", lambda: 2**20)
    with pytest.raises(MemoryError, match="this machine has"):
        fastrl.load(tmp_path / "dqn")


def test_a_saved_id_that_no_longer_works_is_left_out(tmp_path, monkeypatch):
    DQN("Blackjack-v1", **SMALL).save(tmp_path / "dqn")
    monkeypatch.setattr(gym.spec("Blackjack-v1"), "entry_point", failing)
    with pytest.raises(TypeError, match="without its env, Blackjack-v1"):
        fastrl.load(tmp_path / "dqn").learn(steps=1)


def test_a_subclass_takes_over_a_saved_agent(tmp_path):
    class Idle(DQN):
        def train(self, updates=1):
            pass

    agent, idle = DQN("CartPole-v1", **SMALL, seed=0), Idle("CartPole-v1")
    agent.learn(steps=20)
    idle.load_state_dict(reloaded(agent, tmp_path).state_dict())
    idle.learn(steps=20)
    assert (bits(idle)[0], idle.steps) == (bits(agent)[0], 40)
