"""Several copies of one env, which choose their actions together and then step in turn."""

import time
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from .._core.collector import Collector
from .._core.gym_collector import GymCollector
from .._core.history import EpisodeLog
from .._io.fields import Fields
from .._utils import checks as check
from ..kernels.deep import loop
from .loop_collector import LoopCollector


class Copies(GymCollector):
    """Unlike a vector env, it has no reset steps, can run compiled, and resumes from a file."""

    resets_singly = False

    def __init__(self, members: list[LoopCollector]) -> None:
        first = members[0]
        super().__init__(first.env, first.mask_key, shared=False)
        self._members, self.source, self.endless = members, first.source, first.endless
        self.time_limit = first.time_limit

    @property
    def length(self) -> int:
        return max(member.length for member in self._members)

    @property
    def under_way(self) -> tuple[int, float]:
        lengths, totals = zip(*(member.under_way for member in self._members), strict=True)
        return sum(lengths), sum(totals)

    def begin(self, seed: int, max_length: int = check.UNLIMITED) -> None:
        super().begin(seed, max_length)
        for k, member in enumerate(self._members):
            member.begin(seed + k, max_length)
        self._turn = 0  # The envs from this one on have yet to take their actions.
        self._actions: list[Any] = [0] * len(self._members)

    def evaluating(self, other: Collector | None) -> AbstractContextManager[Collector]:  # type: ignore[override]
        return self._members[0].evaluating(other)

    def compile(self, actor: Any) -> None:
        self._members[0].compile(actor)

    def _advance(
        self, actor: Any, steps: int, last_episode: int, log: EpisodeLog, deadline: float
    ) -> int:
        members, taken = self._members, 0
        if not self._under_way:
            for member in members:
                member.drop_episode()
            self._turn, self._under_way = 0, True
        if (called := members[0].loop_actor(actor)) is None:
            while taken < steps and log.count < last_episode:
                taken += self._run_round(actor, steps - taken, last_episode, log)
                if time.monotonic() > deadline:
                    break
            return taken
        envs = np.array([*map(LoopCollector.lend, members, self._actions)], loop.ENV)
        task = envs, self._turn, steps, last_episode - log.count, log
        taken, self._turn, code = members[0].run_loop(called, *task)
        self._actions = envs["action"].tolist()
        for k in [self._turn] if code else range(len(members)):
            members[k].take_back(envs[k], code, actor)
        return taken

    def _run_round(self, actor: Any, steps: int, last_episode: int, log: EpisodeLog) -> int:
        """Step the envs whose turn is still to come from Python, and pass them on as one batch."""
        members, first, rows = self._members, self._turn, _Rows()
        if not first:
            states, masks = zip(*(member.seen() for member in members), strict=True)
            valid = None if masks[0] is None else np.array(masks)
            envs = np.arange(len(members))
            self._actions = list(actor.act(self._batch(states), valid=valid, env_index=envs))
        for k in range(first, min(len(members), first + steps)):
            rows.action = self._actions[k]
            members[k]._advance(rows, 1, last_episode, log, 0.0)
            self._turn = (k + 1) % len(members)
            if log.count == last_episode:
                break
        *columns, flags, durations = map(list, zip(*rows.rows, strict=True))
        columns[0], columns[3] = self._batch(columns[0]), self._batch(columns[3])
        next_valid = None if all(mask is None for mask in flags) else flags
        envs = np.arange(first, first + len(rows.rows))
        actor.observe(*columns, next_valid=next_valid, duration=durations, env_index=envs)
        return len(envs)

    def _batch(self, states: Any) -> Any:
        """One array is checked much faster than a list, which any other observations need."""
        shape = self.observation_space.shape
        plain = all(type(state) is np.ndarray and state.shape == shape for state in states)
        return np.array(states) if plain else list(states)

    def state_dict(self) -> dict[str, Any]:
        state = self._members[0].state_dict()
        if state.pop("stepped", None) is None:
            return state | {"copies": {}}
        return state | {
            "copies": {
                "episodes": [member.state_dict()["stepped"] for member in self._members],
                "turn": self._turn,
                "actions": np.array(self._actions[self._turn :] if self._turn else [], np.int64),
                "disturbed": self._abandoned,
            }
        }

    def load_state_dict(self, state: Fields, saved_env: Any) -> bool:
        saved, n = state.part("copies"), len(self._members)
        if "episodes" not in saved or not self._members[0].has_env_of(state, saved_env):
            return False
        for member, episode in zip(self._members, saved["episodes"], strict=True):
            member.resume(Fields(episode))
        self._turn = turn = check.index("turn", saved["turn"], n)
        actions = saved.array("actions", np.int64, (n - turn if turn else 0,))
        for k, action in enumerate(actions.tolist(), turn):
            self._actions[k] = self._members[k].checked_next_action(action)
        self._under_way, self._abandoned = True, check.switch("disturbed", saved["disturbed"])
        return True


class _Rows:
    """An actor that takes a given action, and keeps the transitions."""

    def __init__(self) -> None:
        self.action: Any = None
        self.rows: list[tuple[Any, ...]] = []

    def act(self, state: Any, valid: Any = None) -> Any:
        return self.action

    def observe(self, *transition: Any, next_valid: Any = None, duration: float = 1.0) -> None:
        self.rows.append((*transition, next_valid, duration))
