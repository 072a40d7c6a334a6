"""Check the arguments of `act` and `observe`, for one step or a batch of `n`.

Throughout, `n` is None for one step, whose values come back as plain Python numbers.
"""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from .._utils import checks as check
from .._utils.messages import brief, reward_wanted
from .encodings import Encoding, Numbered
from .env_spec import EnvSpec
from .label_encodings import Growing
from .transitions import Transitions

_INPUT_ERRORS = TypeError, ValueError, IndexError


def read_transitions(spec: EnvSpec, largest_reward: float, *given: Any) -> Transitions:
    """The checked form of the arguments of `observe`, which are `given` in order."""
    state, action, reward, next_state, terminated, truncated, next_valid, duration, env = given
    state = spec.states.read_states("state", state)
    n = spec.states.count(state)
    if n is not None and n > 1 and env is None and spec.n_envs == 1:
        _require_batch(spec.states, state, action, reward, terminated)
    action = _fitted("action", spec.actions, spec.actions.read("action", action), n)
    if n is not None or type(reward) is not float or not abs(reward) <= largest_reward:
        reward = _rewards(reward, n, largest_reward)
    if n is not None or type(terminated) is not bool or type(truncated) is not bool:
        terminated = _flags("terminated", terminated, n)
        truncated = _flags("truncated", truncated, n)
    next_state = _next_states(spec.states, next_state, state, terminated, n)
    if next_valid is not None:
        ended = terminated if n is None else terminated.all()
        next_valid = None if ended else read_mask(spec, "next_valid", next_valid, n)
    duration = None if type(duration) is float and duration == 1 else _durations(duration, n)
    env = read_env_index(spec, env, n)
    outcome = reward, next_state, terminated, truncated
    return Transitions(state, action, *outcome, next_valid, duration, env)


def read_mask(spec: EnvSpec, name: str, given: Any, n: int | None) -> Any:
    """A copy of the flags for the valid actions, or None for all. A batch's rows may be None."""
    if given is None:
        return None
    row = (spec.n_actions,)
    if n is None and type(given) is np.ndarray and given.shape == row and given.itemsize == 1:
        flags = given.tobytes()  # This is the form in an env's info, so it is worth a shortcut.
        if flags.count(0) + flags.count(1) == len(flags):
            return np.frombuffer(flags, bool)
    if n is not None and check.holds_objects(given):
        given = [np.ones(row, bool) if item is None else item for item in given]
    shape = row if n is None else (n, *row)
    with check.asking_for_flags(spec.actions.labelled):
        if (mask := check.numeric(name, given)).shape not in (shape, row):
            raise _mismatch(name, mask, shape)
        return np.array(np.broadcast_to(check.flags(name, mask), shape), order="C")


def read_env_index(spec: EnvSpec, given: Any, n: int | None) -> Any:
    """By default a batch of `n_envs` rows has one for each env, and any other row is env 0's."""
    if given is None:
        return 0 if n is None else np.arange(n) if n == spec.n_envs else np.zeros(n, np.int64)
    if n is None and type(given) is int and 0 <= given < spec.n_envs:
        return given
    envs = _column("env_index", given, n)
    if spec.n_envs == 1 and envs.dtype.kind in "iu" and envs.any():
        raise IndexError(f"env_index is {brief(given)}, but the agent was made with n_envs=1")
    return _plain(check.indices("env_index", envs, spec.n_envs))


def _require_batch(encoding: Encoding, states: Any, *others: Any) -> None:
    """One env's array, such as a row and a column, must not be learnt as a batch of numbers."""
    if isinstance(encoding, Growing) and all(map(check.is_lone, others[1:])):
        raise TypeError(
            "state is a list or an array, which is a batch of states; pass one state as a tuple. "
            "If it is a batch, give a reward for each row, or env_index="
        )
    if isinstance(encoding, Numbered) and all(map(check.is_lone, others)):
        raise ValueError(
            f"state is {brief(states + encoding.first)}, which does not fit the agent's {encoding}."
            " If it is a batch, give a reward for each row, or env_index="
        )


def _column(name: str, given: Any, n: int | None) -> Any:
    """One number for each row, where a lone number serves them all."""
    if given is None:
        wanted = "True or False" if name in ("terminated", "truncated") else "a number"
        raise TypeError(f"{name} is None; expected {wanted}")
    array, shape = check.numeric(name, given), () if n is None else (n,)
    if array.shape == shape:
        return array
    if array.shape == (*shape, 1) or (array.size == 1 and array.ndim <= 2):
        array = array.reshape(shape if array.size != 1 else ())
    return np.broadcast_to(check.shaped(name, array, shape, ()), shape)


def _mismatch(name: str, array: Any, shape: tuple[int, ...]) -> ValueError:
    return ValueError(f"{name} has shape {array.shape}; expected {shape} to match state")


def _plain(array: Any) -> Any:
    return array if array.ndim else array.item()


def _fitted(name: str, encoding: Encoding, encoded: Any, n: int | None) -> Any:
    """Encoded values for exactly `n` rows, where a lone value serves them all."""
    count = encoding.count(encoded)
    if count == n:
        return encoded
    shape = encoding.shape if n is None else (n, *encoding.shape)
    if count is not None and not (count == 1 and (n is None or not encoding.shape)):
        raise _mismatch(name, encoded, shape)
    lone = encoded if count is None else encoded[0]
    if n is None:
        return int(lone) if encoding.size else lone
    return np.broadcast_to(lone, shape)


def _flags(name: str, given: Any, n: int | None) -> Any:
    if n is None and (type(given) is bool or type(given) is np.bool_):
        return bool(given)
    return _plain(check.flags(name, _column(name, given, n)))


def _rewards(given: Any, n: int | None, largest: float) -> Any:
    number = float(given) if isinstance(given, np.floating) else given
    if n is None and type(number) in (float, int) and abs(number) <= largest:
        return float(number)
    rewards = _column("reward", given, n).astype(np.float64)
    if not check.every(fits := abs(rewards) <= largest):
        finite = np.isfinite(rewards)
        check.require("reward", rewards, finite, reward_wanted(rewards.flat[finite.argmin()]))
        check.require("reward", rewards, fits, f"a size of at most {largest:.3g}")
    return _plain(rewards)


def _durations(given: Any, n: int | None) -> Any:
    times = _column("duration", given, n).astype(np.float64)
    check.require("duration", times, (times >= 0) & (times < math.inf), "a finite number from 0")
    return None if check.every(times == 1) else _plain(times)


def _next_states(states: Encoding, given: Any, state: Any, terminated: Any, n: int | None) -> Any:
    """After termination any value will do, None included. `state` then takes its place."""
    if given is None and not np.all(terminated):
        raise TypeError("next_state is None, which only termination allows; a truncation needs it")
    try:
        return _fitted("next_state", states, states.read_states("next_state", given), n)
    except _INPUT_ERRORS:
        if n is None and terminated:
            return state
        if n is None or (n and not terminated.any()):
            raise
        if isinstance(given, tuple) and not (terminated.all() or states.takes_tuple(given)):
            raise
        rows: list[Any] = [None] * n
        with suppress(*_INPUT_ERRORS if terminated.all() else ()):
            rows = states.split("next_state", given)
        if len(rows) != n and not terminated.all():
            raise
    next_states = np.array(state)
    for k, row in enumerate(rows if len(rows) == n else ()):
        name = f"next_state[{k}]"
        with suppress(*_INPUT_ERRORS if terminated[k] else ()):
            next_states[k] = _fitted(name, states, states.read_states(name, row), None)
    return next_states
