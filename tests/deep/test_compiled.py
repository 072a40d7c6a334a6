"""The compiled MLP and DQN: its passes, and the same bits through every entrance."""

import copy
import ctypes
import os
import pickle
import signal
import threading
import time
from functools import partial

import gymnasium as gym
import numba
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import fastrl
from fastrl._deep.compiled_mlp import CompiledMlp
from fastrl.kernels.embedding import checked_calls as codes

from ..io.helpers import reloaded
from ..td.test_agents import POLICY, VALID, world
from .gpus import MockGpu
from .helpers import BRISK, PLAIN, assert_same_bits, own_module, random_rows, weights
from .test_dqn import allow_two, reset_lock, turn_lock


@pytest.mark.parametrize("n", [1, 2, 7, 37])
@pytest.mark.parametrize("sizes", [{"obs_shape": 5}, {"obs_shape": 33}, {"n_states": 9}])
@pytest.mark.parametrize(
    "shape",
    [
        {"hidden": ()},
        {"hidden": (120, 3, 17)},
        {"hidden": (40, 70), "layer_norm": True},
        {"hidden": (13,), "dueling": True},
        {"hidden": (32, 21), "dueling": True, "layer_norm": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("n_actions", [1, 19])
def test_the_passes_are_those_of_autograd(n, sizes, shape, n_actions):
    agent = fastrl.DQN(**sizes, **PLAIN | shape, n_actions=n_actions, buffer_size=1, seed=0)
    model, generator = agent._trainer.model, torch.Generator().manual_seed(0)
    for parameter in agent.network.parameters():
        parameter.data.add_(torch.randn(parameter.shape, generator=generator), alpha=0.1)
    obs = inputs = torch.randn(n, *model.observations.shape, generator=generator)
    if agent.n_states:
        obs = torch.randint(9, (n,), generator=generator)
        inputs = torch.eye(9)[obs]
    exact, grad = (
        copy.deepcopy(agent.network).double(),
        torch.randn(n, n_actions, generator=generator),
    )
    expected = exact(inputs.double())
    expected.backward(grad.double())
    compiled = model.new_pass(n, True)
    for _ in range(2):  # Nothing is left over from the first pass.
        np.testing.assert_allclose(compiled.forward(obs), expected.detach(), rtol=1e-5, atol=1e-5)
        compiled.backward(grad)
    for ours, parameter in zip(model.gradients, exact.parameters(), strict=True):
        np.testing.assert_allclose(ours, parameter.grad, rtol=1e-4, atol=1e-4)
        ours.zero_()
    assert not model.gradient.any()  # The padding gets none.
    np.testing.assert_array_equal(agent.values(obs)[0], agent.values(obs[0]))


class InPython(fastrl.DQN):
    """Its hook keeps it out of the compiled loop, and has Python run its timetable."""

    def update_target(self, tau=1.0):
        super().update_target(tau)


def lock():
    shape = {"state": [0], "n_actions": 3, "n_states": 1, "time_limit": 9, "valid": allow_two}
    return fastrl.CompiledEnv(reset_lock, turn_lock, **shape)


ALL = {"double": True, "n_steps": 3, "prioritized": True, "tau": 0.5, "layer_norm": True}
TASKS = {
    "id": ("CartPole-v1", ALL | {"max_grad_norm": 0.5}),
    "time limit": (fastrl.envs.mountain_car(time_limit=17), {"train_freq": (2, "episode")}),
    "model": (world(9), {"valid": VALID, "n_steps": 2, "clip_rewards": True, "loss": "huber"}),
    "policy": (world(9), {"policy": POLICY, "optimizer": "sgd", "gradient_steps": -1}),
    "actions": (world(9), {"policy": POLICY.argmax(axis=1)}),
    "masks and durations": (lock, {"n_steps": 2}),
}


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize(("env", "options"), TASKS.values(), ids=TASKS)
def test_the_loop_has_the_bits_of_python_however_it_is_cut(env, options, n_envs, tmp_path):
    env = env() if env is lock else env
    given = {"env": env} if env.__class__ is fastrl.CompiledEnv else {}
    compiled, stepped, cut = (
        kind(env, **BRISK, **options, n_envs=n_envs, seed=3)
        for kind in (fastrl.DQN, InPython, fastrl.DQN)
    )
    history, returns = compiled.learn(steps=300), []
    assert compiled._loop_actor() is not None
    assert stepped._loop_actor() is None
    np.testing.assert_array_equal(stepped.learn(steps=300).returns, history.returns)
    for k, steps in enumerate([1, 40, 7, 100, 2, 150]):
        if k % 3 == 1:
            cut.train = partial(fastrl.DQN.train, cut)  # Python takes over in mid-episode.
        returns.extend(cut.learn(steps=steps).returns)
        cut = reloaded(cut, tmp_path, **given)
    np.testing.assert_array_equal(returns, history.returns)
    for other in stepped, cut:
        assert_same_bits(compiled, other)
        np.testing.assert_equal(*(x.buffer.take(x.buffer.indices) for x in (compiled, other)))
        assert compiled.metrics["epsilon" if compiled.policy is None else "steps"] > 0
    assert stepped.metrics["loss"] == compiled.metrics["loss"]


def test_an_id_and_its_env_object_teach_the_same():
    agents = [fastrl.DQN(env, **BRISK, seed=0) for env in ("CartPole-v1", gym.make("CartPole-v1"))]
    np.testing.assert_array_equal(*(agent.learn(steps=300).lengths for agent in agents))
    np.testing.assert_allclose(*(weights(agent.network) for agent in agents), atol=1e-5)
    np.testing.assert_array_equal(*(agent.evaluate(episodes=5) for agent in agents))


@pytest.mark.parametrize("name", ["CartPole-v1", "Blackjack-v1"])
def test_copies_of_an_id_are_a_vector_env(name, tmp_path):
    vector = SyncVectorEnv([partial(gym.make, name)] * 3, autoreset_mode=AutoresetMode.SAME_STEP)
    agents = [fastrl.DQN(x, **n, **BRISK, seed=0) for x, n in ((name, {"n_envs": 3}), (vector, {}))]
    np.testing.assert_array_equal(*(agent.learn(episodes=11).lengths for agent in agents))
    np.testing.assert_allclose(*(weights(agent.network) for agent in agents), atol=1e-5)
    assert len(agents[0].evaluate(episodes=2)) == 2
    for other in reloaded(agents[0], tmp_path), copy.deepcopy(agents[0]):
        assert (len(other.learn(episodes=4)), other.n_envs) == (4, 3)


@pytest.mark.parametrize("env", [lambda: world(9), lock], ids=["model", "masked"])
def test_a_compiled_evaluation_is_the_one_in_python(env):
    agent = fastrl.DQN(env(), seed=0)
    stepped = gym.Wrapper(agent._collector.source.to_gymnasium())
    np.testing.assert_array_equal(agent.evaluate(), agent.evaluate(env=stepped))


@numba.njit
def replay(agent, obs, actions, rewards, next_obs, terminated, truncated, valid, durations):
    chosen = np.zeros(len(obs), np.int64)
    for t in range(len(obs)):
        chosen[t] = agent.act(obs[t], valid=valid[t])
        step = obs[t], actions[t], rewards[t], next_obs[t], terminated[t], truncated[t]
        agent.observe(*step, next_valid=valid[t + 1], duration=durations[t])
    agent.end_episode()
    return chosen, agent.steps


def recorded(dtype=np.float32):
    rows = random_rows(90, dtype=dtype, masks=True, durations=True)
    for row in rows:
        row.next_valid = np.ones(4, bool) if row.next_valid is None else row.next_valid
    columns = [np.array(x) for x in zip(*(vars(row).values() for row in rows), strict=True)]
    columns[0], columns[3] = columns[0].astype(float), columns[3].astype(float)
    columns[6] = np.vstack([np.ones(4, bool), columns[6]])
    return rows, columns


def through_python(agent, rows, valid):
    chosen = []
    for row, flags in zip(rows, valid, strict=False):
        chosen.append(agent.act(row.obs, valid=flags))
        row.show(agent)
    agent.end_episode()
    return chosen


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int8])
def test_a_numba_loop_has_the_bits_of_python(dtype):
    rows, columns = recorded(dtype)
    settings = BRISK | ALL | {"obs_shape": 3, "obs_dtype": dtype, "n_actions": 4, "seed": 0}
    jitted, plain = fastrl.DQN(**settings), InPython(**settings)
    chosen, steps = replay(jitted, *columns)
    assert (chosen.tolist(), steps) == (through_python(plain, rows, columns[6]), 90)
    assert_same_bits(jitted, plain)


class Struct(ctypes.Structure):
    _INT, _POINTER, _REAL = ctypes.c_int64, ctypes.c_void_p, ctypes.c_double
    _OBSERVED = _POINTER, _INT, _REAL, _POINTER, _INT, _INT, _REAL, _POINTER
    _fields_ = (
        ("sizes", _INT * 4),
        ("core", _POINTER),
        ("act", ctypes.CFUNCTYPE(ctypes.c_int32, _POINTER, _POINTER, _POINTER, _INT, _INT)),
        ("observe", ctypes.CFUNCTYPE(ctypes.c_int32, _POINTER, *_OBSERVED)),
    )

    def take(self, state, action=0, reward=0.0, next_state=(1, 1, 1), flags=0, valid=None, **rest):
        here, there = (None if x is None else np.array(x, float) for x in (state, next_state))
        mask = None if valid is None else np.array(valid, np.uint8)
        a, b, m = (None if x is None else x.ctypes.data for x in (here, there, mask))
        options = rest.get("env", 0), rest.get("duration", 1.0)
        return self.observe(self.core, a, action, reward, b, flags, *options, m)

    def choose(self, state, valid=None):
        here, mask = np.array(state, float), np.array(valid or [], np.uint8)
        return self.act(self.core, here.ctypes.data, valid and mask.ctypes.data, 0, 0)


def test_c_has_the_bits_of_python_also_after_a_state_is_loaded():
    rows, columns = recorded()
    settings = BRISK | ALL | {"obs_shape": 3, "n_actions": 4, "seed": 0}
    agent, plain = fastrl.DQN(**settings), InPython(**settings)
    learner, chosen = Struct.from_address(agent.address), []
    for t, row in enumerate(rows):
        chosen.append(learner.choose(row.obs, columns[6][t].tolist()))
        step = row.obs, row.action, row.reward, row.next_obs, row.terminated + 2 * row.truncated
        assert learner.take(*step, row.next_valid, duration=row.duration) == codes.OK
        if t == 50:
            agent.load_state_dict(agent.state_dict())
    assert (list(learner.sizes), chosen) == ([0, 3, 4, 1], through_python(plain, rows, columns[6]))
    assert_same_bits(agent, plain)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"state": None}, codes.BAD_STATE),
        ({"state": (1, 1, 256)}, codes.BAD_STATE),
        ({"state": (1, 1, 2)}, codes.BROKEN_EPISODE),
        ({"next_state": (0, 0.5, 0)}, codes.BAD_NEXT_STATE),
        ({"next_state": (0, np.nan, 0)}, codes.BAD_NEXT_STATE),
        ({"action": 4}, codes.BAD_ACTION),
        ({"action": 3}, codes.ACTION_NOT_VALID),
        ({"reward": 1e39}, codes.BAD_REWARD),
        ({"duration": -1}, codes.BAD_DURATION),
        ({"env": 1}, codes.BAD_ENV_INDEX),
        ({"valid": [0, 2, 0, 0]}, codes.BAD_MASK),
        ({"valid": [0, 0, 0, 0]}, codes.NO_VALID_ACTION),
    ],
)
def test_c_is_refused_with_nothing_changed(change, code):
    agent = fastrl.DQN(obs_shape=3, obs_dtype="uint8", n_actions=4, n_steps=2, seed=0)
    learner = Struct.from_address(agent.address)
    assert learner.take((0, 0, 0), valid=[1, 1, 1, 0]) == codes.OK
    before = pickle.dumps(agent)
    assert learner.take(**{"state": (1, 1, 1)} | change) == code
    assert learner.choose((1, 1, 1)) == codes.MASK_MISSING
    assert pickle.dumps(agent) == before
    assert learner.take((1, 1, 1), next_state=(2, 2, 2)) == codes.OK
    assert learner.choose((2, 2, 2), [1, 0, 0, 0]) == codes.NO_NEXT_MASK


