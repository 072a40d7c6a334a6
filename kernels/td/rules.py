"""The TD update and the λ-return. Equations are those of Sutton and Barto, second edition."""

from typing import NamedTuple

from ..compiler.jit import inline


class Target(NamedTuple):
    """The return base + factor·bootstrap. For one step, that is r + γ·(the next state's value).

    A return of several steps puts the next step's return in place of `bootstrap`.
    """

    base: float
    factor: float
    bootstrap: float


@inline
def value_of(target: Target) -> float:
    return target.base + target.factor * target.bootstrap


@inline
def td_step(estimate: float, target: Target, alpha: float) -> float:
    """The estimate after an update: eq. 2.4."""
    return estimate + alpha * (target.base + target.factor * target.bootstrap - estimate)


@inline
def lambda_return(
    reward: float, gamma: float, next_value: float, later: float, lam: float
) -> float:
    """A step's λ-return, from the `later` one of the next step."""
    return reward + gamma * (1 - lam) * next_value + gamma * lam * later
