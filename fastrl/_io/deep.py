"""The fields of a deep learner. Tensors go by the names of the network's parameters."""

from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from .._core.autoreset import checked_mode
from .._core.resolve_env import MAX_ENVS
from .._deep import atari
from .._deep.agent import DeepAgent
from .._deep.dqn import DQN
from .._deep.model import FlatNetwork
from .._deep.networks import ConvNet, Dueling
from .._deep.observations import States, for_space
from .._deep.on_policy import DeepSarsa, OnPolicy
from .._deep.resets import Resets
from .._deep.steps import Step
from .._deep.task import Task
from .._deep.training import Trainer
from .._utils import checks as check
from . import environments, spaces
from .environments import Absent
from .fields import Fields
from .reading import fitting

_SETTINGS = {
    DQN: (
        *("epsilon", "learning_rate", "beta", "batch_size", "learning_starts", "train_freq"),
        *("gradient_steps", "target_update_interval", "tau", "double", "clip_rewards"),
        *("prioritized", "cuda_graph", "max_grad_norm"),
    ),
    DeepSarsa: ("epsilon", "resample_next_action"),
    OnPolicy: ("alpha", "gamma", "n_steps", "per_episode", "max_grad_norm"),
}
_MOMENTS = "exp_avg", "exp_avg_sq"
_OWN = "own"  # in place of a function or a module, which `load` must be given


def _settings_of(cls: type) -> list[str]:
    return [name for base, names in _SETTINGS.items() if issubclass(cls, base) for name in names]


def to_fields(agent: DeepAgent) -> dict[str, Any]:
    task, trainer = agent._task, agent._trainer
    trainer.model.require_intact()
    fields = {
        "settings": {name: getattr(agent, name) for name in _settings_of(type(agent))},
        "task": _task_fields(task),
        "env": _env_fields(agent),
        "architecture": _OWN if agent._adopted else _architecture(trainer.model.module),
        **{
            name: _OWN if callable(value) else value
            for name, value in {
                "optimizer": agent.optimizer,
                "policy": agent.policy,
                "valid": task.valid,
            }.items()
        },
        "device": trainer.model.device.request,
        **environments.progress_of(agent),
        "updates": agent.updates,
        "loss": agent.loss,
        "generator": agent._chooser.rng.bit_generator.state,
        "noise_seed": trainer.model.noise,
        "network": _arrays(_tensors(trainer.model)),
        "optimizer_state": _optimizer_fields(trainer),
        "autoreset_mode": task.autoreset_mode,
        "resetting": _resetting_fields(agent._resets, task),
    }
    if isinstance(agent, OnPolicy):
        return fields | {"episodes": [_held_fields(steps, task) for steps in agent._held]}
    assert isinstance(agent, DQN)
    memory, written = agent._memory, slice(agent.buffer.indices.stop)
    fields["settings"]["loss"] = "huber" if agent._replayer._huber else "squared"
    return fields | {
        "target_network": _arrays(_tensors(agent._replayer.target)),
        "steps_since_training": agent._uncounted_steps,
        "episodes_since_training": agent._uncounted_episodes,
        "buffer": agent.buffer,
        "next_invalid": None if memory.invalid is None else memory.invalid[written],
        "extra_duration": None if memory.extra_duration is None else memory.extra_duration[written],
    }


def _resetting_fields(resets: Resets, task: Task) -> dict[str, Any]:
    observations, finals = task.observations, [*resets.finals.values()]
    obs = np.array(finals, observations.dtype).reshape(len(finals), *observations.shape)
    envs = np.array([*resets.finals], np.int64)
    return {"mode": resets.mode, "suspects": resets.suspects, "envs": envs, "obs": obs}


def _task_fields(task: Task) -> dict[str, Any]:
    observations = task.observations
    space: Any
    if task.runner is not None:
        space = task.runner.observation_space
    elif isinstance(observations, States):
        space = gym.spaces.Discrete(observations.n_states)
    else:
        dtype: Any = observations.dtype
        bounds = {"f": (-np.inf, np.inf), "u": (0, 255), "i": (-128, 127), "b": (0, 1)}
        space = gym.spaces.Box(*bounds[dtype.kind], observations.shape, dtype)
    return {
        "observation_space": spaces.described(space),
        "action_space": spaces.described(task.actions.space),
        "n_envs": task.n_envs,
    }


