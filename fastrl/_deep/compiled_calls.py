"""A deep learner as compiled code sees it, in the loop and in calls from Python, Numba and C."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .._core.agent import Agent
from .._core.collector import Follower
from .._core.embedded_agent import ERRORS, EmbeddedAgent
from .._core.encodings import Numbered
from .._core.transitions import Transitions
from .._io.state import Savable
from ..kernels.compiler import typeof
from ..kernels.compiler.jit import unsigned
from ..kernels.compiler.packing import packed
from ..kernels.deep.checked_calls import compiled_rule, entrance
from ..kernels.deep.learner import CONTROL, NeuralLearner
from ..kernels.deep.loop import Actor
from ..kernels.deep.optimizers import CULPRITS, LARGEST
from ..kernels.embedding import checked_calls as codes
from ..kernels.embedding.calls import Calls
from .compiled_mlp import CompiledMlp
from .exploration import Explorer
from .last_states import LastStates
from .observations import Arrays
from .rates import Rate
from .records import new_record
from .training import DIVERGED, Trainer

_Rule = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_FAILURES = codes.DIVERGED, codes.NO_SAMPLE, codes.NO_MEMORY, codes.BAD_LEARNER


class Compiled(NamedTuple):
    """A NamedTuple for the kernels, and its bytes, which point into its arrays."""

    value: Any
    layout: Any
    block: Any
    address: int

    @classmethod
    def of(cls, value: Any) -> Compiled:
        block = packed(value)
        return cls(value, typeof(value), block, block.ctypes.data)


def new_learner(
    trainer: Trainer,
    explorer: Explorer,
    control: Any,
    epsilon: Rate,
    last: LastStates,
    state_values: bool,
    follows_episodes: bool,
) -> NeuralLearner:
    model, spec, policy = trainer.model, explorer.spec, explorer.policy
    assert isinstance(model, CompiledMlp)
    width, n_actions, dtype = model.record.n_inputs, spec.n_actions, spec.states.dtype
    axes = policy.ndim if isinstance(policy, np.ndarray) else 0
    limits = -LARGEST, LARGEST
    if dtype.kind != "f":
        limits = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    allowed = np.zeros((0, n_actions), bool)
    return NeuralLearner(
        errors=id(ERRORS),
        n_states=unsigned(spec.n_states or 0),
        n_inputs=unsigned(width),
        n_actions=unsigned(n_actions),
        n_envs=unsigned(spec.n_envs),
        control=control.array,
        network=model.compiled(trains=False),
        training=trainer.compiled(),
        states=np.zeros((2, width), np.float32),
        valid=np.ones(n_actions, bool),
        units=model.new_units(1),
        epsilon=epsilon.record.array,
        generator=unsigned(explorer.rng.bit_generator.ctypes.bit_generator.value),
        policy_actions=np.array(policy if axes == 1 else [], np.int64),
        policy_totals=np.array(policy.cumsum(axis=1) if axes == 2 else allowed, float, order="C"),
        rule=np.zeros(2, np.uint64),
        limits=np.array(limits, float),
        whole_inputs=dtype.kind != "f",
        state_values=state_values,
        follows_episodes=follows_episodes,
        needs_masks=spec.needs_masks,
        allowed=allowed if spec.valid is None else spec.valid | spec.terminal[:, None],
        arrivals=last.arrivals,
        last_states=last.states,
        last_valid=np.ones((spec.n_envs if follows_episodes else 0, n_actions), bool),
    )


def raise_code(trainer: Trainer, code: int, facts: str = "") -> NoReturn:
    if ERRORS:
        raise ERRORS.pop()
    if code == codes.DIVERGED:
        raise FloatingPointError(DIVERGED.format(CULPRITS[trainer.record.culprit]))
    message = codes.MESSAGES[-code]
    raise codes.error_class(code)(f"{message} ({facts})" if facts else message)


class CompiledCalls(EmbeddedAgent):
    """Runs an agent's rule in the kernels whenever nothing needs Python.

    A class with a compiled rule gives `_RULE` and `_rule_state`. Whatever the rule changes must lie
    in arrays that the agent keeps and saves, since the state's tuple is built anew at any time.
    """

    _RULE: Callable[..., int] | None = None  # As `kernels/deep/learner.py` describes it.
    _HOOKS: tuple[str, ...] = ()  # Methods that a subclass may replace, and the rule would skip.
    _trainer: Trainer
    _explorer: Explorer
    _epsilon: Rate
    _control: Any
    _last_states: LastStates

    def _rule_state(self, learner: NeuralLearner) -> Any:
        """The rule's NamedTuple, around `learner`."""
        raise NotImplementedError

    def _has_rule(self) -> bool:
        return self._RULE is not None and isinstance(self._trainer.model, CompiledMlp)

    def _refresh(self) -> None:
        """Take in what the user may have changed in the parts that the agent has handed out."""
        self._trainer.inspect()

    def _needs_python(self) -> str | None:
        """Why compiled code cannot stand in for `act` and `observe`, or None if it can."""
        if not self._has_rule():
            return "its network or its rule runs in torch"
        if callable(self._explorer.policy) or self._spec.valid_function is not None:
            return "its policy or valid is a Python function"
        for hook in self._HOOKS:
            if self._is_overridden(hook):
                return f"it has its own {hook} in Python"
        return None

    def _require_compiled(self) -> None:
        if reason := self._needs_python():
            raise TypeError(f"compiled code cannot drive this {type(self).__name__}: {reason}")
        self._refresh()

    @property
    def _compiled(self) -> Compiled:
        if "learner" not in self._cache:
            flags = self._learns_state_values, self._follows_episodes
            parts = self._trainer, self._explorer, self._control, self._epsilon, self._last_states
            self._cache.setdefault("learner", Compiled.of(new_learner(*parts, *flags)))
        return self._cache["learner"]

    @property
    def _embedded(self) -> NeuralLearner:
        return self._compiled.value

    @property
    def _core(self) -> int:
        self._compile_rule()
        return self._compiled.address

    def _compile_rule(self) -> None:
        if "rule" not in self._cache:
            model, learner = self._trainer.model, self._embedded
            assert isinstance(model, CompiledMlp)
            model.compiled(trains=True)
            state = Compiled.of(self._rule_state(learner))
            code = compiled_rule(type(self)._RULE, state.layout)
            learner.rule[:] = code.address, self._cache.setdefault("rule", state).address

    def _compile(self) -> None:
        if "attached" in self._cache or not self._has_rule():
            return
        learner, (states, actions) = self._compiled, (self._spec.states, self._spec.actions)
        act, observe = (entrance(name, learner.layout).address for name in ("act", "observe"))
        plain = isinstance(states, Arrays) and len(states.shape) == 1
        direct = (plain or _counts_from_zero(states)) and _counts_from_zero(actions)
        self._attach_at(self._core, act, observe, self._follows_episodes, direct)
        self._cache["attached"] = Actor(learner.address, act, observe, 0, learner.value.network)

    def _recompile(self) -> None:
        """Call this after replacing anything that the compiled learner was built from."""
        self._detach()
        self._cache = {}
        if self._exported:  # C code may call at any time.
            self._compile()

    def _loop_actor(self) -> Actor | None:
        """What the compiled loop calls, or None if each step needs Python."""
        if self._needs_python() or self._is_overridden("act") or self._is_overridden("observe"):
            return None
        self._refresh()
        self._compile()
        self._mask_watch.forget()  # type: ignore[union-attr]
        return self._cache["attached"]

    def _is_direct(self) -> bool:
        """Whether a call without a mask can skip the general method, which follows masks."""
        if self._mask_watch.on or self._needs_python():  # type: ignore[union-attr]
            return False
        self._require_at_rest()
        self._refresh()
        self._compile()
        return True

    @wraps(Agent.act)
    def act(self, state, *, greedy=False, valid=None, env_index=None):  # type: ignore[no-untyped-def]
        if valid is None and self._is_direct():
            return Calls.act(self, state, greedy=greedy, env_index=env_index)  # type: ignore[attr-defined]
        return Agent.act(self, state, greedy=greedy, valid=valid, env_index=env_index)

    @wraps(Agent.observe)
    def observe(  # type: ignore[no-untyped-def]
        self,
        state,
        action,
        reward,
        next_state,
        terminated,
        truncated=False,
        *,
        next_valid=None,
        duration=1.0,
        env_index=None,
    ):
        step = state, action, reward, next_state, terminated, truncated
        if next_valid is None and self._is_direct():
            return Calls.observe(self, *step, duration=duration, env_index=env_index)  # type: ignore[attr-defined]
        self._general_observe(*step, next_valid=next_valid, duration=duration, env_index=env_index)

    def _learn_compiled(self, rows: Transitions) -> None:
        """Hand the rule transitions that have passed every check."""
        self._refresh()
        self._compile()
        if self.n_states is None:
            shape = (-1,) if rows.single else (len(rows.reward), self._sizes()[1])
            flat = (np.reshape(x, shape).astype(float) for x in (rows.state, rows.next_state))
            rows = rows._replace(state=next(flat), next_state=next(flat))
        in_order = self._follows_episodes and not rows.single
        repeats = in_order and len(np.unique(rows.env_index)) < len(rows.env_index)
        self._control.trusting = True
        try:
            for part in rows.split() if repeats else [rows]:
                self._observe_encoded(part)
        finally:
            self._control.trusting = False

    def _tell_rule(self, event: int, count: int) -> None:
        """Send the rule an event of its own."""
        self._refresh()
        self._compile_rule()
        address, state = self._embedded.rule.tolist()
        if code := _Rule(address)(state, event, count):
            self._raise(code)

    def _forget_masks(self, envs: list[int] | None = None) -> None:
        super()._forget_masks(envs)
        self._last_states.arrivals["mask"][slice(None) if envs is None else envs] = 0

    def _sizes(self) -> tuple[int, ...]:
        return self.n_states or 0, self._last_states.states.shape[1], self.n_actions, self.n_envs

    def _refuse(self, code: int, row: int | None, **arguments: Any) -> None:
        """Bad input is left to the general method, whose messages say more."""
        if code in _FAILURES or self._control.trusting:
            self._raise(code)

    def _refuse_repeat(self, envs: list[int]) -> None:
        """The general method takes several rows of one env."""

    def _raise(self, code: int, facts: str = "") -> NoReturn:
        raise_code(self._trainer, code, facts)

    def _become(self, other: Savable) -> None:
        assert isinstance(other, CompiledCalls)
        if self._exported:
            other._require_compiled()
        super()._become(other)
        self._recompile()


