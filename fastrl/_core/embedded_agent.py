"""An agent whose `act` and `observe` can run in compiled code, which Numba and C can call too."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import update_wrapper
from types import SimpleNamespace
from typing import Any

from ..kernels.compiler import typeof
from ..kernels.compiler.arguments import NumbaArgument
from ..kernels.embedding import checked_calls as codes
from ..kernels.embedding.calls import Calls
from .agent import Agent
from .encoding_actor import EncodingActor, KernelActor

MESSAGES = (ctypes.c_char_p * len(codes.MESSAGES))(*(text.encode() for text in codes.MESSAGES))
ERRORS: list[BaseException] = []  # Compiled calls put here what a bounds check raises.
_CALLS = "act", "observe", "end_episode"

for _name in ("act", "observe"):  # help() then shows the documentation of the general methods.
    update_wrapper(vars(Calls)[_name], vars(Agent)[_name], assigned=["__doc__"])
    Agent._own_calls.add(vars(Calls)[_name])


class EmbeddedAgent(Calls, Agent, NumbaArgument):
    """A family supplies `_embedded`, the tuple that its kernels take; `_core`, the address of that
    tuple's bytes; a `_compile` that calls `_attach_at`; and `_refuse` and `_refuse_repeat`."""

    _exported: bool = False  # Whether C code has the agent's address.
    _encodes: bool  # Whether the kernels cannot read its states or actions as they come.
    _general_act = Agent.act

    @property
    def _embedded(self) -> Any:
        raise NotImplementedError

    def _sizes(self) -> tuple[int, ...]:
        """The first four fields of `fastrl_learner`."""
        raise NotImplementedError

    def _require_compiled(self) -> None:
        """Raise if the agent's steps need Python."""
        raise NotImplementedError

    def _attach_at(
        self, core: int, act: int, observe: int, follows: bool, direct: bool, asks: bool = False
    ) -> None:
        addresses = core, act, observe, ctypes.addressof(MESSAGES)
        self._attach(self._sizes(), *addresses, follows, direct, asks)
        self._encodes, self._floats_are_labels = not direct, bool(self._spec.model_labels)
        self._watch_ends()

    def _is_direct(self) -> bool:
        """Whether the kernels can take a step without masks, which they are then ready to do."""
        raise NotImplementedError

    def _direct_calls(self) -> Any:
        """An actor for one slice of one env's run without masks, which spares each step work."""
        if self._is_overridden("act") or self._is_overridden("observe"):
            return self
        spec = self._spec
        unmasked = spec.valid is None and not spec.needs_masks
        if not self._is_direct():
            return EncodingActor(self) if unmasked and self._mask_watch is not None else self
        if self._encodes and not (spec.states.labelled or spec.actions.labelled):
            return KernelActor(self) if unmasked else self
        calls = {name: vars(Calls)[name].__get__(self) for name in ("act", "observe")}
        return SimpleNamespace(**calls)

    def _general_observe(self, *transition: Any, **options: Any) -> None:
        Agent.observe(self, *transition, **options)
        self._watch_ends()

    def _watch_ends(self) -> None:
        """Tell the fast path which steps of a vector env it must leave to the general method."""
        terminations, truncations = self._autoreset.watches
        self._watched_ends = terminations * codes.TERMINATED | truncations * codes.TRUNCATED
        self._only_whole_steps = self._autoreset.resets_itself
        self._after_end, self._met_reuse = self._autoreset.pending, bool(self._reuse_watch)

    def _numba_type(self) -> Any:
        self._require_own_calls()
        self._require_compiled()
        if "type" not in self._cache:
            self._cache["type"] = self._agent_type()
        return self._cache["type"]

    def _agent_type(self) -> Any:
        from ..kernels.embedding.numba_api import AgentType

        return AgentType(typeof(self._embedded), not self.n_states)

    @property
    def _numba_core(self) -> int:
        """The address of the packed tuple that the agent's Numba type describes."""
        return self._core  # type: ignore[attr-defined]

    def _before_assigning(self, name: str) -> None:
        super()._before_assigning(name)
        if name in _CALLS:  # A population then looks at the agent again.
            self._cache.pop("type", None)

    @property
    def address(self) -> int:
        """The ``const fastrl_learner *`` of fastrl.h, good for as long as this agent lives."""
        self._require_own_calls()
        self._require_compiled()
        self._compile()
        self._exported = True
        return self._struct_address()

    def _require_own_calls(self) -> None:
        for call in filter(self._is_overridden, _CALLS):
            raise TypeError(f"this agent has its own {call} in Python, which compiled code skips")

    def _require_at_rest(self) -> None:
        super()._require_at_rest()
        self._require_own()  # This raises while another thread's compiled function has the agent.

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        loan = self._lend()
        try:
            yield
        finally:
            del loan  # A traceback would keep it alive.
