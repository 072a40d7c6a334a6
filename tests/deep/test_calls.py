"""Acting, the forms that input takes, and what is refused."""

import copy
import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from torch import nn

import fastrl

from .helpers import (
    BRISK,
    Counter,
    assert_same_bits,
    own_module,
    random_rows,
    seeded_module,
    weights,
)

KINDS = fastrl.DQN, fastrl.DeepSarsa, fastrl.DeepTD


def constant(values, **options):
    """An agent that has these values everywhere."""
    agent = fastrl.DQN(obs_shape=1, n_actions=4, hidden=(), learning_starts=0, seed=0, **options)
    agent.network.load_state_dict(
        {"head.weight": torch.zeros(4, 1), "head.bias": torch.tensor(values)}
    )
    return agent


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("options", "valid", "expected"),
    [
        ({"epsilon": 0.4}, None, [0.1, 0.4, 0.1, 0.4]),
        ({"epsilon": 0.3}, [1, 0, 1, 1], [0.1, 0, 0.1, 0.8]),
        ({"epsilon": 1.0}, [1, 0, 1, 0], [0.5, 0, 0.5, 0]),
        ({"epsilon": 0.0, "valid": lambda obs: [1, 1, 1, 0]}, [1, 0, 1, 1], [0, 0, 1, 0]),
        ({"policy": lambda obs: [0.7, 0, 0.3, 0]}, None, [0.7, 0, 0.3, 0]),
    ],
)
def test_actions_have_their_chances(options, valid, expected, batched):
    agent, n = constant([-3.0, 2.0, -1.0, 2.0], **options), 2000
    if batched:
        actions = agent.act(np.zeros((n, 1)), valid=valid and [valid] * n)
    else:
        actions = [agent.act([0], valid=valid) for _ in range(n)]
    shares = np.bincount(actions, minlength=4) / n
    np.testing.assert_allclose(shares, expected, atol=0.035)
    np.testing.assert_array_equal(shares == 0, np.equal(expected, 0))


def test_greedy_actions_and_values_change_nothing():
    agent = constant([-3.0, 2.0, -1.0, 2.0], epsilon=0.5)
    other = copy.deepcopy(agent)
    assert agent.act([0], greedy=True) == 1
    assert agent.act([[0], [0]], greedy=True, valid=[[1, 0, 1, 1], [1, 0, 1, 0]]).tolist() == [3, 2]
    agent.values([0])[:] = 0
    assert [agent.act([0]) for _ in range(30)] == [other.act([0]) for _ in range(30)]


@pytest.mark.parametrize("n", [0, 1, 9, 1300])
@pytest.mark.parametrize("kind", KINDS)
def test_values_are_the_networks(kind, n):
    agent, obs = kind(obs_shape=3, n_actions=4, seed=0), torch.arange(3.0 * n).reshape(n, 3).sin()
    values = agent.values(obs)
    assert values.shape == ((n,) if kind is fastrl.DeepTD else (n, 4))
    if n:
        expected = agent.network(obs.to(agent.device)).detach().cpu().numpy().reshape(values.shape)
        np.testing.assert_allclose(values, expected, atol=1e-6)
        np.testing.assert_allclose(agent.values(obs[0]), expected[0], atol=1e-6)


