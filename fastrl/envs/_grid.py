"""Models whose states are the cells of a rectangle."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._io.fields import Fields
from .._mdp.mdp import MDP
from .._utils import checks as check
from .._utils.policy import read_policy
from ..kernels.compiler.jit import Array
from ._building import parts, tabulate

FLOOR, WALL, START, GOAL, TRAP, JUMP, AGENT = ".#SGXJ@"
ARROWS = "↑→↓←↗↘↙↖"
MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1), (-1, 1), (1, 1), (1, -1), (-1, -1)], np.int32)


class Grid(MDP):
    """A model whose states are the cells of a rectangle.

    Cells are numbered row by row from the top left, so `v.reshape(grid.shape)` is a map. Cells on
    which the agent cannot stand, such as walls, are terminal. The actions are up, right, down and
    left, and then any diagonals, clockwise from up and right.

    Parameters
    ----------
    P, R, terminal, start, valid, time_limit, copy, normalize : as for `MDP`
        The constructor is inherited. Use `maze`, `cliff_walking` or a gridworld function instead.

    Examples
    --------
    >>> cliff = fastrl.envs.cliff_walking()
    >>> cliff.shape, cliff.state(3, 0), cliff.cell(47)
    ((4, 12), 36, (3, 11))
    """

    _cells: Array

    @property
    def shape(self) -> tuple[int, int]:
        """The height and the width."""
        return self._cells.shape[0], self._cells.shape[1]

    def state(self, row: int, column: int) -> int:
        """Return the state of a cell.

        Parameters
        ----------
        row, column : int
            The cell. (0, 0) is at the top left.

        Returns
        -------
        int
            The number of the state.
        """
        height, width = self.shape
        return check.index("row", row, height) * width + check.index("column", column, width)

    def cell(self, state: int) -> tuple[int, int]:
        """Return the cell of a state.

        Parameters
        ----------
        state : int
            The number of the state.

        Returns
        -------
        tuple of int
            The row and the column. (0, 0) is at the top left.
        """
        return divmod(check.index("state", state, self.n_states), self.shape[1])

    def draw(
        self,
        policy: ArrayLike | Callable[[int], ArrayLike] | None = None,
        *,
        agent: int | None = None,
    ) -> str:
        """Draw the grid as text.

        Parameters
        ----------
        policy : array_like or callable, optional
            Actions (S,), probabilities (S, A), or a function from a state to either. Each cell
            then shows an arrow for its most probable action.
        agent : int, optional
            A state to mark with `@`.

        Returns
        -------
        str
            A line per row, with `.` for floor, `#` wall, `S` start, `G` goal, `X` trap and
            `J` jump.

        Examples
        --------
        >>> print(fastrl.envs.cliff_walking(2, 5).draw(agent=1))
        .@...
        SXXXG
        """
        cells = self._cells.flatten()
        if policy is not None:
            table = read_policy(policy, self.valid.shape, None, self.terminal)
            arrows = np.array(list(ARROWS))[table if table.ndim == 1 else table.argmax(axis=1)]
            cells = np.where(self.terminal | (cells == JUMP), cells, arrows)
        if agent is not None:
            cells[check.index("agent", agent, self.n_states)] = AGENT
        return "\n".join(cells.view(f"U{self.shape[1]}").tolist())

    def _render(self, state: int) -> str:
        return self.draw(agent=state)

    def _summary(self) -> list[str]:
        return ["{}×{}".format(*self.shape), *super()._summary()]

    def _state_dict(self) -> dict[str, Any]:
        return super()._state_dict() | {"cells": self._cells.view(np.uint32).astype(np.uint8)}

    @classmethod
    def _from_fields(cls, fields: Fields) -> Self:
        grid, codes = super()._from_fields(fields), fields.array("cells", np.uint8, (None, None))
        if codes.size != grid.n_states or grid.n_actions > len(MOVES):
            raise ValueError(f"cells has shape {codes.shape}, and the model {grid.valid.shape}")
        known = np.isin(codes, list((FLOOR + WALL + START + GOAL + TRAP + JUMP).encode()))
        check.require("cells", codes, known, "the code of a cell's symbol")
        grid._cells = codes.astype(np.uint32).view("U1")
        return grid


def state_at(name: str, cell: Any, shape: tuple[int, ...]) -> int:
    """The state of a cell that the caller gave as (row, column)."""
    row, column = parts(name, cell, "row", "column")
    row = check.index(f"the row of {name}", row, shape[0])
    return row * shape[1] + check.index(f"the column of {name}", column, shape[1])


def next_states(shape: tuple[int, ...], n_actions: int = 4, lift: Any = 0) -> Array:
    """The (S, A) next states. The edge stops a move, and each column adds `lift` rows upwards."""
    height, width = shape
    down, right = MOVES[:n_actions].T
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
    """Build a grid whose goals and `closed` cells are terminal.

    Episodes start in any START cell, or if there is none in any non-terminal cell.
    """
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
