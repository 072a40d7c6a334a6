"""Traces and the normalized step, beside plain loops over autograd and beside exact values."""

import copy

import gymnasium as gym
import numba
import numpy as np
import pytest
import torch

import fastrl
from bench.plain_sarsa import PlainSarsa
from fastrl._deep import agent as deep_agent

from ..io.helpers import reloaded
from .helpers import assert_same_bits, own_module, random_rows, weights
from .test_compiled import Struct

KINDS = pytest.mark.parametrize("kind", [fastrl.DeepSarsa, fastrl.DeepTD])


@pytest.fixture(params=["compiled", "torch"])
def path(request, monkeypatch):
    if request.param == "torch":
        monkeypatch.setattr(deep_agent, "can_compile", lambda *_: False)
    return request.param


def check_against_plain_loop(kind, **options):
    """Where no action follows, the policy takes action 2."""
    rows = random_rows(120, durations=True)
    agent = kind(obs_shape=3, n_actions=4, gamma=0.9, policy=lambda _: 2, **options, seed=0)
    plain, before = PlainSarsa(agent, evaluates=True), weights(agent.network)
    for row, later in zip(rows, [*rows[1:], None], strict=True):
        row.obs, row.next_obs, row.reward = row.obs * 3 + 5, row.next_obs * 3 + 5, row.reward * 2
        row.show(agent)
        ended = row.terminated or row.truncated or later is None
        actions = row.action, 2 if ended or options.get("resample_next_action") else later.action
        actions = (0, 0) if kind is fastrl.DeepTD else actions
        outcome = row.reward, row.next_obs, row.terminated, ended, 0.9**row.duration
        plain.learn(row.obs, *actions, *outcome)
    agent.end_episode()
    assert agent.updates == len(rows)
    assert agent.loss == pytest.approx(plain.loss, rel=2e-3)
    mine, its = weights(agent.network), weights(plain.network)
    moved = np.percentile(abs(its - before), 70)  # The statistics move much further.
    np.testing.assert_allclose(mine, its, rtol=1e-5, atol=1e-2 * moved)


@KINDS
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": 0.1},
        {"alpha": 0.9, "lam": 0, "layer_norm": False, "hidden": (20, 7)},
        {"hidden": (), "lam": 1, "max_grad_norm": 1},
        {"optimizer": "sgd", "lam": 0.7, "alpha": 3e-4, "layer_norm": True},
        {"optimizer": "adam", "lam": 0.7, "max_grad_norm": 5},
    ],
    ids=str,
)
def test_many_updates_match_plain_autograd(kind, options, path):
    check_against_plain_loop(kind, **options)


@pytest.mark.parametrize("options", [{}, {"resample_next_action": True, "lam": 0.5}])
def test_a_users_module_follows_the_same_rule_without_scaling(options):
    check_against_plain_loop(fastrl.DeepSarsa, network=own_module(), **options)


def test_sgd_with_traces_on_a_table_is_tabular_td_lambda():
    table = torch.nn.utils.skip_init(torch.nn.Linear, 7, 1, bias=False)
    table.weight.data.zero_()
    rule = {"n_states": 7, "n_actions": 1, "alpha": 0.1, "gamma": 0.9, "lam": 0.8}
    deep = fastrl.DeepTD(**rule, network=table, optimizer="sgd")
    tabular, rng, state = (
        fastrl.TDPrediction(**rule, trace="accumulating"),
        np.random.default_rng(0),
        0,
    )
    for _ in range(200):
        step = state, 0, rng.normal(), int(rng.integers(7)), bool(rng.random() < 0.1)
        for agent in deep, tabular:
            agent.observe(*step)
        state = step[3]
    np.testing.assert_allclose(deep.values(range(7)), tabular.values(range(7)), atol=1e-5)


def lottery(scale=1.0):
    """One reward in fifty is large, and decides the sign of each value."""
    state = np.arange(2).repeat(2)
    return fastrl.MDP.from_outcomes(
        state=state,
        action=0 * state,
        probability=[0.98, 0.02] * 2,
        reward=scale * np.array([1, -299, -1, 149]),
        next_state=[1, 1, 1, 1],
        terminated=[0, 0, 1, 1],
        start=0,
    )


@KINDS
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_rare_large_rewards_count_in_full_and_in_their_own_units(kind, scale):
    """The medians would be 0 and −1. With 150,000 episodes, the standard error is 0.12."""
    agent = kind(lottery(scale), policy=[0, 0], gamma=1, hidden=16, seed=0)
    agent.learn(steps=300_000)
    np.testing.assert_allclose(agent.values([0, 1]).ravel() / scale, [-3, 2], atol=0.6)