FORMS = {
    "lists": lambda value: np.asarray(value).tolist(),
    "float64": lambda value: np.asarray(value, np.float64),
    "tensors": lambda value: torch.tensor(np.asarray(value)),
    "pandas": lambda value: pd.Series(value) if np.ndim(value) else np.asarray(value)[()],
    "strided": lambda value: np.broadcast_to(np.stack([value, value], -1)[..., 0], np.shape(value)),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_any_form_of_input_gives_the_same_bits(kind, form):
    options = BRISK if kind is fastrl.DQN else {}
    clean, other = (kind(obs_shape=3, n_actions=4, **options, seed=0) for _ in range(2))
    flags = None
    for row in random_rows(30, masks=True, durations=True):
        row.reward = float(np.float32(row.reward))
        given = None if flags is None else form(flags)
        assert other.act(form(row.obs), valid=given) == clean.act(row.obs, valid=flags)
        flags = row.next_valid
        valid = None if row.next_valid is None else form(row.next_valid)
        row.show(clean)
        *transition, _, duration = vars(row).values()
        other.observe(*map(form, transition), next_valid=valid, duration=form(duration))
    assert_same_bits(clean, other)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("network", [None, own_module(n_inputs=4, n_outputs=2)], ids=["mlp", "own"])
def test_the_callers_grad_mode_does_not_matter(mode, network):
    expected = fastrl.DQN("CartPole-v1", **BRISK, network=network, double=True, seed=0)
    expected.learn(steps=60)
    with mode():
        agent = fastrl.DQN("CartPole-v1", **BRISK, network=network, double=True, seed=0)
        agent.learn(steps=30)
        agent = pickle.loads(pickle.dumps(copy.deepcopy(agent)))
        agent.learn(steps=15)
    agent.learn(steps=15)
    assert_same_bits(agent, expected)


class Sampled(gym.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = copy.deepcopy((observations, actions))

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(0)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        self.time += 1
        return self.observation_space.sample(), 1, self.time == 5, False, {}


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (spaces.Discrete(4, start=-2), spaces.MultiDiscrete([2, 3])),
        (spaces.Box(-np.inf, np.inf, (2, 2), np.float64), spaces.Discrete(2, start=-1)),
        (spaces.Box(-9, 9, (), np.int64), spaces.Tuple([spaces.Discrete(2)] * 2)),
        (spaces.MultiBinary(3), spaces.Discrete(1)),
        (spaces.MultiDiscrete([2, 3]), spaces.Discrete(2)),
        (spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (2,))]), spaces.Discrete(2)),
        (spaces.Dict(a=spaces.Box(0, 1, (2,)), b=spaces.Discrete(3, start=1)), spaces.Discrete(2)),
    ],
    ids=lambda space: type(space).__name__,
)
def test_spaces(observations, actions, vector):
    def make():
        return Sampled(observations, actions)

    def policy(obs):
        assert np.shape(spaces.flatten(observations, obs)) == (spaces.flatdim(observations),)
        return actions.sample()

    for kind, options in [(fastrl.DQN, BRISK), (fastrl.DeepSarsa, {"policy": policy})]:
        agent = kind(gym.vector.SyncVectorEnv([make] * 2) if vector else make(), **options, seed=0)
        assert agent.learn(steps=40).returns.tolist() == [5] * 8
        assert agent.evaluate(episodes=3).tolist() == [5] * 3
    obs = make().reset()[0]
    flat = torch.tensor(spaces.flatten(observations, obs), dtype=torch.float32)
    expected = agent.network(flat[None].to(agent.device)).detach().cpu()[0]
    np.testing.assert_allclose(agent.values(obs), expected, atol=1e-6)
    np.testing.assert_allclose(agent.values([obs, obs])[1], expected, atol=1e-6)


def test_masks_from_an_envs_info():
    agent = fastrl.DQN("Taxi-v4", **BRISK, hidden=8, valid="action_mask", epsilon=0.5, seed=0)
    agent.learn(steps=100)
    stored, taxi = agent.buffer.take(range(100)), gym.make("Taxi-v4").unwrapped
    assert all(taxi.action_mask(s)[a] for s, a in zip(stored.obs, stored.actions, strict=True))
    with pytest.raises(ValueError, match="got its masks step by step"):
        agent.greedy_policy()


