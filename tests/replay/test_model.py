"""The buffers beside a list that keeps every transition whole, through wrap-around."""

import copy
import itertools
import pickle
from dataclasses import dataclass
from operator import itemgetter

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import fastrl
from fastrl._replay.batch import map_arrays

from .helpers import assert_same

GAMMA, EXPONENT = 0.5, 0.5
EVENTS = ["step"] * 5 + ["terminate", "truncate", "both", "silent reset", "jump"]


@dataclass
class Transition:
    obs: np.ndarray
    action: np.ndarray
    reward: float
    next_obs: np.ndarray
    terminated: bool
    truncated: bool
    successor: "Transition | None" = None
    priority: float = 1.0


class ListBuffer:
    def __init__(self, capacity, n_steps, skip_reset_steps):
        self.capacity, self.n_steps, self.skip = capacity, n_steps, skip_reset_steps
        self.rows, self.latest, self.cleared, self.highest = [], {}, 0, 1.0

    def add(self, env, row):
        last = self.latest.pop(env, None)
        if self.skip and last and (last.terminated or last.truncated):
            return
        held = any(last is other for other in self.rows[-self.capacity :])
        ended = held and (last.terminated or last.truncated)
        if held and not ended and np.array_equal(last.next_obs, row.obs):
            last.successor = row
        row.priority = self.highest
        self.latest[env] = row
        self.rows.append(row)

    @property
    def indices(self):
        return range(max(self.cleared, len(self.rows) - self.capacity), len(self.rows))

    def get(self, index):
        window = [self.rows[index]]
        while len(window) < self.n_steps and window[-1].successor:
            window.append(window[-1].successor)
        first, last = window[0], window[-1]
        total = sum(GAMMA**k * row.reward for k, row in enumerate(window))
        discount = 0 if last.terminated else GAMMA ** len(window)
        return first.obs, first.action, total, last.next_obs, last.terminated, discount, index


class Stream:
    """An env's stacks. Frames have few values, so that unrelated ones are often equal."""

    def __init__(self, rng, depth, width, next_step):
        self.rng, self.depth, self.width, self.next_step = rng, depth, width, next_step
        self.reset()

    def frames(self, n):
        frames = np.zeros((n, self.width), np.int16)
        frames[:, [0, -1]] = self.rng.integers(3, size=(n, 2))
        return frames

    def reset(self):
        self.final = None
        first = self.frames(1)
        padding = [0 * first, first, self.frames(1)][self.rng.integers(3)]
        self.obs = np.concatenate([padding] * (self.depth - 1) + [first])

    def step(self, event):
        if self.final is not None:
            final, self.final = self.final, None
            return Transition(final, np.zeros(3, np.uint8), 0.0, self.obs, False, False)
        obs, fresh = self.obs, self.depth if event == "jump" else 1
        self.obs = next_obs = np.concatenate([obs[fresh:], self.frames(fresh)])
        if event not in ("step", "jump"):
            self.reset()
        action, reward = self.rng.integers(100, size=3, dtype=np.uint8), self.rng.integers(1, 9)
        flags = event in ("terminate", "both"), event in ("truncate", "both")
        if self.next_step and any(flags):
            self.final = next_obs
        return Transition(obs, action, float(reward), next_obs, *flags)


