"""Accumulating, replacing and dutch traces on the 19-state walk.

The first and the last are those of Sutton and Barto's figures 12.6 and 12.8.
"""

import matplotlib.pyplot as plt
import numpy as np

import fastrl

WALK = fastrl.envs.random_walk(19, left_reward=-1)
TRUTH = np.linspace(-0.9, 0.9, 19)


def rms_error(agent):
    error = agent.v[1:-1] - TRUTH
    return (error.dot(error) / len(error)) ** 0.5


def compute(runs=100, n_jobs=-1):
    grid = {"lam": [0.4, 0.8, 0.9, 0.95], "alpha": [0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 1]}
    measure = {"metric": rms_error, "every": 1, "minimize": True}
    options = {"seeds": runs, "episodes": 10, "n_jobs": n_jobs, **measure}
    return {
        trace: fastrl.sweep(
            fastrl.TDPrediction, WALK, grid, fixed={"gamma": 1, "trace": trace}, **options
        )
        for trace in ("accumulating", "replacing", "dutch")
    }


def draw(results):
    figure, axes = plt.subplots(1, 3, figsize=(12, 4), layout="constrained", sharey=True)
    for ax, (trace, result) in zip(axes, results.items(), strict=True):
        result.plot(ax, x="alpha", marker="", band=False)
        ax.set(title=f"{trace} traces", xscale="linear", xlim=(0, 1), ylim=(0.2, 0.55), ylabel="")
    axes[0].set_ylabel("RMS error in the first 10 episodes")
    return figure


if __name__ == "__main__":
    results = compute()
    print(*results.values(), sep="\n")
    draw(results).savefig("traces.png")