Agent._own_calls |= {CompiledCalls.act, CompiledCalls.observe}


class CompiledFollower(Follower):
    """An actor for `evaluate`, which a compiled loop can call too."""

    def __init__(self, trainer: Trainer, explorer: Explorer, greedy: bool) -> None:
        super().__init__(explorer.spec, partial(explorer.act, None if greedy else 1.0))
        self._trainer, self._explorer, self._greedy = trainer, explorer, greedy

    def _loop_actor(self) -> Actor | None:
        explorer, spec = self._explorer, self._spec
        asks = callable(explorer.policy) or spec.valid_function is not None
        if asks or not isinstance(self._trainer.model, CompiledMlp):
            return None
        if "learner" not in self._cache:
            parts = new_record(CONTROL), Rate("epsilon", 1.0), LastStates(spec.states, spec.n_envs)
            learner = new_learner(self._trainer, explorer, *parts, False, False)
            self._cache["learner"] = Compiled.of(learner)
        self._trainer.model.gather()
        learner, layout, _, address = self._cache["learner"]
        flags = codes.GREEDY if self._greedy else 0
        return Actor(address, entrance("act", layout).address, 0, flags, learner.network)

    def _raise(self, code: int, facts: str = "") -> NoReturn:
        raise_code(self._trainer, code, facts)


def _counts_from_zero(encoding: Any) -> bool:
    return isinstance(encoding, Numbered) and not encoding.first
