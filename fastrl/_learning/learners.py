"""The tabular learners. Each picks a target; its arguments pick how credit is spread.

Arguments that several share:
    env: An `MDP`, a Gymnasium id, or a Gymnasium env with finite spaces. A model, or an id that
        has an exact one, runs compiled; an env object is stepped as it is.
    alpha: The step size, a number from 0 to 1 or a schedule.
    gamma: The discount, from 0 to 1.
    epsilon: The chance of a uniformly random action, a number or a schedule.
    n_steps: Rewards before the target bootstraps.
    lam, trace, view: TD(λ), "backward" with "accumulating", "replacing" or "dutch" traces, or
        "forward" from the λ-returns of each finished episode.
    policy: What to follow: actions (S,), probabilities (S, A), or a function of the observation.
        The default is ε-greedy on the agent's action values, or uniform if it has none.
    target_policy: Whose values to learn, if not those of `policy`.
    valid: (S, A) flags for the allowed actions, besides the model's own.
    seed: What `numpy.random.default_rng` takes.
"""

from typing import Any

from numpy.typing import ArrayLike

from .. import _checks as check
from ..kernels.control import EXPECTED, GREEDY, SAMPLED, STATE
from ..kernels.double import Double
from .method import Method, monte_carlo, sarsa_target, temporal_difference
from .schedules import ByVisits, Schedule
from .values import ActionValues, StateValues

_SAMPLE_AVERAGES = ByVisits()


class QLearning(ActionValues):
    """Q-learning: q[s, a] += α·(r + γ·max q[s′] − q[s, a]).

    With `n_steps` or `lam`, a return ends at the first action that is not greedy (Watkins).
    """

    def __init__(
        self,
        env: Any,
        *,
        alpha: Schedule = 0.1,
        gamma: float = 0.99,
        epsilon: Schedule = 0.1,
        n_steps: int = 1,
        lam: float = 0.0,
        trace: str = "accumulating",
        view: str = "backward",
        policy: Any = None,
        valid: ArrayLike | None = None,
        seed: check.Seed = None,
    ) -> None:
        method = temporal_difference(GREEDY, n_steps, lam, trace, view)
        rates = {"alpha": alpha, "epsilon": epsilon}
        super().__init__(env, method, rates, gamma, policy, None, valid, seed)


class DoubleQLearning(ActionValues):
    """Q-learning with two estimates, one to choose the best action and one to value it.

    `q` is their mean.
    """

    def __init__(
        self,
        env: Any,
        *,
        alpha: Schedule = 0.1,
        gamma: float = 0.99,
        epsilon: Schedule = 0.1,
        policy: Any = None,
        valid: ArrayLike | None = None,
        seed: check.Seed = None,
    ) -> None:
        method = Method(GREEDY, Double)
        rates = {"alpha": alpha, "epsilon": epsilon}
        super().__init__(env, method, rates, gamma, policy, None, valid, seed)


class Sarsa(ActionValues):
    """SARSA: q[s, a] += α·(r + γ·q[s′, a′] − q[s, a]).

    An update completes when a′ is taken, so `q` can be one transition behind. At a truncation, and
    always with `resample_next_action`, a′ is drawn from the policy but not taken. A
    `target_policy` is corrected for by importance ratios with control variates.
    """

    def __init__(
        self,
        env: Any,
        *,
        alpha: Schedule = 0.1,
        gamma: float = 0.99,
        epsilon: Schedule = 0.1,
        n_steps: int = 1,
        lam: float = 0.0,
        trace: str = "accumulating",
        view: str = "backward",
        policy: Any = None,
        target_policy: Any = None,
        resample_next_action: bool = False,
        valid: ArrayLike | None = None,
        seed: check.Seed = None,
    ) -> None:
        target = sarsa_target(resample_next_action)
        method = temporal_difference(target, n_steps, lam, trace, view)
        rates = {"alpha": alpha, "epsilon": epsilon}
        super().__init__(env, method, rates, gamma, policy, target_policy, valid, seed)


class ExpectedSarsa(ActionValues):
    """Expected SARSA: q[s, a] += α·(r + γ·Σ π(a′ | s′)·q[s′, a′] − q[s, a]).

    With `n_steps` or `lam`, a `target_policy` is corrected for by tree backup.
    """

    def __init__(
        self,
        env: Any,
        *,
        alpha: Schedule = 0.1,
        gamma: float = 0.99,
        epsilon: Schedule = 0.1,
        n_steps: int = 1,
        lam: float = 0.0,
        trace: str = "accumulating",
        view: str = "backward",
        policy: Any = None,
        target_policy: Any = None,
        valid: ArrayLike | None = None,
        seed: check.Seed = None,
    ) -> None:
        method = temporal_difference(EXPECTED, n_steps, lam, trace, view)
        rates = {"alpha": alpha, "epsilon": epsilon}
        super().__init__(env, method, rates, gamma, policy, target_policy, valid, seed)


class MonteCarlo(ActionValues):
    """Action values from the returns of whole episodes, by default their sample averages.

    A truncated episode bootstraps from the current values. With `exploring_starts`, episodes begin
    with any state and action, and `epsilon` defaults to 0 rather than 0.1. `target_policy` may be
    "greedy", and is corrected for by "weighted" or "ordinary" `importance` sampling.
    """

    def __init__(
        self,
        env: Any,
        *,
        alpha: Schedule = _SAMPLE_AVERAGES,
        gamma: float = 0.99,
        epsilon: Schedule | None = None,
        first_visit: bool = True,
        exploring_starts: bool = False,
        policy: Any = None,
        target_policy: Any = None,
        importance: str = "weighted",
        valid: ArrayLike | None = None,
        seed: check.Seed = None,
    ) -> None:
        method = monte_carlo(SAMPLED, first_visit, importance, exploring_starts)
        if epsilon is None:
            epsilon = 0.0 if exploring_starts else 0.1
        rates = {"alpha": alpha, "epsilon": epsilon}
        super().__init__(env, method, rates, gamma, policy, target_policy, valid, seed)


class TDPrediction(StateValues):
    """A policy's state values by TD: v[s] += α·(r + γ·v[s′] − v[s]).

    A `target_policy` is corrected for by importance ratios with control variates.
    """

    def __init__(
        self,
        env: Any,
        *,
        alpha: Schedule = 0.1,
        gamma: float = 0.99,
        n_steps: int = 1,
        lam: float = 0.0,
        trace: str = "accumulating",
        view: str = "backward",
        policy: Any = None,
        target_policy: Any = None,
        valid: ArrayLike | None = None,
        seed: check.Seed = None,
    ) -> None:
        method = temporal_difference(STATE, n_steps, lam, trace, view)
        rates = {"alpha": alpha}
        super().__init__(env, method, rates, gamma, policy, target_policy, valid, seed)


class MCPrediction(StateValues):
    """A policy's state values from the returns of whole episodes. The rest is as `MonteCarlo`."""

    def __init__(
        self,
        env: Any,
        *,
        alpha: Schedule = _SAMPLE_AVERAGES,
        gamma: float = 0.99,
        first_visit: bool = True,
        exploring_starts: bool = False,
        policy: Any = None,
        target_policy: Any = None,
        importance: str = "weighted",
        valid: ArrayLike | None = None,
        seed: check.Seed = None,
    ) -> None:
        method = monte_carlo(STATE, first_visit, importance, exploring_starts)
        rates = {"alpha": alpha}
        super().__init__(env, method, rates, gamma, policy, target_policy, valid, seed)
