"""Run a learner in a Gymnasium env object, one `step` call at a time."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from .. import _checks as check
from .. import _gym_table
from .._borrowing import Seal, lift_seal, restored
from .._spaces import Numbering
from ..kernels.control import EXPECTED, RESAMPLED
from ..kernels.learner import DIVERGED, NO_ACTION, Learner, respond
from .history import EpisodeLog
from .runners import Runner

_SLICE_SECONDS = 0.05


class Stepped(Runner):
    can_ask = True
    _states: Numbering

    def __init__(self, env: Any, valid: Any, any_start: bool) -> None:
        self._env = env
        self._states = Numbering("observation", env.observation_space)
        self._actions = Numbering("action", env.action_space)
        shape = self._states.size, self._actions.size
        check.table_size(*shape)
        allowed, terminal = np.broadcast_to(True, shape), np.zeros(shape[0], bool)
        self.time_limit = _gym_table.time_limit(env)
        if mdp := _gym_table.model_seen_through(env):
            allowed, terminal = mdp.valid, mdp.terminal
            self._starts = np.flatnonzero(~terminal) if any_start else None
        super().__init__(allowed, terminal, valid)
        if self.valid is not None:
            self.terminal = terminal | ~self.valid.any(axis=1)
        self._dead_ends = frozenset(np.flatnonzero(self.terminal).tolist())

    @property
    def length(self) -> int:
        return self._length

    def begin(self, seed: int, max_length: int = check.UNLIMITED) -> None:
        self._seed: int | None = seed
        self._rng = np.random.default_rng(seed + 1)
        self._max_length, self.cuts = max_length, 0
        self._state, self._length, self._total = 0, 0, 0.0
        self._seal: Seal | None = None

    def compile(self, learner: Learner) -> None:
        respond(learner, 0, NO_ACTION, 0.0, 0, False, False, False)

    def run(self, learner: Learner, steps: int, episodes: int, log: EpisodeLog) -> int:
        task = self._env.unwrapped
        seal, self._seal = self._seal, None
        if self._length and (seal is None or lift_seal(task) is not seal):
            # The last step failed, or someone has used the env since: its episode is not ours.
            respond(learner, 0, NO_ACTION, 0.0, 0, False, True, False)
            self._length = 0
        taken = self._step(learner, steps, log.count + episodes, log)
        if self._length:
            self._seal = Seal(task)
        return taken

    def _step(self, learner: Learner, steps: int, last_episode: int, log: EpisodeLog) -> int:
        step, element, asker = self._env.step, self._actions.element, self.asker
        index = self._live_index if self._dead_ends else self._states.index
        # These targets read the policy in a state before the action there is chosen.
        settings = learner.control[0]
        asks_ahead = settings["target"] in (EXPECTED, RESAMPLED) and not settings["off_policy"]
        action, deadline = NO_ACTION, time.monotonic() + _SLICE_SECONDS
        for taken in range(1, steps + 1):
            if self._length == 0:
                self._state, self._total = index(self._reset()), 0.0
            if action == NO_ACTION:
                if asker:
                    asker.note(self._state, self.ask(asker.function, self._state))
                action = respond(learner, 0, NO_ACTION, 0.0, self._state, False, False, True)
                if action == DIVERGED:
                    return taken - 1
            observation, reward, terminated, truncated, _ = step(element(action))
            reward, terminated = _reward(reward, self._state, action), bool(terminated)
            next_state = 0 if terminated else index(observation)
            cut = self._length + 1 == self._max_length and not (terminated or truncated)
            ended = terminated or cut or bool(truncated)
            if asker and not terminated and (asks_ahead or (ended and settings["waits"])):
                asker.note(next_state, self.ask(asker.function, next_state))
            self._length += 1
            self._total += reward
            # No action is drawn ahead of a pause, in which the caller may change the policy.
            pause = taken == steps or time.monotonic() > deadline
            transition = self._state, action, reward, next_state, terminated
            action = respond(learner, *transition, ended, not (ended or pause or asker))
            self._state = next_state
            if ended:
                log.append(self._total, self._length)
                self._length = 0
                self.cuts += cut
            if pause or action == DIVERGED or log.count == last_episode:
                break
        return taken

    def _reset(self) -> Any:
        start = (
            {} if self._starts is None else {"options": {"state": self._rng.choice(self._starts)}}
        )
        observation, _ = self._env.reset(seed=self._seed, **start)
        self._seed = None
        return observation

    def _live_index(self, observation: Any) -> int:
        if (state := self._states.index(observation)) in self._dead_ends:
            raise ValueError(f"env goes on in state {observation}, which has no valid action")
        return state

    def ask(self, function: Callable[[Any], Any], state: int) -> Any:
        answer = super().ask(function, state)
        if isinstance(self._actions.space, Discrete) and np.ndim(answer):
            return answer
        return self._actions.index(answer)

    def sparing(self, other: Runner) -> AbstractContextManager[None]:
        shared = isinstance(other, Stepped) and other._env.unwrapped is self._env.unwrapped
        return restored(self._env) if shared else nullcontext()


def _reward(reward: Any, state: int, action: int) -> float:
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
