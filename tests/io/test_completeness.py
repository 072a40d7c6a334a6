"""No field of running state is left out of a state dict.

A learner is compared with its copy, attribute by attribute. A new field that is not saved fails
these tests until it is saved, or listed here as derived.
"""

import copy
import ctypes
import inspect

import gymnasium as gym
import numpy as np
import pytest
import torch

import fastrl
from fastrl._deep.held_steps import Pending
from fastrl._deep.last_states import LastStates
from fastrl._deep.rollout import RolloutBuffer
from fastrl._deep.training import Trainer
from fastrl._io.state import Savable

from ..core.learners import ALONG_EPISODES, ENVS, A, each_learner, episodes, make
from .samples import SAMPLES

# Caches and scratch space, which are rebuilt from the saved fields or before their next use.
DERIVED = {
    "flushes",  # It only tells whether a snapshot of the values is still current.
    *("_cache", "_encodes", "_snapshot", "_log", "_thread", "_pace", "_paused", "_replay_seed"),
    *("_mask_watch", "_reuse_watch", "_acted"),  # They only hold what later calls are checked by.
    *("mask_bits", "mask_restricts"),  # They describe the mask of the call at hand.
    *("NetworkTraces._pass", "NetworkTraces._trainer"),
    *("_recent", "tally"),  # A copy begins anew the means that run from callback to callback.
    *("_predictor", "_descent", "_stages", "_bursts", "fit", "selector", "gradient", "gradients"),
    *("_lists", "_arrays", "_views", "_value", "top_two", "greedy_action", "cached_state", "first"),
    *("Trainer._next_inspection", "CompiledMlp.record", "CompiledMlp._memory"),
    *("Adam._rate", "Optimizer._rate", "encoder", "frame", "outcome"),
    *(
        f"LinearValues.{name}"
        for name in ("table", "owners", "lengths", "indices", "values", "latest")
    ),
}
# A copy holds these in an equivalent form, such as steps in other slots and no stale ones.
EQUIVALENT = "._learner.", "._masks", "._held.", "._collector._watch.", "._steps_at_pause"
MORE_OPTIONS = {
    "Sarsa": [{"lam": 0.8, "trace": "dutch"}, {"n_steps": 3, "epsilon": fastrl.ByVisits()}],
    "TDPrediction": [{"lam": 0.8, "features": np.eye(5)}],
    "DynaQ": [{"policy": fastrl.UCB()}],
    "DQN": [{"prioritized": True, "train_freq": (2, "episode")}],
    "DeepSarsa": [{"optimizer": "adam"}],
}


def parts_of(value):
    if isinstance(value, torch.nn.Module):
        return value.state_dict()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, fastrl.ReplayBuffer | gym.Env):  # A buffer has such a test of its own.
        return copy.deepcopy(value.state_dict()) if hasattr(value, "state_dict") else {}
    if isinstance(value, np.ndarray) and value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    if isinstance(value, ctypes.Structure):
        names = set(value.array.dtype.names) - {"step", "sums", "mean_at", "square_at", "steps_at"}
        return {name: value.array[name] for name in names}
    if isinstance(value, LastStates):  # The rest is stale, or only checks later calls.
        open_episodes = value.arrivals["in_episode"]
        return {"in_episode": open_episodes, "states": value.states[open_episodes]}
    if isinstance(value, RolloutBuffer):  # Its rows from `count` on are stale.
        count, columns = value.progress.count, value.columns._asdict()
        names = columns.keys() - {"progress", "latest", "targets", "order"}
        rows = {k: x[:count] for k in names if isinstance(x := columns[k], np.ndarray)}
        states = {"obs": value.obs[:count], "next_obs": value.next_obs[:count]}
        return rows | states | {"progress": value.progress, "latest": columns["latest"]}
    if isinstance(value, Pending):  # The others are stale.
        return {
            k: getattr(value, k)[value.records["waits"]] for k in ("records", "states", "valid")
        }
    if type(value) in (list, tuple):
        return dict(enumerate(value))
    if type(value).__module__.startswith("fastrl") and not isinstance(value, fastrl.MDP):
        if isinstance(value, fastrl.Features):
            return {}
        fields = value._asdict() if isinstance(value, tuple) else vars(value)
        return {k: v for k, v in fields.items() if f"{type(value).__name__}.{k}" not in DERIVED}
    return value if isinstance(value, dict) else None


