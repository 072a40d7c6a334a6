"""The calls that every kind of credit serves, each of which picks its body by class."""

from typing import Any, NamedTuple, TypeAlias

from ...compiler.intrinsics import unlikely
from ...compiler.jit import ZERO, Array, Record, by_class
from ...compiler.prefetch import prefetch_far
from ..backup import Backup, Transition, back_up
from ..control import STATE, UNCORRECTED
from ..gain import move_gain
from ..masks import Mask, apply_mask, remove_mask
from ..policy import Policies
from ..values.linear import LinearValues, evaluate, features_of, product
from ..values.store import Store, move, row_of, table_of
from ..values.table import Table
from ..values.views import entry
from .double import Double, learn_double
from .dyna import Dyna, learn_dyna
from .monte_carlo import WholeEpisode, finish, record
from .n_step import NStep, drain, slide, swap_block
from .sweeping import Sweeping, learn_sweeping
from .traces import Traces, clear, lazy_values, swap_traces, trace


class OneStep(NamedTuple):
    pass


Planner: TypeAlias = Dyna | Sweeping  # These have a `LearntModel`.
Credit: TypeAlias = OneStep | NStep | Traces | WholeEpisode | Double | Planner

# (credit, q, control) -> the true values of the table or the weights `q`
_true_values = by_class({Traces: lazy_values, object: lambda credit, q, control: q})


def _evaluate(linear: LinearValues, credit: Credit, control: Record, state: int) -> None:
    evaluate(linear, _true_values(credit, linear.q, control), control, state)


# (store, credit, control, state): make a state's values readable in the table of `true_table`
prepare = by_class({Table: lambda table, credit, control, state: None, LinearValues: _evaluate})


def _linear_value(linear: LinearValues, credit: Credit, control: Record, step: Backup) -> float:
    line = features_of(linear, control, step.state)
    return product(linear, _true_values(credit, linear.q, control), line, step.column)


def _table_value(table: Table, credit: Credit, control: Record, step: Backup) -> float:
    return entry(_true_values(credit, table.q, control), step.state, step.column)


# (store, credit, control, step) -> the value that the step is about
_estimate = by_class({Table: _table_value, LinearValues: _linear_value})


def _lazy_table(credit: Traces, table: Table, control: Record) -> Table:
    return Table(lazy_values(credit, table.q, control), table.top_two, table.greedy_action)


_true_table = by_class({Traces: _lazy_table, object: lambda credit, table, control: table})

# (store, credit, control) -> the table that the rules read
true_table = by_class(
    {
        Table: lambda table, credit, control: _true_table(credit, table, control),
        LinearValues: lambda store, credit, control: store.table,
    }
)

# (credit, store, control): make the updates that are still due when an episode ends
flush = by_class(
    {NStep: drain, Traces: clear, WholeEpisode: finish, object: lambda credit, store, control: None}
)


def _set_env(credit: Credit, store: Store, control: Record, last_steps: Any, index: int) -> None:
    control.env_index = index


# (credit, store, control, last_steps, env_index): choose the env that later calls learn from
switch_env = by_class({NStep: swap_block, Traces: swap_traces, object: _set_env})

# (credit, state, column): start loading the credit's own entry
prefetch_credit = by_class(
    {
        Traces: lambda credit, state, column: prefetch_far(credit.traces, (state, column)),
        Double: lambda credit, state, column: prefetch_far(credit.pair.q, (2 * state, column)),
        object: lambda credit, state, column: None,
    }
)


def _update(credit: OneStep, store: Store, control: Record, step: Backup) -> None:
    move(store, control, control.caches_greedy, step.state, step.column, step.target, step.alpha)


_assign_credit = by_class({OneStep: _update, NStep: slide, Traces: trace, WholeEpisode: record})


def _learn_by_backup(
    credit: Credit,
    store: Store,
    control: Record,
    seen: Transition,
    mask: Mask | None,
    next_action: int,
    has_next_action: bool,
    policies: Policies,
    visits: Array,
    gain: Array | None,
) -> None:
    row, next_row = row_of(store, seen.state), ZERO
    if control.target == STATE and control.correction != UNCORRECTED:  # this reads v(s) too
        prepare(store, credit, control, seen.state)
    if not unlikely(seen.terminated):
        next_row = row_of(store, seen.next_state)
        prepare(store, credit, control, seen.next_state)
    apply_mask(table_of(store), control, next_row, mask)
    rows = Transition(row, seen.action, seen.reward, next_row, *seen[4:])
    table = true_table(store, credit, control)
    step = back_up(table, policies, visits, control, seen.state, rows, next_action, has_next_action)
    remove_mask(table_of(store), control, next_row, mask)
    if gain is not None:
        error = step.value - _estimate(store, credit, control, step)
        move_gain(gain[0], control, error, step.alpha)
    _assign_credit(credit, store, control, step)


# The arguments are those of `_learn_by_backup`, where `mask` is that of the next state.
# A credit that has a body of its own learns greedy values from single transitions, in any order.
OWN_RULES: dict[type, Any] = {Double: learn_double, Dyna: learn_dyna, Sweeping: learn_sweeping}
learn = by_class(OWN_RULES | {object: _learn_by_backup})
