"""Any model as a Gymnasium env."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from .._io.fields import Fields
from .._utils import checks as check
from .._utils.actions import checked_action, nearest_valid
from .._utils.messages import brief
from ..kernels.compiler.jit import Array
from ..kernels.envs.simulator import Deterministic, Shared
from .mdp import MDP


class ModelEnv(gym.Env[Any, Any]):
    """What `MDP.to_gymnasium` returns."""

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012 (Gymnasium's protocol)

    def __init__(self, mdp: MDP, render_mode: str | None = None) -> None:
        if render_mode not in (None, "ansi"):
            raise ValueError(f"render_mode is {brief(render_mode)}; expected 'ansi' or None")
        self.mdp = self.source = mdp
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Discrete(mdp.n_states)
        self.action_space = gym.spaces.Discrete(mdp.n_actions)
        # Wrappers and vector envs pass these two on, so learners find the masks through any.
        keys = {"mask_key": "action_mask", "n_actions": mdp.n_actions}
        self.metadata = {**self.metadata, "fastrl": keys}
        self.model_masks, self.model_labels = (mdp.valid, mdp.terminal), mdp._labels
        # Gymnasium's checker and `make_vec` make further envs from the spec.
        self.spec = EnvSpec(
            "fastrl/MDP-v0",
            f"{__name__}:ModelEnv",
            max_episode_steps=mdp.time_limit,
            kwargs={"mdp": mdp, "render_mode": render_mode},
        )
        self._n_states, self._n_actions = mdp.valid.shape
        self._masks, self._terminal = mdp.valid.view(np.int8), mdp.terminal
        self._time_limit = mdp.time_limit or check.UNLIMITED
        self._state: int | None = None
        self._steps, self._terminated = 0, False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        """Begin an episode, in `options["state"]` if that is given."""
        if not (options is None or isinstance(options, Mapping)):
            raise TypeError(f"options is {brief(options)}; expected a dict such as {{'state': 0}}")
        state = options.get("state") if options else None
        if state is not None:
            state = self.mdp._live_state("options['state']", state)
        super().reset(seed=seed)
        if state is None:
            starts = self.mdp._gym_simulator.start
            state, _ = self._draw(starts, 0, len(starts))
        self._state, self._steps, self._terminated = state, 0, False
        return state, {"action_mask": self._masks[state].copy()}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        state = self._state
        if state is None or self._terminated:
            raise gym.error.ResetNeeded("no episode is under way; call reset() before step()")
        action = checked_action(action, self._n_actions)
        if not self._masks.item(state, action):
            action = nearest_valid(action, self._masks[state])

        simulator, row = self.mdp._gym_simulator, state * self._n_actions + action
        if isinstance(simulator, Deterministic):
            next_state, reward = simulator.successor.item(row), simulator.reward.item(row)
        elif isinstance(simulator, Shared):
            reward, after = simulator.pairs.item(row)
            first, count, shift = simulator.afterstates.item(after)
            next_state = shift + self._draw(simulator.slots, first, first + count)[0]
        else:
            first = simulator.first.item(row)
            next_state, reward = self._draw(simulator.slots, first, simulator.first.item(row + 1))
        if next_state == self._n_states:  # The outcome terminates, and names no next state.
            next_state, terminated = state, True
        else:
            terminated = self._terminal.item(next_state)
        self._state, self._terminated = next_state, terminated
        self._steps += 1
        truncated = self._steps >= self._time_limit and not terminated
        info = {"action_mask": self._masks[next_state].copy()}
        return next_state, reward, terminated, truncated, info

    def state_dict(self) -> dict[str, Any]:
        return {"state": self._state}

    def load_state_dict(self, state: Fields, steps: int | None) -> Any:
        """Resume `steps` into an episode, or else between two. Return the observation and info."""
        if steps is None:
            if "state" in state:  # It is where the last episode ended.
                self._state = check.index("state", state["state"], self._n_states)
                self._terminated = True
            return None
        self._state = self.mdp._live_state("state", state["state"])
        self._steps, self._terminated = steps, False
        return self._state, {"action_mask": self._masks[self._state].copy()}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        if self._state is None:
            raise gym.error.ResetNeeded("there is nothing to show; call reset() before render()")
        return self.mdp._render(self._state) + "\n"

    def _draw(self, slots: Array, first: int, stop: int) -> tuple[int, float]:
        """Sample from an alias table with `np_random`, the one generator that Gymnasium seeds."""
        slot, share = divmod(self.np_random.random() * (stop - first), 1)
        successor, alias, reward, alias_reward, threshold = slots.item(first + int(slot))
        return (successor, reward) if share * 2.0**64 < threshold else (alias, alias_reward)
