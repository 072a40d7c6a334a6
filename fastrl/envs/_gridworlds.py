"""The textbook's grids without walls."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._utils import checks as check
from ._building import amount, parts, require_room
from ._grid import FLOOR, GOAL, JUMP, START, Grid, build, landings, state_at

Cell: TypeAlias = tuple[int, int]

_BOOK_JUMPS = {(0, 1): ((4, 1), 10.0), (0, 3): ((2, 3), 5.0)}


def corner_gridworld(
    size: int = 4, *, step_reward: float = -1.0, time_limit: int | None = None
) -> Grid:
    """Example 4.1: start anywhere, and walk to the top left or the bottom right corner."""
    size = check.count("size", size, 2)
    require_room(4 * size**2, size=size)
    cells = np.full((size, size), FLOOR)
    cells[0, 0] = cells[-1, -1] = GOAL
    reward = amount("step_reward", step_reward)
    return build(cells, landings(cells.shape)[..., None], 1.0, reward, time_limit=time_limit)


def jump_gridworld(
    size: int = 5,
    *,
    jumps: Mapping[Cell, tuple[Cell, float]] = _BOOK_JUMPS,
    edge_reward: float = -1.0,
    time_limit: int | None = None,
) -> Grid:
    """Example 3.5, which starts anywhere and never ends.

    `jumps` maps a cell to (target, reward): every action there leads to the target and pays that.
    Elsewhere a move pays `edge_reward` if the edge stops it, and otherwise nothing.
    """
    size = check.count("size", size, 1)
    require_room(4 * size**2, size=size)
    if not isinstance(jumps, Mapping):
        raise TypeError(f"jumps is {jumps!r}; expected a dict from cell to (target, reward)")
    cells = np.full((size, size), FLOOR)
    successor = landings(cells.shape)
    stopped = successor == np.arange(cells.size)[:, None]
    reward = np.where(stopped, amount("edge_reward", edge_reward), 0.0)
    for cell, jump in jumps.items():
        name = f"jumps[{cell}]"
        target, prize = parts(name, jump, "target", "reward")
        source = state_at(f"the cell {cell} in jumps", cell, cells.shape)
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
    """Example 6.5: each step pays −1, and is lifted by the `wind` of the column that it leaves.

    `king_moves` adds the diagonals (exercise 6.9). With probability `gust`, a wind that is not 0
    is one stronger or one weaker, evenly (2/3 in exercise 6.10).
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
    wind = wind.astype(np.float64).clip(-height - 1, height + 1)  # a stronger one does no more
    outcomes = [landings(cells.shape, n_actions, wind + change * (wind != 0)) for change in changes]
    return build(cells, np.stack(outcomes, axis=-1), probability, -1.0, time_limit=time_limit)
