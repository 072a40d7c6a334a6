"""Estimate a model from a log."""

from typing import Any

import numpy as np

from .._mdp import outcomes
from .._mdp.rows import OutcomeRows
from ..kernels.dp.outcomes import merge_repeats
from .logs import LogReader

_READER = LogReader("states actions rewards next_states terminated")


def estimate(columns: tuple[Any, ...], n_states: Any, n_actions: Any) -> OutcomeRows:
    """Each outcome's frequency and mean reward, from the five columns of `MDP.estimate`."""
    log = _READER.checked(_READER.columns(columns), outcomes.size_limits(n_states, n_actions))
    table = outcomes.by_pair("states", log[:5], n_states, n_actions)
    first, successor, reward = outcomes.in_rows(table)
    merged = successor, reward.astype(np.float64, copy=False), np.empty(len(reward))
    merge_repeats(first, *merged, np.full(table.shape[0] + 1, -1))
    successor, reward, frequency = (column[: first[-1]].copy() for column in merged)
    if not np.isfinite(reward).all():
        raise FloatingPointError("a sum of rewards overflows float64; scale them down")
    return outcomes.as_rows(table.shape, first, successor, reward, frequency)
