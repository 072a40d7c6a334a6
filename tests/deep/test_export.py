"""`to_torch` beside `values`: as it is, in a process without fastrl, and in ONNX Runtime."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

import fastrl

from .helpers import BRISK, own_module, weights

NESTED = spaces.Dict(
    goal=spaces.Discrete(3, start=-1),
    body=spaces.Tuple([spaces.Box(-1, 1, (2, 2)), spaces.Box(0, 9, (), int)]),
    dials=spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, 1], [-2, 0]]),
    flags=spaces.MultiBinary(3),
)
VECTORS = spaces.Box(-1, 1, (3,), np.float64)
CASES = {
    "vectors": (VECTORS, {}),
    "dueling": (VECTORS, {"dueling": True}),
    "normalised": (spaces.Discrete(9), {"layer_norm": True}),
    "scalars": (spaces.Box(-1, 1, ()), {"hidden": ()}),
    "states": (spaces.Discrete(9, start=4), {}),
    "a table": (spaces.Discrete(9), {"hidden": ()}),
    "one-hot": (spaces.Discrete(3, start=1), {"network": own_module()}),
    "own": (VECTORS, {"network": own_module(nn.BatchNorm1d(16), nn.Dropout())}),
    "board": (spaces.Box(0, 1, (10, 10, 4), bool), {}),
    "frames": (spaces.Box(0, 255, (2, 36, 40), np.uint8), {"hidden": 8, "dueling": True}),
    "screen": (spaces.Box(0, 7, (36, 36), np.uint8), {"hidden": 8}),
    "nested": (NESTED, {}),
    "hands": (spaces.Tuple([spaces.Discrete(32), spaces.Discrete(11)]), {}),
}


class Noise(gym.Env):
    action_space = spaces.Discrete(4)

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(0)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action), False, False, {}


def trained(case):
    space, options = CASES[case]
    agent = fastrl.DQN(Noise(space), **BRISK | options, seed=0)
    agent.learn(steps=30)
    assert agent.updates
    return agent


def batch(case, n):
    """Observations as a list, and as tensors in the form that a vector env gives."""
    space, _ = CASES[case]
    listed = [space.sample() for _ in range(n)]
    arrays = concatenate(space, listed, create_empty_array(space, n))
    return listed, tree_map(torch.as_tensor, arrays)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("case", CASES)
def test_it_gives_the_agents_values(case):
    agent = trained(case)
    module = agent.to_torch()
    assert all(type(part).__module__.startswith("torch.") for part in module.modules())
    for n in 1, 5:
        listed, tensors = batch(case, n)
        assert_close(module(tensors).numpy(), agent.values(listed))


@pytest.mark.parametrize(
    "options", [{}, {"network": nn.Sequential(nn.Linear(3, 1), nn.Flatten(0))}]
)
def test_state_values_have_no_axis_of_actions(options):
    agent, obs = fastrl.DeepTD(obs_shape=3, n_actions=2, **options), torch.eye(3)
    assert_close(agent.to_torch()(obs).numpy(), agent.values(obs))


def test_a_part_that_is_no_array_comes_flattened():
    text = spaces.Text(3)
    agent = fastrl.DeepSarsa(Noise(spaces.Tuple([text, spaces.Discrete(2)])))
    obs = torch.as_tensor(spaces.flatten(text, "ab")[None]), torch.tensor([1])
    assert_close(agent.to_torch()(obs).numpy(), agent.values([("ab", 1)]))


@pytest.mark.parametrize("env", ["Blackjack-v1", "CartPole-v1", "FrozenLake-v1"])
def test_an_ids_module_takes_what_its_vector_env_gives(env):
    agent, (obs, _) = fastrl.DQN(env, seed=0), gym.make_vec(env, 3).reset(seed=0)
    listed = [*zip(*obs, strict=True)] if isinstance(obs, tuple) else obs
    assert_close(agent.to_torch()(tree_map(torch.as_tensor, obs)).numpy(), agent.values(listed))


def test_it_shares_nothing_with_the_agent_and_disturbs_nothing():
    agent, generator = trained("own"), torch.get_rng_state()
    module = agent.to_torch()
    assert torch.equal(torch.get_rng_state(), generator)
    before = weights(module)
    agent.learn(steps=20)
    np.testing.assert_array_equal(weights(module), before)
    for tensor in module.state_dict().values():
        tensor.zero_()
    other = trained("own")
    other.learn(steps=20)
    np.testing.assert_array_equal(weights(agent.network), weights(other.network))


def test_another_agents_network_is_converted_too():
    inner = fastrl.DQN(obs_shape=3, n_actions=4, dueling=True).network
    agent = fastrl.DQN(obs_shape=3, n_actions=4, network=nn.Sequential(nn.Tanh(), inner))
    module = agent.to_torch()
    assert all(type(part).__module__.startswith("torch.") for part in module.modules())
    assert_close(module(torch.eye(3)).numpy(), agent.values(np.eye(3)))


def test_many_states_are_looked_up():
    agent = fastrl.DeepTD(n_states=300_000, n_actions=2, hidden=2)  # One-hot rows need 360 GB.
    module = agent.to_torch()
    assert_close(module(torch.arange(300_000))[-9:].numpy(), agent.values(range(299_991, 300_000)))
    with pytest.raises(IndexError):
        module(torch.tensor([-1]))


WITHOUT_FASTRL = """
import sys

sys.modules.update(fastrl=None, gymnasium=None, numba=None)  # Importing one now fails.
import torch

for module, obs, expected in torch.load(sys.argv[1], weights_only=False):
    torch.testing.assert_close(module(obs), expected, rtol=1e-4, atol=1e-5)
    print("same")
"""


def test_it_runs_in_a_process_without_fastrl(tmp_path):
    saved = []
    for case in CASES:
        agent, (listed, tensors) = trained(case), batch(case, 3)
        saved.append((agent.to_torch(), tensors, torch.as_tensor(agent.values(listed))))
    torch.save(saved, tmp_path / "modules.pt")
    command = sys.executable, "-c", WITHOUT_FASTRL, tmp_path / "modules.pt"
    assert subprocess.check_output(command, text=True).split() == ["same"] * len(CASES)


@pytest.mark.parametrize("case", ["states", "frames", "nested"])
def test_onnx_runtime_gives_the_same_values_for_any_batch(case, tmp_path):
    agent, path, (_, example) = trained(case), str(tmp_path / "values.onnx"), batch(case, 2)
    shapes = tree_map(lambda _: {0: torch.export.Dim.DYNAMIC}, example)
    torch.onnx.export(agent.to_torch(), (example, {}), path, dynamic_shapes=(shapes,))
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    for n in 1, 7:
        listed, tensors = batch(case, n)
        pairs = zip(session.get_inputs(), tree_leaves(tensors), strict=True)
        [values] = session.run(None, {entry.name: tensor.numpy() for entry, tensor in pairs})
        assert_close(values, agent.values(listed))
