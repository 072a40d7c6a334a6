"""Q(λ) on short rollouts of many envs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import Enum
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike
from torch import nn

from .._core.agent import Policy
from .._core.env_spec import EnvSpec
from .._core.resolve_env import Env, EnvArguments, Resolved
from .._core.schedules import Linear, Schedule
from .._core.transitions import Transitions
from .._io.fields import Fields
from .._utils import checks as check
from .._utils.habits import advising
from ..kernels.deep import pqn as kernels
from ..kernels.deep.learner import NeuralLearner
from ..kernels.deep.rollout import NO_ROW
from . import atari
from .agent import DeepAgent
from .compiled_mlp import CompiledMlp
from .rates import Rate
from .resolve_env import resolve_env
from .rollout import RolloutBuffer, TorchStages

_LEARNING_RATE = Linear(2e-3, 1e-4, 400_000)
_EPSILON = Linear(1.0, 0.05, 100_000)
_LARGEST_ROLLOUT, _LARGEST_BATCH, _MOST_EPOCHS = 2**24, 2**16, 2**10
_WORK_PER_CALL = 2**28  # Stages over this many weights times rows take some 30 ms.


class PQN(DeepAgent):
    """Q(λ) on short rollouts of many envs, with no replay and no target network.

    This is the parallelised Q-network of Gallici et al. (2024). Once it holds `rollout_size`
    transitions, it fits Q(s, a) to their λ-returns for a few epochs, and drops them. LayerNorm and
    the variety of many envs keep that stable.

    Parameters
    ----------
    env : MDP, CompiledEnv, str or Gymnasium env, optional
        The environment, which may be a vector env. The id of an Atari game gets the vector env of
        `ale-py`. Without an env, give the sizes below and call `act` and `observe`.
    n_envs : int, optional
        The copies to make of an id, an `MDP` or a `CompiledEnv`; by default 32. For an env object
        of your own, pass a vector env instead. Without `env`, the number of envs that you step; by
        default 1.
    hidden : int or sequence of int, optional
        The widths of the hidden layers: by default (64, 64), (512,) in "cnn", or (128,) in
        "small_cnn".
    network : torch.nn.Module or {"mlp", "cnn", "small_cnn"}, optional
        As for `DQN`.
    layer_norm : bool, optional
        Whether LayerNorm comes before each ReLU. By default it does in a built-in network.
    rescale : bool, optional
        Whether a built-in network scales its values, and an MLP its inputs, if they are far from
        unit size. By default it does if it has LayerNorm.
    gamma : float, default 0.99
        The discount, from 0 to 1.
    lam : float, default 0.5
        The weight of the next step's return in a target, against the best next value. Above 0,
        values lean towards those of the behaviour.
    epsilon : float or schedule, default Linear(1, 0.05, 100_000)
        The probability of a uniformly random action.
    learning_rate : float or schedule, default Linear(2e-3, 1e-4, 400_000)
        The optimiser's learning rate.
    rollout_size : int, default 1024
        The transitions in a rollout, over all envs.
    batch_size : int, default 128
        The most transitions in one update. An epoch splits the rollout evenly.
    epochs : int, default 4
        The passes over each rollout.
    max_grad_norm : float, optional
        A longer gradient is scaled down to this norm.
    optimizer : {"adam", "sgd"} or callable, default "adam"
        Or a class of `torch.optim`, or a `functools.partial` of one.
    clip_rewards : bool, default False
        Whether to learn from rewards clipped to ±1. The history keeps the real ones.
    policy : array_like or callable, optional
        What to follow: (S,) actions, (S, A) probabilities, or a function from an observation to
        either. The default is ε-greedy.
    valid : array_like, callable or str, optional
        The allowed actions: (S, A) flags, a function from an observation to (A,) flags, or the key
        of each step's mask in a Gymnasium env's ``info``.
    obs_shape : int or sequence of int, optional
        The shape of an observation, for an agent without `env`.
    obs_dtype : dtype, optional
        Its dtype; by default float32.
    n_states : int, optional
        In place of `obs_shape`, the number of states, which the network sees as one-hot vectors.
    n_actions : int, optional
        The number of actions, for an agent without `env`.
    autoreset_mode : {"NextStep", "SameStep", "Disabled"}, optional
        For an agent without `env`: how the vector env whose steps you pass to `observe` resets
        itself. With "NextStep", Gymnasium's default, reset steps are dropped.
    device : str or torch.device, default "auto"
        "cpu", "cuda" or "cuda:1". "auto" takes a GPU if there is one, except for a small MLP.
    seed : int, SeedSequence or Generator, optional
        The source of all the agent's random numbers, and of its envs'.

    Examples
    --------
    >>> agent = fastrl.PQN("CartPole-v1", seed=0)
    >>> history = agent.learn(steps=5000)
    >>> agent.n_envs, agent.updates
    (32, 128)
    """

    # These are the constructor's arguments, which can be read but not assigned.
    lam: float
    rollout_size: int
    batch_size: int
    epochs: int
    clip_rewards: bool
    _FIXED = "lam", "rollout_size", "batch_size", "epochs", "clip_rewards", "max_grad_norm"
    _SETTINGS = *_FIXED, "gamma", "epsilon", "learning_rate"
    _OPTIONAL_SETTINGS = ("max_grad_norm",)
    _read_only = DeepAgent._read_only | {*_FIXED, "n_steps", "num_steps", "num_minibatches"}
    _RULE = kernels.rule
    _rollout: RolloutBuffer
    _stages: TorchStages

    @advising
    def __init__(
        self,
        env: Env | None = None,
        *,
        n_envs: int | None = None,
        hidden: int | Sequence[int] | None = None,
        network: nn.Module | str | None = None,
        layer_norm: bool | None = None,
        rescale: bool | None = None,
        gamma: float = 0.99,
        lam: float = 0.5,
        epsilon: Schedule = _EPSILON,
        learning_rate: Schedule = _LEARNING_RATE,
        rollout_size: int = 1024,
        batch_size: int = 128,
        epochs: int = 4,
        max_grad_norm: float | None = None,
        optimizer: str | Callable[..., torch.optim.Optimizer] = "adam",
        clip_rewards: bool = False,
        policy: Policy | None = None,
        valid: ArrayLike | Callable[..., Any] | str | None = None,
        obs_shape: int | Sequence[int] | None = None,
        obs_dtype: DTypeLike | None = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        autoreset_mode: str | Enum | None = None,
        device: torch.device | str = "auto",
        seed: check.Seed = None,
    ) -> None:
        self._epsilon, self._rate = Rate("epsilon", epsilon), Rate("learning_rate", learning_rate)
        gamma = check.fraction("gamma", gamma)
        vars(self).update(
            lam=check.fraction("lam", lam),
            rollout_size=check.count("rollout_size", rollout_size, 1, _LARGEST_ROLLOUT),
            batch_size=check.count("batch_size", batch_size, 1, _LARGEST_BATCH),
            epochs=check.count("epochs", epochs, 1, _MOST_EPOCHS),
            clip_rewards=check.switch("clip_rewards", clip_rewards),
        )
        where = EnvArguments(env, valid, n_states, n_actions, n_envs, autoreset_mode)
        super().__init__(
            resolve_env(where, obs_shape, obs_dtype, parallel=True),
            *(network, hidden, optimizer, max_grad_norm, policy, device, seed),
            layer_norm=not isinstance(network, nn.Module) if layer_norm is None else layer_norm,
            rescale=rescale,
            batch_size=min(self.batch_size, self.rollout_size),
        )
        sizes = self.n_envs, self.rollout_size, self.batch_size, self.epochs
        self._rollout = RolloutBuffer(self._trainer.model, *sizes, self.lam, self.clip_rewards)
        self._stages = TorchStages(self._trainer, self._predictor, self._rollout)
        self._rollout.progress.gamma, self._follows_episodes = gamma, self.lam > 0

    @classmethod
    def atari(cls, game: str, *, n_envs: int = 128, **options: Any) -> Self:
        """An agent for a game of `ale-py`, such as "ALE/Pong-v5", with the usual settings.

        It sees stacks of four grey 84 × 84 frames, and learns from clipped rewards. `history` and
        `evaluate` give the scores of whole games.

        Parameters
        ----------
        game : str
            The game's Gymnasium id.
        n_envs : int, default 128
            The number of games to play side by side.
        **options : dict
            Arguments for the constructor, which replace the usual settings.

        Returns
        -------
        PQN
            The new agent.
        """
        atari.registered(game)
        return cls(game, n_envs=n_envs, **atari.PQN_SETTINGS | options)

    def _evaluated_policy(self) -> None:
        """Whatever it follows, its targets are greedy."""

    def _rule_state(self, learner: NeuralLearner) -> kernels.Pqn:
        model, rollout = self._trainer.model, self._rollout
        assert isinstance(model, CompiledMlp)
        n = min(self.batch_size, rollout.size)
        return kernels.Pqn(
            learner.errors,
            learner,
            rollout.columns,
            rollout.obs.reshape(rollout.size, -1),
            rollout.next_obs.reshape(rollout.size, -1),
            self._stages.rescaler.scales,
            self._rate.record.array,
            units=model.new_units(n),
            actions=np.zeros(n, np.int64),
            targets=np.zeros(n, np.float32),
            td_errors=np.zeros(n, np.float32),
        )

    def _update(self, rows: Transitions) -> None:
        rollout, start, n = self._rollout, 0, np.size(rows.env_index)
        while start < n:
            self._finish_stages()
            count = min(n - start, rollout.room)
            rollout.add(rows if count == n else rows.take(slice(start, start + count)), count)
            self._control.steps, start = self.steps + count, start + count
        if not rollout.progress.waits:
            self._finish_stages()

    def _truncate(self, envs: list[int]) -> None:
        self._rollout.columns.latest[envs] = NO_ROW

    def _stages_per_call(self) -> int:
        """How many stages the compiled rule can make before Ctrl-C must be served."""
        model = self._trainer.model
        assert isinstance(model, CompiledMlp)
        return max(1, _WORK_PER_CALL // (model.record.size * max(self.batch_size, 16)))

    def _make_stages(self) -> None:
        """Learn from the full rollout for a moment."""
        if self._has_rule():
            return self._tell_rule(kernels.STAGES, self._stages_per_call())
        self._stages.make_one(self._rate.at(self.steps), self._explorer.rng)

    def _finish_stages(self) -> None:
        while not self._rollout.room:
            self._make_stages()

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        """In `learn`, stages that take long are left to `_catch_up`, which Ctrl-C can stop."""
        rollout = self._rollout
        brief = self._has_rule() and rollout.columns.n_stages <= self._stages_per_call()
        try:
            with super()._exclusive():
                rollout.progress.waits = not brief
                yield
        finally:
            rollout.progress.waits = False

    def _catch_up(self) -> int:
        rollout = self._rollout
        if not rollout.room:
            self._make_stages()
        return rollout.room if rollout.progress.waits or not rollout.room else check.UNLIMITED

    @property
    def gamma(self) -> float:
        """The discount. It can be reassigned, for the transitions from then on."""
        return self._rollout.progress.gamma

    @gamma.setter
    def gamma(self, value: float) -> None:
        self._rollout.progress.gamma = check.fraction("gamma", value)

    @property
    def epsilon(self) -> Schedule:
        """The probability of a random action, as a number or a schedule. It can be reassigned."""
        return self._epsilon.schedule

    @epsilon.setter
    def epsilon(self, value: Schedule) -> None:
        self._epsilon.assign(value)

    @property
    def learning_rate(self) -> Schedule:
        """The optimiser's learning rate, as a number or a schedule. It can be reassigned."""
        return self._rate.schedule

    @learning_rate.setter
    def learning_rate(self, value: Schedule) -> None:
        self._rate.assign(value)

    def _state_dict(self) -> dict[str, Any]:
        rollout = {"rollout": self._rollout.state_dict()}
        return super()._state_dict() | rollout | self._stages.rescaler.state_dict()

    @classmethod
    def _saved_arguments(cls, fields: Fields, spec: EnvSpec) -> dict[str, Any]:
        return {"layer_norm": False, "rescale": False} | super()._saved_arguments(fields, spec)

    def _load_learnt(self, fields: Fields, steps: int) -> None:
        super()._load_learnt(fields, steps)
        self._rollout.load_state_dict(fields.part("rollout"))
        self._stages.rescaler.load_state_dict(fields)

    def _follow_n_envs(self) -> None:
        super()._follow_n_envs()
        self._rollout.set_n_envs(self.n_envs)

    def _resolve_again(self, env: Any, valid: Any, to_learn: bool = False) -> Resolved:
        if atari.is_game(env):
            given = EnvArguments(env, valid or self._spec.valid_function, n_envs=self.n_envs)
            env = resolve_env(given, parallel=True)
        return super()._resolve_again(env, valid, to_learn)

    def _open_saved(self, saved: Any, state: Fields) -> Resolved | None:
        if "atari" not in state:
            return super()._open_saved(saved, state)
        with suppress(ImportError, ValueError):  # Without its game, the agent still serves.
            return self._reopen(atari.registered(state["atari"]).id, state)
        return None
