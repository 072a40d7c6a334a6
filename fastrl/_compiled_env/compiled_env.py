"""An environment written as two functions, which learners run in their compiled loop."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._utils import checks as check
from .._utils.bounds import bounds
from ..kernels.compiler import NumbaError, from_dtype, types
from ..kernels.compiler.callbacks import Callback, compile_callback
from ..kernels.compiler.coerce import REAL, is_integers, storable
from ..kernels.compiler.jit import Array
from ..kernels.compiler.pointers import GENERATOR
from ..kernels.compiler.rounding import refuse_rounding
from ..kernels.compiler.user_code import frozen, result_type
from ..kernels.envs import classic
from ..kernels.envs.compiled_env import ARGUMENTS, EnvLayout, make_advance
from .instance import EnvInstance

if TYPE_CHECKING:
    import gymnasium as gym


class CompiledEnv:
    """An environment written as functions that Numba compiles.

    Learners run it inside their compiled loop. The object only describes the env and never
    changes: each learner works on its own copy of `state`, with its own generator.

    The functions may be plain or ``@njit``. They change `state` in place, and draw random numbers
    only from `rng`, a `numpy.random.Generator`. Give either `n_states`, or `low` and `high`. With
    neither, observations are integers of any size or tuples of them, and a learner's table grows.

    The env keeps the values that their global and closure variables have when it is made.

    Parameters
    ----------
    reset : callable
        ``reset(state, rng)`` begins an episode and returns the first observation.
    step : callable
        ``step(state, action, rng)`` returns ``(observation, reward, terminated)``, optionally
        followed by ``truncated`` and then ``duration``.
    state : array_like
        The env's variables and parameters, of any numeric or structured dtype. A structured array
        of shape () reaches the functions as its one record.
    n_actions : int
        The number of actions.
    n_states : int, optional
        Observations are integers from 0 to ``n_states - 1``.
    low : array_like or gymnasium.spaces.Box, optional
        Observations are tuples or 1-D arrays with these lower bounds. A Box gives both bounds.
    high : array_like, optional
        Their upper bounds, unless `low` is a Box.
    time_limit : int, optional
        The number of steps after which an episode is truncated.
    valid : callable, optional
        ``valid(state, mask)`` sets True, in an all-False mask, for each action that is allowed.

    Raises
    ------
    TypeError
        If Numba cannot compile a function, or one returns the wrong types.
    ValueError
        If a function, or a helper that it calls, stores a float in integers of `state`.

    See Also
    --------
    check_env : Find faults that a run would not notice.

    Examples
    --------
    >>> def reset(state, rng):
    ...     state[0] = 0
    ...     return 0
    >>> def step(state, action, rng):
    ...     state[0] += action
    ...     return state[0], -1.0, state[0] == 3
    >>> corridor = fastrl.CompiledEnv(reset, step, state=[0], n_actions=2, n_states=4)
    >>> env = corridor.to_gymnasium()
    >>> observation, info = env.reset(seed=0)
    >>> env.step(1)[:3]
    (1, -1.0, False)
    """

    _terminates = True  # False only if it is known that no step can end an episode.
    _labels: Any = None  # Those of the model that it simulates, if that has any.

    def __init__(
        self,
        reset: Callable[..., Any],
        step: Callable[..., Any],
        *,
        state: ArrayLike,
        n_actions: int,
        n_states: int | None = None,
        low: ArrayLike | gym.spaces.Box | None = None,
        high: ArrayLike | None = None,
        time_limit: int | None = None,
        valid: Callable[..., Any] | None = None,
    ) -> None:
        continuous = low is not None or high is not None
        if n_states is not None and continuous:
            raise TypeError("expected either n_states, or low and high")
        self._n_states = None if n_states is None else check.count("n_states", n_states, 1, 2**53)
        self._bounds = bounds(low, high) if continuous else (None, None)
        self._time_limit = None if time_limit is None else check.count("time_limit", time_limit, 1)
        self._state = _initial_state(state)
        width = None if n_states is not None or continuous else _width(reset, self._state)
        self._layout = EnvLayout(
            self._state.dtype,
            self._state.shape,
            n_inputs=(width or 1) if self.low is None else len(self.low),
            n_actions=check.count("n_actions", n_actions, 1, check.MAX_PAIRS),
            finite=n_states is not None,
            width=width,
        )
        self._compile(reset, step, valid)

    @property
    def n_actions(self) -> int:
        """The number of actions."""
        return self._layout.n_actions

    @property
    def n_states(self) -> int | None:
        """The number of states, or None if observations are continuous or of any size."""
        return self._n_states

    @property
    def low(self) -> Array | None:
        """The lower bounds of an observation, (n_inputs,), or None for state indices."""
        return self._bounds[0]

    @property
    def high(self) -> Array | None:
        """The upper bounds of an observation, (n_inputs,), or None for state indices."""
        return self._bounds[1]

    @property
    def time_limit(self) -> int | None:
        """The number of steps after which an episode is truncated, or None."""
        return self._time_limit

    @property
    def masked(self) -> bool:
        """Whether the env has a `valid` function."""
        return self._functions[2] is not None

    @property
    def state(self) -> Array:
        """The state before the first reset, read-only."""
        return self._state

    def to_gymnasium(self) -> gym.Env[Any, Any]:
        """Make a Gymnasium env that runs these functions.

        Most agents ignore masks, so it replaces an invalid action with the nearest valid one.

        Returns
        -------
        gymnasium.Env
            A new env that applies the time limit. Its info holds ``"duration"``, and
            ``"action_mask"`` if `masked`.
        """
        from .gym_env import CompiledGymEnv

        return CompiledGymEnv(self)

    def _start(self, seed: check.Seed) -> EnvInstance:
        """An instance with its own state and generator, not yet reset."""
        return EnvInstance(self, np.random.Generator(np.random.SFC64(check.seeds(seed, 2))))

    def _compile(self, reset: Any, step: Any, valid: Any) -> None:
        modules = {getattr(function, "__module__", None) for function in (reset, step)}
        if valid is None and modules == {classic.__name__}:
            self._functions: tuple[Any, Any, Any] = reset, step, None
            self._code = _stock_code(reset, step, self._layout)
        else:
            self._functions = frozen_functions(reset, step, valid)
            self._code = user_code(*self._functions, self._layout)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_code"}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._state = check.read_only(self._state)
        if self.low is not None:
            self._bounds = bounds(*self._bounds)
        self._compile(*self._functions)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __repr__(self) -> str:
        kind = f"n_states={self.n_states}" if self.n_states else f"low={self.low}, high={self.high}"
        kind = f"{kind}, " if self._layout.width is None else ""
        return (
            f"CompiledEnv({self._functions[1].__name__}, n_actions={self.n_actions}, {kind}"
            f"time_limit={self.time_limit})"
        )


def _initial_state(given: Any) -> Array:
    structured = getattr(getattr(given, "dtype", None), "names", None)
    state = np.array(given if structured else np.atleast_1d(check.numeric("state", given)))
    unsupported_float = state.dtype.kind == "f" and state.itemsize not in (4, 8)
    state = state.astype(np.float64 if unsupported_float else state.dtype.newbyteorder("="))
    with suppress(NumbaError):
        from_dtype(state.dtype)
        if not state.dtype.hasobject:
            return check.read_only(state.copy(order="C"))
    raise TypeError(f"state has dtype {state.dtype}, which Numba cannot hold")


def _state_type(dtype: np.dtype[Any], shape: tuple[int, ...]) -> Any:
    return types.Array(from_dtype(dtype), len(shape), "C") if shape else from_dtype(dtype)


def _width(reset: Any, state: Array) -> int:
    """The length of the tuples that an env returns, or 0 for integers."""
    arguments = _state_type(state.dtype, state.shape), GENERATOR
    kind = result_type("reset(state, rng)", frozen("reset", reset), *arguments)
    if not is_integers(kind):
        raise TypeError(
            f"reset returns an observation of type {kind}; expected an integer or a tuple of "
            "them, or else either n_states, or low and high"
        )
    return len(kind) if isinstance(kind, types.BaseTuple) else 0


@lru_cache
def _stock_code(reset: Any, step: Any, layout: EnvLayout) -> Callback:
    """The callback for a built-in env. The cache's stamp covers its source, so it is cached."""
    advance = make_advance(reset, step, None, layout)
    sizes = "_".join(map(str, [layout.dtype.name, *layout.shape, *layout[2:]]))
    advance.__qualname__ = f"{reset.__name__}_{step.__name__}_{sizes}"  # It names the cache file.
    return compile_callback(advance, ARGUMENTS, builtin=True)


