"""What a vector env's own resets do to the steps that a caller's loop passes on."""

import numpy as np

from .._core.autoreset import LOST_FINAL_OBS
from ..kernels.compiler.jit import Array
from .steps import Step

_EVIDENCE = 32  # truncations in a row; some episodes do begin where the last one was cut
_UNDECLARED = (
    "obs[{}] is the next_obs that ended its env's last episode, as when a vector env resets "
    "itself, and autoreset_mode is None. Make the agent with 'NextStep' for Gymnasium's default "
    "vector envs, or with 'SameStep' for those that reset within a step, as Stable-Baselines3's do"
)


class Resets:
    """It sees the batches that have a row for every env, and come without `env_index`."""

    def __init__(self, mode: str | None) -> None:
        self.mode = mode
        self.finals: dict[int, Array] = {}  # by env, for the episodes that the last batch ended
        self.suspects = 0

    def sifted(self, step: Step) -> Step:
        """The true transitions. It raises, with nothing changed, at signs of another mode."""
        if self.mode == "Disabled":
            return step
        ended = step.terminated | step.truncated
        if self.mode == "NextStep":
            resetting = [env for env in self.finals if not ended[env]]
            self._watch(step, ended)
            return step.part(np.delete(step.env_index, resetting)) if resetting else step
        following = [env for env, obs in self.finals.items() if np.array_equal(obs, step.obs[env])]
        for env in following:
            if self.mode is None and not ended[env]:
                raise ValueError(_UNDECLARED.format(env))
        if len(following) < len(self.finals):  # such an episode opens as no reset step does
            self.mode = {None: "SameStep", "SameStep": "Disabled"}.get(self.mode, self.mode)
        elif self.mode == "SameStep":
            moved = sum(not np.array_equal(step.obs[k], step.next_obs[k]) for k in following)
            if self.suspects + moved >= _EVIDENCE:
                raise ValueError(LOST_FINAL_OBS)
            self.suspects += moved
        self._watch(step, ended & ~step.terminated if self.mode == "SameStep" else ended)
        return step

    def _watch(self, step: Step, envs: Array) -> None:
        self.finals = {env: np.array(step.next_obs[env]) for env in envs.nonzero()[0].tolist()}