class Replay(RuleBasedStateMachine):
    def __init__(self, n_envs, n_steps, frame_stack):
        super().__init__()
        self.options = {"n_envs": n_envs, "n_steps": n_steps, "frame_stack": frame_stack}
        self.n_envs, self.depth = n_envs, frame_stack

    @initialize(
        spare=st.integers(0, 12),
        width=st.sampled_from([2, 7, 600]),
        keyed=st.booleans(),
        prioritized=st.booleans(),
        skip=st.booleans(),
        seed=st.integers(0, 99),
    )
    def build(self, spare, width, keyed, prioritized, skip, seed):
        self.keyed, self.prioritized, capacity = keyed, prioritized, self.n_envs + spare
        example = self.as_given(np.zeros((self.depth, width), np.int16))
        kind = fastrl.PrioritizedReplayBuffer if prioritized else fastrl.ReplayBuffer
        self.buffer = kind(
            capacity,
            map_arrays(np.shape, example),
            map_arrays(lambda array: array.dtype, example),
            action_shape=3,
            action_dtype="uint8",
            gamma=GAMMA,
            autoreset_mode="NextStep" if skip else "Disabled",
            seed=seed,
            **self.options | ({"priority_exponent": EXPONENT} if prioritized else {}),
        )
        self.model = ListBuffer(capacity, self.options["n_steps"], skip)
        self.rng = np.random.default_rng(seed)
        self.streams = [Stream(self.rng, self.depth, width, skip) for _ in range(self.n_envs)]

    def as_given(self, obs):
        return {"head": obs[..., 0].astype(float), "rest": obs[..., 1:]} if self.keyed else obs

    def play(self, n, envs=None):
        """The columns of n steps, as (n, n_envs, ...)."""
        rows, envs = [], envs or range(self.n_envs)
        for _, env in itertools.product(range(n), envs):
            rows.append(self.streams[env].step(EVENTS[self.rng.integers(len(EVENTS))]))
            self.model.add(env, rows[-1])
        names = "obs", "action", "reward", "next_obs", "terminated", "truncated"
        columns = [np.array([getattr(row, name) for row in rows]) for name in names]
        columns = [column.reshape(n, len(envs), *column.shape[1:]) for column in columns]
        columns[0], columns[3] = self.as_given(columns[0]), self.as_given(columns[3])
        return columns

    @rule(n=st.integers(1, 4))
    def add(self, n):
        for _ in range(n):
            self.buffer.add(*(map_arrays(lambda array: array[0], c) for c in self.play(1)))

    @rule(envs=st.lists(st.integers(0, 2), min_size=1, max_size=12), at_once=st.booleans())
    def add_from(self, envs, at_once):
        envs = [env % self.n_envs for env in envs]
        columns = [map_arrays(itemgetter(0), column) for column in self.play(1, envs)]
        if at_once:
            self.buffer.add_from(envs, *columns)
        for row, env in enumerate([] if at_once else envs):
            self.buffer.add_from(env, *(map_arrays(itemgetter(row), c) for c in columns))

    @rule(env=st.integers(0, 2))
    def end_one_episode(self, env):
        self.buffer.end_episode(env := env % self.n_envs)
        self.model.latest.pop(env, None)

    @rule(n=st.integers(1, 30))
    def extend(self, n):
        self.buffer.extend(*self.play(n))

    @rule(change=st.sampled_from(["end_episode", "clear", "pickle", "deepcopy"]))
    def interrupt(self, change):
        if change == "end_episode":
            self.buffer.end_episode()
            self.model.latest.clear()
        elif change == "clear":
            self.buffer.clear()
            self.model.cleared, self.model.highest = len(self.model.rows), 1.0
        elif change == "pickle":
            self.buffer = pickle.loads(pickle.dumps(self.buffer))
        else:
            self.buffer = copy.deepcopy(self.buffer)

    @precondition(lambda self: self.prioritized and self.model.rows)
    @rule(updates=st.lists(st.tuples(st.integers(1, 20), st.sampled_from([0, 0.25, 1, 9]))))
    def update_priorities(self, updates):
        indices = [max(len(self.model.rows) - age, 0) for age, _ in updates]
        priorities = [priority for _, priority in updates]
        self.buffer.update_priorities(indices, priorities)
        for index, priority in zip(indices, priorities, strict=True):
            if index in self.model.indices:
                self.model.rows[index].priority = priority
                self.model.highest = max(self.model.highest, priority)

    @rule(size=st.sampled_from([1, 20, 300]))
    def sample(self, size):
        drawable = {i: p for i in self.model.indices if (p := self.model.rows[i].priority)}
        if not drawable:
            with pytest.raises(ValueError, match="nothing to sample"):
                self.buffer.sample(size)
            return
        batch = self.buffer.sample(size)
        assert set(batch.indices.tolist()) <= set(drawable)
        self.compare(batch)
        if self.prioritized:
            ratios = min(drawable.values()) / np.array([drawable[i] for i in batch.indices])
            np.testing.assert_allclose(batch.weights, ratios ** (EXPONENT * 0.4), rtol=1e-6)

    @invariant()
    def holds_what_the_list_does(self):
        held = self.model.indices
        assert (self.buffer.indices.start, len(self.buffer)) == (held.start, len(held))
        if held:
            self.compare(self.buffer.take(held))

    def compare(self, batch):
        columns = zip(*map(self.model.get, batch.indices), strict=True)
        dtypes = np.int16, np.uint8, np.float32, np.int16, bool, np.float32, np.int64
        expected = list(map(np.array, columns, dtypes))
        expected[0], expected[3] = self.as_given(expected[0]), self.as_given(expected[3])
        assert_same(batch[:7], tuple(expected))


@pytest.mark.parametrize("examples", [12, pytest.param(400, marks=pytest.mark.long)])
@pytest.mark.parametrize("frame_stack", [1, 2, 4])
@pytest.mark.parametrize("n_steps", [1, 3])
@pytest.mark.parametrize("n_envs", [1, 3])
def test_the_buffer_behaves_like_a_list(n_envs, n_steps, frame_stack, examples):
    run_state_machine_as_test(
        lambda: Replay(n_envs, n_steps, frame_stack),
        settings=settings(max_examples=examples, stateful_step_count=25),
    )
