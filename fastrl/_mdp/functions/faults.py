"""The errors of a model's functions, in terms of the user's own states and actions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._utils.messages import brief
from ...kernels.compiler.jit import Array
from ...kernels.dp.model import LEAST_PROBABILITY
from ..labels import plain

LONGEST = 2**20  # A call that gives more items than this is taken to be endless.
LISTING: Any = object()  # stands for the action while a state's actions are listed


class TooLargeError(ValueError):
    """A model has more states or outcomes than it may store."""


def call(state: Any, action: Any) -> str:
    if action is LISTING:
        return f"actions(state={brief(state)})"
    return f"outcomes(state={brief(state)}, action={brief(plain(action))})"


def noted(error: BaseException, state: Any, action: Any) -> BaseException:
    """An exception from one of the user's functions, with the call that raised it."""
    error.add_note(f"raised by {call(state, action)}")
    return error


def endless(state: Any, action: Any) -> ValueError:
    return ValueError(f"{call(state, action)} gives over {LONGEST:,} items; expected it to end")


def no_action(state: Any) -> ValueError:
    return ValueError(
        f"{call(state, LISTING)} gives no action; expected at least one. To end an episode, "
        "give terminated=True as the fourth item of the outcome that leads there"
    )


def outside(state: Any, action: Any, next_state: Any, shape: Any) -> ValueError:
    return ValueError(
        f"{call(state, action)} gives the next state {brief(plain(next_state))}; "
        f"expected one within shape={shape}"
    )


def malformed(state: Any, action: Any, outcome: Any) -> TypeError:
    return TypeError(
        f"{call(state, action)} gives {brief(outcome)}; expected (probability, next_state, reward) "
        "with a hashable state, which terminated may follow"
    )


def impure(state: Any) -> RuntimeError:
    return RuntimeError(
        f"the model's functions gave two different answers for state {brief(state)}; "
        "they must depend on their arguments alone"
    )


def bad_row(state: Any, action: Any, probability: Array, reward: Array) -> ValueError:
    """The error for the outcomes that `check_and_merge` refused."""
    where, total = call(state, action), np.maximum(probability, 0).sum()
    if not len(probability):
        return ValueError(f"{where} gives no outcome; leave that action out with actions=")
    if len(wrong := probability[~(probability >= LEAST_PROBABILITY)]):
        return ValueError(f"{where} gives the probability {wrong[0]}; expected one from 0 to 1")
    if len(wrong := reward[(probability > 0) & ~np.isfinite(reward)]):
        hint = ". To forbid an action, leave it out with actions=" if wrong[0] < 0 else ""
        return ValueError(f"{where} gives the reward {wrong[0]}; expected a finite number{hint}")
    hint = ". If they were rounded, pass normalize=True" if 0 < total < np.inf else ""
    return ValueError(f"{where} gives probabilities that sum to {total:.7g}; expected 1{hint}")


def never_closes(limit: str, latest: Sequence[Any]) -> TooLargeError:
    return TooLargeError(
        f"the states that start can reach {limit}; the latest are "
        f"{', '.join(map(brief, latest))}. Bound the part that keeps growing, or raise max_states"
    )
