"""Problems whose states lie on a line."""

from __future__ import annotations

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
    """A random walk between two terminal states (Sutton and Barto, example 6.2).

    Example 7.1 is `random_walk(19, left_reward=-1)`, and example 9.1 is
    `random_walk(1000, left_reward=-1, max_jump=100)`.

    Parameters
    ----------
    size : int, default 5
        The number of non-terminal states, which are 1 to `size`.
    left_reward : float, default 0.0
        The reward for entering the terminal state 0.
    right_reward : float, default 1.0
        The reward for entering the terminal state `size + 1`.
    p : float, default 0.5
        The probability that a step goes right.
    max_jump : int, default 1
        A step's length is uniform from 1 to this. One that would pass an end stops there.
    start : int or array_like of shape (size + 2,), optional
        An episode's first state, or its distribution. The default is the middle state.
    time_limit : int, optional
        The number of steps after which a simulated episode is truncated. Planning ignores it.

    Returns
    -------
    MDP
        A model with `size + 2` states and one action.

    Examples
    --------
    >>> fastrl.solve(fastrl.envs.random_walk(3), gamma=1).v.round(2)
    array([0.  , 0.25, 0.5 , 0.75, 0.  ])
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
    """The gambler's problem (Sutton and Barto, example 4.3).

    The state is the capital, and the action is the stake. Valid stakes run from 1 to the capital or
    to what is missing to the goal, whichever is less.

    Parameters
    ----------
    goal : int, default 100
        The capital that ends the game with a reward of 1. Ruin ends it with 0.
    p : float, default 0.4
        The probability of winning a bet.
    start : int or array_like of shape (goal + 1,), optional
        The first capital, or its distribution. The default is uniform from 1 to `goal - 1`.
    time_limit : int, optional
        The number of steps after which a simulated episode is truncated. Planning ignores it.

    Returns
    -------
    MDP
        A model with `goal + 1` states and `goal // 2 + 1` actions.

    Examples
    --------
    >>> print(fastrl.solve(fastrl.envs.gambler(), gamma=1).v[50].round(3))
    0.4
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
    """The task on which Q-learning overestimates values (Sutton and Barto, example 6.7).

    Episodes start in state 0 (A). There action 0 (left) leads to state 1 (B), and action 1 (right)
    ends the episode. Every action in B ends it too, with a nearly normal reward.

    Parameters
    ----------
    n_actions : int, default 10
        The number of actions in B.
    mean : float, default -0.1
        The mean of the reward in B.
    std : float, default 1.0
        Its standard deviation.
    n_rewards : int, default 1000
        A model has finitely many outcomes, so the reward takes this many equally likely values:
        the normal distribution's quantiles, scaled to have exactly this `mean` and `std`.

    Returns
    -------
    MDP
        A model with three states, of which the last is terminal.

    Examples
    --------
    >>> fastrl.solve(fastrl.envs.maximization_bias(), gamma=1).q[0, :2].round(3)
    array([-0.1,  0. ])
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
    )


class BoyanChain(MDP):
    """The model that `boyan_chain` returns, with its features.

    Parameters
    ----------
    P, R, terminal, start, valid, time_limit, copy, normalize : as for `MDP`
        The constructor is inherited. Use `boyan_chain` instead of calling it.

    Examples
    --------
    >>> fastrl.envs.boyan_chain().features[11]
    array([0.75, 0.25, 0.  , 0.  ])
    """

    @property
    def features(self) -> Array:
        """(S, d) features that represent the values exactly.

        Feature 0 is 1 in the start state, feature 1 four states later and so on. The states in
        between interpolate.
        """
        peaks = np.arange(self.n_states - 1, -1, -4)
        return (1 - abs(np.arange(self.n_states)[:, None] - peaks) / 4).clip(0)


def boyan_chain(size: int = 13) -> BoyanChain:
    """Boyan's chain, a test of linear prediction in which state s has the value −2s at γ = 1.

    Episodes start in the last state and end in state 0. The only action goes down by one state or
    two, with equal probability, and pays −3. From state 1 it goes to 0 and pays −2.

    Parameters
    ----------
    size : int, default 13
        The number of states: at least 5, and one more than a multiple of 4.

    Returns
    -------
    BoyanChain
        The model, whose `features` represent its values exactly.

    Examples
    --------
    >>> fastrl.solve(fastrl.envs.boyan_chain(5), gamma=1).v.round(3)
    array([ 0., -2., -4., -6., -8.])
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
    )
