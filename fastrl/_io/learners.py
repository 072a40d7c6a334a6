"""The fields of a learner with a table or linear features.

Loading calls the public constructor, which checks the settings, and then fills in what was learnt.
"""

import inspect
from contextlib import suppress
from typing import Any

import numpy as np

from .._core import resolve_env
from .._core.agent import Runner
from .._core.env_spec import Task
from .._core.resolve_env import Opened, Setting
from .._features.base import Features
from .._features.reading import as_features, features_in
from .._mdp.mdp import MDP
from .._td import learner_io, learner_state, policies
from .._td.agent import Agent
from .._td.learners import QLearning
from .._td.method import VARIANTS
from .._td.values import StateValues
from .._utils import checks as check
from .._utils.policy import read_policy
from ..kernels.envs.simulator import Stochastic
from . import environments
from .environments import Absent
from .fields import Fields
from .reading import fitting

_POLICIES = {"policy": "behaviour", "target_policy": "target"}  # and their tables in the kernels


def _arguments_of(cls: type[Agent]) -> list[str]:
    """Those that a file holds as they are."""
    stock = next(base for base in cls.__mro__ if base.__module__ == QLearning.__module__)
    taken = inspect.signature(stock).parameters
    return [name for name in ("alpha", "gamma", "epsilon", *VARIANTS) if name in taken]


def to_fields(agent: Agent) -> dict[str, Any]:
    task, runner = agent._task, agent._runner
    return {
        "settings": {name: getattr(agent, name) for name in _arguments_of(type(agent))},
        "task": _task_fields(task) | {"n_envs": agent.n_envs},
        "features": task.features,
        **{name: _policy_fields(agent, name) for name in _POLICIES},
        "env": environments.to_fields(runner, runner.env_id if runner else None),
        **environments.progress_of(agent),
        "observed_since_learn": agent.steps != agent._steps_at_pause,
        **learner_io.state_dict(agent._state, agent._masks),
    }


def _task_fields(task: Task) -> dict[str, Any]:
    fields = {name: getattr(task, name) for name in ("n_states", "n_actions", "valid", "terminal")}
    for name, reader in ("observation_space", task.states), ("action_space", task.actions):
        if reader is not None:
            from . import spaces

            fields[name] = spaces.described(reader.space)
    return fields


def _policy_fields(agent: Agent, name: str) -> Any:
    policy = getattr(agent, name)
    if not callable(policy):
        return policy
    chances = getattr(agent._state.policies, _POLICIES[name])
    if name == "policy" and agent._asker is not None:
        return {"answers": chances}
    # A function that was read once has done all that it will do.
    return chances.argmax(axis=1) if np.count_nonzero(chances) == len(chances) else chances


def from_fields(cls: Any, fields: Fields) -> Agent:
    task = _task(fields.part("task"), features_in(fields, "features"))
    # Before anything is made of these sizes, which only an array in the file can vouch for.
    n_rows = task.features.n_features if task.features else task.shape[0]
    fields.require("values", float, (n_rows, 1 if issubclass(cls, StateValues) else task.n_actions))
    arguments = {name: fields.part("settings")[name] for name in _arguments_of(cls)}
    tables = {}
    for name in _POLICIES:
        if name in fields:
            asked = isinstance(saved := fields[name], dict)
            table = saved["answers"] if asked else saved
            arguments[name] = fields.given(name) if asked else fields.given(name, table)
            if asked or arguments[name] is table:
                tables[name] = table
    part = fields.part("env") if "env" in fields else None
    own = part and environments.stored(part)
    absent = None
    if part:
        absent = Absent({name: part[name] for name in ("name", "time_limit", "mask_key")})
        task.masks = absent.mask_key is not None
    if "episodes" in fields:
        fields.part("episodes").require("linked", bool, (fields.part("task")["n_envs"],))
    agent = cls(Opened(task, absent), n_envs=fields.part("task")["n_envs"], **arguments)
    for name, table in tables.items():
        _restore_chances(agent, name, table)
    _restore_learnt(agent, fields)
    with fitting(fields):
        if (opened := _opened(agent, fields.given("env", None), own, part)) is not None:
            _require_fit(task, opened[0])
    if opened is not None:
        _attach(agent, opened, own, part)
    elif absent:
        absent.fields = fields["env"]
    return agent


