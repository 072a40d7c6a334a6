"""`every=`, `metrics`, schedules as functions, and histories that add."""

import copy
import math
import pickle
import signal

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastrl

from .learners import ENVS, STATE_VALUES, corridor, each_learner, learnt, make

each_env = pytest.mark.parametrize("env", ENVS)


def watched(agent, **limits):
    seen = []
    history = agent.learn(**limits, callback=lambda agent: seen.append(agent.metrics))
    return seen, history


def column(seen, name):
    return [metrics[name] for metrics in seen]


@each_learner
@each_env
def test_callbacks_come_at_exact_steps_and_change_nothing(name, env):
    plain, agent = (make(name, ENVS[env]()) for _ in "ab")
    whole = plain.learn(steps=61)
    (first, early), (second, late) = (watched(agent, steps=n, every=7) for n in (25, 36))
    assert column(first + second, "steps") == [*range(7, 61, 7)]
    assert learnt(agent) == learnt(plain)
    assert (early + late).returns.tolist() == whole.returns.tolist()
    assert (early + late).lengths.tolist() == whole.lengths.tolist()
    assert agent.metrics["return"] == plain.metrics["return"] == whole.returns.mean()
    assert agent.metrics["length"] == whole.lengths.mean()
    assert {type(value) for value in agent.metrics.values()} == {int, float}
    assert ("epsilon" in agent.metrics) == (name not in STATE_VALUES)


@pytest.mark.parametrize("name", ["Sarsa", "DQN"])
@each_env
def test_a_callback_that_evaluates_and_saves_changes_nothing(name, env, tmp_path):
    def callback(agent):
        agent.evaluate(episodes=1)
        agent.save(tmp_path / "agent")

    plain, agent = (make(name, ENVS[env]()) for _ in "ab")
    plain.learn(steps=40)
    agent.learn(steps=40, every=9, callback=callback)
    assert learnt(agent) == learnt(plain)
    assert fastrl.load(tmp_path / "agent").steps == 36


def test_a_checkpoint_resumes_with_the_same_callbacks(tmp_path):
    agent = make("QLearning", corridor())
    whole, _ = watched(make("QLearning", corridor()), steps=3000, every=1000)
    agent.learn(steps=1999, every=1000, callback=lambda agent: agent.save(tmp_path / "agent"))
    assert watched(fastrl.load(tmp_path / "agent"), steps=2000, every=1000)[0] == whole[1:]


@pytest.mark.parametrize("every", [1, 1000])
def test_a_compiled_env_is_watched_too(every):
    plain, agent = (fastrl.QLearning("Blackjack-v1", seed=0) for _ in "ab")
    poles = fastrl.Sarsa("CartPole-v1", features=fastrl.TileCoding([-3] * 4, [3] * 4), seed=0)
    plain.learn(steps=3000)
    for each in agent, poles:
        seen, _ = watched(each, steps=3000, every=every)
        assert column(seen, "steps") == [*range(every, 3001, every)]
    assert agent.q.tobytes() == plain.q.tobytes()
    assert set(column(seen, "reward_per_step")) == {1}


def test_a_callback_stops_the_run_at_its_step():
    agent = make("QLearning", corridor())
    agent.learn(steps=10**15, every=10, callback=lambda agent: agent.steps < 30)
    assert agent.steps == 30
    seen, history = watched(agent, episodes=20, every=4)
    assert len(history) == 20
    assert column(seen, "steps") == [*range(32, agent.steps + 1, 4)]


def test_the_clock_brings_no_callback_between_the_steps(monkeypatch):
    monkeypatch.setattr(fastrl._core.collector, "_REPORT_SECONDS", 0)
    seen, _ = watched(make("QLearning", corridor()), steps=3_500_000, every=1_500_000)
    assert column(seen, "steps") == [1_500_000, 3_000_000]


def test_a_signal_handler_that_a_callback_sets_stays():
    before = signal.getsignal(signal.SIGINT)
    agent = make("QLearning", corridor())
    agent.learn(steps=3, every=1, callback=id)
    assert signal.getsignal(signal.SIGINT) is before
    try:
        agent.learn(steps=3, every=1, callback=lambda _: signal.signal(signal.SIGINT, print))
        assert signal.getsignal(signal.SIGINT) is print
    finally:
        signal.signal(signal.SIGINT, before)


