"""The learners with a table or linear features.

Each picks a target; its arguments pick how credit is spread and where values are kept.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import Enum
from typing import Any

from numpy.typing import ArrayLike

from .._core.agent import Policy
from .._core.exploration import Exploration
from .._core.resolve_env import Env, EnvArguments, default_n_actions
from .._core.schedules import ByVisits, Schedule
from .._features.base import Features
from .._utils import checks as check
from .._utils.habits import advising
from ..kernels.td.control import EXPECTED, GREEDY, SAMPLED, STATE
from ..kernels.td.credit.double import Double
from .method import PATIENCE, Method, monte_carlo, sarsa_target, temporal_difference, with_options
from .values import ActionValues, StateValues


def _monte_carlo_defaults(
    alpha: Any, first_visit: Any, features: Any
) -> tuple[Schedule | None, Any]:
    """Features neither count visits nor tell a first one from a later one."""
    if features is None:
        return ByVisits() if alpha is None else alpha, True if first_visit is None else first_visit
    if first_visit is not None and check.switch("first_visit", first_visit):
        raise ValueError("first_visit does not combine with features, which learn at every visit")
    return alpha, False


class QLearning(ActionValues):
    """Q-learning: q[s, a] += α·(r + γ·max q[s′] − q[s, a]).

    With `n_steps` or `lam`, a return ends at the first action that is not greedy (Watkins).

    Parameters
    ----------
    env : MDP, CompiledEnv, str or Gymnasium env, optional
        The environment. A model, a compiled env and an id that has an exact one run in compiled
        code. An env object or vector env is stepped from Python.
    alpha : float or schedule, optional
        The step size, from 0 to 1. The default is 0.1, or what suits the `features`.
    gamma : float, optional
        The discount, from 0 to 1. The default is 0.99, or 1 with `average_reward`.
    epsilon : float or schedule, default 0.1
        The probability of a uniformly random action.
    n_steps : int, default 1
        The rewards that a target holds before it bootstraps.
    lam : float, default 0
        The λ of TD(λ). It does not combine with `n_steps`.
    trace : {"accumulating", "replacing", "dutch"}, default "accumulating"
        The kind of eligibility trace. Dutch traces give true online TD(λ).
    view : {"backward", "forward"}, default "backward"
        Whether to use traces, or the λ-returns of each finished episode.
    initial_value : float, default 0
        What every value starts at. One above the true values makes the agent try each action.
    average_reward : bool, default False
        For a task that never terminates: learn differential values and the `gain`, undiscounted.
    gain_step : float, default 0.1
        The step size of the gain, as a multiple of `alpha`.
    bootstrap : callable, optional
        What to use in place of the maximum: a function from the array of the next state's valid
        values to one number. Numba compiles it. It does not combine with `n_steps` or `lam`.
    policy : array_like, dict, callable, Solution, Softmax or UCB, optional
        What to follow: (S,) actions, (S, A) probabilities, or a function from an observation to
        either. A dict or a function uses a model's labels. The default is ε-greedy.
    features : Features, array_like or callable, optional
        Learn linear weights in place of a table: a basis such as `TileCoding`, an (S, d) array, or
        a function of an observation.
    valid : array_like or str, optional
        (S, A) flags for the allowed actions, besides a model's own. Or the key of each step's mask
        in a Gymnasium env's ``info``.
    n_states : int, optional
        The number of states, for an agent without `env` that you drive by `act` and `observe`.
        Without it, any hashable is a state, and the table grows.
    n_actions : int, optional
        The number of actions, for an agent without `env`.
    state_shape : sequence of int, optional
        In place of `n_states`: states are tuples of integers from 0 up to these lengths.
    actions : iterable, optional
        In place of `n_actions`: the labels that `act` returns and `observe` takes.
    max_states : int, optional
        The limit of a table that grows. The default is 2**24, or less with over 15 actions.
    n_envs : int, optional
        The number of episodes that `observe` follows side by side; by default the env's, or 1.
        `learn` runs that many simulations of a model.
    autoreset_mode : {"NextStep", "SameStep", "Disabled"}, optional
        For an agent without `env`: how the vector env whose steps you pass to `observe` resets
        itself. With "NextStep", Gymnasium's default, reset steps are dropped.
    seed : int, SeedSequence or Generator, optional
        The source of all the agent's random numbers, and of its env's.

    Examples
    --------
    >>> agent = fastrl.QLearning("CliffWalking-v1", seed=0)
    >>> history = agent.learn(steps=1_000_000)
    >>> agent.evaluate(episodes=1)
    array([-13.])
    """

    @advising
    def __init__(
        self,
        env: Env | None = None,
        *,
        alpha: Schedule | None = None,
        gamma: float | None = None,
        epsilon: Schedule = 0.1,
        n_steps: int = 1,
        lam: float = 0.0,
        trace: str = "accumulating",
        view: str = "backward",
        initial_value: float = 0.0,
        average_reward: bool = False,
        gain_step: float | None = None,
        bootstrap: Callable[[Any], float] | None = None,
        policy: Policy | Exploration | None = None,
        features: Features | ArrayLike | Callable[..., Any] | None = None,
        valid: ArrayLike | str | None = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        state_shape: Sequence[int] | None = None,
        actions: Iterable[Hashable] | None = None,
        max_states: int | None = None,
        n_envs: int | None = None,
        autoreset_mode: str | Enum | None = None,
        seed: check.Seed = None,
    ) -> None:
        method = temporal_difference(GREEDY, n_steps, lam, trace, view)
        method = with_options(method, initial_value, average_reward, gain_step, bootstrap)
        rates = {"alpha": alpha, "epsilon": epsilon}
        sizes = n_states, n_actions, n_envs, autoreset_mode
        where = EnvArguments(env, valid, *sizes, features, state_shape, actions, max_states)
        super().__init__(where, method, rates, gamma, policy, None, seed)


class DoubleQLearning(ActionValues):
    """Double Q-learning: q₁[s, a] += α·(r + γ·q₂[s′, argmax q₁[s′]] − q₁[s, a]).

    A coin decides at each step which estimate is q₁. `q` is their mean.

    Parameters
    ----------
    env : MDP, CompiledEnv, str or Gymnasium env, optional
        The environment. A model, a compiled env and an id that has an exact one run in compiled
        code. An env object or vector env is stepped from Python.
    alpha : float or schedule, default 0.1
        The step size, from 0 to 1.
    gamma : float, default 0.99
        The discount, from 0 to 1.
    epsilon : float or schedule, default 0.1
        The probability of a uniformly random action.
    initial_value : float, default 0
        What every value starts at. One above the true values makes the agent try each action.
    policy : array_like, dict, callable, Solution, Softmax or UCB, optional
        What to follow: (S,) actions, (S, A) probabilities, or a function from an observation to
        either. A dict or a function uses a model's labels. The default is ε-greedy.
    valid : array_like or str, optional
        (S, A) flags for the allowed actions, besides a model's own. Or the key of each step's mask
        in a Gymnasium env's ``info``.
    n_states : int, optional
        The number of states, for an agent without `env` that you drive by `act` and `observe`.
        Without it, any hashable is a state, and the table grows.
    n_actions : int, optional
        The number of actions, for an agent without `env`.
    state_shape : sequence of int, optional
        In place of `n_states`: states are tuples of integers from 0 up to these lengths.
    actions : iterable, optional
        In place of `n_actions`: the labels that `act` returns and `observe` takes.
    max_states : int, optional
        The limit of a table that grows. The default is 2**24, or less with over 15 actions.
    n_envs : int, optional
        The number of episodes that `observe` follows side by side; by default the env's, or 1.
        `learn` runs that many simulations of a model.
    autoreset_mode : {"NextStep", "SameStep", "Disabled"}, optional
        For an agent without `env`: how the vector env whose steps you pass to `observe` resets
        itself. With "NextStep", Gymnasium's default, reset steps are dropped.
    seed : int, SeedSequence or Generator, optional
        The source of all the agent's random numbers, and of its env's.

    Examples
    --------
    >>> agent = fastrl.DoubleQLearning("CliffWalking-v1", epsilon=0.5, seed=0)
    >>> history = agent.learn(steps=1_000_000)
    >>> agent.evaluate(episodes=1)
    array([-13.])
    """

    @advising
    def __init__(
        self,
        env: Env | None = None,
        *,
        alpha: Schedule = 0.1,
        gamma: float = 0.99,
        epsilon: Schedule = 0.1,
        initial_value: float = 0.0,
        policy: Policy | Exploration | None = None,
        valid: ArrayLike | str | None = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        state_shape: Sequence[int] | None = None,
        actions: Iterable[Hashable] | None = None,
        max_states: int | None = None,
        n_envs: int | None = None,
        autoreset_mode: str | Enum | None = None,
        seed: check.Seed = None,
    ) -> None:
        method = Method(GREEDY, Double)
        method = with_options(method, initial_value)
        rates = {"alpha": alpha, "epsilon": epsilon}
        sizes = n_states, n_actions, n_envs, autoreset_mode
        where = EnvArguments(env, valid, *sizes, None, state_shape, actions, max_states)
        super().__init__(where, method, rates, gamma, policy, None, seed)


class Sarsa(ActionValues):
    """SARSA: q[s, a] += α·(r + γ·q[s′, a′] − q[s, a]).

    An update completes when a′ is taken, so `q` can be one transition behind. At a truncation, and
    always with `resample_next_action`, a′ is drawn from the policy but not taken. A
    `target_policy` is corrected for by importance ratios with control variates.

    Parameters
    ----------
    env : MDP, CompiledEnv, str or Gymnasium env, optional
        The environment. A model, a compiled env and an id that has an exact one run in compiled
        code. An env object or vector env is stepped from Python.
    alpha : float or schedule, optional
        The step size, from 0 to 1. The default is 0.1, or what suits the `features`.
    gamma : float, optional
        The discount, from 0 to 1. The default is 0.99, or 1 with `average_reward`.
    epsilon : float or schedule, default 0.1
        The probability of a uniformly random action.
    n_steps : int, default 1
        The rewards that a target holds before it bootstraps.
    lam : float, default 0
        The λ of TD(λ). It does not combine with `n_steps`.
    trace : {"accumulating", "replacing", "dutch"}, default "accumulating"
        The kind of eligibility trace. Dutch traces give true online TD(λ).
    view : {"backward", "forward"}, default "backward"
        Whether to use traces, or the λ-returns of each finished episode.
    initial_value : float, default 0
        What every value starts at. One above the true values makes the agent try each action.
    average_reward : bool, default False
        For a task that never terminates: learn differential values and the `gain`, undiscounted.
    gain_step : float, default 0.1
        The step size of the gain, as a multiple of `alpha`.
    policy : array_like, dict, callable, Solution, Softmax or UCB, optional
        What to follow: (S,) actions, (S, A) probabilities, or a function from an observation to
        either. A dict or a function uses a model's labels. The default is ε-greedy.
    target_policy : array_like, dict, callable or Solution, optional
        The policy whose values to learn, if not `policy`.
    resample_next_action : bool, default False
        Whether a′ is a fresh draw from the policy, and not the action taken next.
    features : Features, array_like or callable, optional
        Learn linear weights in place of a table: a basis such as `TileCoding`, an (S, d) array, or
        a function of an observation.
    valid : array_like or str, optional
        (S, A) flags for the allowed actions, besides a model's own. Or the key of each step's mask
        in a Gymnasium env's ``info``.
    n_states : int, optional
        The number of states, for an agent without `env` that you drive by `act` and `observe`.
        Without it, any hashable is a state, and the table grows.
    n_actions : int, optional
        The number of actions, for an agent without `env`.
    state_shape : sequence of int, optional
        In place of `n_states`: states are tuples of integers from 0 up to these lengths.
    actions : iterable, optional
        In place of `n_actions`: the labels that `act` returns and `observe` takes.
    max_states : int, optional
        The limit of a table that grows. The default is 2**24, or less with over 15 actions.
    n_envs : int, optional
        The number of episodes that `observe` follows side by side; by default the env's, or 1.
        `learn` runs that many simulations of a model.
    autoreset_mode : {"NextStep", "SameStep", "Disabled"}, optional
        For an agent without `env`: how the vector env whose steps you pass to `observe` resets
        itself. With "NextStep", Gymnasium's default, reset steps are dropped.
    seed : int, SeedSequence or Generator, optional
        The source of all the agent's random numbers, and of its env's.

    Examples
    --------
    >>> agent = fastrl.Sarsa("CliffWalking-v1", alpha=fastrl.Linear(0.5, 0.01, 10**5), seed=0)
    >>> history = agent.learn(steps=1_000_000)
    >>> agent.evaluate(episodes=1)
    array([-17.])
    """

    @advising
    def __init__(
        self,
        env: Env | None = None,
        *,
        alpha: Schedule | None = None,
        gamma: float | None = None,
        epsilon: Schedule = 0.1,
        n_steps: int = 1,
        lam: float = 0.0,
        trace: str = "accumulating",
        view: str = "backward",
        initial_value: float = 0.0,
        average_reward: bool = False,
        gain_step: float | None = None,
        policy: Policy | Exploration | None = None,
        target_policy: Policy | None = None,
        resample_next_action: bool = False,
        features: Features | ArrayLike | Callable[..., Any] | None = None,
        valid: ArrayLike | str | None = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        state_shape: Sequence[int] | None = None,
        actions: Iterable[Hashable] | None = None,
        max_states: int | None = None,
        n_envs: int | None = None,
        autoreset_mode: str | Enum | None = None,
        seed: check.Seed = None,
    ) -> None:
        target = sarsa_target(resample_next_action)
        method = temporal_difference(target, n_steps, lam, trace, view)
        method = with_options(method, initial_value, average_reward, gain_step)
        rates = {"alpha": alpha, "epsilon": epsilon}
        sizes = n_states, n_actions, n_envs, autoreset_mode
        where = EnvArguments(env, valid, *sizes, features, state_shape, actions, max_states)
        super().__init__(where, method, rates, gamma, policy, target_policy, seed)


class ExpectedSarsa(ActionValues):
    """Expected SARSA: q[s, a] += α·(r + γ·Σ π(a′ | s′)·q[s′, a′] − q[s, a]).

    With `n_steps` or `lam`, a `target_policy` is corrected for by tree backup.

    Parameters
    ----------
    env : MDP, CompiledEnv, str or Gymnasium env, optional
        The environment. A model, a compiled env and an id that has an exact one run in compiled
        code. An env object or vector env is stepped from Python.
    alpha : float or schedule, optional
        The step size, from 0 to 1. The default is 0.1, or what suits the `features`.
    gamma : float, optional
        The discount, from 0 to 1. The default is 0.99, or 1 with `average_reward`.
    epsilon : float or schedule, default 0.1
        The probability of a uniformly random action.
    n_steps : int, default 1
        The rewards that a target holds before it bootstraps.
    lam : float, default 0
        The λ of TD(λ). It does not combine with `n_steps`.
    trace : {"accumulating", "replacing", "dutch"}, default "accumulating"
        The kind of eligibility trace. Dutch traces give true online TD(λ).
    view : {"backward", "forward"}, default "backward"
        Whether to use traces, or the λ-returns of each finished episode.
    initial_value : float, default 0
        What every value starts at. One above the true values makes the agent try each action.
    average_reward : bool, default False
        For a task that never terminates: learn differential values and the `gain`, undiscounted.
    gain_step : float, default 0.1
        The step size of the gain, as a multiple of `alpha`.
    policy : array_like, dict, callable, Solution, Softmax or UCB, optional
        What to follow: (S,) actions, (S, A) probabilities, or a function from an observation to
        either. A dict or a function uses a model's labels. The default is ε-greedy.
    target_policy : array_like, dict, callable or Solution, optional
        The policy whose values to learn, if not `policy`.
    features : Features, array_like or callable, optional
        Learn linear weights in place of a table: a basis such as `TileCoding`, an (S, d) array, or
        a function of an observation.
    valid : array_like or str, optional
        (S, A) flags for the allowed actions, besides a model's own. Or the key of each step's mask
        in a Gymnasium env's ``info``.
    n_states : int, optional
        The number of states, for an agent without `env` that you drive by `act` and `observe`.
        Without it, any hashable is a state, and the table grows.
    n_actions : int, optional
        The number of actions, for an agent without `env`.
    state_shape : sequence of int, optional
        In place of `n_states`: states are tuples of integers from 0 up to these lengths.
    actions : iterable, optional
        In place of `n_actions`: the labels that `act` returns and `observe` takes.
    max_states : int, optional
        The limit of a table that grows. The default is 2**24, or less with over 15 actions.
    n_envs : int, optional
        The number of episodes that `observe` follows side by side; by default the env's, or 1.
        `learn` runs that many simulations of a model.
    autoreset_mode : {"NextStep", "SameStep", "Disabled"}, optional
        For an agent without `env`: how the vector env whose steps you pass to `observe` resets
        itself. With "NextStep", Gymnasium's default, reset steps are dropped.
    seed : int, SeedSequence or Generator, optional
        The source of all the agent's random numbers, and of its env's.

    Examples
    --------
    >>> agent = fastrl.ExpectedSarsa("CliffWalking-v1", seed=0)
    >>> history = agent.learn(steps=1_000_000)
    >>> agent.evaluate(episodes=1)
    array([-15.])
    """

    @advising
    def __init__(
        self,
        env: Env | None = None,
        *,
        alpha: Schedule | None = None,
        gamma: float | None = None,
        epsilon: Schedule = 0.1,
        n_steps: int = 1,
        lam: float = 0.0,
        trace: str = "accumulating",
        view: str = "backward",
        initial_value: float = 0.0,
        average_reward: bool = False,
        gain_step: float | None = None,
        policy: Policy | Exploration | None = None,
        target_policy: Policy | None = None,
        features: Features | ArrayLike | Callable[..., Any] | None = None,
        valid: ArrayLike | str | None = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        state_shape: Sequence[int] | None = None,
        actions: Iterable[Hashable] | None = None,
        max_states: int | None = None,
        n_envs: int | None = None,
        autoreset_mode: str | Enum | None = None,
        seed: check.Seed = None,
    ) -> None:
        method = temporal_difference(EXPECTED, n_steps, lam, trace, view)
        method = with_options(method, initial_value, average_reward, gain_step)
        rates = {"alpha": alpha, "epsilon": epsilon}
        sizes = n_states, n_actions, n_envs, autoreset_mode
        where = EnvArguments(env, valid, *sizes, features, state_shape, actions, max_states)
        super().__init__(where, method, rates, gamma, policy, target_policy, seed)


class MonteCarlo(ActionValues):
    """Monte Carlo control: q[s, a] += α·(G − q[s, a]), by default the mean of the returns G.

    With `features` it is gradient Monte Carlo. A truncated episode bootstraps from the current
    values.

    Parameters
    ----------
    env : MDP, CompiledEnv, str or Gymnasium env, optional
        The environment. A model, a compiled env and an id that has an exact one run in compiled
        code. An env object or vector env is stepped from Python.
    alpha : float or schedule, optional
        The step size. By default a table takes sample averages, and features a step that suits
        them.
    gamma : float, default 0.99
        The discount, from 0 to 1.
    epsilon : float or schedule, optional
        The probability of a uniformly random action: by default 0.1, or 0 with `exploring_starts`.
    first_visit : bool, optional
        Whether only an episode's first visit counts. By default it does in a table, and not with
        features.
    exploring_starts : bool, default False
        Whether episodes begin evenly in all the states of a model, with a random action.
    patience : int or None, default 16
        An episode that has come back to a state is learnt from as if truncated, after this many
        steps or that times a power of two, and then goes on. So a policy can unlearn a loop. With
        features every episode is. None, or a fixed `policy`, waits as in the textbook.
    initial_value : float, default 0
        What every value starts at. One above the true values makes the agent try each action.
    policy : array_like, dict, callable, Solution, Softmax or UCB, optional
        What to follow: (S,) actions, (S, A) probabilities, or a function from an observation to
        either. A dict or a function uses a model's labels. The default is ε-greedy.
    target_policy : array_like, dict, callable, Solution or "greedy", optional
        The policy whose values to learn, if not `policy`.
    importance : {"weighted", "ordinary"}, default "weighted"
        The kind of importance sampling for a `target_policy`.
    features : Features, array_like or callable, optional
        Learn linear weights in place of a table: a basis such as `TileCoding`, an (S, d) array, or
        a function of an observation.
    valid : array_like or str, optional
        (S, A) flags for the allowed actions, besides a model's own. Or the key of each step's mask
        in a Gymnasium env's ``info``.
    n_states : int, optional
        The number of states, for an agent without `env` that you drive by `act` and `observe`.
        Without it, any hashable is a state, and the table grows.
    n_actions : int, optional
        The number of actions, for an agent without `env`.
    state_shape : sequence of int, optional
        In place of `n_states`: states are tuples of integers from 0 up to these lengths.
    actions : iterable, optional
        In place of `n_actions`: the labels that `act` returns and `observe` takes.
    max_states : int, optional
        The limit of a table that grows. The default is 2**24, or less with over 15 actions.
    n_envs : int, optional
        The number of episodes that `observe` follows side by side; by default the env's, or 1.
        `learn` runs that many simulations of a model.
    autoreset_mode : {"NextStep", "SameStep", "Disabled"}, optional
        For an agent without `env`: how the vector env whose steps you pass to `observe` resets
        itself. With "NextStep", Gymnasium's default, reset steps are dropped.
    seed : int, SeedSequence or Generator, optional
        The source of all the agent's random numbers, and of its env's.

    Examples
    --------
    >>> agent = fastrl.MonteCarlo("Blackjack-v1", gamma=1, seed=0)
    >>> history = agent.learn(episodes=200_000)
    >>> agent.act((20, 10, 0), greedy=True)  # Stick on 20.
    0
    """

    @advising
    def __init__(
        self,
        env: Env | None = None,
        *,
        alpha: Schedule | None = None,
        gamma: float = 0.99,
        epsilon: Schedule | None = None,
        first_visit: bool | None = None,
        exploring_starts: bool = False,
        patience: int | None = PATIENCE,
        initial_value: float = 0.0,
        policy: Policy | Exploration | None = None,
        target_policy: Policy | None = None,
        importance: str = "weighted",
        features: Features | ArrayLike | Callable[..., Any] | None = None,
        valid: ArrayLike | str | None = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        state_shape: Sequence[int] | None = None,
        actions: Iterable[Hashable] | None = None,
        max_states: int | None = None,
        n_envs: int | None = None,
        autoreset_mode: str | Enum | None = None,
        seed: check.Seed = None,
    ) -> None:
        alpha, first_visit = _monte_carlo_defaults(alpha, first_visit, features)
        method = monte_carlo(SAMPLED, first_visit, importance, exploring_starts, patience)
        if epsilon is None:
            epsilon = 0.0 if exploring_starts else 0.1
        method = with_options(method, initial_value)
        rates = {"alpha": alpha, "epsilon": epsilon}
        sizes = n_states, n_actions, n_envs, autoreset_mode
        where = EnvArguments(env, valid, *sizes, features, state_shape, actions, max_states)
        super().__init__(where, method, rates, gamma, policy, target_policy, seed)


class TDPrediction(StateValues):
    """A policy's state values by TD: v[s] += α·(r + γ·v[s′] − v[s]).

    A `target_policy` is corrected for by importance ratios with control variates.

    Parameters
    ----------
    env : MDP, CompiledEnv, str or Gymnasium env, optional
        The environment. A model, a compiled env and an id that has an exact one run in compiled
        code. An env object or vector env is stepped from Python.
    alpha : float or schedule, optional
        The step size, from 0 to 1. The default is 0.1, or what suits the `features`.
    gamma : float, optional
        The discount, from 0 to 1. The default is 0.99, or 1 with `average_reward`.
    n_steps : int, default 1
        The rewards that a target holds before it bootstraps.
    lam : float, default 0
        The λ of TD(λ). It does not combine with `n_steps`.
    trace : {"accumulating", "replacing", "dutch"}, default "accumulating"
        The kind of eligibility trace. Dutch traces give true online TD(λ).
    view : {"backward", "forward"}, default "backward"
        Whether to use traces, or the λ-returns of each finished episode.
    initial_value : float, default 0
        What every value starts at.
    average_reward : bool, default False
        For a task that never terminates: learn differential values and the `gain`, undiscounted.
    gain_step : float, default 0.1
        The step size of the gain, as a multiple of `alpha`.
    policy : array_like, dict, callable or Solution, optional
        What to follow: (S,) actions, (S, A) probabilities, or a function from an observation to
        either. A dict or a function uses a model's labels. The default is uniform.
    target_policy : array_like, dict, callable or Solution, optional
        The policy whose values to learn, if not `policy`.
    features : Features, array_like or callable, optional
        Learn linear weights in place of a table: a basis such as `TileCoding`, an (S, d) array, or
        a function of an observation.
    valid : array_like or str, optional
        (S, A) flags for the allowed actions, besides a model's own. Or the key of each step's mask
        in a Gymnasium env's ``info``.
    n_states : int, optional
        The number of states, for an agent without `env` that you drive by `act` and `observe`.
        Without it, any hashable is a state, and the table grows.
    n_actions : int, optional
        The number of actions, for an agent without `env`; by default 1.
    state_shape : sequence of int, optional
        In place of `n_states`: states are tuples of integers from 0 up to these lengths.
    actions : iterable, optional
        In place of `n_actions`: the labels that `act` returns and `observe` takes.
    max_states : int, optional
        The limit of a table that grows. The default is 2**24, or less with over 15 actions.
    n_envs : int, optional
        The number of episodes that `observe` follows side by side; by default the env's, or 1.
        `learn` runs that many simulations of a model.
    autoreset_mode : {"NextStep", "SameStep", "Disabled"}, optional
        For an agent without `env`: how the vector env whose steps you pass to `observe` resets
        itself. With "NextStep", Gymnasium's default, reset steps are dropped.
    seed : int, SeedSequence or Generator, optional
        The source of all the agent's random numbers, and of its env's.

    Examples
    --------
    >>> agent = fastrl.TDPrediction(fastrl.envs.random_walk(), alpha=1e-3, gamma=1, seed=0)
    >>> history = agent.learn(episodes=200_000)
    >>> agent.v[1:-1].round(1)
    array([0.2, 0.3, 0.5, 0.7, 0.8])
    """

    @advising
    def __init__(
        self,
        env: Env | None = None,
        *,
        alpha: Schedule | None = None,
        gamma: float | None = None,
        n_steps: int = 1,
        lam: float = 0.0,
        trace: str = "accumulating",
        view: str = "backward",
        initial_value: float = 0.0,
        average_reward: bool = False,
        gain_step: float | None = None,
        policy: Policy | None = None,
        target_policy: Policy | None = None,
        features: Features | ArrayLike | Callable[..., Any] | None = None,
        valid: ArrayLike | str | None = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        state_shape: Sequence[int] | None = None,
        actions: Iterable[Hashable] | None = None,
        max_states: int | None = None,
        n_envs: int | None = None,
        autoreset_mode: str | Enum | None = None,
        seed: check.Seed = None,
    ) -> None:
        method = temporal_difference(STATE, n_steps, lam, trace, view)
        method = with_options(method, initial_value, average_reward, gain_step)
        rates = {"alpha": alpha}
        n_actions = default_n_actions(env, n_actions, actions)
        sizes = n_states, n_actions, n_envs, autoreset_mode
        where = EnvArguments(env, valid, *sizes, features, state_shape, actions, max_states)
        super().__init__(where, method, rates, gamma, policy, target_policy, seed)


class MCPrediction(StateValues):
    """A policy's state values from its returns: v[s] += α·(G − v[s]), as in `MonteCarlo`.

    Parameters
    ----------
    env : MDP, CompiledEnv, str or Gymnasium env, optional
        The environment. A model, a compiled env and an id that has an exact one run in compiled
        code. An env object or vector env is stepped from Python.
    alpha : float or schedule, optional
        The step size. By default a table takes sample averages, and features a step that suits
        them.
    gamma : float, default 0.99
        The discount, from 0 to 1.
    first_visit : bool, optional
        Whether only an episode's first visit counts. By default it does in a table, and not with
        features.
    exploring_starts : bool, default False
        Whether episodes begin evenly in all the states of a model.
    initial_value : float, default 0
        What every value starts at.
    policy : array_like, dict, callable or Solution, optional
        What to follow: (S,) actions, (S, A) probabilities, or a function from an observation to
        either. A dict or a function uses a model's labels. The default is uniform.
    target_policy : array_like, dict, callable or Solution, optional
        The policy whose values to learn, if not `policy`.
    importance : {"weighted", "ordinary"}, default "weighted"
        The kind of importance sampling for a `target_policy`.
    features : Features, array_like or callable, optional
        Learn linear weights in place of a table: a basis such as `TileCoding`, an (S, d) array, or
        a function of an observation.
    valid : array_like or str, optional
        (S, A) flags for the allowed actions, besides a model's own. Or the key of each step's mask
        in a Gymnasium env's ``info``.
    n_states : int, optional
        The number of states, for an agent without `env` that you drive by `act` and `observe`.
        Without it, any hashable is a state, and the table grows.
    n_actions : int, optional
        The number of actions, for an agent without `env`; by default 1.
    state_shape : sequence of int, optional
        In place of `n_states`: states are tuples of integers from 0 up to these lengths.
    actions : iterable, optional
        In place of `n_actions`: the labels that `act` returns and `observe` takes.
    max_states : int, optional
        The limit of a table that grows. The default is 2**24, or less with over 15 actions.
    n_envs : int, optional
        The number of episodes that `observe` follows side by side; by default the env's, or 1.
        `learn` runs that many simulations of a model.
    autoreset_mode : {"NextStep", "SameStep", "Disabled"}, optional
        For an agent without `env`: how the vector env whose steps you pass to `observe` resets
        itself. With "NextStep", Gymnasium's default, reset steps are dropped.
    seed : int, SeedSequence or Generator, optional
        The source of all the agent's random numbers, and of its env's.

    Examples
    --------
    >>> agent = fastrl.MCPrediction(fastrl.envs.random_walk(), gamma=1, seed=0)
    >>> history = agent.learn(episodes=200_000)
    >>> agent.v[1:-1].round(1)
    array([0.2, 0.3, 0.5, 0.7, 0.8])
    """

    @advising
    def __init__(
        self,
        env: Env | None = None,
        *,
        alpha: Schedule | None = None,
        gamma: float = 0.99,
        first_visit: bool | None = None,
        exploring_starts: bool = False,
        initial_value: float = 0.0,
        policy: Policy | None = None,
        target_policy: Policy | None = None,
        importance: str = "weighted",
        features: Features | ArrayLike | Callable[..., Any] | None = None,
        valid: ArrayLike | str | None = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        state_shape: Sequence[int] | None = None,
        actions: Iterable[Hashable] | None = None,
        max_states: int | None = None,
        n_envs: int | None = None,
        autoreset_mode: str | Enum | None = None,
        seed: check.Seed = None,
    ) -> None:
        alpha, first_visit = _monte_carlo_defaults(alpha, first_visit, features)
        method = monte_carlo(STATE, first_visit, importance, exploring_starts)
        method = with_options(method, initial_value)
        rates = {"alpha": alpha}
        n_actions = default_n_actions(env, n_actions, actions)
        sizes = n_states, n_actions, n_envs, autoreset_mode
        where = EnvArguments(env, valid, *sizes, features, state_shape, actions, max_states)
        super().__init__(where, method, rates, gamma, policy, target_policy, seed)
