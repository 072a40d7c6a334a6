import copy
import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc

import gymnasium as gym
import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastrl
from fastrl import History, QLearning, Sarsa, sweep
from fastrl._experiments.sweeping import _Pace

CLIFF = fastrl.envs.cliff_walking()
CAR = fastrl.envs.mountain_car()
TILES = fastrl.TileCoding(CAR.low, CAR.high)
GRID = {"alpha": [0.1, 0.5], "epsilon": [0.05, 0.1, 0.2]}


class Scripted:
    """A learner of no fastrl class. Episode k pays `pay + seed + k`, and takes `length` steps."""

    def __init__(self, env, *, seed, pay=0.0, length=1, diverges=(), **_):
        self.first, self.length, self.done, self.fails = pay + seed, length, 0, seed in diverges

    def learn(self, *, progress, callback, episodes=None, steps=None):
        if self.fails:
            raise FloatingPointError("the values diverge")
        numbers = self.done + np.arange(episodes or steps // self.length)
        self.done += len(numbers)
        self.history = History(self.first + numbers, np.full(len(numbers), self.length))
        return self.history


def assert_same(actual, expected):
    assert (actual.settings, actual.seeds) == (expected.settings, expected.seeds)
    assert actual.failures == expected.failures
    for name in ("scores", "curves", "x"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), strict=True)


@pytest.mark.parametrize(
    ("metric", "score"),
    [
        ("mean_return", lambda agent: agent.history.returns.mean()),
        ("final_return", lambda agent: agent.history.returns[-10:].mean()),
        ("greedy_return", lambda agent: agent.evaluate().mean()),
        (lambda agent: agent.steps,) * 2,
    ],
)
def test_each_run_is_the_one_that_a_plain_loop_makes(metric, score):
    cliff, seeds = fastrl.envs.cliff_walking(time_limit=200), [7, 2**63 - 1, 0]
    options = {"seeds": seeds, "episodes": 95, "fixed": {"gamma": 1}, "metric": metric}
    result = sweep([Sarsa, QLearning], cliff, GRID, **options)
    combinations = itertools.product([Sarsa, QLearning], *GRID.values())
    for k, (learner, alpha, epsilon) in enumerate(combinations):
        setting = {"alpha": alpha, "epsilon": epsilon}
        assert result.settings[k] == {"learner": learner.__name__} | setting
        for j, seed in enumerate(seeds):
            agent = learner(cliff, gamma=1, seed=seed, **setting)
            assert agent.learn(episodes=95).returns.tolist() == result.curves[k, j].tolist()
            assert result.scores[k, j] == pytest.approx(score(agent), rel=1e-14)


def test_an_id_and_a_schedule():
    grid = {"alpha": [fastrl.Linear(0.5, 0.1, 100), 0.5]}
    result = sweep(Sarsa, "CliffWalking-v1", grid, seeds=2, episodes=20)
    agent = Sarsa("CliffWalking-v1", seed=1, **result.settings[0])
    assert result.scores[0, 1] == agent.learn(episodes=20).returns.mean()


def test_means_have_students_intervals():
    result = sweep(Sarsa, CLIFF, GRID, seeds=6, episodes=30)
    for scores, mean, ends in zip(result.scores, result.mean, result.interval, strict=True):
        assert mean == pytest.approx(scores.mean())
        assert ends == pytest.approx(stats.ttest_1samp(scores, 0).confidence_interval())
    assert result.best == result.settings[result.scores.mean(axis=1).argmax()]
    assert np.isnan(sweep(Scripted, None, seeds=1, episodes=1).interval).all()


def test_a_failed_run_is_recorded_and_does_not_flatter_its_setting():
    grid = [{"pay": [1, 2]}, {"pay": [9], "diverges": [(0,), (0, 1, 2)]}]
    with pytest.warns(RuntimeWarning, match=r"4 of 12 runs failed.*diverges=\(0,\), seed=0: the"):
        result = sweep(Scripted, None, grid, seeds=3, episodes=1)
    assert result.failed.sum(axis=1).tolist() == [0, 0, 1, 3]
    assert np.array_equal(np.isnan(result.curves[..., 0]), result.failed)
    np.testing.assert_array_equal(result.mean, [2, 3, 10.5, np.nan])
    assert result.failures[0] == ({"pay": 9, "diverges": (0,)}, 0, "the values diverge")
    assert result.best == {"pay": 2}
    assert repr(result).splitlines() == [
        "SweepResult(4 settings × 3 seeds, 1 episodes each, 4 runs failed)",
        "  pay=2                      mean_return 3 ± 2.5",
        "  pay=1                      mean_return 2 ± 2.5",
        "  pay=9, diverges=(0,)       mean_return 10.5 ± 6.4 (1 failed)",
        "  pay=9, diverges=(0, 1, 2)  mean_return nan (3 failed)",
    ]


