"""The ways to spread a step's credit, behind one set of calls that picks by class."""

from typing import NamedTuple, TypeAlias

from ...compiler.intrinsics import unlikely
from ...compiler.jit import ZERO, Array, Record, by_class, inline
from ...compiler.prefetch import prefetch_far
from ..control import STATE
from ..masks import Mask, apply_mask, remove_mask
from ..policy import Policies
from ..targets import Backup, Transition, td_target
from ..values.linear import LinearValues, evaluate
from ..values.store import Store, move, row_of, table_of
from ..values.table import Table
from .double import Double, learn_double
from .monte_carlo import WholeEpisode, finish, record
from .n_step import NStep, drain, slide
from .traces import Traces, clear, lazy_values, swap_in, swap_out, trace


class OneStep(NamedTuple):
    pass


Credit: TypeAlias = OneStep | NStep | Traces | WholeEpisode | Double


@inline
def _update(credit: OneStep, store: Store, control: Record, step: Backup) -> None:
    target = step.base, step.bootstrap, step.alpha, step.factor
    move(store, control, control.caches_greedy, step.state, step.column, *target)


# (credit, array, control) -> the array that is learnt, with what the credit still owes it
_paid = by_class({Traces: lazy_values, object: lambda credit, array, control: array})


def _lazy_table(credit: Traces, table: Table, control: Record) -> Table:
    return Table(lazy_values(credit, table.q, control), table.top_two, table.greedy_action)


_paid_table = by_class({Traces: _lazy_table, object: lambda credit, table, control: table})


def _evaluate(linear: LinearValues, credit: Credit, control: Record, state: int) -> None:
    evaluate(linear, _paid(credit, linear.q, control), control, state)


# (store, credit, control) -> the table to read current values from, once `prepare` has been called
current = by_class(
    {
        Table: lambda table, credit, control: _paid_table(credit, table, control),
        LinearValues: lambda store, credit, control: store.table,
    }
)

# (store, credit, control, state)
prepare = by_class({Table: lambda table, credit, control, state: None, LinearValues: _evaluate})

# (credit, store, control): make the updates that an episode's end leaves due
settle = by_class(
    {NStep: drain, Traces: clear, WholeEpisode: finish, object: lambda credit, store, control: None}
)

# (credit, store, control, alpha) before another stream takes over; (credit, control) afterwards
leave = by_class({Traces: swap_out, object: lambda credit, store, control, alpha: None})
enter = by_class({Traces: swap_in, object: lambda credit, control: None})

# (credit, state, column): start loading the credit's own entry
anticipate = by_class(
    {
        Traces: lambda credit, state, column: prefetch_far(credit.traces, (state, column)),
        Double: lambda credit, state, column: prefetch_far(credit.pair.q, (2 * state, column)),
        object: lambda credit, state, column: None,
    }
)

_spread = by_class({OneStep: _update, NStep: slide, Traces: trace, WholeEpisode: record})


def _learn_by_target(
    credit: Credit,
    store: Store,
    policies: Policies,
    visits: Array,
    control: Record,
    seen: Transition,
    mask: Mask | None,
    next_action: int,
    has_next_action: bool,
) -> None:
    row, next_row = row_of(store, seen.state), ZERO
    if (
        control.target == STATE and control.control_variate
    ):  # the one target that reads its own value
        prepare(store, credit, control, seen.state)
    if not unlikely(seen.terminated):
        next_row = row_of(store, seen.next_state)
        prepare(store, credit, control, seen.next_state)
    apply_mask(table_of(store), control, next_row, mask)
    rows = Transition(row, seen.action, seen.reward, next_row, *seen[4:])
    table = current(store, credit, control)
    step = td_target(table, policies, visits, control, rows, next_action, has_next_action)
    remove_mask(table_of(store), control, next_row, mask)
    _spread(credit, store, control, Backup(seen.state, *step[1:]))


# (credit, store, policies, visits, control, transition, next state's mask, next_action, goes_on)
learn = by_class({Double: learn_double, object: _learn_by_target})
