"""What a deep learner faces: its spaces, its env if it has one, and checks on what they give."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import VectorEnv

from .._compiled_env.compiled_env import CompiledEnv
from .._compiled_env.gym_env import CompiledGymEnv
from .._core.autoreset import checked_mode
from .._core.collector import Rollout, rollout
from .._core.resolve_env import MAX_ENVS
from .._mdp import gym_table
from .._mdp.gym_env import ModelEnv
from .._mdp.mdp import MDP
from .._replay.spaces import frames_in
from .._utils import checks as check
from .._utils.spaces import Numbering
from ..envs._twins import compiled_twin
from ..kernels.compiler.jit import Array
from .observations import Observations, States, for_space

_MOST_STATES, _MOST_ACTIONS = 2**24, 2**20


def _as_gymnasium(env: Any, by_twin: bool) -> Any:
    made = gym_table.make(env.to_gymnasium() if isinstance(env, MDP | CompiledEnv) else env, True)
    twin = compiled_twin(made) if by_twin and isinstance(env, str) else None
    return made if twin is None else twin.to_gymnasium()


def runner_for(env: Any, mask_key: str | None) -> Rollout:
    made = _as_gymnasium(env, mask_key is None)
    inner = made.unwrapped
    if isinstance(inner, ModelEnv) and made.action_space is inner.action_space:
        open_to_all = (inner.mdp.valid | inner.mdp.terminal[:, None]).all()
        mask_key = mask_key or (None if open_to_all else "action_mask")
    runner = rollout(made, mask_key)
    if isinstance(made, ModelEnv):
        runner.endless = made.mdp.time_limit is None and not made.mdp._dynamics.terminates
    if runner.time_limit is None and isinstance(made, ModelEnv | CompiledGymEnv) and made.spec:
        runner.time_limit = made.spec.max_episode_steps
    return runner


class Task:
    observations: Observations

    def __init__(
        self,
        env: Any,
        valid: Any,
        obs_shape: Any,
        obs_dtype: Any,
        n_states: int | None,
        n_actions: int | None,
        n_envs: int | None,
        autoreset_mode: Any,
    ) -> None:
        """`valid` is a key of the env's info, a function of an observation, or (S, A) flags."""
        self._mask_key = valid if isinstance(valid, str) else None
        valid = None if isinstance(valid, str) else valid
        self.remake: Callable[[], Any] | None = None  # makes another env of this task
        if isinstance(env, str | MDP | CompiledEnv):
            self.remake = partial(_as_gymnasium, env, self._mask_key is None)
        self.runner = None if env is None else runner_for(env, self._mask_key)
        sizes = {"obs_shape": obs_shape, "obs_dtype": obs_dtype, "n_states": n_states}
        sizes |= {"n_actions": n_actions, "n_envs": n_envs, "autoreset_mode": autoreset_mode}
        given = [name for name, value in sizes.items() if value is not None]
        if self.runner is not None:
            if given:
                raise TypeError(f"{given[0]} is given beside an env, which sets it")
            self.observations = for_space(self.runner.observation_space)
            action_space, self.n_envs = self.runner.action_space, self.runner.n_envs
            if isinstance(self.runner.env, VectorEnv):
                autoreset_mode = gym_table.autoreset_mode(self.runner.env)
        else:
            if n_actions is None or (obs_shape is None) == (n_states is None):
                raise TypeError(
                    "pass an env, or else n_actions= and either obs_shape= or n_states="
                )
            if self._mask_key is not None:
                raise TypeError(f"valid is {self._mask_key!r}, a key of an env's info; pass an env")
            if n_states is None:
                self.observations = Observations(obs_shape, "f" if obs_dtype is None else obs_dtype)
            else:
                if obs_dtype is not None:
                    raise TypeError("obs_dtype is given beside n_states; it goes with obs_shape")
                self.observations = States(check.count("n_states", n_states, 1, _MOST_STATES))
            action_space = Discrete(check.count("n_actions", n_actions, 1, _MOST_ACTIONS))
            self.n_envs = 1 if n_envs is None else check.count("n_envs", n_envs, 1, MAX_ENVS)
        self.autoreset_mode = checked_mode(autoreset_mode)
        self.actions = Numbering("action", action_space)
        self.n_actions = self.actions.size
        self.first_action = int(action_space.start) if self.actions.is_range else 0
        self.plain_actions = Numbering.is_plain(action_space)
        model = None if self.runner is None else gym_table.model_seen_through(self.runner.env)
        allowed = None if model is None else model.valid | model.terminal[:, None]
        self._by_model = None if allowed is None or allowed.all() else allowed
        self.valid = valid
        if valid is not None and not callable(valid):
            self.valid = check.mask("valid", valid, self.table_shape("valid"), default=True)

    def table_shape(self, name: str) -> tuple[int, int]:
        if not isinstance(self.observations, States):
            raise TypeError(
                f"{name} is not a function, as it must be for {self.observations}; "
                "a table needs a Discrete observation space"
            )
        return self.observations.n_states, self.n_actions

    def all_states(self) -> Array:
        if not isinstance(self.observations, States):
            raise TypeError(f"no table holds all {self.observations}; call act(obs, greedy=True)")
        return np.arange(self.observations.n_states)

    def fixed_valid(self) -> Array | None:
        """The (S, A) flags that a model and a table for `valid` set, or None for all."""
        tables = [flags for flags in (self._by_model, self.valid) if isinstance(flags, np.ndarray)]
        return np.logical_and.reduce(tables) if tables else None

    def valid_by_state(self) -> Array:
        """(S, A) flags, as far as they are known without an env's info."""
        valid = np.ones((len(states := self.all_states()), self.n_actions), bool)
        if self.runner is not None and (model := gym_table.model_seen_through(self.runner.env)):
            valid &= model.valid
        elif self.runner is not None and self.runner.mask_key is not None:
            raise TypeError(
                "only the env knows the valid actions; call act(obs, greedy=True, valid=)"
            )
        if callable(self.valid):
            answers = [self.valid(self.observations.original(state)) for state in states]
            return valid & check.mask("valid(obs)", answers, valid.shape, default=True)
        return valid if self.valid is None else valid & self.valid

    def frame_stack(self) -> int:
        """The frames in an observation, where the env shows that it stacks them."""
        if self.runner is None or type(self.observations) is not Observations:
            return 1
        return frames_in(self.runner.env)

    def evaluator(self, env: Any) -> Rollout:
        runner = runner_for(env, self._mask_key)
        theirs = repr(for_space(runner.observation_space)), Numbering("action", runner.action_space)
        if theirs[0] != repr(self.observations) or theirs[1].space != self.actions.space:
            raise ValueError(
                f"env has {theirs[0]} and actions in {theirs[1].space}; "
                f"the agent has {self.observations} and actions in {self.actions.space}"
            )
        return runner

    def elements(self, actions: Array) -> Any:
        """Numbered actions as the env takes them."""
        if self.actions.is_range:
            return actions + self.first_action if self.first_action else actions
        return [self.actions.element(action) for action in actions.tolist()]

    def streams(self, env_index: Any, obs: Any) -> Any:
        """An env's number for one observation, or an array of them for a batch."""
        if env_index is None:
            n = self.observations.count(obs)
            if n is None and self.n_envs == 1:
                return 0
            if n != self.n_envs:
                given = "one observation" if n is None else f"a batch of {n}"
                raise ValueError(f"obs is {given} and n_envs is {self.n_envs}; pass env_index=")
            return np.arange(n)
        if type(env_index) is int and 0 <= env_index < self.n_envs:
            return env_index
        envs = check.indices("env_index", env_index, self.n_envs)
        return check.column("env_index", envs) if envs.ndim else int(envs)

    def mask(self, name: str, given: Any, obs: Any, n: int | None, over: Any = False) -> Any:
        """The valid actions at stored observations, or None for all. None count where `over`."""
        if given is None and self._by_model is not None:
            given = self._by_model[obs]
        if over is True or (given is None and self.valid is None):
            return None
        shape = (self.n_actions,) if n is None else (n, self.n_actions)
        usual = type(given) is np.ndarray and given.shape == shape and given.itemsize == 1
        if usual and n is None and self.valid is None:  # as an env's info has it
            flags = given.tobytes()
            if 0 < flags.count(1) == len(flags) - flags.count(0):
                return np.frombuffer(flags, bool)
        valid = check.mask(name, given, shape, default=True)
        if callable(self.valid):
            ends = np.broadcast_to(over, n or 1)
            for row, stored, ended in zip(
                np.atleast_2d(valid), [obs] if n is None else obs, ends, strict=False
            ):
                if not ended:
                    answer = self.valid(self.observations.original(stored))
                    row &= check.mask("valid(obs)", answer, shape[-1:], default=True)
        elif self.valid is not None:
            valid &= self.valid[obs]
        if n is not None:
            valid[over] = True
        counts = valid.sum(axis=-1)
        check.require(f"the count of {name}", counts, counts, "at least 1 before termination")
        return valid
