"""Sutton and Barto's figure 8.2: the more Dyna-Q plans, the fewer episodes it needs in a maze."""

import fastrl

MAZE = fastrl.envs.maze(
    """
    .......#G
    ..#....#.
    S.#....#.
    ..#......
    .....#...
    .........
    """
)


def compute(runs=30, episodes=50):
    """The steps of each episode, by run. The shortest path has 14."""

    def lengths(learner, steps):
        agents = (learner(MAZE, planning_steps=steps, gamma=0.95, seed=k) for k in range(runs))
        return [agent.learn(episodes=episodes).lengths for agent in agents]

    curves = {f"Dyna-Q, {n} planning steps": lengths(fastrl.DynaQ, n) for n in (0, 5, 50)}
    return curves | {"Prioritized sweeping, 5": lengths(fastrl.PrioritizedSweeping, 5)}


def draw(curves):
    ax = fastrl.plot_curves(curves)
    ax.set(ylim=(0, 800), ylabel="steps per episode")
    return ax.figure


if __name__ == "__main__":
    draw(compute()).savefig("dyna_maze.png")
