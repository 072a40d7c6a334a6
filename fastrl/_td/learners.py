"""The learners with a table or linear features.

Each picks a target; its arguments pick how credit is spread and where values are kept.
"""

from typing import Any

from numpy.typing import ArrayLike

from .._core.resolve_env import Setting
from .._core.schedules import ByVisits, Schedule
from .._utils import checks as check
from ..kernels.td.control import EXPECTED, GREEDY, SAMPLED, STATE
from ..kernels.td.credit.double import Double
from .describing import described
from .method import Method, monte_carlo, sarsa_target, temporal_difference
from .values import ActionValues, StateValues


def _actions_of(env: Any, n_actions: int | None) -> int | None:
    """A caller who only wants state values need not have actions."""
    return 1 if env is None and n_actions is None else n_actions


def _monte_carlo_defaults(
    alpha: Any, first_visit: Any, features: Any
) -> tuple[Schedule | None, Any]:
    """Features neither count visits nor tell a first one from a later one."""
    if features is None:
        return ByVisits() if alpha is None else alpha, True if first_visit is None else first_visit
    if first_visit is not None and check.switch("first_visit", first_visit):
        raise ValueError("first_visit does not combine with features, which learn at every visit")
    return alpha, False


@described
class QLearning(ActionValues):
    """Q-learning: q[s, a] += α·(r + γ·max q[s′] − q[s, a]).

    With `n_steps` or `lam`, a return ends at the first action that is not greedy (Watkins).
    """

    def __init__(
        self,
        env: Any = None,
        *,
        alpha: Schedule | None = None,
        gamma: float = 0.99,
        epsilon: Schedule = 0.1,
        n_steps: int = 1,
        lam: float = 0.0,
        trace: str = "accumulating",
        view: str = "backward",
        policy: Any = None,
        features: Any = None,
        valid: ArrayLike | str | None = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        n_envs: int = 1,
        seed: check.Seed = None,
    ) -> None:
        method = temporal_difference(GREEDY, n_steps, lam, trace, view)
        rates = {"alpha": alpha, "epsilon": epsilon}
        setting = Setting(env, features, valid, n_states, n_actions, n_envs)
        super().__init__(setting, method, rates, gamma, policy, None, seed)


@described
class DoubleQLearning(ActionValues):
    """Double Q-learning: q₁[s, a] += α·(r + γ·q₂[s′, argmax q₁[s′]] − q₁[s, a]).

    A coin decides at each step which estimate is q₁. `q` is their mean.
    """

    def __init__(
        self,
        env: Any = None,
        *,
        alpha: Schedule = 0.1,
        gamma: float = 0.99,
        epsilon: Schedule = 0.1,
        policy: Any = None,
        valid: ArrayLike | str | None = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        n_envs: int = 1,
        seed: check.Seed = None,
    ) -> None:
        method = Method(GREEDY, Double)
        rates = {"alpha": alpha, "epsilon": epsilon}
        setting = Setting(env, None, valid, n_states, n_actions, n_envs)
        super().__init__(setting, method, rates, gamma, policy, None, seed)


@described
class Sarsa(ActionValues):
    """SARSA: q[s, a] += α·(r + γ·q[s′, a′] − q[s, a]).

    An update completes when a′ is taken, so `q` can be one transition behind. At a truncation, and
    always with `resample_next_action`, a′ is drawn from the policy but not taken. A
    `target_policy` is corrected for by importance ratios with control variates.
    """

    def __init__(
        self,
        env: Any = None,
        *,
        alpha: Schedule | None = None,
        gamma: float = 0.99,
        epsilon: Schedule = 0.1,
        n_steps: int = 1,
        lam: float = 0.0,
        trace: str = "accumulating",
        view: str = "backward",
        policy: Any = None,
        target_policy: Any = None,
        resample_next_action: bool = False,
        features: Any = None,
        valid: ArrayLike | str | None = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        n_envs: int = 1,
        seed: check.Seed = None,
    ) -> None:
        target = sarsa_target(resample_next_action)
        method = temporal_difference(target, n_steps, lam, trace, view)
        rates = {"alpha": alpha, "epsilon": epsilon}
        setting = Setting(env, features, valid, n_states, n_actions, n_envs)
        super().__init__(setting, method, rates, gamma, policy, target_policy, seed)


