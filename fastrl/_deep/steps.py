"""Turn the arguments of `observe` into checked transitions."""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from .._utils import checks as check
from ..kernels.compiler.jit import Array
from .observations import LARGEST, by_position
from .task import Task

_PLAIN_NUMBERS = float, int, np.float64, np.float32


class Step(NamedTuple):
    """A checked transition, or a batch of them if `env_index` is an array."""

    obs: Any  # as stored
    action: Any  # numbered from 0
    reward: Any
    next_obs: Any
    terminated: Any
    truncated: Any
    next_valid: Array | None  # all True at termination
    duration: Any  # None for 1
    env_index: Any

    def part(self, rows: slice | Array) -> "Step":
        return Step._make(None if column is None else column[rows] for column in self)

    def rows(self) -> list["Step"]:
        columns = [
            [None] * len(self.env_index) if c is None else c.tolist() if c.ndim == 1 else list(c)
            for c in self
        ]
        return [Step._make(row) for row in zip(*columns, strict=True)]


def one(
    task: Task,
    obs: Any,
    action: Any,
    reward: Any,
    next_obs: Any,
    terminated: Any,
    truncated: Any,
    next_valid: Any,
    duration: Any,
    env: int,
) -> Step:
    obs = task.observations.one("obs", obs)
    if type(action) is np.int64:
        action = int(action)
    if not (type(action) is int and task.plain_actions and 0 <= action < task.n_actions):
        listed = action if task.actions.is_range else [action]
        action = int(_actions(task, listed, 1)[0])
    plain = type(reward) in _PLAIN_NUMBERS and -LARGEST <= reward <= LARGEST
    reward = float(reward if plain else _rewards(reward, 1)[0])
    if type(terminated) is not bool or type(truncated) is not bool:
        terminated, truncated = _flag("terminated", terminated), _flag("truncated", truncated)
    next_obs = _reached(task, "next_obs", next_obs, obs, terminated)
    valid = task.mask("next_valid", next_valid, next_obs, None, terminated)
    times = _durations(duration, 1)
    time = None if times is None else float(times[0])
    return Step(obs, action, reward, next_obs, terminated, truncated, valid, time, env)


def many(
    task: Task,
    obs: Any,
    action: Any,
    reward: Any,
    next_obs: Any,
    terminated: Any,
    truncated: Any,
    next_valid: Any,
    duration: Any,
    envs: Array,
    needs_finals: bool,
) -> Step:
    n = len(envs)
    obs = task.observations.many("obs", obs, n)
    action = _actions(task, action, n)
    terminated = check.flags("terminated", _column("terminated", terminated, n))
    truncated = check.flags("truncated", _column("truncated", truncated, n))
    try:
        next_obs = task.observations.many("next_obs", next_obs, n)
    except (TypeError, ValueError, IndexError) as error:
        if not terminated.any():
            raise
        if needs_finals:  # a reset step is known by its obs, which is the final next_obs
            advice = "to leave it out at termination, give the agent its env's autoreset_mode"
            raise type(error)(f"{error}; {advice}") from error
        rows = [None] * n if next_obs is None else task.observations.rows("next_obs", next_obs)
        if len(rows) != n:
            raise
        named = (f"next_obs[{i}]" for i in range(n))
        given = zip(named, rows, obs, terminated, strict=True)
        next_obs = np.array([_reached(task, *row) for row in given])
    if check.holds_objects(next_valid):
        every = np.ones(task.n_actions, bool)
        next_valid = [every if row is None else row for row in next_valid]
    valid = task.mask("next_valid", next_valid, next_obs, n, terminated)
    outcome = _rewards(reward, n), next_obs, terminated, truncated
    return Step(obs, action, *outcome, valid, _durations(duration, n), envs)


def _reached(task: Task, name: str, next_obs: Any, obs: Any, terminated: bool) -> Any:
    """After termination anything will do, None included."""
    if not terminated:
        return task.observations.one(name, next_obs)
    with suppress(TypeError, ValueError, IndexError):
        return task.observations.one(name, next_obs)
    return obs


def _actions(task: Task, actions: Any, n: int) -> Array:
    if task.actions.is_range:
        given = _column("action", actions, n)
        return check.indices("action", given, task.n_actions, first=task.first_action)
    if not np.iterable(actions):
        raise TypeError(f"action is {actions!r}; expected one for each of {n} rows")
    numbers = [task.actions.index(by_position(action)) for action in by_position(actions)]
    return check.shaped("action", np.array(numbers, int), (n,))


def _column(name: str, values: Any, n: int) -> Array:
    array = check.numeric(name, values)
    if array.shape == (n,):
        return array
    shapes = ((), (1,), (1, 1)) if n == 1 else ((n,), (n, 1))
    return check.shaped(name, array, *shapes).reshape(n)


def _flag(name: str, value: Any) -> bool:
    if type(value) is np.bool_ or type(value) is bool:
        return bool(value)
    return bool(check.flags(name, _column(name, value, 1).reshape(())))


def _rewards(reward: Any, n: int) -> Array:
    rewards = _column("reward", reward, n).astype(np.float64)
    if not (good := abs(rewards) <= LARGEST).all():
        check.require("reward", rewards.squeeze(), good.squeeze(), "a finite float32")
    return rewards


def _durations(duration: Any, n: int) -> Array | None:
    if type(duration) is float and duration == 1:
        return None
    given = check.numeric("duration", duration)
    check.require("duration", given, (given >= 0) & (given < math.inf), "a finite number from 0")
    times = np.full(n, float(given)) if not given.ndim else _column("duration", given, n) + 0.0
    return None if (times == 1).all() else times
