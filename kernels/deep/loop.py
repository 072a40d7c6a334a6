"""The compiled loop of a neural learner in one env or several, which take turns.

A network's step dwarfs the cost of a call, so the loop reaches the learner as C does, and compiles
once for all of them. It makes the draws of the envs' Gymnasium forms, so Python can take over at
any step.
"""

from typing import Any, NamedTuple

import numpy as np

from ..compiler import types
from ..compiler.jit import Array, Record, by_class, inline, kernel, signed, unsigned
from ..compiler.pointers import array_at, caller
from ..embedding.c_api import ACT, OBSERVE
from ..embedding.checked_calls import OK, TERMINATED, TRUNCATED
from ..envs.compiled_env import FRAME, EnvHandle, reset_env, step_env
from ..envs.compiled_env_loop import ENV_FAULT
from ..envs.simulator import Simulator, draw_outcome, draw_start
from ..numerics.rng import NumpyBits

_MOST_WORK = 2**29  # A network does this much in some 20 ms.
BETWEEN_EPISODES = -1

ENV = np.dtype(
    [
        ("address", "u8"),  # of a compiled env's FRAME, or of the generator of a model's env
        ("state", "i8"),  # as the learner's C functions take it
        ("valid", "i8"),  # the address of the mask, or 0
        ("action", "i8"),  # the one that it takes in this round
        ("length", "i8"),  # of its episode, or BETWEEN_EPISODES
        ("total", "f8"),
    ]
)


class Actor(NamedTuple):
    """The addresses of `fastrl.h`."""

    core: int
    act: int
    observe: int  # 0 if it learns nothing
    act_flags: int
    network: Array  # (1,) NETWORK


class ModelTask(NamedTuple):
    simulator: Simulator  # It must name the terminal states that it enters.
    terminal: Array
    n_actions: int


class CompiledTask(NamedTuple):
    before: Array  # room for the observation that a step overwrites
    n_actions: int
    finite: bool


_act, _observe = caller(types.int32(types.i8, *ACT)), caller(types.int32(types.i8, *OBSERVE))


def _reset_model(task: ModelTask, env: Record) -> bool:
    env.state = draw_start(task.simulator, NumpyBits(env.address))
    return True


def _step_model(task: ModelTask, env: Record) -> Any:
    state, row = env.state, unsigned(env.state * task.n_actions + env.action)
    successor, reward = draw_outcome(task.simulator, row, NumpyBits(env.address))
    named = signed(successor) < len(task.terminal)
    env.state = signed(successor) if named else state
    return True, state, reward, 1.0, not named or task.terminal[env.state], False


@inline
def _handle(task: CompiledTask, env: Record) -> EnvHandle:
    frame = array_at(env.address, (1,), FRAME)
    observation = array_at(frame[0].observation, (len(task.before),), np.float64)
    return EnvHandle(frame, observation, array_at(frame[0].valid, (task.n_actions,), np.bool_))


@inline
def _as_state(task: CompiledTask, observation: Array) -> int:
    return signed(observation[0]) if task.finite else signed(observation.ctypes.data)


def _reset_compiled(task: CompiledTask, env: Record) -> bool:
    handle = _handle(task, env)
    ok = reset_env(handle)
    env.state = _as_state(task, handle.observation)
    return ok


def _step_compiled(task: CompiledTask, env: Record) -> Any:
    handle = _handle(task, env)
    for k in range(len(task.before)):
        task.before[k] = handle.observation[k]
    ok, reward, duration, terminated, truncated = step_env(handle, env.action)
    env.state = _as_state(task, handle.observation)
    return ok, _as_state(task, task.before), reward, duration, terminated, truncated


# (task, env) -> ok
_reset = by_class({ModelTask: _reset_model, CompiledTask: _reset_compiled})
# (task, env) -> (ok, the state before the step, reward, duration, terminated, truncated)
_step = by_class({ModelTask: _step_model, CompiledTask: _step_compiled})


@inline
def _choose_actions(actor: Actor, task: Any, envs: Array) -> tuple[int, int]:
    """Return a code, and the env at fault or else 0."""
    for k in range(len(envs)):
        env = envs[k]
        if env.length == BETWEEN_EPISODES:
            if not _reset(task, env):
                return ENV_FAULT, k
            env.length, env.total = 0, 0.0
        env.action = _act(actor.act, (actor.core, env.state, env.valid, k, actor.act_flags))
        if env.action < 0:
            return env.action, k
    return OK, 0


@kernel
def run(
    actor: Actor,
    task: ModelTask | CompiledTask,
    envs: Array,
    turn: int,
    limits: tuple[int, int],
    max_steps: int,
    returns: Array,
    lengths: Array,
) -> tuple[int, int, int, int, int]:
    """Step until `max_steps` are taken, `returns` and `lengths` are full, or much work is done.

    All envs choose their actions at turn 0, as in a vector env. `limits` has the env's own time
    limit, and the caller's. Return the steps taken, the episodes finished, how many of those the
    caller's limit ended, the env whose turn it is, and OK, ENV_FAULT or the learner's error code.
    """
    network, taken, finished, cut, code = actor.network[0], 0, 0, 0, OK
    network.work = 0
    while taken < max_steps and finished < len(returns) and network.work < _MOST_WORK:
        if turn == 0:
            code, turn = _choose_actions(actor, task, envs)
            if code != OK:
                break
        env = envs[turn]
        ok, state, reward, duration, terminated, truncated = _step(task, env)
        if not ok:
            code = ENV_FAULT
            break
        length = env.length + 1
        truncated |= length >= limits[0] and not terminated
        is_cut = length == limits[1] and not (terminated or truncated)
        flags = TERMINATED * terminated | TRUNCATED * (truncated or is_cut)
        if actor.observe:
            step = state, env.action, reward, env.state, flags, turn, duration, env.valid
            code = _observe(actor.observe, (actor.core, *step))
            if code != OK:
                break
        env.length, env.total = length, env.total + reward
        if flags:
            returns[finished], lengths[finished] = env.total, length
            env.length, finished, cut = BETWEEN_EPISODES, finished + 1, cut + is_cut
        taken, turn = taken + 1, turn + 1 if turn + 1 < len(envs) else 0
    return taken, finished, cut, turn, code
