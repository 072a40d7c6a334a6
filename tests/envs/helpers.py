import numpy as np

import fastrl
from fastrl import envs

DRAWING = "S...#\n.#X..\n...#G"

PROBLEMS = {
    "blackjack": envs.blackjack,
    "boyan_chain": envs.boyan_chain,
    "car_rental": lambda: envs.car_rental(4, max_move=2, time_limit=20),
    "cliff_walking": envs.cliff_walking,
    "corner_gridworld": envs.corner_gridworld,
    "gambler": envs.gambler,
    "jump_gridworld": lambda: envs.jump_gridworld(time_limit=20),
    "maximization_bias": envs.maximization_bias,
    "maze": lambda: envs.maze(DRAWING, slip=0.2),
    "random_walk": envs.random_walk,
    "windy_gridworld": envs.windy_gridworld,
}


def transitions(mdp):
    """(S, A, S): the chances of entering each state that is not terminal."""
    rewards = fastrl.q_from_v(mdp, np.zeros(mdp.n_states), gamma=1)
    columns = [fastrl.q_from_v(mdp, v, gamma=1) for v in np.eye(mdp.n_states)]
    return np.stack(columns, axis=-1).clip(-1e300) - rewards.clip(-1e300)[..., None]


def assert_frequencies(counts, chances):
    """Nothing impossible was counted, and all else within 4.5 standard deviations."""
    chances = np.asarray(chances)
    expected = np.sum(counts, axis=-1, keepdims=True) * chances
    slack = 4.5 * np.sqrt(expected * (1 - chances).clip(0)) + 2 * (chances > 1e-12) + 1e-6
    np.testing.assert_array_less(abs(counts - expected), slack)
