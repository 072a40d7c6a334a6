"""Linear learners against the tabular ones, and against the textbook's rules on dense vectors."""

import copy
import itertools
import pickle

import numpy as np
import pytest

import fastrl

from ..embedding.loops import bare, bits, own_loop, simulate
from ..episodes import assert_close, random_rows
from ..test_agents import ALL, POLICY, SPREADS, TARGET, VALID, each, table

AVERAGING = fastrl.MonteCarlo, fastrl.MCPrediction
WITH_FEATURES = [
    (learner, options | ({"alpha": 0.1, "first_visit": False} if learner in AVERAGING else {}))
    for learner, options in ALL
    if learner is not fastrl.DoubleQLearning
    and not (learner in AVERAGING and "target_policy" in options)
]
_rng = np.random.default_rng(0)
X = _rng.normal(size=(15, 11)) * (_rng.random((15, 11)) < 0.5) / 2


@each(WITH_FEATURES)
def test_one_hot_features_reproduce_the_table(learner, options):
    linear = bare(learner, options, features=np.eye(15))
    simulate(linear)
    assert bits(linear) == bits(own_loop(learner, options))


def in_a_model(learner, options):
    expected, agent = (
        own_loop(learner, options),
        own_loop(learner, options | {"features": np.eye(15)}, 0),
    )
    for steps in 1, 2, 97, 200:
        agent.learn(steps=steps)
        agent.evaluate(episodes=1)
        agent = pickle.loads(pickle.dumps(agent))
    assert bits(agent) == bits(expected)
    assert agent.evaluate(episodes=3).tolist() == expected.evaluate(episodes=3).tolist()


@each([(fastrl.Sarsa, {}), (fastrl.QLearning, {})])
def test_one_hot_features_in_a_model(learner, options):
    in_a_model(learner, options)


@pytest.mark.long
@each(WITH_FEATURES)
def test_one_hot_features_in_a_model_for_every_method(learner, options):
    in_a_model(learner, options)


def gradient(s, a, n_actions):
    x = np.zeros((X.shape[1], n_actions))
    x[:, a] = X[s]
    return x


def textbook_sarsa(
    episodes, n_actions, alpha, gamma, n_steps=1, lam=0, trace="accumulating", view=None
):
    """Sections 10.2 and 12.7. An episode is a list of (state, action, reward), and terminates."""
    w = np.zeros((X.shape[1], n_actions))
    for episode in episodes:
        xs = [gradient(s, a, n_actions) for s, a, _ in episode] + [np.zeros_like(w)]
        rewards, z, old, n = [r for *_, r in episode], np.zeros_like(w), 0.0, len(episode)
        if view:
            returns = [0.0]
            for t in reversed(range(n)):
                returns.append(
                    rewards[t] + gamma * ((1 - lam) * np.vdot(w, xs[t + 1]) + lam * returns[-1])
                )
        for t in range(n):
            q, ahead = np.vdot(w, xs[t]), min(t + n_steps, n)
            later = np.vdot(w, xs[ahead])
            target = (
                sum(gamma**k * r for k, r in enumerate(rewards[t:ahead])) + gamma**n_steps * later
            )
            z *= gamma * lam
            if view:
                w += alpha * (returns[n - t] - q) * xs[t]
            elif trace == "dutch":
                z += (1 - alpha * np.vdot(z, xs[t])) * xs[t]
                w += alpha * (target - old) * z - alpha * (q - old) * xs[t]
                old = later
            else:
                z = np.where(xs[t] != 0, xs[t], z) if trace == "replacing" else z + xs[t]
                w += alpha * (target - q) * z
    return w


@pytest.mark.parametrize("spread", [*SPREADS, {"lam": 1}, {"lam": 1, "view": "forward"}], ids=str)
@pytest.mark.parametrize(
    ("learner", "n_actions"), [(fastrl.TDPrediction, 1), (fastrl.Sarsa, 3), (fastrl.Sarsa, 10)]
)
@pytest.mark.parametrize("form", [lambda: X, lambda: lambda s: X[s]], ids=["sparse", "dense"])
def test_any_features_follow_the_textbook(learner, n_actions, spread, form):
    rng = np.random.default_rng(1)
    episodes = [
        [(rng.integers(15), rng.integers(n_actions), rng.normal()) for _ in range(length)]
        for length in (1, 2, 150, 7, 40)
    ]
    agent = learner(
        n_states=15, n_actions=n_actions, features=form(), alpha=0.05, gamma=0.95, **spread
    )
    for episode in episodes:
        for (s, a, r), following in zip(episode, [*episode[1:], [None]], strict=True):
            agent.observe(s, a, r, following[0], following[0] is None)
    expected = textbook_sarsa(episodes, n_actions, 0.05, 0.95, **spread)
    assert_close(agent.weights.reshape(expected.shape), expected)
    assert_close(table(agent), X @ expected)


