"""Make, read and set the arrays of an agent's compiled state."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from .._core.env_spec import EnvSpec
from .._features.base import Features
from .._features.boxes import TileCoding
from .._features.tables import StateAggregation
from .._features.watching import end_watch, learner_encoder
from .._utils.memory import line_aligned_zeros
from ..kernels.compiler.jit import Array
from ..kernels.td.control import NO_STATE, STATE
from ..kernels.td.credit.dispatch import OWN_RULES, OneStep
from ..kernels.td.credit.double import Double
from ..kernels.td.credit.monte_carlo import WholeEpisode
from ..kernels.td.credit.n_step import NStep
from ..kernels.td.credit.sweeping import Sweeping, fill_queue
from ..kernels.td.credit.traces import Apart, Traces
from ..kernels.td.learner import Learner
from ..kernels.td.values.linear import LinearValues
from ..kernels.td.values.table import Table, cache_greedy_actions
from .method import Method, new_learner, new_table, reserved

# The steps or traces of one episode that a learner holds. Past that, learning acts as if the
# episode had been truncated, so that one without end cannot fill the memory.
LONGEST_EPISODE = 2**22
_SHARED_STEPS, _LEAST_STEPS = 2**24, 2**10  # among all envs and inputs; for each env
_SPARE_SLOTS = 4  # for the last transition, the present one, and a state to act in
_CACHED_FEATURES = 2**16
# Past either limit, reading all envs' traces takes longer than swapping those of most episodes.
_MOST_APART, _MOST_APART_BYTES = 16, 2**25
# The fields of the credits whose size follows the envs.
_BY_ENV = "steps", "blocks", "counts", "completed", "traces", "traced", "swapped", "sums", "apart"


def longest_episode(spec: EnvSpec, n_envs: int) -> int:
    return min(LONGEST_EPISODE, max(_LEAST_STEPS, _SHARED_STEPS // (n_envs * spec.n_inputs)))


def new_state(spec: EnvSpec, method: Method, n_envs: int, time_limit: int | None) -> Learner:
    """A learner whose values are all the method's initial one. Pass it to `configured`."""
    initial = method.initial_value
    if method.target == STATE:
        q = np.where(spec.no_action, 0.0, initial)[:, None].copy()
    else:
        q = line_aligned_zeros(spec.shape)  # A short row then lies in one cache line.
        if initial or spec.valid is not None:
            q[...] = initial if spec.valid is None else np.where(spec.valid, initial, -np.inf)
    longest = longest_episode(spec, n_envs)
    room = max(min(time_limit or longest, longest - 1) + 1, min(method.n_steps, LONGEST_EPISODE))
    store: Table | LinearValues = new_table(q)
    if spec.features is not None:
        held = {NStep: min(method.n_steps, room), WholeEpisode: room}.get(method.credit, 0)
        store = _linear(spec, spec.features, new_table(q), n_envs, held + _SPARE_SLOTS)
        if initial:
            store.q[...] = _initial_weight(spec.features, initial)
    masked = method.target != STATE and spec.valid is not None
    learner = new_learner(method, store, masked, (n_envs, room))
    # A table that grows keeps one form of traces, or its rounding would depend on when it grew.
    small = spec.grows or n_envs * store.q.nbytes <= _MOST_APART_BYTES
    if isinstance(learner.credit, Traces) and 1 < n_envs <= _MOST_APART and small:
        apart = Apart(np.zeros((n_envs, *store.q.shape)), np.zeros(n_envs))
        unused = np.zeros((0, 0))
        credit = learner.credit._replace(traces=unused, swapped=unused, apart=apart)
        return learner._replace(credit=credit)
    return learner


def _initial_weight(features: Features, value: float) -> float:
    if not isinstance(features, TileCoding | StateAggregation):
        raise ValueError(
            f"initial_value does not combine with {type(features).__name__}, whose features do not "
            "have one sum in all states; assign to weights instead"
        )
    return value / features.n_active


def rehoused(
    learner: Learner, spec: EnvSpec, method: Method, n_envs: int, time_limit: int | None
) -> Learner:
    """Resize a learner's episode storage for another env. All its episodes must have ended."""
    store, blank = learner.store, copy.copy(spec)
    if isinstance(store, Table):  # The new table is discarded, so keep it from touching memory.
        blank.valid = None
        method = replace(method, credit=OneStep) if method.credit in OWN_RULES else method
    fresh = new_state(blank, replace(method, initial_value=0.0), n_envs, time_limit)
    if isinstance(store, LinearValues) and isinstance(fresh.store, LinearValues):
        store = fresh.store._replace(q=store.q, encoder=store.encoder)
    for name in ("env_index", "cached_state", "block", "traces"):
        learner.control[name] = fresh.control[name]
    rows: Any = {name: part for name, part in fresh.credit._asdict().items() if name in _BY_ENV}
    last_steps = None if learner.last_steps is None else fresh.last_steps
    credit = learner.credit._replace(**rows)
    return learner._replace(store=store, last_steps=last_steps, credit=credit)


