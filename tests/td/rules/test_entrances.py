"""Exploration, differential values, `bootstrap=` and planning: one loop through every entrance."""

import copy
import functools

import numba
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

import fastrl
from fastrl import UCB, DynaQ, ExpectedSarsa, PrioritizedSweeping, QLearning, Sarsa, Softmax

from ...io.helpers import reloaded
from ..embedding.loops import REWARD, SUCCESSOR, pointer
from ..test_agents import VALID, table
from . import textbook


def soft_maximum(q):
    best = q.max()
    return best + 0.5 * np.log(np.exp((q - best) / 0.5).sum())


AVERAGE = {"average_reward": True}
PLANNERS = [
    (DynaQ, {"planning_steps": 3, "initial_value": 1.0}),
    (PrioritizedSweeping, {"planning_steps": 2, "threshold": 1e-6, "alpha": 0.7}),
]
IN_CI = [(QLearning, {"bootstrap": soft_maximum, "policy": Softmax(0.5)} | AVERAGE), *PLANNERS]
RULES = [
    *IN_CI,
    *((k, {"policy": p}) for k in (QLearning, Sarsa, ExpectedSarsa) for p in (Softmax(), UCB(0.5))),
    (ExpectedSarsa, {"policy": Softmax(fastrl.Exponential(5, 0.1, 200))}),
    (Sarsa, {"policy": Softmax(fastrl.ByVisits(0.5)), "initial_value": -2.0}),
    *((k, AVERAGE) for k in (QLearning, Sarsa, ExpectedSarsa)),
    (QLearning, {"initial_value": 3.0}),
]
MORE = [
    (Sarsa, AVERAGE | {"lam": 0.8, "gain_step": 0.3}),
    (Sarsa, {"policy": Softmax(), "lam": 0.8}),
    (QLearning, {"bootstrap": soft_maximum}),
    (PrioritizedSweeping, {"policy": UCB(), "threshold": 1e-6}),
]


def each(rules, long=()):
    def case(learner, options, *marks):
        words = (type(x).__name__ if name == "policy" else name for name, x in options.items())
        return pytest.param(learner, options, id="-".join([learner.__name__, *words]), marks=marks)

    cases = [case(*rule) for rule in rules] + [case(*rule, pytest.mark.long) for rule in long]
    return pytest.mark.parametrize(("learner", "options"), cases)


def successors(options):
    """States 13 and 14 are terminal, and a task for average rewards never reaches them."""
    return SUCCESSOR % 13 if options.get("average_reward") else SUCCESSOR


def model(options):
    terminal = None if options.get("average_reward") else np.arange(15) > 12
    P = np.eye(15)[successors(options)]
    return fastrl.MDP(P, REWARD, terminal=terminal, valid=VALID, start=0, time_limit=9)


def simulate(agent, successor, steps):
    state = length = 0
    for _ in range(steps):
        action = agent.act(state)
        reached, length = successor[state, action], length + 1
        agent.observe(state, action, REWARD[state, action], reached, reached > 12, length == 9)
        state = reached
        if reached > 12 or length == 9:
            state = length = 0


jitted = numba.njit(simulate)


@functools.cache
def compiled_env(modulus):
    def reset(state, rng):
        state[0] = 0
        return 0

    def step(state, action, rng):
        here = state[0]
        state[0] = SUCCESSOR[here, action] % modulus
        return state[0], REWARD[here, action], state[0] > 12

    return fastrl.CompiledEnv(reset, step, state=[0], n_states=15, n_actions=4, time_limit=9)


def bare(learner, options, valid=VALID, **others):
    sizes = {"n_states": len(valid), "n_actions": valid.shape[1]}
    return learner(**sizes, valid=valid, seed=5, **options, **others)


def expected(learner, options):
    simulate(plain := textbook.Learner(learner, VALID, 5, **options), successors(options), 300)
    return plain


def assert_same(agent, plain):
    np.testing.assert_allclose(table(agent)[:13], plain.q[:13], rtol=1e-9, atol=1e-12)
    assert getattr(agent, "gain", 0) == pytest.approx(plain.gain, abs=1e-12)


