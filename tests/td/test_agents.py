"""Every learner in its loops: the same updates as on recorded episodes, and the same bits."""

import copy
import pickle
from contextlib import nullcontext

import gymnasium as gym
import numpy as np
import pytest

import fastrl
from fastrl._td import learner_state

from .. import textbook
from .episodes import assert_close, random_policy

RNG = np.random.default_rng(0)
VALID = np.ones((15, 4), bool)
VALID[::2, 1] = False
POLICY, TARGET = random_policy(RNG, VALID), random_policy(RNG, VALID)
OFF = {"policy": POLICY, "target_policy": TARGET}
KINDS = {
    fastrl.TDPrediction: "td",
    fastrl.Sarsa: "sarsa",
    fastrl.ExpectedSarsa: "expected",
    fastrl.QLearning: "q",
    fastrl.MCPrediction: "td",
    fastrl.MonteCarlo: "sarsa",
}
SPREADS = [
    {},
    {"n_steps": 3},
    {"lam": 0.8},
    {"lam": 0.8, "trace": "replacing"},
    {"lam": 0.8, "trace": "dutch"},
    {"lam": 0.8, "view": "forward"},
]
WITH_REFERENCE = [
    *((k, s | p) for k in list(KINDS)[:3] for s in SPREADS for p in ({}, {"policy": POLICY}, OFF)),
    *((fastrl.QLearning, s | p) for s in SPREADS for p in ({}, {"policy": POLICY})),
    *((k, {"first_visit": x} | p) for k in list(KINDS)[4:] for x in (0, 1) for p in ({}, OFF)),
    (fastrl.MonteCarlo, {"policy": POLICY, "target_policy": "greedy"}),
    (fastrl.MonteCarlo, OFF | {"importance": "ordinary"}),
]
ALL = [
    *WITH_REFERENCE,
    *((fastrl.Sarsa, s | {"resample_next_action": True}) for s in SPREADS),
    *((fastrl.Sarsa, s | {"target_policy": TARGET}) for s in SPREADS),
    (fastrl.DoubleQLearning, {}),
    (fastrl.DoubleQLearning, {"policy": POLICY}),
    (fastrl.MonteCarlo, {"target_policy": "greedy"}),
]


def each(variants):
    names = [
        "-".join([k.__name__, *(f"{a}={b}" if np.ndim(b) == 0 else a for a, b in options.items())])
        for k, options in variants
    ]
    return pytest.mark.parametrize(("learner", "options"), variants, ids=names)


def world(time_limit=None):
    """Deterministic, so that both loops see the same episodes."""
    rng = np.random.default_rng(1)
    P, terminal = np.eye(15)[rng.integers(15, size=(15, 4))], np.arange(15) > 12
    options = {"terminal": terminal, "valid": VALID, "start": 0, "time_limit": time_limit}
    return fastrl.MDP(P, rng.normal(size=(15, 4)), **options)


def table(agent):
    return agent.v[:, None] if hasattr(agent, "v") else agent.q


def randomise(agent):
    values = np.random.default_rng(2).normal(size=(15, 4))
    setattr(agent, *(("v", values[:, 0]) if hasattr(agent, "v") else ("q", values)))


class Recorder(gym.Wrapper):
    def __init__(self, mdp):
        super().__init__(mdp.to_gymnasium())
        self.steps = []

    def reset(self, **options):
        self.state, info = self.env.reset(**options)
        return self.state, info

    def step(self, action):
        result = landing, reward, terminated, truncated, _ = self.env.step(action)
        self.steps.append(
            textbook.Row(self.state, action, reward, landing, 0, terminated, truncated)
        )
        self.state = landing
        return result

    def rows(self):
        following = [row.a for row in self.steps[1:]] + [0]
        return [row._replace(a2=a2) for row, a2 in zip(self.steps, following, strict=True)]


@each(WITH_REFERENCE)
def test_a_learner_makes_the_textbooks_updates(learner, options):
    kind, averages = KINDS[learner], learner in (fastrl.MonteCarlo, fastrl.MCPrediction)
    # The action that SARSA draws at a truncation is never seen.
    env = Recorder(world(None if kind == "sarsa" and "target_policy" not in options else 7))
    whole = {"patience": None} if learner is fastrl.MonteCarlo else {}
    agent = learner(env, gamma=0.9, seed=0, **options, **whole)
    randomise(agent)
    policies = options.get("policy"), options.get("target_policy")
    start, rule = table(agent), textbook.Rule(kind, None if averages else 0.1, 0.9, 0.1, *policies)
    agent.learn(episodes=12)
    case = start, env.rows(), rule
    assert all(VALID[row.s, row.a] for row in case[1])
    if averages:
        weighted = options.get("importance") != "ordinary"
        expected = textbook.monte_carlo(*case, options.get("first_visit", True), weighted)
    elif "view" in options:
        expected = textbook.forward_view(*case, 0.8)
    elif options.get("trace") == "dutch":
        expected = textbook.online_lambda_return(*case, 0.8)
    elif "lam" in options:
        expected = textbook.backward_view(*case, 0.8, options.get("trace"))
    else:
        expected = textbook.n_step(*case, options.get("n_steps", 1))
    assert_close(table(agent), expected)


