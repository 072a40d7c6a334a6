"""Where a learner keeps its values, and the calls that pick their body by its class.

The rules know a state by a number: its row in a `Table`, or its slot in a `LinearValues`. In both,
`q` is the array that is learnt.
"""

from typing import TypeAlias

from ...compiler.jit import Record, by_class
from . import linear
from .linear import LinearValues
from .table import Table, move_value

Store: TypeAlias = Table | LinearValues

NO_VECTOR = (0.0,)  # for a state that has an index

# (store) -> the table that the rules read
table_of = by_class({Table: lambda table: table, LinearValues: lambda store: store.table})

# (store, state) -> its row in that table, and in those of the policies
row_of = by_class(
    {Table: lambda table, state: state, LinearValues: lambda *args: linear.row_of(*args)}
)

# (store, control, caches_greedy, state, column, target, alpha): one TD update
move = by_class({Table: move_value, LinearValues: linear.move_weights})

# (store, control, env_index, index, vector) -> (state, whether its features could be computed)
locate = by_class(
    {
        Table: lambda table, control, env_index, index, vector: (index, True),
        LinearValues: linear.slot_of,
    }
)

# (store, control, env_index, state, index, vector) -> the same, for the state that follows `state`
locate_next = by_class(
    {
        Table: lambda table, control, env_index, state, index, vector: (index, True),
        LinearValues: linear.slot_after,
    }
)


def _arrive(store: LinearValues, control: Record, state: int) -> None:
    store.latest[control.env_index] = state


# (store, control, state): the control's env has reached a state
arrive = by_class({Table: lambda table, control, state: None, LinearValues: _arrive})

# (store, control): an episode is over, so its env can use its slots again
rewind = by_class(
    {
        Table: lambda table, control: None,
        LinearValues: lambda store, control: arrive(store, control, control.env_index * store.ring),
    }
)
