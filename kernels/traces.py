"""Eligibility traces with no decay loop (after Wiering and Schmidhuber, 1998).

The control's `scale` is the product of all decays since the last fold, and its `total` the sum of
the TD errors, each times the scale of its time. An entry's trace is then traces·scale, and its
value q + traces·total. A fold pays that out, over a list of the entries that have a trace.

A trace includes the step size of each visit, which keeps the backward view equal to the forward
one under any schedule.
"""

import math
from typing import NamedTuple

from .control import NO_STATE
from .intrinsics import select, unlikely
from .jit import ZERO, Array, Record, double, inline, kernel, outline, unsigned
from .table import Table
from .targets import Step
from .values import Lagging

_RANGE = 1e4  # of the scale between folds; values lose that many times float64's rounding
_NEGLIGIBLE = 1e-12  # so a trace outlives three folds at most, whatever λ
_LARGEST = 1e290  # leaves traces·total room below overflow


class Traces(NamedTuple):
    traces: Array  # (S, A) float64
    traced: Array  # uint32: the flat positions of the entries whose trace is not 0


@inline
def lagging(credit: Traces, table: Table, control: Record) -> Table:
    q = Lagging(table.q, credit.traces, control.total, table.q.shape)
    return Table(q, table.top, table.leader)


@inline
def marked(trace: float, visit: float, alpha: float, replacing: bool, dutch: bool) -> float:
    """A trace after a visit: Sutton and Barto, eq. 12.5, 12.11 and 12.12."""
    return (0.0 if replacing else (1 - alpha) * trace if dutch else trace) + visit


@outline
def _fold(credit: Traces, q: Array, count: int, total: float, scale: float, least: float) -> int:
    traces, values, kept = credit.traces.flat, q.flat, ZERO
    for k in range(ZERO, count):
        position = unsigned(credit.traced[k])
        trace = traces[position]
        values[position] += trace * total
        lives = math.fabs(trace * scale) > least
        traces[position], credit.traced[kept] = select(lives, trace * scale, 0.0), position
        kept += unsigned(lives)
    return kept


@inline
def trace(credit: Traces, table: Table, control: Record, step: Step) -> None:
    """Mark the step's entry, spread its TD error over all traces, and decay them.

    True online learning (van Seijen and Sutton, 2014) measures the error from `held`, the entry's
    value before the last step's update.
    """
    q, where = table.q, (step.state, step.column)
    old = credit.traces[where]
    value = before = q[where] + old * control.total
    if control.dutch and not math.isnan(control.held):
        before = control.held
        value += step.alpha * (before - value)
    total = control.total + (step.target - before) * control.scale
    if unlikely(not math.fabs(total) < _LARGEST):
        control.diverged = True
        return
    new = marked(old, step.alpha / control.scale, step.alpha, control.replacing, control.dutch)
    if not unlikely(new == 0):  # which would leave a listed entry looking unlisted
        credit.traces[where], q[where] = new, value - new * control.total
        credit.traced[control.count] = step.state * unsigned(q.shape[1]) + step.column
        control.count += unsigned(old == 0)
    control.total, control.held, control.led = total, step.bootstrap, NO_STATE
    control.scale *= step.factor * control.lam
    full = control.count == unsigned(len(credit.traced))
    if unlikely(not 1 / _RANGE < control.scale < _RANGE or full):
        scale = 0.0 if full else control.scale
        control.count = _fold(credit, q, control.count, total, scale, _NEGLIGIBLE * step.alpha)
        control.total, control.scale = 0.0, 1.0


@inline
def clear(credit: Traces, table: Table, control: Record) -> None:
    if control.count:
        control.count = _fold(credit, table.q, control.count, control.total, 0.0, 0.0)
    control.total, control.scale, control.held, control.led = 0.0, 1.0, math.nan, NO_STATE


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
        traces[where] = marked(double(traces[where]), left, alpha, replacing, dutch)