@each(ALL)
def test_both_loops_give_the_same_bits_however_a_run_is_cut(learner, options):
    mdp = world(time_limit=9)
    options = options | {"alpha": fastrl.ByVisits(0.7), "seed": 5}
    whole, cut, stepped = (learner(env, **options) for env in (mdp, mdp, mdp.to_gymnasium()))
    whole.learn(steps=500)
    for agent, evaluates in (cut, True), (stepped, False):
        for steps in 1, 2, 5, 92:
            agent.learn(steps=steps)
            np.testing.assert_array_equal(agent.values(range(15)).reshape(15, -1), table(agent))
            agent = pickle.loads(pickle.dumps(agent))
        if evaluates:
            agent.evaluate(episodes=2)
        agent = copy.deepcopy(agent)
        agent.learn(steps=400)
        assert table(agent).tobytes() == table(whole).tobytes()


@pytest.mark.parametrize("n_actions", [2, 5, 19])
@pytest.mark.parametrize("learner", [fastrl.Sarsa, fastrl.QLearning])
def test_actions_are_greedy_on_values_that_traces_still_owe(learner, n_actions):
    rng = np.random.default_rng(0)
    P, R = rng.dirichlet(np.ones(4), (4, n_actions)), -rng.random((4, n_actions))
    env = Recorder(fastrl.MDP(P, R, valid=R > -0.9))
    agent = learner(env, alpha=0.3, epsilon=0, lam=0.9, seed=0)
    for _ in range(300):
        q = agent.q
        agent.learn(steps=1)
        assert q[env.steps[-1][:2]] == q[env.steps[-1].s].max()


def test_a_resampled_action_is_a_fresh_draw_that_is_not_taken():
    mdp = fastrl.MDP(np.ones((1, 2, 1)), [[0, 0]])
    env, policy = Recorder(mdp), [[0.5, 0.5]]
    agent = fastrl.Sarsa(env, alpha=1, gamma=1, policy=policy, resample_next_action=True, seed=0)
    drawn = []
    for _ in range(1000):
        agent.q = [[0, 1]]
        agent.learn(steps=1)
        drawn.append(agent.q[0, env.steps[-1].a])
    assert np.mean(drawn) == pytest.approx(0.5, abs=0.06)
    assert np.mean(np.equal(drawn, [row.a2 for row in env.rows()])) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("options", [{"n_steps": 5}, {"lam": 0.9}, {"lam": 1, "view": "forward"}])
def test_no_credit_crosses_a_reset_that_no_flag_announced(options):
    chain = fastrl.MDP(np.eye(4)[[[1], [2], [3], [3]]], [0, 0, 1, 0], start=[0.5, 0, 0.5, 0])
    env = Recorder(chain)
    agent = fastrl.TDPrediction(env, seed=0, **options)
    for _ in range(20):
        agent.learn(steps=1)
        env.reset()
    assert agent.v[0] == 0 < agent.v[2]


@pytest.mark.parametrize("options", [{"n_steps": 10**9}, {"lam": 1, "view": "forward"}])
def test_an_episode_without_end_is_learnt_from_in_bounded_memory(monkeypatch, options):
    monkeypatch.setattr(learner_state, "LONGEST_EPISODE", 50)
    agent = fastrl.TDPrediction(fastrl.MDP([[[1]]], [1]), gamma=0.99, **options)
    waits = "view" in options
    with pytest.warns(RuntimeWarning, match="time limit") if waits else nullcontext():
        agent.learn(steps=20_000)
    assert agent.v.item() == pytest.approx(100)


@pytest.mark.parametrize("make", [lambda mdp: mdp, fastrl.MDP.to_gymnasium])
def test_monte_carlo_warns_once_of_a_policy_that_loops(monkeypatch, make):
    monkeypatch.setattr(learner_state, "LONGEST_EPISODE", 50)
    agent = fastrl.MonteCarlo(make(fastrl.envs.cliff_walking()), policy=[0] * 48)
    agent.learn(steps=50)
    with pytest.warns(RuntimeWarning, match="time limit") as caught:
        agent.learn(steps=50)
    assert [warning.filename for warning in caught] == [__file__]


def test_traces_are_cut_when_there_are_too_many(monkeypatch):
    monkeypatch.setattr(learner_state, "LONGEST_EPISODE", 3)
    ring = fastrl.MDP(np.roll(np.eye(6), 1, axis=1)[:, None], [0, 0, 0, 0, 0, 1], start=0)
    agent = fastrl.TDPrediction(ring, alpha=1, gamma=1, lam=1)
    agent.learn(steps=6)
    assert agent.v.tolist() == [0, 0, 0, 0, 1, 1]


def test_a_pickle_holds_only_the_part_of_a_buffer_in_use():
    agent = fastrl.MonteCarlo(world(), seed=0)
    agent.learn(steps=100)
    assert len(pickle.dumps(agent)) < 20_000


@each(
    [(fastrl.Sarsa, s) for s in SPREADS] + [(fastrl.DoubleQLearning, {}), (fastrl.MonteCarlo, {})]
)
def test_values_can_be_assigned_in_mid_episode(learner, options):
    agent = learner(world(), seed=0, **options)
    agent.learn(steps=23)
    agent.q = 7
    np.testing.assert_array_equal(agent.q, np.where(VALID, 7, -np.inf))
    agent.alpha = 0
    agent.learn(episodes=1)
    before = agent.q
    agent.learn(episodes=3)
    np.testing.assert_array_equal(agent.q, before)


@each([(fastrl.Sarsa, s) for s in SPREADS] + [(fastrl.DoubleQLearning, {})])
def test_overflow_raises_and_leaves_finite_values(learner, options):
    agent = learner(fastrl.MDP([[[1]]], [1e308], time_limit=5), alpha=1, gamma=1, **options)
    with pytest.raises(FloatingPointError):
        agent.learn(steps=100)
    assert np.isfinite(agent.q).all()
