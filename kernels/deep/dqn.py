"""DQN's rule (Mnih et al. 2015): store each transition, and on a timetable learn from replay."""

import math
from typing import NamedTuple

import numpy as np

from ..compiler.jit import Array, Record, inline
from ..embedding.checked_calls import OK
from ..numerics.schedules import scheduled_value
from . import memory
from .descent import differentiate_loss, fill_q_targets
from .learner import END_OF_EPISODE, OWN_EVENT, TRANSITION, NeuralLearner
from .memory import Replay
from .network import backward, follow, forward, outputs
from .optimizers import descend
from .rescaling import REVIEW_EVERY, Scales, gradient_share, review, see

TRAIN = OWN_EVENT  # Its count is the number of updates.
LEAST_PRIORITY = 1e-6

TIMETABLE = np.dtype(
    [
        ("period", "i8"),  # the transitions or episodes between two rounds of updates
        ("gradient_steps", "i8"),
        ("learning_starts", "i8"),
        ("target_period", "i8"),
        ("steps_since_training", "i8"),
        ("episodes_since_training", "i8"),
        ("by_episodes", "?"),
    ],
    align=True,
)


class Dqn(NamedTuple):
    errors: int
    learner: NeuralLearner
    replay: Replay
    target: Array  # (1,) NETWORK
    scales: Scales
    timetable: Array  # (1,) TIMETABLE
    learning_rate: Array  # (1,) SCHEDULE, like `beta`
    beta: Array
    tau: float
    huber: bool
    double: bool
    prioritized: bool
    clip_rewards: bool
    # These are scratch space, with a row for each transition of a batch.
    units: Array
    q_next: Array
    targets: Array
    td_errors: Array


@inline
def updates_due(timetable: Record, steps: int, n_steps: int, n_episodes: int) -> int:
    """Count new transitions and ends of episodes, and return the updates to make now."""
    timetable.steps_since_training += n_steps
    waited = since = timetable.steps_since_training
    if timetable.by_episodes:
        waited = timetable.episodes_since_training = timetable.episodes_since_training + n_episodes
    if waited < timetable.period:
        return 0
    timetable.steps_since_training = timetable.episodes_since_training = 0
    if steps <= timetable.learning_starts:
        return 0
    return since if timetable.gradient_steps < 0 else timetable.gradient_steps


@inline
def _set_targets(dqn: Dqn) -> None:
    network, units, batch = dqn.learner.network, dqn.units, dqn.replay.batch
    values, _ = outputs(network, units)
    memory.load_inputs(dqn.replay, batch.next_obs, units, network[0].n_inputs)
    forward(dqn.target, units, len(units))
    for i in range(len(units)):
        for a in range(values.shape[1]):
            dqn.q_next[i, a] = values[i, a]
    if dqn.double:  # Otherwise the target's own values stay, and pick the next action.
        forward(network, units, len(units))
    fill_q_targets(dqn.q_next, values, batch.invalid, batch.rewards, batch.discounts, dqn.targets)


@inline
def _update(dqn: Dqn, steps: int) -> int:
    learner, units, batch, errors = dqn.learner, dqn.units, dqn.replay.batch, dqn.td_errors
    network, n = learner.network, len(units)
    code = memory.sample(dqn.replay, learner, scheduled_value(dqn.beta[0], steps, 1))
    if code != OK:
        return code
    if len(dqn.scales.seen) and learner.training[0].updates % REVIEW_EVERY == 0:
        memory.load_inputs(dqn.replay, batch.obs, units, network[0].n_inputs)
        see(dqn.scales, units, batch.rewards, batch.discounts)
        review(dqn.scales, network, dqn.target)
    _set_targets(dqn)
    memory.load_inputs(dqn.replay, batch.obs, units, network[0].n_inputs)
    forward(network, units, n)
    (values, grads), value = outputs(network, units), 0.0
    # The squared loss is mse_loss, which has no factor of a half.
    scale, huber_delta = (1 / n, 1.0) if dqn.huber else (2 / n, math.inf)
    fitted = values, batch.actions, dqn.targets, batch.weights
    share = gradient_share(network, huber_delta)
    loss = differentiate_loss(*fitted, scale * share, huber_delta, errors, grads) / share
    backward(network, units, n)
    for i in range(n):
        value += values[i, batch.actions[i]]
        errors[i] = abs(errors[i]) + np.float32(LEAST_PRIORITY)
    rate = scheduled_value(dqn.learning_rate[0], steps, 1)
    code = descend(network, learner.training, rate, loss, value / n)
    if code == OK and dqn.prioritized:
        memory.prioritize(dqn.replay, errors)
    return code


def rule(dqn: Dqn, event: int, count: int) -> int:
    learner, timetable, code = dqn.learner, dqn.timetable[0], OK
    step, steps = learner.control[0].step, learner.control[0].steps
    if event == TRANSITION:
        reward = min(max(step.reward, -1.0), 1.0) if dqn.clip_rewards else step.reward
        code = memory.add(dqn.replay, learner, reward)
        if steps % timetable.target_period == 0:
            follow(dqn.target, learner.network, dqn.tau)
        count = updates_due(timetable, steps, 1, int(step.terminated or step.truncated))
    elif event == END_OF_EPISODE:
        count = updates_due(timetable, steps, 0, memory.end_episode(dqn.replay, step.env_index))
    while count and code == OK:
        code, count = _update(dqn, steps), count - 1
    return code
