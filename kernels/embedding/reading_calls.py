"""What a user's compiled code can read of a learner with a table or features."""

import math
from typing import Any

from ..compiler.intrinsics import unlikely
from ..compiler.jit import ZERO, Array, by_class, inline, unsigned
from ..numerics.schedules import BY_VISITS, scheduled_value
from ..td.control import STATE
from ..td.credit.dispatch import prepare, true_table
from ..td.credit.traces import Traces
from ..td.policy import Policies, is_none
from ..td.values.linear import LinearValues
from ..td.values.store import locate, row_of
from ..td.values.views import entry
from .checked_calls import BAD_FEATURES, BAD_STATE, NOT_TRACKED, OK, CheckedLearner, is_state


@inline
def read_values(agent: CheckedLearner, index: int, vector: Any, out: Array) -> int:
    """Write a state's action values into `out`, or its own value into out[0]. Return a code."""
    store, credit, control = agent.learner.store, agent.learner.credit, agent.learner.control[0]
    if unlikely(not is_state(agent, index, vector)):
        return BAD_STATE
    state, found = locate(store, control, control.env_index, unsigned(index), vector)
    if unlikely(not found):
        return BAD_FEATURES
    prepare(store, credit, control, state)
    q, row = true_table(store, credit, control).q, row_of(store, state)
    for column in range(ZERO, unsigned(q.shape[1])):
        out[column] = entry(q, row, column)
    return OK


@inline
def _is_epsilon_greedy(policies: Policies | None) -> bool:
    return policies is None or (not len(policies.choices) and is_none(policies.explorer))


@inline
def current_epsilon(agent: CheckedLearner) -> float:
    """NaN if the agent has no use for ε, or if that differs from state to state."""
    control = agent.learner.control[0]
    by_visits = control.epsilon.kind == BY_VISITS and control.steps < control.epsilon.until
    if by_visits or not _is_epsilon_greedy(agent.learner.policies):
        return math.nan
    return scheduled_value(control.epsilon, control.steps, 1)


# Traces and features change the values of states that a step does not look at.
_is_lazy = by_class({Traces: lambda credit: True, object: lambda credit: False})
_is_linear = by_class({LinearValues: lambda store: True, object: lambda store: False})


@inline
def greedy_changed_at(agent: CheckedLearner) -> int:
    """The step count when the best actions of some state last changed, or an error code."""
    learner, control = agent.learner, agent.learner.control[0]
    if _is_lazy(learner.credit) or _is_linear(learner.store):
        return NOT_TRACKED
    if unlikely(not control.caches_greedy or control.target == STATE):
        return NOT_TRACKED
    return control.changed_at
