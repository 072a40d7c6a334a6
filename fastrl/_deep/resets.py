"""What a vector env's own resets do to the steps that a caller's loop passes on."""

import numpy as np

from .._replay.storage import LOOP_FAULTS
from ..kernels.jit import Array
from ..kernels.ring import LOST_FINAL_OBS
from .steps import Step

_EVIDENCE = 32  # truncations in a row; some episodes do begin where the last one was cut
_UNDECLARED = (
    "obs[{}] is the next_obs that ended its env's last episode, as when a vector env resets "
    "itself, and autoreset_mode is None. Make the agent with the env's mode, which is 'NextStep' "
    "by default, or pass env_index= if this step is real"
)


class Resets:
    """It sees the batches that have a row for every env, and come without `env_index`."""

    def __init__(self, mode: str | None) -> None:
        self.mode = mode
        self.finals: dict[int, Array] = {}  # by env, for the episodes that the last batch ended
        self._suspects = 0

    def sifted(self, step: Step) -> Step:
        """The true transitions. It raises, with nothing changed, at signs of another mode."""
        if self.mode == "Disabled":
            return step
        ended = step.terminated | step.truncated
        following = [env for env, obs in self.finals.items() if np.array_equal(obs, step.obs[env])]
        resetting = [env for env in following if not ended[env]]
        if self.mode is None and resetting:
            raise ValueError(_UNDECLARED.format(resetting[0]))
        if len(following) < len(self.finals):  # such an episode opens as no reset step does
            self.mode = {None: "SameStep", "SameStep": "Disabled"}.get(self.mode, self.mode)
        elif self.mode == "SameStep":
            moved = sum(not np.array_equal(step.obs[k], step.next_obs[k]) for k in following)
            if self._suspects + moved >= _EVIDENCE:
                raise ValueError(LOOP_FAULTS[LOST_FINAL_OBS])
            self._suspects += moved
        watched = ended & ~step.terminated if self.mode == "SameStep" else ended
        self.finals = {env: np.array(step.next_obs[env]) for env in watched.nonzero()[0].tolist()}
        if self.mode == "NextStep" and resetting:
            return step.part(np.delete(step.env_index, resetting))
        return step
