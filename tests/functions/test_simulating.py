"""Learners and Gymnasium draw the outcomes that the function lists."""

import copy
import pickle
from collections import Counter

import numba
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import fastrl


def outcomes(state, action):
    """Two outcomes share a next state and a reward, and a third only the next state."""
    place, parity = state
    ahead = min(place + action, 2), 1 - parity
    yield 0.2, ahead, 1.0 * place
    yield 0.3, ahead, -1.0
    yield 0.2, ahead, 1.0 * place
    yield 0.0, (7, 7), 50.0
    yield 0.1, (0, 0), -2.0 * action, place == 2


def actions(state):
    return range(2 - state[1] * (state[0] == 1))


def build(form, **options):
    function, store = outcomes if form == "plain" else numba.njit(outcomes), form != "unstored"
    options = {"start": {(0, 0): 0.25, (2, 1): 0.75}, "normalize": True, "store": store} | options
    return fastrl.MDP.from_function(function, actions=actions, shape=(3, 2), **options)


@pytest.fixture(scope="module", params=["plain", "compiled", "unstored"])
def mdp(request):
    return build(request.param, time_limit=30)


def test_the_env_pays_each_outcomes_own_reward(mdp):
    env, seen = mdp.to_gymnasium(), Counter()
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    for _ in range(8000):
        state, _ = env.reset()
        seen[state, *env.step(1)[:3]] += 1 / 8000
    shares = {(0, 3, 0, False): 4, (0, 3, -1, False): 3, (0, 0, -2, False): 1}
    shares |= {(5, 4, 2, False): 12, (5, 4, -1, False): 9, (5, 5, -2, True): 3}
    assert seen == pytest.approx({key: share / 32 for key, share in shares.items()}, abs=0.015)


def test_q_learning_finds_the_optimal_values(mdp):
    agent = fastrl.QLearning(mdp, gamma=0.5, alpha=0.002, epsilon=1.0, seed=0)
    agent.learn(steps=500_000)
    solution, seen = fastrl.solve(mdp, gamma=0.5), mdp.valid & (agent.q != 0)
    assert seen.sum() >= 9
    assert agent.q[seen] == pytest.approx(solution.q[seen], abs=0.25)
    assert mdp.valid[np.arange(6), agent.greedy_policy()].all()


def test_a_learner_of_a_model_that_is_not_stored_goes_on_from_a_copy_or_a_file(tmp_path):
    mdp = build("unstored")
    agent = fastrl.QLearning(mdp, seed=0)
    agent.learn(steps=101)
    agent.save(tmp_path / "agent.fastrl")
    loaded = fastrl.load(tmp_path / "agent.fastrl", env=mdp)
    others = loaded, copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))
    for each in agent, *others:
        each.learn(steps=100)
    assert all((other.q == agent.q).all() for other in others)


def test_a_model_that_is_not_stored_says_how_to_keep_it(tmp_path):
    mdp = build("unstored")
    with pytest.raises(TypeError, match=r"Save its solution, pickle it, or pass store=True"):
        mdp.save(tmp_path / "model.fastrl")
    with pytest.raises(ValueError, match=r"simulate draws from stored outcomes; pass store=True"):
        fastrl.simulate(mdp, episodes=1, max_steps=1)
    fastrl.solve(mdp, gamma=0.5).save(tmp_path / "solution.fastrl")
    assert fastrl.load(tmp_path / "solution.fastrl").policy[mdp.state_index((1, 1))] == 0


def test_exploring_starts_in_a_model_that_is_not_stored():
    with pytest.raises(ValueError, match="leave start= out of from_function, or pass store=True"):
        fastrl.MonteCarlo(build("unstored"), exploring_starts=True)


@pytest.mark.long
@pytest.mark.parametrize("name", ["Sarsa", "ExpectedSarsa", "DoubleQLearning", "MonteCarlo"])
def test_other_learners_find_the_optimal_values(mdp, name):
    agent = getattr(fastrl, name)(mdp, gamma=0.5, alpha=0.003, epsilon=0.05, seed=0)
    agent.learn(steps=1_000_000)
    found, best = agent.q.max(axis=1), fastrl.solve(mdp, gamma=0.5).v
    assert found @ mdp.start == pytest.approx(best @ mdp.start, abs=0.3)


def test_episodes_that_cannot_end_are_refused():
    @numba.njit
    def circles(state, action):
        yield 1.0, 1 - state, 0.0

    mdp = fastrl.MDP.from_function(circles, actions=[0], shape=2, store=False)
    with pytest.raises(ValueError, match="time_limit"):
        fastrl.QLearning(mdp).learn(episodes=1)
