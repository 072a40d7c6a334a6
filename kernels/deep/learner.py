"""What all neural learners share in compiled code, and what their rules may rely on.

A rule is one function, `rule(state, event, count) -> code`. Its `state` is a NamedTuple of its own,
which begins with the fields `errors` and `learner`. The checked calls reach it by address, so they,
the loop and a user's Numba code compile once for all rules.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..compiler import types
from ..compiler.jit import Array, inline, kernel, signed
from ..embedding.checked_calls import DIVERGED, POLICY_NOT_VALID
from ..numerics.rng import next_double
from ..numerics.schedules import scheduled_value
from .network import forward, outputs, set_inputs
from .optimizers import OUTPUT

# A rule's events. A TRANSITION is in `control.step` and `states`, and `steps` counts it already.
# At END_OF_EPISODE, the episode of `step.env_index`, if it has one, ends as if it were truncated.
# A rule numbers any other events from OWN_EVENT, and only these have a `count`.
TRANSITION, END_OF_EPISODE, OWN_EVENT = range(3)
EVENT = types.int64, types.int64

STEP = np.dtype(
    [
        ("env_index", "i8"),
        ("action", "i8"),
        ("reward", "f8"),
        ("duration", "f8"),
        ("terminated", "?"),
        ("truncated", "?"),
        ("masked", "?"),  # whether `valid` can bar an action in the next state
    ],
    align=True,
)

CONTROL = np.dtype(
    [
        ("steps", "i8"),
        ("uniform_until", "i8"),  # the steps before which ε is 1
        ("step", STEP),
        ("met_masks", "?"),  # whether a call has masked an action that the agent's own table allows
        ("omitted_masks", "?"),  # whether it has drawn an action or learnt without a mask
        ("trusting", "?"),  # whether Python has checked the transition at hand
    ],
    align=True,
)

# What is known of an env's last transition. `mask` and `action` are as in `embedding/arrivals.py`.
ARRIVAL = np.dtype(
    [("address", "u8"), ("action", "i8"), ("mask", "u1"), ("in_episode", "?")], align=True
)


class NeuralLearner(NamedTuple):
    """A state is a row of float32 inputs, or of one number if states are numbered."""

    errors: int  # as in `CheckedLearner`, like the four sizes
    n_states: int
    n_inputs: int
    n_actions: int
    n_envs: int
    control: Array  # (1,) CONTROL
    network: Array  # (1,) NETWORK
    training: Array  # (1,) TRAINING
    states: Array  # (2, n_inputs): a transition's state, and its next one
    valid: Array  # (A,) bool: the actions that are allowed in the next state
    # These choose actions.
    units: Array  # one row
    epsilon: Array  # (1,) SCHEDULE
    generator: int  # the address of a NumPy `bitgen_t`
    policy_actions: Array  # (S,) int64, or empty
    policy_totals: Array  # (S, A) running sums of probabilities, or without rows
    # Only the checked calls read the rest.
    rule: Array  # (2,) uint64: the addresses of the rule and of its state
    limits: Array  # the least and the greatest input
    whole_inputs: bool
    state_values: bool
    follows_episodes: bool
    needs_masks: bool
    allowed: Array  # (S, A) bool, or without rows if all actions are valid
    arrivals: Array  # (n_envs,) ARRIVAL
    last_states: Array  # (n_envs, n_inputs): where each env's last transition led
    last_valid: Array  # (n_envs, A) bool: the actions that were allowed there


@inline
def choose(values: Any, valid: Array, epsilon: float, draw: float) -> int:
    """An ε-greedy action, by one uniform `draw`. With both at 0 it is the first of the best.

    A draw below ε does not read the values.
    """
    explores, best, count = draw < epsilon, -math.inf, 0
    for a in range(len(valid)):
        if valid[a] and not explores:
            best = max(best, values[a])
    for a in range(len(valid)):
        count += valid[a] & (explores or values[a] == best)
    share = draw / epsilon if explores else (draw - epsilon) / (1 - epsilon)
    skip, action = min(signed(share * count), count - 1), 0
    for a in range(len(valid)):
        skip -= valid[a] & (explores or values[a] == best)
        action += skip >= 0
    return action


@kernel
def choose_rows(values: Array, valid: Array, epsilon: float, draws: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = choose(values[i], valid[i], epsilon, draws[i])


@inline
def exploration(learner: NeuralLearner) -> float:
    control = learner.control[0]
    if control.steps < control.uniform_until:
        return 1.0
    return scheduled_value(learner.epsilon[0], control.steps, 1)


@inline
def predict(learner: NeuralLearner, state: Array) -> bool:
    """Put a state's values in the `outputs` of `learner.units`. Return whether they are finite."""
    network, units, finite = learner.network, learner.units, True
    set_inputs(units, 0, state)
    forward(network, units, 1)
    for a in range(network[0].n_outputs):
        finite &= math.isfinite(units[0, network[0].output_at + a])
    if not finite:
        learner.training[0].culprit = OUTPUT
    return finite


@inline
def violates_policy(learner: NeuralLearner, state: Array, valid: Array) -> bool:
    """Whether a table of the policy can take an action that is not valid."""
    if len(learner.policy_actions):
        return not valid[learner.policy_actions[signed(state[0])]]
    found, before = False, 0.0
    for a in range(len(valid) if len(learner.policy_totals) else 0):
        total = learner.policy_totals[signed(state[0]), a]
        found, before = found | ((total > before) & (not valid[a])), total
    return found


@inline
def _follow_policy(learner: NeuralLearner, state: int) -> int:
    if len(learner.policy_actions):
        return learner.policy_actions[state]
    totals, last, action = learner.policy_totals, signed(learner.n_actions) - 1, 0
    drawn = next_double(learner.generator) * totals[state, last]
    while action < last and totals[state, action] <= drawn:
        action += 1
    return action


@inline
def draw_action(learner: NeuralLearner, state: Array, valid: Array, greedy: bool) -> int:
    """An action of the policy that the learner follows, or else an error code."""
    epsilon = draw = 0.0
    if not greedy:
        if len(learner.policy_actions) or len(learner.policy_totals):
            if violates_policy(learner, state, valid):
                return POLICY_NOT_VALID
            return _follow_policy(learner, signed(state[0]))
        epsilon, draw = exploration(learner), next_double(learner.generator)
    if draw >= epsilon and not predict(learner, state):
        return DIVERGED
    return choose(outputs(learner.network, learner.units)[0][0], valid, epsilon, draw)
