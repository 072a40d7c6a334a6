"""Plot learning curves, parameter studies and a solver's convergence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._core.history import History
from .._planning.solution import Solution
from .._utils import checks as check
from .._utils.extras import require_extra
from .._utils.messages import brief
from ..kernels.compiler.jit import Array
from . import averages
from .settings import as_list, identity, is_number, label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Runs: TypeAlias = History | Sequence[History] | ArrayLike

MOST_POINTS = 2**22
_MOST_MARKERS = 40
_MOST_IN_A_LEGEND = 24


def plot_curves(
    runs: Runs | Mapping[Any, Runs],
    *,
    ax: Axes | None = None,
    by: str = "episodes",
    points: int = 200,
    **style: Any,
) -> Axes:
    """Draw the mean return of some runs, with its 95% confidence band if there are several.

    If no run ended an episode, it draws their reward per step against steps.

    Parameters
    ----------
    runs : History, array_like, or a list or dict of these
        One run is a `History` or an array with a value per episode. Several are a list of those,
        or a (runs, episodes) array. A dict draws a line per key. Runs may differ in length.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.
    by : {"episodes", "steps"}, default "episodes"
        What the horizontal axis counts. "steps" needs histories, and its line begins once every
        run has ended an episode.
    points : int, default 200
        The axis is cut into at most this many bins, and each run is averaged within each bin.
    **style : dict
        Passed to `Axes.plot`, except that `band=False` hides the confidence intervals.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> cliff = fastrl.envs.cliff_walking()
    >>> runs = [fastrl.Sarsa(cliff, seed=seed).learn(episodes=100) for seed in range(5)]
    >>> ax = fastrl.plot_curves({"SARSA": runs})
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('episodes', 'return')
    """
    by = check.choice("by", by, list(averages.BY))
    points = check.count("points", points, 1, MOST_POINTS)
    named = [(name, _runs(x, by)) for name, x in _named(runs)]
    every = [run for _, group in named for run in group]
    continuing = not any(every) and any(len(run.spans) for run in every)
    lines = [
        (name, *(_reward_curves(group, points) if continuing else _curves(group, by, points)))
        for name, group in named
    ]
    ax = axes(ax)
    for name, x, curves in lines:
        _draw_band(ax, x, curves, {"label": name} | style)
    return labelled(ax, "steps", "reward per step") if continuing else labelled(ax, by, "return")


def plot_study(
    values: Sequence[Any] | ArrayLike,
    scores: ArrayLike | Mapping[Any, ArrayLike],
    *,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw mean scores against a parameter's values, with their 95% confidence intervals.

    Parameters
    ----------
    values : sequence of length n
        The parameter's values. Numbers that grow geometrically get a log scale.
    scores : array_like of shape (n,) or (n, runs), or a dict of these
        The scores for each value. NaN is a failed run. A dict draws a line per key.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.
    **style : dict
        Passed to `Axes.plot`, except that `band=False` hides the confidence intervals.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> ax = fastrl.plot_study([0.01, 0.1, 1.0], [[1, 2], [5, 6], [3, 2]])
    >>> ax.get_xscale()
    'log'
    """
    tried, studies = as_list("values", values), []
    for name, given in _named(scores):
        table = check.floats("scores", given)
        if table.ndim not in (1, 2) or len(table) != len(tried) or not table.size:
            raise ValueError(
                f"scores has shape {table.shape}; expected a row for each of {len(tried)} values"
            )
        studies.append((name, tried, table.reshape(len(tried), -1)))
    return draw_studies(ax, studies, "", "score", style)


def plot_convergence(
    solutions: Solution | Mapping[Any, Solution], *, ax: Axes | None = None, **style: Any
) -> Axes:
    """Draw a solver's `errors` by iteration, on a log scale.

    Parameters
    ----------
    solutions : Solution, or a dict of them
        What a solver returned. A dict draws a line per key.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.
    **style : dict
        Passed to `Axes.plot`.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> solution = fastrl.value_iteration(fastrl.envs.jump_gridworld(), gamma=0.9)
    >>> fastrl.plot_convergence(solution).get_xlabel()
    'iterations'
    """
    named = _named(solutions)
    for _, solution in named:
        if not isinstance(solution, Solution):
            raise TypeError(f"solutions holds {brief(solution)}; expected a Solution")
    ax = axes(ax)
    for name, solution in named:
        errors = solution.errors
        shown = np.union1d(averages.bin_ends(len(errors), 2000), np.arange(len(errors))[1:200])
        shown = shown[(errors[shown - 1] > 0) & (errors[shown - 1] < np.inf)]
        ax.plot(shown, errors[shown - 1], **{"label": name} | _markers(len(shown)) | style)
    ax.set_yscale("log")
    ax.xaxis.get_major_locator().set_params(integer=True)
    return labelled(ax, "iterations", "error")


def axes(ax: Axes | None, projection: str | None = None) -> Any:
    if ax is None:
        pyplot = require_extra("matplotlib.pyplot", "plotting", extra="plot")
        return pyplot.figure(layout="constrained").add_subplot(projection=projection)
    if not hasattr(ax, "fill_between"):
        raise TypeError(f"ax is {brief(ax)}; expected one matplotlib Axes")
    return ax


def labelled(ax: Axes, x: str, y: str) -> Axes:
    """Label the axes that have no label yet, and add a legend for the labelled lines."""
    from matplotlib.ticker import EngFormatter

    if ax.get_xscale() == "linear" and ax.dataLim.xmax >= 10_000:  # Write 150000 as 150k.
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.set_xlabel(ax.get_xlabel() or x)
    ax.set_ylabel(ax.get_ylabel() or y.replace("_", " "))
    if 0 < (n := len(ax.get_legend_handles_labels()[1])) <= _MOST_IN_A_LEGEND:
        ax.legend(loc="best", ncols=1 + (n > 6), fontsize="small" if n > 6 else None)
    return ax


