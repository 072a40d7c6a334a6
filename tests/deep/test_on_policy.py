"""DeepSarsa and DeepTD beside worked examples, the textbook's loops and exact values."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import fastrl
from fastrl._deep import on_policy, on_policy_update

from .helpers import own_module, random_rows, weights

SGD = {"optimizer": "sgd"}
HALVES = {"alpha": 0.5, "gamma": 0.5, **SGD}


def table(values):
    """A network that is a table with a row for each state."""
    values = torch.tensor(values, dtype=torch.float32).reshape(len(values), -1)
    layer = nn.utils.skip_init(nn.Linear, *values.shape, bias=False)
    layer.weight.data[:] = values.T
    return layer


def sarsa(**options):
    q = table([[1, 2], [3, 4], [5, 6]])
    return fastrl.DeepSarsa(n_states=3, n_actions=2, network=q, **HALVES, **options)


def td(**options):
    v = table([1, 3, 5])
    return fastrl.DeepTD(n_states=3, n_actions=2, network=v, **HALVES, **options)


def test_one_update_of_a_small_network():
    """v = w₂·relu(w₁·s + b₁) + b₂. At s = 2 it is 15.5, at 1 it is 9.5, so δ = 1 + 4.75 − 15.5."""
    agent = fastrl.DeepTD(obs_shape=1, n_actions=1, hidden=1, alpha=0.01, gamma=0.5, **SGD)
    with torch.no_grad():
        for parameter, value in zip(agent.network.parameters(), [2, 1, 3, 0.5], strict=True):
            parameter.fill_(value)
    agent.observe([2], 0, 1, [1], False, False)
    expected = np.array([2, 1, 3, 0.5]) + 0.01 * -9.75 * np.array([6, 3, 5, 1])
    np.testing.assert_allclose(weights(agent.network), expected, rtol=1e-6)
    assert agent.loss == 9.75**2 / 2


def test_sarsa_waits_for_the_action_that_is_really_taken():
    agent = sarsa(epsilon=0.0)
    agent.observe(0, 0, 1, 1, False, False)
    assert agent.updates == 0
    agent.observe(1, 0, 7, None, True, False)  # not the greedy action
    assert agent.values([0, 1]).tolist() == [[1.75, 2], [5, 4]]


@pytest.mark.parametrize("end", ["resampled", "truncated", "end_episode"])
def test_sarsa_draws_the_next_action_where_none_is_taken(end):
    agent = sarsa(epsilon=0.0, resample_next_action=end == "resampled")
    agent.observe(0, 0, 1, 1, False, end == "truncated")
    if end == "end_episode":
        agent.end_episode()
    assert (agent.values(0).tolist(), agent.updates) == ([2, 2], 1)


def test_a_drawn_action_is_valid_and_a_duration_discounts():
    agent = sarsa(epsilon=0.0)
    agent.observe(0, 0, 1, 1, False, True, next_valid=[True, False], duration=2)
    assert agent.values(0)[0] == 1 + 0.5 * (1 + 0.25 * 3 - 1)


@pytest.mark.parametrize(
    ("build", "options", "terminated", "expected"),
    [
        # The episode is 0 → 1 → 0 → 2 by actions 0, 1, 0, with rewards 4, 8, 16.
        (sarsa, {"n_steps": 2}, True, [[1 + (7.25 + 15) / 2, 2], [3, 10], [5, 6]]),
        (sarsa, {"n_steps": 2}, False, [[1 + (7.25 + 18) / 2, 2], [3, 10.75], [5, 6]]),
        (sarsa, {"n_steps": 2, "resample_next_action": True}, True, [[12.25, 2], [3, 10], [5, 6]]),
        (sarsa, {"per_episode": True}, True, [[1 + (5 + 15) / 2, 2], [3, 6.25], [5, 6]]),
        (td, {"n_steps": 2}, True, [1 + (7.25 + 15) / 2, 9.5, 5]),
        (td, {"n_steps": None}, True, [1 + (11 + 15) / 2, 9.5, 5]),
        (td, {"n_steps": None}, False, [1 + (11.625 + 17.5) / 2, 10.125, 5]),
    ],
)
def test_an_episode_makes_one_step_on_the_summed_gradient(build, options, terminated, expected):
    agent = build(policy=[1, 1, 1], **options)
    agent.observe(0, 0, 4, 1, False, False)
    agent.observe(1, 1, 8, 0, False, False)
    assert agent.updates == 0
    agent.observe(0, 0, 16, 2, terminated, not terminated)
    assert (agent.values([0, 1, 2]).tolist(), agent.updates) == (expected, 1)


def plain_learning(network, optimizer, rows, n_steps, gamma, of_states):
    """Where no action follows, the policy takes action 2."""

    def value(obs, action):
        return network(torch.tensor(obs[None]))[0, 0 if of_states else action]

    def learn(episode, times):
        losses = []
        for t in times:
            target, discount, stop = 0.0, 1.0, min(t + (n_steps or len(episode)), len(episode))
            for row in episode[t:stop]:
                target, discount = target + discount * row.reward, discount * gamma**row.duration
            if not row.terminated:
                action = episode[stop].action if stop < len(episode) else 2
                target += discount * value(row.next_obs, action).item()
            losses.append((target - value(episode[t].obs, episode[t].action)) ** 2 / 2)
        optimizer.zero_grad()
        sum(losses).backward()
        optimizer.step()

    ends = [i + 1 for i, row in enumerate(rows) if row.terminated or row.truncated]
    for start, stop in zip([0, *ends], [*ends, len(rows)], strict=True):
        times = range(stop - start)
        for group in [[t] for t in times] if n_steps == 1 else [times] * bool(times):
            learn(rows[start:stop], group)


@pytest.mark.parametrize("n_steps", [1, 3, None])
@pytest.mark.parametrize(("own", "optimizer"), [(False, "sgd"), (False, "adam"), (True, "sgd")])
@pytest.mark.parametrize("kind", [fastrl.DeepSarsa, fastrl.DeepTD])
def test_many_updates_match_plain_autograd(kind, own, optimizer, n_steps, monkeypatch):
    monkeypatch.setattr(on_policy_update, "rows_at_once", lambda model: 4)  # Gradients add up.
    of_states, rows = kind is fastrl.DeepTD, random_rows(80, durations=True)
    network = own_module(n_outputs=1 if of_states else 4) if own else None
    settings = {"n_steps": n_steps, "gamma": 0.9, "alpha": 0.005, "optimizer": optimizer}
    agent = kind(obs_shape=3, n_actions=4, network=network, policy=lambda _: 2, **settings, seed=0)
    plain, before = copy.deepcopy(agent.network).cpu(), weights(agent.network)
    for row in rows:
        row.next_valid = None
        row.show(agent)
    agent.end_episode()
    step = (torch.optim.SGD if optimizer == "sgd" else torch.optim.Adam)(plain.parameters(), 0.005)
    plain_learning(plain, step, rows, n_steps, 0.9, of_states)
    moved = abs(weights(plain) - before).max()
    np.testing.assert_allclose(weights(agent.network), weights(plain), atol=1e-3 * moved)


def test_each_env_has_its_own_episode_and_the_callers_arrays_are_free():
    rule = {"alpha": 1, "gamma": 1, "n_steps": None, **SGD}
    agent = fastrl.DeepTD(obs_shape=3, n_actions=1, n_envs=2, network=table([0, 0, 0]), **rule)
    obs, next_obs = np.eye(3, dtype="f")[[0, 1]], np.eye(3, dtype="f")[[2, 2]]
    agent.observe(obs, [0, 0], [1, 10], next_obs, [0, 0], [0, 0])
    obs[:], next_obs[:] = next_obs, 9
    agent.observe(obs[1], 0, 100, None, True, False, env_index=1)
    assert agent.values(np.eye(3)).tolist() == [0, 110, 100]
    agent.end_episode(env_index=0)
    assert agent.values(np.eye(3)).tolist() == [101, 110, 100]


def test_an_episode_without_end_is_learnt_in_pieces(monkeypatch):
    monkeypatch.setattr(on_policy, "_LONGEST_EPISODE", 10)
    agent = fastrl.DeepTD("MountainCar-v0", n_steps=None, **SGD, seed=0)
    agent.learn(steps=35)
    assert agent.updates == 3


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (fastrl.DeepSarsa, {}),
        (fastrl.DeepSarsa, {"n_steps": 3, "resample_next_action": True}),
        (fastrl.DeepTD, {}),
        (fastrl.DeepTD, {"n_steps": 3}),
        (fastrl.DeepTD, {"n_steps": None}),
    ],
)
def test_they_approach_the_exact_values_of_a_policy(kind, options):
    mdp, policy = fastrl.envs.gambler(goal=4, p=0.6), np.zeros((5, 3))
    policy[:] = mdp.valid / np.maximum(mdp.valid.sum(axis=1, keepdims=True), 1)
    policy[mdp.terminal] = 1 / 3
    alpha = fastrl.Exponential(0.05, 0.0001, 8000)
    agent = kind(mdp, hidden=16, alpha=alpha, gamma=0.9, policy=policy, **options, **SGD, seed=0)
    agent.learn(steps=8000)
    exact, values = fastrl.evaluate_policy(mdp, policy, gamma=0.9), agent.values(range(5))
    known = ~mdp.terminal if kind is fastrl.DeepTD else mdp.valid & ~mdp.terminal[:, None]
    truth = exact.v if kind is fastrl.DeepTD else exact.q
    np.testing.assert_allclose(values[known], truth[known], atol=0.05)


def test_the_policy_can_be_replaced_and_is_the_one_evaluated():
    agent = fastrl.DeepSarsa("CartPole-v1", policy=lambda obs: 0, seed=0)
    assert agent.evaluate(episodes=3).max() < 12
    agent.policy = lambda obs: int(obs[2] + obs[3] > 0)
    assert agent.learn(episodes=1).lengths[0] > 200
    assert agent.evaluate(episodes=1)[0] > 200


def test_sarsa_learns_to_control():
    """Each cell of the 4 × 4 grid is at most three steps from a corner that ends the episode."""
    agent = fastrl.DeepSarsa(fastrl.envs.corner_gridworld(), hidden=32, seed=0)
    agent.learn(steps=30_000)
    assert agent.evaluate(episodes=50, max_steps=10).min() == -3


@pytest.mark.parametrize("n_steps", [1, 5])
def test_values_that_diverge_raise(n_steps):
    agent = fastrl.DeepTD(obs_shape=(), n_actions=1, hidden=(), alpha=1, n_steps=n_steps, **SGD)
    with pytest.raises(FloatingPointError, match="no longer finite"):
        [agent.observe(10, 0, 1, 100, False, True) for _ in range(100)]