def _env_fields(agent: DeepAgent) -> dict[str, Any] | None:
    task, runner = agent._task, agent._runner
    if runner is None or isinstance(runner, Absent):
        return environments.to_fields(runner, None)
    source = task.remake.args[0] if isinstance(task.remake, partial) else None
    extras: dict[str, Any] = {"mask_key": task._mask_key, "masked": bool(vars(runner)["mask_key"])}
    if isinstance(task.remake, partial) and task.remake.func is atari.make:
        source, extras = None, extras | {"atari": source, "name": source}
    env_id = vars(runner)["env"].spec.id if isinstance(source, str) else None
    return (environments.to_fields(runner, env_id) or {}) | extras


def _architecture(module: Any) -> dict[str, Any]:
    dense: Any = module.dense if isinstance(module, ConvNet) else module
    hidden = [layer.out_features for layer in dense.hidden]
    if dueling := isinstance(dense.head, Dueling):
        hidden[-1] //= 2
    return {"network": "mlp" if dense is module else "cnn", "hidden": hidden, "dueling": dueling}


def _tensors(model: FlatNetwork) -> dict[str, Tensor]:
    return {**dict(model.module.named_parameters()), **dict(model.module.named_buffers())}


def _arrays(tensors: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value.detach().cpu().numpy() if isinstance(value, Tensor) else value
        for name, value in tensors.items()
    }


def _trained_names(model: FlatNetwork) -> list[str]:
    return [name for name, tensor in model.module.named_parameters() if tensor.requires_grad]


def _adam_state(trainer: Trainer) -> dict[str, dict[str, Tensor]]:
    """Views of the flat moments, as `torch.optim.Adam` would hold them."""
    model, state = trainer.model, trainer.optimizer.state()
    moments = zip(*(model._views(state[name]) for name in _MOMENTS), strict=True)
    return {
        name: {"step": state["step"], **dict(zip(_MOMENTS, pair, strict=True))}
        for name, pair in zip(_trained_names(model), moments, strict=True)
    }


def _optimizer_fields(trainer: Trainer) -> dict[str, Any]:
    state: dict[str, Any] = _adam_state(trainer) if trainer.choice == "adam" else {}
    if callable(trainer.choice):
        inner, names = vars(trainer.optimizer)["_inner"], _trained_names(trainer.model)
        pairs = zip(names, trainer.model.parameters, strict=True)
        state = {name: inner.state[tensor] for name, tensor in pairs if tensor in inner.state}
    return {name: _arrays(entries) for name, entries in state.items()}


def _held_fields(steps: list[Step], task: Task) -> dict[str, Any] | None:
    if not steps:
        return None
    every = np.ones(task.n_actions, bool)
    return {
        "obs": np.array([steps[0].obs, *(step.next_obs for step in steps)]),
        "actions": np.array([step.action for step in steps]),
        "rewards": np.array([step.reward for step in steps]),
        "next_valid": np.array([every if s.next_valid is None else s.next_valid for s in steps]),
        "durations": np.array([1.0 if s.duration is None else s.duration for s in steps]),
    }


class _Spaces(gym.vector.VectorEnv[Any, Any, Any]):
    """Shows a constructor the spaces of an env that is not there."""

    def __init__(self, fields: Fields) -> None:
        self.single_observation_space = spaces.rebuilt(fields["observation_space"])
        self.single_action_space = spaces.rebuilt(fields["action_space"])
        self.observation_space = self.action_space = gym.Space()
        self.num_envs = int(check.indices("n_envs", fields["n_envs"], MAX_ENVS, first=1)) + 1


