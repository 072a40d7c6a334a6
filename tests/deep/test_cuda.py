"""The GPU's code path: on a real GPU if there is one, and with torch's CUDA calls mocked."""

import copy
import gc
import pickle
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

import fastrl
from fastrl._deep.devices import resolve
from fastrl._io.fields import Fields

from .gpus import POOL, REAL, MockGpu
from .helpers import (
    BRISK,
    assert_same_bits,
    check_against_plain_dqn,
    own_module,
    random_rows,
    seeded_module,
    weights,
)
from .test_target_function import greedy

pytestmark = pytest.mark.filterwarnings(
    "ignore:Synchronization debug mode", "ignore:Attempting to run cuBLAS"
)

ALL = {"double": True, "n_steps": 3, "prioritized": True}
EXTRAS = {"masks": True, "durations": True}
IMAGES = {"shape": (2, 36, 36), "dtype": np.uint8}
KINDS = {
    "plain": {},
    "clipped sgd": {"optimizer": "sgd", "max_grad_norm": 0.5, "data": EXTRAS},
    "all": ALL | {"dueling": True, "data": EXTRAS},
    "own": {"network": own_module(nn.BatchNorm1d(16)), "optimizer": "sgd", "double": True},
    "images": {"hidden": 16, "optimizer": "sgd", "data": IMAGES},
}


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory, self.head = nn.GRU(1, 4, batch_first=True), nn.Linear(4, 4)

    def forward(self, obs):
        self.memory.flatten_parameters()
        return self.head(self.memory(obs.unsqueeze(2))[1][0])


@pytest.fixture(params=["mock", REAL])
def gpu(request):
    """The mock, or None for a real GPU."""
    if request.param == "mock":
        with MockGpu().plugged_in() as mock:
            yield mock
        return
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield None


def filled(device, data=None, **options):
    rows = random_rows(60, **data or {})
    spaces = {"obs_shape": rows[0].obs.shape, "obs_dtype": rows[0].obs.dtype, "n_actions": 4}
    agent = fastrl.DQN(**spaces, **BRISK | options, gradient_steps=0, device=device, seed=0)
    for row in rows:
        row.show(agent)
    return agent, rows


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
@pytest.mark.parametrize("options", KINDS.values(), ids=KINDS)
def test_updates_match_plain_autograd(gpu, graph, options):
    """Warm-up steps count, the learning rate changes, and every replay gets a new batch."""
    agent = check_against_plain_dqn(7, 2, device="cuda", cuda_graph=graph, rtol=5e-4, **options)
    assert agent.updates == 14
    if gpu:
        assert (gpu.captures, gpu.replays > 3) == (graph, graph)


def test_a_users_target_function_gets_tensors_on_the_gpu(gpu):
    check_against_plain_dqn(3, 2, device="cuda", rtol=5e-4, target=greedy, data=EXTRAS)


def test_a_graph_sees_a_buffer_that_fills_and_schedules_that_move(gpu):
    rates = {"epsilon": fastrl.Linear(1, 0, 200), "learning_rate": fastrl.Linear(0.01, 0, 200)}
    eager, graphed = (
        fastrl.DQN("CartPole-v1", **BRISK, **rates, device="cuda", cuda_graph=graph, seed=0)
        for graph in (False, True)
    )
    histories = [agent.learn(steps=200) for agent in (eager, graphed)]
    np.testing.assert_array_equal(histories[0].lengths, histories[1].lengths)
    np.testing.assert_allclose(weights(graphed.network), weights(eager.network), atol=1e-4)
    before = weights(graphed.network)
    graphed.learn(steps=40)
    np.testing.assert_array_equal(weights(graphed.network), before)  # the rate is 0 by now


def test_loading_a_checkpoint_keeps_a_graph_right(gpu):
    agent, _ = filled("cuda", cuda_graph=True)
    for _ in range(5):
        agent.train()
    checkpoint = copy.deepcopy(agent)
    agent.network.load_state_dict({k: 0 * v for k, v in agent.network.state_dict().items()})
    agent.network.load_state_dict(checkpoint.network.state_dict())
    agent._trainer.optimizer.load_state_dict(Fields(checkpoint.state_dict()))
    for each in (agent, checkpoint) * 6:
        each.train()
    assert_same_bits(agent, checkpoint)


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
def test_a_pickle_carries_on_with_the_same_bits(gpu, graph):
    agent = fastrl.DQN("CartPole-v1", **BRISK, **ALL, device="cuda", cuda_graph=graph, seed=0)
    agent.learn(steps=60)
    other = pickle.loads(pickle.dumps(agent))
    for each in (agent, other):
        each.learn(steps=60)
    assert_same_bits(agent, other)


def test_batches_survive_a_host_that_runs_ahead(gpu):
    options = {"batch_size": 512, "optimizer": "sgd", "learning_rate": 0.05}
    (agent, _), (expected, _) = filled("cuda", **options), filled("cpu", **options)
    agent.train()
    if not gpu:
        torch.cuda._sleep(10**9)  # so that the copies below wait in the queue
    agent.train(8)
    expected.train(9)
    np.testing.assert_allclose(weights(agent.network), weights(expected.network), atol=1e-5)


@pytest.mark.parametrize("kind", ["plain", "clipped sgd", "own", "images"])
def test_no_update_waits_for_a_result(gpu, kind):
    agent, _ = filled("cuda", **KINDS[kind])
    agent.train(3)
    if gpu:
        reads = gpu.reads
        agent._replayer.train(3, 1e-3, 1.0)
        assert gpu.reads == reads
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        agent._replayer.train(3, 1e-3, 1.0)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_the_schedule_does_not_wait_for_its_updates():
    with MockGpu().plugged_in() as gpu:
        agent = fastrl.DQN(obs_shape=3, n_actions=4, **BRISK, seed=0)
        for row in random_rows(60):
            row.show(agent)
    assert (agent.updates, gpu.reads) == (10, 0)


