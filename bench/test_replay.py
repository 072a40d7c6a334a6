"""Replay beside cpprb and Stable-Baselines3.

The contenders draw different rows, so what must agree is that each row of a batch is a transition
that was added: the reward of transition i is i.
"""

import itertools
from functools import partial
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np
import pytest

import fastrl

from .harness import Target, rival

CALLS = 200  # per timed round
EPISODE = 500


class Log(NamedTuple):
    obs: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_obs: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray

    def share_genuine(self, obs, actions, rewards, next_obs):
        rows = np.asarray(rewards).ravel().astype(int)
        pairs = (obs, self.obs), (actions, self.actions), (next_obs, self.next_obs)
        return np.mean([(np.ravel(got) == added[rows].ravel()).mean() for got, added in pairs])


def make_log(n, shape, dtype, action_shape=(), stack=1):
    """One stream of observations, or of sliding stacks, that is cut into episodes."""
    rng = np.random.default_rng(0)
    size = (n + stack, *shape[stack > 1 :])
    frames = rng.integers(256, size=size, dtype=np.uint8).astype(dtype, copy=False)
    if stack > 1:
        frames = np.moveaxis(np.lib.stride_tricks.sliding_window_view(frames, stack, 0), -1, 1)
    actions = (
        rng.random((n, *action_shape), np.float32) if action_shape else rng.integers(6, size=n)
    )
    ends = np.arange(1, n + 1) % EPISODE == 0
    return Log(frames[:-1], actions, np.arange(n, dtype=np.float32), frames[1:], ends, ends & False)


def pieces(log, size=1000):
    return (Log(*(column[at : at + size] for column in log)) for at in range(0, len(log.obs), size))


def new_fastrl(log, kind=fastrl.ReplayBuffer, **options):
    return kind(
        len(log.obs),
        log.obs.shape[1:],
        log.obs.dtype,
        action_shape=log.actions.shape[1:],
        action_dtype=log.actions.dtype,
        gamma=0.99,
        seed=0,
        **options,
    )


def filled_fastrl(log, kind=fastrl.ReplayBuffer, **options):
    buffer = new_fastrl(log, kind, **options)
    for piece in pieces(log):
        buffer.extend(*piece)
    return buffer


def filled_cpprb(log, kind="ReplayBuffer", **options):
    import cpprb

    obs = {"shape": log.obs.shape[1:], "dtype": log.obs.dtype}
    action = {"shape": log.actions.shape[1:] or 1, "dtype": log.actions.dtype}
    columns = {"obs": obs, "act": action, "rew": {}, "next_obs": obs, "done": {}}
    buffer = getattr(cpprb, kind)(len(log.obs), columns, **options)
    for obs, actions, rewards, next_obs, terminated, _ in pieces(log):
        buffer.add(obs=obs, act=actions, rew=rewards, next_obs=next_obs, done=terminated)
    return buffer


def new_sb3(log, dropin=False, **options):
    from gymnasium import spaces
    from stable_baselines3.common import buffers

    from fastrl.dropin import sb3

    obs_space = spaces.Box(0, 255, log.obs.shape[1:], log.obs.dtype)
    continuous = log.actions.ndim > 1
    action_space = spaces.Box(0, 1, log.actions.shape[1:]) if continuous else spaces.Discrete(6)
    kind = (sb3 if dropin else buffers).ReplayBuffer
    return kind(len(log.obs), obs_space, action_space, "cpu", **options)


def sb3_steps(log):
    """The arguments of `add`, as a VecEnv of one env gives them."""
    columns = log.obs, log.next_obs, log.actions, log.rewards, log.terminated
    return ((*step, [{}]) for step in zip(*(column[:, None] for column in columns), strict=True))


def filled_sb3(log, dropin=False, **options):
    buffer = new_sb3(log, dropin, **options)
    for step in sb3_steps(log):
        buffer.add(*step)
    return buffer


def repeated(call, calls=CALLS):
    def run():
        for _ in range(calls):
            call()

    return run


def columns_of(batch):
    if isinstance(batch, fastrl.Batch):
        return batch[:4]
    if isinstance(batch, dict):
        return batch["obs"], batch["act"], batch["rew"], batch["next_obs"]
    return batch.observations, batch.actions, batch.rewards, batch.next_observations


def sampler(name, module, log, build, calls=CALLS):
    """`build` returns a function that draws one batch."""
    contender = rival(name, module, build, work=calls)
    if draw := contender.run:
        contender.run = repeated(draw, calls)
        contender.answer = lambda: log.share_genuine(*columns_of(draw()))
    return contender


def uniform(name, module, log, fill, size, calls=CALLS, **options):
    return sampler(name, module, log, lambda: partial(fill(log, **options).sample, size), calls)


def describe(log):
    return f"{'×'.join(map(str, log.obs.shape[1:]))} {log.obs.dtype}"