GOOD = {
    "state": [0, 0, 0],
    "action": 1,
    "reward": 1.0,
    "next_state": [1, 1, 1],
    "terminated": False,
    "truncated": False,
}


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"state": [0, 0]}, ValueError, r"state has shape \(2,\); expected \(3,\)"),
        ({"state": np.array([0, np.nan, 0], "f")}, ValueError, r"state\[1\] is nan"),
        ({"next_state": np.zeros((2, 3))}, ValueError, r"next_state has shape \(2, 3\)"),
        ({"next_state": [0, 0, 1e300]}, ValueError, r"next_state\[2\] is 1e\+300"),
        ({"next_state": None}, TypeError, "next_state is None"),
        ({"action": 4}, IndexError, "action.* is 4"),
        ({"action": 0.5}, ValueError, "action.* is 0.5; expected a whole number"),
        ({"reward": np.inf}, ValueError, "reward is inf"),
        ({"reward": "1"}, TypeError, "reward is '1'"),
        ({"terminated": 2}, ValueError, "terminated is 2"),
        ({"next_valid": [0, 0, 0, 0]}, ValueError, "no action is valid in next_state"),
        ({"next_valid": [1, 1]}, ValueError, r"next_valid has shape \(2,\)"),
        ({"duration": -1}, ValueError, "duration is -1"),
        ({"env_index": 1}, IndexError, "env_index is 1"),
    ],
)
@pytest.mark.parametrize("kind", KINDS)
def test_a_bad_transition_is_refused_and_changes_nothing(kind, change, error, message):
    options = BRISK | {"learning_starts": 0} if kind is fastrl.DQN else {}
    agent, other = (kind(obs_shape=3, n_actions=4, **options, seed=0) for _ in range(2))
    for i, row in enumerate(random_rows(8)):
        if i == 3:
            with pytest.raises(error, match=message):
                agent.observe(**GOOD | change)
        row.show(agent)
        row.show(other)
    assert_same_bits(agent, other)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"env": None}, TypeError, "pass an env, or else n_actions="),
        ({"env": "Pendulum-v1"}, TypeError, "action space Box.* is not finite"),
        ({"n_actions": 2}, TypeError, "n_actions is given beside an env"),
        ({"batchsize": 2}, TypeError, "DQN takes no batchsize="),
        ({"hidden": (64, 0)}, ValueError, r"hidden\[1\] is 0"),
        ({"hidden": (), "dueling": True}, ValueError, "dueling needs a hidden layer"),
        ({"hidden": (10**6, 10**6)}, ValueError, "needs .* GiB"),
        ({"network": "cnn"}, ValueError, "needs images"),
        ({"network": nn.Linear}, TypeError, "expected an nn.Module"),
        ({"network": own_module()}, ValueError, r"network fails on float32 input \(3, 4\)"),
        ({"network": own_module(n_inputs=4)}, ValueError, r"into \(3, 4\); expected \(3, 2\)"),
        ({"network": own_module(), "dueling": True}, ValueError, "dueling shapes the built-in"),
        ({"optimizer": "lbfgs"}, ValueError, "optimizer is 'lbfgs'"),
        ({"loss": "l1"}, ValueError, "loss is 'l1'"),
        ({"epsilon": fastrl.ByVisits()}, TypeError, "a network counts no visits"),
        ({"learning_rate": -1}, ValueError, "learning_rate is -1"),
        ({"train_freq": (1, "hour")}, ValueError, r"train_freq\[1\] is 'hour'"),
        ({"buffer_size": 10**13}, ValueError, "needs .* GiB"),
        ({"policy": [0, 1]}, TypeError, "a table for policy needs numbered states"),
        ({"device": "tpu"}, ValueError, "device is 'tpu'"),
    ],
)
def test_bad_settings_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        fastrl.DQN(**{"env": "CartPole-v1"} | options)


def test_what_would_silently_do_nothing_is_refused():
    agent = fastrl.DQN("CartPole-v1", device="cpu")
    for name in ("batch_size", "train_freq", "network", "double", "alpha", "hidden", "loss"):
        with pytest.raises(AttributeError):
            setattr(agent, name, 1)
    with pytest.raises(AttributeError, match="did you mean epsilon"):
        agent.exploration_rate = 0.0
    with pytest.raises(ValueError, match="env has observations of shape \\(1,\\)"):
        agent.evaluate(env=Counter())


