"""The state dict of a compiled learner: what it has learnt, and each env's episode under way.

Kernels follow all these numbers unchecked, so loading checks each of them.
"""

from typing import Any

import numpy as np

from .._core.env_spec import EnvSpec
from .._core.mask_watch import loaded_omission, saved_omission
from .._io.arrays import BLOCK_BYTES
from .._io.fields import Fields
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.td.control import STATE
from ..kernels.td.credit.dispatch import Planner
from ..kernels.td.credit.double import Double
from ..kernels.td.credit.monte_carlo import WholeEpisode
from ..kernels.td.learner import Learner
from ..kernels.td.values.table import Table, cache_greedy_actions
from . import credit_io, learner_state, learnt_model
from .credit_io import StateReader, saved_states

# The names in a file of those fields of LAST_STEP that are saved for every env.
_BY_ENV = {
    "linked": "in_episode",
    "waiting": "awaits_action",
    "exploring": "exploring_start",
    "masked": "has_mask",
    "alpha": "alpha",
}


def state_dict(learner: Learner, masks: Array) -> dict[str, Any]:
    """`masks` is the agent's (n_envs + 1, A) array. Large arrays are not copied."""
    control, credit, visits = learner.control[0], learner.credit, learner.visits
    averages = isinstance(credit, WholeEpisode) and isinstance(learner.store, Table)
    state = {
        "generator": control["rng"]["state"],
        "met_masks": control["masked"],
        "values": credit_io.true_values(learner),
        "estimates": _estimates(credit) if isinstance(credit, Double) else None,
        "return_weights": credit.weights if averages else None,  # type: ignore[union-attr]
        "visits": visits if visits is not None and len(visits) else None,
        "episodes": _episodes(learner, masks),
    }
    state |= saved_omission(control["omitted_masks"], control["steps"])
    if control["met_masks"]:
        state["restricted_by_call"] = True
    if control["changed_at"] != control["steps"]:
        state["greedy_changed_at"] = control["changed_at"]
    if learner.gain is not None:
        state["gain"] = {name: learner.gain[name][0] for name in ("value", "step", "time")}
    if isinstance(credit, Planner):
        state["learnt_model"] = learnt_model.state_dict(credit.model)
    return state


def load_state_dict(learner: Learner, masks: Array, spec: EnvSpec, fields: Fields) -> Learner:
    """Fill a new learner, whose step count is set already, and its masks. Use what is returned."""
    control, store, credit = learner.control[0], learner.store, learner.credit
    control["rng"]["state"] = check.count("generator", fields["generator"], most=2**64 - 1)
    control["masked"] |= check.switch("met_masks", fields["met_masks"])
    if "restricted_by_call" in fields:
        control["met_masks"] = check.switch("restricted_by_call", fields["restricted_by_call"])
    control["omitted_masks"] = loaded_omission(fields, control["steps"])
    changed_at = fields["greedy_changed_at"] if "greedy_changed_at" in fields else control["steps"]
    control["changed_at"] = check.count("greedy_changed_at", changed_at, most=int(control["steps"]))

    state_values = control["target"] == STATE
    valid = spec.valid if isinstance(store, Table) and not state_values else None
    _require_values("values", fields.fill("values", store.q), valid)
    if isinstance(credit, Double):
        for estimate in fields.fill("estimates", _estimates(credit)).swapaxes(0, 1):
            _require_values("estimates", estimate, valid)
        cache_greedy_actions(credit.pair)
    if learner.last_steps is not None and "episodes" in fields:
        _load_episodes(learner, learner.last_steps, masks[:-1], spec, fields.part("episodes"))
    if learner.gain is not None:
        gain = fields.part("gain")
        learner.gain["value"] = check.finite("gain", np.array(check.number("gain", gain["value"])))
        learner.gain["time"] = check.non_negative("time", gain["time"])
    if not isinstance(store, Table):
        return learner

    cache_greedy_actions(store)
    if isinstance(credit, Planner):
        saved = fields.part("learnt_model")
        learnt_model.load_state_dict(credit.model, store.q, int(control["steps"]), saved)
        learner_state.refresh_queue(learner)
    if isinstance(credit, WholeEpisode):
        weights = fields.fill("return_weights", credit.weights)
        if not weights.min() >= 0:
            raise ValueError("return_weights has an entry that is not 0 or more")
    if "visits" not in fields:
        return learner
    columns = 1 if state_values else spec.n_actions + 1
    visits = fields.array("visits", np.int64, (spec.shape[0], columns))
    if not 0 <= visits.min() <= visits.max() <= control["steps"]:
        raise ValueError(f"visits has an entry that is not from 0 to the {control['steps']} steps")
    return learner._replace(visits=visits)


