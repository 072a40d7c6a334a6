"""The textbook's grids without walls."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._utils import checks as check
from .._utils.messages import brief
from ._building import amount, parts, require_room
from ._grid import FLOOR, GOAL, JUMP, START, Grid, build, next_states, state_at

Cell: TypeAlias = tuple[int, int]

_BOOK_JUMPS = {(0, 1): ((4, 1), 10.0), (0, 3): ((2, 3), 5.0)}


def corner_gridworld(
    size: int = 4, *, step_reward: float = -1.0, time_limit: int | None = None
) -> Grid:
    """The gridworld with a goal in two corners (Sutton and Barto, example 4.1).

    Episodes start in any other cell, and end at the top left or the bottom right.

    Parameters
    ----------
    size : int, default 4
        The height and the width.
    step_reward : float, default -1.0
        The reward of every step.
    time_limit : int, optional
        The number of steps after which a simulated episode is truncated. Planning ignores it.

    Returns
    -------
    Grid
        The model.

    Examples
    --------
    >>> grid = fastrl.envs.corner_gridworld()
    >>> random_policy = np.full((16, 4), 0.25)
    >>> fastrl.evaluate_policy(grid, random_policy, gamma=1).v[:4].round()
    array([  0., -14., -20., -22.])
    """
    size = check.count("size", size, 2)
    require_room(4 * size**2, size=size)
    cells = np.full((size, size), FLOOR)
    cells[0, 0] = cells[-1, -1] = GOAL
    reward = amount("step_reward", step_reward)
    return build(cells, next_states(cells.shape)[..., None], 1.0, reward, time_limit=time_limit)


def jump_gridworld(
    size: int = 5,
    *,
    jumps: Mapping[Cell, tuple[Cell, float]] = _BOOK_JUMPS,
    edge_reward: float = -1.0,
    time_limit: int | None = None,
) -> Grid:
    """The gridworld with jumps (Sutton and Barto, example 3.5), which never ends.

    Parameters
    ----------
    size : int, default 5
        The height and the width.
    jumps : dict, optional
        Maps a cell (row, column) to (target cell, reward). Every action there leads to the target
        and pays the reward. The default is the book's two jumps, which pay 10 and 5.
    edge_reward : float, default -1.0
        The reward for a move that the edge stops. Other moves pay nothing.
    time_limit : int, optional
        The number of steps after which a simulated episode is truncated. Planning ignores it.

    Returns
    -------
    Grid
        The model.

    Examples
    --------
    >>> fastrl.solve(fastrl.envs.jump_gridworld(), gamma=0.9).v[:5].round(1)
    array([22. , 24.4, 22. , 19.4, 17.5])
    """
    size = check.count("size", size, 1)
    require_room(4 * size**2, size=size)
    if not isinstance(jumps, Mapping):
        raise TypeError(f"jumps is {brief(jumps)}; expected a dict from cell to (target, reward)")
    cells = np.full((size, size), FLOOR)
    successor = next_states(cells.shape)
    stopped = successor == np.arange(cells.size)[:, None]
    reward = np.where(stopped, amount("edge_reward", edge_reward), 0.0)
    for cell, jump in jumps.items():
        name = f"jumps[{brief(cell)}]"
        target, prize = parts(name, jump, "target", "reward")
        source = state_at(f"the cell {brief(cell)} in jumps", cell, cells.shape)
        successor[source] = state_at(f"the target of {name}", target, cells.shape)
        reward[source], cells.flat[source] = amount(f"the reward of {name}", prize), JUMP
    return build(cells, successor[..., None], 1.0, reward[..., None], time_limit=time_limit)


def windy_gridworld(
    wind: ArrayLike = (0, 0, 0, 1, 1, 1, 2, 2, 1, 0),
    *,
    height: int = 7,
    start: Cell = (3, 0),
    goal: Cell = (3, 7),
    king_moves: bool = False,
    gust: float = 0.0,
    time_limit: int | None = None,
) -> Grid:
    """The windy gridworld (Sutton and Barto, example 6.5), in which every step pays −1.

    Parameters
    ----------
    wind : array_like of int, optional
        For each column, the number of rows by which a move that leaves it is pushed upwards. Its
        length is the grid's width. The default is the book's.
    height : int, default 7
        The number of rows.
    start : (row, column), default (3, 0)
        The cell where episodes start.
    goal : (row, column), default (3, 7)
        The cell where they end.
    king_moves : bool, default False
        Whether to add the four diagonal moves (exercise 6.9).
    gust : float, default 0.0
        The probability that a wind other than 0 is one row stronger or weaker, each equally
        likely. Exercise 6.10 has 2/3.
    time_limit : int, optional
        The number of steps after which a simulated episode is truncated. Planning ignores it.

    Returns
    -------
    Grid
        The model.

    Examples
    --------
    >>> windy = fastrl.envs.windy_gridworld()
    >>> round(fastrl.solve(windy, gamma=1).v @ windy.start)
    -15
    """
    height, gust = check.count("height", height, 1), check.fraction("gust", gust)
    wind = check.finite("wind", check.column("wind", wind))
    check.require("wind", wind, wind % 1 == 0, "a whole number of cells")
    if not len(wind):
        raise ValueError("wind is empty; expected one strength per column")
    n_actions = 8 if check.switch("king_moves", king_moves) else 4
    changes, probability = ([0, -1, 1], [1 - gust, gust / 2, gust / 2]) if gust else ([0], [1.0])
    require_room(height * len(wind) * n_actions * len(changes), height=height)
    cells = np.full((height, len(wind)), FLOOR)
    first, last = state_at("start", start, cells.shape), state_at("goal", goal, cells.shape)
    if first == last:
        raise ValueError(f"start and goal are both {start}; expected two different cells")
    cells.flat[first], cells.flat[last] = START, GOAL
    wind = wind.astype(np.float64).clip(-height - 1, height + 1)  # More has no further effect.
    outcomes = [
        next_states(cells.shape, n_actions, wind + change * (wind != 0)) for change in changes
    ]
    return build(cells, np.stack(outcomes, axis=-1), probability, -1.0, time_limit=time_limit)
