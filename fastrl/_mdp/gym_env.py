"""Any model as a Gymnasium env."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self
from weakref import WeakValueDictionary

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from .._utils import checks as check
from .._utils.actions import checked_action, nearest_valid
from ..kernels.compiler.jit import Array
from ..kernels.envs.simulator import Deterministic
from .mdp import MDP


def altered(mdp: MDP, **attributes: Any) -> MDP:
    """A model that shares all but some attributes with another."""
    other = copy.copy(mdp)
    for name in vars(mdp):
        if isinstance(getattr(type(mdp), name, None), cached_property):
            delattr(other, name)
    vars(other).update(attributes)
    return other


class Tables:
    """What a model's envs read and never change, so all of them and their copies share it."""

    def __init__(self, mdp: MDP) -> None:
        self.mdp = mdp
        self.n_states, self.n_actions = mdp.valid.shape
        self.time_limit = mdp.time_limit or check.UNLIMITED
        self.masks, self.terminal = mdp.valid.view(np.int8), mdp.terminal
        # The compiled loop's tables, except that these tell which terminal state was entered.
        self.simulator = altered(mdp, _terminal=np.zeros(mdp.n_states, bool))._simulator

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return tables_of, (self.mdp,)


_IN_USE: WeakValueDictionary[MDP, Tables] = WeakValueDictionary()


def tables_of(mdp: MDP) -> Tables:
    return _IN_USE.get(mdp) or _IN_USE.setdefault(mdp, Tables(mdp))


class ModelEnv(gym.Env[Any, Any]):
    """What `MDP.to_gymnasium` returns."""

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012 (Gymnasium's protocol)

    def __init__(self, tables: Tables, render_mode: str | None = None) -> None:
        if render_mode not in (None, "ansi"):
            raise ValueError(f"render_mode is {render_mode!r}; expected 'ansi' or None")
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Discrete(tables.n_states)
        self.action_space = gym.spaces.Discrete(tables.n_actions)
        # With a spec, Gymnasium can make more of this env: its checker and `make_vec` do.
        self.spec = EnvSpec(
            "fastrl/MDP-v0",
            f"{__name__}:ModelEnv",
            max_episode_steps=tables.mdp.time_limit,
            kwargs={"tables": tables, "render_mode": render_mode},
        )
        self._tables = tables
        self._state: int | None = None
        self._steps, self._terminated = 0, False

    @property
    def mdp(self) -> MDP:
        return self._tables.mdp

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        """Begin an episode, in `options["state"]` if that is given."""
        if not (options is None or isinstance(options, Mapping)):
            raise TypeError(f"options is {options!r}; expected a dict such as {{'state': 0}}")
        tables, state = self._tables, options.get("state") if options else None
        if state is not None:
            state = check.index("options['state']", state, tables.n_states)
            if tables.terminal[state]:
                raise ValueError(f"options['state'] is {state}; expected one that is not terminal")
        super().reset(seed=seed)
        if state is None:
            state, _ = self._draw(tables.simulator.start, 0, len(tables.simulator.start))
        self._state, self._steps, self._terminated = state, 0, False
        return state, {"action_mask": tables.masks[state].copy()}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        tables, state = self._tables, self._state
        if state is None or self._terminated:
            raise gym.error.ResetNeeded("no episode is under way; call reset() before step()")
        action = checked_action(action, tables.n_actions)
        if not tables.masks.item(state, action):
            action = nearest_valid(action, tables.masks[state])

        simulator, row = tables.simulator, state * tables.n_actions + action
        if isinstance(simulator, Deterministic):
            landing, reward = simulator.successor.item(row), simulator.reward.item(row)
        else:
            first = simulator.first.item(row)
            landing, reward = self._draw(simulator.slots, first, simulator.first.item(row + 1))
        if landing == tables.n_states:  # an end that leads to no state
            landing, terminated = state, True
        else:
            terminated = tables.terminal.item(landing)
        self._state, self._terminated = landing, terminated
        self._steps += 1
        truncated = self._steps >= tables.time_limit and not terminated
        return landing, reward, terminated, truncated, {"action_mask": tables.masks[landing].copy()}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        if self._state is None:
            raise gym.error.ResetNeeded("there is nothing to show; call reset() before render()")
        return self.mdp._render(self._state) + "\n"

    def _draw(self, slots: Array, first: int, stop: int) -> tuple[int, float]:
        """Read alias slots with `np_random`, which Gymnasium expects to be the only generator."""
        slot, share = divmod(self.np_random.random() * (stop - first), 1)
        successor, alias, reward, alias_reward, threshold = slots.item(first + int(slot))
        return (successor, reward) if share * 2.0**64 < threshold else (alias, alias_reward)
