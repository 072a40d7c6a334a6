"""The Markov chain that a policy induces, and where it spends its time in the long run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from .._mdp.dynamics import offsets, outcomes_of
from .._mdp.mdp import MDP
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.dp.model import Model
from . import graph, occupancy
from .occupancy import Occupancy, part_of
from .operators import PolicyLike, checked_mdp

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_TOL = 1e-7  # The two stages, and normalising their results, can add up to ten times this.
_STEPS = 8  # of the chain, to guess a frequent state
_SLIGHT_DISCOUNT = 1 - 1e-8


def transition_matrix(mdp: MDP, policy: PolicyLike) -> csr_array:
    """Return the transition matrix of the Markov chain that a policy induces.

    Parameters
    ----------
    mdp : MDP
        The model.
    policy : array_like, dict, callable or Solution
        As for `evaluate_policy`.

    Returns
    -------
    scipy.sparse.csr_array
        Of shape (S, S), in the order of `mdp.states`. A terminal state leads to itself. An outcome
        that is `terminated` has no next state, so its row sums to less than 1.

    Raises
    ------
    ValueError
        If the model is not stored, and the policy is stochastic or has too many outcomes.

    Examples
    --------
    >>> mdp = fastrl.MDP([np.eye(2)] * 2, [[1, 0], [0, 2]])  # action a leads to state a
    >>> fastrl.transition_matrix(mdp, [[0.75, 0.25], [1, 0]]).toarray().tolist()
    [[0.75, 0.25], [1.0, 0.0]]
    """
    matrix = _chain(checked_mdp(mdp), policy, restart=False)[:-1, :-1]
    matrix.sum_duplicates()
    return matrix


@np.errstate(under="ignore")  # A share may round to 0, whatever the caller has told NumPy.
def stationary_distribution(mdp: MDP, policy: PolicyLike, *, restart: bool = False) -> Array:
    """Find the share of time that a policy spends in each state in the long run.

    It is the limit of the mean of start·Pᵗ over t, which also exists for a periodic chain. If the
    chain has several closed classes, each gets the probability of reaching it from `mdp.start`.

    Parameters
    ----------
    mdp : MDP
        The model. Its time limit is ignored.
    policy : array_like, dict, callable or Solution
        As for `evaluate_policy`.
    restart : bool, default False
        Whether a new episode begins when one ends, which gives each state's share of the steps
        that an agent takes. By default, a terminal state keeps the probability of ending there.

    Returns
    -------
    ndarray
        The (S,) shares, in the order of `mdp.states`. Their errors sum to at most 1e-6. Without
        `restart`, the shares sum to 1 minus the probability of an outcome that is `terminated`.

    Raises
    ------
    ValueError
        As for `transition_matrix`, or if every episode ends without a next state and `restart`
        is False.
    FloatingPointError
        If parts of the chain are so rarely left that float64 cannot weigh them.

    Examples
    --------
    >>> mdp = fastrl.MDP([np.eye(2)] * 2, [[1, 0], [0, 2]])  # action a leads to state a
    >>> fastrl.stationary_distribution(mdp, [[0.75, 0.25], [1, 0]]).round(3)
    array([0.8, 0.2])
    """
    restart = check.switch("restart", restart)
    P, start = _chain(checked_mdp(mdp), policy, restart), np.append(mdp.start, 0.0)
    first = P.indptr.astype(np.uint32 if P.nnz < 2**32 else np.uint64)
    rows, successor = np.arange(len(first), dtype=np.uint32), P.indices.astype(np.uint32)
    chain = Model(rows, first[:-1], first[1:], np.zeros(len(start)), P.data, successor)
    reached = graph.reachable(chain, start > 0)
    classes = np.where(reached, graph.closed_classes(chain), -1)
    closed = np.flatnonzero(classes >= 0)
    if not restart and closed[0] == mdp.n_states:
        raise ValueError(
            "every episode ends with an outcome that is terminated, so no state is occupied in "
            "the long run; pass restart=True for each state's share of the steps"
        )
    group = (np.cumsum(np.bincount(classes[closed]) > 0) - 1).take(classes[closed])
    time = _within_classes(P, chain, closed, group)
    if restart:
        time[np.append(mdp.terminal, True)[closed]] = 0.0
    weight: Array = np.ones(1)
    if group.any():
        arrivals = _arrivals(P, chain, np.flatnonzero(reached & (classes < 0)), start)
        weight = np.bincount(group, arrivals[closed])
    shares = np.zeros(len(start))
    shares[closed] = time * (weight / weight.sum() / np.bincount(group, time)).take(group)
    return shares[:-1]


def _chain(mdp: MDP, policy: PolicyLike, restart: bool) -> csr_array:
    """A stochastic (S + 1, S + 1) matrix without zeros, whose last state is termination.

    That and the terminal states stay where they are. With `restart`, the terminal states lead to
    termination, and it leads to the start states.
    """
    from scipy.sparse import csr_array

    dynamics, n = mdp._following(mdp._read_policy(policy)), mdp.n_states
    if not dynamics.has_rows:
        raise ValueError(
            "the policy's transitions are not stored, and cannot be formed here. Pass store=True "
            "to from_function, or use a policy with one action per state and a coarser model"
        )
    model = dynamics.stored().model
    positions, first = outcomes_of(model)
    successor = positions % n if model.successor is None else model.successor.take(positions)
    terminal, later = np.flatnonzero(mdp.terminal), np.flatnonzero(mdp.start) if restart else [n]
    lengths = np.append(np.ones(n, np.int64), len(later))
    lengths[:-1][~mdp.terminal] = np.diff(first)
    next_rows = np.append(terminal - np.arange(len(terminal)), np.full(len(later), -1))
    places = first[next_rows].astype(np.int64)
    columns = np.append(np.full_like(terminal, n) if restart else terminal, later)
    chances = np.append(np.ones(len(terminal)), mdp.start[later] if restart else 1.0)
    probability = np.insert(model.probability.take(positions), places, chances)
    index = np.int32 if len(probability) < 2**31 else np.int64
    successor = np.insert(successor, places, columns).astype(index)
    matrix = csr_array((probability, successor, offsets(lengths).astype(index)), (n + 1, n + 1))
    matrix.eliminate_zeros()
    return matrix


def _within_classes(P: csr_array, chain: Model, closed: Array, group: Array) -> Array:
    """The time in each of the `closed` states between two visits to one state of its `group`.

    Those times are proportional to the stationary distribution. The rarer that one state is, the
    harder they are to find, so a failure is followed by a search for a more frequent one.
    """

    def cycles(frequency: Array) -> tuple[Model, Array]:
        most, chosen = np.zeros(group.max() + 1), np.empty(group.max() + 1, np.int64)
        np.maximum.at(most, group, frequency)
        best = np.flatnonzero(frequency == most.take(group))
        chosen[group[best]], source = best, np.zeros(len(closed))
        source[chosen] = 1.0
        return part_of(chain, closed, closed[chosen]), source

    def attempts() -> Iterator[Occupancy | None]:
        guess, backward = np.zeros(P.shape[0]), P.T
        guess[closed] = 1.0
        for _ in range(_STEPS):
            guess += backward @ guess
        yield occupancy.quickly(*(walks := cycles(guess[closed])))
        everywhere = np.ones(len(closed))
        if rough := occupancy.quickly(part_of(chain, closed), everywhere, _SLIGHT_DISCOUNT):
            yield occupancy.quickly(*(walks := cycles(rough.time)))
        yield occupancy.by_elimination(*walks)

    def error(found: Occupancy) -> float:
        return float((np.bincount(group, found.error) / np.bincount(group, found.time)).max())

    return _first_accurate(attempts(), error)


def _arrivals(P: csr_array, chain: Model, transient: Array, start: Array) -> Array:
    """For each state of a closed class, the probability that the class is entered there."""
    time = np.zeros(len(start))
    if len(transient):
        walks = part_of(chain, transient), start[transient]
        attempts = (method(*walks) for method in (occupancy.quickly, occupancy.by_elimination))
        time[transient] = _first_accurate(attempts, lambda found: found.misplaced.sum())
    return start + P.T @ time


def _first_accurate(
    attempts: Iterator[Occupancy | None], error: Callable[[Occupancy], float]
) -> Array:
    for found in attempts:
        if found and error(found) <= _TOL:
            return found.time
    raise FloatingPointError(
        "the policy leaves some states so rarely that float64 cannot find its long run. For the "
        "distribution after some steps, multiply mdp.start by transition_matrix(mdp, policy)"
    )