@pytest.mark.parametrize(
    ("kind", "options", "reason"),
    [
        (InPython, {}, "its own update_target"),
        (fastrl.DQN, {"network": own_module()}, "runs in torch"),
        (fastrl.DQN, {"policy": lambda _: 0}, "a Python function"),
    ],
)
def test_compiled_code_is_refused_an_agent_that_needs_python(kind, options, reason):
    with pytest.raises(TypeError, match=reason):
        _ = kind(obs_shape=3, n_actions=4, **options).address


def test_the_pool_of_frames_grows_under_a_compiled_rule():
    agent = fastrl.DQN(obs_shape=300, n_actions=2, hidden=4, **BRISK, seed=0)
    obs, before = np.random.default_rng(0).random((400, 300), np.float32), agent.buffer.nbytes
    for state, next_state in zip(obs[::2], obs[1::2], strict=True):
        agent.observe(state, 0, 0.0, next_state, True)
    assert agent.buffer.nbytes > before
    np.testing.assert_array_equal(agent.buffer.take(range(200)).next_obs, obs[1::2])


def test_a_buffer_that_was_loaded_in_place_is_the_one_that_teaches():
    taught, loaded = (
        fastrl.DQN(obs_shape=3, n_actions=4, learning_rate=1e-3, seed=0) for _ in "ab"
    )
    loaded.act(np.zeros(3))
    for row in random_rows(20):
        row.show(taught)
    loaded.buffer.load_state_dict(taught.buffer.state_dict())
    taught.train(3), loaded.train(3)
    np.testing.assert_array_equal(weights(loaded.network), weights(taught.network))
    loaded.buffer.load_state_dict(fastrl.ReplayBuffer(5, 9).state_dict())
    with pytest.raises(ValueError, match="does not hold this agent's transitions"):
        loaded.train()


