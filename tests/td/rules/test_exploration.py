"""Softmax, UCB and initial values."""

import numpy as np
import pytest
from scipy.special import softmax

import fastrl
from fastrl import UCB, Softmax

from ... import textbook
from ...io.helpers import reloaded
from ..episodes import assert_close
from ..test_agents import TARGET, Recorder, randomise, world

CLIFF = fastrl.envs.cliff_walking()


def bandit(q, policy, learner=fastrl.ExpectedSarsa, **options):
    agent = learner(n_states=2, n_actions=len(q), policy=policy, seed=0, **options)
    agent.q = [q, q]
    return agent


def shares(agent, n=20_000):
    return np.bincount(agent.act([0] * n), minlength=agent.n_actions) / n


@pytest.mark.parametrize("n_actions", [1, 3, 8, 21])
def test_softmax_draws_with_its_probabilities(n_actions):
    q = np.random.default_rng(0).normal(size=n_actions)
    np.testing.assert_allclose(shares(bandit(q, Softmax(0.7))), softmax(q / 0.7), atol=0.012)


@pytest.mark.parametrize(
    ("q", "temperature", "chances"),
    [
        ([1e300, -1e300, 1e300], 1e-300, [0.5, 0, 0.5]),
        ([1, 2, 2 - 1e-12], 5e-324, [0, 1, 0]),
        ([-3, -3, -4], 0, [0.5, 0.5, 0]),
        ([1e5, 0, -1e5], 1.7e308, [1 / 3] * 3),
        ([-1e6, -1e6 - np.log(3), -2e6], 1, [0.75, 0.25, 0]),
    ],
)
def test_softmax_holds_at_any_temperature(q, temperature, chances):
    agent = bandit(q, Softmax(temperature), alpha=1, gamma=1)
    np.testing.assert_allclose(shares(agent), chances, atol=0.012)
    assert not shares(agent)[np.equal(chances, 0)].any()
    agent.observe(0, 1, 0.0, 1, False)
    assert agent.q[0, 1] == pytest.approx(np.dot(chances, q), rel=1e-9, abs=1e-9)


def test_the_weights_are_exact_to_rounding():
    for gap in np.geomspace(1e-3, 690, 200):
        agent = bandit([0, -gap], Softmax(), alpha=1, gamma=1)
        agent.observe(0, 0, 0.0, 1, False)
        assert agent.q[0, 0] == pytest.approx(-gap / (1 + np.exp(gap)), rel=2e-15, abs=0)


def test_a_ratio_divides_by_the_softmax_probability():
    """With two steps, the first value moves by the second step's error times its ratio."""
    q, target = np.array([0.0, 1.0, -1.0]), [[0.2, 0.3, 0.5]] * 2
    agent = bandit(q, Softmax(2), fastrl.Sarsa, target_policy=target, n_steps=2, alpha=1, gamma=1)
    agent.observe(0, 0, 0.0, 1, False)
    agent.observe(1, 2, 5.0, None, True)
    assert agent.q[0, 0] == pytest.approx(q @ target[1] + 0.5 / softmax(q / 2)[2] * (5 - q[2]))


@pytest.mark.parametrize("policy", [Softmax(), UCB()])
def test_tree_backup_needs_no_probabilities_of_the_behaviour(policy):
    env = Recorder(world(7))
    agent = fastrl.ExpectedSarsa(env, policy=policy, target_policy=TARGET, n_steps=3, seed=0)
    randomise(agent)
    start, rule = agent.q, textbook.Rule("expected", 0.1, 0.99, target=TARGET)
    agent.learn(episodes=12)
    assert_close(agent.q, textbook.n_step(start, env.rows(), rule, 3))


@pytest.mark.parametrize(
    "policy", [Softmax(), pytest.param(UCB(), marks=pytest.mark.long)], ids=repr
)
@pytest.mark.parametrize(
    "learner", [fastrl.DoubleQLearning, fastrl.MonteCarlo, fastrl.DynaQ, fastrl.QLearning]
)
def test_the_defaults_learn_the_best_arm(learner, policy):
    P = np.zeros((3, 3, 3))
    P[0, :, 1], P[0, :, 2], P[1:, :, 1] = [0.2, 0.7, 0.4], [0.8, 0.3, 0.6], 1
    arms = fastrl.MDP(P, np.broadcast_to([0, 1, 0], P.shape), terminal=[False, True, True], start=0)
    for seed in range(3):
        agent = learner(arms, policy=policy, alpha=fastrl.ByVisits(), seed=seed)
        agent.learn(episodes=3000)
        assert agent.evaluate(episodes=2000).mean() == pytest.approx(0.7, abs=0.04)


