"""`P` tables that are bare, or that a wrapper holds."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from numpy.testing import assert_allclose

import fastrl
from fastrl import MDP


def values(mdp):
    return fastrl.solve(mdp, gamma=0.9, tol=1e-9).v


class Halves(gym.ObservationWrapper):
    """A rough table for the two halves of the track, which the steps contradict."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Discrete(2)
        self.P = {s: {a: [(1.0, a, 5 + s, False)] for a in (0, 1)} for s in (0, 1)}

    def observation(self, observation):
        return int(observation[0] > 0)


class Passing(gym.Wrapper):
    """It shows the task's table, and may charge a toll that the table lacks."""

    def __init__(self, env, toll=0):
        super().__init__(env)
        self.P, self.toll = env.unwrapped.P, toll

    def step(self, action):
        state, reward, *rest = self.env.step(action)
        return state, reward - self.toll, *rest


def test_a_wrappers_own_table_is_read_as_it_stands():
    env = wrappers.RecordEpisodeStatistics(Halves(gym.make("CartPole-v1")))
    mdp = MDP.from_gymnasium(env, start=1)
    assert_allclose(values(mdp), [59, 60])
    assert mdp.time_limit == 500
    with pytest.raises(ValueError, match=r"Halves starts in several states.*pass start="):
        MDP.from_gymnasium(env)
    with pytest.raises(ValueError, match=r"wrapper ClipReward .* pass the Halves"):
        MDP.from_gymnasium(wrappers.ClipReward(env, 0, 1), start=1)


def test_an_id_with_such_a_wrapper_learns_from_its_steps():
    gym.register(
        "Halves-v0", lambda: Halves(gym.make("CartPole-v1").unwrapped), max_episode_steps=5
    )
    try:
        assert fastrl.QLearning("Halves-v0").learn(episodes=2).returns.tolist() == [5, 5]
    finally:
        del gym.registry["Halves-v0"]


def test_a_table_that_a_wrapper_passes_on_is_checked():
    mdp, expected = map(MDP.from_gymnasium, (Passing(gym.make("Taxi-v4")), "Taxi-v4"))
    assert_allclose(values(mdp), values(expected))
    assert_allclose(mdp.start, expected.start)
    with pytest.raises(ValueError, match="its P table does not list"):
        MDP.from_gymnasium(Passing(gym.make("Taxi-v4"), toll=1))


@pytest.mark.parametrize("form", [dict, lambda P: [list(row.values()) for row in P.values()]])
def test_a_bare_table(form):
    mdp = MDP.from_gymnasium(form(gym.make("Taxi-v4").unwrapped.P), start=1)
    assert_allclose(values(mdp), values(MDP.from_gymnasium("Taxi-v4")))
    assert (mdp.start[1], mdp.time_limit) == (1, None)


def test_a_bare_table_may_leave_actions_out():
    table = {1: {1: [(1, 2, 3, True)]}, 0: {0: [(1, 1, 1, False)], 1: []}, 2: {}}
    mdp = MDP.from_gymnasium(table)
    assert mdp.valid.tolist() == [[True, False], [False, True], [False, False]]
    assert_allclose(values(mdp), [3.7, 3, 0])


@pytest.mark.parametrize(
    "table",
    [
        {},
        {s: {0: [(1.0, s, 0.0)]} for s in range(999)},
        {f"s{s}": {0: [(1.0, 0, 0.0, True)]} for s in range(999)},
        {0: {0: [(1.0, "far " * 999, 0.0, True)]}},
        np.eye(99).tolist(),
    ],
    ids=["empty", "triples", "labels", "text", "matrix"],
)
def test_a_bad_table_is_not_printed(table):
    with pytest.raises(ValueError, match="is not always a list of") as caught:
        MDP.from_gymnasium(table)
    assert len(str(caught.value)) < 400


@pytest.mark.parametrize("call", [MDP, fastrl.QLearning, fastrl.solve], ids=lambda f: f.__name__)
def test_a_table_in_the_wrong_place_is_not_printed(call):
    table = gym.make("Taxi-v4").unwrapped.P
    with pytest.raises(TypeError) as caught:
        call(table, **{"R": 0} if call is MDP else {"gamma": 0.9})
    assert len(str(caught.value)) < 400


@pytest.mark.long
def test_the_tables_of_bettermdptools_give_its_planners_values():
    planner = pytest.importorskip("bettermdptools.algorithms.planner")
    from bettermdptools.envs.blackjack_wrapper import BlackjackWrapper
    from bettermdptools.envs.cartpole_wrapper import CartpoleWrapper

    bins = {"position_bins": 3, "velocity_bins": 3, "angular_velocity_bins": 5}
    for env in (
        BlackjackWrapper(gym.make("Blackjack-v1")),
        CartpoleWrapper(gym.make("CartPole-v1"), **bins),
    ):
        expected = planner.Planner(env.P).value_iteration(gamma=0.9)[0]
        for given in env, env.P:
            assert_allclose(values(MDP.from_gymnasium(given, start=0)), expected, atol=1e-4)
