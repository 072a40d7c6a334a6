"""DQN in its loops: what it stores, when it learns, and that it learns."""

import copy
import pickle
import subprocess
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from torch import nn

import fastrl

from ..io.helpers import reloaded
from .helpers import (
    BRISK,
    PLAIN,
    Catch,
    Counter,
    assert_same_bits,
    own_module,
    random_rows,
    weights,
)


def cartpoles(n, mode=AutoresetMode.NEXT_STEP):
    return SyncVectorEnv([partial(gym.make, "CartPole-v1")] * n, autoreset_mode=mode)


def target_updates(agent, steps):
    """Learn, and return the steps after which the target network had moved."""
    moves, bias = [], [*agent.target_network.parameters()][-1].detach()

    def mark(agent):
        if bias[0] != 77:
            moves.append(agent.steps)
        bias[0] = 77

    bias[0] = 77
    agent.learn(steps=steps, every=1, callback=mark)
    return moves


@pytest.mark.parametrize(
    ("n_envs", "train_freq", "gradient_steps", "interval"),
    [(1, 4, 1, 10), (1, 16, 3, 5), (3, 2, -1, 20), (4, 1, 2, 3)],
)
def test_the_timetable_is_sb3s(n_envs, train_freq, gradient_steps, interval, monkeypatch, recwarn):
    settings = BRISK | {"train_freq": train_freq, "gradient_steps": gradient_steps}
    settings |= {"target_update_interval": interval, "device": "cpu"}
    envs = sb3.common.vec_env.DummyVecEnv([lambda: gym.make("CartPole-v1")] * n_envs)
    with torch.random.fork_rng([]):
        model, theirs = sb3.DQN("MlpPolicy", envs, **settings), set()
        monkeypatch.setattr(
            sb3.dqn.dqn, "polyak_update", lambda *_: theirs.add(model.num_timesteps)
        )
        model.learn(96)
    agent = fastrl.DQN(cartpoles(n_envs), **settings, seed=0)
    ours = target_updates(agent, 96)
    assert (agent.updates, ours) == (model._n_updates, sorted(theirs))


@pytest.mark.parametrize("n_envs", [1, 3])
def test_training_after_episodes(n_envs):
    settings = {"learning_starts": 0, "train_freq": (2, "episode"), "gradient_steps": -1}
    agent = fastrl.DQN(SyncVectorEnv([Counter] * n_envs), **BRISK | settings, seed=0)
    agent.learn(episodes=6)
    assert agent.updates == agent.steps
    agent.learn(episodes=1)
    assert agent.updates < agent.steps


def test_a_copy_keeps_its_place_in_the_schedules():
    agent = fastrl.DQN("CartPole-v1", **BRISK, epsilon=fastrl.Linear(1, 0, 40), seed=0)
    agent.learn(steps=45)
    other = pickle.loads(pickle.dumps(agent))
    assert len({other.act(np.zeros(4)) for _ in range(30)}) == 1
    assert target_updates(other, 50) == [60, 90]


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_only_true_transitions_are_stored(mode):
    env = Counter() if mode is None else SyncVectorEnv([Counter] * 3, autoreset_mode=mode)
    agent = fastrl.DQN(env, **BRISK, n_steps=2, gamma=0.5, epsilon=1.0, seed=0)
    history = agent.learn(steps=150)
    batch = agent.buffer.take(range(140))
    start, stop = batch.obs[:, 0], batch.next_obs[:, 0]
    assert len(agent.buffer) == 150
    assert set(zip(start, stop, batch.rewards, batch.discounts, strict=True)) == {
        (0, 2, 2, 0.25),
        (1, 3, 3.5, 0.25),
        (1, 3, 3.5, 0),
        (2, 3, 3, 0),
        (2, 4, 5, 0.25),
        (3, 4, 4, 0.5),
    }
    assert set(zip(history.lengths, history.returns, strict=True)) == {(3, 6), (4, 10)}