def test_ctrl_c_in_a_callback_acts_at_once():
    def callback(agent):
        signal.raise_signal(signal.SIGINT)
        pytest.fail("the callback went on")

    agent = make("QLearning", corridor())
    with pytest.raises(KeyboardInterrupt):
        agent.learn(steps=100, every=10, callback=callback)
    assert agent.steps == 10


class Recording(fastrl.QLearning):
    rewards: list

    def observe(self, state, action, reward, *rest, **options):
        self.rewards += np.ravel(reward).tolist()
        super().observe(state, action, reward, *rest, **options)


def noisy(**options):
    rng = np.random.default_rng(0)
    P = rng.dirichlet(np.ones(5), (5, 2))
    return fastrl.MDP(P, rng.normal(size=(5, 2)), **options)


@pytest.mark.parametrize(
    "env",
    [
        noisy,  # No episode ever ends.
        lambda: noisy(time_limit=3),
        lambda: noisy(time_limit=13).to_gymnasium(),
        lambda: gym.vector.SyncVectorEnv([noisy(time_limit=6).to_gymnasium] * 3),
    ],
)
@pytest.mark.parametrize("max_history", [2, None])
def test_the_reward_per_step_is_that_since_the_last_callback(env, max_history):
    recording, agent = Recording(env(), seed=0), fastrl.QLearning(env(), seed=0)
    recording.rewards = []
    whole = recording.learn(steps=1000)
    seen, _ = watched(agent, steps=1000, every=20, max_history=max_history)
    expected = np.reshape(recording.rewards, (-1, 20)).mean(axis=1)
    np.testing.assert_allclose(column(seen, "reward_per_step"), expected)
    assert recording.metrics["reward_per_step"] == pytest.approx(expected.mean())
    np.testing.assert_equal(agent.metrics, seen[-1])
    np.testing.assert_equal(seen[-1]["return"], whole.returns[-100:].mean() if whole else math.nan)


def test_an_abandoned_episode_does_not_spoil_the_reward_per_step():
    env = noisy(time_limit=50).to_gymnasium()
    agent, seen = Recording(env, seed=0), []
    agent.rewards = []
    agent.learn(steps=30, every=15, callback=lambda _: (seen.append(agent.metrics), env.reset()))
    expected = np.reshape(agent.rewards, (2, 15)).mean(axis=1)
    np.testing.assert_allclose(column(seen, "reward_per_step"), expected)


@each_learner
def test_metrics_before_the_first_step_and_in_a_copy(name):
    for agent in make(name), make(name, corridor()):
        assert agent.metrics["steps"] == 0
        assert all(math.isnan(agent.metrics[key]) for key in ("return", "reward_per_step"))
    agent.learn(steps=50)
    for other in copy.deepcopy(agent), pickle.loads(pickle.dumps(agent)):
        assert other.metrics.keys() == agent.metrics.keys()
        assert other.metrics["return"] == agent.metrics["return"]


def test_the_rates_are_those_of_the_next_step():
    alpha, epsilon = fastrl.Exponential(0.5, rate=0.01), fastrl.Linear(1, 0, 40)
    seen, _ = watched(make("Sarsa", corridor(), alpha=alpha, epsilon=epsilon), steps=50, every=10)
    assert column(seen, "epsilon") == [0.75, 0.5, 0.25, 0, 0]
    np.testing.assert_allclose(column(seen, "alpha"), 0.5 * np.exp(-np.arange(1, 6) / 10))
    seen, _ = watched(make("DQN", corridor(), epsilon=0.25, learning_rate=alpha), steps=6, every=2)
    assert column(seen, "epsilon") == [1, 0.25, 0.25]  # It acts uniformly before learning starts.
    assert column(seen, "learning_rate") == [alpha(2), alpha(4), alpha(6)]
    following = make("MonteCarlo", policy=[1] * 5).metrics
    assert not following.keys() & {"alpha", "epsilon"}


def test_the_loss_is_the_mean_since_the_last_callback():
    stepped, agent, losses = *(make("DQN", corridor(), train_freq=1) for _ in "ab"), []
    stepped.learn(steps=16, every=1, callback=lambda agent: losses.append(agent.loss))
    seen, _ = watched(agent, steps=16, every=4)
    assert column(seen, "updates") == [0, 4, 8, 12]
    np.testing.assert_allclose(column(seen, "loss"), np.reshape(losses, (4, 4)).mean(axis=1), 1e-6)


