"""Which axis holds an image's channels, and modules whose parameters move."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import vector_to_parameters

import fastrl

from ..io.helpers import edited, reloaded
from .helpers import BRISK, assert_same_bits, own_module, random_rows, weights

PLAIN = {"optimizer": "sgd"}  # It brings no LayerNorm and no statistics.


def first_features(agent, obs):
    """What the first convolution gets for an observation."""
    seen = []
    agent.network.convolutions[0].register_forward_pre_hook(lambda _, x: seen.append(x[0]))
    agent.values(obs)
    return seen[0][0].numpy()


@pytest.mark.parametrize(
    ("shape", "options", "axis"),
    [
        *[((10, 10, n), {}, 2) for n in (4, 10)],  # MinAtar's Breakout and Seaquest
        ((8, 8, 111), {}, 2),  # the planes of a chess board
        ((111, 8, 8), {}, 0),
        ((4, 84, 84), {}, 0),
        ((6, 7, 2), {}, 2),
        ((2, 6, 7), {}, 0),
        ((4, 4, 4), {"frame_stack": 4}, 0),
        ((8, 8, 8), {"network": "cnn_chw"}, 0),
        ((2, 6, 7), {"network": "cnn_hwc"}, 2),
        ((2, 6, 7), {"network": "small_cnn_hwc"}, 2),
        ((40, 40, 3), {"network": "small_cnn"}, 2),
    ],
)
def test_the_channels_are_found_and_saved(shape, options, axis, tmp_path):
    agent = fastrl.DQN(obs_shape=shape, n_actions=2, hidden=2, buffer_size=9, **options)
    obs = np.random.default_rng(0).random(shape, np.float32)
    for each in agent, reloaded(agent, tmp_path):
        np.testing.assert_array_equal(first_features(each, obs), np.moveaxis(obs, axis, 0))


@pytest.mark.parametrize(
    ("shape", "options", "n_weights"),
    [
        ((10, 10, 4), {}, (36 + 1) * 16 + (8 * 8 * 16 + 1) * 128 + 129 * 3),  # as published
        ((2, 3, 3), {}, (18 + 1) * 16 + (3 * 3 * 16 + 1) * 128 + 129 * 3),  # It is padded.
        ((10, 10, 4), {"network": "cnn"}, 426_131),
        ((4, 84, 84), {}, 1_685_667),
    ],
)
def test_small_images_get_a_small_network(shape, options, n_weights, tmp_path):
    agent = fastrl.DeepSarsa(obs_shape=shape, obs_dtype=bool, n_actions=3, **options, **PLAIN)
    for each in agent, reloaded(agent, tmp_path):
        assert sum(parameter.numel() for parameter in each.network.parameters()) == n_weights


@pytest.mark.parametrize("network", ["small_cnn", "cnn"])
def test_layer_norm_follows_each_convolution_over_a_pixels_channels(network, tmp_path):
    sizes = {"obs_shape": (6, 6, 2), "n_actions": 4, "hidden": 8}
    agent = fastrl.DQN(**sizes, network=network, layer_norm=True, **BRISK, seed=0)
    rows = random_rows(60, (6, 6, 2))
    for row in rows:
        row.show(agent)
    module, obs = agent.network, torch.tensor(np.array([row.obs for row in rows]))
    features = obs.permute(0, 3, 1, 2)
    for convolution, norm in zip(module.convolutions, module.norms, strict=True):
        assert (norm.weight != 1).any()  # It has learnt.
        sums = convolution(features)
        spread = (sums.var(1, correction=0, keepdim=True) + 1e-5).sqrt()
        standard = (sums - sums.mean(1, keepdim=True)) / spread
        features = (standard * norm.weight[:, None, None] + norm.bias[:, None, None]).relu()
    expected = module.dense(features.permute(0, 2, 3, 1)).detach()
    for values in agent.values, reloaded(agent, tmp_path).values, agent.to_torch():
        np.testing.assert_allclose(values(obs), expected, atol=1e-5)


def test_the_network_stays_an_ordinary_module_in_the_users_hands():
    agent = fastrl.DQN(obs_shape=(10, 10, 4), n_actions=3, buffer_size=9, seed=0)
    obs = torch.rand(32, 10, 10, 4, generator=torch.Generator().manual_seed(0))
    values = agent.values(obs)
    _, slopes = torch.func.vjp(agent.network, obs)
    assert slopes(torch.ones(32, 3))[0].shape == obs.shape
    exported = torch.export.export(agent.network, (obs,)).module()
    np.testing.assert_allclose(exported(obs).detach(), values, atol=1e-6)


@pytest.mark.parametrize("learner", [fastrl.DQN, fastrl.DeepSarsa, fastrl.DeepTD])
def test_an_envs_frames_are_channels(learner):
    env = gym.wrappers.ReshapeObservation(gym.make("CartPole-v1"), (2, 2))
    env = gym.wrappers.FrameStackObservation(env, 2)
    obs = env.reset(seed=0)[0]
    np.testing.assert_array_equal(first_features(learner(env, hidden=2), obs), obs)


@pytest.mark.parametrize(("shape", "kind"), [((5, 5, 5), "cnn_chw"), ((6, 5, 5), "cnn_hwc")])
def test_a_file_that_names_no_order_has_the_channels_on_the_shorter_axis(shape, kind, tmp_path):
    agent = fastrl.DeepTD(obs_shape=shape, n_actions=2, network=kind, hidden=2, **PLAIN)
    agent.save(tmp_path / "new")
    unnamed = {"network": "cnn", "hidden": [2], "dueling": False}
    loaded = fastrl.load(edited(tmp_path / "new", tmp_path / "old", architecture=unnamed))
    obs = np.random.default_rng(0).random(shape)
    assert loaded.values(obs) == agent.values(obs)


class Restless(nn.Linear):
    def forward(self, features):
        self.weight.data = self.weight.data.clone()
        return super().forward(features)


@pytest.mark.parametrize("optimizer", ["adam", torch.optim.RMSprop])
@pytest.mark.parametrize(("learner", "options"), [(fastrl.DQN, BRISK), (fastrl.DeepSarsa, {})])
def test_a_module_that_moves_its_weights_learns_as_one_that_does_not(learner, options, optimizer):
    still, moving = own_module(), own_module()
    moving[0].__class__ = Restless
    agents = [
        learner(obs_shape=3, n_actions=4, network=module, optimizer=optimizer, **options, seed=0)
        for module in (still, moving)
    ]
    for row in random_rows(80):
        for agent in agents:
            row.show(agent)
    assert_same_bits(*agents)


def test_weights_that_are_assigned_as_a_vector_are_used_and_go_on_learning():
    assigned, copied = (fastrl.DQN("CartPole-v1", **BRISK, seed=0) for _ in "ab")
    network = assigned.network
    halved = torch.cat([tensor.detach().flatten() / 2 for tensor in network.parameters()])
    vector_to_parameters(halved, network.parameters())
    named = copied.network.named_parameters()
    copied.network.load_state_dict({k: x / 2 for k, x in named}, strict=False)
    np.testing.assert_array_equal(*(agent.values(np.ones(4)) for agent in (assigned, copied)))
    for agent in assigned, copied:
        agent.learn(steps=40)
    np.testing.assert_array_equal(weights(network), weights(copied.network))


def test_a_replaced_layer_is_noticed_in_your_own_loop():
    agent = fastrl.DeepTD(obs_shape=3, n_actions=4, seed=0)
    agent.network.head = nn.Linear(64, 1)
    with pytest.raises(RuntimeError, match="were replaced"):
        random_rows(1)[0].show(agent)
