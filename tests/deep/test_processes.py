"""The deep learners beside torch's threads, and in other threads and processes."""

import copy
import multiprocessing.reduction
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import fastrl

from .helpers import BRISK, assert_same_bits


class Watching(nn.Linear):
    def forward(self, obs):
        self.threads = torch.get_num_threads()
        return super().forward(obs)


@pytest.mark.parametrize(("width", "threads"), [(4, 1), (2**17, 2)])
def test_only_large_batches_get_torchs_threads(width, threads):
    agent = fastrl.DQN(obs_shape=width, n_actions=2, network=Watching(width, 2), buffer_size=1)
    agent.observe(np.zeros(width), 0, 1, None, True, False)
    torch.set_num_threads(2)
    agent.train()
    assert (agent.network.threads, torch.get_num_threads()) == (threads, 2)


def learnt(agent):
    agent.learn(steps=60)
    return agent


def agents():
    return [
        fastrl.DQN("CartPole-v1", **BRISK, prioritized=True, seed=0),
        fastrl.DeepSarsa("CartPole-v1", seed=0),
    ]


def test_agents_in_threads_do_not_disturb_each_other():
    torch.set_num_threads(2)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(learnt, agents()))
    for result, expected in zip(results, map(learnt, agents()), strict=True):
        assert_same_bits(result, expected)
    assert torch.get_num_threads() == 2


def test_threads_may_ask_one_agent_for_values():
    agent, obs = fastrl.DQN(obs_shape=4, n_actions=2, seed=0), np.arange(16.0).reshape(4, 4)
    expected = [agent.values(row) for row in obs]

    def ask(k):
        return all(np.array_equal(agent.values(obs[k]), expected[k]) for _ in range(500))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(ask, range(4)))


def test_no_other_thread_uses_an_agent_that_learns():
    def meddle(agent):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(agent.values, np.zeros(4)).result()

    with pytest.raises(RuntimeError, match="learning in another thread"):
        agents()[0].learn(steps=1, callback=meddle)


@pytest.mark.long
def test_an_agent_goes_to_a_spawned_process_and_back():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for agent in map(learnt, agents()):
            result = pool.submit(agent.evaluate, episodes=3).result()
            np.testing.assert_array_equal(result, agent.evaluate(episodes=3))
            assert_same_bits(pool.submit(copy.copy, agent).result(), agent)


def test_an_agent_learns_on_after_its_tensors_move_to_shared_memory():
    undisturbed, sent = (learnt(agents()[0]) for _ in range(2))
    multiprocessing.reduction.ForkingPickler.dumps(sent)
    sent.network.share_memory()
    assert_same_bits(learnt(sent), learnt(undisturbed))


FORKING = """
import os, signal, numpy as np, torch, fastrl
torch.set_num_threads(2)
agent = fastrl.DQN(obs_shape=512, n_actions=2, hidden=512, prioritized=True, device="cpu", seed=0)
agent.observe(np.ones(512), 0, 1, None, True, False)
agent.train()
if not os.fork():
    signal.alarm(60)
    agent.train()
    os._exit(agent.updates)
print(os.waitstatus_to_exitcode(os.wait()[1]), torch.get_num_threads())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="torch supports fork only on Linux")
def test_a_child_that_is_forked_after_threaded_work_carries_on():
    result = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True)
    assert result.stdout == "2 2\n", result.stderr
