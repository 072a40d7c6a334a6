"""When DQN trains, and when it moves its target network."""

from typing import Any

import numpy as np

from .._io.fields import Fields
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.deep.dqn import TIMETABLE, updates_due
from .records import new_record

_LONGEST_ROUND = 2**20


class Timetable:
    """`settings` has DQN's arguments, checked. A compiled rule counts in the same `record`."""

    def __init__(
        self, train_freq: Any, gradient_steps: Any, learning_starts: Any, interval: Any
    ) -> None:
        pair = isinstance(train_freq, tuple | list) and len(train_freq) == 2
        count, unit = train_freq if pair else (train_freq, "step")
        by_episodes = check.choice("train_freq[1]", unit, ("step", "episode")) == "episode"
        self._count = check.count("train_freq", count, least=1)
        self._interval = check.count("target_update_interval", interval, least=1)
        counts = {
            "learning_starts": check.count("learning_starts", learning_starts),
            "gradient_steps": check.count("gradient_steps", gradient_steps, -1, _LONGEST_ROUND),
        }
        self.record = new_record(TIMETABLE, by_episodes=by_episodes, **counts)
        self.settings = counts | {
            "train_freq": (self._count, "episode") if by_episodes else self._count,
            "target_update_interval": self._interval,
        }

    def set_n_envs(self, n_envs: int) -> None:
        """Periods count transitions. The target's is rounded down to whole steps of all envs."""
        record = self.record
        record.target_period = max(self._interval // n_envs, 1) * n_envs
        if record.by_episodes:
            record.period = self._count
        else:  # A round that is now overdue comes after the next step.
            record.period = min(self._count * n_envs, check.UNLIMITED)
            record.steps_since_training = min(record.steps_since_training, record.period - 1)

    def steps_until_due(self, steps: int, ended: Array) -> int:
        """How many of the coming transitions, which `ended` episodes or not, bring any update."""
        record = self.record
        if record.by_episodes:
            ends = np.flatnonzero(ended)[record.period - record.episodes_since_training - 1 :]
            until_training = int(ends[0]) + 1 if len(ends) else len(ended)
        else:
            until_training = record.period - record.steps_since_training
        return min(until_training, record.target_period - steps % record.target_period)

    def target_is_due(self, steps: int) -> bool:
        return steps % self.record.target_period == 0

    def updates_due(self, steps: int, n_steps: int, n_episodes: int) -> int:
        """Count new transitions and ends of episodes, and return the updates to make now."""
        return updates_due(self.record, steps, n_steps, int(n_episodes))

    def state_dict(self) -> dict[str, Any]:
        names = "steps_since_training", "episodes_since_training"
        return {name: getattr(self.record, name) for name in names}

    def load_state_dict(self, state: Fields, steps: int) -> None:
        record = self.record
        for unit in ("steps", "episodes"):
            name, counts_all = f"{unit}_since_training", unit == "steps" and record.by_episodes
            most = steps if counts_all else record.period - 1
            setattr(record, name, check.count(name, state[name], 0, most))