def test_a_loss_that_is_not_finite_raises(gpu):
    rule = {"optimizer": "sgd", "loss": "squared", "learning_rate": 1.0, "max_grad_norm": None}
    for prioritized in (False, True):
        agent, _ = filled(
            "cuda", **rule, data={"dtype": np.uint8}, hidden=(), prioritized=prioritized, beta=0.0
        )
        with pytest.raises(FloatingPointError, match="no longer finite"):
            agent.train(1000)


@pytest.mark.parametrize("n_steps", [1, 4])
@pytest.mark.parametrize("kind", [fastrl.DeepSarsa, fastrl.DeepTD])
def test_the_on_policy_learners_match_the_cpu(gpu, kind, n_steps):
    agents = [kind("CartPole-v1", n_steps=n_steps, device=d, seed=0) for d in ("cuda", "cpu")]
    for agent in agents:
        agent.learn(steps=100)
    np.testing.assert_allclose(*(weights(agent.network) for agent in agents), atol=1e-5)


def test_dropout_leaves_the_generators_alone(gpu):
    states = torch.cuda.get_rng_state if not gpu else torch.get_rng_state
    module, before = own_module(nn.Dropout()), states()
    (agent, _), (other, _) = (filled("cuda", network=module) for _ in range(2))
    agent.train(3)
    other.train(3)
    assert_same_bits(agent, other)
    assert torch.equal(states(), before)
    with pytest.raises(ValueError, match="without random layers"):
        filled("cuda", network=module, cuda_graph=True)


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
def test_a_recurrent_module_learns_though_it_moves_its_weights(gpu, graph, monkeypatch):
    def as_cudnn_does(layer):
        with torch.no_grad():
            for weight in layer._flat_weights:
                if weight.device.type == "cuda":
                    weight.set_(weight.clone())

    if gpu:
        monkeypatch.setattr(nn.RNNBase, "flatten_parameters", as_cudnn_does)
    options = {"network": seeded_module(Recurrent), "optimizer": "sgd", "double": True}
    (agent, rows), (expected, _) = (filled(d, **options, cuda_graph=graph) for d in ("cuda", "cpu"))
    for each in (agent, expected) * 6:
        each.train()
        each.values(rows[0].obs)
        each.update_target(0.5)
    for name in "network", "target_network":
        ours, theirs = (weights(getattr(each, name)) for each in (agent, expected))
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_live_graphs_never_share_a_stream(gpu):
    def trained():
        agent = fastrl.DQN(obs_shape=1, n_actions=2, hidden=(), cuda_graph=True, seed=0)
        agent.observe([1.0], 0, 1.0, None, True)
        for _ in range(4):
            agent.train()
        return agent

    gc.collect()
    first, *others = (trained() for _ in range(POOL + 1))
    np.testing.assert_allclose(weights(others[-1].network), weights(first.network), atol=1e-6)
    assert not gpu or gpu.captures == POOL  # The last one found no stream, and ran eagerly.
    others.clear()
    trained()
    first.train()
    assert not gpu or gpu.captures == POOL + 1


@pytest.mark.parametrize("optimizer", ["adam", torch.optim.RMSprop])
@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")])
def test_an_agent_moves_between_devices_with_its_optimiser(gpu, devices, optimizer, tmp_path):
    """For numbered states, the flat weights have another layout on each device."""
    env, given = (
        fastrl.envs.cliff_walking(),
        {} if optimizer == "adam" else {"optimizer": optimizer},
    )
    agent = fastrl.DQN(env, hidden=6, **BRISK, **given, device=devices[0], seed=0)
    agent.learn(steps=40)
    agent.save(tmp_path / "agent")
    pickled = pickle.dumps(agent)
    with mock.patch("fastrl._deep.devices.reopen", return_value=resolve(devices[1])):
        moved = [pickle.loads(pickled)]
    moved.append(fastrl.load(tmp_path / "agent", device=devices[1], **given))
    state = agent.state_dict()["optimizer_state"]
    agent.train(3)
    for other in moved:
        assert other.device.type == devices[1]
        np.testing.assert_equal(other.state_dict()["optimizer_state"], state)
        other.train(3)
        np.testing.assert_allclose(weights(other.network), weights(agent.network), atol=1e-5)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_pickle_from_a_gpu_opens_where_there_is_none():
    with MockGpu().plugged_in():
        agent, _ = filled("cuda:0")
        pickled, before = pickle.dumps(agent), weights(agent.network)
    np.testing.assert_array_equal(weights(pickle.loads(pickled).network), before)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu():
    agent, _ = filled("auto", cuda_graph=True)
    agent.train(5)
    assert agent.device == torch.device("cpu")
    for device in ("cuda", "cuda:1", torch.device("cuda")):
        with pytest.raises(ValueError, match=r"cuda.*but torch .*; pass 'cpu' or 'auto'"):
            fastrl.DQN("CartPole-v1", device=device)


@pytest.mark.parametrize("device", [REAL])
def test_with_a_gpu(device):
    agent = fastrl.DQN("CartPole-v1", cuda_graph=True, seed=0)
    assert agent.device.type == "cuda"
    agent.learn(steps=30_000)
    assert agent.evaluate(episodes=10).mean() > 100
    with pytest.raises(ValueError, match="expected 'cuda:0' to"):
        fastrl.DQN("CartPole-v1", device="cuda:999")
