"""The rules of `kernels.descent` on tensors, for a GPU. Nothing here reads a result."""

import math

import torch
from torch import Tensor


def q_targets(
    ahead: Tensor,
    judged: Tensor,
    barred: Tensor | None,
    rewards: Tensor,
    discounts: Tensor,
    targets: Tensor,
) -> None:
    allowed = judged if barred is None else judged.masked_fill(barred, -math.inf)
    if judged is ahead:
        best = allowed.amax(1)
    else:
        best = ahead.gather(1, allowed.argmax(1, keepdim=True))[:, 0]
    torch.addcmul(rewards, discounts, best.masked_fill_(discounts == 0, 0), out=targets)


def loss_slopes(
    values: Tensor,
    actions: Tensor,
    targets: Tensor,
    weights: Tensor | None,
    scale: float,
    bend: float,
    errors: Tensor,
    slopes: Tensor,
) -> Tensor:
    actions = actions[:, None]
    torch.sub(values.gather(1, actions)[:, 0], targets, out=errors)
    bent = errors if bend == math.inf else errors.clamp(-bend, bend)
    taken = bent * scale if weights is None else bent.mul(scale).mul_(weights)
    slopes.zero_().scatter_(1, actions, taken[:, None])
    return torch.dot(errors.sub(bent, alpha=0.5), taken)
