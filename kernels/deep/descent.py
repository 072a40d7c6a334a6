"""What a deep learner does between its network's passes, on a CPU and in float32.

In torch these take some fifteen calls an update, which cost as much as a small network's passes.
"""

import math

from ..compiler.jit import Array, inline, kernel


@inline
def fill_q_targets(
    q_next: Array,
    q_selector: Array,
    invalid: Array | None,
    rewards: Array,
    discounts: Array,
    targets: Array,
) -> None:
    """reward + discount · q_next[a], for the first valid a that is best by `q_selector`.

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


@inline
def differentiate_loss(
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


# For a network in torch, Python calls these between the passes.
q_targets, loss_gradient = kernel(fill_q_targets), kernel(differentiate_loss)
