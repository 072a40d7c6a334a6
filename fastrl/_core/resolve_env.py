"""Turn a learner's `env`, or the sizes that stand in for it, into a task and a runner."""

from typing import Any, NamedTuple

import numpy as np

from .._compiled_env.compiled_env import CompiledEnv
from .._features.reading import as_features
from .._mdp.mdp import MDP
from .._td.compiled_collector import Hosting, Simulating
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from .agent import Runner
from .env_spec import Task

MAX_ENVS = 2**20


class Setting(NamedTuple):
    """The arguments that say where a learner acts, as they were given."""

    env: Any
    features: Any = None
    valid: Any = None
    n_states: Any = None
    n_actions: Any = None
    n_envs: Any = 1

    def count_envs(self, runner: Runner | None) -> int:
        asked = check.count("n_envs", self.n_envs, 1, MAX_ENVS)
        return check.count("n_envs", max(asked, runner.n_envs if runner else 1), 1, MAX_ENVS)


class Opened(NamedTuple):
    """It can stand for an `env`."""

    task: Task
    runner: Runner | None


def opened(setting: Setting, any_start: bool = False) -> tuple[Task, Runner | None]:
    """With `any_start`, a model's episodes begin evenly in all its states."""
    env = setting.env
    if isinstance(env, Opened):
        return env
    if env is None:
        return _without_env(setting), None
    if setting.n_states is not None or setting.n_actions is not None:
        raise TypeError("n_states and n_actions stand in for an env; pass them or env, not both")
    if isinstance(setting.valid, str):
        return _stepped(
            env.to_gymnasium() if hasattr(env, "to_gymnasium") else env, setting, any_start
        )
    if isinstance(env, MDP):
        return _simulated(env, setting, any_start)
    if isinstance(env, CompiledEnv):
        return _hosted(env, setting)
    if not isinstance(env, str):
        return _stepped(env, setting, any_start)
    from .exact import exact_forms

    exact, made = exact_forms(env)
    if exact is not None:
        if setting.features is not None and exact.compiled:
            return _hosted(exact.compiled, setting)
        if exact.twin and (task := _of_spaces(exact, setting)).n_states:
            return aliased(task, *exact.twin, setting.valid, any_start)
        if exact.model is not None:
            return _simulated(exact.model, setting, any_start)
    return _stepped(env if made is None else made, setting, any_start)


def aliased(task: Task, model: MDP, rows: Array, valid: Any, any_start: bool) -> Opened:
    """A model whose states the learner sees as `rows`."""
    n_states = task.shape[0]
    terminal = np.bincount(rows[~model.terminal], minlength=n_states) == 0
    task.restrict(valid, terminal=terminal)
    if task.valid is not None:
        check.some_action(task.valid, terminal)
    return Opened(task, Simulating(model, any_start, np.append(rows, np.uint32(n_states))))


def _task(setting: Setting, n_states: int | None, n_inputs: int | None, n_actions: int) -> Task:
    if setting.features is None:
        if n_states is None:
            raise TypeError("env has continuous observations, so no table fits it; pass features=")
        return Task(n_states, n_actions, None)
    features = as_features(setting.features, n_inputs, n_states)
    return Task(n_states or features.n_states, n_actions, features)


def _without_env(setting: Setting) -> Task:
    if setting.n_actions is None or (setting.n_states is None and setting.features is None):
        raise TypeError("a learner needs an env, or else n_actions= with n_states= or features=")
    if isinstance(setting.valid, str):
        raise TypeError(f"valid is {setting.valid!r}, a key of an env's info; pass an env")
    n_states = setting.n_states
    if n_states is not None:
        n_states = check.count("n_states", n_states, 1, check.MAX_PAIRS)
    n_actions = check.count("n_actions", setting.n_actions, 1, check.MAX_PAIRS)
    task = _task(setting, n_states, None, n_actions)
    task.restrict(setting.valid)
    return task


def _simulated(mdp: MDP, setting: Setting, any_start: bool) -> tuple[Task, Runner]:
    task = _task(setting, mdp.n_states, None, mdp.n_actions)
    task.mdp = mdp
    task.restrict(setting.valid, mdp.valid, mdp.terminal)
    return task, Simulating(mdp, any_start)


def _hosted(env: CompiledEnv, setting: Setting) -> tuple[Task, Runner]:
    task = _task(setting, env.n_states, None if env.low is None else len(env.low), env.n_actions)
    task.restrict(setting.valid)
    task.masks = env.masked
    return task, Hosting(env)


def _of_spaces(source: Any, setting: Setting) -> Task:
    """Features read a finite space by its numbers only if they can read nothing else."""
    from .._utils.spaces import Flattening, Numbering, is_finite

    actions, space = Numbering("action", source.action_space), source.observation_space
    states: Numbering | Flattening
    wanted = getattr(setting.features, "n_states", not callable(setting.features))
    if setting.features is None or (is_finite(space) and (wanted or Numbering.is_plain(space))):
        states = Numbering("observation", space)
        task = _task(setting, states.size, None, actions.size)
    else:
        states = Flattening(space)
        task = _task(setting, None, states.size, actions.size)
    task.states = None if states.is_plain(space) else states
    task.actions = None if actions.is_plain(actions.space) else actions
    return task


def _stepped(env: Any, setting: Setting, any_start: bool) -> tuple[Task, Runner]:
    from .._mdp import gym_table
    from .collector import Stepped, rollout

    made = gym_table.make(env, vector=True)
    key, valid = (setting.valid, None) if isinstance(setting.valid, str) else (None, setting.valid)
    runner = rollout(made, key)
    runner.env_id = made.spec.id if isinstance(setting.env, str) else None
    task = _of_spaces(runner, setting)
    task.masks = runner.mask_key is not None
    if isinstance(runner, Stepped) and (mdp := gym_table.model_seen_through(made)):
        task.restrict(valid, mdp.valid, mdp.terminal)
        runner.starts = np.flatnonzero(~mdp.terminal) if any_start else None
    else:
        task.restrict(valid)
    return task, runner
