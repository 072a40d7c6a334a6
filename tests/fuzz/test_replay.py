from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from fastrl import PrioritizedReplayBuffer, ReplayBuffer
from fastrl.dropin import sb3

from .harness import fuzz
from .meanings import BATCH

FRAMES = np.arange(30.0).reshape(5, 3, 2) / 4  # time, envs, entries
STEPS = {
    "obs": FRAMES[:-1],
    "actions": np.arange(12).reshape(4, 3),
    "rewards": np.arange(12).reshape(4, 3) / 2,
    "next_obs": FRAMES[1:],
    "terminated": np.arange(12).reshape(4, 3) == 4,
    "truncated": np.arange(12).reshape(4, 3) == 8,
}
STEP = {name if name.endswith("obs") else name.rstrip("s"): a[1] for name, a in STEPS.items()}
ROW = {name: a[2] if a.ndim > 1 else a[2].item() for name, a in STEP.items()}
SETTINGS = {
    "capacity": 20,
    "obs_shape": 2,
    "obs_dtype": "float32",
    "action_shape": (),
    "action_dtype": "int64",
    "n_envs": 3,
    "n_steps": 2,
    "gamma": 0.5,
    "frame_stack": 2,
    "autoreset_mode": "Disabled",
    "seed": 0,
}
ACCEPTS = {
    "obs next_obs": "nan inf -inf kept",  # A buffer only stores these.
    "action actions": "boolean negative huge",
    "indices batch_size": BATCH,
    "env_index": BATCH,
    "action_shape": "length",
    "autoreset_mode": "None",  # A prioritized buffer takes it among its **options.
}


def filled(kind=PrioritizedReplayBuffer, **changes):
    buffer = kind(**SETTINGS | changes)
    buffer.extend(**STEPS)
    return buffer


def contents(buffer):
    state = buffer.state_dict()
    running = "oldest", "n_added", "generator", "latest", "autoreset", "masses", "highest_mass"
    return buffer.take(buffer.indices), [state[name] for name in running]


def described(buffer):
    return buffer.capacity, buffer.n_envs, buffer.n_steps, buffer.gamma, buffer.nbytes


@pytest.mark.parametrize(
    ("kind", "extras"), [(ReplayBuffer, {}), (PrioritizedReplayBuffer, {"priority_exponent": 0.5})]
)
def test_building(kind, extras):
    fuzz(
        kind,
        SETTINGS | extras,
        result=described,
        accepts=ACCEPTS,
        costly=["capacity"],
        unnamed=["n_envs"],
    )


def test_for_env():
    arguments = {"env": "CartPole-v1", "capacity": 9}
    fuzz(ReplayBuffer.for_env, arguments, result=described, costly=["capacity"])


CALLS = {
    "add": ("add", STEP),
    "add_from one": ("add_from", {"env_index": 1, **ROW}),
    "add_from many": ("add_from", {"env_index": np.array([2, 0, 2]), **STEP}),
    "extend": ("extend", STEPS),
    "end_episode": ("end_episode", {"env_index": np.array([2, 0])}),
    "sample": ("sample", {"batch_size": 4, "beta": 0.5, "out": None}),
    "take": ("take", {"indices": np.array([3, 0, 7]), "out": None}),
    "update_priorities": (
        "update_priorities",
        {"indices": np.array([3, 0, 7]), "priorities": np.array([0.5, 0, 9])},
    ),
}
# These set the number of rows, so that the arguments after them are the ones that do not fit.
LEADING = {"add_from": ["env_index"], "extend": ["rewards"], "update_priorities": ["indices"]}


@pytest.mark.parametrize("frame_stack", [pytest.param(1, marks=pytest.mark.long), 2])
@pytest.mark.parametrize(("method", "arguments"), CALLS.values(), ids=CALLS)
def test_calls(method, arguments, frame_stack):
    fuzz(
        getattr(PrioritizedReplayBuffer, method),
        arguments,
        subject=partial(filled, frame_stack=frame_stack),
        state=contents,
        accepts=ACCEPTS,
        costly=arguments.keys() & {"batch_size"},
        unnamed=LEADING.get(method, ()),
    )


def test_a_dict_observation():
    def add(buffer, obs):
        buffer.add({"x": obs, "y": 1}, 0, 0, {"x": [0, 1], "y": 2}, False, False)

    subject = partial(ReplayBuffer, 5, {"x": 2, "y": ()}, {"x": "int16", "y": "f"}, seed=0)
    fuzz(add, {"obs": np.array([3, 4])}, subject=subject, state=contents)


def test_assigning_gamma():
    def assign(buffer, gamma):
        buffer.gamma = gamma

    fuzz(assign, {"gamma": 0.25}, subject=filled, state=contents)


def test_to_torch():
    fuzz(filled().take([0]).to_torch, {"device": "cpu"}, result=lambda batch: batch.obs.shape)


DROPIN = {
    "buffer_size": 12,
    "observation_space": gym.spaces.Box(0, 9, (2,)),
    "action_space": gym.spaces.Discrete(12),
    "device": "cpu",
    "n_envs": 3,
    "handle_timeout_termination": True,
    "n_steps": 2,
    "gamma": 0.5,
    "frame_stack": 1,
}
DROPIN_STEP = {name: STEP[name] for name in ("obs", "next_obs", "action", "reward")}
DROPIN_STEP |= {"done": STEP["terminated"], "infos": [{}, {"TimeLimit.truncated": True}, {}]}


def filled_dropin():
    buffer = sb3.ReplayBuffer(**DROPIN)
    buffer.add(**DROPIN_STEP)
    return buffer


def dropin_contents(buffer):
    return buffer.pos, buffer.observations, buffer.actions, buffer.rewards, buffer.dones


def test_the_dropin():
    fuzz(sb3.ReplayBuffer, DROPIN, result=dropin_contents, costly=["buffer_size"])
    held = {"subject": filled_dropin, "state": dropin_contents, "accepts": ACCEPTS}
    fuzz(sb3.ReplayBuffer.add, DROPIN_STEP, **held)
    fuzz(sb3.ReplayBuffer.sample, {"batch_size": 4}, result=lambda got: got.rewards.shape, **held)


def test_uniform_sampling():
    held = {"subject": partial(filled, ReplayBuffer), "state": len, "accepts": ACCEPTS}
    fuzz(ReplayBuffer.sample, {"batch_size": 4, "out": None}, costly=["batch_size"], **held)
