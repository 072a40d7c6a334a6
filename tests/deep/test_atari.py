"""DQN on the real emulator."""

import pickle

import gymnasium as gym
import numpy as np
import pytest

import fastrl

from .helpers import assert_same_bits, weights

SMALL = {"buffer_size": 2000, "batch_size": 4, "hidden": 32, "seed": 0}


def test_pong_runs_through_episodes_and_target_updates_in_little_memory():
    pace = {"learning_starts": 2400, "train_freq": 16, "target_update_interval": 100}
    agent = fastrl.DQN.atari("ALE/Pong-v5", **SMALL, **pace)
    scores, targets = [*agent.learn(steps=2400).returns], set()
    for _ in range(6):
        scores.extend(agent.learn(steps=100).returns)
        targets.add(weights(agent.target_network).tobytes())
    assert (len(scores), len(targets)) == (3, 6)
    assert set(scores) <= set(range(-21, -14))
    assert agent.buffer.sample(1).obs.shape == (1, 4, 84, 84)
    assert agent.buffer.nbytes / 2000 < 7500


def test_history_has_the_games_score_and_the_buffer_clipped_rewards():
    agent = fastrl.DQN.atari("ALE/Asterix-v5", **SMALL)
    history = agent.learn(episodes=1)
    rewards = agent.buffer.take(agent.buffer.indices).rewards
    assert set(rewards) == {0, 1}
    assert history.returns.tolist() == [50 * rewards.sum()]


def test_a_game_carries_on_after_an_evaluation_and_in_a_pickle():
    whole, cut = (fastrl.DQN.atari("ALE/Pong-v5", **SMALL, learning_starts=20) for _ in range(2))
    whole.learn(steps=80)
    cut.learn(steps=33)
    with pytest.warns(RuntimeWarning, match="cut at max_steps=5"):
        cut.evaluate(episodes=1, max_steps=5)
    for steps in (6, 7, 8, 26):
        cut = pickle.loads(pickle.dumps(cut))
        cut.learn(steps=steps)
    assert_same_bits(whole, cut)
    np.testing.assert_array_equal(*(agent.buffer.take(range(80)).obs for agent in (whole, cut)))


def test_several_games_at_once_share_their_frames_too():
    agent = fastrl.DQN.atari("ALE/Pong-v5", n_envs=2, **SMALL)
    agent.learn(steps=10)
    assert (agent.n_envs, agent.buffer.frame_stack, len(agent.buffer)) == (2, 4, 10)


def test_the_emulators_own_vector_env_shares_its_frames():
    envs = gym.make_vec("ale_py:ALE/Pong-v5", 2)
    agent = fastrl.DQN(envs, buffer_size=2000, seed=0)
    agent.learn(steps=200)
    assert fastrl.ReplayBuffer.for_env(envs, 10).frame_stack == 4
    assert agent.buffer.nbytes / 2000 < 7500
    assert len(agent.buffer.state_dict()["frames"]["0"]) < 1.05 * agent.steps


def test_what_is_no_game_is_refused():
    with pytest.raises(ValueError, match="game is 'CartPole-v1'; expected the id of a game"):
        fastrl.DQN.atari("CartPole-v1")
