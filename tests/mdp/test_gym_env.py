import copy
import gc
import pickle
import weakref

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings

import fastrl
from fastrl import envs

from ..envs.helpers import DRAWING, PROBLEMS, assert_frequencies
from ..models import models


def play(env, steps):
    """What some steps give, with the actions in turn."""
    seen = []
    for step in range(steps):
        seen.append(env.step(step % env.action_space.n)[:4])
        if any(seen[-1][2:]):
            seen.append(env.reset()[0])
    return seen


@pytest.mark.parametrize("render_mode", [None, "ansi"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_each_problem_passes_gymnasiums_checker(name, render_mode):
    mdp = PROBLEMS[name]()
    env = mdp.to_gymnasium(render_mode=render_mode)
    check_env(env)
    assert env.mdp is mdp is fastrl.MDP.from_gymnasium(env)


@settings(max_examples=25)
@given(models())
def test_steps_follow_any_model(model):
    env = model.mdp().to_gymnasium()
    check_env(env)
    counts, (state, info) = np.zeros(model.P.shape), env.reset(seed=0)
    rewards = model.R.reshape(model.R.shape + (1,) * (3 - model.R.ndim)) + np.zeros(model.P.shape)
    for chance in np.random.default_rng(0).random(1500):
        allowed = np.flatnonzero(info["action_mask"])
        assert allowed.tolist() == np.flatnonzero(model.valid[state]).tolist()
        action = allowed[int(chance * len(allowed))]
        landing, reward, terminated, truncated, info = env.step(action)
        assert reward == rewards[state, action, landing]
        assert (terminated, truncated) == (model.terminal[landing], False)
        counts[state, action, landing] += 1
        state, info = env.reset() if terminated else (landing, info)
    assert_frequencies(counts, model.P)


def test_starts_are_drawn_with_their_probabilities():
    env = envs.random_walk(3, start=[0, 0.7, 0, 0.3, 0]).to_gymnasium()
    env.reset(seed=0)
    starts = [env.reset()[0] for _ in range(5000)]
    assert_frequencies(np.bincount(starts, minlength=5), env.mdp.start)


def test_the_time_limit_truncates_unless_the_last_step_terminates():
    env = envs.maze("S.G", time_limit=2).to_gymnasium()
    for last, expected in [(3, (0, 0, False, True)), (1, (2, 1, True, False))]:
        env.reset()
        assert env.step(1)[:4] == (1, 0, False, False)
        assert env.step(last)[:4] == expected


def test_an_end_without_a_next_state_shows_the_state_that_it_left():
    env = envs.blackjack(start=(21, 5, False)).to_gymnasium()
    state, _ = env.reset()
    assert env.step(1)[:3] == (state, -1, True)


def test_an_action_that_is_not_valid_acts_as_the_nearest_one():
    env = envs.gambler(p=1, start=10).to_gymnasium()
    mask = env.reset()[1]["action_mask"]
    assert (mask.dtype, mask.sum()) == (np.int8, 10)
    assert 1 <= env.action_space.sample(mask) <= 10
    assert [env.step(action)[0] for action in (50, 0, 3)] == [20, 21, 24]


@pytest.mark.parametrize("action", [1, np.uint8(1), np.array(1), 1.0, True])
def test_an_action_may_be_any_whole_number(action):
    env = envs.maze(DRAWING).to_gymnasium()
    env.reset()
    assert env.step(action)[0] == 1


def test_misuse_is_named_and_changes_nothing():
    with pytest.raises(ValueError, match="render_mode is 'human'"):
        envs.maze("SG").to_gymnasium(render_mode="human")
    env = envs.maze("SG").to_gymnasium(render_mode="ansi")
    for call in (env.render, lambda: env.step(0)):
        with pytest.raises(gym.error.ResetNeeded):
            call()
    env.reset()
    for action, error in [(4, IndexError), (-1, IndexError), (0.5, ValueError), ("up", TypeError)]:
        with pytest.raises(error, match=f"action is {action!r}"):
            env.step(action)
    for state, error in [(1, ValueError), (2, IndexError)]:
        with pytest.raises(error, match=rf"options\['state'\] is {state}"):
            env.reset(options={"state": state})
    assert env.step(1)[:3] == (1, 1, True)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)


def test_rendering():
    grid, walk = (x.to_gymnasium(render_mode="ansi") for x in (envs.maze("S.\n#G"), envs.gambler()))
    grid.reset(options={"state": 1})
    walk.reset(options={"state": 7})
    assert (grid.render(), walk.render()) == ("S@\n#G\n", "state 7\n")


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_carries_on_as_the_original_does(clone):
    env = envs.maze(DRAWING, slip=0.5, time_limit=7).to_gymnasium()
    env.reset(seed=0)
    play(env, 10)
    other = clone(env)
    assert play(other, 100) == play(env, 100)
    assert other.mdp.draw() == DRAWING


def test_copies_share_the_model_and_let_go_of_it():
    env = envs.gambler().to_gymnasium()
    assert copy.deepcopy(env).mdp is env.mdp is gym.make(env.spec).unwrapped.mdp
    model = weakref.ref(env.mdp)
    del env
    gc.collect()
    assert model() is None


def test_the_spec_makes_a_vector_env():
    vector = gym.make_vec(envs.gambler(p=1, start=25).to_gymnasium().spec, num_envs=2)
    vector.reset(seed=0)
    observations, *_, info = vector.step(np.array([5, 25]))
    assert observations.tolist() == [30, 50]
    assert info["action_mask"].sum(axis=1).tolist() == [30, 50]


def test_the_model_comes_back_with_another_start_or_time_limit():
    maze = envs.maze("S..G", time_limit=9)
    assert fastrl.QLearning(maze, seed=0).learn(episodes=50).lengths.min() == 3
    env = maze.to_gymnasium()
    assert fastrl.MDP.from_gymnasium(gym.wrappers.TimeLimit(env, 20)) is maze
    other = fastrl.MDP.from_gymnasium(gym.wrappers.TimeLimit(env, 2), start=2)
    assert set(fastrl.QLearning(other, seed=0).learn(episodes=50).lengths) == {1, 2}
    assert (maze.time_limit, maze.start[0]) == (9, 1)
    with pytest.raises(ValueError, match="the wrapper ClipReward"):
        fastrl.MDP.from_gymnasium(gym.wrappers.ClipReward(env, 0, 0.5))


def test_a_learner_steps_it():
    agent = fastrl.QLearning(envs.cliff_walking(3, 5).to_gymnasium(), alpha=1, gamma=1, seed=0)
    agent.learn(steps=2000)
    assert agent.evaluate(episodes=1).tolist() == [-6]
