"""Notice that an env object was stepped or reset while its agent was paused.

This only reads the env. It compares the attributes that the agent's own steps have changed, so
drawing the env, or assigning one of its parameters, ends no episode.
"""

import math
import re
import sys
import warnings
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from .._io.state import Savable
from .._utils.wrappers import layers

# Of larger or deeper data only the length counts, which keeps a snapshot cheap.
_MOST_ITEMS, _MOST_BYTES, _DEEPEST = 64, 2**20, 2
_FIXED = gym.Space, gym.envs.registration.EnvSpec, Savable, type
_SURVEYED_RUNS = 32  # An attribute that this many runs have not changed is no longer read.
_MOST_CUTS = 8
_SIGNS_OF_USE = "elapsed steps", "_np_random", "observations returned", "ale"


class EnvWatch:
    def __init__(self) -> None:
        self._seen: dict[str, Any] = {}
        self._changing: set[str] = set()
        self._runs, self._has_plain_state = 0, False
        self.cuts = 0  # The episodes abandoned since one last finished.

    def pause(self, env: Any) -> None:
        """Note the env's state after the agent's steps."""
        latest = self._differences(env)
        self._changing |= latest
        self._has_plain_state = any(type(self._seen[name]) is not list for name in latest)
        self._runs += 1

    def resume(self, env: Any) -> list[str]:
        """Note the env's state before the agent's steps, and name what shows that it was used."""
        differences = self._differences(env)
        used = differences & self._changing if self._changing else differences
        # Logs get cleared, so an emptied collection counts only if steps change nothing else.
        if self._has_plain_state:
            used = {name for name in used if self._seen.get(name) != [0]}
        return sorted(used)

    def count_cut(self, names: list[str]) -> None:
        """Warn if attributes alone keep ending episodes, since the user may only assign them."""
        used = any(name.rpartition(".")[2] in _SIGNS_OF_USE for name in names)
        self.cuts = 0 if used else self.cuts + 1
        if self.cuts == _MOST_CUTS:
            warnings.warn(
                f"no episode finishes, because the env's {', '.join(names)} changed before each of "
                f"the last {self.cuts} runs; leave the env alone, and keep counters in a wrapper",
                RuntimeWarning,
                stacklevel=7,
            )

    def _differences(self, env: Any) -> set[str]:
        parts, before = _parts(env), self._seen
        names = parts if self._runs < _SURVEYED_RUNS or not self._changing else self._changing
        self._seen = {name: _summary(parts.get(name), _DEEPEST) for name in names}
        return {name for name, value in self._seen.items() if value != before.get(name)}


def _parts(env: Any) -> dict[str, Any]:
    *wrappers, task = layers(env)
    parts = dict(vars(task))
    if isinstance(task, gym.vector.SyncVectorEnv):
        parts |= {f"envs[0].{name}": part for name, part in _parts(task.envs[0]).items()}
    if isinstance(task, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv):
        parts["observations returned"] = parts.get("_observations", parts.get("observations"))
    for wrapper in wrappers:
        if isinstance(wrapper, gym.wrappers.TimeLimit):
            parts["elapsed steps"] = wrapper._elapsed_steps
    if hasattr(parts.get("ale"), "getEpisodeFrameNumber"):  # Atari's state lies in its emulator.
        parts["ale"] = task.ale.getEpisodeFrameNumber(), task.ale.getFrameNumber()
    elif type(parts.get("ale")).__name__ == "ALEVectorInterface":
        parts["ale"] = _frame_numbers(task)
    return parts


def _frame_numbers(task: Any) -> bytes | None:
    """Since ale-py 0.12.1, resetting none of a vector env's games reports where each stands."""
    version = re.findall(r"\d+", sys.modules["ale_py"].__version__)
    if list(map(int, version)) >= [0, 12, 1]:
        with suppress(RuntimeError):  # It has not been reset yet.
            _, info = task.reset(options={"reset_mask": np.zeros(task.num_envs, bool)})
            return info["frame_number"].tobytes() + info["episode_frame_number"].tobytes()
    return None


def _summary(value: Any, depth: int) -> Any:
    """A value that changes with `value`. A collection's is a list that begins with its length."""
    if value is None or isinstance(value, int | str | bytes):
        return value
    if isinstance(value, float | np.generic):
        return repr(value)  # NaN would differ from itself.
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, np.ndarray):
        small = value.nbytes <= _MOST_BYTES and not value.dtype.hasobject
        return zlib.crc32(value.tobytes()) if small else None
    if hasattr(value, "tolist") and math.prod(getattr(value, "shape", ())) <= _MOST_ITEMS**2:
        with suppress(RuntimeError):  # This is a tensor, and a sparse one has no list.
            return repr(value.tolist())
    if isinstance(value, _FIXED) or depth < 0:
        return None
    if isinstance(value, gym.Env):
        return tuple(_summary(part, depth - 1) for part in _parts(value).values())
    if not isinstance(value, Collection) or hasattr(value, "shape"):
        return tuple(_summary(getattr(value, "__dict__", {}), depth))
    if depth == 0 or len(value) > _MOST_ITEMS:
        return [len(value)]
    items = value.values() if isinstance(value, Mapping) else value
    return [len(value), *(_summary(item, depth - 1) for item in items)]
