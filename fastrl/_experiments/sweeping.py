"""Run a learner for every setting and seed, on joblib."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .._compiled_env.compiled_env import CompiledEnv
from .._mdp.mdp import MDP
from .._mdp.saving import with_attributes
from .._utils import checks as check
from .._utils.habits import advising
from .._utils.messages import brief
from .._utils.terminal import Progress
from . import settings
from .result import Failure, SweepResult
from .runs import METRICS, MOST_POINTS, NO_EPISODE, BatchResult, Run, SweepPlan, one_torch_thread
from .settings import LEARNER, MOST_RUNS, Learner, identity, label

if TYPE_CHECKING:
    import gymnasium as gym

_MOST_JOBS = 1024
_BATCH_SECONDS = 0.02, 0.5  # Dispatch costs 2 ms a batch, and the bar moves once a batch.


@advising
def sweep(
    learner: Learner | Sequence[Learner] | Mapping[str, Learner],
    env: MDP | CompiledEnv | str | gym.Env[Any, Any] | gym.vector.VectorEnv | Callable[[], object],
    grid: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    *,
    seeds: ArrayLike = 10,
    episodes: int | None = None,
    steps: int | None = None,
    fixed: Mapping[str, Any] | None = None,
    metric: str | Callable[[Any], Any] = "mean_return",
    minimize: bool = False,
    every: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> SweepResult:
    """Train `learner(env, seed=seed, **fixed, **setting)` for every setting and seed.

    Parameters
    ----------
    learner : callable, or a list or dict of callables
        A learner's class, or a function that makes an agent. Several are compared with each other.
    env : MDP, CompiledEnv, str, Gymnasium env or callable
        What the learner takes, or a function that makes it. Each run gets its own copy of an env
        object, which is closed afterwards.
    grid : dict of lists, or a list of such dicts, optional
        The values to try for each argument. Every combination within a dict is a setting.
    seeds : int or array_like of int, default 10
        A count n, for the seeds 0 to n − 1, or the seeds. Every setting gets the same ones.
    episodes, steps : int, optional
        The length of each run. Pass exactly one of them.
    fixed : dict, optional
        Arguments that all runs share.
    metric : str or callable, default "mean_return"
        A run's score: "mean_return", "final_return" (over the last tenth of its episodes),
        "greedy_return" (over 100 episodes of `evaluate`), or a function of the agent. If no run
        ends an episode, the first two and the curves are of reward per step.
    minimize : bool, default False
        Whether the least score is the best.
    every : int, optional
        Measure the metric at intervals of this many episodes or steps. Those values are the run's
        curve, and its score is their mean, weighted by the intervals' lengths. With "mean_return"
        and "final_return", `every` only spaces the points of the curve.
    n_jobs : int, optional
        The number of workers, or -1 for one per core. The default is 1, or what
        `joblib.parallel_config` says. The results are the same for any number.
    progress : bool, optional
        Whether to show a progress bar. By default a long sweep shows one on a terminal.

    Returns
    -------
    SweepResult
        The score and the learning curve of every run.

    Warns
    -----
    RuntimeWarning
        If runs diverge or their metric is not finite. They are recorded as failed. Any other
        error ends the sweep, with a note that names the setting and the seed.

    Examples
    --------
    >>> cliff = fastrl.envs.cliff_walking()
    >>> result = fastrl.sweep(fastrl.Sarsa, cliff, {"alpha": [0.01, 0.5]}, episodes=100)
    >>> result.best
    {'alpha': 0.5}
    """
    if (episodes is None) == (steps is None):
        raise TypeError("sweep needs either episodes= or steps=")
    if not isinstance(fixed, Mapping | None):
        raise TypeError(f"fixed is {brief(fixed)}; expected a dict of arguments")
    fixed = dict(fixed or {})
    unit, length = ("steps", steps) if episodes is None else ("episodes", episodes)
    length, minimize = check.count(unit, length, least=1), check.switch("minimize", minimize)
    every = None if every is None else check.count("every", every, least=1)
    metric = metric if callable(metric) else check.choice("metric", metric, list(METRICS))
    n_jobs = None if n_jobs is None else check.count("n_jobs", n_jobs, -_MOST_JOBS, _MOST_JOBS)
    if n_jobs == 0:
        raise ValueError("n_jobs is 0; expected a number of workers, or -1 for all cores")
    learners, seeds = settings.learners_by_name(learner), settings.read_seeds(seeds)
    tried = settings.combinations(grid, fixed, ["env", "seed"] + [LEARNER] * (None not in learners))
    n_points = min(length, MOST_POINTS) if every is None else -(-length // every)
    shape = len(learners) * len(tried), len(seeds), n_points
    if shape[0] * shape[1] > MOST_RUNS or math.prod(shape) > check.MAX_PAIRS:
        raise ValueError(
            "{:,} settings, {:,} seeds and curves of {:,} points (see every=) ".format(*shape)
            + f"make more than {check.MAX_PAIRS:,} values or {MOST_RUNS:,} runs"
        )
    measure = metric if callable(metric) else METRICS[metric]
    plan = SweepPlan(env, fixed, unit, length, every, measure)

    # Order the runs by seed, so that slow settings are spread over the batches.
    makers = learners.values()
    runs = [Run(make, x, seed) for seed in seeds for make in makers for x in tried]
    scores, curves = np.empty(shape[:2]), np.empty(shape)
    reasons: dict[int, str] = {}
    continuing: list[int] = []
    batches = _run_batches(plan, runs, n_jobs)
    with closing(Progress(progress, len(runs), "run")) as bar, one_torch_thread(), closing(batches):
        _check_each_value(plan, runs[: shape[0]])
        done = 0
        for batch in batches:
            place = np.divmod(batch.first + np.arange(len(batch.scores)), shape[0])[::-1]
            scores[place], curves[place] = batch.scores, batch.curves
            reasons.update(batch.failures)
            continuing += batch.continuing
            done += len(batch.scores)
            bar.update(done, lambda: f"{len(reasons)} failed" if reasons else "")

    name = label(metric).replace("<lambda>", "score")
    curve_name = "return" if plan.every is None else name
    if continuing and len(continuing) + len(reasons) == len(runs):
        curve_name = "reward_per_step"
        name = name.replace("return", curve_name) if plan.scores_history else name
    else:  # A reward per step cannot be ranked or averaged with the other runs' returns.
        place = np.divmod(np.array(continuing, int), shape[0])[::-1]
        curves[place] = np.nan
        if plan.scores_history:
            scores[place] = np.nan
            reasons |= dict.fromkeys(continuing, NO_EPISODE)

    named = [x if key is None else {LEARNER: key} | x for key in learners for x in tried]
    failures = [Failure(named[k % shape[0]], runs[k].seed, reasons[k]) for k in sorted(reasons)]
    if failures:
        message = f"{len(failures):,} of {len(runs):,} runs failed, and means leave them out"
        warnings.warn(f"{message}. The first: {failures[0]}", RuntimeWarning, 3)
    return SweepResult(
        named, list(seeds), scores, curves, plan.ends, failures, name, minimize, unit, curve_name
    )


def _check_each_value(plan: SweepPlan, runs: list[Run]) -> None:
    """Make an agent with each value of the grid, so that a bad one raises before any training."""
    seen: set[Any] = set()
    for run in runs:
        values = {(id(run.learner), k, identity(x)) for k, x in [*run.setting.items(), ("", 0)]}
        if not values <= seen:
            plan.check_arguments(run)
            seen |= values


def _run_batches(plan: SweepPlan, runs: list[Run], n_jobs: int | None) -> Generator[BatchResult]:
    import joblib

    backend, configured = joblib.parallel.get_active_backend()
    n_jobs = configured if n_jobs is None else n_jobs  # `prefer=` would reset it to 1.
    # joblib's "multiprocessing" backend gives its results only at the end.
    return_as = "generator_unordered" if backend.supports_return_generator else "list"
    prefer = "threads" if plan.prefers_threads else None  # `parallel_config` overrides this.
    # Map large arrays copy-on-write. Numba would compile every loop again for read-only ones.
    pool = joblib.Parallel(n_jobs, return_as=return_as, prefer=prefer, batch_size=1, mmap_mode="c")
    workers = joblib.effective_n_jobs(pool.n_jobs)
    if workers > 1 and isinstance(plan.env, MDP) and plan.env._env is None:
        plan.env = _Prebuilt(plan.env)
    task, pace = joblib.delayed(plan.run_batch), _Pace()
    try:
        for batch in pool(task(k, runs[k:stop]) for k, stop in pace.batches(len(runs), workers)):
            pace.runs, pace.seconds = pace.runs + len(batch.scores), pace.seconds + batch.seconds
            yield batch
    finally:
        plan.abandoned = True


class _Prebuilt:
    """Returns a model when called, and pickles as that model with its tables already built.

    A model's own pickle is copied and checked when read, which a worker would repeat for every
    batch. These arrays are the same objects each time, so joblib maps them into memory once.
    """

    def __init__(self, mdp: MDP) -> None:
        self._mdp, self._attributes = mdp, vars(mdp) | {"_simulator": mdp._simulator}

    def __call__(self) -> MDP:
        return self._mdp

    def __reduce__(self) -> tuple[Any, ...]:
        return with_attributes, (type(self._mdp), self._attributes)


class _Pace:
    """Sizes the next batches by the number of runs done so far and the time they took."""

    runs, seconds = 0, 0.0

    def batches(self, n_runs: int, workers: int) -> Iterator[tuple[int, int]]:
        """Yield (first, stop) ranges of runs. They shrink, so that the workers finish together."""
        first = 0
        while first < n_runs:
            size = n_runs / (workers * 50)
            if self.seconds:
                least, most = (x * self.runs / self.seconds for x in _BATCH_SECONDS)
                size = min(max((n_runs - first) / (2 * workers), least), most)
            yield first, (first := min(first + max(int(size), 1), n_runs))
