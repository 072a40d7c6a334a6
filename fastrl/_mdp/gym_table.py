"""Read a Gymnasium task's `P` table, after checking that it describes the task exactly."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, takewhile
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from .._utils import checks as check
from .._utils.messages import brief, shortened
from .._utils.other_apis import refuse_other_api
from .._utils.spaces import Numbering
from .._utils.wrappers import layers, restored
from ..kernels.compiler.jit import Array
from .gym_env import ModelEnv
from .mdp import MDP
from .task import numbered_start, start_distribution

_PASSIVE_WRAPPERS = (
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RecordVideo,
    wrappers.RenderCollection,
    wrappers.HumanRendering,
)
_PROBE_STEPS, _PROBE_RESETS = 5000, 500


class NoExactTableError(ValueError):
    """The task has no `P` table, or does something that its table does not show."""


def make(env: Any, vector: bool = False) -> Any:
    """Make the env of an id, or check an env object. With `vector`, it may be a vector env."""
    if isinstance(env, str):
        try:
            return gym.make(env.strip())
        except gym.error.Error as error:
            why = shortened(error)
            raise ValueError(f"env is {brief(env)}, which Gymnasium cannot make: {why}") from error
    if isinstance(env, gym.Env) or (vector and isinstance(env, gym.vector.VectorEnv)):
        return env
    refuse_other_api(env)
    anything = "an MDP, a CompiledEnv, or a Gymnasium id, env or vector env"
    expected = anything if vector else "a Gymnasium id or a single gymnasium.Env"
    raise TypeError(f"env is {brief(env)}; expected {expected}")


def time_limit(env: Any) -> int | None:
    """The most steps that an episode can take under the env's `TimeLimit` wrappers."""
    if isinstance(env.unwrapped, gym.vector.SyncVectorEnv):
        limits = [time_limit(each) for each in env.unwrapped.envs]
        return max(filter(None, limits)) if all(limits) else None
    found = (x._max_episode_steps for x in layers(env) if isinstance(x, wrappers.TimeLimit))
    return min(found, default=None)


def autoreset_mode(env: Any) -> gym.vector.AutoresetMode:
    """The env's attribute comes before its `metadata`, which all of ale-py's vector envs share."""
    *wrapping, task = layers(env)
    declared = [(wrapper._metadata or {}).get("autoreset_mode") for wrapper in wrapping]
    declared += getattr(task, "autoreset_mode", None), task.metadata.get("autoreset_mode")
    modes = gym.vector.AutoresetMode
    return modes(next(filter(None, declared), modes.NEXT_STEP))


def model_behind(env: Any, start: Any) -> MDP | None:
    """The model of an env that `MDP.to_gymnasium` made; None for any other."""
    if not isinstance(env.unwrapped, ModelEnv):
        return None
    require_unaltered(env, ModelEnv)
    mdp = env.unwrapped.mdp
    limit = min(filter(None, [mdp.time_limit, time_limit(env)]), default=None)
    if limit != mdp.time_limit:
        mdp = mdp._replace(_time_limit=limit)
    start = numbered_start(start, mdp.terminal, mdp._labels)
    return mdp if start is None else mdp._replace(_start=start_distribution(start, mdp.terminal))


def read(env: Any, start: Any) -> dict[str, Any]:
    """The arguments of `MDP.from_outcomes` for an env, from the outermost layer with a table."""
    holders = [layer for layer in layers(env) if hasattr(layer, "P")]
    if not holders:
        raise NoExactTableError(
            f"{type(env.unwrapped).__name__} has no P table; "
            "pass arrays of its dynamics to MDP, or a log to MDP.estimate"
        )
    task, name = holders[0], type(holders[0]).__name__
    stock = stock_class(task)
    require_unaltered(env, stock, task)
    if getattr(env.unwrapped, "fickle_passenger", False):
        raise NoExactTableError("fickle_passenger changes Taxi's steps but not its P table")
    spaces = env.observation_space, env.action_space
    if not all(isinstance(space, gym.spaces.Discrete) for space in spaces):
        raise NoExactTableError(f"{name} has a P table, but not two Discrete spaces to index it")
    states = Numbering("observation", task.observation_space)
    actions = Numbering("action", task.action_space)
    check.table_size(states.size, actions.size)
    with _reading(f"{name}.P"):
        table, moves = task.P, [actions.element(a) for a in range(actions.size)]
        rows = [table[s][a] for s in map(states.element, range(states.size)) for a in moves]
        columns = _columns(*np.divmod(np.arange(len(rows)), actions.size), rows)
        columns["next_state"] = states.read("next state", columns["next_state"])

    # A wrapper's own table often approximates a continuous task, so its steps cannot check it.
    own_table = task is not env.unwrapped and all(x.P is not table for x in holders[1:])
    if stock is None and not own_table:
        with restored(task):
            _probe(task, states, actions, columns)
    if start is None:
        start = getattr(task, "initial_state_distrib", None) if stock else _start(task, states)
    sizes = {"n_states": states.size, "n_actions": actions.size}
    return {**columns, **sizes, "start": start, "time_limit": time_limit(env)}


