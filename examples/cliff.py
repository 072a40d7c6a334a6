"""Sutton and Barto's example 6.6: Q-learning walks along the cliff's edge, and SARSA earns more."""

import matplotlib.pyplot as plt

import fastrl

CLIFF = fastrl.envs.cliff_walking()
LEARNERS = [fastrl.Sarsa, fastrl.QLearning]


def compute(runs=1000, n_jobs=-1):
    """The learning curves, and an agent of each kind whose step size has had time to shrink."""
    fixed = {"alpha": 0.5, "gamma": 1, "epsilon": 0.1}
    curves = fastrl.sweep(LEARNERS, CLIFF, fixed=fixed, seeds=runs, episodes=500, n_jobs=n_jobs)
    alpha = fastrl.Exponential(0.5, 0.01, 500_000)
    agents = [learner(CLIFF, alpha=alpha, gamma=1, seed=0) for learner in LEARNERS]
    for agent in agents:
        agent.learn(steps=1_000_000)
    return curves, agents


def draw(result):
    curves, agents = result
    layout = [["curves", "Sarsa"], ["curves", "QLearning"]]
    figure, axes = plt.subplot_mosaic(layout, figsize=(11, 4), layout="constrained")
    curves.plot(axes["curves"]).set(ylim=(-100, 0), title="Return while exploring")
    for agent in agents:
        name = type(agent).__name__
        fastrl.plot_grid(CLIFF, agent, ax=axes[name], vmin=-22, vmax=0).set(title=name)
    return figure


if __name__ == "__main__":
    result = compute()
    print(result[0])
    draw(result).savefig("cliff.png")
