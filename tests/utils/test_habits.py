"""A call that is written as for another library is answered with the right one."""

import copy
import inspect
import pickle
import re

import numpy as np
import pytest

import fastrl

P, R = np.full((2, 2, 2), 0.5), np.eye(2)


@pytest.fixture
def names():
    mdp = fastrl.MDP(P, R, time_limit=3)
    agent = fastrl.QLearning(mdp)
    own = {"agent": agent, "learn": agent.learn, "evaluate": agent.evaluate, "DQN": fastrl.DQN}
    return vars(fastrl) | own | {"fastrl": fastrl, "P": P, "R": R, "mdp": mdp, "env": mdp}


@pytest.mark.parametrize(
    ("habit", "right"),
    [
        ("learn(1000)", "learn(steps=1000)"),
        ("learn(total_timesteps=9, progress_bar=False)", "learn(steps=9, progress=False)"),
        ("learn(n_episodes=9)", "learn(episodes=9)"),
        ("evaluate(n_eval_episodes=2, deterministic=True)", "evaluate(episodes=2)"),
        ("evaluate(env.to_gymnasium(), 2)", "evaluate(episodes=2, env=env)"),
        ("DQN('MlpPolicy', env)", "DQN(env)"),
        ("DQN('MlpPolicy')", "DQN(env)"),
        ("DQN('CnnPolicy', env=env, gamma=0.5)", "DQN(env, gamma=0.5)"),
        ("DQN(policy='MlpPolicy', env='CartPole-v1')", "DQN('CartPole-v1')"),
        ("DQN(env, lr=0.5, net_arch=(2,))", "DQN(env, hidden=(2,), learning_rate=0.5)"),
        ("QLearning(env, learning_rate=0.5, discount=0.9)", "QLearning(env, alpha=0.5, gamma=0.9)"),
        ("Sarsa(env, random_state=1, epsilonn=0.5)", "Sarsa(env, epsilon=0.5, seed=1)"),
        ("QLearning(16, 4)", "QLearning(n_states=16, n_actions=4)"),
        ("QLearning(P, R, 0.9)", "QLearning(fastrl.MDP(P, R), gamma=0.9)"),
        ("solve(P, R, 0.9)", "solve(fastrl.MDP(P, R), gamma=0.9)"),
        ("solve(mdp, 0.9)", "solve(mdp, gamma=0.9)"),
        ("solve(mdp, beta=0.9, epsilon=0.001)", "solve(mdp, gamma=0.9, tol=0.001)"),
        ("MDP(P, R, 0.9)", "MDP(P, R)"),
        ("ReplayBuffer(buffer_size=9, obs_shape=2)", "ReplayBuffer(9, 2)"),
    ],
)
def test_the_error_ends_with_a_call_that_works(habit, right, names):
    with pytest.raises(TypeError, match=rf"\nCall {re.escape(right)}$"):
        eval(habit, names)
    assert names["agent"].steps == 0
    eval(right, names)


@pytest.mark.parametrize(
    ("habit", "advice"),
    [
        ("DQN(env, exploration_fraction=0.1)", "epsilon=fastrl.Linear("),
        ("DQN(env, policy_kwargs={})", "hidden=(64, 64)"),
        ("DQN('MlpPolicy', env, verbose=1)", "pass progress=True to learn"),
        ("DQN(env, tensorboard_log='logs')", "agent.metrics"),
        ("QLearning(env, steps=5)", "pass steps= or episodes= to learn"),  # It is not n_steps.
        ("QLearning(env, tol=0.1)", "takes no tol=; leave it out"),  # It is not epsilon.
        ("QLearning(env, 0.5)", "QLearning(env, <its name>=0.5)"),
        ("MDP(P, R, gamma=0.9)", "solve(mdp, gamma=0.9)"),
        ("solve(P, R)", "MDP.from_action_matrices takes it as (A, S, S)"),
        ("solve(mdp)", "required keyword-only argument: 'gamma'"),
        ("evaluate_policy(agent, env)", "agent.evaluate()"),
        ("PrioritizedReplayBuffer(9, 2, alpha=0.6)", "priority_exponent="),
    ],
)
def test_what_has_no_counterpart_gets_advice(habit, advice, names):
    with pytest.raises(TypeError, match=re.escape(advice)):
        eval(habit, names)


def test_an_error_from_within_a_call_is_left_alone(names):
    with pytest.raises(TypeError, match=r"^len\(\) takes exactly one argument"):
        names["agent"].learn(steps=1, callback=lambda agent: len(agent, agent))


def test_every_learner_advises_and_keeps_its_signature():
    public = [
        getattr(fastrl, name) for name in [*fastrl.__all__, "DQN", "DeepSarsa", "DeepTD", "PQN"]
    ]
    for kind in (value for value in public if hasattr(value, "learn")):
        assert {"env", "seed"} <= inspect.signature(kind).parameters.keys()
        with pytest.raises(TypeError, match=rf"Call {kind.__name__}\(seed=1\)"):
            kind(random_state=1)
    assert pickle.loads(pickle.dumps(fastrl.solve)) is fastrl.solve


def test_methods_of_other_libraries_name_ours(names):
    agent = names["agent"]
    with pytest.raises(AttributeError, match=r"agent\.act\(state, greedy=True\)"):
        agent.predict(0)
    for owner in fastrl.DQN, agent, fastrl.MDP, fastrl.ReplayBuffer:
        with pytest.raises(AttributeError, match=r"fastrl\.load\(path\)"):
            owner.load("file")
    assert not hasattr(agent, "__getattr__")  # It would slow `act` and `observe`.


def test_users_may_have_methods_of_those_names(names):
    class Predicting:
        def predict(self, state):
            return self.n_states + state

    class Mine(fastrl.QLearning, Predicting):
        pass

    assert Mine(names["mdp"]).predict(1) == 3
    names["agent"].predict = abs
    assert copy.deepcopy(names["agent"]).predict is abs


def test_warnings_still_point_at_the_users_line():
    mdp, endless = fastrl.envs.jump_gridworld(), fastrl.QLearning(fastrl.MDP(P, R))
    with pytest.warns(Warning) as caught:  # noqa: PT030, PT031
        fastrl.value_iteration(mdp, gamma=0.9, max_iterations=1)
        fastrl.relative_value_iteration(mdp, max_iterations=1)
        endless.evaluate(episodes=1, max_steps=2)
    assert [warning.filename for warning in caught] == [__file__] * 3
