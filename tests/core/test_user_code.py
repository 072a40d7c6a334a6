"""A user's functions, subclasses and attributes mean the same in every form of an env."""

import copy
import itertools

import gymnasium as gym
import numba
import numpy as np
import pytest

import fastrl

from ..io.helpers import reloaded
from .learners import ENVS, STATE_VALUES, S, corridor, each_learner, learnt, make

CLIFFS = {
    "id": lambda: "CliffWalking-v1",
    "model": lambda: fastrl.MDP.from_gymnasium(gym.make("CliffWalking-v1")),
    "object": lambda: gym.make("CliffWalking-v1"),
}


def softmax(values):
    weights = np.exp(values - values.max())
    return weights / weights.sum()


def subclassed(agent, **methods):
    agent.__class__ = type("Mine", (type(agent),), methods)
    return agent


def test_a_policy_that_reads_the_agent_teaches_the_same_in_every_form():
    tables = []
    for env in CLIFFS.values():
        agent = fastrl.Sarsa(env(), alpha=0.5, gamma=1, seed=0)
        agent.policy = lambda state, agent=agent: softmax(agent.values(state))
        assert agent.learn(steps=8000).returns[-20:].mean() > -25
        tables.append(agent.q.tobytes())
    assert len(set(tables)) == 1


@pytest.mark.parametrize("env", [*CLIFFS, None])
def test_a_target_policy_that_reads_the_agent_follows_its_values(env):
    sizes = {"n_states": 48, "n_actions": 4} if env is None else {"env": CLIFFS[env]()}
    agent = fastrl.ExpectedSarsa(**sizes, policy=np.full((48, 4), 0.25), seed=0)
    twin = fastrl.QLearning(**sizes, policy=np.full((48, 4), 0.25), seed=0)
    agent.target_policy = lambda state: agent.values(state).argmax()
    for each in agent, twin:
        if env is not None:
            each.learn(steps=1500)
        for state, action in np.random.default_rng(0).integers([47, 4], size=(500, 2)).tolist():
            each.observe(state, action, -1.0, state + 1, False, True)
    np.testing.assert_allclose(agent.q, twin.q, rtol=1e-12)


@pytest.mark.parametrize("name", ["TDPrediction", "MCPrediction", "Sarsa", "MonteCarlo"])
def test_importance_ratios_follow_functions_that_change(name):
    options = {"n_steps": 3} if name == "Sarsa" else {}
    tables = {"policy": np.full((S, 2), 0.5), "target_policy": np.tile([0.2, 0.8], (S, 1))}
    functions = {key: lambda state, key=key: tables[key][state] for key in tables}
    asked, given = (make(name, corridor(), **options, **x) for x in (functions, tables))
    for _ in range(2):
        asked.learn(episodes=20), given.learn(episodes=20)
        np.testing.assert_allclose(asked.values([*range(S)]), given.values([*range(S)]), rtol=1e-9)
        given.policy = tables["policy"] = np.tile([0.3, 0.7], (S, 1))
        given.target_policy = tables["target_policy"] = np.tile([0.6, 0.4], (S, 1))
    tables["policy"] = np.tile([0.0, 1.0], (S, 1))
    with pytest.raises(ValueError, match="above 0 wherever target_policy is"):
        asked.learn(episodes=1)


@each_learner
@pytest.mark.parametrize("env", ["model", "object", "NextStep"])
def test_a_policy_function_is_asked_for_every_action(name, env):
    calls = itertools.count()
    agent = make(name, ENVS[env]())
    agent.policy = lambda state: next(calls) % 2
    agent.learn(steps=40)
    assert 40 <= (first := next(calls)) < 130
    agent.evaluate(episodes=2, policy=lambda state: next(calls) % 2)
    assert 8 <= next(calls) - first - 1 <= 16


def test_a_function_of_its_argument_alone_still_runs_compiled(tmp_path):
    agent = fastrl.MCPrediction("Blackjack-v1", policy=lambda hand: int(hand[0] < 20), seed=0)
    assert agent.address
    assert reloaded(agent, tmp_path).act((12, 3, 0)) == 1


