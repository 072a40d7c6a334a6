"""What a learner with a table or features holds of its episodes under way, stream by stream.

A file has states and observations where the kernels have slots, and steps from the oldest on.
Kernels follow all these numbers unchecked, so each is checked here.
"""

from typing import Any

import numpy as np

from .._td.agent import Agent
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.td.credit.monte_carlo import WholeEpisode
from ..kernels.td.credit.n_step import NStep
from ..kernels.td.credit.traces import _LARGEST, _RANGE, Traces
from ..kernels.td.learner import Learner
from ..kernels.td.values.linear import LinearValues
from .fields import Fields

_SHARED = ["filled", "count", "total", "scale", "held"]  # the control has the latest stream's
_SUMS = {"total": "total", "scale": "scale", "bootstrap": "held"}
_LARGEST_TRACE = 1e17  # in a table; times the largest total, it is still finite


def to_fields(agent: Agent) -> dict[str, Any] | None:
    learner, control = agent._state, agent._state.control[0]
    if learner.streams is None:
        return None
    streams, credit = learner.streams.copy(), learner.credit
    for name in _SHARED:
        streams[name][control["env_index"]] = control[name]
    waiting, open_ = streams["waiting"], streams["waiting"] | streams["linked"]
    fields = {
        "latest": control["env_index"],
        **{name: streams[name] for name in ("linked", "waiting", "exploring", "alpha")},
        **{name: streams[name][waiting] for name in ("action", "reward", "gamma")},
        "state": _shown(learner, streams["state"][waiting]),
        "next_state": _shown(learner, streams["next_state"][open_]),
        "masked": streams["masked"],
        "next_valid": agent._masks[:-1][streams["masked"]],
    }
    if isinstance(credit, NStep | Traces):
        fields |= {name: streams[own] for name, own in _SUMS.items()}
    counts = streams["count"].astype(np.int64)
    if isinstance(credit, Traces):
        places = owners, _ = _places(counts)
        entries, traces = credit.traced[places], credit.parked[places]
        live = owners == control["env_index"]
        traces[live] = credit.traces.ravel()[entries[live]]
        return fields | {"count": counts, "traces": {"entry": entries, "trace": traces}}
    if isinstance(credit, NStep | WholeEpisode):
        folded = np.where(streams["filled"], credit.steps.shape[1] - 1 - counts, 0)
        steps = credit.steps[_step_places(counts + folded, folded, credit.steps.shape[1])]
        columns = {name: steps[name] for name in steps.dtype.names or ()}
        columns["state"] = _shown(learner, steps["state"])
        fields |= {"count": counts + folded, "folded": folded, "steps": columns}
    return fields


def _shown(learner: Learner, states: Array) -> Array:
    if not isinstance(store := learner.store, LinearValues):
        return states.astype(np.int64)
    observations = store.observations[states]
    return observations[:, 0].astype(np.int64) if store.finite else observations


def _places(counts: Array) -> tuple[Array, Array]:
    """For rows that go stream after stream, each one's stream and its place in that."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]


def _step_places(counts: Array, folded: Array, room: int) -> tuple[Array, Array]:
    """A window's folded steps lie at its end."""
    owners, places = _places(counts)
    return owners, (places - folded[owners]) % room


def restore(agent: Agent, fields: Fields) -> None:
    learner, control, task = agent._state, agent._state.control[0], agent._task
    if (streams := learner.streams) is None:
        return
    for name in ("linked", "waiting", "exploring", "masked", "alpha"):
        fields.fill(name, streams[name])
    check.require("alpha", streams["alpha"], streams["alpha"] >= 0, "0 or more")
    reader, credit = _StateReader(agent), learner.credit
    if isinstance(credit, NStep | Traces):
        for name, own in _SUMS.items():
            fields.fill(name, streams[own])
    control["env_index"] = latest = int(check.indices("latest", fields["latest"], len(streams)))
    if isinstance(credit, Traces):
        _restore_traces(learner, credit, streams, fields)
    elif isinstance(credit, NStep | WholeEpisode):
        _restore_steps(learner, credit.steps, streams, fields, reader)

    waiting = np.flatnonzero(streams["waiting"])
    actions = fields.array("action", np.uint64, waiting.shape)
    streams["action"][waiting] = check.indices("action", actions, task.n_actions)
    for name in ("reward", "gamma"):
        streams[name][waiting] = check.finite(name, fields.array(name, float, waiting.shape))
    streams["state"][waiting] = reader.read(fields, "state", waiting)[0]
    open_ = np.flatnonzero(streams["waiting"] | streams["linked"])
    streams["next_state"][open_], rows = reader.read(fields, "next_state", open_)

    masked, masks = np.flatnonzero(streams["masked"]), agent._masks[:-1]
    masks[:] = True
    masks[masked] = fields.array("next_valid", bool, (len(masked), task.n_actions))
    allowed = masks[open_] if task.valid is None else masks[open_] & task.valid[rows]
    check.require("next_state", rows, allowed.any(axis=1), "a state with a valid action")
    for name in _SHARED:
        control[name] = streams[name][latest]


