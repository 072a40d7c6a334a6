"""Explore a model whose function is compiled, breadth first and on all cores.

Threads record runs of states side by side, and only read the table of states. New states are then
numbered in the order of their first mention, so any number of threads gives the same model.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..._utils import threads
from ..._utils.terminal import Progress
from ...kernels.compiler.callbacks import OK
from ...kernels.compiler.jit import Array
from ...kernels.functions import calls
from ...kernels.functions.batches import StateBatch, record_states
from ..rows import OutcomeRows
from . import faults
from .code import Caller, Code
from .keys import Keys, as_keys, label_of
from .recording import Recording, Rows
from .space import Space

_ROOM = 2**18  # outcomes in a batch, which a run of states should fill to a half at most
_SAMPLE = 61  # states. A prime rarely falls in step with a shape.
_RUN_SECONDS = 0.05  # Ctrl-C acts only between runs.
SECONDS_PER_THREAD = 1e-4  # Below this, waking a thread costs more than it saves.
NO_POLICY = np.empty(0, np.uint32)


class StateRun(Caller):
    """One thread's batch, and the `states` that it holds."""

    def __init__(self, code: Code) -> None:
        super().__init__(code, calls.make_recorder)
        self._widths = len(self.key), code.action_keys.shape[1]
        self.states, self.status, self._room = range(0), OK, 0

    def make_room(self, room: int) -> None:
        """Make sure that the batch can hold this many outcomes, and as many rows."""
        if room <= self._room:
            return
        self._room = room
        rows, first, successor, places = (np.empty(room + 1, np.uint32) for _ in range(4))
        new_keys, actions = (np.empty((room, width), np.int64) for width in self._widths)
        outcomes = np.empty(room), np.empty(room), successor[:room]
        self.batch = StateBatch(
            self.frame, self.key, rows, first, actions, *outcomes, new_keys, places
        )

    @property
    def offsets(self) -> Array:
        """Where each state's rows begin, and where the last ones end."""
        return self.batch.rows[: len(self.states) + 1]

    @property
    def rows(self) -> Rows:
        batch = self.batch
        first = batch.first[: self.offsets[-1] + 1]
        return Rows(first, batch.probability, batch.reward, batch.successor)