def test_ucb_tries_each_valid_action_first_and_keeps_its_counts(tmp_path):
    agent, taken = bandit([0, 9, 0, 0, 0], UCB(), valid=[[1, 1, 0, 1, 1]] * 2), []
    for _ in range(5):
        taken.append(agent.act(0))
        agent.observe(0, taken[-1], 0.0, None, True)
        agent = reloaded(agent, tmp_path)
    assert (sorted(taken[:4]), taken[4], agent.policy) == ([0, 1, 3, 4], 1, UCB())


def test_a_policy_can_be_assigned_and_shows_in_the_metrics():
    agent = fastrl.QLearning(CLIFF, seed=0)
    agent.policy = Softmax(fastrl.Linear(10, 0, 100))
    agent.learn(steps=50)
    assert (agent.metrics["temperature"], "epsilon" in agent.metrics) == (5, False)
    agent.policy = UCB()
    agent.learn(steps=50_000)
    agent.policy = None
    assert (agent.evaluate(episodes=1)[0], agent.metrics["epsilon"]) == (-13, 0.1)


@pytest.mark.parametrize(("policy", "name"), [(Softmax(2), "temperature"), (UCB(2), "c")])
def test_a_policys_parameter_is_not_assigned_to_the_agent_in_vain(policy, name):
    agent, plain = fastrl.Sarsa(CLIFF, policy=policy), fastrl.Sarsa(CLIFF)
    with pytest.raises(AttributeError, match=f"{name} belongs to .* assign agent.policy"):
        setattr(agent, name, 0.5)
    setattr(plain, name, 0.5)  # Your own policy function may read this one.
    assert repr(agent).endswith(f"gamma=0.99, policy={policy})")


def test_an_initial_value_is_that_of_every_valid_pair(tmp_path):
    mdp = world()
    for learner in fastrl.Sarsa, fastrl.DoubleQLearning, fastrl.MonteCarlo, fastrl.DynaQ:
        agent = reloaded(learner(mdp, initial_value=2), tmp_path)
        np.testing.assert_array_equal(agent.q, np.where(mdp.valid, 2, -np.inf))
        assert agent.initial_value == 2
    assert fastrl.TDPrediction(mdp, initial_value=-1).v.tolist() == [-1] * 13 + [0] * 2
    tiles = fastrl.TileCoding([0, 0], [1, 1], size=64)
    assert fastrl.Sarsa(features=tiles, n_actions=1, initial_value=3).values((0.2, 0.9)) == [3]


def test_optimism_alone_finds_the_best_path():
    maze = fastrl.envs.maze(["S...", ".##.", "...G"])
    agent = fastrl.QLearning(maze, epsilon=0, alpha=1, gamma=0.9, initial_value=1, seed=0)
    assert agent.learn(episodes=100).lengths[-1] == 5


OFF = {"target_policy": [0] * 48}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Softmax(-1), ValueError, "temperature is -1"),
        (lambda: Softmax(np.inf), ValueError, "temperature is inf"),
        (lambda: UCB(np.nan), ValueError, "c is nan"),
        (lambda: fastrl.Sarsa(CLIFF, policy=Softmax), TypeError, r"class Softmax.*Softmax\(\)"),
        (lambda: fastrl.Sarsa(CLIFF).evaluate(policy=UCB), TypeError, "policy is the class UCB"),
        (lambda: fastrl.TDPrediction(CLIFF, policy=Softmax()), TypeError, "policy is Softmax"),
        (lambda: fastrl.DQN(CLIFF, policy=UCB()), TypeError, "policy is UCB"),
        (lambda: fastrl.Sarsa(CLIFF, target_policy=UCB()), TypeError, "target_policy is UCB"),
        (lambda: fastrl.Sarsa(CLIFF).evaluate(policy=UCB()), TypeError, "policy is UCB"),
        (lambda: fastrl.MonteCarlo(CLIFF, policy=UCB(), **OFF), ValueError, "UCB.*importance"),
        (lambda: fastrl.Sarsa(CLIFF, policy=UCB(), lam=0.5, **OFF), ValueError, "UCB.*importance"),
        (
            lambda: fastrl.MonteCarlo(CLIFF, policy=Softmax(0), **OFF).learn(steps=1),
            ValueError,
            "temperature is 0",
        ),
        (lambda: fastrl.Sarsa(CLIFF, features=np.eye(48), policy=UCB()), ValueError, "no visits"),
        (lambda: fastrl.Sarsa(CLIFF, initial_value=np.inf), ValueError, "initial_value is inf"),
        (lambda: fastrl.Sarsa(CLIFF, features=np.eye(48), initial_value=1), ValueError, "weights"),
    ],
)
def test_what_is_not_defined_is_refused_by_name(call, error, message):
    with pytest.raises(error, match=message):
        call()
