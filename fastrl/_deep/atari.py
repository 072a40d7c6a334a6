"""Atari games as DQN usually sees them."""

from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, TimeLimit

from .._core.schedules import Linear
from .._utils import checks as check
from .._utils.extras import require_extra
from .._utils.messages import brief

_LONGEST_GAME = 27_000  # These steps are 30 minutes of play.
_MOST_GAMES = 1024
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
    "max_grad_norm": 10.0,
    "clip_rewards": True,
}


def make(game: str, n_envs: int = 1) -> Any:
    """One env, or a vector env of several."""
    if not isinstance(game, str):
        raise TypeError(f"game is {brief(game)}; expected an id, such as 'ALE/Pong-v5'")
    n_envs = check.count("n_envs", n_envs, least=1, most=_MOST_GAMES)
    require_extra("ale_py", "Atari", extra="atari")  # Importing it registers the games.
    require_extra("cv2", "Atari", extra="atari")
    if n_envs > 1:
        return gym.vector.SyncVectorEnv([partial(make, game)] * n_envs)
    spec = gym.registry.get(game.strip())
    if spec is None or spec.entry_point != "ale_py.env:AtariEnv":
        raise ValueError(f"game is {brief(game)}; expected the id of a game, such as 'ALE/Pong-v5'")
    own = replace(spec, entry_point=f"{__package__}.game:Game")
    # The preprocessing skips frames itself, and needs no colour.
    env = gym.make(own, frameskip=1, obs_type="grayscale")
    return FrameStackObservation(TimeLimit(AtariPreprocessing(env), _LONGEST_GAME), 4)


def remember(collector: Any, game: str) -> None:
    """Let files and evaluation make the game again, since an emulator is slow to copy."""
    collector.remember("atari", game, make)
