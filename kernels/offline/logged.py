"""Draw a log from a model, and weigh a log's rows for another policy."""

from ..compiler.jit import Array, kernel, signed, unsigned
from ..envs.simulator import Simulator, draw_outcome, draw_start
from ..numerics.rng import random_bits

_HEAVIEST = 1e100  # Sums of such weights' squares are still finite.


@kernel
def draw_episodes(
    simulator: Simulator,
    cumulative: Array,
    generator: Array,
    max_steps: int,
    max_rows: int,
    first: Array,
    steps: Array,
    rewards: Array,
) -> int:
    """Follow a policy, given by its (S, A) `cumulative` probabilities, and return the episodes run.

    Episode k gets the rows first[k]:first[k + 1]. The three rows of `steps` get the states, actions
    and successors. If `rewards` is empty, the rows are only counted, until they pass `max_rows`.
    """
    n_states, n_actions = cumulative.shape
    rng, row = generator[0], 0
    for episode in range(len(first) - 1):
        state = signed(draw_start(simulator, rng))
        while state < n_states and row - first[episode] < max_steps:
            if row == max_rows:
                return episode
            chance = (random_bits(rng) >> unsigned(11)) * 2.0**-53
            action, last = 0, n_actions - 1
            while action < last:
                middle = (action + last) >> 1
                if cumulative[state, middle] > chance:
                    last = middle
                else:
                    action = middle + 1
            successor, reward = draw_outcome(simulator, unsigned(state * n_actions + action), rng)
            if len(rewards):
                steps[0, row], steps[1, row], steps[2, row] = state, action, successor
                rewards[row] = reward
            state, row = signed(successor), row + 1
        first[episode + 1] = row
    return len(first) - 1


@kernel
def multiply_along(first: Array, ratios: Array) -> None:
    """Replace each row's ratio by the product of its episode's ratios up to that row."""
    for episode in range(len(first) - 1):
        for row in range(first[episode] + 1, first[episode + 1]):
            ratios[row] = min(ratios[row - 1] * ratios[row], _HEAVIEST)
