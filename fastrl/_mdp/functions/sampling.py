"""Simulate a model that is not stored, as a compiled env that calls its function at each step."""

from functools import lru_cache
from typing import Any

import numpy as np

from ..._compiled_env.compiled_env import CompiledEnv
from ...kernels.compiler.callbacks import Callback, compile_callback
from ...kernels.compiler.generators import jitted_inline
from ...kernels.envs.compiled_env import ARGUMENTS, EnvLayout, make_advance
from ...kernels.functions import calls
from ..naming import Names
from .code import fed
from .keys import Keys
from .unstored import Unstored

_EXACT = 1e-9  # Where a row's sum is further from 1, each step first adds the row up.


class SampledEnv(CompiledEnv):
    """Its observations and actions are the model's numbers."""

    def __init__(self, model: Unstored, time_limit: int | None, labels: Names | None) -> None:
        self._model, self._terminates, self._labels = model, model.terminates, labels
        code, state = model.code, np.zeros((), calls.env_state(model.code.layout.state.width))
        sizes: dict[str, Any] = {"n_states": model.n_states, "n_actions": len(model.actions)}
        functions = code.outcomes, code.outcomes
        super().__init__(
            *functions, state=state, time_limit=time_limit, valid=code.actions, **sizes
        )

    def _compile(self, reset: Any, step: Any, valid: Any) -> None:
        model, space = self._model, self._model.space
        starts = tuple((space.position(s), p) for s, p in space.starts.items() if p > 0)
        actions, is_normalised = model.actions.keys.tobytes(), model.deviation <= _EXACT
        self._functions = reset, step, valid
        layouts = model.code.layout, self._layout
        self._code = _compiled(step, valid, *layouts, actions, starts, is_normalised)


@lru_cache
def _compiled(
    outcomes: Any,
    actions: Any,
    layout: calls.CallLayout,
    env_layout: EnvLayout,
    action_keys: bytes,
    starts: tuple[tuple[int, float], ...],
    is_normalised: bool,
) -> Callback:
    keys = np.frombuffer(action_keys, np.int64).reshape(env_layout.n_actions, -1).copy()
    cumulative = np.cumsum([p for _, p in starts], dtype=np.float64)
    first = np.array([number for number, _ in starts], np.int64), cumulative / cumulative[-1:]
    table, lister = Keys(layout.action, keys).table, actions and fed(actions)
    functions = calls.make_env(fed(outcomes), lister, layout, table, first, is_normalised)
    reset, step, valid = (function and jitted_inline(function) for function in functions)
    return compile_callback(make_advance(reset, step, valid, env_layout), ARGUMENTS, builtin=False)
