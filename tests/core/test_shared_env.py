"""An env object that both the user and an agent hold."""

import copy
import pickle
from collections import deque
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch

import fastrl


class Walk(gym.Env):
    """Episodes of 20 steps, whose position is the size of whatever `empty` makes."""

    def __init__(self, empty=list, grow=lambda x: [*x, 1], size=len):
        self.observation_space, self.action_space = gym.spaces.Discrete(21), gym.spaces.Discrete(2)
        self.empty, self.grow, self.size = empty, grow, size

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.empty()
        return 0, {}

    def step(self, action):
        self.position = self.grow(self.position)
        return self.size(self.position), 1.0, self.size(self.position) == 20, False, {}


def increased(x):
    return x + 1


class Logging(Walk):
    def __init__(self):
        super().__init__(int, increased, int)
        self.events, self.served = [], 0

    def step(self, action):
        self.events.append(action)
        self.served += 1
        return super().step(action)


class Delegating(Walk):
    def __init__(self):
        super().__init__()
        self.game = gym.Wrapper(Walk(int, increased, int))

    def reset(self, **options):
        return self.game.reset(**options)

    def step(self, action):
        return self.game.step(action)


STATES = {
    "list": Walk,
    "deque": lambda: Walk(deque, lambda x: x + deque([1])),
    "set": lambda: Walk(set, lambda x: x | {len(x)}),
    "bytearray": lambda: Walk(bytearray, lambda x: x + b"x"),
    "array": lambda: Walk(lambda: np.zeros(()), lambda x: np.array(x + 1), int),
    "tensor": lambda: Walk(lambda: torch.zeros(1), increased, int),
    "huge": lambda: Walk(lambda: 1, lambda x: x << 1000, lambda x: x.bit_length() // 1000),
    "inner": Delegating,
}


@pytest.mark.parametrize("runs", [1, 45])
@pytest.mark.parametrize("state", STATES)
def test_a_reset_between_calls_is_noticed_however_the_state_is_held(state, runs):
    agent = fastrl.QLearning(env := STATES[state](), seed=0)
    for _ in range(runs):
        agent.learn(steps=1)
    env.reset()
    assert agent.learn(episodes=1).lengths == [20]


def test_a_reset_of_an_atari_emulator_is_noticed():
    gym.register_envs(pytest.importorskip("ale_py"))
    env = gym.make("ALE/Pong-v5", obs_type="ram", max_num_frames_per_episode=80)
    agent = fastrl.DeepSarsa(env, hidden=4, alpha=1e-9, seed=0)
    agent.learn(steps=5)
    env.reset()
    assert agent.learn(episodes=1).lengths == [20]


def test_clearing_a_log_ends_no_episode():
    agent, finished = fastrl.QLearning(env := Logging(), seed=0), 0
    for _ in range(20):
        finished += len(agent.learn(steps=10))
        env.events.clear()
    assert finished == 10


def test_changes_that_let_no_episode_finish_draw_a_warning():
    agent = fastrl.QLearning(env := Logging(), seed=0)
    for _ in range(8):
        agent.learn(steps=10)
        env.served = 0
    with pytest.warns(RuntimeWarning, match="no episode finishes, because the env's served"):
        agent.learn(steps=10)


@pytest.mark.parametrize("kind", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
def test_true_resets_of_a_vector_env_draw_no_warning(kind):
    with closing(kind([Logging] * 2)) as env:
        agent = fastrl.QLearning(env, seed=0)
        for _ in range(12):
            assert not len(agent.learn(steps=10))
            env.reset()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_an_env_that_holds_its_agent_can_be_copied(duplicate):
    env = Logging()
    env.opponent = fastrl.QLearning(env, seed=0)
    env.opponent.learn(steps=5)
    other = duplicate(env)
    assert other.opponent.learn(episodes=1).lengths == [20]
    assert (env.served, other.served) == (5, 20)


def test_a_copied_agent_steps_the_copy_of_a_models_env():
    env = fastrl.envs.cliff_walking().to_gymnasium()
    agent, env = copy.deepcopy((fastrl.QLearning(env, seed=0), env))
    agent.learn(steps=1)
    assert env.step(0)[1] == -1  # An env that was never reset refuses to step.


def test_evaluation_spares_a_simulator_that_the_env_only_refers_to(monkeypatch):
    positions = []

    class Client(Walk):
        def __init__(self):
            super().__init__()
            self.handle = len(positions)
            positions.append(0)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            positions[self.handle] = 0
            return 0, {}

        def step(self, action):
            positions[self.handle] += 1
            return min(positions[self.handle], 20), 1.0, positions[self.handle] >= 20, False, {}

    monkeypatch.setitem(
        gym.registry, "Client-v0", gym.envs.registration.EnvSpec("Client-v0", Client)
    )
    agent = fastrl.DQN("Client-v0", hidden=4, seed=0)
    agent.learn(steps=5)
    agent.evaluate(episodes=1)
    assert agent.learn(episodes=1).lengths == [20]