def test_gradient_monte_carlo_is_the_forward_view_at_lambda_1():
    agent, episode = (
        fastrl.MCPrediction(n_states=15, features=X, alpha=0.1),
        [(3, 0, 1.0), (4, 0, 2.0), (3, 0, 5.0)],
    )
    for k, (s, a, r) in enumerate(episode):
        agent.observe(s, a, r, episode[(k + 1) % 3][0], k == 2)
    assert_close(agent.weights, textbook_sarsa([episode], 1, 0.1, 0.99, lam=1, view=True)[:, 0])


def test_off_policy_td_weighs_its_step():
    """Eq. 11.2."""
    agent, w = (
        bare(
            fastrl.TDPrediction, {"policy": POLICY, "target_policy": TARGET}, features=X, alpha=0.1
        ),
        np.zeros(11),
    )
    for row in random_rows(np.random.default_rng(0), VALID, 200, 10):
        agent.observe(row.s, row.a, row.r, row.s2, row.terminated, row.truncated)
        error = row.r + 0.99 * X[row.s2] @ w * (not row.terminated) - X[row.s] @ w
        w += 0.1 * TARGET[row.s, row.a] / POLICY[row.s, row.a] * error * X[row.s]
    assert_close(agent.weights, w)


def test_a_trace_that_cancels_exactly_stays_listed_once():
    agent = fastrl.TDPrediction(n_states=2, features=[[1], [-1]], alpha=1, gamma=1, lam=1)
    for step in range(5):
        agent.observe(step % 2, 0, float(step == 4), 1 - step % 2, step == 4)
    assert agent.weights.tolist() == [1]


@pytest.mark.parametrize("spread", SPREADS, ids=str)
def test_interleaved_streams_and_copies(spread):
    rng = np.random.default_rng(0)
    table_agent = bare(fastrl.Sarsa, spread, n_envs=3)
    linear = bare(fastrl.Sarsa, spread, n_envs=3, features=np.eye(15))
    streams = [iter(random_rows(rng, VALID, 300, 15)) for _ in range(3)]
    for step, k in enumerate(rng.integers(3, size=300)):
        row = next(streams[k])
        for agent in table_agent, linear:
            agent.observe(row.s, row.a, row.r, row.s2, row.terminated, row.truncated, env_index=k)
        if step % 50 == 0:
            linear = copy.deepcopy(linear)
    assert_close(linear.q, table_agent.q)


@pytest.mark.parametrize("options", [{}, {"lam": 0.1}])
def test_bairds_counterexample_raises_and_leaves_finite_weights(options):
    features = np.block([[2 * np.eye(6), np.zeros((6, 1)), np.ones((6, 1))], [np.zeros(6), 1, 2]])
    policies = {"policy": [[6 / 7, 1 / 7]] * 7, "target_policy": [1] * 7}
    agent = fastrl.TDPrediction(
        n_states=7, n_actions=2, features=features, seed=0, **policies, **options
    )
    agent.weights = [1, 1, 1, 1, 1, 1, 10, 1]
    rng = np.random.default_rng(0)

    def run(state):
        for _ in range(10**6):
            action = agent.act(state)
            agent.observe(state, action, 0, state := 6 if action else rng.integers(6), False)

    with pytest.raises(FloatingPointError, match="diverge"):
        run(0)
    assert np.isfinite(agent.weights).all()
    assert abs(agent.weights).max() > 1e100


def test_many_streams_change_no_result_and_too_many_are_refused():
    basis, points = (
        fastrl.FourierBasis([0] * 4, [1] * 4, order=7),
        np.random.default_rng(0).random((30, 4)),
    )
    few, many = (fastrl.TDPrediction(features=basis, lam=0.9, n_envs=n) for n in (1, 20_000))
    for here, there in itertools.pairwise(points):
        for agent in few, many:
            agent.observe(here, 0, 1.0, there, False)
    assert few.weights.tobytes() == many.weights.tobytes()
    with pytest.raises(ValueError, match="n_envs is 1,048,576"):
        fastrl.MonteCarlo(n_states=1, n_actions=1, n_envs=2**20)
