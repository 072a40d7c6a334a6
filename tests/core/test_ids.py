"""An id's model is built once, and never served for another registration."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import AcrobotEnv, CartPoleEnv
from gymnasium.envs.toy_text import blackjack, frozen_lake

import fastrl


def model_of(env_id):
    return fastrl.QLearning(env_id)._spec.mdp


def test_agents_share_an_ids_model_until_its_registration_changes(monkeypatch):
    assert model_of("FrozenLake-v1") is model_of("FrozenLake-v1")
    spec = replace(gym.spec("FrozenLake-v1"), kwargs={"map_name": "8x8"})
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert model_of(spec.id).n_states == 64
    spec.max_episode_steps = 7
    assert model_of(spec.id).time_limit == 7


def test_a_random_map_is_drawn_anew(monkeypatch):
    spec = replace(gym.spec("FrozenLake-v1"), kwargs={"map_name": None})
    monkeypatch.setitem(gym.registry, spec.id, spec)
    first, second = (model_of(spec.id)._simulator.slots for _ in "ab")
    assert not np.array_equal(first, second)


def is_compiled(env_id):
    finite = not isinstance(gym.make(env_id).observation_space, gym.spaces.Box)
    agent = fastrl.QLearning(env_id, features=None if finite else lambda state: state)
    network = fastrl.DeepSarsa(env_id, hidden=2)
    assert finite or (network._collector.source is not None) == agent._collector.compiled
    return agent._collector.compiled


STOCK = "Acrobot-v1", "Blackjack-v1", "CartPole-v1", "FrozenLake-v1", "MountainCar-v0", "Taxi-v4"


@pytest.mark.parametrize("env_id", STOCK)
def test_an_id_that_is_registered_to_render_is_stepped(env_id, monkeypatch):
    assert is_compiled(env_id)
    spec = gym.spec(env_id)
    monkeypatch.setattr(spec, "kwargs", spec.kwargs | {"render_mode": "rgb_array"})
    assert not is_compiled(env_id)


@pytest.mark.parametrize(
    ("env_id", "owner", "name", "value"),
    [
        ("Acrobot-v1", AcrobotEnv, "LINK_MASS_2", 3.0),
        ("Acrobot-v1", AcrobotEnv, "book_or_nips", "nips"),
        ("Acrobot-v1", AcrobotEnv, "AVAIL_TORQUE", [-2, 0, 2]),
        ("Acrobot-v1", AcrobotEnv, "_terminal", lambda self: True),
        ("CartPole-v1", CartPoleEnv, "step", lambda self, action: None),
        ("Blackjack-v1", blackjack, "deck", [10] * 13),
        ("Blackjack-v1", blackjack, "draw_card", lambda generator: 10),
        ("FrozenLake-v1", frozen_lake.FrozenLakeEnv, "step", lambda self, action: None),
    ],
)
def test_a_task_whose_class_was_changed_is_stepped(env_id, owner, name, value, monkeypatch):
    assert is_compiled(env_id)
    monkeypatch.setattr(owner, name, value)
    assert not is_compiled(env_id)


def test_a_changed_map_is_read_again(monkeypatch):
    assert model_of("FrozenLake-v1").n_states == 16
    monkeypatch.setitem(frozen_lake.MAPS, "4x4", ["SF", "FG"])
    assert model_of("FrozenLake-v1").n_states == 4
