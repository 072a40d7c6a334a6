"""When `learn` calls its callback, and the recent figures that `metrics` reports."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._utils import checks as check
from .._utils.messages import brief
from .collector import Collector
from .history import EpisodeLog


class Recent:
    """The latest episodes, and the rewards since `restart`. Nothing is summed until it is read."""

    def __init__(self, log: EpisodeLog, collector: Collector | None = None) -> None:
        self.log, self._collector = log, collector or Collector()
        self.restart()

    def restart(self) -> None:
        self.log.mark()
        self._first_step, self._under_way = self.log.steps, self._collector.under_way

    def metrics(self) -> dict[str, float]:
        returns, lengths = self.log.latest()
        return {
            "return": mean(returns.sum(), len(returns)),
            "length": mean(lengths.sum(), len(lengths)),
            "reward_per_step": self._reward_per_step(),
        }

    def _reward_per_step(self) -> float:
        finished, (open_steps, open_reward) = self.log.since_mark(), self._collector.under_way
        steps, reward = finished[0] + open_steps, finished[1] + open_reward
        taken, (earlier_steps, earlier_reward) = self.log.steps - self._first_step, self._under_way
        if steps - earlier_steps == taken:
            return mean(reward - earlier_reward, taken)
        return mean(reward, steps)  # The episodes that were under way have been abandoned.


def mean(total: Any, count: Any) -> float:
    return float(total) / float(count) if count else math.nan


class Watcher:
    """Calls the user's callback during one call to `learn`: by the clock, or at exact steps."""

    def __init__(self, agent: Any, callback: Callable[[Any], object] | None, every: Any) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback is {brief(callback)}; expected a function of the agent")
        every = None if every is None else check.count("every", every, least=1)
        self._agent, self._callback = agent, callback
        self._every = None if callback is None else every
        # Multiples of the agent's own count fall on the same steps however a run is cut into calls.
        self._due = self._every - agent.steps % self._every if self._every else check.UNLIMITED
        self._called = False

    def next_stop(self) -> int:
        """The run goes on. Return the step of this call at which `report` is next due."""
        if self._called:  # This waits until now, so that a run ends with its last metrics.
            self._agent._restart_metrics()
            self._called = False
        return self._due

    def report(self) -> bool:
        """Call back if that is due, and return whether the run is to go on."""
        agent = self._agent
        if self._callback is None or (self._every and agent._log.steps < self._due):
            return True
        self._due, self._called = self._due + (self._every or 0), True
        agent._collector.pause()
        verdict = self._callback(agent)
        return not isinstance(verdict, bool | np.bool_) or bool(verdict)
