"""Look through a Gymnasium env's wrappers, and run an env without changing it."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym


def layers(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, and last the task itself."""
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield env
        env = env.env
    yield env


@contextmanager
def restored(env: Any) -> Iterator[bool]:
    """Replace an env's attributes with copies for a block, and put the originals back after it.

    A copy of the env itself would not do: a wrapper's function may close over the original, and
    `EzPickle` copies only the constructor's arguments. The block gets whether every attribute
    could be copied. One that could not is used as it is.
    """
    saved = [(layer, dict(vars(layer))) for layer in layers(env)]
    memo: dict[int, Any] = {id(layer): layer for layer, _ in saved}
    whole = True
    try:
        for layer, attributes in saved:
            for name, value in attributes.items():
                before = dict(memo)
                try:
                    vars(layer)[name] = copy.deepcopy(value, memo)
                except Exception:  # Locks, windows and sockets each raise their own kind.
                    memo, whole = before, False
        yield whole
    finally:
        for layer, attributes in saved:
            vars(layer).clear()
            vars(layer).update(attributes)