class ModelExplorer:
    """Records a model's states. `pace` is the time in seconds that a state has lately taken.

    With a `policy`, which holds positions among `action_keys`, each state has that action alone.
    """

    def __init__(
        self, code: Code, space: Space, action_keys: Array | None = None, policy: Array = NO_POLICY
    ) -> None:
        self._code, self._space, self._policy = code, space, policy
        self._action_keys = code.action_keys if action_keys is None else action_keys
        self._lists = code.actions is not None and not len(policy)
        starts = None if space.sizes else as_keys("start", list(space.starts))[0]
        self._states = Keys(code.layout.state, starts)
        self._spare, self._room = [StateRun(code)], _ROOM
        self.pace, self._span = 0.0, 1

    def explore(self, bar: Progress, most_outcomes: float = np.inf) -> OutcomeRows:
        recording, states, space = Recording(), self._states, self._space
        actions = Keys(self._code.layout.action, self._action_keys)

        def keep(run: StateRun) -> None:
            recording.extend(run.rows)
            if self._lists:
                recording.counts.extend(np.diff(run.offsets))
                recording.actions.extend(actions.number(run.batch.actions[: run.offsets[-1]]))

        for done in self._visit(range(space.size if space.sizes else 2**32), keep):
            space.require_room(len(states), recording.n_outcomes, states.label)
            if recording.n_outcomes > most_outcomes:
                raise faults.TooLargeError
            bar.update(done)
        order = actions.order() if self._lists else np.arange(len(actions))
        rows = recording.finish(len(states) or space.size, order)
        state_labels = space.labels() if space.sizes else states.labels()
        return rows._replace(labels=(state_labels, actions.labels(order)))

    def record_policy(self) -> OutcomeRows:
        """The policy's rows, as those of a model with one action."""
        recording = Recording()
        list(self._visit(range(self._space.size), lambda run: recording.extend(run.rows)))
        return recording.finish(self._space.size, np.arange(1))

    def count_outcomes(self, states: range) -> int:
        """Check some states of a shape, and count the outcomes that storing them would take."""
        counts: list[int] = []
        list(self._visit(states, lambda run: counts.append(run.rows.first[-1].item())))
        return sum(counts)

    def estimate_size(self) -> float:
        """Estimate `count_outcomes` of all states from a few."""
        size = self._space.size
        sample = range(size // (2 * _SAMPLE), size, size // _SAMPLE | 1)
        return self.count_outcomes(sample) * size / len(sample)

    def _visit(self, states: range, keep: Callable[[StateRun], None]) -> Iterator[int]:
        """Pass the checked and merged rows of `states`, or of as many as are found, to `keep`.

        Now and then, while no other thread is at work, it yields the next state's number. If too
        few states are known to share, a second thread finishes each run during the next.
        """
        waiting: list[StateRun] = []
        while known := len(states) if self._space.sizes else len(self._states) - states.start:
            most = threads.get_num_threads()
            count = max(1, min(most, known, int(known * self.pace / SECONDS_PER_THREAD)))
            finish = partial(self._finish, waiting, keep)
            record = partial(self._record, states, known, count)
            if waiting and count == 1 < most and self._span * self.pace > 2 * SECONDS_PER_THREAD:
                waiting = _side_by_side([record, finish])[0]
            else:
                finish()
                waiting = record()
            for run in waiting:
                self._number_new_states(run)
                states = states[len(run.states) :]
            if (last := waiting[-1]).status != OK:
                self._finish(waiting, keep)
                self._resolve_failure(last)
                waiting = []
            yield states.start
        self._finish(waiting, keep)

    def _record(self, states: range, known: int, count: int) -> list[StateRun]:
        """Record the next states on `count` threads. Return the runs up to the first failure."""
        span = self._span if count == 1 else min(self._span, -(-known // count))
        states = states if count == 1 else states[:known]
        shared = self._states.table, np.array(self._space.sizes, np.int64), self._action_keys
        adds = count == 1 and not self._space.sizes

        def record(run: StateRun, own: range) -> float:
            run.make_room(self._room)
            arguments = own.start, own.stop, own.step, *shared, self._policy, adds
            began = time.perf_counter()
            done, run.status = record_states(run.batch, *arguments)
            run.states = own[:done]
            return time.perf_counter() - began

        runs = [self._spare.pop() if self._spare else StateRun(self._code) for _ in range(count)]
        jobs = [partial(record, run, states[k * span :][:span]) for k, run in enumerate(runs)]
        seconds, first = _side_by_side(jobs)[0], runs[0].rows.first
        if done := len(runs[0].states):
            self.pace, size = seconds / done, max(first[-1].item(), len(first))
            fits = min(_ROOM * done // (2 * size), _RUN_SECONDS / (self.pace + 1e-12))
            self._span = max(1, int(min(8 * self._span, fits)))
        stop = next((k + 1 for k, run in enumerate(runs) if run.status != OK), count)
        self._spare.extend(runs[stop:])
        return runs[:stop]

    def _finish(self, runs: list[StateRun], keep: Callable[[StateRun], None]) -> None:
        merges = [partial(run.rows.merge, self._space.tolerance) for run in runs]
        for run, row in zip(runs, _side_by_side(merges) if runs else (), strict=True):
            if row >= 0:
                raise faults.bad_row(*self._pair(run, row), *run.rows.outcomes_of(row))
            keep(run)
        self._spare.extend(runs)

    def _number_new_states(self, run: StateRun) -> None:
        batch, count = run.batch, run.frame["n_new"].item()
        if count and self._space.sizes:
            row = run.rows.first.searchsorted(batch.new_places[0], "right").item() - 1
            next_state = label_of(batch.new_keys[0], self._states.form)
            raise faults.outside(*self._pair(run, row), next_state, self._space.shape)
        if count:
            self._states.number(batch.new_keys[:count], batch.new_places, batch.successor)

    def _pair(self, run: StateRun, row: int) -> tuple[Any, Any]:
        """The labels of the state and action of one of a run's rows."""
        k, layout = run.offsets.searchsorted(row, "right").item() - 1, self._code.layout
        state, sizes = run.states[k], self._space.sizes
        key = np.array(np.unravel_index(state, sizes)) if sizes else self._states.keys[state]
        action = self._actions_from(run, k)[row - run.offsets[k]]
        return label_of(key, layout.state), label_of(action, layout.action)

    def _actions_from(self, run: StateRun, k: int) -> Array:
        """Keys that begin with the actions of a run's state k, which may be the one that failed."""
        if len(self._policy):
            return self._action_keys[self._policy[run.states.start + k * run.states.step] :]
        return run.batch.actions[run.offsets[k] :] if self._lists else self._action_keys

    def _resolve_failure(self, run: StateRun) -> None:
        """Make room for the state at which a run stopped, or else raise its fault."""
        if run.status == calls.FULL:
            if run.states:  # The next run begins with that state, in an empty batch.
                return
            room, action = len(run.batch.successor), run.frame["action"].item()
            if room - (run.batch.first[action] if action > 0 else 0) < faults.LONGEST:
                self._space.require_room(len(self._states), 2 * room, self._states.label)
                self._room = 2 * room
                return
        run.raise_fault(run.status, self._actions_from(run, len(run.states)))


def _side_by_side(jobs: Sequence[Callable[[], Any]]) -> list[Any]:
    return threads.run(lambda k, _: jobs[k](), range(len(jobs) + 1))
