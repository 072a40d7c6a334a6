"""DQN and PQN on tasks whose numbers are far from unit size."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

import fastrl

from .gpus import MockGpu
from .helpers import BRISK, assert_same_bits, own_module, random_rows, weights

SMALL = {fastrl.DQN: BRISK | {"hidden": 16}, fastrl.PQN: {"hidden": 16, "rollout_size": 32}}
both = pytest.mark.parametrize("learner", SMALL)


def in_units(rows, reward=1.0, spread=1.0, offset=0.0):
    def moved(obs):
        return (obs * spread + offset).astype(obs.dtype)

    return [
        replace(x, obs=moved(x.obs), next_obs=moved(x.next_obs), reward=x.reward * reward)
        for x in rows
    ]


def taught(learner, rows, agent=None, **options):
    sizes = {"obs_shape": rows[0].obs.shape, "obs_dtype": rows[0].obs.dtype, "n_actions": 4}
    agent = agent or learner(**sizes, **SMALL[learner] | {"seed": 0} | options)
    for row in rows:
        row.show(agent)
    return agent


def values(agent, rows):
    return agent.values(np.array([row.obs for row in rows]))


@both
@pytest.mark.parametrize(
    ("dollars", "degree", "melting"), [(1e6, 1, 273), (1e-6, 1e-4, 0), (1, 1e5, 0)]
)
def test_the_defaults_learn_true_values_in_any_units(learner, dollars, degree, melting):
    """Salting a road costs 1, and saves 4 if it freezes. The second input is noise."""
    rng, n = np.random.default_rng(0), 20_000 if learner is fastrl.DQN else 100_000
    celsius, salts = rng.uniform(-5, 5, n), rng.integers(2, size=n)
    rewards = np.where(salts, -1, -4 * (celsius < 0)) * dollars
    obs = np.stack([celsius * degree + melting, rng.normal(size=n)], axis=1)
    agent = learner(obs_shape=2, n_actions=2, seed=0)
    agent.observe(obs, salts, rewards, obs.copy(), np.ones(n, bool))
    found = agent.values([[-2 * degree + melting, 0], [2 * degree + melting, 0]]) / dollars
    np.testing.assert_allclose(found, [[-4, -1], [0, -1]], atol=0.3)


@both
@pytest.mark.parametrize(
    ("prize", "rescaled"), [(0.1, True), (1, False), (100, False), (1000, True)]
)
def test_one_rare_reward_decides_the_unit(learner, prize, rescaled):
    agent, states = learner(n_states=4, n_actions=2, **SMALL[learner], seed=0), np.arange(400) % 4
    agent.observe(states, 0, prize * (states == 3), 0, True)
    assert (agent.network.totals[0] != 1) == rescaled


@both
def test_a_task_of_ordinary_size_gets_the_plain_networks_bits(learner):
    scaled, plain = (learner("CartPole-v1", rescale=x, seed=0) for x in (None, False))
    assert (scaled.rescale, plain.rescale) == (True, False)
    for agent in scaled, plain:
        agent.learn(steps=3000)
    assert scaled.loss == plain.loss
    assert all(map(torch.equal, scaled.network.parameters(), plain.network.parameters()))


PATHS = {
    "compiled": {},
    "sgd": {"optimizer": "sgd", "max_grad_norm": 50},
    "torch": {"optimizer": torch.optim.Adam},
    "images": {"shape": (2, 5, 5)},
}


@both
@pytest.mark.parametrize("options", PATHS.values(), ids=PATHS)
def test_values_and_losses_follow_the_units(learner, options):
    options = dict(options)
    rows = random_rows(200, options.pop("shape", (3,)))
    spreads = (2.0**-20, 2.0**20) if rows[0].obs.ndim == 1 else (1, 1)
    small, large = in_units(rows, 2.0**-20, spreads[0]), in_units(rows, 2.0**20, spreads[1])
    first, second = taught(learner, small, **options), taught(learner, large, **options)
    expected = values(first, small) * 2.0**20
    np.testing.assert_allclose(values(second, large) / 2.0**20, expected, rtol=1e-4, atol=1e-4)
    assert second.loss == pytest.approx(first.loss * 2.0**80, rel=1e-4)


@pytest.mark.parametrize(
    ("learner", "options"), [(fastrl.DQN, {}), (fastrl.DQN, {"loss": "huber"}), (fastrl.PQN, {})]
)
def test_kernels_torch_and_a_gpu_agree_through_changes_of_scale(learner, options):
    rows = in_units(random_rows(100), 1e4, 50, 1000)
    rows[-1].terminated = True
    rows += in_units(random_rows(150, seed=1), 1e7, 5000, 1000)
    expected = values(taught(learner, rows, **options), rows)
    found = [values(taught(learner, rows, **options, optimizer=torch.optim.Adam), rows)]
    with MockGpu().plugged_in():
        found.append(values(taught(learner, rows, **options, device="cuda"), rows))
    np.testing.assert_allclose(found, [expected] * 2, atol=1e-3 * abs(expected).max())


@both
@pytest.mark.parametrize("optimizer", ["adam", torch.optim.Adam])
def test_a_new_unit_keeps_the_values(learner, optimizer):
    rows = random_rows(300)
    agent = taught(learner, rows[:100], optimizer=optimizer)
    agent.learning_rate, before = 0, values(agent, rows)
    taught(learner, in_units(rows[100:], 1e6), agent)
    assert agent.network.totals[0] > 1000
    np.testing.assert_allclose(values(agent, rows), before, atol=1e-5)


@pytest.mark.parametrize("optimizer", ["adam", torch.optim.Adam])
def test_the_target_network_keeps_its_own_values_and_takes_loaded_scales(optimizer):
    rows = random_rows(300)
    obs = torch.tensor(np.array([row.obs for row in rows]))
    agent = taught(fastrl.DQN, rows[:100], optimizer=optimizer, target_update_interval=10**6)
    before = agent.target_network(obs).detach()
    taught(fastrl.DQN, in_units(rows[100:], 1e6), agent)
    assert agent.target_network.totals[0] > 1000
    np.testing.assert_allclose(agent.target_network(obs).detach(), before, atol=1e-5)
    agent.network.load_state_dict(taught(fastrl.DQN, in_units(rows, 1, 99)).network.state_dict())
    agent.update_target()
    np.testing.assert_array_equal(weights(agent.target_network), weights(agent.network))


@both
def test_a_trained_network_keeps_its_scales_in_a_new_agent(learner):
    rows = in_units(random_rows(200), 1e5, 100, 1000)
    corner = in_units(random_rows(100), 1, 0.01, 1100)
    trained, agent = taught(learner, rows), taught(learner, corner[:1], learning_rate=0)
    agent.network.load_state_dict(trained.network.state_dict())
    taught(learner, corner[1:], agent)
    assert agent.updates
    np.testing.assert_array_equal(values(agent, rows), values(trained, rows))


@both
def test_scales_travel_with_files_copies_and_exports(learner, tmp_path):
    rows = in_units(random_rows(400), 1e5, 100, 1000)
    rows[200:] = in_units(rows[200:], 300)
    agent = taught(learner, rows[:150])
    exported = agent.to_torch()(torch.tensor(np.array([row.obs for row in rows])))
    np.testing.assert_allclose(exported, values(agent, rows), rtol=1e-3, atol=1)
    agent.save(tmp_path / "agent")
    others = fastrl.load(tmp_path / "agent"), copy.deepcopy(agent)
    taught(learner, rows[150:], agent)
    for other in others:
        assert_same_bits(agent, taught(learner, rows[150:], other))


@both
def test_it_goes_with_layer_norm_and_with_built_in_networks(learner):
    sizes = {"obs_shape": 3, "n_actions": 4}
    assert not learner(**sizes, layer_norm=False).rescale
    assert not learner(**sizes, network=own_module()).rescale
    linear = taught(learner, in_units(random_rows(100), 1e6), hidden=(), rescale=True)
    assert linear.network.totals[0] > 1000
    with pytest.raises(ValueError, match="rescale shapes the built-in networks"):
        learner(**sizes, network=own_module(), rescale=True)
    with pytest.raises(AttributeError, match="rescale"):
        linear.rescale = False
