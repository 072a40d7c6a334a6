"""Spaces whose elements must be encoded: the shortcuts for runs and batches change nothing."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

import fastrl
from fastrl._core.space_encodings import FlatElements, IntegerElements, NumberedElements
from fastrl._deep.observations import Flattened

from .learners import make

SPACES = {
    "grid": spaces.MultiDiscrete([[2, 3], [3, 2]], start=[[-1, 0], [4, 0]]),
    "tuple": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Discrete(2)]),
    "nested": spaces.Dict(
        board=spaces.Box(-2, 1, (2,), np.int8),
        rest=spaces.Tuple([spaces.MultiBinary(2), spaces.Discrete(3)]),
    ),
}
ENCODINGS = {
    "numbered": lambda space: NumberedElements("observation", space),
    "flat": FlatElements,
    "integers": IntegerElements,
    "one-hot": Flattened,
}


def samples(space, n=20):
    (space := copy.deepcopy(space)).seed(0)
    return [space.sample() for _ in range(n)]


@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
@pytest.mark.parametrize("kind", ENCODINGS)
def test_a_batch_is_encoded_at_once_as_its_elements_are(kind, space, monkeypatch):
    encoding, elements = ENCODINGS[kind](space), samples(space)
    expected = np.array([encoding.read("state", x) for x in elements], encoding.dtype)
    columns = concatenate(space, elements, create_empty_array(space, len(elements)))
    monkeypatch.delattr(type(encoding), "encode")
    objects = [np.fromiter(elements, object)] if space.shape is None else []
    for batch in elements, columns, *objects:
        np.testing.assert_array_equal(encoding.read("state", batch), expected, strict=True)


@pytest.mark.parametrize("bad", [(2, 0), (-2, 0), (0, 0.5), (0, 0, 0), (0,), (2**63, 0), (0, "1")])
@pytest.mark.parametrize("kind", ["numbered", "one-hot"])
def test_a_misfit_in_a_long_batch_is_named(kind, bad):
    elements = samples(SPACES["tuple"])
    elements[11] = bad
    with pytest.raises(ValueError, match=r"state\[11\] is"):
        ENCODINGS[kind](SPACES["tuple"]).read("state", elements)


@pytest.mark.parametrize("space", [SPACES["grid"], spaces.Box(-100, 100, (2,), np.int8)])
def test_a_batch_is_decoded_as_its_numbers_are(space):
    encoding = NumberedElements("action", space)
    numbers = np.linspace(0, encoding.size - 1, 30).astype(np.int64)
    expected = np.array([encoding.decode(number) for number in numbers.tolist()])
    np.testing.assert_array_equal(encoding.decode(numbers), expected, strict=True)


class Wander(gym.Env):
    action_space = spaces.MultiDiscrete([2, 2], start=[1, 0])

    def __init__(self, space):
        self.observation_space, self.places = space, samples(space, 7)
        self.during_step = lambda: None

    def reset(self, *, seed=None, options=None):
        self.at = self.time = 0
        return self.places[0], {}

    def step(self, action):
        self.during_step()
        self.at, self.time = (self.at + int(action.sum())) % 7, self.time + 1
        final = None if self.time % 2 else self.places[0]  # After termination anything will do.
        ended = self.at == 6
        return final if ended else self.places[self.at], self.at / 7, ended, self.time == 5, {}


@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
@pytest.mark.parametrize("name", ["QLearning", "Sarsa", "DQN", "PQN", "DeepSarsa"])
def test_learn_gives_the_bits_of_act_and_observe(name, space):
    direct, called = (make(name, Wander(space)) for _ in range(2))
    observe = called.observe
    called.observe = lambda *step: observe(*step)
    for agent in direct, called:
        agent.learn(steps=120)
    assert direct.values(samples(space)).tobytes() == called.values(samples(space)).tobytes()


def test_a_policy_that_the_env_assigns_takes_effect_at_once():
    agent, asked = fastrl.DQN(env := Wander(SPACES["tuple"]), hidden=4, seed=0), []

    def policy(state):
        asked.append(agent.steps)
        return np.array([1, 0])

    def assign():
        if agent.steps == 10:
            agent.policy = policy

    env.during_step = assign
    agent.learn(steps=14)
    assert asked[-3:] == [11, 12, 13]
