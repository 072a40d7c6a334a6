"""Carry out the runs of a sweep in a worker."""

import copy
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._core.history import History
from .._features.functions import FunctionFeatures
from .._mdp.mdp import MDP
from .._td.agent import TDAgent
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from . import averages
from .settings import Learner, Setting, describe

MOST_POINTS = 1000  # A curve is capped, so memory does not grow with a run's length.
NO_EPISODE = "no episode ended, so there is no return; run longer or pass metric="
_LONG_STEPS = 10**6  # A run this long holds the GIL for a few percent of its time.


class _FailedRunError(Exception):
    """A run has no finite score."""


def _recent_return(agent: Any, share: int) -> float:
    """The mean of the last 1/`share` of the returns, or of the rewards if no episode ended."""
    returns, steps = agent.history.returns, int(agent.history.spans.sum())
    if steps:
        ends = np.array([steps - math.ceil(steps / share), steps])
        return averages.reward_by_steps(agent.history, ends)[1]
    if not (n := math.ceil(len(returns) / share)):
        raise _FailedRunError(NO_EPISODE)
    with np.errstate(all="ignore"):
        return returns[-n:].sum() / n


def _greedy_return(agent: Any) -> float:
    return agent.evaluate(episodes=100, progress=False).mean()


_OF_HISTORY = {
    "mean_return": partial(_recent_return, share=1),
    "final_return": partial(_recent_return, share=10),
}
METRICS: dict[str, Any] = {**_OF_HISTORY, "greedy_return": _greedy_return}


class Run(NamedTuple):
    learner: Learner
    setting: Setting
    seed: int


class BatchResult(NamedTuple):
    """The results of consecutive runs, from run number `first` on. Failed ones are NaN."""

    first: int
    scores: Array
    curves: Array
    failures: dict[int, str]  # The key is the run's number.
    seconds: float
    continuing: list[int]  # The runs whose curves are of reward per step, as no episode ended.


class SweepPlan:
    """What all runs share. It is not a dataclass, because Dask would rebuild one field by field."""

    abandoned = False

    def __init__(
        self,
        env: Any,
        fixed: Setting,
        unit: str,
        length: int,
        every: int | None,
        metric: Callable[[Any], Any],
    ) -> None:
        self.env, self.fixed, self.metric = env, fixed, metric
        self.unit, self.length = unit, length
        # These metrics read the whole history once, since no episode may end within `every`.
        self.scores_history = metric in _OF_HISTORY.values()
        self.every = None if self.scores_history else every
        # Threads start at once and share memory, but only compiled code runs in parallel.
        built_in, per_call = metric in METRICS.values(), min(length, self.every or length)
        self.prefers_threads = built_in and unit == "steps" and per_call >= _LONG_STEPS
        if every is None:
            self.ends = averages.bin_ends(length, MOST_POINTS)
        else:
            self.ends = np.append(np.arange(every, length, every), length)

    def check_arguments(self, run: Run) -> None:
        """Make the run's agent without training it, so that a bad argument raises at once."""
        with self._agent(run) as agent:
            self.prefers_threads &= _runs_compiled(agent)

    def run_batch(self, first: int, runs: list[Run]) -> BatchResult:
        scores, curves = np.full(len(runs), np.nan), np.full((len(runs), len(self.ends)), np.nan)
        failures, continuing, began = {}, [], time.perf_counter()
        for k, run in enumerate(runs):
            with self._agent(run) as agent, one_torch_thread():
                try:
                    scores[k], curves[k] = self._train(agent)
                    if self.every is None and len(agent.history.spans):
                        continuing.append(first + k)
                except (FloatingPointError, _FailedRunError) as error:
                    failures[first + k] = str(error)
        return BatchResult(first, scores, curves, failures, time.perf_counter() - began, continuing)

    @contextmanager
    def _agent(self, run: Run) -> Iterator[Any]:
        env = None
        try:
            env = self.env() if callable(self.env) else _copy_for_run(self.env)
            arguments = {name: _copy_for_run(x) for name, x in (self.fixed | run.setting).items()}
            yield run.learner(env, seed=run.seed, **arguments)
        except Exception as error:
            error.add_note(f"in the run with {describe(run.setting | {'seed': run.seed})}")
            raise
        finally:
            if hasattr(env, "close"):
                env.close()  # type: ignore[union-attr]

    def _train(self, agent: Any) -> tuple[float, Array]:
        if self.every is None:
            history = self._learn(agent, self.length)
            curve_of = averages.reward_by_steps if len(history.spans) else averages.BY[self.unit]
            return self._measure(agent), curve_of(history, self.ends)
        curve = np.empty(len(self.ends))
        for k, done in enumerate(range(0, self.length, self.every)):
            self._learn(agent, min(self.every, self.length - done))
            curve[k] = self._measure(agent)
        shares = np.diff(self.ends, prepend=0) / self.length  # The last interval may be shorter.
        return (curve * shares).sum(), curve

    def _learn(self, agent: Any, length: int) -> History:
        return agent.learn(**{self.unit: length}, progress=False, callback=self._raise_if_abandoned)

    def _raise_if_abandoned(self, agent: Any) -> None:
        """Stop a thread after Ctrl-C or an error. joblib can only kill worker processes."""
        if self.abandoned:
            raise RuntimeError("the sweep has ended")

    def _measure(self, agent: Any) -> float:
        value = self.metric(agent)
        score = value if isinstance(value, float) else check.number("the metric's result", value)
        if not math.isfinite(score):
            raise _FailedRunError(f"the metric is {score}")
        return score


def _runs_compiled(agent: Any) -> bool:
    if not isinstance(agent, TDAgent) or isinstance(agent.features, FunctionFeatures):
        return False
    return agent._collector is not None and agent._collector.compiled and not agent._runs_python


def _copy_for_run(value: Any) -> Any:
    """A copy of what a run could change, such as an env object or a network."""
    shared = isinstance(value, float | int | str | MDP | np.ndarray)
    return value if shared else copy.deepcopy(value)


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Torch's sums depend on its thread count, so fix that count for every `n_jobs`."""
    torch = sys.modules.get("torch")
    if torch is None or (before := torch.get_num_threads()) == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
