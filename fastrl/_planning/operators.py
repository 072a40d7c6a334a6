"""The Bellman operators, one application at a time, and greedy policies."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._mdp import by_label, policies
from .._mdp.dynamics import as_if_writable
from .._mdp.mdp import MDP
from .._mdp.naming import locating
from .._utils import checks as check
from .._utils.messages import brief
from ..kernels.compiler.jit import Array
from ..kernels.dp.sweeps import max_and_argmax
from .iteration import Iteration

PolicyLike: TypeAlias = ArrayLike | Callable[[Any], Any] | Mapping[Any, Any] | policies.Plan
ValuesLike: TypeAlias = ArrayLike | Callable[[Any], float] | Mapping[Any, float]


def q_from_v(mdp: MDP, v: ValuesLike, *, gamma: float) -> Array:
    """Compute action values from state values: q[s, a] = r(s, a) + γ·Σ p(s′ | s, a)·v[s′].

    Parameters
    ----------
    mdp : MDP
        The model.
    v : array_like, dict or callable
        The (S,) state values, or each state's by label. Those of terminal states are read as 0.
    gamma : float
        The discount, from 0 to 1.

    Returns
    -------
    ndarray
        The (S, A) action values, −inf where an action is not valid.

    Examples
    --------
    >>> mdp = fastrl.MDP([np.eye(2)] * 2, [[1, 0], [0, 2]])  # action a leads to state a
    >>> fastrl.q_from_v(mdp, [10, 20], gamma=0.5).tolist()
    [[6.0, 10.0], [5.0, 12.0]]
    """
    values = padded_values(checked_mdp(mdp), "v", v)
    return action_values(mdp, values, check.fraction("gamma", gamma))


def v_from_q(
    q: ArrayLike, policy: PolicyLike | None = None, *, valid: ArrayLike | None = None
) -> Array:
    """Compute state values from action values: max_a q[s, a], or Σ π(a | s)·q[s, a].

    Parameters
    ----------
    q : array_like
        The (S, A) action values. An action worth −inf is not valid.
    policy : array_like or callable, optional
        (S,) actions, (S, A) probabilities, or a function from a state to either of those. By
        default, each state takes its best action.
    valid : array_like, optional
        (S, A) flags for the allowed actions.

    Returns
    -------
    ndarray
        The (S,) state values. A state with no valid action is terminal, and worth 0.

    Examples
    --------
    >>> q = [[1, 3], [4, 2]]
    >>> fastrl.v_from_q(q)
    array([3., 4.])
    >>> fastrl.v_from_q(q, np.full((2, 2), 0.5))
    array([2., 3.])
    """
    table, _, values = _read(q, valid)
    terminal = values == -np.inf
    if policy is not None:
        allowed = table > -np.inf
        if (weights := policies.read(policy, table.shape, allowed, terminal, None)).ndim == 1:
            values = table[np.arange(len(table)), weights]
        else:
            values = np.einsum("sa,sa->s", weights, np.where(allowed, table, 0.0))
    values[terminal] = 0.0
    return values


def bellman_backup(
    mdp: MDP, values: ValuesLike, *, gamma: float, policy: PolicyLike | None = None
) -> Array:
    """Apply the Bellman operator once, to state values or to action values.

    For v that is `v_from_q(q_from_v(v))`, and for q it is `q_from_v(v_from_q(q))`.

    Parameters
    ----------
    mdp : MDP
        The model.
    values : array_like, dict or callable
        The (S,) state values or (S, A) action values, or each state's value by label.
        They are not changed.
    gamma : float
        The discount, from 0 to 1.
    policy : array_like, dict, callable or Solution, optional
        As for `evaluate_policy`. By default, each state takes its best action.

    Returns
    -------
    ndarray
        The new values, in the shape of `values`.

    Examples
    --------
    >>> mdp = fastrl.MDP([np.eye(2)] * 2, [[1, 0], [0, 2]])  # action a leads to state a
    >>> fastrl.bellman_backup(mdp, [10, 20], gamma=0.5)
    array([10., 12.])
    >>> fastrl.bellman_backup(mdp, [10, 20], gamma=0.5, policy=[0, 0])
    array([6., 5.])
    """
    gamma, shape = check.fraction("gamma", gamma), (checked_mdp(mdp).n_states, mdp.n_actions)
    given = check.shaped("values", _numbers(mdp, "values", values), shape[:1], shape)
    if given.ndim == 2:
        allowed = mdp.valid & ~mdp.terminal[:, None]
        with locating(mdp._labels):
            check.finite("values", given, ~allowed)
        v = v_from_q(given, None if policy is None else mdp._read_policy(policy), valid=allowed)
        return q_from_v(mdp, v, gamma=gamma)
    v = padded_values(mdp, "values", given)
    if policy is None:
        run = Iteration(mdp._dynamics, gamma, v, eliminate=False)
        run.sweep()
        return run.improved[:-1]
    dynamics, weights = mdp._rows_taken(mdp._read_policy(policy))
    result, live = np.zeros(shape[0]), dynamics.live
    backups = weights * dynamics.row_values(v, gamma)
    result[live] = np.add.reduceat(backups, dynamics.rows[:-1][live])
    return result


def greedy_policy(q: ArrayLike, *, valid: ArrayLike | None = None) -> Array:
    """Return each state's best valid action, or the first of them in a tie.

    Parameters
    ----------
    q : array_like
        The (S, A) action values. An action worth −inf is not valid.
    valid : array_like, optional
        (S, A) flags for the allowed actions.

    Returns
    -------
    ndarray
        The (S,) actions.

    Examples
    --------
    >>> fastrl.greedy_policy([[1, 3], [2, 2]])
    array([1, 0])
    """
    return _read(q, valid)[1]


def epsilon_greedy_policy(q: ArrayLike, *, epsilon: float, valid: ArrayLike | None = None) -> Array:
    """Return the action probabilities of the ε-greedy policy.

    Parameters
    ----------
    q : array_like
        The (S, A) action values. An action worth −inf is not valid.
    epsilon : float
        The probability that is shared evenly among a state's valid actions. The rest is shared
        evenly among its best actions.
    valid : array_like, optional
        (S, A) flags for the allowed actions.

    Returns
    -------
    ndarray
        The (S, A) probabilities.

    Examples
    --------
    >>> fastrl.epsilon_greedy_policy([[1, 3], [2, 2]], epsilon=0.5).tolist()
    [[0.25, 0.75], [0.5, 0.5]]
    """
    epsilon = check.fraction("epsilon", epsilon)
    table, _, best = _read(q, valid)
    return (1 - epsilon) * evenly(table == best[:, None]) + epsilon * evenly(table > -np.inf)


def evenly(marked: Array) -> Array:
    """The (S, A) policy that is uniform over each state's marked actions, or over all if none."""
    chances = marked.astype(np.float64)
    counts = np.einsum("sa->s", chances)  # sum() is slow along short rows.
    chances[counts == 0], counts[counts == 0] = 1.0, marked.shape[1]
    chances /= counts[:, None]
    return chances


