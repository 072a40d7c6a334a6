"""Turn a learner's `env`, or the sizes that stand in for it, into its spec and its collector.

This picks the fastest way to step an env that the learner can use. It imports Gymnasium only for
an env that needs it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from .._compiled_env.compiled_env import CompiledEnv
from .._features.reading import as_features
from .._mdp.mdp import MDP
from .._utils import checks as check
from .._utils.messages import brief
from ..kernels.compiler.jit import Array
from .autoreset import checked_mode
from .collector import Collector
from .compiled_collector import CompiledEnvCollector, ModelCollector
from .encodings import Encoding, Numbered, Vectors
from .env_spec import MAX_ENVS, EnvSpec
from .label_encodings import Growing, Listed, checked_actions, checked_shape, encoding_of
from .many_envs_collector import ManyEnvsCollector
from .seen_states import SeenStates, checked_most

if TYPE_CHECKING:
    import gymnasium as gym

Env: TypeAlias = "MDP | CompiledEnv | str | gym.Env[Any, Any] | gym.vector.VectorEnv[Any, Any, Any]"

_MOST_INTEGERS = 1024  # An observation with more is an image or the like, which never recurs.


class EnvArguments(NamedTuple):
    """The arguments that say where a learner acts, as they were given."""

    env: Any
    valid: Any = None
    n_states: Any = None
    n_actions: Any = None
    n_envs: Any = None
    autoreset_mode: Any = None
    features: Any = None
    state_shape: Any = None
    actions: Any = None
    max_states: Any = None

    def require_none(self, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise TypeError(f"{name} is given beside an env, which sets it; pass one, not both")


class Resolved(NamedTuple):
    """A constructor takes this in place of `env`, too."""

    spec: EnvSpec
    collector: Collector | None


def resolve_env(given: EnvArguments, exploring_starts: bool = False) -> Resolved:
    """For a table or linear features, which can run in the compiled loop."""
    if isinstance(given.env, Resolved):
        return given.env
    if callable(given.valid):
        raise TypeError("valid is a function, which only deep learners take; pass (S, A) flags")
    if given.env is None:
        return without_env(_spec_of_sizes(given), given)
    given.require_none("n_states", "n_actions", "state_shape", "actions")
    resolved = _fastest(given, exploring_starts)
    if resolved.spec.autoreset_mode is None:  # The agent may observe a vector env beside its own.
        resolved.spec.autoreset_mode = checked_mode(given.autoreset_mode)
    else:
        given.require_none("autoreset_mode")
    if given.n_envs is not None:
        asked = check.count("n_envs", given.n_envs, 1, MAX_ENVS)
        resolved.spec.n_envs = max(resolved.spec.n_envs, asked)
    if given.max_states is not None and not resolved.spec.grows:
        raise TypeError(f"max_states is for a table that grows, but env has {resolved.spec.states}")
    return in_all_envs(resolved, resolved.spec.n_envs)


def default_n_actions(env: Any, n_actions: int | None, actions: Any = None) -> int | None:
    """A caller who only wants state values need not have actions."""
    return 1 if env is None and n_actions is None and actions is None else n_actions


def in_all_envs(resolved: Resolved, n_envs: int) -> Resolved:
    """A model is simulated once for each of the agent's envs."""
    if n_envs == 1 or not isinstance(resolved.collector, ModelCollector):
        return resolved
    return resolved._replace(collector=ManyEnvsCollector(resolved.collector, n_envs))


