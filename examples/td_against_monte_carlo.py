"""Sutton and Barto's example 6.2: TD(0) and constant-α Monte Carlo on the 5-state walk."""

import matplotlib.pyplot as plt
import numpy as np

import fastrl

WALK = fastrl.envs.random_walk(5)
TRUTH = np.arange(1, 6) / 6


def learner(env, method, **arguments):
    if method == "TD":
        agent = fastrl.TDPrediction(env, gamma=1, **arguments)
    else:
        agent = fastrl.MCPrediction(env, gamma=1, first_visit=False, **arguments)
    agent.v = 0.5
    return agent


def rms_error(agent):
    error = agent.v[1:-1] - TRUTH
    return (error.dot(error) / len(error)) ** 0.5


def compute(runs=100, n_jobs=-1):
    grid = [
        {"method": ["TD"], "alpha": [0.05, 0.1, 0.15]},
        {"method": ["MC"], "alpha": [0.01, 0.02, 0.03, 0.04]},
    ]
    measure = {"metric": rms_error, "every": 1, "minimize": True}
    return fastrl.sweep(learner, WALK, grid, seeds=runs, episodes=100, n_jobs=n_jobs, **measure)


def draw(result):
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
    agent, done = learner(WALK, "TD", alpha=0.1, seed=0), 0
    for episodes in (0, 1, 10, 100):
        done += len(agent.learn(episodes=episodes - done))
        left.plot(list("ABCDE"), agent.v[1:-1], marker=".", label=f"after {episodes} episodes")
    left.plot(list("ABCDE"), TRUTH, "k--", label="true values")
    left.set(xlabel="state", ylabel="value", title="One run of TD(0)")
    left.legend()
    result.plot_curves(right).set(ylim=(0, 0.25), title="Mean error of all runs")
    return figure


if __name__ == "__main__":
    print(result := compute())
    draw(result).savefig("td_against_monte_carlo.png")
