"""Which rows of a vector env's step are transitions, by Gymnasium's autoreset modes.

The mode is read from the env or declared by the user, and is never inferred. With it, the flags
alone tell which rows only reset an env. Observations are compared only to raise an error.
"""

from enum import Enum
from typing import Any

import numpy as np

from .._io.fields import Fields
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from .transitions import Transitions

NEXT_STEP, SAME_STEP, DISABLED = "NextStep", "SameStep", "Disabled"
MODES = None, NEXT_STEP, SAME_STEP, DISABLED

_MOST_LOST = 32  # A few episodes may begin, by chance, in the state where the last was truncated.
UNDECLARED = (
    "autoreset_mode is None, but the row after env {}'s first episode looks like a step that only "
    "resets it. Pass autoreset_mode='NextStep' for Gymnasium's default vector envs, 'SameStep' for "
    "those that reset within a step, as Stable-Baselines3's do, or 'Disabled' if every row is a "
    "true transition"
)
LOST_FINAL_OBS = (
    "at every truncation so far, the next observation was the following episode's first. In "
    "SameStep mode it must be info['final_obs']; if it is, pass autoreset_mode='Disabled'"
)
NO_RESET_STEP = (
    "autoreset_mode is 'NextStep', so this row should only reset env {}, but it ends an episode; "
    "call end_episode() after resetting the envs yourself"
)


def checked_mode(autoreset_mode: Any) -> str | None:
    """The name of one of Gymnasium's `AutoresetMode`s, or None."""
    mode = autoreset_mode.value if isinstance(autoreset_mode, Enum) else autoreset_mode
    if not (isinstance(mode, str | None) and mode in MODES):
        raise ValueError(f"autoreset_mode is {mode!r}; expected one of {[*MODES]}")
    return mode


class Autoreset:
    """Follows the steps of a whole vector env: batches with one row for each env, in order.

    Call `true_rows` before a step is learnt from, and `record` once that has succeeded.
    """

    def __init__(self, mode: Any, n_envs: int) -> None:
        self.mode = checked_mode(mode)
        self.resetting = np.zeros(n_envs, bool)  # The envs whose next row only resets them.
        # Two checks, each of which ends for good once the steps have passed it.
        self.checks_resets = self.mode is None
        self.checks_finals = self.mode in (None, SAME_STEP)
        self._n_lost = 0
        self._finals: dict[int, tuple[Array, bool]] = {}  # The last next_state, and `terminated`.

    @property
    def pending(self) -> bool:
        """Whether the last step ended an episode that bears on the next step."""
        return bool(self._finals) or (self.mode == NEXT_STEP and bool(self.resetting.any()))

    def true_rows(self, step: Transitions) -> Transitions:
        """The step without the rows that only reset an env. It raises if the mode cannot be so."""
        if not self.pending:
            return step
        ended = step.terminated | step.truncated
        if self.mode == NEXT_STEP:
            for env in np.flatnonzero(self.resetting & ended).tolist():
                raise ValueError(NO_RESET_STEP.format(env))
            return step.take(~self.resetting)
        for env, (final, terminated) in self._finals.items() if self.checks_resets else ():
            # After termination a state's number is often a placeholder, so it shows nothing.
            telling = not (terminated and final.dtype == np.int64)
            idle = step.reward[env] == 0 and not ended[env]
            if telling and idle and np.array_equal(final, step.state[env]):
                raise ValueError(UNDECLARED.format(env))
        if self._n_lost + (self._count_lost(step) or 0) >= _MOST_LOST:
            raise ValueError(LOST_FINAL_OBS)
        return step

    def record(self, step: Transitions) -> None:
        if self.mode == NEXT_STEP:
            self.resetting = step.terminated | step.truncated
        if self._finals:
            lost = self._count_lost(step)
            self.checks_resets, self._n_lost = False, self._n_lost + (lost or 0)
            self.checks_finals, self._finals = lost is not None, {}
        if self.checks_finals:
            watched = step.truncated & ~step.terminated | step.terminated & self.checks_resets
            for env in watched.nonzero()[0].tolist():
                self._finals[env] = np.array(step.next_state[env]), bool(step.terminated[env])

    def forget(self, envs: Any) -> None:
        """These envs were reset or stepped some other way, so no reset step is due for them."""
        if self.pending:
            self.resetting[envs] = False
            for env in np.ravel(envs).tolist():
                self._finals.pop(env, None)

    def _count_lost(self, step: Transitions) -> int | None:
        """The truncations that seem to lack their final observation, or None if any has its own."""
        lost = 0
        for env, (final, terminated) in self._finals.items():
            if not terminated:
                if not np.array_equal(final, step.state[env]):
                    return None
                lost += not np.array_equal(final, step.next_state[env])
        return lost

    def state_dict(self) -> dict[str, Any]:
        return {
            "resetting": self.resetting,
            "checks_resets": self.checks_resets,
            "checks_finals": self.checks_finals,
            "n_lost": self._n_lost,
            "finals": [[env, *entry] for env, entry in self._finals.items()],
        }

    def load_state_dict(self, state: Fields) -> None:
        state.fill("resetting", self.resetting)
        self.checks_resets = check.switch("checks_resets", state["checks_resets"])
        self.checks_finals = check.switch("checks_finals", state["checks_finals"])
        self._n_lost = check.count("n_lost", state["n_lost"], most=_MOST_LOST - 1)
        for env, final, terminated in state["finals"]:
            env = check.count("finals", env, most=len(self.resetting) - 1)
            self._finals[env] = check.numeric("finals", final), check.switch("finals", terminated)
