"""Jack's car rental."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._io.fields import Fields
from .._mdp.mdp import MDP
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ._building import amount, require_room


class CarRental(MDP):
    """The model that `car_rental` returns. A state is the number of cars at each of two sites.

    Parameters
    ----------
    P, R, terminal, start, valid, time_limit, copy, normalize : as for `MDP`
        The constructor is inherited. Use `car_rental` instead of calling it.

    Examples
    --------
    >>> rental = fastrl.envs.car_rental(4, max_move=2)
    >>> rental.state(1, 3), rental.cars(8)
    (8, (1, 3))
    """

    @property
    def shape(self) -> tuple[int, int]:
        """The shape by which `v.reshape(shape)[first, second]` indexes the cars at the sites."""
        return math.isqrt(self.n_states), math.isqrt(self.n_states)

    @property
    def moves(self) -> Array:
        """The net number of cars that each action moves from the first site to the second."""
        return np.arange(self.n_actions) - self.n_actions // 2

    def state(self, first: int, second: int) -> int:
        """Return the state with these numbers of cars.

        Parameters
        ----------
        first, second : int
            The number of cars at each site, from 0 to the capacity.

        Returns
        -------
        int
            The number of the state.
        """
        counts = self.shape[1]
        return check.index("first", first, counts) * counts + check.index("second", second, counts)

    def cars(self, state: int) -> tuple[int, int]:
        """Return the numbers of cars in a state.

        Parameters
        ----------
        state : int
            The number of the state.

        Returns
        -------
        tuple of int
            The cars at the first site and at the second.
        """
        return divmod(check.index("state", state, self.n_states), self.shape[1])

    def _state_dict(self) -> dict[str, Any]:
        return super()._state_dict() | {"capacity": self.shape[0] - 1}

    @classmethod
    def _from_fields(cls, fields: Fields) -> Self:
        rental, capacity = super()._from_fields(fields), check.count("capacity", fields["capacity"])
        if (capacity + 1) ** 2 != rental.n_states:
            raise ValueError(f"capacity is {capacity}, but there are {rental.n_states:,} states")
        return rental


def car_rental(
    capacity: int = 20,
    *,
    max_move: int = 5,
    requests: tuple[float, float] = (3, 4),
    returns: tuple[float, float] = (3, 2),
    rental_reward: float = 10.0,
    move_cost: float = 2.0,
    start: ArrayLike | None = None,
    time_limit: int | None = None,
) -> CarRental:
    """Jack's car rental (Sutton and Barto, example 4.2), which never ends. The book's γ is 0.9.

    Each night cars may be moved between two sites. The next day's requests and returns are Poisson
    distributed, with their tails kept. A step pays the day's expected earnings, also when it is
    simulated.

    Parameters
    ----------
    capacity : int, default 20
        The most cars that a site holds. Any more are lost.
    max_move : int, default 5
        The most cars moved in one night. An action is valid only if the cars are there to move.
    requests : (float, float), default (3, 4)
        The mean number of requests per day at each site.
    returns : (float, float), default (3, 2)
        The mean number of returns per day at each site.
    rental_reward : float, default 10.0
        The reward for each car rented.
    move_cost : float, default 2.0
        The cost of each car moved.
    start : int or array_like of shape (S,), optional
        The first state, or its distribution. The default is uniform.
    time_limit : int, optional
        The number of steps after which a simulated episode is truncated. Planning ignores it.

    Returns
    -------
    CarRental
        A model with `(capacity + 1) ** 2` states and `2 * max_move + 1` actions.

    Examples
    --------
    >>> rental = fastrl.envs.car_rental()
    >>> policy = fastrl.solve(rental, gamma=0.9).policy
    >>> print(rental.moves[policy[rental.state(20, 0)]])
    5
    """
    capacity, max_move = check.count("capacity", capacity, 1), check.count("max_move", max_move)
    shape = n_states, n_actions = (capacity + 1) ** 2, 2 * max_move + 1
    require_room(n_states**2 * n_actions, capacity=capacity, max_move=max_move)
    sites = zip(_means("requests", requests), _means("returns", returns), strict=True)
    (P1, rented1), (P2, rented2) = (_day(capacity, *means) for means in sites)
    first, second, moved = np.ogrid[: capacity + 1, : capacity + 1, -max_move : max_move + 1]
    morning1, morning2 = (first - moved).clip(0, capacity), (second + moved).clip(0, capacity)
    earned = amount("rental_reward", rental_reward) * (rented1[morning1] + rented2[morning2])
    return CarRental(
        (P1[morning1][..., :, None] * P2[morning2][..., None, :]).reshape(*shape, n_states),
        (earned - amount("move_cost", move_cost) * abs(moved)).reshape(shape),
        valid=((moved <= first) & (-moved <= second)).reshape(shape),
        start=start,
        time_limit=time_limit,
        copy=False,
    )


def _means(name: str, values: Any) -> Array:
    means = check.finite(name, check.shaped(name, check.numeric(name, values), (2,)))
    check.require(name, means, means >= 0, "a mean of 0 or more")
    return means.astype(np.float64)


def _day(capacity: int, requests: float, returns: float) -> tuple[Array, Array]:
    """One site's (morning, evening) transition matrix, and its mean rentals by morning count."""
    # A request adds an empty place as a return adds a car, so its matrix is that one reversed.
    left = np.flip(_arrivals(capacity, requests))
    cars = np.arange(capacity + 1)
    return left @ _arrivals(capacity, returns), cars - left @ cars


def _arrivals(capacity: int, mean: float) -> Array:
    """Entry (i, j) is the probability that min(i + a Poisson count, capacity) equals j."""
    from scipy.special import gammainc, gammaln, xlogy  # scipy.stats takes a second to import.

    counts = np.arange(capacity + 1)
    exactly = np.exp(xlogy(counts, mean) - mean - gammaln(counts + 1))
    matrix = np.triu(exactly[counts - counts[:, None]])
    matrix[:, -1] = np.append(gammainc(counts[:0:-1], mean), 1.0)  # These are the Poisson tails.
    return matrix
