"""Save and load the traces or the steps that each kind of credit holds for its episodes.

The kernels keep traces and n-step returns in a lazy form, whereas a state dict holds their true
values. To convert back would change the last bits, so the optional field `rounding` has the lazy
form too. Loading uses it only if it gives exactly the true values. Version 1 had only that form.

Rows of all envs are joined, env after env and oldest first, and `count` has each env's number.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._core.env_spec import EnvSpec
from .._io.arrays import BLOCK_BYTES, Pieces
from .._io.fields import Fields
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.td.credit.monte_carlo import WholeEpisode
from ..kernels.td.credit.n_step import NStep
from ..kernels.td.credit.traces import DECAY_RANGE, LARGEST_SUM, Traces
from ..kernels.td.learner import Learner
from ..kernels.td.values.linear import LinearValues
from ..kernels.td.values.store import Store
from .learner_state import by_env, current_values, lazy_traces

_LARGEST_TRACE = 1e17  # in a table; times the largest total, it is still finite


def state_dict(learner: Learner) -> dict[str, Any]:
    match learner.credit:
        case Traces() as credit:
            return _save_traces(learner, credit)
        case NStep(window, blocks):
            return _save_n_step(learner.store, window, by_env(learner, blocks, "block"))
        case WholeEpisode(steps, counts, completed):
            counts = counts.astype(np.int64)
            state = {"count": counts, "steps": _columns(learner.store, steps[_places(counts)])}
            return state | ({"completed": completed.astype(np.int64)} if completed.any() else {})
    return {}


def load_state_dict(learner: Learner, fields: Fields, reader: "StateReader") -> None:
    match learner.credit:
        case Traces() as credit:
            _load_traces(learner, credit, fields)
        case NStep(window, blocks):
            _load_n_step(window, blocks, fields, reader)
            learner.control["block"] = blocks[learner.control["env_index"]]
        case WholeEpisode(steps, own_counts, completed):
            if "completed" in fields:
                completed[:] = _counts(fields, "completed", len(steps), learner.control["steps"][0])
            own_counts[:] = counts = _counts(fields, "count", len(steps), steps.shape[1] - 1)
            steps[_places(counts)] = _read_steps(fields, counts, steps.dtype, reader)


def saved_states(store: Store, states: Array) -> Array:
    """With features, the kernels know a state by the slot that holds its observation."""
    if not isinstance(store, LinearValues):
        return states.astype(np.int64)
    observations = store.observations[states]
    return observations[:, 0].astype(np.int64) if store.finite else observations


class StateReader:
    """The inverse of `saved_states`. With features, each state takes its env's next slot."""

    def __init__(self, spec: EnvSpec, store: Store, n_envs: int) -> None:
        self.store, self._spec, self._used = store, spec, np.zeros(n_envs, np.int64)

    def read(self, fields: Fields, name: str, envs: Array) -> tuple[Array, Array]:
        """A state for each of `envs`, which ascend, and the states' rows in a table."""
        spec, store = self._spec, self.store
        if spec.n_states is None:
            given = check.finite(name, fields.array(name, float, (len(envs), spec.n_inputs)))
            rows = np.zeros(len(envs), np.int64)
        else:
            rows = check.indices(name, fields.array(name, np.int64, envs.shape), spec.n_states)
            given = rows[:, None]
        if not isinstance(store, LinearValues):
            return rows, rows
        counts, ring = np.bincount(envs, minlength=len(self._used)), int(store.ring)
        slots = envs * ring + self._used[envs] + _places(counts)[1]
        self._used += counts
        store.observations[slots] = given
        store.latest[:] = np.arange(len(counts)) * ring + np.maximum(self._used - 1, 0)
        return slots, rows


def _places(counts: Array) -> tuple[Array, Array]:
    """Each row's env, and its position among the rows of that env."""
    envs = np.repeat(np.arange(len(counts)), counts)
    return envs, np.arange(len(envs)) - (counts.cumsum() - counts)[envs]


def _counts(fields: Fields, name: str, n_envs: int, most: int) -> Array:
    counts = fields.array(name, np.int64, (n_envs,))
    check.require(name, counts, (counts >= 0) & (counts <= most), f"0 to {most}")
    return counts


def _columns(store: Store, steps: Array) -> dict[str, Array]:
    columns = {name: steps[name] for name in steps.dtype.names or ()}
    return columns | {"state": saved_states(store, steps["state"])}


