"""Explore a model whose function is plain Python, breadth first."""

import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from ..._utils.terminal import Progress
from ...kernels.functions import plain as kernel
from ..labels import as_labels, plain
from ..rows import OutcomeRows
from . import faults
from .recording import Recording, Rows
from .space import Space, hashable

_FILL = 2**14  # the most rows, and about the most outcomes, between two checks
_CHECK_SECONDS = 0.05


def explore(outcomes: Callable[..., Any], actions: Any, space: Space, bar: Progress) -> OutcomeRows:
    """`actions` is a function, or a checked list."""
    found = [] if space.sizes else list(space.starts)
    states, position = (_states_of(space), space.position) if space.sizes else (found, None)
    room, recording, listed = _FILL + faults.LONGEST, Recording(), dict[Any, int]()
    first, successor = np.empty(_FILL + 1, np.uint32), np.empty(room, np.uint32)
    arrays = Rows(first, np.empty(room), np.empty(room), successor)
    allowed = partial(_in_order, actions) if callable(actions) else actions
    recorder = kernel.Recorder(
        outcomes, allowed, states, position, plain, arrays, _FILL, faults.LONGEST
    )
    code, span, label_bytes = kernel.OK, 64, 0
    while code == kernel.OK:
        began, known = time.perf_counter(), len(found)
        try:
            code = recorder.record(span)
        except Exception as error:
            faults.noted(error, *_last_call(recorder))
            raise
        span = max(1, int(min(16, _CHECK_SECONDS / (time.perf_counter() - began + 1e-9)) * span))
        span, rows = min(span, _FILL), arrays._replace(first=first[: len(recorder.row_states) + 1])
        _check(recorder, rows, code, space)
        recording.extend(rows)
        if callable(actions):
            recording.counts.extend(recorder.counts)
            recording.actions.extend(_number_actions(recorder, listed))
        if len(found) > known:
            label_bytes += (len(found) - known) * _own_bytes(found[-1], found[known - 1])
        space.require_room(len(found), recording.n_outcomes, found.__getitem__, label_bytes)
        bar.update(recording.counts.size or recording.n_rows // len(actions))

    labels = list(map(plain, listed)) or actions
    order = _order(labels) if listed else range(len(labels))
    both = as_labels(found) if found else space.labels(), as_labels(labels[k] for k in order)
    return recording.finish(len(found) or space.size, np.array(order))._replace(labels=both)


def _states_of(space: Space) -> Iterable[Any]:
    ranges = [range(size) for size in space.sizes]
    if space.named:
        return map(space.named._make, product(*ranges))
    return ranges[0] if isinstance(space.shape, int) else product(*ranges)


def _own_bytes(state: Any, earlier: Any) -> int:
    """The memory of a state and its parts, without those that it shares with an earlier one."""
    seen: set[int] = set()

    def unseen_bytes(label: Any) -> int:
        size, waiting = 0, [label]
        while waiting:
            if id(part := waiting.pop()) in seen:
                continue
            seen.add(id(part))
            size += sys.getsizeof(part)
            if isinstance(part, tuple | frozenset):
                waiting.extend(part)
            elif is_dataclass(part):
                waiting.extend(getattr(part, field.name, None) for field in fields(part))
        return size

    unseen_bytes(earlier)
    return unseen_bytes(state)


def _in_order(actions: Callable[[Any], Any], state: Any) -> Any:
    """A set of text has another order in each process, which would change the model's numbers."""
    allowed = actions(state)
    return sorted(allowed, key=repr) if isinstance(allowed, set | frozenset) else allowed


def _last_call(recorder: kernel.Recorder) -> tuple[Any, Any]:
    return recorder.state, faults.LISTING if recorder.is_listing else recorder.action


def _check(recorder: kernel.Recorder, rows: Rows, code: int, space: Space) -> None:
    """Check and merge the rows that are complete, and then raise the fault that `code` names."""
    if (row := rows.merge(space.tolerance)) >= 0:
        pair = recorder.row_states[row], recorder.row_actions[row]
        raise faults.bad_row(*pair, *rows.outcomes_of(row))
    match code:
        case kernel.NO_ACTION:
            raise faults.no_action(recorder.state)
        case kernel.ENDLESS:
            raise faults.endless(*_last_call(recorder))
        case kernel.MALFORMED:
            raise faults.malformed(*_last_call(recorder), recorder.outcome)
        case kernel.OUTSIDE:
            raise faults.outside(*_last_call(recorder), tuple(recorder.outcome)[1], space.shape)


def _number_actions(recorder: kernel.Recorder, numbers: dict[Any, int]) -> list[int]:
    """The number of each row's action. New actions are added to `numbers`."""
    try:
        return list(map(numbers.__getitem__, recorder.row_actions))
    except (KeyError, TypeError):
        pass
    found = []
    for state, action in zip(recorder.row_states, recorder.row_actions, strict=True):
        try:
            found.append(numbers.setdefault(action, len(numbers)))
        except TypeError:
            hashable(f"an action of {faults.call(state, faults.LISTING)}", action)
            raise
    return found


def _order(actions: list[Any]) -> list[int] | range:
    """Integers, and tuples of them, are sorted. Other actions keep the order in which they came."""
    as_tuples = [action if isinstance(action, tuple) else (action,) for action in actions]
    if all(isinstance(part, int) for action in as_tuples for part in action):
        return sorted(range(len(actions)), key=as_tuples.__getitem__)
    return range(len(actions))
