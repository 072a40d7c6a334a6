"""Run a learner and its environment in the compiled loop, a short slice at a time."""

from typing import Any, Self

import numpy as np

from .._compiled_env.compiled_env import CompiledEnv
from .._io.fields import Fields
from .._mdp.mdp import MDP
from .._mdp.simulation import start_slots
from .._mdp.task import start_distribution
from .._utils import checks as check
from .._utils.messages import brief
from ..kernels.compiler.jit import Array
from ..kernels.embedding.checked_calls import DIVERGED, OK
from ..kernels.envs import compiled_env_loop, model_loop
from ..kernels.envs.simulator import Aliased
from .collector import Collector
from .history import EpisodeLog
from .model_stepper import Stepper
from .pacing import Pace
from .saved_env import describe, is_endless, is_saved


class _CompiledCollector(Collector):
    compiled = True

    def __init__(self, source: Any) -> None:
        self.source, self.time_limit, self.endless = source, source.time_limit, is_endless(source)

    @property
    def length(self) -> int:
        return max(0, int(self._episode["length"][0]))

    @property
    def under_way(self) -> tuple[int, float]:
        length = self._episode["length"].item()
        return (length, self._episode["total"].item()) if length > 0 else (0, 0.0)

    def begin(self, seed: int, max_length: int = check.UNLIMITED) -> None:
        self._episode = np.zeros(1, model_loop.EPISODE)
        self._episode["length"], self._episode["rng"] = -1, seed
        self._max_length = min(max_length, self.time_limit or check.UNLIMITED)
        self.cuts, self._pace = 0, Pace()

    def compile(self, actor: Any) -> None:
        self.run(actor, 0, 1, EpisodeLog(1))

    def _count(self, finished: int, cut: int, log: EpisodeLog) -> None:
        log.count += finished
        self.cuts += cut if self._max_length != self.time_limit else 0

    def state_dict(self) -> dict[str, Any]:
        episode = {"length": self._episode["length"][0], "return": self._episode["total"][0]}
        return super().state_dict() | describe(self.source) | {"episode": episode}

    def load_state_dict(self, state: Fields, saved_env: Any) -> bool:
        if "episode" not in state or not is_saved(self.source, state, saved_env):
            return False
        episode = state.part("episode")
        self._episode["length"][0] = self._saved_length(episode, least=-1)
        self._episode["total"][0] = check.number("return", episode["return"])
        self._resume(state, episode)
        return True

    def _resume(self, state: Fields, episode: Fields) -> None:
        raise NotImplementedError


class ModelCollector(_CompiledCollector):
    """Draws transitions from an `MDP`."""

    env_id: str | None = None  # The Gymnasium task that the model stands in for.

    def __init__(self, mdp: MDP, exploring_starts: bool, observations: Array | None = None) -> None:
        """`observations` has the learner's number for each state, and last how many there are."""
        super().__init__(mdp)
        self._observations, self._starts = observations, None
        if exploring_starts:
            self._starts = start_slots(start_distribution(None, mdp.terminal))

    def _fork(self) -> Self:
        other = super()._fork()
        other._starts = None
        return other

    def run(self, actor: Any, steps: int, episodes: int, log: EpisodeLog) -> int:
        in_python = actor._runs_python
        simulator: Any = self.source._gym_simulator if in_python else self.source._simulator
        if self._starts is not None:
            simulator = simulator._replace(start=self._starts)
        if in_python:
            return self._run_in_python(actor, simulator, steps, episodes, log)
        if self._observations is not None:
            simulator = Aliased._make((*simulator, self._observations))
        learner = actor._state
        with self._pace.slice(steps, None if actor._costly_steps else actor._spec) as most:
            taken, finished, cut = self._loop(learner, simulator, most, log.room(episodes))
        self._count(finished, cut, log)
        if learner.control["diverged"][0]:
            learner.control["diverged"] = False
            if self._episode["length"].min() < 0:
                self._abandon(actor)
            actor._raise(DIVERGED)
        return taken

    def _loop(self, learner: Any, simulator: Any, most: int, room: tuple[Array, Array]) -> Any:
        return model_loop.run(learner, simulator, self._episode, self._max_length, most, *room)

    def _step(self, stepper: Stepper, steps: int, episodes: int, log: EpisodeLog) -> int:
        return stepper.run(self._episode, steps, episodes, log)

    def _abandon(self, actor: Any) -> None:
        self._episode["length"] = -1
        actor.end_episode()

    def _run_in_python(
        self, actor: Any, simulator: Any, steps: int, episodes: int, log: EpisodeLog
    ) -> int:
        if not steps:
            actor._compile()
        stepper = Stepper(actor, self.source, simulator, self._observations, self._max_length)
        try:
            taken = self._step(stepper, steps, episodes, log)
        except BaseException:  # The actor may or may not have learnt from that step.
            self._abandon(actor)
            raise
        self._count(0, stepper.cuts, log)
        return taken

    def state_dict(self) -> dict[str, Any]:
        state, episode = super().state_dict(), self._episode[0]
        state["episode"] |= {name: episode[name] for name in ("state", "next_start")}
        state["episode"]["generator"] = episode["rng"]["state"]
        state["observations"] = self._observations
        return state if self.env_id is None else state | {"id": self.env_id}

    def _resume(self, state: Fields, episode: Fields) -> None:
        own = self._episode[0]
        if "id" in state:  # Gymnasium would import whatever comes before a colon.
            self.env_id = str(state["id"]).rpartition(":")[2]
        own["rng"]["state"] = check.count("generator", episode["generator"], most=2**64 - 1)
        for name in ("state", "next_start") if own["length"] >= 0 else ():
            own[name] = self.source._live_state(name, episode[name])


