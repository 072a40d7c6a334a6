"""Share a Gymnasium env object with its owner, who may use it between our steps."""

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


class Seal:
    """Stands in for a task's `step` and `reset` until either is called, which lifts it."""

    def __init__(self, task: Any) -> None:
        lift_seal(task)
        self._task = task
        self._hidden = {name: vars(task)[name] for name in ("step", "reset") if name in vars(task)}
        vars(task).update(step=self.step, reset=self.reset)

    def step(self, *args: Any, **options: Any) -> Any:
        lift_seal(self._task)
        return self._task.step(*args, **options)

    def reset(self, *args: Any, **options: Any) -> Any:
        lift_seal(self._task)
        return self._task.reset(*args, **options)


def lift_seal(task: Any) -> Seal | None:
    """Remove the seal that a task bears, and return it."""
    seal = getattr(vars(task).get("step"), "__self__", None)
    if not isinstance(seal, Seal):
        return None
    del task.step, task.reset
    vars(task).update(seal._hidden)
    return seal


@contextmanager
def restored(env: Any) -> Iterator[None]:
    """Let an env run on copies of its attributes, and give it its own back afterwards.

    A copy of the env itself would not do: a wrapper's function may close over the original, and
    `EzPickle` copies only the constructor's arguments. An attribute that cannot be copied is used
    as it is, and the task then loses its seal.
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
                except Exception:  # a lock, a window, a socket: each refuses in its own way
                    memo, whole = before, False
        yield
    finally:
        for layer, attributes in saved:
            vars(layer).clear()
            vars(layer).update(attributes)
        if not whole:
            lift_seal(env.unwrapped)