SHAPES = [
    (1_000_000, 256, (8,), "float32", ()),
    (100_000, 32, (4,), "float32", ()),
    (1_000_000, 256, (17,), "float64", (6,)),
    (300_000, 1024, (27,), "uint8", ()),
    (200_000, 256, (376,), "float32", (17,)),
]


@pytest.fixture(params=SHAPES, ids=lambda case: f"{case[3]}_{case[2][0]}_")
def workload(request, quick):
    n, batch_size, *layout = request.param
    log = make_log(1000 if quick else n, *layout)
    return log, batch_size, f"{batch_size} of {n:,}, {describe(log)}"


def test_sample(race, workload):
    log, size, label = workload
    ours = uniform("fastrl", "fastrl", log, filled_fastrl, size)
    race(
        f"R1 sample {label}", ours, Target([uniform("cpprb", "cpprb", log, filled_cpprb, size)], 8)
    )


def test_sample_through_the_dropin(race, workload):
    log, size, label = workload
    ours = uniform("fastrl", "stable_baselines3", log, filled_sb3, size, dropin=True)
    theirs = uniform("SB3", "stable_baselines3", log, filled_sb3, size)
    race(f"SB3 drop-in, sample {label}", ours, Target([theirs], 2))


def test_prioritized(race, workload):
    log, size, label = workload
    priorities = np.random.default_rng(1).exponential(size=(64, size)).astype(np.float32)

    def cycle(buffer, indices_of):
        everything = np.arange(len(log.obs))
        buffer.update_priorities(everything, np.resize(priorities, len(everything)))
        rows = itertools.cycle(priorities)

        def draw():
            batch = buffer.sample(size, beta=0.4)
            buffer.update_priorities(indices_of(batch), next(rows))
            return batch

        return draw

    def with_fastrl():
        return cycle(filled_fastrl(log, fastrl.PrioritizedReplayBuffer), attrgetter("indices"))

    def with_cpprb():
        return cycle(filled_cpprb(log, "PrioritizedReplayBuffer"), itemgetter("indexes"))

    ours, theirs = (
        sampler("fastrl", "fastrl", log, with_fastrl),
        sampler("cpprb", "cpprb", log, with_cpprb),
    )
    race(f"R3 prioritized {label}", ours, Target([theirs], 8))


def adder(name, log, new, steps):
    def build():
        buffer, arguments = new(log), list(steps)

        def run():
            add = buffer.add
            for step in arguments:
                add(*step)
            return buffer

        return run

    contender = rival(name, "fastrl" if new is new_fastrl else "stable_baselines3", build)
    contender.work = len(log.obs)
    contender.answer = lambda: log.share_genuine(*columns_of(contender.run().sample(256)))
    return contender


@pytest.mark.parametrize(
    ("shape", "dtype", "given", "action_shape"),
    [
        ((8,), "float32", "float32", ()),
        ((17,), "float32", "float64", (6,)),
        ((128,), "uint8", "uint8", ()),
        ((376,), "float64", "float64", (17,)),
    ],
)
def test_add(race, quick, shape, dtype, given, action_shape):
    log = make_log(100 if quick else 20_000, shape, dtype, action_shape)
    fed = log._replace(obs=log.obs.astype(given), next_obs=log.next_obs.astype(given))
    # As a Gymnasium loop has them: rewards and flags are Python's, the action is NumPy's.
    flags = log.terminated.tolist(), log.truncated.tolist()
    steps = zip(fed.obs, log.actions, log.rewards.tolist(), fed.next_obs, *flags, strict=True)
    ours, theirs = (
        adder("fastrl", log, new_fastrl, steps),
        adder("SB3", log, new_sb3, sb3_steps(fed)),
    )
    race(
        f"R2 add, {describe(log)}{f' from {given}' * (given != dtype)}", ours, Target([theirs], 10)
    )


def test_add_through_the_dropin(race, quick):
    log = make_log(100 if quick else 20_000, (8,), "float32")
    ours = adder("fastrl", log, partial(new_sb3, dropin=True), sb3_steps(log))
    race("SB3 drop-in, add, 8 float32", ours, Target([adder("SB3", log, new_sb3, sb3_steps(log))]))


@pytest.mark.parametrize(
    ("n", "size", "shape"), [(20_000, 32, (4, 84, 84)), (20_000, 128, (3, 64, 64))]
)
def test_frame_stacks(race, quick, n, size, shape):
    log = make_log(100 if quick else n, shape, "uint8", stack=shape[0])
    buffer = filled_fastrl(log, frame_stack=shape[0])
    calls = 2 if quick else 40
    ours = sampler("fastrl", "fastrl", log, lambda: partial(buffer.sample, size), calls)
    peers = [
        uniform("cpprb", "cpprb", log, filled_cpprb, size, calls),
        uniform("SB3", "stable_baselines3", log, filled_sb3, size, calls),
    ]
    kilobytes = buffer.nbytes / len(buffer) / 1000
    race(
        f"R4 sample {size} stacks, {describe(log)}, {kilobytes:.2f} KB each", ours, Target(peers, 2)
    )