def _read_steps(fields: Fields, counts: Array, dtype: np.dtype[Any], reader: StateReader) -> Array:
    saved = fields.part("steps")
    if saved.shape("column") != (counts.sum(),):
        raise ValueError("count does not add up to the steps")
    steps = np.empty(counts.sum(), dtype)
    steps["state"] = reader.read(saved, "state", _places(counts)[0])[0]
    for name in (dtype.names or ())[1:]:
        saved.fill(name, steps[name])
    check.indices("column", steps["column"], reader.store.q.shape[1])
    return steps


# n-step returns


def _save_n_step(store: Store, window: Array, blocks: Array) -> dict[str, Any]:
    recent, n_steps = blocks["count"].astype(np.int64), window.shape[1]
    folded = np.where(blocks["follows_full"], n_steps - 1 - recent, 0)
    envs, positions = _places(counts := folded + recent)
    steps = window[envs, (positions - folded[envs]) % n_steps]
    lazy = {name: steps[name] for name in ("base", "factor")}
    lazy |= {"folded": folded, "total": blocks["base"], "scale": blocks["factor"]}
    base, factor = _returns_so_far(counts, **lazy)
    columns = _columns(store, steps) | {"base": base, "factor": factor}
    return {"count": counts, "steps": columns, "bootstrap": blocks["bootstrap"], "rounding": lazy}


@np.errstate(over="ignore", invalid="ignore")
def _returns_so_far(
    counts: Array, base: Array, factor: Array, folded: Array, total: Array, scale: Array
) -> Array:
    """For each step, the discounted rewards from it on, and the discount of the bootstrap."""
    envs, positions = _places(counts)
    base, factor, old = base.copy(), factor.copy(), positions < folded[envs]
    base[old] += factor[old] * total[envs[old]]
    factor[old] *= scale[envs[old]]
    n_later, span = np.where(old, 0, counts[envs] - 1 - positions), 1
    while len(k := np.flatnonzero(n_later >= span)):  # each pass doubles the steps that are summed
        base[k], factor[k] = base[k] + factor[k] * base[k + span], factor[k] * factor[k + span]
        span *= 2
    return np.array([base, factor])


@np.errstate(over="ignore", invalid="ignore")
def _single_steps(counts: Array, base: Array, factor: Array) -> dict[str, Array]:
    """Rewards and discounts that have these returns so far, with no step folded."""
    envs, positions = _places(counts)
    total, scale, first = np.zeros(len(counts)), np.ones(len(counts)), positions == 0
    total[envs[first]], scale[envs[first]] = base[first], factor[first]
    k = np.flatnonzero(~first) - 1  # the steps that have a later one
    factor[k] = np.divide(factor[k], factor[k + 1], np.zeros(len(k)), where=factor[k + 1] != 0)
    base[k] -= factor[k] * base[k + 1]
    return {"base": base, "factor": factor, "folded": 0 * counts, "total": total, "scale": scale}


def _load_n_step(window: Array, blocks: Array, fields: Fields, reader: StateReader) -> None:
    n_envs, most = len(window), window.shape[1] - 1
    counts = _counts(fields, "count", n_envs, most)
    steps = _read_steps(fields, counts, window.dtype, reader)
    returns = np.array([steps["base"], steps["factor"]])

    def read_lazy(by_env: Fields, by_step: Fields) -> dict[str, Array]:
        folded = _counts(by_env, "folded", n_envs, most)
        check.require("count", counts, (counts == most) | (folded == 0), f"{most} in a full window")
        lazy = {name: by_env.array(name, float, (n_envs,)) for name in ("total", "scale")}
        lazy |= {name: by_step.array(name, float, steps.shape) for name in ("base", "factor")}
        return lazy | {"folded": folded}

    lazy = None
    if fields.version == 1:
        lazy = read_lazy(fields, fields.part("steps"))
    elif "rounding" in fields:
        lazy = read_lazy(fields.part("rounding"), fields.part("rounding"))
        if not np.array_equal(_returns_so_far(counts, **lazy), returns, equal_nan=True):
            lazy = None
    lazy = lazy or _single_steps(counts, *returns)

    steps["base"], steps["factor"], folded = lazy["base"], lazy["factor"], lazy["folded"]
    envs, positions = _places(counts)
    window[envs, (positions - folded[envs]) % window.shape[1]] = steps
    blocks["count"], blocks["follows_full"] = counts - folded, folded > 0
    blocks["base"], blocks["factor"] = lazy["total"], lazy["scale"]
    fields.fill("bootstrap", blocks["bootstrap"])