def test_divergence_in_the_loop_spares_the_weights():
    agent = fastrl.DQN("CartPole-v1", **BRISK, **PLAIN, optimizer="sgd", learning_rate=1.0, seed=0)
    agent.network.head.bias.data.fill_(1e4)
    with pytest.raises(FloatingPointError, match="no longer finite"):
        agent.learn(steps=10_000)
    assert np.isfinite(weights(agent.network)).all()
    assert agent.steps == len(agent.buffer) < 200


def test_ctrl_c_stops_heavy_updates_that_follow_cheap_steps():
    heavy = {"hidden": (256, 256), "batch_size": 256, "train_freq": 1, "learning_starts": 50_000}
    agent = fastrl.DQN("CartPole-v1", **heavy, seed=0)

    def interrupt():
        while not agent.updates:
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    agent.learn(steps=1)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        agent.learn(steps=60_000)
    assert 0 < agent.updates < 2000


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "cpu"),
        ({"hidden": (256, 256), "dueling": False}, "cpu"),
        ({"hidden": (256, 256), "batch_size": 512}, "cuda"),
        ({"hidden": (1024, 1024)}, "cuda"),
        ({"network": own_module()}, "cuda"),
        ({"optimizer": torch.optim.RMSprop}, "cuda"),
        ({"obs_shape": (1, 5, 5)}, "cuda"),
        ({"device": "cuda"}, "cuda"),
    ],
)
def test_auto_keeps_only_a_small_mlp_from_the_gpu(options, expected):
    with MockGpu().plugged_in():
        agent = fastrl.DQN(**{"obs_shape": 3, "n_actions": 4, "buffer_size": 9} | options)
        for each in agent, copy.deepcopy(agent):
            assert each.device.type == expected
            assert isinstance(each._trainer.model, CompiledMlp) == (expected == "cpu")
