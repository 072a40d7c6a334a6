"""An agent in a labelled model takes labels where a user holds them, and positions elsewhere."""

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


@pytest.mark.parametrize("kind", ["text", "tuples"])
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


def test_a_label_that_is_a_number_stays_one():
    twice = numba.njit(lambda state: 2 * state)
    agent = fastrl.QLearning(ring(*LABELS["integers"]))
    returns = agent.evaluate(episodes=1, policy=lambda state: int(twice(state) >= 0))
    assert returns.tolist() == [0 + 1 - 18 * 1.5]  # It moves twice, and stays in state 0.
