"""What a learner knows of its environment without stepping it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._io.fields import External
from .._mdp import by_label, policies
from .._mdp.naming import Names
from .._utils import checks as check
from .._utils.messages import brief
from ..kernels.compiler.jit import Array
from . import model_labels, saved_states
from .encodings import Encoding, Numbered
from .label_encodings import Decoded, Growing, Listed

if TYPE_CHECKING:
    from .._features.base import Features
    from .._mdp.mdp import MDP

MAX_ENVS = 2**20


class EnvSpec:
    """The encodings of states and actions, which actions are valid, and the number of envs.

    Tables of masks and policies have the shape (S, A). States that are not numbered share one row.
    If the table grows, `n_states` and S count its rows, of which only `n_known` have a state.
    """

    def __init__(self, states: Encoding, actions: Encoding, features: Features | None) -> None:
        assert actions.size is not None
        self.states, self.actions, self.features = states, actions, features
        self.n_states, self.n_actions = states.size, actions.size
        self.shape = self.n_states or 1, self.n_actions
        self.n_inputs = 1 if features is None else features.n_inputs
        self.n_envs = 1
        self.autoreset_mode: str | None = None
        self.mdp: MDP | None = None  # The env's model, if nothing stands between it and the agent.
        self.model_labels: Names | None = None  # A model's, also behind wrappers that keep them.
        self.terminal = np.zeros(self.shape[0], bool)
        self.valid: Array | None = None  # None if every action is valid in every state.
        self.valid_function: Callable[[Any], Any] | None = None
        self.step_masks = False  # Whether the env gives a mask at each step.

    def __str__(self) -> str:
        return f"{self.states}, {self.n_actions:,} actions"

    @property
    def grows(self) -> bool:
        return isinstance(self.states, Growing)

    @property
    def is_fixed(self) -> bool:
        """Whether the states are numbered in advance, so that a user can give a row for each."""
        return self.n_states is not None and not self.grows

    @property
    def n_known(self) -> int:
        return self.states.seen.count if isinstance(self.states, Growing) else self.shape[0]

    def resize(self, n_rows: int) -> None:
        """Follow a table that has grown."""
        self.n_states, self.shape = n_rows, (n_rows, self.n_actions)
        self.terminal = np.zeros(n_rows, bool)

    def restrict(self, valid: Any, allowed: Any = True, terminal: Any = False) -> None:
        """Set the masks. `valid` is the user's table or function, and `allowed` the env's table."""
        if callable(valid):
            self.valid_function = valid
        elif valid is not None:
            self.require_fixed("a table for valid=")
            allowed = allowed & self.flags("valid", valid, self.shape)
        self.terminal = self.terminal | terminal
        if not np.all(allowed):
            self.valid = np.array(allowed, order="C")
            if self.mdp is not None:
                check.some_action(self.valid, self.terminal)

    @property
    def no_action(self) -> Array:
        """Flags for the states in which no action is taken, and which a policy may leave out."""
        return self.terminal if self.valid is None else self.terminal | ~self.valid.any(axis=1)

    @property
    def needs_masks(self) -> bool:
        """Whether only a call's own mask can tell which actions the env allows."""
        return self.step_masks and self.mdp is None

    def require_numbered(self, what: str) -> None:
        if self.n_states is None:
            raise TypeError(f"{what} needs numbered states, but the agent has {self.states}")

    def require_fixed(self, what: str) -> None:
        self.require_numbered(what)
        if self.grows:
            raise TypeError(
                f"{what} needs the states in advance, from env, n_states= or state_shape=; give a "
                "table that grows its policy as a function or a dict, and masks to each call"
            )

    def looks_up(self, policy: Any) -> bool:
        """Whether a policy speaks of states that are not known yet, so that each must be asked."""
        return self.grows and (callable(policy) or isinstance(policy, Mapping | policies.Plan))

    def require_same(self, other: EnvSpec) -> None:
        ours, theirs = ((x.grows or (x.n_states,), x.n_actions) for x in (self, other))
        if ours != theirs:
            raise ValueError(f"env has {other}; the agent has {self}")

    def valid_actions(self, name: str, mask: Any, states: Any, terminated: Any = False) -> Any:
        """The actions that a call's checked `mask` and this spec both allow, or None for all.

        `states` are encoded. Every action counts as valid where an episode has terminated.
        """
        if terminated is True or (mask is None and self.valid is None and not self.valid_function):
            return None
        n = self.states.count(states)
        if n is None and self.valid_function is None:  # One row of flags is the usual case.
            row = mask if self.valid is None else self.valid[states] & (mask is None or mask)
            if 1 in row.tobytes():
                return row
        valid = np.ones((1 if n is None else n, self.n_actions), bool)
        rows, over = [states] if n is None else states, np.broadcast_to(terminated, len(valid))
        if mask is not None:
            valid &= mask
        if self.valid is not None:
            valid &= self.valid[rows] | self.terminal[rows][:, None]
        for k in np.flatnonzero(~over) if self.valid_function else ():
            state = self._shown(self.states.decode(rows[k]))
            answer = self.valid_function(state)  # type: ignore[misc]
            valid[k] &= check.mask("valid(state)", answer, (self.n_actions,), default=True)
        valid[over] = True
        for k in np.flatnonzero(~valid.any(axis=1)):
            where = f"{name}{'' if n is None else [int(k)]}"
            by = "" if mask is None else f" under {name.replace('state', 'valid')}"
            raise ValueError(f"no action is valid in {where}{by}")
        return valid[0] if n is None else valid

    def flags(self, name: str, given: Any, shape: tuple[int, ...]) -> Array:
        """A user's checked flags for the actions. None allows them all."""
        if given is None:
            return np.ones(shape, bool)
        return check.shaped_flags(name, given, shape, labelled=self.actions.labelled)

    def flags_of(self, valid: Callable[[Any], Any], states: Iterable[Any]) -> Array:
        """The (n, A) flags that a user's function gives to these states."""
        rows, shape = [], self.shape[1:]
        for state in states:
            answer, row = valid(state), None
            with suppress(TypeError, ValueError):  # To name the state costs more than the check.
                row = self.flags("valid", answer, shape)
            row = self.flags(f"valid({brief(state)})", answer, shape) if row is None else row
            rows.append(row.copy())
        return np.array(rows, bool).reshape(-1, self.n_actions)

    def flags_by_state(self, valid: Any) -> Array:
        """The flags of all known states, from a user's array or function of their labels."""
        if callable(valid):
            return self.flags_of(self._marking(valid), (self.labels or self.own_labels)[0])
        return self.flags("valid", valid, (self.n_known, self.n_actions))

    def valid_table(self, valid: Any) -> Array | None:
        """The (S, A) flags that this spec and a caller's `valid` both allow, or None for all."""
        tables = [] if self.valid is None else [self.valid]
        if valid is not None:
            tables.append(self.flags_by_state(valid))
        if self.valid_function is not None:
            states = map(self.states.decode, range(self.shape[0]))
            answers = [self.valid_function(self._shown(state)) for state in states]
            tables.append(check.mask("valid(state)", answers, self.shape, default=True))
        return np.logical_and.reduce(tables) if tables else None

    def ask(self, name: str, policy: Any, observation: Any) -> Any:
        """Call a policy function. Return an action's number, or unchecked (A,) probabilities."""
        if not callable(policy):
            is_dict = isinstance(policy, Mapping)
            policy = by_label.looking_up("policy", policy) if is_dict else policy.action
        if labels := self.labels:
            state = self._shown(observation)
            return policies.answer(lambda: f"policy({brief(state)})", policy(state), labels[1])
        answer = policy(observation)
        if type(answer) is not int and isinstance(self.actions, Numbered):
            answer = check.shaped(name, check.numeric(name, answer), (), (self.n_actions,))
            if answer.ndim:
                return answer
            answer = answer + 0  # An env takes a boolean, such as `total < 20`, for an action.
        return self.actions.read(name, answer)

    def labels_of(self, state: Any, action: Any = 0) -> Names | None:
        """The model's labels, if a call speaks in them. If states have none, `action` tells."""
        if not (labels := self.model_labels):
            return None
        by_action = labels[0].numbered() and model_labels.is_label(action)
        return labels if by_action or model_labels.is_label(state) else None

    def _marking(self, function: Any) -> Any:
        is_labelled = self.model_labels and callable(function)
        return (lambda label: function(model_labels.marked(label))) if is_labelled else function

    def _shown(self, observation: Any) -> Any:
        """A user's function of the state gets a model's label in place of its position."""
        labels = self.model_labels
        return model_labels.marked(labels[0][int(observation)]) if labels else observation

    def _ask_by_number(self, name: str, policy: Callable[[Any], Any], state: int) -> Any:
        return self.ask(f"{name}({state})", policy, self.states.decode(state))

    def policy_table(self, name: str, policy: Any) -> Array:
        """A policy as checked (S,) actions or (S, A) probabilities."""
        self.require_fixed(f"a table for {name}")
        if self.has_spaces and not self.labels:
            policy = by_label.looking_up(name, policy) if isinstance(policy, Mapping) else policy
            policy = partial(self._ask_by_number, name, policy) if callable(policy) else policy
        elif isinstance(policy, policies.Plan) and self.mdp is None and self.is_plain:
            policy = policy._stationary_policy(name)[0]  # An env shows only numbers.
        policy = self._marking(policy)
        return policies.read(policy, self.shape, self.valid, self.no_action, self.labels, name)

    @property
    def labels(self) -> Names | None:
        if self.model_labels or self.mdp is not None:
            return self.model_labels
        if self.is_plain or self.has_spaces:
            return None
        return self.own_labels

    @property
    def own_labels(self) -> Names:
        """The states and the actions as `act` has them."""
        states, actions = (
            x.labels if isinstance(x, Listed) else Decoded(x, size)
            for x, size in ((self.states, self.n_known), (self.actions, self.n_actions))
        )
        return states, actions

    @property
    def has_spaces(self) -> bool:
        return self.states.space is not None or self.actions.space is not None

    @property
    def is_plain(self) -> bool:
        """Whether states and actions are written just as they are encoded."""
        return not (self.has_spaces or self.states.labelled or self.actions.labelled)

    def state_dict(self) -> dict[str, Any]:
        state = {name: getattr(self, name) for name in ("n_states", "n_actions", "n_envs", "valid")}
        for name, encoding in ("observation_space", self.states), ("action_space", self.actions):
            if encoding.space is not None:
                from .._io.spaces import described

                state[name] = External(encoding.space, described(encoding.space))
        return (
            state | {"terminal": self.terminal} | saved_states.state_dict(self.states, self.actions)
        )
