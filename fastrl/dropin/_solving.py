"""Turn the originals' `epsilon` and `max_iter` into calls of fastrl's solvers."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

import fastrl

from .._utils import checks as check
from ..kernels.compiler.jit import Array

_NEARLY_EXACT = 1e-7  # the relative error above which an exact method admits to falling short


class DefaultCap(int):
    """A `max_iter` that the user did not choose. It reads as the original's, and stops nothing."""


class Outcome(NamedTuple):
    v: Array
    policy: Array
    iterations: int
    error_bound: float


def chosen_cap(max_iter: Any) -> int | None:
    if max_iter is None or isinstance(max_iter, DefaultCap):
        return None
    return check.count("max_iter", max_iter, least=1)


def optimise(
    method: Callable[..., fastrl.Solution],
    mdp: fastrl.MDP,
    gamma: float,
    epsilon: float | None,
    cap: int | None,
    start: Array | None,
) -> Outcome:
    """Values within `epsilon` / 2, or with None as exact as float64 can prove.

    Only a cap lets `method` and `start` show in the answer, so without one the fastest is used.
    """
    tol = (epsilon or 0) / 2 or _exact_tolerance(mdp, gamma)
    with _unwarned():
        if cap is None:
            found = fastrl.solve(mdp, gamma=gamma, tol=tol)
        else:
            found = method(mdp, gamma=gamma, tol=tol, v0=start, max_iterations=cap)
    return _judged(Outcome(found.v, found.policy, found.iterations, found.error_bound), tol, cap)


def improve_policy(mdp: fastrl.MDP, gamma: float, policy: Array, cap: int) -> Outcome:
    """The last of at most `cap` policies, of which `policy` is the first, and its own values.

    That is how the originals count, and programs use a cap of 1 to evaluate a policy.
    """
    tol, v, used = _exact_tolerance(mdp, gamma), policy_values(mdp, gamma, policy), 1
    with _unwarned():
        if cap > 1:
            found = fastrl.policy_iteration(mdp, gamma=gamma, tol=tol, v0=v, max_iterations=cap - 1)
            if found.converged:
                return Outcome(found.v, found.policy, found.iterations, found.error_bound)
            policy, used = found.policy, found.iterations + 1
            v = policy_values(mdp, gamma, policy)
        swept = fastrl.value_iteration(mdp, gamma=gamma, tol=tol, v0=v, max_iterations=1)
    return _judged(Outcome(v, policy, used, swept.error_bound + abs(swept.v - v).max()), tol, cap)


def policy_values(mdp: fastrl.MDP, gamma: float, policy: Array) -> Array:
    tol = _exact_tolerance(mdp, gamma)
    with _unwarned():
        found = fastrl.evaluate_policy(mdp, policy, gamma=gamma, tol=tol)
    return _judged(Outcome(found.v, policy, found.iterations, found.error_bound), tol, None).v


def greedy_backup(mdp: fastrl.MDP, gamma: float, v: Any) -> tuple[Array, Array]:
    """The backup of `v` and its greedy policy, from a single sweep."""
    step = fastrl.backward_induction(mdp, 1, gamma=gamma, v_final=v, progress=False)
    return step.v[0], step.policy[0]


class _Exact(float):
    """A tolerance that the user did not ask for, and that float64 may be unable to prove."""


def _exact_tolerance(mdp: fastrl.MDP, gamma: float) -> float:
    # The ceiling keeps a huge penalty on one action from loosening every value.
    size = float(abs(mdp._dynamics.model.reward).max()) / (1 - gamma if gamma < 1 else 1)
    return _Exact(min(1e-12 * size, 1e-9) or 1e-9)


@contextmanager
def _unwarned() -> Iterator[None]:
    """Hold back the solvers' warning, which names arguments that the user never saw."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=fastrl.ConvergenceWarning, module=__name__)
        yield


def _judged(outcome: Outcome, tol: float, cap: int | None) -> Outcome:
    if outcome.error_bound <= tol:
        return outcome
    if isinstance(tol, _Exact) and outcome.error_bound <= _NEARLY_EXACT * np.abs(outcome.v).max():
        return outcome
    capped = cap is not None and outcome.iterations >= cap
    reason = f"max_iter is {cap}" if capped else "no less can be proved in float64"
    message = f"stopped with values that may be off by {outcome.error_bound:.3g}: {reason}"
    warnings.warn(message, fastrl.ConvergenceWarning, _callers_level())
    return outcome


def _callers_level() -> int:
    """The `stacklevel` of the user's own line."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("fastrl."):
        level, frame = level + 1, frame.f_back
    return level