def _spec_of_sizes(given: EnvArguments) -> EnvSpec:
    for names in ("n_actions", "actions"), ("n_states", "state_shape", "max_states"):
        if len(both := [name for name in names if getattr(given, name) is not None]) > 1:
            raise TypeError(f"{both[0]} is given beside {both[1]}; pass one, not both")
    if given.actions is not None:
        actions = encoding_of(checked_actions(given.actions))
    elif given.n_actions is not None:
        actions = Numbered(check.count("n_actions", given.n_actions, 1, check.MAX_PAIRS))
    else:
        raise TypeError("a learner needs an env, or else n_actions= or actions=")
    if given.features is not None:
        for name in "state_shape", "max_states":
            if getattr(given, name) is not None:
                raise TypeError(f"{name} is for a table, and does not combine with features")
    if given.state_shape is not None:
        states = Listed(checked_shape(given.state_shape))
        return sized_spec(None, states.size, None, actions.size, states, actions)
    if (n_states := given.n_states) is not None:
        n_states = check.count("n_states", n_states, 1, check.MAX_PAIRS)
    elif given.features is None:
        return growing_spec(actions, given.max_states)
    return sized_spec(given.features, n_states, None, actions.size, None, actions)


def growing_spec(actions: Any, max_states: Any, width: int = 1, elements: Any = None) -> EnvSpec:
    """The spec of a table that grows. `width` is the number of integers in a state, if known."""
    seen = SeenStates(checked_most(max_states, actions.size, width))
    check.table_size(seen.n_rows, actions.size)
    return EnvSpec(Growing(seen, elements), actions, None)


def without_env(spec: EnvSpec, given: EnvArguments) -> Resolved:
    if isinstance(given.valid, str):
        raise TypeError(f"valid is {brief(given.valid)}, a key of an env's info; pass an env")
    spec.restrict(given.valid)
    spec.n_envs = 1 if given.n_envs is None else check.count("n_envs", given.n_envs, 1, MAX_ENVS)
    spec.autoreset_mode = checked_mode(given.autoreset_mode)
    return Resolved(spec, None)


def _fastest(given: EnvArguments, exploring_starts: bool) -> Resolved:
    env, valid, features = given.env, given.valid, given.features
    spec_for = partial(spec_of_spaces, features, max_states=given.max_states)
    compiles, made = not isinstance(valid, str), None
    if compiles and isinstance(env, str) and given.max_states is None:
        from .compiled_ids import compiled_forms

        forms, made = compiled_forms(env)
        if forms and features is not None and forms.compiled:
            env = forms.compiled
        elif forms and forms.twin and (spec := spec_for(*forms.spaces)).n_states:
            return aliased(spec, *forms.twin, valid, exploring_starts)
        elif forms and forms.model is not None:
            env = forms.model
    if compiles and isinstance(env, MDP):
        spec = sized_spec(features, env.n_states, None, env.n_actions)
        spec.mdp, spec.model_labels = env, env._labels
        spec.restrict(valid, env.valid, env.terminal)
        if env._env is None:
            return Resolved(spec, ModelCollector(env, exploring_starts))
        if exploring_starts and np.ptp(env.start):
            raise ValueError(
                "exploring_starts is True, but a model that is not stored begins only at its "
                "start; leave start= out of from_function, or pass store=True"
            )
        spec.step_masks = env._env.masked
        return Resolved(spec, CompiledEnvCollector(env._env))
    if compiles and isinstance(env, CompiledEnv):
        n_inputs = None if env.low is None else len(env.low)
        if env._layout.width is None:
            spec = sized_spec(features, env.n_states, n_inputs, env.n_actions)
        elif features is None:
            spec = growing_spec(Numbered(env.n_actions), given.max_states, env._layout.n_inputs)
        else:
            raise TypeError("features need a CompiledEnv that has n_states, or low and high")
        spec.restrict(valid)
        spec.step_masks = env.masked
        return Resolved(spec, CompiledEnvCollector(env))
    return stepped(env, valid, spec_for, exploring_starts, made)


def aliased(spec: EnvSpec, model: MDP, rows: Array, valid: Any, exploring_starts: bool) -> Resolved:
    """A model that runs in place of an env, whose observations number the model's states `rows`."""
    terminal = np.bincount(rows[~model.terminal], minlength=spec.shape[0]) == 0
    spec.restrict(valid, terminal=terminal)
    if spec.valid is not None:
        check.some_action(spec.valid, terminal)
    rows = np.append(rows, np.uint32(spec.shape[0]))
    return Resolved(spec, ModelCollector(model, exploring_starts, rows))


