"""Policies, masks, evaluation and bad arguments."""

import copy
import io
import pickle

import gymnasium as gym
import numpy as np
import pytest

import fastrl
from fastrl import envs

from .test_agents import POLICY, TARGET, VALID, Recorder, world

BANDIT = fastrl.MDP(np.ones((1, 4, 1)), [range(4)], time_limit=1)  # a return names its action
loops = pytest.mark.parametrize("make", [lambda mdp: mdp, fastrl.MDP.to_gymnasium])


def frequencies(returns):
    return np.bincount(returns.astype(int), minlength=4) / len(returns)


@loops
@pytest.mark.parametrize("form", [lambda row: [row], lambda row: lambda state: row])
def test_a_policy_is_followed_and_evaluated(make, form):
    chances = [0.2, 0, 0.7, 0.1]
    agent = fastrl.Sarsa(make(BANDIT), policy=form(chances), seed=0)
    for returns in agent.learn(episodes=4000).returns, agent.evaluate(episodes=4000):
        np.testing.assert_allclose(frequencies(returns), chances, rtol=0.15)
    agent.policy = form(1)
    assert set(agent.learn(episodes=9).returns) == set(agent.evaluate(episodes=9)) == {1}


def test_evaluation_is_of_the_policy_whose_values_are_learnt():
    def evaluated(learner, **options):
        agent = learner(BANDIT, seed=0, **options)
        agent.learn(episodes=500)
        assert set(agent.evaluate(policy=[2])) == {2}
        return set(agent.evaluate())

    anything = [[0.25] * 4]
    assert evaluated(fastrl.QLearning, policy=anything) == {3}
    assert evaluated(fastrl.MonteCarlo, policy=anything, target_policy="Greedy ") == {3}
    assert evaluated(fastrl.ExpectedSarsa, target_policy=[1]) == {1}
    assert evaluated(fastrl.TDPrediction) == {0, 1, 2, 3}


def test_a_function_that_draws_its_action_is_asked_at_each_step_or_refused():
    rng = np.random.default_rng(0)

    def policy(state):
        return rng.choice([1, 3])

    for env in BANDIT, BANDIT.to_gymnasium():
        agent = fastrl.TDPrediction(env, policy=policy)
        assert frequencies(agent.learn(episodes=2000).returns)[1] == pytest.approx(0.5, abs=0.05)
    with pytest.raises(ValueError, match="return the probabilities"):
        fastrl.evaluate_policy(BANDIT, policy, gamma=0)


@pytest.mark.parametrize("learner", [fastrl.Sarsa, fastrl.ExpectedSarsa, fastrl.MonteCarlo])
def test_a_function_learns_what_its_table_does(learner):
    by_table, by_function = (
        learner(world(5).to_gymnasium(), policy=policy, seed=0)
        for policy in (POLICY, dict(enumerate(POLICY[:13])).__getitem__)
    )
    for agent in by_table, by_function:
        agent.learn(steps=100)
    by_function = pickle.loads(pickle.dumps(by_function))
    for agent in by_table, by_function:
        agent.learn(steps=100)
    np.testing.assert_allclose(by_function.q, by_table.q)


@loops
def test_a_function_may_answer_with_flags_or_in_mixed_forms(make):
    def learnt(policy):
        agent = fastrl.Sarsa(make(envs.corner_gridworld(time_limit=5)), policy=policy, seed=0)
        agent.learn(steps=100)
        return agent.q.tolist()

    expected = learnt((np.arange(16) < 8).astype(int))
    assert learnt(lambda state: state < 8) == expected
    assert learnt(lambda state: 1 if state < 8 else [1, 0, 0, 0]) == expected
    with pytest.raises(ValueError, match=r"policy\(\d+\) has shape \(2,\)"):
        learnt(lambda state: 1 if state < 8 else [1, 0])


