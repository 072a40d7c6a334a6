"""Notice that an env object was stepped or reset while its agent was paused.

This only reads the env. It compares the attributes that the agent's own steps have changed, so
drawing the env, or assigning one of its parameters, ends no episode.
"""

import zlib
from collections.abc import Iterator
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np

from .._io.state import Savable
from .._utils.wrappers import layers

Path: TypeAlias = tuple[str, ...]  # The names that lead from an env to one of its values.

# Larger or deeper data counts as fixed, as a transition table is, to keep a snapshot cheap.
_MOST_ITEMS, _MOST_BYTES, _DEEPEST = 64, 2**20, 3
_FIXED = gym.Space, gym.Env, gym.envs.registration.EnvSpec, Savable, type


class EnvWatch:
    def __init__(self) -> None:
        self._seen: dict[Path, Any] = {}
        self._changing: set[Path] = set()

    def pause(self, env: Any) -> None:
        """Note the env's state after the agent's steps."""
        before, self._seen = self._seen, dict(_snapshot(env))
        self._changing |= {path for path, value in self._seen.items() if value != before.get(path)}

    def resume(self, env: Any) -> bool:
        """Note the env's state before the agent's steps, and return whether it was used."""
        before, self._seen = self._seen, dict(_snapshot(env))
        return any(self._seen.get(path) != before.get(path) for path in self._changing or before)


def _snapshot(env: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    *wrappers, task = layers(env)
    if isinstance(task, gym.vector.SyncVectorEnv):
        yield from _snapshot(task.envs[0], ("first env",))
    for wrapper in wrappers:
        if isinstance(wrapper, gym.wrappers.TimeLimit):
            yield (*path, "time limit"), wrapper._elapsed_steps
    for name, value in vars(task).items():
        yield from _values((*path, name), value, _DEEPEST)


def _values(path: Path, value: Any, depth: int) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, int | str | float | np.generic):
        yield path, repr(value)  # NaN would differ from itself.
    elif isinstance(value, np.ndarray):
        if value.nbytes <= _MOST_BYTES and not value.dtype.hasobject:
            yield path, zlib.crc32(value.tobytes())
    elif isinstance(value, np.random.Generator):
        yield path, repr(value.bit_generator.state)
    elif depth > 1 and not isinstance(value, _FIXED):
        parts = dict(enumerate(value[:_MOST_ITEMS])) if isinstance(value, list | tuple) else value
        parts = parts if isinstance(parts, dict) else getattr(value, "__dict__", {})
        for name, part in parts.items() if len(parts) <= _MOST_ITEMS else ():
            yield from _values((*path, str(name)), part, depth - 1)
