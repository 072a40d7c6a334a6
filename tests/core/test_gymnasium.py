"""Gymnasium's tasks, and the traps in them."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv

import fastrl


@pytest.fixture
def register():
    def register_as_id(entry_point, **options):
        gym.register("Trial-v0", entry_point, **options)
        return "Trial-v0"

    yield register_as_id
    gym.registry.pop("Trial-v0", None)


@pytest.mark.parametrize(
    ("task", "value", "limit"),
    [
        ("Taxi-v4", 6.327464, 200),
        ("CliffWalking-v1", -12.247898, None),
        ("FrozenLake-v1", 0.542026, 100),
    ],
)
def test_known_values(task, value, limit):
    """Taxi's and the cliff's last states are not absorbing: ignoring the flag gives Taxi 835."""
    for env in task, gym.make(task):
        mdp = fastrl.MDP.from_gymnasium(env)
        solution = fastrl.value_iteration(mdp, gamma=0.99, tol=1e-9)
        assert mdp.start @ solution.v == pytest.approx(value, abs=5e-7)
        assert mdp.time_limit == limit


@pytest.mark.parametrize("as_object", [False, True])
def test_the_optimal_taxi_earns_7_93(as_object):
    agent = fastrl.QLearning(gym.make("Taxi-v4") if as_object else "Taxi-v4", seed=0)
    agent.q = fastrl.value_iteration(fastrl.MDP.from_gymnasium("Taxi-v4"), gamma=0.99).q
    episodes = 2000 if as_object else 500_000
    assert agent.evaluate(episodes=episodes).mean() == pytest.approx(7.93, abs=10 / episodes**0.5)


def test_a_successor_listed_twice_keeps_both_rewards():
    """On the slippery cliff, up from the start may stay there for −1, or fall back for −100."""
    mdp = fastrl.MDP.from_gymnasium(gym.make("CliffWalkingSlippery-v1", max_episode_steps=1))
    returns = fastrl.QLearning(mdp, seed=0).evaluate(episodes=30_000)
    assert set(returns) == {-1, -100}
    assert np.mean(returns == -100) == pytest.approx(1 / 3, abs=0.01)


def test_options_that_change_the_table_are_read():
    rainy = fastrl.MDP.from_gymnasium(gym.make("Taxi-v4", is_rainy=True))
    assert rainy.start @ fastrl.value_iteration(rainy, gamma=0.99).v < 5


class Bonus(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, reward + 1, *rest


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gym.make("Taxi-v4", fickle_passenger=True), "fickle_passenger"),
        (lambda: wrappers.ClipReward(gym.make("Taxi-v4"), -1, 1), "wrapper ClipReward"),
        (Bonus, "Bonus replaces FrozenLakeEnv.step"),
        (lambda: "Blackjack-v1", "BlackjackEnv has no P table"),
        (lambda: "Taxy-v4", "env is 'Taxy-v4'.*Did you mean"),
    ],
)
def test_what_the_table_cannot_show_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        fastrl.MDP.from_gymnasium(make())


def test_an_id_whose_table_is_not_exact_is_stepped(register):
    history = fastrl.QLearning(register(Bonus), seed=0).learn(episodes=20)
    assert (history.returns >= history.lengths).all()


def test_an_env_object_is_stepped_with_its_wrappers():
    env = wrappers.TransformReward(gym.make("CliffWalking-v1"), lambda reward: 2.0)
    history = fastrl.Sarsa(wrappers.TimeLimit(env, 5), seed=0).learn(episodes=3)
    assert history.returns.tolist() == [10, 10, 10]


class Corridor(gym.Env):
    """A third party's task: a table, no declared start, and spaces that begin at 5 and −1."""

    observation_space, action_space = spaces.Discrete(3, start=5), spaces.Discrete(2, start=-1)

    def __init__(self, toll=0, starts=(5,)):
        self.toll, self.starts, self.steps = toll, starts, 0
        self.P = {s: {a: [(1.0, s + a + 1, -1, s + a == 6)] for a in (-1, 0)} for s in (5, 6)}
        self.P[7] = {a: [(1.0, 7, 0, True)] for a in (-1, 0)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.choice(self.starts))
        return self.state, {}

    def step(self, action):
        _, self.state, reward, terminated = self.P[self.state][action][0]
        self.steps += 1
        return self.state, reward - self.toll, terminated, False, {}


def test_a_third_party_table_is_checked_without_a_trace():
    env = Corridor()
    mdp = fastrl.MDP.from_gymnasium(env)
    assert mdp.start.tolist() == [1, 0, 0]
    assert fastrl.value_iteration(mdp, gamma=0.5).v.tolist() == [-1.5, -1, 0]
    assert env.steps == 0
    with pytest.raises(ValueError, match="its P table does not list"):
        fastrl.MDP.from_gymnasium(Corridor(toll=1))
    with pytest.raises(ValueError, match="pass start="):
        fastrl.MDP.from_gymnasium(Corridor(starts=(5, 6)))
    assert fastrl.MDP.from_gymnasium(Corridor(starts=(5, 6)), start=1).start.tolist() == [0, 1, 0]


@pytest.mark.parametrize("as_object", [False, True])
def test_spaces_that_do_not_begin_at_zero(register, as_object):
    agent = fastrl.QLearning(Corridor() if as_object else register(Corridor), gamma=1, seed=0)
    agent.learn(steps=20_000)
    np.testing.assert_allclose(agent.values([6, 5]), [[-2, -1], [-3, -2]], atol=1e-6)
    with pytest.raises(IndexError, match="states is 0; expected an index from 5 to 7"):
        agent.values(0)


