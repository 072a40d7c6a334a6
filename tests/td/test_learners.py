import copy
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import CliffWalkingEnv

import fastrl

learners = pytest.mark.parametrize("learner", [fastrl.QLearning, fastrl.Sarsa])
entrances = pytest.mark.parametrize("make", [str, gym.make], ids=["compiled", "stepped"])


def bandit(reward=1.0, **options):
    """One state with one action, and no end."""
    return fastrl.MDP([[[1]]], [reward], **options)


def test_q_learning_solves_taxi():
    taxi = fastrl.MDP.from_gymnasium("Taxi-v4")
    for seed in range(3):
        agent = fastrl.QLearning(taxi, seed=seed)
        agent.learn(steps=10_000_000)
        value = taxi.start @ fastrl.evaluate_policy(taxi, agent.greedy_policy(), gamma=0.99).v
        assert value == pytest.approx(6.327464, abs=0.01)


class Recorder(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.rows = []

    def step(self, action):
        state, result = self.unwrapped.s, self.env.step(action)
        self.rows.append((state, action, result[1], result[0], result[2]))
        return result


@learners
def test_all_three_entrances_give_the_same_bits(learner):
    env = Recorder(gym.make("CliffWalking-v1"))
    compiled, stepped = learner("CliffWalking-v1", seed=1), learner(env, seed=1)
    for agent in compiled, stepped:
        agent.learn(episodes=30)
    batched, options = np.zeros((48, 4)), {"alpha": 0.1, "gamma": 0.99}
    s, a, r, s2, done = zip(*env.rows, strict=True)
    if learner is fastrl.Sarsa:
        fastrl.sarsa_update(batched, s, a, r, s2, (*a[1:], 0), done, **options)
    else:
        fastrl.q_learning_update(batched, s, a, r, s2, done, **options)
    assert compiled.q.tobytes() == stepped.q.tobytes() == batched.tobytes()


@learners
@entrances
def test_one_seed_gives_the_same_bits_however_a_run_is_cut(learner, make):
    options = {
        "alpha": fastrl.ByVisits(0.6),
        "epsilon": fastrl.Exponential(1, 0.1, 2000),
        "seed": 3,
    }
    whole, cut = (learner(make("FrozenLake-v1"), **options) for _ in range(2))
    cut.q = whole.q = 1
    expected = whole.learn(steps=3000)
    lengths = [cut.learn(steps=11).lengths, cut.learn(episodes=5).lengths]
    cut.evaluate(episodes=3)
    cut = pickle.loads(pickle.dumps(cut))
    lengths.append(cut.learn(steps=999, callback=lambda agent: agent.evaluate(episodes=1)).lengths)
    cut = copy.deepcopy(cut)
    lengths.append(cut.learn(steps=3000 - cut.steps).lengths)
    assert cut.q.tobytes() == whole.q.tobytes()
    np.testing.assert_array_equal(np.concatenate(lengths), expected.lengths)
    np.testing.assert_array_equal(cut.evaluate(episodes=9), whole.evaluate(episodes=9))


def trained(seed, env="FrozenLake-v1"):
    agent = fastrl.QLearning(env, seed=seed)
    agent.learn(steps=300_000)
    return agent.q.tobytes()


def test_seeds():
    assert trained(5) == trained(np.random.default_rng(5)) == trained(np.random.SeedSequence(5))
    assert len({trained(5), trained(6), trained(None), trained(None)}) == 4


def test_threads_share_a_model():
    mdp = fastrl.MDP.from_gymnasium("FrozenLake-v1")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(trained, range(4), [mdp] * 4)) == list(map(trained, range(4)))


@learners
@pytest.mark.parametrize(("ending", "target"), [("truncated", 10), ("terminated", 1)])
def test_a_time_limit_is_not_termination(learner, ending, target):
    terminal = [False, ending == "terminated"]
    mdp = fastrl.MDP([[[0, 1]], [[0, 1]]], [1, 1], terminal=terminal, start=0, time_limit=1)
    agent = learner(mdp, alpha=1, gamma=0.9)
    agent.q = [[0], [10]]
    agent.learn(episodes=1)
    assert agent.q[0, 0] == target


@pytest.mark.parametrize(
    ("alpha", "expected"),
    [
        (fastrl.Linear(0.5, 0.1, 4), [0.5, 0.4, 0.3, 0.2, 0.1, 0.1]),
        (fastrl.Exponential(0.8, 0.1, 3), [0.8, 0.4, 0.2, 0.1, 0.1, 0.1]),
        (fastrl.ByVisits(), 1 / np.arange(1, 7)),
        (fastrl.ByVisits(0.7), np.arange(1, 7) ** -0.7),
    ],
)
def test_schedules(alpha, expected):
    agent, seen = fastrl.QLearning(bandit(), alpha=alpha, gamma=0), []
    for _ in range(6):
        agent.q = 0
        agent.learn(steps=1)
        seen.append(agent.q.item())
    np.testing.assert_allclose(seen, expected)


