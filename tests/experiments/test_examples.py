"""The examples run, and at full size they show what Sutton and Barto's figures show."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest

import fastrl

FEW_RUNS = {"runs": 2, "n_jobs": 1}
SMALL = {
    "access_control": {"steps": 10_000},
    "blackjack": {"control_millions": 1},
    "car_rental": {},
    "cliff": FEW_RUNS,
    "dyna_maze": {"runs": 2, "episodes": 3},
    "mountain_car": FEW_RUNS | {"episodes": (12,)},
    "n_step_td": FEW_RUNS,
    "savings": {},
    "td_against_monte_carlo": FEW_RUNS,
    "td_lambda": FEW_RUNS,
    "traces": FEW_RUNS,
    "treasure_maze": FEW_RUNS,
}


def example(name):
    path = Path(__file__).parents[2] / "examples" / f"{name}.py"
    spec = importlib.util.spec_from_file_location(name, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def optima(result, parameter):
    """For each value of a parameter, the least mean error and the step size that has it."""
    frame = result.to_frame()
    rows = frame.loc[frame.groupby(parameter)["mean"].idxmin()].set_index(parameter)
    return rows["mean"], rows["alpha"]


@pytest.mark.parametrize("name", SMALL)
def test_an_example_runs_at_a_small_size(name):
    script = example(name)
    figure = script.draw(script.compute(**SMALL[name]))
    assert all(ax.has_data() for ax in figure.axes)


def test_policy_iteration_moves_the_books_cars():
    script = example("car_rental")
    (policies, v), rental = script.compute(), script.RENTAL
    assert len(policies) == 5
    assert v[[0, -1]] == pytest.approx([421.414063, 636.989607], abs=1e-5)
    moved = rental.moves[policies[-1]].reshape(rental.shape)
    assert (moved[20, 0], moved[0, 20], moved[0, 0], moved[20, 20]) == (5, -4, 0, 0)


def test_access_control_reaches_the_optimal_gain():
    script = example("access_control")
    (agents, best), queue = script.compute(), script.QUEUE
    assert best.gain == pytest.approx(2.748, abs=5e-4)
    assert agents["QLearning"].gain == pytest.approx(best.gain, abs=0.1)
    earned = agents["Sarsa"].history.reward_per_step[-20:].mean()
    assert agents["Sarsa"].gain == pytest.approx(earned, abs=0.1)
    for agent in agents.values():
        accepts = agent.greedy_policy()
        pay = accepts * [priority * (free > 0) for free, priority in queue.states]
        assert fastrl.stationary_distribution(queue, accepts) @ pay > 2.72


def test_more_planning_finds_the_path_in_fewer_episodes():
    curves = example("dyna_maze").compute()
    none, few, many, sweeping = (np.argmax(np.mean(x, axis=0) < 25) + 1 for x in curves.values())
    assert none > 20 > few > many == sweeping == 3


@pytest.mark.long
def test_blackjack():
    script = example("blackjack")
    (early, late, q), game = script.compute(), script.GAME
    exact = fastrl.evaluate_policy(game, script.STICK_ON_20, gamma=1).v
    errors = [abs(v - exact)[:200].reshape(2, 100).mean(axis=1) for v in (early, late)]
    assert (errors[1] < errors[0] / 4).all()
    assert errors[0][1] > 2 * errors[0][0]  # hands with a usable ace are rarer
    # The least sum to stick on, by usable ace and the dealer's card.
    book = [[17, 13, 13, 12, 12, 12, 17, 17, 17, 17], [19, 18, 18, 18, 18, 18, 18, 18, 19, 19]]
    hits = np.arange(12, 22)[:, None] < np.array(book)[:, None]
    best = fastrl.solve(game, gamma=1)
    assert np.array_equal(best.policy[:200], hits.ravel())
    regret = best.v - best.q[np.arange(len(q)), q.argmax(axis=1)]
    assert regret.max() < 0.007  # two of the decisions are closer than that


@pytest.mark.long
def test_td_beats_monte_carlo():
    curves = example("td_against_monte_carlo").compute().curves.mean(axis=1)
    td, mc = curves[:3], curves[3:]
    assert (td[:, 20:].max(axis=0) < mc[:, 20:].min(axis=0)).all()
    assert (np.diff(td[:, 10]) < 0).all()  # a larger step is better at first, and worse later
    assert (np.diff(td[:, -1]) > 0).all()
    assert td[:, -1] == pytest.approx([0.035, 0.055, 0.07], abs=0.01)
    assert (mc[0, :80] == mc[:, :80].max(axis=0)).all()


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "online", "greedy"),
    [("cliff", [-25, -50], [-17, -13]), ("treasure_maze", [5, -15], [7, 13])],
)
def test_sarsa_earns_more_and_q_learning_finds_the_short_way(name, online, greedy):
    result, agents = example(name).compute()
    assert result.curves[:, :, -200:].mean(axis=(1, 2)) == pytest.approx(online, abs=3)
    assert [agent.evaluate(episodes=1)[0] for agent in agents] == greedy


@pytest.mark.long
def test_n_step_td_is_best_at_four_steps():
    errors, alphas = optima(example("n_step_td").compute(), "n_steps")
    assert errors.sort_values().index.tolist() == [4, 8, 2, 16, 1, 32, 64, 128, 256, 512]
    assert errors[4] == pytest.approx(0.265, abs=0.015)
    assert alphas[[1, 2, 4, 8, 16]].tolist() == pytest.approx([0.8, 0.6, 0.4, 0.25, 0.15], abs=0.06)


@pytest.mark.long
def test_td_lambda_matches_the_lambda_return_until_its_steps_are_too_large():
    results = example("td_lambda").compute()
    for result in results.values():
        errors, alphas = optima(result, "lam")
        assert (errors.idxmin(), errors.idxmax()) == (0.8, 1)
        assert (errors[0.8], alphas[0.8]) == pytest.approx((0.26, 0.35), abs=0.015)
        assert alphas.is_monotonic_decreasing
    backward, forward = (x.to_frame().query("lam >= 0.8 and alpha > 0.5") for x in results.values())
    assert (backward["mean"] > forward["mean"]).all()


@pytest.mark.long
def test_only_accumulating_traces_blow_up():
    results = example("traces").compute()
    best = {trace: result.mean.min() for trace, result in results.items()}
    assert best["dutch"] < best["accumulating"]
    assert (results["dutch"].best["lam"], results["accumulating"].best["lam"]) == (0.8, 0.8)
    assert results["accumulating"].mean.max() > 10
    assert max(results["dutch"].mean.max(), results["replacing"].mean.max()) < 0.55


@pytest.mark.long
def test_larger_steps_climb_the_mountain_sooner():
    result, stages = example("mountain_car").compute()
    steps = -result.curves.mean(axis=1)
    for stretch in steps[:, 10:100], steps[:, -100:]:
        assert (np.diff(stretch.mean(axis=1)) < 0).all()
    assert 100 < steps[2, -100:].mean() < 140
    cars = np.random.default_rng(0).uniform([-1.2, -0.07], [0.5, 0.07], (5000, 2))
    peaks = [-agent.values(cars).max(axis=1).min() for agent in stages.values()]
    assert peaks[0] < 10 < peaks[1] < peaks[2] < peaks[3]
    assert peaks[-1] == pytest.approx(120, abs=20)
