"""The public face of a log."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np

from ..._mdp.evidence import THIN, Evidence
from ..._mdp.labels import Labels
from ..._mdp.mdp import MDP
from ..._mdp.naming import completed
from ..._planning.solution import label_column
from ..._utils import checks as check
from ..._utils.extras import require_extra
from ..._utils.habits import advising
from ..._utils.messages import brief, figures
from ...kernels.compiler.jit import Array
from .. import estimation
from . import reading
from .episodes import Episodes

if TYPE_CHECKING:
    from pandas import DataFrame

Heading: TypeAlias = str | int


class Steps(NamedTuple):
    """The six columns of transitions, in the order in which fastrl's calls take them."""

    state: Array
    action: Array
    reward: Array
    next_state: Array
    terminated: Array
    truncated: Array


class Dataset:
    """Logged episodes, read from a table with one row for each step.

    The rows may come in any order. States and actions may be labels of any kind, or whole numbers
    from 0 up, which stay their own numbers. The table is copied, and never changed.

    Parameters
    ----------
    table : DataFrame or dict
        A pandas or polars frame, or a dict of columns. The other arguments name its columns.
    episode : str or list of str, default "episode"
        What tells the episodes apart, such as a patient's number.
    time : str or None, default "time"
        Numbers or dates that order an episode's rows. Each row is one step, whatever the time
        between rows. With None, an episode's rows are already in order.
    state, action : str or list of str, default "state" and "action"
        The state, and the action taken in it. Several columns make a tuple.
    reward : str, default "reward"
        The reward that followed the action.
    next_state : str or list of str, optional
        The state that followed, which may be empty in an episode's last row. The default is the
        column "next_state", if there is one. Without it, a row leads to its episode's next row.
    terminated : str or bool, optional
        Flags for the rows that end an episode for good, or True if every episode's last row does.
        Any other episode was cut: it went on, and the log does not show how. The default is the
        column "terminated", if there is one, and else False: every episode was cut.
    probability : str, optional
        The probability with which the logged action was chosen. By default it is estimated as the
        action's frequency in its state.
    n_states, n_actions : int, optional
        For numbered states or actions. The default is one more than the greatest that occurs.

    Raises
    ------
    ValueError or TypeError
        If a column is missing, a cell is empty, an episode has two rows at one time or a row after
        termination, a next state contradicts the next row, or a probability is 0. The message
        gives the episode, and the row's position in the table, from 0.

    Examples
    --------
    >>> table = {
    ...     "episode": ["ann", "bob", "ann"],
    ...     "time": [2, 1, 1],
    ...     "state": ["better", "ill", "ill"],
    ...     "action": ["wait", "wait", "treat"],
    ...     "reward": [1, 0, 0],
    ... }
    >>> data = fastrl.Dataset(table, terminated=True)
    >>> len(data), data.n_episodes, data.states
    (3, 2, ['better', 'ill'])
    """

    def __init__(
        self,
        table: DataFrame | Mapping[Any, Any],
        *,
        episode: Heading | list[Heading] = "episode",
        time: Heading | None = "time",
        state: Heading | list[Heading] = "state",
        action: Heading | list[Heading] = "action",
        reward: Heading = "reward",
        next_state: Heading | list[Heading] | None = None,
        terminated: Heading | bool | None = None,
        probability: Heading | None = None,
        n_states: int | None = None,
        n_actions: int | None = None,
    ) -> None:
        headings = {"episode": episode, "time": time, "state": state, "action": action}
        headings |= {"reward": reward, "next_state": next_state, "probability": probability}
        headings["terminated"] = terminated
        self._log = reading.read(table, headings, n_states, n_actions)

    @classmethod
    def _of(cls, log: Episodes) -> Self:
        data = cls.__new__(cls)
        data._log = log
        return data

    def __len__(self) -> int:
        return len(self._log.rows.state)

    @property
    def n_episodes(self) -> int:
        """The number of episodes. `len(data)` is the number of rows."""
        return len(self._log)

    @property
    def n_states(self) -> int:
        """The number of states, S."""
        return self._log.shape[0]

    @property
    def n_actions(self) -> int:
        """The number of actions, A."""
        return self._log.shape[1]

    @property
    def states(self) -> Labels:
        """The label of each state's number, as a read-only sequence."""
        return self._log.labels[0]

    @property
    def actions(self) -> Labels:
        """The label of each action's number, as a read-only sequence."""
        return self._log.labels[1]

    @property
    def counts(self) -> Array:
        """How many rows take each action in each state, as a read-only (S, A) array."""
        return check.read_only(self._log.counts)

    @property
    def transitions(self) -> Steps:
        """The arrays `state, action, reward, next_state, terminated, truncated`, in order of time.

        States and actions are numbers. If a cut episode's last row has no next state, it is left
        out, and the row before it is `truncated`.
        """
        rows = self._log.rows
        blind = rows.truncated & (rows.next_state < 0)
        truncated = rows.truncated | (np.roll(blind, -1) & ~rows.terminated)
        next_state = np.where(rows.next_state < 0, rows.state, rows.next_state)
        return Steps(*rows._replace(next_state=next_state, truncated=truncated).take(~blind)[:6])

    @advising
    def split(self, fraction: float = 0.5, *, seed: check.Seed = None) -> tuple[Self, Self]:
        """Divide the episodes at random, to fit a policy on some and evaluate it on the others.

        Parameters
        ----------
        fraction : float, default 0.5
            The share of the episodes that go to the first part.
        seed : int, Generator or None, optional
            Seeds the division.

        Returns
        -------
        tuple of Dataset
            Two parts, with the same numbers for states and actions as the whole.

        Examples
        --------
        >>> data = fastrl.simulate(fastrl.envs.cliff_walking(), episodes=10, max_steps=5, seed=0)
        >>> [part.n_episodes for part in data.split(0.7, seed=0)]
        [7, 3]
        """
        n = self.n_episodes
        if not 0 < (size := round(check.fraction("fraction", fraction) * n)) < n:
            raise ValueError(f"fraction is {fraction}, which leaves a part of {n:,} episodes empty")
        chosen = check.generator(seed).permutation(n) < size
        return self._of(self._log.take(chosen)), self._of(self._log.take(~chosen))

    def model(self) -> MDP:
        """Estimate the maximum-likelihood model, as `MDP.estimate` does.

        Its optimal policy exploits the log's noise. To act on the data, use `improve_policy`.

        Returns
        -------
        MDP
            The model, which starts where the episodes did, and has the `counts` of the log.

        Examples
        --------
        >>> table = {"episode": [1, 2], "state": [0, 0], "action": [0, 0], "reward": [1, 3]}
        >>> mdp = fastrl.Dataset(table, time=None, terminated=True).model()
        >>> mdp.counts.tolist(), fastrl.solve(mdp, gamma=1).v.round(3).tolist()
        ([[2]], [2.0])
        """
        log = self._log
        rows = estimation.from_numbers(log.rows, log.shape)
        start = estimation.start_with_data(log.start, rows)
        rows = rows._replace(labels=completed(log.labels, log.shape))
        mdp = MDP._from_rows(rows, start, None, copy=False)
        mdp._evidence = Evidence(log.counts, log.hashes)
        return mdp

    def to_frame(self) -> DataFrame:
        """Return the rows as a table, by label and in order. This needs pandas.

        Returns
        -------
        pandas.DataFrame
            The columns `episode`, `time`, `state`, `action`, `reward`, `next_state`, `terminated`
            and, if it was logged, `probability`. `time` counts each episode's steps from 0.

        Examples
        --------
        >>> data = fastrl.simulate(fastrl.envs.cliff_walking(), [0] * 48, episodes=1, max_steps=2)
        >>> data.to_frame()[["time", "state", "reward", "next_state"]]
           time  state  reward  next_state
        0     0     36    -1.0          24
        1     1     24    -1.0          12
        """
        pandas, log = require_extra("pandas", "to_frame", extra="pandas"), self._log
        columns = {
            "episode": log.names.repeat(log.lengths),
            "time": log.time,
            "state": label_column(pandas, self.states, log.rows.state),
            "action": label_column(pandas, self.actions, log.rows.action),
            "reward": log.rows.reward,
            "next_state": label_column(pandas, self.states, log.rows.next_state),
            "terminated": log.rows.terminated,
        }
        if log.probability is not None:
            columns["probability"] = log.probability
        return pandas.DataFrame(columns)

    def __repr__(self) -> str:
        log, seen = self._log, self._log.counts[self._log.counts > 0]
        cut, returns = np.count_nonzero(log.rows.truncated), log.by_episode(log.rows.reward)
        states, actions = self.states, self.actions
        return (
            f"Dataset({len(self):,} rows, {len(log):,} episodes of {log.lengths.min():,} to "
            f"{log.lengths.max():,} steps, {len(log) - cut:,} terminated and {cut:,} cut,\n"
            f"  {len(states):,} states{states.sample()}, "
            f"{len(actions):,} actions{actions.sample()},\n"
            f"  {len(seen):,} of {log.counts.size:,} pairs logged, "
            f"{np.count_nonzero(seen < THIN):,} of them under {THIN} times,\n"
            f"  mean total reward {figures(returns.mean(), 4)}, "
            f"probabilities {'estimated' if log.probability is None else 'logged'})"
        )


def checked_log(data: object, gamma: Any) -> tuple[Episodes, float]:
    """The first arguments of the calls that estimate values from a `Dataset`."""
    if not isinstance(data, Dataset):
        raise TypeError(f"data is {brief(data)}; expected a fastrl.Dataset")
    gamma = check.fraction("gamma", gamma)
    if gamma == 1 and not data._log.rows.terminated.any():
        raise ValueError(
            "gamma is 1, but no episode of data terminates. Give Dataset the column terminated=, "
            "or terminated=True if each episode's last row ends it, or use a gamma below 1"
        )
    if not np.abs(data._log.rows.reward).max() < 1e100:
        raise FloatingPointError("data has rewards whose variance overflows; scale them down")
    return data._log, gamma
