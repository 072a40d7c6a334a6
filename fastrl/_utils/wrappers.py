"""Look through a Gymnasium env's wrappers, and run an env without changing it."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
from gymnasium.utils import EzPickle


def layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, and last the task itself."""
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield env
        env = env.env
    yield env


def copies_anew(env: Any) -> bool:
    """Whether a copy keeps only the constructor's arguments, as for Box2D's and Atari's tasks."""
    task = env.unwrapped
    if isinstance(task, gym.vector.SyncVectorEnv):
        return any(map(copies_anew, task.envs))
    return isinstance(task, EzPickle) and type(task).__getstate__ is EzPickle.__getstate__


@contextmanager
def restored(env: Any) -> Iterator[bool]:
    """Replace an env's attributes with copies for a block, and put the originals back after it.

    A copy of the env itself would not do: a wrapper's function may close over the original, and
    `EzPickle` copies only the constructor's arguments. Such a new task lends the attributes that
    cannot be copied, such as its simulator. Any other is used as it is, and the block gets whether
    there was none.
    """
    saved = [(layer, dict(vars(layer))) for layer in layers(env)]
    memo: dict[int, Any] = {id(layer): layer for layer, _ in saved}
    whole = True
    try:
        for layer, attributes in saved:
            uncopied = []
            for name, value in attributes.items():
                before = dict(memo)
                try:
                    vars(layer)[name] = copy.deepcopy(value, memo)
                except Exception:  # Locks, windows and sockets each raise their own kind.
                    memo = before
                    uncopied.append(name)
            if uncopied and not _borrowed(layer, uncopied):
                whole = False
        yield whole
    finally:
        for layer, attributes in saved:
            vars(layer).clear()
            vars(layer).update(attributes)


def _borrowed(task: Any, names: list[str]) -> bool:
    """Take these attributes from a task that is made anew, if its class can make one."""
    if not (isinstance(task, gym.Env) and task is task.unwrapped and copies_anew(task)):
        return False
    if {"_ezpickle_args", "_ezpickle_kwargs"} & {*names}:
        return False
    new = vars(copy.deepcopy(task))
    vars(task).update({name: new[name] for name in names if name in new})
    return True