class _StateReader:
    """Turns a file's states into the kernels'. With features, each takes its stream's next slot."""

    def __init__(self, agent: Agent) -> None:
        self._task, self._store = agent._task, agent._state.store
        self._used = np.zeros(agent.n_envs, np.int64)

    def read(self, fields: Fields, name: str, owners: Array) -> tuple[Array, Array]:
        """The states of these streams, which ascend, and their rows in a table."""
        task, store = self._task, self._store
        if task.n_states is None:
            given = check.finite(name, fields.array(name, float, (len(owners), task.n_inputs)))
            rows = np.zeros(len(owners), np.int64)
        else:
            rows = check.indices(name, fields.array(name, np.int64, owners.shape), task.n_states)
            given = rows[:, None]
        if not isinstance(store, LinearValues):
            return rows, rows
        counts, first = np.bincount(owners, minlength=len(self._used)), int(store.ring)
        slots = owners * first + self._used[owners] + _places(counts)[1]
        self._used += counts
        store.observations[slots] = given
        store.latest[:] = np.arange(len(counts)) * first + np.maximum(self._used - 1, 0)
        return slots, rows


def _counts(fields: Fields, name: str, streams: Array, most: int) -> Array:
    counts = fields.array(name, np.int64, streams.shape)
    check.require(name, counts, (counts >= 0) & (counts <= most), f"0 to {most}")
    return counts


def _restore_steps(
    learner: Learner, steps: Array, streams: Array, fields: Fields, reader: _StateReader
) -> None:
    most, saved = steps.shape[1] - 1, fields.part("steps")
    counts = _counts(fields, "count", streams, most)
    folded = _counts(fields, "folded", streams, most if isinstance(learner.credit, NStep) else 0)
    check.require("count", counts, (counts == most) | (folded == 0), f"{most} in a full window")
    if saved.shape("column") != (counts.sum(),):
        raise ValueError("count does not add up to the steps")
    streams["count"], streams["filled"] = counts - folded, folded > 0
    places = owners, _ = _step_places(counts, folded, steps.shape[1])
    steps["state"][places] = reader.read(saved, "state", owners)[0]
    for name in (steps.dtype.names or ())[1:]:
        steps[name][places] = saved.array(name, steps.dtype[name], owners.shape)
    check.indices("column", steps["column"][places], learner.store.q.shape[1])


def _restore_traces(learner: Learner, credit: Traces, streams: Array, fields: Fields) -> None:
    store, saved = learner.store, fields.part("traces")
    n_marks = store.indices.shape[1] if isinstance(store, LinearValues) else 1
    counts = _counts(fields, "count", streams, credit.traced.shape[1] - n_marks)
    entries = saved.array("entry", np.uint32, (counts.sum(),))
    check.indices("entry", entries, store.q.size)
    traces, scale = saved.array("trace", float, entries.shape), streams["scale"]
    largest = np.inf if isinstance(store, LinearValues) else _LARGEST_TRACE
    check.require("trace", traces, abs(traces) < largest, f"a number within {largest}")
    if not isinstance(
        store, LinearValues
    ):  # a row that lagged to −inf would have no action to choose
        traced = store.q.ravel()[entries]
        check.require("a traced value", traced, traced > -1e308, "more than -1e308")
    check.require("scale", scale, (scale > 1 / _RANGE) & (scale < _RANGE), "1e-4 to 1e4")
    check.require("total", streams["total"], abs(streams["total"]) < _LARGEST, "a finite number")
    places = owners, _ = _places(counts)
    streams["count"], credit.traced[places], credit.parked[places] = counts, entries, traces
    live = owners == learner.control["env_index"][0]
    credit.traces.ravel()[entries[live]] = traces[live]
