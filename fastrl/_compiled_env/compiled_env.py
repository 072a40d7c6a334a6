"""An environment written as two functions, which learners run in their compiled loop."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._utils import checks as check
from .._utils.bounds import bounds
from ..kernels.compiler import NumbaError, from_dtype, types
from ..kernels.compiler.callbacks import compile_callback
from ..kernels.compiler.coerce import REAL, storable
from ..kernels.compiler.jit import Array
from ..kernels.compiler.pointers import GENERATOR
from ..kernels.compiler.user_code import jitted, refuse_rounding, result_type, with_bounds_checks
from ..kernels.envs import classic
from ..kernels.envs.compiled_env import ARGUMENTS, EnvLayout, make_advance
from .instance import EnvInstance

if TYPE_CHECKING:
    import gymnasium as gym


class CompiledEnv:
    """An environment whose functions Numba compiles. They change `state` in place.

    - `reset(state, rng)` begins an episode and returns the observation.
    - `step(state, action, rng)` returns `(observation, reward, terminated)`, which `truncated` and
      then `duration` may follow.
    - `valid(state, mask)`, if given, sets True in an all-False mask for each action allowed now.

    An observation is an integer below `n_states`, or a tuple or 1-D array of numbers between `low`
    and `high`. `state` is an array of any numeric or structured dtype, and may hold parameters; a
    structured array of shape () arrives as its one record. `rng` is a `np.random.Generator`.

    The object only describes the env, and never changes: each user works on a copy of `state`.
    """

    def __init__(
        self,
        reset: Callable[..., Any],
        step: Callable[..., Any],
        *,
        state: ArrayLike,
        n_actions: int,
        n_states: int | None = None,
        low: Any = None,
        high: ArrayLike | None = None,
        time_limit: int | None = None,
        valid: Callable[..., Any] | None = None,
    ) -> None:
        if (n_states is None) == (low is None and high is None):
            raise TypeError("expected either n_states, or low and high")
        self._n_states = None if n_states is None else check.count("n_states", n_states, 1, 2**53)
        self._bounds = bounds(low, high) if n_states is None else (None, None)
        self._time_limit = None if time_limit is None else check.count("time_limit", time_limit, 1)
        self._state = _initial_state(state)
        self._layout = EnvLayout(
            self._state.dtype,
            self._state.shape,
            n_inputs=1 if self.low is None else len(self.low),
            n_actions=check.count("n_actions", n_actions, 1, check.MAX_PAIRS),
            finite=n_states is not None,
        )
        masking = None if valid is None else jitted("valid", valid)
        self._functions = jitted("reset", reset), jitted("step", step), masking
        self._address: int = self._compile()

    @property
    def n_actions(self) -> int:
        return self._layout.n_actions

    @property
    def n_states(self) -> int | None:
        """None if observations are continuous."""
        return self._n_states

    @property
    def low(self) -> Array | None:
        """The least observation, (n_inputs,), or None if observations are state indices."""
        return self._bounds[0]

    @property
    def high(self) -> Array | None:
        return self._bounds[1]

    @property
    def time_limit(self) -> int | None:
        """The number of steps after which an episode is truncated."""
        return self._time_limit

    @property
    def masked(self) -> bool:
        """Whether it has a `valid` function."""
        return self._functions[2] is not None

    @property
    def state(self) -> Array:
        """The state before the first reset, read-only."""
        return self._state

    def to_gymnasium(self) -> "gym.Env[Any, Any]":
        """A new Gymnasium env, with `info["action_mask"]` if masked, and `info["duration"]`.

        Most agents know nothing of masks, so it replaces an invalid action with the nearest valid.
        """
        from .gym_env import CompiledGymEnv

        return CompiledGymEnv(self)

    def _start(self, seed: check.Seed) -> EnvInstance:
        """An instance with its own state and generator, which awaits its first reset."""
        return EnvInstance(self, np.random.Generator(np.random.SFC64(check.seeds(seed, 2))))

    def _compile(self) -> int:
        reset, step, valid = self._functions
        if valid is None and reset.__module__ == step.__module__ == classic.__name__:
            return _stock_code(reset.py_func, step.py_func, self._layout).address
        return user_code(*self._functions, self._layout).address

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._state = check.read_only(self._state)
        if self.n_states is None:
            self._bounds = bounds(*self._bounds)
        self._address = self._compile()

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __repr__(self) -> str:
        seen = f"n_states={self.n_states}" if self.n_states else f"low={self.low}, high={self.high}"
        return (
            f"CompiledEnv({self._functions[1].__name__}, n_actions={self.n_actions}, {seen}, "
            f"time_limit={self.time_limit})"
        )


def _initial_state(given: Any) -> Array:
    structured = getattr(getattr(given, "dtype", None), "names", None)
    state = np.array(given if structured else np.atleast_1d(check.numeric("state", given)))
    odd_float = state.dtype.kind == "f" and state.itemsize not in (4, 8)
    state = state.astype(np.float64 if odd_float else state.dtype.newbyteorder("="))
    try:
        from_dtype(state.dtype)
    except NumbaError as error:
        raise TypeError(f"state has dtype {state.dtype}, which Numba cannot hold") from error
    if state.dtype.hasobject:
        raise TypeError(f"state has dtype {state.dtype}, which Numba cannot hold")
    return check.read_only(state.copy(order="C"))


@lru_cache
def _stock_code(reset: Any, step: Any, layout: EnvLayout) -> Any:
    """Our own functions stand among the kernels, whose stamp makes them safe to keep on disk."""
    advance = make_advance(reset, step, None, layout)
    sizes = "_".join(map(str, [layout.dtype.name, *layout.shape, *layout[2:]]))
    advance.__qualname__ = f"{reset.__name__}_{step.__name__}_{sizes}"  # names the cache's file
    return compile_callback(advance, ARGUMENTS, builtin=True)


@lru_cache
def user_code(reset: Any, step: Any, valid: Any, layout: EnvLayout, strict: bool = False) -> Any:
    """The callback for an env's jitted functions. If `strict`, none may forgo bounds checks."""
    reset, step, valid = (with_bounds_checks(function, strict) for function in (reset, step, valid))
    element = from_dtype(layout.dtype)
    state = types.Array(element, len(layout.shape), "C") if layout.shape else element

    _check_observation("reset", result_type("reset(state, rng)", reset, state, GENERATOR), layout)
    result = result_type("step(state, action, rng)", step, state, types.int64, GENERATOR)
    flag = types.Boolean, types.Integer
    if not (
        isinstance(result, types.BaseTuple)
        and 3 <= len(result) <= 5
        and all(map(isinstance, result.types[1:], [REAL, flag, flag, REAL]))
    ):
        raise TypeError(
            f"step returns {result}; expected (observation, reward, terminated), "
            "which truncated and then duration may follow"
        )
    _check_observation("step", result[0], layout)
    if valid is not None:
        returned = result_type("valid(state, mask)", valid, state, types.boolean[::1])
        if returned != types.none:
            raise TypeError(f"valid returns {returned}; expected it to fill the mask in place")
    refuse_rounding(reset)
    refuse_rounding(step)
    return compile_callback(make_advance(reset, step, valid, layout), ARGUMENTS, builtin=False)


def _check_observation(name: str, kind: Any, layout: EnvLayout) -> None:
    if not (isinstance(kind, REAL) if layout.finite else storable(kind)):
        expected = "an integer" if layout.finite else "a tuple or a 1-D array of numbers"
        raise TypeError(f"{name} returns an observation of type {kind}; expected {expected}")
