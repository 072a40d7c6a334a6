"""An agent in a labelled model takes labels where a user holds them, and positions elsewhere."""

import enum
from fractions import Fraction

import gymnasium as gym
import numba
import numpy as np
import pytest

import fastrl

N = 5
LABELS = {
    "text": (list("abcde"), ["left", "right"]),
    "tuples": ([(k, -k) for k in range(N)], [(0, 1), (1, 0)]),
    "integers": (list(range(-2, 3)), [1, 0]),
    "floats": ([4.0, 3.0, 2.0, 1.0, 0.5], [-1, 1]),
    "enums": (list(enum.IntEnum("Level", "A B C D E"))[::-1], [True, False]),
    "fractions": ([Fraction(4 - k) for k in range(N)], ["left", "right"]),
    "dates": (list(np.datetime64("2027-01-01") + np.arange(N)), ["left", "right"]),
    "only actions": (list(range(N)), [1, 0]),
}
LEARNERS = [fastrl.QLearning, fastrl.Sarsa, fastrl.DQN, fastrl.DeepSarsa]
by_labels = pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
by_learner = pytest.mark.parametrize("learner", LEARNERS)


def ring(states=range(N), actions=range(2)):
    """Every choice of labels gives the same model by position."""

    def outcomes(state, action):
        here, way = states.index(state), actions.index(action)
        yield 1, states[(here + way) % N], here * way - 1.5 * (here == 2)

    return fastrl.MDP.from_function(outcomes, actions=actions, start=states[0], time_limit=20)


def softly(learner, mdp):
    def softmax(state):
        weights = np.exp(np.float64(agent.values(state) - agent.values(state).max()))
        return weights / weights.sum()

    agent = learner(mdp, gamma=0.5, policy=softmax, seed=0)
    agent.learn(steps=300)
    return agent


@by_labels
@by_learner
def test_a_policy_function_reads_the_agent_in_its_own_state(learner, labels):
    agent, numbered = softly(learner, ring(*labels)), softly(learner, ring())
    assert np.array_equal(agent.values(np.arange(N)), numbered.values(np.arange(N)))
    own = agent.evaluate(episodes=2, policy=lambda state: agent.act(state, greedy=True))
    assert own.tolist() == numbered.evaluate(episodes=2, policy=numbered.greedy_policy()).tolist()


@by_labels
@by_learner
def test_a_policy_by_label(learner, labels):
    states, actions = labels
    agent, policy = learner(ring(*labels)), dict.fromkeys(states, actions[1])
    policy[states[3]] = actions[0]
    for form in policy, policy.get, lambda state: policy[state]:
        assert agent.evaluate(episodes=1, policy=form).tolist() == [1.5]


@pytest.mark.parametrize("kind", ["text", "tuples", "floats"])
@by_learner
def test_calls_by_label_are_those_by_position(learner, kind):
    states, actions = LABELS[kind]
    agent, twin = (learner(ring(states, actions), seed=0) for _ in range(2))
    for k in range(1200):
        here, there, ends = k % N, (k + 1) % N, k % 7 == 0
        action, number = agent.act(states[here]), twin.act(here)
        assert action == actions[number]
        agent.observe(states[here], action, number, None if ends else states[there], ends)
        twin.observe(here, number, number, None if ends else there, ends)
    assert np.array_equal(agent.values(states[3]), twin.values(3))
    with pytest.raises(ValueError, match=r"next_state is 'f'; expected one of the model's 5"):
        agent.observe(states[0], actions[0], 0, "f", False)
    assert agent.steps == twin.steps


@by_labels
def test_a_valid_function_gets_labels(labels):
    met = set()
    agent = fastrl.DQN(ring(*labels), valid=lambda state: met.add(state) or [False, True], seed=0)
    agent.learn(steps=10)
    assert agent.greedy_policy().tolist() == [1] * N
    assert met == set(labels[0])


def test_a_label_that_is_an_integer_stays_one():
    twice = numba.njit(lambda state: 2 * state)
    agent = fastrl.QLearning(ring(*LABELS["integers"]))
    returns = agent.evaluate(episodes=1, policy=lambda state: int(twice(state) >= 0))
    assert returns.tolist() == [0 + 1 - 18 * 1.5]  # It moves twice, and stays in state 0.


@numba.njit
def pays_its_action(state, action):
    yield 1.0, (state[1], state[0]), 1.0 * action


FORMS = {
    "model": lambda mdp: mdp,
    "env": lambda mdp: mdp.to_gymnasium(),
    "wrapped": lambda mdp: gym.wrappers.RecordEpisodeStatistics(mdp.to_gymnasium()),
    "vector": lambda mdp: gym.vector.SyncVectorEnv([mdp.to_gymnasium] * 2),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("store", [True, False])
@pytest.mark.parametrize("learner", [fastrl.Sarsa, fastrl.DQN])
def test_every_form_of_a_model_keeps_its_labels(learner, store, form):
    options = {"actions": [1, 0], "shape": (2, 2), "time_limit": 10, "store": store}
    mdp = fastrl.MDP.from_function(pays_its_action, **options)
    policy = dict.fromkeys(mdp.states, 1)
    agent = learner(form(mdp), policy=lambda state: policy[state], seed=0)
    assert set(agent.learn(steps=40).returns) == {10}
    for each in policy, policy.get, fastrl.solve(mdp, gamma=0.5):
        assert agent.evaluate(episodes=2, policy=each).tolist() == [10, 10]
    assert np.array_equal(agent.values(mdp.states), agent.values(np.arange(4)))
    assert agent.act((1, 0)) == 1


def test_a_wrapper_that_changes_the_states_hides_the_labels():
    env, met = ring(*LABELS["text"]).to_gymnasium(), set()
    env = gym.wrappers.TransformObservation(env, lambda state: N - 1 - state, None)
    fastrl.QLearning(env, policy=lambda state: met.add(state) or 1).learn(steps=N)
    assert met == set(range(N))


@by_learner
def test_another_model_must_keep_the_order_of_the_labels(learner, tmp_path):
    states, actions = LABELS["text"]
    agent = learner(ring(states, actions), seed=0)
    agent.save(path := tmp_path / "agent.fastrl")
    for other, text in [
        (ring(states[::-1], actions), "state 'a' at position 4, but the agent has it at 0"),
        (ring(states, actions[::-1]), "action 'left' at position 1"),
    ]:
        with pytest.raises(ValueError, match=text):
            agent.evaluate(env=other)
        with pytest.raises(ValueError, match=text):
            fastrl.load(path, env=other)
    expected = agent.evaluate(episodes=1)
    for other in ring(), ring(states, actions), ring(list("vwxyz"), actions):
        assert fastrl.load(path, env=other).evaluate(episodes=1, env=other) == expected


def test_only_the_actions_may_have_labels():
    agent = fastrl.QLearning(ring(actions=["left", "right"]), alpha=0.5)
    agent.observe(2, "right", 4.0, None, True)
    assert agent.values(2).tolist() == [0, 2]


def test_a_batch_of_labels_is_refused_with_the_reason():
    with pytest.raises(TypeError, match=r"expected one label, or a batch of positions"):
        fastrl.QLearning(ring(*LABELS["text"])).act(["a", "b"])
