"""S1: a sweep on two workers, beside one worker, and beside the most that two cores can do.

Processes stay alive between sweeps, so their start is paid by the check and is not timed.
"""

import joblib
import pytest
from joblib.externals.loky import get_reusable_executor

import fastrl

from .harness import Contender, Target

ALPHAS = [0.1, 0.3, 0.5, 0.7]
STUDIES = {
    "4,000 runs of 500 episodes": ("CliffWalking-v1", 1000, {"episodes": 500}),
    "48 runs of 2M steps": ("Taxi-v4", 12, {"steps": 2_000_000}),
}


@pytest.fixture(scope="module", autouse=True)
def workers_end():
    yield
    get_reusable_executor(reuse=True).shutdown()


def mean_returns(model, seeds, length):
    agents = ((fastrl.Sarsa(model, alpha=alpha, seed=seed) for alpha in ALPHAS) for seed in seeds)
    return [[agent.learn(**length).returns.mean() for agent in row] for row in agents]


@pytest.mark.parametrize("study", STUDIES)
def test_two_workers(race, quick, study):
    task, seeds, length = STUDIES[study]
    model, seeds = fastrl.MDP.from_gymnasium(task), 2 if quick else seeds

    def swept(n_jobs):
        options = {"seeds": seeds, "n_jobs": n_jobs, "progress": False, **length}
        return fastrl.sweep(fastrl.Sarsa, model, {"alpha": ALPHAS}, **options).scores.T

    def in_halves():
        pool = joblib.Parallel(2, mmap_mode="c")  # another mode would restart the workers
        halves = range(seeds // 2), range(seeds // 2, seeds)
        first, second = pool(joblib.delayed(mean_returns)(model, x, length) for x in halves)
        return first + second

    race(
        f"S1 sweep on 2 workers, {study}",
        Contender("fastrl", lambda: swept(2)),
        Target([Contender("one worker", lambda: swept(1))], 1.8),
        Target([Contender("2 processes, a bare loop each", in_halves)]),
        rounds=7,
        rtol=1e-12,
    )