def from_fields(cls: Any, fields: Fields) -> DeepAgent:
    part, saved = fields.part("env") if "env" in fields else None, fields.part("task")
    own = part and environments.stored(part)
    shown = _Spaces(saved) if "observation_space" in saved else None
    env = fields.given("env", None)
    game = part["atari"] if env is None and part and "atari" in part else None
    if env is None:
        env = _made(own, game, saved["n_envs"]) or shown or fields.given("env")
    if "episodes" in fields and len(fields["episodes"]) != saved["n_envs"]:  # before making them
        raise ValueError(f"episodes does not have one entry for each of {saved['n_envs']} envs")
    agent = cls(env, **_arguments(cls, fields, part))
    task, trainer = agent._task, agent._trainer
    if shown:
        with fitting(fields):
            _require_spaces(task, shown)
    agent._steps = environments.restore_progress(agent, fields)
    agent._chooser.rng.bit_generator.state = fields["generator"]
    trainer.updates = check.count("updates", fields["updates"])
    trainer.latest = check.number("loss", fields["loss"])
    if "noise_seed" in fields:
        trainer.model.noise = environments.word("noise_seed", fields["noise_seed"])
    _fill(fields.part("network"), _tensors(trainer.model))
    _restore_optimizer(trainer, fields)
    if env is shown:
        task.autoreset_mode = checked_mode(fields["autoreset_mode"])
    if task.autoreset_mode == fields["autoreset_mode"]:
        _restore_resets(agent, fields.part("resetting"))
    if isinstance(agent, DQN):
        _restore_replay(agent, fields)
    else:
        episodes = zip(range(task.n_envs), fields["episodes"], strict=True)
        agent._held = [_held_steps(held, task, k) if held else [] for k, held in episodes]

    if env is shown:
        agent._runner = part and Absent(fields["env"])
        task.runner.mask_key = "the env's" if part and part["masked"] else None
        return agent
    if game:
        task.remake = partial(atari.make, game)
    agent._runner.begin(environments.fresh_seed(agent))
    if part is None or not environments.resume(agent._runner, part, own):
        agent._runner.abandon()  # ending the episodes now could update the loaded weights
    return agent


def _restore_resets(agent: DeepAgent, fields: Fields) -> None:
    agent._resets.mode = checked_mode(fields["mode"])
    agent._resets.suspects = check.count("suspects", fields["suspects"])
    envs = check.indices("envs", fields.array("envs", int, (None,)), agent.n_envs)
    observations = agent._task.observations
    finals = fields.array("obs", observations.dtype, (len(envs), *observations.shape))
    agent._resets.finals = dict(zip(envs.tolist(), finals, strict=True))


def _made(own: Any, game: Any, n_envs: Any) -> Any:
    """The file's own env, or None if this process lacks its packages."""
    with suppress(ImportError, gym.error.Error):
        if game is not None:
            return atari.make(game, n_envs)
        if isinstance(own, str):
            gym.make(own).close()
        return own
    return None


def _arguments(cls: type, fields: Fields, env: Fields | None) -> dict[str, Any]:
    settings = fields.part("settings")
    arguments = {name: settings[name] for name in _settings_of(cls)}
    for name in ("optimizer", "policy", "valid"):
        saved = fields[name]
        arguments[name] = fields.given(name) if isinstance(saved, str) and saved == _OWN else saved
    if env and "mask_key" in env:
        arguments["valid"] = env["mask_key"]
    if fields["architecture"] == _OWN:
        arguments["network"] = fields.given("network")
    else:
        names = "network", "hidden", *["dueling"] * issubclass(cls, DQN)
        arguments |= {name: fields.part("architecture")[name] for name in names}
    if issubclass(cls, DQN):  # the least buffer, since the file's will take its place
        n_envs = fields.part("task")["n_envs"]
        arguments |= {"loss": settings["loss"], "buffer_size": n_envs, "n_steps": 1}
        arguments["frame_stack"] = 1
    kind, _, number = (device := str(fields["device"])).partition(":")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        device = "auto"
    return arguments | {"device": fields.given("device", device), "seed": 0}


def _require_spaces(task: Task, saved: _Spaces) -> None:
    def described(observations: Any, actions: Any, n_envs: int) -> str:
        stored = f"{observations.dtype}, scaled by {observations.scale:.4g}"
        return f"{n_envs} × ({observations} in {stored}, and {spaces.described(actions)})"

    theirs = described(task.observations, task.actions.space, task.n_envs)
    observations = for_space(saved.single_observation_space)
    ours = described(observations, saved.single_action_space, saved.num_envs)
    if theirs != ours:
        raise ValueError(f"env has {theirs}; the agent has {ours}")


def _fill(fields: Fields, tensors: dict[str, Tensor]) -> None:
    """In place, so that the views of a flat tensor stay views."""
    if extra := fields.names() - tensors.keys():
        raise ValueError(f"the network has no {min(extra)}")
    for name, tensor in tensors.items():
        host = tensor.detach().cpu()
        fields.fill(name, host.numpy())
        if tensor.device != host.device:
            tensor.detach().copy_(host)


