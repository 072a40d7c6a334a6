"""Check the arguments of `MDP.from_function`, and choose how to read the function."""

from collections.abc import Iterable, Mapping, Set
from contextlib import closing, suppress
from itertools import islice
from typing import Any

from ..._utils import checks as check
from ..._utils.messages import brief
from ..._utils.terminal import Progress, insistent_interrupt
from ...kernels.compiler import is_jitted
from ..rows import OutcomeRows
from . import faults, interpreted
from .code import Code
from .compiled import ModelExplorer
from .space import Space, hashable
from .unstored import STORED_OUTCOMES, Unstored


def read(
    outcomes: Any, actions: Any, space: Space, store: Any, progress: bool | None
) -> OutcomeRows | Unstored:
    if not callable(outcomes):
        raise TypeError(f"outcomes is {brief(outcomes)}; expected a function of a state and action")
    if isinstance(actions, type) or not callable(actions):  # An Enum is a class, and iterable.
        actions = _checked_actions(actions)
    store = None if store is None else check.switch("store", store)
    if store is False and not (is_jitted(outcomes) and space.sizes):
        raise ValueError("store is False, which needs an @njit function and shape=")
    if space.sizes and not callable(actions) and (store or not is_jitted(outcomes)):
        check.table_size(space.size, len(actions))
    with closing(Progress(progress, space.size if space.sizes else None, "state")) as bar:
        if not is_jitted(outcomes):
            return interpreted.explore(outcomes, actions, space, bar)
        with insistent_interrupt():
            code = Code(outcomes, actions, space)
            explorer = ModelExplorer(code, space)
        if store or not space.sizes:
            return explorer.explore(bar)
        if explorer.estimate_size() <= STORED_OUTCOMES and store is None:
            with suppress(faults.TooLargeError):  # The sample has missed the long rows.
                return explorer.explore(bar, most_outcomes=2 * STORED_OUTCOMES)
        return Unstored.survey(code, space, explorer.pace, bar)


def _checked_actions(given: Any) -> list[Any]:
    if isinstance(given, Mapping):
        raise TypeError(
            "actions is a dict; pass list(actions) if its keys are the actions, or actions.get if "
            "it holds each state's actions"
        )
    if not isinstance(given, Iterable) or isinstance(given, Set) or getattr(given, "ndim", 1) == 0:
        kind = "a set, which has no order" if isinstance(given, Set) else brief(given)
        raise TypeError(
            f"actions is {kind}; expected a sequence such as range(3), or a function of the state"
        )
    if hasattr(given, "ndim") and hasattr(given, "tolist"):  # The rows of an array are tuples.
        given = map(tuple, given.tolist()) if given.ndim == 2 else given.tolist()
    labels = list(islice(given, faults.LONGEST + 1))
    if not 0 < len(labels) <= faults.LONGEST:
        size = f"over {faults.LONGEST:,}" if labels else "no"
        raise ValueError(f"actions has {size} entries; expected 1 to {faults.LONGEST:,}")
    numbers: dict[Any, int] = {}
    for k, label in enumerate(labels):
        if (first := numbers.setdefault(hashable(f"actions[{k}]", label), k)) != k:
            raise ValueError(f"actions[{k}] is {brief(label)}, as is actions[{first}]")
    return list(numbers)
