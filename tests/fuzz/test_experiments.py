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
    with joblib.parallel_config("threading"):
        fuzz(scores, good | {"progress": False}, costly=["episodes"], unnamed=["pay"])
        for changed in {"seeds": np.array([3, 1])}, {"grid": {}}:
            fuzz(partial(scores, **good), changed)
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
        subject=lambda: Figure().add_subplot(),
        state=drawn,
    )
