"""Tell a misspelt setting from an attribute of the user's own."""

import difflib
import numbers
from collections.abc import Collection
from typing import Any

from .schedules import Schedule

# What other libraries and textbooks call the settings. A learner has at most one name of a row.
_SYNONYMS = (
    ("alpha", "learning_rate", "lr", "step_size", "stepsize", "learn_rate", "lr_schedule", "eta"),
    ("gamma", "discount", "discount_factor", "discount_rate", "discounting"),
    ("epsilon", "eps", "exploration", "exploration_rate", "explore_rate", "epsilon_greedy"),
    ("lam", "lambda_", "lmbda", "lambd", "trace_decay"),
    ("q", "q_table", "qtable", "q_values"),
    ("v", "v_table", "state_values", "value_function"),
    ("target_update_interval", "target_update_freq", "target_network_frequency"),
)
_CLOSE = 0.8  # This admits a slip of one letter in a name of five.


def meant(name: str, value: Any, known: Collection[str]) -> str | None:
    """The one of an agent's `known` names that an assignment was probably meant for."""
    names = {other: own for row in _SYNONYMS for own in row if own in known for other in row}
    names |= {own: own for own in known}
    word = name.lower()
    for close in difflib.get_close_matches(word, names, 1, _CLOSE):
        return names[close]
    if isinstance(value, numbers.Real | Schedule):  # An example is epsilon_decay.
        rates = {row[0] for row in _SYNONYMS[:3]} | {"learning_rate"}
        for other, own in names.items():
            if own in rates and f"_{other}_" in f"_{word}_":
                return own
    return None
