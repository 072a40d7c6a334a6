"""Tell users whose env follows another API than Gymnasium's, above all the old gym's, what to do.

An old env's fault mostly surfaces inside a wrapper or another process, where only the words of
Python's own error identify it.
"""

import re
import traceback
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from .messages import brief

_OLD_RESET = re.compile(
    r"reset\(\) got an unexpected keyword argument '(seed|options)'"
    r"|values to unpack \(expected 2|cannot unpack non-iterable|object has no attribute 'items'"
)
_OLD_STEP = "values to unpack (expected 5, got 4)"
_SHIMMY = "shimmy.GymV21CompatibilityV0(env=env)"


def refuse_other_api(env: Any) -> None:
    """Raise for an object that is not Gymnasium's, if it is some other kind of env."""
    if isinstance(env, type) and issubclass(env, gym.Env):
        raise TypeError(f"env is the class {env.__name__}; pass an object, {env.__name__}()")
    if isinstance(env, gym.vector.VectorEnv) or not hasattr(env, "step"):
        return
    packages = {kind.__module__.partition(".")[0] for kind in type(env).__mro__}
    if "gym" in packages:
        raise TypeError(
            f"env is {brief(env)}, from the old gym package. Port it to Gymnasium, or wrap it in "
            f"shimmy.GymV26CompatibilityV0(env=env), or before gym 0.26 in {_SHIMMY}"
        )
    if "stable_baselines3" in packages:
        raise TypeError(f"env is a {type(env).__name__}; make one with gymnasium.make_vec instead")
    if hasattr(env, "reset"):
        raise TypeError(f"env is {brief(env)}; make its class a subclass of gymnasium.Env")


def spaces_of(env: Any) -> tuple[Any, Any]:
    """The observation space and the action space of an env, or of each env of a vector env."""
    prefix = "single_" if isinstance(env, gym.vector.VectorEnv) else ""
    names = f"{prefix}observation_space", f"{prefix}action_space"
    for name in names:
        if not isinstance(space := getattr(env, name, None), gym.Space):
            old = ", from the old gym package" if type(space).__module__.startswith("gym.") else ""
            raise TypeError(f"env.{name} is {brief(space)}{old}; expected one of gymnasium.spaces")
    return getattr(env, names[0]), getattr(env, names[1])


def checked_reset(env: Any, **arguments: Any) -> tuple[Any, Any]:
    wanted = "Gymnasium's is reset(*, seed=None, options=None), and returns (observation, info)"
    try:
        result = env.reset(**arguments)
    except (TypeError, ValueError, AttributeError) as error:
        if _OLD_RESET.search(str(error)) and _raised_by_caller(error):
            raise _old_api(f"its reset failed with {brief(error)}. {wanted}") from error
        raise
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if not (is_pair and isinstance(result[1], Mapping | list | None)):
        raise _old_api(f"its reset returned {brief(result)}. {wanted}")
    return result[0], result[1]


def refuse_old_step(error: ValueError) -> None:
    if _OLD_STEP in str(error) and _raised_by_caller(error):
        wanted = "Gymnasium's returns (observation, reward, terminated, truncated, info)"
        raise _old_api(f"its step returned four values. {wanted}") from error


def _raised_by_caller(error: Exception) -> bool:
    """Whether the error arose in the code that calls an env, and not from a bug inside the env."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals.get("__name__", "").partition(".")[0] in ("gymnasium", "fastrl")


def _old_api(fault: str) -> TypeError:
    return TypeError(f"env seems to follow the old gym API: {fault}. Change it, or use {_SHIMMY}")
