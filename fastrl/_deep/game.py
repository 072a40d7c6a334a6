"""An Atari env that is copied and pickled in mid-game. Importing it needs `ale-py`."""

from typing import Any

from ale_py.env import AtariEnv


class Game(AtariEnv):
    """`AtariEnv` itself keeps only its constructor's arguments."""

    def __getstate__(self) -> dict[str, Any]:
        emulator = self.ale.cloneState(include_rng=True)
        return vars(self) | {"ale": emulator, "_action_set": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.ale.restoreState(state["ale"])
        vars(self).update(state, ale=self.ale, _action_set=self._action_set)
