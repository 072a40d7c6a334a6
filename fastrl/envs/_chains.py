"""Problems whose states lie on a line."""

import numpy as np
from numpy.typing import ArrayLike

from .._mdp.mdp import MDP
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ._building import amount, require_room, tabulate


def random_walk(
    size: int = 5,
    *,
    left_reward: float = 0.0,
    right_reward: float = 1.0,
    p: float = 0.5,
    max_jump: int = 1,
    start: ArrayLike | None = None,
    time_limit: int | None = None,
) -> MDP:
    """Example 6.2: states 1 to `size` between two terminal ones, which pay for being entered.

    The only action goes right with probability `p`, and else left, by 1 to `max_jump` states.
    Walks start in the middle. Example 7.1 is `random_walk(19, left_reward=-1)`, and example 9.1
    is `random_walk(1000, left_reward=-1, max_jump=100)`.
    """
    size, max_jump = check.count("size", size, 1), check.count("max_jump", max_jump, 1)
    p, end = check.fraction("p", p), size + 1
    require_room((size + 2) * 2 * max_jump, size=size, max_jump=max_jump)
    states, jumps = np.arange(size + 2), np.arange(1, max_jump + 1)
    successor = (states[:, None, None] + np.append(-jumps, jumps)).clip(0, end)
    prize = np.zeros(size + 2)
    prize[0], prize[end] = amount("left_reward", left_reward), amount("right_reward", right_reward)
    return tabulate(
        MDP,
        successor,
        np.repeat([1 - p, p], max_jump) / max_jump,
        prize[successor],
        terminal=states % end == 0,
        start=end // 2 if start is None else start,
        time_limit=time_limit,
    )


def gambler(
    goal: int = 100,
    *,
    p: float = 0.4,
    start: ArrayLike | None = None,
    time_limit: int | None = None,
) -> MDP:
    """Example 4.3: the state is the capital, and the action a stake that wins with probability `p`.

    Reaching `goal` pays 1, and both that and ruin end the game. Valid stakes run from 1 to what the
    gambler has or lacks, whichever is less. Games start from any capital in between, evenly.
    """
    goal, p = check.count("goal", goal, 2), check.fraction("p", p)
    require_room((goal + 1) * (goal // 2 + 1) * 2, goal=goal)
    capital, stake = np.ogrid[: goal + 1, : goal // 2 + 1]
    successor = np.stack([capital + stake, capital - stake], axis=-1).clip(0, goal)
    return tabulate(
        MDP,
        successor,
        [p, 1 - p],
        successor == goal,
        terminal=capital[:, 0] % goal == 0,
        valid=(stake > 0) & (stake <= np.minimum(capital, goal - capital)),
        start=start,
        time_limit=time_limit,
    )


def maximization_bias(
    n_actions: int = 10, *, mean: float = -0.1, std: float = 1.0, n_rewards: int = 1000
) -> MDP:
    """Example 6.7: from state 0, action 0 (left) leads to state 1 and action 1 (right) to the end.

    Each of the `n_actions` in state 1 ends the episode too, with a nearly normal reward. A model
    has finitely many outcomes, so that is one of `n_rewards` equally likely values: the normal's
    quantiles, scaled to have exactly this `mean` and `std`.
    """
    from scipy.special import ndtri

    n_actions = check.count("n_actions", n_actions, 1)
    n_rewards = check.count("n_rewards", n_rewards, 2)
    mean, std = amount("mean", mean), amount("std", std)
    if std < 0:
        raise ValueError(f"std is {std}; expected 0 or more")
    shape = 3, max(n_actions, 2), n_rewards
    require_room(3 * shape[1] * n_rewards, n_actions=n_actions, n_rewards=n_rewards)
    quantiles = ndtri((np.arange(n_rewards) + 0.5) / n_rewards)
    successor, reward = np.full(shape, 2), np.zeros(shape)
    successor[0, 0], reward[1] = 1, mean + std * quantiles / quantiles.std()
    return tabulate(
        MDP,
        successor,
        1 / n_rewards,
        reward,
        terminal=np.arange(3) == 2,
        valid=np.arange(shape[1]) < np.array([[2], [n_actions], [0]]),
        start=0,
        time_limit=None,
    )


class BoyanChain(MDP):
    """The model that `boyan_chain` returns, with its features."""

    @property
    def features(self) -> Array:
        """(S, d) features that represent the values exactly.

        Feature 0 is 1 in the start state, feature 1 four states later and so on. The states in
        between interpolate.
        """
        peaks = np.arange(self.n_states - 1, -1, -4)
        return (1 - abs(np.arange(self.n_states)[:, None] - peaks) / 4).clip(0)


def boyan_chain(size: int = 13) -> BoyanChain:
    """Boyan's chain, on which state s has the value −2s at γ = 1.

    It starts in the last state and ends in state 0. The only action goes down by one or two
    states, evenly, and pays −3. From state 1 it goes to 0 and pays −2.
    """
    size = check.count("size", size, 5)
    if size % 4 != 1:
        raise ValueError(f"size is {size}; expected 1 more than a multiple of 4, for the features")
    require_room(2 * size, size=size)
    states = np.arange(size)[:, None, None]
    return tabulate(
        BoyanChain,
        (states - [1, 2]).clip(0),
        0.5,
        np.where(states == 1, -2.0, -3.0),
        terminal=states.ravel() == 0,
        start=size - 1,
        time_limit=None,
    )
