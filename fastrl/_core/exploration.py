"""Policies that explore by a learner's own action values, in place of ε-greedy."""

from __future__ import annotations

from dataclasses import dataclass

from .._utils import checks as check
from . import schedules
from .schedules import FrozenSettings, Schedule


class Exploration(FrozenSettings):
    """What `policy=` takes besides a policy that is given in full."""


@dataclass(frozen=True, repr=False)
class Softmax(Exploration):
    """Boltzmann exploration: take an action with probability ∝ exp(q[s, a] / temperature).

    Pass it as the `policy` of a learner of action values with a table or linear features.

    Parameters
    ----------
    temperature : float or schedule, default 1
        In units of the values. An action that is worse by this much is taken e times less often.
        At 0 the policy is greedy.

    Examples
    --------
    >>> policy = fastrl.Softmax(fastrl.Exponential(10, 0.1, 50_000))
    >>> agent = fastrl.ExpectedSarsa("CliffWalking-v1", policy=policy, seed=0)
    >>> history = agent.learn(steps=200_000)
    >>> agent.evaluate(episodes=1)
    array([-13.])
    """

    temperature: Schedule = 1.0

    def __post_init__(self) -> None:
        self._set(temperature=schedules.checked("temperature", self.temperature, bounded=False))


@dataclass(frozen=True, repr=False)
class UCB(Exploration):
    """Upper confidence bounds: take the action with the best q[s, a] + c·√(ln n[s] / n[s, a]).

    n counts the visits to a state and to its actions, so this is the `policy` of a learner with a
    table. An action that was never taken in a state comes first, and ties are broken at random.

    Parameters
    ----------
    c : float, default 1
        The weight of the bonus, in units of the values.

    Examples
    --------
    >>> agent = fastrl.QLearning("CliffWalking-v1", policy=fastrl.UCB(2), seed=0)
    >>> history = agent.learn(steps=100_000)
    >>> agent.evaluate(episodes=1)
    array([-13.])
    """

    c: float = 1.0

    def __post_init__(self) -> None:
        self._set(c=check.non_negative("c", self.c))


def refuse_parameter(name: str, policy: object) -> None:
    """An agent's attribute of the same name as its policy's parameter would have no effect."""
    if isinstance(policy, Exploration) and name in vars(policy):
        remedy = f"assign agent.policy = fastrl.{type(policy).__name__}({name}=...)"
        raise AttributeError(f"{name} belongs to the policy {policy}; {remedy}")


def refuse_exploration(name: str, policy: object) -> None:
    if isinstance(policy, type) and issubclass(policy, Exploration):
        raise TypeError(f"{name} is the class {policy.__name__}; call it: {policy.__name__}()")
    if isinstance(policy, Exploration):
        raise TypeError(
            f"{name} is {policy}, which serves only as the policy= that a learner of action values "
            "is made with, if it has a table or linear features"
        )
