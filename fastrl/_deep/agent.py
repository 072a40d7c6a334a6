"""What the deep learners share: a network with its optimiser, and acting on its values."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import nn

from .._core.agent import Policy
from .._core.autoreset import Autoreset
from .._core.collector import Collector, Follower
from .._core.env_spec import EnvSpec
from .._core.gym_collector import GymCollector
from .._core.mask_watch import loaded_omission, saved_omission
from .._core.resolve_env import EnvArguments, Resolved
from .._core.transitions import Transitions
from .._io.fields import External, Fields
from .._io.spaces import described, saved_space
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.deep.learner import CONTROL
from ..kernels.deep.optimizers import LARGEST
from ..kernels.embedding.arrivals import expects_masks
from ..kernels.embedding.checked_calls import MASK_MISSING
from . import devices, export, networks, optimizers
from .compiled_calls import CompiledCalls, CompiledFollower
from .compiled_mlp import CompiledMlp, beats_a_gpu, can_compile
from .exploration import Explorer, checked_policy
from .last_states import LastStates
from .model import OWN, FlatNetwork
from .observations import Observations
from .predicting import Predictor
from .rates import Rate
from .records import new_record
from .resolve_env import MOST_ACTIONS, can_copy, frames_of, resolve_env, spec_of_spaces
from .scaled_mlp import for_normalized_step, scaled
from .training import Trainer


class DeepAgent(CompiledCalls):
    # Users of other libraries assign some of these names, and would expect that to take effect.
    _read_only = frozenset(
        {"alpha", "learning_rate", "epsilon", "hidden", "valid", "priority_exponent", "q", "v"}
        | {"frame_stack", "env", "lr_schedule", "replay_buffer", "optimizer", "max_grad_norm"}
        | {"layer_norm", "rescale"}
        | {f"exploration_{name}" for name in ("rate", "fraction", "initial_eps", "final_eps")}
    )
    _largest_reward = LARGEST
    _rate: Rate
    _replay_seed: int
    _predictor: Predictor
    optimizer: str | optimizers.Factory
    max_grad_norm: float | None
    layer_norm: bool
    rescale: bool

    def __init__(
        self,
        env: Resolved,
        network: nn.Module | str | None,
        hidden: Any,
        optimizer: Any,
        max_grad_norm: float | None,
        policy: Any,
        device: Any,
        seed: check.Seed,
        *,
        layer_norm: Any = False,
        dueling: bool = False,
        cuda_graph: bool = False,
        frame_stack: int | None = None,
        batch_size: int = 1,
        scaling: bool = False,
        rescale: Any = False,
    ) -> None:
        own_seed, env_seed, evaluation_seed, network_seed, self._replay_seed = check.seeds(seed, 5)
        super().__init__(env, env_seed, evaluation_seed)
        self._control = new_record(CONTROL)
        self._last_states = LastStates(self._spec.states, self.n_envs)
        optimizer = optimizers.checked(optimizer, self._rate_name())
        if max_grad_norm is not None and check.number("max_grad_norm", max_grad_norm) == np.inf:
            max_grad_norm = None
        most = None if max_grad_norm is None else check.positive("max_grad_norm", max_grad_norm)
        layer_norm = check.switch("layer_norm", layer_norm)
        rescale = layer_norm if rescale is None else check.switch("rescale", rescale)
        vars(self).update(
            optimizer=optimizer, max_grad_norm=most, layer_norm=layer_norm, rescale=rescale
        )
        stacked = (frame_stack or frames_of(env)) > 1
        with torch.inference_mode(False):
            shape = network, hidden, stacked, dueling, scaling
            model = self._new_model(*shape, device, cuda_graph, batch_size, network_seed)
        if cuda_graph and not (isinstance(optimizer, str) and model.noise is None):
            raise ValueError(
                "cuda_graph needs optimizer='adam' or 'sgd', and a network without random layers"
            )
        self._trainer = Trainer(model, optimizer, most, cuda_graph)
        self._predictor = Predictor(model)
        policy = checked_policy(self._spec, policy)
        self._explorer = Explorer(self._spec, self._predictor, policy, own_seed)

    def _new_model(
        self,
        network: Any,
        hidden: Any,
        stacked: bool,
        dueling: bool,
        scaling: bool,
        request: Any,
        cuda_graph: bool,
        batch_size: int,
        seed: int,
    ) -> FlatNetwork:
        observations = self._spec.states
        assert isinstance(observations, Observations)
        sizes = observations, 1 if self._learns_state_values else self.n_actions
        if isinstance(network, nn.Module):
            given = {"dueling": dueling, "layer_norm": self.layer_norm, "rescale": self.rescale}
            given["hidden"] = hidden is not None
            for name in filter(given.get, given):
                raise ValueError(f"{name} shapes the built-in networks; network is your own module")
            device = devices.resolve(request)
            module, draws = networks.adopt(network, *sizes, device, seed)
            return FlatNetwork(module, *sizes, device, seed if draws else None)
        shape = network, hidden, stacked, *sizes, dueling, self.layer_norm
        module, architecture = networks.build(*shape, seed)
        module = for_normalized_step(module, observations) if scaling else module
        if self.rescale:
            module, architecture["rescale"] = scaled(module, observations, contrast=1), True
        # Other optimisers may not expect the strides of a compiled network's parameters.
        compiles = isinstance(self.optimizer, str) and can_compile(module, observations)
        small = compiles and beats_a_gpu(module, batch_size) and not cuda_graph
        device = devices.resolve(request, prefers_cpu=small)
        kind = CompiledMlp if compiles and device.on_host else FlatNetwork
        return kind(module, *sizes, device, None, architecture)

    def _act(self, states: Any, greedy: bool, valid: Any, envs: Any, given: Any) -> Any:
        if greedy and valid is None and expects_masks(self._control):
            self._raise(MASK_MISSING)
        actions = self._explorer.act(None if greedy else self._exploration(), states, valid, given)
        if not greedy:
            self._note_mask(valid, states)
        return actions

    def _note_mask(self, mask: Any, states: Any, terminated: Any = False) -> None:
        if mask is None:
            self._control.omitted_masks |= terminated is False or not np.all(terminated)
        elif not self._control.met_masks and not mask.all():
            known = self._spec.valid_actions("state", None, states, terminated)
            barred = (~mask if known is None else known & ~mask).any(axis=-1)
            self._control.met_masks = bool(np.any(barred & np.logical_not(terminated)))

    def _omit_masks(self) -> None:
        self._control.omitted_masks = True

    def _exploration(self) -> float:
        steps = self._control.steps
        return 1.0 if steps < self._control.uniform_until else self._epsilon.at(steps)

    def _learn(self, rows: Transitions) -> None:
        mask = rows.next_valid
        valid = self._spec.valid_actions("next_state", mask, rows.next_state, rows.terminated)
        if self._follows_episodes:
            self._last_states.follow(rows)
        self._note_mask(mask, rows.next_state, rows.terminated)
        rows = rows if valid is mask else rows._replace(next_valid=valid)
        (self._update if self._needs_python() else self._learn_compiled)(rows)

    def _update(self, rows: Transitions) -> None:
        """The rule in Python. It counts the transitions, which have passed every check."""
        raise NotImplementedError

    def _end_episodes(self, envs: list[int] | None = None) -> None:
        ended = list(range(self.n_envs)) if envs is None else envs
        self._last_states.arrivals["in_episode"][ended] = False
        if self._needs_python():
            return self._truncate(ended)
        self._refresh()
        for env in ended:
            if code := self._end(env):
                self._raise(code)

    def _truncate(self, envs: list[int]) -> None:
        """The rule in Python, for episodes that end without a flag."""
        raise NotImplementedError

    def _values(self, states: Any) -> Array:
        self._require_at_rest()
        if self._spec.states.count(states) is None:
            return np.array(self._predictor.one(states), np.float32)
        return self._predictor.many(states)

    def _has_met_masks(self) -> bool:
        return self._control.met_masks

    def _evaluated_policy(self) -> Any:
        return self.policy

    @contextmanager
    def _acting_aside(self, seed: int) -> Iterator[None]:
        generator = self._explorer.rng.bit_generator  # Compiled code has its address.
        own, generator.state = generator.state, np.random.default_rng(seed).bit_generator.state
        kept = self._control.met_masks, self._control.omitted_masks
        try:
            yield
        finally:
            generator.state = own
            self._control.met_masks, self._control.omitted_masks = kept

    def _follower(self, spec: EnvSpec, collector: Collector, policy: Any, seed: int) -> Follower:
        policy = self._evaluated_policy() if policy is None else checked_policy(spec, policy)
        explorer = Explorer(spec, self._predictor, policy, seed)
        greedy = policy is None and not self._learns_state_values
        return CompiledFollower(self._trainer, explorer, greedy)

    def _watched(self, report: Callable[[], bool]) -> Callable[[], bool]:
        def checked_report() -> bool:
            self._trainer.check()
            carry_on = report()
            self._trainer.model.require_intact()
            return carry_on

        self._trainer.model.require_intact()
        return checked_report

    def _rate_name(self) -> str:
        return "alpha" if "alpha" in self._SETTINGS else "learning_rate"

    def _own_metrics(self) -> dict[str, float]:
        rates = {self._rate_name(): self._rate.at(self.steps)}
        if self.policy is None and not self._learns_state_values:
            rates["epsilon"] = self._exploration()
        return rates | {"updates": self.updates} | self._trainer.tally.means()

    def _restart_metrics(self) -> None:
        super()._restart_metrics()
        self._trainer.tally.restart()

    @property
    def network(self) -> nn.Module:
        """The module that is being trained. Its parameters can be changed, but not replaced."""
        return self._trainer.model.expose()

    def to_torch(self) -> nn.Module:
        """Return a copy of the network that runs, and exports to ONNX, without fastrl.

        Returns
        -------
        torch.nn.Module
            It gives what `values` does for a batch of observations as a vector env has them: a
            tensor, or a tuple or dict of tensors. It is frozen, on the CPU and in evaluation mode,
            and is made of torch's classes and those of your own `network`.

        Examples
        --------
        >>> import torch
        >>> module = fastrl.DQN("Taxi-v4", seed=0).to_torch()
        >>> module(torch.tensor([7, 499])).shape
        torch.Size([2, 6])
        """
        self._require_at_rest()
        observations = self._spec.states
        assert isinstance(observations, Observations)
        n_actions = None if self._learns_state_values else self.n_actions
        # Reading `network` would make every later step look for the user's changes to it.
        (model := self._trainer.model).require_intact()
        return export.standalone(model.module.eval(), observations, n_actions)

    @property
    def policy(self) -> Policy | None:
        """The policy that the agent follows, or None for its default. It can be reassigned."""
        return self._explorer.policy

    @policy.setter
    def policy(self, policy: Policy | None) -> None:
        if self._exported and callable(policy):
            raise TypeError("policy is a function, which the C code that has the agent cannot call")
        self._explorer.policy = checked_policy(self._spec, policy)
        self._adopt_policy(self.steps)
        self._recompile()

    def _adopt_policy(self, since: int) -> None:
        """The agent has had its `policy` since this step."""

    @property
    def steps(self) -> int:
        """The transitions that the agent has learnt from, by `learn` or `observe`."""
        return self._control.steps

    @property
    def updates(self) -> int:
        """The steps that its optimiser has taken."""
        return self._trainer.updates

    @property
    def loss(self) -> float:
        """The loss of the latest update, or NaN before the first."""
        return self._trainer.loss

    @property
    def device(self) -> torch.device:
        """Where the network runs."""
        return self._trainer.model.device.place

    def __repr__(self) -> str:
        work = f"{self.steps:,} steps, {self.updates:,} updates"
        return f"{type(self).__name__}({self._spec}, {work}, on {self.device})"

    def _resolve_again(self, env: Any, valid: Any, to_learn: bool = False) -> Resolved:
        def summary(spec: Any) -> str:
            states, actions = spec.states, described(spec.actions.space) or spec.n_actions
            stored = f" in {states.dtype}, scaled by {states.scale:.4g}" if to_learn else ""
            return f"{states}{stored}, and the actions {actions}"

        own = self._spec
        valid = (own.valid_function or own.valid) if valid is None else valid
        resolved = resolve_env(EnvArguments(env, valid))
        if summary(resolved.spec) != summary(own):
            raise ValueError(f"env has {summary(resolved.spec)}; the agent has {summary(own)}")
        return resolved

    def _reopen(self, env: Any, state: Fields | None) -> Resolved:
        if state is not None and "copies" in state and can_copy(env):
            valid = state["mask_key"] or self._spec.valid_function or self._spec.valid
            env = resolve_env(EnvArguments(env, valid, n_envs=self.n_envs))
        return super()._reopen(env, state)

    def _state_dict(self) -> dict[str, Any]:
        spec = self._spec
        code = {"optimizer": self.optimizer, "policy": self.policy, "valid": spec.valid_function}
        return {
            **super()._state_dict(),
            **{name: External(x, OWN) if callable(x) else x for name, x in code.items()},
            **self._trainer.state_dict(),
            "generator": self._explorer.rng.bit_generator.state,
            "met_masks": self._control.met_masks,
            **saved_omission(self._control.omitted_masks, self.steps),
            "last_states": self._last_states.state_dict(),
        }

    @classmethod
    def _saved_spec(cls, fields: Fields) -> EnvSpec:
        task, valid = fields.part("task"), _argument(fields, "valid")
        states, actions = saved_space(task, "observation_space"), saved_space(task, "action_space")
        if actions is None:
            actions = Discrete(check.count("n_actions", task["n_actions"], 1, MOST_ACTIONS))
        if states is None:  # A file cannot describe this space, so only the env can supply it.
            if held := "env" in fields and fields.part("env").held("object"):
                return held.spec
            return resolve_env(EnvArguments(fields.given("env"), valid)).spec
        spec = spec_of_spaces(states, actions)
        spec.restrict(valid)
        if "valid" in task:
            spec.restrict(task["valid"], terminal=task.array("terminal", bool, spec.shape[:1]))
        return spec

    @classmethod
    def _saved_arguments(cls, fields: Fields, spec: EnvSpec) -> dict[str, Any]:
        arguments = {name: _argument(fields, name) for name in ("optimizer", "policy")}
        assert isinstance(spec.states, Observations)
        return arguments | FlatNetwork.arguments(fields, spec.states) | {"seed": 0}

    def _load_learnt(self, fields: Fields, steps: int) -> None:
        self._control.steps, self._explorer.rng.bit_generator.state = steps, fields["generator"]
        self._trainer.load_state_dict(fields)
        self._control.omitted_masks = loaded_omission(fields, steps)
        if fields.version == 1:
            return self._load_version_1(fields)
        self._control.met_masks = check.switch("met_masks", fields["met_masks"])
        self._last_states.load_state_dict(fields.part("last_states"))

    def _load_version_1(self, fields: Fields) -> None:
        """It lists the envs that await a reset step, and says nothing of the caller's episodes."""
        if self.autoreset_mode == "NextStep":
            envs = fields.part("resetting").array("envs", np.int64, (None,))
            self._autoreset.resetting[check.indices("envs", envs, self.n_envs)] = True
        if fields.part("resetting")["mode"] != self.autoreset_mode:
            self._autoreset.checks_resets = False
        env = fields.part("env") if "env" in fields else None
        if not (env and "stepped" in env and env.part("stepped")["under_way"]):
            self._steps_at_pause = -1

    def _move_to(self, env: Resolved, resumed: bool) -> None:
        n_before = self.n_envs
        super()._move_to(env, resumed)
        self._explorer.spec = env.spec
        assert isinstance(env.collector, GymCollector)
        if self.n_envs != n_before:
            self._follow_n_envs()
        if not resumed:
            env.collector.abandon()  # Ending the episodes now could update the loaded weights.

    def _follow_n_envs(self) -> None:
        """Fit the parts of a loaded agent to another number of envs, and change no weight."""
        self._spec.autoreset_mode = mode = getattr(self._collector, "mode", None)
        self._autoreset = Autoreset(mode, self.n_envs)
        self._last_states.set_n_envs(self.n_envs)


def _argument(fields: Fields, name: str) -> Any:
    saved = fields[name]
    return fields.given(name) if isinstance(saved, str) and saved == OWN else saved