@pytest.mark.parametrize(
    "build",
    [
        lambda: fastrl.DQN("CartPole-v1", **BRISK, dueling=True, seed=1),
        lambda: fastrl.DQN(cartpoles(3), **BRISK, n_steps=3, prioritized=True, tau=0.5, seed=1),
        lambda: fastrl.DQN(cartpoles(2), **BRISK, train_freq=(1, "episode"), seed=1),
        lambda: fastrl.DQN(fastrl.envs.gambler(goal=8), **BRISK, n_steps=2, seed=1),
        lambda: fastrl.DQN(Catch(), **BRISK, hidden=8, seed=1),
        lambda: fastrl.DQN(
            "CartPole-v1",
            **BRISK,
            network=own_module(nn.BatchNorm1d(16), nn.Dropout(), n_inputs=4, n_outputs=2),
            optimizer=torch.optim.AdamW,
            gradient_steps=2,
            seed=1,
        ),
        lambda: fastrl.DeepSarsa(cartpoles(2), optimizer="adam", seed=1),
        lambda: fastrl.DeepSarsa("CartPole-v1", n_steps=3, resample_next_action=True, seed=1),
        lambda: fastrl.DeepTD(cartpoles(2, AutoresetMode.SAME_STEP), n_steps=None, seed=1),
    ],
    ids=["dueling", "vector", "episodic", "masked", "images", "own", "sarsa", "n-step", "td"],
)
def test_one_seed_gives_the_same_bits_however_the_run_is_cut(build):
    before = torch.get_rng_state(), np.random.get_bit_generator().state["state"]["key"].copy()
    whole, cut, returns = build(), build(), []
    expected = whole.learn(steps=120).returns
    for k, steps in enumerate([1, 30, 7, 14, 29, 39]):
        returns.extend(cut.learn(steps=steps).returns)
        cut.evaluate(episodes=1)
        cut = [copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent)), copy.copy][k % 3](
            cut
        )
    assert_same_bits(whole, cut)
    np.testing.assert_array_equal(returns, expected)
    assert torch.equal(torch.get_rng_state(), before[0])
    np.testing.assert_array_equal(np.random.get_bit_generator().state["state"]["key"], before[1])


def test_a_copy_learns_on_its_own_and_a_pickle_is_small():
    agent = fastrl.DQN("CartPole-v1", hidden=(64,) * 6, buffer_size=10**6, learning_starts=0)
    before, other = weights(agent.network), copy.deepcopy(agent)
    other.learn(steps=20)
    np.testing.assert_array_equal(weights(agent.network), before)
    assert not np.array_equal(weights(other.network), before)
    assert len(pickle.dumps(other)) < 5 * before.nbytes  # weights, target, and two averages


def test_a_batch_is_its_rows_one_after_another():
    rows, envs = random_rows(90, masks=True, durations=True), np.arange(90) // 30
    settings = BRISK | {"obs_shape": 3, "n_actions": 4, "n_envs": 3, "n_steps": 2, "seed": 0}
    singly, at_once = fastrl.DQN(**settings), fastrl.DQN(**settings)
    for row, env in zip(rows, envs, strict=True):
        row.next_valid = np.ones(4, bool) if row.next_valid is None else row.next_valid
        row.show(singly, env_index=env)
    *columns, valid, duration = map(list, zip(*(vars(row).values() for row in rows), strict=True))
    columns[3] = [None if row.terminated else row.next_obs for row in rows]
    at_once.observe(*columns, next_valid=valid, duration=duration, env_index=envs)
    assert_same_bits(singly, at_once)


def test_end_episode_closes_a_window():
    agent = fastrl.DQN(n_states=1, n_actions=1, n_envs=2, n_steps=2, gamma=0.5)
    for _ in range(2):
        agent.observe([0, 0], [0, 0], [1, 1], [0, 0], [False, False], [False, False])
        agent.end_episode(env_index=1)
    assert agent.buffer.take([0, 1]).rewards.tolist() == [1.5, 1]
    agent.gamma = 0.25
    assert agent.buffer.take([0, 1]).rewards.tolist() == [1.25, 1]


def test_it_finds_the_optimal_values_of_a_model_with_invalid_actions():
    """The default rule does, from random behaviour."""
    mdp = fastrl.envs.gambler(goal=6)
    rates = {"learning_rate": fastrl.Exponential(0.03, 3e-4, 3000), "epsilon": 1.0}
    pace = {"target_update_interval": 50, "batch_size": 256}
    agent = fastrl.DQN(mdp, hidden=(), gamma=0.9, **rates, **pace, seed=0)
    agent.learn(steps=3000)
    valid, stored = mdp.valid & ~mdp.terminal[:, None], agent.buffer.take(range(3000))
    assert valid[stored.obs, stored.actions].all()
    seen = fastrl.MDP.estimate(*stored[:5])
    exact = fastrl.solve(seen, gamma=0.9).q[:6]
    np.testing.assert_allclose(agent.values(range(6))[valid[:6]], exact[valid[:6]], atol=0.03)
    assert valid[range(1, 6), agent.greedy_policy()[1:6]].all()


