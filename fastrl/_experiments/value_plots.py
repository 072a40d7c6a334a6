"""Values over two dimensions: on a grid of cells, and as a surface."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .._planning.solution import Solution
from .._utils import checks as check
from .._utils.messages import brief
from .._utils.policy import read_policy
from ..envs._grid import ARROWS, FLOOR, JUMP, MOVES, WALL, Grid
from ..kernels.compiler.jit import Array
from .line_plots import MOST_POINTS, axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .._core.agent import Agent

_MOST_NUMBERED = 16  # With more cells along a side, numbers would not fit.
_MOST_CELLS = 2**26
_MOST_ARROWS = 48  # This is the limit along each side.
_QUIVER = {"units": "xy", "angles": "xy", "scale_units": "xy", "scale": 1}  # Sizes are in cells.
_QUIVER |= {"headwidth": 4, "headlength": 3.5, "headaxislength": 3}


def plot_grid(
    grid: Grid | tuple[int, int],
    values: ArrayLike | Solution | Agent | None = None,
    policy: ArrayLike | Callable[[int], ArrayLike] | None = None,
    *,
    ax: Axes | None = None,
    moves: str = "↑→↓←↗↘↙↖",
    **style: Any,
) -> Axes:
    """Colour a grid's cells by their values, with arrows for a policy's most probable moves.

    Parameters
    ----------
    grid : Grid or (height, width)
        A grid of `fastrl.envs`, or the shape of any states that are numbered row by row.
    values : array_like of shape (S,) or (S, A), Solution or agent, optional
        The values. If there is no `policy`, a solution's policy or the greatest action values
        give the arrows.
    policy : array_like or callable, optional
        Actions (S,), probabilities (S, A), or a function from a state to either.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.
    moves : str, default "↑→↓←↗↘↙↖"
        The arrow of each action, or "." for none. FrozenLake's are "←↓→↑".
    **style : dict
        Passed to `Axes.imshow`, such as `cmap` or `vmin`.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> cliff = fastrl.envs.cliff_walking()
    >>> ax = fastrl.plot_grid(cliff, fastrl.solve(cliff, gamma=1))
    >>> ax.figure.savefig("cliff.png")
    """
    cells = grid._cells if isinstance(grid, Grid) else np.full(_shape(grid), FLOOR)
    terminal = grid.terminal if isinstance(grid, Grid) else np.zeros(cells.size, bool)
    if not (isinstance(moves, str) and moves and set(moves) <= {*ARROWS, "."}):
        raise ValueError(f"moves is {brief(moves)}; expected one of {ARROWS} or '.' per action")
    moves = moves[: grid.n_actions] if isinstance(grid, Grid) else moves
    v, preferences = _values(values, cells.size)
    policy = values.policy if policy is None and isinstance(values, Solution) else policy
    if policy is not None:
        preferences = _action_probabilities(policy, terminal, len(moves))
    if preferences.shape[1] > len(moves):
        raise ValueError(f"moves has {len(moves)} arrows; expected {preferences.shape[1]}")
    v = np.where(terminal | ~np.isfinite(v), np.nan, v).reshape(cells.shape)

    ax, side = axes(ax), max(cells.shape)
    backdrop = np.select([cells == WALL, terminal.reshape(cells.shape)], [0.25, 0.85], 1.0)
    ax.imshow(backdrop, cmap="gray", vmin=0, vmax=1)
    image = ax.imshow(v, **{"cmap": "viridis"} | style)
    if not np.isnan(v).all():
        ax.figure.colorbar(image, cax=ax.inset_axes((1.02, 0, 0.03, 1)), label="value")
    numbered = side <= _MOST_NUMBERED

    def text_colours(rows: Array, columns: Array) -> Array:
        rgba = image.to_rgba(v[rows, columns])
        dark = (rgba[:, :3] @ [0.3, 0.6, 0.1] < 0.5) & ~np.isnan(v[rows, columns])
        return np.where(dark, "white", "black")

    def write(marked: Array, texts: Any, shift: tuple[float, float], **font: Any) -> None:
        places = marked.nonzero()
        for row, column, text, colour in zip(*places, texts, text_colours(*places), strict=True):
            place = column + shift[1], row + shift[0]
            ax.text(*place, text, color=colour, ha="center", va="center", **font)

    stride = -(-side // _MOST_ARROWS)
    rows, columns = np.mgrid[: cells.shape[0] : stride, : cells.shape[1] : stride].reshape(2, -1)
    states = rows * cells.shape[1] + columns
    steps = np.array([MOVES[ARROWS.find(move)] * (move != ".") for move in moves])
    chosen = _most_probable(preferences[states]) & steps[: preferences.shape[1]].any(axis=1)
    k, actions = (chosen & ~(terminal | (cells == JUMP).ravel())[states, None]).nonzero()
    shown = numbered & ~np.isnan(v)
    if len(k):  # A single arrow is centred on its cell. Tied arrows start at the centre.
        length, lone = (0.42 if shown.any() else 0.62) * stride, chosen.sum(axis=1)[k] == 1
        down, right = length * steps[actions].T / np.hypot(*steps[actions].T) * (0.7 + 0.3 * lone)
        tails = columns[k] - lone * right / 2, rows[k] - lone * down / 2 - 0.15 * shown.any()
        colours = text_colours(rows[k], columns[k])
        ax.quiver(*tails, right, down, color=colours, width=length / 12, **_QUIVER)
    font = min(8.5, 90 / side)
    write(shown, map(_short, v[shown]), (0.3 * bool(len(k)), 0), size=font)
    if side <= _MOST_ARROWS:
        marked = (cells != FLOOR) & (cells != WALL)
        ends = marked & terminal.reshape(cells.shape)
        write(ends, cells[ends], (0, 0), size=1.6 * font, weight="bold")
        write(marked & ~ends, cells[marked & ~ends], (-0.32, -0.34), size=font, weight="bold")
    ax.set(xticks=[], yticks=[], xlim=image.get_extent()[:2], ylim=image.get_extent()[2:])
    return ax


def plot_surface(
    values: Agent | Callable[[Array], ArrayLike],
    low: ArrayLike,
    high: ArrayLike,
    *,
    ax: Axes | None = None,
    points: int | tuple[int, int] = 50,
    **style: Any,
) -> Axes:
    """Draw values over a rectangle of two-dimensional observations.

    Parameters
    ----------
    values : agent or callable
        An agent, or a function from (n, 2) observations to (n,) values or (n, A) action values, of
        which the greatest is drawn. It is called once.
    low, high : array_like of shape (2,)
        The corners of the rectangle.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. 3D axes get a surface, and flat ones a colour map. By default a new
        figure with 3D axes is made.
    points : int or (int, int), default 50
        The number of points along each side.
    **style : dict
        Passed to `Axes3D.plot_surface` or `Axes.pcolormesh`.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> ax = fastrl.plot_surface(lambda x: x[:, 0] * x[:, 1], [-1, -1], [1, 1], points=10)
    >>> ax.get_zlabel()
    'value'
    """
    function = values if callable(values) else getattr(values, "values", None)
    if not callable(function):
        raise TypeError(f"values is {brief(values)}; expected an agent or a function")
    corners = [
        check.finite(name, check.shaped(name, check.floats(name, corner), (2,)))
        for name, corner in (("low", low), ("high", high))
    ]
    check.require("high", corners[1], corners[1] > corners[0], "more than low")
    given = check.shaped("points", check.numeric("points", points), (), (2,))
    most = math.isqrt(MOST_POINTS)
    counts = [check.count("points", n, 2, most) for n in np.broadcast_to(given, 2)]
    x, y = np.meshgrid(*map(np.linspace, *corners, counts))
    z = check.floats("values", function(np.stack([x.ravel(), y.ravel()], axis=1)))
    z = _values(z, x.size)[0].reshape(x.shape)

    ax, style = axes(ax, projection="3d"), {"cmap": "viridis"} | style
    if ax.name == "3d":
        ax.plot_surface(x, y, z, **{"rcount": 100, "ccount": 100, "antialiased": False} | style)
        ax.locator_params(nbins=5)
        ax.set_zlabel("value")
        ax.set_box_aspect(None, zoom=0.88)  # This leaves room for the labels.
    else:
        ax.figure.colorbar(ax.pcolormesh(x, y, z, **style), ax=ax, label="value")
    ax.set_xlabel(ax.get_xlabel() or "observation[0]")
    ax.set_ylabel(ax.get_ylabel() or "observation[1]")
    return ax


def _shape(grid: Any) -> tuple[int, int]:
    if not (isinstance(grid, list | tuple) and len(grid) == 2):
        raise TypeError(
            f"grid is {brief(grid)}; expected a grid of fastrl.envs, or (height, width)"
        )
    height, width = (check.count(f"grid[{i}]", n, least=1) for i, n in enumerate(grid))
    check.count("the number of cells in grid", height * width, most=_MOST_CELLS)
    return height, width


def _values(source: Any, n_states: int) -> tuple[Array, Array]:
    """(S,) state values, and the (S, A) action values that gave them, or else (S, 0)."""
    if source is None:
        return np.full(n_states, np.nan), np.zeros((n_states, 0))
    held = next((getattr(source, name) for name in ("v", "q") if hasattr(source, name)), source)
    table = check.floats("values", held)
    if table.ndim not in (1, 2) or len(table) != n_states or not table.size:
        raise ValueError(
            f"values has shape {table.shape}; expected ({n_states},) or ({n_states}, A)"
        )
    return (table, np.zeros((n_states, 0))) if table.ndim == 1 else (table.max(axis=1), table)


def _action_probabilities(policy: Any, terminal: Array, n_moves: int) -> Array:
    state = int(terminal.argmin())
    sample = [policy(state)] if callable(policy) else check.numeric("policy", policy)
    n_actions = (*np.shape(sample)[1:], n_moves)[0]
    table = read_policy(policy, (len(terminal), n_actions), None, terminal)
    return table if table.ndim == 2 else table[:, None] == np.arange(n_actions)


def _most_probable(preferences: Array) -> Array:
    """Flags for each row's greatest entries, ties to within rounding included."""
    table = preferences.astype(np.float64)
    best = table.max(axis=1, keepdims=True, initial=-np.inf)
    return np.isclose(table, best, rtol=1e-9, atol=0) & (table > -np.inf)


def _short(value: float) -> str:
    text = f"{value:.0f}" if 100 <= abs(value) < 1e5 else f"{value:.{2 + (abs(value) >= 10)}g}"
    return text.replace("-", "−")
