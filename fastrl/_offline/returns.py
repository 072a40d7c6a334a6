"""Returns and traces on the caller's own arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.transitions import Transitions
from .._td.method import TRACES, new_control, new_window
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.offline.returns import fill_lambda_returns, fill_n_step_returns
from ..kernels.td.credit.n_step import N_STEP_ENTRY
from ..kernels.td.credit.traces import mark_visits
from ..kernels.td.values.table import TOP_TWO, Table
from . import logs

_READER = logs.LogReader("rewards terminated truncated gamma")


def discounted_returns(
    rewards: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    *,
    gamma: float | ArrayLike,
    next_values: ArrayLike | None = None,
) -> Array:
    """Sum the discounted rewards from each step to the end of its episode.

    ``G[t] = r[t] + γ·G[t + 1]``.

    Parameters
    ----------
    rewards : array_like of shape (T,) or (T, N)
        The reward of each step, for one environment or for N.
    terminated : array_like of bool, shaped as `rewards`
        Whether the step reached a terminal state, whose value is 0.
    truncated : array_like of bool, shaped as `rewards`, optional
        Whether the episode was cut short at that step. The last step also ends an episode.
    gamma : float or array_like, shaped as `rewards`
        The discount, from 0 to 1, or one for each step.
    next_values : float or array_like, shaped as `rewards`, optional
        The value of the state that each step led to. It is read only where an episode ends without
        terminating, and is 0 by default.

    Returns
    -------
    ndarray
        The return from each step, in float64, shaped as `rewards`.

    Raises
    ------
    FloatingPointError
        If a return overflows float64.

    Examples
    --------
    >>> fastrl.discounted_returns([1, 1, 1, 4], [0, 0, 1, 1], gamma=0.5).tolist()
    [1.75, 1.5, 1.0, 4.0]
    """
    values = 0.0 if next_values is None else next_values
    return lambda_returns(rewards, values, terminated, truncated, gamma=gamma, lam=1.0)


def lambda_returns(
    rewards: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    *,
    gamma: float | ArrayLike,
    lam: float,
) -> Array:
    """Compute the λ-return from each step.

    ``G[t] = r[t] + γ·((1 − λ)·next_values[t] + λ·G[t + 1])``, which is equation 12.18 of Sutton and
    Barto. Where an episode is truncated, ``next_values[t]`` takes the place of ``G[t + 1]``.

    Parameters
    ----------
    rewards : array_like of shape (T,) or (T, N)
        The reward of each step, for one environment or for N.
    next_values : float or array_like, shaped as `rewards`
        The value of the state that each step led to. It is ignored where `terminated` is set.
    terminated : array_like of bool, shaped as `rewards`
        Whether the step reached a terminal state, whose value is 0.
    truncated : array_like of bool, shaped as `rewards`, optional
        Whether the episode was cut short at that step. The last step also ends an episode.
    gamma : float or array_like, shaped as `rewards`
        The discount, from 0 to 1, or one for each step.
    lam : float
        λ, from 0 for one-step targets to 1 for full returns.

    Returns
    -------
    ndarray
        The return from each step, in float64, shaped as `rewards`.

    Raises
    ------
    FloatingPointError
        If a return overflows float64.

    Examples
    --------
    >>> fastrl.lambda_returns([1, 2], [4, 0], [False, True], gamma=1, lam=0.5).tolist()
    [4.0, 2.0]
    """
    lam = check.fraction("lam", lam)
    shape, steps = _steps(rewards, next_values, terminated, truncated, gamma, only_ends=lam == 1)
    returns = np.empty(steps[0].shape)
    fill_lambda_returns(*steps, lam, returns)
    _require_finite(check.every(np.isfinite(returns)))
    return returns.reshape(shape)


def n_step_returns(
    rewards: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    *,
    gamma: float | ArrayLike,
    n_steps: int,
) -> Array:
    """Compute the n-step return from each step.

    ``G[t] = r[t] + γ·r[t + 1] + … + γⁿ·next_values[t + n − 1]``, with fewer terms near the end of
    an episode.

    Parameters
    ----------
    rewards : array_like of shape (T,) or (T, N)
        The reward of each step, for one environment or for N.
    next_values : float or array_like, shaped as `rewards`
        The value of the state that each step led to. It is ignored where `terminated` is set.
    terminated : array_like of bool, shaped as `rewards`
        Whether the step reached a terminal state, whose value is 0.
    truncated : array_like of bool, shaped as `rewards`, optional
        Whether the episode was cut short at that step. The last step also ends an episode.
    gamma : float or array_like, shaped as `rewards`
        The discount, from 0 to 1, or one for each step.
    n_steps : int
        How many rewards a return sums before it bootstraps.

    Returns
    -------
    ndarray
        The return from each step, in float64, shaped as `rewards`.

    Raises
    ------
    FloatingPointError
        If a return overflows float64.

    Examples
    --------
    >>> fastrl.n_step_returns([1, 1, 1], [8, 8, 0], [0, 0, 1], gamma=0.5, n_steps=2).tolist()
    [3.5, 1.5, 1.0]
    """
    n_steps = check.count("n_steps", n_steps, least=1)
    shape, steps = _steps(rewards, next_values, terminated, truncated, gamma)
    returns = Table(np.zeros(steps[0].shape), np.empty(0, TOP_TWO), np.empty(0, np.int32))
    if returns.q.size:
        n_envs = returns.q.shape[1]
        window = new_window(np.empty((n_envs, min(n_steps, shape[0])), N_STEP_ENTRY))
        fill_n_step_returns(*steps, window, control := new_control(), returns)
        _require_finite(not control["diverged"][0])
    return returns.q.reshape(shape)


def update_traces(
    traces: Array,
    visits: ArrayLike,
    *,
    gamma: float,
    lam: float,
    trace: str = "accumulating",
    alpha: float | None = None,
) -> None:
    """Update eligibility traces in place, for one visit or a sequence of them.

    Each visit in turn decays all traces by γλ, and then marks the visited entry.

    Parameters
    ----------
    traces : ndarray of shape (S,) or (S, A)
        The traces: float32 or float64, or a CPU tensor.
    visits : array_like of int
        For (S,) traces, a state or a sequence of states. For (S, A) traces, a pair of state and
        action, a list or (n, 2) array of pairs, or a tuple of two arrays as in indexing.
    gamma : float
        The discount, from 0 to 1.
    lam : float
        The decay of the traces, λ, from 0 to 1.
    trace : {"accumulating", "replacing", "dutch"}, default "accumulating"
        A mark turns a trace z into z + 1, 1, or (1 − α)·z + 1 respectively.
    alpha : float, optional
        The step size α, which only dutch traces need.

    Examples
    --------
    >>> traces = np.zeros(3)
    >>> fastrl.update_traces(traces, [0, 1, 0], gamma=1, lam=0.5)
    >>> traces.tolist()
    [1.25, 0.5, 0.0]
    """
    by_pair = getattr(traces, "ndim", None) == 2
    table = check.table("traces", traces, "(S,) or (S, A)", 2 if by_pair else 1)
    decay = check.fraction("gamma", gamma) * check.fraction("lam", lam)
    trace = check.choice("trace", trace, TRACES)
    if trace == "dutch" and alpha is None:
        raise TypeError("dutch traces need alpha=")
    alpha = 0.0 if alpha is None else check.fraction("alpha", alpha)
    if by_pair:
        states, actions = _pairs(visits, table.shape)
    else:
        states = np.array(check.indices("visits", check.column("visits", visits), len(table)))
        table, actions = table[:, None], np.zeros_like(states)
    table *= decay ** len(states)
    mark_visits(table, states, actions, decay, alpha, trace == "replacing", trace == "dutch")


def _pairs(visits: Any, shape: tuple[int, ...]) -> tuple[Array, Array]:
    pairs = check.numeric("visits", visits)
    if isinstance(visits, tuple) and pairs.ndim == 2 and len(visits) == 2:
        if pairs.shape == (2, 2) and isinstance(visits[0], tuple):
            raise ValueError(f"visits is {visits}, which is ambiguous; pass a list of pairs")
        pairs = pairs.T
    if pairs.ndim not in (1, 2) or (pairs.shape[-1] != 2 and pairs.size):
        raise ValueError(f"visits has shape {pairs.shape}; expected pairs of state and action")
    pairs = pairs.reshape(-1, 2)
    states = check.indices("visits", pairs, shape[0], [False, True])[:, 0]
    actions = check.indices("visits", pairs, shape[1], [True, False])[:, 1]
    return states.copy(), actions.copy()


def _steps(
    rewards: Any,
    next_values: Any,
    terminated: Any,
    truncated: Any,
    gamma: Any,
    only_ends: bool = False,
) -> tuple[tuple[int, ...], tuple[Array, Array, Array, Array, Array]]:
    """Check the arrays. Return the caller's shape, and the first arguments of both kernels.

    With `only_ends`, a next value is read only where an episode ends.
    """
    rewards = check.numeric("rewards", rewards)
    if (shape := rewards.shape) == () or len(shape) > 2:
        raise ValueError(f"rewards has shape {shape}; expected (T,) or (T, N)")
    full = shape[0], shape[1] if len(shape) == 2 else 1
    shapes = [full, shape[:1]] if full[1] == 1 else [full]

    def read(name: str, values: Any, *others: tuple[int, ...]) -> Array:
        if (array := check.numeric(name, values)).shape not in (*shapes, *others):
            raise ValueError(f"{name} has shape {array.shape} but rewards has {shape}")
        return array.reshape(shape) if array.ndim else array

    def plain(array: Array, dtype: type) -> Array:
        grid = array.reshape(full if array.ndim else (1, 1))
        return check.read_only(np.ascontiguousarray(grid, dtype))

    terminated = read("terminated", terminated)
    truncated = None if truncated is None else read("truncated", truncated)
    gamma = check.fraction("gamma", gamma) if check.is_lone(gamma) else read("gamma", gamma)
    log = Transitions(None, None, rewards, None, terminated, truncated, gamma=gamma)
    log = _READER.checked(log)
    ended, values = logs.episode_ends(log), read("next_values", next_values, ())
    if only_ends and values.ndim and not check.every(np.isfinite(values)):
        values = np.where(ended, values, 0)
    check.finite("next_values", values, log.terminated if values.ndim else False)
    flags, gammas = (plain(log.terminated, bool), plain(ended, bool)), np.asarray(gamma)
    return shape, (plain(log.reward, float), plain(values, float), *flags, plain(gammas, float))


def _require_finite(finite: bool) -> None:
    if not finite:
        raise FloatingPointError("the returns overflow float64")
