"""Step a Gymnasium env from Python.

Observations and actions pass as the env has them. Entries of the env's `info` reach the actor as
`valid`, `next_valid` and `duration`.
"""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import numpy as np
from gymnasium.vector import AsyncVectorEnv

from .._compiled_env.gym_env import CompiledGymEnv
from .._io.fields import Fields
from .._mdp import gym_table
from .._mdp.gym_env import ModelEnv
from .._utils import checks as check
from .._utils.other_apis import checked_reset, refuse_old_step, spaces_of
from .._utils.wrappers import copies_anew, restored
from ..kernels.compiler.jit import Array
from .collector import Collector
from .env_output import checked_reward, copied, fitted, info_entry, read_flags
from .env_spec import MAX_ENVS
from .env_watch import EnvWatch
from .history import EpisodeLog
from .own_envs import own_entries
from .pacing import SLICE_SECONDS
from .saved_env import describe, is_endless, is_saved

# Many envs keep their seed in an int32, and a vector env adds each env's index to it.
_SEEDS = 2**31 - MAX_ENVS


class GymCollector(Collector):
    """What the collectors of an env and of a vector env share."""

    source: Any = None  # The model or compiled env that `env` only presents, if any.

    def __init__(self, env: Any, mask_key: str | None, shared: bool) -> None:
        """`shared` says that the user holds the env too, and may use it between two runs."""
        self.env, self.mask_key, self.shared = env, mask_key, shared
        self.observation_space, self.action_space = spaces = spaces_of(env)
        own_mask_key, self._info_duration, self.model_masks = own_entries(env, *spaces)
        self.info_mask = mask_key or own_mask_key
        self.time_limit = gym_table.time_limit(env)
        self.recipe: dict[str, str] = {}  # How a file can make the env again, such as by its id.
        self.remake: Callable[[], Any] | None = None  # Makes one more env of this task.

    def begin(self, seed: int, max_length: int = check.UNLIMITED) -> None:
        self._seed: int | None = seed
        self._max_length, self.cuts = max_length, 0
        self._under_way = self._abandoned = False
        self._watch, self._paused = EnvWatch(), True

    def __getstate__(self) -> dict[str, Any]:
        """An env whose copy is made anew is in no episode, and needs a seed."""
        if not (getattr(self, "_under_way", False) and copies_anew(self.env)):
            return vars(self)
        first = getattr(self.env.unwrapped, "envs", [self.env])[0]
        seed = check.seeds(copy.deepcopy(first.np_random), 1)[0]
        return vars(self) | {"_abandoned": True, "_seed": seed}

    def remember(self, field: str, name: str, make: Callable[[str], Any]) -> None:
        """The env is the agent's own, from `make(name)`. A file holds the name as this field."""
        self.recipe, self.remake, self.shared = {field: name}, partial(make, name), False

    def abandon(self) -> None:
        """Have the next run end the actor's episodes, and begin new ones."""
        self._abandoned = True

    def pause(self) -> None:
        if self.shared and not self._paused:
            self._watch.pause(self.env)
        self._paused = True

    def run(self, actor: Any, steps: int, episodes: int, log: EpisodeLog) -> int:
        used = self._watch.resume(self.env) if self.shared and self._paused else []
        if used and self._under_way:
            self._abandoned = True
            self._watch.count_cut(used)
        if self._abandoned:
            self._under_way = False
            actor.end_episode()
        self._paused, self._abandoned = False, True  # If a step raises, the episodes are lost.
        deadline = time.monotonic() + SLICE_SECONDS
        taken = self._advance(actor, steps, log.count + episodes, log, deadline)
        self._abandoned = False
        if log.count:
            self._watch.cuts = 0
        return taken

    def _advance(
        self, actor: Any, steps: int, last_episode: int, log: EpisodeLog, deadline: float
    ) -> int:
        raise NotImplementedError

    def _reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        seed = None if self._seed is None else self._seed % _SEEDS
        result = checked_reset(self.env, seed=seed, **options)
        if self.shared and self._seed is not None:  # The first reset creates attributes.
            self._watch.pause(self.env)
        self._seed, self._under_way = None, True
        return result

    def _mask(self, info: dict[str, Any]) -> Any:
        return None if self.info_mask is None else read_flags(info, self.info_mask)

    @contextmanager
    def evaluating(self, other: Collector | None) -> Iterator[Collector]:
        """If no second env can be made, this one runs on copies of its attributes."""
        other, task = other or self._fork(), self.env.unwrapped
        if not (isinstance(other, GymCollector) and other.env.unwrapped is task):
            yield other
            return
        if self.remake is not None:
            with self.remake() as env:
                yield EnvCollector(env, self.mask_key, shared=False)
            return
        if not isinstance(task, AsyncVectorEnv):
            with restored(self.env) as complete:
                if complete:
                    yield other
                    return
        self._abandoned |= self._under_way
        yield other

    @property
    def holds_object(self) -> bool:
        return self.shared or self.source is None

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict() | {"masked": self.info_mask is not None} | self.recipe
        name = next(iter(self.recipe.values()), None) or str(self.env)
        return state | {"name": name}


