"""Updates that span several steps, and Double Q-learning, on the caller's own table."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from .._planning.operators import PolicyLike
from .._td.method import Method, monte_carlo, sarsa_target, temporal_difference
from .._utils.checks import Seed
from ..kernels.compiler.jit import Array
from ..kernels.td.control import EXPECTED, GREEDY, SAMPLED, STATE
from ..kernels.td.credit.double import Double
from .recorded import learn


def td_lambda_update(
    v: Array,
    states: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    *,
    alpha: float,
    gamma: float,
    lam: float,
    trace: str = "accumulating",
    view: str = "backward",
    actions: ArrayLike | None = None,
    policy: PolicyLike | None = None,
    target_policy: PolicyLike | None = None,
) -> None:
    """Apply TD(λ) to state values, for a batch of episodes.

    Each row decays the traces z by γλ, marks its state in them, and does ``v += α·δ·z``, where ``δ
    = r + γ·v[s′] − v[s]``.

    The rows are episodes, one after another. Either flag ends an episode, and so does the last row.
    Any other row must lead to the next one.

    Parameters
    ----------
    v : ndarray of shape (S,)
        The state values, which are updated in place: float32 or float64, or a CPU tensor.
    states : array_like of int, shape (n,)
        The state of each transition.
    rewards : array_like of float, shape (n,)
        The reward received.
    next_states : array_like of int, shape (n,)
        The state reached. It is ignored where `terminated` is set.
    terminated : array_like of bool, shape (n,)
        Whether the next state is terminal, so that its value is 0. A time limit does not count.
    truncated : array_like of bool, shape (n,), optional
        Whether the episode was cut short there, as by a time limit. Targets still bootstrap.
    alpha : float
        The step size, from 0 to 1.
    gamma : float
        The discount, from 0 to 1.
    lam : float
        The decay of the traces, λ, from 0 to 1.
    trace : {"accumulating", "replacing", "dutch"}, default "accumulating"
        Whether a visit adds 1 to its trace, sets it to 1, or follows true online learning.
    view : {"backward", "forward"}, default "backward"
        With "forward" there are no traces: values move towards their λ-returns when each episode
        ends.
    actions : array_like of int, shape (n,), optional
        The action taken. It is read only with a `target_policy`.
    policy : array_like or callable, optional
        The policy that the episodes followed, for a `target_policy`. It is (S, A) probabilities, or
        a function from a state to its probabilities.
    target_policy : array_like or callable, optional
        Learn this policy's values instead, by importance sampling. It is (S,) actions, (S, A)
        probabilities, or a function from a state to either.

    Raises
    ------
    ValueError, IndexError or TypeError
        If an argument is bad. The table is then unchanged.
    FloatingPointError
        If an update overflows the table's dtype. The table is then unchanged.

    Examples
    --------
    >>> v = np.zeros(3)
    >>> episode = [0, 1], [0.0, 1.0], [1, 2], [False, True]
    >>> fastrl.td_lambda_update(v, *episode, alpha=0.5, gamma=1, lam=0.5)
    >>> v.tolist()
    [0.25, 0.5, 0.0]
    """
    log = states, actions, rewards, next_states, None, terminated, truncated
    method = temporal_difference(STATE, 1, lam, trace, view)
    learn(method, {"v": v}, log, alpha, gamma, policy, target_policy)


def sarsa_lambda_update(
    q: Array,
    states: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    next_actions: ArrayLike | None,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    *,
    alpha: float,
    gamma: float,
    lam: float,
    trace: str = "accumulating",
    view: str = "backward",
    policy: PolicyLike | None = None,
    target_policy: PolicyLike | None = None,
    resample_next_action: bool = False,
    valid: ArrayLike | None = None,
    seed: Seed = None,
) -> None:
    """Apply SARSA(λ) to action values, for a batch of episodes.

    Each row decays the traces z by γλ, marks its state and action in them, and does ``q += α·δ·z``,
    where ``δ = r + γ·q[s′, a′] − q[s, a]``.

    The rows are episodes, one after another. Either flag ends an episode, and so does the last row.
    Any other row must lead to the next one.

    Parameters
    ----------
    q : ndarray of shape (S, A)
        The action values, which are updated in place: float32 or float64, or a CPU tensor.
    states : array_like of int, shape (n,)
        The state of each transition.
    actions : array_like of int, shape (n,)
        The action taken.
    rewards : array_like of float, shape (n,)
        The reward received.
    next_states : array_like of int, shape (n,)
        The state reached. It is ignored where `terminated` is set.
    next_actions : array_like of int, shape (n,), or None
        The action taken in the next state. It may be None if every episode terminates, or if a
        target policy or resampling chooses the action to bootstrap from.
    terminated : array_like of bool, shape (n,)
        Whether the next state is terminal, so that its value is 0. A time limit does not count.
    truncated : array_like of bool, shape (n,), optional
        Whether the episode was cut short there, as by a time limit. Targets still bootstrap.
    alpha : float
        The step size, from 0 to 1.
    gamma : float
        The discount, from 0 to 1.
    lam : float
        The decay of the traces, λ, from 0 to 1.
    trace : {"accumulating", "replacing", "dutch"}, default "accumulating"
        Whether a visit adds 1 to its trace, sets it to 1, or follows true online learning.
    view : {"backward", "forward"}, default "backward"
        With "forward" there are no traces: values move towards their λ-returns when each episode
        ends.
    policy : array_like or callable, optional
        The policy that the episodes followed. It is (S,) actions, (S, A) probabilities, or a
        function from a state to either. Only `target_policy` and `resample_next_action` need it.
    target_policy : array_like or callable, optional
        Learn this policy's values instead, by importance sampling. It has the same forms as
        `policy`.
    resample_next_action : bool, default False
        Bootstrap from a fresh draw of `policy`, and not from the logged next action.
    valid : array_like of bool, shape (S, A), optional
        The actions that each state allows. The others enter no target, and must not be taken.
    seed : int, Generator or None, optional
        Seeds the draws of `resample_next_action`.

    Raises
    ------
    ValueError, IndexError or TypeError
        If an argument is bad. The table is then unchanged.
    FloatingPointError
        If an update overflows the table's dtype. The table is then unchanged.

    Examples
    --------
    >>> q = np.zeros((3, 2))
    >>> episode = [0, 1], [1, 1], [0.0, 1.0], [1, 2], None, [False, True]
    >>> fastrl.sarsa_lambda_update(q, *episode, alpha=0.5, gamma=1, lam=0.5)
    >>> q[:, 1].tolist()
    [0.25, 0.5, 0.0]
    """
    log = states, actions, rewards, next_states, next_actions, terminated, truncated
    method = temporal_difference(sarsa_target(resample_next_action), 1, lam, trace, view)
    learn(method, {"q": q}, log, alpha, gamma, policy, target_policy, valid, seed=seed)


def expected_sarsa_lambda_update(
    q: Array,
    states: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    *,
    alpha: float,
    gamma: float,
    lam: float,
    trace: str = "accumulating",
    view: str = "backward",
    epsilon: float | None = None,
    policy: PolicyLike | None = None,
    target_policy: PolicyLike | None = None,
    valid: ArrayLike | None = None,
) -> None:
    """Apply Expected SARSA(λ) to action values, for a batch of episodes.

    It uses traces as `sarsa_lambda_update` does, with the error ``δ = r + γ·Σ π(a′ | s′)·q[s′, a′]
    − q[s, a]``. With a `target_policy` the traces also decay by π(a′ | s′). Without a
    `target_policy`, exactly one of `epsilon` and `policy` must give π.

    The rows are episodes, one after another. Either flag ends an episode, and so does the last row.
    Any other row must lead to the next one.

    Parameters
    ----------
    q : ndarray of shape (S, A)
        The action values, which are updated in place: float32 or float64, or a CPU tensor.
    states : array_like of int, shape (n,)
        The state of each transition.
    actions : array_like of int, shape (n,)
        The action taken.
    rewards : array_like of float, shape (n,)
        The reward received.
    next_states : array_like of int, shape (n,)
        The state reached. It is ignored where `terminated` is set.
    terminated : array_like of bool, shape (n,)
        Whether the next state is terminal, so that its value is 0. A time limit does not count.
    truncated : array_like of bool, shape (n,), optional
        Whether the episode was cut short there, as by a time limit. Targets still bootstrap.
    alpha : float
        The step size, from 0 to 1.
    gamma : float
        The discount, from 0 to 1.
    lam : float
        The decay of the traces, λ, from 0 to 1.
    trace : {"accumulating", "replacing", "dutch"}, default "accumulating"
        Whether a visit adds 1 to its trace, sets it to 1, or follows true online learning.
    view : {"backward", "forward"}, default "backward"
        With "forward" there are no traces: values move towards their λ-returns when each episode
        ends.
    epsilon : float, optional
        Take the expectation under the ε-greedy policy of `q`, as `q` changes.
    policy : array_like or callable, optional
        Take the expectation under this fixed policy. It is (S,) actions, (S, A) probabilities, or a
        function from a state to either.
    target_policy : array_like or callable, optional
        Learn this policy's values by tree backup, which needs neither `epsilon` nor `policy`. It
        has the same forms as `policy`.
    valid : array_like of bool, shape (S, A), optional
        The actions that each state allows. The others enter no target, and must not be taken.

    Raises
    ------
    ValueError, IndexError or TypeError
        If an argument is bad. The table is then unchanged.
    FloatingPointError
        If an update overflows the table's dtype. The table is then unchanged.

    Examples
    --------
    >>> q = np.zeros((3, 2))
    >>> episode = [0, 1], [1, 1], [0.0, 1.0], [1, 2], [False, True]
    >>> fastrl.expected_sarsa_lambda_update(q, *episode, alpha=0.5, gamma=1, lam=0.5, epsilon=0.1)
    >>> q[:, 1].tolist()
    [0.25, 0.5, 0.0]
    """
    log = states, actions, rewards, next_states, None, terminated, truncated
    method = temporal_difference(EXPECTED, 1, lam, trace, view)
    learn(method, {"q": q}, log, alpha, gamma, policy, target_policy, valid, epsilon)


def q_lambda_update(
    q: Array,
    states: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    *,
    alpha: float,
    gamma: float,
    lam: float,
    trace: str = "accumulating",
    view: str = "backward",
    valid: ArrayLike | None = None,
) -> None:
    """Apply Watkins's Q(λ) to action values, for a batch of episodes.

    It uses traces as `sarsa_lambda_update` does, with the error ``δ = r + γ·max q[s′] − q[s, a]``.
    An action that is not greedy clears the traces.

    The rows are episodes, one after another. Either flag ends an episode, and so does the last row.
    Any other row must lead to the next one.

    Parameters
    ----------
    q : ndarray of shape (S, A)
        The action values, which are updated in place: float32 or float64, or a CPU tensor.
    states : array_like of int, shape (n,)
        The state of each transition.
    actions : array_like of int, shape (n,)
        The action taken.
    rewards : array_like of float, shape (n,)
        The reward received.
    next_states : array_like of int, shape (n,)
        The state reached. It is ignored where `terminated` is set.
    terminated : array_like of bool, shape (n,)
        Whether the next state is terminal, so that its value is 0. A time limit does not count.
    truncated : array_like of bool, shape (n,), optional
        Whether the episode was cut short there, as by a time limit. Targets still bootstrap.
    alpha : float
        The step size, from 0 to 1.
    gamma : float
        The discount, from 0 to 1.
    lam : float
        The decay of the traces, λ, from 0 to 1.
    trace : {"accumulating", "replacing", "dutch"}, default "accumulating"
        Whether a visit adds 1 to its trace, sets it to 1, or follows true online learning.
    view : {"backward", "forward"}, default "backward"
        With "forward" there are no traces: values move towards their λ-returns when each episode
        ends.
    valid : array_like of bool, shape (S, A), optional
        The actions that each state allows. The others enter no target, and must not be taken.

    Raises
    ------
    ValueError, IndexError or TypeError
        If an argument is bad. The table is then unchanged.
    FloatingPointError
        If an update overflows the table's dtype. The table is then unchanged.

    Examples
    --------
    >>> q = np.zeros((3, 2))
    >>> episode = [0, 1], [1, 1], [0.0, 1.0], [1, 2], [False, True]
    >>> fastrl.q_lambda_update(q, *episode, alpha=0.5, gamma=1, lam=0.5)
    >>> q[:, 1].tolist()
    [0.25, 0.5, 0.0]
    """
    log = states, actions, rewards, next_states, None, terminated, truncated
    method = temporal_difference(GREEDY, 1, lam, trace, view)
    learn(method, {"q": q}, log, alpha, gamma, valid=valid)


def n_step_td_update(
    v: Array,
    states: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    *,
    alpha: float,
    gamma: float,
    n_steps: int,
    actions: ArrayLike | None = None,
    policy: PolicyLike | None = None,
    target_policy: PolicyLike | None = None,
) -> None:
    """Apply n-step TD to state values, for a batch of episodes.

    Each visit does ``v[s] += α·(r₁ + γ·r₂ + … + γⁿ·v[sₙ] − v[s])``.

    The rows are episodes, one after another. Either flag ends an episode, and so does the last row.
    Any other row must lead to the next one.

    Parameters
    ----------
    v : ndarray of shape (S,)
        The state values, which are updated in place: float32 or float64, or a CPU tensor.
    states : array_like of int, shape (n,)
        The state of each transition.
    rewards : array_like of float, shape (n,)
        The reward received.
    next_states : array_like of int, shape (n,)
        The state reached. It is ignored where `terminated` is set.
    terminated : array_like of bool, shape (n,)
        Whether the next state is terminal, so that its value is 0. A time limit does not count.
    truncated : array_like of bool, shape (n,), optional
        Whether the episode was cut short there, as by a time limit. Targets still bootstrap.
    alpha : float
        The step size, from 0 to 1.
    gamma : float
        The discount, from 0 to 1.
    n_steps : int
        How many rewards a return sums before it bootstraps.
    actions : array_like of int, shape (n,), optional
        The action taken. It is read only with a `target_policy`.
    policy : array_like or callable, optional
        The policy that the episodes followed, for a `target_policy`. It is (S, A) probabilities, or
        a function from a state to its probabilities.
    target_policy : array_like or callable, optional
        Learn this policy's values instead, by importance sampling. It is (S,) actions, (S, A)
        probabilities, or a function from a state to either.

    Raises
    ------
    ValueError, IndexError or TypeError
        If an argument is bad. The table is then unchanged.
    FloatingPointError
        If an update overflows the table's dtype. The table is then unchanged.

    Examples
    --------
    >>> v = np.zeros(3)
    >>> episode = [0, 1], [0.0, 1.0], [1, 2], [False, True]
    >>> fastrl.n_step_td_update(v, *episode, alpha=0.5, gamma=1, n_steps=2)
    >>> v.tolist()
    [0.5, 0.5, 0.0]
    """
    log = states, actions, rewards, next_states, None, terminated, truncated
    method = _n_step(STATE, n_steps)
    learn(method, {"v": v}, log, alpha, gamma, policy, target_policy)


def n_step_sarsa_update(
    q: Array,
    states: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    next_actions: ArrayLike | None,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    *,
    alpha: float,
    gamma: float,
    n_steps: int,
    policy: PolicyLike | None = None,
    target_policy: PolicyLike | None = None,
    resample_next_action: bool = False,
    valid: ArrayLike | None = None,
    seed: Seed = None,
) -> None:
    """Apply n-step SARSA to action values, for a batch of episodes.

    Each visit does ``q[s, a] += α·(r₁ + γ·r₂ + … + γⁿ·q[sₙ, aₙ] − q[s, a])``.

    The rows are episodes, one after another. Either flag ends an episode, and so does the last row.
    Any other row must lead to the next one.

    Parameters
    ----------
    q : ndarray of shape (S, A)
        The action values, which are updated in place: float32 or float64, or a CPU tensor.
    states : array_like of int, shape (n,)
        The state of each transition.
    actions : array_like of int, shape (n,)
        The action taken.
    rewards : array_like of float, shape (n,)
        The reward received.
    next_states : array_like of int, shape (n,)
        The state reached. It is ignored where `terminated` is set.
    next_actions : array_like of int, shape (n,), or None
        The action taken in the next state. It may be None if every episode terminates, or if a
        target policy or resampling chooses the action to bootstrap from.
    terminated : array_like of bool, shape (n,)
        Whether the next state is terminal, so that its value is 0. A time limit does not count.
    truncated : array_like of bool, shape (n,), optional
        Whether the episode was cut short there, as by a time limit. Targets still bootstrap.
    alpha : float
        The step size, from 0 to 1.
    gamma : float
        The discount, from 0 to 1.
    n_steps : int
        How many rewards a return sums before it bootstraps.
    policy : array_like or callable, optional
        The policy that the episodes followed. It is (S,) actions, (S, A) probabilities, or a
        function from a state to either. Only `target_policy` and `resample_next_action` need it.
    target_policy : array_like or callable, optional
        Learn this policy's values instead, by importance sampling. It has the same forms as
        `policy`.
    resample_next_action : bool, default False
        Bootstrap from a fresh draw of `policy`, and not from the logged next action.
    valid : array_like of bool, shape (S, A), optional
        The actions that each state allows. The others enter no target, and must not be taken.
    seed : int, Generator or None, optional
        Seeds the draws of `resample_next_action`.

    Raises
    ------
    ValueError, IndexError or TypeError
        If an argument is bad. The table is then unchanged.
    FloatingPointError
        If an update overflows the table's dtype. The table is then unchanged.

    Examples
    --------
    >>> q = np.zeros((3, 2))
    >>> episode = [0, 1], [1, 1], [0.0, 1.0], [1, 2], None, [False, True]
    >>> fastrl.n_step_sarsa_update(q, *episode, alpha=0.5, gamma=1, n_steps=2)
    >>> q[:, 1].tolist()
    [0.5, 0.5, 0.0]
    """
    log = states, actions, rewards, next_states, next_actions, terminated, truncated
    method = _n_step(sarsa_target(resample_next_action), n_steps)
    learn(method, {"q": q}, log, alpha, gamma, policy, target_policy, valid, seed=seed)


def n_step_expected_sarsa_update(
    q: Array,
    states: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    *,
    alpha: float,
    gamma: float,
    n_steps: int,
    epsilon: float | None = None,
    policy: PolicyLike | None = None,
    target_policy: PolicyLike | None = None,
    valid: ArrayLike | None = None,
) -> None:
    """Apply n-step Expected SARSA to action values, for a batch of episodes.

    Each visit does ``q[s, a] += α·(r₁ + γ·r₂ + … + γⁿ·Σ π(a′ | sₙ)·q[sₙ, a′] − q[s, a])``. Without
    a `target_policy`, exactly one of `epsilon` and `policy` must give π.

    The rows are episodes, one after another. Either flag ends an episode, and so does the last row.
    Any other row must lead to the next one.

    Parameters
    ----------
    q : ndarray of shape (S, A)
        The action values, which are updated in place: float32 or float64, or a CPU tensor.
    states : array_like of int, shape (n,)
        The state of each transition.
    actions : array_like of int, shape (n,)
        The action taken.
    rewards : array_like of float, shape (n,)
        The reward received.
    next_states : array_like of int, shape (n,)
        The state reached. It is ignored where `terminated` is set.
    terminated : array_like of bool, shape (n,)
        Whether the next state is terminal, so that its value is 0. A time limit does not count.
    truncated : array_like of bool, shape (n,), optional
        Whether the episode was cut short there, as by a time limit. Targets still bootstrap.
    alpha : float
        The step size, from 0 to 1.
    gamma : float
        The discount, from 0 to 1.
    n_steps : int
        How many rewards a return sums before it bootstraps.
    epsilon : float, optional
        Take the expectation under the ε-greedy policy of `q`, as `q` changes.
    policy : array_like or callable, optional
        Take the expectation under this fixed policy. It is (S,) actions, (S, A) probabilities, or a
        function from a state to either.
    target_policy : array_like or callable, optional
        Learn this policy's values by tree backup, which needs neither `epsilon` nor `policy`. It
        has the same forms as `policy`.
    valid : array_like of bool, shape (S, A), optional
        The actions that each state allows. The others enter no target, and must not be taken.

    Raises
    ------
    ValueError, IndexError or TypeError
        If an argument is bad. The table is then unchanged.
    FloatingPointError
        If an update overflows the table's dtype. The table is then unchanged.

    Examples
    --------
    >>> q = np.zeros((3, 2))
    >>> episode = [0, 1], [1, 1], [0.0, 1.0], [1, 2], [False, True]
    >>> fastrl.n_step_expected_sarsa_update(q, *episode, alpha=0.5, gamma=1, n_steps=2, epsilon=0.1)
    >>> q[:, 1].tolist()
    [0.5, 0.5, 0.0]
    """
    log = states, actions, rewards, next_states, None, terminated, truncated
    method = _n_step(EXPECTED, n_steps)
    learn(method, {"q": q}, log, alpha, gamma, policy, target_policy, valid, epsilon)


def n_step_q_learning_update(
    q: Array,
    states: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    *,
    alpha: float,
    gamma: float,
    n_steps: int,
    valid: ArrayLike | None = None,
) -> None:
    """Apply n-step Q-learning to action values, for a batch of episodes.

    Each visit does ``q[s, a] += α·(r₁ + γ·r₂ + … + γⁿ·max q[sₙ] − q[s, a])``. A return ends early
    at the first action that is not greedy.

    The rows are episodes, one after another. Either flag ends an episode, and so does the last row.
    Any other row must lead to the next one.

    Parameters
    ----------
    q : ndarray of shape (S, A)
        The action values, which are updated in place: float32 or float64, or a CPU tensor.
    states : array_like of int, shape (n,)
        The state of each transition.
    actions : array_like of int, shape (n,)
        The action taken.
    rewards : array_like of float, shape (n,)
        The reward received.
    next_states : array_like of int, shape (n,)
        The state reached. It is ignored where `terminated` is set.
    terminated : array_like of bool, shape (n,)
        Whether the next state is terminal, so that its value is 0. A time limit does not count.
    truncated : array_like of bool, shape (n,), optional
        Whether the episode was cut short there, as by a time limit. Targets still bootstrap.
    alpha : float
        The step size, from 0 to 1.
    gamma : float
        The discount, from 0 to 1.
    n_steps : int
        How many rewards a return sums before it bootstraps.
    valid : array_like of bool, shape (S, A), optional
        The actions that each state allows. The others enter no target, and must not be taken.

    Raises
    ------
    ValueError, IndexError or TypeError
        If an argument is bad. The table is then unchanged.
    FloatingPointError
        If an update overflows the table's dtype. The table is then unchanged.

    Examples
    --------
    >>> q = np.zeros((3, 2))
    >>> episode = [0, 1], [1, 1], [0.0, 1.0], [1, 2], [False, True]
    >>> fastrl.n_step_q_learning_update(q, *episode, alpha=0.5, gamma=1, n_steps=2)
    >>> q[:, 1].tolist()
    [0.5, 0.5, 0.0]
    """
    log = states, actions, rewards, next_states, None, terminated, truncated
    method = _n_step(GREEDY, n_steps)
    learn(method, {"q": q}, log, alpha, gamma, valid=valid)


def monte_carlo_update(
    v: Array,
    states: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    *,
    gamma: float,
    alpha: float | None = None,
    counts: Array | None = None,
    first_visit: bool = True,
    actions: ArrayLike | None = None,
    policy: PolicyLike | None = None,
    target_policy: PolicyLike | None = None,
    importance: str = "weighted",
) -> None:
    """Move state values towards the returns of a batch of episodes.

    Each visit does ``v[s] += α·(G − v[s])``, where G is the return from it. An episode that does
    not terminate bootstraps from the value of the state where it stopped.

    The rows are episodes, one after another. Either flag ends an episode, and so does the last row.
    Any other row must lead to the next one.

    Parameters
    ----------
    v : ndarray of shape (S,)
        The state values, which are updated in place: float32 or float64, or a CPU tensor.
    states : array_like of int, shape (n,)
        The state of each transition.
    rewards : array_like of float, shape (n,)
        The reward received.
    next_states : array_like of int, shape (n,)
        The state reached. It is ignored where `terminated` is set.
    terminated : array_like of bool, shape (n,)
        Whether the next state is terminal, so that its value is 0. A time limit does not count.
    truncated : array_like of bool, shape (n,), optional
        Whether the episode was cut short there, as by a time limit. Targets still bootstrap.
    gamma : float
        The discount, from 0 to 1.
    alpha : float, optional
        A constant step size, from 0 to 1. Pass exactly one of `alpha` and `counts`.
    counts : ndarray, optional
        For sample averages, in place of `alpha`: a float array shaped as the values. Start it at
        zero and pass it to every call, which adds the number or the weight of its returns.
    first_visit : bool, default True
        Whether only the first visit in each episode counts.
    actions : array_like of int, shape (n,), optional
        The action taken. It is read only with a `target_policy`.
    policy : array_like or callable, optional
        The policy that the episodes followed, for a `target_policy`. It is (S, A) probabilities, or
        a function from a state to its probabilities.
    target_policy : array_like or callable, optional
        Learn this policy's values instead, by importance sampling. It is (S,) actions, (S, A)
        probabilities, or a function from a state to either.
    importance : {"weighted", "ordinary"}, default "weighted"
        The kind of importance sampling for a `target_policy`. "weighted" needs `counts`.

    Raises
    ------
    ValueError, IndexError or TypeError
        If an argument is bad. The table is then unchanged.
    FloatingPointError
        If an update overflows the table's dtype. The table is then unchanged.

    Examples
    --------
    >>> v, counts = np.zeros(2), np.zeros(2)
    >>> episodes = [0, 0], [1.0, 4.0], [1, 1], [True, True]
    >>> fastrl.monte_carlo_update(v, *episodes, gamma=1, counts=counts)
    >>> v.tolist(), counts.tolist()
    ([2.5, 0.0], [2.0, 0.0])
    """
    log = states, actions, rewards, next_states, None, terminated, truncated
    method = monte_carlo(STATE, first_visit, importance)
    tables = {"v": v} | _counts(method, alpha, counts, target_policy)
    learn(method, tables, log, alpha, gamma, policy, target_policy)


def monte_carlo_q_update(
    q: Array,
    states: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    next_actions: ArrayLike | None,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    *,
    gamma: float,
    alpha: float | None = None,
    counts: Array | None = None,
    first_visit: bool = True,
    policy: PolicyLike | None = None,
    target_policy: PolicyLike | None = None,
    importance: str = "weighted",
    valid: ArrayLike | None = None,
) -> None:
    """Move action values towards the returns of a batch of episodes.

    Each visit does ``q[s, a] += α·(G − q[s, a])``, where G is the return from it. An episode that
    does not terminate bootstraps from the value of where it stopped.

    The rows are episodes, one after another. Either flag ends an episode, and so does the last row.
    Any other row must lead to the next one.

    Parameters
    ----------
    q : ndarray of shape (S, A)
        The action values, which are updated in place: float32 or float64, or a CPU tensor.
    states : array_like of int, shape (n,)
        The state of each transition.
    actions : array_like of int, shape (n,)
        The action taken.
    rewards : array_like of float, shape (n,)
        The reward received.
    next_states : array_like of int, shape (n,)
        The state reached. It is ignored where `terminated` is set.
    next_actions : array_like of int, shape (n,), or None
        The action taken in the next state. It may be None if every episode terminates, or with a
        `target_policy`.
    terminated : array_like of bool, shape (n,)
        Whether the next state is terminal, so that its value is 0. A time limit does not count.
    truncated : array_like of bool, shape (n,), optional
        Whether the episode was cut short there, as by a time limit. Targets still bootstrap.
    gamma : float
        The discount, from 0 to 1.
    alpha : float, optional
        A constant step size, from 0 to 1. Pass exactly one of `alpha` and `counts`.
    counts : ndarray, optional
        For sample averages, in place of `alpha`: a float array shaped as the values. Start it at
        zero and pass it to every call, which adds the number or the weight of its returns.
    first_visit : bool, default True
        Whether only the first visit in each episode counts.
    policy : array_like or callable, optional
        The policy that the episodes followed, for a `target_policy`. It is (S,) actions, (S, A)
        probabilities, or a function from a state to either.
    target_policy : array_like, callable or "greedy", optional
        Learn this policy's values instead, by importance sampling. It has the same forms as
        `policy`, or is the greedy policy of `q`.
    importance : {"weighted", "ordinary"}, default "weighted"
        The kind of importance sampling for a `target_policy`. "weighted" needs `counts`.
    valid : array_like of bool, shape (S, A), optional
        The actions that each state allows. The others enter no target, and must not be taken.

    Raises
    ------
    ValueError, IndexError or TypeError
        If an argument is bad. The table is then unchanged.
    FloatingPointError
        If an update overflows the table's dtype. The table is then unchanged.

    Examples
    --------
    >>> q = np.zeros((3, 2))
    >>> episode = [0, 1], [1, 1], [0.0, 1.0], [1, 2], None, [False, True]
    >>> fastrl.monte_carlo_q_update(q, *episode, gamma=1, alpha=0.5)
    >>> q[:, 1].tolist()
    [0.5, 0.5, 0.0]
    """
    log = states, actions, rewards, next_states, next_actions, terminated, truncated
    method = monte_carlo(SAMPLED, first_visit, importance)
    tables = {"q": q} | _counts(method, alpha, counts, target_policy)
    learn(method, tables, log, alpha, gamma, policy, target_policy, valid)


def double_q_learning_update(
    q1: Array,
    q2: Array,
    states: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    terminated: ArrayLike,
    *,
    alpha: float,
    gamma: float,
    valid: ArrayLike | None = None,
    seed: Seed = None,
) -> None:
    """Apply Double Q-learning to two tables of action values, for a batch of transitions.

    Each row does ``q1[s, a] += α·(r + γ·q2[s′, argmax q1[s′]] − q1[s, a])``, or with probability
    1/2 the same with the tables swapped. The rows need not form episodes.

    Parameters
    ----------
    q1 : ndarray of shape (S, A)
        The action values, which are updated in place: float32 or float64, or a CPU tensor.
    q2 : ndarray of shape (S, A)
        The second estimate, also updated in place. It must not share memory with `q1`.
    states : array_like of int, shape (n,)
        The state of each transition.
    actions : array_like of int, shape (n,)
        The action taken.
    rewards : array_like of float, shape (n,)
        The reward received.
    next_states : array_like of int, shape (n,)
        The state reached. It is ignored where `terminated` is set.
    terminated : array_like of bool, shape (n,)
        Whether the next state is terminal, so that its value is 0. A time limit does not count.
    alpha : float
        The step size, from 0 to 1.
    gamma : float
        The discount, from 0 to 1.
    valid : array_like of bool, shape (S, A), optional
        The actions that each state allows. The others enter no target, and must not be taken.
    seed : int, Generator or None, optional
        Seeds the choice of table, and the choice among tied actions.

    Raises
    ------
    ValueError, IndexError or TypeError
        If an argument is bad. The table is then unchanged.
    FloatingPointError
        If an update overflows the table's dtype. The table is then unchanged.

    Examples
    --------
    >>> q1, q2 = np.zeros((2, 2)), np.zeros((2, 2))
    >>> log = [0], [1], [1.0], [1], [True]
    >>> fastrl.double_q_learning_update(q1, q2, *log, alpha=0.5, gamma=0.9, seed=0)
    >>> (q1 + q2)[0].tolist()
    [0.0, 0.5]
    """
    log = states, actions, rewards, next_states, None, terminated, None
    learn(Method(GREEDY, Double), {"q1": q1, "q2": q2}, log, alpha, gamma, valid=valid, seed=seed)


def _n_step(target: int, n_steps: int) -> Method:
    return temporal_difference(target, n_steps, 0.0, "accumulating", "backward")


def _counts(method: Method, alpha: Any, counts: Any, target_policy: Any) -> dict[str, Any]:
    if (alpha is None) == (counts is None):
        raise TypeError("Monte Carlo takes exactly one of alpha= and, for sample averages, counts=")
    if counts is None and target_policy is not None and method.importance == "weighted":
        raise TypeError('weighted importance sampling needs counts=; or pass importance="ordinary"')
    return {} if counts is None else {"counts": counts}