@each_learner
@pytest.mark.parametrize("where", ["subclass", "instance"])
def test_an_overridden_observe_sees_each_step_and_changes_no_draw(name, where):
    agent, plain, seen = make(name, corridor()), make(name, corridor()), []
    stock = type(agent).observe

    def observe(self, state, action, reward, next_state, terminated, truncated):
        seen.append((next_state, terminated))
        stock(self, state, action, reward, next_state, terminated, truncated)

    agent.learn(steps=3)
    if where == "subclass":
        subclassed(agent, observe=observe)
    else:
        agent.observe = observe.__get__(agent)
    history, expected = agent.learn(steps=97), plain.learn(steps=100)
    assert (len(seen), learnt(agent)) == (97, learnt(plain))
    assert history.returns.tolist() == expected.returns.tolist()
    assert {state for state, terminated in seen if terminated} == {S - 1}


@pytest.mark.parametrize("where", ["subclass", "instance"])
def test_an_overridden_observe_gets_an_ids_final_observations(where, tmp_path):
    finals = set()

    class Mine(fastrl.Sarsa):
        def observe(self, state, action, reward, next_state, terminated, truncated):
            finals.update([next_state] if terminated else [])
            fastrl.Sarsa.observe(self, state, action, reward, next_state, terminated, truncated)

    if where == "subclass":
        agent = copy.deepcopy(Mine("FrozenLake-v1", seed=0))
    else:
        agent = fastrl.Sarsa("FrozenLake-v1", seed=0)
        agent.learn(steps=1)
        agent = reloaded(agent, tmp_path)
        agent.observe = Mine.observe.__get__(agent)
    agent.learn(episodes=100)
    assert {5, 12} <= finals <= {5, 7, 11, 12, 15}
    assert reloaded(agent, tmp_path).learn(episodes=1).lengths[0] > 1


@pytest.mark.parametrize("task", ["Blackjack-v1", "MountainCar-v0"])
def test_overrides_get_an_ids_own_observations(task):
    space, seen = gym.make(task).observation_space, []

    class Shaped(fastrl.QLearning):
        def act(self, state):
            seen.append(state)
            return 0

        def observe(self, state, action, reward, next_state, terminated, truncated):
            super().observe(state, action, reward + 100, next_state, terminated, truncated)

    features = fastrl.TileCoding(space.low, space.high) if task == "MountainCar-v0" else None
    agent = Shaped(task, features=features, seed=0)
    agent.learn(steps=50)
    assert len(seen) == 50
    assert all((np.float32(x) if features else x) in space for x in seen)
    assert agent.values(seen[0])[0] > 5 > agent.values(seen[0])[1]


@each_learner
@pytest.mark.parametrize("env", ["model", "object"])
def test_evaluate_takes_an_overridden_act_and_disturbs_nothing(name, env):
    agent, calls = make(name, ENVS[env]()), []
    stock = type(agent).act

    def act(self, state, greedy=False):
        calls.append(greedy)
        return max(1, stock(self, state))

    subclassed(agent, act=act).learn(steps=5)
    twin, calls[:] = copy.deepcopy(agent), []
    expected = agent.evaluate(episodes=20, policy=[1] * S)
    assert agent.evaluate(episodes=20).tolist() == expected.tolist()
    assert set(calls) == {name not in STATE_VALUES}
    assert agent.learn(steps=30).lengths.tolist() == twin.learn(steps=30).lengths.tolist()
    assert learnt(agent) == learnt(twin)
    assert [stock(agent, 0) for _ in range(40)] == [stock(twin, 0) for _ in range(40)]


@each_learner
@pytest.mark.parametrize("env", ["model", "object"])
def test_an_episode_that_an_error_abandons_ends_by_the_users_end_episode(name, env):
    agent, ends = make(name, ENVS[env]()), []
    stock = type(agent).end_episode
    subclassed(agent, end_episode=lambda self: ends.append(stock(self))).learn(steps=2)
    agent.act = lambda state: 1 / 0
    with pytest.raises(ZeroDivisionError):
        agent.learn(steps=1)
    del agent.act
    assert agent.learn(episodes=1).lengths[0] == agent.steps - 2
    assert len(ends) == 1


