"""The state that every learner has, and the one way in which a learner is saved and loaded."""

from __future__ import annotations

import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, Self

from .._io.fields import External, Fields
from .._io.state import Restorable
from .._utils import checks as check
from . import saved_env
from .assignment import Guarded, parameters, stock_class
from .autoreset import Autoreset, checked_mode
from .collector import MOST_STEPS, AbsentEnv, Collector
from .env_spec import MAX_ENVS, EnvSpec
from .history import NO_HISTORY, EpisodeLog, History
from .model_labels import require_same_order
from .resolve_env import Resolved
from .watching import Recent


class RunState(Guarded, Restorable):
    """A learner's env and the progress of its run. A family of learners adds its own parts."""

    _spec: EnvSpec
    _collector: Collector | None
    _autoreset: Autoreset
    _history: History
    _recent: Recent
    _evaluation_seed: int
    _steps_at_pause: int
    _cache: dict[str, Any]  # What this process has compiled for the agent as it is now.
    _log: EpisodeLog | None = None  # These two are set while `learn` runs.
    _thread: int = 0

    def __init__(self, env: Resolved, env_seed: int, evaluation_seed: int) -> None:
        (self._spec, self._collector), self._evaluation_seed = env, evaluation_seed
        if self._collector is not None:
            self._collector.begin(env_seed, self._max_length(env))
        self._autoreset = Autoreset(self._spec.autoreset_mode, self._spec.n_envs)
        self._history, self._steps_at_pause, self._cache = NO_HISTORY, 0, {}
        self._recent = Recent(EpisodeLog(0))

    @property
    def steps(self) -> int:
        """The transitions that the agent has learnt from, by `learn` or `observe`."""
        raise NotImplementedError

    @property
    def history(self) -> History:
        """The episodes of the latest call to `learn`, also while it runs or if it was stopped."""
        return self._history if (log := self._log) is None else log.history()

    @property
    def n_states(self) -> int | None:
        """The number of states, which in a table that grows is those met so far; else None."""
        return self._spec.n_states and self._spec.n_known

    @property
    def n_actions(self) -> int:
        """The number of actions."""
        return self._spec.n_actions

    @property
    def n_envs(self) -> int:
        """The number of episodes that the agent can follow side by side."""
        return self._spec.n_envs

    @property
    def autoreset_mode(self) -> str | None:
        """How the vector env whose steps `observe` gets resets itself, if that is known."""
        return self._spec.autoreset_mode

    def _max_length(self, env: Resolved) -> int:
        """The steps after which `learn` itself truncates an episode."""
        return check.UNLIMITED

    def _compile(self) -> None:
        """Compile what `act` and `observe` need."""

    def _end_episodes(self, envs: list[int] | None = None) -> None:
        """End the open episodes of these envs, or of all, as a truncation would."""
        raise NotImplementedError

    def _require_at_rest(self) -> None:
        """While an agent learns, its state is half written."""
        if self._log is not None and self._thread != threading.get_ident():
            raise RuntimeError("this agent is learning in another thread; use learn's callback=")

    def _exclusive(self) -> AbstractContextManager[object]:
        """A block in which compiled calls from other threads are refused, too."""
        return nullcontext()

    def _before_assigning(self, name: str) -> None:
        if name in self._SETTINGS or hasattr(type(self), name):
            self._require_at_rest()

    # A family of learners supplies the next five methods, and extends `_state_dict`.

    def _resolve_again(self, env: Any, valid: Any, to_learn: bool = False) -> Resolved:
        """Resolve another env as the constructor would, and raise unless it fits the agent."""
        raise NotImplementedError

    @classmethod
    def _saved_spec(cls, fields: Fields) -> EnvSpec:
        """The encodings of a saved agent."""
        raise NotImplementedError

    @classmethod
    def _saved_arguments(cls, fields: Fields, spec: EnvSpec) -> dict[str, Any]:
        """The constructor's arguments, other than the `_SETTINGS`."""
        raise NotImplementedError

    def _load_learnt(self, fields: Fields, steps: int) -> None:
        """Give each part its saved state."""
        raise NotImplementedError

    def _move_to(self, env: Resolved, resumed: bool) -> None:
        """Take on the env of a loaded agent. Unless `resumed`, its episodes begin anew."""
        self._spec, self._collector = env

    _SETTINGS: tuple[str, ...] = ()  # The arguments that can be read back as attributes.
    _OPTIONAL_SETTINGS: tuple[str, ...] = ()  # Those of them that are None if a file has none.

    @classmethod
    def _setting_names(cls) -> list[str]:
        return [name for name in parameters(stock_class(cls)) if name in cls._SETTINGS]

    def _state_dict(self) -> dict[str, Any]:
        self._require_at_rest()
        collector = self._collector
        env = collector and collector.state_dict()
        if env and collector and collector.holds_object:
            env |= {"object": External(Resolved(self._spec, collector))}
        return {
            "settings": {name: getattr(self, name) for name in self._setting_names()},
            "task": self._spec.state_dict(),
            "env": env,
            "autoreset_mode": self.autoreset_mode,
            "autoreset": self._autoreset.state_dict(),
            "steps": self.steps,
            "observed_since_learn": self._log is None and self.steps != self._steps_at_pause,
            "history": self.history,
            "evaluation_seed": self._evaluation_seed,
        }

    @classmethod
    def _from_fields(cls, fields: Fields) -> Self:
        """The constructor checks the settings. The env comes last, since it may be absent."""
        task, env = fields.part("task"), fields.part("env") if "env" in fields else None
        spec = cls._saved_spec(fields)
        spec.n_envs = check.count("n_envs", task["n_envs"], 1, MAX_ENVS)
        if "autoreset_mode" in fields:
            spec.autoreset_mode = checked_mode(fields["autoreset_mode"])
        if env:
            spec.step_masks = "mask_key" in env or env.get("masked") is True
        saved = fields.part("settings")
        settings = {
            name: saved.get(name) if name in cls._OPTIONAL_SETTINGS else saved[name]
            for name in cls._setting_names()
        }
        absent, arguments = AbsentEnv(env) if env else None, cls._saved_arguments(fields, spec)
        agent = cls(Resolved(spec, absent), **settings | arguments)
        steps = check.count("steps", fields["steps"], most=MOST_STEPS)
        agent._history = History._from_fields(fields.part("history"))
        if (history := agent._history).group == 1:
            agent._recent = Recent(EpisodeLog(0, before=(history.returns, history.lengths)))
        agent._evaluation_seed = check.count("evaluation_seed", fields["evaluation_seed"])
        agent._steps_at_pause = steps
        if fields.get("observed_since_learn"):
            agent._steps_at_pause = -1
        if "autoreset" in fields:
            agent._autoreset.load_state_dict(fields.part("autoreset"))
        agent._load_learnt(fields, steps)
        if not agent._load_env(fields, env) and absent:
            absent.state = fields["env"]
        return agent

    def _load_env(self, fields: Fields, state: Fields | None) -> bool:
        """Attach the env that `load` was given, or else the saved one, if there is any."""
        given, held = fields.given("env", None), state and state.held("object")
        if held and given is None:  # The env is not read, since it may be half unpickled.
            self._move_to(held, resumed=True)
            return True
        env, saved = None, state and saved_env.stored(state)
        if given is not None:
            env = self._reopen(given, state)
            labels = held.spec.model_labels if held else getattr(saved, "_labels", None)
            require_same_order(labels, env.spec.model_labels)
        elif state is not None:
            env = self._open_saved(saved, state)
        if env is None or env.collector is None:
            return False
        # A new seed keeps an env that begins anew from repeating the episodes seen so far.
        env.collector.begin(
            check.seeds([self._evaluation_seed, self.steps], 1)[0], self._max_length(env)
        )
        resumed = state is not None and env.collector.load_state_dict(state, saved)
        mode, n_envs = env.spec.autoreset_mode, max(env.spec.n_envs, self.n_envs)
        if n_envs != self.n_envs or mode not in (None, self.autoreset_mode):
            self._autoreset = Autoreset(mode, n_envs)
        env.spec.autoreset_mode = self._autoreset.mode
        if held and not resumed:
            # A checkpoint keeps its exact values, so its episodes end only when learning goes on.
            self._steps_at_pause, resumed = -1, True
        self._move_to(env, resumed)
        return True

    def _open_saved(self, saved: Any, state: Fields) -> Resolved | None:
        # If an id cannot be made here, or has changed, the agent still serves without its env.
        with suppress(*[Exception] if isinstance(saved, str) else []):
            return None if saved is None else self._reopen(saved, state)
        return None

    def _reopen(self, env: Any, state: Fields | None) -> Resolved:
        stepped = state and "stepped" in state and "episode" not in state
        made = env.to_gymnasium() if stepped and hasattr(env, "to_gymnasium") else env
        key = state and state["mask_key"]
        # A compiled env has masks without a key, and is not stepped from Python for their sake.
        keyed = isinstance(key, str) and not getattr(getattr(env, "source", env), "masked", False)
        valid = key if keyed else self._spec.valid_function or self._spec.valid
        resolved = self._resolve_again(made, valid, to_learn=True)
        if made is not env:
            resolved.collector.shared = False  # type: ignore[union-attr]
        return resolved

    def _own_parts(self) -> dict[str, Any]:
        collector: Any = self._collector
        return {"env": collector.env} if getattr(collector, "shared", False) else {}

    def _revision(self) -> object:
        self._require_at_rest()
        return self.steps

    def _require_fit(self, other: RunState) -> None:
        if self._log is not None:
            raise RuntimeError("this agent is learning; load its state between two calls to learn")
        ours, theirs = (f"{x._spec} in {x.n_envs} envs" for x in (self, other))
        if ours != theirs:
            raise ValueError(f"state is for {theirs}; the agent has {ours}")
        if self._collector is not None and other._collector is None:
            raise ValueError("state is that of an agent without an env, whereas this one has one")
