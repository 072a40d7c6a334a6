"""How much a household saves when its income follows a Markov chain."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import ndtr

import fastrl

WEALTH = np.linspace(0.01, 5, 150)
RHO, SIGMA = 0.9, 0.1  # The persistence of log income, and the size of its shocks.
LOG_INCOME = np.linspace(-3, 3, 100) * SIGMA / np.sqrt(1 - RHO**2)


def compute():
    """The solution, in which the state (wealth, income) chooses tomorrow's wealth."""
    edges = (LOG_INCOME[1:] + LOG_INCOME[:-1]) / 2  # This is Tauchen's discretisation.
    shock = np.diff(ndtr((edges - RHO * LOG_INCOME[:, None]) / SIGMA), prepend=0, append=1)
    consumption = 1.01 * WEALTH[:, None, None] + np.exp(LOG_INCOME)[:, None] - WEALTH
    reward = np.where(consumption > 0, -1 / consumption, -np.inf)
    return fastrl.solve(fastrl.MDP.from_choice(reward, shock), gamma=0.98)


def draw(solution):
    saved = WEALTH[solution.policy].reshape(len(WEALTH), -1)
    figure, ax = plt.subplots(layout="constrained")
    ax.plot(WEALTH, saved[:, [0, -1]], label=["lowest income", "highest income"])
    ax.plot(WEALTH, WEALTH, "k:", label="no change")
    ax.set(xlabel="wealth today", ylabel="wealth tomorrow")
    ax.legend()
    return figure


if __name__ == "__main__":
    draw(compute()).savefig("savings.png")
