"""The GPU's code path: on a real GPU if there is one, on a simulated one, and on `meta`."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import fastrl
from fastrl._io.fields import Fields

from .gpus import REAL, Recording, Simulated, tensors
from .helpers import (
    BRISK,
    assert_same_bits,
    check_against_plain_dqn,
    own_module,
    random_rows,
    weights,
)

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


@pytest.fixture(params=["simulated", REAL])
def gpu(request):
    if request.param == "simulated":
        yield Simulated()
        return
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield "cuda"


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
    agent = check_against_plain_dqn(7, 2, device=gpu, cuda_graph=graph, rtol=5e-4, **options)
    assert agent.updates == 14
    if isinstance(gpu, Simulated):
        assert (gpu.captures, gpu.replays > 3) == (graph, graph)


def test_a_graph_sees_a_buffer_that_fills_and_schedules_that_move(gpu):
    rates = {"epsilon": fastrl.Linear(1, 0, 200), "learning_rate": fastrl.Linear(0.01, 0, 200)}
    eager, graphed = (
        fastrl.DQN("CartPole-v1", **BRISK, **rates, device=gpu, cuda_graph=graph, seed=0)
        for graph in (False, True)
    )
    histories = [agent.learn(steps=200) for agent in (eager, graphed)]
    np.testing.assert_array_equal(histories[0].lengths, histories[1].lengths)
    np.testing.assert_allclose(weights(graphed.network), weights(eager.network), atol=1e-4)
    before = weights(graphed.network)
    graphed.learn(steps=40)
    np.testing.assert_array_equal(weights(graphed.network), before)  # the rate is 0 by now


def test_loading_a_checkpoint_keeps_a_graph_right(gpu):
    agent, _ = filled(gpu, cuda_graph=True)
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
    agent = fastrl.DQN("CartPole-v1", **BRISK, **ALL, device=gpu, cuda_graph=graph, seed=0)
    agent.learn(steps=60)
    other = pickle.loads(pickle.dumps(agent))
    for each in (agent, other):
        each.learn(steps=60)
    assert_same_bits(agent, other)


def test_batches_survive_a_host_that_runs_ahead(gpu):
    options = {"batch_size": 512, "optimizer": "sgd", "learning_rate": 0.05}
    (agent, _), (expected, _) = filled(gpu, **options), filled("cpu", **options)
    agent.train()
    if gpu == "cuda":
        torch.cuda._sleep(10**9)  # so that the copies below wait in the queue
    agent.train(8)
    expected.train(9)
    np.testing.assert_allclose(weights(agent.network), weights(expected.network), atol=1e-5)


@pytest.mark.parametrize("kind", ["plain", "clipped sgd", "own", "images"])
def test_no_update_waits_for_a_result(gpu, kind):
    agent, _ = filled(gpu, **KINDS[kind])
    agent.train(3)
    if gpu == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    reads = getattr(gpu, "reads", 0)
    try:
        with Recording() as recording:
            agent._replayer.train(3, 1e-3, 1.0)
    finally:
        if gpu == "cuda":
            torch.cuda.set_sync_debug_mode("default")
    assert getattr(gpu, "reads", 0) == reads
    assert not [call for call in recording.calls if "_local_scalar_dense" in str(call[0])]


def test_a_loss_that_is_not_finite_raises(gpu):
    rule = {"optimizer": "sgd", "loss": "squared", "learning_rate": 1.0, "max_grad_norm": None}
    for prioritized in (False, True):
        agent, _ = filled(
            gpu, **rule, data={"dtype": np.uint8}, hidden=(), prioritized=prioritized, beta=0.0
        )
        with pytest.raises(FloatingPointError, match="no longer finite"):
            agent.train(1000)


@pytest.mark.parametrize("n_steps", [1, 4])
@pytest.mark.parametrize("kind", [fastrl.DeepSarsa, fastrl.DeepTD])
def test_the_on_policy_learners_match_the_cpu(gpu, kind, n_steps):
    agents = [kind("CartPole-v1", n_steps=n_steps, device=d, seed=0) for d in (gpu, "cpu")]
    for agent in agents:
        agent.learn(steps=100)
    np.testing.assert_allclose(*(weights(agent.network) for agent in agents), atol=1e-5)


def test_dropout_leaves_the_generators_alone(gpu):
    states = torch.cuda.get_rng_state if gpu == "cuda" else torch.get_rng_state
    module, before = own_module(nn.Dropout()), states()
    (agent, _), (other, _) = (filled(gpu, network=module) for _ in range(2))
    agent.train(3)
    other.train(3)
    assert_same_bits(agent, other)
    assert torch.equal(states(), before)
    with pytest.raises(ValueError, match="without random layers"):
        filled(gpu, network=module, cuda_graph=True)


@pytest.mark.parametrize("options", KINDS.values(), ids=KINDS)
def test_every_tensor_lies_on_the_device(options):
    """`meta` holds no data, so reading a result fails there, and a stray CPU tensor shows."""
    graph = options.get("optimizer") == "sgd"  # meta has no fused Adam for a rate that is a tensor
    agent, rows = filled(Simulated("meta"), **options, cuda_graph=graph, tau=0.5)
    agent.train(2)
    agent.act(rows[0].obs, greedy=True)
    with Recording() as recording:
        agent._replayer.train(1 if agent.prioritized else 2, 0.5, 1.0)
        agent.update_target(0.5)
        agent.act(rows[0].obs, greedy=True)
    placed = [(f, {t.device.type for t in tensors(call)}) for f, *call in recording.calls]
    assert sum(places == {"meta"} for _, places in placed) > 20
    mixed = [str(function) for function, places in placed if len(places) > 1]
    assert mixed.count("aten.copy_.default") == 2  # one batch, and one observation
    assert set(mixed) == {"aten.copy_.default", "aten.zeros_like.default"}  # the latter is `read`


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
    assert agent.device.type == device
    agent.learn(steps=30_000)
    assert agent.evaluate(episodes=10).mean() > 100
    with pytest.raises(ValueError, match="expected 'cuda:0' to"):
        fastrl.DQN("CartPole-v1", device="cuda:999")