@described
class ExpectedSarsa(ActionValues):
    """Expected SARSA: q[s, a] += α·(r + γ·Σ π(a′ | s′)·q[s′, a′] − q[s, a]).

    With `n_steps` or `lam`, a `target_policy` is corrected for by tree backup.
    """

    def __init__(
        self,
        env: Any = None,
        *,
        alpha: Schedule | None = None,
        gamma: float = 0.99,
        epsilon: Schedule = 0.1,
        n_steps: int = 1,
        lam: float = 0.0,
        trace: str = "accumulating",
        view: str = "backward",
        policy: Any = None,
        target_policy: Any = None,
        features: Any = None,
        valid: ArrayLike | str | None = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        n_envs: int = 1,
        seed: check.Seed = None,
    ) -> None:
        method = temporal_difference(EXPECTED, n_steps, lam, trace, view)
        rates = {"alpha": alpha, "epsilon": epsilon}
        setting = Setting(env, features, valid, n_states, n_actions, n_envs)
        super().__init__(setting, method, rates, gamma, policy, target_policy, seed)


@described
class MonteCarlo(ActionValues):
    """Monte Carlo control: q[s, a] += α·(G − q[s, a]), by default the mean of the returns G.

    With `features` it is gradient Monte Carlo, at every visit and with a constant α. A
    truncated episode bootstraps from the current values. With `exploring_starts`, episodes begin
    with any state and action, and `epsilon` defaults to 0 rather than 0.1. `target_policy` may be
    "greedy", and is corrected for by "weighted" or "ordinary" `importance` sampling.
    """

    def __init__(
        self,
        env: Any = None,
        *,
        alpha: Schedule | None = None,
        gamma: float = 0.99,
        epsilon: Schedule | None = None,
        first_visit: bool | None = None,
        exploring_starts: bool = False,
        policy: Any = None,
        target_policy: Any = None,
        importance: str = "weighted",
        features: Any = None,
        valid: ArrayLike | str | None = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        n_envs: int = 1,
        seed: check.Seed = None,
    ) -> None:
        alpha, first_visit = _monte_carlo_defaults(alpha, first_visit, features)
        method = monte_carlo(SAMPLED, first_visit, importance, exploring_starts)
        if epsilon is None:
            epsilon = 0.0 if exploring_starts else 0.1
        rates = {"alpha": alpha, "epsilon": epsilon}
        setting = Setting(env, features, valid, n_states, n_actions, n_envs)
        super().__init__(setting, method, rates, gamma, policy, target_policy, seed)


@described
class TDPrediction(StateValues):
    """A policy's state values by TD: v[s] += α·(r + γ·v[s′] − v[s]).

    A `target_policy` is corrected for by importance ratios with control variates.
    """

    def __init__(
        self,
        env: Any = None,
        *,
        alpha: Schedule | None = None,
        gamma: float = 0.99,
        n_steps: int = 1,
        lam: float = 0.0,
        trace: str = "accumulating",
        view: str = "backward",
        policy: Any = None,
        target_policy: Any = None,
        features: Any = None,
        valid: ArrayLike | str | None = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        n_envs: int = 1,
        seed: check.Seed = None,
    ) -> None:
        method = temporal_difference(STATE, n_steps, lam, trace, view)
        rates = {"alpha": alpha}
        setting = Setting(env, features, valid, n_states, _actions_of(env, n_actions), n_envs)
        super().__init__(setting, method, rates, gamma, policy, target_policy, seed)


@described
class MCPrediction(StateValues):
    """A policy's state values from its returns: v[s] += α·(G − v[s]), as in `MonteCarlo`."""

    def __init__(
        self,
        env: Any = None,
        *,
        alpha: Schedule | None = None,
        gamma: float = 0.99,
        first_visit: bool | None = None,
        exploring_starts: bool = False,
        policy: Any = None,
        target_policy: Any = None,
        importance: str = "weighted",
        features: Any = None,
        valid: ArrayLike | str | None = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        n_envs: int = 1,
        seed: check.Seed = None,
    ) -> None:
        alpha, first_visit = _monte_carlo_defaults(alpha, first_visit, features)
        method = monte_carlo(STATE, first_visit, importance, exploring_starts)
        rates = {"alpha": alpha}
        setting = Setting(env, features, valid, n_states, _actions_of(env, n_actions), n_envs)
        super().__init__(setting, method, rates, gamma, policy, target_policy, seed)