class Softmax:
    def __init__(self, agent):
        self.agent, self.calls = agent, 0

    def __call__(self, state):
        self.calls += 1
        weights = np.exp(self.agent.values(state))
        return weights / weights.sum()


def with_each_array_stored_anew(agent):
    """As by a serialiser that keeps arrays outside the pickle."""
    arrays = []

    class Writer(pickle.Pickler):
        def persistent_id(self, value):
            if type(value) is not np.ndarray:
                return None
            arrays.append(value.copy())
            return len(arrays)

    class Reader(pickle.Unpickler):
        def persistent_load(self, number):
            return arrays[number - 1]

    Writer(file := io.BytesIO()).dump(agent)
    return Reader(io.BytesIO(file.getvalue())).load()


@pytest.mark.parametrize(
    "copied",
    [
        copy.copy,
        copy.deepcopy,
        lambda agent: pickle.loads(pickle.dumps(agent)),
        with_each_array_stored_anew,
    ],
)
def test_a_copy_asks_its_own_function_which_may_read_the_agent(copied):
    agent = fastrl.ExpectedSarsa(world(5).to_gymnasium(), seed=0)
    agent.policy = Softmax(agent)
    agent.learn(steps=7)
    other = copied(agent)
    for learner in other, agent:
        learner.learn(steps=100)
    assert other.policy.agent is other
    assert other.policy.calls == agent.policy.calls
    assert other.q.tobytes() == agent.q.tobytes()


def test_a_policy_is_copied():
    policy = np.array([1])
    agent = fastrl.Sarsa(BANDIT, policy=policy)
    policy[0] = 2
    assert agent.learn(episodes=1).returns == agent.policy == 1
    with pytest.raises(ValueError, match="read-only"):
        agent.policy[0] = 2


@loops
@pytest.mark.parametrize(
    "learner", [fastrl.DoubleQLearning, fastrl.MonteCarlo, fastrl.TDPrediction]
)
def test_a_mask_of_ones_own(make, learner):
    agent = learner(make(BANDIT), valid=[[1, 0, 1, 0]], seed=0)
    assert set(agent.learn(episodes=300).returns) == {0, 2}


def test_an_env_must_not_go_on_where_no_action_is_valid():
    agent = fastrl.Sarsa(gym.make("CliffWalking-v1"), valid=np.tile(np.arange(48) != 24, (4, 1)).T)
    with pytest.raises(ValueError, match=r"no action is valid .* next_state is 24"):
        agent.learn(steps=1000)


def test_exploring_starts_reach_every_valid_pair_and_leave_evaluation_alone():
    env = Recorder(world(time_limit=1))
    for task in env, env.unwrapped.mdp:
        agent = fastrl.MonteCarlo(task, exploring_starts=True, seed=0)
        agent.learn(episodes=1000)
        np.testing.assert_array_equal(np.isfinite(agent.q[:13]) & (agent.q[:13] != 0), VALID[:13])
        assert len(set(agent.evaluate())) == 1
    assert agent.epsilon == 0


@pytest.mark.parametrize(
    ("learner", "options"),
    [
        (fastrl.MonteCarlo, {"exploring_starts": True}),
        (fastrl.MonteCarlo, {"epsilon": 0}),
        (fastrl.Sarsa, {"epsilon": 0, "n_steps": 2}),
    ],
)
def test_importance_sampling_refuses_a_greedy_behaviour(learner, options):
    agent = learner(world(5), target_policy=TARGET, **options)
    with pytest.raises(ValueError, match="epsilon is 0"):
        agent.learn(steps=10)
    for epsilon in fastrl.ByVisits(), fastrl.Linear(1, 0, 20):
        agent.epsilon = epsilon
        agent.learn(steps=10)
    with pytest.raises(ValueError, match="epsilon is 0"):
        agent.learn(steps=10)
    assert agent.steps == 20


