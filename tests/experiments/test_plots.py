import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver
from scipy import stats

import fastrl
from fastrl import History, plot_convergence, plot_curves, plot_grid, plot_study, plot_surface

from ..io.samples import forest
from .test_sweep import Scripted

MAZE = fastrl.envs.maze("S.#\n.X.\n..G")


def history(returns, length=1):
    return History(np.array(returns, float), np.full(len(returns), length))


def drawn(ax):
    return [line.get_xydata().T.tolist() for line in ax.lines]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def arrows(ax):
    """For each cell with any, the (down, right) of its arrows."""
    (quiver,) = (artist for artist in ax.collections if isinstance(artist, Quiver))
    found = {}
    for x, y, right, down in zip(quiver.X, quiver.Y, quiver.U, quiver.V, strict=True):
        found.setdefault((round(y), round(x)), []).append((np.sign(down), np.sign(right)))
    return found


def test_groups_of_episodes_lie_where_their_episodes_did():
    grouped = History(np.array([1.0, 3.0]), np.array([2.5, 1.0]), group=4, left_out=1)
    assert drawn(grouped.plot()) == [[list(range(1, 10)), [1] * 4 + [3] * 5]]
    np.testing.assert_array_equal(
        drawn(grouped.plot(by="steps"))[0][1], [np.nan] * 9 + [1] * 4 + [3]
    )


def test_a_history_draws_on_the_axes_given_and_keeps_their_labels():
    ax = Figure().add_subplot(ylabel="score")
    assert history([1, 5, 3]).plot(ax, label="mine", color="red") is ax
    assert drawn(ax) == [[[1, 2, 3], [1, 5, 3]]]
    assert (ax.get_xlabel(), ax.get_ylabel(), legend(ax)) == ("episodes", "score", ["mine"])
    assert (ax.lines[0].get_color(), plt.get_fignums()) == ("red", [])


def test_millions_of_episodes_become_a_few_means():
    ((x, y),) = drawn(history(np.arange(1, 3_000_008)).plot())
    assert len(x) == 200
    assert y == x


def test_the_band_is_students_interval():
    runs = np.random.default_rng(0).random((5, 8))
    ax = plot_curves({"a": runs, "b": list(map(history, runs))}, points=4)
    means = runs.reshape(5, 4, 2).mean(axis=2)
    assert drawn(ax)[0] == drawn(ax)[1] == [[1.5, 3.5, 5.5, 7.5], pytest.approx(means.mean(axis=0))]
    edges = np.unique(ax.collections[0].get_paths()[0].vertices[:, 1])
    assert edges == pytest.approx(np.sort(stats.ttest_1samp(means, 0).confidence_interval(), None))
    assert legend(ax) == ["a", "b"]
    assert not plot_curves(runs, band=False).collections


def test_runs_of_unequal_length_count_as_far_as_they_go():
    assert drawn(plot_curves([[1, 2, 3], [3], []])) == [[[1, 2, 3], [2, 2, 3]]]
    ax = plot_curves([history([0, 2], length=4), history([4], length=2)], by="steps", points=4)
    np.testing.assert_array_equal(drawn(ax), [[[1.5, 3.5, 5.5, 7.5], [np.nan, 0, 0, 2]]])


@pytest.mark.parametrize("by", ["episodes", "steps"])
def test_an_empty_history_draws_nothing(by):
    assert drawn(history([]).plot(by=by)) == [[[], []]]


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        ([1, 0.01, 0.1], "log"),
        ([1, 2, 4, 8, 16, 32, 64], "log"),
        ([0, 0.01, 0.1, 1], "linear"),
        (np.linspace(0.01, 1, 20), "linear"),
    ],
)
def test_a_study_is_sorted_and_on_the_scale_of_its_values(values, scale):
    ax = plot_study(values, np.multiply.outer(values, [1, 3]))
    assert drawn(ax) == [[sorted(values), pytest.approx(2 * np.sort(values))]]
    assert ax.get_xscale() == scale


def test_a_study_of_words_has_ticks_and_bars():
    ax = plot_study(["dutch", fastrl.ByVisits(), [8, 8]], [[1, 3], [2, 2], [0, 1]])
    names = [tick.get_text() for tick in ax.get_xticklabels()]
    assert names == ["dutch", "ByVisits(power=1.0)", "[8, 8]"]
    assert len(ax.collections[0].get_segments()) == 3


