"""Step a Gymnasium env or vector env, and hand an actor its true transitions.

Observations and actions pass as the env has them. `mask_key` and `duration_key` name entries of
the env's `info`, which reach the actor as `valid`, `next_valid` and `duration`.
"""

import copy
import math
import time
from abc import abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from .._mdp import gym_table
from .._utils import checks as check
from .._utils.wrappers import Seal, lift_seal, restored
from ..kernels.compiler.jit import Array
from .agent import Runner
from .history import EpisodeLog

_SLICE_SECONDS = 0.05
_IMMUTABLE = int, np.generic


def rollout(env: Any, mask_key: str | None = None) -> "Rollout":
    """The runner of an env object. One that wraps a `CompiledEnv` has its keys already."""
    own = env.metadata.get("fastrl", {})
    mask_key, duration_key = mask_key or own.get("mask_key"), own.get("duration_key")
    return (Vectored if isinstance(env, VectorEnv) else Stepped)(env, mask_key, duration_key)


class Rollout(Runner):
    observation_space: Any  # of one env
    action_space: Any

    def __init__(self, env: Any, mask_key: str | None, duration_key: str | None) -> None:
        self.env, self.mask_key, self._duration_key = env, mask_key, duration_key
        self.time_limit = gym_table.time_limit(env)

    def begin(self, seed: int, max_length: int = check.UNLIMITED) -> None:
        self._seed: int | None = seed
        self._max_length, self.cuts = max_length, 0
        self._seal: Seal | None = None
        self._under_way = False

    def abandon(self) -> None:
        """Have the next run end the actor's episodes, which are not this env's."""
        self._under_way, self._seal = True, None

    def run(self, actor: Any, steps: int, episodes: int, log: EpisodeLog) -> int:
        task = self.env.unwrapped
        seal, self._seal = self._seal, None
        if self._under_way and (seal is None or lift_seal(task) is not seal):
            # The last step failed, or someone has used the env since: its episodes are not ours.
            self._under_way = False
            actor.end_episode()
        deadline = time.monotonic() + _SLICE_SECONDS
        taken = self._advance(actor, steps, log.count + episodes, log, deadline)
        if self._under_way:
            self._seal = Seal(task)
        return taken

    @abstractmethod
    def _advance(
        self, actor: Any, steps: int, last_episode: int, log: EpisodeLog, deadline: float
    ) -> int: ...

    def _reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(seed=self._seed, **options)
        self._seed, self._under_way = None, True
        return result

    def _mask(self, info: dict[str, Any]) -> Any:
        return None if self.mask_key is None else np.array(_entry(info, self.mask_key))

    def sparing(self, other: Runner) -> AbstractContextManager[None]:
        if other is self or not isinstance(other, Rollout):
            return nullcontext()
        task = self.env.unwrapped
        # Worker processes cannot be copied. Their seal breaks, so learning begins new episodes.
        shared = other.env.unwrapped is task and not isinstance(task, AsyncVectorEnv)
        return restored(self.env) if shared else nullcontext()


