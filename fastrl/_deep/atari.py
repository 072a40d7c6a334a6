"""Atari games as DQN and PQN usually see them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, TimeLimit

from .._core.collector import Collector
from .._core.schedules import Linear
from .._core.vector_collector import VectorCollector
from .._utils import checks as check
from .._utils.extras import require_extra
from .._utils.messages import brief

_LONGEST_GAME = 27_000  # These steps are 30 minutes of play.
_MOST_GAMES = 1024
_MOST_EVALUATING = 8  # All games run until the longest ends, so more would mostly idle.
SETTINGS: dict[str, Any] = {
    "learning_rate": 1e-4,
    "epsilon": Linear(1.0, 0.01, 1_000_000),
    "batch_size": 32,
    "buffer_size": 1_000_000,
    "learning_starts": 50_000,
    "train_freq": 4,
    "gradient_steps": 1,
    "target_update_interval": 1000,
    "loss": "huber",
    "layer_norm": False,
    "max_grad_norm": 10.0,
    "clip_rewards": True,
}
PQN_SETTINGS: dict[str, Any] = {
    "learning_rate": 2.5e-4,
    "epsilon": Linear(1.0, 0.001, 1_000_000),
    "lam": 0.65,
    "rollout_size": 4096,
    "batch_size": 128,
    "epochs": 2,
    "max_grad_norm": 10.0,
    "clip_rewards": True,
}


def _spec_of(game: str) -> Any:
    spec = gym.registry.get(game.strip().removeprefix("ale_py:"))
    return spec if spec and spec.entry_point == "ale_py.env:AtariEnv" else None


def is_game(env: Any) -> bool:
    """Whether it is meant for a game's id. Until `ale-py` is imported, only a prefix can tell."""
    if not isinstance(env, str):
        return False
    return env.strip().startswith(("ALE/", "ale_py:")) or _spec_of(env) is not None


def registered(game: Any) -> Any:
    """Gymnasium's spec of a game."""
    if not isinstance(game, str):
        raise TypeError(f"game is {brief(game)}; expected an id, such as 'ALE/Pong-v5'")
    require_extra("ale_py", "Atari", extra="atari")  # Importing it registers the games.
    if (spec := _spec_of(game)) is None:
        raise ValueError(f"game is {brief(game)}; expected the id of a game, such as 'ALE/Pong-v5'")
    return spec


def make(game: str, n_envs: int = 1) -> Any:
    """One env, or a vector env of several. Each can be copied in mid-game."""
    own = replace(registered(game), entry_point=f"{__package__}.game:Game")
    n_envs = check.count("n_envs", n_envs, least=1, most=_MOST_GAMES)
    require_extra("cv2", "Atari", extra="atari")
    if n_envs > 1:
        return gym.vector.SyncVectorEnv([partial(make, game)] * n_envs)
    # The preprocessing skips frames itself, and needs no colour.
    env = gym.make(own, frameskip=1, obs_type="grayscale")
    return FrameStackObservation(TimeLimit(AtariPreprocessing(env), _LONGEST_GAME), 4)


def remember(collector: Any, game: str) -> None:
    """Let files and evaluation make the game again, since an emulator is slow to copy."""
    collector.remember("atari", game, make)


class VectorGames(VectorCollector):
    """Steps `ale-py`'s own vector env, which emulates and scales frames in threads of C++.

    Its emulators cannot be copied, so a saved agent holds the game's id and begins new games.
    """

    def __init__(self, game: str, n_envs: int) -> None:
        spec = registered(game)
        from ale_py.vector_env import AtariVectorEnv

        env = AtariVectorEnv(
            spec.kwargs["game"],
            check.count("n_envs", n_envs, least=1, most=_MOST_GAMES),
            repeat_action_probability=spec.kwargs["repeat_action_probability"],
            full_action_space=spec.kwargs["full_action_space"],
            reward_clipping=False,
        )
        super().__init__(env, None, shared=False)
        self.recipe, self.time_limit = {"atari": spec.id}, _LONGEST_GAME

    @property
    def holds_object(self) -> bool:
        return False

    @contextmanager
    def evaluating(self, other: Collector | None) -> Iterator[Collector]:
        yield other or VectorGames(self.recipe["atari"], min(self.n_envs, _MOST_EVALUATING))
