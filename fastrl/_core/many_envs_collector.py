"""Draw transitions from several simulations of one `MDP`, which take turns."""

import time
from typing import Any, Self

import numpy as np

from .._io.fields import Fields
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.envs import many_envs_loop
from .collector import MOST_STEPS
from .compiled_collector import ModelCollector
from .history import EpisodeLog
from .model_stepper import Stepper
from .pacing import SLICE_SECONDS


class ManyEnvsCollector(ModelCollector):
    """A run can stop inside a round, whose other transitions then wait for the next run."""

    def __init__(self, one: ModelCollector, n_envs: int) -> None:
        vars(self).update(vars(one))
        self._one, self._n_envs = one, n_envs

    @property
    def length(self) -> int:
        return max(0, int(self._episode["length"].max()))

    @property
    def under_way(self) -> tuple[int, float]:
        begun = self._episode[self._episode["length"] > 0]
        return int(begun["length"].sum()), float(begun["total"].sum())

    def begin(self, seed: int, max_length: int = check.UNLIMITED) -> None:
        super().begin(seed, max_length)
        self._episode = self._episode.repeat(self._n_envs)
        streams = np.random.SeedSequence(seed).generate_state(self._n_envs - 1, np.uint64)
        self._episode["rng"]["state"][1:] = streams
        self._outcomes = np.zeros(self._n_envs, many_envs_loop.OUTCOME)
        self._turn = np.zeros(1, np.uint64)

    def _fork(self) -> Self:
        """An evaluation runs one episode after another, so that short ones are not favoured."""
        return self._one._fork()  # type: ignore[return-value]

    def drop_waiting(self, actor: Any) -> None:
        """Those envs have not moved yet, so they act again in a new round."""
        self._turn[0] = 0

    def _abandon(self, actor: Any) -> None:
        self._turn[0] = 0
        super()._abandon(actor)

    def _loop(self, learner: Any, simulator: Any, most: int, room: tuple[Array, Array]) -> Any:
        envs = self._episode, self._outcomes, self._turn
        return many_envs_loop.run(learner, simulator, *envs, self._max_length, most, *room)

    def _step(self, stepper: Stepper, steps: int, episodes: int, log: EpisodeLog) -> int:
        last_episode, deadline = log.count + episodes, time.monotonic() + SLICE_SECONDS
        envs, taken = [self._episode[k : k + 1] for k in range(self._n_envs)], 0
        while taken < steps and log.count < last_episode:
            for k, current in enumerate(envs if self._turn[0] == 0 else ()):
                self._outcomes[k] = stepper.act(current, env_index=k)
            k = int(self._turn[0])
            action, reward, next_state = self._outcomes.item(k)
            stepper.observe(envs[k], action, reward, next_state, log, env_index=k)
            self._turn[0], taken = (k + 1) % self._n_envs, taken + 1
            if time.monotonic() > deadline:
                break
        return taken

    def state_dict(self) -> dict[str, Any]:
        names = "state", "length", "total", "next_start"
        envs = {name: self._episode[name] for name in names} | {"turn": self._turn[0]}
        envs |= {"generator": self._episode["rng"]["state"], "outcomes": self._outcomes}
        return super().state_dict() | {"envs": envs}

    def _resume(self, state: Fields, episode: Fields) -> None:
        """A file without `envs` has the episode of env 0 only."""
        super()._resume(state, episode)
        own, outcomes, mdp = self._episode, self._outcomes, self.source
        if "envs" not in state:
            return
        envs = state.part("envs")
        for name in "state", "length", "total", "next_start":
            envs.fill(name, own[name])
        envs.fill("generator", own["rng"]["state"])
        envs.fill("outcomes", outcomes)
        check.indices("length", own["length"], (self.time_limit or MOST_STEPS) + 1, first=-1)
        check.require("length", own["length"], own["length"] != self.time_limit, "a shorter one")
        check.finite("total", own["total"])
        check.finite("reward", outcomes["reward"])
        check.indices("next_state", outcomes["next_state"], mdp.n_states + 1)
        for name in "state", "next_start":
            states = check.indices(name, own[name], mdp.n_states)
            live = ~mdp.terminal[states] | (own["length"] < 0)
            check.require(name, states, live, "a state that is not terminal")
        self._turn[0] = turn = check.count("turn", envs["turn"], most=self._n_envs - 1)
        actions = check.indices("action", outcomes["action"], mdp.n_actions)
        waits = np.arange(self._n_envs) >= (turn or self._n_envs)
        valid = mdp.valid[own["state"], actions] & (own["length"] >= 0)
        check.require("action", actions, valid | ~waits, "a valid one")