@KINDS
def test_the_defaults_approach_exact_values_and_follow_a_new_policy(kind):
    grid = fastrl.envs.corner_gridworld()
    agent, inner = kind(grid, gamma=0.9, seed=0), ~grid.terminal
    for probabilities in [0.25] * 4, [0.4, 0.1, 0.1, 0.4]:
        agent.policy = policy = np.tile(probabilities, (grid.n_states, 1))
        agent.learn(steps=100_000)
        exact = fastrl.evaluate_policy(grid, policy, gamma=0.9)
        truth = exact.v if kind is fastrl.DeepTD else exact.q
        assert np.std(agent.values(range(16))[inner] - truth[inner]) < 0.15
        assert abs(np.mean(agent.values(range(16))[inner] - truth[inner])) < 0.1


@pytest.mark.parametrize("n_steps", [3, None])
def test_the_normalized_step_learns_from_whole_episodes(n_steps):
    agent = fastrl.DeepTD(fastrl.envs.random_walk(), gamma=1, n_steps=n_steps, hidden=16, seed=0)
    agent.learn(steps=4000)
    np.testing.assert_allclose(agent.values(range(1, 6)), np.arange(1, 6) / 6, atol=0.15)


def test_the_units_of_observations_and_rewards_do_not_matter():
    plain, scaled = (fastrl.DeepTD(obs_shape=3, n_actions=4, seed=0) for _ in range(2))
    units = np.float32([2**-12, 1, 2**12])
    for row in random_rows(200):
        row.show(plain)
        row.obs, row.next_obs, row.reward = (
            row.obs * units,
            row.next_obs * units,
            row.reward * 2**20,
        )
        row.show(scaled)
    np.testing.assert_array_equal(scaled.values(np.diag(units)), plain.values(np.eye(3)) * 2**20)


def test_the_module_is_a_whole_policy_in_the_users_hands():
    agent, other = (fastrl.DeepSarsa("CartPole-v1", seed=seed) for seed in (0, 1))
    agent.learn(steps=500)
    obs = torch.linspace(-0.1, 0.1, 12).reshape(3, 4)
    other.network.share_memory().load_state_dict(agent.network.state_dict())
    for values in other.values, agent.network, agent.to_torch():
        with torch.no_grad():
            np.testing.assert_allclose(values(obs), agent.values(obs), rtol=1e-4, atol=1e-4)
    other.learn(steps=50)
    np.testing.assert_allclose(other.network(obs).detach(), other.values(obs), rtol=1e-4, atol=1e-4)


@KINDS
@pytest.mark.parametrize("n_envs", [1, 3])
def test_resuming_gives_the_same_bits(kind, n_envs, path, tmp_path):
    whole, cut = (kind("CartPole-v1", hidden=(9, 20), n_envs=n_envs, seed=0) for _ in range(2))
    whole.learn(steps=150)
    for steps in 1, 49, 100:
        cut = reloaded(copy.deepcopy(cut), tmp_path)
        cut.learn(steps=steps)
    assert_same_bits(cut, whole)


@pytest.mark.parametrize("options", [{}, {"resample_next_action": True}])
def test_the_python_loop_and_a_function_for_valid_give_the_compiled_loops_bits(options):
    valid = np.arange(16 * 4).reshape(16, 4) % 5 > 0
    env = fastrl.envs.corner_gridworld()
    compiled, asked = (
        fastrl.DeepSarsa(env, valid=mask, **options, seed=0) for mask in (valid, valid.__getitem__)
    )
    for agent in compiled, asked:
        agent.learn(steps=300)
        agent.end_episode()
    assert_same_bits(compiled, asked)


@numba.njit
def feed(agent, obs, actions, rewards):
    for t in range(len(actions)):
        agent.observe(obs[t], actions[t], rewards[t], obs[t + 1], t % 7 == 6, t % 5 == 4)


def test_a_users_numba_loop_gives_pythons_bits():
    rng = np.random.default_rng(0)
    data = rng.normal(size=(101, 3)), rng.integers(2, size=100), rng.normal(size=100)
    jitted, plain = (fastrl.DeepSarsa(obs_shape=3, n_actions=2, seed=0) for _ in range(2))
    feed(jitted, *data)
    feed.py_func(plain, *data)
    assert_same_bits(jitted, plain)