class CompiledEnvCollector(_CompiledCollector):
    """Steps a `CompiledEnv`. For an actor that runs the user's code, it does so from Python."""

    source: CompiledEnv

    @property
    def length(self) -> int:
        return super().length if self._stepped is None else self._stepped.length

    @property
    def under_way(self) -> tuple[int, float]:
        return super().under_way if self._stepped is None else self._stepped.under_way

    def begin(self, seed: int, max_length: int = check.UNLIMITED) -> None:
        super().begin(seed, max_length)
        self._instance = self.source._start(seed)
        self._stepped: Any = None

    def run(self, actor: Any, steps: int, episodes: int, log: EpisodeLog) -> int:
        agent, env = getattr(actor, "greedy_agent", actor), self._instance.handle
        greedy = agent is not actor
        if actor._runs_python != (self._stepped is not None):
            self._change_over(actor)
        if self._stepped is not None:
            taken = self._stepped.run(actor, steps, episodes, log) if steps else 0
            self.cuts = self._stepped.cuts
            return taken
        width = self.source._layout.width
        growth = None if width is None else agent._growth(width, adds=not greedy)
        task = agent._embedded, growth, env, self._episode, greedy, self._max_length
        with self._pace.slice(steps) as most:
            result = compiled_env_loop.run(*task, most, *log.room(episodes))
        taken, finished, cut, code = result
        self._count(finished, cut, log)
        if code != OK:
            if code != DIVERGED:
                self._episode["length"] = -1
                actor.end_episode()
            if code == compiled_env_loop.ENV_FAULT:
                self._instance.raise_fault()
            agent._raise(code, f"the env is at {brief(env.observation)}")
        return taken

    def _change_over(self, actor: Any) -> None:
        """Begin a new episode in Python after one in compiled code, or the other way round."""
        if self.length:
            actor.end_episode()
        self._episode["length"] = -1
        if self._stepped is None:
            self._step_from_python(int(self._instance.rng.integers(2**62)))
        else:
            self._stepped = None

    def _step_from_python(self, seed: int) -> None:
        from .gym_collector import EnvCollector

        self._stepped = EnvCollector(self.source.to_gymnasium(), None, shared=False)
        self._stepped.begin(seed, self._max_length)

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        state["episode"] |= self._instance.state_dict()
        state["episode"]["generator"] = self._instance.rng.bit_generator.state
        stepped = self._stepped and self._stepped.state_dict()["stepped"]
        return state | {"masked": self.source.masked, "stepped": stepped}

    def _resume(self, state: Fields, episode: Fields) -> None:
        self._instance.load_state_dict(episode)
        self._instance.rng.bit_generator.state = episode["generator"]
        if "stepped" in state:
            self._step_from_python(0)
            self._stepped.resume(state.part("stepped"))
