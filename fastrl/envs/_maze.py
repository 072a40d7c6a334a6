"""Grids with walls and traps."""

from collections.abc import Iterable, Mapping
from os import PathLike

import numpy as np

from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ._building import amount, require_room
from ._drawing import Drawing
from ._grid import FLOOR, GOAL, START, TRAP, WALL, Grid, build, landings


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
    """A treasure maze from a drawing: `.` floor, `#` wall, `S` start, `G` goal and `X` trap.

    Args:
        drawing: Text, a list of its lines, or the `Path` of a UTF-8 file. Blank lines and the
            space around a row do not count. Episodes begin at any of its starts, evenly.
        step_reward: Paid for every move that enters neither a goal nor a trap.
        goal_reward: Paid for entering a goal, which ends the episode.
        trap_reward: Paid for entering a trap, which ends it too.
        slip: The probability that a move goes to its left or its right instead, evenly.
        traps_restart: A trap leads back to the one start, and the episode goes on.
        legend: Further characters and what they stand for, such as `{" ": ".", "H": "X"}`.
        time_limit: Truncates simulated episodes.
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
    return _walk(read.cells, ~_reachable(read), rewards, slip, restart, time_limit)


def cliff_walking(
    height: int = 4,
    width: int = 12,
    *,
    cliff_reward: float = -100.0,
    slip: float = 0.0,
    time_limit: int | None = None,
) -> Grid:
    """Example 6.6: cross the bottom row's cliff from left to right, at −1 a step.

    A step into the cliff pays `cliff_reward` and leads back to the start. `slip` is as in `maze`.
    """
    height, width = check.count("height", height, 2), check.count("width", width, 2)
    slip = check.fraction("slip", slip)
    require_room(4 * height * width * (3 if slip else 1), height=height, width=width)
    cells = np.full((height, width), FLOOR)
    cells[-1] = TRAP
    cells[-1, [0, -1]] = START, GOAL
    rewards = -1.0, -1.0, amount("cliff_reward", cliff_reward)
    return _walk(cells, cells == TRAP, rewards, slip, True, time_limit)


def _reachable(drawing: Drawing) -> Array:
    """The cells that connect to a start. A sealed room would have no finite value at γ = 1."""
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


def _walk(
    cells: Array,
    closed: Array,
    rewards: tuple[float, float, float],
    slip: float,
    restart: bool,
    time_limit: int | None,
) -> Grid:
    """`rewards` are for a step, a goal and a trap. Nobody ever stands on a `closed` cell."""
    flat, (step, goal, trap) = cells.ravel(), rewards
    traps, ahead = flat == TRAP, landings(cells.shape)
    ahead = np.where((flat == WALL)[ahead], np.arange(flat.size, dtype=ahead.dtype)[:, None], ahead)
    reward = np.select([flat == GOAL, traps], [goal, trap], step)[ahead]
    if restart:
        ahead[traps[ahead]] = np.argmax(flat == START)
    turns, probability = ([0, -1, 1], [1 - slip, slip / 2, slip / 2]) if slip else ([0], [1.0])
    taken = np.add.outer(range(4), turns) % 4
    successor, reward = ahead.take(taken, axis=1), reward.take(taken, axis=1)
    return build(cells, successor, probability, reward, time_limit=time_limit, closed=closed)
