"""Order two perishable products, for the best profit per day (Hendrix and others, 2019).

Stock keeps for two days. Half of the customers who find no B ask for A instead. The model has
11,025 states, 105 actions and 121 million outcomes, so fastrl solves it without storing it.
"""

import numba
import numpy as np
from scipy.stats import binom, poisson

import fastrl

MOST_A, MOST_B, COST = 14, 6, 0.5


def sales_table(most_a, most_b):
    """table[a, b, i, j] is the chance to sell i of A and j of B, from stocks of a and b."""
    table, n = np.zeros((most_a + 1, most_b + 1) * 2), np.arange(100)
    for b in range(most_b + 1):
        switching = binom.pmf(n[:, None], n, 0.5) @ poisson.pmf(b + n, 3)
        demand = np.outer(poisson.pmf(n, 7), poisson.pmf(n[: b + 1], 3))
        demand[:, b] = np.convolve(poisson.pmf(n, 7), switching)[: len(n)]
        for a in range(most_a + 1):
            table[a, b, :a, : b + 1], table[a, b, a, : b + 1] = demand[:a], demand[a:].sum(axis=0)
    return table


SALES = sales_table(2 * MOST_A, 2 * MOST_B)


@numba.njit
def outcomes(stock, order):
    new_a, old_a, new_b, old_b = stock
    chance = SALES[new_a + old_a, new_b + old_b]
    for sold_a in range(new_a + old_a + 1):
        for sold_b in range(new_b + old_b + 1):
            left_a = min(new_a, new_a + old_a - sold_a)  # The oldest sells first, or expires.
            left_b = min(new_b, new_b + old_b - sold_b)
            profit = sold_a + sold_b - COST * (order[0] + order[1])
            yield chance[sold_a, sold_b], (order[0], left_a, order[1], left_b), profit


if __name__ == "__main__":
    orders = list(np.ndindex(MOST_A + 1, MOST_B + 1))
    shape = MOST_A + 1, MOST_A + 1, MOST_B + 1, MOST_B + 1
    shop = fastrl.MDP.from_function(outcomes, actions=orders, shape=shape)
    solution = fastrl.relative_value_iteration(shop, tol=1e-5)
    print(shop)
    print(f"profit per day: {solution.gain:.4f}")
    print("order with empty shelves:", shop.actions[solution.policy[0]])
