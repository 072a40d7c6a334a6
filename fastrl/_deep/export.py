"""A copy of an agent's network that needs only torch, from raw observations to values.

Each of its three stages is ordinary code that `torch.fx` traces. A `GraphModule` is one of torch's
own classes, and its pickle holds that code as text.
"""

import copy
from collections import OrderedDict
from collections.abc import Callable
from functools import partial, reduce
from operator import getitem
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, fx, nn

from .._utils.spaces import leaves
from .networks import Conv2d, DenseLayer, Mlp
from .observations import Flattened, Observations, States


def standalone(network: nn.Module, observations: Observations, n_actions: int | None) -> nn.Module:
    """`n_actions` is None for state values.

    Whatever the agent does to an observation before its network belongs in `encode`, and whatever
    it does to the network's outputs belongs in `decode`. Layers within the network need no code.
    """
    looks_up = isinstance(observations, States) and isinstance(network, Mlp)
    inputs = _numbers(observations) if looks_up else _inputs(observations)

    def encode(obs: Any) -> Tensor:
        return inputs(obs)

    def decode(outputs: Tensor) -> Tensor:
        return outputs.reshape(-1) if n_actions is None else outputs.reshape(-1, n_actions)

    with torch.inference_mode(False), torch.no_grad():
        network = copy.deepcopy(network).cpu()
        for parameter in network.parameters():  # Each is still a view of one flat tensor.
            parameter.data = parameter.clone(memory_format=torch.contiguous_format)
        if looks_up:
            _look_up_first_layer(network)
        stages = {"encode": fx.symbolic_trace(encode), "network": _stock(network)}
        stages["decode"] = fx.symbolic_trace(decode)
    return nn.Sequential(OrderedDict(stages)).eval().requires_grad_(False)


def _numbers(states: Any) -> Callable[[Tensor], Tensor]:
    return lambda obs: obs.long() - states.first


def _inputs(observations: Observations) -> Callable[[Any], Tensor]:
    """What `observations` and its `load` make of a batch."""
    if isinstance(observations, States | Flattened):
        return partial(_flattened, observations.space)
    return lambda obs: obs.float() if observations.shape else obs.float().unsqueeze(1)


def _flattened(space: Any, obs: Any) -> Tensor:
    """`gymnasium.spaces.flatten` for a batch in the form that a vector env gives it."""
    columns = []
    for path, leaf in leaves(space):
        part = reduce(getitem, path, obs)
        if not isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            columns.append(part.reshape(part.shape[0], int(spaces.flatdim(leaf))).float())
            continue
        sizes = (leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec).ravel().tolist()
        numbers = part.reshape(part.shape[0], len(sizes)).long()
        for k, (size, first) in enumerate(zip(sizes, leaf.start.ravel().tolist(), strict=True)):
            columns.append(nn.functional.one_hot(numbers[:, k] - first, size).float())
    return torch.cat(columns, dim=1)


def _look_up_first_layer(network: nn.Module) -> None:
    """A one-hot vector picks a row of the weights, at the same cost for any number of states."""
    name, layer = next(x for x in network.named_modules() if isinstance(x[1], DenseLayer))
    rows = (layer.weight.t() + layer.bias).contiguous()
    table = nn.Embedding.from_pretrained(rows)  # type: ignore[no-untyped-call]
    network.set_submodule(name, nn.Sequential(table, nn.Flatten()))


def _stock(module: nn.Module) -> nn.Module:
    """The module with none of fastrl's classes in it. A user's own classes stay."""
    layer: nn.Module
    if isinstance(module, DenseLayer):
        layer = nn.Linear(module.in_features, module.out_features, device="meta")
    elif isinstance(module, Conv2d):
        names = "in_channels", "out_channels", "kernel_size", "stride", "padding"
        layer = nn.Conv2d(**{name: getattr(module, name) for name in names}, device="meta")
    else:
        for name, child in [*module.named_children()]:
            module.set_submodule(name, _stock(child))
        ours = type(module).__module__.startswith("fastrl.")
        return fx.symbolic_trace(module) if ours else module
    layer.weight, layer.bias = module.weight, module.bias
    return layer