def test_a_rare_large_reward_counts_in_full():
    """Clipped gradients, or Huber's loss, would give next to nothing for the mean of 1."""
    rate = fastrl.Linear(0.02, 0, 1000)
    agent = fastrl.DQN(n_states=1, n_actions=1, hidden=(), learning_rate=rate, seed=0)
    rewards, zeros = 500.0 * (np.arange(500) == 0), np.zeros(500, int)
    agent.observe(zeros, zeros, rewards, None, zeros + 1, zeros, env_index=zeros)
    agent.train(3000)
    assert agent.values(0) == pytest.approx([1], abs=0.5)


def reset_lock(state, rng):
    return 0


def turn_lock(state, action, rng):
    return 0, 1.0 + action, False, False, 1.0 + action


def allow_two(state, mask):
    mask[:2] = True


def test_a_compiled_envs_masks_and_durations_reach_the_targets():
    """Action 0 is worth 1 / (1 − γ) = 2, and action 1 is worth 2 / (1 − γ²) = 8 / 3."""
    shape = {"state": [0], "n_actions": 3, "n_states": 1, "time_limit": 9, "valid": allow_two}
    env = fastrl.CompiledEnv(reset_lock, turn_lock, **shape)
    rule = {"optimizer": "sgd", "learning_rate": 0.2, "gamma": 0.5, "epsilon": 1.0}
    agent = fastrl.DQN(env, hidden=(), **BRISK, **rule, seed=0)
    agent.network.head.bias.data[2] = 99
    agent.update_target()
    agent.learn(steps=600)
    assert agent.values(0)[:2] == pytest.approx([1 + 4 / 3, 8 / 3], abs=0.01)
    assert agent.evaluate(episodes=1).tolist() == [18]


def test_the_convolutional_network_learns_from_pixels():
    pace = {"learning_starts": 100, "target_update_interval": 100, "batch_size": 16}
    agent = fastrl.DQN(Catch(colour=True), hidden=64, epsilon=1.0, gamma=0.9, **pace, seed=0)
    assert agent.evaluate(episodes=20).mean() < 0.5
    agent.learn(steps=3000)
    assert agent.evaluate(episodes=20).mean() == 1


def test_the_defaults_make_progress_on_cartpole():
    """One seed's score this early depends on how the CPU rounds."""
    agents = [fastrl.DQN("CartPole-v1", seed=seed) for seed in range(3)]
    for agent in agents:
        agent.learn(steps=50_000)
    assert np.median([agent.evaluate(episodes=5).mean() for agent in agents]) > 120


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"obs_shape": 4}, (True, True, 500_000, 200)),
        ({"obs_shape": 4, "hidden": iter([16, 8])}, (True, True, 500_000, 200)),
        ({"obs_shape": 4, "hidden": (16, 2)}, (False, False, 500_000, 200)),
        ({"obs_shape": 1024, "hidden": ()}, (False, False, 2**17, 200)),
        ({"obs_shape": 3, "network": own_module()}, (False, False, 500_000, 200)),
        ({"obs_shape": (10, 10, 4), "obs_dtype": bool}, (True, False, 500_000, 500)),
        ({"obs_shape": (4, 60, 60), "obs_dtype": "uint8"}, (True, False, 50_000, 500)),
        ({"obs_shape": 4, **PLAIN, **BRISK}, (False, False, 200, 30)),
    ],
)
def test_the_defaults_follow_the_network_and_a_file_keeps_its_own(options, expected, tmp_path):
    agent = fastrl.DQN(**options, n_actions=4)
    own = {name: options[name] for name in options.keys() & {"network"}}
    for x in agent, reloaded(agent, tmp_path, **own):
        assert (x.layer_norm, x.dueling, x.buffer_size, x.target_update_interval) == expected