def draw_binned(
    ax: Axes | None, x: Array, lines: list[tuple[str, Array]], points: int, style: dict[str, Any]
) -> Axes:
    """Each line has a name and (runs, len(x)) values, which are averaged down to `points`."""
    ends, ax = averages.bin_ends(len(x), check.count("points", points, least=1)), axes(ax)
    for name, curves in lines:
        binned = _from_first_full_bin(np.array([averages.binned(curve, ends) for curve in curves]))
        _draw_band(ax, averages.binned(x, ends), binned, {"label": name} | style)
    return ax


def draw_studies(
    ax: Axes | None,
    studies: list[tuple[str, list[Any], Array]],
    parameter: str,
    metric: str,
    style: dict[str, Any],
) -> Axes:
    """Each study has a name, n values of the parameter, and (n, runs) scores."""
    ax, tried = axes(ax), {identity(x): x for _, values, _ in studies for x in values}
    numeric = all(map(is_number, tried.values()))
    places = {key: key if numeric else k for k, key in enumerate(tried)}
    for k, (name, values, scores) in enumerate(studies):
        x = np.array([places[identity(value)] for value in values], np.float64)
        x, scores = np.sort(x), scores[np.argsort(x)]
        if not numeric:  # Offset the studies, so that they do not overlap.
            x += (k - (len(studies) - 1) / 2) * 0.3 / len(studies)
        look = _markers(len(x)) if numeric else {"marker": "o", "linestyle": ""}
        line = _draw_band(ax, x, scores.T, {"label": name} | look | style)
        if (failed := np.isnan(scores).any(axis=1)).any():  # Mark them along the top edge.
            edge = {"transform": ax.get_xaxis_transform(), "clip_on": False, "marker": "x"}
            ax.scatter(x[failed], np.ones(failed.sum()), color=line.get_color(), **edge)
    if not numeric:
        ax.set_xticks(range(len(tried)), list(map(label, tried.values())))
        ax.set_xlim(-0.5, len(tried) - 0.5)
    elif _is_geometric(np.unique(list(tried))):
        ax.set_xscale("log")
    return labelled(ax, parameter, metric)


def _is_geometric(values: Array) -> bool:
    """Whether ascending values span a factor of 30, and are spaced more evenly on a log scale."""
    if len(values) < 3 or not 0 < 30 * values[0] <= values[-1]:
        return False
    gaps, ratios = np.diff(values), np.diff(np.log(values))
    return gaps.max() / gaps.sum() > 1.5 * ratios.max() / ratios.sum()


def _markers(n_points: int) -> dict[str, Any]:
    return {"marker": "."} if n_points <= _MOST_MARKERS else {}


def _draw_band(ax: Axes, x: Array, curves: Array, style: dict[str, Any]) -> Any:
    """Draw the mean of (runs, len(x)) values with a band. Unjoined points get error bars."""
    mean, low, high = averages.estimate(curves, axis=0)
    banded = check.switch("band", style.pop("band", True)) and len(curves) > 1
    (line,) = ax.plot(x, mean, **style)
    if banded and (len(x) == 1 or line.get_linestyle() == "None"):
        ax.vlines(x, low, high, color=line.get_color())
    elif banded:
        ax.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    return line


def _named(given: Any) -> list[tuple[str, Any]]:
    if isinstance(given, Mapping):
        return [(label(name), item) for name, item in given.items()]
    return [("", given)]


def _runs(given: Any, by: str) -> list[History]:
    """The runs as histories. One that was given as an array has no episode lengths."""
    several = isinstance(given, list | tuple) and any(
        isinstance(item, History) or np.iterable(item) for item in given[:1]
    )
    runs = []
    for run in given if several else [given]:
        if isinstance(run, History):
            runs.append(run)
            continue
        if by == "steps":
            raise ValueError("by is 'steps', which needs histories for their episodes' lengths")
        table = check.floats("runs", run)
        if not 1 <= table.ndim <= 2 - several:
            raise ValueError(f"runs has shape {table.shape}; expected (episodes,) or (n, episodes)")
        runs += [History(row, np.zeros(0, np.int64)) for row in np.atleast_2d(table)]
    return runs


def _curves(runs: list[History], by: str, points: int) -> tuple[Array, Array]:
    """The middle of each bin, and each run's mean in it, which is NaN after the run's end."""
    steps = by == "steps"
    totals = np.array([run.lengths.sum() * run.group if steps else len(run) for run in runs], int)
    ends = averages.bin_ends(int(totals.max(initial=0)), points)
    starts, curves = np.append(0, ends)[:-1], np.empty((len(runs), len(ends)))
    for curve, run in zip(curves, runs, strict=True):
        curve[:] = averages.BY[by](run, ends)
    curves = np.where(starts < totals[:, None], curves, np.nan)
    return (starts + 1 + ends) / 2, _from_first_full_bin(curves) if steps else curves


def _reward_curves(runs: list[History], points: int) -> tuple[Array, Array]:
    """As `_curves`, with no more bins than a run has spans."""
    longest = max(int(run.spans.sum()) for run in runs)
    ends = averages.bin_ends(longest, min(points, max(len(run.spans) for run in runs)))
    curves = np.array([averages.reward_by_steps(run, ends) for run in runs])
    return (np.append(0, ends)[:-1] + 1 + ends) / 2, curves


def _from_first_full_bin(curves: Array) -> Array:
    """Set bins to NaN until every run has a return, as the quickest runs are a biased sample."""
    if curves.size:
        curves[:, : (~np.isnan(curves)).argmax(axis=1).max()] = np.nan
    return curves
