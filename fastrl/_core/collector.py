"""The contract of whatever steps an environment, and the loop that drives it."""

import copy
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, NoReturn, Self

import numpy as np

from .._io.fields import Fields
from .._utils import checks as check
from .._utils.terminal import Progress, deferrable_interrupt, insistent_interrupt
from .env_spec import EnvSpec
from .history import EpisodeLog
from .reward_curve import RewardCurve
from .step_input import read_mask

_REPORT_SECONDS = 0.1
MOST_STEPS = 2**62  # No count that starts below this can overflow.


class Collector:
    """Steps an environment, resets it, and hands an actor its true transitions.

    An actor is anything with an agent's `act`, `observe` and `end_episode`. A compiled collector
    calls these from Python only if the actor's `_runs_python` is true.
    """

    compiled = False  # Whether the env and the actor run together in compiled code.
    resets_singly = True  # Whether it can cut one episode short and begin the next at once.
    endless = False  # Whether it is known that no episode ever ends.
    mask_key: str | None = None  # The user's key for the masks in a Gymnasium env's info.
    time_limit: int | None  # The environment's own limit.
    cuts: int  # The number of episodes that `max_length` ended.

    @property
    def length(self) -> int:
        """The steps of the longest episode under way."""
        return 0

    @property
    def under_way(self) -> tuple[int, float]:
        """The steps and the rewards of all the episodes under way."""
        return 0, 0.0

    @property
    def holds_object(self) -> bool:
        """Whether its env is an object that only a pickle or a copy can carry."""
        return False

    def begin(self, seed: int, max_length: int = check.UNLIMITED) -> None:
        """Seed the environment. The next step is an episode's first."""

    def run(self, actor: Any, steps: int, episodes: int, log: EpisodeLog) -> int:
        """Take up to `steps` steps and `episodes` episodes, but return soon. Return the steps."""
        raise NotImplementedError

    def compile(self, actor: Any) -> None:
        """Compile what `run` needs, which may take seconds."""
        actor._compile()

    def pause(self) -> None:
        """Take note that the user's code runs next, and may use the env."""

    def drop_waiting(self, actor: Any) -> None:
        """Forget the steps that the actor chose in the last run, and has not yet observed."""

    def require_env(self) -> None:
        """Raise if this only stands in for an env that was not loaded."""

    @contextmanager
    def evaluating(self, other: "Collector | None") -> Iterator["Collector"]:
        """Lend `other`, or else a collector of the same task, without disturbing this one."""
        yield other or self._fork()

    def _fork(self) -> Self:
        """A collector of the same task, with the env's own start states. Call `begin` next."""
        return copy.copy(self)

    def state_dict(self) -> dict[str, Any]:
        """What the env is, as far as a file can say, and where its episode stands."""
        return {"time_limit": self.time_limit, "mask_key": self.mask_key}

    def load_state_dict(self, state: Fields, saved_env: Any) -> bool:
        """Resume the saved episode if this env is `saved_env`, or equals it. Return whether so."""
        return False

    def _saved_length(self, episode: Fields, least: int = 0) -> int:
        return check.count("length", episode["length"], least, (self.time_limit or MOST_STEPS) - 1)


class AbsentEnv(Collector):
    """Stands in for an env that was not passed to `load`, and keeps its state for the next save."""

    def __init__(self, state: Fields) -> None:
        limit, self.mask_key = state["time_limit"], state["mask_key"]
        self.time_limit = None if limit is None else check.count("time_limit", limit, least=1)
        self.state: dict[str, Any] = {"name": state["name"]}

    def require_env(self) -> NoReturn:
        name = self.state["name"]
        raise TypeError(f"this agent was loaded without its env, {name}; pass env= to fastrl.load")

    def state_dict(self) -> dict[str, Any]:
        return self.state


def drive(
    collector: Collector,
    actor: Any,
    steps: int,
    episodes: int,
    log: EpisodeLog,
    progress: bool | None,
    report: Callable[[], bool] = lambda: True,
    next_stop: Callable[[], int] = lambda: check.UNLIMITED,
    catch_up: Callable[[], int] = lambda: check.UNLIMITED,
) -> None:
    """Run to the first of two limits, or until `report` returns False.

    `report` is called now and then, at the end, and when `log.steps` reaches `next_stop()`.
    `catch_up` is as `Agent._catch_up`.
    """

    def caught_up() -> int:
        room = 0
        while not room:
            with deferred:
                room = catch_up()
        return room

    by_steps = steps != check.UNLIMITED
    bar = Progress(progress, steps if by_steps else episodes, "step" if by_steps else "episode")
    due = time.monotonic() + _REPORT_SECONDS
    with closing(bar):
        if "loop" not in actor._cache:
            with insistent_interrupt():
                collector.compile(actor)
            actor._cache["loop"] = True
        done = not (steps and episodes)
        log.curve = curve = RewardCurve(steps, collector.compiled, collector.under_way)
        with deferrable_interrupt() as deferred:
            while not done:
                room = caught_up()
                with deferred:
                    stop = min(steps, next_stop())
                    most = min(stop, stop if log.count else curve.due) - log.steps
                    taken = collector.run(actor, min(most, room), episodes - log.count, log)
                    log.steps += taken
                    if by_steps and not log.count:
                        curve.note(log.steps, collector.under_way)
                    log.settle()
                if taken == room:
                    caught_up()
                done = log.steps == steps or log.count == episodes
                if timed := done or time.monotonic() >= due:
                    bar.update(log.steps if by_steps else log.count, log.recent)
                if timed or log.steps == stop:
                    done |= not report()
                if timed:
                    due = time.monotonic() + _REPORT_SECONDS


class Follower:
    """An actor for `evaluate`, which learns nothing.

    `choose` gets encoded states, their mask, and the states as the env gave them.
    """

    _runs_python = False

    def __init__(self, spec: EnvSpec, choose: Callable[[Any, Any, Any], Any]) -> None:
        self._spec, self._choose = spec, choose
        self._cache: dict[str, Any] = {}

    def act(self, state: Any, valid: Any = None, env_index: Any = None) -> Any:
        spec = self._spec
        states = spec.states.read("state", state)
        mask = read_mask(spec, "valid", valid, spec.states.count(states))
        return spec.actions.decode(self._choose(states, mask, state))

    def observe(self, *transition: Any, **options: Any) -> None:
        pass

    def end_episode(self) -> None:
        pass

    def _compile(self) -> None:
        pass


class Proxy(Follower):
    """An actor for `evaluate` that takes the actions of a user's own `act`."""

    _runs_python = True

    def __init__(self, spec: EnvSpec, act: Callable[..., Any], own: EnvSpec) -> None:
        """`own` is the agent's spec, which need not know the table of masks that `spec` has."""
        self._spec, self._act, self._cache = spec, act, {}
        self._adds_masks = not np.array_equal(spec.valid, own.valid)  # type: ignore[arg-type]

    def act(self, state: Any, valid: Any = None, env_index: Any = None) -> Any:
        if self._adds_masks:
            states = self._spec.states.read("state", state)
            mask = read_mask(self._spec, "valid", valid, self._spec.states.count(states))
            valid = self._spec.valid_actions("state", mask, states)
        return self._act(state) if valid is None else self._act(state, valid=valid)
