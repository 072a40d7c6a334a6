"""Turn the originals' `epsilon` and `max_iter` into calls of fastrl's solvers."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

import fastrl

from .._utils import checks as check
from ..kernels.compiler.jit import Array

_NEARLY_EXACT = 1e-7  # An exact method warns only above this relative error.


class DefaultCap(int):
    """A `max_iter` that the user did not choose. It equals the original's, but limits nothing."""


def chosen_cap(max_iter: Any) -> int | None:
    """The user's own `max_iter`, or None if there is none."""
    if max_iter is None or isinstance(max_iter, DefaultCap):
        return None
    if check.number("max_iter", plain(max_iter)) >= check.UNLIMITED:
        return None
    return check.count("max_iter", plain(max_iter), least=1)


def refuse_overrides(solver: Any, *names: str) -> None:
    """The originals' solvers call these methods. To ignore a user's would solve another problem."""
    for name in names:
        method = getattr(solver, name, None)
        package = getattr(method, "__globals__", {}).get("__name__", "").partition(".")[0]
        if method is not None and package not in ("fastrl", "quantecon"):
            raise NotImplementedError(
                f"{type(solver).__name__} overrides {name}, which fastrl's solvers do not call; "
                "call it from a loop of your own, or use the original library for this class"
            )


def plain(value: Any) -> Any:
    """The originals read a flag as an integer, and an array of one number as that number."""
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    return int(value) if isinstance(value, bool) else value


def expectation(rows: Any, v: Array) -> Array:
    """`rows @ v`, except that an infinite value counts only where its probability is above 0."""
    finite = np.isfinite(v)
    if check.every(finite):
        return rows @ np.ascontiguousarray(v)  # Strides would change the last bits.
    result = rows @ np.where(finite, v, 0.0)
    for value in np.unique(v[~finite]):
        result[rows @ (np.isnan(v) if np.isnan(value) else v == value).astype(float) > 0] += value
    return result


def optimise(
    mdp: fastrl.MDP,
    gamma: float,
    epsilon: float | None = None,
    cap: int | None = None,
    start: Array | None = None,
    method: Callable[..., fastrl.Solution] = fastrl.policy_iteration,
) -> fastrl.Solution:
    """Values within `epsilon` / 2 of the optimum, or without `epsilon` as exact as float64 allows.

    `method` and `start` affect the answer only if `cap` stops the solve. So without a cap this runs
    `fastrl.solve`, which is faster.
    """
    tol = min(epsilon or 0, sys.float_info.max) / 2 or _exact_tolerance(mdp, gamma)
    with no_warning():
        if cap is None:
            found = fastrl.solve(mdp, gamma=gamma, tol=tol)
        else:
            found = method(mdp, gamma=gamma, tol=tol, v0=start, max_iterations=cap)
    return _checked(found, tol, cap)


def improve_policy(mdp: fastrl.MDP, gamma: float, policy: Array, cap: int) -> fastrl.Solution:
    """Evaluate at most `cap` policies, starting with `policy`. Return the last, with its values.

    The originals count iterations this way, and programs use a cap of 1 to evaluate a policy. Only
    the result's `v`, `policy`, `iterations` and `error_bound` are meaningful.
    """
    tol, v, used = _exact_tolerance(mdp, gamma), policy_values(mdp, gamma, policy), 1
    with no_warning():
        if cap > 1:
            found = fastrl.policy_iteration(mdp, gamma=gamma, tol=tol, v0=v, max_iterations=cap - 1)
            if found.converged:
                return found
            policy, used = found.policy, found.iterations + 1
            v = policy_values(mdp, gamma, policy)
        swept = fastrl.value_iteration(mdp, gamma=gamma, tol=tol, v0=v, max_iterations=1)
    bound = swept.error_bound + abs(swept.v - v).max()
    found = replace(swept, v=v, policy=policy, iterations=used, error_bound=bound)
    return _checked(found, tol, cap)


def policy_values(mdp: fastrl.MDP, gamma: float, policy: Array) -> Array:
    tol = _exact_tolerance(mdp, gamma)
    with no_warning():
        found = fastrl.evaluate_policy(mdp, policy, gamma=gamma, tol=tol)
    return _checked(found, tol, None).v


def greedy_backup(mdp: fastrl.MDP, gamma: float, v: Any) -> tuple[Array, Array]:
    """The backup of `v` and its greedy policy, from a single sweep."""
    step = fastrl.backward_induction(mdp, 1, gamma=gamma, v_final=v, progress=False)
    return step.v[0], step.policy[0]


class _Exact(float):
    """Marks a tolerance that an exact method chose itself, and that float64 may not reach."""


def _exact_tolerance(mdp: fastrl.MDP, gamma: float) -> float:
    """1e-12 of the largest possible value, but at most 1e-9 in case one action has a huge cost."""
    size = float(abs(mdp._dynamics.reward).max()) / (1 - gamma if gamma < 1 else 1)
    return _Exact(min(1e-12 * size, 1e-9) or 1e-9)


@contextmanager
def no_warning() -> Iterator[None]:
    """Suppress the solvers' own warning, which names arguments that the originals do not have."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=fastrl.ConvergenceWarning, module=__package__)
        yield


def _checked(found: fastrl.Solution, tol: float, cap: int | None) -> fastrl.Solution:
    """Return `found`, with a warning in the originals' terms if it missed `tol`."""
    bound = found.error_bound
    if bound <= tol or (isinstance(tol, _Exact) and bound <= _NEARLY_EXACT * abs(found.v).max()):
        return found
    reason = "float64 cannot resolve a smaller error; allow a larger epsilon, or lower the discount"
    if cap is not None and found.iterations >= cap:
        reason = f"max_iter is {cap}; raise it, or leave it out"
    warn(f"the values did not converge, and may be off by {bound:.3g}: {reason}")
    return found


def warn(message: str) -> None:
    warnings.warn(message, fastrl.ConvergenceWarning, _callers_level())


def _callers_level() -> int:
    """The `stacklevel` of the user's own line."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("fastrl."):
        level, frame = level + 1, frame.f_back
    return level
