"""What all learners share, whatever holds their values: running an env to learn or to evaluate."""

import copy
import threading
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any, Self

import numpy as np

from .._io.writing import Savable
from .._utils import checks as check
from .._utils.terminal import Progress, deferred_interrupt, insistent_interrupt
from ..kernels.compiler.jit import Array
from .history import MAX_HISTORY, NO_HISTORY, EpisodeLog, History

_REPORT_SECONDS = 0.1
_MOST_EVALUATED = 2**30  # episodes, at 16 bytes each


class Runner(ABC):
    """An environment with its episodes under way.

    It runs an actor: anything with a learner's `act`, `observe` and `end_episode`.
    """

    n_envs = 1
    time_limit: int | None  # the environment's own
    env_id: str | None = None  # of a stepped env that was made from its id
    endless = False  # whether it is known that no episode ever ends
    cuts: int  # episodes that `max_length` ended

    @property
    @abstractmethod
    def length(self) -> int:
        """The steps of the longest episode under way."""

    @abstractmethod
    def begin(self, seed: int, max_length: int = check.UNLIMITED) -> None:
        """Seed the environment. The next step is an episode's first."""

    @abstractmethod
    def run(self, actor: Any, steps: int, episodes: int, log: EpisodeLog) -> int:
        """Take up to `steps` steps and `episodes` episodes, but return soon. Return the steps."""

    def compile(self, actor: Any) -> None:
        """Compile what `run` needs, which may take seconds."""
        getattr(actor, "_compile", lambda: None)()

    def require_present(self) -> None:  # noqa: B027 (most runners have nothing to say)
        """Raise if this only stands for an env that was not loaded."""

    def fork(self) -> Self:
        """A runner of the same task, from its own starts. Call `begin` next."""
        return copy.copy(self)

    def sparing(self, other: "Runner") -> AbstractContextManager[None]:
        """A block in which `other` can run without disturbing this one's episodes."""
        return nullcontext()


