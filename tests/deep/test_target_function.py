"""`DQN(target=function)`: what the function sees, what it may return, and what is learnt."""

import copy
import pickle

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from torch import nn

import fastrl

from ..experiments.test_examples import example
from ..io.helpers import reloaded
from .helpers import (
    BRISK,
    assert_same_bits,
    check_against_plain_dqn,
    learnt,
    own_module,
    random_rows,
)


def greedy(batch, network, target_network):
    q_next = target_network(batch.next_obs).masked_fill(~batch.next_valid, -torch.inf)
    return batch.rewards + batch.discounts * q_next.amax(1)


def double(batch, network, target_network):
    best = network(batch.next_obs).argmax(1, keepdim=True)
    return batch.rewards + batch.discounts * target_network(batch.next_obs).gather(1, best)[:, 0]


@pytest.mark.parametrize(
    "options",
    [
        {"n_steps": 3, "data": {"masks": True, "durations": True}},
        {"prioritized": True},
        {"hidden": 8, "data": {"shape": (5, 5, 2), "dtype": np.uint8}},
    ],
)
def test_the_usual_target_as_a_function_gives_plain_dqn(options):
    check_against_plain_dqn(rounds=4, target=greedy, **options)


@pytest.mark.parametrize("network", [None, own_module(nn.BatchNorm1d(16), nn.Dropout())])
def test_it_sees_the_latest_weights_in_evaluation_mode(network):
    settings = BRISK | {"obs_shape": 3, "n_actions": 4, "gradient_steps": 3, "network": network}
    agents = [fastrl.DQN(**settings, **x, seed=0) for x in ({"target": double}, {"double": True})]
    for row in random_rows(80):
        for agent in agents:
            row.show(agent)
    np.testing.assert_allclose(*(learnt(agent.network) for agent in agents), atol=1e-3)
    assert agents[0].loss == pytest.approx(agents[1].loss, rel=1e-3)


def test_munchausen_reaches_the_soft_values_of_a_model_with_invalid_actions(monkeypatch):
    """Without the bonus, its fixed point is that of soft value iteration."""
    script, mdp = example("munchausen"), fastrl.envs.gambler(goal=4, p=1.0)
    monkeypatch.setattr(script, "SHARE", 0)
    monkeypatch.setattr(script, "TEMPERATURE", 0.5)
    rule = {"optimizer": "sgd", "learning_rate": 0.3, "gamma": 0.9, "epsilon": 1.0}
    agent = fastrl.DQN(mdp, hidden=(), target=script.munchausen, **BRISK, **rule, seed=0)
    agent.learn(steps=2000)
    seen, q = agent.buffer.take(agent.buffer.indices), np.where(mdp.valid, 0.0, -np.inf)
    for _ in range(200):
        soft = np.where(seen.terminated, 0, 0.5 * logsumexp(q[seen.next_obs] / 0.5, axis=1))
        q[seen.obs, seen.actions] = seen.rewards + 0.9 * soft
    learnt = agent.values(seen.obs)[range(len(seen.obs)), seen.actions]
    np.testing.assert_allclose(learnt, q[seen.obs, seen.actions], atol=0.01)


def test_munchausen_makes_progress_on_cartpole():
    agent = fastrl.DQN("CartPole-v1", target=example("munchausen").munchausen, seed=0)
    agent.learn(steps=8000)
    assert agent.evaluate(episodes=5).mean() > 100


def test_every_action_is_valid_after_a_termination():
    agent = fastrl.DQN(n_states=2, n_actions=2, hidden=(), target=greedy, seed=0)
    agent.observe(0, 0, 3.0, 1, True, next_valid=[False, False])
    error = agent.values(0)[0] - 3
    agent.train()
    assert agent.loss == pytest.approx(error**2)


def test_what_it_does_to_the_batch_changes_nothing():
    def careless(batch, *networks):
        targets = greedy(batch, *networks)
        for column in batch:
            column.fill_(10**6)
        return targets.double()

    agents = [fastrl.DQN("CartPole-v1", target=f, **BRISK, seed=0) for f in (greedy, careless)]
    for agent in agents:
        agent.learn(steps=60)
    assert_same_bits(*agents)


@torch.enable_grad()
def leaking(batch, network, target_network):
    return network(batch.next_obs).amax(1)


@pytest.mark.parametrize(
    ("target", "error", "message"),
    [
        (lambda b, *_: b.rewards[:, None], ValueError, r"shape \(8, 1\); expected \(8,\)"),
        (lambda b, *_: b.rewards.mean(), ValueError, r"shape \(\); expected \(8,\)"),
        (lambda b, _, q: q(b.next_obs).max(1), TypeError, "expected a tensor of floats"),
        (lambda b, *_: b.rewards.numpy(), TypeError, "expected a tensor of floats"),
        (lambda b, *_: b.actions, TypeError, "is of torch.int64"),
        (lambda b, *_: None, TypeError, "is None"),
        (lambda b, *_: (-b.rewards).log(), FloatingPointError, "is nan in row 0"),
        (lambda b, *_: b.rewards / (torch.arange(8) - 3), FloatingPointError, "is inf in row 3"),
        (lambda b, *_: b.rewards.double() * 1e300, FloatingPointError, r"is 1e\+300 in row 0"),
        (leaking, ValueError, "requires a gradient"),
        (lambda b, *_: {}["own"], KeyError, "own"),
    ],
)
def test_a_bad_result_is_refused_before_a_weight_changes(target, error, message):
    agent = fastrl.DQN("CartPole-v1", target=target, **BRISK, seed=0)
    before = learnt(agent.network)
    with pytest.raises(error, match=message):
        agent.learn(steps=30)
    assert agent.updates == 0
    np.testing.assert_array_equal(learnt(agent.network), before)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"target": "soft"}, TypeError, "target is 'soft'; expected a function"),
        ({"target": nn.Linear(4, 2)}, TypeError, "expected a function"),
        ({"target": greedy, "double": True}, ValueError, "double shapes the built-in target"),
        ({"target": greedy, "cuda_graph": True}, ValueError, "without calling it"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        fastrl.DQN("CartPole-v1", **options)


def test_files_ask_for_the_function_and_copies_keep_it(tmp_path):
    whole, cut = (fastrl.DQN("CartPole-v1", target=double, **BRISK, seed=0) for _ in "ab")
    whole.learn(steps=120)
    for renew in copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), lambda x: x:
        cut.learn(steps=40)
        cut = reloaded(renew(cut), tmp_path, target=double)
    assert_same_bits(whole, cut)
    assert copy.deepcopy(cut).target is double
    with pytest.raises(TypeError, match="does not hold its target; pass target="):
        fastrl.load(tmp_path / "saved")
    with pytest.raises(TypeError, match="takes no target="):
        reloaded(fastrl.DQN("CartPole-v1"), tmp_path, target=double)
    with pytest.raises(AttributeError, match="target"):
        cut.target = greedy
