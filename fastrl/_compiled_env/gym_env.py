"""A compiled env as a Gymnasium env."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from .._io.fields import Fields
from .._utils import checks as check
from .._utils.actions import checked_action, nearest_valid
from ..kernels.envs.compiled_env import RESET
from .compiled_env import CompiledEnv


class CompiledGymEnv(gym.Env[Any, Any]):
    """What `CompiledEnv.to_gymnasium` returns."""

    def __init__(self, env: CompiledEnv) -> None:
        self.source, self.model_labels = env, env._labels
        # Wrappers and vector envs pass this on, so learners find the keys through any of them.
        keys = {"mask_key": "action_mask" if env.masked else None, "duration_key": "duration"}
        self.metadata = {**self.metadata, "fastrl": {**keys, "n_actions": env.n_actions}}
        self._width = width = env._layout.width
        if width is not None:
            parts = [gym.spaces.Box(-np.inf, np.inf, (), np.int64) for _ in range(width or 1)]
            self.observation_space = gym.spaces.Tuple(parts) if width else parts[0]
        elif env.low is None or env.high is None:
            self.observation_space = gym.spaces.Discrete(env.n_states or 0)
        else:
            self.observation_space = gym.spaces.Box(env.low, env.high, dtype=np.float64)
        self.action_space = gym.spaces.Discrete(env.n_actions)
        self.spec = EnvSpec(
            "fastrl/CompiledEnv-v0",
            f"{__name__}:CompiledGymEnv",
            max_episode_steps=env.time_limit,
            kwargs={"env": env},
        )
        self._n_actions, self._finite = env.n_actions, env.n_states is not None
        self._time_limit = env.time_limit or check.UNLIMITED
        self._steps, self._under_way = 0, False
        self._instance = env._start(None)

    @property
    def state(self) -> Any:
        """The array that the env's functions work on."""
        return self._instance.state

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Begin an episode. A seed also puts back the state that the env was defined with."""
        super().reset(seed=seed)
        if seed is not None:
            self._instance.state[...] = self.source.state
        observation, info = self._advance(RESET)
        self._steps, self._under_way = 0, True
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._under_way:
            raise gym.error.ResetNeeded("no episode is under way; call reset() before step()")
        action, mask = checked_action(action, self._n_actions), self._instance.handle.valid
        if len(mask) and not mask[action]:
            action = nearest_valid(action, mask)

        observation, info = self._advance(action)
        reward, info["duration"], terminated, truncated = self._instance.outcome.item(0)
        self._steps += 1
        self._under_way = not terminated
        truncated = truncated or (self._steps >= self._time_limit and not terminated)
        return observation, reward, terminated, truncated, info

    def _advance(self, action: int) -> tuple[Any, dict[str, Any]]:
        instance = self._instance
        if instance.rng is not self._np_random:  # Gymnasium expects only one generator.
            instance.draw_from(self.np_random)
        self._under_way = False  # An error leaves no episode under way.
        instance.advance(action)
        return self._seen()

    def _seen(self) -> tuple[Any, dict[str, Any]]:
        _, observation, mask = self._instance.handle
        info = {"action_mask": mask.astype(np.int8)} if len(mask) else {}
        if self._width:
            return tuple(observation.tolist()), info
        return int(observation[0]) if self._finite or self._width == 0 else observation.copy(), info

    def state_dict(self) -> dict[str, Any]:
        return self._instance.state_dict()

    def load_state_dict(self, state: Fields, steps: int | None) -> tuple[Any, dict[str, Any]]:
        """Resume `steps` into an episode, or else between two. Return the observation and info."""
        self._instance.load_state_dict(state)
        self._steps, self._under_way = steps or 0, steps is not None
        return self._seen()
