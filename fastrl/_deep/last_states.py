"""Where each env's episode stands, for a method that passes credit along it."""

import math
from typing import Any

import numpy as np

from .._core.encodings import Encoding
from .._core.transitions import Transitions
from .._io.fields import Fields
from .._utils import checks as check
from ..kernels.deep.learner import ARRIVAL
from ..kernels.embedding.checked_calls import BROKEN_EPISODE, MESSAGES


class LastStates:
    """The compiled calls keep the same arrays. float32 holds every encoded state exactly."""

    def __init__(self, encoding: Encoding, n_envs: int) -> None:
        self._shape, self._dtype = encoding.shape, encoding.dtype
        self.arrivals = np.zeros(n_envs, ARRIVAL)
        self.states = np.zeros((n_envs, math.prod(encoding.shape)), np.float32)

    def follow(self, rows: Transitions) -> None:
        """Refuse a row that does not begin where its env's last one ended."""
        reached: dict[int, Any] = {}
        in_episode = self.arrivals["in_episode"]
        columns = rows.env_index, rows.state, rows.next_state, rows.terminated | rows.truncated
        steps: Any = [columns] if rows.single else zip(*columns, strict=True)
        for env, state, next_state, ended in steps:
            expected = reached.get(env, self.states[env] if in_episode[env] else None)
            if expected is not None and _as_bytes(expected) != _as_bytes(state):
                raise ValueError(f"{MESSAGES[-BROKEN_EPISODE]} (env_index is {env})")
            reached[int(env)] = None if ended else next_state
        for env, state in reached.items():
            self.put(env, state)

    def put(self, env: int, state: Any) -> None:
        """A state of None ends the episode."""
        self.arrivals["in_episode"][env] = state is not None
        if state is not None:
            self.states[env] = np.ravel(state)

    def set_n_envs(self, n_envs: int) -> None:
        arrivals, states = self.arrivals[:n_envs], self.states[:n_envs]
        self.arrivals = np.zeros(n_envs, ARRIVAL)
        self.states = np.zeros((n_envs, states.shape[1]), np.float32)
        self.arrivals[: len(states)], self.states[: len(states)] = arrivals, states

    def state_dict(self) -> dict[str, Any]:
        envs = np.flatnonzero(self.arrivals["in_episode"])
        return {"envs": envs, "states": self.states[envs].astype(self._dtype).ravel()}

    def load_state_dict(self, state: Fields) -> None:
        envs = check.indices("envs", state.array("envs", np.int64, (None,)), len(self.states))
        states = state.array("states", self._dtype, (None,)).reshape(len(envs), *self._shape)
        for env, saved in zip(envs, states, strict=True):
            self.put(env, saved)


def _as_bytes(state: Any) -> bytes:
    return np.asarray(state, np.float32).tobytes()
