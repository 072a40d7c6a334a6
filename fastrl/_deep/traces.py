"""Eligibility traces and the normalized step: their state, and their form in torch.

`kernels/deep/sarsa.py` makes the same updates on the same state.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._core.transitions import Transitions
from .._io.fields import Fields
from .._replay import memory
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.deep import sarsa, scaling
from ..kernels.deep.optimizers import LARGEST
from .records import aligned_zeros
from .scaled_mlp import scaled_part
from .step_size import StepSize
from .training import DIVERGED, Trainer


class NetworkTraces:
    """One update from one state, whose error also goes to the states before it."""

    def __init__(self, trainer: Trainer, settings: Any, rate: StepSize, n_envs: int) -> None:
        """`settings` is the rule's SETTINGS."""
        self._rate = rate
        self._trainer, self._settings, model = trainer, settings, trainer.model
        size = len(model.weights) if settings.normalized else 0
        self.squares, self.shares, self.lead = (self._zeros(size) for _ in range(3))
        self.shares.fill_(1)
        self.credit, self.traces = np.zeros(0, sarsa.CREDIT), self._zeros(0, self._width())
        self.make_room(n_envs)
        self._scaled = scaled_part(model.module) if model.architecture else None
        self._pass: Any = None

    def _width(self) -> int:
        return len(self._trainer.model.weights) if self._settings.lam else 0

    def _zeros(self, *shape: int) -> Tensor:
        device = self._trainer.model.device
        if not device.on_host:
            return device.zeros(*shape)
        with torch.inference_mode(False):
            return torch.from_numpy(aligned_zeros(math.prod(shape)).reshape(shape))

    def make_room(self, n_envs: int) -> None:
        if (n_bytes := 4 * n_envs * self._width()) > memory.installed():
            raise memory.CapacityError(
                f"the traces of {n_envs:,} envs need {n_bytes / 2**30:,.1f} GiB; this machine has "
                f"{memory.installed() / 2**30:,.1f} GiB. Use fewer envs, or lam=0"
            )
        if n_envs > (n := len(self.credit)):
            credit, traces = np.zeros(n_envs, sarsa.CREDIT), self._zeros(n_envs, self._width())
            credit[:n], traces[:n] = self.credit, self.traces
            self.credit, self.traces = credit, traces

    def end_episode(self, env: int) -> None:
        self.credit[env] = 0, 0

    @contextmanager
    def leading(self) -> Iterator[None]:
        """A block in which the network has the weights that updates work on, not their average."""
        model = self._trainer.model
        if not self._rate.annealing.memory:
            yield
            return
        model.gather()
        average = model.weights.clone()
        try:
            model.weights.add_(self.lead)
            yield
        finally:
            model.gather()
            model.weights.copy_(average)

    def rescale(self, step: Transitions, discount: float) -> None:
        """Let a built-in network's statistics take in a transition."""
        if (scaled := self._scaled) is None:
            return
        model, credit = self._trainer.model, self.credit[step.env_index]
        device = model.device
        inputs, totals = device.read(scaled.inputs), device.read(scaled.totals)
        states = step.state, step.state if step.terminated else step.next_state
        rows = (np.ravel(x)[: inputs.shape[1]].astype(np.float32) for x in states)
        scaling.see_states_kernel(inputs, totals, *rows)
        credit["discounted"] = credit["discounted"] * discount + step.reward
        factor = scaling.see_return_kernel(totals, credit["discounted"], self._settings.n_units)
        if not device.on_host:
            scaled.inputs.copy_(torch.from_numpy(inputs))
            scaled.totals.copy_(torch.from_numpy(totals))
        if factor != 1:  # The last two parameters are those of the last layer.
            model.gather()
            for flat in model.weights, self.lead:
                for view in list(model.views(flat))[-2:]:
                    view.mul_(factor)

    def step(self, step: Transitions, target: float, discount: float, steps: int) -> None:
        """Move the value of a step's action towards `target`, at the rate for `steps`."""
        trainer, model, credit = self._trainer, self._trainer.model, self.credit[step.env_index]
        decay, credit["decay"] = float(credit["decay"]), 0
        unit = 1.0 if self._scaled is None else model.device.read(self._scaled.totals)[scaling.UNIT]
        with model.threads(1):
            trainer.inspect()
            with self.leading():
                value = self._differentiate(step.state, step.action, float(unit))
            error = target - value
            if not (loss := error * error / 2) <= LARGEST * float(unit) ** 2:
                culprit = "loss" if math.isfinite(value) else "network's output"
                raise FloatingPointError(DIVERGED.format(culprit))
            trace = gradient = torch.hardshrink(model.gradient, sarsa.NEGLIGIBLE)
            if self._settings.lam:
                trace = self.traces[step.env_index]
                traced = torch.add(gradient, trace, alpha=decay) if decay else gradient
                torch.hardshrink(traced, sarsa.NEGLIGIBLE, out=trace)
            if self._settings.normalized:
                self._step_normalized(gradient, trace, steps, error / float(unit))
                trainer.record.updates, trainer.record.loss = trainer.updates + 1, loss
                trainer.tally.add_loss(loss)
            else:
                torch.mul(trace, -error, out=model.gradient)
                trainer.prepare(self._rate.at(steps))
                trainer.step(loss if model.device.on_host else model.device.zeros().fill_(loss))
        trainer.tally.add_values(np.zeros(1), np.array([value]))
        credit["decay"] = discount * self._settings.lam

    def _differentiate(self, state: Any, action: int, unit: float) -> float:
        """Return an action's value. The model's gradient is that of the value over `unit`."""
        model, observations = self._trainer.model, self._trainer.model.observations
        if self._pass is None:
            columns = {"obs": ((1, *observations.shape), observations.dtype)}
            staging = model.device.staging(columns | {"grad": ((1, model.n_outputs), np.float32)})
            self._pass = staging, model.new_pass(1, True)
        staging, passes = self._pass
        arrays = staging.arrays()
        arrays["obs"][0], arrays["grad"][0] = state, 0
        arrays["grad"][0, action] = 1 / unit
        staging.send()
        values = passes.forward(staging.tensors["obs"])
        passes.backward(staging.tensors["grad"])
        model.leave_training_mode()
        return model.device.read_row(values)[action]

    def _step_normalized(self, gradient: Tensor, trace: Tensor, steps: int, error: float) -> None:
        trainer, model, updates = self._trainer, self._trainer.model, self._trainer.updates
        squares, shares = self.squares, self.shares
        if updates % sarsa.REFRESH_EVERY == 0:
            weight = 1 / min(updates // sarsa.REFRESH_EVERY + 1, sarsa.SQUARE_MEMORY)
            squares = torch.hardshrink(squares.lerp(gradient.square(), weight), sarsa.LEAST_SQUARE)
            damping = squares.sum() * (sarsa.DAMPING / sum(p.numel() for p in model.parameters))
            damping.clamp_(min=sarsa.LEAST_SQUARE)
            shares = (damping / (squares + damping)).sqrt_()
        direction = trace * shares
        products = (gradient * shares).dot(gradient), direction.dot(trace), trace.dot(trace)
        *norms, plain = model.device.read_row(torch.stack(products)[None])
        length = math.sqrt(plain) * abs(error)
        if not math.isfinite(length + sum(norms)):
            raise FloatingPointError(DIVERGED.format("gradient"))
        self.squares.copy_(squares)
        self.shares.copy_(shares)
        factor = (
            sarsa.normalized_rate(self._settings, self._rate.at(steps), updates, *norms) * error
        )
        factor *= min(1.0, trainer.record.max_grad_norm / (length + 1e-6))
        if not abs(factor) * math.sqrt(norms[1]) <= sarsa.LONGEST_STEP:
            raise FloatingPointError(DIVERGED.format("gradient"))
        model.gather()
        if not self._rate.annealing.memory:
            model.weights.add_(direction, alpha=factor)
            return
        lead, before = self.lead.add(direction, alpha=factor), model.weights.clone()
        model.weights.add_(lead, alpha=sarsa.catching_up(self._rate.annealing, steps))
        torch.hardshrink(lead.sub_(model.weights - before), sarsa.NEGLIGIBLE, out=self.lead)

    def _places(self) -> Array:
        """Where the parameters' entries lie among the flat weights, whose layout no file knows."""
        model = self._trainer.model
        views = model.views(torch.arange(len(model.weights), device="cpu"))
        return np.concatenate([view.numpy().ravel() for view in views])

    def _tensors(self, n_envs: int) -> dict[str, Tensor]:
        named = {"traces": self.traces[:n_envs], "squares": self.squares, "shares": self.shares}
        return {
            name: tensor for name, tensor in (named | {"lead": self.lead}).items() if tensor.numel()
        }

    def state_dict(self, n_envs: int) -> dict[str, Any]:
        read, places = self._trainer.model.device.read, self._places()
        state = {name: read(x)[..., places] for name, x in self._tensors(n_envs).items()}
        return state | {"credit": self.credit[:n_envs], "mean_norm": self._settings.mean_norm}

    def load_state_dict(self, state: Fields, n_envs: int) -> None:
        self.make_room(n_envs)
        state.fill("credit", self.credit[:n_envs])
        check.finite("credit", self.credit.view(float))
        self._settings.mean_norm = check.number("mean_norm", state["mean_norm"])
        places = self._places()
        for name, tensor in self._tensors(n_envs).items():
            flat = self._trainer.model.device.read(tensor)
            flat[..., places] = state.array(name, np.float32, (*tensor.shape[:-1], len(places)))
            tensor.copy_(torch.from_numpy(flat))
        if self._scaled is not None:
            self._scaled.require_usable()
