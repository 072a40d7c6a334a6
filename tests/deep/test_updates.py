"""DQN's updates beside plain autograd with torch.optim."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import fastrl
from fastrl._deep.compiled_mlp import CompiledMlp

from .helpers import BRISK, check_against_plain_dqn, own_module, random_rows, weights

EXTRAS = {"masks": True, "durations": True}
OPTIONS = {
    "plain": {},
    "squared": {"loss": "squared"},
    "sgd": {"optimizer": "sgd"},
    "clipped": {"optimizer": "sgd", "max_grad_norm": 0.5},
    "unclipped": {"max_grad_norm": None},
    "soft": {"tau": 0.3},
    "double": {"double": True},
    "three steps": {"n_steps": 3},
    "prioritized": {"prioritized": True},
    "masks": {"data": {"masks": True}},
    "durations": {"data": {"durations": True}},
    "long bursts": {"burst": 11, "batch_size": 128, "rounds": 4},
    "all": {"double": True, "n_steps": 3, "prioritized": True, "tau": 0.5, "data": EXTRAS},
}


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("network", ["built-in", "dueling", "layer_norm", "own"])
def test_each_option_matches_plain_autograd(network, options):
    shape = {"own": {"network": own_module()}, "built-in": {}}.get(network, {network: True})
    # LayerNorm magnifies the rounding of the smallest error, which sets all importance weights.
    agent = check_against_plain_dqn(
        **shape, **options, rtol=3e-4 if "layer_norm" in shape else 1e-4
    )
    assert isinstance(agent._trainer.model, CompiledMlp) == (network != "own")


@pytest.mark.parametrize("hidden", [(), 1, (15,), (16, 2, 33)])
@pytest.mark.parametrize("shape", [(), (2, 40)])
def test_any_layer_sizes_match(hidden, shape):
    check_against_plain_dqn(rounds=4, hidden=hidden, data={"shape": shape})


@pytest.mark.parametrize("shape", [{"hidden": ()}, {"hidden": (3, 5), "dueling": True}])
def test_numbered_states_match_their_one_hot_vectors(shape):
    settings = BRISK | shape | {"n_actions": 4, "double": True, "seed": 0}
    numbered, vectors = fastrl.DQN(n_states=6, **settings), fastrl.DQN(obs_shape=6, **settings)
    states, one_hot = np.random.default_rng(0).integers(6, size=101), np.eye(6)
    for row, state, reached in zip(random_rows(100), states, states[1:], strict=False):
        numbered.observe(state, row.action, row.reward, reached, row.terminated, False)
        vectors.observe(one_hot[state], row.action, row.reward, one_hot[reached], row.terminated, 0)
    np.testing.assert_allclose(weights(numbered.network), weights(vectors.network), atol=1e-5)
    np.testing.assert_allclose(numbered.values(range(6)), vectors.values(one_hot), atol=1e-5)


def test_a_large_network_matches_too():
    """It takes torch's own step of Adam."""
    check_against_plain_dqn(rounds=2, burst=2, hidden=(400, 400), max_grad_norm=0.1, rtol=5e-3)


def test_a_thousand_updates_still_match():
    """Smooth units, since a ReLU that rounding flips sends two runs apart."""
    check_against_plain_dqn(rounds=10, burst=100, hidden=(), batch_size=4)


@pytest.mark.parametrize("shape", [(4, 36, 40), (36, 40, 3), (36, 36), (2, 5, 7)])
def test_images_match(shape):
    options = {"hidden": 16, "dueling": True, "optimizer": "sgd", "batch_size": 4}
    agent = check_against_plain_dqn(2, 3, data={"shape": shape, "dtype": np.uint8}, **options)
    kinds = [type(layer).__name__ for layer in agent.network.modules()]
    assert kinds.count("Conv2d") == (1 if shape == (2, 5, 7) else 3)
    assert agent.buffer.sample(1).obs.dtype == np.uint8


