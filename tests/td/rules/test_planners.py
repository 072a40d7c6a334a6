"""Dyna-Q and prioritized sweeping."""

import numpy as np
import pytest

import fastrl
from fastrl._td import learnt_model

from .test_continuing import TASK

each_planner = pytest.mark.parametrize("learner", [fastrl.DynaQ, fastrl.PrioritizedSweeping])


@each_planner
def test_the_values_are_those_of_the_counted_model_on_a_stochastic_task(learner):
    rng, lake = np.random.default_rng(0), fastrl.MDP.from_gymnasium("FrozenLake-v1")
    env, rows, agent = lake.to_gymnasium(), [], learner(n_states=16, n_actions=4, gamma=0.9, seed=0)
    for state in rng.choice(np.flatnonzero(~lake.terminal), 3000).tolist():
        env.reset(seed=len(rows), options={"state": state})
        action = int(rng.integers(4))
        next_state, reward, terminated, *_ = env.step(action)
        rows.append((state, action, reward, next_state, terminated))
    agent.observe(*map(np.array, zip(*rows, strict=True)))
    # Steps in a terminal state add a pair that no other depends on, and give time to plan.
    for alpha in [1] if learner is fastrl.PrioritizedSweeping else [0.01, 0.001]:
        agent.alpha = alpha
        agent.observe([5] * 30_000, 0, np.zeros(30_000), None, True)
    q, total, counts = np.zeros((16, 4)), np.zeros((16, 4)), np.zeros((16, 4))
    s, a, r, s2, ends = map(np.array, zip(*rows, strict=True))
    np.add.at(counts, (s, a), 1)
    for _ in range(300):
        total[:] = 0
        np.add.at(total, (s, a), r + 0.9 * ~ends * q.max(axis=1)[s2])
        q = total / np.maximum(counts, 1)
    np.testing.assert_allclose(agent.q, q, atol=0.03 if learner is fastrl.DynaQ else 1e-12)


@each_planner
@pytest.mark.parametrize("seed", range(3))
def test_the_defaults_learn_taxi_from_few_steps(learner, seed):
    (agent := learner("Taxi-v4", seed=seed)).learn(steps=60_000)
    assert agent.evaluate().mean() > 7


def test_without_planning_dyna_is_q_learning():
    dyna, plain = fastrl.DynaQ(TASK, planning_steps=0, seed=0), fastrl.QLearning(TASK, seed=0)
    dyna.learn(steps=1000), plain.learn(steps=1000)
    assert dyna.q.tobytes() == plain.q.tobytes()


def test_sweeping_recovers_from_assigned_values_and_a_planner_keeps_its_gamma():
    agent = fastrl.PrioritizedSweeping(TASK, gamma=0.5, epsilon=1, planning_steps=2000, seed=0)
    agent.learn(steps=500)
    before, agent.q = agent.q, 0
    agent.learn(steps=1)
    np.testing.assert_allclose(agent.q, before, atol=0.1)
    with pytest.raises(ValueError, match="gamma cannot change"):
        agent.gamma = 0.9


@each_planner
def test_a_full_model_begins_again(learner, monkeypatch):
    monkeypatch.setattr(learnt_model, "_MOST_OUTCOMES", 1)
    agent = learner(TASK, gamma=0.5, epsilon=1, alpha=0.02, seed=0)
    sizes = []
    agent.learn(
        steps=20_000,
        every=100,
        callback=lambda agent: sizes.append(len(agent.state_dict()["learnt_model"]["pair"])),
    )
    assert max(sizes) <= 4 * 18
    assert min(np.diff(sizes)) < 0
    np.testing.assert_allclose(agent.q, fastrl.solve(TASK, gamma=0.5).q, atol=0.5)


@pytest.mark.parametrize(
    ("name", "value"),
    [("state", 6), ("action", 3), ("pair", 99), ("next_state", 6), ("count", 0), ("discount", 2)],
)
def test_a_damaged_model_is_refused(name, value):
    (agent := fastrl.DynaQ(TASK, seed=0)).learn(steps=50)
    state = agent.state_dict()
    state["learnt_model"][name][0] = value
    with pytest.raises((ValueError, IndexError), match=rf"{name}\[0\] is {value}"):
        agent.load_state_dict(state)
