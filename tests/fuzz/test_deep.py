import itertools
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from fastrl import DQN, PQN, DeepSarsa, DeepTD

from ..deep.conftest import on_the_cpu, one_thread  # noqa: F401 (fixtures)
from .harness import fuzz
from .meanings import ENVS, STEPS

SHARED = {
    "env": None,
    "hidden": 2,
    "network": "mlp",
    "layer_norm": False,
    "gamma": 0.5,
    "optimizer": "sgd",
    "max_grad_norm": 2.0,
    "n_steps": 2,
    "policy": None,
    "valid": None,
    "obs_shape": 2,
    "obs_dtype": "float32",
    "n_actions": 3,
    "n_envs": 2,
    "autoreset_mode": "Disabled",
    "device": "cpu",
    "seed": 0,
}
OWN = {
    DQN: {
        "epsilon": 0.5,
        "learning_rate": 0.125,
        "batch_size": 2,
        "buffer_size": 9,
        "learning_starts": 0,
        "train_freq": 1,
        "gradient_steps": 1,
        "target_update_interval": 2,
        "tau": 0.5,
        "loss": "huber",
        "double": True,
        "target": None,
        "dueling": False,
        "rescale": True,
        "prioritized": True,
        "priority_exponent": 0.5,
        "beta": 0.5,
        "clip_rewards": True,
        "frame_stack": 1,
        "cuda_graph": False,
    },
    DeepSarsa: {
        "alpha": 0.125,
        "lam": 0,
        "epsilon": 0.5,
        "per_episode": True,
        "resample_next_action": True,
    },
    DeepTD: {"alpha": 0.125, "lam": 0, "per_episode": True},
}
BATCH = {
    "state": np.array([[0, 1], [0.5, 2]]),
    "action": np.array([2, 0]),
    "reward": np.array([0.5, -1]),
    "next_state": np.array([[1, 1], [0.25, 0]]),
    "terminated": np.array([True, False]),
    "truncated": np.array([False, True]),
    "next_valid": np.array([[1, 1, 0], [0, 1, 1]], bool),
    "duration": np.array([2, 0.5]),
    "env_index": np.array([1, 0]),
}
STATES = {"state": np.array([3, 0]), "next_state": np.array([1, 2])}
TABLES = {
    "obs_shape": None,
    "obs_dtype": None,
    "n_states": 4,
    "valid": np.arange(12).reshape(4, 3) != 3,
    "policy": np.array([[0, 1, 0], [0, 1, 0], [0, 0.5, 0.5], [0, 0.25, 0.75]]),
}
SPACES = {"arrays": ({}, {}), "states": (TABLES, STATES)}
LONG = pytest.mark.long
SETTINGS = {
    "hidden obs_shape": "sequence empty",
    "max_grad_norm": "inf",
    "learning_starts train_freq target_update_interval": "huge",
    "gradient_steps": "negative",  # -1 is one for each step.
}
ARRAYS = STEPS | {
    "state states": STEPS["state states"] + " negative",
    "next_state": "unused axes negative object",  # After termination, a row may be anything.
}
ACCEPTS = {"arrays": ARRAYS, "states": STEPS}


def build(kind, **changes):
    return kind(**SHARED | OWN[kind] | changes)


def row(columns):
    return {name: a[1] if a.ndim > 1 else a[1].item() for name, a in columns.items()}


def state(agent):
    draws = agent._explorer.rng.bit_generator.state["state"]["state"]
    held = len(agent.buffer) if isinstance(agent, DQN) else [*map(len, agent._held)]
    return agent.steps, agent.updates, agent._trainer.model.weights.numpy(), draws, held


def after_use(agent):
    agent.observe(**BATCH | (STATES if agent.n_states else {}))
    return state(agent)


@pytest.mark.parametrize("kind", [DQN, *(pytest.param(k, marks=LONG) for k in [DeepSarsa, DeepTD])])
def test_building(kind):
    arguments = SHARED | OWN[kind]
    costly = arguments.keys() & {"buffer_size"}
    fuzz(kind, arguments, result=after_use, accepts=SETTINGS, costly=costly)


def test_building_with_tables():
    tables = {name: TABLES[name] for name in ("n_states", "valid", "policy")}
    make = partial(build, DeepSarsa, obs_shape=None, obs_dtype=None)
    fuzz(make, tables, of=DeepSarsa, result=after_use, unnamed=["n_states", "valid"])


@pytest.mark.parametrize("kind", [DQN, DeepTD, PQN])
def test_numbered_states(kind):
    fuzz(partial(kind, n_actions=2, hidden=1, seed=0), {"n_states": 3}, result=repr)


def test_copies_of_an_env():
    def make(n_envs):
        return DQN("CartPole-v1", n_envs=n_envs, hidden=1, seed=0).learn(steps=60).lengths

    fuzz(make, {"n_envs": 2}, of=DQN)


