"""Make a log from a model."""

from __future__ import annotations

import numpy as np

from ..._core.transitions import Transitions
from ..._mdp.mdp import MDP
from ..._planning.operators import PolicyLike, checked_mdp
from ..._utils import checks as check
from ..._utils import memory
from ..._utils.habits import advising
from ...kernels.numerics.rng import RNG
from ...kernels.offline.logged import draw_episodes
from .dataset import Dataset
from .episodes import Episodes

_ENDLESS = 10_000_000  # Without a limit, an episode of this many steps is taken never to end.
_ROW_BYTES = 100


@advising
def simulate(
    mdp: MDP,
    policy: PolicyLike | None = None,
    *,
    episodes: int,
    max_steps: int | None = None,
    seed: check.Seed = None,
) -> Dataset:
    """Log episodes of a policy in a model.

    Parameters
    ----------
    mdp : MDP
        The model. Episodes begin in its start states.
    policy : array_like, dict, callable or Solution, optional
        As for `evaluate_policy`. By default, each valid action is equally likely.
    episodes : int
        The number of episodes.
    max_steps : int, optional
        The number of steps after which an episode is cut. The default is the model's time limit.
    seed : int, Generator or None, optional
        Seeds the episodes.

    Returns
    -------
    Dataset
        The log, with the model's labels and the probability of each action taken.

    Raises
    ------
    ValueError
        If there is no limit on the steps and an episode does not end, or the log would not fit in
        memory.

    Examples
    --------
    >>> cliff = fastrl.envs.cliff_walking()
    >>> data = fastrl.simulate(cliff, fastrl.solve(cliff, gamma=1), episodes=10, seed=0)
    >>> len(data), data.n_episodes
    (130, 10)
    """
    n_states, n_actions = checked_mdp(mdp).n_states, mdp.n_actions
    most_rows = int(min(memory.installed() / _ROW_BYTES, 2**40))
    episodes = check.count("episodes", episodes, 1, most_rows)
    limit = mdp.time_limit if max_steps is None else check.count("max_steps", max_steps, 1)
    simulator = mdp._simulator
    given = mdp.valid if policy is None else mdp._read_policy(policy)
    table = np.arange(n_actions) == given[:, None] if given.ndim == 1 else given
    cumulative = np.where(mdp.terminal[:, None], 1.0, table).cumsum(axis=1)
    total = cumulative[:, -1].copy()
    cumulative /= total[:, None]
    (source,) = check.seeds(seed, 1)
    steps, rewards = np.empty((3, 0), np.int64), np.empty(0)

    def draw(first: np.ndarray, most: int) -> bool:
        generator, longest = np.array([(source,)], RNG), limit or check.UNLIMITED
        done = draw_episodes(simulator, cumulative, generator, longest, most, first, steps, rewards)
        return done == len(first) - 1

    # The same draws run twice: to count the rows, and then to write them.
    first = np.zeros(episodes + 1, np.int64)
    if not (limit or draw(first[:2], _ENDLESS)) or not draw(first, most_rows):
        raise ValueError(
            f"episodes is {episodes:,} and max_steps is {limit}, but the policy's episodes go on "
            "for too long to be held in memory; lower either of them"
        )
    steps, rewards = np.empty((3, first[-1]), np.int64), np.empty(first[-1])
    draw(first, most_rows)
    state, action, successor = steps
    terminated, truncated = successor == n_states, np.zeros(len(state), bool)
    successor[terminated], truncated[first[1:] - 1] = -1, ~terminated[first[1:] - 1]
    rows = Transitions(state, action, rewards, successor, terminated, truncated)
    probability, labels = table[state, action] / total[state], (mdp.states, mdp.actions)
    log = Episodes(rows, probability, first, np.arange(episodes), labels, mdp.valid, source)
    return Dataset._of(log)
