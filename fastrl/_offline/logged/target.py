"""Read the policy to evaluate, which may take actions that the log has never heard of."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._mdp import evidence, policies
from ..._mdp.by_label import as_dict, is_pandas, looking_up
from ..._utils import checks as check
from ..._utils.messages import brief
from ..._utils.policy import read_policy
from ...kernels.compiler.jit import Array
from .episodes import Episodes


def require_held_out(log: Episodes, policy: Any) -> None:
    fitted = evidence.fitted_on(policy)
    if fitted is not None and (shared := evidence.shared_episodes(fitted, log.hashes)):
        raise ValueError(
            f"policy was fitted on {shared:,} of the {len(log):,} episodes of data, so an estimate "
            "from them would flatter it. Use train, test = data.split(0.5, seed=0), fit the policy "
            "on train, and evaluate it on test"
        )


def read_target(log: Episodes, policy: Any) -> Array:
    """The policy's (S, A) probabilities of the log's actions.

    A row sums to less than 1 where the policy takes another action, or has none for the state.
    """
    states = log.labels[0]
    # An index that names no state of a numbered log holds only a file's row numbers.
    if is_pandas(policy) and (not states.numbered() or any(x in states for x in policy.index)):
        policy = as_dict("policy", policy, log.labels)
    no_data = log.counts.sum(axis=1) == 0
    if isinstance(policy, policies.Plan):
        table = _from_plan(log, policy)
    elif isinstance(policy, Mapping) or callable(policy):
        table = _by_label(log, policy, no_data)
    else:
        table = _by_number(log, check.numeric("policy", policy), no_data)
    return np.where(no_data[:, None], 0.0, table)


def _as_table(policy: Array, n_actions: int) -> Array:
    """Probabilities of the first `n_actions` actions, from actions or a table of any width."""
    if policy.ndim == 1:
        return (policy[:, None] == np.arange(n_actions)).astype(np.float64)
    return np.pad(policy[:, :n_actions], [(0, 0), (0, max(n_actions - policy.shape[1], 0))])


def _from_plan(log: Episodes, plan: policies.Plan) -> Array:
    policy, own = plan._stationary_policy("policy")
    row = policies.places("policy", "state", log.labels[0], own[0])
    column = policies.places("policy", "action", log.labels[1], own[1])
    acts = row >= 0 if plan._terminal is None else (row >= 0) & ~plan._terminal[row]
    if (row < 0).all():
        raise ValueError(f"policy is for the states {own[0]}, but data has {log.labels[0]}")
    table = policy[row, None] == column if policy.ndim == 1 else policy[row][:, column]
    return table * (acts[:, None] & (column >= 0))


def _by_number(log: Episodes, policy: Array, no_data: Array) -> Array:
    """An array may also cover states and actions with higher numbers than any in the log."""
    n_states, n_actions = log.shape
    if policy.ndim in (1, 2) and log.labels[0].numbered():
        missing = n_states - len(policy := policy[:n_states])
        if missing and no_data[len(policy) :].all():
            policy = np.pad(policy, [(0, missing), (0, 0)][: policy.ndim])
    if log.labels[1].numbered():
        n_actions = max(policy.shape[1], n_actions) if policy.ndim == 2 else check.MAX_PAIRS
    if policy.ndim not in (1, 2) or len(policy) != n_states:
        n_actions = log.shape[1]  # The refusal then gives the shapes that fit.
    return _as_table(read_policy(policy, (n_states, n_actions), None, no_data), log.shape[1])


def _by_label(log: Episodes, policy: Any, no_data: Array) -> Array:
    """Every action that the log lacks has the number A."""
    (states, actions), n_actions = log.labels, log.shape[1]
    function = looking_up("policy", policy) if isinstance(policy, Mapping) else policy

    def number(name: str, action: Any) -> int:
        if (found := actions.find(action)) >= 0:
            return found
        if action is not None and _kind(action) is not _kind(actions[0]):
            actions.number(name, action, "action")
        return n_actions

    def answer(k: int) -> Any:
        given, name = function(state := states[k]), f"policy({brief(state)})"
        if isinstance(given, Mapping):
            chances = np.zeros(n_actions + 1)
            for action, chance in given.items():
                chances[number(f"an action of {name}", action)] += check.fraction(name, chance)
            return chances
        if not (isinstance(given, list) or getattr(given, "ndim", 0) > 0):
            return number(name, given)
        chances = check.numeric(name, given)
        if not (actions.numbered() and chances.ndim == 1 and len(chances) > n_actions):
            check.shaped(name, chances, (n_actions,))
        return np.append(chances[:n_actions], chances[n_actions:].sum())

    shape = len(states), n_actions + 1
    return _as_table(read_policy(answer, shape, None, no_data, "policy", states.name), n_actions)


def _kind(label: Any) -> type:
    """A number among actions that are text, or the reverse, is a slip and no new action."""
    return next((kind for kind in (str, tuple) if isinstance(label, kind)), object)
