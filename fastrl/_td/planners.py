"""The learners that learn a model from their steps, and plan with it between them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from enum import Enum
from typing import Any

from numpy.typing import ArrayLike

from .._core.agent import Policy
from .._core.exploration import Exploration
from .._core.resolve_env import Env, EnvArguments
from .._core.schedules import Schedule
from .._utils import checks as check
from .._utils.habits import advising
from ..kernels.td.control import GREEDY
from ..kernels.td.credit.dyna import Dyna
from ..kernels.td.credit.sweeping import Sweeping
from .method import Method, with_options
from .values import ActionValues

_MOST_PLANNED = 2**20  # Ctrl-C is served only between steps.


def _planning(credit: Any, steps: Any, least: int, threshold: float = 0.0) -> Method:
    steps = check.count("planning_steps", steps, least, _MOST_PLANNED)
    return Method(GREEDY, credit, planning_steps=steps, threshold=threshold)


class _Planner(ActionValues):
    @property
    def planning_steps(self) -> int:
        """The updates from the model after each real step."""
        return self._method.planning_steps


class DynaQ(_Planner):
    """Dyna-Q: Q-learning from each real step, and then from steps that a learnt model draws.

    Each of those is a pair that was tried, drawn uniformly, with its mean reward and with a next
    state drawn by how often the pair has led there. So the model is right on a stochastic task.

    Parameters
    ----------
    env : MDP, CompiledEnv, str or Gymnasium env, optional
        The environment. A model, a compiled env and an id that has an exact one run in compiled
        code. An env object or vector env is stepped from Python.
    planning_steps : int, default 10
        The updates from the model after each real step.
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
    >>> agent = fastrl.DynaQ("CliffWalking-v1", planning_steps=50, seed=0)
    >>> history = agent.learn(episodes=30)
    >>> agent.evaluate(episodes=1)
    array([-13.])
    """

    @advising
    def __init__(
        self,
        env: Env | None = None,
        *,
        planning_steps: int = 10,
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
        method = with_options(_planning(Dyna, planning_steps, least=0), initial_value)
        sizes = n_states, n_actions, n_envs, autoreset_mode
        where = EnvArguments(env, valid, *sizes, None, state_shape, actions, max_states)
        rates = {"alpha": alpha, "epsilon": epsilon}
        super().__init__(where, method, rates, gamma, policy, None, seed)


class PrioritizedSweeping(_Planner):
    """Prioritized sweeping: after each real step, update the pairs whose errors are the greatest.

    A pair's error and its update use the expectation over all the outcomes that it has had, so they
    are right on a stochastic task. Changed values pass back to the pairs that lead to them.

    Parameters
    ----------
    env : MDP, CompiledEnv, str or Gymnasium env, optional
        The environment. A model, a compiled env and an id that has an exact one run in compiled
        code. An env object or vector env is stepped from Python.
    planning_steps : int, default 5
        The most updates after each real step.
    threshold : float, default 0
        A pair whose error is no greater is left alone, which saves time once values have settled.
    alpha : float or schedule, default 1
        The step size, from 0 to 1. The model averages the noise, so it need not be smaller.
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
    >>> agent = fastrl.PrioritizedSweeping("CliffWalking-v1", seed=0)
    >>> history = agent.learn(episodes=30)
    >>> agent.evaluate(episodes=1)
    array([-13.])
    """

    @advising
    def __init__(
        self,
        env: Env | None = None,
        *,
        planning_steps: int = 5,
        threshold: float = 0.0,
        alpha: Schedule = 1.0,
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
        threshold = check.non_negative("threshold", threshold)
        method = with_options(_planning(Sweeping, planning_steps, 1, threshold), initial_value)
        sizes = n_states, n_actions, n_envs, autoreset_mode
        where = EnvArguments(env, valid, *sizes, None, state_shape, actions, max_states)
        rates = {"alpha": alpha, "epsilon": epsilon}
        super().__init__(where, method, rates, gamma, policy, None, seed)

    def _usual_alpha(self) -> float:
        return 1.0

    @property
    def threshold(self) -> float:
        """The error up to which a pair is left alone."""
        return self._method.threshold
