"""Turn the policies that users give into the tables that kernels read."""

from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from .._core import schedules
from .._core.env_spec import EnvSpec
from .._core.exploration import UCB, Exploration, Softmax, refuse_exploration
from .._io.fields import External, Fields
from .._mdp.simulation import alias_slots
from .._planning.operators import evenly
from .._utils import checks as check
from .._utils.policy import read_policy
from ..kernels.compiler.jit import Array
from ..kernels.numerics.schedules import SCHEDULE
from ..kernels.td.control import EXPECTED, GREEDY, NEVER, RESAMPLED, STATE
from ..kernels.td.learner import Learner
from ..kernels.td.policy import CHOICE, Policies
from ..kernels.td.softmax import SoftmaxExplorer
from ..kernels.td.ucb import UCBExplorer
from ..kernels.td.values.linear import LinearValues
from . import method as methods
from .method import Method

_PURE_BUILTINS = frozenset(["abs", "bool", "divmod", "float", "int", "len", "max", "min", "sum"])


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
    """Keeps the policies' tables in step with functions that are asked anew at each step.

    Either function may be None. With `covers`, the policy must allow the actions of the target.
    """

    def __init__(
        self, policy: Any, target_policy: Any, policies: Policies, spec: EnvSpec, covers: bool
    ) -> None:
        self.functions = {"policy": policy, "target_policy": target_policy}
        self.tables, self._spec, self._covers = policies, spec, covers
        self._acted: dict[int, int] = {}  # By env, the state in which `act` has just asked.

    def note(self, state: Any) -> None:
        """Ask about an encoded state."""
        (draws, behaviour, target), index = self.tables[:3], self._row(state)
        if self._ask("policy", state, behaviour[index : index + 1]):
            draws[index] = choices(behaviour[index : index + 1])[0]
        self.note_target(state)
        if self._covers:
            require_coverage(behaviour[[index]], target[[index]], states=np.array([index]))

    def note_target(self, state: Any) -> None:
        index = self._row(state)
        self._ask("target_policy", state, self.tables.target[index : index + 1])

    def note_action(self, state: Any, env: int) -> None:
        self.note(state)
        self._acted[env] = self._row(state)

    def note_taken(self, state: int, env: int) -> None:
        """An importance ratio needs the probabilities by which the action was drawn."""
        if self._acted.pop(env, None) != state:
            self.note(state)

    def _row(self, state: Any) -> int:
        return 0 if self._spec.n_states is None else int(state)

    def _ask(self, name: str, state: Any, rows: Array) -> bool:
        """Write a function's answer into its one row. Return whether that has changed."""
        if (function := self.functions[name]) is None:
            return False
        spec, index, numbered = self._spec, self._row(state), self._spec.n_states is not None
        name = f"{name}({index if numbered else 'state'})"
        answer = spec.ask(
            name, function, spec.states.decode(index) if numbered else np.array(state)
        )
        if type(answer) is int:
            if rows[0, answer] == 1 and np.count_nonzero(rows) == 1:
                return False
            answer = np.arange(spec.n_actions) == answer
        elif np.array_equal(answer, rows[0]):
            return False
        else:
            answer = check.distributions(name, answer)
        if spec.valid is not None:
            good = spec.valid[index] | (answer == 0)
            check.require(name, answer + 0.0, good, "0 for an action that is not valid")
        rows[0] = answer
        return True

    def note_latest(self, learner: Learner, env: int) -> None:
        """Ask about the state that an env has reached."""
        state = learner.last_steps["next_state"][env]  # type: ignore[index]
        if isinstance(store := learner.store, LinearValues):
            state = store.observations[state, 0] if store.finite else store.observations[state]
        self.note(state)


@dataclass
class GivenPolicies:
    """An agent's two policies as it shows them, with the tables that the kernels read."""

    policy: Any  # Each is a function, a word, None, an `Exploration` or a checked table.
    target_policy: Any
    tables: Policies
    asker: Asker | None

    def use_tables(self, tables: Policies) -> None:
        self.tables = tables
        if self.asker is not None:
            self.asker.tables = tables

    def _chances(self) -> dict[str, Array]:
        return {"policy": self.tables.behaviour, "target_policy": self.tables.target}

    def _asks(self, name: str) -> bool:
        return self.asker is not None and self.asker.functions[name] is not None

    def state_dict(self) -> dict[str, Any]:
        state = {}
        for name, chances in self._chances().items():
            state[name] = policy = getattr(self, name)
            if self._asks(name):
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
                saved = saved["answers"] if self._asks(name) else None
            elif held is None and state.was_given(name):
                continue
            if np.ndim(saved) == 2:
                # Checking normalises probabilities again, which can change their last bits.
                checked = read_policy(saved, spec.shape, spec.valid, spec.no_action, name)
                close = np.isclose(saved, checked, rtol=1e-9, atol=0)
                chances[...] = np.where(close, saved, checked)
                if name == "policy":
                    self.tables.choices[...] = choices(chances)
                if not (self._asks(name) or callable(getattr(self, name))):
                    setattr(self, name, check.read_only(chances.copy()))
            if held is not None:
                setattr(self, name, held)