def test_a_model_refuses_a_barred_action_from_an_overridden_act():
    agent = make("QLearning", corridor(valid=[[0, 1]] * S))
    agent.act = lambda state: 0
    with pytest.raises(ValueError, match="expected one valid action"):
        agent.learn(steps=1)


@pytest.mark.parametrize("change", ["act", "observe", "end_episode", "policy"])
def test_compiled_code_refuses_an_agent_whose_python_it_would_skip(change):
    agent = make("QLearning")
    setattr(agent, change, lambda *args: agent.steps % 2)
    with pytest.raises(TypeError, match="compiled code"):
        _ = agent.address
    with pytest.raises(TypeError, match="compiled code"):
        numba.typeof(agent)


@each_learner
def test_a_misspelt_setting_is_refused_with_the_nearest_name(name):
    agent, rate = make(name), "learning_rate" if name in ("DQN", "PQN") else "alpha"
    slips = dict.fromkeys({"lr", "alpha", "learning_rate", "step_size", "aplha"} - {rate}, rate)
    slips |= {"gama": "gamma", "discount": "gamma", "Gamma": "gamma", "polcy": "policy"}
    if name not in STATE_VALUES:
        slips |= dict.fromkeys(["epsilion", "eps", "epsilon_decay", "exploration_rate"], "epsilon")
    for each in agent, subclassed(make(name)):
        for slip, meant in slips.items():
            with pytest.raises(AttributeError, match=f"no setting {slip}; did you mean {meant}"):
                setattr(each, slip, 0.5)
            assert not hasattr(each, slip)
    with pytest.raises(AttributeError, match="seed cannot be assigned"):
        agent.seed = 1


@each_learner
def test_users_and_subclasses_keep_attributes_of_their_own(name):
    def configure(self):
        self.eps, self.lr = 0.5, 0.1

    agent = subclassed(make(name), configure=configure, __annotations__={"gama": float})
    agent.configure()
    agent.eps = agent.gama = 0.25
    for own in "name", "label", "notes", "run_id", "returns", "count", "config", "best_score":
        setattr(agent, own, 1)
    agent.alpha_history, agent.alphas, agent.epsilons, agent.states, agent.actions = [[]] * 5
    agent.meta = 1
    twin = copy.deepcopy(agent)
    assert (twin.eps, twin.lr, twin.gama, twin.run_id) == (0.25, 0.1, 0.25, 1)


def test_a_softmax_may_keep_its_beta_on_a_tabular_agent():
    agent = make("Sarsa")
    agent.beta = 2.0
    assert (agent.beta, agent.alpha) == (2.0, 0.1)


@pytest.mark.parametrize(
    ("kind", "name", "message"),
    [
        ("uniform", "gama", "did you mean gamma"),
        ("uniform", "buffer_size", "did you mean capacity"),
        ("uniform", "seed", "cannot be assigned"),
        ("prioritized", "discount", "did you mean gamma"),
        ("prioritized", "beta", "pass beta= to sample"),
        ("prioritized", "alpha", "priority_exponent"),
        ("prioritized", "priority_exponent", "cannot be assigned"),
        ("lstd", "lam", "cannot be assigned"),
        ("lstd", "ridge", "pass ridge= to solve"),
        ("tiles", "tilings", "never change"),
        ("tiles", "alpha_scale", "never change"),
    ],
)
def test_other_objects_refuse_a_setting_that_would_have_no_effect(kind, name, message):
    target = {
        "uniform": fastrl.ReplayBuffer(4, obs_shape=(), gamma=0.9),
        "prioritized": fastrl.PrioritizedReplayBuffer(4, obs_shape=(), gamma=0.9),
        "lstd": fastrl.LeastSquaresTD(),
        "tiles": fastrl.TileCoding(0, 1),
    }[kind]
    with pytest.raises(AttributeError, match=message):
        setattr(target, name, 0.5)
    target.note = "mine"
    assert copy.deepcopy(target).note == "mine"
