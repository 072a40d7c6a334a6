"""Run a learner and its environment in one compiled loop, a short slice at a time."""

from typing import Any, Self

import numpy as np

from .._compiled_env.compiled_env import CompiledEnv
from .._core.agent import Runner
from .._core.history import EpisodeLog
from .._mdp.mdp import MDP, start_distribution
from .._mdp.simulation import start_slots
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.embedding.checked_calls import DIVERGED, OK
from ..kernels.envs.simulator import Aliased
from ..kernels.td import compiled_env_loop, loop
from .evaluation import Greedy
from .pacing import Pace


class _Compiled(Runner):
    @property
    def length(self) -> int:
        return max(0, int(self._episode["length"][0]))

    def begin(self, seed: int, max_length: int = check.UNLIMITED) -> None:
        self._episode = np.zeros(1, loop.EPISODE)
        self._episode["length"], self._episode["rng"] = -1, seed
        self._max_length = min(max_length, self.time_limit or check.UNLIMITED)
        self.cuts, self._pace = 0, Pace()

    def compile(self, actor: Any) -> None:
        self.run(actor, 0, 1, EpisodeLog(1))

    def _count(self, finished: int, cut: int, log: EpisodeLog) -> None:
        log.count += finished
        self.cuts += cut if self._max_length != self.time_limit else 0


class Simulating(_Compiled):
    """A model."""

    def __init__(self, mdp: MDP, any_start: bool, rows: Array | None = None) -> None:
        """`rows` are the observations of a stochastic model's states, and last their number."""
        self._mdp, self._rows, self.time_limit = mdp, rows, mdp.time_limit
        self._starts = start_slots(start_distribution(None, mdp.terminal)) if any_start else None
        self.endless = mdp.time_limit is None and not mdp._dynamics.terminates

    def fork(self) -> Self:
        other = super().fork()
        other._starts = None
        return other

    def run(self, actor: Any, steps: int, episodes: int, log: EpisodeLog) -> int:
        simulator: Any = self._mdp._simulator
        if self._starts is not None:
            simulator = simulator._replace(start=self._starts)
        if self._rows is not None:
            simulator = Aliased._make((*simulator, self._rows))
        learner, task = actor._state, (simulator, self._episode, self._max_length)
        with self._pace.slice(steps, actor._task) as most:
            taken, finished, cut = loop.run(learner, *task, most, *log.room(episodes))
        self._count(finished, cut, log)
        if learner.control["diverged"][0]:
            learner.control["diverged"] = False
            if self._episode["length"][0] < 0:
                actor.end_episode()
            actor._raise(DIVERGED)
        return taken


class Hosting(_Compiled):
    """A compiled env. An actor that asks a Python function for its actions steps it from Python."""

    def __init__(self, env: CompiledEnv) -> None:
        self._env, self.time_limit = env, env.time_limit

    @property
    def length(self) -> int:
        return super().length if self._stepped is None else self._stepped.length

    def begin(self, seed: int, max_length: int = check.UNLIMITED) -> None:
        super().begin(seed, max_length)
        self._running = self._env._start(seed)
        self._stepped: Runner | None = None

    def run(self, actor: Any, steps: int, episodes: int, log: EpisodeLog) -> int:
        greedy = isinstance(actor, Greedy)
        agent, env = actor.agent if greedy else actor, self._running.handle
        if (not greedy and agent._asker is not None) != (self._stepped is not None):
            self._change_over(agent)
        if self._stepped is not None:
            taken = self._stepped.run(actor, steps, episodes, log) if steps else 0
            self.cuts = self._stepped.cuts
            return taken
        task = agent._embedded, env, self._episode, greedy, self._max_length
        with self._pace.slice(steps) as most:
            result = compiled_env_loop.run(*task, most, *log.room(episodes))
        taken, finished, cut, code = result
        self._count(finished, cut, log)
        if code != OK:
            if code != DIVERGED:
                self._episode["length"] = -1
                actor.end_episode()
            if code == compiled_env_loop.ENV_FAULT:
                self._running.raise_fault()
            agent._raise(code, f"the env is at {env.observation}")
        return taken

    def _change_over(self, actor: Any) -> None:
        from .._core.collector import rollout

        if self.length:
            actor.end_episode()
        self._episode["length"] = -1
        if self._stepped is None:
            self._stepped = rollout(self._env.to_gymnasium())
            self._stepped.begin(int(self._running.rng.integers(2**62)), self._max_length)
        else:
            self._stepped = None
