"""Learners against the planner's exact values, and the textbook's own findings."""

import gymnasium as gym
import numpy as np
import pytest

import fastrl
from fastrl import envs

from .episodes import random_policy
from .test_agents import SPREADS, each

RNG, GAMMA = np.random.default_rng(3), 0.8
VALID = np.ones((6, 3), bool)
VALID[1, 0] = VALID[3, 2] = False
POLICY, TARGET = random_policy(RNG, VALID, 3), random_policy(RNG, VALID, 3) ** 2
TARGET /= TARGET.sum(axis=1, keepdims=True)
# Half of the episodes are truncated, which would show as a bias.
MDP = fastrl.MDP(
    RNG.dirichlet(np.ones(6) / 2, (6, 3)),
    RNG.normal(size=(6, 3)) + np.arange(3),
    terminal=np.arange(6) == 5,
    valid=VALID,
    time_limit=4,
)
ON, OFF = {"policy": TARGET}, {"policy": POLICY, "target_policy": TARGET}
EXPLORING = {"epsilon": 0.7, "target_policy": TARGET}
AVERAGES = [{}, {"first_visit": False}, {"importance": "ordinary"}, {"alpha": 1e-4}]
DECAY = {"alpha": fastrl.Exponential(0.05, 5e-5, 1_000_000)}


def trained(learner, options, seed):
    rate = {} if learner in (fastrl.MonteCarlo, fastrl.MCPrediction) else DECAY
    agent = learner(MDP, gamma=GAMMA, seed=seed, **rate | options)
    agent.learn(steps=1_500_000)
    return agent


@each(
    [
        *((fastrl.TDPrediction, s | p) for s in SPREADS for p in (ON, OFF)),
        *(
            (k, s | p)
            for k in (fastrl.Sarsa, fastrl.ExpectedSarsa)
            for s in SPREADS
            for p in (ON, OFF, EXPLORING)
        ),
        *((fastrl.Sarsa, s | ON | {"resample_next_action": True}) for s in SPREADS),
        *((fastrl.MCPrediction, s | p) for s in AVERAGES for p in (ON, OFF)),
        *((fastrl.MonteCarlo, s | p) for s in AVERAGES[:3] for p in (ON, OFF, EXPLORING)),
    ]
)
def test_prediction_reaches_the_policys_values(learner, options):
    exact, other = (fastrl.evaluate_policy(MDP, policy, gamma=GAMMA) for policy in (TARGET, POLICY))
    assert abs(exact.v - other.v).max() > 0.3
    for seed in range(3):
        agent = trained(learner, options, seed)
        learnt, truth = (agent.v, exact.v) if hasattr(agent, "v") else (agent.q, exact.q)
        np.testing.assert_allclose(learnt, truth, atol=0.08)


FADING = {"epsilon": fastrl.Linear(1, 0.05, 500_000)}


@each(
    [
        *(
            (k, s | FADING)
            for k in (fastrl.QLearning, fastrl.Sarsa, fastrl.ExpectedSarsa)
            for s in SPREADS
        ),
        *((fastrl.QLearning, s | {"policy": POLICY}) for s in SPREADS),
        (fastrl.DoubleQLearning, FADING),
        (fastrl.MonteCarlo, FADING | DECAY),
        (fastrl.MonteCarlo, {"exploring_starts": True}),
        (fastrl.MonteCarlo, {"target_policy": "greedy", "epsilon": 0.5}),
        (
            fastrl.MonteCarlo,
            {"target_policy": "greedy", "policy": POLICY, "importance": "ordinary"},
        ),
    ]
)
def test_control_reaches_an_optimal_policy(learner, options):
    best = fastrl.solve(MDP, gamma=GAMMA).v
    for seed in range(3):
        policy = trained(learner, options, seed).greedy_policy()
        np.testing.assert_allclose(
            fastrl.evaluate_policy(MDP, policy, gamma=GAMMA).v, best, atol=1e-5
        )


def test_sarsa_follows_a_policy_that_is_replaced():
    agent = fastrl.Sarsa(MDP, alpha=2e-4, gamma=GAMMA, epsilon=0.5, seed=0)
    for policy in POLICY, TARGET, None, POLICY:
        agent.policy = policy
        agent.learn(steps=5_000_001)
        if policy is None:
            policy = fastrl.epsilon_greedy_policy(agent.q, epsilon=0.5)
        np.testing.assert_allclose(
            agent.q, fastrl.evaluate_policy(MDP, policy, gamma=GAMMA).q, atol=0.1
        )


@pytest.mark.parametrize(
    ("learner", "options"),
    [
        (fastrl.MCPrediction, {}),
        (fastrl.TDPrediction, DECAY),
        (fastrl.TDPrediction, DECAY | {"lam": 0.8}),
    ],
)
def test_the_random_walks(learner, options):
    for walk, values in [
        (envs.random_walk(), np.arange(1, 6) / 6),
        (envs.random_walk(19, left_reward=-1), np.arange(-9, 10) / 10),
    ]:
        agent = learner(walk, gamma=1, seed=0, **options)
        agent.learn(steps=5_000_000)
        np.testing.assert_allclose(agent.v[~walk.terminal], values, atol=0.02)


