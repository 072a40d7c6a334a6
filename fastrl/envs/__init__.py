"""Textbook problems, mazes and classic control tasks.

Each problem and maze is an `MDP`: plan on it, learn in it, or turn it into a Gymnasium env.
The three classic control tasks have continuous observations, so each is a `CompiledEnv`.
Examples are numbered as in Sutton and Barto, Reinforcement Learning, second edition.
"""

from ._blackjack import Blackjack, Hand, blackjack
from ._car_rental import CarRental, car_rental
from ._chains import BoyanChain, boyan_chain, gambler, maximization_bias, random_walk
from ._classic import acrobot, cart_pole, mountain_car
from ._grid import Grid
from ._gridworlds import corner_gridworld, jump_gridworld, windy_gridworld
from ._maze import cliff_walking, maze

__all__ = [
    "Blackjack",
    "BoyanChain",
    "CarRental",
    "Grid",
    "Hand",
    "acrobot",
    "blackjack",
    "boyan_chain",
    "car_rental",
    "cart_pole",
    "cliff_walking",
    "corner_gridworld",
    "gambler",
    "jump_gridworld",
    "maximization_bias",
    "maze",
    "mountain_car",
    "random_walk",
    "windy_gridworld",
]
