"""Step a Gymnasium vector env in any autoreset mode, and pass on only its true transitions."""

import copy
import math
import time
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from .._mdp import gym_table
from .._utils import checks as check
from .._utils.other_apis import refuse_old_step
from ..kernels.compiler.jit import Array
from .autoreset import DISABLED, NEXT_STEP, SAME_STEP, checked_mode
from .env_output import checked_reward, copied, info_entry
from .gym_collector import GymCollector
from .history import EpisodeLog
from .transitions import Transitions


class VectorCollector(GymCollector):
    """Transitions go to the actor in batches, with an array for `env_index`.

    A run can stop inside a batch, whose other rows then wait for the next run. With a `max_length`,
    every env runs one episode between two resets, so that short episodes are not favoured.
    """

    resets_singly = False

    def __init__(self, env: Any, mask_key: str | None, shared: bool) -> None:
        super().__init__(env, mask_key, shared)
        self.n_envs, self.mode = env.num_envs, checked_mode(gym_table.autoreset_mode(env))
        if getattr(env.unwrapped, "batch_size", self.n_envs) != self.n_envs:
            raise ValueError("env steps only batch_size of its envs at once; leave batch_size out")
        self._all = np.arange(self.n_envs)

    @property
    def length(self) -> int:
        return int(self._lengths.max())

    @property
    def under_way(self) -> tuple[int, float]:
        return int(self._lengths.sum()), float(self._totals.sum())

    def begin(self, seed: int, max_length: int = check.UNLIMITED) -> None:
        super().begin(seed, max_length)
        self._lengths, self._totals = np.zeros(self.n_envs, np.int64), np.zeros(self.n_envs)
        self._waiting: Transitions | None = None
        self._observations: Any = None
        self._valid: Any = None
        self._live: Any = None  # Flags for the envs whose next step is a transition.
        self._actions: Any = None
        self._finals: list[tuple[Any, Any]] = []  # The last step's final observations, and copies.

    def drop_waiting(self, actor: Any) -> None:
        """Those envs have moved, so the actor's episodes end. A finished one is not logged."""
        if (rows := self._waiting) is None:
            return
        envs, goes_on = rows.env_index, ~(rows.terminated | rows.truncated)
        actor.end_episode(envs)
        self._lengths[envs] = (self._lengths[envs] + 1) * goes_on
        self._totals[envs] = (self._totals[envs] + rows.reward) * goes_on
        self._waiting = None

    def pause(self) -> None:
        super().pause()
        self._due = np.zeros(self.n_envs, bool)  # The user may take the reset steps unseen.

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
                rows, self._waiting = rows.take(slice(count)), rows.take(slice(count, None))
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
        self._resetting = self._due = np.zeros(self.n_envs, bool)

    def _step(self, actor: Any) -> Transitions:
        # An env that no longer counts in an evaluation still runs, so it needs valid actions too.
        live, acting = _rows(self._live), _rows(~self._resetting)
        envs, states = self._all[acting], self._observations
        if len(envs):
            valid = None if self._valid is None else self._valid[acting]
            chosen = actor.act(states[acting], valid=valid, env_index=envs)
            self._actions[acting] = _objects(chosen) if self._actions.dtype == object else chosen
        actions = self._actions.copy()
        observations, rewards, terminated, truncated, info = self._step_env(actions)
        ended = terminated | truncated
        if self._finals:
            self._check_finals()
        if self.mode == NEXT_STEP:
            self._check_reset_steps(rewards, ended, info)
        if not math.isfinite(rewards[live].sum()):
            for k in self._all[live]:
                checked_reward(rewards[k], states[k], actions[k])
        next_states = self._observations = self._per_env(observations)
        next_valid = self._valid = self._mask(info)
        duration = None
        if self._info_duration is not None:
            duration = np.array(info.get(self._info_duration, np.ones(self.n_envs)), float)
        if self.mode == SAME_STEP and ended.any():
            next_states, next_valid = next_states.copy(), copy.copy(next_valid)
            for k in np.flatnonzero(ended):
                next_states[k] = final = info_entry(info, "final_obs")[k]
                if not terminated[k]:
                    self._finals.append((final, copied(final)))
            for column, key in (next_valid, self.info_mask), (duration, self._info_duration):
                if column is not None and key in info["final_info"]:
                    column[ended] = info["final_info"][key][ended]
        elif self.mode == DISABLED and ended.any():
            observations, info = self._reset(options={"reset_mask": ended.copy()})
            self._observations = self._per_env(observations)
            if next_valid is not None:
                self._valid = np.where(ended[:, None], self._mask(info), next_valid)
        if self._max_length != check.UNLIMITED:
            cut = self._live & ~ended & (self._lengths + 1 == self._max_length)
            truncated |= cut
            self._live, self.cuts = self._live & ~ended & ~cut, self.cuts + int(cut.sum())
        elif self.mode == NEXT_STEP:
            self._live = ~ended
        outcome = rewards, next_states, terminated, truncated
        return Transitions(states, actions, *outcome, next_valid, duration, self._all).take(live)

    def _step_env(self, actions: Array) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        batch = self._batched(actions)
        try:
            observations, rewards, terminated, truncated, info = self.env.step(batch)
        except ValueError as error:
            refuse_old_step(error)
            raise
        ends = np.array(terminated, bool), np.array(truncated, bool)
        return observations, np.array(rewards, float), *ends, info

    def _check_reset_steps(self, rewards: Array, ended: Array, info: dict[str, Any]) -> None:
        """Refuse an env that is said to have reset steps, and shows that it has none."""
        due, self._due, self._resetting = self._due, ended, ended
        if "final_obs" in info or "final_observation" in info:
            sign = "its info has a final observation"
        elif not np.count_nonzero(due):
            return
        elif ended[due].any():
            sign = "the step after an episode's last ends another"
        elif self.env is self.env.unwrapped and rewards[due].any():  # A wrapper may add to them.
            sign = "the step after an episode's last has a reward"
        else:
            return
        raise ValueError(
            f"env's autoreset mode reads as NextStep, but {sign}. If it resets within a step, set "
            "env.autoreset_mode = 'SameStep', and give the final observations in info['final_obs']"
        )

    def _check_finals(self) -> None:
        """Gymnasium does not copy a final observation, so one that a step changes, a reset did."""
        finals, self._finals = self._finals, []
        if not all(data_equivalence(*pair, exact=True) for pair in finals):
            raise ValueError(
                "env overwrites its observation, so in SameStep mode the reset has replaced "
                "info['final_obs']; return a copy from step, or use another autoreset mode"
            )

    def _hand_over(self, actor: Any, rows: Transitions, ends: Array, log: EpisodeLog) -> None:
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


def _rows(flags: Array) -> Any:
    return slice(None) if check.every(flags) else np.flatnonzero(flags)


def _any_element(space: Any) -> Any:
    """Actions for the envs that only reset. The space's own generator is left to the user."""
    own = copy.deepcopy(space)
    own.seed(0)
    return own.sample()


def _listed(space: Any, batch: Any) -> Array:
    """A copy with one entry per env: an array's rows, or else objects such as tuples."""
    if isinstance(batch, tuple | dict):
        return _objects(list(iterate(space, copied(batch))))
    return np.asarray(batch).copy()


def _objects(elements: Any) -> Array:
    return np.fromiter(elements, object, len(elements))