def test_a_real_divergence_fails_only_its_runs():
    loop = fastrl.MDP([[[1.0]]], [1e307], time_limit=5)
    with pytest.warns(RuntimeWarning, match="gamma=1, seed=0: the values diverge"):
        result = sweep(
            QLearning, loop, {"gamma": [0, 1]}, seeds=2, steps=999, metric=lambda a: a.steps
        )
    assert result.failed.tolist() == [[False, False], [True, True]]


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"fixed": {"length": 9}}, "no episode ended"), ({"metric": lambda _: np.inf}, "is inf")],
)
def test_runs_without_a_score_have_no_best(options, reason):
    with pytest.warns(RuntimeWarning, match=reason):
        result = sweep(Scripted, None, seeds=2, steps=5, **options)
    with pytest.raises(ValueError, match=f"every run failed.*{reason}"):
        _ = result.best


def test_every_takes_the_metric_on_the_way():
    options = {"seeds": 1, "episodes": 10, "every": 4, "minimize": True}
    options["metric"] = lambda agent: agent.history.returns.mean()
    result = sweep(Scripted, None, {"pay": [5, 0]}, **options)
    assert result.x.tolist() == [4, 8, 10]
    assert result.curves[1, 0].tolist() == [1.5, 5.5, 8.5]
    assert (result.best, result.scores[1, 0]) == ({"pay": 0}, pytest.approx(4.5))


def test_a_curve_by_steps_holds_the_last_return():
    result = sweep(Scripted, None, seeds=1, steps=7, fixed={"length": 3})
    np.testing.assert_array_equal(result.curves[0, 0], [np.nan, np.nan, 0, 0, 0, 1, 1])


