"""Sutton and Barto's figure 4.2: policy iteration on Jack's car rental."""

import matplotlib.pyplot as plt
import numpy as np

import fastrl

RENTAL = fastrl.envs.car_rental()


def compute():
    """The policies from "never move a car" to the optimal one, and that one's values."""
    policies = [np.full(RENTAL.n_states, RENTAL.moves.tolist().index(0))]
    while True:
        solution = fastrl.evaluate_policy(RENTAL, policies[-1], gamma=0.9)
        improved = fastrl.greedy_policy(solution.q)
        if np.array_equal(improved, policies[-1]):
            return policies, solution.v
        policies.append(improved)


def draw(result):
    policies, v = result
    figure = plt.figure(figsize=(12, 7), layout="constrained")
    figure.get_layout_engine().set(rect=(0, 0, 0.96, 1))
    sites = {"xlabel": "cars at site 2", "ylabel": "cars at site 1"}
    for k, policy in enumerate(policies):
        ax = figure.add_subplot(2, 3, k + 1, title=f"policy {k}", **sites)
        moved = RENTAL.moves[policy].reshape(RENTAL.shape)
        image = ax.imshow(moved, origin="lower", cmap=plt.get_cmap("RdBu_r", 11), clim=(-5.5, 5.5))
        ax.set(xticks=range(0, 21, 5), yticks=range(0, 21, 5))
    figure.colorbar(image, ax=figure.axes, location="left", label="cars moved to site 2")

    def values(cars):
        return [v[RENTAL.state(first, second)] for second, first in cars]

    ax = figure.add_subplot(2, 3, 6, projection="3d", title="optimal values", **sites)
    fastrl.plot_surface(values, (0, 0), (20, 20), points=21, ax=ax)
    return figure


if __name__ == "__main__":
    draw(compute()).savefig("car_rental.png")
