"""A deep learner's spec and collector."""

from functools import partial
from typing import Any

from gymnasium.spaces import Discrete

from .._compiled_env.compiled_env import CompiledEnv
from .._core.compiled_ids import compiled_forms
from .._core.encodings import Numbered
from .._core.env_spec import EnvSpec
from .._core.gym_collector import GymCollector
from .._core.resolve_env import EnvArguments, Resolved, stepped, without_env
from .._core.space_encodings import numbered
from .._mdp.mdp import MDP
from .._replay.spaces import frames_in
from .._utils import checks as check
from .._utils.messages import brief
from . import atari
from .copies import Copies
from .loop_collector import LoopCollector
from .observations import Arrays, array_space, for_space

_MOST_STATES, MOST_ACTIONS = 2**24, 2**20
_PARALLEL_COPIES, _MOST_COPIES = 32, 4096


def spec_of_spaces(observations: Any, actions: Any) -> EnvSpec:
    return EnvSpec(for_space(observations), numbered("action", actions), None)


def resolve_env(
    given: EnvArguments, obs_shape: Any = None, obs_dtype: Any = None, parallel: bool = False
) -> Resolved:
    """A `parallel` learner gets many copies by default, and `ale-py`'s vector env for a game."""
    env, made = given.env, None
    if isinstance(env, Resolved):
        return env
    if env is None:
        return without_env(_spec_of_sizes(given, obs_shape, obs_dtype), given)
    given.require_none("n_states", "n_actions", "autoreset_mode")
    if given.n_envs is not None and not can_copy(env) and not hasattr(env, "num_envs"):
        raise TypeError(
            "n_envs is given, but an env object cannot be copied; leave n_envs out and pass a "
            "vector env, such as gymnasium.vector.SyncVectorEnv([make_env] * n)"
        )
    if not can_copy(env):
        given.require_none("n_envs")
    n_envs = _PARALLEL_COPIES if parallel and can_copy(env) else 1
    if given.n_envs is not None:
        n_envs = check.count("n_envs", given.n_envs, 1, _MOST_COPIES)
    if obs_shape is not None or obs_dtype is not None:
        raise TypeError("obs_shape and obs_dtype stand in for an env; pass them or env, not both")
    if parallel and atari.is_game(env):
        return _games(env, n_envs, given.valid)
    if isinstance(env, str) and not isinstance(given.valid, str):
        forms, made = compiled_forms(env)
        if forms and (form := forms.compiled or forms.model) is not None:
            env, made = form, None
    step = partial(stepped, env, given.valid, spec_of_spaces, single=LoopCollector)
    spec, first = resolved = step(made=made)
    if n_envs == 1:
        return resolved
    if not isinstance(first, LoopCollector):  # The id is that of a vector env.
        given.require_none("n_envs")
        return resolved
    members: Any = [first, *(step().collector for _ in range(n_envs - 1))]
    spec.n_envs = n_envs
    return Resolved(spec, Copies(members))


def _games(game: str, n_envs: int, valid: Any) -> Resolved:
    if isinstance(valid, str):
        raise ValueError(f"valid is {brief(valid)}, but an Atari game's info has no masks")
    games = atari.VectorGames(game, n_envs)
    return Resolved(stepped(games.env, valid, spec_of_spaces).spec, games)


def can_copy(env: Any) -> bool:
    return isinstance(env, str | MDP | CompiledEnv)


def frames_of(env: Resolved) -> int:
    """The number of frames that the env stacks along an observation's first axis."""
    spec, collector = env
    stacks = isinstance(spec.states, Arrays) and isinstance(collector, GymCollector)
    return frames_in(collector.env) if stacks else 1  # type: ignore[union-attr]


def _spec_of_sizes(given: EnvArguments, obs_shape: Any, obs_dtype: Any) -> EnvSpec:
    if given.n_actions is None or (obs_shape is None) == (given.n_states is None):
        raise TypeError("pass an env, or else n_actions= and either obs_shape= or n_states=")
    if given.n_states is None:
        space = array_space(obs_shape, "f" if obs_dtype is None else obs_dtype)
    elif obs_dtype is not None:
        raise TypeError("obs_dtype is given beside n_states; it goes with obs_shape")
    else:
        space = Discrete(check.count("n_states", given.n_states, 1, _MOST_STATES))
    n_actions = check.count("n_actions", given.n_actions, 1, MOST_ACTIONS)
    return EnvSpec(for_space(space), Numbered(n_actions), None)
