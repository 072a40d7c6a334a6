"""Both ways to run a learner, against textbook loops that get the same random numbers."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastrl

from ... import reference
from ...models import generators, models

RATES = [
    (0.25, lambda t, n: 0.25),
    (1.0, lambda t, n: 1.0),
    (0.0, lambda t, n: 0.0),
    (fastrl.Linear(1, 0.125, 64), lambda t, n: 1 + (0.125 - 1) * min(t / 64, 1)),
    (fastrl.ByVisits(), lambda t, n: 1 / n),
]
rates, learners = st.sampled_from(RATES), pytest.mark.parametrize("on_policy", [False, True])


def agent_and_streams(env, on_policy, seed, **options):
    own = int(np.random.default_rng(seed).integers(2**63))
    learner = fastrl.Sarsa if on_policy else fastrl.QLearning
    return learner(env, seed=seed, **options), reference.wyrand(own)


def learn_in_pieces(agent, pieces):
    histories = [agent.learn(steps=steps) for steps in pieces]
    return [pair for h in histories for pair in zip(h.returns, h.lengths, strict=True)]


@learners
@settings(max_examples=200)
@given(
    models(n_actions=(1, 3, 8, 11), deterministic=True),
    st.integers(0, 99),
    rates,
    rates,
    st.none() | st.integers(1, 9),
    st.lists(st.integers(0, 60), max_size=4),
)
def test_compiled_loop(on_policy, model, seed, alpha, epsilon, limit, pieces):
    mdp = model.mdp(start=0, time_limit=limit)
    options = {"alpha": alpha[0], "gamma": 0.9, "epsilon": epsilon[0]}
    agent, bits = agent_and_streams(mdp, on_policy, seed, **options)
    rewards = model.exact()[1].astype(float)

    def step(s, a):
        s2 = model.P[s, a].argmax()
        return s2, rewards[s, a], model.terminal[s2], lambda length: length == limit

    q, episodes = reference.control(
        np.where(model.valid, 0.0, -np.inf),
        lambda: 0,
        step,
        sum(pieces),
        *(on_policy, alpha[1], 0.9, epsilon[1], bits),
    )
    np.testing.assert_allclose(learn_in_pieces(agent, pieces), episodes, rtol=1e-12, atol=1e-9)
    np.testing.assert_array_equal(agent.q, q)


@learners
@settings(max_examples=30)
@given(st.integers(0, 99), rates, rates, st.lists(st.integers(0, 60), max_size=4), generators)
def test_env_object(on_policy, seed, alpha, epsilon, pieces, rng):
    env, twin = (gym.make("FrozenLake-v1", max_episode_steps=6) for _ in range(2))
    options = {"alpha": alpha[0], "gamma": 0.9, "epsilon": epsilon[0]}
    agent, bits = agent_and_streams(env, on_policy, seed, **options)
    agent.q = initial = rng.integers(3, size=(16, 4)).astype(float)
    learnt = learn_in_pieces(agent, pieces)
    seeds = iter([env.np_random_seed])

    def step(s, a):
        s2, r, terminated, truncated, _ = twin.step(a)
        return s2, r, terminated, lambda length: truncated

    q, episodes = reference.control(
        initial,
        lambda: twin.reset(seed=next(seeds, None))[0],
        step,
        sum(pieces),
        *(on_policy, alpha[1], 0.9, epsilon[1], bits),
    )
    assert learnt == episodes
    np.testing.assert_array_equal(agent.q, q)


@learners
@settings(max_examples=15)
@given(models(deterministic=False))
def test_learning_in_a_stochastic_model_approaches_its_exact_values(on_policy, model):
    """At ε = 1, Q-learning finds the optimum and SARSA the values of the uniform policy."""
    learner = fastrl.Sarsa if on_policy else fastrl.QLearning
    options = {"alpha": fastrl.ByVisits(0.8), "gamma": 0.5, "epsilon": 1, "seed": 0}
    agent = learner(model.mdp(time_limit=3), **options)
    agent.learn(steps=1_000_000)
    P, R = model.exact()
    if on_policy:
        uniform = reference.exact(model.valid) / model.valid.sum(axis=1, keepdims=True)
        v = reference.policy_values(P, R, uniform, 0.5)
    else:
        v = reference.optimal_values(P, R, model.valid, 0.5)
    expected = np.where(model.valid, (R + P.dot(v) / 2).astype(float), -np.inf)
    np.testing.assert_allclose(agent.q, expected, atol=0.05 * abs(model.R).max())
