"""An id's model is built once, and never served for another registration."""

from dataclasses import replace

import gymnasium as gym
import numpy as np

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
