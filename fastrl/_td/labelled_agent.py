"""How a table takes states and actions that are labels, and grows with the states that it meets."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from .._core.label_encodings import Growing, Listed
from .._core.seen_states import SeenStates, checked_state
from .._core.transitions import Transitions
from .._mdp.labels import Shaped
from .._utils.messages import brief
from .._utils.terminal import deferrable_interrupt
from ..kernels.compiler import typeof
from ..kernels.compiler.jit import Array
from ..kernels.embedding.c_api import reader
from ..kernels.embedding.calls import Labelling
from ..kernels.envs.compiled_env_loop import Growth
from . import learner_state
from .compiled_agent import CompiledAgent
from .growth import lengthened
from .index import Index
from .method import Method
from .policies import GivenPolicies


class LabelledAgent(CompiledAgent):
    """The kernels see a table of numbered states, which is replaced when it is too short."""

    _method: Method
    _policies: GivenPolicies
    _index: Index | None = None

    @property
    def _seen(self) -> SeenStates | None:
        return states.seen if isinstance(states := self._spec.states, Growing) else None

    @property
    def _state_shape(self) -> tuple[int, ...]:
        labels = getattr(self._spec.states, "labels", None)
        return labels.shape if isinstance(labels, Shaped) else ()

    def _compile(self) -> None:
        if "attached" in self._cache:
            return
        super()._compile()
        if self._exported or self._index is not None:
            self._attach_read()
        spec = self._spec
        labelled = spec.states.labelled or spec.actions.labelled
        if labelled and spec.n_states and not (spec.has_spaces or self._asker):
            actions = spec.actions.labels if isinstance(spec.actions, Listed) else None
            self._labelling = Labelling(actions, self._state_shape or None)
        self._publish()

    def _attach_read(self) -> None:
        self._attach_reader(reader(typeof(self._embedded)).address)

    def _publish(self) -> None:
        """Tell the fast path and compiled code of a change in the states."""
        seen = self._seen
        if self._labelling is not None and seen is not None:
            blank_row = seen.n_rows - 1
            self._labelling.follow(seen.numbers, seen.labels, checked_state, seen.room, blank_row)
        if self._index is not None:
            self._index.publish(seen, self._spec.shape[0])

    # Adding states

    def _reserve(self, count: int) -> None:
        """Make the table long enough for so many states, as far as `max_states` lets it."""
        seen, spec = self._seen, self._spec
        if seen is None or (n_rows := seen.rows_for(count)) == seen.n_rows:
            return
        longer = copy.copy(spec)
        longer.resize(n_rows)
        time_limit = self._collector.time_limit if self._collector else None
        fresh = learner_state.new_state(longer, self._method, spec.n_envs, time_limit)
        learner, tables = lengthened(self._state, fresh, self._policies.tables)
        if seen.keys is not None:
            seen.keys.reserve(n_rows)
        with deferrable_interrupt() as deferred, deferred:
            seen.n_rows = n_rows
            spec.resize(n_rows)
            self._policies.use_tables(tables)
            self._replace_arrays(learner)
            self._compile()

    def _serve(self, width: int, count: int) -> None:
        """Let compiled code number states of this width, and so many of them, if that can be."""
        seen = self._seen
        assert seen is not None
        try:
            seen.use_keys(width)
            self._reserve(count)
        finally:
            self._publish()

    def _growth(self, width: int, adds: bool) -> Growth:
        """What a compiled loop needs to number an env's states, with room for a step's."""
        seen = self._seen
        assert seen is not None
        self._serve(width, seen.count + 2 * adds)
        if seen.keys is None or seen.keys.form.width != width:
            kind = f"tuples of {width} integers" if width else "integers"
            raise ValueError(
                f"env gives {kind}, but the agent has other states, such as {self._one()}"
            )
        return Growth(seen.keys.table, seen.most)

    def _one(self) -> str:
        return brief(self._spec.states.decode(0))

    def _added(self, states: list[Any]) -> Array:
        """The numbers of checked states that have not been seen, and are added in order."""
        seen = self._seen
        assert seen is not None
        new = list(dict.fromkeys(states))
        if seen.count + len(new) > seen.most:
            raise ValueError(
                f"the state {brief(new[seen.most - seen.count])} is new, but the table would pass "
                f"max_states={seen.most:,}; assign a larger agent.max_states, or use features="
            )
        self._reserve(seen.count + len(new))
        seen.add_all(new)
        return seen.find_all(states)

    @contextmanager
    def _adding(self, keeps: bool = True) -> Iterator[None]:
        """A block whose new states are dropped again, unless it `keeps` them and is not refused."""
        if (seen := self._seen) is None:
            yield
            return
        self._require_at_rest()
        count, steps = seen.count, self.steps
        try:
            yield
        except BaseException:
            keeps = False
            raise
        finally:
            if not keeps and self.steps == steps:
                seen.truncate(count)
            self._publish()

    def _general_act(self, *arguments: Any, **options: Any) -> Any:
        with self._adding():
            return super()._general_act(*arguments, **options)

    def _general_observe(self, *transition: Any, **options: Any) -> None:
        with self._adding():
            super()._general_observe(*transition, **options)

    @contextmanager
    def _acting_aside(self, seed: int) -> Iterator[None]:
        with super()._acting_aside(seed), self._adding(keeps=False):
            yield

    def _act(self, states: Any, greedy: bool, valid: Any, envs: Any, given: Any) -> Any:
        encoding = self._spec.states
        if isinstance(encoding, Growing) and not greedy and given is not None:
            numbers = np.array(states, ndmin=1)
            if len(unseen := np.flatnonzero(numbers == encoding.size - 1)):
                listed = encoding.states_in("state", given)[0]
                numbers[unseen] = self._added([listed[k] for k in unseen.tolist()])
                states = numbers.item() if type(states) is int else numbers
        return super()._act(states, greedy, valid, envs, given)

    def _admitted(self, rows: Transitions, state: Any, next_state: Any) -> Transitions:
        if not isinstance(encoding := self._spec.states, Growing):
            return rows
        numbers = np.array([rows.state, rows.next_state], np.int64).reshape(2, -1)
        ended, unseen = np.atleast_1d(rows.terminated), numbers == encoding.size - 1
        unseen[1, ended] = False
        if unseen.any():
            labels = np.empty(numbers.shape, object)
            labels[0] = _objects(encoding.states_in("state", state)[0])
            if wanted := np.flatnonzero(unseen[1]).tolist():
                given = [next_state] if rows.single else encoding.split("next_state", next_state)
                given = given * len(ended) if len(given) == 1 else given
                picked = encoding.each_checked("next_state", [given[k] for k in wanted])
                labels[1, wanted] = _objects(picked)
            # Transposed, the states are in the order in which the steps met them.
            numbers.T[unseen.T] = self._added(labels.T[unseen.T].tolist())
        numbers[1, ended] = numbers[0, ended]
        here, there = numbers[:, 0].tolist() if rows.single else numbers
        return rows._replace(state=here, next_state=there)

    def _refuse(self, code: int, row: int | None, **arguments: Any) -> NoReturn:
        spec = self._spec
        for name, value in arguments.items():
            encoding = spec.actions if name == "action" else spec.states
            if name in ("state", "action", "next_state") and encoding.labelled:
                number = int(value if row is None else value[row])
                unseen = name != "action" and number >= spec.n_known
                arguments[name] = None if unseen else _Shown(encoding.decode(number))
        super()._refuse(code, row, **arguments)

    # Numba and C

    @property
    def _indexed(self) -> Index:
        """The agent's index, ready for a call."""
        if self._index is None:
            self._index = Index(self)
            self._compile()
            self._attach_read()
        self._compile()
        self._publish()
        return self._index

    def _agent_type(self) -> Any:
        from ..kernels.embedding.numba_api import AgentType

        if isinstance(actions := self._spec.actions, Listed):
            raise TypeError(
                f"the agent's actions are the labels {actions.labels}, but in Numba act gives "
                "numbers; make the agent with n_actions=, and look the labels up yourself"
            )
        state_values = self._learns_state_values
        if self._seen is not None:
            return AgentType(self._indexed.layout, False, (), state_values)
        vectors = self._spec.n_states is None
        return AgentType(typeof(self._embedded), vectors, self._state_shape, state_values)

    @property
    def _numba_core(self) -> int:
        return self._core if self._seen is None else self._indexed.core

    @property
    def address(self) -> int:
        """The ``const fastrl_learner *`` of fastrl.h, good for as long as this agent lives."""
        numbered = super().address
        self._attach_read()
        return self._indexed.struct_address() if self._spec.states.labelled else numbered


def _objects(states: list[Any]) -> Array:
    return np.fromiter(states, object, len(states))


class _Shown:
    """A label in a message, which must not read it as an array."""

    def __init__(self, label: Any) -> None:
        self._label = label

    def __repr__(self) -> str:
        return brief(self._label)
