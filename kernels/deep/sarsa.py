"""Semi-gradient SARSA(λ), with one update a step. TD(λ) is the same with one output.

The normalized step is that of normalized LMS, with a size of RMSProp's kind for each weight. Like
the step of Elsayed, Vasan and Mahmood (2024) it cannot overshoot its target. Unlike theirs it is
linear in the TD error, so that rare large errors keep their full share.

Steps that are long enough to learn quickly leave the weights noisy. So the network can hold their
running average (Polyak and Juditsky 1992), while updates work on that average plus a *lead*.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..compiler.floats import LANES, flushed, load, place_of, root, store, total, zeros
from ..compiler.jit import Array, Record, double, inline, signed
from ..embedding.checked_calls import DIVERGED, OK
from ..numerics.schedules import scheduled_value
from .learner import TRANSITION, NeuralLearner, draw_action
from .network import ALIGNMENT, backward, forward, outputs, set_inputs
from .optimizers import GRADIENT, LARGEST, LOSS, OUTPUT, count_update, descend
from .scaling import UNIT, see_return, see_states

NEGLIGIBLE = 1e-15  # The square of a smaller trace or slope would soon be subnormal.
LEAST_SQUARE, LONGEST_STEP = 1e-30, 1e20
REFRESH_EVERY = 16  # The weights' sizes of step follow the gradient of one update in so many.
SQUARE_MEMORY, NORM_MEMORY = 100, 1000  # the samples that each running mean spans
DAMPING = 0.003  # This share of the mean square is added to each weight's own.
UNDRAWN = -1

_AVERAGED_PARTS = 5  # An average mostly spans the last of this many parts of a run.

ANNEALING = np.dtype(
    [
        ("since", "i8"),  # the step from which it counts
        # A step size is its schedule's over (1 + count / patience) ** power, and `least` or more.
        *((name, "f8") for name in ["patience", "power", "least"]),
        ("memory", "f8"),  # the most updates that the average of the weights spans, or 0 for none
    ]
)

SETTINGS = np.dtype(
    [
        ("gamma", "f8"),
        ("lam", "f8"),
        ("n_units", "f8"),  # as `see_return` takes it
        ("mean_norm", "f8"),  # of the squared gradient, with each weight's size of step
        ("drawn", "i8"),  # the next action, if Python has drawn it, or UNDRAWN
        ("normalized", "?"),
        ("needs_next_action", "?"),
    ],
    align=True,
)

# Where an env's episode stands.
CREDIT = np.dtype(
    [
        ("decay", "f8"),  # what is left of its trace at the next update
        ("discounted", "f8"),  # its rewards, each discounted by its age
    ]
)

# The transition of an env that awaits its next action.
PENDING = np.dtype(
    [("action", "i8"), ("reward", "f8"), ("duration", "f8"), ("waits", "?")], align=True
)


class NeuralSarsa(NamedTuple):
    errors: int
    learner: NeuralLearner
    settings: Array  # (1,) SETTINGS
    alpha: Array  # (1,) SCHEDULE
    annealing: Array  # (1,) ANNEALING
    credit: Array  # (n_envs,) CREDIT
    traces: Array  # (n_envs, size), or without columns if λ is 0
    pending: Array  # (n_envs,) PENDING
    pending_states: Array  # (n_envs, 2, n_inputs)
    pending_valid: Array  # (n_envs, A) bool
    # Only the normalized step reads these.
    squares: Array  # (size,): the running mean of each weight's squared gradient
    shares: Array  # (size,): each weight's size of step, at most 1
    lead: Array  # (size,)
    inputs: Array  # as in `scaling.py`, like `totals`
    totals: Array
    head_at: int  # The weights from this one on are those of the last layer.
    # These are scratch space.
    units: Array  # two rows
    leading: Array  # (size,): the weights plus their lead


@inline
def annealed(rate: float, annealing: Record, steps: int) -> float:
    if annealing.power == 0:
        return rate
    slowing = (1 + max(steps - annealing.since, 0) / annealing.patience) ** annealing.power
    return max(rate / slowing, annealing.least)


@inline
def catching_up(annealing: Record, steps: int) -> float:
    """The share of its lead by which the average moves in one update."""
    return max(1 / (1 + max(steps - annealing.since, 0) / _AVERAGED_PARTS), 1 / annealing.memory)


@inline
def normalized_rate(
    settings: Record, rate: float, updates: int, norm: float, trace: float
) -> float:
    """What multiplies the TD error and the trace, given the squares of gradient and trace.

    A typical state's value then moves by `rate` times its error, and none by more than its error.
    """
    settings.mean_norm += (norm - settings.mean_norm) / min(updates + 1, NORM_MEMORY)
    divisor = max(settings.mean_norm, rate * math.sqrt(norm * trace))
    return rate / divisor if divisor > LEAST_SQUARE else 0.0


@inline
def _rate(rule: NeuralSarsa, steps: int) -> float:
    return annealed(scheduled_value(rule.alpha[0], steps, 1), rule.annealing[0], steps)


@inline
def _refresh_shares(rule: NeuralSarsa, gradient: int, updates: int) -> bool:
    """Return False, and change nothing, if the gradient is not finite."""
    squares, shares, size = place_of(rule.squares), place_of(rule.shares), len(rule.shares)
    weight, sums = 1 / min(updates // REFRESH_EVERY + 1, SQUARE_MEMORY), zeros()
    for k in range(0, size, LANES):
        slope, square = flushed(load(gradient + k), NEGLIGIBLE), load(squares + k)
        sums += square + (slope * slope - square) * weight
    if not math.isfinite(total(sums)):
        return False
    damping = max(DAMPING * total(sums) / rule.learner.network[0].n_weights, LEAST_SQUARE)
    for k in range(0, size, LANES):
        slope, square = flushed(load(gradient + k), NEGLIGIBLE), load(squares + k)
        square = flushed(square + (slope * slope - square) * weight, LEAST_SQUARE)
        store(squares + k, square)
        store(shares + k, root(damping / (square + damping)))
    return True


@inline
def _traced(trace: int, slope: int, decay: float) -> Any:
    """A decay of 0 does not read the trace, which a failed update may have spoilt."""
    value = load(trace) * decay + load(slope) if decay else load(slope)
    value = flushed(value, NEGLIGIBLE)
    store(trace, value)
    return value


@inline
def _step_normalized(rule: NeuralSarsa, trace: int, decay: float, steps: int, error: float) -> int:
    """Both the gradient and `error` are in the network's own unit."""
    net, training = rule.learner.network[0], rule.learner.training[0]
    weights, gradient, shares, size = net.weights, net.gradient, place_of(rule.shares), net.size
    finite = training.updates % REFRESH_EVERY or _refresh_shares(rule, gradient, training.updates)
    slopes = traces = plain = zeros()
    for k in range(0, size, LANES):
        slope, share = flushed(load(gradient + k), NEGLIGIBLE), load(shares + k)
        traced = _traced(trace + k, gradient + k, decay)
        slopes, traces = slopes + slope * share * slope, traces + traced * share * traced
        plain += traced * traced
    length = math.sqrt(double(total(plain))) * abs(error)
    if not (finite and math.isfinite(length + total(slopes))):
        training.culprit = GRADIENT
        return DIVERGED
    norms = double(total(slopes)), double(total(traces))
    factor = normalized_rate(rule.settings[0], _rate(rule, steps), training.updates, *norms) * error
    factor *= min(1.0, training.max_grad_norm / (length + 1e-6))
    if not abs(factor) * math.sqrt(norms[1]) <= LONGEST_STEP:
        training.culprit = GRADIENT
        return DIVERGED
    factor = factor if abs(factor) > NEGLIGIBLE else 0.0
    if rule.annealing[0].memory:
        leads, part = place_of(rule.lead), catching_up(rule.annealing[0], steps)
        for k in range(0, size, LANES):
            lead = load(leads + k) + load(trace + k) * load(shares + k) * factor
            before = load(weights + k)
            after = before + lead * part
            store(weights + k, after)
            store(leads + k, flushed(lead - (after - before), NEGLIGIBLE))  # Rounding loses none.
    else:
        for k in range(0, size, LANES):
            store(weights + k, load(weights + k) + load(trace + k) * load(shares + k) * factor)
    net.work += ALIGNMENT * size
    return OK


