"""A new process, up to its first result."""

import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from .harness import Contender, Target

ROOT = Path(__file__).parents[1]
BASELINE = """
import numba
import numpy as np

@numba.njit(cache=True)
def update(q, state, action, reward):
    q[state, action] += 0.5 * (reward - q[state, action])

q = np.zeros((2, 2))
update(q, 0, 1, 2.0)
print(q[0, 1])
"""

# Each prints 1 if its result is right.
PROGRAMS = {
    "batched update": """
import numpy as np
import fastrl

q = np.zeros((2, 2))
fastrl.q_learning_update(q, [0], [1], [2.0], [1], [True], alpha=0.5, gamma=0.9)
print(q[0, 1])
""",
    "solve Taxi": """
import fastrl

taxi = fastrl.MDP.from_gymnasium("Taxi-v4")
print(taxi.start @ fastrl.value_iteration(taxi, gamma=0.99).v / 6.327464)
""",
    "learn Taxi": """
import fastrl

agent = fastrl.QLearning("Taxi-v4", seed=0)
agent.learn(steps=1_000_000)
print(int(agent.evaluate().mean() > 7))
""",
}


def process(script, source, caches):
    script.write_text(source)

    def run():
        env = {**os.environ, "NUMBA_CACHE_DIR": str(next(caches))}
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # pip gives an installed package its bytecode
        return subprocess.check_output([sys.executable, script], env=env, cwd=ROOT)

    return run


@pytest.mark.parametrize("job", PROGRAMS)
def test_warm_cache(race, tmp_path, job):
    cache = itertools.repeat(tmp_path / "cache")
    job_run = process(tmp_path / "job.py", PROGRAMS[job], cache)
    floor_run = process(tmp_path / "floor.py", BASELINE, cache)
    ours = Contender("fastrl", lambda: float(job_run()))
    floor = Contender("one cached Numba call", lambda: float(floor_run()))
    race(f"S2 {job}", ours, Target([floor], extra_seconds=0.5), rounds=9, atol=1e-6)


PAGES = sorted(ROOT.glob("docs/*.md"))
FIRST_PROGRAMS = {
    page.stem: found[1]
    for page in PAGES
    if (found := re.search(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M))
}


@pytest.mark.parametrize("page", FIRST_PROGRAMS)
def test_empty_cache(race, quick, tmp_path, page):
    """The tests check what these programs print."""
    if quick and page != "updates":
        pytest.skip("compiling cannot be made quick")
    caches = (tmp_path / f"cache{k}" for k in itertools.count())
    ours = Contender("fastrl", process(tmp_path / "job.py", FIRST_PROGRAMS[page], caches))
    race(f"C1 {page}", ours, Target([], seconds=6), rounds=1)
