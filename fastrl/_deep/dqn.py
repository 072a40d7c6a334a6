"""Deep Q-learning from replay."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum
from typing import Any, Self

import torch
from numpy.typing import ArrayLike, DTypeLike
from torch import nn

from .._core.agent import Policy
from .._core.env_spec import EnvSpec
from .._core.resolve_env import Env, EnvArguments, Resolved
from .._core.schedules import Linear, Schedule
from .._io.fields import External, Fields
from .._replay.fields import lengths
from .._utils import checks as check
from .._utils.habits import advising
from .._utils.messages import brief
from . import atari
from .dqn_defaults import defaults
from .memory import Memory, new_buffer
from .model import OWN
from .observations import Observations
from .rates import Rate
from .replay_agent import ReplayAgent
from .replaying import Replayer
from .resolve_env import frames_of, resolve_env
from .target_function import TargetFunction
from .timetable import Timetable

_EPSILON = Linear(1.0, 0.05, 20_000)
_BETA = Linear(0.4, 1.0, 100_000)
_LARGEST_BATCH = 2**16


class DQN(ReplayAgent):
    """Q-learning with a network, replay and a target network (Mnih et al. 2015).

    Each update moves Q(s, a) towards r + γ·max Q_target(s′, ·) on a batch from replay, or towards
    that return over `n_steps` steps of the behaviour. The arguments from `learning_rate` to
    `max_grad_norm` have Stable-Baselines3's meanings.

    Parameters
    ----------
    env : MDP, CompiledEnv, str or Gymnasium env, optional
        The environment, which may be a vector env. Without one, give the sizes below and call `act`
        and `observe`.
    hidden : int or sequence of int, optional
        The widths of the hidden layers: by default (64, 64), (512,) in "cnn", or (128,) in
        "small_cnn".
    network : torch.nn.Module or {"mlp", "cnn", "small_cnn"}, optional
        A module is copied, and maps a batch of observations to their values. The default is "cnn"
        for images, "small_cnn" for those under 36 pixels a side, and else "mlp". Add "_chw" or
        "_hwc" to say which axis holds the channels.
    layer_norm : bool, optional
        Whether each hidden layer of a built-in network has LayerNorm before its ReLU. By default it
        has, if `hidden` has layers and each has 8 units or more.
    rescale : bool, optional
        Whether a built-in network scales its values, and an MLP its inputs, if they are far from
        unit size. By default it does if it has LayerNorm.
    gamma : float, default 0.99
        The discount, from 0 to 1.
    epsilon : float or schedule, default Linear(1, 0.05, 20_000)
        The probability of a uniformly random action.
    learning_rate : float or schedule, optional
        The optimiser's learning rate: by default Exponential(2e-3, 5e-5, 400_000), or for images
        Linear(1e-3, 5e-5, 400_000).
    batch_size : int, default 64
        The transitions in one update.
    buffer_size : int, optional
        The transitions that replay holds, over all envs. By default as many observations as fill
        512 MiB, but from 50,000 to 500,000.
    learning_starts : int, default 1000
        The first transitions, which bring no update. Their actions are uniform unless there is a
        `policy`.
    train_freq : int or tuple, default 4
        The steps of every env between two rounds of updates, or ``(n, "episode")``.
    gradient_steps : int, default 1
        The updates in a round; -1 makes one for each transition.
    target_update_interval : int, optional
        The transitions between two updates of the target network: by default 200, for images 500.
    tau : float, default 1
        The share of the way that the target network then moves.
    max_grad_norm : float, optional
        A longer gradient is scaled down to this norm.
    loss : {"squared", "huber"}, default "squared"
        Huber's loss is linear beyond an error of 1, so rare large errors count for less.
    optimizer : {"adam", "sgd"} or callable, default "adam"
        Or a class of `torch.optim`, or a `functools.partial` of one.
    double : bool, default False
        Whether the network picks the next action, and the target network only values it.
    target : callable, optional
        Your own rule in torch, from ``(batch, network, target_network)`` to (n,) targets. `batch`
        has the tensors `obs`, `actions`, `rewards`, `next_obs`, `terminated`, `discounts` and
        `next_valid`. It runs without gradients.
    dueling : bool, optional
        Whether the last hidden layer is doubled, into a stream for V and one for advantages. By
        default it is in "mlp", under the same condition as `layer_norm`.
    n_steps : int, default 1
        The rewards that a target holds before it bootstraps. Above 1, values lean towards those of
        the behaviour.
    prioritized : bool, default False
        Whether to draw transitions by the size of their last TD error.
    priority_exponent : float, default 0.6
        The power of that error in a transition's priority.
    beta : float or schedule, default Linear(0.4, 1, 100_000)
        The exponent of the importance weights in prioritized replay.
    clip_rewards : bool, default False
        Whether to learn from rewards clipped to ±1. The history keeps the real ones.
    frame_stack : int, optional
        The frames in an observation, each of which replay stores once; by default the env's.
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
    n_envs : int, optional
        The number of envs; by default 1. An id, an `MDP` or a `CompiledEnv` is copied as often.
    autoreset_mode : {"NextStep", "SameStep", "Disabled"}, optional
        For an agent without `env`: how the vector env whose steps you pass to `observe` resets
        itself. With "NextStep", Gymnasium's default, reset steps are dropped.
    device : str or torch.device, default "auto"
        "cpu", "cuda" or "cuda:1". "auto" takes a GPU if there is one, except for a small MLP.
    cuda_graph : bool, default False
        Whether to run updates as a captured CUDA graph. It does nothing on a CPU.
    seed : int, SeedSequence or Generator, optional
        The source of all the agent's random numbers, and of its env's.

    Examples
    --------
    >>> agent = fastrl.DQN("CartPole-v1", seed=0)
    >>> history = agent.learn(steps=1200)
    >>> agent.updates, agent.values([0, 0, 0.1, 0]).shape
    (50, (2,))
    """

    # These are the constructor's arguments, which can be read but not assigned.
    learning_starts: int
    train_freq: int | tuple[int, str]
    gradient_steps: int
    target_update_interval: int
    double: bool
    target: TargetFunction | None
    dueling: bool
    prioritized: bool
    cuda_graph: bool
    _SETTINGS = (
        *("batch_size", "learning_starts", "train_freq", "gradient_steps", "tau", "double"),
        *("target_update_interval", "prioritized", "clip_rewards", "cuda_graph", "max_grad_norm"),
        *("epsilon", "learning_rate", "beta"),
    )
    _read_only = ReplayAgent._read_only | {*_SETTINGS, "dueling", "target"}

    @advising
    def __init__(
        self,
        env: Env | None = None,
        *,
        hidden: int | Sequence[int] | None = None,
        network: nn.Module | str | None = None,
        layer_norm: bool | None = None,
        rescale: bool | None = None,
        gamma: float = 0.99,
        epsilon: Schedule = _EPSILON,
        learning_rate: Schedule | None = None,
        batch_size: int = 64,
        buffer_size: int | None = None,
        learning_starts: int = 1000,
        train_freq: int | tuple[int, str] = 4,
        gradient_steps: int = 1,
        target_update_interval: int | None = None,
        tau: float = 1.0,
        max_grad_norm: float | None = None,
        loss: str = "squared",
        optimizer: str | Callable[..., torch.optim.Optimizer] = "adam",
        double: bool = False,
        target: TargetFunction | None = None,
        dueling: bool | None = None,
        n_steps: int = 1,
        prioritized: bool = False,
        priority_exponent: float = 0.6,
        beta: Schedule = _BETA,
        clip_rewards: bool = False,
        frame_stack: int | None = None,
        policy: Policy | None = None,
        valid: ArrayLike | Callable[..., Any] | str | None = None,
        obs_shape: int | Sequence[int] | None = None,
        obs_dtype: DTypeLike | None = None,
        n_states: int | None = None,
        n_actions: int | None = None,
        n_envs: int | None = None,
        autoreset_mode: str | Enum | None = None,
        device: torch.device | str = "auto",
        cuda_graph: bool = False,
        seed: check.Seed = None,
    ) -> None:
        where = EnvArguments(env, valid, n_states, n_actions, n_envs, autoreset_mode)
        resolved = resolve_env(where, obs_shape, obs_dtype)
        if frame_stack is None:
            frame_stack = frames_of(resolved)
        frame_stack = check.count("frame_stack", frame_stack, least=1)
        hidden = None if hidden is None else lengths("hidden", hidden)
        assert isinstance(resolved.spec.states, Observations)
        chosen = defaults(network, hidden, frame_stack > 1, resolved.spec.states).unless_given(
            learning_rate=learning_rate,
            target_update_interval=target_update_interval,
            buffer_size=buffer_size,
            layer_norm=layer_norm,
            dueling=dueling,
        )
        self._epsilon, self._beta = Rate("epsilon", epsilon), Rate("beta", beta)
        self._rate = Rate("learning_rate", chosen.learning_rate)
        pace = train_freq, gradient_steps, learning_starts, chosen.target_update_interval
        self._timetable = Timetable(*pace)
        vars(self).update(
            self._timetable.settings,
            batch_size=check.count("batch_size", batch_size, 1, _LARGEST_BATCH),
            target=target,
            tau=check.fraction("tau", tau),
            double=check.switch("double", double),
            dueling=check.switch("dueling", chosen.dueling),
            prioritized=check.switch("prioritized", prioritized),
            clip_rewards=check.switch("clip_rewards", clip_rewards),
            cuda_graph=check.switch("cuda_graph", cuda_graph),
        )
        self._require_usable_target()
        huber = check.choice("loss", loss, ("huber", "squared")) == "huber"
        shared = network, hidden, optimizer, max_grad_norm, policy, device, seed
        super().__init__(
            resolved,
            *shared,
            layer_norm=chosen.layer_norm,
            rescale=rescale,
            dueling=self.dueling,
            cuda_graph=self.cuda_graph,
            frame_stack=frame_stack,
            batch_size=self.batch_size,
        )
        exponent = {"priority_exponent": priority_exponent} if self.prioritized else {}
        options = {"n_steps": n_steps, "frame_stack": frame_stack, "seed": self._replay_seed}
        buffer = new_buffer(self._spec, chosen.buffer_size, gamma, **options, **exponent)
        self._memory = Memory(buffer, self.n_states, self.n_actions)
        self._follows_episodes = buffer.n_steps > 1
        rule = self.batch_size, huber, self.double, target
        self._replayer = Replayer(self._trainer, self._memory, *rule)
        self._control.uniform_until, self._on_schedule = self.learning_starts, False
        self._timetable.set_n_envs(self.n_envs)

    def _require_usable_target(self) -> None:
        if self.target is None:
            return
        if not callable(self.target) or isinstance(self.target, nn.Module):
            raise TypeError(
                f"target is {brief(self.target)}; expected a function from "
                "(batch, network, target_network) to a tensor of targets"
            )
        if self.double:
            raise ValueError("double shapes the built-in target; target is your own function")
        if self.cuda_graph:
            raise ValueError("cuda_graph would replay your target function without calling it")

    @classmethod
    def atari(cls, game: str, *, n_envs: int = 1, **options: Any) -> Self:
        """An agent for a game of `ale-py`, such as "ALE/Pong-v5", with the usual settings.

        It sees stacks of four grey 84 × 84 frames, and learns from clipped rewards. `history` and
        `evaluate` give the scores of whole games.

        Parameters
        ----------
        game : str
            The game's Gymnasium id.
        n_envs : int, default 1
            The number of games to play side by side.
        **options : dict
            Arguments for the constructor, which replace the usual settings.

        Returns
        -------
        DQN
            The new agent.
        """
        agent = cls(atari.make(game, n_envs), **atari.SETTINGS | options)
        atari.remember(agent._collector, game)
        return agent

    @property
    def gamma(self) -> float:
        """The discount. It can be reassigned."""
        return self._memory.buffer.gamma or 0.0

    @gamma.setter
    def gamma(self, value: float) -> None:
        self._memory.buffer.gamma = value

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

    @property
    def beta(self) -> Schedule:
        """The importance weights' exponent, as a number or a schedule. It can be reassigned."""
        return self._beta.schedule

    @beta.setter
    def beta(self, value: Schedule) -> None:
        self._beta.assign(value)

    def _state_dict(self) -> dict[str, Any]:
        state = super()._state_dict()
        state["settings"]["loss"] = "huber" if self._replayer.huber else "squared"
        own = {} if self.target is None else {"target": External(self.target, OWN)}
        return state | own

    @classmethod
    def _saved_arguments(cls, fields: Fields, spec: EnvSpec) -> dict[str, Any]:
        # It asks for the smallest buffer, since the saved one will take its place.
        smallest = {"buffer_size": spec.n_envs, "frame_stack": 1}
        rule = {"loss": fields.part("settings")["loss"]}
        if "target" in fields:
            rule["target"] = fields.given("target")
        # These are off unless the file says otherwise.
        plain = {"layer_norm": False, "rescale": False, "dueling": False}
        return plain | super()._saved_arguments(fields, spec) | smallest | rule

    def _open_saved(self, saved: Any, state: Fields) -> Resolved | None:
        if "atari" not in state:
            return super()._open_saved(saved, state)
        with suppress(ImportError, ValueError):  # Without its game, the agent still serves.
            env = self._reopen(atari.make(state["atari"], self.n_envs), state)
            atari.remember(env.collector, state["atari"])
            return env
        return None
