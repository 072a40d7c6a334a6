"""Which rows of a vector env's step are transitions, by Gymnasium's autoreset modes.

The mode is read from the env or declared by the user, and is never inferred. With it, the flags
alone tell which rows only reset an env. Observations are compared only to raise an error.
"""

import copy
from enum import Enum
from typing import Any, Self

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
_RESET_STEP = "autoreset_mode is 'NextStep', so this row should only reset env {}, but it "
_OWN_RESET = "call end_episode() after resetting the envs yourself"
NO_RESET_STEP = f"{_RESET_STEP}ends an episode; {_OWN_RESET}"
WRONG_RESET_STEP = (
    f"{_RESET_STEP}does not start from the final observation. Pass every step of the vector env, "
    f"or 'Disabled' if you leave out the reset steps, and {_OWN_RESET}"
)


def checked_mode(autoreset_mode: Any) -> str | None:
    """The name of one of Gymnasium's `AutoresetMode`s, or None."""
    mode = autoreset_mode.value if isinstance(autoreset_mode, Enum) else autoreset_mode
    if not (isinstance(mode, str | None) and mode in MODES):
        raise ValueError(f"autoreset_mode is {mode!r}; expected one of {[*MODES]}")
    return mode


class Autoreset:
    """Follows the steps of a whole vector env: batches with one row for each env, in order.

    Call `true_rows` before a step is learnt from, and `record` once that has succeeded. With
    `exact_finals`, next states are as the env gave them even at termination, so that NextStep mode
    can check the first reset step against them.
    """

    def __init__(self, mode: Any, n_envs: int, exact_finals: bool = False) -> None:
        self.mode = checked_mode(mode)
        self.resetting = np.zeros(n_envs, bool)  # The envs whose next row only resets them.
        # Two checks, each of which ends for good once the steps have passed it.
        self.checks_resets = self.mode is None or (self.mode == NEXT_STEP and exact_finals)
        self.checks_finals = self.mode in (None, SAME_STEP)
        self._n_lost = 0
        self.finals: dict[int, tuple[Array, bool]] = {}  # The last next_state, and `terminated`.

    @property
    def pending(self) -> bool:
        """Whether the last step ended an episode that bears on the next step."""
        return bool(self.finals) or (self.mode == NEXT_STEP and bool(self.resetting.any()))

    @property
    def watches(self) -> tuple[bool, bool]:
        """Whether `record` needs to see a step with a termination, and one with a truncation."""
        drops = self.mode == NEXT_STEP
        return drops or self.checks_resets, drops or self.checks_finals

    def true_rows(self, step: Transitions) -> Transitions:
        """The step without the rows that only reset an env. It raises if the mode cannot be so."""
        if not self.pending:
            return step
        self._check_starts(step, range(len(self.resetting)))
        if self.mode != NEXT_STEP:
            return step
        for env in np.flatnonzero(self.resetting & (step.terminated | step.truncated)).tolist():
            raise self.no_reset_step(env)
        return step.take(~self.resetting)

    def record(self, step: Transitions) -> None:
        if self.mode == NEXT_STEP:
            self.resetting = step.terminated | step.truncated
        self._record_finals(step, range(len(self.resetting)))

    def follow_row(self, env: int, obs: bytes, reward: float, next_obs: bytes, *ends: bool) -> None:
        """Check and record one row for the replay ring, which keeps `resetting` itself."""
        state, next_state = (np.frombuffer(x, np.uint8)[None] for x in (obs, next_obs))
        step = Transitions(state, None, [reward], next_state, *np.array(ends)[:, None])
        self._check_starts(step, range(env, env + 1))
        self._record_finals(step, range(env, env + 1))

    def no_reset_step(self, env: int) -> ValueError:
        return ValueError(NO_RESET_STEP.format(env))

    def forget(self, envs: Any) -> None:
        """These envs were reset or stepped some other way, so no reset step is due for them."""
        if self.pending:
            self.resetting[envs] = False
            for env in np.ravel(envs).tolist():
                self.finals.pop(env, None)

    def copy(self) -> Self:
        """A copy to try `follow_row` on. It shares `resetting`."""
        trial = copy.copy(self)
        trial.finals = dict(self.finals)
        return trial

    def _starts(self, envs: range) -> list[tuple[int, Array, bool]]:
        """Each row that follows a watched end, with its entry of `finals`."""
        return [(row, *self.finals[env]) for row, env in enumerate(envs) if env in self.finals]

    def _check_starts(self, step: Transitions, envs: range) -> None:
        if not self.finals:
            return
        for row, final, terminated in self._starts(envs) if self.checks_resets else ():
            follows = np.array_equal(final, step.state[row])
            if self.mode == NEXT_STEP and not follows:
                raise ValueError(WRONG_RESET_STEP.format(envs[row]))
            # Integers can be equal by chance, so they also need a reset step's reward of 0. After
            # termination a state's number is often a placeholder, and shows nothing.
            placeholder = terminated and final.dtype == np.int64
            telling = final.dtype.kind == "f" or (step.reward[row] == 0 and not placeholder)
            ended = step.terminated[row] or step.truncated[row]
            if self.mode is None and follows and telling and not ended:
                raise ValueError(UNDECLARED.format(envs[row]))
        if self.checks_finals and self._n_lost + (self._count_lost(step, envs) or 0) >= _MOST_LOST:
            raise ValueError(LOST_FINAL_OBS)

    def _record_finals(self, step: Transitions, envs: range) -> None:
        if self.finals and self._starts(envs):
            lost = self._count_lost(step, envs) if self.checks_finals else None
            self.checks_resets, self._n_lost = False, self._n_lost + (lost or 0)
            self.checks_finals = lost is not None
            for env in envs if self.checks_finals else list(self.finals):
                self.finals.pop(env, None)
        if self.checks_finals or self.checks_resets:
            watched = step.truncated & ~step.terminated | step.terminated & self.checks_resets
            for row in watched.nonzero()[0].tolist():
                final, terminated = np.array(step.next_state[row]), bool(step.terminated[row])
                if self.mode == NEXT_STEP and terminated and np.array_equal(final, step.state[row]):
                    self.checks_resets = False  # The caller may have left the final one out.
                else:
                    self.finals[envs[row]] = final, terminated

    def _count_lost(self, step: Transitions, envs: range) -> int | None:
        """The truncations that seem to lack their final observation, or None if any has its own."""
        lost = 0
        for row, final, terminated in self._starts(envs):
            if not terminated:
                if not np.array_equal(final, step.state[row]):
                    return None
                lost += not np.array_equal(final, step.next_state[row])
        return lost

    def state_dict(self) -> dict[str, Any]:
        return {
            "resetting": self.resetting,
            "checks_resets": self.checks_resets,
            "checks_finals": self.checks_finals,
            "n_lost": self._n_lost,
            "finals": [[env, *entry] for env, entry in self.finals.items()],
        }

    def load_state_dict(self, state: Fields) -> None:
        state.fill("resetting", self.resetting)
        self.checks_resets = check.switch("checks_resets", state["checks_resets"])
        self.checks_finals = check.switch("checks_finals", state["checks_finals"])
        self._n_lost = check.count("n_lost", state["n_lost"], most=_MOST_LOST - 1)
        for env, final, terminated in state["finals"]:
            env = check.count("finals", env, most=len(self.resetting) - 1)
            self.finals[env] = check.numeric("finals", final), check.switch("finals", terminated)