class Stepped(Rollout):
    """One env. Its transitions go to the actor one by one, with no `env_index`."""

    starts: Array | None = None  # for exploring starts, in an env that takes options["state"]

    def __init__(self, env: Any, mask_key: str | None, duration_key: str | None) -> None:
        super().__init__(env, mask_key, duration_key)
        self.observation_space, self.action_space = env.observation_space, env.action_space

    @property
    def length(self) -> int:
        return self._length

    def begin(self, seed: int, max_length: int = check.UNLIMITED) -> None:
        super().begin(seed, max_length)
        self._rng = np.random.default_rng(seed + 1)
        self._length, self._total = 0, 0.0
        self._observation: Any = None
        self._valid: Any = None

    def fork(self) -> Self:
        other = super().fork()
        other.starts = None
        return other

    def _open_episode(self) -> None:
        start = {} if self.starts is None else {"options": {"state": self._rng.choice(self.starts)}}
        observation, info = self._reset(**start)
        self._observation, self._valid = _own(observation), self._mask(info)
        self._length, self._total = 0, 0.0

    def _advance(
        self, actor: Any, steps: int, last_episode: int, log: EpisodeLog, deadline: float
    ) -> int:
        step, act, observe, clock = self.env.step, actor.act, actor.observe, time.monotonic
        informed = self.mask_key is not None or self._duration_key is not None
        for taken in range(1, steps + 1):
            if not self._under_way:
                self._open_episode()
            seen = self._observation
            action = act(seen, valid=self._valid) if informed else act(seen)
            reached, reward, terminated, truncated, info = step(action)
            if type(reached) is not int:
                reached = _own(reached)
            if type(reward) is not float or not math.isfinite(reward):
                reward = _reward(reward, seen, action)
            length = self._length + 1
            if length == self._max_length and not (terminated or truncated):
                truncated, self.cuts = True, self.cuts + 1
            if informed:
                self._valid = None if terminated else self._mask(info)
                duration = 1.0 if self._duration_key is None else _entry(info, self._duration_key)
                extras = {"next_valid": self._valid, "duration": duration}
                observe(seen, action, reward, reached, terminated, truncated, **extras)
            else:
                observe(seen, action, reward, reached, terminated, truncated)
            self._observation, self._length = reached, length
            self._total += reward
            if terminated or truncated:
                log.append(self._total, length)
                self._length, self._under_way = 0, False
                if log.count == last_episode:
                    return taken
            if clock() > deadline:
                return taken
        return steps


class _Rows(NamedTuple):
    """Transitions of a vector env, each from another of its envs."""

    state: Array
    action: Array
    reward: Array
    next_state: Array
    terminated: Array
    truncated: Array
    env_index: Array
    next_valid: Array | None
    duration: Array | None

    def part(self, rows: Any) -> "_Rows":
        return _Rows._make(None if column is None else column[rows] for column in self)