@KINDS
def test_c_gives_pythons_bits_with_masks_and_durations(kind):
    called, plain = (kind(obs_shape=3, n_actions=4, seed=0) for _ in range(2))
    learner = Struct.from_address(called.address)
    for row in random_rows(100, masks=True, durations=True):
        step = row.obs, row.action, row.reward, row.next_obs, row.terminated + 2 * row.truncated
        assert learner.take(*step, row.next_valid, duration=row.duration) == 0
        row.show(plain)
    assert_same_bits(called, plain)


def test_each_env_has_its_own_trace(path):
    """A linear network gives the two envs' states one weight in common, which is its bias."""
    rule = {"optimizer": "sgd", "alpha": 0.1, "lam": 1, "gamma": 1, "hidden": ()}
    agent = fastrl.DeepTD(n_states=6, n_actions=1, n_envs=2, **rule)
    with torch.no_grad():
        for parameter in agent.network.parameters():
            parameter.zero_()
    agent.observe([0, 3], [0, 0], [0, 0], [1, 4], [False, False])
    agent.observe(1, 0, 1.0, 2, True, env_index=0)
    np.testing.assert_allclose(weights(agent.network), [0.1, 0.1, 0, 0, 0, 0, 0.2], rtol=1e-6)


def test_traces_hold_no_subnormal_number(path):
    agent = fastrl.DeepTD(n_states=2, n_actions=1, hidden=4, seed=0)
    agent.observe(0, 0, 1.0, 1, False)
    for _ in range(9):
        for _ in range(100):
            agent.observe(1, 0, 1.0, 1, False)
        for tensor in agent._traces.traces, agent._traces.squares, agent._traces.lead:
            assert (tensor[tensor != 0].abs() >= np.finfo("f").tiny).all()


@pytest.mark.parametrize("options", [{}, {"optimizer": "sgd", "lam": 0.5}])
def test_an_overflow_raises_and_leaves_the_agent_able_to_learn(options, path):
    agent = fastrl.DeepTD(n_states=2, n_actions=1, hidden=4, **options, seed=0)
    agent.observe(0, 0, 1.0, 1, False)
    with torch.no_grad():
        agent.network.head.bias.fill_(1e30)
    before = [parameter.clone() for parameter in agent.network.parameters()]
    with pytest.raises(FloatingPointError, match="loss is no longer finite"):
        agent.observe(1, 0, 0.0, None, True)
    assert all(map(torch.equal, before, agent.network.parameters()))
    with torch.no_grad():
        agent.network.head.bias.zero_()
    agent.observe(0, 0, 1.0, None, True)
    assert agent.updates == 2


def test_defaults_follow_the_rule_and_bad_settings_are_refused():
    def settings(**options):
        agent = fastrl.DeepSarsa(n_states=2, n_actions=2, **options)
        return agent.lam, agent.alpha, agent.layer_norm

    assert settings() == (0.8, None, True)
    assert settings(optimizer="sgd") == (0, 0.001, False)
    assert settings(resample_next_action=True) == settings(n_steps=3) == (0, None, True)
    with pytest.raises(ValueError, match="traces need n_steps=1"):
        settings(lam=0.5, n_steps=3)
    with pytest.raises(ValueError, match=r"lam is 1\.5"):
        settings(lam=1.5)


def test_control_balances_cart_pole_in_a_vector_env():
    agent = fastrl.DeepSarsa(gym.make_vec("CartPole-v1", 4, vectorization_mode="sync"), seed=0)
    assert np.sort(agent.learn(steps=24_000).returns)[-10:].mean() > 150  # Chance gives about 70.


def test_control_learns_from_sparse_rewards():
    """The best policy reaches the goal in 74% of episodes, and a random one in 1%."""
    scores = []
    for seed in range(3):
        agent = fastrl.DeepSarsa("FrozenLake-v1", device="cpu", seed=seed)
        agent.learn(steps=200_000)
        scores.append(agent.evaluate(episodes=500).mean())
    assert np.median(scores) > 0.4


@pytest.mark.long
@pytest.mark.parametrize(
    ("env", "goal", "least"),
    [("CartPole-v1", 475, 9), ("Acrobot-v1", -110, 6), ("FrozenLake-v1", 0.6, 6)],
)
def test_the_defaults_reach_the_goal_on_new_seeds(env, goal, least):
    """The defaults were chosen on other seeds. With `-s`, this prints the scores."""
    scores = []
    for seed in range(140, 150):
        agent = fastrl.DeepSarsa(env, device="cpu", seed=seed)
        agent.learn(steps=500_000)
        scores.append(agent.evaluate(episodes=100).mean())
    print(env, np.round(scores, 2))
    assert np.count_nonzero(np.array(scores) >= goal) >= least