@pytest.mark.parametrize("name", ["DQN", "DeepSarsa", "DeepTD"])
def test_the_value_is_the_mean_of_the_estimates_that_were_fitted(name):
    loop = fastrl.MDP(np.ones((1, 1, 1)), [[5.0]], time_limit=4)
    agent = make(name, loop, **{"learning_rate" if name == "DQN" else "alpha": 0})
    seen, _ = watched(agent, steps=40, every=20)
    np.testing.assert_allclose(column(seen, "value"), agent.values(0).item(), atol=1e-5)


@pytest.mark.parametrize(
    ("schedule", "formula"),
    [
        (fastrl.Linear(0.9, 0.1, 8), lambda t: max(0.9 - t / 10, 0.1)),
        (fastrl.Exponential(0.8, 0.1, 3), lambda t: max(0.8 / 2**t, 0.1)),
        (fastrl.Exponential(0.1, 0.8, 3), lambda t: min(0.1 * 2**t, 0.8)),
        (fastrl.Exponential(0.9, rate=0.3), lambda t: 0.9 * math.exp(-0.3 * t)),
        (fastrl.Exponential(0.9, 0.2, rate=0.3), lambda t: max(0.9 * math.exp(-0.3 * t), 0.2)),
        (fastrl.Exponential(0.9, rate=1e-300), lambda t: 0.9),
    ],
)
def test_a_schedule_gives_the_values_that_a_learner_uses(schedule, formula, tmp_path):
    expected, agent = (
        [*map(formula, range(12))],
        fastrl.QLearning(n_states=12, n_actions=1, alpha=schedule),
    )
    for state in range(12):
        agent.observe(state, 0, 1.0, None, True)
    assert agent.q[:, 0].tolist() == [schedule(step) for step in range(12)]
    np.testing.assert_allclose(agent.q[:, 0], expected)
    np.testing.assert_allclose(schedule(np.arange(12).reshape(3, 4)).ravel(), expected)
    assert type(schedule(np.int64(3))) is float
    assert schedule(10**18) == schedule([1e18])[0]
    agent.save(tmp_path / "agent")
    assert fastrl.load(tmp_path / "agent").alpha == schedule == eval(f"fastrl.{schedule}")


def test_a_schedule_by_visits_takes_the_visit():
    assert fastrl.ByVisits(0.5)(4) == 0.5
    assert fastrl.ByVisits()([1, 2, 4]).tolist() == [1, 0.5, 0.25]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fastrl.Exponential(1.0), TypeError, "either end and steps, or rate="),
        (lambda: fastrl.Exponential(1, 0.1, 9, rate=0.1), TypeError, "either end and steps"),
        (lambda: fastrl.Exponential(1, steps=9), TypeError, "end is None"),
        (lambda: fastrl.Exponential(1, rate=-0.1), ValueError, "rate is -0.1"),
        (lambda: fastrl.Exponential(0.1, 0.5, rate=0.1), ValueError, "end is 0.5"),
        (lambda: fastrl.Linear(1, 0, 9)([1, -1]), ValueError, r"step\[1\] is -1"),
        (lambda: fastrl.ByVisits()(0), ValueError, "visit is 0"),
        (lambda: make("Sarsa", corridor()).learn(steps=9, every=0), ValueError, "every is 0"),
        (lambda: make("Sarsa", corridor()).learn(steps=9) + 1, TypeError, "unsupported operand"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def grouped(episodes, group):
    n = len(episodes) // group
    means = episodes[: n * group].reshape(n, group).mean(axis=1)
    return fastrl.History(means, 2 * means, group, len(episodes) % group)


@given(st.lists(st.tuples(st.integers(8, 50), st.sampled_from([1, 2, 8])), min_size=2, max_size=2))
def test_histories_of_means_add(parts):
    rng = np.random.default_rng(0)
    histories = [grouped(rng.random(n), group) for n, group in parts]
    total, group = sum(histories), max(group for _, group in parts)
    # Each episode stands for its entry's mean, or for nothing if it has no entry.
    spread = [[*np.repeat(h.returns, h.group), *[math.nan] * h.left_out] for h in histories]
    episodes = np.concatenate(spread)
    expected = np.nanmean(episodes[: len(episodes) // group * group].reshape(-1, group), axis=1)
    assert (len(total), total.group) == (len(episodes), group)
    np.testing.assert_allclose(total.returns, expected)
    np.testing.assert_allclose(total.lengths, 2 * expected)
