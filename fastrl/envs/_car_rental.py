"""Jack's car rental."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._io.fields import Fields
from .._mdp.mdp import MDP
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ._building import amount, require_room


class CarRental(MDP):
    """States count the cars at both sites, so that `v.reshape(rental.shape)[first, second]`."""

    _capacity: int

    @property
    def shape(self) -> tuple[int, int]:
        return self._capacity + 1, self._capacity + 1

    @property
    def moves(self) -> Array:
        """For each action, the cars that it takes from the first site to the second."""
        return np.arange(self.n_actions) - self.n_actions // 2

    def state(self, first: int, second: int) -> int:
        """The state with so many cars at the first and at the second site."""
        counts = self._capacity + 1
        return check.index("first", first, counts) * counts + check.index("second", second, counts)

    def cars(self, state: int) -> tuple[int, int]:
        """The cars at the first and at the second site."""
        return divmod(check.index("state", state, self.n_states), self._capacity + 1)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"capacity": self._capacity}

    @classmethod
    def _from_fields(cls, fields: Fields) -> Self:
        rental, capacity = super()._from_fields(fields), check.count("capacity", fields["capacity"])
        if (capacity + 1) ** 2 != rental.n_states:
            raise ValueError(f"capacity is {capacity}, but there are {rental.n_states:,} states")
        rental._capacity = capacity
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
    """Example 4.2, which starts anywhere and never ends. The book's γ is 0.9.

    Each night up to `max_move` cars change sites, if they are there to be moved. The next day's
    `requests` and `returns` are Poisson with these means, tails included, and cars beyond a site's
    `capacity` vanish. A step pays the day's expected earnings, also when it is simulated.
    """
    capacity, max_move = check.count("capacity", capacity, 1), check.count("max_move", max_move)
    shape = n_states, n_actions = (capacity + 1) ** 2, 2 * max_move + 1
    require_room(n_states**2 * n_actions, capacity=capacity, max_move=max_move)
    sites = zip(_means("requests", requests), _means("returns", returns), strict=True)
    (P1, rented1), (P2, rented2) = (_day(capacity, *means) for means in sites)
    first, second, moved = np.ogrid[: capacity + 1, : capacity + 1, -max_move : max_move + 1]
    morning1, morning2 = (first - moved).clip(0, capacity), (second + moved).clip(0, capacity)
    earned = amount("rental_reward", rental_reward) * (rented1[morning1] + rented2[morning2])
    rental = CarRental(
        (P1[morning1][..., :, None] * P2[morning2][..., None, :]).reshape(*shape, n_states),
        (earned - amount("move_cost", move_cost) * abs(moved)).reshape(shape),
        valid=((moved <= first) & (-moved <= second)).reshape(shape),
        start=start,
        time_limit=time_limit,
        copy=False,
    )
    rental._capacity = capacity
    return rental


def _means(name: str, values: Any) -> Array:
    means = check.finite(name, check.shaped(name, check.numeric(name, values), (2,)))
    check.require(name, means, means >= 0, "a mean of 0 or more")
    return means.astype(np.float64)


def _day(capacity: int, requests: float, returns: float) -> tuple[Array, Array]:
    """From one site's cars in the morning: those of the evening, and the mean number rented."""
    # Renting is arriving for the empty places, hence the flip.
    left = np.flip(_arrivals(capacity, requests))
    cars = np.arange(capacity + 1)
    return left @ _arrivals(capacity, returns), cars - left @ cars


def _arrivals(capacity: int, mean: float) -> Array:
    """The probability that i becomes j, when a Poisson number is added and the sum is capped."""
    from scipy.special import gammainc, gammaln, xlogy  # scipy.stats takes a second to import

    counts = np.arange(capacity + 1)
    exactly = np.exp(xlogy(counts, mean) - mean - gammaln(counts + 1))
    chances = np.triu(exactly[counts - counts[:, None]])
    chances[:, -1] = np.append(gammainc(counts[:0:-1], mean), 1.0)  # the tails
    return chances
