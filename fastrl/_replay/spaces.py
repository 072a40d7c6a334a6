"""The arguments of a buffer that fits a Gymnasium env."""

import sys
from typing import Any

import gymnasium
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import FrameStackObservation

from .._mdp import gym_table
from .._utils.messages import brief
from .._utils.other_apis import refuse_other_api
from .._utils.spaces import is_flattenable, leaves, require_fixed_size


def arguments_for(env: Any) -> dict[str, Any]:
    if isinstance(env, str):
        with gym_table.make(env) as made:
            return arguments_for(made)
    if isinstance(env, VectorEnv):
        arguments = _for_spaces(env.single_observation_space, env.single_action_space)
        return arguments | {
            "n_envs": env.num_envs,
            "autoreset_mode": gym_table.autoreset_mode(env),
            "frame_stack": frames_in(env),
        }
    if not isinstance(env, gymnasium.Env):
        refuse_other_api(env)
        raise TypeError(f"env is {brief(env)}; expected a Gymnasium env, vector env or id")
    return _for_spaces(env.observation_space, env.action_space) | {"frame_stack": frames_in(env)}


def _for_spaces(obs: Any, action: Any) -> dict[str, Any]:
    for role, whole in ("action", action), ("observation", obs):
        require_fixed_size(role, whole, lambda x: x.shape is not None or is_flattenable(x))
    keyed = isinstance(obs, spaces.Dict)
    parts = obs.values() if keyed else [obs]
    for name, space in [("action", action), *(("observation", part) for part in parts)]:
        if space.shape is None:
            raise TypeError(
                f"the {name} space {brief(space)} is not an array; "
                "flatten it, as gymnasium.wrappers.FlattenObservation does"
            )
    return {
        "obs_shape": {key: part.shape for key, part in obs.items()} if keyed else obs.shape,
        "obs_dtype": {key: part.dtype for key, part in obs.items()} if keyed else obs.dtype,
        "action_shape": action.shape,
        "action_dtype": action.dtype,
    }


def frames_in(env: Any) -> int:
    """A frame stack counts if no later wrapper changes the observation space."""
    if isinstance(env, VectorEnv):
        inner = env.unwrapped
        # A wrapper may supply the spaces that its env lacks.
        unchanged = env.single_observation_space == getattr(inner, "single_observation_space", None)
        return _frames_in_each(inner) if unchanged else 1
    space = env.observation_space
    while isinstance(env, gymnasium.Wrapper) and env.observation_space is space:
        if isinstance(env, FrameStackObservation):
            return env.stack_size
        env = env.env
    return 1


def _frames_in_each(envs: Any) -> int:
    if isinstance(envs, SyncVectorEnv):
        return frames_in(envs.envs[0])
    space, atari = envs.single_observation_space, sys.modules.get("ale_py.vector_env")
    if atari and isinstance(envs, atari.AtariVectorEnv):
        return space.shape[0]
    # A worker dies when it is asked for an attribute that it lacks.
    if isinstance(envs, AsyncVectorEnv) and all(envs.call("has_wrapper_attr", "stack_size")):
        depth = envs.get_attr("stack_size")[0]
        if all(part.shape and part.shape[0] == depth for _, part in leaves(space)):
            return depth
    return 1
