"""Two Q-learning firms learn to collude (Calvano, Calzolari, Denicolò and Pastorello, 2020).

The paper finds a profit gain of 0.849 over 1,000 sessions: 0 is competition, and 1 is monopoly.
Pass the number of sessions as an argument.
"""

import sys

import numba
import numpy as np

import fastrl

NASH, MONOPOLY, GAMMA = 1.47293, 1.92498, 0.95
PRICES = np.linspace(1.42773, 1.97018, 15)


def profit(own, rival):
    mine, theirs = np.exp((2 - own) / 0.25), np.exp((2 - rival) / 0.25)
    return (own - 1) * mine / (1 + mine + theirs)


PROFIT = profit(PRICES[:, None], PRICES)


def new_firms(seed):
    options = {"alpha": 0.15, "gamma": GAMMA, "epsilon": fastrl.Exponential(1.0, rate=4e-6)}
    firms = [
        fastrl.QLearning(state_shape=(15, 15), n_actions=15, seed=[seed, i], **options)
        for i in range(2)
    ]
    for firm in firms:  # Each begins with its profits against a rival who prices at random.
        firm.q = np.tile(PROFIT.mean(axis=1) / (1 - GAMMA), (225, 1))
    return fastrl.Population(firms)


@numba.njit
def compete(firms, state, quiet_periods=100_000):
    """Play until neither greedy policy has changed for so long. A state is the last two prices."""
    first, second = firms[0], firms[1]
    while first.steps - max(first.greedy_changed_at, second.greedy_changed_at) < quiet_periods:
        a, b = first.act(state), second.act(state)
        first.observe(state, a, PROFIT[a, b], (a, b), False)
        second.observe(state, b, PROFIT[b, a], (a, b), False)
        state = a, b
    return state


def profit_gain(seed):
    firms = new_firms(seed)
    state = compete(firms, tuple(np.random.default_rng(seed).integers(15, size=2)))
    path = []
    while state not in path:
        path.append(state)
        state = tuple(firm.act(state, greedy=True) for firm in firms)
    earned = np.mean([PROFIT[a, b] + PROFIT[b, a] for a, b in path[path.index(state) :]]) / 2
    return (earned - profit(NASH, NASH)) / (profit(MONOPOLY, MONOPOLY) - profit(NASH, NASH))


if __name__ == "__main__":
    sessions = int(sys.argv[1]) if len(sys.argv) > 1 else 50
    gains = [profit_gain(seed) for seed in range(sessions)]
    error = np.std(gains) / np.sqrt(sessions)
    print(f"Profit gain over {sessions} sessions: {np.mean(gains):.3f} ± {error:.3f}")