@pytest.mark.parametrize("change", [nn.Module.double, lambda net: net.head.requires_grad_(False)])
def test_a_network_that_no_longer_shows_the_weights_is_refused(change):
    agent = fastrl.DQN("CartPole-v1")
    change(agent.network)
    for use in (lambda: agent.learn(steps=1), lambda: agent.network, lambda: copy.copy(agent)):
        with pytest.raises(RuntimeError, match="replaced, frozen, or moved"):
            use()


def test_a_lazy_module_gets_its_weights_from_the_seed():
    agents = [fastrl.DQN("CartPole-v1", network=nn.LazyLinear(2), seed=s) for s in (0, 0, 1)]
    first, same, other = (weights(agent.network) for agent in agents)
    assert np.array_equal(first, same)
    assert not np.array_equal(first, other)


class Squeezing(nn.Linear):
    def forward(self, obs):
        return super().forward(obs).squeeze()


@pytest.mark.parametrize("kind", KINDS)
def test_a_module_may_squeeze_a_batch_of_one(kind):
    options, n_outputs = BRISK if kind is fastrl.DQN else {}, 1 if kind is fastrl.DeepTD else 2
    plain, squeezing = (
        kind("CartPole-v1", network=seeded_module(partial(layer, 4, n_outputs)), **options, seed=0)
        for layer in (nn.Linear, Squeezing)
    )
    np.testing.assert_array_equal(squeezing.values([1, 2, 3, 4]), plain.values([1, 2, 3, 4]))
    plain.learn(steps=40)
    squeezing.learn(steps=40)
    assert_same_bits(plain, squeezing)


def test_a_models_masks_hold_in_the_callers_loop():
    mdp, states = fastrl.envs.gambler(goal=8), np.arange(1, 8)
    rule = {"optimizer": "sgd", "alpha": 0.1, "resample_next_action": True, "epsilon": 0.0}
    agent = fastrl.DeepSarsa(mdp, hidden=(), **rule, seed=0)
    agent.network.head.bias.data[4] = 99  # a stake that only state 4 allows
    assert agent.act(states, greedy=True).tolist() == agent.greedy_policy()[states].tolist()
    assert mdp.valid[states, [agent.act(state) for state in states]].all()
    agent.observe(2, 1, 0.0, 1, False, False)
    assert agent.loss < 1


@pytest.mark.parametrize("form", [list, np.array, torch.tensor, partial(np.array, dtype=float)])
def test_tuples_may_be_lists_or_the_rows_of_an_array(form):
    agent = fastrl.DQN(Sampled(spaces.Tuple([spaces.Discrete(5)] * 2), spaces.Discrete(2)), seed=0)
    cells = [(0, 1), (2, 3), (4, 0)]
    expected = np.array([agent.values(cell) for cell in cells])
    np.testing.assert_array_equal(agent.values(form(cells[1])), expected[1])
    for n in (1, 2, 3):
        np.testing.assert_allclose(agent.values(form(cells[:n])), expected[:n], atol=1e-6)
    np.testing.assert_array_equal(agent.values((0, np.True_)), expected[0])
    for bad in [(0, 1, 2), (0, 0.5)]:
        with pytest.raises(ValueError, match="expected an element of Tuple"):
            agent.values(form(bad))


def test_functions_get_the_spaces_own_dtype():
    env, table = Sampled(spaces.Box(0, 4, (2,), np.int64), spaces.Discrete(2)), np.eye(5, dtype=int)
    agent = fastrl.DeepSarsa(
        env,
        policy=lambda obs: table[obs[0], obs[1]],
        valid=lambda obs: np.arange(2) == table[obs[0], obs[1]],
        resample_next_action=True,
    )
    agent.learn(steps=10)
    assert agent.act([[1, 1], [1, 2]]).tolist() == [1, 0]


