"""Bounds that are only placeholders, and the defaults of each kind on the classic tasks."""

import copy

import numpy as np
import pytest

import fastrl

KINDS = [fastrl.TileCoding, fastrl.FourierBasis, fastrl.PolynomialBasis, fastrl.RadialBasis]
GREATEST = float(np.finfo(np.float32).max)
REFUSAL = r"input 0 has the bounds \S+ and \S+, but \w+ of its values lie from"


def reset(state, rng):
    state[0] = rng.uniform(state[1], state[2])
    return (state[0],)


def step(state, action, rng):
    return (state[0],), action == (2 * state[0] > state[1] + state[2]), True


def market(least, most):
    """The right action is 1 for a price in the upper half of its range."""
    state = [0.0, least, most]
    return fastrl.CompiledEnv(reset, step, state=state, n_actions=2, low=-np.inf, high=np.inf)


PLACEHOLDERS = [
    ((-1e10, 1e10), (1, 9)),
    ((-1e6, 1e6), (1, 9)),
    ((0, 2**31 - 1), (100, 900)),
    ((-1e29, 1e29), (-1, 1)),
    ((-1000, 1000), (1, 9)),
    ((-GREATEST, GREATEST), (100, 900)),
    ((0, np.inf), (0, 900)),
    ((-np.inf, np.inf), (-1e-4, 1e-4)),
    ((0, 1), (10, 90)),
]
FITTING = [((-GREATEST, GREATEST), (1, 9)), ((-1e10, 1e10), (-1e10, 1e10)), ((0, 1e6), (0, 5e5))]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("bounds", "prices"), PLACEHOLDERS)
def test_a_learner_refuses_bounds_that_hide_an_input(kind, bounds, prices):
    agent = fastrl.QLearning(market(*prices), features=kind(*bounds), seed=0)
    for _ in range(2):
        with pytest.raises(ValueError, match=REFUSAL):
            agent.learn(steps=20_000)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("bounds", "prices"), FITTING)
def test_it_learns_under_bounds_that_do_not(kind, bounds, prices):
    agent = fastrl.QLearning(market(*prices), features=kind(*bounds), seed=0)
    agent.learn(steps=20_000)
    assert agent.evaluate(episodes=1000).mean() > 0.8


@pytest.mark.parametrize("kind", KINDS)
def test_closer_bounds_are_refused_only_if_they_hide_every_input(kind):
    with pytest.raises(ValueError, match=REFUSAL):
        fastrl.QLearning(market(1, 2), features=kind(-100, 100), seed=0).learn(steps=20_000)
    agent = fastrl.QLearning(features=kind([-100, 0], [100, 1]), n_actions=1)
    states = np.random.default_rng(0).random((20_000, 2))
    agent.observe(states, 0, np.zeros(20_000), states, True)
    assert agent.steps == 20_000


def test_an_env_object_and_a_users_loop_are_refused_too():
    tiles, env = fastrl.TileCoding(-1e10, 1e10), market(1, 9).to_gymnasium()
    with pytest.raises(ValueError, match=r"bounds -1e\+10 and 1e\+10, .* from 1.* to 8.9"):
        fastrl.QLearning(env, features=tiles, seed=0).learn(steps=1000)
    agent, prices = fastrl.QLearning(features=tiles, n_actions=2), np.linspace(1, 9, 1000)
    with pytest.raises(ValueError, match=REFUSAL):
        [agent.observe([price], 0, 0.0, [price], True) for price in prices]
    assert tiles(prices).shape[0] == 1000


def test_an_input_may_be_constant_ignored_or_on_its_way():
    basis = fastrl.PolynomialBasis(0, [1e6, 1e6, 1e6], order=[1, 0, 1])
    agent = fastrl.QLearning(features=basis, n_actions=2)
    for t in range(17_000):
        agent.observe([7, t % 3, t], 0, 0.0, [7, (t + 1) % 3, t + 1], False)
    assert agent.steps == 17_000


def test_a_trained_or_given_policy_may_keep_to_a_narrow_range():
    tiles, narrow = fastrl.TileCoding(0, 1e6), market(1, 9)
    trained = fastrl.QLearning(market(0, 1e6), features=tiles, seed=0)
    trained.learn(steps=5000)
    given = fastrl.QLearning(narrow, features=tiles)
    given.weights = trained.weights
    for agent in trained, copy.deepcopy(trained), given:
        assert len(agent.evaluate(env=narrow, episodes=2000)) == 2000


def in_parts(prices, basis):
    fit = fastrl.LeastSquaresMC(basis=basis)
    for part in np.array_split(np.sort(prices), 50):
        fit.add(part, part)
    return fit.solve()


ENDS = np.ones(500, bool)
FITS = [
    lambda x, basis: fastrl.lstd(x, x, x, ENDS, gamma=1, basis=basis),
    lambda x, basis: fastrl.lspi(x, np.arange(500) % 2, x, x, ENDS, gamma=1, basis=basis),
    in_parts,
]


@pytest.mark.parametrize("fit", FITS)
def test_least_squares_refuses_the_same_bounds(fit):
    for bounds, prices in PLACEHOLDERS:
        with pytest.raises(ValueError, match=REFUSAL):
            fit(np.linspace(*prices, 500), fastrl.TileCoding(*bounds))
    for bounds, prices in FITTING:
        fit(np.linspace(*prices, 500), fastrl.TileCoding(*bounds))


def scores(kind, env, steps):
    for seed in range(3):
        agent = fastrl.QLearning(env, features=kind(env.low, env.high), seed=seed)
        agent.learn(steps=steps)
        yield agent.evaluate(episodes=20).mean()


@pytest.mark.parametrize("kind", KINDS)
def test_the_defaults_learn_mountain_car(kind):
    assert min(scores(kind, fastrl.envs.mountain_car(), 300_000)) > -190


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
def test_the_defaults_learn_cart_pole_and_acrobot(kind):
    """A random policy earns about 22 and −500."""
    assert min(scores(kind, fastrl.envs.cart_pole(), 200_000)) > 100
    if kind is not fastrl.RadialBasis:  # Its 262,144 features would take many minutes.
        assert min(scores(kind, fastrl.envs.acrobot(), 500_000)) > -400
