"""Eligibility traces with no decay loop (after Wiering and Schmidhuber, 1998).

An entry is a table's value or a weight. Its true trace is traces·decay, and its true value is
q + traces·error_sum, so a step changes only those two fields of the control and the entries that
it visits. Now and then a fold applies both to all entries that have a trace, and resets them.

A trace includes the step size of each visit, which keeps the backward view equal to the forward
one under any schedule.

Envs that take turns share the values. A few envs keep their traces apart, and a value is then the
sum of all their terms. For many envs that sum would be long, so they swap their traces in and out
of one array, at a cost that follows the number of traces.
"""

import math
from types import NoneType
from typing import NamedTuple

from ...compiler.intrinsics import copy_back, select, unlikely
from ...compiler.jit import ZERO, Array, Record, by_class, double, inline, kernel, outline, unsigned
from ..backup import Backup
from ..control import NO_STATE
from ..values.linear import LARGEST_ERROR, LinearValues, features_of, product
from ..values.store import Store
from ..values.table import Table
from ..values.views import LazyValues, SummedValues, Values, entry

DECAY_RANGE = 1e4  # either way between folds; values lose that many times float64's rounding
LARGEST_SUM = 1e290  # keeps traces·error_sum from overflowing
_NEGLIGIBLE = 1e-12  # a smaller trace is dropped, so none outlives three folds, whatever λ
_NEARLY_ZERO = 1e-200  # replaces a trace that cancels, since 0 means that an entry is not listed


class Apart(NamedTuple):
    traces: Array  # (n_envs, ...): each env's, in place of `traces` and `swapped`
    error_sums: Array  # (n_envs,): a copy of each env's current one


class Traces(NamedTuple):
    traces: Array  # float64, shaped as the values: the traces of the control's env
    traced: Array  # (n_envs, room) uint32: the flat positions of the entries whose trace is not 0
    swapped: Array  # (n_envs, room) float64: the other envs' traces at those positions
    sums: Array  # (n_envs,) TRACE_SUMS; those of the control's env are in the control
    lam: float
    replacing: bool
    dutch: bool
    apart: Apart | None = None


# (credit.apart, credit, control) -> the traces of the control's env. They come in a tuple, because
# a helper cannot return a bare array.
_own_traces = by_class(
    {
        NoneType: lambda apart, credit, control: (credit.traces,),
        Apart: lambda apart, credit, control: (apart.traces[control.env_index],),
    }
)

_lazy_values = by_class(
    {
        NoneType: lambda apart, traces, q, sums: LazyValues(q, traces, sums.error_sum, q.shape),
        Apart: lambda apart, traces, q, sums: SummedValues(
            q, apart.traces, apart.error_sums, q.shape
        ),
    }
)


@inline
def lazy_values(credit: Traces, q: Array, control: Record) -> Values:
    return _lazy_values(credit.apart, credit.traces, q, control.traces)


@inline
def _set_error_sum(apart: Apart | None, control: Record, error_sum: float) -> None:
    control.traces.error_sum, control.cached_state = error_sum, NO_STATE
    if apart is not None:
        apart.error_sums[control.env_index] = error_sum


@inline
def marked(trace: float, visit: float, overlap: float, replacing: bool, dutch: bool) -> float:
    """A trace after a visit: Sutton and Barto, eq. 12.5, 12.11 and 12.12.

    `overlap` is α·(traces · features)·feature, which in a table is α·trace.
    """
    return (0.0 if replacing else trace - overlap if dutch else trace) + visit


@outline
def _fold_entries(
    traces: Array, traced: Array, q: Array, count: int, errors: float, decay: float, least: float
) -> int:
    flat, values, n_kept = traces.flat, q.flat, ZERO
    for k in range(ZERO, count):
        position = unsigned(traced[k])
        trace = flat[position]
        values[position] += trace * errors
        kept = math.fabs(trace * decay) > least
        flat[position], traced[n_kept] = select(kept, trace * decay, 0.0), position
        n_kept += unsigned(kept)
    return n_kept


@inline
def _fold(credit: Traces, q: Array, control: Record, decay: float, alpha: float) -> None:
    sums, traced = control.traces, credit.traced[control.env_index]
    pending = sums.count, sums.error_sum, decay, _NEGLIGIBLE * alpha
    traces = _own_traces(credit.apart, credit, control)[0]
    sums.count = _fold_entries(traces, traced, q, *pending)
    sums.decay = 1.0
    _set_error_sum(credit.apart, control, 0.0)


@inline
def _add_error(sums: Record, dutch: bool, step: Backup, value: float) -> tuple[float, float]:
    """The next `error_sum`, and how far the value that the error starts from is above `value`.

    True online learning (van Seijen and Sutton, 2014) measures the error from the value before the
    last step's update.
    """
    before = sums.old_value if dutch and not math.isnan(sums.old_value) else value
    return sums.error_sum + (step.value - before) * sums.decay, before - value


