"""The rules of `kernels.descent` on tensors, for a GPU. Nothing here reads a result."""

import math

import torch
from torch import Tensor


def q_targets(
    q_next: Tensor,
    q_selector: Tensor,
    invalid: Tensor | None,
    rewards: Tensor,
    discounts: Tensor,
    targets: Tensor,
) -> None:
    allowed = q_selector if invalid is None else q_selector.masked_fill(invalid, -math.inf)
    if q_selector is q_next:
        best = allowed.amax(1)
    else:
        best = q_next.gather(1, allowed.argmax(1, keepdim=True))[:, 0]
    torch.addcmul(rewards, discounts, best.masked_fill_(discounts == 0, 0), out=targets)


def loss_gradient(
    values: Tensor,
    actions: Tensor,
    targets: Tensor,
    weights: Tensor | None,
    scale: float,
    huber_delta: float,
    errors: Tensor,
    grad: Tensor,
) -> Tensor:
    actions = actions[:, None]
    torch.sub(values.gather(1, actions)[:, 0], targets, out=errors)
    clipped = errors if huber_delta == math.inf else errors.clamp(-huber_delta, huber_delta)
    taken = clipped * scale if weights is None else clipped.mul(scale).mul_(weights)
    grad.zero_().scatter_(1, actions, taken[:, None])
    return torch.dot(errors.sub(clipped, alpha=0.5), taken)
