"""Sutton and Barto's figure 12.6: TD(λ) and the offline λ-return on the 19-state walk."""

import matplotlib.pyplot as plt
import numpy as np

import fastrl

WALK = fastrl.envs.random_walk(19, left_reward=-1)
TRUTH = np.linspace(-0.9, 0.9, 19)
# For each λ, a step size by which its curves are well past their optima.
LAST_ALPHA = {0: 1, 0.4: 1, 0.8: 1, 0.9: 0.7, 0.95: 0.45, 0.975: 0.3, 0.99: 0.2, 1: 0.1}
VIEWS = {"backward": "TD(λ)", "forward": "Offline λ-return"}


def rms_error(agent):
    error = agent.v[1:-1] - TRUTH
    return (error.dot(error) / len(error)) ** 0.5


def compute(runs=100, n_jobs=-1):
    shares = np.array([0.05, 0.2, 0.35, 0.5, 0.75, 1])
    grid = [{"lam": [lam], "alpha": last * shares} for lam, last in LAST_ALPHA.items()]
    measure = {"metric": rms_error, "every": 1, "minimize": True}
    options = {"seeds": runs, "episodes": 10, "n_jobs": n_jobs, **measure}
    return {
        view: fastrl.sweep(
            fastrl.TDPrediction, WALK, grid, fixed={"gamma": 1, "view": view}, **options
        )
        for view in VIEWS
    }


def draw(results):
    figure, axes = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained", sharey=True)
    for ax, (view, result) in zip(axes, results.items(), strict=True):
        result.plot(ax, x="alpha", marker="", band=False).get_legend().remove()
        ax.set(title=VIEWS[view], xscale="linear", xlim=(0, 1), ylim=(0.24, 0.55), ylabel="")
    axes[0].set_ylabel("RMS error in the first 10 episodes")
    axes[1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure


if __name__ == "__main__":
    results = compute()
    print(*results.values(), sep="\n")
    draw(results).savefig("td_lambda.png")
