from functools import partial

import joblib
import numpy as np
import pytest
from matplotlib.figure import Figure

import fastrl

from ..experiments.test_sweep import Scripted
from ..io.samples import file_of
from .harness import fuzz

rng = np.random.default_rng(0)
SWEEP, SOLUTION = (fastrl.load(file_of(kind)) for kind in ("SweepResult", "Solution"))


def test_sweep():
    def scores(pay, **arguments):
        result = fastrl.sweep(env=None, **{"grid": {"pay": pay}} | arguments)
        return result.scores, result.curves, result.seeds

    good = {"learner": Scripted, "pay": np.array([0.5, 1]), "seeds": 2, "episodes": 4, "every": 2}
    good |= {"fixed": {}, "metric": "final_return", "minimize": False, "n_jobs": 1}
    # A grid holds whatever its learner takes, and a run that fails scores NaN.
    accepts = {"pay": "length iterator negative nan inf -inf overflow", "n_jobs": "negative"}
    accepts |= {"seeds": "sequence length set iterator huge", "fixed grid": "dict"}
    options = {"of": fastrl.sweep, "accepts": accepts}
    with joblib.parallel_config("threading"):
        fuzz(scores, good | {"progress": False}, costly=["episodes"], unnamed=["pay"], **options)
        by_steps = partial(scores, **good | {"episodes": None})
        fuzz(by_steps, {"steps": 4}, costly=["steps"], **options)
        for changed in {"seeds": np.array([3, 1])}, {"grid": {}}:
            fuzz(partial(scores, **good), changed, **options)
    fuzz(SWEEP.to_frame, {"runs": True}, result=lambda frame: frame.to_csv())


PLOTS = {
    "curves": (fastrl.plot_curves, {"runs": rng.random((2, 6)), "by": "episodes", "points": 3}),
    "study": (fastrl.plot_study, {"values": np.array([1.0, 2, 4]), "scores": rng.random((3, 2))}),
    "convergence": (fastrl.plot_convergence, {"solutions": SOLUTION}),
    "sweep": (SWEEP.plot, {"x": "alpha", "band": True}),
    "sweep's curves": (SWEEP.plot_curves, {"points": 2}),
    "grid": (
        fastrl.plot_grid,
        {"grid": (1, 2), "values": rng.random(2), "policy": np.array([0, 3]), "moves": "←↓→↑"},
    ),
    "surface": (
        fastrl.plot_surface,
        {"values": partial(np.sum, axis=1), "low": np.zeros(2), "high": np.ones(2), "points": 3},
    ),
}
DRAWABLE = {
    "points": "huge",
    "runs scores values": "negative nan inf -inf kept",  # A run may have failed.
    "runs": "empty length axes object",  # Runs may differ in length.
    "scores": "length",
    "low": "negative",
}
# A study's values are any labels, and a grid without values is blank.
OWN = {"study": {"values": "text date object axes"}, "grid": {"values": "overflow"}}


def drawn(ax):
    parts = [line.get_xydata() for line in ax.lines] + [text.get_text() for text in ax.texts]
    return parts + [x.get_array() for x in (*ax.images, *ax.collections)]


@pytest.mark.parametrize(
    "name",
    [
        "convergence",
        "sweep's curves",
        *(
            pytest.param(name, marks=pytest.mark.long)
            for name in ("curves", "study", "sweep", "grid", "surface")
        ),
    ],
)
def test_plots(name):
    plot, arguments = PLOTS[name]

    def call(ax, **given):
        with np.errstate(over="ignore"):  # matplotlib's own, for an axis that reaches 1e308
            plot(**given, ax=ax)

    fuzz(
        call,
        arguments,
        of=plot,
        accepts=DRAWABLE | OWN.get(name, {}),
        subject=lambda: Figure().add_subplot(),
        state=drawn,
    )


def test_the_env_of_a_sweep():
    sweep = partial(fastrl.sweep, fastrl.QLearning, seeds=1, steps=4, n_jobs=1)
    fuzz(sweep, {"env": fastrl.envs.random_walk()}, result=lambda found: found.scores)


HISTORY = fastrl.load(file_of("History"))


@pytest.mark.parametrize(
    ("plot", "arguments"), [*PLOTS.values(), (HISTORY.plot, {}), (SOLUTION.plot, {})]
)
def test_axes(plot, arguments, monkeypatch):
    """A new figure is slow, so None gets axes that have been made already."""
    ax = Figure().add_subplot()
    monkeypatch.setattr("matplotlib.pyplot.figure", lambda **options: ax.figure)
    fuzz(partial(plot, **arguments), {"ax": None}, result=drawn)
