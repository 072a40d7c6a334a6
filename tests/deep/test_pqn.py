"""PQN against a textbook loop, through each of its paths."""

import copy
import os
import pickle
import signal
import threading
import time

import gymnasium as gym
import numba
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from torch import nn

import fastrl
from fastrl._deep import pqn

from ..core.learners import corridor
from ..io.helpers import reloaded
from ..third_party.helpers import register_minatar, returns
from .gpus import MockGpu
from .helpers import Catch, Counter, assert_same_bits, learnt, own_module, random_rows, weights

SMALL = {"hidden": 8, "rollout_size": 22, "batch_size": 8, "epochs": 2, "seed": 0}
EXTRAS = {"masks": True, "durations": True}
IMAGES = {"shape": (2, 8, 8), "dtype": np.uint8}


class PlainPQN:
    """PQN with autograd and torch.optim. Of the agent it takes the first weights and the draws."""

    def __init__(self, agent):
        self.agent, self.rng = agent, copy.deepcopy(agent._explorer.rng)
        self.network = copy.deepcopy(agent.network).cpu()
        named = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}
        self.optimizer = named.get(agent.optimizer, agent.optimizer)(self.network.parameters(), 1.0)

    def lambda_return(self, rows):
        """That of the first of one env's rows."""
        row, agent = rows[0], self.agent
        reward = np.clip(row.reward, -1, 1) if agent.clip_rewards else row.reward
        if row.terminated:
            return reward
        q = self.network.eval()(torch.tensor(row.next_obs).float()[None])[0].detach().numpy()
        ahead = float(q.max() if row.next_valid is None else q[row.next_valid].max())
        if len(rows) > 1 and not row.truncated:
            ahead = (1 - agent.lam) * ahead + agent.lam * self.lambda_return(rows[1:])
        return reward + agent.gamma**row.duration * ahead

    def minibatches(self, size):
        order = []
        for row in range(size):
            order.append(row)
            other = int(self.rng.random() * (row + 1))
            order[row], order[other] = order[other], row
        n = -(-size // self.agent.batch_size)
        return [order[k * size // n : (k + 1) * size // n] for k in range(n)]

    def learn(self, rollout, rate):
        """Return the losses of a list of (env, row)."""
        later = ([r for e, r in rollout[k:] if e == env] for k, (env, _) in enumerate(rollout))
        targets = torch.tensor([self.lambda_return(rows) for rows in later]).float()
        obs = torch.tensor(np.array([row.obs for _, row in rollout])).float()
        actions, losses = torch.tensor([row.action for _, row in rollout]), []
        self.optimizer.param_groups[0]["lr"] = rate
        for _ in range(self.agent.epochs):
            for rows in self.minibatches(len(rollout)):
                q = self.network.train()(obs[rows]).gather(1, actions[rows, None])[:, 0]
                loss = nn.functional.mse_loss(q, targets[rows])
                self.optimizer.zero_grad()
                loss.backward()
                if self.agent.max_grad_norm is not None:
                    nn.utils.clip_grad_norm_(self.network.parameters(), self.agent.max_grad_norm)
                self.optimizer.step()
                losses.append(loss.item())
        return losses


def interleaved(n, data):
    """The rows of three envs, which arrive in no fixed order."""
    streams = [iter(random_rows(n, **data, seed=env)) for env in range(3)]
    envs = np.random.default_rng(0).integers(3, size=n).tolist()
    return [(env, next(streams[env])) for env in envs]


def without_env(obs, **options):
    spaces = {"obs_shape": obs.shape, "obs_dtype": obs.dtype, "n_actions": 4, "n_envs": 3}
    return fastrl.PQN(**spaces, **SMALL | {"gamma": 0.9, "device": "cpu"} | options)


def check_against_plain_pqn(data=None, rollouts=10, **options):
    size, rate = SMALL["rollout_size"], fastrl.Linear(3e-3, 1e-3, 150)
    rows = interleaved(rollouts * size, data or {})
    agent = without_env(rows[0][1].obs, learning_rate=rate, **options)
    plain, before, losses = PlainPQN(agent), learnt(agent.network), []
    for stop in range(size, len(rows) + 1, size):
        for env, row in rows[stop - size : stop]:
            row.show(agent, env_index=env)
        losses += plain.learn(rows[stop - size : stop], rate(stop))
        np.testing.assert_allclose(agent.loss, losses[-1], rtol=1e-4)
    assert agent.updates == len(losses)
    assert agent.metrics["loss"] == pytest.approx(np.mean(losses), rel=1e-4)
    moved = abs(learnt(plain.network) - before).max()
    np.testing.assert_allclose(learnt(agent.network), learnt(plain.network), atol=1e-3 * moved)


OPTIONS = {
    "plain": {},
    "masks and durations": {"data": EXTRAS, "hidden": (20, 7)},
    "one step": {"lam": 0},
    "whole returns": {"lam": 1, "data": EXTRAS},
    "no norms": {"layer_norm": False},
    "linear": {"hidden": ()},
    "one batch": {"batch_size": 100, "epochs": 5},
    "clipped": {"optimizer": "sgd", "max_grad_norm": 0.5, "clip_rewards": True},
    "from Python": {"policy": lambda obs: 0, "data": EXTRAS, "clip_rewards": True},
    "RAdam": {"optimizer": torch.optim.RAdam, "max_grad_norm": 0.5, "data": EXTRAS},
    "own": {"network": own_module(nn.BatchNorm1d(16)), "hidden": None, "optimizer": "sgd"},
    "images": {"data": IMAGES, "optimizer": "sgd", "rollouts": 4},
    "bytes": {"data": IMAGES, "network": "mlp", "optimizer": "sgd", "rescale": False},
}


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_it_is_the_textbook_loop(options):
    check_against_plain_pqn(**options)


@pytest.mark.parametrize("name", ["masks and durations", "clipped", "own", "images"])
def test_it_is_the_textbook_loop_on_a_mocked_gpu(name):
    with MockGpu().plugged_in():
        check_against_plain_pqn(**OPTIONS[name] | {"rollouts": 3}, device="cuda")


def test_no_update_on_a_gpu_reads_a_result():
    rows, reads = interleaved(22, {}), []
    for epochs in 1, 9:
        with MockGpu().plugged_in() as gpu:
            agent = without_env(rows[0][1].obs, epochs=epochs, device="cuda")
            for env, row in rows:
                row.show(agent, env_index=env)
            reads.append(gpu.reads)
    assert (agent.updates, reads[1]) == (27, reads[0])


def test_without_lambda_it_finds_the_optimal_values_from_any_behaviour():
    rate = fastrl.Exponential(3e-3, 1e-5, 150_000)
    agent = fastrl.PQN(corridor(), lam=0, gamma=0.9, epsilon=1, learning_rate=rate, seed=0)
    agent.learn(steps=150_000)
    exact = fastrl.solve(corridor(time_limit=None), gamma=0.9).q
    np.testing.assert_allclose(agent.values(np.arange(4)), exact[:4], atol=0.03)


class InPython(fastrl.PQN):
    def observe(self, *transition, **options):
        super().observe(*transition, **options)


@pytest.mark.parametrize("env", ["CartPole-v1", corridor()], ids=["compiled env", "model"])
def test_the_compiled_loop_has_the_bits_of_a_loop_in_python(env):
    agents = [kind(env, n_envs=5, **SMALL) for kind in (fastrl.PQN, InPython)]
    lengths = [agent.learn(steps=300).lengths.tolist() for agent in agents]
    assert lengths[0] == lengths[1] != []
    assert_same_bits(*agents)


def test_a_users_numba_loop_has_the_bits_of_one_in_python():
    def loop(agent, states):
        for t in range(len(states) - 1):
            agent.observe(states[t], agent.act(states[t]), t % 3, states[t + 1], t % 7 == 0, False)

    states = np.random.default_rng(0).normal(size=(100, 3))
    agents = [fastrl.PQN(obs_shape=3, n_actions=2, **SMALL) for _ in range(2)]
    loop(agents[0], states)
    numba.njit(loop)(agents[1], states)
    assert_same_bits(*agents)


@pytest.mark.parametrize("network", [None, own_module(n_inputs=4, n_outputs=2)], ids=["mlp", "own"])
def test_a_run_is_the_same_however_it_is_cut_and_saved(network, tmp_path):
    options = SMALL | {"hidden": None if network else 8, "network": network}
    whole, cut = (fastrl.PQN("CartPole-v1", n_envs=5, **options) for _ in range(2))
    whole.learn(steps=200)
    for steps in 1, 21, 3, 60, 115:
        cut.learn(steps=steps)
        cut.evaluate(episodes=1)
        cut = reloaded(cut, tmp_path, **{"network": network} if network else {})
    assert_same_bits(whole, cut)


def test_stages_that_are_put_off_give_the_same_bits_and_callbacks(monkeypatch):
    def run():
        agent, seen = fastrl.PQN("CartPole-v1", n_envs=5, **SMALL), []
        agent.learn(steps=110, every=11, callback=lambda agent: seen.append(agent.updates))
        return agent, seen

    at_once, expected = run()
    monkeypatch.setattr(pqn, "_WORK_PER_CALL", 1)
    put_off, seen = run()
    assert seen == expected == [0, 6, 6, 12, 12, 18, 18, 24, 24, 30]
    assert_same_bits(at_once, put_off)


@pytest.mark.parametrize("optimizer", ["adam", torch.optim.Adam], ids=["compiled", "torch"])
def test_ctrl_c_stops_within_a_rollouts_updates_and_loses_nothing(optimizer):
    def interrupt():
        while not agent.updates:
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    heavy = {"hidden": (256, 256), "rollout_size": 256, "batch_size": 256, "epochs": 200}
    heavy |= {"learning_rate": 1e-4, "optimizer": optimizer, "seed": 0}
    agent, whole = (fastrl.PQN("CartPole-v1", **heavy) for _ in range(2))
    whole.learn(steps=300)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        agent.learn(steps=10**9)
    assert (agent.steps, agent.updates < 200) == (256, True)
    resumed, by_hand = pickle.loads(pickle.dumps(agent)), copy.deepcopy(agent)
    for each in agent, resumed:
        each.learn(steps=44)
        assert_same_bits(whole, each)
    by_hand.end_episode()
    by_hand.observe(np.zeros(4), 0, 0.0, None, True, env_index=0)
    np.testing.assert_array_equal(weights(by_hand.network), weights(whole.network))


@pytest.mark.parametrize("optimizer", ["sgd", torch.optim.SGD], ids=["compiled", "torch"])
def test_divergence_spoils_no_weight_and_drops_the_rollout(optimizer):
    options = SMALL | {"rollout_size": 2, "optimizer": optimizer}
    agent = fastrl.PQN(n_states=2, n_actions=2, **options)
    before = weights(agent.network)
    with pytest.raises(FloatingPointError, match="no longer finite"):
        agent.observe([0, 1], 0, [1e30, 0], 0, True)
    np.testing.assert_array_equal(weights(agent.network), before)
    agent.observe([0, 1], 0, [1, 0], 0, True)
    assert agent.updates == 2


def test_a_rate_that_is_too_high_raises_in_the_loop():
    agent = fastrl.PQN("CartPole-v1", optimizer="sgd", learning_rate=1, layer_norm=False, seed=0)
    with pytest.raises(FloatingPointError, match="lower the learning rate"):
        agent.learn(steps=10**5)
    assert np.isfinite(weights(agent.network)).all()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env_gives_its_true_transitions(mode):
    class Recording(InPython):
        def observe(self, *columns, env_index, **options):
            for env, *row in zip(env_index, *columns, strict=True):
                twin.observe(row[0], row[1] - 5, *row[2:], env_index=env)
                assert row[3] == row[0] + 1
            super().observe(*columns, env_index=env_index, **options)

        def act(self, states, **options):
            return super().act(states, greedy=True, **options)

    class Copying(Counter):
        def step(self, action):
            count, *rest = super().step(action)
            return count.copy(), *rest

    twin = fastrl.PQN(obs_shape=1, n_actions=2, n_envs=3, **SMALL)
    agent = Recording(SyncVectorEnv([Copying] * 3, autoreset_mode=mode), **SMALL)
    agent.learn(steps=100)
    assert_same_bits(agent, twin)


def test_what_can_be_copied_gets_32_envs():
    envs = "CartPole-v1", "FrozenLake-v1", corridor(), gym.make("CartPole-v1"), None
    sizes = [{}] * 4 + [{"n_states": 2, "n_actions": 2}]
    agents = [fastrl.PQN(env, **size) for env, size in zip(envs, sizes, strict=True)]
    assert [agent.n_envs for agent in agents] == [32, 32, 32, 1, 1]
    assert all(agent.layer_norm for agent in agents)
    with pytest.raises(TypeError, match="pass a vector env"):
        fastrl.PQN(gym.make("CartPole-v1"), n_envs=4)
    with pytest.raises(TypeError, match="n_envs is given beside an env"):
        fastrl.PQN(gym.make_vec("CartPole-v1", 2), n_envs=4)


def test_the_masks_of_an_env_bar_actions():
    agent = fastrl.PQN("Taxi-v4", valid="action_mask", n_envs=4, **SMALL)
    history = agent.learn(episodes=4)
    assert (history.returns >= -history.lengths).all()  # A wrong pickup or dropoff costs 10.


def test_a_file_keeps_the_settings_and_takes_another_number_of_envs(tmp_path):
    settings = {"layer_norm": False, "lam": 0.5, "gamma": 0.5, "max_grad_norm": 2.0}
    agent = fastrl.PQN("CartPole-v1", n_envs=5, clip_rewards=True, **settings, **SMALL)
    agent.learn(steps=20)
    loaded = reloaded(agent, tmp_path, env=gym.make_vec("CartPole-v1", 2))
    assert {name: getattr(loaded, name) for name in settings} == settings
    loaded.learn(steps=2)
    assert (loaded.n_envs, loaded.updates, loaded.clip_rewards) == (2, 6, True)


@pytest.mark.parametrize(
    ("name", "value"),
    [("actions", 2), ("successors", 0), ("successors", 9), ("latest", 9), ("obs", 5)],
)
def test_a_rollout_that_points_outside_itself_is_refused(name, value):
    agent = fastrl.PQN(corridor(), n_envs=2, **SMALL)
    agent.learn(steps=9)
    state = agent.state_dict()
    state["rollout"][name][0] = value
    with pytest.raises((ValueError, IndexError), match=rf"{name}\[0\] is {value}"):
        agent.load_state_dict(state)


def test_a_rollout_beyond_the_memory_is_refused():
    with pytest.raises(MemoryError, match="rollout_size is 16,777,216"):
        fastrl.PQN(obs_shape=(4, 84, 84), n_actions=2, hidden=1, rollout_size=2**24)


def test_it_learns_from_pixels_and_exports():
    rates = {"epsilon": fastrl.Linear(1, 0.05, 3000), "learning_rate": 2e-3}
    agent = fastrl.PQN(SyncVectorEnv([Catch] * 16), rollout_size=128, **rates, seed=0)
    agent.learn(steps=6000)
    assert agent.evaluate(episodes=50).mean() == 1
    obs = Catch().reset(seed=0)[0][None]
    np.testing.assert_allclose(agent.to_torch()(torch.tensor(obs)), agent.values(obs), atol=1e-5)


def test_a_game_runs_in_the_emulators_vector_env_and_reopens(tmp_path):
    agent = fastrl.PQN.atari("ALE/Asterix-v5", n_envs=2, hidden=8, rollout_size=256, seed=0)
    history = agent.learn(episodes=1)
    assert type(agent._collector.env).__name__ == "AtariVectorEnv"
    assert history.returns[0] % 50 == 0 < history.returns[0]  # These are not clipped.
    with pytest.warns(RuntimeWarning, match="cut at max_steps=3"):
        assert len(agent.evaluate(episodes=1, max_steps=3)) == 1
    for twin in reloaded(agent, tmp_path), copy.deepcopy(agent):
        twin.learn(steps=3)
        assert (twin.n_envs, twin.steps, twin.clip_rewards) == (2, agent.steps + 3, True)
    with pytest.raises(ValueError, match="game is 'CartPole-v1'; expected the id of a game"):
        fastrl.PQN.atari("CartPole-v1")


@pytest.mark.long
@pytest.mark.parametrize("env", ["CartPole-v1", "Acrobot-v1"])
def test_the_defaults_learn(env):
    scores, began = [], time.process_time()
    for seed in range(100, 110):
        agent = fastrl.PQN(env, seed=seed)
        agent.learn(steps=500_000)
        scores.append(agent.evaluate(episodes=100).mean())
    print(f"{env}: {np.round(sorted(scores))}, {(time.process_time() - began) / 10:.1f} s a seed")
    assert sorted(scores)[1] >= 475 if env == "CartPole-v1" else np.median(scores) >= -110


@pytest.mark.long
def test_the_defaults_learn_taxi():
    """A policy that never delivers scores -200. Some seeds still loop from some starts."""
    agents = [fastrl.PQN("Taxi-v4", seed=seed) for seed in range(100, 105)]
    for agent in agents:
        agent.learn(steps=500_000)
    print(scores := [agent.evaluate().mean() for agent in agents])
    assert np.median(scores) > 0


@pytest.mark.long
def test_the_defaults_play_minatars_breakout():
    """Random play earns about 0.5."""
    register_minatar()
    agent = fastrl.PQN("MinAtar/Breakout-v1", seed=1)
    agent.learn(steps=400_000)
    print(score := returns(agent, 50, 2000).mean())
    assert score >= 10