def stepped(
    env: Any,
    valid: Any,
    spec_for: Callable[[Any, Any], EnvSpec],
    exploring_starts: bool = False,
    made: Any = None,
    single: Any = None,
) -> Resolved:
    """Step an env from Python. `spec_for` takes its two spaces, and `made` is an id's env.

    `single` is a subclass to use in place of `EnvCollector`.
    """
    from gymnasium.vector import VectorEnv

    from .._mdp import gym_table
    from .gym_collector import EnvCollector, GymCollector
    from .own_envs import own_labels
    from .vector_collector import VectorCollector

    if made is None:
        ours = isinstance(env, MDP | CompiledEnv)
        made = env.to_gymnasium() if ours else gym_table.make(env, True)
    key, valid = (valid, None) if isinstance(valid, str) else (None, valid)
    kind = VectorCollector if isinstance(made, VectorEnv) else single or EnvCollector
    collector: GymCollector = kind(made, key, shared=made is env)
    if isinstance(env, str):
        collector.remember("id", made.spec.id, gym_table.make)
    spec = spec_for(collector.observation_space, collector.action_space)
    spec.step_masks = collector.info_mask is not None
    spec.model_labels = own_labels(made, collector.observation_space, collector.action_space)
    if isinstance(collector, VectorCollector):
        spec.n_envs = check.count("n_envs", collector.n_envs, 1, MAX_ENVS)
        spec.autoreset_mode = collector.mode
    if collector.model_masks is None:
        spec.restrict(valid)
        return Resolved(spec, collector)
    allowed, terminal = collector.model_masks
    spec.mdp = collector.source
    spec.restrict(valid, allowed, terminal)
    if isinstance(collector, EnvCollector) and exploring_starts:
        collector.starts = np.flatnonzero(~terminal)
    return Resolved(spec, collector)


def sized_spec(
    features: Any,
    n_states: int | None,
    n_inputs: int | None,
    n_actions: int,
    states: Encoding | None = None,
    actions: Encoding | None = None,
) -> EnvSpec:
    """The spec of a table or of linear features. Encodings are plain unless they are given."""
    if features is not None:
        features = as_features(features, n_inputs, n_states)
        n_states = n_states or features.n_states
        if features.n_features * n_actions > check.MAX_PAIRS:
            raise ValueError(
                f"{features.n_features:,} features and {n_actions:,} actions need "
                f"more than {check.MAX_PAIRS:,} weights"
            )
    elif n_states is None:
        raise TypeError("env has continuous observations, so no table fits it; pass features=")
    check.table_size(n_states or 1, n_actions)
    states = states or (Numbered(n_states) if n_states else Vectors(features))
    return EnvSpec(states, actions or Numbered(n_actions), features)


def spec_of_spaces(
    features: Any, observations: Any, actions: Any, max_states: Any = None
) -> EnvSpec:
    """Features get a finite space's elements by their numbers only if they take nothing else."""
    from .._utils.spaces import count_elements, count_numbers, has_only_integers, is_finite
    from .space_encodings import FlatElements, IntegerElements, numbered

    moves = numbered("action", actions)
    may_grow = features is None and has_only_integers(observations)
    if may_grow and (width := count_numbers(observations)) <= _MOST_INTEGERS:
        too_many = count_elements(observations) * moves.size > check.MAX_PAIRS
        if too_many or max_states is not None:
            return growing_spec(moves, max_states, width, IntegerElements(observations))
    by_number = getattr(features, "n_states", not callable(features))
    if features is None or is_finite(observations):
        plain = getattr(observations, "n", None) is not None and observations.shape == ()
        if features is None or by_number or (plain and not observations.start):
            states = numbered("observation", observations)
            return sized_spec(features, states.size, None, moves.size, states, moves)
    flat = FlatElements(observations)
    vectors = None if len(observations.shape or ()) == 1 else flat
    return sized_spec(features, None, flat.shape[0], moves.size, vectors, moves)
