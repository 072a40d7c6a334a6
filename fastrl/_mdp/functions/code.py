"""Compile a model's `@njit` functions, with the values that they read when the model is made."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from ..._utils.messages import shortened
from ...kernels.compiler import NumbaError
from ...kernels.compiler.callbacks import RAISED, Callback, compile_callback
from ...kernels.compiler.generators import Form, feeding, item_type, label_type, width_of
from ...kernels.compiler.jit import Array
from ...kernels.compiler.user_code import frozen, result_type
from ...kernels.functions import calls
from . import faults
from .keys import as_keys, label_of
from .space import Space


class Code:
    """A model's frozen functions, and the `layout` of its states and actions.

    `actions` is None if every state allows the actions of `action_keys`, which is otherwise empty.
    """

    def __init__(self, outcomes: Any, actions: Any, space: Space) -> None:
        self.outcomes, self.actions = frozen("outcomes", outcomes), None
        if space.shape is None:
            state = as_keys("start", list(space.starts))[1]
        else:
            state = Form(0 if isinstance(space.shape, int) else len(space.shape), named=space.named)
        if callable(actions):
            self.actions = frozen("actions", actions)
            action = _action_form(self.actions, state)
            self.action_keys = np.empty((0, max(action.width, 1)), np.int64)
        else:
            self.action_keys, action = as_keys("actions", actions, reals=True)
        self.layout = calls.CallLayout(state, action, space.sizes or None)


class Caller:
    """One thread's `frame` for calls of a model's code. It owns all that the addresses point to."""

    def __init__(self, code: Code, make_body: Callable[..., calls.Body]) -> None:
        self._layout, self._errors = code.layout, list[BaseException]()
        self.frame = np.zeros(1, calls.FRAME)
        self.key = np.zeros(max(code.layout.state.width, 1), np.int64)
        self._callbacks = [
            _compiled("outcomes(state, action)", make_body, code.outcomes, code.layout)
        ]
        self.frame["errors"] = id(self._errors)
        self.frame["outcomes_code"] = self._callbacks[0].address
        if code.actions is not None:
            lister = _compiled("actions(state)", calls.make_lister, code.actions, code.layout)
            self._callbacks.append(lister)
            self.frame["actions_code"] = lister.address

    def last_call(self, actions: Array) -> tuple[Any, Any]:
        """The state and action under way, given the keys of the actions of the last call."""
        state, at = label_of(self.key, self._layout.state), self.frame["action"].item()
        return state, faults.LISTING if at < 0 else label_of(actions[at], self._layout.action)

    def raise_fault(self, code: int, actions: Array) -> NoReturn:
        state, action = self.last_call(actions)
        if code == RAISED:
            raise faults.noted(self._errors.pop(), state, action)
        if code == calls.FULL:
            raise faults.endless(state, action)
        raise faults.no_action(state) if code == calls.NO_ACTION else faults.impure(state)


def _action_form(actions: Any, state: Form) -> Form:
    result = result_type("actions(state)", actions, label_type(state))
    if (width := width_of(item_type(result))) is None:
        raise TypeError(
            f"actions gives {item_type(result) or result}; beside an @njit function, expected it "
            "to return or yield integers, or tuples of integers"
        )
    return Form(width, named=getattr(item_type(result), "instance_class", None))


@lru_cache
def fed(function: Any) -> Any:
    return feeding(function, calls.consume)


@lru_cache
def _compiled(
    call: str, make_body: Callable[..., calls.Body], function: Any, layout: calls.CallLayout
) -> Callback:
    try:
        return compile_callback(make_body(fed(function), layout), calls.ARGUMENTS, builtin=False)
    except (NumbaError, TypeError) as error:
        raise TypeError(f"Numba cannot compile {call}: {_gist(error)}") from error
    except AssertionError as error:  # Numba gives no reason.
        raise TypeError(
            f"Numba cannot compile {call}. One cause is lists whose items differ in type, as with "
            "1 in one and 0.5 in another; yield the items instead"
        ) from error


def _gist(error: Exception) -> str:
    """The first problem in Numba's report, which goes on to list every caller, and its place."""
    text = re.sub(r"\x1b\[\d*m|Failed in nopython mode.*", "", str(error))
    place = re.search(r'File ".*", line \d+', text)
    problem = re.split(r"There are \d+ candidate|During:|File \"", text)[0].strip()
    return shortened(problem) + (f" ({shortened(place[0], 150)})" if place else "")
