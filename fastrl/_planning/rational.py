"""Policy iteration at γ = 1 in exact arithmetic, for small models that float64 cannot resolve.

With rare events, a switch that changes a value entirely can gain less per step than that value's
rounding error. Fractions see every such gain.
"""

import sys
from collections import defaultdict
from fractions import Fraction

import numpy as np

from .._mdp.dynamics import Dynamics, outcomes_of
from ..kernels.compiler.jit import Array
from .iteration import OVERFLOW

Row = dict[int, Fraction]  # the probability of each successor
MAX_STATES, MAX_OUTCOMES = 32, 2000  # At both, a solve can take a few seconds.


class PositiveCycleError(Exception):
    """The argument is a state on a cycle with positive gain."""


def is_affordable(dynamics: Dynamics) -> bool:
    return int(dynamics.live.sum()) <= MAX_STATES and dynamics.n_outcomes <= MAX_OUTCOMES


def optimum(dynamics: Dynamics, proper: Array, side: int) -> tuple[Array, Array]:
    """A lower (`side` −1) or upper (+1) bound on the optimal values, and its policy.

    Rounding in the probabilities changes any policy's expected visits to a state by a share of at
    most 2·S·unit (O'Cinneide, 1993). Moving each reward by that share of itself covers this.
    """
    model, live = dynamics.model, np.flatnonzero(dynamics.live).tolist()
    share, error = Fraction(2 * len(live) * dynamics.unit), Fraction(dynamics.reward_error)
    rewards = [r + side * (share * abs(r) + error) for r in map(Fraction, model.reward.tolist())]
    rows, policy, first = _rows(dynamics), proper.tolist(), model.rows.tolist()
    while True:
        values = _evaluate({s: (rewards[policy[s]], rows[policy[s]]) for s in live})
        before = policy.copy()
        for state in live:
            best = values[state]
            for row in range(first[state], first[state + 1]):
                backup = rewards[row] + sum(p * values[s] for s, p in rows[row].items())
                if backup > best:
                    best, policy[state] = backup, row
        if policy == before:
            break
    if max(map(abs, values.values())) > sys.float_info.max:
        raise FloatingPointError(OVERFLOW)
    return np.array([values[s] for s in range(len(first))], float), np.array(policy, np.uint32)


def _rows(dynamics: Dynamics) -> list[Row]:
    model = dynamics.model
    positions, first = outcomes_of(model)
    listed, rows = model.successor, []
    successors = positions % dynamics.n_states if listed is None else listed[positions]
    for outcomes in np.split(np.arange(len(positions)), first[1:-1]):
        chances = [Fraction(p) for p in model.probability[positions[outcomes]].tolist()]
        row: Row = defaultdict(Fraction)
        total = sum(chances)
        for successor, chance in zip(successors[outcomes].tolist(), chances, strict=True):
            row[successor] += chance / total
        rows.append({successor: chance for successor, chance in row.items() if chance})
    return rows


def _evaluate(chain: dict[int, tuple[Fraction, Row]]) -> dict[int, Fraction]:
    """The values of a chain, given each state's reward and row, by eliminating state after state.

    An improved policy that never ends has a cycle with positive gain. Its last state to be
    eliminated then leads only to itself.
    """
    eliminated: dict[int, tuple[Fraction, Row]] = {}
    for state, (reward, given) in chain.items():
        row = defaultdict(Fraction, given)
        for earlier, (earlier_reward, earlier_row) in eliminated.items():
            if weight := row.pop(earlier, 0):
                reward += weight * earlier_reward
                for successor, chance in earlier_row.items():
                    row[successor] += weight * chance
        leaving = 1 - row.pop(state, Fraction(0))
        if not leaving:
            raise PositiveCycleError(state)
        eliminated[state] = reward / leaving, {s: p / leaving for s, p in row.items()}
    values: dict[int, Fraction] = defaultdict(Fraction)
    for state, (reward, successors) in reversed(eliminated.items()):
        values[state] = reward + sum(p * values[s] for s, p in successors.items())
    return values
