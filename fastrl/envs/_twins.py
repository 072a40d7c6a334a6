"""Fast equivalents (twins) of Gymnasium's own tasks that have no `P` table."""

import sys
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any

import numpy as np
from gymnasium.envs.classic_control import AcrobotEnv, CartPoleEnv, MountainCarEnv
from gymnasium.envs.toy_text.blackjack import BlackjackEnv

from .._compiled_env.compiled_env import CompiledEnv
from .._mdp import gym_table
from .._mdp.mdp import MDP
from .._utils.spaces import Numbering
from ..kernels.compiler.jit import Array
from ._blackjack import Cards, game
from ._classic import acrobot, cart_pole, mountain_car

# For each task: the function that makes its twin, and the attribute that gives each argument.
_CLASSIC: dict[type, tuple[Callable[..., CompiledEnv], dict[str, str]]] = {
    AcrobotEnv: (acrobot, {}),
    CartPoleEnv: (cart_pole, {"sutton_barto_reward": "_sutton_barto_reward"}),
    MountainCarEnv: (mountain_car, {"goal_velocity": "goal_velocity"}),
}
_NOT_PARAMETERS = {"state", "steps_beyond_terminated", "spec"}
# The settings that Gymnasium keeps in a class or its module, and the values that the twins assume.
_ASSUMED: dict[type, dict[str, Any]] = {
    AcrobotEnv: {
        "dt": 0.2,
        "LINK_LENGTH_1": 1.0,
        "LINK_MASS_1": 1.0,
        "LINK_MASS_2": 1.0,
        "LINK_COM_POS_1": 0.5,
        "LINK_COM_POS_2": 0.5,
        "LINK_MOI": 1.0,
        "MAX_VEL_1": 4 * np.pi,
        "MAX_VEL_2": 9 * np.pi,
        "AVAIL_TORQUE": [-1, 0, 1],
        "torque_noise_max": 0.0,
        "book_or_nips": "book",
    },
    BlackjackEnv: {"deck": [*range(1, 10), 10, 10, 10, 10]},
}
_LIBRARIES = {"gymnasium", "numpy", *sys.stdlib_module_names}
_PLAIN_DATA = int, float, str, list, tuple, dict, np.generic, np.ndarray


def twin(env: Any) -> tuple[MDP, Array] | None:
    """A model that does exactly what `env` does, and each state's observation; or else None.

    An observation is given as its index in `Numbering`. Several states may share one.
    """
    task = env.unwrapped
    if type(task) is not BlackjackEnv or not _is_unaltered(env):
        return None

    def natural_payoff(dealer: Cards) -> float:
        if task.sab:
            return 0.0 if dealer.natural else 1.0
        return 0.0 if dealer.total == 21 else 1.5 if task.natural else 1.0

    model = game(4, natural_payoff, natural_may_hit=True, time_limit=gym_table.time_limit(env))
    numbering = Numbering("observation", env.observation_space)
    return model, np.array([numbering.index(hand[:3]) for hand in model.hands], np.uint32)


def compiled_twin(env: Any) -> CompiledEnv | None:
    """A compiled env that does what `env` does, if that is an unaltered classic control task."""
    task = env.unwrapped
    if type(task) not in _CLASSIC or not _is_unaltered(env):
        return None
    make, attributes = _CLASSIC[type(task)]
    parameters = {name: getattr(task, attribute) for name, attribute in attributes.items()}
    stock = type(task)(**parameters)
    for name in vars(task).keys() - _NOT_PARAMETERS:  # An example is gravity.
        values = getattr(task, name), getattr(stock, name, np.nan)
        if not name.startswith("_np_random") and not np.array_equal(*values):
            return None
    return make(**parameters, time_limit=gym_table.time_limit(env))


def has_stock_methods(kind: type) -> bool:
    """Whether the user has replaced no method of a class, and no function of its module."""
    module = sys.modules[kind.__module__]
    methods = [getattr(kind, name) for name, x in vars(kind).items() if callable(x)]
    helpers = [x for x in vars(module).values() if isinstance(x, FunctionType)]
    homes = {getattr(x, "__globals__", {}).get("__name__", "") for x in methods + helpers}
    return all(home.partition(".")[0] in _LIBRARIES for home in homes)


def constants(kind: type) -> dict[str, Any]:
    """The plain data of a class and of its module, such as Acrobot's masses or Blackjack's deck."""
    found = {**vars(sys.modules[kind.__module__]), **vars(kind)}
    return {k: x for k, x in found.items() if isinstance(x, _PLAIN_DATA) and k[:2] != "__"}


def _is_unaltered(env: Any) -> bool:
    kind = type(env.unwrapped)
    if env.render_mode is not None or not has_stock_methods(kind):
        return False
    actual, assumed = constants(kind), _ASSUMED.get(kind, {})
    if not all(np.array_equal(actual.get(name, ()), value) for name, value in assumed.items()):
        return False
    with suppress(gym_table.NoExactTableError):
        gym_table.require_unaltered(env, kind)
        return True
    return False
