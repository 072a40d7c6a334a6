"""Differential values, and the learning curve of a run without episodes."""

import gymnasium as gym
import numpy as np
import pytest

import fastrl

from ...io.helpers import reloaded
from ..embedding import loops

RNG = np.random.default_rng(0)
P, R = RNG.dirichlet(np.ones(6) / 2, (6, 3)), RNG.normal(2, 1, size=(6, 3))
TASK, POLICY = fastrl.MDP(P, R), RNG.dirichlet(np.ones(3) * 3, 6)
FADING = {"average_reward": True, "alpha": fastrl.Exponential(0.1, 1e-4, 10**6), "seed": 0}


def gain_of(policy):
    return fastrl.stationary_distribution(TASK, policy) @ (policy * R).sum(axis=1)


@pytest.mark.parametrize(
    ("learner", "options"),
    [
        (fastrl.TDPrediction, {"policy": POLICY}),
        (fastrl.TDPrediction, {"target_policy": POLICY, "lam": 0.7}),
        (fastrl.Sarsa, {"policy": POLICY, "n_steps": 3}),
        (fastrl.ExpectedSarsa, {"target_policy": POLICY, "epsilon": 1}),
        (fastrl.TDPrediction, {"policy": POLICY, "features": fastrl.StateAggregation([0, 1] * 3)}),
    ],
)
def test_the_gain_is_that_of_the_evaluated_policy(learner, options):
    (agent := learner(TASK, **FADING, **options)).learn(steps=10**6)
    assert agent.gain == pytest.approx(gain_of(POLICY), abs=0.02)


def test_q_learning_finds_the_best_gain_and_its_values_while_it_explores():
    (agent := fastrl.QLearning(TASK, epsilon=1, **FADING)).learn(steps=10**6)
    best, v = fastrl.relative_value_iteration(TASK), agent.q.max(axis=1)
    assert agent.gain == agent.metrics["gain"] == pytest.approx(best.gain, abs=0.01)
    np.testing.assert_allclose(v - v[0], best.v - best.v[0], atol=0.02)


@pytest.mark.parametrize("unit", [1e-3, 1, 1e4])
def test_the_gain_is_per_unit_of_time_in_any_unit(unit):
    """The second job pays more, but less for its time."""
    agent = fastrl.QLearning(n_states=1, n_actions=2, average_reward=True)
    jobs = np.tile([0, 1], 2000)
    agent.observe(0 * jobs, jobs, 3.0 + jobs, 0, False, duration=(2 + 2 * jobs) * unit)
    assert (agent.gain * unit, agent.act(0, greedy=True)) == (pytest.approx(1.5), 0)


def test_termination_is_refused_through_every_entrance(library):
    with pytest.raises(ValueError, match="env has episodes that terminate"):
        fastrl.Sarsa("CliffWalking-v1", average_reward=True)
    for env in loops.compiled_world(), gym.Wrapper(loops.WORLD.to_gymnasium()):
        with pytest.raises(ValueError, match="an episode terminated"):
            fastrl.QLearning(env, average_reward=True, seed=0).learn(steps=1000)
    agent = fastrl.QLearning(n_states=15, n_actions=4, average_reward=True, seed=0)
    with pytest.raises(ValueError, match="an episode terminated"):
        agent.observe([0, 1], 0, 1.0, [1, 2], [False, True])
    assert (agent.steps, agent.gain) == (0, 0)
    assert library.world(*map(loops.pointer, [agent, loops.SUCCESSOR, loops.REWARD]), 999) == -22


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gamma": 0.9}, "gamma is 0.9"),
        ({"lam": 0.5, "view": "forward"}, "view='forward'"),
        ({"gain_step": -1}, "gain_step is -1"),
        ({"gain_step": 1, "average_reward": False}, "needs average_reward=True"),
    ],
)
def test_options_that_do_not_combine(options, message):
    with pytest.raises(ValueError, match=message):
        fastrl.Sarsa(TASK, **{"average_reward": True} | options)


def test_the_gain_can_be_assigned_and_only_such_an_agent_has_one():
    agent = fastrl.Sarsa(TASK, average_reward=True, gain_step=0)
    agent.gain = 2.5
    agent.learn(steps=100)
    assert (agent.gain, agent.gamma, hasattr(fastrl.Sarsa(TASK), "gain")) == (2.5, 1, False)


class Counter(gym.Env):
    """Step t pays t."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def reset(self, **_):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return 0, self.t - 1.0, False, False, {}


def test_a_run_without_episodes_has_a_curve_that_joins_saves_and_plots(tmp_path):
    agent = fastrl.QLearning(Counter())
    history = reloaded(agent.learn(steps=2000) + agent.learn(steps=25), tmp_path)
    assert (len(history), history.spans.tolist()) == (0, [20] * 100 + [10, 10, 5])
    np.testing.assert_allclose(
        history.reward_per_step, history.spans.cumsum() - (history.spans + 1) / 2
    )
    assert repr(history) == "History(0 episodes, 2,025 steps, reward per step 2022 in the last 5)"
    figure = pytest.importorskip("matplotlib.figure").Figure()
    ax = fastrl.QLearning(Counter()).learn(steps=2000).plot(figure.add_subplot())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("steps", "reward per step")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), ax.lines[0].get_xdata() - 1)


def test_the_curve_agrees_with_the_metrics_and_ends_with_an_episode():
    vector = gym.vector.SyncVectorEnv([TASK.to_gymnasium] * 3)
    for env, steps in (TASK, 123_456), (vector, 500):
        history = (agent := fastrl.QLearning(env, seed=0)).learn(steps=steps)
        mean = history.reward_per_step @ history.spans / steps
        assert mean == pytest.approx(agent.metrics["reward_per_step"], rel=1e-12)
    assert not len(fastrl.QLearning(fastrl.MDP(P, R, time_limit=2500)).learn(steps=9000).spans)


@pytest.mark.parametrize(("metric", "score"), [("mean_return", 499.5), ("final_return", 949.5)])
def test_a_sweep_scores_runs_without_episodes(metric, score):
    result = fastrl.sweep(fastrl.Sarsa, Counter, seeds=2, steps=1000, metric=metric)
    assert result.scores.tolist() == [[pytest.approx(score)] * 2]
    names = metric.replace("return", "reward_per_step"), "reward_per_step"
    assert (result.metric, result.curve_metric) == names
    np.testing.assert_allclose(result.curves[0, 0, ::10], np.arange(4.5, 1000, 10))


def test_a_run_that_never_ends_does_not_outrank_those_that_do():
    cliff = fastrl.envs.cliff_walking()
    grid = {"policy": [[0] * 48, fastrl.solve(cliff, gamma=0.9).policy]}
    with pytest.warns(RuntimeWarning, match="no episode ended"):
        result = fastrl.sweep(fastrl.Sarsa, cliff, grid, seeds=1, steps=100)
    np.testing.assert_array_equal(result.scores, [[np.nan], [-13]])
    assert np.isnan(result.curves[0]).all()


@pytest.mark.filterwarnings("error")
def test_evaluation_cuts_a_continuing_task_without_a_warning():
    returns = fastrl.QLearning(TASK, **FADING).evaluate(policy=POLICY, max_steps=2000)
    assert returns.mean() / 2000 == pytest.approx(gain_of(POLICY), abs=0.02)
    with pytest.warns(RuntimeWarning, match="may never end"):
        fastrl.QLearning(TASK).evaluate(max_steps=10)
