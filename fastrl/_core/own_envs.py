"""Find the masks, durations and labels of fastrl's envs, behind wrappers and in vector envs."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete

from .._mdp.naming import Names
from .._utils.wrappers import layers
from ..kernels.compiler.jit import Array

_HOLDS_ENVS = gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv


class OwnEntries(NamedTuple):
    mask_key: str | None  # This is None where `model_masks` says all, or no action is invalid.
    duration_key: str | None
    model_masks: tuple[Array, Array] | None  # `valid` and `terminal`, if all envs show one model.


def own_entries(env: Any, observation_space: Any, action_space: Any) -> OwnEntries:
    keys = env.metadata.get("fastrl", {})
    mask_key, duration_key = keys.get("mask_key"), keys.get("duration_key")
    if mask_key is None or action_space != Discrete(keys["n_actions"]) or _recodes_actions(env):
        return OwnEntries(None, duration_key, None)
    if not all(_have(env, "model_masks")):
        return OwnEntries(mask_key, duration_key, None)
    tables = _of_each(env, "model_masks")
    first = tables[0]
    pairs = (pair for table in tables for pair in zip(first, table, strict=True))
    one_model = all(np.array_equal(*pair) for pair in pairs)
    if one_model and observation_space == Discrete(len(first[0])) and not _recodes_states(env):
        return OwnEntries(None, duration_key, first)
    bars_some = not all((valid | terminal[:, None]).all() for valid, terminal in tables)
    return OwnEntries(mask_key if bars_some else None, duration_key, None)


def own_labels(env: Any, observation_space: Any, action_space: Any) -> Names | None:
    """Those of the model that all envs show, if no wrapper changes its states or actions."""
    if "fastrl" not in env.metadata or not all(_have(env, "model_labels")):
        return None
    first, *others = _of_each(env, "model_labels")
    if first is None or any(labels != first for labels in others):
        return None
    fits = (observation_space, action_space) == tuple(Discrete(len(x)) for x in first)
    return first if fits and not (_recodes_states(env) or _recodes_actions(env)) else None


def _of_each(env: Any, name: str) -> Any:
    task = env.unwrapped
    return task.get_attr(name) if isinstance(task, _HOLDS_ENVS) else [getattr(task, name)]


def _have(env: Any, name: str) -> list[bool]:
    """Whether each env, or one of its wrappers, has an attribute. It may be in another process."""
    if isinstance(task := env.unwrapped, _HOLDS_ENVS):
        return list(task.call("has_wrapper_attr", name))
    return [isinstance(env, gym.Env) and env.has_wrapper_attr(name)]


def _recodes_states(env: Any) -> bool:
    outer = any(isinstance(x, gym.vector.VectorObservationWrapper) for x in layers(env))
    return outer or any(_have(env, "observation"))


def _recodes_actions(env: Any) -> bool:
    """The masks do not fit the actions of such a wrapper. `StickyAction` only repeats them."""
    outer = any(isinstance(x, gym.vector.VectorActionWrapper) for x in layers(env))
    return outer or (any(_have(env, "action")) and not all(_have(env, "repeat_action_probability")))