def is_fixed(policy: Any) -> bool:
    """Whether a policy is an array, or a function that can read nothing but its argument."""
    if not callable(policy):
        return True
    if type(policy) is not FunctionType or policy.__closure__:
        return False
    if policy.__defaults__ or policy.__kwdefaults__:
        return False
    code = policy.__code__
    nested = any(isinstance(constant, CodeType) for constant in code.co_consts)
    return not nested and _PURE_BUILTINS.difference(policy.__globals__).issuperset(code.co_names)


def counts_visits(policy: Any) -> bool:
    by_visits = isinstance(policy, Softmax) and isinstance(policy.temperature, schedules.ByVisits)
    return by_visits or isinstance(policy, UCB)


def _explorer(policy: Any, spec: EnvSpec, weighted: bool) -> SoftmaxExplorer | UCBExplorer:
    """`weighted` says whether importance ratios divide by the policy's probabilities."""
    if counts_visits(policy) and spec.features is not None:
        raise ValueError(f"policy is {policy}, but features have no visits to count")
    if isinstance(policy, Softmax):
        return SoftmaxExplorer(np.array([schedules.as_record(policy.temperature)], SCHEDULE))
    if weighted:
        raise ValueError(
            f"policy is {policy}, which gives most actions no chance; this method's importance "
            "sampling for a target_policy needs one such as Softmax"
        )
    return UCBExplorer(policy.c)


def with_policies(
    learner: Learner,
    spec: EnvSpec,
    method: Method,
    policy: Any,
    target_policy: Any,
    asks: bool,
) -> tuple[Learner, GivenPolicies]:
    """A function is asked at each step, unless it `is_fixed` and so can be read into a table.

    If it `asks`, even a fixed function is asked where only acting needs it.
    """
    off_policy = target_policy is not None

    def read(name: str, given: Any) -> tuple[Any, Array]:
        table = check.read_only(spec.policy_table(name, given).copy())
        return given if callable(given) else table, probabilities(table, spec.n_actions).copy()

    importance_sampling = methods.importance_sampling(method, off_policy)
    behaviour = target = exploration = explorer = None
    if isinstance(policy, Exploration) and method.target != STATE:
        exploration, explorer, policy = policy, _explorer(policy, spec, importance_sampling), None
    refuse_exploration("policy", policy)
    refuse_exploration("target_policy", target_policy)
    live = not is_fixed(policy) or (callable(policy) and asks and not importance_sampling)
    live |= spec.looks_up(policy)
    live_target = not is_fixed(target_policy) or spec.looks_up(target_policy)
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
    elif live_target:
        target = uniform(spec.shape, spec.valid)
    elif off_policy:
        target_policy, target = read("target_policy", target_policy)
    elif method.target != GREEDY:
        target = behaviour
    covers = importance_sampling and behaviour is not None and target is not None
    if behaviour is not None and target is not None and covers and not (live or live_target):
        require_coverage(behaviour, target, spec.no_action)

    bootstrap = method.bootstrap.for_kernels(spec.n_actions) if method.bootstrap else None
    known = tables(spec.n_actions, behaviour, target)
    keeps = importance_sampling and behaviour is None and spec.n_envs > 1
    known = known._replace(explorer=explorer, bootstrap=bootstrap, keeps_chances=keeps or None)
    learner = methods.configured(learner, method, known, off_policy, spec.n_envs)
    if not keeps and learner.last_steps is not None:  # No step would clear them.
        learner.last_steps[["drawn", "inverse_chance"]] = 0
    learner.control["uniform_policy"] = uniform_policy and not off_policy
    learner.control["refuses_masks"] = off_policy and (uniform_policy or bool(word))
    # A fixed policy does not learn to leave a loop, so its episodes are left whole.
    adapts = policy is None or not is_fixed(policy)
    learner.control["patience"] = methods.patience_of(method) if adapts else NEVER
    functions = policy if live else None, target_policy if live_target else None
    asker = Asker(*functions, known, spec, covers) if live or live_target else None
    return learner, GivenPolicies(exploration or policy, target_policy, known, asker)
