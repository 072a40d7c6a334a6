"""Run a learner in a Gymnasium env object, one `step` call at a time."""

import math
import time
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from . import _checks as check
from . import _gym_table
from ._borrowing import Seal, lift_seal, restored
from ._history import EpisodeLog
from ._runners import Runner
from ._spaces import Numbering
from .kernels.jit import Array
from .kernels.learner import DIVERGED, NO_ACTION, Learner, respond

_SLICE_SECONDS = 0.05


class Stepped:
    valid: Array | None = None
    endless = False

    def __init__(self, env: Any) -> None:
        self._env = env
        self._states = Numbering("observation", env.observation_space)
        self._actions = Numbering("action", env.action_space)
        self.shape = self._states.size, self._actions.size
        check.table_size(*self.shape)
        self.terminal = np.zeros(self._states.size, bool)
        self.time_limit = _gym_table.time_limit(env)

    def begin(self, seed: int, max_length: int = check.UNLIMITED) -> None:
        self._seed: int | None = seed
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
        step, index, element = self._env.step, self._states.index, self._actions.element
        action, deadline = NO_ACTION, time.monotonic() + _SLICE_SECONDS
        for taken in range(1, steps + 1):
            if self._length == 0:
                self._state, self._total = index(self._env.reset(seed=self._seed)[0]), 0.0
                self._seed = None
            if action == NO_ACTION:
                action = respond(learner, 0, NO_ACTION, 0.0, self._state, False, False, True)
                if action == DIVERGED:
                    return taken - 1
            observation, reward, terminated, truncated, _ = step(element(action))
            reward, terminated = _reward(reward, self._state, action), bool(terminated)
            next_state = 0 if terminated else index(observation)
            self._length += 1
            self._total += reward
            cut = self._length == self._max_length and not (terminated or truncated)
            ended = terminated or cut or bool(truncated)
            # No action is drawn ahead of a pause, in which the caller may change the policy.
            pause = taken == steps or time.monotonic() > deadline
            transition = self._state, action, reward, next_state, terminated
            action = respond(learner, *transition, ended, not (ended or pause))
            self._state = next_state
            if ended:
                log.append(self._total, self._length)
                self._length = 0
                self.cuts += cut
            if pause or action == DIVERGED or log.count == last_episode:
                break
        return taken

    def fork(self) -> Runner:
        return Stepped(self._env)

    def sparing(self, other: Runner) -> AbstractContextManager[None]:
        shared = isinstance(other, Stepped) and other._env.unwrapped is self._env.unwrapped
        return restored(self._env) if shared else nullcontext()

    def indices(self, name: str, states: Any) -> Array:
        return self._states.indices(name, states)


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