@each(RULES, MORE)
def test_a_model_an_env_python_and_c_follow_the_textbook(learner, options, library, tmp_path):
    mdp, successor, plain = model(options), successors(options), expected(learner, options)
    given = {"bootstrap": options["bootstrap"]} if "bootstrap" in options else {}
    vector = SyncVectorEnv([mdp.to_gymnasium])
    agents = [learner(x, valid=VALID, seed=5, **options) for x in (mdp, mdp.to_gymnasium(), vector)]
    for agent in agents:
        agent.learn(steps=300)
    resumed = learner(mdp, seed=5, **options)
    for steps in 1, 6, 93, 200:
        resumed = copy.deepcopy(reloaded(resumed, tmp_path, **given))
        resumed.learn(steps=steps), resumed.evaluate(episodes=1)
    simulate(in_python := bare(learner, options), successor, 300)
    assert (
        library.world(*map(pointer, [in_c := bare(learner, options), successor, REWARD]), 300) == 0
    )
    assert_same(agents[0], plain)
    assert len({table(x)[:13].tobytes() for x in (*agents, resumed, in_python, in_c)}) == 1


@each(IN_CI[:1], RULES[1:] + MORE)
def test_numba_and_a_compiled_env_follow_the_textbook(learner, options):
    jitted(agent := bare(learner, options), successors(options), 300)
    env = compiled_env(13 if options.get("average_reward") else 15)
    (other := learner(env, valid=VALID, seed=5, **options)).learn(steps=300)
    assert_same(agent, expected(learner, options))
    assert table(agent).tobytes() == table(other).tobytes()


def wander(agent, n_actions, ends, between=lambda agent: agent):
    """Two envs with random outcomes, rewards, masks and durations."""
    rng, states, masks = np.random.default_rng(0), [0, 1], [None, None]
    for t in range(240):
        env, action = t % 2, agent.act(states[t % 2], valid=masks[t % 2], env_index=t % 2)
        step = states[env], action, rng.normal(), int(rng.integers(3))
        mask = np.arange(n_actions) % 3 != rng.integers(4)
        terminated, options = ends and rng.random() < 0.1, {"duration": rng.choice([0.5, 1, 3])}
        agent.observe(*step, terminated, next_valid=mask, env_index=env, **options)
        states[env], masks[env] = (0, None) if terminated else (step[3], mask)
        agent = between(agent) if t % 50 == 7 else agent
    return agent


@each(RULES, MORE[2:])
@pytest.mark.parametrize("n_actions", [3, 19])
def test_masks_durations_chance_and_several_envs(learner, options, n_actions):
    valid, ends = np.ones((3, n_actions), bool), not options.get("average_reward")
    agent = wander(bare(learner, options, valid, n_envs=2), n_actions, ends, copy.deepcopy)
    assert_same(agent, wander(textbook.Learner(learner, valid, 5, **options), n_actions, ends))


@each([(fastrl.TDPrediction, AVERAGE)], [(fastrl.TDPrediction, AVERAGE | {"lam": 0.7})])
def test_differential_td(learner, options):
    rng, agent = np.random.default_rng(0), bare(learner, options)
    plain, states = textbook.Learner(learner, VALID, 5, **options), rng.integers(13, size=301)
    for t in range(300):
        step = int(states[t]), 0, rng.normal(), int(states[t + 1]), False
        for each_one in agent, plain:
            each_one.observe(*step, duration=1 + t % 3)
    assert_same(agent, plain)


@each(IN_CI[:1], [rule for rule in RULES[3:] + MORE[:3] if "initial_value" not in rule[1]])
def test_one_feature_for_each_state_is_a_table(learner, options):
    if isinstance(options.get("policy"), UCB):
        with pytest.raises(ValueError, match="features have no visits"):
            learner(model(options), features=np.eye(15), **options)
        return
    agent = learner(model(options), features=np.eye(15), alpha=0.1, seed=5, **options)
    agent.learn(steps=300)
    assert_same(agent, expected(learner, options))
