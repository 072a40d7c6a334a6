"""The manual's tables of coverage and improvement. `python -m tests.logged.study` prints them."""

from functools import cache
from itertools import product

import numpy as np

import fastrl

from . import reference
from .tasks import clicks, frozen_lake, random_model, sepsis

TASKS = {"ICU-Sepsis": sepsis, "FrozenLake": frozen_lake, "Random": random_model}
IMPROVED = TASKS | {"Clicks": clicks}
METHODS = "auto", "importance_sampling", "doubly_robust", "textbook"
POLICIES = "near", "far"
LOGS = 200


def logs(task, episodes, count):
    for seed in range(count):
        yield seed, fastrl.simulate(task.mdp, task.logged, episodes=episodes, seed=seed)


def interval(data, policy, gamma, method, seed):
    if method == "textbook":
        return reference.percentile_interval(data, policy, gamma, seed)
    return fastrl.evaluate_offline(data, policy, gamma=gamma, method=method, seed=seed).interval


@cache
def coverage(name, episodes, count=LOGS):
    """By policy and method, the share of intervals that hold the exact value, and their width."""
    task, found = TASKS[name](), {case: [] for case in product(POLICIES, METHODS)}
    for seed, data in logs(task, episodes, count):
        for (policy, method), intervals in found.items():
            intervals.append(interval(data, getattr(task, policy), task.gamma, method, seed))

    def summary(policy, intervals):
        truth, (low, high) = task.value(getattr(task, policy)), np.transpose(intervals)
        return np.mean((low <= truth) & (truth <= high)), np.mean(high - low)

    return {case: summary(case[0], intervals) for case, intervals in found.items()}


@cache
def improvement(name, episodes, count=LOGS):
    """The exact value of the improved policy of each log."""
    task = IMPROVED[name]()
    found = (
        fastrl.improve_policy(data, gamma=task.gamma) for _, data in logs(task, episodes, count)
    )
    return np.array([task.value(better) for better in found])


def coverage_row(name, episodes, policy, count=LOGS):
    task = TASKS[name]()
    cells = (
        "{:.1%}, {:.3f}".format(*coverage(name, episodes, count)[policy, method])
        for method in METHODS
    )
    truth = task.value(getattr(task, policy))
    return f"| {name} | {episodes:,} | {policy} | {truth:.3f} | {' | '.join(cells)} |"


def improvement_row(name, episodes, count=LOGS):
    task, earned = IMPROVED[name](), improvement(name, episodes, count)
    logged, best = task.value(task.logged), task.value(task.far)
    figures = " | ".join(
        f"{x:.{3 if best > 0.1 else 4}f}" for x in (logged, earned.mean(), earned.min(), best)
    )
    return f"| {name} | {episodes:,} | {figures} | {np.sum(earned < logged)} of {count} |"


if __name__ == "__main__":
    for name, task in TASKS.items():
        for episodes in task().sizes:
            for policy in POLICIES:
                print(coverage_row(name, episodes, policy), flush=True)
    for name, task in IMPROVED.items():
        for episodes in task().sizes:
            print(improvement_row(name, episodes), flush=True)
    print(improvement_row("ICU-Sepsis", 100_000, 20))
