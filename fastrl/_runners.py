"""Run a learner in an environment, a short slice at a time."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from typing import Any, Protocol

import numpy as np

from . import _checks as check
from ._history import EpisodeLog
from ._mdp import MDP
from ._terminal import Progress, deferred_interrupt, insistent_interrupt
from .kernels import loop
from .kernels.jit import Array
from .kernels.learner import Learner

_REPORT_SECONDS = 0.1


class Runner(Protocol):
    """An environment with its episode under way."""

    shape: tuple[int, int]
    valid: Array | None  # None if every action is valid
    terminal: Array
    time_limit: int | None  # the environment's own
    endless: bool  # whether it is known that no episode ever ends
    cuts: int  # episodes that `max_length` ended

    def begin(self, seed: int, max_length: int = check.UNLIMITED) -> None:
        """Seed the environment. The next step is an episode's first."""

    def compile(self, learner: Learner) -> None:
        """Compile what `run` needs, which may take seconds."""

    def run(self, learner: Learner, steps: int, episodes: int, log: EpisodeLog) -> int:
        """Take up to `steps` steps and `episodes` episodes, but return soon. Return the steps."""

    def fork(self) -> "Runner":
        """A runner of the same task with an episode of its own. Call `begin` next."""

    def sparing(self, other: "Runner") -> AbstractContextManager[None]:
        """A block in which `other` can run without disturbing this one's episode."""

    def indices(self, name: str, states: Any) -> Array:
        """The table rows of states as the environment gives them."""


def runner_for(env: Any) -> Runner:
    if isinstance(env, MDP):
        return Compiled(env)
    from . import _gym_table
    from ._stepped import Stepped

    made = _gym_table.make(env)
    # Only Gymnasium's own tasks are known to do exactly what their tables say.
    if isinstance(env, str) and _gym_table.stock_class(made.unwrapped):
        with suppress(_gym_table.NoExactTableError):
            return Compiled(MDP.from_gymnasium(made))
    return Stepped(made)


class Compiled:
    """A model, simulated inside the compiled loop."""

    def __init__(self, mdp: MDP) -> None:
        self._mdp = mdp
        self.shape = mdp.n_states, mdp.n_actions
        self.valid = None if mdp.valid.all() else mdp.valid
        self.terminal = mdp.terminal
        self.time_limit = mdp.time_limit
        self.endless = mdp.time_limit is None and not mdp._dynamics.terminates
        # 3 ms in the cache, and 0.1 s if each step misses it or searches a very wide row.
        self._slice = max(1, 2**19 // (1 + mdp.n_actions // 64))

    def begin(self, seed: int, max_length: int = check.UNLIMITED) -> None:
        self._episode = np.zeros(1, loop.EPISODE)
        self._episode["length"], self._episode["rng"] = -1, seed
        self._max_length = min(max_length, self.time_limit or check.UNLIMITED)
        self.cuts = 0

    def compile(self, learner: Learner) -> None:
        self.run(learner, 0, 1, EpisodeLog(1))

    def run(self, learner: Learner, steps: int, episodes: int, log: EpisodeLog) -> int:
        task = self._mdp._simulator, self._episode, self._max_length
        taken, finished, cut = loop.run(
            learner, *task, min(steps, self._slice), *log.room(episodes)
        )
        log.count += finished
        self.cuts += cut if self._max_length != self.time_limit else 0
        return taken

    def fork(self) -> Runner:
        return Compiled(self._mdp)

    def sparing(self, other: Runner) -> AbstractContextManager[None]:
        return nullcontext()

    def indices(self, name: str, states: Any) -> Array:
        return check.indices(name, states, self.shape[0])


def drive(
    runner: Runner,
    learner: Callable[[], Learner],
    steps: int,
    episodes: int,
    log: EpisodeLog,
    progress: bool | None,
    report: Callable[[], bool] = lambda: True,
) -> None:
    """Run to the first of two limits, or until `report`, called now and then, returns False.

    `learner` is asked for the state anew for each slice, since `report` may change it.
    """
    by_steps = steps != check.UNLIMITED
    bar = Progress(progress, steps if by_steps else episodes, "step" if by_steps else "episode")
    taken, due = 0, time.monotonic() + _REPORT_SECONDS
    with closing(bar):
        with insistent_interrupt():
            runner.compile(learner())
        done = not (steps and episodes)
        while not done:
            state = learner()
            with deferred_interrupt():
                taken += runner.run(state, steps - taken, episodes - log.count, log)
            if state.control["diverged"][0]:
                state.control["diverged"] = False
                raise FloatingPointError("the values diverge: an update overflowed float64")
            done = taken == steps or log.count == episodes
            if done or time.monotonic() >= due:
                bar.update(taken if by_steps else log.count, log.recent)
                done |= not report()
                due = time.monotonic() + _REPORT_SECONDS