class Echo(gym.Env):
    """Pays 1 for an action equal to the observation. Arrays are handed out again and again."""

    def __init__(self, space):
        self.observation_space = self.action_space = space
        self.shown = space.sample()

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        return self.show(), {}

    def show(self):
        fresh = self.observation_space.sample()
        if isinstance(fresh, np.ndarray):
            self.shown[...] = fresh
        else:
            self.shown = fresh
        return self.shown

    def step(self, action):
        assert action in self.action_space
        flat = [spaces.flatten(self.action_space, x) for x in (action, self.shown)]
        return self.show(), np.array_equal(*flat), False, False, {}


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([2, 3], start=[4, -1]),
        spaces.MultiDiscrete([[2, 1], [1, 2]]),
        spaces.MultiBinary(2),
        spaces.Box(-1, 1, (1,), np.int8),
        spaces.Tuple([spaces.Discrete(2), spaces.Discrete(2, start=7)]),
        spaces.Tuple([spaces.MultiBinary(1), spaces.Tuple([spaces.Discrete(3)])]),
        spaces.Dict(x=spaces.Discrete(2), y=spaces.MultiDiscrete([2])),
    ],
    ids=str,
)
def test_every_finite_space(space):
    agent = fastrl.QLearning(Echo(space), alpha=1, gamma=0, epsilon=1, seed=0)
    agent.learn(steps=600)
    np.testing.assert_array_equal(agent.q, np.eye(agent.n_states))
    observations = [space.sample() for _ in range(2)]
    assert agent.values(observations).shape == (2, agent.n_actions)
    np.testing.assert_array_equal(agent.values(observations)[1], agent.values(observations[1]))


def test_observations_in_a_data_frame():
    agent = fastrl.QLearning(Echo(spaces.Tuple([spaces.Discrete(2)] * 2)))
    agent.q = np.eye(4)
    assert agent.values(pd.DataFrame([(1, 1), (1, 0), (0, 0)])).argmax(axis=1).tolist() == [3, 2, 0]


def test_blackjack():
    agent = fastrl.QLearning("Blackjack-v1", alpha=fastrl.ByVisits(), gamma=1, epsilon=0.5, seed=0)
    agent.learn(episodes=5000)
    stick, hit = agent.values((20, 10, False))
    assert stick > 0 > hit


@pytest.mark.parametrize(
    ("env", "error", "message"),
    [
        (lambda: "CartPole-v1", TypeError, "observation space Box.* is not finite"),
        (lambda: Echo(spaces.Box(0, np.inf, (1,), np.int64)), TypeError, "action .* is not finite"),
        (lambda: Echo(spaces.Box(0, 255, (210, 160, 3), np.uint8)), ValueError, "too many"),
        (lambda: None, TypeError, "needs an env"),
    ],
)
def test_envs_that_no_table_fits(env, error, message):
    with pytest.raises(error, match=message):
        fastrl.QLearning(env())


def test_a_faulty_env_is_named_and_teaches_nothing():
    agent = fastrl.QLearning(wrappers.TransformReward(Corridor(), lambda reward: np.nan))
    with pytest.raises(ValueError, match="reward nan in state 5"):
        agent.learn(steps=5)
    assert agent.steps == 0
    with pytest.raises(IndexError, match="state is 9; expected an index from 5 to 7"):
        fastrl.QLearning(Corridor(starts=(9,))).learn(steps=5)


@pytest.mark.parametrize("learner", [fastrl.QLearning, fastrl.Sarsa])
def test_using_the_env_between_calls_teaches_no_false_transition(learner):
    env = gym.make("CliffWalking-v1")
    agent = learner(env, alpha=1, gamma=0, epsilon=1, seed=0)
    for _ in range(100):
        agent.learn(steps=7)
        env.reset()
    rewards = np.array([[env.unwrapped.P[s][a][0][2] for a in range(4)] for s in range(48)])
    assert (agent.q != 0).sum() > 20
    assert ((agent.q == rewards) | (agent.q == 0)).all()


def test_on_the_cliff_q_learning_takes_the_edge_and_sarsa_earns_more():
    for seed in range(5):
        edge, safe = (
            learner("CliffWalking-v1", alpha=fastrl.Exponential(0.5, 0.01, 200_000), seed=seed)
            for learner in (fastrl.QLearning, fastrl.Sarsa)
        )
        online = [agent.learn(steps=400_000).returns[-2000:].mean() for agent in (edge, safe)]
        assert online[1] > online[0] + 15
        assert edge.evaluate(episodes=1) == [-13]
        assert safe.evaluate(episodes=1)[0] in (-15, -17)


@pytest.mark.parametrize("env", ["CliffWalking-v1", gym.make("CliffWalking-v1")])
def test_a_greedy_policy_that_loops_is_cut_with_a_warning(env):
    agent = fastrl.Sarsa(env)  # untrained, it walks up against the wall
    with pytest.warns(RuntimeWarning, match="2 of 2 episodes were cut at max_steps=10000"):
        assert agent.evaluate(episodes=2).tolist() == [-10_000] * 2
    with pytest.warns(RuntimeWarning, match="max_steps=7"):
        assert agent.evaluate(episodes=1, max_steps=7) == [-7]


@pytest.mark.parametrize("env", ["Taxi-v4", gym.make("Taxi-v4")])
def test_an_envs_own_time_limit_needs_no_warning(env):
    assert fastrl.QLearning(env).evaluate(episodes=2).tolist() == [-200, -200]
