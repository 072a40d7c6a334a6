"""The Bellman equations, one application at a time, and greedy improvement."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._mdp.dynamics import Dynamics, as_if_writable
from .._mdp.mdp import MDP
from .._utils import checks as check
from .._utils.policy import read_policy
from ..kernels.compiler.jit import Array
from ..kernels.dp.sweeps import max_and_argmax
from .iteration import Iteration, row_values


def q_from_v(mdp: MDP, v: ArrayLike, *, gamma: float) -> Array:
    """q[s, a] = r(s, a) + γ·Σ p(s′ | s, a)·v[s′], from (S,) to (S, A); −inf where not valid."""
    return action_values(
        checked_mdp(mdp), padded_values(mdp, "v", v), check.fraction("gamma", gamma)
    )


def v_from_q(q: ArrayLike, policy: Any = None, *, valid: ArrayLike | None = None) -> Array:
    """v[s] = Σ π(a | s)·q[s, a], or without a policy max_a q[s, a], from (S, A) to (S,).

    An action worth −inf is not valid. A state with no valid action is terminal, and worth 0.
    """
    table, _, values = _read(q, valid)
    terminal = values == -np.inf
    if policy is not None:
        allowed = table > -np.inf
        if (weights := read_policy(policy, table.shape, allowed, terminal)).ndim == 1:
            values = table[np.arange(len(table)), weights]
        else:
            values = np.einsum("sa,sa->s", weights, np.where(allowed, table, 0.0))
    values[terminal] = 0.0
    return values


def bellman_backup(mdp: MDP, values: ArrayLike, *, gamma: float, policy: Any = None) -> Array:
    """One sweep of state values (S,) or action values (S, A), under a policy or else the best.

    For v it is `v_from_q(q_from_v(v))`, and for q it is `q_from_v(v_from_q(q))`.
    """
    gamma, shape = check.fraction("gamma", gamma), checked_mdp(mdp).valid.shape
    given = check.shaped("values", check.floats("values", values), shape[:1], shape)
    if given.ndim == 2:
        allowed = mdp.valid & ~mdp.terminal[:, None]
        v = v_from_q(check.finite("values", given, ~allowed), policy, valid=allowed)
        return q_from_v(mdp, v, gamma=gamma)
    v = padded_values(mdp, "values", given)
    if policy is None:
        run = Iteration(mdp._dynamics, gamma, v, eliminate=False)
        run.sweep()
        return run.improved[:-1]
    dynamics, weights = rows_taken(mdp, read_policy(policy, shape, mdp.valid, mdp.terminal))
    result, live = np.zeros(shape[0]), dynamics.live
    backups = weights * row_values(dynamics, v, gamma)
    result[live] = np.add.reduceat(backups, dynamics.model.rows[:-1][live])
    return result


def greedy_policy(q: ArrayLike, *, valid: ArrayLike | None = None) -> Array:
    """argmax_a q[s, a] among the valid actions, from (S, A) to (S,); in a tie, the first."""
    return _read(q, valid).greedy


def epsilon_greedy_policy(q: ArrayLike, *, epsilon: float, valid: ArrayLike | None = None) -> Array:
    """(S, A) probabilities: ε is shared among the valid actions, and the rest among the best."""
    epsilon = check.fraction("epsilon", epsilon)
    table, _, best = _read(q, valid)
    return (1 - epsilon) * evenly(table == best[:, None]) + epsilon * evenly(table > -np.inf)


def evenly(marked: Array) -> Array:
    """(S, A) probabilities, shared among each state's marked actions, or all if it has none."""
    chances = marked.astype(np.float64)
    counts = np.einsum("sa->s", chances)  # sum() is slow along short rows
    chances[counts == 0], counts[counts == 0] = 1.0, marked.shape[1]
    chances /= counts[:, None]
    return chances


def checked_mdp(mdp: Any) -> MDP:
    if not isinstance(mdp, MDP):
        raise TypeError(f"mdp is {mdp!r}; expected a fastrl.MDP, such as MDP.from_gymnasium gives")
    return mdp


def padded_values(mdp: MDP, name: str, v: ArrayLike) -> Array:
    """State values as kernels take them, with 0 for terminal states and for termination."""
    given = check.shaped(name, check.floats(name, v), (mdp.n_states,))
    values = np.append(check.finite(name, given, mdp.terminal), np.float64(0))
    values[:-1][mdp.terminal] = 0.0
    return values


def action_values(mdp: MDP, values: Array, gamma: float) -> Array:
    q = mdp._by_pair(row_values(mdp._dynamics, values, gamma), -np.inf)
    q[mdp.terminal] = np.where(mdp.valid[mdp.terminal], 0.0, -np.inf)
    return q


def rows_taken(mdp: MDP, policy: Array) -> tuple[Dynamics, Array]:
    """The model with only the rows that a checked policy can take, and their probabilities."""
    table = policy if policy.ndim == 2 else policy[:, None] == np.arange(mdp.n_actions)
    weights = mdp._by_row(table)
    taken = np.flatnonzero(weights)
    return mdp._dynamics.with_rows(taken), weights[taken]


class _ActionTable(NamedTuple):
    q: Array  # −inf for the actions that are not valid
    greedy: Array
    best: Array


def _read(q: ArrayLike, valid: ArrayLike | None) -> _ActionTable:
    table = check.floats("q", q)
    if table.ndim != 2 or not table.shape[1]:
        raise ValueError(f"q has shape {table.shape}; expected (S, A)")
    if valid is not None:
        table = np.where(check.mask("valid", valid, table.shape, True), table, -np.inf)
    table = as_if_writable(np.ascontiguousarray(table, np.float64))
    greedy, best = np.empty(len(table), np.int64), np.empty(len(table))
    if not max_and_argmax(table, greedy, best):
        check.require("q", table, table < np.inf, "a finite number, or -inf where not valid")
    return _ActionTable(table, greedy, best)
