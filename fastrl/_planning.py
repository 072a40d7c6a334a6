"""Discounted values of a model, with a proven bound on their error."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _checks as check
from ._mdp import MDP
from ._rows import Rows
from .kernels import bellman
from .kernels.jit import Array

_EPS = float(np.finfo(np.float64).eps)


class ConvergenceWarning(RuntimeWarning):
    """A solver stopped before its error bound reached `tol`."""


@dataclass(frozen=True, eq=False)
class Solution:
    """max|v − truth| ≤ error_bound always holds; `converged` means error_bound ≤ tol."""

    v: Array  # (S,)
    q: Array  # (S, A), −inf where not valid
    policy: Array
    error_bound: float
    iterations: int
    converged: bool

    def __repr__(self) -> str:
        outcome = "converged" if self.converged else "not converged"
        return (
            f"Solution({len(self.v):,} states, {outcome} after {self.iterations:,} iterations, "
            f"error_bound={self.error_bound:.2g})"
        )


def value_iteration(
    mdp: MDP,
    *,
    gamma: float,
    tol: float = 1e-6,
    v0: ArrayLike | None = None,
    max_iterations: int | None = None,
) -> Solution:
    """Repeat v[s] ← max_a (r(s, a) + γ·Σ p(s′ | s, a)·v[s′]) until v is within `tol` of optimal.

    It starts from `v0`, (S,), or from zeros, and needs γ < 1. If `max_iterations` or float64's
    precision stops it short, it warns, and `error_bound` still holds.
    """
    gamma, tol = _arguments(mdp, gamma, tol)
    values = np.zeros(2 * mdp.n_states)
    if v0 is not None:
        start = check.shaped("v0", check.floats("v0", v0), (mdp.n_states,))
        values[: mdp.n_states] = check.finite("v0", start)
    limit = check.limit("max_iterations", max_iterations, least=1)
    values, bound, iterations = _iterate(mdp, values, gamma, tol, limit)
    q = _action_values(mdp, values, gamma)
    v = np.where(mdp.terminal, 0.0, q.max(axis=1))
    return Solution(v, q, q.argmax(axis=1), bound, iterations, bound <= tol)


def evaluate_policy(mdp: MDP, policy: ArrayLike, *, gamma: float, tol: float = 1e-6) -> Solution:
    """The values of a policy, actions (S,) or probabilities (S, A), to within `tol`."""
    gamma, tol = _arguments(mdp, gamma, tol)
    policy = check.policy(policy, mdp.valid.shape, mdp.valid, mdp.terminal)
    chain = _following(mdp, policy)
    values, bound, iterations = _iterate(chain, np.zeros(2 * mdp.n_states), gamma, tol)
    v = _action_values(chain, values, gamma).ravel()
    values[: mdp.n_states] = v
    return Solution(v, _action_values(mdp, values, gamma), policy, bound, iterations, bound <= tol)


def _arguments(mdp: Any, gamma: Any, tol: Any) -> tuple[float, float]:
    if not isinstance(mdp, MDP):
        raise TypeError(f"mdp is {mdp!r}; expected a fastrl.MDP, such as MDP.from_gymnasium gives")
    if check.fraction("gamma", gamma) == 1:
        raise ValueError("gamma is 1; expected less, which the error bound needs")
    return float(gamma), check.positive("tol", tol)


def _following(mdp: MDP, policy: Array) -> MDP:
    """The model with one action, which is to follow the policy."""
    model, n_states = mdp._outcomes, mdp.n_states
    weights = policy if policy.ndim == 2 else policy[:, None] == np.arange(mdp.n_actions)
    lengths = np.diff(model.first)
    chain = MDP._from_rows(
        Rows(
            first=model.first[:: mdp.n_actions].copy(),
            columns=model.successor % n_states,
            probability=model.probability * np.repeat(weights, lengths),
            reward=np.repeat(model.reward, lengths),
            terminated=model.successor >= n_states,
            terminal=model.terminal,
            valid=np.ones((n_states, 1), bool),
        ),
        start=None,
        time_limit=None,
    )
    chain._reward_cancellation += mdp._reward_cancellation
    return chain


def _action_values(mdp: MDP, values: Array, gamma: float) -> Array:
    q = np.empty(mdp.valid.shape)
    bellman.action_values(mdp._outcomes, values, gamma, q)
    return q


def _iterate(
    mdp: MDP, values: Array, gamma: float, tol: float, limit: int = check.UNLIMITED
) -> tuple[Array, float, int]:
    """Values whose backup is within the returned bound of optimal, and the sweeps it took.

    If a sweep changes each value by `low` to `high`, the optimum lies between low / (1 − γ) and
    high / (1 − γ) above the values it read (MacQueen, 1966). Termination counts as a state whose
    value never changes.
    """
    improved, horizon = np.zeros_like(values), 1 / (1 - gamma)
    unit = 2 * (mdp._longest_row + 4) * _EPS  # a backup's rounding, the model's own included
    narrowest, patience = math.inf, 0
    for iteration in range(1, limit + 1):
        low, high, scale = bellman.optimal_sweep(mdp._outcomes, values, gamma, improved)
        if mdp._terminates:
            low, high = min(low, 0.0), max(high, 0.0)
        centre, spread = (low + high) / 2 * horizon, (high - low) / 2
        noise = unit * (scale + mdp._reward_cancellation)
        rounding = noise * (horizon + 1) + unit * abs(centre)
        bound = gamma * spread * horizon + rounding
        if not math.isfinite(bound):
            raise FloatingPointError("the values overflow float64; scale the rewards down")
        narrowest, patience = min(narrowest, spread), 0 if spread < narrowest else patience + 1
        if bound <= tol:
            break
        if (rounding > tol and spread <= noise) or patience > horizon:
            _warn(
                f"float64 cannot prove less for values up to {scale + abs(centre):.2g}", bound, tol
            )
            break
        if iteration == limit:  # return the textbook's iterate, not an extrapolation from it
            centre, bound = 0.0, bound + gamma * abs(centre)
            _warn(f"max_iterations is {limit}", bound, tol)
            break
        values, improved = improved, values
    values[: mdp.n_states] += centre
    return values, bound, iteration


def _warn(reason: str, bound: float, tol: float) -> None:
    message = f"stopped with error_bound {bound:.3g}, above tol {tol:.3g}: {reason}"
    warnings.warn(message, ConvergenceWarning, stacklevel=4)
