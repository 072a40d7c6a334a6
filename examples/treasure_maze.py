"""SARSA against Q-learning in a maze whose short way to the treasure leads between traps."""

import matplotlib.pyplot as plt

import fastrl

MAZE = fastrl.envs.maze(
    """
    .........
    .#######.
    .#XXXXX#.
    S.......G
    .#XXXXX#.
    .#######.
    .........
    """,
    step_reward=-1,
    goal_reward=20,
    trap_reward=-100,
)
LEARNERS = [fastrl.Sarsa, fastrl.QLearning]


def compute(runs=500, n_jobs=-1):
    """The learning curves, and an agent of each kind whose step size has had time to shrink."""
    fixed = {"alpha": 0.3, "gamma": 1, "epsilon": 0.1}
    curves = fastrl.sweep(LEARNERS, MAZE, fixed=fixed, seeds=runs, episodes=500, n_jobs=n_jobs)
    alpha = fastrl.Exponential(0.3, 0.01, 500_000)
    agents = [learner(MAZE, alpha=alpha, gamma=1, seed=0) for learner in LEARNERS]
    for agent in agents:
        agent.learn(steps=1_000_000)
    return curves, agents


def draw(result):
    curves, agents = result
    figure, (first, *others) = plt.subplots(1, 3, figsize=(14, 3.6), layout="constrained")
    curves.plot(first).set(ylim=(-80, 20), title="Return while exploring")
    for ax, agent in zip(others, agents, strict=True):
        fastrl.plot_grid(MAZE, agent, ax=ax, vmin=-10, vmax=20).set(title=type(agent).__name__)
    return figure


if __name__ == "__main__":
    result = compute()
    print(result[0])
    draw(result).savefig("treasure_maze.png")