@pytest.mark.parametrize("importance", ["weighted", "ordinary"])
def test_the_blackjack_state_off_policy(importance):
    game = envs.blackjack(start=(13, 2, True))
    sticks_on_20 = [int(hand[0] < 20) for hand in game.hands]
    agent = fastrl.MCPrediction(
        game, gamma=1, target_policy=sticks_on_20, importance=importance, seed=0
    )
    agent.learn(episodes=3_000_000)
    assert game.start @ agent.v == pytest.approx(-0.277204, abs=0.006)


def test_exploring_starts_solve_blackjack():
    game = envs.blackjack()
    agent = fastrl.MonteCarlo(game, gamma=1, exploring_starts=True, seed=0)
    agent.learn(episodes=5_000_000)
    learnt = fastrl.evaluate_policy(game, agent.greedy_policy(), gamma=1)
    assert game.start @ learnt.v == pytest.approx(
        game.start @ fastrl.solve(game, gamma=1).v, abs=1e-3
    )


def test_gymnasiums_blackjack_runs_compiled_on_its_own_observations():
    def sticks_on_20(observation):
        return int(observation[0] < 20)

    compiled = fastrl.MCPrediction("Blackjack-v1", gamma=1, policy=sticks_on_20, seed=0)
    stepped = fastrl.MCPrediction(gym.make("Blackjack-v1"), gamma=1, policy=sticks_on_20, seed=0)
    fast, slow = compiled.learn(episodes=2_000_000), stepped.learn(episodes=10_000)
    assert fast.returns.mean() == pytest.approx(slow.returns.mean(), abs=0.03)
    assert compiled.values((20, 10, 0)) == pytest.approx(stepped.values((20, 10, 0)), abs=0.1)
    assert compiled.evaluate(episodes=10**6).mean() == pytest.approx(fast.returns.mean(), abs=0.005)


def test_the_cliff():
    cliff = envs.cliff_walking(time_limit=1000)
    for seed in range(3):
        bold, safe = (k(cliff, gamma=1, seed=seed) for k in (fastrl.QLearning, fastrl.Sarsa))
        online = [agent.learn(episodes=3000).returns[1000:].mean() for agent in (bold, safe)]
        assert online[0] < online[1] - 10
        assert bold.evaluate(episodes=1) == -13 > safe.evaluate(episodes=1)


@pytest.mark.parametrize("options", SPREADS[:5])
def test_the_windy_gridworld(options):
    rates = {"alpha": 0.1, "epsilon": fastrl.Linear(0.3, 0, 500_000)}
    agent = fastrl.Sarsa(envs.windy_gridworld(), gamma=1, seed=0, **rates, **options)
    agent.learn(steps=600_000)
    assert agent.evaluate(episodes=1) == -15


def test_double_q_learning_avoids_the_maximisation_bias():
    mdp = envs.maximization_bias()

    def lefts(learner):
        runs = (learner(mdp, gamma=1, seed=seed).learn(episodes=50) for seed in range(200))
        return np.mean([history.lengths[25:] == 2 for history in runs])

    assert lefts(fastrl.QLearning) > 0.6 > 0.3 > lefts(fastrl.DoubleQLearning)


@pytest.mark.parametrize("learner", [fastrl.MCPrediction, fastrl.MonteCarlo])
def test_a_short_time_limit_does_not_bias_monte_carlo(learner):
    """Dropping the tail would give 10, and a plain mean of bootstrapped returns about 70."""
    agent = learner(fastrl.MDP([[[1]]], [1], time_limit=10), gamma=0.99)
    agent.learn(episodes=100_000)
    assert agent.values(0) == pytest.approx(100, abs=0.5)


@pytest.mark.parametrize("time_limit", [100, 1000])
def test_ties_do_not_inflate_the_ratios_of_a_greedy_target(time_limit):
    """Episodes without reward leave all actions tied. Their ratios were 4 ** steps."""
    room = envs.maze(["S.......", *["........"] * 6, ".......G"], time_limit=time_limit)
    for seed in range(3):
        agent = fastrl.MonteCarlo(room, target_policy="greedy", seed=seed)
        agent.learn(steps=2_000_000)
        assert agent.evaluate(episodes=1) == 1


def test_the_weights_of_a_greedy_target_stay_finite_in_a_long_corridor():
    P = np.eye(700, k=1)[:, None].repeat(4, axis=1)
    corridor = fastrl.MDP(P, np.ones(700), terminal=np.arange(700) == 699, start=0)
    agent = fastrl.MonteCarlo(corridor, gamma=1, target_policy="greedy", seed=0)
    agent.learn(episodes=3)
    assert agent.q[0].max() == pytest.approx(699)
