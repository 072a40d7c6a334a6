"""Exact models and compiled twins of those of Gymnasium's own tasks that have no `P` table."""

from collections.abc import Callable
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

# For each task: its twin, and the attribute that holds each parameter which both take.
_CLASSIC: dict[type, tuple[Callable[..., CompiledEnv], dict[str, str]]] = {
    AcrobotEnv: (acrobot, {}),
    CartPoleEnv: (cart_pole, {"sutton_barto_reward": "_sutton_barto_reward"}),
    MountainCarEnv: (mountain_car, {"goal_velocity": "goal_velocity"}),
}
_NOT_PARAMETERS = {"state", "steps_beyond_terminated", "spec", "step", "reset"}


def twin(env: Any) -> tuple[MDP, Array] | None:
    """A model that does exactly what `env` does, if there is one, and each state's observation.

    Observations go by their `Numbering`. Several states may share one.
    """
    task = env.unwrapped
    if type(task) is not BlackjackEnv:
        return None
    try:
        gym_table.require_unaltered(env, BlackjackEnv)
    except gym_table.NoExactTableError:
        return None

    def natural_payoff(dealer: Cards) -> float:
        if task.sab:
            return 0.0 if dealer.natural else 1.0
        return 0.0 if dealer.total == 21 else 1.5 if task.natural else 1.0

    model = game(4, natural_payoff, natural_may_hit=True, time_limit=gym_table.time_limit(env))
    numbering = Numbering("observation", env.observation_space)
    return model, np.array([numbering.index(hand[:3]) for hand in model.hands], np.uint32)


def compiled_twin(env: Any) -> CompiledEnv | None:
    """A compiled env that does what `env` does, if it is a classic control task as it was made."""
    task = env.unwrapped
    if type(task) not in _CLASSIC:
        return None
    make, attributes = _CLASSIC[type(task)]
    parameters = {name: getattr(task, attribute) for name, attribute in attributes.items()}
    try:
        gym_table.require_unaltered(env, type(task))
    except gym_table.NoExactTableError:
        return None
    stock = type(task)(**parameters)
    for name in vars(task).keys() - _NOT_PARAMETERS:  # such as gravity, or a render_mode
        if not name.startswith("_np_random") and not np.array_equal(
            getattr(task, name), getattr(stock, name, np.nan)
        ):
            return None
    return make(**parameters, time_limit=gym_table.time_limit(env))