class BaseAgent(Savable, ABC):
    _log: EpisodeLog | None = None  # while it learns
    _thread = 0  # in which it learns

    def __init__(self, runner: Runner | None, env_seed: int, evaluation_seed: int) -> None:
        self._runner, self._evaluation_seed = runner, evaluation_seed
        if runner is not None:
            runner.begin(env_seed)
        self._history = NO_HISTORY

    @abstractmethod
    def _evaluator(self, env: Any) -> Runner:
        """A runner of another env, which must fit the agent."""

    @abstractmethod
    def _follower(self, runner: Runner, policy: Any, seed: int) -> Any:
        """An actor that learns nothing, and follows `policy` or else the one to evaluate."""

    def _env_to_evaluate(self, env: Any) -> AbstractContextManager[Any]:
        return nullcontext(env)

    def _longest_evaluation(self) -> int:
        return 10_000

    def _run(
        self,
        runner: Runner,
        steps: int,
        episodes: int,
        progress: bool | None,
        report: Callable[[], bool],
    ) -> None:
        assert self._log is not None
        drive(runner, self, steps, episodes, self._log, progress, report)

    def learn(
        self,
        *,
        steps: int | None = None,
        episodes: int | None = None,
        progress: bool | None = None,
        callback: Callable[[Self], Any] | None = None,
        max_history: int | None = MAX_HISTORY,
    ) -> History:
        """Take `steps` steps or finish `episodes` episodes; given both, stop at the first.

        The next call carries on where this one stopped, after Ctrl-C too. `callback(agent)` is
        called about ten times a second and at the end, and stops the run by returning False.
        `progress` turns the bar on or off; by default a long run shows it on a terminal.
        Past `max_history` episodes, the history holds means of groups of them; None keeps each.
        """
        runner = self._own_runner("learn needs an env; drive it by act and observe")
        if steps is None and episodes is None:
            raise TypeError("learn needs steps= or episodes=")
        if callback is not None and not callable(callback):
            raise TypeError(f"callback is {callback!r}; expected a function of the agent")
        if steps is None and runner.endless:
            raise ValueError("this model has no termination and no time_limit; pass steps=")
        steps, episodes = check.limit("steps", steps), check.limit("episodes", episodes)
        most = check.limit("max_history", max_history, least=1)

        def report() -> bool:
            verdict = None if callback is None else callback(self)
            return not isinstance(verdict, bool | np.bool_) or bool(verdict)

        # Room that stays untouched costs nothing, whereas growing costs a tenth of a fast run.
        log = EpisodeLog(min(steps // 8, episodes, MAX_HISTORY + 1), most)
        self._require_ready()
        thread = threading.get_ident()
        if self._log is not None:
            raise RuntimeError("this agent is learning already, in a callback or another thread")
        try:
            self._log, self._thread, self._history = log, thread, NO_HISTORY
            self._run(runner, steps, episodes, progress, report)
        finally:
            # The first stands if Ctrl-C stops the second, which may copy much.
            self._log, self._history = None, log.history()
            self._history = log.closed()
        return self._history

    def _require_ready(self) -> None:
        """Raise for what would stop `learn` before its first step."""
        self._require_at_rest()

    def evaluate(
        self,
        *,
        episodes: int = 100,
        env: Any = None,
        policy: Any = None,
        max_steps: int | None = None,
        seed: check.Seed = None,
        progress: bool | None = None,
    ) -> Array:
        """Undiscounted returns, (episodes,). Learning is not affected.

        They are those of `policy`, else of the given policy whose values the agent learns, else of
        `greedy_policy()`. It runs on `env`, or else on the agent's own. An episode is cut at
        `max_steps`, with a warning; the default is the env's time limit, or else 10,000 or the
        number of states, whichever is more. Without a `seed`, calls meet the same random numbers.
        """
        self._require_at_rest()
        episodes = check.count("episodes", episodes, 1, _MOST_EVALUATED)
        with self._env_to_evaluate(env) as env:
            runner = self._own_runner("pass env=").fork() if env is None else self._evaluator(env)
            if max_steps is None:
                max_steps = runner.time_limit or self._longest_evaluation()
            max_steps = check.count("max_steps", max_steps, least=1)
            env_seed = self._evaluation_seed if seed is None else check.seeds(seed, 1)[0]
            follower = self._follower(runner, policy, check.seeds(env_seed, 1)[0])
            runner.begin(env_seed, max_steps)
            log = EpisodeLog(episodes)
            with (self._runner or runner).sparing(runner):
                drive(runner, follower, check.UNLIMITED, episodes, log, progress)
        if runner.cuts:
            message = f"{runner.cuts} of {episodes} episodes were cut at max_steps={max_steps}"
            warnings.warn(f"{message}; the policy may never end", RuntimeWarning, 2)
        return log.history().returns

    def _own_runner(self, advice: str) -> Runner:
        if self._runner is None:
            raise TypeError(f"this {type(self).__name__} was made without an env: {advice}")
        self._runner.require_present()
        return self._runner

    @property
    def history(self) -> History:
        """The episodes of the latest call to `learn`, also while it runs or if it was stopped."""
        return self._history if (log := self._log) is None else log.history()

    def _require_at_rest(self) -> None:
        """A compiled loop works on a copy of the settings, and leaves its state half written."""
        if self._log is not None and self._thread != threading.get_ident():
            raise RuntimeError("this agent is learning in another thread; use learn's callback=")

    def _revision(self) -> object:
        self._require_at_rest()
        return self.steps  # type: ignore[attr-defined]

    def __getstate__(self) -> dict[str, Any]:
        self._require_at_rest()
        return {**vars(self), "_log": None, "_thread": 0, "_history": self.history}

    def __copy__(self) -> Self:
        """Two agents cannot share one episode, so every copy is deep."""
        return copy.deepcopy(self)


def drive(
    runner: Runner,
    actor: Any,
    steps: int,
    episodes: int,
    log: EpisodeLog,
    progress: bool | None,
    report: Callable[[], bool] = lambda: True,
) -> None:
    """Run to the first of two limits, or until `report`, called now and then, returns False."""
    by_steps = steps != check.UNLIMITED
    bar = Progress(progress, steps if by_steps else episodes, "step" if by_steps else "episode")
    taken, due = 0, time.monotonic() + _REPORT_SECONDS
    with closing(bar):
        known = getattr(actor, "_bound", {})  # which an actor empties when its state is replaced
        if "compiled" not in known:
            with insistent_interrupt():
                runner.compile(actor)
            known["compiled"] = True
        done = not (steps and episodes)
        while not done:
            with deferred_interrupt():
                taken += runner.run(actor, steps - taken, episodes - log.count, log)
                log.settle()
            done = taken == steps or log.count == episodes
            if done or time.monotonic() >= due:
                bar.update(taken if by_steps else log.count, log.recent)
                done |= not report()
                due = time.monotonic() + _REPORT_SECONDS
