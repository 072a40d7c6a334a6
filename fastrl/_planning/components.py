"""Solve a model's strongly connected components in order, from those nearest to the end.

Acyclic parts then cost one pass, and no state's accuracy depends on states that it cannot reach.
A kernel solves the components on which sweeps converge quickly. The others are cut out in blocks,
which are models of their own for a general solver.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._mdp.dynamics import EPS, Dynamics, offsets
from ..kernels.compiler.jit import Array
from ..kernels.dp import components as kernels
from ..kernels.dp.graph import Components
from ..kernels.dp.model import Model
from .iteration import ROUNDING, Answer, Budget, NoFiniteValueError

SolveBlock = Callable[[Dynamics, float], Answer]  # from a model and a tolerance

_BLOCK = 30_000  # A solver's calls cost little beside its work on this many outcomes.
_BLOCKS_PER_WINDOW = 4
_LEAST_SHARE = 1 / 64  # Paths seldom pass through more blocks than 1 over this.
_WELL_CONNECTED = 16  # With more outcomes per state, a solver's parallel sweeps are faster.
_GOALS, _STATES_PER_EXIT = 4, 64  # With fewer exits, as on a grid, sweeps seldom converge in time.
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
    order, done, size = _Order(dynamics, components), 0, _BLOCK
    count, n_live = len(components.first) - 1, len(components.states)
    accuracy = kernels.Accuracy(tol / 4 / n_live, dynamics.unit, dynamics.reward_error)
    swept = count - _is_mostly_slow(dynamics, components)
    while done < count:
        end = order.end_of(done, _BLOCKS_PER_WINDOW * size)
        if done < swept:
            done += order.sweep(done, min(end, swept), gamma, accuracy)
            budget.spend(order.bound)
        while done < end:
            end = order.end_of(done, size)
            if order.solve(done, end, solve_block, tol):
                done = end
            else:
                size = int(order.work[end] - order.work[done]) // 8 + 1
        size = min(2 * size, _BLOCK)
    return order.answer()


def _is_mostly_slow(dynamics: Dynamics, components: Components) -> bool:
    """Whether the last component is nearly the whole model, and better left to a solver."""
    size = len(components.states) - int(components.first[-2])
    exits = dynamics.n_states - size
    if len(components.states) - size > _GOALS:
        return False
    is_dense = dynamics.n_outcomes > max(_BLOCK, _WELL_CONNECTED * size)
    return is_dense or size > _STATES_PER_EXIT * (exits + 1)


class _Order:
    """The states in the order of their components, with what is known of each so far.

    `first` has each component's first place, as `kernels.Window` counts them, and `work` the number
    of outcomes before it. `bound` is the largest error so far.
    """

    def __init__(self, dynamics: Dynamics, components: Components) -> None:
        model, (states, first) = dynamics.model, components
        self._dynamics, self._states, self.first, self.bound = dynamics, states, first + 1, 0.0
        self._place = np.zeros(dynamics.n_states + 1, np.uint32)
        self._place[states] = np.arange(1, len(states) + 1, dtype=np.uint32)
        outcomes = np.diff(offsets(model.stop - model.start)[model.rows])
        self._rows, self.work = (offsets(x[states])[first] for x in (np.diff(model.rows), outcomes))
        self._intervals = np.zeros(len(states) + 1, kernels.INTERVAL)
        self._choices, self._reason = np.zeros(len(states) + 1, np.uint32), ROUNDING

    def end_of(self, begin: int, size: int) -> int:
        """Where the components from `begin` on first reach `size` outcomes."""
        goal = min(int(self.work[begin]) + size, self.work[-1])
        return int(self.work.searchsorted(self.work.dtype.type(goal)))

    def _gather(self, begin: int, end: int) -> Model:
        states = self._states[self.first[begin] - 1 : self.first[end] - 1]
        n_rows, size = self._rows[end] - self._rows[begin], self.work[end] - self.work[begin] + 1
        first, rows = np.zeros(n_rows + 1, self.work.dtype), np.zeros(len(states) + 1, np.uint32)
        outcomes = np.empty(size), np.empty(size, np.uint32)
        copy = Model(rows, first[:-1], first[1:], np.empty(n_rows), *outcomes)
        kernels.gather(self._dynamics.model, states, self._place, copy)
        return copy

    def sweep(self, begin: int, end: int, gamma: float, accuracy: kernels.Accuracy) -> int:
        """Solve components by sweeps, up to the first that needs a solver. Return how many."""
        first = self.first[begin : end + 1]
        window = kernels.Window(self._gather(begin, end), int(first[0]), first)
        n = int(np.diff(first).max())
        size = min(n * self._dynamics.longest_row + 1, len(window.model.probability))
        entries = np.empty(n, np.uint64), np.empty(size, np.uint32), np.empty(size)
        chain = kernels.ComponentChain(*entries, np.empty(n), np.empty(n))
        cursor = np.array([(0, 0, _CREDIT, 0.0)], kernels.CURSOR)
        task = window, gamma, accuracy, self._intervals, self._choices, chain, cursor
        while kernels.sweep_components(*task) and cursor["component"][0] < end - begin:
            pass
        solved = int(cursor["component"][0])
        self.bound = max(self.bound, self._largest_error(slice(first[0], first[solved])))
        return solved

    def solve(self, begin: int, end: int, solver: SolveBlock, tol: float) -> bool:
        """Solve some components together. Return False if they must be solved apart instead."""
        places = slice(self.first[begin], self.first[end])
        states = self._states[places.start - 1 : places.stop - 1]
        if is_whole := len(states) == len(self._states):
            block, inherited, numbers = self._dynamics, 0.0, states
        else:
            (block, inherited), numbers = self._block(begin, end), np.arange(len(states))
            tol *= max(len(states) / len(self._states), _LEAST_SHARE) / 2
        try:
            answer = solver(block, tol)
        except NoFiniteValueError as error:
            state = error.state if is_whole else int(states[error.state])
            raise NoFiniteValueError(state, error.reason) from None
        if end > begin + 1 and blurs_small_values(answer, block, tol):
            return False
        members = self._intervals[places]
        members["value"], members["remainder"] = answer.values[numbers], 0.0
        members["radius"] = radius = (answer.bound + inherited) * (1 + 2 * EPS)
        self._choices[places] = answer.policy[numbers] - block.model.rows[numbers]
        if answer.bound > max(tol, self.bound / 2):
            self._reason = answer.reason
        self.bound = max(self.bound, radius)
        return True

    def _block(self, begin: int, end: int) -> tuple[Dynamics, float]:
        """Some components as a model of their own, and the error that their values inherit.

        Each solved state that they lead to becomes a state with one row, which pays its value and
        terminates. The block's values average those, so they inherit at most the largest error.
        """
        model, offset = self._gather(begin, end), self.first[begin]
        n, size = len(model.rows) - 1, model.stop[-1]
        assert model.successor is not None
        successor = model.successor[:size]
        leaves = successor < offset
        reached, numbers = np.unique(successor[leaves], return_inverse=True)
        exits, ends = reached[reached > 0], reached[:1].tolist() == [0]
        successor -= offset
        successor[leaves] = n + (numbers - ends) % len(reached)  # Termination comes last.
        ones = np.ones(len(exits), np.uint32)
        first = offsets(np.append(model.stop - model.start, ones))
        part = Model(
            offsets(np.append(np.diff(model.rows), ones)),
            first[:-1],
            first[1:],
            np.append(model.reward, self._intervals["value"][exits]),
            np.append(model.probability[:size], ones),
            np.append(successor, ones * np.uint32(n + len(exits))),
        )
        block = replace(self._dynamics, model=part, n_outcomes=int(first[-1]))
        return replace(block, terminates=len(reached) > 0), self._largest_error(exits)

    def answer(self) -> Answer:
        values = self._intervals["value"][self._place]
        policy = self._dynamics.model.rows[:-1] + self._choices[self._place[:-1]]
        return Answer(values, values, policy, self.bound, self._reason)

    def _largest_error(self, places: Array | slice) -> float:
        some = self._intervals[places]
        return float((some["radius"] + abs(some["remainder"])).max(initial=0) * (1 + 2 * EPS))
