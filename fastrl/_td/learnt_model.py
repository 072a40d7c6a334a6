"""Make, save and load the model that a planner learns. A file numbers its pairs from 0."""

from typing import Any

import numpy as np

from .._io.fields import Fields
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.td.credit.model import OUTCOME, PAIR, USED, LearntModel

# A model has room for every transition of a small task, and else for a few outcomes of each pair.
_LEAST_OUTCOMES, _MOST_OUTCOMES, _OUTCOMES_PER_PAIR = 2**16, 2**22, 4
_MOST_FLAGS = 2**28


def new_model(n_states: int, n_actions: int) -> LearntModel:
    """Its arrays cost memory only as far as they are used."""
    n_pairs = n_states * n_actions
    room = min(max(n_pairs * n_states, _LEAST_OUTCOMES), _MOST_OUTCOMES, _MOST_FLAGS // n_actions)
    room = min(max(room, _OUTCOMES_PER_PAIR * n_pairs) + 1, 2**32 - 1)
    return LearntModel(
        used=np.zeros(1, USED),
        pair_of=np.zeros((n_states, n_actions), np.uint32),
        arrivals=np.zeros(n_states, np.uint32),
        pairs=np.zeros(n_pairs + 1, PAIR),
        outcomes=np.zeros(room, OUTCOME),
        flags=np.zeros((room, n_actions), bool),
    )


def state_dict(model: LearntModel) -> dict[str, Any]:
    n_pairs, n_outcomes, _ = model.used[0].item()
    pairs, outcomes = model.pairs[1 : n_pairs + 1], model.outcomes[1 : n_outcomes + 1]
    return {
        **{name: pairs[name] for name in ("state", "action", "reward")},
        **{name: outcomes[name] for name in ("next_state", "count", "discount", "masked")},
        "pair": outcomes["pair"] - 1,
        "next_valid": model.flags[1 + np.flatnonzero(outcomes["masked"])],
    }


def load_state_dict(model: LearntModel, q: Array, steps: int, fields: Fields) -> None:
    """Fill a new model. Kernels follow its numbers unchecked."""
    (n_pairs,), (n_outcomes,) = fields.shape("state"), fields.shape("pair")
    if n_pairs >= len(model.pairs) or n_outcomes >= len(model.outcomes):
        raise ValueError(f"model has {n_pairs:,} pairs and {n_outcomes:,} outcomes, too many")
    pairs, outcomes = model.pairs[1 : n_pairs + 1], model.outcomes[1 : n_outcomes + 1]
    for rows, name, size in [
        (pairs, "state", len(q)),
        (pairs, "action", q.shape[1]),
        (outcomes, "pair", n_pairs),
        (outcomes, "next_state", len(q)),
    ]:
        check.indices(name, fields.fill(name, rows[name]), size)
    check.finite("reward", fields.fill("reward", pairs["reward"]))
    counts, discounts = (fields.fill(name, outcomes[name]) for name in ("count", "discount"))
    check.require("count", counts, (counts >= 1) & (counts <= steps), f"1 to the {steps} steps")
    check.require("discount", discounts, (discounts >= 0) & (discounts <= 1), "0 to 1")
    masked = 1 + np.flatnonzero(fields.fill("masked", outcomes["masked"]))
    model.flags[masked] = fields.array("next_valid", bool, (len(masked), q.shape[1]))

    np.add.at(pairs["count"], outcomes["pair"], counts)
    where, numbers = (pairs["state"], pairs["action"]), np.arange(1, n_pairs + 1)
    model.pair_of[where] = numbers
    good = (model.pair_of[where] == numbers) & (pairs["count"] > 0) & (q[where] > -np.inf)
    check.require("action", pairs["action"], good, "a valid one with outcomes, once for its state")
    outcomes["sibling"] = _link(outcomes["pair"], pairs["newest"])
    outcomes["arrival"] = _link(outcomes["next_state"], model.arrivals)
    outcomes["pair"] += 1
    model.used[0] = n_pairs, n_outcomes, 0


def _link(keys: Array, newest: Array) -> Array:
    """For each outcome, the last one before it that has its key. Write each key's last outcome."""
    order, older = np.argsort(keys, kind="stable"), np.zeros(len(keys), np.uint32)
    older[order[1:]] = np.where(keys[order[1:]] == keys[order[:-1]], order[:-1] + 1, 0)
    np.maximum.at(newest, keys, np.arange(1, len(keys) + 1, dtype=np.uint32))
    return older
