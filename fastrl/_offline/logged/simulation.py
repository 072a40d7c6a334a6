"""Make a log from a model."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from ..._core.transitions import Transitions
from ..._mdp.mdp import MDP
from ..._mdp.naming import Names
from ..._mdp.policies import Plan
from ..._mdp.simulation import start_slots
from ..._planning.operators import PolicyLike, checked_mdp
from ..._planning.solution import Solution
from ..._utils import checks as check
from ..._utils import memory
from ..._utils.habits import advising
from ...kernels.compiler.jit import Array
from ...kernels.numerics.rng import RNG
from ...kernels.offline.logged import draw_episodes
from .dataset import Dataset
from .episodes import Episodes

_ENDLESS = 10_000_000  # Without a limit, an episode of this many steps is taken never to end.
_ROW_BYTES = 100
# Each episode's first row; the states, actions and successors; the rewards; the probabilities.
_Drawn: TypeAlias = tuple[Array, Array, Array, Array]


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
        As for `evaluate_policy`. By default, each valid action is equally likely. A solution of
        `backward_induction` is followed by time step, up to its horizon.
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
    n_states = checked_mdp(mdp).n_states
    if mdp._env is not None:
        raise ValueError(
            "mdp is not stored, and simulate draws from stored outcomes; pass store=True to "
            "from_function, or log the steps of mdp.to_gymnasium()"
        )
    most_rows = int(min(memory.installed() / _ROW_BYTES, 2**40))
    episodes = check.count("episodes", episodes, 1, most_rows)
    limit = mdp.time_limit if max_steps is None else check.count("max_steps", max_steps, 1)
    (source,) = check.seeds(seed, 1)
    if isinstance(policy, Solution) and policy.v.ndim == 2:
        horizon = len(policy.policy)
        if max_steps is not None and max_steps > horizon:
            raise ValueError(f"max_steps is {max_steps}, but the policy's horizon is {horizon}")
        limit = check.count("the policy's horizon", min(limit or horizon, horizon), 1)
        drawn = _follow_by_time(mdp, policy, episodes, limit, most_rows, source)
    else:
        if limit is None and not mdp._dynamics.terminates:
            raise ValueError("this model has no termination and no time_limit; pass max_steps=")
        drawn = _follow(mdp, policy, episodes, limit, most_rows, source)
    first, (state, action, successor), rewards, probability = drawn
    terminated, truncated = successor == n_states, np.zeros(len(state), bool)
    successor[terminated], truncated[first[1:] - 1] = -1, ~terminated[first[1:] - 1]
    rows = Transitions(state, action, rewards, successor, terminated, truncated)
    labels = mdp.states, mdp.actions
    log = Episodes(rows, probability, first, np.arange(episodes), labels, mdp.valid, source)
    return Dataset._of(log)


def _follow(
    mdp: MDP, policy: Any, episodes: int, limit: int | None, most_rows: int, source: int
) -> _Drawn:
    simulator = mdp._simulator
    given = mdp.valid if policy is None else mdp._read_policy(policy)
    table = np.arange(mdp.n_actions) == given[:, None] if given.ndim == 1 else given
    cumulative = np.where(mdp.terminal[:, None], 1.0, table).cumsum(axis=1)
    total = cumulative[:, -1].copy()
    cumulative /= total[:, None]
    steps, rewards = np.empty((3, 0), np.int64), np.empty(0)

    def draw(first: np.ndarray, most: int) -> bool:
        generator, longest = np.array([(source,)], RNG), limit or check.UNLIMITED
        done = draw_episodes(simulator, cumulative, generator, longest, most, first, steps, rewards)
        return done == len(first) - 1

    # The same draws run twice: to count the rows, and then to write them.
    first = np.zeros(episodes + 1, np.int64)
    if not (limit or draw(first[:2], _ENDLESS)) or not draw(first, most_rows):
        raise _too_long(episodes, limit)
    steps, rewards = np.empty((3, first[-1]), np.int64), np.empty(first[-1])
    draw(first, most_rows)
    return first, steps, rewards, table[steps[0], steps[1]] / total[steps[0]]


def _follow_by_time(
    mdp: MDP, plan: Solution, episodes: int, limit: int, most_rows: int, source: int
) -> _Drawn:
    """All episodes take a step together. Those in one state are drawn as episodes of one step."""
    simulator, generator = mdp._simulator, np.array([(source,)], RNG)
    here = simulator._replace(start=start_slots(np.ones(1)))
    live, states, parts, n_rows = np.arange(episodes), np.empty(0, np.int64), [], 0

    def step(origin: Any, cumulative: Array, count: int) -> tuple[Array, Array]:
        drawn = np.empty((3, count), np.int64), np.empty(count)
        first = np.zeros(count + 1, np.int64)
        draw_episodes(origin, cumulative, generator, 1, count, first, *drawn)
        return drawn

    for time in range(limit):
        if (n_rows := n_rows + len(live)) > most_rows:
            raise _too_long(episodes, limit)
        actions = mdp._read_policy(_Stage(plan, time))
        cumulative = (np.arange(mdp.n_actions) >= actions[:, None]).astype(float)
        groups = [] if time else [step(simulator, cumulative, episodes)]
        for state, count in zip(*np.unique(states, return_counts=True), strict=True):
            here.start["successor"] = here.start["alias_successor"] = state
            groups.append(step(here, cumulative, int(count)))
        steps, rewards = (np.concatenate(x, axis=-1) for x in zip(*groups, strict=True))
        parts.append((live, steps, rewards))
        going = np.argsort(steps[2], kind="stable")[: np.count_nonzero(steps[2] < mdp.n_states)]
        live, states = live[going], steps[2, going]
        if not len(live):
            break
    episode, steps, rewards = (np.concatenate(x, axis=-1) for x in zip(*parts, strict=True))
    order, first = np.argsort(episode, kind="stable"), np.append(0, np.bincount(episode).cumsum())
    return first, steps.take(order, axis=1), rewards[order], np.ones(n_rows)


class _Stage(Plan):
    """One time step of a finite-horizon solution."""

    def __init__(self, plan: Solution, time: int) -> None:
        self.policy, self._labels = plan.policy[time], plan._labels

    def _stationary_policy(self, name: str) -> tuple[Array, Names]:
        return self.policy, self._labels


def _too_long(episodes: int, limit: int | None) -> ValueError:
    return ValueError(
        f"episodes is {episodes:,} and max_steps is {limit}, but the policy's episodes go on for "
        f"too long to be held in memory; {'lower either of them' if limit else 'pass max_steps='}"
    )
