"""Solve a model's strongly connected components in order, from those nearest to the end.

Acyclic parts then cost one pass, and no state's accuracy depends on states that it cannot reach.
A kernel solves the components on which sweeps converge quickly. The others are cut out in blocks,
which are models of their own for a general solver.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._mdp.dynamics import EPS, Dynamics, offsets, ranges
from ..kernels.compiler.jit import Array
from ..kernels.dp import components as kernels
from ..kernels.dp.graph import Components
from ..kernels.dp.model import Model
from .iteration import ROUNDING, Answer, Budget, NoFiniteValueError

SolveBlock = Callable[[Dynamics, float], Answer]  # from a model and a tolerance

_BLOCK = 30_000  # A solver's calls cost little beside its work on this many outcomes.
_CREDIT = 300_000  # A solver's calls alone cost as much as sweeping this many outcomes.


def blurs_small_values(answer: Answer, dynamics: Dynamics, tol: float) -> bool:
    """Whether the bound misses `tol`, by more than some state's own value would explain."""
    if answer.bound <= tol:
        return False
    return answer.bound > 1e-9 * abs(answer.values[:-1][dynamics.live]).min()


def solve(
    dynamics: Dynamics,
    components: Components,
    gamma: float,
    tol: float,
    solve_block: SolveBlock,
    budget: Budget,
) -> Answer:
    """The optimum. Errors add up along a path, so each part gets a share of `tol`."""
    n_states, (states, first) = dynamics.n_states, components
    intervals, policy = np.zeros(n_states + 1, kernels.INTERVAL), dynamics.model.rows[:-1].copy()
    cursor = np.zeros(1, kernels.CURSOR)
    accuracy = kernels.Accuracy(tol / 4 / n_states, dynamics.unit, dynamics.reward_error)
    chain = _scratch(dynamics, components)
    task = dynamics.model, components, gamma, accuracy, intervals, policy, chain, cursor
    most = size = max(1, _BLOCK * n_states // dynamics.n_outcomes)
    reason, worst = ROUNDING, tol / 4
    cursor["credit"] = _CREDIT
    while cursor["component"][0] < len(first) - 1:
        if kernels.sweep_components(*task):
            budget.spend(_bound(intervals))
            continue
        begin = cursor["component"][0]
        while True:
            end = min(first.searchsorted(first[begin] + size), len(first) - 1)
            block = _Block(dynamics, states[first[begin] : first[end]], len(states), intervals)
            share = tol * (first[end] - first[begin]) / len(states)
            share = share if block.dynamics is dynamics else max(share, tol / 128) / 2
            answer = block.solve(solve_block, share)
            if end == begin + 1 or not blurs_small_values(answer, block.dynamics, share):
                break
            size = (first[end] - first[begin]) // 8 + 1
        block.store(answer, policy)
        if answer.bound > worst:
            reason, worst = answer.reason, answer.bound
        cursor[0], size = (end, 0, _CREDIT, 0.0), min(2 * size, most)
    values = intervals["value"].copy()
    return Answer(values, values, policy, _bound(intervals), reason)


def _scratch(dynamics: Dynamics, components: Components) -> kernels.Chain:
    place = np.zeros(dynamics.n_states + 1, np.uint32)
    place[components.states] = np.arange(1, len(components.states) + 1, dtype=np.uint32)
    largest = int(np.diff(components.first).max())
    size = min(largest * dynamics.longest_row, dynamics.n_outcomes) + 1
    entries = np.empty(largest, np.uint64), np.empty(size, np.uint32), np.empty(size)
    return kernels.Chain(place, *entries, np.empty(largest), np.empty(largest))


def _radius(intervals: Array) -> Array:
    """The radius around `value` alone."""
    return intervals["radius"] + abs(intervals["remainder"])


def _bound(intervals: Array) -> float:
    return float(_radius(intervals).max() * (1 + 2 * EPS))


class _Block:
    """Some states as a model of their own, `dynamics`, when all that they lead to are solved.

    Each solved state that they lead to becomes a state with one row, which pays its value and
    terminates. The block's values are averages of those, so they inherit at most the largest error.
    """

    def __init__(self, whole: Dynamics, states: Array, n_live: int, intervals: Array) -> None:
        self._intervals, self._inherited = intervals, 0.0
        model, n = whole.model, len(states)
        if n == n_live:
            self.dynamics, self._states, self._rows = whole, np.arange(whole.n_states), None
            return
        self._states = states = np.sort(states)
        rows, first = ranges(model.rows[states], model.rows[states + 1])
        self._rows, (positions, start) = rows, ranges(model.start[rows], model.stop[rows])
        listed = model.successor
        successor = positions % whole.n_states if listed is None else listed[positions]
        probability = model.probability[positions]
        successor[probability == 0] = whole.n_states  # Such an outcome may name a later state.

        number = np.empty(whole.n_states + 1, np.uint32)
        number[successor] = n
        number[states] = np.arange(n)
        reached = np.unique(successor[number[successor] == n])
        self._inherited = _radius(intervals[reached]).max(initial=0)
        exits = reached[intervals["value"][reached] != 0]
        number[reached] = n + len(exits)
        number[exits] = n + np.arange(len(exits))

        ones = np.ones(len(exits), np.uint32)
        start = offsets(np.append(np.diff(start), ones))
        part = Model(
            offsets(np.append(np.diff(first), ones)),
            start[:-1],
            start[1:],
            np.append(model.reward[rows], intervals["value"][exits]),
            np.append(probability, ones),
            np.append(number[successor], ones * np.uint32(n + len(exits))),
        )
        ends = len(reached) > 0
        self.dynamics = replace(whole, model=part, n_outcomes=int(start[-1]), terminates=ends)

    def solve(self, solver: SolveBlock, tol: float) -> Answer:
        try:
            return solver(self.dynamics, tol)
        except NoFiniteValueError as error:
            raise NoFiniteValueError(int(self._states[error.state]), error.reason) from None

    def store(self, answer: Answer, policy: Array) -> None:
        states, n = self._states, len(self._states)
        self._intervals["value"][states] = answer.values[:n]
        self._intervals["remainder"][states] = 0.0
        self._intervals["radius"][states] = (answer.bound + self._inherited) * (1 + 2 * EPS)
        policy[states] = answer.policy if self._rows is None else self._rows[answer.policy[:n]]