def test_a_schedule_set_later_counts_from_the_first_step():
    agent = fastrl.QLearning(bandit(), alpha=0, gamma=0)
    agent.learn(steps=3)
    agent.alpha = fastrl.Linear(1, 0, 4)
    agent.learn(steps=1)
    assert agent.q.item() == 0.25


@pytest.mark.parametrize("n_actions", [4, 12])
def test_exploration_and_ties_are_even_over_the_valid_actions(n_actions):
    n, valid = 200_000, np.arange(n_actions) > 0
    mdp = fastrl.MDP(np.ones((1, n_actions, 1)), [range(n_actions)], valid=[valid], time_limit=1)
    agent = fastrl.QLearning(mdp, alpha=0, epsilon=0.3, seed=0)
    agent.q = [np.isin(range(n_actions), [0, 1, n_actions - 1])]
    taken = np.bincount(agent.learn(steps=n).returns.astype(int)) / n
    expected = 0.3 * valid / valid.sum()
    expected[[1, -1]] += 0.35
    np.testing.assert_allclose(taken, expected, rtol=0.05)
    assert agent.q[0, 0] == -np.inf


@entrances
def test_history(make):
    agent = fastrl.QLearning(make("Taxi-v4"), seed=0)
    assert len(agent.history) == 0
    assert len(agent.learn(steps=150)) == 0
    first = agent.learn(episodes=2)
    assert (first.lengths.tolist(), agent.steps) == ([200, 200], 400)
    assert len(agent.learn(steps=1e3, episodes=1)) == 1
    assert len(agent.learn(steps=10, episodes=1)) == len(agent.history) == 0
    assert agent.steps == 610
    assert repr(first).startswith("History(2 episodes, mean return -")


def test_a_history_of_many_short_episodes():
    history = fastrl.QLearning(bandit(time_limit=1)).learn(steps=3_000_000)
    assert len(history) == history.returns.sum() == history.lengths.sum() == 3_000_000


def test_q_is_a_read_only_snapshot():
    agent = fastrl.QLearning(bandit(), alpha=1, gamma=0)
    before = agent.q
    agent.learn(steps=1)
    assert (before.item(), agent.q.item()) == (0, 1)
    with pytest.raises(ValueError, match="read-only"):
        agent.q[0, 0] = 5
    with pytest.raises(ValueError, match=r"q\[0, 0\] is nan"):
        agent.q = [[np.nan]]
    with pytest.raises(ValueError, match=r"q has shape \(2,\)"):
        agent.q = [1, 2]
    assert agent.q.item() == 1


@entrances
def test_a_callback_sees_the_run_and_can_change_or_stop_it(make):
    agent, seen = fastrl.QLearning(make("Taxi-v4"), seed=0), []

    def callback(running):
        seen.append((running.steps, running.history.lengths.sum()))
        running.alpha = fastrl.Linear(0.2, 0.1, 10)
        return np.bool_(len(seen) < 2)

    agent.learn(steps=10**15, callback=callback)
    assert seen[0][0] < seen[1][0] == agent.steps
    assert all(0 <= steps - logged < 200 for steps, logged in seen)
    with pytest.raises(RuntimeError, match="learning already"):
        agent.learn(steps=1, callback=lambda running: running.learn(steps=1))
    agent.learn(steps=1)


@entrances
def test_evaluating_on_another_env(make):
    agent = fastrl.QLearning("FrozenLake-v1", alpha=0.01, epsilon=1, seed=0)
    agent.learn(steps=2_000_000)
    assert agent.evaluate(episodes=500, env=make("FrozenLake-v1")).mean() > 0.6
    assert (agent.evaluate(seed=1) != agent.evaluate(seed=2)).any()
    with pytest.raises(ValueError, match=r"env has 500 states, 6 actions"):
        agent.evaluate(env=make("Taxi-v4"))


def test_evaluating_on_the_training_env_leaves_it_alone():
    env = Recorder(gym.make("Taxi-v4"))
    agent, counted = fastrl.QLearning(env, seed=0), gym.wrappers.RecordEpisodeStatistics(env)
    agent.learn(steps=5)
    agent.evaluate(episodes=2, env=counted)
    assert (len(env.rows), len(counted.return_queue)) == (5, 2)
    agent.learn(episodes=1)
    assert agent.steps == 200


def test_after_evaluating_on_an_env_that_cannot_be_copied_a_new_episode_begins():
    env = gym.make("Taxi-v4")
    env.lock = threading.Lock()
    agent = fastrl.QLearning(env, seed=0)
    agent.learn(steps=5)
    assert len(agent.evaluate(episodes=1)) == 1
    agent.learn(episodes=1)
    assert agent.steps == 205


