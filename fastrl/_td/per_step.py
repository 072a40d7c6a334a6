"""The calls of a loop that the user owns. `kernels.calls` serves the usual forms of input."""

import ctypes
import warnings
from typing import Any, NoReturn

import numpy as np

from .._core.env_spec import Task
from .._utils import checks as check
from ..kernels.compiler import typeof
from ..kernels.compiler.jit import Array
from ..kernels.compiler.packing import packed
from ..kernels.embedding import checked_calls as codes
from ..kernels.embedding.c_api import entrances
from ..kernels.embedding.calls import Calls
from ..kernels.embedding.checked_calls import MESSAGES, CheckedLearner
from ..kernels.td.control import EXPECTED, RESAMPLED, STATE
from ..kernels.td.learner import Learner
from ..kernels.td.masks import Masks
from .policies import Asker

_MESSAGES = (ctypes.c_char_p * len(MESSAGES))(*(text.encode() for text in MESSAGES))
UNMASKED_TARGETS = (
    "act got valid=, but observe has had no next_valid=, so targets can count actions that are "
    "not allowed; pass the same flags to both, or next_valid with all flags set if you mean this"
)
_ERRORS: list[BaseException] = []
_ACT = "state", "greedy", "valid", "env_index"
_OBSERVE = (
    *("state", "action", "reward", "next_state", "terminated", "truncated"),
    *("next_valid", "duration", "env_index"),
)