@inline
def _set_entry(
    credit: Traces, q: Array, control: Record, row: int, column: int, value: float, trace: float
) -> None:
    """Give an entry this trace, which is not 0, and this value before other envs' terms."""
    traces = _own_traces(credit.apart, credit, control)[0]
    sums, listed = control.traces, traces[row, column] != 0
    traces[row, column], q[row, column] = trace, value - trace * sums.error_sum
    credit.traced[control.env_index, sums.count] = row * unsigned(q.shape[1]) + column
    sums.count += unsigned(not listed)


@inline
def _decay(
    credit: Traces, q: Array, control: Record, step: Backup, error_sum: float, n_marks: int
) -> None:
    sums, target = control.traces, step.target
    _set_error_sum(credit.apart, control, error_sum)
    sums.old_value = target.bootstrap
    sums.decay *= target.factor * credit.lam
    full = sums.count + unsigned(n_marks) > unsigned(credit.traced.shape[1])
    if unlikely(not 1 / DECAY_RANGE < sums.decay < DECAY_RANGE or full):
        _fold(credit, q, control, 0.0 if full else sums.decay, step.alpha)


def _trace_table(table: Table, credit: Traces, control: Record, step: Backup) -> None:
    q, sums, alpha = table.q, control.traces, step.alpha
    old = _own_traces(credit.apart, credit, control)[0][step.state, step.column]
    value = q[step.state, step.column] + old * sums.error_sum
    true_value = entry(lazy_values(credit, q, control), step.state, step.column)
    error_sum, gap = _add_error(sums, credit.dutch, step, true_value)
    if unlikely(not math.fabs(error_sum) < LARGEST_SUM):
        control.diverged = True
        return
    new = marked(old, alpha / sums.decay, alpha * old, credit.replacing, credit.dutch)
    if not unlikely(new == 0):
        value = value + alpha * gap if credit.dutch else value
        _set_entry(credit, q, control, step.state, step.column, value, new)
    _decay(credit, q, control, step, error_sum, 1)


def _trace_weights(linear: LinearValues, credit: Traces, control: Record, step: Backup) -> None:
    w, column, line = linear.q, step.column, features_of(linear, control, step.state)
    sums, value = control.traces, product(linear, lazy_values(credit, w, control), line, column)
    error_sum, gap = _add_error(sums, credit.dutch, step, value)
    if unlikely(not math.fabs(error_sum) < LARGEST_ERROR):
        control.diverged = True
        return
    alpha, traces = step.alpha * linear.alpha_scale, _own_traces(credit.apart, credit, control)[0]
    overlap = alpha * product(linear, traces, line, column) if credit.dutch else 0.0
    visit, gap = alpha / sums.decay, alpha * gap
    for k in range(ZERO, unsigned(linear.lengths[line]) if alpha else ZERO):
        row, x = unsigned(linear.indices[line, k]), linear.values[line, k]
        if not unlikely(x == 0):
            old = traces[row, column]
            new = marked(old, visit * x, overlap * x, credit.replacing, credit.dutch)
            new = _NEARLY_ZERO if unlikely(new == 0) else new
            value = w[row, column] + old * sums.error_sum + gap * x
            _set_entry(credit, w, control, row, column, value, new)
    _decay(credit, w, control, step, error_sum, linear.indices.shape[1])


_trace = by_class({Table: _trace_table, LinearValues: _trace_weights})


def trace(credit: Traces, store: Store, control: Record, step: Backup) -> None:
    """Mark the step's entries, spread its TD error over all traces, and decay them."""
    _trace(store, credit, control, step)


def clear(credit: Traces, store: Store, control: Record) -> None:
    _fold(credit, store.q, control, 0.0, 0.0)
    control.traces.old_value = math.nan


@inline
def _swap_out(apart: Apart | None, credit: Traces, q: Array, control: Record, alpha: float) -> None:
    if apart is None:
        flat, sums, env = credit.traces.flat, control.traces, control.env_index
        _fold(credit, q, control, sums.decay, alpha)
        for k in range(ZERO, sums.count):
            position = unsigned(credit.traced[env, k])
            credit.swapped[env, k], flat[position] = flat[position], 0.0


@inline
def _swap_in(apart: Apart | None, credit: Traces, control: Record) -> None:
    if apart is None:
        flat, env = credit.traces.flat, control.env_index
        for k in range(ZERO, control.traces.count):
            flat[unsigned(credit.traced[env, k])] = credit.swapped[env, k]


def swap_traces(credit: Traces, store: Store, control: Record, last_steps: Array, env: int) -> None:
    """Put the traces of the control's env aside, and go on with another env's."""
    old = control.env_index
    if unlikely(env != old):
        _swap_out(credit.apart, credit, store.q, control, last_steps[old].alpha)
        copy_back(credit.sums[old], control.traces)
        copy_back(control.traces, credit.sums[env])
        control.env_index = env
        _swap_in(credit.apart, credit, control)


@kernel
def mark_visits(
    traces: Array,
    states: Array,
    columns: Array,
    decay: float,
    alpha: float,
    replacing: bool,
    dutch: bool,
) -> None:
    """Mark a caller's traces, which have decayed already for all the visits."""
    for k in range(len(states)):
        where, left = (unsigned(states[k]), unsigned(columns[k])), decay ** (len(states) - 1 - k)
        old = double(traces[where])
        traces[where] = marked(old, left, alpha * old, replacing, dutch)