@inline
def _update(rule: NeuralSarsa, env: int, discount: float, next_action: int, steps: int) -> int:
    """Learn from an env's pending transition. A discount of 0 ignores its next state."""
    learner, units, settings = rule.learner, rule.units, rule.settings[0]
    network, training, pending = learner.network, learner.training[0], rule.pending[env]
    set_inputs(units, 0, rule.pending_states[env, 0])
    set_inputs(units, 1, rule.pending_states[env, 1])
    weights = network[0].weights
    if rule.annealing[0].memory:
        network[0].weights = leading = place_of(rule.leading)
        for k in range(0, network[0].size, LANES):
            store(leading + k, load(weights + k) + load(place_of(rule.lead) + k))
    forward(network, units, 2 if discount else 1)
    values, grads = outputs(network, units)
    next_value = values[1, next_action] if discount else 0.0
    value, unit = double(values[0, pending.action]), double(rule.totals[UNIT])
    error = pending.reward + discount * next_value - value
    decay, loss = rule.credit[env].decay, error**2 / 2
    traced, gradient = rule.traces.shape[1] > 0, network[0].gradient
    for a in range(grads.shape[1]):
        grads[0, a] = 0
    grads[0, pending.action] = 1 / unit if settings.normalized or traced else -error
    backward(network, units, 1)
    network[0].weights = weights
    if not loss <= LARGEST * unit**2:
        training.culprit = LOSS if math.isfinite(value + next_value) else OUTPUT
        return DIVERGED
    trace = place_of(rule.traces[env]) if traced else gradient
    if settings.normalized:
        code = _step_normalized(rule, trace, decay, steps, error / unit)
        if code == OK:
            count_update(training, loss, value)
    else:
        for k in range(0, rule.traces.shape[1], LANES):
            store(gradient + k, _traced(trace + k, gradient + k, decay) * -error)
        code = descend(network, learner.training, _rate(rule, steps), loss, value)
    rule.credit[env].decay = discount * settings.lam
    return code