def test_state_values():
    walk = envs.corner_gridworld()
    agent = fastrl.TDPrediction(walk, gamma=1, alpha=0.001, lam=0.5, seed=0)
    agent.v = -5
    assert agent.v[[0, 1]].tolist() == [0, -5] == agent.values([0, 1]).tolist()
    agent.learn(steps=2_000_000)
    np.testing.assert_allclose(agent.v[:4], [0, -14, -20, -22], atol=1.5)
    assert agent.evaluate(policy=agent.greedy_policy()).min() == -3
    assert repr(agent).endswith("alpha=0.001, gamma=1.0, lam=0.5)")
    assert (agent.lam, agent.trace, agent.view) == (0.5, "accumulating", "backward")
    with pytest.raises(TypeError, match="without a model"):
        fastrl.TDPrediction(gym.make("Taxi-v4")).greedy_policy()


def test_weighted_importance_with_a_constant_step_fades_old_returns():
    options = {"policy": [[0.25, 0, 0, 0.75]], "target_policy": [[0.5, 0, 0, 0.5]], "seed": 0}
    agent = fastrl.MCPrediction(BANDIT, alpha=0.2, gamma=0, **options)
    returns = agent.learn(episodes=30).returns
    weights = np.where(returns == 0, 2, 2 / 3) * 0.8 ** np.arange(30)[::-1]
    assert agent.v.item() == pytest.approx(np.average(returns, weights=weights))


@pytest.mark.parametrize(
    ("learner", "options", "error", "message"),
    [
        (fastrl.Sarsa, {"n_steps": 0}, ValueError, "n_steps is 0"),
        (fastrl.Sarsa, {"lam": 1.1}, ValueError, "lam is 1.1"),
        (fastrl.Sarsa, {"n_steps": 2, "lam": 0.5}, ValueError, "does not combine"),
        (fastrl.Sarsa, {"trace": "true"}, ValueError, "'replacing' or 'dutch'"),
        (fastrl.Sarsa, {"trace": "dutch", "view": "forward"}, ValueError, "has no traces"),
        (
            fastrl.Sarsa,
            {"policy": np.ones(15)},
            ValueError,
            r"policy\[0\] is 1.0; expected a valid",
        ),
        (fastrl.Sarsa, {"policy": POLICY / 2}, ValueError, r"sum of policy\[0\] is 0.5"),
        (fastrl.Sarsa, {"target_policy": [9] * 15}, IndexError, r"target_policy\[0\] is 9"),
        (fastrl.Sarsa, {"target_policy": "greedy"}, TypeError, "target_policy is 'greedy'"),
        (
            fastrl.Sarsa,
            {"target_policy": TARGET, "resample_next_action": True},
            ValueError,
            "does not combine",
        ),
        (fastrl.Sarsa, {"valid": ~VALID}, ValueError, "state 0 has no valid action"),
        (
            fastrl.MCPrediction,
            {"policy": [0] * 15, "target_policy": TARGET},
            ValueError,
            r"policy\[0, 2\] is 0.0; expected above 0",
        ),
        (fastrl.MonteCarlo, {"first_visit": "no"}, TypeError, "first_visit is 'no'"),
        (fastrl.MonteCarlo, {"importance": None}, ValueError, "importance is None"),
        (fastrl.DoubleQLearning, {"lam": 0.5}, TypeError, "lam"),
    ],
)
def test_bad_arguments(learner, options, error, message):
    with pytest.raises(error, match=message):
        learner(world(), **options)


def test_a_bad_assignment_changes_nothing():
    agent, twin = (fastrl.QLearning(world(), lam=0.5, policy=POLICY, seed=0) for _ in range(2))
    for name, value, error in [
        ("lam", 0.9, AttributeError),
        ("v", 0, AttributeError),
        ("policy", [1] * 15, ValueError),
        ("target_policy", TARGET, ValueError),
    ]:
        with pytest.raises(error, match=name):
            setattr(agent, name, value)
    for learner in agent, twin:
        learner.learn(steps=100)
    assert agent.q.tobytes() == twin.q.tobytes()
