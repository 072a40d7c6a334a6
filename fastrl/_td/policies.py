"""Turn the policies that users give into the tables that kernels read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.env_spec import EnvSpec
from .._io.fields import External, Fields
from .._mdp.simulation import alias_slots
from .._planning.operators import evenly
from .._utils import checks as check
from .._utils.policy import read_policy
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
        state = row if isinstance(states, slice) else states[row]
        fault = check.entry("policy", (state, action), 0.0)
        raise ValueError(f"{fault}; expected above 0 wherever target_policy is")


class Asker:
    """Keeps a policy's tables in step with a function that is asked anew before each action."""

    def __init__(self, function: Callable[[Any], Any], policies: Policies, spec: EnvSpec) -> None:
        self._function, self._policies, self._spec = function, policies, spec

    def note(self, state: Any) -> None:
        """Ask about an encoded state."""
        spec, numbered = self._spec, self._spec.n_states is not None
        index = int(state) if numbered else 0
        name = f"policy({index if numbered else 'state'})"
        observation = spec.states.decode(index) if numbered else np.array(state)
        answer = spec.ask(name, self._function, observation)
        row, table = self._policies.behaviour[index], self._policies.choices[index]
        if type(answer) is int:
            row[:], row[answer], table[:] = 0.0, 1.0, (0, answer)
        elif not np.array_equal(answer, row):
            row[:] = check.distributions(name, answer)
            table[:] = choices(row[None])[0]
        if spec.valid is not None:
            good = spec.valid[index] | (row == 0)
            check.require(name, row, good, "0 for an action that is not valid")

    def note_latest(self, learner: Learner, env: int) -> None:
        """Ask about the state that an env has reached."""
        state = learner.last_steps["next_state"][env]  # type: ignore[index]
        if isinstance(store := learner.store, LinearValues):
            state = store.observations[state, 0] if store.finite else store.observations[state]
        self.note(state)


@dataclass
class GivenPolicies:
    """An agent's two policies as it shows them, with the tables that the kernels read."""

    policy: Any  # Each is a function, a word, None, or a checked table.
    target_policy: Any
    tables: Policies
    asker: Asker | None

    def _chances(self) -> dict[str, Array]:
        return {"policy": self.tables.behaviour, "target_policy": self.tables.target}

    def state_dict(self) -> dict[str, Any]:
        state = {}
        for name, chances in self._chances().items():
            state[name] = policy = getattr(self, name)
            if name == "policy" and self.asker is not None:
                state[name] = External(policy, {"answers": chances})
            elif callable(policy):  # It was read into a table once, which is all that a file needs.
                certain = np.count_nonzero(chances) == len(chances)
                state[name] = External(policy, chances.argmax(axis=1) if certain else chances)
        return state

    @staticmethod
    def arguments(state: Fields) -> dict[str, Any]:
        """What to pass to an agent's constructor. `load_state_dict` then completes the policies."""
        found = {name: state[name] for name in ("policy", "target_policy") if name in state}
        for name, saved in found.items():
            if isinstance(saved, dict):
                found[name] = state.given(name)
            elif state.held(name) is None:
                found[name] = state.given(name, saved)
        return found

    def load_state_dict(self, state: Fields, spec: EnvSpec) -> None:
        for name, chances in self._chances().items():
            saved, held = state[name], state.held(name)
            if isinstance(saved, dict):
                saved = saved["answers"]
            elif held is None and state.was_given(name):
                continue
            if np.ndim(saved) == 2:
                # Checking normalises probabilities again, which can change their last bits.
                checked = read_policy(saved, spec.shape, spec.valid, spec.no_action, name)
                close = np.isclose(saved, checked, rtol=1e-9, atol=0)
                chances[...] = np.where(close, saved, checked)
                if name == "policy":
                    self.tables.choices[...] = choices(chances)
                if not callable(getattr(self, name)):
                    setattr(self, name, check.read_only(chances.copy()))
            if held is not None:
                setattr(self, name, held)


def with_policies(
    learner: Learner,
    spec: EnvSpec,
    method: Method,
    policy: Any,
    target_policy: Any,
    asks: bool,
) -> tuple[Learner, GivenPolicies]:
    """If it `asks`, a function that it follows is asked at each step rather than read once."""
    off_policy = target_policy is not None

    def read(name: str, given: Any) -> tuple[Any, Array]:
        table = check.read_only(spec.policy_table(name, given).copy())
        return given if callable(given) else table, probabilities(table, spec.n_actions).copy()

    importance_sampling = methods.importance_sampling(method, off_policy)
    behaviour = target = None
    live = callable(policy) and asks and not importance_sampling
    uniform_policy = policy is None and method.target == STATE
    if off_policy:
        spec.require_numbered("target_policy")
    if live and method.target in (EXPECTED, RESAMPLED):
        spec.require_numbered("a policy function in this method's targets")
    if live or uniform_policy:
        behaviour = uniform(spec.shape, spec.valid)
    elif policy is not None:
        policy, behaviour = read("policy", policy)
    if word := methods.named_target(method, target_policy):
        target_policy = word
    elif off_policy:
        target_policy, target = read("target_policy", target_policy)
    elif method.target != GREEDY:
        target = behaviour
    if importance_sampling and behaviour is not None and target is not None:
        require_coverage(behaviour, target, spec.no_action)

    known = tables(spec.n_actions, behaviour, target)
    learner = methods.configured(learner, method, known, off_policy, spec.n_envs)
    learner.control["uniform_policy"] = uniform_policy and not off_policy
    learner.control["refuses_masks"] = off_policy and (uniform_policy or bool(word))
    asker = Asker(policy, known, spec) if live else None
    return learner, GivenPolicies(policy, target_policy, known, asker)
