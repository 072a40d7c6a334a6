"""Grids with walls and traps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from os import PathLike

import numpy as np

from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ._building import amount, require_room
from ._drawing import Drawing
from ._grid import FLOOR, GOAL, START, TRAP, WALL, Grid, build, next_states


def maze(
    drawing: str | Iterable[str] | PathLike[str],
    *,
    step_reward: float = 0.0,
    goal_reward: float = 1.0,
    trap_reward: float = -1.0,
    slip: float = 0.0,
    traps_restart: bool = False,
    legend: Mapping[str, str] | None = None,
    time_limit: int | None = None,
) -> Grid:
    """Build a maze from a drawing: `.` is floor, `#` a wall, `S` a start, `G` a goal, `X` a trap.

    Parameters
    ----------
    drawing : str, iterable of str or path-like
        Text, a list of its lines, or the `Path` of a UTF-8 file. Blank lines and the space around
        a row are ignored. Several starts are equally likely.
    step_reward : float, default 0.0
        The reward for a move that enters neither a goal nor a trap. A wall or the edge stops it.
    goal_reward : float, default 1.0
        The reward for entering a goal, which ends the episode.
    trap_reward : float, default -1.0
        The reward for entering a trap, which also ends it.
    slip : float, default 0.0
        The probability that a move goes to its left or its right instead, each equally likely.
    traps_restart : bool, default False
        If True, a trap leads back to the start and the episode goes on. There must be one start.
    legend : dict, optional
        Further characters and the symbols they stand for, such as `{"F": ".", "H": "X"}`.
    time_limit : int, optional
        The number of steps after which a simulated episode is truncated. Planning ignores it.

    Returns
    -------
    Grid
        The model.

    Raises
    ------
    ValueError
        For an unknown character, a row of another width, or a goal or start that is cut off. The
        message gives the line and the column.

    Examples
    --------
    >>> maze = fastrl.envs.maze(["S.X.G", ".###.", "....."])
    >>> print(maze.draw(fastrl.solve(maze, gamma=0.9).policy))
    ↓←X→G
    ↓###↑
    →→→→↑
    """
    read, slip = Drawing(drawing, legend), check.fraction("slip", slip)
    size = "{}×{}".format(*read.cells.shape)
    require_room(4 * read.cells.size * (3 if slip else 1), drawing=size)
    restart = check.switch("traps_restart", traps_restart)
    starts = read.cells == START
    if restart and starts.sum() > 1:
        starts.flat[starts.argmax()] = False
        raise ValueError(
            f"drawing has a second start at {read.place(starts)}; traps_restart needs just one"
        )
    rewards = (
        amount("step_reward", step_reward),
        amount("goal_reward", goal_reward),
        amount("trap_reward", trap_reward),
    )
    return _build_maze(read.cells, ~_reachable(read), rewards, slip, restart, time_limit)


def cliff_walking(
    height: int = 4,
    width: int = 12,
    *,
    cliff_reward: float = -100.0,
    slip: float = 0.0,
    time_limit: int | None = None,
) -> Grid:
    """Cliff walking (Sutton and Barto, example 6.6), in which a step pays −1.

    The start is at the bottom left, the goal at the bottom right, and the cliff between them.

    Parameters
    ----------
    height : int, default 4
        The number of rows.
    width : int, default 12
        The number of columns.
    cliff_reward : float, default -100.0
        The reward for a step into the cliff, which leads back to the start.
    slip : float, default 0.0
        The probability that a move goes to its left or its right instead, each equally likely.
    time_limit : int, optional
        The number of steps after which a simulated episode is truncated. Planning ignores it.

    Returns
    -------
    Grid
        The model.

    Examples
    --------
    >>> cliff = fastrl.envs.cliff_walking()
    >>> round(fastrl.solve(cliff, gamma=1).v @ cliff.start)
    -13
    """
    height, width = check.count("height", height, 2), check.count("width", width, 2)
    slip = check.fraction("slip", slip)
    require_room(4 * height * width * (3 if slip else 1), height=height, width=width)
    cells = np.full((height, width), FLOOR)
    cells[-1] = TRAP
    cells[-1, [0, -1]] = START, GOAL
    rewards = -1.0, -1.0, amount("cliff_reward", cliff_reward)
    return _build_maze(cells, cells == TRAP, rewards, slip, True, time_limit)


def _reachable(drawing: Drawing) -> Array:
    """The cells that a start leads to. Others must be terminal, to have finite values at γ = 1."""
    from scipy.ndimage import label

    cells = drawing.cells
    regions, _ = label((cells != WALL) & (cells != TRAP))
    starts, goals = cells == START, cells == GOAL
    reachable = np.isin(regions, regions[starts])
    if (lost := goals & ~reachable).any():
        raise ValueError(f"drawing has a goal at {drawing.place(lost)} that no start leads to")
    if (lost := starts & ~np.isin(regions, regions[goals])).any():
        raise ValueError(f"drawing has a start at {drawing.place(lost)} that leads to no goal")
    return reachable


def _build_maze(
    cells: Array,
    closed: Array,
    rewards: tuple[float, float, float],
    slip: float,
    restart: bool,
    time_limit: int | None,
) -> Grid:
    """`rewards` are for a step, a goal and a trap. The agent never acts in a `closed` cell."""
    flat, (step, goal, trap) = cells.ravel(), rewards
    traps, ahead = flat == TRAP, next_states(cells.shape)
    ahead = np.where((flat == WALL)[ahead], np.arange(flat.size, dtype=ahead.dtype)[:, None], ahead)
    reward = np.select([flat == GOAL, traps], [goal, trap], step)[ahead]
    if restart:
        ahead[traps[ahead]] = np.argmax(flat == START)
    turns, probability = ([0, -1, 1], [1 - slip, slip / 2, slip / 2]) if slip else ([0], [1.0])
    taken = np.add.outer(range(4), turns) % 4
    successor, reward = ahead.take(taken, axis=1), reward.take(taken, axis=1)
    return build(cells, successor, probability, reward, time_limit=time_limit, closed=closed)