class PerStep(Calls):
    def __init__(self, task: Task, n_envs: int) -> None:
        self._task, self._masks = task, np.zeros((n_envs + 1, task.n_actions), bool)
        self._asker: Asker | None = None
        self._bound: dict[str, Any] = {}  # what this process has made of the state
        self._exported = False

    @property
    def _state(self) -> Learner:
        return self._learner

    @_state.setter
    def _state(self, learner: Learner) -> None:
        self._detach()
        self._learner, self._bound = learner, {}
        if self._exported:  # C code may call at any time
            self._compile()

    @property
    def n_envs(self) -> int:
        """The number of episodes that it can follow side by side."""
        return len(self._masks) - 1

    @property
    def _embedded(self) -> CheckedLearner:
        if "embedded" not in self._bound:
            task = self._task
            allowed = np.empty((0, task.n_actions), bool) if task.valid is None else task.valid
            sizes: Any = map(np.uint64, self._sizes())
            stuck = np.asarray(~allowed.any(axis=1))
            arrays = (
                np.require(allowed, requirements="W"),
                stuck if stuck.any() else stuck[:0],
                Masks(self._masks, np.zeros((2, task.n_actions + 3))),
            )
            self._bound["embedded"] = CheckedLearner._make(
                (id(_ERRORS), self._state, *sizes, *arrays)
            )
        return self._bound["embedded"]

    def _sizes(self) -> tuple[int, ...]:
        return self._task.n_states or 0, self._task.n_inputs, self._task.n_actions, self.n_envs

    @property
    def _core(self) -> int:
        if "block" not in self._bound:
            self._bound["block"] = block = packed(self._embedded)
            self._bound["core"] = block.ctypes.data
        return self._bound["core"]

    @property
    def _numba_type_(self) -> Any:
        """Numba asks for this when the agent is passed to a compiled function."""
        if "type" not in self._bound:
            from ..kernels.embedding.numba_api import AgentType

            self._require_compiled_policy(self._asker is not None)
            self._bound["type"] = AgentType(typeof(self._embedded), not self._task.n_states)
        return self._bound["type"]

    @property
    def address(self) -> int:
        """The `const fastrl_learner *` of fastrl.h, good for as long as this agent lives."""
        self._require_compiled_policy(self._asker is not None)
        self._compile()
        self._exported = True
        return self._struct_address()

    def _require_compiled_policy(self, asks: bool) -> None:
        if asks:
            raise TypeError(
                "policy is a function that is asked at each step, which compiled code cannot do; "
                "there, choose the actions yourself and pass them to observe"
            )

    def _compile(self) -> None:
        if "attached" in self._bound:
            return
        task, (act, observe) = self._task, entrances(typeof(self._embedded))
        addresses = self._core, act.address, observe.address, ctypes.addressof(_MESSAGES)
        direct = task.states is None and task.actions is None and self._asker is None
        self._attach(self._sizes(), *addresses, self._state.control["sequential"][0], direct)
        self._bound["attached"] = True

    def end_episode(self, env_index: Any = None) -> None:
        """End the episode of one `env_index`, of several, or of all, as a truncation would."""
        streams = self._state.last_steps
        if env_index is not None:
            env_index = check.indices("env_index", env_index, self.n_envs).ravel().tolist()
        if streams is None:
            return
        for stream in (
            np.flatnonzero(streams["in_episode"]).tolist() if env_index is None else env_index
        ):
            if self._asker is not None and streams["awaits_action"][stream]:
                self._asker.note_latest(self._state, stream)
            if code := self._end(stream):
                self._raise(code)

    # States and actions that are not plain numbers, and policies that are asked at each step

    def _act_translated(self, state: Any, greedy: Any, valid: Any, env_index: Any) -> Any:
        task, asker = self._task, self._asker
        given = task.translated("state", state), greedy, valid, env_index
        if asker is None or check.switch("greedy", greedy):
            actions = self._act(*given)
        else:
            actions = self._asking(asker, given)
        return actions if task.actions is None else task.actions.elements(actions)

    def _asking(self, asker: Asker, given: tuple[Any, ...]) -> Any:
        if type(given[0]) is int and 0 <= given[0] < (self._task.n_states or 0):
            asker.note(given[0])
            return self._act(*given)
        single, columns = self._cleaned_act(*given)
        actions = np.empty(len(columns[0]), np.int64)
        for k, row in enumerate(self._rows(columns)):
            asker.note(row[0])
            actions[k] = self._act(*row)
        return actions.item() if single else actions

    def _observe_translated(self, *given: Any) -> None:
        task, (state, action, reward, reached, terminated, *rest) = self._task, given
        if task.states is not None:
            ended = (
                terminated if type(terminated) is bool else check.flags("terminated", terminated)
            )
            state = task.states.read("state", state)
            reached = state if ended is True else task.states.read("next_state", reached, ended)
        if task.actions is not None:
            action = task.actions.read("action", action)
        given = state, action, reward, reached, terminated, *rest
        settings, asker = self._state.control[0], self._asker
        # These targets read the policy in a state before the action there is chosen.
        always = (
            asker and settings["target"] in (EXPECTED, RESAMPLED) and not settings["off_policy"]
        )
        quiet = rest[0] is False and rest[1] is None and not always
        if asker is None or quiet:
            return self._observe(*given)
        single, columns = self._cleaned_observe(*given)
        self._check_rows((*columns[:6], None, *columns[7:]), single)  # no mask until it is asked
        for row in self._rows(columns):
            if not row[4] and (
                always or row[6] is not None or (row[5] and settings["needs_next_action"])
            ):
                asker.note(row[3])
            self._observe(*row)

    def _rows(self, columns: tuple[Any, ...]) -> list[list[Any]]:
        """Cleaned columns, whose last is `env_index`, as the arguments of single calls."""
        n_rows = len(columns[0])
        if columns[-1] is None and n_rows == self.n_envs:
            columns = *columns[:-1], np.arange(n_rows)
        return [[x[k] if np.ndim(x) else x for x in columns] for k in range(n_rows)]

    # Other forms of input

    def _cleaned_act(self, *given: Any) -> tuple[bool, tuple[Any, ...]]:
        """Whether it is one state, and the arguments as arrays with a row for each."""
        state, greedy, valid, env_index = given
        states = self._task.checked("state", state)
        shape = () if self._task.is_single(states) else states.shape[:1]
        rest = self._mask("valid", valid, shape), self._streams(env_index, shape)
        rows = np.array(states if shape else states[None])
        return not shape, (rows, check.switch("greedy", greedy), *rest)

    def _cleaned_observe(self, *given: Any) -> tuple[bool, tuple[Any, ...]]:
        task, (state, action, reward, reached, terminated, truncated, valid, *rest) = (
            self._task,
            given,
        )
        states = task.checked("state", state)
        shape = () if task.is_single(states) else states.shape[:1]

        def column(name: str, values: Any) -> Array:
            array = check.numeric(name, values)
            if array.shape[-1:] == (1,) and array.shape[:-1] in ((), shape):
                array = array[..., 0]
            return np.broadcast_to(check.shaped(name, array, shape, ()), shape)

        ended = check.flags("terminated", column("terminated", terminated))
        if ended.all():
            reached, valid = states, None
        else:
            reached = task.checked("next_state", reached, ended)
            check.shaped("next_state", reached, states.shape, states.shape[len(shape) :])
            reached = np.broadcast_to(reached, states.shape)
        durations = column("duration", rest[0])
        check.require("duration", durations, np.isfinite(durations) & (durations >= 0), "0 or more")
        columns = (
            states,
            check.indices("action", column("action", action), task.n_actions),
            check.finite("reward", column("reward", reward)).astype(np.float64),
            reached,
            ended,
            check.flags("truncated", column("truncated", truncated)),
        )
        return not shape, (
            *(np.array(x if shape else x[None]) for x in columns),
            self._mask("next_valid", valid, shape),
            np.array(durations, np.float64, ndmin=1),
            self._streams(rest[1], shape),
        )

    def _mask(self, name: str, valid: Any, shape: tuple[int, ...]) -> Array | None:
        if valid is None:
            return None
        row = (self._task.n_actions,)
        flags = check.flags(name, check.shaped(name, check.numeric(name, valid), shape + row, row))
        return np.array(np.broadcast_to(flags, shape + row), ndmin=2)

    def _streams(self, env_index: Any, shape: tuple[int, ...]) -> Array | None:
        if env_index is None:
            return None if shape else np.zeros(1, np.int64)
        streams = check.numeric("env_index", env_index)
        if streams.dtype.kind in "iu" and self.n_envs == 1 and streams.any():
            raise IndexError(f"env_index is {env_index}, but the agent was made with n_envs=1")
        streams = check.indices(
            "env_index", check.shaped("env_index", streams, shape or (1,), ()), self.n_envs
        )
        return np.array(np.broadcast_to(streams, shape or (1,)))

    # Faults. Cleaning words those of a single argument.

    def _warn_of_masks(self) -> None:
        if self._state.control["target"][0] != STATE:
            warnings.warn(UNMASKED_TARGETS, RuntimeWarning, 2)

    def _refuse_act(self, code: int, row: int | None, *given: Any) -> NoReturn:
        self._refuse(code, row, dict(zip(_ACT, self._cleaned_act(*given)[1], strict=True)))

    def _refuse_observe(self, code: int, row: int | None, given: tuple[Any, ...]) -> NoReturn:
        columns = self._cleaned_observe(*given)[1]
        self._refuse(code, row, dict(zip(_OBSERVE, columns, strict=True)))

    def _refuse(self, code: int, row: int | None, columns: dict[str, Any]) -> NoReturn:
        shown = ["state", "action", "next_state", "valid", "next_valid"]
        if self.n_envs > 1:
            shown.append("env_index")
        facts = (
            check.entry(name, () if row is None else (row,), columns[name][row or 0])
            for name in shown
            if columns.get(name) is not None
        )
        self._raise(code, ", ".join(facts))

    def _refuse_repeat(self, row: int, n_rows: int, env_index: Any) -> NoReturn:
        if env_index is None:
            fault = f"state has {n_rows} rows, but the agent was made with n_envs={self.n_envs}"
        else:
            fault = f"env_index repeats {np.broadcast_to(env_index, n_rows)[row]} in row {row}"
        raise ValueError(f"{fault}; this method follows episodes, so a call takes one row of each")

    def _raise(self, code: int, facts: str = "") -> NoReturn:
        if _ERRORS:
            raise _ERRORS.pop()
        control, features = self._state.control, self._task.features
        if features is not None and (code == codes.BAD_FEATURES or control["bad_features"][0]):
            control["bad_features"] = False
            features.raise_fault("state")
        message = MESSAGES[-code]
        if code == codes.DIVERGED:
            facts = "" if features is None else "try a smaller alpha, or an on-policy method"
        raise codes.error_class(code)(f"{message} ({facts})" if facts else message)
