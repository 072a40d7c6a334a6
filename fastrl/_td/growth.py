"""Move a learner into a longer table."""

from typing import Any

import numpy as np

from ..kernels.compiler.jit import Array
from ..kernels.td.learner import Learner
from ..kernels.td.policy import Policies
from ..kernels.td.values.table import Table, cache_greedy_actions


def lengthened(old: Learner, fresh: Learner, tables: Policies) -> tuple[Learner, Policies]:
    """`old` and its policies' tables, with the further rows of a new learner that has more."""
    assert isinstance(fresh.store, Table)
    cache_greedy_actions(fresh.store)
    n_rows = len(fresh.store.q)
    choices, behaviour, target = (_padded(table, n_rows) for table in tables[:3])
    target = behaviour if tables.target is tables.behaviour else target
    tables = tables._replace(choices=choices, behaviour=behaviour, target=target)
    learner = old._replace(
        store=_carried(old.store, fresh.store),
        credit=_carried(old.credit, fresh.credit),
        visits=None if old.visits is None else _padded(old.visits, n_rows),
        policies=None if old.policies is None else tables,
    )
    return learner, tables


def _carried(old: Any, fresh: Any) -> Any:
    """Copy each array that has become larger into the corner of its new one. Keep all the rest."""
    if isinstance(old, tuple):
        return type(old)(*map(_carried, old, fresh))
    if not isinstance(old, np.ndarray) or fresh.size <= old.size:
        return old
    fresh[tuple(map(slice, old.shape))] = old
    return fresh


def _padded(table: Array, n_rows: int) -> Array:
    """No state has the last row, so that is as a new one should be. A table not in use has none."""
    return np.concatenate([table, table[-1:].repeat(n_rows - len(table), axis=0)])
