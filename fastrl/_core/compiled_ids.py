"""The forms in which a Gymnasium id runs compiled. They are slow to find, so they are cached."""

import pickle
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import gymnasium as gym

from .._compiled_env.compiled_env import CompiledEnv
from .._mdp import gym_table
from .._mdp.mdp import MDP
from ..envs import _twins
from ..kernels.compiler.jit import Array

_STOCK = "gymnasium.envs.toy_text", "gymnasium.envs.classic_control"


class CompiledForms(NamedTuple):
    """None of these ever changes, so agents can share them."""

    spaces: tuple[Any, Any]  # The observation space and the action space.
    compiled: CompiledEnv | None
    twin: tuple[MDP, Array] | None
    model: MDP | None


def compiled_forms(env_id: str) -> tuple[CompiledForms | None, Any]:
    """An id's forms, and an unused env of it if one had to be made."""
    if (recipe := _recipe(gym.registry.get(env_id))) is not None:
        return _remembered(env_id, recipe), None
    made = gym_table.make(env_id)
    return _forms_of(made), made


def _recipe(spec: Any) -> bytes | None:
    """All that an id's env is made from, as a cache key; or None if two of them could differ."""
    entry_point = str(getattr(spec, "entry_point", ""))
    # With no map's name, FrozenLake draws a new map each time.
    if entry_point.startswith(_STOCK) and all(x is not None for x in spec.kwargs.values()):
        with suppress(pickle.PicklingError, AttributeError, TypeError):
            kind: Any = gym.envs.registration.load_env_creator(entry_point)
            if _twins.has_stock_methods(kind):
                return pickle.dumps([spec, _twins.constants(kind)])
    return None


@lru_cache(maxsize=16)
def _remembered(env_id: str, recipe: bytes) -> CompiledForms | None:
    return _forms_of(gym_table.make(env_id))


def _forms_of(made: Any) -> CompiledForms | None:
    # Only Gymnasium's own tasks are known to do exactly what their tables say.
    stock = gym_table.stock_class(made.unwrapped)
    if stock is None or not _twins.has_stock_methods(stock) or made.render_mode is not None:
        return None
    model = None
    with suppress(gym_table.NoExactTableError):
        gym_table.require_unaltered(made, None)  # A wrapper's table may be an approximation.
        model = MDP.from_gymnasium(made)
    twins = _twins.compiled_twin(made), _twins.twin(made)
    return CompiledForms((made.observation_space, made.action_space), *twins, model)
