"""The buffers in files/, which Stable-Baselines3's `save_replay_buffer` wrote with the drop-in.

`python -m tests.dropin.samples N` adds those of version N. Release 0.1.0 wrote version 1.
"""

import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from fastrl.dropin import sb3

FILES = Path(__file__).with_name("files")
SAMPLES = {
    "plain": {"n_added": 7},
    "wrapped": {"n_added": 31},
    "dict": {"n_added": 9, "n_envs": 2, "keyed": True},
    "envs": {"n_added": 11, "n_envs": 3},
    "n_steps": {"n_added": 11, "n_envs": 2, "n_steps": 3},
    "stacks": {"n_added": 17, "n_envs": 2, "frame_stack": 4},
}


def with_time(env):
    return gym.wrappers.TimeAwareObservation(env, flatten=False)


def filled_model(dropin, n_added, n_envs=1, keyed=False, n_steps=1, frame_stack=1):
    """A model with the drop-in or the original buffer, whose steps are the same on any machine."""
    env = make_vec_env("CartPole-v1", n_envs, wrapper_class=with_time if keyed else None)
    env = VecFrameStack(env, frame_stack) if frame_stack > 1 else env
    options = {"n_steps": n_steps}
    if dropin:
        options = {
            "replay_buffer_class": sb3.DictReplayBuffer if keyed else sb3.ReplayBuffer,
            "replay_buffer_kwargs": {"n_steps": n_steps, "gamma": 0.5, "frame_stack": frame_stack},
        }
    options |= {"buffer_size": 18, "learning_starts": 0, "batch_size": 8, "gamma": 0.5, "seed": 0}
    policy = "MultiInputPolicy" if keyed else "MlpPolicy"
    model = DQN(policy, env, policy_kwargs={"net_arch": [4]}, device="cpu", **options)
    envs = np.arange(n_envs)

    def obs(t, episode):
        x = (4 * t + np.arange(4 * frame_stack)) / 64 + (envs - episode / 2)[:, None]
        x = x.astype(np.float32)
        return {"obs": x, "time": np.full((n_envs, 1), t, np.int32)} if keyed else x

    for t in range(n_added):
        episode, phase = np.divmod(t + envs, 5)
        done = phase == 4
        infos = [{"TimeLimit.truncated": bool(cut)} for cut in done & (episode % 2 == 1)]
        step = obs(t, episode), obs(t + 1, episode), (t + envs) % 2, t + envs / 4
        model.replay_buffer.add(*step, done, infos)
    return model


if __name__ == "__main__":
    for name, sample in SAMPLES.items():
        if not (path := FILES / f"{name}-{sys.argv[1]}.pkl").exists():
            filled_model(True, **sample).save_replay_buffer(path)
