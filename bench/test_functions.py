"""Models from functions, beside mdpax and beside the loop that a user would write."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from unittest.mock import MagicMock

import numba
import numpy as np
import pytest
from scipy.sparse import csr_array

import fastrl

from . import inventory
from .harness import Contender, Target, rival


@cache
def mdpax_solver(most_a, most_b, quick):
    # One device for each core is faster than one device with threads.
    os.environ["JAX_NUM_CPU_DEVICES"] = str(fastrl.get_num_threads())
    sys.modules["orbax"] = sys.modules["orbax.checkpoint"] = MagicMock()  # It only saves files.
    import jax
    from mdpax.problems import HendrixTwoProductPerishable
    from mdpax.solvers import RelativeValueIteration

    class QuickToBuild(HendrixTwoProductPerishable):
        def _calculate_pu(self):
            """Slicing this table as a JAX array compiles 300 small programs."""
            return np.asarray(super()._calculate_pu())

    jax.config.update("jax_enable_x64", True)
    problem = (QuickToBuild if quick else HendrixTwoProductPerishable)(
        max_useful_life=2,
        demand_poisson_mean_a=7.0,
        demand_poisson_mean_b=3.0,
        max_order_quantity_a=most_a,
        max_order_quantity_b=most_b,
    )
    solver = RelativeValueIteration(
        problem=problem, epsilon=2 * inventory.TOL, max_batch_size=64, verbose=0
    )
    return solver, solver.values


def mdpax_gain(most_a, most_b, quick):
    """mdpax keeps its solver, and so pays neither for compiling nor for building."""
    solver, values = mdpax_solver(most_a, most_b, quick)
    solver.values, solver.gain, solver.iteration = values, 0.0, 0
    found = solver.solve()
    found.policy.block_until_ready()
    return float(found.info.gain)


def test_inventory(race, quick):
    """mdpax has a process of its own, as it needs settings that hold for all of JAX."""
    sizes = (14, 1) if quick else (14, 6)
    build = inventory.builder(2, *sizes)

    def gain():
        return fastrl.relative_value_iteration(build(store=False), tol=inventory.TOL).gain

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:

        def their_gain():
            return pool.submit(mdpax_gain, *sizes, quick).result()

        peer = rival("mdpax", "mdpax", lambda: their_gain)
        workload = "M3 inventory 11,025×105, after compilation"
        race(workload, Contender("fastrl", gain), Target([peer], 20), rounds=3, atol=3e-4)


def queues(size):
    """Two queues in a row, whose servers share one budget."""

    def outcomes(state, share):
        first, second = state
        cost = first + second
        yield 0.3, (min(first + 1, size), second), -cost
        if first > 0 and second < size:
            yield 0.2 + 0.1 * share, (first - 1, second + 1), -cost - share
        else:
            yield 0.2 + 0.1 * share, state, -cost
        yield 0.5 - 0.1 * share, (first, max(second - 1, 0)), -cost

    return outcomes, range(3), (0, 0)


def shop(size):
    """Stock, yesterday's order and a price level, with long rows."""
    chances = tuple(np.random.default_rng(0).dirichlet(np.ones(10)).tolist())

    def outcomes(state, order):
        stock, coming, level = state
        for demand in range(10):
            sold = min(stock, demand)
            left, profit = min(stock - sold + coming, size), (2 + level) * sold - order
            yield chances[demand] * 0.75, (left, order, level), profit
            yield chances[demand] * 0.25, (left, order, (level + 1) % 5), profit

    return outcomes, range(8), (0, 0, 0)


def own_loop(outcomes, actions, start):
    states, numbers = [start], {start: 0}
    data, columns, stops, rewards = [], [], [0], []
    for state in states:
        for action in actions:
            mean = 0.0
            for probability, next_state, reward in outcomes(state, action):
                number = numbers.get(next_state)
                if number is None:
                    number = numbers[next_state] = len(states)
                    states.append(next_state)
                data.append(probability)
                columns.append(number)
                mean += probability * reward
            stops.append(len(columns))
            rewards.append(mean)
    return csr_array((data, columns, stops)), np.array(rewards)


@pytest.mark.parametrize("compiled", [False, True], ids=["plain", "njit"])
@pytest.mark.parametrize(("make", "size"), [(queues, 400), (shop, 300)], ids=["queues", "shop"])
def test_explore(race, quick, make, size, compiled):
    outcomes, actions, start = make(9 if quick else size)
    function = numba.njit(outcomes) if compiled else outcomes

    def build():
        return fastrl.MDP.from_function(function, actions=actions, start=start)

    def our_backups():
        mdp = build()
        return fastrl.q_from_v(mdp, np.arange(mdp.n_states), gamma=1).ravel()

    def own_backups():
        P, R = own_loop(outcomes, actions, start)
        return R + P @ np.arange(P.shape[1])

    own = Contender(
        "a dict and lists", lambda: own_loop(outcomes, actions, start), None, own_backups
    )
    workload = f"M8 explore {make.__name__}, {'@njit' if compiled else 'plain Python'}"
    ours = Contender("fastrl", build, answer=our_backups)
    race(workload, ours, Target([own], 30 if compiled else 1), rounds=7, rtol=1e-9)
