"""What a deep learner does between its network's passes, on a CPU and in float32.

In torch these take some fifteen calls an update, which cost as much as a small network's passes.
"""

import math

import numpy as np

from ..compiler.jit import Array, kernel

MEAN_DECAY, SQUARE_DECAY, EPSILON = 0.9, 0.999, 1e-8  # those of torch.optim.Adam


@kernel
def q_targets(
    q_next: Array,
    q_selector: Array,
    invalid: Array | None,
    rewards: Array,
    discounts: Array,
    targets: Array,
) -> None:
    """reward + discount · ahead[a], for the first a that is not barred and is `q_selector` best.

    A discount of 0 ignores the value, finite or not. Otherwise a NaN is passed on.
    """
    for i in range(len(targets)):
        best = -1
        for a in range(q_selector.shape[1]):
            if invalid is not None and invalid[i, a]:
                continue
            if best < 0 or q_selector[i, a] > q_selector[i, best] or math.isnan(q_selector[i, a]):
                best = a
        targets[i] = rewards[i] + discounts[i] * q_next[i, best] if discounts[i] else rewards[i]


@kernel
def loss_gradient(
    values: Array,
    actions: Array,
    targets: Array,
    weights: Array | None,
    scale: float,
    huber_delta: float,
    errors: Array,
    grad: Array,
) -> float:
    """Write the errors of the actions' values, and the loss's gradient by all `values`.

    A row's loss is e² / 2 up to an error of `huber_delta`, and linear beyond.
    Returns the weighted sum of the losses.
    """
    loss = 0.0
    for i in range(len(targets)):
        for a in range(values.shape[1]):
            grad[i, a] = 0
        errors[i] = error = values[i, actions[i]] - targets[i]
        clipped = min(max(error, -huber_delta), huber_delta)
        slope = clipped * scale
        if weights is not None:
            slope *= weights[i]
        grad[i, actions[i]] = slope
        loss += (error - clipped / 2) * slope
    return loss


@kernel
def adam_step(
    weights: Array,
    gradient: Array,
    mean: Array,
    square: Array,
    steps: Array,
    rate: float,
    share: float,
) -> None:
    """One step of Adam (Kingma and Ba 2015) by `share` times the gradient. `steps` is (1,)."""
    steps[0] += 1
    size = np.float32(rate / (1 - MEAN_DECAY ** steps[0]))
    unbias = np.float32(1 / math.sqrt(1 - SQUARE_DECAY ** steps[0]))
    for i in range(len(weights)):
        slope = gradient[i] * np.float32(share)
        first = mean[i] + np.float32(1 - MEAN_DECAY) * (slope - mean[i])
        second = np.float32(SQUARE_DECAY) * square[i] + np.float32(1 - SQUARE_DECAY) * slope * slope
        mean[i], square[i] = first, second
        weights[i] -= size * first / (np.sqrt(second) * unbias + np.float32(EPSILON))
