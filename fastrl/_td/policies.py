"""Turn the policies that users give into the tables that kernels read."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._core.env_spec import Task
from .._mdp.simulation import alias_slots
from .._planning.operators import evenly
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.td.control import EXPECTED, GREEDY, RESAMPLED, STATE
from ..kernels.td.learner import Learner
from ..kernels.td.policy import CHOICE, Policies
from ..kernels.td.values.linear import LinearValues
from . import method as methods
from .method import Method


def probabilities(policy: Array, n_actions: int) -> Array:
    """A checked policy as (S, A) probabilities."""
    if policy.ndim == 2:
        return np.ascontiguousarray(policy)
    return (policy[:, None] == np.arange(n_actions)).astype(np.float64)


def uniform(shape: tuple[int, int], valid: Array | None) -> Array:
    return np.full(shape, 1 / shape[1]) if valid is None else evenly(valid)


def choices(chances: Array) -> Array:
    """The table from which kernels draw actions."""
    (n_states, n_actions), table = chances.shape, np.zeros(chances.shape, CHOICE)
    if np.count_nonzero(chances) == n_states:
        table["alias"] = chances.argmax(axis=1)[:, None]
        return table
    if chances.min() == chances.max():  # each column is its own alias
        table["alias"] = np.arange(n_actions)
        return table
    actions = np.tile(np.arange(n_actions, dtype=np.uint32), n_states)
    first = np.arange(0, chances.size + 1, n_actions)
    slots = alias_slots(first, actions, chances.ravel(), 0.0).reshape(chances.shape)
    table["threshold"], table["alias"] = slots["threshold"] >> 32, slots["alias_successor"]
    return table


def tables(
    n_actions: int,
    behaviour: Array | None = None,
    target: Array | None = None,
    draws: bool = True,
) -> Policies:
    """From probabilities. Only an actor `draws`."""
    nothing = 0, n_actions
    return Policies(
        choices(behaviour) if draws and behaviour is not None else np.empty(nothing, CHOICE),
        np.empty(nothing) if behaviour is None else behaviour,
        np.empty(nothing) if target is None else target,
    )


def require_coverage(
    behaviour: Array, target: Array, ignored: Any = False, states: Array | slice = slice(None)
) -> None:
    """Importance sampling learns nothing about an action that is never taken.

    The tables have the rows of `states`.
    """
    missed = (behaviour == 0) & (target > 0)
    missed[np.broadcast_to(ignored, len(missed))] = False
    if missed.any():
        row, action = np.argwhere(missed)[0]
        fault = check.entry(
            "policy", (row if isinstance(states, slice) else states[row], action), 0.0
        )
        raise ValueError(f"{fault}; expected above 0 wherever target_policy is")


class Asker:
    """Keeps a policy's tables in step with a function that is asked anew before each action."""

    def __init__(self, function: Callable[[Any], Any], policies: Policies, task: Task) -> None:
        self._function, self._policies, self._task = function, policies, task

    def note(self, state: Any) -> None:
        """Ask about a translated state."""
        task, numbered = self._task, self._task.n_states is not None
        state = int(state) if numbered else state
        answer, index = task.ask(self._function, state), state if numbered else 0
        row, table = self._policies.behaviour[index], self._policies.choices[index]
        name = f"policy({state if numbered else 'state'})"
        if type(answer) is not int or not 0 <= answer < len(row):
            answer = check.shaped(name, check.numeric(name, answer), (), row.shape)
            answer = answer if answer.ndim else int(check.indices(name, answer + 0, len(row)))
        if type(answer) is int:
            row[:], row[answer], table[:] = 0.0, 1.0, (0, answer)
        elif not np.array_equal(answer, row):
            row[:] = check.distributions(name, answer)
            table[:] = choices(row[None])[0]
        if task.valid is not None:
            check.require(
                name, row, task.valid[index] | (row == 0), "0 for an action that is not valid"
            )

    def note_latest(self, learner: Learner, stream: int) -> None:
        """Ask about the state that a stream has reached."""
        state = learner.last_steps["next_state"][stream]  # type: ignore[index]
        if isinstance(store := learner.store, LinearValues):
            state = (
                store.observations[state, 0] if store.finite else store.observations[state].copy()
            )
        self.note(state)


class Chosen(NamedTuple):
    learner: Learner
    asker: Asker | None
    policy: Any  # as the agent shows them: a function, a word, None, or a checked table
    target_policy: Any


def with_policies(
    learner: Learner,
    task: Task,
    method: Method,
    policy: Any,
    target_policy: Any,
    asks: bool,
    n_envs: int,
) -> Chosen:
    """If it `asks`, a function that it follows is asked at each step rather than read once."""
    off_policy = target_policy is not None

    def read(name: str, given: Any) -> tuple[Any, Array]:
        table = check.read_only(task.table(name, given).copy())
        return given if callable(given) else table, probabilities(table, task.n_actions).copy()

    importance_sampling, behaviour, target = (
        methods.importance_sampling(method, off_policy),
        None,
        None,
    )
    live, uniform_policy = (
        callable(policy) and asks and not importance_sampling,
        policy is None and method.target == STATE,
    )
    if off_policy:
        task.require_numbered("target_policy")
    if live and method.target in (EXPECTED, RESAMPLED):
        task.require_numbered("a policy function in this method's targets")
    if live or uniform_policy:
        behaviour = uniform(task.shape, task.valid)
    elif policy is not None:
        policy, behaviour = read("policy", policy)
    if word := methods.named_target(method, target_policy):
        target_policy = word
    elif off_policy:
        target_policy, target = read("target_policy", target_policy)
    elif method.target != GREEDY:
        target = behaviour
    if importance_sampling and behaviour is not None and target is not None:
        require_coverage(behaviour, target, task.terminal)

    known = tables(task.n_actions, behaviour, target)
    learner = methods.configured(learner, method, known, off_policy, n_envs)
    learner.control["uniform_policy"] = uniform_policy and not off_policy
    learner.control["refuses_masks"] = off_policy and (uniform_policy or bool(word))
    return Chosen(learner, Asker(policy, known, task) if live else None, policy, target_policy)