def checked_mdp(mdp: object) -> MDP:
    if not isinstance(mdp, MDP):
        raise TypeError(
            f"mdp is {brief(mdp)}; expected a fastrl.MDP, such as MDP.from_gymnasium gives"
        )
    return mdp


def padded_values(mdp: MDP, name: str, v: ValuesLike) -> Array:
    """Check (S,) state values, set those of terminal states to 0, and append termination's 0."""
    given = check.shaped(name, _numbers(mdp, name, v), (mdp.n_states,))
    with locating(mdp._labels):
        values = np.append(check.finite(name, given, mdp.terminal), np.float64(0))
    values[:-1][mdp.terminal] = 0.0
    return values


def action_values(mdp: MDP, values: Array, gamma: float) -> Array:
    """`q_from_v` for padded values, without the checks."""
    q = mdp._by_pair(mdp._dynamics.row_values(values, gamma), -np.inf)
    q[mdp.terminal] = np.where(mdp.valid[mdp.terminal], 0.0, -np.inf)
    return q


def _numbers(mdp: MDP, name: str, values: ValuesLike) -> Array:
    """Values as an array, in the model's order if they were given by label."""
    given = by_label.as_dict(name, values, mdp._labels)
    return check.floats(name, by_label.in_order(name, given, mdp.states, mdp.terminal))


def _read(q: ArrayLike, valid: ArrayLike | None) -> tuple[Array, Array, Array]:
    """Check `q`. Return it with −inf for invalid actions, and each state's argmax and maximum."""
    table = check.floats("q", q)
    if table.ndim != 2 or not table.shape[1]:
        raise ValueError(f"q has shape {table.shape}; expected (S, A)")
    if valid is not None:
        table = np.where(check.mask("valid", valid, table.shape, True), table, -np.inf)
    table = as_if_writable(np.ascontiguousarray(table, np.float64))
    greedy, best = np.empty(len(table), np.int64), np.empty(len(table))
    if not max_and_argmax(table, greedy, best):
        check.require("q", table, table < np.inf, "a finite number, or -inf where not valid")
    return table, greedy, best
