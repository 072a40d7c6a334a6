"""How a tabular or linear learner's calls reach its kernels."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from .._core.agent import Agent
from .._core.embedded_agent import ERRORS, EmbeddedAgent
from .._core.resolve_env import Resolved
from .._core.transitions import Transitions
from .._utils import checks as check
from ..kernels.compiler import typeof
from ..kernels.compiler.jit import Array
from ..kernels.compiler.packing import packed
from ..kernels.embedding import checked_calls as codes
from ..kernels.embedding.arrivals import ARRIVAL
from ..kernels.embedding.c_api import entrances
from ..kernels.embedding.checked_calls import MESSAGES, CheckedLearner
from ..kernels.td.control import EXPECTED, RESAMPLED
from ..kernels.td.learner import LAST_STEP, Learner
from ..kernels.td.masks import Masks
from .policies import Asker


class CompiledAgent(EmbeddedAgent):
    _learner: Learner
    _masks: Array  # Each env's latest mask, and last the mask of the call at hand.
    _asker: Asker | None = None
    _costly_steps: bool = False  # Whether a step may take far longer than one update.

    def __init__(self, env: Resolved, env_seed: int, evaluation_seed: int) -> None:
        Agent.__init__(self, env, env_seed, evaluation_seed)
        self._mask_watch = None

    @property
    def _runs_python(self) -> bool:
        """Whether each step needs the user's code, which a compiled loop would leave out."""
        return bool(self._asker) or self._is_overridden("act") or self._is_overridden("observe")

    @property
    def _state(self) -> Learner:
        return self._learner

    @_state.setter
    def _state(self, learner: Learner) -> None:
        self._replace_arrays(learner)
        self._cache["arrivals"][:] = 0

    def _replace_arrays(self, learner: Learner) -> None:
        """The checked calls keep their own arrays, which may lie in a population's stacks."""
        self._detach()
        kept = {name: self._cache.get(name) for name in ("arrivals", "backup")}
        if kept["arrivals"] is None or len(kept["arrivals"]) != self.n_envs:
            backup = np.zeros((2, self.n_actions + 3))
            kept = {"arrivals": np.zeros(self.n_envs, ARRIVAL), "backup": backup}
        self._learner, self._cache = learner, kept
        if self._exported:  # C code may call at any time.
            self._compile()

    def _adopt(self, moved: CheckedLearner) -> None:
        """Go on with copies of the arrays of `_embedded`."""
        self._detach()
        self._masks, self._cache["backup"] = moved.masks
        self._cache["arrivals"] = moved.arrivals
        self._replace_arrays(moved.learner)

    @property
    def steps(self) -> int:
        """The transitions that the agent has learnt from, by `learn` or `observe`."""
        return int(self._learner.control["steps"][0])

    @property
    def _embedded(self) -> CheckedLearner:
        if "embedded" not in self._cache:
            spec = self._spec
            allowed = np.empty((0, spec.n_actions), bool) if spec.valid is None else spec.valid
            sizes: Any = map(np.uint64, self._sizes())
            stuck = np.asarray(~allowed.any(axis=1))
            arrays = (
                np.require(allowed, requirements="W"),
                stuck if stuck.any() else stuck[:0],
                Masks(self._masks, self._cache["backup"]),
            )
            arrivals = self._cache["arrivals"]
            parts = id(ERRORS), self._state, *sizes, *arrays, spec.needs_masks, arrivals
            self._cache["embedded"] = CheckedLearner._make(parts)
        return self._cache["embedded"]

    def _sizes(self) -> tuple[int, ...]:
        return self._spec.n_states or 0, self._spec.n_inputs, self.n_actions, self.n_envs

    @property
    def _core(self) -> int:
        if "block" not in self._cache:
            self._cache["block"] = block = packed(self._embedded)
            self._cache["core"] = block.ctypes.data
        return self._cache["core"]

    def _require_compiled(self) -> None:
        self._require_compiled_policy(self._asker is not None)

    def _require_compiled_policy(self, asks: bool) -> None:
        if asks:
            raise TypeError(
                "policy is a function that is asked at each step, which compiled code cannot do; "
                "give the policy as an array, or choose the actions yourself"
            )

    def _compile(self) -> None:
        if "attached" in self._cache:
            return
        act, observe = entrances(typeof(self._embedded))
        asks = self._asker is not None
        direct = self._spec.is_plain and not (asks and self._asks_in_observe())
        follows = self._state.control["sequential"][0]
        self._attach_at(self._core, act.address, observe.address, follows, direct, asks)
        self._cache["attached"] = True

    def _is_direct(self) -> bool:
        self._compile()
        return self._asker is None

    def _act(self, states: Any, greedy: bool, valid: Any, envs: Any, given: Any) -> Any:
        if (asker := self._asker) is None or greedy:
            return self._act_encoded(states, greedy, valid, envs)
        if type(envs) is int:
            asker.note_action(states, envs)
            return self._act_encoded(states, False, valid, envs)
        masks = [None] * len(envs) if valid is None else valid
        rows = zip(states, masks, envs.tolist(), strict=True)
        return np.array([self._act(s, False, mask, env, s) for s, mask, env in rows], np.int64)

    def _asks_in_observe(self) -> bool:
        return bool(self._learner.control["off_policy"][0]) or self._target_reads_policy()

    def _target_reads_policy(self) -> bool:
        """Whether a target needs the policy in the next state, before an action is chosen there."""
        settings = self._learner.control[0]
        return settings["target"] in (EXPECTED, RESAMPLED) and not settings["off_policy"]

    def _learn(self, rows: Transitions) -> None:
        if (asker := self._asker) is None:
            return self._observe_encoded(rows)
        always = self._target_reads_policy()
        off_policy = self._learner.control["off_policy"][0]
        if not (always or off_policy) and rows.truncated is False and rows.next_valid is None:
            return self._observe_encoded(rows)
        for row in rows.split() if off_policy else ():
            asker.note_taken(row.state, row.env_index)
        # A mask can be checked only against the function's answer, so the first check has none.
        blank = None if rows.next_valid is None else np.ones_like(rows.next_valid)
        self._observe_encoded(rows._replace(next_valid=blank), learns=False)
        for row in rows.split():
            draws = row.truncated and self._learner.control["needs_next_action"][0]
            if not row.terminated and (always or row.next_valid is not None or draws):
                asker.note(row.next_state)
            elif not row.terminated:
                asker.note_target(row.next_state)
            self._observe_encoded(row)

    def _forget_masks(self, envs: list[int] | None = None) -> None:
        if "arrivals" in self._cache:
            self._cache["arrivals"][slice(None) if envs is None else envs] = 0

    @contextmanager
    def _acting_aside(self, seed: int) -> Iterator[None]:
        control, last_steps = self._learner.control, self._learner.last_steps
        last_steps = np.empty(0, LAST_STEP) if last_steps is None else last_steps
        choices = last_steps[["exploring_start", "drawn", "inverse_chance"]]
        masks = control[["masked", "met_masks", "omitted_masks"]]
        kept = control["rng"].copy(), masks.copy(), choices.copy()
        control["rng"], choices["exploring_start"] = seed, False
        try:
            yield
        finally:
            control["rng"], masks[:], choices[:] = kept

    def _end_episodes(self, envs: list[int] | None = None) -> None:
        if (last_steps := self._learner.last_steps) is None:
            return
        for env in np.flatnonzero(last_steps["in_episode"]).tolist() if envs is None else envs:
            if self._asker is not None and last_steps["awaits_action"][env]:
                self._asker.note_latest(self._learner, env)
            if code := self._end(env):
                self._raise(code)

    def _refuse(self, code: int, row: int | None, **arguments: Any) -> NoReturn:
        """Raise a kernel's error, with the arguments of the call or of the row at fault."""
        facts = (
            check.entry(name, (), value)
            if row is None or not np.ndim(value)
            else check.entry(name, (row,), value[row])
            for name, value in arguments.items()
            if value is not None and (name != "env_index" or self.n_envs > 1)
        )
        self._raise(code, ", ".join(facts))

    def _refuse_repeat(self, envs: list[int]) -> NoReturn:
        raise ValueError(
            f"this {type(self).__name__} needs each env's steps in order, so a batch can hold one "
            f"row per env_index; rows {envs.index(envs[-1])} and {len(envs) - 1} both have "
            f"{envs[-1]}, and n_envs is {self.n_envs}"
        )

    def _raise(self, code: int, facts: str = "") -> NoReturn:
        if ERRORS:
            raise ERRORS.pop()
        control, features = self._state.control, self._spec.features
        if features is not None and (code == codes.BAD_FEATURES or control["bad_features"][0]):
            control["bad_features"] = False
            features.raise_fault("state")
        message = MESSAGES[-code]
        if code == codes.DIVERGED:
            facts = "" if features is None else "try a smaller alpha, or an on-policy method"
        raise codes.error_class(code)(f"{message} ({facts})" if facts else message)
