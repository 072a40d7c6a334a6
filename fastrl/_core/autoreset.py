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
from .._utils.messages import brief
from ..kernels.compiler.jit import Array
from .transitions import Transitions

NEXT_STEP, SAME_STEP, DISABLED = "NextStep", "SameStep", "Disabled"
MODES = None, NEXT_STEP, SAME_STEP, DISABLED

_MOST_LOST = 32  # A few episodes may begin, by chance, in the state where the last was truncated.
_RESET_STEP = "autoreset_mode is 'NextStep', so this row should only reset env {}, but it"
_OWN_RESET = "call end_episode() after resetting the envs yourself"


def checked_mode(autoreset_mode: Any) -> str | None:
    """The name of one of Gymnasium's `AutoresetMode`s, or None."""
    mode = autoreset_mode.value if isinstance(autoreset_mode, Enum) else autoreset_mode
    if not (isinstance(mode, str | None) and mode in MODES):
        raise ValueError(f"autoreset_mode is {brief(mode)}; expected one of {[*MODES]}")
    return mode


class Autoreset:
    """Follows the steps of a whole vector env: batches with one row for each env, in order.

    Call `true_rows` before a step is learnt from, and `record` once that has succeeded.

    Two checks compare an episode's final observation with its env's next row. `checks_resets` asks
    whether that row is a reset step, as it must be in NextStep mode and must not be if no mode was
    declared. `checks_finals` asks whether a truncation's final observation was replaced by the next
    episode's first. Each is turned off for good once the steps have passed it. NextStep mode is
    checked after a termination only with `exact_finals`, which says that next states are as the env
    gave them even there.
    """

    def __init__(self, mode: Any, n_envs: int, exact_finals: bool = False) -> None:
        self.mode = checked_mode(mode)
        self.resets_itself = self.mode in (NEXT_STEP, SAME_STEP)
        self.resetting = np.zeros(n_envs, bool)  # The envs whose next row only resets them.
        self.checks_resets = self.mode in (None, NEXT_STEP)
        self.checks_finals = self.mode in (None, SAME_STEP)
        self._n_lost, self._exact_finals = 0, exact_finals
        self._starts: Array | None = None  # The first step's states, while `checks_resets` is on.
        self.finals: dict[int, tuple[Array, bool]] = {}  # By env, next_state and `terminated`.

    @property
    def pending(self) -> bool:
        """Whether the next step must pass through this class, whatever its flags."""
        if self._needs_starts:
            return True
        return bool(self.finals) or (self.mode == NEXT_STEP and bool(self.resetting.any()))

    @property
    def _needs_starts(self) -> bool:
        unknown = self.mode is None and not self._exact_finals
        return unknown and self.checks_resets and self._starts is None

    @property
    def watches(self) -> tuple[bool, bool]:
        """Whether `record` needs to see a step with a termination, and one with a truncation."""
        drops = self.mode == NEXT_STEP
        return drops or self.checks_resets, drops or self.checks_finals

    def true_rows(self, step: Transitions) -> Transitions:
        """The step without the rows that only reset an env. It raises if the mode cannot be so."""
        if not self.pending:
            return step
        self._check_next_rows({env: step.take(env) for env in self.finals})
        if self.mode != NEXT_STEP:
            return step
        for env in np.flatnonzero(self.resetting & (step.terminated | step.truncated)).tolist():
            raise self.no_reset_step(env)
        return step.take(~self.resetting)

    def record(self, step: Transitions) -> None:
        if self._needs_starts:
            self._starts = np.array(step.state)
        if self.mode == NEXT_STEP:
            self.resetting = step.terminated | step.truncated
        if self.finals:
            self._record_next_rows({env: step.take(env) for env in self.finals})
        if self.checks_resets or self.checks_finals:
            for env in self._ends_to_check(step).nonzero()[0].tolist():
                self._record_end(env, step.take(env))

    def follow_row(self, env: int, obs: bytes, reward: float, next_obs: bytes, *ends: bool) -> None:
        """Check and record one row for the replay ring, which keeps `resetting` itself."""
        state, next_state = np.frombuffer(obs, np.uint8), np.frombuffer(next_obs, np.uint8)
        row = Transitions(state, None, reward, next_state, *np.array(ends))
        if env in self.finals:
            self._check_next_rows({env: row})
            self._record_next_rows({env: row})
        if (self.checks_resets or self.checks_finals) and self._ends_to_check(row):
            self._record_end(env, row)

    def no_reset_step(self, env: int) -> ValueError:
        return ValueError(f"{_RESET_STEP.format(env)} ends an episode; {_OWN_RESET}")

    def forget(self, envs: Any) -> None:
        """These envs were reset or stepped some other way, so no reset step is due for them."""
        if self.pending:
            self._starts = np.empty(0) if self._needs_starts else self._starts
            self.resetting[envs] = False
            for env in np.ravel(envs).tolist():
                self.finals.pop(env, None)

    def copy(self) -> Self:
        """A copy to try `follow_row` on. It shares `resetting`."""
        trial = copy.copy(self)
        trial.finals = dict(self.finals)
        return trial

    def _ends_to_check(self, step: Transitions) -> Array:
        telling = self.checks_resets and (self.mode is None or self._exact_finals)
        return np.where(step.terminated, telling, step.truncated)

    def _record_end(self, env: int, row: Transitions) -> None:
        if self.mode == NEXT_STEP and row.terminated and np.array_equal(row.next_state, row.state):
            self.checks_resets = False  # The caller may have left the final observation out.
        else:
            self.finals[env] = np.array(row.next_state), bool(row.terminated)

    def _check_next_rows(self, rows: dict[int, Transitions]) -> None:
        """Raise if the next row of an env in `finals` fails either check."""
        if self.checks_resets:
            starts = set() if self._starts is None else {x.tobytes() for x in self._starts}
            for env in sorted(rows):
                self._check_reset(env, rows[env], starts)
        if (self._count_lost(rows) or 0) >= _MOST_LOST:
            raise ValueError(
                "at every truncation so far, the next observation was the following episode's "
                "first. In SameStep mode it must be info['final_obs']; if it is, pass "
                "autoreset_mode='Disabled'"
            )

    def _check_reset(self, env: int, row: Transitions, starts: set[bytes]) -> None:
        final, terminated = self.finals[env]
        follows = np.array_equal(final, row.state)
        if self.mode == NEXT_STEP and not follows:
            raise ValueError(
                f"{_RESET_STEP.format(env)} does not start from the final observation. Pass every "
                "step of the vector env, or its real mode if it has no reset steps, and "
                f"{_OWN_RESET}"
            )
        # Integers can be equal by chance, so they also need a reset step's reward of 0.
        telling = final.dtype.kind == "f" or row.reward == 0
        if terminated and final.tobytes() in starts:  # This state is only a placeholder.
            telling = False
        if self.mode is None and follows and telling and not (row.terminated or row.truncated):
            raise ValueError(
                f"autoreset_mode is None, but the row after env {env}'s first episode looks like a "
                "step that only resets it. Pass autoreset_mode='NextStep' for Gymnasium's default "
                "vector envs, 'SameStep' for those that reset within a step, as "
                "Stable-Baselines3's do, or 'Disabled' if every row is a true transition"
            )

    def _record_next_rows(self, rows: dict[int, Transitions]) -> None:
        """Turn off each check that these rows have passed, and forget the ends before them."""
        self.checks_resets, self._starts, n_lost = False, None, self._count_lost(rows)
        if n_lost is None:
            self.checks_finals, self.finals = False, {}
        else:
            self._n_lost = n_lost
            for env in rows:
                del self.finals[env]

    def _count_lost(self, rows: dict[int, Transitions]) -> int | None:
        """The truncations so far that seem to lack a final observation; None once one has it."""
        if not self.checks_finals:
            return None
        n_lost = self._n_lost
        for env, row in rows.items():
            final, terminated = self.finals[env]
            if not terminated:
                if not np.array_equal(final, row.state):
                    return None
                n_lost += not np.array_equal(final, row.next_state)
        return n_lost

    def state_dict(self) -> dict[str, Any]:
        return {
            "resetting": self.resetting,
            "checks_resets": self.checks_resets,
            "checks_finals": self.checks_finals,
            "starts": self._starts,
            "n_lost": self._n_lost,
            "finals": [[env, *entry] for env, entry in self.finals.items()],
        }

    def load_state_dict(self, state: Fields) -> None:
        state.fill("resetting", self.resetting)
        self.checks_resets = check.switch("checks_resets", state["checks_resets"])
        self.checks_finals = check.switch("checks_finals", state["checks_finals"])
        self._starts = np.atleast_1d(state["starts"]) if "starts" in state else None
        self._n_lost = check.count("n_lost", state["n_lost"], most=_MOST_LOST - 1)
        for env, final, terminated in state["finals"]:
            env = check.count("finals", env, most=len(self.resetting) - 1)
            self.finals[env] = check.numeric("finals", final), check.switch("finals", terminated)