def _estimates(credit: Double) -> Array:
    return credit.pair.q.reshape(len(credit.pair.q) // 2, 2, -1)


def _require_values(name: str, values: Array, valid: Array | None) -> None:
    """Kernels recognise an invalid action by its value, −inf."""
    n_rows = max(1, BLOCK_BYTES // values[0].nbytes)
    for first in range(0, len(values), n_rows):
        rows = slice(first, first + n_rows)
        good = np.isfinite(values[rows])
        if valid is not None:
            good = np.where(valid[rows], good, values[rows] == -np.inf)
        if not good.all():
            row, column = np.argwhere(~good)[0] + (first, 0)
            fault = check.entry(name, (row, column), values[row, column])
            raise ValueError(f"{fault}; expected a finite number, or -inf for an invalid action")


def _episodes(learner: Learner, masks: Array) -> dict[str, Any] | None:
    if (last_steps := learner.last_steps) is None:
        return None
    waiting = last_steps["awaits_action"]
    under_way = waiting | last_steps["in_episode"]
    drawn = {"action": last_steps["drawn"], "inverse_chance": last_steps["inverse_chance"]}
    return {
        **({"drawn": drawn} if drawn["inverse_chance"].any() else {}),
        "latest": learner.control["env_index"][0],
        **{name: last_steps[own] for name, own in _BY_ENV.items()},
        **{name: last_steps[name][waiting] for name in ("action", "reward", "gamma")},
        "state": saved_states(learner.store, last_steps["state"][waiting]),
        "next_state": saved_states(learner.store, last_steps["next_state"][under_way]),
        "next_valid": masks[:-1][last_steps["has_mask"]],
        **credit_io.state_dict(learner),
    }


def _load_episodes(
    learner: Learner, last_steps: Array, masks: Array, spec: EnvSpec, fields: Fields
) -> None:
    control, reader = learner.control[0], StateReader(spec, learner.store, len(last_steps))
    for name, own in _BY_ENV.items():
        fields.fill(name, last_steps[own])
    check.require("alpha", last_steps["alpha"], last_steps["alpha"] >= 0, "0 or more")
    if "drawn" in fields:
        drawn = fields.part("drawn")
        check.indices("action", drawn.fill("action", last_steps["drawn"]), spec.n_actions)
        inverse = drawn.fill("inverse_chance", last_steps["inverse_chance"])
        check.require("inverse_chance", inverse, inverse >= 0, "0 or more")
    control["env_index"] = int(check.indices("latest", fields["latest"], len(last_steps)))
    credit_io.load_state_dict(learner, fields, reader)

    waiting = np.flatnonzero(last_steps["awaits_action"])
    actions = fields.array("action", np.uint64, waiting.shape)
    last_steps["action"][waiting] = check.indices("action", actions, spec.n_actions)
    for name in ("reward", "gamma"):
        last_steps[name][waiting] = check.finite(name, fields.array(name, float, waiting.shape))
    last_steps["state"][waiting] = reader.read(fields, "state", waiting)[0]
    under_way = np.flatnonzero(last_steps["awaits_action"] | last_steps["in_episode"])
    last_steps["next_state"][under_way], rows = reader.read(fields, "next_state", under_way)

    masked = np.flatnonzero(last_steps["has_mask"])
    masks[:] = True
    masks[masked] = fields.array("next_valid", bool, (len(masked), spec.n_actions))
    allowed = masks[under_way] if spec.valid is None else masks[under_way] & spec.valid[rows]
    check.require("next_state", rows, allowed.any(axis=1), "a state with a valid action")
