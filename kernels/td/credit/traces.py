"""Eligibility traces with no decay loop (after Wiering and Schmidhuber, 1998).

The control's `scale` is the product of all decays since the last fold, and its `total` the sum of
the TD errors, each times the scale of its time. An entry's trace is then traces·scale, and its
value q + traces·total. A fold pays that out, over a list of the entries that have a trace. An
entry is a table's value or a weight.

A trace includes the step size of each visit, which keeps the backward view equal to the forward
one under any schedule.
"""

import math
from typing import NamedTuple

from ...compiler.intrinsics import select, unlikely
from ...compiler.jit import ZERO, Array, Record, by_class, double, inline, kernel, outline, unsigned
from ..control import NO_STATE
from ..targets import Backup
from ..values.linear import LARGEST_ERROR, LinearValues, features_of, product
from ..values.store import Store
from ..values.table import Table
from ..values.views import LazyValues

LARGEST_SCALE = 1e4  # of the scale between folds; values lose that many times float64's rounding
_NEGLIGIBLE = 1e-12  # so a trace outlives three folds at most, whatever λ
LARGEST_TOTAL = 1e290  # leaves traces·total room below overflow
_FAINT = 1e-200  # in place of a trace that cancels, since 0 means that an entry is not listed


class Traces(NamedTuple):
    traces: Array  # float64, shaped as the values: those of the control's stream
    traced: Array  # (n_envs, room) uint32: the flat positions of the entries whose trace is not 0
    swapped: Array  # (n_envs, room) float64: the other streams' traces at those positions


@inline
def lazy_values(credit: Traces, q: Array, control: Record) -> LazyValues:
    return LazyValues(q, credit.traces, control.total, q.shape)


@inline
def marked(trace: float, visit: float, overlap: float, replacing: bool, dutch: bool) -> float:
    """A trace after a visit: Sutton and Barto, eq. 12.5, 12.11 and 12.12.

    `overlap` is α·(traces · features)·feature, which in a table is α·trace.
    """
    return (0.0 if replacing else trace - overlap if dutch else trace) + visit


@outline
def _fold(
    traces: Array, traced: Array, q: Array, count: int, total: float, scale: float, least: float
) -> int:
    flat, values, kept = traces.flat, q.flat, ZERO
    for k in range(ZERO, count):
        position = unsigned(traced[k])
        trace = flat[position]
        values[position] += trace * total
        lives = math.fabs(trace * scale) > least
        flat[position], traced[kept] = select(lives, trace * scale, 0.0), position
        kept += unsigned(lives)
    return kept


@inline
def _pay_out(credit: Traces, q: Array, control: Record, scale: float, alpha: float) -> None:
    owed = control.count, control.total, scale, _NEGLIGIBLE * alpha
    control.count = _fold(credit.traces, credit.traced[control.env_index], q, *owed)
    control.total, control.scale, control.cached_state = 0.0, 1.0, NO_STATE


@inline
def _error(control: Record, step: Backup, value: float) -> tuple[float, float]:
    """The next `total`, and what the visited value lacks apart from it.

    True online learning (van Seijen and Sutton, 2014) measures the error from `held`, the value
    before the last step's update.
    """
    before = control.held if control.dutch and not math.isnan(control.held) else value
    return control.total + (step.target - before) * control.scale, before - value


@inline
def _mark(
    credit: Traces, q: Array, control: Record, row: int, column: int, value: float, new: float
) -> None:
    """Give an entry this value and this trace, which is not 0."""
    listed = credit.traces[row, column] != 0
    credit.traces[row, column], q[row, column] = new, value - new * control.total
    credit.traced[control.env_index, control.count] = row * unsigned(q.shape[1]) + column
    control.count += unsigned(not listed)


@inline
def _decay(
    credit: Traces, q: Array, control: Record, step: Backup, total: float, n_marks: int
) -> None:
    control.total, control.held, control.cached_state = total, step.bootstrap, NO_STATE
    control.scale *= step.factor * control.lam
    full = control.count + unsigned(n_marks) > unsigned(credit.traced.shape[1])
    if unlikely(not 1 / LARGEST_SCALE < control.scale < LARGEST_SCALE or full):
        _pay_out(credit, q, control, 0.0 if full else control.scale, step.alpha)


def _trace_table(table: Table, credit: Traces, control: Record, step: Backup) -> None:
    q, old, alpha = table.q, credit.traces[step.state, step.column], step.alpha
    value = q[step.state, step.column] + old * control.total
    total, lack = _error(control, step, value)
    if unlikely(not math.fabs(total) < LARGEST_TOTAL):
        control.diverged = True
        return
    new = marked(old, alpha / control.scale, alpha * old, control.replacing, control.dutch)
    if not unlikely(new == 0):
        value = value + alpha * lack if control.dutch else value
        _mark(credit, q, control, step.state, step.column, value, new)
    _decay(credit, q, control, step, total, 1)


def _trace_weights(linear: LinearValues, credit: Traces, control: Record, step: Backup) -> None:
    w, column, line = linear.q, step.column, features_of(linear, control, step.state)
    total, lack = _error(
        control, step, product(linear, lazy_values(credit, w, control), line, column)
    )
    if unlikely(not math.fabs(total) < LARGEST_ERROR):
        control.diverged = True
        return
    alpha, n_active = step.alpha * linear.alpha_scale, linear.indices.shape[1]
    overlap = alpha * product(linear, credit.traces, line, column) if control.dutch else 0.0
    visit, lack = alpha / control.scale, alpha * lack
    for k in range(ZERO, unsigned(linear.lengths[line]) if alpha else ZERO):
        row, x = unsigned(linear.indices[line, k]), linear.values[line, k]
        if not unlikely(x == 0):
            old = credit.traces[row, column]
            new = marked(old, visit * x, overlap * x, control.replacing, control.dutch)
            value = w[row, column] + old * control.total + lack * x
            _mark(credit, w, control, row, column, value, _FAINT if unlikely(new == 0) else new)
    _decay(credit, w, control, step, total, n_active)


_trace = by_class({Table: _trace_table, LinearValues: _trace_weights})


@inline
def trace(credit: Traces, store: Store, control: Record, step: Backup) -> None:
    """Mark the step's entries, spread its TD error over all traces, and decay them."""
    _trace(store, credit, control, step)


@inline
def clear(credit: Traces, store: Store, control: Record) -> None:
    if control.count:
        _pay_out(credit, store.q, control, 0.0, 0.0)
    control.total, control.scale, control.held, control.cached_state = 0.0, 1.0, math.nan, NO_STATE


@inline
def swap_out(credit: Traces, store: Store, control: Record, alpha: float) -> None:
    """Pay out what the stream's traces owe, and take them off the table."""
    _pay_out(credit, store.q, control, control.scale, alpha)
    flat, traced = credit.traces.flat, credit.traced[control.env_index]
    swapped = credit.swapped[control.env_index]
    for k in range(ZERO, control.count):
        swapped[k], flat[unsigned(traced[k])] = flat[unsigned(traced[k])], 0.0


@inline
def swap_in(credit: Traces, control: Record) -> None:
    flat, traced = credit.traces.flat, credit.traced[control.env_index]
    swapped = credit.swapped[control.env_index]
    for k in range(ZERO, control.count):
        flat[unsigned(traced[k])] = swapped[k]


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