@pytest.mark.parametrize(("space", "size"), [("arrays", "one"), ("states", "batch")])
def test_calls_without_masks_which_go_straight_to_the_kernels(space, size):
    settings, columns = SPACES[space]
    given = row(BATCH | columns) if size == "one" else BATCH | columns
    del given["next_valid"]
    held = {"subject": partial(build, DQN, **settings), "state": state, "unnamed": ["env_index"]}
    held |= {"accepts": ACCEPTS[space]}
    fuzz(DQN.observe, given, **held)
    fuzz(DQN.act, {"state": given["state"], "greedy": False, "env_index": None}, **held)


def test_atari():
    make = partial(DQN.atari, buffer_size=2, hidden=1, seed=0)
    fuzz(make, {"game": "ALE/Pong-v5"}, result=lambda agent: agent.n_envs)
    with pytest.raises(ValueError, match="n_envs is 2147483648"):
        make("ALE/Pong-v5", n_envs=2**31)


@LONG  # Each form of the number starts a game.
@pytest.mark.parametrize("make", [partial(DQN.atari, buffer_size=2), PQN.atari], ids=["DQN", "PQN"])
def test_the_number_of_games(make):
    options = {"result": lambda agent: agent.n_envs, "accepts": {"n_envs": "None"}}
    fuzz(partial(make, "ALE/Pong-v5", hidden=1), {"n_envs": 1}, **options)


def cases(options, quick):
    """Every mix of these. All but the `quick` ones are long."""
    mixes = itertools.product(*options, ["batch", "one"])
    return [pytest.param(*mix, marks=() if mix in quick else LONG) for mix in mixes]


@pytest.mark.parametrize(
    ("kind", "space", "size"),
    cases([OWN, SPACES], [(DQN, "arrays", "one"), (DeepSarsa, "states", "batch")]),
)
def test_observe(kind, space, size):
    settings, columns = SPACES[space]
    arguments = row(BATCH | columns) if size == "one" else BATCH | columns
    held = {"subject": partial(build, kind, **settings), "state": state, "accepts": ACCEPTS[space]}
    fuzz(kind.observe, arguments, unnamed=["env_index"], **held)


@pytest.mark.parametrize(
    ("space", "size"), cases([SPACES], [("arrays", "batch"), ("states", "one")])
)
def test_acting(space, size):
    settings, columns = SPACES[space]
    given = {
        "state": (BATCH | columns)["state"],
        "valid": BATCH["next_valid"],
        "env_index": BATCH["env_index"],
    }
    given = row(given) if size == "one" else given
    held = {"subject": partial(build, DQN, **settings | {"policy": None}), "state": state}
    held |= {"accepts": ACCEPTS[space]}
    fuzz(DQN.act, given | {"greedy": False}, unnamed=["env_index"], **held)
    fuzz(DQN.values, {"states": given["state"]}, **held)


class Parts(gym.Env):
    observation_space = gym.spaces.Tuple([gym.spaces.Discrete(4)] * 2)
    action_space = gym.spaces.MultiDiscrete([2, 2])


@pytest.mark.parametrize("single", [False, True], ids=["batch", "one"])
def test_spaces_with_parts(single):
    def observe(agent, state, action):
        n = () if single else (3,)
        agent.observe(
            state, action, np.ones(n), None, np.ones(n), np.zeros(n), env_index=np.zeros(n)
        )

    given = {
        "state": np.array([[3, 0], [1, 2], [2, 2]]),
        "action": np.array([[0, 1], [1, 0], [1, 1]]),
    }
    subject = partial(DeepSarsa, Parts(), hidden=2, seed=0)
    fuzz(observe, row(given) if single else given, subject=subject, state=state, accepts=STEPS)


def used():
    agent = build(DQN, **TABLES)
    after_use(agent)
    return agent


def test_the_other_calls():
    held = {"subject": used, "state": state}
    fuzz(DQN.train, {"updates": 2}, costly=["updates"], **held)
    fuzz(DQN.update_target, {"tau": 0.5}, **held)
    fuzz(DQN.end_episode, {"env_index": np.array([1, 0])}, accepts=ENVS, **held)


def test_assigning():
    def assign(agent, **settings):
        [(name, value)] = settings.items()
        setattr(agent, name, value)
        return getattr(agent, name)

    settings = dict.fromkeys(["gamma", "epsilon", "learning_rate", "beta"], 0.25)
    for name, value in (settings | {"policy": TABLES["policy"]}).items():
        held = {"subject": partial(build, DQN, **TABLES), "state": state}
        fuzz(assign, {name: value}, accepts={"policy": "None"}, **held)


@LONG
def test_learning_and_evaluating():
    held = {"subject": partial(DeepSarsa, "CartPole-v1", hidden=2, seed=0), "state": state}
    run = {"steps": 3, "progress": False, "callback": None}
    fuzz(DeepSarsa.learn, run, result=lambda history: history.lengths, costly=["steps"], **held)
    run = {"episodes": 1, "env": None, "policy": None, "max_steps": 3, "seed": 0}
    fuzz(DeepSarsa.evaluate, run, costly=["episodes", "max_steps"], **held)
