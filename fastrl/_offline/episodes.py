"""Updates that span several steps, on the caller's own table.

The rows are episodes end to end. `terminated` or `truncated` ends one, and so does the last row;
targets bootstrap through all but `terminated`. Tables and columns are as for the one-step updates,
and a call that raises an error changes nothing.

A `target_policy` is the one whose values are learnt, from episodes that followed `policy`. With
`resample_next_action`, SARSA bootstraps from fresh draws of `policy`, which `seed` decides.
"""

from typing import Any

from numpy.typing import ArrayLike

from .._td.method import Method, monte_carlo, sarsa_target, temporal_difference
from .._utils import checks as check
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
    policy: Any = None,
    target_policy: Any = None,
) -> None:
    """TD(λ): z ← γλ·z, mark s in z, and v += α·δ·z. A `target_policy` needs the `actions`.

    `trace` is "accumulating", "replacing" or "dutch" (true online). With `view="forward"`, values
    instead move towards their λ-returns when each episode ends.

    `v` is a writable float (S,) array, and the other arrays have an entry for each row of the
    episodes, which come end to end.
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
    policy: Any = None,
    target_policy: Any = None,
    resample_next_action: bool = False,
    valid: ArrayLike | None = None,
    seed: check.Seed = None,
) -> None:
    """SARSA(λ): `td_lambda_update` on pairs, with δ = r + γ·q[s′, a′] − q[s, a].

    `q` is a writable float (S, A) array, and the other arrays have an entry for each row of the
    episodes, which come end to end. `next_actions` may be None if every episode terminates.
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
    policy: Any = None,
    target_policy: Any = None,
    valid: ArrayLike | None = None,
) -> None:
    """Expected SARSA(λ): `td_lambda_update` with δ = r + γ·Σ π(a′ | s′)·q[s′, a′] − q[s, a].

    π is `epsilon`-greedy or `policy`. For a `target_policy` it is tree backup, whose traces also
    decay by π(a′ | s′).

    `q` is a writable float (S, A) array, and the other arrays have an entry for each row of the
    episodes, which come end to end.
    """
    log = states, actions, rewards, next_states, None, terminated, truncated
    method = temporal_difference(EXPECTED, 1, lam, trace, view)
    _require_one_policy(epsilon, policy, target_policy)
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
    """Watkins's Q(λ): δ = r + γ·max q[s′] − q[s, a], with traces cut at each non-greedy action.

    `q` is a writable float (S, A) array, and the other arrays have an entry for each row of the
    episodes, which come end to end.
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
    policy: Any = None,
    target_policy: Any = None,
) -> None:
    """v[s] += α·(r₁ + γ·r₂ + … + γⁿ·v[sₙ] − v[s]). A `target_policy` needs the `actions`.

    `v` is a writable float (S,) array, and the other arrays have an entry for each row of the
    episodes, which come end to end.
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
    policy: Any = None,
    target_policy: Any = None,
    resample_next_action: bool = False,
    valid: ArrayLike | None = None,
    seed: check.Seed = None,
) -> None:
    """n-step SARSA: q[s, a] += α·(r₁ + γ·r₂ + … + γⁿ·q[sₙ, aₙ] − q[s, a]).

    `q` is a writable float (S, A) array, and the other arrays have an entry for each row of the
    episodes, which come end to end. `next_actions` may be None if every episode terminates.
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
    policy: Any = None,
    target_policy: Any = None,
    valid: ArrayLike | None = None,
) -> None:
    """q[s, a] += α·(r₁ + γ·r₂ + … + γⁿ·Σ π(a′ | sₙ)·q[sₙ, a′] − q[s, a]).

    π is `epsilon`-greedy or `policy`. For a `target_policy` it is n-step tree backup.

    `q` is a writable float (S, A) array, and the other arrays have an entry for each row of the
    episodes, which come end to end.
    """
    log = states, actions, rewards, next_states, None, terminated, truncated
    method = _n_step(EXPECTED, n_steps)
    _require_one_policy(epsilon, policy, target_policy)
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
    """q[s, a] += α·(r₁ + γ·r₂ + … + γⁿ·max q[sₙ] − q[s, a]), ending early at a non-greedy action.

    `q` is a writable float (S, A) array, and the other arrays have an entry for each row of the
    episodes, which come end to end.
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
    policy: Any = None,
    target_policy: Any = None,
    importance: str = "weighted",
) -> None:
    """v[s] += α·(G − v[s]), for the return G from s. A `target_policy` needs the `actions`.

    `v` is a writable float (S,) array, and the other arrays have an entry for each row of the
    episodes, which come end to end.

    Pass a constant `alpha`, or for sample averages `counts`: a float array shaped as the values,
    zeros at first, in which the calls keep the number or the total weight of the returns.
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
    policy: Any = None,
    target_policy: Any = None,
    importance: str = "weighted",
    valid: ArrayLike | None = None,
) -> None:
    """q[s, a] += α·(G − q[s, a]), as `monte_carlo_update`. `target_policy` may be "greedy".

    `q` is a writable float (S, A) array, and the other arrays have an entry for each row of the
    episodes, which come end to end.

    `next_actions` may be None if every episode terminates, or with a `target_policy`.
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
    seed: check.Seed = None,
) -> None:
    """q1[s, a] += α·(r + γ·q2[s′, argmax q1[s′]] − q1[s, a]), or by a coin the other way round.

    `q1` and `q2` are writable float (S, A) arrays. The others have an entry for each transition,
    in any order. `seed` decides the coins and the ties.
    """
    log = states, actions, rewards, next_states, None, terminated, None
    learn(Method(GREEDY, Double), {"q1": q1, "q2": q2}, log, alpha, gamma, valid=valid, seed=seed)


def _n_step(target: int, n_steps: int) -> Method:
    return temporal_difference(target, n_steps, 0.0, "accumulating", "backward")


def _require_one_policy(epsilon: Any, policy: Any, target_policy: Any) -> None:
    if target_policy is None and (epsilon is None) == (policy is None):
        raise TypeError(
            "Expected SARSA takes exactly one of epsilon= and policy=, or a target_policy="
        )


def _counts(method: Method, alpha: Any, counts: Any, target_policy: Any) -> dict[str, Any]:
    if (alpha is None) == (counts is None):
        raise TypeError("Monte Carlo takes exactly one of alpha= and, for sample averages, counts=")
    if counts is None and target_policy is not None and method.importance == "weighted":
        raise TypeError(
            'weighted importance sampling needs counts=; else pass importance="ordinary"'
        )
    return {} if counts is None else {"counts": counts}
