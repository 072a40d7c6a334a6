"""Sutton and Barto's figures 10.1 and 10.2: semi-gradient SARSA with tiles on the mountain car."""

import copy

import matplotlib.pyplot as plt

import fastrl

CAR = fastrl.envs.mountain_car(time_limit=None)
BOX = CAR.low, CAR.high
# Values of 0 are optimistic, which explores enough. The learner divides alpha by the 8 tilings.
FIXED = {"features": fastrl.TileCoding(*BOX), "gamma": 1, "epsilon": 0}


def compute(runs=100, n_jobs=-1, episodes=(12, 104, 1000, 9000)):
    """The learning curves, and copies of one agent as it goes."""
    grid = {"alpha": [0.1, 0.2, 0.5]}
    curves = fastrl.sweep(
        fastrl.Sarsa, CAR, grid, fixed=FIXED, seeds=runs, episodes=500, n_jobs=n_jobs
    )
    agent = fastrl.Sarsa(CAR, alpha=0.3, **FIXED, seed=0)
    done = len(agent.learn(steps=428))
    stages = {"Step 428": copy.deepcopy(agent)}
    for total in episodes:
        done += len(agent.learn(episodes=total - done))
        stages[f"Episode {total:,}"] = copy.deepcopy(agent)
    return curves, stages


def draw(result):
    curves, stages = result
    figure = plt.figure(figsize=(12, 7.5), layout="constrained")
    for k, (title, agent) in enumerate(stages.items(), 1):
        ax = figure.add_subplot(2, 3, k, projection="3d")
        fastrl.plot_surface(lambda cars, agent=agent: -agent.values(cars).max(axis=1), *BOX, ax=ax)
        ax.set(title=title, xlabel="position", ylabel="velocity", zlabel="cost to go")
        ax.view_init(elev=45)
    steps = {
        f"α = {setting['alpha']}/8": list(-returns)
        for setting, returns in zip(curves.settings, curves.curves, strict=True)
    }
    ax = fastrl.plot_curves(steps, ax=figure.add_subplot(2, 3, 6), points=500)
    ax.set(yscale="log", ylim=(100, 1000), ylabel="steps per episode")
    ax.set_yticks([100, 200, 400, 1000], ["100", "200", "400", "1000"])
    ax.minorticks_off()
    return figure


if __name__ == "__main__":
    result = compute()
    print(result[0])
    draw(result).savefig("mountain_car.png")