def test_a_sweep_draws_its_longest_numeric_parameter_and_marks_failures():
    grid = {"diverges": [(), (0,), (5,), (6,)], "pay": [3, 1, 2]}
    with pytest.warns(RuntimeWarning):
        result = fastrl.sweep(Scripted, None, grid, seeds=2, episodes=1)
    ax = result.plot()
    assert drawn(ax)[:2] == [[[1, 2, 3], [1.5, 2.5, 3.5]], [[1, 2, 3], [2, 3, 4]]]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("pay", "mean return")
    assert legend(ax)[:2] == ["diverges=()", "diverges=(0,)"]
    (crosses,) = (artist for artist in ax.collections if isinstance(artist, PathCollection))
    assert crosses.get_offsets()[:, 0].tolist() == [1, 2, 3]
    assert ax.get_ylim()[0] < 1.5 < 4 < ax.get_ylim()[1]
    assert legend(result.plot(x="diverges")) == ["pay=3", "pay=1", "pay=2"]
    with pytest.raises(ValueError, match="x is 'alpha'"):
        result.plot(x="alpha")


def test_a_sweep_of_learners_alone_draws_curves():
    ax = fastrl.sweep({"one": Scripted, "two": Scripted}, None, seeds=3, episodes=4).plot(points=2)
    assert drawn(ax) == [[[1.5, 3.5], [1.5, 3.5]]] * 2
    assert legend(ax) == ["one", "two"]


def test_convergence_shows_the_error_of_each_iteration():
    ring = fastrl.MDP(np.roll(np.eye(3), 1, axis=1)[:, None], [0, 1, 5])
    solution, truth = fastrl.value_iteration(ring, gamma=0.999), fastrl.solve(ring, gamma=0.999)
    assert len(solution.errors) == solution.iterations > 10_000
    assert solution.errors[-1] == solution.error_bound
    assert solution.errors[1:100] / solution.errors[:99] == pytest.approx(0.999)
    (x, y), _ = drawn(ax := plot_convergence({"slow": solution, "quick": truth}))
    assert (x[0], x[-1], ax.get_yscale()) == (1, solution.iterations, "log")
    assert len(x) < 2500
    assert y == solution.errors[np.array(x, int) - 1].tolist()


def test_a_solver_with_no_error_to_show_draws_nothing():
    ax = fastrl.backward_induction(forest(), 0, gamma=1).plot()
    ax.figure.canvas.draw()
    assert drawn(ax) == [[[], []]]


def test_a_grid_shows_values_arrows_and_marks():
    solution = fastrl.solve(MAZE, gamma=0.5)
    ax = plot_grid(MAZE, solution)
    ax.figure.canvas.draw()
    shown = ax.images[1].get_array().ravel()
    assert np.array_equal(shown.mask, MAZE.terminal)
    assert np.array_equal(shown.compressed(), solution.v[~MAZE.terminal])
    down, right, left = [(1, 0)], [(0, 1)], [(0, -1)]
    expected = {(0, 0): down, (0, 1): left, (1, 0): down, (1, 2): down}
    assert arrows(ax) == expected | {(2, 0): right, (2, 1): right}
    assert {"S", "G", "X", "0.25"} <= {text.get_text() for text in ax.texts}
    for values, policy in (
        (solution.q, None),
        (None, solution.policy.item),
        (solution.v, np.eye(4)[solution.policy]),
    ):
        assert arrows(plot_grid(MAZE, values, policy)) == arrows(ax)


def test_a_shape_takes_an_agent_ties_and_its_own_moves():
    agent = fastrl.QLearning(fastrl.MDP(np.ones((2, 3, 2)) / 2, [0, 0]))
    agent.q = [[1, 1, 0], [0, 0, 1]]
    assert arrows(plot_grid((1, 2), agent, moves="←↓.")) == {(0, 0): [(0, -1), (1, 0)]}


def test_arrows_and_marks_stand_out_from_their_cells():
    ax = plot_grid((1, 2), [0, 1], [0, 0])
    assert ax.collections[0].get_facecolor()[:, 0].tolist() == [1, 0]
    ax = plot_grid(MAZE, policy=np.zeros(9, int))
    assert not ax.collections[0].get_facecolor()[:, :3].any()
    assert {text.get_color() for text in ax.texts} == {"black"}


def test_a_large_grid_has_few_artists():
    ax = plot_grid((600, 900), np.arange(540_000), np.zeros(540_000, int))
    assert not ax.texts
    assert len(arrows(ax)) <= 48 * 48


