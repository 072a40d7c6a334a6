"""Models whose states are the cells of a rectangle."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks as check
from .._mdp import MDP
from ..kernels.jit import Array
from ._building import index, parts, tabulate

FLOOR, WALL, START, GOAL, TRAP, JUMP, AGENT = ".#SGXJ@"
_ARROWS = "↑→↓←↗↘↙↖"
_MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1), (-1, 1), (1, 1), (1, -1), (-1, -1)], np.int32)


class Grid(MDP):
    """Every cell is a state, numbered row by row from the top left, so `v.reshape(grid.shape)`
    is a map. Cells on which one cannot stand, such as walls, are terminal.

    The actions are up, right, down and left, then any diagonals, clockwise from up and right.
    """

    _cells: Array

    @property
    def shape(self) -> tuple[int, int]:
        """The height and the width."""
        return self._cells.shape[0], self._cells.shape[1]

    def state(self, row: int, column: int) -> int:
        height, width = self.shape
        return index("row", row, height) * width + index("column", column, width)

    def cell(self, state: int) -> tuple[int, int]:
        """The row and the column of a state."""
        return divmod(index("state", state, self.n_states), self.shape[1])

    def draw(self, policy: Any = None, *, agent: int | None = None) -> str:
        """The grid as text, with arrows for a policy's likeliest moves and @ at state `agent`."""
        cells = self._cells.flatten()
        if policy is not None:
            policy = check.policy(policy, self.valid.shape, None, self.terminal)
            arrows = np.array(list(_ARROWS))[policy if policy.ndim == 1 else policy.argmax(axis=1)]
            cells = np.where(self.terminal | (cells == JUMP), cells, arrows)
        if agent is not None:
            cells[index("agent", agent, self.n_states)] = AGENT
        return "\n".join(cells.view(f"U{self.shape[1]}").tolist())


def state_at(name: str, cell: Any, shape: tuple[int, ...]) -> int:
    """The state of a cell that the caller gave as (row, column)."""
    row, column = parts(name, cell, "row", "column")
    row = index(f"the row of {name}", row, shape[0])
    return row * shape[1] + index(f"the column of {name}", column, shape[1])


def landings(shape: tuple[int, ...], n_actions: int = 4, lift: Any = 0) -> Array:
    """(S, A): where each move leads, if the edge stops it and each column adds its `lift`."""
    height, width = shape
    down, right = _MOVES[:n_actions].T
    rows = np.arange(height, dtype=np.int32)[:, None, None] + down
    rows = rows - np.asarray(lift, np.int32).reshape(-1, 1)
    columns = np.arange(width, dtype=np.int32)[:, None] + right
    return (rows.clip(0, height - 1) * width + columns.clip(0, width - 1)).reshape(-1, n_actions)


def build(
    cells: Array,
    successor: Array,
    probability: ArrayLike,
    reward: ArrayLike,
    *,
    time_limit: int | None,
    closed: ArrayLike = False,
) -> Grid:
    """A grid that starts at any START, or else anywhere. Goals and `closed` cells are terminal."""
    starts = (cells == START).ravel()
    grid = tabulate(
        Grid,
        successor,
        probability,
        reward,
        terminal=((cells == GOAL) | np.asarray(closed)).ravel(),
        start=starts / starts.sum() if starts.any() else None,
        time_limit=time_limit,
    )
    grid._cells = cells
    return grid
