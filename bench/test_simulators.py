"""Many agents, states that are tuples, and many envs, beside the loops that users write."""

import random
import runpy
from collections import defaultdict
from pathlib import Path

import numba
import numpy as np
import pytest
import scipy.sparse

import fastrl

from .harness import Contender, Target

ALPHA, GAMMA, EPSILON = 0.15, 0.95, 0.1
GAME = runpy.run_path(str(Path(__file__).parents[1] / "examples/pricing_game.py"))
PROFIT = GAME["PROFIT"]


@numba.njit
def market(firms, periods):
    """Each firm competes with the next, and sees the last prices of both."""
    n, earned = len(firms), 0.0
    states, prices = np.zeros(n, np.int64), np.zeros(n + 1, np.int64)
    for _ in range(periods):
        for i in range(n):
            prices[i] = firms[i].act(states[i])
        prices[n] = prices[0]
        for i in range(n):
            reached, reward = 15 * prices[i] + prices[i + 1], PROFIT[prices[i], prices[i + 1]]
            firms[i].observe(states[i], prices[i], reward, reached, False)
            states[i], earned = reached, earned + reward
    return earned / (n * periods)


@numba.njit
def market_by_hand(q, periods, rng):
    n, earned = len(q), 0.0
    states, prices = np.zeros(n, np.int64), np.zeros(n + 1, np.int64)
    for _ in range(periods):
        for i in range(n):
            price = 0
            if rng.random() < EPSILON:
                price = int(rng.random() * 15)
            else:
                for other in range(1, 15):
                    price = other if q[i, states[i], other] > q[i, states[i], price] else price
            prices[i] = price
        prices[n] = prices[0]
        for i in range(n):
            reached, reward = 15 * prices[i] + prices[i + 1], PROFIT[prices[i], prices[i + 1]]
            best = q[i, reached, 0]
            for other in range(1, 15):
                best = max(best, q[i, reached, other])
            error = reward + GAMMA * best - q[i, states[i], prices[i]]
            q[i, states[i], prices[i]] += ALPHA * error
            states[i], earned = reached, earned + reward
    return earned / (n * periods)