def frozen_functions(
    reset: Any, step: Any, valid: Any, strict: bool = False
) -> tuple[Any, Any, Any]:
    """Jitted copies with the values that they read now. `strict` overrides `boundscheck=False`."""
    copy = partial(frozen, strict=strict)
    return copy("reset", reset), copy("step", step), None if valid is None else copy("valid", valid)


@lru_cache
def user_code(reset: Any, step: Any, valid: Any, layout: EnvLayout) -> Callback:
    """The callback for an env's frozen functions."""
    state = _state_type(layout.dtype, layout.shape)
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
        refuse_rounding(valid, state, types.boolean[::1])
    refuse_rounding(reset, state, GENERATOR)
    refuse_rounding(step, state, types.int64, GENERATOR)
    return compile_callback(make_advance(reset, step, valid, layout), ARGUMENTS, builtin=False)


def _check_observation(name: str, kind: Any, layout: EnvLayout) -> None:
    if (width := layout.width) is not None:
        fits = is_integers(kind) and width == (
            len(kind) if isinstance(kind, types.BaseTuple) else 0
        )
        expected = f"a tuple of {width} integers" if width else "an integer"
    else:
        fits = isinstance(kind, REAL) if layout.finite else storable(kind)
        expected = "an integer" if layout.finite else "a tuple or a 1-D array of numbers"
    if not fits:
        raise TypeError(f"{name} returns an observation of type {kind}; expected {expected}")
