"""Notice that an env object was stepped or reset while its agent was paused.

This only reads the env. It compares the attributes that the agent's own steps have changed, so
drawing the env, or assigning one of its parameters, ends no episode.
"""

import zlib
from typing import Any

import gymnasium as gym
import numpy as np

from .._utils.wrappers import layers

# Larger or deeper data is taken for fixed, as a transition table is, to keep a snapshot cheap.
_MOST_ITEMS, _MOST_BYTES, _DEEPEST = 64, 2**20, 3
_NOT_STATE = gym.Space, gym.Env, gym.envs.registration.EnvSpec, type


class EnvWatch:
    def __init__(self) -> None:
        self._seen: dict[tuple[Any, ...], Any] = {}
        self._changing: set[tuple[Any, ...]] = set()

    def pause(self, env: Any) -> None:
        """Note the env's state after the agent's steps."""
        before, self._seen = self._seen, _snapshot(env)
        self._changing |= {key for key, value in self._seen.items() if value != before.get(key)}

    def was_used(self, env: Any) -> bool:
        """Whether the env's state differs from that at the last pause."""
        now = _snapshot(env)
        return any(now.get(key) != self._seen.get(key) for key in self._changing or self._seen)

    def resume(self, env: Any) -> bool:
        """As `was_used`, before the agent's next steps."""
        used, self._seen = self.was_used(env), _snapshot(env)
        return used


def _snapshot(env: Any) -> dict[tuple[Any, ...], Any]:
    *wrappers, task = layers(env)
    found: dict[tuple[Any, ...], Any] = {}
    if isinstance(task, gym.vector.SyncVectorEnv):
        found = {("envs", *key): value for key, value in _snapshot(task.envs[0]).items()}
    limits = [x._elapsed_steps for x in wrappers if isinstance(x, gym.wrappers.TimeLimit)]
    found["elapsed steps",] = limits
    for name, value in vars(task).items():
        _note(found, (name,), value)
    return found


def _note(found: dict[tuple[Any, ...], Any], key: tuple[Any, ...], value: Any) -> None:
    if isinstance(value, int | str | None):
        found[key] = value
    elif isinstance(value, float | np.generic):
        found[key] = repr(value)  # NaN would differ from itself.
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        found[key] = zlib.crc32(value.tobytes()) if value.nbytes <= _MOST_BYTES else None
    elif isinstance(value, np.random.Generator):
        found[key] = repr(value.bit_generator.state)
    elif len(key) < _DEEPEST and not isinstance(value, _NOT_STATE):
        items = dict(enumerate(value[:_MOST_ITEMS])) if isinstance(value, list | tuple) else value
        items = items if isinstance(items, dict) else getattr(value, "__dict__", {})
        for k, item in enumerate(items.values() if len(items) <= _MOST_ITEMS else ()):
            _note(found, (*key, k), item)