def flattened(value, path=""):
    """Every number that an object holds, by the path that leads to it."""
    if (parts := parts_of(value)) is not None:
        found = (flattened(x, f"{path}.{k}") for k, x in parts.items() if k not in DERIVED)
        return {key: leaf for part in found for key, leaf in part.items()}
    if isinstance(value, torch.Tensor | np.ndarray):
        return {path: np.asarray(value.data)[(slice(64),) * value.ndim].tobytes().rstrip(b"\0")}
    return {path: str(value)} if isinstance(value, np.generic | int | float | str | bytes) else {}


def runs(name, options):
    """An agent before its first step and at several later ones, with and without an env."""
    for env in "model", "object", "NextStep":
        agent = make(name, ENVS[env](), **options)
        start = flattened(agent)
        for steps in 1, 2, 4, 15, 21:
            agent.learn(steps=steps)
            while not getattr(agent._collector, "_under_way", True):  # Its fields are stale then.
                agent.learn(steps=1)
            yield start, agent
        agent.learn(episodes=1)
        yield start, agent
    agent = make(name, n_envs=2, autoreset_mode="NextStep", **options)
    start = flattened(agent)
    for t, rows in enumerate(zip(episodes(24), episodes(24, seed=1), strict=True)):
        for env, row in enumerate(rows):
            agent.act(row[0])
            agent.observe(*row, next_valid=[1] * A, duration=1 + t % 2, env_index=env)
        yield start, agent


def left_out(name):
    """The fields that a copy gets wrong, or that change in a run but never reach a copy."""
    wrong, changed, carried = set(), set(), set()
    for options in {}, ALONG_EPISODES.get(name, {}), *MORE_OPTIONS.get(name, []):
        for start, agent in runs(name, options):
            theirs, ours = flattened(copy.deepcopy(agent)), flattened(agent)
            wrong |= {path for path in ours | theirs if ours.get(path) != theirs.get(path)}
            changed |= {path for path in ours if ours[path] != start.get(path)}
            carried |= {path for path in theirs if theirs[path] != start.get(path)}
    return {path for path in wrong if not path.startswith(EQUIVALENT)} | (changed - carried) & wrong


@each_learner
def test_a_copy_has_every_field(name):
    # These record each next state, but never read it again.
    unread = set() if name in ALONG_EPISODES else {"._learner.last_steps.next_state"}
    assert left_out(name) == unread


def test_a_new_field_that_is_not_saved_is_noticed(monkeypatch):
    def inspect(self, *arguments):
        self.calls = getattr(self, "calls", 0) + 1
        original(self, *arguments)

    original = Trainer.inspect
    monkeypatch.setattr(Trainer, "inspect", inspect)
    assert left_out("DeepTD") == {"._trainer.calls"}


def test_a_kernels_field_that_is_not_restored_is_noticed(monkeypatch):
    def load_learnt(self, *arguments):
        original(self, *arguments)
        self._state.credit.weights[...] = 0

    original = fastrl.MonteCarlo._load_learnt
    monkeypatch.setattr(fastrl.MonteCarlo, "_load_learnt", load_learnt)
    assert left_out("MonteCarlo") == {"._learner.credit.weights"}


@pytest.mark.parametrize("kind", SAMPLES)
def test_no_attribute_of_ours_travels_beside_the_state_dict(kind):
    """A pickle would carry one that the class does not annotate, and a file would lose it."""
    value = SAMPLES[kind].make()
    SAMPLES[kind].facts(value)
    assert Savable.__getstate__(value)[1] == {}
    assert inspect.getattr_static(value, "__reduce__") is object.__reduce__
