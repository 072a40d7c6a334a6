"""Read a Gymnasium task's `P` table, after checking that it describes the task exactly."""

from itertools import chain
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
from .mdp import MDP, start_distribution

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
    return mdp if start is None else mdp._replace(_start=start_distribution(start, mdp.terminal))


def read(env: Any, start: Any) -> dict[str, Any]:
    """The arguments of `MDP.from_outcomes` for an env."""
    task = env.unwrapped
    name = type(task).__name__
    if not hasattr(task, "P"):
        raise NoExactTableError(f"{name} has no P table")
    stock = stock_class(task)
    require_unaltered(env, stock)
    if getattr(task, "fickle_passenger", False):
        raise NoExactTableError("fickle_passenger changes Taxi's steps but not its P table")
    spaces = env.observation_space, env.action_space
    if not all(isinstance(space, gym.spaces.Discrete) for space in spaces):
        raise NoExactTableError(f"{name} has a P table, but not two Discrete spaces to index it")
    states = Numbering("observation", task.observation_space)
    actions = Numbering("action", task.action_space)
    columns = _columns(task, states, actions)
    declared = getattr(task, "initial_state_distrib", None)

    if stock is None:
        with restored(task):
            starts = _probe(task, states, actions, columns)
        if declared is None and start is None:
            if len(starts) > 1:
                raise NoExactTableError(f"{name} has no initial_state_distrib; pass start=")
            start = min(starts)
        elif start is None and not np.asarray(declared)[list(starts)].all():
            raise NoExactTableError(f"{name} starts outside its initial_state_distrib; pass start=")
    return {
        **columns,
        "n_states": states.size,
        "n_actions": actions.size,
        "start": declared if start is None else start,
        "time_limit": time_limit(env),
    }


def _columns(task: Any, states: Numbering, actions: Numbering) -> dict[str, Array]:
    check.table_size(states.size, actions.size)
    moves = [actions.element(a) for a in range(actions.size)]
    try:
        rows = [task.P[s][a] for s in map(states.element, range(states.size)) for a in moves]
        outcomes = list(chain.from_iterable(rows))
        if (lengths := set(map(len, outcomes))) != {4}:
            raise ValueError(f"its items have the lengths {brief(lengths)}")
        table = np.fromiter(chain.from_iterable(outcomes), float).reshape(-1, 4)
        pairs = np.arange(len(rows)).repeat(np.fromiter(map(len, rows), int))
        return {
            "state": pairs // actions.size,
            "action": pairs % actions.size,
            "probability": table[:, 0],
            "next_state": states.read("next state", table[:, 1]),
            "reward": table[:, 2],
            "terminated": table[:, 3],
        }
    except (TypeError, ValueError, LookupError) as error:
        raise NoExactTableError(
            f"{type(task).__name__}.P[state][action] is not always a list of "
            f"(probability, next state, reward, terminated): {error!r}"
        ) from error


def stock_class(task: Any) -> type | None:
    """The nearest of a task's classes that Gymnasium itself ships, if there is one."""
    return next((k for k in type(task).__mro__ if k.__module__.startswith("gymnasium.envs.")), None)


def require_unaltered(env: Any, stock: type | None) -> None:
    """Refuse wrappers that may change the task, and overrides of `stock`'s step or reset."""
    *wrapping, task = layers(env)
    for wrapper in wrapping:
        if type(wrapper) not in _PASSIVE_WRAPPERS:
            raise NoExactTableError(
                f"the wrapper {type(wrapper).__name__} may change what {type(task).__name__} does, "
                "which its P table would not show; pass env.unwrapped for the task without it"
            )
    if stock is None:
        return
    for name in ("step", "reset"):
        if name in vars(task) or getattr(type(task), name) is not getattr(stock, name):
            raise NoExactTableError(
                f"{type(task).__name__} replaces {stock.__name__}.{name}, "
                "so the P table that it inherits may not show what it does"
            )


def _probe(task: Any, states: Numbering, actions: Numbering, columns: dict[str, Array]) -> set[int]:
    """Check random steps in a third party's task against its table. Return the starts seen."""
    task.render_mode = None
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    possible = {(s, a, *outcome) for s, a, probability, *outcome in rows if probability > 0}
    starts = {states.index(task.reset(seed=seed)[0]) for seed in range(_PROBE_RESETS)}
    state = states.index(task.reset()[0])
    for action in np.random.default_rng(0).integers(actions.size, size=_PROBE_STEPS).tolist():
        reached, reward, terminated, truncated, _ = task.step(actions.element(action))
        if truncated or (state, action, states.index(reached), reward, terminated) not in possible:
            raise NoExactTableError(
                f"{type(task).__name__}.step gave {reached, reward, terminated, truncated} for "
                f"state {states.element(state)} and action {actions.element(action)}, which its P "
                "table does not list"
            )
        state = states.index(task.reset()[0] if terminated else reached)
    return starts