def _restore_optimizer(trainer: Trainer, fields: Fields) -> None:
    if trainer.choice == "adam":
        for name, tensors in _adam_state(trainer).items():
            _fill(fields.part("optimizer_state").part(name), tensors)
    elif callable(trainer.choice):
        inner, saved = vars(trainer.optimizer)["_inner"], fields["optimizer_state"]
        names = dict(zip(trainer.model.parameters, _trained_names(trainer.model), strict=True))
        listed = [(tensor, group) for group in inner.param_groups for tensor in group["params"]]
        state = {
            k: {
                key: _like(tensor, key, value, bool(group.get("fused")))
                for key, value in dict(saved[names[tensor]]).items()
            }
            for k, (tensor, group) in enumerate(listed)
            if names[tensor] in saved
        }
        inner.load_state_dict(inner.state_dict() | {"state": state})


def _like(parameter: Tensor, key: str, value: Any, fused: bool) -> Any:
    """An entry of an optimiser's state, laid out as its parameter, which fused kernels assume."""
    if not isinstance(value, np.ndarray):
        return value
    if value.shape == parameter.shape:
        return torch.empty_like(parameter).copy_(torch.from_numpy(value))
    if fused:
        check.shaped(key, value, () if key == "step" else tuple(parameter.shape))
    return torch.from_numpy(value)


def _restore_replay(agent: DQN, fields: Fields) -> None:
    memory, buffer, n_actions = agent._memory, fields["buffer"], agent.n_actions

    def form(buffer: Any) -> Any:
        layout, settings = buffer._storage.layout, buffer._storage.settings
        parts = [(part.key, part.shape, part.dtype) for part in (*layout.obs, layout.action)]
        return parts, buffer.n_envs, settings.autoreset, buffer.gamma is None

    if type(buffer) is not type(memory.buffer) or form(buffer) != form(memory.buffer):
        raise ValueError("buffer does not hold this agent's transitions")
    saved = fields.part("buffer")
    check.indices("actions", saved["actions"], n_actions)
    if isinstance(states := agent._task.observations, States):
        for side in ("obs", "next_obs"):
            check.indices(side, saved.part(side)["0"], states.n_states)
    memory.buffer, written = buffer, slice(buffer.indices.stop)
    if "next_invalid" in fields:
        memory.invalid = np.zeros((buffer.capacity, n_actions), bool)
        fields.fill("next_invalid", memory.invalid[written])
    if "extra_duration" in fields:
        memory.extra_duration = np.zeros(buffer.capacity)
        check.finite(
            "extra_duration", fields.fill("extra_duration", memory.extra_duration[written])
        )
    _fill(fields.part("target_network"), _tensors(agent._replayer.target))
    table = agent._timetable
    most = {"steps": agent.steps if table.by_episodes else table.train_freq * agent.n_envs - 1}
    for unit in ("steps", "episodes"):
        name = f"{unit}_since_training"
        count = check.indices(name, fields[name], most.get(unit, table.train_freq - 1) + 1)
        setattr(agent, f"_uncounted_{unit}", int(count))


def _held_steps(held: dict[str, Any], task: Task, env: int) -> list[Step]:
    actions = check.indices("actions", check.column("actions", held["actions"]), task.n_actions)
    n, observations = len(actions), task.observations
    obs = check.shaped("obs", check.numeric("obs", held["obs"]), (n + 1, *observations.shape))
    if isinstance(observations, States):
        check.indices("obs", obs, observations.n_states)
    obs = check.finite("obs", obs.astype(observations.dtype))
    rewards, durations = (
        check.finite(name, check.shaped(name, check.floats(name, held[name]), (n,))).tolist()
        for name in ("rewards", "durations")
    )
    if min(durations, default=0) < 0:
        raise ValueError(f"durations holds {min(durations)}; expected 0 or more")
    valid = check.mask("next_valid", held["next_valid"], (n, task.n_actions), default=True)
    check.some_action(valid, np.zeros(n, bool))
    return [
        Step(obs[k, ...], a, rewards[k], obs[k + 1, ...], False, False, valid[k], durations[k], env)
        for k, a in enumerate(actions.tolist())
    ]