def test_wide_layers_after_convolutions_match():
    """They take oneDNN's products where those are faster, and the plain loop takes torch's."""
    options = {"optimizer": "sgd", "batch_size": 16, "hidden": (256, 256)}
    check_against_plain_dqn(2, 3, data={"shape": (10, 10, 4), "dtype": np.uint8}, **options)


def test_batch_norm_learns_in_updates_only_and_reaches_the_target():
    module = own_module(nn.BatchNorm1d(16))
    agent = check_against_plain_dqn(network=module, double=True, tau=0.5, optimizer="sgd")
    before = weights(agent.network)
    agent.act(np.ones(3), greedy=True)
    np.testing.assert_array_equal(weights(agent.network), before)
    assert agent.target_network[1].num_batches_tracked == 60


def test_any_optimizer_of_torch_serves():
    check_against_plain_dqn(optimizer=partial(torch.optim.RMSprop, alpha=0.9, eps=0.01))


def test_frozen_unused_and_shared_parameters():
    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.spare = own_module(n_outputs=3), own_module()
            self.again, self.head = self.body, own_module()
            self.head[0].requires_grad_(False)

        def forward(self, obs):
            return self.head(self.again(self.body(obs)))

    module = Odd()
    agent = check_against_plain_dqn(network=module)
    np.testing.assert_array_equal(weights(agent.network.head[0]), weights(module.head[0]))
    np.testing.assert_array_equal(weights(module), weights(Odd()))  # the agent trains a copy
    agent.network.load_state_dict({k: 2 * v for k, v in module.state_dict().items()})
    agent.update_target()
    np.testing.assert_array_equal(weights(agent.target_network), 2 * weights(module))


@pytest.mark.parametrize(("terminated", "truncated", "target"), [(0, 1, 10), (1, 0, 1), (1, 1, 1)])
def test_a_time_limit_is_not_termination(terminated, truncated, target):
    rule = {"gamma": 0.9, "optimizer": "sgd", "loss": "squared", "learning_rate": 0.5}
    table = nn.Linear(2, 1, bias=False)
    table.weight.data[:] = torch.tensor([3.0, 10.0])
    agent = fastrl.DQN(n_states=2, n_actions=1, network=table, max_grad_norm=None, **rule)
    agent.observe(0, 0, 1, 1, terminated, truncated)
    agent.train()
    assert agent.values(0) == pytest.approx([target])


@pytest.mark.parametrize("network", [{"hidden": ()}, {"network": own_module()}], ids=["mlp", "own"])
def test_a_loss_that_is_not_finite_raises_and_spares_the_weights(network):
    rule = {"optimizer": "sgd", "loss": "squared", "learning_rate": 1.0, "max_grad_norm": None}
    agent = fastrl.DQN(obs_shape=3, n_actions=4, **network, **rule, device="cpu", seed=0)
    for row in random_rows(50, dtype=np.uint8):
        row.show(agent)
    with pytest.raises(FloatingPointError, match="no longer finite"):
        agent.train(1000)
    assert np.isfinite(weights(agent.network)).all()
    made, loss = agent.updates, agent.loss
    with pytest.raises(FloatingPointError, match="no longer finite"):
        agent.train(1000)
    assert (agent.updates, agent.loss) == (made, loss)
    assert 0 < made < 32  # the length of a burst


def test_adams_averages_never_turn_subnormal():
    agent = fastrl.DQN(
        n_states=2, n_actions=2, hidden=(), buffer_size=1, batch_size=1, device="cpu"
    )
    for state, updates in [(0, 1), (1, 900)]:  # then state 0's weights get no more gradient
        agent.observe(state, 0, 1, None, True, False)
        agent.train(updates)
    mean = torch.tensor(agent.state_dict()["optimizer_state"]["head.weight"]["exp_avg"])
    assert not ((mean != 0) & (mean.abs() < torch.finfo().tiny)).any()
