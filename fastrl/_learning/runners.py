"""Run a learner in an environment, a short slice at a time."""

import copy
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .. import _checks as check
from .._mdp import MDP, start_distribution
from .._planning.operators import q_from_v
from .._simulation import start_slots
from .._terminal import Progress, deferred_interrupt, insistent_interrupt
from ..kernels import loop
from ..kernels.jit import Array
from ..kernels.learner import Learner
from ..kernels.simulator import Aliased
from .history import EpisodeLog
from .policies import Asker

if TYPE_CHECKING:
    from .._spaces import Numbering

_REPORT_SECONDS = 0.1


class Runner(ABC):
    """An environment with its episode under way."""

    time_limit: int | None  # the environment's own
    endless = False  # whether it is known that no episode ever ends
    cuts: int  # episodes that `max_length` ended
    can_ask = False  # whether it can ask a policy function before each action
    asker: Asker | None = None
    _starts: Array | None = None  # for exploring starts
    _states: "Numbering | None" = None  # None where observations are the table's rows

    def __init__(self, allowed: Array, terminal: Array, valid: Any) -> None:
        """`allowed` is the environment's own mask, and `valid` the user's."""
        self.shape: tuple[int, int] = allowed.shape
        if valid is not None:
            allowed = allowed & check.mask("valid", valid, self.shape, default=True)
        self.valid = None if allowed.all() else allowed
        self.terminal = terminal

    @property
    @abstractmethod
    def length(self) -> int:
        """The steps of the episode under way."""

    @abstractmethod
    def begin(self, seed: int, max_length: int = check.UNLIMITED) -> None:
        """Seed the environment. The next step is an episode's first."""

    @abstractmethod
    def compile(self, learner: Learner) -> None:
        """Compile what `run` needs, which may take seconds."""

    @abstractmethod
    def run(self, learner: Learner, steps: int, episodes: int, log: EpisodeLog) -> int:
        """Take up to `steps` steps and `episodes` episodes, but return soon. Return the steps."""

    def fork(self) -> Self:
        """A runner of the same task, from its own starts. Call `begin` next."""
        other = copy.copy(self)
        other.asker = other._starts = None
        return other

    def sparing(self, other: "Runner") -> AbstractContextManager[None]:
        """A block in which `other` can run without disturbing this one's episode."""
        return nullcontext()

    def indices(self, name: str, states: Any) -> Array:
        """The table rows of states as the environment gives them."""
        if self._states is None:
            return check.indices(name, states, self.shape[0])
        return self._states.indices(name, states)

    def ask(self, function: Callable[[Any], Any], state: int) -> Any:
        """What a policy function says of a table row: an action's number, or probabilities."""
        return function(state if self._states is None else self._states.element(state))

    def table(self, name: str, policy: Any) -> Array:
        """A policy as checked actions or probabilities."""
        given = partial(self.ask, policy) if callable(policy) else policy
        return check.policy(given, self.shape, self.valid, self.terminal, name)

    def action_values(self, v: Array, gamma: float) -> Array:
        raise TypeError("state values give no policy without a model; learn them in an MDP")


def runner_for(env: Any, valid: Any = None, any_start: bool = False) -> Runner:
    """With `any_start`, a model's episodes begin evenly in all its states."""
    if isinstance(env, MDP):
        return Compiled(env, valid, any_start)
    from .. import _gym_table
    from .._spaces import Numbering
    from ..envs._twins import twin
    from .stepped import Stepped

    made = _gym_table.make(env)
    # Only Gymnasium's own tasks are known to do exactly what their tables say.
    if isinstance(env, str) and _gym_table.stock_class(made.unwrapped):
        if exact := twin(made):
            states = Numbering("observation", made.observation_space)
            return Compiled(exact[0], valid, any_start, (states, exact[1]))
        with suppress(_gym_table.NoExactTableError):
            return Compiled(MDP.from_gymnasium(made), valid, any_start)
    return Stepped(made, valid, any_start)


class Compiled(Runner):
    """A model, simulated inside the compiled loop."""

    def __init__(
        self,
        mdp: MDP,
        valid: Any,
        any_start: bool,
        seen_as: "tuple[Numbering, Array] | None" = None,
    ) -> None:
        """`seen_as` gives the observations of a stochastic model's states, if they are others."""
        self._mdp, self._rows = mdp, None
        allowed, terminal = mdp.valid, mdp.terminal
        if seen_as is not None:
            self._states, rows = seen_as
            self._rows = np.append(rows, np.uint32(self._states.size))
            terminal = np.bincount(rows[~terminal], minlength=self._states.size) == 0
            allowed = np.ones((self._states.size, mdp.n_actions), bool)
        super().__init__(allowed, terminal, valid)
        if valid is not None and self.valid is not None:
            check.some_action(self.valid, terminal)
        if any_start:
            self._starts = start_slots(start_distribution(None, mdp.terminal))
        self.time_limit = mdp.time_limit
        self.endless = mdp.time_limit is None and not mdp._dynamics.terminates
        # 3 ms in the cache, and 0.1 s if each step misses it or searches a very wide row.
        self._slice = max(1, 2**19 // (1 + mdp.n_actions // 64))

    @property
    def length(self) -> int:
        return max(0, int(self._episode["length"][0]))

    def begin(self, seed: int, max_length: int = check.UNLIMITED) -> None:
        self._episode = np.zeros(1, loop.EPISODE)
        self._episode["length"], self._episode["rng"] = -1, seed
        self._max_length = min(max_length, self.time_limit or check.UNLIMITED)
        self.cuts = 0

    def compile(self, learner: Learner) -> None:
        self.run(learner, 0, 1, EpisodeLog(1))

    def run(self, learner: Learner, steps: int, episodes: int, log: EpisodeLog) -> int:
        simulator: Any = self._mdp._simulator
        if self._starts is not None:
            simulator = simulator._replace(start=self._starts)
        if self._rows is not None:
            simulator = Aliased._make((*simulator, self._rows))
        task = simulator, self._episode, self._max_length
        taken, finished, cut = loop.run(
            learner, *task, min(steps, self._slice), *log.room(episodes)
        )
        log.count += finished
        self.cuts += cut if self._max_length != self.time_limit else 0
        return taken

    def action_values(self, v: Array, gamma: float) -> Array:
        if self._rows is not None:
            return super().action_values(v, gamma)
        q = q_from_v(self._mdp, v, gamma=gamma)
        return q if self.valid is None else np.where(self.valid, q, -np.inf)


def drive(
    runner: Runner,
    learner: Callable[[], Learner],
    steps: int,
    episodes: int,
    log: EpisodeLog,
    progress: bool | None,
    report: Callable[[], bool] = lambda: True,
) -> None:
    """Run to the first of two limits, or until `report`, called now and then, returns False.

    `learner` is asked for the state anew for each slice, since `report` may change it.
    """
    by_steps = steps != check.UNLIMITED
    bar = Progress(progress, steps if by_steps else episodes, "step" if by_steps else "episode")
    taken, due = 0, time.monotonic() + _REPORT_SECONDS
    with closing(bar):
        with insistent_interrupt():
            runner.compile(learner())
        done = not (steps and episodes)
        while not done:
            state = learner()
            with deferred_interrupt():
                taken += runner.run(state, steps - taken, episodes - log.count, log)
            if state.control["diverged"][0]:
                state.control["diverged"] = False
                raise FloatingPointError("the values diverge: an update overflowed float64")
            done = taken == steps or log.count == episodes
            if done or time.monotonic() >= due:
                bar.update(taken if by_steps else log.count, log.recent)
                done |= not report()
                due = time.monotonic() + _REPORT_SECONDS
