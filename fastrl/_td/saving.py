"""The state dict of a learner with a table or linear features."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from .._core.env_spec import EnvSpec
from .._core.resolve_env import Resolved, aliased, in_all_envs, sized_spec
from .._core.saved_states import saved_actions, saved_states
from .._features.reading import features_in
from .._features.spread import USUAL
from .._io.fields import ArgumentError, External, Fields
from .._io.state import Savable
from .._mdp.mdp import MDP
from .._utils import checks as check
from ..kernels.envs.simulator import Stochastic
from . import learner_io, learner_state
from .agent import TDAgent
from .by_state import ReadableByState
from .method import VARIANTS
from .policies import GivenPolicies, is_fixed


class SavableTDAgent(ReadableByState):
    _SETTINGS = "alpha", "gamma", "epsilon", *VARIANTS, "planning_steps", "threshold"
    _OPTIONAL_SETTINGS = ("patience",)

    def _state_dict(self) -> dict[str, Any]:
        state = super()._state_dict() | {"features": self.features} | self._policies.state_dict()
        if self.initial_value:
            state["initial_value"] = self.initial_value
        if self._method.bootstrap is not None:
            function = self._method.bootstrap.function
            state["bootstrap"] = External(function, function.__name__)
        return state | learner_io.state_dict(self._state, self._masks)

    @classmethod
    def _saved_spec(cls, fields: Fields) -> EnvSpec:
        task, features = fields.part("task"), features_in(fields, "features")
        n_actions, n_states = check.count("n_actions", task["n_actions"], least=1), None
        if features is None or "n_states" in task:
            n_states = check.count("n_states", task["n_states"], least=1)
        # Only an array in the file can vouch for a size, so check those before making anything.
        shape = features.n_features if features else n_states, n_actions
        fields.require("values", float, (shape[0] or 1, 1) if cls._learns_state_values else shape)  # type: ignore[arg-type]
        if "episodes" in fields:
            fields.part("episodes").require("linked", bool, (task["n_envs"],))
        terminal = task.array("terminal", bool, (n_states or 1,))
        n_inputs = None if n_states or features is None else features.n_inputs
        spec = sized_spec(
            features, n_states, n_inputs, n_actions, *_encodings(task, n_states, n_actions)
        )
        states, actions = spec.states, spec.actions
        if (states.size or states.shape[0], actions.size) != (n_states or n_inputs, n_actions):
            raise ValueError(f"the saved spaces do not fit {n_states or n_inputs} by {n_actions}")
        spec.restrict(task["valid"], terminal=terminal)
        return spec

    @classmethod
    def _saved_arguments(cls, fields: Fields, spec: EnvSpec) -> dict[str, Any]:
        arguments = GivenPolicies.arguments(fields)
        if "initial_value" in fields:
            arguments["initial_value"] = fields["initial_value"]
        if "gain" in fields:
            arguments |= {"average_reward": True, "gain_step": fields.part("gain")["step"]}
        if "bootstrap" in fields:
            arguments["bootstrap"] = fields.given("bootstrap")
            if arguments["bootstrap"] is None:
                raise ArgumentError("bootstrap is None; expected the function that the agent had")
        return arguments

    def _load_learnt(self, fields: Fields, steps: int) -> None:
        self._state.control["steps"] = steps
        self._policies.load_state_dict(fields, self._spec)
        self._state = learner_io.load_state_dict(self._state, self._masks, self._spec, fields)
        if steps >= USUAL:
            learner_state.trust_bounds(self._state, self._spec)

    def _open_saved(self, saved: Any, state: Fields) -> Resolved | None:
        if not (isinstance(saved, MDP) and "observations" in state):
            return super()._open_saved(saved, state)
        own, rows = self._spec, state.array("observations", np.uint32, (saved.n_states + 1,))
        check.indices("observations", rows[:-1], own.shape[0])
        unmasked = isinstance(saved._simulator, Stochastic) and saved.valid[~saved.terminal].all()
        if not unmasked or (rows[-1], saved.n_actions) != (own.n_states, own.n_actions):
            raise ValueError(f"model and observations do not fit {own}")
        spec = EnvSpec(own.states, own.actions, own.features)
        resolved = aliased(spec, saved, rows[:-1], own.valid, self.exploring_starts)
        return in_all_envs(resolved, self.n_envs)

    def _move_to(self, env: Resolved, resumed: bool) -> None:
        old, (spec, collector), learner = self._spec, env, self._state
        assert collector is not None
        spec.n_envs = max(old.n_envs, spec.n_envs)
        if not resumed:
            self._end_episodes()
            self._masks = np.zeros((spec.n_envs + 1, spec.n_actions), bool)
            room = spec.n_envs, collector.time_limit
            learner = learner_state.rehoused(learner, spec, self._method, *room)
        super()._move_to(env, resumed)
        self._state = learner
        # A function may now be read once rather than asked, and more states may need an action.
        asked = self._asker is not None and callable(self.policy) and is_fixed(self.policy)
        read_once = asked and collector.compiled and spec.n_states
        keeps_chances = old.n_envs < spec.n_envs and self.target_policy is not None
        if read_once or keeps_chances or (old.no_action & ~spec.no_action).any():
            self._set_policies(self.policy, self.target_policy)

    def _become(self, other: Savable) -> None:
        assert isinstance(other, TDAgent)
        if self._exported:
            self._require_compiled_policy(other._asker is not None)
        super()._become(other)
        self._state = other._state


def _encodings(task: Fields, n_states: int | None, n_actions: int) -> list[Any]:
    """The encodings of the saved states and actions, with None for the inputs of features."""
    states: Any = None
    actions = saved_actions(task, n_actions)
    if "observation_space" in task.names() or "action_space" in task.names():
        from .._core.space_encodings import FlatElements, IntegerElements, numbered
        from .._io.spaces import saved_space

        if (space := saved_space(task, "observation_space")) is not None:
            kind: Any = partial(numbered, "observation") if n_states else FlatElements
            states = IntegerElements(space) if "growth" in task else kind(space)
        if (space := saved_space(task, "action_space")) is not None:
            actions = numbered("action", space)
    if n_states and (states is None or "growth" in task):
        states = saved_states(task, n_states, n_actions, states)
    return [states, actions]