@pytest.mark.parametrize("stage", ["new", "settled"])
def test_a_market_of_many_firms(race, quick, stage):
    """New firms often change their best price. Settled ones have the values of a long run."""
    n, periods = (50, 1000) if quick else (1000, 3000)
    start, rng = np.tile(PROFIT.mean(axis=1) / (1 - GAMMA), (10, 225, 1)), np.random.default_rng(0)
    if stage == "settled":
        market_by_hand(start, 1_000_000, rng)
    rates, q = {"alpha": ALPHA, "gamma": GAMMA, "epsilon": EPSILON}, np.tile(start, (n // 10, 1, 1))
    firms = fastrl.Population(
        fastrl.QLearning(n_states=225, n_actions=15, seed=i, **rates) for i in range(n)
    )
    for firm, values in zip(firms, q, strict=True):
        firm.q = values
    ours = Contender("fastrl", lambda: market(firms, periods), n * periods)
    by_hand = Contender(
        "unchecked Numba loop", lambda: market_by_hand(q, periods, rng), n * periods
    )
    name = f"A1 {n:,} {stage} Q-learners in one market"
    race(name, ours, Target([by_hand], 2.5), rounds=9, rtol=0.03)


@numba.njit
def compete_by_hand(q, rng, quiet_periods):
    """Each state's best price is cached, and searched for again after the state's update."""
    greedy, prices = np.full((2, 225), q[0, 0].argmax()), np.zeros(2, np.int64)
    state = period = changed_at = 0
    while period - changed_at < quiet_periods:
        epsilon = np.exp(-4e-6 * period)
        for i in range(2):
            prices[i] = int(rng.random() * 15) if rng.random() < epsilon else greedy[i, state]
        reached, period = 15 * prices[0] + prices[1], period + 1
        for i in range(2):
            target = PROFIT[prices[i], prices[1 - i]] + GAMMA * q[i, reached, greedy[i, reached]]
            q[i, state, prices[i]] += ALPHA * (target - q[i, state, prices[i]])
            best = 0
            for other in range(1, 15):
                best = other if q[i, state, other] > q[i, state, best] else best
            if best != greedy[i, state]:
                greedy[i, state], changed_at = best, period
        state = reached
    return period


def test_the_pricing_game(race, quick):
    """The periods until convergence are what must agree."""
    seeds, quiet = range(1 if quick else 10), 100_000

    def ours():
        markets = [GAME["new_firms"](seed) for seed in seeds]
        for firms in markets:
            GAME["compete"](firms, (0, 0), quiet)
        return sum(firms[0].steps for firms in markets)

    def by_hand():
        start = np.tile(PROFIT.mean(axis=1) / (1 - GAMMA), (2, 225, 1))
        return sum(compete_by_hand(start.copy(), np.random.default_rng(k), quiet) for k in seeds)

    target = Target([Contender("Numba loop with a cached argmax", by_hand, by_hand())], 2)
    name = "A2 two firms' pricing game, to convergence"
    race(name, Contender("fastrl", ours, ours()), target, rtol=0.5 if quick else 0.2)


@pytest.mark.parametrize(("side", "actions"), [(30, ["wait", "serve"]), (100, range(6))], ids=str)
def test_tuple_states(race, quick, side, actions):
    """The states are drawn ahead, each as a new tuple, so that only the learners are timed."""
    steps, actions = 20_000 if quick else 300_000, list(actions)
    places = np.random.default_rng(0).integers(side, size=(steps, 2)).tolist()
    path = [("queue", x, y) for x, y in places]

    def ours():
        agent = fastrl.QLearning(actions=actions, alpha=ALPHA, gamma=GAMMA, epsilon=EPSILON, seed=0)
        state = path[-1]
        for reached in path:
            action = agent.act(state)
            agent.observe(state, action, -1.0, reached, False)
            state = reached
        return agent.q.mean()

    def on_lists():
        n_actions = len(actions)
        q, rng = defaultdict(lambda: [0.0] * n_actions), random.Random(0)
        alpha, gamma, epsilon, state = ALPHA, GAMMA, EPSILON, path[-1]
        for reached in path:
            row = q[state]
            k = rng.randrange(n_actions) if rng.random() < epsilon else row.index(max(row))
            row[k] += alpha * (-1.0 + gamma * max(q[reached]) - row[k])
            state = reached
        return np.mean(list(q.values()))

    target = Target([Contender("a defaultdict of lists, inline", on_lists, steps)], 3)
    name = f"A3 act and observe from Python, {side**2:,} tuples × {len(actions)}"
    race(name, Contender("fastrl", ours, steps), target, rounds=15, rtol=0.05)


@pytest.mark.parametrize(("kind", "successors"), [("stochastic", 3), ("deterministic", 1)])
def test_many_envs_in_a_large_model(race, quick, kind, successors):
    n_states, steps = (1000, 200_000) if quick else (1_000_000, 3_000_000)
    rng, n_pairs = np.random.default_rng(0), 4 * n_states
    reached = rng.integers(n_states, size=n_pairs * successors)
    rows = np.full(len(reached), 1 / successors), reached, np.arange(n_pairs + 1) * successors
    pairs = np.divmod(np.arange(n_pairs), 4)
    chances = scipy.sparse.csr_array(rows, (n_pairs, n_states))
    mdp = fastrl.MDP.from_pairs(*pairs, chances, -rng.random(n_pairs))

    def contender(name, n_envs):
        agent = fastrl.QLearning(mdp, gamma=GAMMA, n_envs=n_envs, seed=0)

        def learn():
            agent.learn(steps=steps)

        return Contender(name, learn, steps, answer=lambda: learn() or agent.q.mean())

    name = f"A5 Q-learning in 16 envs, {n_states:,} states, {kind}"
    race(name, contender("fastrl", 16), Target([contender("one env", 1)], 5), rtol=0.05)