def read_bare(table: Any) -> dict[str, Any]:
    """The arguments of `MDP.from_outcomes` for a table. Its states may list different actions."""

    def items(level: Any) -> Any:
        return level.items() if isinstance(level, Mapping) else enumerate(level)

    with _reading("env"):
        listed = [(s, a, row) for s, by_action in items(table) for a, row in items(by_action)]
        states, actions, rows = zip(*listed, strict=True)
        columns = _columns(check.column("states", states), check.column("actions", actions), rows)
        return {**columns, "n_states": int(max(s for s, _ in items(table))) + 1}


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, LookupError) as error:
        raise NoExactTableError(
            f"{name}[state][action] is not always a list of (probability, next state, reward, "
            f"terminated), with numbered states and actions: {textwrap.shorten(repr(error), 200)}"
        ) from error


def _columns(states: Array, actions: Array, rows: Sequence[Any]) -> dict[str, Array]:
    """One row per outcome, from each pair's list of outcomes."""
    outcomes = list(chain.from_iterable(rows))
    if (lengths := set(map(len, outcomes))) != {4}:
        raise ValueError(f"its items have the lengths {brief(lengths)}")
    table = np.fromiter(chain.from_iterable(outcomes), float).reshape(-1, 4)
    counts = np.fromiter(map(len, rows), int)
    return {
        "state": states.repeat(counts),
        "action": actions.repeat(counts),
        **dict(zip(("probability", "next_state", "reward", "terminated"), table.T, strict=True)),
    }


def _start(task: Any, states: Numbering) -> Any:
    """A third party's declared start, checked against its resets, or else its only start."""
    name = type(task).__name__
    with restored(task):
        task.unwrapped.render_mode = None
        starts = {states.index(task.reset(seed=seed)[0]) for seed in range(_PROBE_RESETS)}
    for layer in layers(task):
        declared = getattr(layer, "initial_state_distrib", None)
        if declared is not None and layer.observation_space == task.observation_space:
            if np.asarray(declared)[list(starts)].all():
                return declared
            raise NoExactTableError(f"{name} starts outside its initial_state_distrib; pass start=")
    if len(starts) > 1:
        raise NoExactTableError(
            f"{name} starts in several states, but has no initial_state_distrib; pass start=, "
            "or the bare table if the start does not matter"
        )
    return min(starts)


def stock_class(task: Any) -> type | None:
    """The nearest of a task's classes that Gymnasium itself ships, if there is one."""
    return next((k for k in type(task).__mro__ if k.__module__.startswith("gymnasium.envs.")), None)


def require_unaltered(env: Any, stock: type | None, task: Any = None) -> None:
    """Refuse wrappers that may change the task, and overrides of `stock`'s step or reset.

    `task` is the layer of `env` that is to be modelled, by default the innermost.
    """
    task = env.unwrapped if task is None else task
    for wrapper in takewhile(lambda layer: layer is not task, layers(env)):
        if type(wrapper) not in _PASSIVE_WRAPPERS:
            bare = "env.unwrapped" if task is env.unwrapped else f"the {type(task).__name__}"
            raise NoExactTableError(
                f"the wrapper {type(wrapper).__name__} may change what {type(task).__name__} does, "
                f"which its P table would not show; pass {bare} for the task without it"
            )
    if stock is None:
        return
    for name in ("step", "reset"):
        if name in vars(task) or getattr(type(task), name) is not getattr(stock, name):
            raise NoExactTableError(
                f"{type(task).__name__} replaces {stock.__name__}.{name}, "
                "so the P table that it inherits may not show what it does"
            )


def _probe(task: Any, states: Numbering, actions: Numbering, columns: dict[str, Array]) -> None:
    """Check random steps in a third party's task against its table."""
    task.unwrapped.render_mode, limited = None, time_limit(task) is not None
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    possible = {(s, a, *outcome) for s, a, probability, *outcome in rows if probability > 0}
    state = states.index(task.reset(seed=0)[0])
    for action in np.random.default_rng(0).integers(actions.size, size=_PROBE_STEPS).tolist():
        reached, reward, terminated, truncated, _ = task.step(actions.element(action))
        step = state, action, states.index(reached), reward, terminated
        if (truncated and not limited) or step not in possible:
            raise NoExactTableError(
                f"{type(task).__name__}.step gave {reached, reward, terminated, truncated} for "
                f"state {states.element(state)} and action {actions.element(action)}, which its P "
                "table does not list"
            )
        state = states.index(task.reset()[0] if terminated or truncated else reached)