def _linear(
    spec: EnvSpec, features: Features, table: Table, n_envs: int, ring: int
) -> LinearValues:
    wanted = min(n_envs * ring, max(4, _CACHED_FEATURES // features.n_active))
    lines = 1 << (wanted - 1).bit_length()
    indices = np.zeros((lines, features.n_active), np.uint32)
    if features.dense:
        indices[:] = np.arange(features.n_active)
    return LinearValues(
        q=np.zeros((features.n_features, table.q.shape[1])),
        alpha_scale=float(features.alpha_scale),
        table=table,
        finite=spec.n_states is not None,
        encoder=learner_encoder(features),
        observations=reserved((n_envs, ring, spec.n_inputs), np.float64).reshape(-1, spec.n_inputs),
        ring=np.uint64(ring),  # type: ignore[arg-type]
        latest=np.arange(n_envs, dtype=np.uint64) * np.uint64(ring),
        owners=np.full(lines, NO_STATE, np.uint64),
        lengths=np.zeros(lines, np.uint32),
        indices=indices,
        values=np.zeros(indices.shape),
    )


def trust_bounds(learner: Learner, spec: EnvSpec) -> None:
    """Stop checking the features' bounds: a given or trained policy may keep to a narrow range."""
    if isinstance(learner.store, LinearValues) and spec.features is not None:
        end_watch(learner.store.encoder, spec.features)


def by_env(learner: Learner, records: Array, name: str) -> Array:
    """A copy of a credit's records, with the one that the control holds under `name`."""
    records = records.copy()
    records[learner.control["env_index"]] = learner.control[name]
    return records


def lazy_traces(learner: Learner) -> list[tuple[int, Array, float]]:
    """Each env whose updates can be pending, its traces, and the sum of its errors."""
    credit, control = learner.credit, learner.control[0]
    if not isinstance(credit, Traces):
        return []
    if credit.apart is None:
        return [(control["env_index"], credit.traces, control["traces"]["error_sum"])]
    return list(zip(range(len(credit.sums)), *credit.apart, strict=True))


def current_values(learner: Learner, rows: Any = slice(None)) -> Array:
    """A copy of some rows of the table or the weights, with the updates pending in traces."""
    q, many = learner.store.q, type(rows) is np.ndarray
    values = q.take(rows, axis=0) if many and q.flags.c_contiguous else np.array(q[rows])
    for _, traces, error_sum in lazy_traces(learner):
        if error_sum:
            values += traces[rows] * error_sum
    return values


def linear_values(learner: Learner, features: Features, rows: Array) -> Array:
    """(n, columns) for (n, n_inputs) observations, at a cost that follows their active features."""
    values = np.empty((len(rows), learner.store.q.shape[1]))
    step = max(1, _CACHED_FEATURES // features.n_active)
    dense = current_values(learner) if features.dense else None
    for first in range(0, len(rows), step):
        part = slice(first, first + step)
        indices, x = features.entries("states", rows[part], range(first, first + step))
        if dense is None:
            values[part] = np.einsum("nk,nka->na", x, current_values(learner, indices))
        else:
            values[part] = x @ dense
    return values


def assign_values(learner: Learner, values: Array) -> None:
    """Set the table or the weights. Traces are kept, but Monte Carlo averages start again."""
    learner.store.q[...] = values
    learner.control["cached_state"] = NO_STATE
    learner.control["changed_at"] = learner.control["steps"]
    if isinstance(learner.store, Table):
        cache_greedy_actions(learner.store)
    match learner.credit:
        case Traces(sums=sums, apart=apart):
            names = ["error_sum", "old_value"]
            learner.control["traces"][names] = sums[names] = 0.0, np.nan
            if apart is not None:
                apart.error_sums[:] = 0
        case WholeEpisode(weights=weights):
            weights[...] = 0
        case Double(pair):
            pair.q[::2] = pair.q[1::2] = values
            cache_greedy_actions(pair)
    refresh_queue(learner)


def refresh_queue(learner: Learner) -> None:
    """Bring a planner's priorities up to date, after its values or its model were replaced."""
    if isinstance(learner.credit, Sweeping) and isinstance(learner.store, Table):
        fill_queue(learner.credit, learner.store)
