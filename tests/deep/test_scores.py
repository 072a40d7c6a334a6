"""What DQN scores over many seeds. With `-s`, each test prints the scores and the time to them."""

import time

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import mannwhitneyu

import fastrl
from bench.recipes import LARGE, SMALL, fastrl_agent, sb3_model

from ..third_party.helpers import imported

pytestmark = pytest.mark.long
SEEDS = range(10)


def learn_and_score(env, seed, goal):
    """The score after 500,000 steps, the CPU time of those, and the steps to the goal."""
    agent, seconds, first = fastrl.DQN(env, device="cpu", seed=seed), 0.0, np.inf
    agent.learn(steps=2000)  # This loads the kernels, outside the time.
    for stop in range(20_000, 500_001, 20_000):
        began = time.process_time()
        agent.learn(steps=stop - agent.steps)
        seconds += time.process_time() - began
        if first > stop and agent.evaluate(episodes=20).mean() >= goal:
            first = stop
    score = agent.evaluate(episodes=100, seed=seed).mean()
    print(f"{env}, seed {seed}: {score:.1f} in {seconds:.1f} s; {goal} after {first:,} steps")
    return score, seconds, first


@pytest.mark.parametrize(
    ("env", "goal", "n_seeds"),
    [
        ("CartPole-v1", 475, 9),
        ("Acrobot-v1", -110, 6),
        ("MountainCar-v0", -130, 6),
        ("LunarLander-v3", 200, 6),
    ],
)
def test_the_defaults_reach_the_goal(env, goal, n_seeds):
    """Seeds from 100 on had no part in choosing the defaults. Six of ten put the median there."""
    if env.startswith("LunarLander"):
        imported("Box2D")
    runs = np.array([learn_and_score(env, 100 + seed, goal) for seed in SEEDS])
    print("median score, seconds and steps to the goal:", *np.median(runs, axis=0).round(1))
    assert np.count_nonzero(runs[:, 0] >= goal) >= n_seeds


def score(choose):
    env, total = gym.make("CartPole-v1"), 0.0
    for episode in range(20):
        (obs, _), over = env.reset(seed=1000 + episode), False
        while not over:
            obs, reward, terminated, truncated, _ = env.step(int(choose(obs)))
            total, over = total + reward, terminated or truncated
    return total / 20


def fastrl_score(recipe, steps, seed):
    agent = fastrl_agent(gym.make("CartPole-v1"), steps, recipe, "cpu", seed)
    agent.learn(steps=-(-steps // agent.train_freq) * agent.train_freq)  # as SB3 rounds up
    return score(lambda obs: agent.act(obs, greedy=True))


def sb3_score(recipe, steps, seed):
    model = sb3_model(gym.make("CartPole-v1"), recipe, "cpu", seed).learn(steps)
    return score(lambda obs: model.predict(obs, deterministic=True)[0])


@pytest.mark.parametrize(("recipe", "steps"), [(SMALL, 100_000), (LARGE, 50_000)], ids=["D1", "D2"])
def test_scores_are_no_worse_than_sb3s_with_the_same_settings(recipe, steps):
    """Single seeds collapse on both sides, so the two samples are compared by rank."""
    ours, theirs = ([f(recipe, steps, seed) for seed in SEEDS] for f in (fastrl_score, sb3_score))
    print(f"fastrl {np.mean(ours):.0f}: {ours}\nSB3 {np.mean(theirs):.0f}: {theirs}")
    assert mannwhitneyu(ours, theirs, alternative="less").pvalue > 0.05
