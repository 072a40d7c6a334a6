"""The ways to spread a step's credit, behind one set of calls that picks by class."""

from typing import Any, NamedTuple, TypeAlias

from .double import Double, learn_double
from .episode import Episode, finish, record
from .intrinsics import prefetch
from .jit import Array, Record, by_class, inline
from .policy import Policies
from .table import Table, move_value
from .targets import Step, Transition, look_ahead
from .traces import Traces, clear, lagging, trace
from .window import Window, drain, slide


class OneStep(NamedTuple):
    pass


Credit: TypeAlias = OneStep | Window | Traces | Episode | Double


@inline
def _update(credit: OneStep, table: Table, control: Record, step: Step) -> None:
    target = step.base, step.bootstrap, step.alpha, step.factor
    move_value(table, control, control.ranked, step.state, step.column, *target)


def _as_it_is(credit: Credit, table: Table, control: Record) -> Table:
    return table


def _holds_nothing(credit: Credit, table: Table, control: Record) -> None:
    pass


# (credit, table, control) -> the table to read current values from
current = by_class({Traces: lagging, object: _as_it_is})

# (credit, table, control): make the updates that an episode's end leaves due
settle = by_class({Window: drain, Traces: clear, Episode: finish, object: _holds_nothing})

# (credit, state, column): start loading the credit's own entry
anticipate = by_class(
    {
        Traces: lambda credit, state, column: prefetch(credit.traces, (state, column)),
        Double: lambda credit, state, column: prefetch(credit.pair.q, (2 * state, column)),
        object: lambda credit, state, column: None,
    }
)

_spread = by_class({OneStep: _update, Window: slide, Traces: trace, Episode: record})


def _learn_by_target(
    credit: Credit,
    table: Table,
    policies: Policies,
    visits: Array,
    control: Record,
    seen: Transition,
    next_action: int,
    goes_on: bool,
) -> None:
    values: Any = current(credit, table, control)
    step = look_ahead(values, policies, visits, control, seen, next_action, goes_on)
    _spread(credit, table, control, step)


# (credit, table, policies, visits, control, transition, next_action, goes_on)
learn = by_class({Double: learn_double, object: _learn_by_target})