def test_long_runs_leave_only_short_curves():
    sweep(Scripted, None, seeds=1, episodes=1)
    tracemalloc.start()
    result = sweep(Scripted, None, seeds=20, episodes=200_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 16 * 200_000
    assert result.x.tolist() == list(range(200, 200_001, 200))
    assert result.curves[0, 3].tolist() == (result.x - 100.5 + 3).tolist()


@pytest.mark.parametrize("factory", [False, True])
def test_no_two_runs_share_an_env_or_a_mutable_argument(factory):
    class Marked(gym.Wrapper):
        closed = False

        def close(self):
            self.closed = True

    def make():
        return Marked(gym.make("FrozenLake-v1"))

    def learner(env, seed, network):
        met.append(env)
        network.append(seed)
        assert network == [seed]
        return QLearning(env, seed=seed)

    met, env = [], make if factory else make()
    result = sweep(learner, env, seeds=3, episodes=20, fixed={"network": []})
    assert len({id(x.unwrapped) for x in met}) == len(met) >= 3
    assert all(x.closed and x is not env for x in met)
    assert result.scores[0, 2] == QLearning(make(), seed=2).learn(episodes=20).returns.mean()


def mixed_sweep(**options):
    """Local functions, a model above joblib's limit for pickling, and runs that fail."""

    def learner(env, seed, alpha):
        if (seed, alpha) == (3, 0.5):
            return Scripted(env, seed=0, diverges=[0])
        return Sarsa(env, alpha=alpha, seed=seed)

    grid = {"alpha": [0.1, 0.5, 0.9]}
    large = fastrl.envs.cliff_walking(200, 200, time_limit=50)
    with pytest.warns(RuntimeWarning, match="1 of 75 runs failed"):
        return sweep(learner, large, grid, seeds=25, steps=2000, **options)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_any_number_of_workers_gives_the_same_bits(backend):
    expected = mixed_sweep()
    with joblib.parallel_config(backend):
        assert_same(mixed_sweep(n_jobs=2), expected)


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.long)])
def test_a_pool_of_multiprocessing_gives_the_same_bits(method):
    program = f"""
import multiprocessing, joblib, fastrl
def scores(n_jobs):
    cliff, grid = fastrl.envs.cliff_walking(), {{"alpha": [0.1, 0.5]}}
    return fastrl.sweep(fastrl.Sarsa, cliff, grid, episodes=20, n_jobs=n_jobs).scores.tolist()
expected = scores(1)
multiprocessing.set_start_method("{method}", force=True)
with joblib.parallel_config("multiprocessing"):
    assert scores(2) == expected
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=200)


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_threads_do_not_run_on_after_the_sweep_has_ended(error):
    began, ended = threading.Event(), threading.Event()

    class Endless(Sarsa):
        def learn(self, **options):
            if self.alpha == 0.5:
                began.wait()
                if error is ZeroDivisionError:
                    raise error
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            began.set()
            try:
                return super().learn(**options)
            finally:
                ended.set()

    with joblib.parallel_config("threading"), pytest.raises(error):
        sweep(Endless, CLIFF, {"alpha": [0.1, 0.5]}, seeds=1, steps=10**15, n_jobs=2)
    assert ended.wait(60)


@pytest.mark.parametrize("unit", ["episodes", "steps"])
def test_a_history_of_groups_gives_the_same_curve(unit):
    class Forgetful(Scripted):
        def learn(self, **options):
            whole = super().learn(**options)
            columns = (x.reshape(-1, 4).mean(axis=1) for x in (whole.returns, whole.lengths))
            self.history = History(*columns, group=4)
            return self.history

    options = {unit: 80, "every": 16, "seeds": 2, "fixed": {"length": 2}}
    assert_same(sweep(Forgetful, None, **options), sweep(Scripted, None, **options))


@pytest.mark.parametrize("n_jobs", [2, None])
def test_long_compiled_runs_go_to_threads(n_jobs):
    places = []

    def learner(env, seed):
        places.append(threading.get_ident())  # a process would append to its own copy
        return Sarsa(env, seed=seed)

    with joblib.parallel_config(n_jobs=1 if n_jobs else 2):
        result = sweep(learner, CLIFF, seeds=2, steps=10**6, n_jobs=n_jobs)
    assert set(places) - {threading.get_ident()}
    assert_same(result, sweep(Sarsa, CLIFF, seeds=2, steps=10**6))


def test_runs_take_place_in_the_workers_that_joblib_is_told_to_use():
    with joblib.parallel_config(n_jobs=2):
        result = sweep(Sarsa, CLIFF, seeds=4, steps=1, metric=lambda _: os.getpid())
    assert os.getpid() not in result.scores


@pytest.mark.long
def test_a_dask_cluster_gives_the_same_bits():
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with LocalCluster(n_workers=2, **local) as cluster, Client(cluster) as client:
        with joblib.parallel_config("dask"):
            result = mixed_sweep()
            places = sweep(Sarsa, CLIFF, seeds=40, steps=1, metric=lambda _: os.getpid())
        assert set(places.scores.flat) <= set(client.run(os.getpid).values())
    assert_same(result, mixed_sweep())


@pytest.mark.long
def test_networks_give_the_same_bits_on_any_number_of_workers():
    def value(agent):
        return agent.values(np.zeros(4)).sum()

    options = {"seeds": 2, "steps": 600, "fixed": {"learning_starts": 50}, "metric": value}
    study = fastrl.DQN, "CartPole-v1", {"hidden": [(64,), (256, 256)]}
    assert_same(sweep(*study, **options, n_jobs=2), sweep(*study, **options))


def test_torch_runs_on_one_thread_and_gets_its_own_count_back():
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        result = sweep(Scripted, None, seeds=2, steps=1, metric=lambda _: torch.get_num_threads())
        assert (result.scores.tolist(), torch.get_num_threads()) == ([[1, 1]], 3)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("n_runs", "seconds", "n_batches"), [(1, 1, 1), (7, 60, 7), (3, 0, 3), (4000, 1e-4, 9)]
)
def test_batches_cover_the_runs_and_are_few_where_these_are_short(n_runs, seconds, n_batches):
    pace, covered = _Pace(), []
    for first, stop in pace.batches(n_runs, workers=2):
        covered.append(range(first, stop))
        pace.runs, pace.seconds = stop, stop * seconds
    assert list(itertools.chain(*covered)) == list(range(n_runs))
    assert len(covered) <= n_batches + 2
    assert max(map(len, covered)) * seconds <= max(seconds, 0.5)


def test_a_bad_value_is_refused_before_any_run():
    def metric(agent):
        pytest.fail("a run took place")

    with pytest.raises(ValueError, match="alpha is 2") as caught:
        sweep(Sarsa, CLIFF, {"alpha": [0.1, 2], "epsilon": [0.1]}, steps=9, metric=metric)
    assert caught.value.__notes__ == ["in the run with alpha=2, epsilon=0.1, seed=0"]


def test_another_error_in_a_worker_names_its_run():
    with pytest.raises(ZeroDivisionError, match=r"in the run with alpha=0\.5, seed=0"):
        sweep(Sarsa, CLIFF, {"alpha": [0.5]}, seeds=1, steps=9, metric=lambda _: 1 / 0, n_jobs=2)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"learner": "Sarsa"}, TypeError, "learner is 'Sarsa'"),
        ({"learner": [Sarsa, 3]}, TypeError, "learner holds 3"),
        ({"learner": [lambda: 0, lambda: 1]}, ValueError, "two entries with the same name"),
        ({"learner": [Sarsa], "grid": {"learner": [1]}}, ValueError, "learner is among"),
        ({"grid": [0.1]}, TypeError, "grid is"),
        ({"grid": []}, ValueError, "grid is an empty list"),
        ({"grid": {"alpha": 0.1}}, TypeError, r"grid\['alpha'\] is 0.1"),
        ({"grid": {"trace": "dutch"}}, TypeError, "goes in fixed="),
        ({"grid": {"alpha": []}}, ValueError, "is empty"),
        ({"grid": {"seed": [1]}}, ValueError, "seed is among"),
        ({"grid": {"alhpa": [1]}}, TypeError, "alhpa"),
        ({"grid": {"alpha": [1]}, "fixed": {"alpha": 1}}, ValueError, "in both"),
        ({"fixed": [1]}, TypeError, "fixed is"),
        ({"seeds": 0}, ValueError, "seeds is 0"),
        ({"seeds": 10**12}, ValueError, "more than 1,073,741,824 values"),
        ({"seeds": range(10**12)}, ValueError, "seeds has more than 16,777,216 items"),
        ({"grid": {"alpha": itertools.count()}}, ValueError, "has more than 1,048,576 items"),
        ({"grid": dict.fromkeys("abcdefghij", range(10))}, ValueError, "combinations"),
        ({"n_jobs": 10**5}, ValueError, "n_jobs is 100000"),
        ({"seeds": []}, ValueError, "seeds is empty"),
        ({"seeds": [1, -1]}, ValueError, r"seeds\[1\] is -1"),
        ({"seeds": [1, 2, 1]}, ValueError, r"seeds\[2\] is 1; expected each seed once"),
        ({"episodes": 5}, TypeError, "either episodes= or steps="),
        ({"steps": None}, TypeError, "either episodes= or steps="),
        ({"steps": 10**12, "every": 1}, ValueError, "more than 1,073,741,824 values"),
        ({"every": 0}, ValueError, "every is 0"),
        ({"metric": "best"}, ValueError, "metric is 'best'"),
        ({"metric": lambda agent: agent.q}, TypeError, "the metric's result is array"),
        ({"n_jobs": 0}, ValueError, "n_jobs is 0"),
        ({"n_jobs": "all"}, TypeError, "n_jobs is 'all'"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        sweep(**{"learner": Sarsa, "env": CLIFF, "steps": 5} | options)


def test_values_may_come_as_any_sequence():
    grid = {"pay": np.float32([0.5, 1]), "length": pd.Series([1, 2], [7, 8]), "x": iter("a")}
    result = sweep(Scripted, None, grid, seeds=np.uint8([3, 1]), episodes=1e1)
    lists = {"pay": [0.5, 1], "length": [1, 2], "x": ["a"]}
    assert_same(result, sweep(Scripted, None, lists, seeds=[3, 1], episodes=10))
    assert repr(result.settings[0]) == "{'pay': 0.5, 'length': 1, 'x': 'a'}"


def test_frames(monkeypatch):
    result = sweep(Scripted, None, {"pay": [0, 10], "low": [(1, 2)]}, seeds=3, episodes=1)
    frame = result.to_frame()
    assert list(frame) == ["pay", "low_setting", "mean", "low", "high", "failed"]
    assert frame[["pay", "mean", "failed"]].to_numpy().tolist() == [[0, 1, 0], [10, 11, 0]]
    assert frame[["low", "high"]].to_numpy().tolist() == result.interval.tolist()
    runs = result.to_frame(runs=True)
    assert len(runs) == 6
    assert (runs.score == runs.pay + runs.seed).all()
    assert len(sweep(Scripted, None, episodes=1).to_frame()) == 1
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ModuleNotFoundError, match="its `pandas` extra"):
        result.to_frame()


def test_progress(capsys):
    sweep(Sarsa, CLIFF, GRID, seeds=2, episodes=5)
    assert capsys.readouterr().err == ""
    sweep(Sarsa, CLIFF, GRID, seeds=2, episodes=5, progress=True)
    assert "12/12" in capsys.readouterr().err


def test_a_result_is_saved_with_names_for_its_functions(tmp_path):
    grid = {"pay": [1, 2], "diverges": [(), (1, 2)], "hook": [[print, TILES]]}
    with pytest.warns(RuntimeWarning):
        result = sweep(Scripted, None, grid, seeds=3, episodes=4)
    result.save(tmp_path / "result")
    for setting in result.settings:
        setting["hook"] = ["print", TILES]
    assert_same(fastrl.load(tmp_path / "result"), result)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_result_keeps_its_functions(clone):
    grid = {"diverges": [(), (1, 2)], "hook": [print, np.sin, {3: len}]}
    with pytest.warns(RuntimeWarning):
        result = sweep(Scripted, None, grid, seeds=3, episodes=4)
    other = clone(result)
    assert_same(other, result)
    assert other.settings[0]["hook"] is print
    assert not np.shares_memory(other.scores, result.scores)


def test_workers_map_a_large_model_with_its_tables_already_built():
    def learner(env, seed):
        agent = Scripted(env, seed=seed)
        agent.mapped = "_simulator" in vars(env) and isinstance(env._simulator.reward, np.memmap)
        return agent

    large = fastrl.envs.cliff_walking(200, 200)
    result = sweep(learner, large, seeds=4, steps=1, metric=lambda a: int(a.mapped), n_jobs=2)
    assert result.scores.all()


def three_lakes():
    return gym.make_vec("FrozenLake-v1", 3)


@pytest.mark.parametrize("n_jobs", [1, pytest.param(2, marks=pytest.mark.long)])
@pytest.mark.parametrize(
    ("env", "fixed"),
    [
        (CAR, {"features": TILES}),
        ("MountainCar-v0", {"features": TILES}),
        (CLIFF, {"features": np.eye(48)}),
        (three_lakes, {}),
    ],
)
def test_features_compiled_envs_and_vector_envs_give_the_runs_of_single_agents(env, fixed, n_jobs):
    result = sweep(
        Sarsa, env, {"alpha": [0.1, 0.5]}, fixed=fixed, seeds=2, episodes=5, n_jobs=n_jobs
    )
    alone = Sarsa(env() if callable(env) else env, alpha=0.5, seed=1, **fixed)
    assert result.curves[1, 1].tolist() == alone.learn(episodes=5).returns.tolist()


@pytest.mark.parametrize("metric", ["mean_return", "final_return"])
@pytest.mark.parametrize("length", [{"steps": 3000}, {"episodes": 101}])
def test_every_changes_no_score_of_returns_though_a_stretch_is_short_or_empty(metric, length):
    result = sweep(Sarsa, CLIFF, seeds=3, metric=metric, every=100, **length)
    plain = sweep(Sarsa, CLIFF, seeds=3, metric=metric, **length)
    assert result.scores.tolist() == plain.scores.tolist()
    assert (result.x[0], result.curve_metric) == (100, "return")


def test_seeds_may_be_as_large_as_numpy_makes_them(tmp_path):
    seeds = [3, np.uint64(2**64 - 1), 2**64 - 2, 2**127 + 1]
    sweep(Sarsa, CLIFF, seeds=seeds, episodes=2).save(tmp_path / "result")
    result = fastrl.load(tmp_path / "result")
    assert result.to_frame(runs=True).seed.tolist() == result.seeds == list(map(int, seeds))
    alone = [Sarsa(CLIFF, seed=seed).learn(episodes=2).returns.tolist() for seed in seeds]
    assert result.curves[0].tolist() == alone
