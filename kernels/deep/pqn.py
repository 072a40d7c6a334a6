"""PQN's rule (Gallici et al. 2024): fill a rollout, fit its λ-returns, and drop it."""

import math
from typing import NamedTuple

from ..compiler.jit import Array, inline
from ..embedding.checked_calls import OK
from ..numerics.schedules import scheduled_value
from .descent import differentiate_loss, fill_q_targets
from .learner import END_OF_EPISODE, OWN_EVENT, TRANSITION, NeuralLearner
from .network import backward, forward, outputs, set_inputs
from .optimizers import descend
from .rescaling import Scales, gradient_share, review, see
from .rollout import NO_ROW, Rollout, append, clear, end_stage, stage_rows

STAGES = OWN_EVENT  # Its count is the most stages to make, if the rollout is full.


class Pqn(NamedTuple):
    errors: int
    learner: NeuralLearner
    rollout: Rollout
    obs: Array  # (size, n_inputs) float32, like `next_obs`
    next_obs: Array
    scales: Scales
    learning_rate: Array  # (1,) SCHEDULE
    # These are scratch space, with a row for each transition of a minibatch.
    units: Array
    actions: Array
    targets: Array
    td_errors: Array


@inline
def _set_one_step_targets(pqn: Pqn, start: int, stop: int) -> None:
    network, units, rollout = pqn.learner.network, pqn.units, pqn.rollout
    for row in range(start, stop):
        set_inputs(units, row - start, pqn.next_obs[row])
    forward(network, units, stop - start)
    values, rows = outputs(network, units)[0], slice(start, stop)
    columns = rollout.invalid[rows], rollout.rewards[rows], rollout.discounts[rows]
    fill_q_targets(values, values, *columns, rollout.targets[rows])


@inline
def _update(pqn: Pqn, start: int, stop: int) -> int:
    learner, units, rollout, n = pqn.learner, pqn.units, pqn.rollout, stop - start
    network, actions, targets = learner.network, pqn.actions, pqn.targets[:n]
    for i in range(n):
        row = rollout.order[start + i]
        set_inputs(units, i, pqn.obs[row])
        actions[i], targets[i] = rollout.actions[row], rollout.targets[row]
    forward(network, units, n)
    (values, grads), value = outputs(network, units), 0.0
    # The loss is mse_loss, which has no factor of a half.
    fitted, share = (values, actions, targets, None), gradient_share(network, math.inf)
    loss = differentiate_loss(*fitted, 2 / n * share, math.inf, pqn.td_errors, grads) / share
    backward(network, units, n)
    for i in range(n):
        value += values[i, actions[i]]
    rate = scheduled_value(pqn.learning_rate[0], learner.control[0].steps, 1)
    return descend(network, learner.training, rate, loss, value / n)


@inline
def _make_stages(pqn: Pqn, most: int) -> int:
    """A rollout that diverges is dropped, since its targets would fail again."""
    rollout, progress, code = pqn.rollout, pqn.rollout.progress[0], OK
    while most and progress.count == len(pqn.obs):
        start, stop = stage_rows(rollout, progress.stage)
        if progress.stage == 0 and len(pqn.scales.seen):
            see(pqn.scales, pqn.obs, rollout.rewards, rollout.discounts)
            review(pqn.scales, pqn.learner.network, pqn.learner.network)
        if progress.stage < rollout.n_minibatches:
            _set_one_step_targets(pqn, start, stop)
        else:
            code = _update(pqn, start, stop)
        if code == OK:
            end_stage(rollout, pqn.learner.generator)
        else:
            clear(rollout)
        most -= 1
    return code


@inline
def _add(pqn: Pqn) -> None:
    learner, rollout = pqn.learner, pqn.rollout
    step, row = learner.control[0].step, rollout.progress[0].count
    set_inputs(pqn.obs, row, learner.states[0])
    set_inputs(pqn.next_obs, row, learner.states[1])
    for a in range(len(learner.valid)):
        rollout.invalid[row, a] = step.masked and not learner.valid[a]
    ends = step.terminated, step.truncated
    append(rollout, step.env_index, step.action, step.reward, step.duration, *ends)


def rule(pqn: Pqn, event: int, count: int) -> int:
    rollout, progress, code = pqn.rollout, pqn.rollout.progress[0], OK
    if event == END_OF_EPISODE:
        rollout.latest[pqn.learner.control[0].step.env_index] = NO_ROW
        return OK
    if event == TRANSITION:
        if progress.count == len(pqn.obs):  # Ctrl-C has left some of its stages.
            code = _make_stages(pqn, rollout.n_stages)
        _add(pqn)
        count = 0 if progress.waits else rollout.n_stages
    return _make_stages(pqn, count) if code == OK else code
