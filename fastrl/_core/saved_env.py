"""Say in a state dict which model or compiled env a learner has, and recognise it again."""

import copy
from typing import Any

import numpy as np

from .._compiled_env.compiled_env import CompiledEnv
from .._io.fields import External, Fields
from .._mdp.mdp import MDP
from .._utils import checks as check


def is_endless(env: MDP | CompiledEnv) -> bool:
    """Whether it is known that no episode ever ends."""
    terminates = env._dynamics.terminates if isinstance(env, MDP) else env._terminates
    return env.time_limit is None and not terminates


def describe(env: MDP | CompiledEnv) -> dict[str, Any]:
    if isinstance(env, MDP):
        return {"name": repr(env), "model": env}
    compiled = _identity(env) | {"initial_state": env.state}
    return {"name": repr(env), "compiled": compiled, "env": External(env)}


def stored(state: Fields) -> Any:
    """The env that a state dict holds, or None. An id counts only if it is registered already."""
    if (env := state.held("env")) is not None:
        return env
    if "model" in state:
        if not isinstance(model := state["model"], MDP):
            raise ValueError("model is not an MDP")
        return model
    if "compiled" in state and "stock" in (compiled := state.part("compiled")):
        env = copy.copy(_stock_envs()[compiled["stock"]](time_limit=compiled["time_limit"]))
        env._state = check.read_only(compiled.fill("initial_state", env.state.copy()))
        return env
    if "id" in state:
        import gymnasium as gym

        # Gymnasium would import whatever comes before a colon.
        name = str(state["id"]).rpartition(":")[2]
        return name if name in gym.registry else None
    return None


def is_saved(env: MDP | CompiledEnv, state: Fields, saved_env: Any) -> bool:
    """Whether an env is the one that `describe` described. `saved_env` is what `stored` gave."""
    if env is saved_env:
        return True
    if isinstance(env, MDP):
        if not isinstance(saved_env, MDP) or env.time_limit != saved_env.time_limit:
            return False
        tables = env._simulator, saved_env._simulator
        return type(tables[0]) is type(tables[1]) and all(map(np.array_equal, *tables))
    if "compiled" not in state:
        return False
    saved, initial = state.part("compiled"), env.state.copy()
    if any(saved[name] != value for name, value in _identity(env).items()):
        return False
    try:
        return saved.fill("initial_state", initial).tobytes() == env.state.tobytes()
    except ValueError:  # It has another shape.
        return False


def _stock_envs() -> dict[str, Any]:
    from ..envs import acrobot, cart_pole, mountain_car

    return {make.__name__: make for make in (acrobot, cart_pole, mountain_car)}


def _identity(env: CompiledEnv) -> dict[str, Any]:
    name, stock = env._functions[1].__name__.removeprefix("step_"), _stock_envs()
    known = name in stock and _code_names(env) == _code_names(stock[name]())
    return {"stock": name if known else None, "time_limit": env.time_limit}


def _code_names(env: CompiledEnv) -> tuple[Any, ...]:
    """Functions are compared by name, since a pickled one comes back as another object."""
    return env._layout, *(f and (f.__module__, f.__name__) for f in env._functions)
