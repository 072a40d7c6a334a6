"""A user's own rule for DQN's targets."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from .._utils.messages import brief
from .model import FlatNetwork


class TargetBatch(NamedTuple):
    """What a function for `target` gets. Each field is a new tensor on the agent's device."""

    obs: Tensor  # float32, as the network takes them
    actions: Tensor  # int64 columns of the network's output
    rewards: Tensor
    next_obs: Tensor
    terminated: Tensor
    discounts: Tensor
    next_valid: Tensor  # (n, A) bool


TargetFunction: TypeAlias = Callable[[TargetBatch, nn.Module, nn.Module], Tensor]


class OwnTargets:
    """Calls the function on copies of a batch, and checks what it returns."""

    def __init__(self, function: TargetFunction, model: FlatNetwork, target: FlatNetwork) -> None:
        self._function, self._model = function, model
        self._modules = model.expose(), target.expose()

    def __call__(self, columns: dict[str, Tensor]) -> Tensor:
        self._model.leave_training_mode()
        with self._model.drawing(), torch.inference_mode(False), torch.no_grad():
            targets = self._function(self._batch(columns), *self._modules)
        return self._checked(targets, len(columns["actions"]))

    def _batch(self, columns: dict[str, Tensor]) -> TargetBatch:
        """Kernels go on to index by the actions, so the function must not reach the originals."""
        model, terminated = self._model, columns["terminated"]
        names = "actions", "rewards", "terminated", "discounts"
        fields = {name: columns[name].clone() for name in names}
        for side in "obs", "next_obs":
            fields[side] = model.device.zeros(len(terminated), *model.observations.input_shape)
            model.observations.load(columns[side], fields[side])
        invalid = columns.get("invalid")
        if invalid is None:
            invalid = model.device.zeros(len(terminated), model.n_outputs, dtype=torch.bool)
        # A maximum over no action would be −inf, which a discount of 0 turns into NaN.
        return TargetBatch(**fields, next_valid=~invalid | terminated[:, None])

    def _checked(self, targets: object, n: int) -> Tensor:
        name, device = "target(batch, network, target_network)", self._model.device
        if not isinstance(targets, Tensor) or not targets.is_floating_point():
            found = f"of {targets.dtype}" if isinstance(targets, Tensor) else brief(targets)
            raise TypeError(f"{name} is {found}; expected a tensor of floats")
        if targets.shape != (n,):
            raise ValueError(
                f"{name} has shape {tuple(targets.shape)}; expected ({n},), a target for each row"
            )
        if targets.requires_grad:
            raise ValueError(
                f"{name} requires a gradient, but none flows through a target; detach it"
            )
        # On a GPU this would stall every update. There the loss shows it.
        if device.on_host and not (finite := targets.float().isfinite()).all():
            row = int(finite.int().argmin())
            raise FloatingPointError(
                f"{name} is {targets[row].item()} in row {row}; look in the function for log(0) "
                "or 0 · inf, or if the values have diverged, lower the learning rate"
            )
        return targets
