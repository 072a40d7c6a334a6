"""Intervals and improved policies beside exact values, over many simulated logs."""

import re
import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import fastrl

from . import study
from .tasks import clinic, frozen_lake, random_model, sepsis

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "logs.md").read_text(encoding="utf-8")
each_task = pytest.mark.parametrize("name", study.TASKS)
each_size = pytest.mark.parametrize("size", [0, 1])


def figures(row):
    return [float(x) for x in re.findall(r"\d+\.?\d*", row.replace(",000", "000"))]


def assert_in_manual(row, key_cells, **tolerance):
    """Another CPU rounds differently, which may move an interval's end across the truth."""
    key = "|".join(row.split("|")[: key_cells + 1]) + "|"
    rows = [line for line in MANUAL.splitlines() if line.startswith(key)]
    (listed,) = (line for line in rows if line.count("|") == row.count("|"))
    assert figures(row) == pytest.approx(figures(listed), **tolerance)


@pytest.mark.long
@each_task
@each_size
@pytest.mark.parametrize("policy", study.POLICIES)
def test_the_default_covers_and_is_no_wider_than_importance_sampling(name, size, policy):
    episodes = study.TASKS[name]().sizes[size]
    found = study.coverage(name, episodes)
    covered, width = found[policy, "auto"]
    assert covered >= 0.9
    for method in "importance_sampling", "textbook":
        assert found[policy, method][0] < 0.9 or width <= found[policy, method][1]
    assert_in_manual(study.coverage_row(name, episodes, policy), 3, rel=0.02, abs=0.001)


@pytest.mark.long
@each_task
@each_size
def test_improvement_is_seldom_worse_than_the_logged_policy(name, size):
    task = study.TASKS[name]()
    assert np.mean(study.improvement(name, task.sizes[size]) < task.value(task.logged)) < 0.05
    assert_in_manual(study.improvement_row(name, task.sizes[size]), 2, abs=0.002)


@pytest.mark.long
@pytest.mark.parametrize("episodes", [2000, 20_000])
def test_the_manual_has_the_improvement_on_clicks(episodes):
    assert_in_manual(study.improvement_row("Clicks", episodes), 2, abs=0.0002)


@pytest.mark.parametrize(
    ("patients", "logs", "least"),
    [(10_000, 2, 0.80), pytest.param(100_000, 20, 0.83, marks=pytest.mark.long)],
)
def test_improvement_on_sepsis(patients, logs, least):
    assert study.improvement("ICU-Sepsis", patients, logs).min() >= least
    if logs > 2:
        assert_in_manual(study.improvement_row("ICU-Sepsis", patients, logs), 2, abs=0.002)


@pytest.mark.parametrize(
    ("task", "episodes"),
    [
        (random_model, 2000),
        (frozen_lake, 200),
        pytest.param(sepsis, 10_000, marks=pytest.mark.long),
    ],
)
def test_a_logged_policy_that_is_nearly_optimal_is_not_made_worse(task, episodes):
    """Its rare actions are poor, and some of them look good by chance."""
    task = task()
    logged = 0.9 * task.far + 0.1 * task.logged
    for seed in range(10):
        data = fastrl.simulate(task.mdp, logged, episodes=episodes, seed=seed)
        assert task.value(fastrl.improve_policy(data, gamma=task.gamma)) > task.value(logged)


def test_the_example_finds_a_better_policy_and_its_true_value():
    path, mdp = ROOT / "examples" / "from_a_log.py", clinic()
    found = runpy.run_path(str(path))
    earned = fastrl.evaluate_policy(mdp, found["better"], gamma=1).v @ mdp.start
    low, high = fastrl.evaluate_offline(found["test"], found["better"], gamma=1, seed=0).interval
    assert fastrl.evaluate_offline(found["test"], gamma=1, seed=0).interval[1] < low < earned < high
    assert len(path.read_text().splitlines()) < 20


@pytest.mark.long
def test_memory_is_linear_up_to_ten_million_rows():
    def bytes_per_row(rows):
        rng = np.random.default_rng(0)
        episode, time = np.divmod(rng.permutation(rows), 10)
        table = {"episode": episode, "time": time, "reward": rng.random(rows)}
        table |= {"state": rng.integers(1000, size=rows), "action": rng.integers(4, size=rows)}
        tracemalloc.start()
        try:
            data = fastrl.Dataset(table, terminated=True)
            fastrl.improve_policy(data, gamma=1)
            low, high = fastrl.evaluate_offline(data, np.full((1000, 4), 0.25), gamma=1).interval
            assert 4.95 < low < high < 5.05
            return tracemalloc.get_traced_memory()[1] / rows
        finally:
            tracemalloc.stop()

    assert bytes_per_row(10_000_000) < min(1.1 * bytes_per_row(1_000_000), 200)
