"""What a sweep returns."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from .._core.schedules import ByVisits, Exponential, Linear
from .._features.base import Features
from .._io.fields import External, Fields
from .._io.state import Savable
from .._utils import checks as check
from .._utils.extras import require_extra
from .._utils.messages import brief, figures
from ..kernels.compiler.jit import Array
from . import line_plots
from .averages import Estimate, estimate
from .settings import LEARNER, Setting, checked_seed, describe, identity, is_number, label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

_SHOWN = 10  # `repr` lists this many settings.


class Failure(NamedTuple):
    """A run that diverged, or whose metric was not finite."""

    setting: Setting
    seed: int
    reason: str

    def __str__(self) -> str:
        return f"{describe(self.setting | {'seed': self.seed})}: {self.reason}"


@dataclass(frozen=True, eq=False, repr=False)
class SweepResult(Savable):
    """The runs of a `sweep`, by setting and seed. Printing it lists the ten best settings.

    A pickle or a copy keeps the settings as they are. A file keeps only the name of a value that
    it cannot hold, such as a function or a network.

    Attributes
    ----------
    settings : list of dict
        The arguments that vary. With several learners, the key "learner" holds the name.
    seeds : list of int
        The seeds, which are the same for every setting.
    scores : ndarray of shape (settings, seeds)
        Each run's score, or NaN if it failed. Means leave failed runs out.
    curves : ndarray of shape (settings, seeds, points)
        Each run's learning curve.
    x : ndarray of shape (points,)
        The number of episodes or steps done at each point of a curve.
    failures : list of named tuples
        The `setting`, `seed` and `reason` of each failed run.
    metric : str
        The name of what `scores` measure.
    minimize : bool
        Whether the least score is the best.
    unit : {"episodes", "steps"}
        What `x` counts.
    curve_metric : str
        The name of what `curves` measure: "return", "reward_per_step", or the metric.

    Examples
    --------
    >>> cliff = fastrl.envs.cliff_walking()
    >>> result = fastrl.sweep(fastrl.Sarsa, cliff, {"alpha": [0.1, 0.5]}, seeds=3, episodes=50)
    >>> result.settings
    [{'alpha': 0.1}, {'alpha': 0.5}]
    >>> result.scores.shape, result.curves.shape
    ((2, 3), (2, 3, 50))
    """

    settings: list[Setting]
    seeds: list[int]
    scores: Array
    curves: Array
    x: Array
    failures: list[Failure]
    metric: str
    minimize: bool
    unit: str
    curve_metric: str

    @cached_property
    def _estimate(self) -> Estimate:
        return estimate(self.scores, axis=1)

    @property
    def mean(self) -> Array:
        """Each setting's mean score over the runs that did not fail, as a (settings,) array."""
        return self._estimate.mean

    @property
    def interval(self) -> Array:
        """The 95% confidence interval of each mean by Student's t, as a (settings, 2) array."""
        return np.stack(self._estimate[1:], axis=1)

    @property
    def failed(self) -> Array:
        """Which runs failed, as (settings, seeds) flags."""
        return np.isnan(self.scores)

    @property
    def best(self) -> Setting:
        """The setting with the best mean, among those with the fewest failed runs."""
        if self.failed.all():
            raise ValueError(f"every run failed. The first: {self.failures[0]}")
        return dict(self.settings[self._ranking()[0]])

    def _ranking(self) -> Array:
        """Rank by failures first, because a mean over only the surviving runs is too good."""
        return np.lexsort((self.mean if self.minimize else -self.mean, self.failed.sum(axis=1)))

    def to_frame(self, *, runs: bool = False) -> DataFrame:
        """Return the scores as a table. This needs pandas.

        Parameters
        ----------
        runs : bool, default False
            Whether to give a row per run, in place of a row per setting.

        Returns
        -------
        pandas.DataFrame
            A column per parameter, and then `mean`, `low`, `high` and the count `failed`; or with
            `runs`, `seed`, `score` and the flag `failed`. A parameter that has one of these names
            gets the suffix `_setting`.
        """
        pandas = require_extra("pandas", "to_frame", extra="pandas")
        if check.switch("runs", runs):
            rows = [setting for setting in self.settings for _ in self.seeds]
            seeds, failed = self.seeds * len(self.settings), self.failed.ravel()
            columns = {"seed": seeds, "score": self.scores.ravel(), "failed": failed}
        else:
            rows, columns = self.settings, self._estimate._asdict()
            columns["failed"] = self.failed.sum(axis=1)
        renamed = {name: f"{name}_setting" for name in columns}
        return pandas.DataFrame(rows, range(len(rows))).rename(columns=renamed).assign(**columns)

    def plot(self, ax: Axes | None = None, *, x: str | None = None, **style: Any) -> Axes:
        """Draw the mean score against one parameter, with a line for each choice of the others.

        A cross on the top edge marks failed runs. A sweep that varies nothing but the learner draws
        its curves instead.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is made.
        x : str, optional
            The parameter on the horizontal axis. The default is the numeric one with most values.
        **style : dict
            Passed to `Axes.plot`, except that `band=False` hides the confidence intervals.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        values: dict[str, dict[Any, Any]] = defaultdict(dict)
        for setting in self.settings:
            for name, value in setting.items():
                values[name][identity(value)] = value
        varied = [name for name in values if len(values[name]) > 1]
        if x is None and set(varied) <= {LEARNER}:
            return self.plot_curves(ax, **style)
        if x is None:
            x = max(varied, key=lambda k: (all(map(is_number, values[k].values())), len(values[k])))
        if x not in list(values):
            raise ValueError(f"x is {brief(x)}; expected one of the parameters {list(values)}")
        lines: dict[Any, list[int]] = defaultdict(list)
        for k, setting in enumerate(self.settings):
            if x in setting:
                lines[frozenset((n, identity(v)) for n, v in setting.items() if n != x)].append(k)
        studies = []
        for rows in lines.values():
            name = describe({n: v for n, v in self.settings[rows[0]].items() if n != x})
            studies.append((name, [self.settings[k][x] for k in rows], self.scores[rows]))
        return line_plots.draw_studies(ax, studies, x, self.metric, style)

    def plot_curves(self, ax: Axes | None = None, *, points: int = 200, **style: Any) -> Axes:
        """Draw each setting's mean learning curve, with its 95% confidence band.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is made.
        points : int, default 200
            Longer curves are averaged down to this many points.
        **style : dict
            Passed to `Axes.plot`, except that `band=False` hides the confidence intervals.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        named = zip(map(describe, self.settings), self.curves, strict=True)
        ax = line_plots.draw_binned(ax, self.x, list(named), points, style)
        return line_plots.labelled(ax, self.unit, self.curve_metric)

    def __repr__(self) -> str:
        failed = f", {len(self.failures):,} runs failed" if self.failures else ""
        size = f"{len(self.settings):,} settings × {len(self.seeds):,} seeds"
        lines = [f"SweepResult({size}, {self.x[-1]:,} {self.unit} each{failed})"]
        shown = self._ranking()[:_SHOWN]
        names = [describe(self.settings[k]) for k in shown]
        for k, name in zip(shown, names, strict=True):
            mean, _, high = (column[k] for column in self._estimate)
            line = f"  {name:{max(map(len, names))}}  {self.metric} {figures(mean, 4)}"
            line += f" ± {figures(high - mean, 2)}" if np.isfinite(high) else ""
            lines.append(line + (f" ({n} failed)" if (n := self.failed[k].sum()) else ""))
        rest = len(self.settings) - len(shown)
        return "\n".join(lines + [f"  and {rest:,} more"] * bool(rest))

    def _state_dict(self) -> dict[str, Any]:
        names = "seeds", "scores", "curves", "x", "metric", "minimize", "unit", "curve_metric"
        seen: dict[str, list[Any]] = defaultdict(list)
        storable = [{k: _storable(x, seen) for k, x in row.items()} for row in self.settings]
        return {name: getattr(self, name) for name in names} | {
            "settings": External(self.settings, storable),
            "reasons": [failure.reason for failure in self.failures],
        }

    @classmethod
    def _from_fields(cls, fields: Fields) -> Self:
        settings = list(map(dict, fields.held("settings") or fields["settings"]))
        seeds = [checked_seed("a seed", seed) for seed in fields["seeds"]]
        scores = fields.array("scores", np.float64, (len(settings), len(seeds)))
        x = fields.array("x", np.int64, (None,))
        if not (scores.size and x.size):
            raise ValueError("the sweep is empty")
        failed = zip(np.argwhere(np.isnan(scores.T)), fields["reasons"], strict=True)
        return cls(
            settings,
            seeds,
            scores,
            fields.array("curves", np.float64, (*scores.shape, len(x))),
            x,
            [Failure(settings[k], seeds[j], str(reason)) for (j, k), reason in failed],
            str(fields["metric"]),
            check.switch("minimize", fields["minimize"]),
            check.choice("unit", fields["unit"], ("episodes", "steps")),
            str(fields["curve_metric"]),
        )


def _storable(value: Any, seen: dict[str, list[Any]]) -> Any:
    """A parameter's value if a file can hold it. For others, such as functions, their name.

    `seen` maps each name to the values that had it so far. Different values of one name are
    numbered, so that they stay different settings.
    """
    if isinstance(value, dict) and all(isinstance(k, str) and k[:1] != "$" for k in value):
        return {key: _storable(item, seen) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_storable(x, seen) for x in value)
    plain = isinstance(value, int | float | str | Linear | Exponential | ByVisits | None)
    numeric = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"
    if plain or numeric or (isinstance(value, Features) and not hasattr(value, "function")):
        return value
    same_name = seen[name := label(value)]
    if (key := identity(value)) not in same_name:
        same_name.append(key)
    return f"{name} #{k + 1}" if (k := same_name.index(key)) else name
