"""Run a kernel that calls a model's functions over all its states, on all cores."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from ..._utils import threads
from ...kernels.compiler.callbacks import OK
from ...kernels.compiler.jit import Array
from ...kernels.functions import calls, sweeps
from . import faults
from .code import Caller, Code
from .compiled import SECONDS_PER_THREAD
from .keys import Keys
from .space import Space

Result = TypeVar("Result")

_CHUNK_SECONDS = 0.01  # Ctrl-C acts only between chunks.
_CHUNKS_PER_THREAD = 4  # States differ in their cost.
_LISTED_AT_ONCE = 2**15


class Worker(Caller):
    """One thread's work space, for states that have up to `most_actions` actions."""

    def __init__(self, code: Code, space: Space, actions: Keys, most_actions: int) -> None:
        super().__init__(code, calls.make_adder)
        keys = np.zeros((most_actions, actions.keys.shape[1]), np.int64)
        numbers, backups = np.zeros(most_actions, np.uint32), np.zeros(most_actions)
        shape = np.array(space.sizes, np.int64)
        self.work = sweeps.Work(self.frame, shape, actions.table, self.key, keys, numbers, backups)

    def run(self, kernel: Callable[..., tuple[int, Result]], *args: Any) -> Result:
        code, result = kernel(self.work, *args)
        if code != OK:
            keys, every = self.work.keys, self.work.actions.keys
            offset = self.frame["actions"].item() - every.ctypes.data
            from_table = 0 <= offset < every.nbytes
            self.raise_fault(code, every[offset // every.strides[0] :] if from_table else keys)
        return result


def share(
    job: Callable[[Any, int, int], Result],
    new_worker: Callable[[], Any],
    n_states: int,
    seconds: float,
) -> list[Result]:
    """Run job(worker, begin, end) on chunks of the states, which together take about `seconds`.

    A thread takes the next chunk when it is free. After an exception or a Ctrl-C, none does.
    """
    count = max(1, min(threads.get_num_threads(), int(seconds / SECONDS_PER_THREAD)))
    even = min(_CHUNKS_PER_THREAD * count, seconds / SECONDS_PER_THREAD) if count > 1 else 1
    size = -(-n_states // int(max(even, seconds / _CHUNK_SECONDS)))
    chunks, results, errors = iter(range(0, n_states, size)), [], dict[int, BaseException]()

    def take_chunks(*_: int) -> None:
        worker, begin = new_worker(), -1
        try:
            while not errors and (begin := next(chunks, n_states)) < n_states:
                results.append(job(worker, begin, min(begin + size, n_states)))
        except BaseException as error:
            errors[begin if isinstance(error, Exception) else -1] = error

    threads.run(take_chunks, range(count + 1))
    if errors:
        raise errors[min(errors)]
    return results


def listed_actions(code: Code, space: Space, actions: Keys) -> Iterator[tuple[int, Array, Array]]:
    """Yield a first state, how many actions it and each next state allow, and all their numbers.

    Actions that `actions` does not have are added to it.
    """
    worker, begin, span = Worker(code, space, actions, 0), 0, 1
    keys = np.empty((2 * _LISTED_AT_ONCE, actions.keys.shape[1]), np.int64)
    while begin < space.size:
        counts = np.empty(min(span, space.size - begin), np.int64)
        status, done = sweeps.list_actions(worker.work, begin, begin + len(counts), keys, counts)
        if status == calls.FULL and not done and len(keys) < faults.LONGEST:
            keys = np.empty((faults.LONGEST, keys.shape[1]), np.int64)
            continue
        if status != OK and not (done and status == calls.FULL):
            worker.raise_fault(status, keys)
        used = int(counts[:done].sum())
        yield begin, counts[:done], actions.number(keys[:used])
        begin, span = begin + done, max(1, min(4 * span, _LISTED_AT_ONCE * done // used))
