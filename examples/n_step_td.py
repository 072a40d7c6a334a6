"""Sutton and Barto's figure 7.2: n-step TD on the 19-state walk is best at a middling n."""

import matplotlib.pyplot as plt
import numpy as np

import fastrl

WALK = fastrl.envs.random_walk(19, left_reward=-1)
TRUTH = np.linspace(-0.9, 0.9, 19)
# For each n, a step size by which its curve is well past its optimum.
LAST_ALPHA = {1: 1, 2: 1, 4: 1, 8: 0.9, 16: 0.75, 32: 0.5, 64: 0.35, 128: 0.2, 256: 0.15, 512: 0.15}


def rms_error(agent):
    error = agent.v[1:-1] - TRUTH
    return (error.dot(error) / len(error)) ** 0.5


def compute(runs=100, n_jobs=-1):
    shares = np.array([0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1])
    grid = [{"n_steps": [n], "alpha": last * shares} for n, last in LAST_ALPHA.items()]
    measure = {"metric": rms_error, "every": 1, "minimize": True}
    options = {"fixed": {"gamma": 1}, "seeds": runs, "episodes": 10, "n_jobs": n_jobs}
    return fastrl.sweep(fastrl.TDPrediction, WALK, grid, **options, **measure)


def draw(result):
    figure, ax = plt.subplots(figsize=(8, 4.5), layout="constrained")
    result.plot(ax, x="alpha", marker="", band=False)
    ax.set(
        xscale="linear", xlim=(0, 1), ylim=(0.24, 0.55), ylabel="RMS error in the first 10 episodes"
    )
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure


if __name__ == "__main__":
    print(result := compute())
    draw(result).savefig("n_step_td.png")