# Eligibility traces


def true_values(learner: Learner) -> Array | Pieces:
    """The table or the weights, with the updates that traces have not yet applied."""
    q = learner.store.q
    if not any(error_sum for _, _, error_sum in lazy_traces(learner)):
        return q
    size = max(1, BLOCK_BYTES // 4 // q[0].nbytes)  # A block and its temporaries are held at once.

    def parts() -> Iterator[Array]:
        for first in range(0, len(q), size):
            yield current_values(learner, slice(first, first + size)).ravel()

    return Pieces(q.dtype, q.shape, parts)


def _save_traces(learner: Learner, credit: Traces) -> dict[str, Any]:
    sums = by_env(learner, credit.sums, "traces")
    counts = sums["count"].astype(np.int64)
    places = envs, _ = _places(counts)
    entries = credit.traced[places]
    unscaled = np.empty(len(entries)) if credit.apart else credit.swapped[places]
    for env, traces, _ in lazy_traces(learner):
        unscaled[envs == env] = traces.ravel()[entries[envs == env]]
    lazy = {"base": learner.store.q.ravel()[entries], "trace": unscaled}
    return {
        "count": counts,
        "traces": {"entry": entries, "trace": unscaled * sums["decay"][envs]},
        "bootstrap": sums["old_value"],
        "rounding": lazy | {"total": sums["error_sum"], "scale": sums["decay"]},
    }


@np.errstate(over="ignore", invalid="ignore")
def _load_traces(learner: Learner, credit: Traces, fields: Fields) -> None:
    store, saved = learner.store, fields.part("traces")
    n_marks = store.indices.shape[1] if isinstance(store, LinearValues) else 1
    counts = _counts(fields, "count", len(credit.sums), credit.traced.shape[1] - n_marks)
    entries = saved.array("entry", np.uint32, (counts.sum(),))
    check.indices("entry", entries, store.q.size)
    traces, q = saved.array("trace", float, entries.shape), store.q.ravel()
    places = envs, _ = _places(counts)
    lazy_envs = [env for env, _, _ in lazy_traces(learner)]
    total, scale = np.zeros(len(counts)), np.ones(len(counts))

    def read_sums(part: Fields) -> tuple[Array, Array]:
        """Only lazy envs can have other sums than those of a fold."""
        sums = total.copy(), scale.copy()
        for name, column in zip(("total", "scale"), sums, strict=True):
            column[lazy_envs] = part.array(name, float, counts.shape)[lazy_envs]
        return sums

    if fields.version == 1:
        total, scale = read_sums(fields)
    elif "rounding" in fields:
        lazy = fields.part("rounding")
        base, unscaled = (lazy.array(name, float, entries.shape) for name in ("base", "trace"))
        sums = read_sums(lazy)
        _, first, of_entry = np.unique(entries, return_index=True, return_inverse=True)
        true = base[first]
        np.add.at(true, of_entry, unscaled * sums[0][envs])
        if np.array_equal([true[of_entry], unscaled * sums[1][envs]], [q[entries], traces]):
            q[entries], traces, (total, scale) = base[first][of_entry], unscaled, sums

    largest = np.inf if isinstance(store, LinearValues) else _LARGEST_TRACE
    check.require("trace", traces, abs(traces) < largest, f"a number within {largest}")
    if not isinstance(store, LinearValues):  # a row that overflowed to −inf would have no action
        check.require("a traced value", q[entries], q[entries] > -1e308, "more than -1e308")
    check.require("scale", scale, (scale > 1 / DECAY_RANGE) & (scale < DECAY_RANGE), "1e-4 to 1e4")
    check.require("total", total, abs(total) < LARGEST_SUM, "a finite number")
    credit.sums["count"], credit.sums["error_sum"], credit.sums["decay"] = counts, total, scale
    credit.traced[places] = entries
    if credit.apart:
        credit.apart.error_sums[:] = total
    else:
        credit.swapped[places] = traces
    for env, dense, _ in lazy_traces(learner):
        dense.ravel()[entries[envs == env]] = traces[envs == env]
    fields.fill("bootstrap", credit.sums["old_value"])
    learner.control["traces"] = credit.sums[learner.control["env_index"]]