@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_module_that_the_caller_holds_is_not_left_in_training_mode(kind):
    options = BRISK if kind is fastrl.DQN else {}
    agent = kind("CartPole-v1", network=own_module(n_inputs=4, n_outputs=2), **options, seed=0)
    held = agent.network
    agent.learn(steps=24)
    assert agent.updates
    assert not held.training


def test_evaluation_may_take_as_many_steps_as_there_are_states():
    n = 10_010
    moves = {"state": range(n), "next_state": range(1, n + 1), "action": [0] * n}
    ends = np.arange(n) == n - 1
    moves["next_state"] = np.minimum(moves["next_state"], n - 1)
    chain = fastrl.MDP.from_outcomes(**moves, probability=[1] * n, reward=[1] * n, terminated=ends)
    agent = fastrl.DeepTD(chain, hidden=())
    with chain.to_gymnasium() as env:
        env.reset = partial(env.reset, options={"state": 0})
        assert agent.evaluate(episodes=1, env=env).tolist() == [n]


@pytest.mark.parametrize("form", [list, np.array, torch.tensor, pd.DataFrame])
@pytest.mark.parametrize("final", [3e38, np.nan, np.inf, 1e300])
@pytest.mark.parametrize(
    "kind", [partial(fastrl.DQN, **BRISK, double=True), partial(fastrl.DeepTD, n_steps=2)]
)
def test_what_follows_termination_is_never_read(kind, final, form):
    clean, other = (kind(obs_shape=2, n_actions=2, hidden=(), seed=0) for _ in range(2))
    for agent, end in (clean, 0.0), (other, final):
        agent.network.head.weight.data.fill_(2)
        getattr(agent, "update_target", lambda: None)()
        next_obs = np.array([[1, 1], [end, end]] * 12)
        outcome = [1] * 24, form(next_obs), [0, 1] * 12, [0] * 24
        agent.observe([[0, 0], [1, 1]] * 12, [0] * 24, *outcome, env_index=[0] * 24)
    assert_same_bits(clean, other)


def test_states_may_be_columns_and_masks_may_have_rows_of_none():
    clean, other = (fastrl.DQN(n_states=3, n_actions=2, n_envs=2, seed=0) for _ in range(2))
    pair, flags = np.array([0, 1]), [[0, 0], [0, 0]]
    clean.observe(pair, pair, pair, pair + 1, *flags, next_valid=[[1, 1], [0, 1]])
    column = pair[:, None]
    other.observe(column, column, column, column + 1, *flags, next_valid=[None, [0, 1]])
    clean.train(), other.train()
    assert_same_bits(clean, other)
    np.testing.assert_array_equal(other.values(column), clean.values(pair))


def test_a_policy_table_that_takes_an_invalid_action_is_refused_at_once():
    with pytest.raises(ValueError, match=r"policy\[1\] is 2; expected a valid action"):
        fastrl.DeepSarsa(fastrl.envs.gambler(goal=4), policy=[2] * 5)


def test_a_network_whose_output_changes_shape_is_refused():
    class Transposing(torch.nn.Linear):
        def forward(self, obs):
            return super().forward(obs).T if len(obs) > 3 else super().forward(obs)

    agent = fastrl.DQN(obs_shape=4, n_actions=2, network=Transposing(4, 2), batch_size=8)
    agent.observe(np.zeros(4), 0, 1, np.zeros(4), False, False)
    with pytest.raises(ValueError, match=r"network turns input \(8, 4\) into \(2, 8\)"):
        agent.train()


@pytest.mark.parametrize(
    ("learner", "name"),
    [
        ("DQN", "learning_rate"),
        ("PQN", "learning_rate"),
        ("DeepSarsa", "alpha"),
        ("DeepTD", "alpha"),
    ],
)
def test_an_optimizer_with_a_rate_is_told_the_agents_own_argument(learner, name):
    with pytest.raises(ValueError, match=f"optimizer sets lr=0.1, .* to the agent as {name}=$"):
        getattr(fastrl, learner)("CartPole-v1", optimizer=partial(torch.optim.RMSprop, lr=0.1))
