"""Many agents for one compiled loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np

from .._utils.messages import brief
from ..kernels.compiler import typeof
from ..kernels.compiler.arguments import NumbaArgument
from ..kernels.compiler.jit import Array
from ..kernels.compiler.packing import packed
from .agent import TDAgent
from .stacking import locate, stack

_CROWD = 32  # So many agents may not fit in the cache.


class Population(Sequence[Any], NumbaArgument):
    """Agents that one ``@njit`` function or C loop drives together.

    Each member stays an ordinary agent, with its own values, settings, schedules and random
    numbers. Compiled code takes ``len(population)``, ``population[i]`` and ``for agent in
    population``.

    Parameters
    ----------
    agents : iterable of learners
        Tabular learners of any methods and sizes. Learners with continuous features can share a
        population only with others of the same method and options.

    Raises
    ------
    TypeError
        If a member is no such learner, or two cannot share a population.
    ValueError
        If there is no agent, or one occurs twice.

    Examples
    --------
    >>> import numba
    >>> @numba.njit
    ... def play(players, rounds):
    ...     for _ in range(rounds):
    ...         for i in range(len(players)):
    ...             arm = players[i].act(0)
    ...             players[i].observe(0, arm, 1.0 * (arm == i), 0, True)
    >>> players = fastrl.Population(
    ...     [fastrl.QLearning(n_states=1, n_actions=3, seed=i) for i in range(3)]
    ... )
    >>> play(players, 1000)
    >>> [player.act(0, greedy=True) for player in players]
    [0, 1, 2]
    """

    def __init__(self, agents: Iterable[Any]) -> None:
        if not isinstance(agents, Iterable) or isinstance(agents, str):
            raise TypeError(f"agents is {brief(agents)}; expected a list of learners")
        places: dict[int, int] = {}
        members = []
        for k, agent in enumerate(agents):
            if not isinstance(agent, TDAgent):
                expected = "a learner with a table or features"
                raise TypeError(f"agents[{k}] is {brief(agent)}; expected {expected}")
            if (first := places.setdefault(id(agent), k)) != k:
                raise ValueError(
                    f"agents[{first}] and agents[{k}] are the same agent; make a new one for each "
                    "member, or let one agent serve several with n_envs= and env_index="
                )
            members.append(agent)
        if not members:
            raise ValueError("agents is empty; expected at least one learner")
        self._agents = tuple(members)
        # These are the members' caches when compiled code last had them.
        self._caches: list[dict[str, Any]] = [{}] * len(members)
        self._struct: tuple[Array, Array] | None = None
        if any(agent.n_states is None for agent in members):
            self._require_alike([agent._agent_type() for agent in members])
        if len(members) >= _CROWD:
            stack(members)

    def __len__(self) -> int:
        return len(self._agents)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._agents)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> Population: ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Population(self._agents[index])
        try:
            return self._agents[index]
        except IndexError:
            last = len(self._agents) - 1
            raise IndexError(f"index is {index}; expected that of an agent, 0 to {last}") from None
        except TypeError:
            raise TypeError(f"index is {brief(index)}; expected an integer") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return Population, (self._agents,)

    def __repr__(self) -> str:
        kinds = dict.fromkeys(type(agent).__name__ for agent in self._agents)
        return f"Population({len(self):,} agents: {', '.join(kinds)})"

    @property
    def address(self) -> int:
        """The ``const fastrl_population *`` of fastrl.h, good for as long as this object lives."""
        members = self._of_each(lambda agent: agent.address)
        if self._struct is None:
            array = np.array(members, np.uint64)
            self._struct = np.array([len(array), array.ctypes.data], np.uint64), array
        return self._struct[0].ctypes.data

    def _of_each(self, read: Callable[[Any], Any]) -> list[Any]:
        found = []
        for k, agent in enumerate(self._agents):
            try:
                found.append(read(agent))
            except TypeError as error:
                raise TypeError(f"agents[{k}] cannot run in compiled code: {error}") from None
        return found

    def _require_alike(self, types: list[Any]) -> None:
        """Only states that are integers can go to a member through its address."""
        for k, kind in enumerate(types):
            if kind != types[0]:
                raise TypeError(
                    f"agents[0], {self._agents[0]!r}, and agents[{k}], {self._agents[k]!r}, cannot "
                    "share a population: with continuous features, all need the same method and "
                    "options. Make a population of each kind"
                )

    def _numba_type(self) -> Any:
        """An agent gets a new cache when its arrays change."""
        known = zip(self._agents, self._caches, strict=True)
        if not all(agent._cache is cache and "type" in cache for agent, cache in known):
            self._prepare(self._of_each(lambda agent: agent._numba_type()))
        for agent in self._one_of_each_class:
            agent._require_own_calls()
        for agent in self._growing:
            agent._publish()
        return self._type

    def _prepare(self, types: list[Any]) -> None:
        """Members of one type are inlined in the user's loop, and others are called by address."""
        from ..kernels.embedding.numba_api import AgentType
        from ..kernels.embedding.population import Members, PopulationType

        member, agents, alike = types[0], self._agents, len(set(types)) == 1
        pairs = np.zeros((0, 2), np.int64)
        if alike and len(agents) >= _CROWD and not (member.vectors or member.indexed):
            pairs, traits = self._pairs(), (member.shape, member.state_values)
            cores = [pair.ctypes.data for pair in pairs[: len(agents)]]
            member = AgentType(typeof(agents[0]._embedded), False, *traits, crowded=True)
        elif alike:
            cores = [agent._numba_core for agent in agents]
        else:
            if any(kind.vectors for kind in types):
                self._require_alike(types)
            indexes, kinds = [agent._indexed for agent in agents], {x.state_values for x in types}
            cores, state_values = (
                [x.core for x in indexes],
                kinds.pop() if len(kinds) == 1 else None,
            )
            member = AgentType(indexes[0].layout, False, (), state_values)
        self._members = Members(np.array(cores, np.uint64), pairs)
        self._block = packed(self._members)
        self._core = self._block.ctypes.data
        self._one_of_each_class = list({type(agent): agent for agent in agents}.values())
        self._growing = [agent for agent in agents if agent._seen is not None]
        self._type = PopulationType(typeof(self._members), member)
        self._caches = [agent._cache for agent in agents]

    def _pairs(self) -> Array:
        """Each member as a row of the stacks that the first of its kind describes."""
        from ..kernels.embedding.numba_api import AHEAD

        firsts: dict[Any, tuple[int, int]] = {}
        pairs = []
        for agent in self._agents:
            key, row = locate(agent)
            core, first_row = firsts.setdefault(key, (agent._core, row))
            pairs.append((core, row - first_row))
        return np.array(pairs + pairs[:AHEAD], np.int64)

    def _lend(self) -> object:
        loans = [agent._lend() for agent in self._agents]
        return self._members, self._block, loans
