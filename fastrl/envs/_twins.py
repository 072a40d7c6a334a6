"""Exact models of those of Gymnasium's own tasks that have no `P` table."""

from typing import Any

import numpy as np
from gymnasium.envs.toy_text.blackjack import BlackjackEnv

from .. import _gym_table
from .._mdp import MDP
from .._spaces import Numbering
from ..kernels.jit import Array
from ._blackjack import Cards, game


def twin(env: Any) -> tuple[MDP, Array] | None:
    """A model that does exactly what `env` does, if there is one, and each state's observation.

    Observations go by their `Numbering`. Several states may share one.
    """
    task = env.unwrapped
    if type(task) is not BlackjackEnv:
        return None
    try:
        _gym_table.require_unaltered(env, BlackjackEnv)
    except _gym_table.NoExactTableError:
        return None

    def natural_payoff(dealer: Cards) -> float:
        if task.sab:
            return 0.0 if dealer.natural else 1.0
        return 0.0 if dealer.total == 21 else 1.5 if task.natural else 1.0

    model = game(4, natural_payoff, natural_may_hit=True, time_limit=_gym_table.time_limit(env))
    numbering = Numbering("observation", env.observation_space)
    return model, np.array([numbering.index(hand[:3]) for hand in model.hands], np.uint32)
