from functools import partial

import numpy as np
import pytest

from fastrl import PQN

from ..deep.conftest import on_the_cpu, one_thread  # noqa: F401 (fixtures)
from .harness import fuzz
from .test_deep import ARRAYS, BATCH, LONG, SETTINGS, row

ARGUMENTS = {
    "env": None,
    "n_envs": 2,
    "hidden": 2,
    "network": "mlp",
    "layer_norm": True,
    "rescale": True,
    "gamma": 0.5,
    "lam": 0.5,
    "epsilon": 0.5,
    "learning_rate": 0.125,
    "rollout_size": 2,
    "batch_size": 1,
    "epochs": 2,
    "max_grad_norm": 2.0,
    "optimizer": "sgd",
    "clip_rewards": True,
    "policy": None,
    "valid": None,
    "obs_shape": 2,
    "obs_dtype": "float32",
    "n_actions": 3,
    "autoreset_mode": "Disabled",
    "device": "cpu",
    "seed": 0,
}


def state(agent):
    draws = agent._explorer.rng.bit_generator.state["state"]["state"]
    weights = agent._trainer.model.weights.numpy()
    return agent.steps, agent.updates, weights, draws, agent._rollout.room


def after_use(agent):
    agent.observe(**BATCH)
    return state(agent)


def test_building():
    fuzz(PQN, ARGUMENTS, result=after_use, accepts=SETTINGS)


@pytest.mark.parametrize("size", ["batch", pytest.param("one", marks=LONG)])
def test_observe(size):
    given = row(BATCH) if size == "one" else BATCH
    held = {"subject": partial(PQN, **ARGUMENTS), "state": state, "accepts": ARRAYS}
    fuzz(PQN.observe, given, unnamed=["env_index"], **held)


def test_assigning():
    def assign(agent, **settings):
        [(name, value)] = settings.items()
        setattr(agent, name, value)
        return np.array(getattr(agent, name))

    for name in "gamma", "epsilon", "learning_rate":
        fuzz(assign, {name: 0.25}, subject=partial(PQN, **ARGUMENTS), state=state)


def test_atari():
    def make(game, n_envs):
        return PQN.atari(game, n_envs=n_envs, rollout_size=2, hidden=1, seed=0).n_envs

    fuzz(partial(make, n_envs=1), {"game": "ALE/Pong-v5"}, of=PQN.atari)
    with pytest.raises(ValueError, match="n_envs is 1025"):
        make("ALE/Pong-v5", 1025)