def test_evaluation_meets_the_same_env_as_learning():
    """A deep copy would keep reading the original through the closure, and forget `bonus`."""

    class Cliff(gym.utils.EzPickle, CliffWalkingEnv):
        def __init__(self):
            CliffWalkingEnv.__init__(self)
            gym.utils.EzPickle.__init__(self)
            self.bonus = 0

    task = Cliff()
    task.bonus = 100
    env = gym.wrappers.TransformReward(task, lambda reward: reward + task.bonus * (task.s == 47))
    agent = fastrl.QLearning(env, alpha=0.5, seed=0)
    agent.learn(steps=30_000)
    assert agent.evaluate(episodes=1) == [87]


def test_rendering_or_changing_an_env_does_not_end_its_episode():
    env = gym.make("Taxi-v4", render_mode="ansi")
    agent = fastrl.QLearning(env, seed=0)
    agent.learn(steps=50)
    env.render()
    env.unwrapped.level = 2
    assert fastrl.MDP.from_gymnasium(env).n_states == 500
    agent.learn(episodes=1)
    assert agent.steps == 200


def test_two_agents_that_share_an_env_do_not_share_an_episode():
    env = gym.make("Taxi-v4")
    first, second = (fastrl.QLearning(env, seed=seed) for seed in range(2))
    for agent in first, second:
        agent.learn(steps=50)
    first.learn(episodes=1)
    assert first.steps == 250


def test_an_agent_unpickled_from_read_only_memory_can_learn():
    agent, buffers = fastrl.QLearning(bandit(), alpha=1, gamma=0), []
    agent._state.store.q.flags.writeable = False  # as joblib hands over large arrays
    data = pickle.dumps(agent, protocol=5, buffer_callback=buffers.append)
    agent = pickle.loads(data, buffers=buffers)
    agent.learn(steps=sys.maxsize, callback=lambda agent: False)
    assert agent.q.item() == 1


@learners
def test_overflow_raises_and_leaves_finite_values(learner):
    agent = learner(bandit(1e308), alpha=1, gamma=1)
    with pytest.raises(FloatingPointError):
        agent.learn(steps=10)
    assert agent.q.item() == 1e308
    env = gym.wrappers.TransformReward(gym.make("Taxi-v4"), lambda reward: 1e308)
    with pytest.raises(FloatingPointError):
        learner(env, alpha=1, gamma=1, seed=0).learn(steps=1000)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda agent: setattr(agent, "alpha", 1.5), ValueError, "alpha is 1.5"),
        (lambda agent: setattr(agent, "gamma", -1), ValueError, "gamma is -1"),
        (lambda agent: setattr(agent, "epsilon", np.nan), ValueError, "epsilon is nan"),
        (lambda agent: setattr(agent, "epsilon", abs), TypeError, "Linear, Exponential or"),
        (lambda agent: agent.learn(), TypeError, "steps= or episodes="),
        (lambda agent: agent.learn(steps=-1), ValueError, "steps is -1"),
        (lambda agent: agent.learn(steps=1.5), ValueError, "steps is 1.5"),
        (lambda agent: agent.learn(steps="9"), TypeError, "steps is '9'"),
        (lambda agent: agent.learn(episodes=1), ValueError, "no termination and no time_limit"),
        (lambda agent: agent.learn(steps=1, callback=3), TypeError, "callback is 3"),
        (lambda agent: agent.evaluate(episodes=0), ValueError, "episodes is 0"),
        (lambda agent: agent.evaluate(seed=-1), ValueError, "seed is -1"),
        (lambda agent: agent.values([0, -1]), IndexError, r"states\[1\] is -1"),
        (lambda agent: fastrl.Linear(-2, 0, 10), ValueError, "start is -2"),
        (lambda agent: setattr(agent, "alpha", fastrl.Linear(2, 0, 9)), ValueError, "from 0 to 1"),
        (lambda agent: fastrl.Linear(1, 0, 0), ValueError, "steps is 0"),
        (lambda agent: fastrl.Exponential(1, 0, 10), ValueError, "end is 0"),
        (lambda agent: fastrl.ByVisits(-1), ValueError, "power is -1"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, error, message):
    agent = fastrl.QLearning(bandit())
    with pytest.raises(error, match=message):
        call(agent)
    assert (
        repr(agent) == "QLearning(1 states, 1 actions, 0 steps, alpha=0.1, gamma=0.99, epsilon=0.1)"
    )


def test_another_thread_cannot_change_or_copy_an_agent_that_learns(tmp_path):
    agent = fastrl.QLearning("Taxi-v4", seed=0)
    uses = [
        lambda: setattr(agent, "epsilon", 0.5),
        lambda: agent.save(tmp_path / "agent"),
        lambda: pickle.dumps(agent),
        lambda: agent.evaluate(episodes=1),
    ]

    def callback(agent):
        with ThreadPoolExecutor(1) as pool:
            for use in uses:
                with pytest.raises(RuntimeError, match="learning in another thread"):
                    pool.submit(use).result()
            assert pool.submit(lambda: (agent.epsilon, agent.steps)).result() == (0.1, 10)
        for use in uses:
            use()

    agent.learn(steps=10, callback=callback)
    assert agent.epsilon == 0.5