def test_a_surface_asks_once_and_takes_the_best_action():
    class Agent:
        def values(self, observations):
            asked.append(observations.shape)
            return np.stack([observations @ [1, 10], np.full(len(observations), 5)], axis=1)

    asked = []
    ax = plot_surface(Agent(), [0, 0], [2, 1], points=(3, 2), ax=Figure().add_subplot())
    assert ax.collections[0].get_array().tolist() == [[5, 5, 5], [10, 11, 12]]
    assert asked == [(6, 2)]
    ax = plot_surface(lambda x: x[:, 0] * x[:, 1], (1, 1), (2, 3))
    assert (ax.name, *ax.zz_dataLim.intervalx) == ("3d", 1, 6)


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda: plot_curves([1, 2], by="steps"), ValueError, "needs histories"),
        (lambda: plot_curves([1, 2], by="time"), ValueError, "by is 'time'"),
        (lambda: plot_curves(np.zeros((2, 2, 2))), ValueError, "runs has shape"),
        (lambda: plot_curves([1], ax=np.zeros(2)), TypeError, "expected one matplotlib Axes"),
        (lambda: plot_study([1, 2], [1, 2, 3]), ValueError, "a row for each of 2 values"),
        (lambda: plot_study(3, [1]), TypeError, "values is 3"),
        (lambda: plot_convergence([1e-3]), TypeError, "expected a Solution"),
        (lambda: plot_grid(forest(), [1, 2, 3]), TypeError, r"or \(height, width\)"),
        (lambda: plot_grid(MAZE, [1, 2, 3]), ValueError, r"expected \(9,\) or \(9, A\)"),
        (lambda: plot_grid(MAZE, policy=[5] * 9), IndexError, r"policy\[0\] is 5"),
        (lambda: plot_grid((1, 1), [[1, 2]], moves="↑"), ValueError, "moves has 1 arrows"),
        (lambda: plot_grid((1, 1), moves="up"), ValueError, "moves is 'up'"),
        (lambda: plot_surface([1], (0, 0), (1, 1)), TypeError, "an agent or a function"),
        (lambda: plot_surface(abs, (0, 0), (1, np.inf)), ValueError, r"high\[1\] is inf"),
        (lambda: plot_surface(abs, (0, 1), (1, 1)), ValueError, "more than low"),
        (lambda: plot_surface(np.sum, (0, 0), (1, 1)), ValueError, r"values has shape \(\)"),
    ],
)
def test_bad_input_opens_no_figure(draw, error, message):
    with pytest.raises(error, match=message):
        draw()
    assert not plt.get_fignums()


def test_without_matplotlib_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ModuleNotFoundError, match=r"needs matplotlib: .* its `plot` extra"):
        history([1]).plot()


def test_summaries():
    maze = fastrl.envs.maze("S#\n.G", time_limit=9)
    assert repr(maze) == "Grid(2×2, 4 states (2 terminal), 4 actions, 8 outcomes, time_limit=9)"
    assert repr(fastrl.solve(forest(), gamma=0.9)).endswith("v from 26.24 to 33.48)")
    assert repr(fastrl.relative_value_iteration(forest())).endswith("gain=3.24)")
    summary = "History(2 episodes, mean return 2 in the last 2, 2,000 steps in all)"
    assert repr(history([1, 3], length=1000)) == summary


def test_a_curve_by_steps_does_not_begin_with_the_quickest_runs_alone():
    def learner(env, seed):
        return Scripted(env, seed=seed, length=1 + 2 * seed, diverges=[2])

    with pytest.warns(RuntimeWarning):
        ((_, y),) = drawn(fastrl.sweep(learner, None, seeds=3, steps=4).plot_curves())
    np.testing.assert_array_equal(y, [np.nan, np.nan, 1.5, 2])


def test_labels_tell_discounts_near_one_apart():
    ax = plot_curves({x: [0] for x in (0.99999, 1 - 2**-15, 1.0, 0.1 + 0.2, 1 / 3)})
    assert legend(ax) == ["0.99999", "0.99996948", "1", "0.3", "0.3333"]


def test_an_infinite_value_has_its_place_in_a_study():
    ax = plot_study([1, 2, np.inf], [5, 6, 7])
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["1", "2", "inf"]
    assert drawn(ax) == [[[0, 1, 2], [5, 6, 7]]]


def test_joined_grids_share_a_line_in_any_order_of_their_keys():
    grid = [{"pay": [1], "a": [0], "b": [0]}, {"b": [0], "a": [0], "pay": [2]}]
    assert drawn(fastrl.sweep(Scripted, None, grid, seeds=1, episodes=1).plot()) == [[[1, 2]] * 2]


@pytest.mark.parametrize(
    "values",
    [[np.eye(4), np.ones((4, 4))], [lambda: 0, lambda: 1], [{"n" * 70: 1}, {"n" * 70: 2}]],
)
def test_a_loaded_sweep_draws_the_same_lines(values, tmp_path):
    result = fastrl.sweep(Scripted, None, {"other": values, "pay": [1, 2, 3]}, seeds=2, episodes=1)
    result.save(tmp_path / "result")
    loaded = fastrl.load(tmp_path / "result")
    assert drawn(loaded.plot()) == drawn(result.plot()) == [[[1, 2, 3], [1.5, 2.5, 3.5]]] * 2
    if isinstance(values[0], dict):
        assert loaded.settings == result.settings