@inline
def _discount(settings: Record, duration: float) -> float:
    return settings.gamma if duration == 1 else settings.gamma**duration


@inline
def _rescale(rule: NeuralSarsa, step: Record) -> None:
    learner, credit = rule.learner, rule.credit[step.env_index]
    states, net = learner.states, learner.network[0]
    see_states(rule.inputs, rule.totals, states[0], states[signed(not step.terminated)])
    credit.discounted = credit.discounted * _discount(rule.settings[0], step.duration) + step.reward
    factor = see_return(rule.totals, credit.discounted, rule.settings[0].n_units)
    for k in range(rule.head_at, net.size if factor != 1 else 0, LANES):
        for place in (net.weights + k, place_of(rule.lead) + k):
            store(place, flushed(load(place) * factor, LEAST_SQUARE))


@inline
def _hold(rule: NeuralSarsa, step: Record) -> None:
    learner, env, pending = rule.learner, step.env_index, rule.pending[step.env_index]
    pending.action = 0 if learner.state_values else step.action
    pending.reward, pending.duration, pending.waits = step.reward, step.duration, True
    for side in range(2):
        for k in range(learner.states.shape[1]):
            rule.pending_states[env, side, k] = learner.states[side, k]
    for a in range(len(learner.valid)):
        rule.pending_valid[env, a] = learner.valid[a] or step.terminated


@inline
def _next_action(rule: NeuralSarsa, env: int) -> int:
    """The output to bootstrap from where no action is taken next, or else an error code."""
    if rule.learner.state_values or rule.settings[0].drawn != UNDRAWN:
        return max(rule.settings[0].drawn, 0)
    return draw_action(rule.learner, rule.pending_states[env, 1], rule.pending_valid[env], False)


def rule(sarsa: NeuralSarsa, event: int, count: int) -> int:
    """A transition completes the one that waited for its action, and perhaps itself as well."""
    control, settings = sarsa.learner.control[0], sarsa.settings[0]
    step, env, arrives = control.step, control.step.env_index, event == TRANSITION
    pending, steps, code = sarsa.pending[env], control.steps - arrives, OK
    ends = step.terminated or step.truncated or not arrives
    for completes_last in (True, False):  # With a loop, the update is compiled only once.
        action, terminated = step.action, arrives and step.terminated and not completes_last
        if arrives and not completes_last:
            if settings.normalized:
                _rescale(sarsa, step)
            _hold(sarsa, step)
        due = arrives if completes_last else ends or not settings.needs_next_action
        if due and pending.waits:
            pending.waits = False
            if not (completes_last or terminated):
                action = _next_action(sarsa, env)
            discount = 0.0 if terminated else _discount(settings, pending.duration)
            code = action if action < 0 else _update(sarsa, env, discount, action, steps)
        if code != OK:
            break
    if ends or code != OK:
        sarsa.credit[env].decay = sarsa.credit[env].discounted = 0.0
    return code
