"""Environments that a loop calls through an address, so that it is compiled once for them all."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..compiler import overload, types
from ..compiler.callbacks import OK
from ..compiler.coerce import is_huge, store_numbers
from ..compiler.intrinsics import unlikely
from ..compiler.jit import Array, double, inline, unsigned
from ..compiler.pointers import array_at, caller, generator_at

FRAME = np.dtype(
    [
        # Addresses. `errors` is the list that `compile_callback` expects first.
        *((name, "u8") for name in ["errors", "advance", "state", "observation", "valid"]),
        *((name, "u8") for name in ["generator", "bit_generator"]),
        ("n_states", "f8"),
        # The outcome of the last step.
        ("reward", "f8"),
        ("duration", "f8"),
        ("terminated", "?"),
        ("truncated", "?"),
        ("fault", "i4"),
        ("culprit", "i8"),  # the action or the length that `fault` is about
    ],
    align=True,
)
BAD_ACTION, BAD_LENGTH, BAD_OBSERVATION, BAD_REWARD, BAD_DURATION, NO_ACTION, HUGE = range(1, 8)
RESET = -1  # passed in place of an action
ARGUMENTS = types.voidptr, types.int64
_advance = caller(types.int32(*ARGUMENTS))


class EnvHandle(NamedTuple):
    """A running env. The frame's addresses are valid while the object that made it lives."""

    frame: Array  # one FRAME
    observation: Array  # (n_inputs,) float64, or int64 for a key; a number is observation[0]
    valid: Array  # (A,) bool, or empty if every action is always valid


class EnvLayout(NamedTuple):
    """What an env's code is compiled for."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # of the state; () for one record
    n_inputs: int
    n_actions: int
    finite: bool
    # For states that are integers of any size, 0; for tuples of them, their length. Else None.
    width: int | None = None


@inline
def reset_env(handle: EnvHandle) -> bool:
    """Begin an episode, and return whether that succeeded."""
    return _advance(handle.frame[0].advance, (handle.frame, RESET)) == OK


@inline
def step_env(handle: EnvHandle, action: int) -> tuple[bool, float, float, bool, bool]:
    """Take an action, and return (ok, reward, duration, terminated, truncated).

    After termination the observation is in range but may mean nothing, and every action is valid.
    """
    frame = handle.frame[0]
    ok = _advance(frame.advance, (handle.frame, action)) == OK
    return ok, frame.reward, frame.duration, frame.terminated, frame.truncated


def make_advance(reset: Any, step: Any, valid: Any, layout: EnvLayout) -> Callable[[Any, int], int]:
    """The body of the callback that resets or steps an env, and checks all that it returns."""
    dtype, shape, n_inputs, n_actions, finite, width = layout
    number = np.float64 if width is None else np.int64
    one_record, masked, keyed = not shape, valid is not None, width is not None

    def advance(address: Any, action: int) -> int:
        frame = array_at(address, (1,), FRAME)[0]
        if one_record:
            state = array_at(frame.state, (1,), dtype)[0]
        else:
            state = array_at(frame.state, shape, dtype)
        rng = generator_at(frame.generator, frame.bit_generator)
        observation = array_at(frame.observation, (n_inputs,), number)
        mask = array_at(frame.valid, (n_actions,), np.bool_)

        if unlikely(action == RESET):
            first, terminated = reset(state, rng), False
            length, huge = store_numbers(observation, first), is_huge(first)
        else:
            if unlikely(unsigned(action) >= unsigned(n_actions) or (masked and not mask[action])):
                return _fail(frame, BAD_ACTION, action)
            obs, reward, terminated, truncated, duration = _with_defaults(step(state, action, rng))
            length, huge = store_numbers(observation, obs), is_huge(obs)
            frame.reward, frame.duration = reward, duration
            frame.terminated, frame.truncated = terminated, truncated
            if unlikely(not math.isfinite(reward)):
                return _fail(frame, BAD_REWARD, 0)
            if unlikely(not 0 <= duration < math.inf):
                return _fail(frame, BAD_DURATION, 0)

        if unlikely(length != n_inputs):
            return _fail(frame, BAD_LENGTH, length)
        if keyed and unlikely(huge) and not terminated:
            return _fail(frame, HUGE, 0)
        for i in range(n_inputs):
            x = observation[i]
            good = 0 <= x < frame.n_states and x == np.floor(x) if finite else math.isfinite(x)
            if unlikely(not good):
                if not terminated:
                    return _fail(frame, BAD_OBSERVATION, i)
                observation[i] = 0

        if masked:
            for a in range(n_actions):
                mask[a] = terminated
            if not terminated:
                valid(state, mask)
            any_valid = False
            for a in range(n_actions):
                any_valid |= mask[a]
            if unlikely(not any_valid):
                return _fail(frame, NO_ACTION, 0)
        return OK

    return advance


@inline
def _fail(frame: Any, fault: int, culprit: int) -> int:
    frame.fault, frame.culprit = fault, culprit
    return fault


def _with_defaults(result: Any) -> Any:
    """What a step returned, as (observation, reward, terminated, truncated, duration)."""


@overload(_with_defaults, jit_options={"forceinline": True}, strict=False)  # type: ignore[untyped-decorator]
def _choose_defaults(result: Any) -> Callable[[Any], Any]:
    return {
        3: lambda r: (r[0], double(r[1]), r[2] != 0, False, 1.0),
        4: lambda r: (r[0], double(r[1]), r[2] != 0, r[3] != 0, 1.0),
        5: lambda r: (r[0], double(r[1]), r[2] != 0, r[3] != 0, double(r[4])),
    }[len(result)]
