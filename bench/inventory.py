"""The perishable inventory of examples/inventory.py, for stock that keeps two or three days.

`python -m bench.inventory` solves the larger one, with 1,157,625 states, and reports its time and
memory. That takes minutes. An argument limits the number of sweeps.
"""

import resource
import sys
import time

import numba
import numpy as np

import fastrl
from examples import inventory as example

TOL = 5e-5  # of the gain, so that the span of a sweep's changes is below 1e-4


def two_days(most_a, most_b):
    sales = example.sales_table(2 * most_a, 2 * most_b)

    @numba.njit
    def outcomes(stock, order):
        new_a, old_a, new_b, old_b = stock
        a, b = new_a + old_a, new_b + old_b
        for sold_a in range(a + 1):
            for sold_b in range(b + 1):
                after = order[0], min(new_a, a - sold_a), order[1], min(new_b, b - sold_b)
                profit = sold_a + sold_b - example.COST * (order[0] + order[1])
                yield sales[a, b, sold_a, sold_b], after, profit

    return outcomes


def three_days(most_a, most_b):
    sales = example.sales_table(3 * most_a, 3 * most_b)

    @numba.njit
    def keeps(new, middle, unsold):
        return min(new, unsold), min(middle, max(unsold - new, 0))

    @numba.njit
    def outcomes(stock, order):
        a, b = stock[0] + stock[1] + stock[2], stock[3] + stock[4] + stock[5]
        for sold_b in range(b + 1):
            for sold_a in range(a + 1):
                after_a = order[0], *keeps(stock[0], stock[1], a - sold_a)
                after_b = order[1], *keeps(stock[3], stock[4], b - sold_b)
                profit = sold_a + sold_b - example.COST * (order[0] + order[1])
                yield sales[a, b, sold_a, sold_b], after_a + after_b, profit

    return outcomes


def builder(days, most_a, most_b):
    """A function that builds the model."""
    outcomes = {2: two_days, 3: three_days}[days](most_a, most_b)
    orders = list(np.ndindex(most_a + 1, most_b + 1))
    shape = (most_a + 1,) * days + (most_b + 1,) * days
    return lambda **options: fastrl.MDP.from_function(
        outcomes, actions=orders, shape=shape, **options
    )


if __name__ == "__main__":
    began, sweeps = time.perf_counter(), int(sys.argv[1]) if sys.argv[1:] else None
    mdp = builder(3, 20, 4)()
    print(f"{mdp} after {time.perf_counter() - began:.1f} s", flush=True)
    solution = fastrl.relative_value_iteration(mdp, tol=TOL, max_iterations=sweeps)
    print(f"{solution} after {time.perf_counter() - began:.1f} s")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1 if sys.platform == "darwin" else 2**-10
    )
    print(f"{time.process_time():.1f} s of CPU time, and at most {peak / 1e9:.2f} GB")
