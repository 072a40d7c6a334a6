"""Where a learner keeps its values, behind one set of calls that picks by class.

The rules know a state by a number: its row in a `Table`, or its slot in a `Linear`. In both,
`q` is the array that is learnt.
"""

from typing import TypeAlias

from ...compiler.jit import Record, by_class
from . import linear
from .linear import Linear
from .table import Table, move_value

Store: TypeAlias = Table | Linear

NO_VECTOR = (0.0,)  # for a state that has an index

# (store) -> the table that the rules read
table_of = by_class({Table: lambda table: table, Linear: lambda store: store.table})

# (store, state) -> its row in that table, and in those of the policies
row_of = by_class({Table: lambda table, state: state, Linear: lambda *args: linear.row_of(*args)})

# (store, control, ranked, state, column, reward, next_value, alpha, gamma): one TD step
move = by_class({Table: move_value, Linear: linear.move_weights})

# (store, control, stream, index, vector) -> (state, whether its features could be had)
locate = by_class(
    {Table: lambda table, control, stream, index, vector: (index, True), Linear: linear.slot_of}
)

# (store, control, stream, state, index, vector) -> the same, for the state that follows `state`
locate_next = by_class(
    {
        Table: lambda table, control, stream, state, index, vector: (index, True),
        Linear: linear.slot_after,
    }
)


def _arrive(store: Linear, control: Record, state: int) -> None:
    store.latest[control.stream] = state


# (store, control, state): the stream has reached a state
arrive = by_class({Table: lambda table, control, state: None, Linear: _arrive})

# (store, control): with its episode over, a stream needs its slots no more
rewind = by_class(
    {
        Table: lambda table, control: None,
        Linear: lambda store, control: arrive(store, control, control.stream * store.ring),
    }
)
