"""What Numba and C hold of an agent whose states they must number first."""

import ctypes
import weakref
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.embedded_agent import ERRORS, MESSAGES
from .._core.seen_states import SeenStates
from ..kernels.compiler import typeof
from ..kernels.compiler.packing import packed
from ..kernels.embedding.c_api import indexed_entrances
from ..kernels.embedding.indexed import INDEX, LEARNER, NO_WIDTH, Indexed

if TYPE_CHECKING:
    from .labelled_agent import LabelledAgent


class Index:
    """Its addresses stay good for as long as the agent lives, whatever the agent replaces."""

    def __init__(self, agent: "LabelledAgent") -> None:
        shape, flags = np.array(agent._state_shape, np.int64), np.zeros(agent.n_actions, np.uint8)
        sizes: Any = np.uint64(agent.n_actions), np.uint64(agent.n_envs)
        arrays = np.zeros(1, INDEX), shape, flags, np.zeros(2, np.int64)
        self._tuple = Indexed(id(ERRORS), *arrays, *sizes)
        self.layout, self._block = typeof(self._tuple), packed(self._tuple)
        self.core = self._block.ctypes.data
        self._learner, self._count = np.zeros(1, LEARNER), np.zeros(1, np.int64)
        self._learner["n_states"] = self._learner["n_inputs"] = self._learner["takes_tuples"] = 1
        self._make_room = partial(_make_room, weakref.ref(agent), self._tuple.record)
        self._tuple.record["learner"] = agent._struct_address()

    def publish(self, seen: SeenStates | None, n_states: int) -> None:
        """Tell compiled code where a growing table's states are now."""
        self._learner["n_states"] = n_states
        if seen is None:
            return
        index = self._tuple.record[0]
        index["make_room"], index["room"] = id(self._make_room), seen.room
        if seen.keys is None:
            self._count[0] = seen.count
            index["width"], index["size"] = NO_WIDTH, self._count.ctypes.data
        else:
            self._table = table = seen.keys.table  # This keeps its arrays alive.
            index["keys"], index["slots"], index["size"] = (part.ctypes.data for part in table)
            index["width"], index["n_slots"] = seen.keys.form.width, len(table.slots)

    def struct_address(self) -> int:
        """That of a `fastrl_learner` for C."""
        learner, calls = self._learner[0], indexed_entrances(self.layout)
        learner["n_actions"], learner["n_envs"] = self._tuple.n_actions, self._tuple.n_envs
        learner["act"], learner["observe"], learner["read"] = (call.address for call in calls)
        learner["core"], learner["messages"] = self.core, ctypes.addressof(MESSAGES)
        return self._learner.ctypes.data


def _make_room(agent: Any, index: Any, *_: int) -> None:
    agent()._serve(int(index["wanted_width"][0]), int(index["wanted_room"][0]))