class Vectored(Rollout):
    """A vector env. Its transitions go to the actor in batches, with an array for `env_index`.

    A run can stop inside a batch, whose other rows then wait for the next. With a `max_length`,
    every env runs one episode between two resets: the first to finish would favour short ones.
    """

    def __init__(self, env: Any, mask_key: str | None, duration_key: str | None) -> None:
        super().__init__(env, mask_key, duration_key)
        self.observation_space = env.single_observation_space
        self.action_space, self.n_envs = env.single_action_space, env.num_envs
        self._mode = gym_table.autoreset_mode(env)
        self._all = np.arange(self.n_envs)

    @property
    def length(self) -> int:
        return int(self._lengths.max())

    def begin(self, seed: int, max_length: int = check.UNLIMITED) -> None:
        super().begin(seed, max_length)
        self._lengths, self._totals = np.zeros(self.n_envs, np.int64), np.zeros(self.n_envs)
        self._waiting: _Rows | None = None

    def _advance(
        self, actor: Any, steps: int, last_episode: int, log: EpisodeLog, deadline: float
    ) -> int:
        taken = 0
        while taken < steps and log.count < last_episode:
            if not self._under_way:
                self._open_episodes(last_episode - log.count)
            rows = self._step(actor) if self._waiting is None else self._waiting
            ends = np.flatnonzero(rows.terminated | rows.truncated)
            count, self._waiting = min(len(rows.reward), steps - taken), None
            if len(ends) >= last_episode - log.count:
                count = min(count, int(ends[last_episode - log.count - 1]) + 1)
            if count < len(rows.reward):
                rows, self._waiting = rows.part(slice(count)), rows.part(slice(count, None))
                ends = ends[ends < count]
            if count:
                self._hand_over(actor, rows, ends, log)
            taken += count
            if self._max_length != check.UNLIMITED and not self._live.any():
                self._under_way = False
            if time.monotonic() > deadline:
                break
        return taken

    def _open_episodes(self, wanted: int) -> None:
        observations, info = self._reset()
        self._observations, self._valid = self._per_env(observations), self._mask(info)
        self._live = self._all < (self.n_envs if self._max_length == check.UNLIMITED else wanted)
        self._actions = _listed(self.env.action_space, _any_element(self.env.action_space))
        self._lengths[:], self._totals[:], self._waiting = 0, 0.0, None

    def _step(self, actor: Any) -> _Rows:
        live = slice(None) if self._live.all() else np.flatnonzero(self._live)
        envs, seen = self._all[live], self._observations
        if len(envs):
            valid = None if self._valid is None else self._valid[live]
            chosen = actor.act(seen[live], valid=valid, env_index=envs)
            self._actions[live] = _objects(chosen) if self._actions.dtype == object else chosen
        actions = self._actions.copy()
        observations, rewards, terminated, truncated, info = self.env.step(self._batched(actions))
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        ended = terminated | truncated
        reached = self._observations = self._per_env(observations)
        next_valid = self._valid = self._mask(info)
        duration = None
        if self._duration_key is not None:
            duration = np.array(info.get(self._duration_key, np.ones(self.n_envs)), float)
        if self._mode == AutoresetMode.SAME_STEP and ended.any():
            reached, next_valid = reached.copy(), copy.copy(next_valid)
            for k in np.flatnonzero(ended):
                reached[k] = _entry(info, "final_obs")[k]
            for column, key in (next_valid, self.mask_key), (duration, self._duration_key):
                if column is not None and key in info["final_info"]:
                    column[ended] = info["final_info"][key][ended]
        elif self._mode == AutoresetMode.DISABLED and ended.any():
            observations, info = self._reset(options={"reset_mask": ended.copy()})
            self._observations = self._per_env(observations)
            if next_valid is not None:
                self._valid = np.where(ended[:, None], self._mask(info), next_valid)
        if self._max_length != check.UNLIMITED:
            cut = self._live & ~ended & (self._lengths + 1 == self._max_length)
            truncated |= cut
            self._live, self.cuts = self._live & ~ended & ~cut, self.cuts + int(cut.sum())
        elif self._mode == AutoresetMode.NEXT_STEP:
            self._live = ~ended  # such an env's next step is its reset, and no transition
        outcome = np.array(rewards, float), reached, terminated, truncated
        return _Rows(seen, actions, *outcome, self._all, next_valid, duration).part(live)

    def _hand_over(self, actor: Any, rows: _Rows, ends: Array, log: EpisodeLog) -> None:
        envs, duration = rows.env_index, 1.0 if rows.duration is None else rows.duration
        actor.observe(*rows[:6], next_valid=rows.next_valid, duration=duration, env_index=envs)
        self._lengths[envs] += 1
        self._totals[envs] += rows.reward
        for k in envs[ends].tolist():
            log.append(self._totals[k], self._lengths[k])
            self._lengths[k], self._totals[k] = 0, 0.0

    def _per_env(self, observations: Any) -> Array:
        return _listed(self.env.observation_space, observations)

    def _batched(self, actions: Array) -> Any:
        if actions.dtype != object:
            return actions.copy()
        blank: Any = create_empty_array(self.action_space, self.n_envs)
        return concatenate(self.action_space, list(actions), blank)


def _any_element(space: Any) -> Any:
    """For the envs that are only resetting. The space's own generator is the user's."""
    own = copy.deepcopy(space)
    own.seed(0)
    return own.sample()


def _listed(space: Any, batch: Any) -> Array:
    """A copy with one entry per env: an array's rows, or else objects such as tuples."""
    if isinstance(batch, tuple | dict):
        return _objects([_own(element) for element in iterate(space, batch)])
    return np.asarray(batch).copy()


def _objects(elements: Any) -> Array:
    return np.fromiter(elements, object, len(elements))


def _own(observation: Any) -> Any:
    """An env may write its next observation into the same array."""
    if type(observation) is np.ndarray:
        return observation.copy()
    if type(observation) is tuple:
        return tuple([part if type(part) is int else _own(part) for part in observation])
    return observation if isinstance(observation, _IMMUTABLE) else copy.deepcopy(observation)


def _entry(info: dict[str, Any], key: str) -> Any:
    if key not in info:
        raise ValueError(f"env gave an info with {sorted(info)}; expected {key!r} in it")
    return info[key]


def _reward(reward: Any, state: Any, action: Any) -> float:
    try:
        value = float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError):
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(
            f"env gave the reward {reward} in state {state}, action {action}; "
            "expected a finite number"
        )
    return value
