"""A deep learner that is saved and loaded is one that never stopped."""

from functools import partial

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
            outcome = rng.random(2), screens[t + 1], rng.random(2) < 0.2, [False] * 2
            agent.observe(screens[t], agent.act(screens[t]), *outcome, **extras)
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
    with pytest.raises(ValueError, match=r"env has 1 × \(observations of shape \(4,\)"):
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