def test_the_defaults_fit_values_of_an_input_that_is_not_scaled():
    agent, rng = fastrl.DQN(obs_shape=1, n_actions=1, seed=0), np.random.default_rng(0)
    stock, zeros = rng.uniform(0, 100, (20_000, 1)), np.zeros(20_000, int)
    worth = np.sin(stock[:, 0] / 16)
    agent.observe(stock, zeros, worth, None, zeros + 1, env_index=zeros)
    assert abs(agent.values(stock)[:, 0] - worth).mean() < 0.05


def test_torch_loads_on_first_use_and_a_missing_one_names_the_extra():
    program = (
        "import sys; sys.modules['torch'] = None; from fastrl import *; import fastrl; fastrl.DQN"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stderr.endswith("needs torch: install fastrl with its `torch` extra\n")


def test_end_episode_counts_towards_training_as_a_truncation_does():
    settings = BRISK | {"learning_starts": 0, "train_freq": (2, "episode"), "gradient_steps": -1}
    flagged, told = (fastrl.DQN(obs_shape=1, n_actions=2, **settings, seed=0) for _ in range(2))
    for _ in range(5):
        for i in range(4):
            flagged.observe([i], 0, 1, [i + 1], False, i == 3)
            told.observe([i], 0, 1, [i + 1], False, False)
        for agent in (flagged, told, told):  # one that has ended is not counted again
            agent.end_episode()
    assert told.updates == 16
    assert_same_bits(flagged, told)


@pytest.mark.parametrize("n_envs", [1, 3])
def test_the_schedule_calls_a_subclass_for_each_round_and_each_target_update(n_envs):
    class Watched(fastrl.DQN):
        def train(self, updates=1):
            calls.append(("train", self.steps, updates))
            super().train(updates)

        def update_target(self, tau=1.0):
            calls.append(("target", self.steps, tau))
            super().update_target(tau)

    calls, options = [], BRISK | {"train_freq": 12 // n_envs, "gradient_steps": 2, "tau": 0.5}
    agents = [
        kind(gym.make_vec("CartPole-v1", n_envs, "sync"), **options, seed=0)
        for kind in (Watched, fastrl.DQN)
    ]
    for agent in agents:
        agent.learn(steps=40)
    assert calls == [("train", 24, 2), ("target", 30, 0.5), ("train", 36, 2)]
    assert_same_bits(*agents)


def test_a_subclass_can_replace_the_update():
    class Idle(fastrl.DQN):
        def train(self, updates=1):
            pass

    agent = Idle("CartPole-v1", **BRISK, seed=0)
    agent.learn(steps=60)
    assert agent.updates == 0


@pytest.mark.parametrize("options", [{}, {"prioritized": True, "n_steps": 3}])
def test_reading_an_agent_changes_nothing(options):
    network = own_module(nn.BatchNorm1d(16), nn.Dropout(), n_inputs=4, n_outputs=2)
    read, unread = (
        fastrl.DQN("CartPole-v1", network=network, **BRISK, **options, seed=0) for _ in "ab"
    )
    unread.learn(steps=70)
    for _ in range(10):
        read.learn(steps=7)
        batch = read.buffer.sample(50)
        assert not np.array_equal(batch.indices, read.buffer.sample(50).indices)
        read.values(batch.obs), read.act(batch.obs, greedy=True), read.evaluate(episodes=1)
        for module in read.network, read.target_network:
            module(batch.to_torch().obs).sum().backward()
        read = copy.deepcopy(read) if read.steps == 35 else read
    assert_same_bits(read, unread)
    np.testing.assert_equal(read.buffer.state_dict(), unread.buffer.state_dict())


def test_rows_added_to_the_buffer_directly_are_checked_and_inherit_no_mask():
    sizes = {"n_states": 2, "n_actions": 2, "buffer_size": 1, "hidden": (), "seed": 0}
    masked, plain = fastrl.DQN(**sizes), fastrl.DQN(**sizes)
    worst = np.arange(2) == plain.values(1).argmin()
    masked.observe(0, 0, 1.0, 1, False, next_valid=worst, duration=9)
    for agent in masked, plain:
        agent.buffer.add(0, 1, 1.0, 1, False, False)
        agent.train()
    assert masked.loss == plain.loss
    plain.buffer.add(0, 2, 1.0, 1, False, False)
    with pytest.raises(IndexError, match=r"actions\[0\] is 2"):
        plain.train()
    masked.buffer.add(0, 1, 1.0, 7, False, False)
    with pytest.raises(IndexError, match=r"next_obs\[0\] is 7"):
        masked.train()
