"""Each algorithm's target, which every entrance calls.

Equations and sections are those of Sutton and Barto, Reinforcement Learning, second edition.
No rule is called for a terminal next state, whose value is 0.
"""

from ..compiler.intrinsics import unlikely
from ..compiler.jit import ONE, ZERO, Array, inline
from .rules import Target, value_of
from .values.rows import policy_value
from .values.table import Table, choose_action, max_value
from .values.views import Values, entry


@inline
def td(v: Values, reward: float, gamma: float, next_state: int) -> Target:
    """TD(0): r + γ·v(s′). Eq. 6.2."""
    return Target(reward, gamma, entry(v, next_state, ZERO))


@inline
def sarsa(q: Values, reward: float, gamma: float, next_state: int, next_action: int) -> Target:
    """SARSA: r + γ·q(s′, a′). Eq. 6.7."""
    return Target(reward, gamma, entry(q, next_state, next_action))


@inline
def q_learning(q: Values | Table, reward: float, gamma: float, next_state: int) -> Target:
    """Q-learning: r + γ·max_a q(s′, a). Eq. 6.8."""
    return Target(reward, gamma, max_value(q, next_state))


@inline
def expected_sarsa(
    q: Values, reward: float, gamma: float, next_state: int, policy: Array, row: int
) -> Target:
    """Expected SARSA: r + γ·Σ_a π(a | s′)·q(s′, a), where π is policy[row]. Eq. 6.9."""
    return Target(reward, gamma, policy_value(q, next_state, policy, row))


@inline
def epsilon_greedy_expected_sarsa(
    q: Values | Table, reward: float, gamma: float, next_state: int, epsilon: float, mean: float
) -> Target:
    """Eq. 6.9 for an ε-greedy π. `mean` is that of the next state's valid actions."""
    return Target(reward, gamma, (1 - epsilon) * max_value(q, next_state) + epsilon * mean)


@inline
def double_q_learning(
    pair: Table, reward: float, gamma: float, selector: int, masked: bool, bits: int
) -> Target:
    """Double Q-learning: r + γ·q₂(s′, argmax_a q₁(s′, a)), with ties broken by `bits`. Eq. 6.10.

    q₁(s′) is the row `selector`, and q₂(s′) is the other row of its pair.
    """
    action = choose_action(pair, selector, masked, ZERO, bits)
    return Target(reward, gamma, pair.q[selector ^ ONE, action])


# The rules below correct a one-step target, so that off-policy returns can span several steps.
# `taken` is q(s′, a′) for the action that was taken next, and G′ is the return from there.


@inline
def td_control_variate(one_step: Target, ratio: float, value: float) -> Target:
    """Off-policy TD: ratio·(r + γ·G′) + (1 − ratio)·v(s), where `value` is v(s). Eq. 7.13."""
    base = ratio * one_step.base + (1 - ratio) * value
    return Target(base, ratio * one_step.factor, one_step.bootstrap)


@inline
def sarsa_control_variate(expected: Target, ratio: float, taken: float) -> Target:
    """Off-policy SARSA: Expected SARSA's target + γ·ratio·(G′ − q(s′, a′)). Eq. 7.14."""
    factor = expected.factor * ratio
    return Target(value_of(expected) - factor * taken, factor, taken)


@inline
def tree_backup(expected: Target, probability: float, taken: float) -> Target:
    """Tree backup: Expected SARSA's target + γ·π(a′ | s′)·(G′ − q(s′, a′)). Eq. 7.16."""
    return sarsa_control_variate(expected, probability, taken)


@inline
def watkins(greedy: Target, took_greedy: bool, taken: float) -> Target:
    """Watkins's Q(λ): r + γ·G′ if a′ is greedy, and else Q-learning's target. Section 12.10."""
    if unlikely(not took_greedy):
        return Target(value_of(greedy), 0.0, taken)
    return Target(greedy.base, greedy.factor, taken)