def _task(fields: Fields, features: Features | None) -> Task:
    n_states = None
    if features is None or "n_states" in fields:
        n_states = check.count("n_states", fields["n_states"], least=1)
    if features is not None:
        as_features(features, None if n_states else features.n_inputs, n_states)
    terminal = fields.array("terminal", bool, (n_states or 1,))
    task = Task(n_states, check.count("n_actions", fields["n_actions"], least=1), features)
    task.restrict(fields["valid"], terminal=terminal)
    if "observation_space" in fields or "action_space" in fields:
        from .._utils.spaces import Flattening, Numbering
        from .spaces import rebuilt

        if "observation_space" in fields:
            space = rebuilt(fields["observation_space"])
            task.states = Numbering("observation", space) if n_states else Flattening(space)
        if "action_space" in fields:
            task.actions = Numbering("action", rebuilt(fields["action_space"]))
        for reader, size in (
            (task.states, n_states or task.n_inputs),
            (task.actions, task.n_actions),
        ):
            if reader is not None and reader.size != size:
                raise ValueError(f"the space {reader.space} does not fit {task}")
    return task


def _restore_chances(agent: Agent, name: str, saved: Any) -> None:
    """Checking normalises probabilities again, which can change their last bits."""
    task, tables = agent._task, agent._state.policies
    if np.ndim(saved) != 2 or tables is None:
        return
    checked = read_policy(saved, task.shape, task.valid, task.terminal, name)
    chances = getattr(tables, _POLICIES[name])
    chances[...] = np.where(np.isclose(saved, checked, rtol=1e-9, atol=0), saved, checked)
    if name == "policy":
        tables.choices[...] = policies.choices(chances)
    if not callable(getattr(agent, name)):
        setattr(agent, f"_{name}", check.read_only(chances.copy()))


def _restore_learnt(agent: Agent, fields: Fields) -> None:
    agent._state.control["steps"] = steps = environments.restore_progress(agent, fields)
    observed = check.switch("observed_since_learn", fields["observed_since_learn"])
    agent._steps_at_pause = -1 if observed else steps
    agent._state = learner_io.load_state_dict(agent._state, agent._masks, agent._task, fields)


def _opened(agent: Agent, given: Any, own: Any, part: Fields | None) -> Any:
    """The task and the runner of the env that was given, or else of the file's, or None."""
    task, any_start = agent._task, agent._method.exploring_starts
    key = part and part["mask_key"]

    def opened(env: Any) -> tuple[Task, Runner | None]:
        # A compiled env has masks without a key, and is not stepped for their sake.
        keyed = isinstance(key, str) and not getattr(getattr(env, "compiled", env), "masked", False)
        return resolve_env.opened(
            Setting(env, task.features, key if keyed else task.valid), any_start
        )

    stepped = part is not None and "stepped" in part and "episode" not in part
    if given is not None:
        return opened(given.to_gymnasium() if stepped and hasattr(given, "to_gymnasium") else given)
    if isinstance(own, str):
        with suppress(ImportError, ValueError):  # its packages are missing, but not the values
            return opened(own)
    elif isinstance(own, MDP) and part is not None and "observations" in part:
        rows = part.array("observations", np.uint32, (own.n_states + 1,))
        check.indices("observations", rows[:-1], task.shape[0])
        plain = isinstance(own._simulator, Stochastic) and own.valid[~own.terminal].all()
        if not plain or (rows[-1], own.n_actions) != (task.n_states, task.n_actions):
            raise ValueError(f"model and observations do not fit {task}")
        blank = Task(task.n_states, task.n_actions, task.features)
        blank.states, blank.actions = task.states, task.actions
        return resolve_env.aliased(blank, own, rows[:-1], task.valid, any_start)
    elif own is not None:
        return opened(own.to_gymnasium() if stepped else own)
    return None


def _require_fit(saved: Task, task: Task) -> None:
    saved.require_same(task)
    if not np.array_equal(saved.valid, task.valid):  # type: ignore[arg-type]
        raise ValueError("env allows other actions than those that the agent has learnt with")


def _attach(agent: Agent, opened: Any, own: Any, part: Fields | None) -> None:
    saved, (task, runner) = agent._task, opened
    runner.begin(environments.fresh_seed(agent))
    if part is None or not environments.resume(runner, part, own):
        agent.end_episode()
        n_envs = max(agent.n_envs, runner.n_envs)
        agent._masks = np.zeros((n_envs + 1, task.n_actions), bool)
        agent._state = learner_state.rehoused(
            agent._state, task, agent._method, n_envs, runner.time_limit
        )
    agent._task, agent._runner = task, runner
    agent._state = agent._state  # binds the task anew
    # A function may now be read once rather than asked, and more states may need an action.
    asks = agent._asker is not None and isinstance(runner, environments.COMPILED) and task.n_states
    if asks or (saved.terminal & ~task.terminal).any():
        agent._set_policies(agent.policy, agent.target_policy)