class EnvCollector(GymCollector):
    """One env. Its transitions go to the actor one by one, with no `env_index`."""

    starts: Array | None = None  # For exploring starts, in an env that takes options["state"].

    def __init__(self, env: Any, mask_key: str | None, shared: bool) -> None:
        super().__init__(env, mask_key, shared)
        self.source = env.source if type(env) in (ModelEnv, CompiledGymEnv) else None
        if self.source is not None:
            self.time_limit, self.endless = self.source.time_limit, is_endless(self.source)

    @property
    def length(self) -> int:
        return self._length

    @property
    def under_way(self) -> tuple[int, float]:
        return self._length, self._total

    def begin(self, seed: int, max_length: int = check.UNLIMITED) -> None:
        super().begin(seed, max_length)
        self._rng = np.random.default_rng(seed + 1)
        self._length, self._total = 0, 0.0
        self._observation: Any = None
        self._valid: Any = None

    def _fork(self) -> Self:
        other = super()._fork()
        other.starts, other.shared = None, False
        return other

    def _open_episode(self) -> None:
        start = {} if self.starts is None else {"options": {"state": self._rng.choice(self.starts)}}
        self._see(*self._reset(**start))
        self._length, self._total = 0, 0.0

    def _see(self, observation: Any, info: dict[str, Any]) -> None:
        self._observation, self._valid = (
            fitted(self.observation_space, observation),
            self._mask(info),
        )

    def _advance(
        self, actor: Any, steps: int, last_episode: int, log: EpisodeLog, deadline: float
    ) -> int:
        reads_info = self.info_mask is not None or self._info_duration is not None
        if self.info_mask is None and hasattr(actor, "_direct_calls"):
            actor = actor._direct_calls()
        step, act, observe, clock = self.env.step, actor.act, actor.observe, time.monotonic
        space = self.observation_space
        for taken in range(1, steps + 1):
            if not self._under_way:
                self._open_episode()
            state = self._observation
            action = act(state) if self._valid is None else act(state, valid=self._valid)
            try:
                next_state, reward, terminated, truncated, info = step(action)
            except ValueError as error:
                refuse_old_step(error)
                raise
            if type(next_state) is not int:  # After termination, any value will do.
                next_state = copied(next_state) if terminated else fitted(space, next_state)
            if type(reward) is not float or not math.isfinite(reward):
                reward = checked_reward(reward, state, action)
            length = self._length + 1
            if length == self._max_length and not (terminated or truncated):
                truncated, self.cuts = True, self.cuts + 1
            if reads_info:
                self._valid = None if terminated else self._mask(info)
                duration = info_entry(info, self._info_duration) if self._info_duration else 1.0
                # A user's own `observe` need not take the options that its task has no use for.
                options = {} if self._valid is None else {"next_valid": self._valid}
                if type(duration) is not float or duration != 1:
                    options["duration"] = duration
                observe(state, action, reward, next_state, terminated, truncated, **options)
            else:
                observe(state, action, reward, next_state, terminated, truncated)
            self._observation, self._length = next_state, length
            self._total += reward
            if terminated or truncated:
                log.append(self._total, length)
                self._length, self._total, self._under_way = 0, 0.0, False
                self._observation = self._valid = None
                if log.count == last_episode:
                    return taken
            if clock() > deadline:
                return taken
        return steps

    def state_dict(self) -> dict[str, Any]:
        if self.source is None:
            return super().state_dict()
        used = self.shared and self._under_way and bool(copy.copy(self._watch).resume(self.env))
        episode = self.env.state_dict() | {
            "seed": self._seed,
            "under_way": self._under_way or self._abandoned,
            "disturbed": self._abandoned or used,
            "length": self._length,
            "return": self._total,
            "start_generator": self._rng.bit_generator.state,
            # Until its first reset, an env has not been seeded.
            "generator": None if self._seed is not None else self.env.np_random.bit_generator.state,
        }
        state = Collector.state_dict(self) | describe(self.source)
        return state | {"masked": self.info_mask is not None, "stepped": episode}

    def has_env_of(self, state: Fields, saved_env: Any) -> bool:
        return self.source is not None and is_saved(self.source, state, saved_env)

    def load_state_dict(self, state: Fields, saved_env: Any) -> bool:
        if "stepped" not in state or "episode" in state or not self.has_env_of(state, saved_env):
            return False
        self.resume(state.part("stepped"))
        return True

    def resume(self, episode: Fields) -> None:
        """Put a model's env or a compiled env back in its saved episode."""
        self._seed = check.count("seed", episode["seed"]) if "seed" in episode else None
        self._rng.bit_generator.state = episode["start_generator"]
        if "generator" in episode:
            self.env.np_random = np.random.default_rng(0)
            self.env.np_random.bit_generator.state = episode["generator"]
        under_way = check.switch("under_way", episode["under_way"])
        self._abandoned = under_way and check.switch("disturbed", episode["disturbed"])
        self._under_way = under_way and not self._abandoned
        length = self._saved_length(episode) if self._under_way else None
        seen = self.env.load_state_dict(episode, length)
        if length is not None:
            self._length, self._total = length, check.number("return", episode["return"])
            self._see(*seen)
            self._watch.resume(self.env)
