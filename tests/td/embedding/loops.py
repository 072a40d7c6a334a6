"""The deterministic task of the learners' tests, as loops that a user would write."""

import ctypes

import numpy as np

import fastrl

from ..test_agents import VALID, table, world

WORLD = world(time_limit=9)
_rng = np.random.default_rng(1)
SUCCESSOR, REWARD = _rng.integers(15, size=(15, 4)), _rng.normal(size=(15, 4))


def bare(learner, options, **others):
    return learner(n_states=15, n_actions=4, seed=5, **{"valid": VALID} | options | others)


def own_loop(learner, options, steps=300):
    agent = learner(WORLD, seed=5, **options)
    agent.learn(steps=steps)
    return agent


def bits(agent):
    """Of the states that are not terminal, whose masks only a model knows."""
    return table(agent)[:13].tobytes()


def simulate(agent, steps=300):
    """Numba can compile this as it stands."""
    state = length = 0
    for _ in range(steps):
        action = agent.act(state)
        reached, length = SUCCESSOR[state, action], length + 1
        agent.observe(state, action, REWARD[state, action], reached, reached > 12, length == 9)
        state = reached
        if reached > 12 or length == 9:
            state = length = 0


def simulate_masked(agent, steps=300):
    state = length = 0
    for _ in range(steps):
        action = agent.act(state, valid=VALID[state])
        reached, length = SUCCESSOR[state, action], length + 1
        reward = REWARD[state, action]
        agent.observe(state, action, reward, reached, reached > 12, next_valid=VALID[reached])
        state = reached
        if reached > 12 or length == 9:
            agent.end_episode()
            state = length = 0


def wander(agent, steps):
    """As `plane` in simulator.c."""
    points, valid = np.array([[0.0, 0.0], [1.0, 0.5]]), np.array([[1, 1, 0], [0, 1, 1]])
    for step in range(steps):
        env = step % 2
        here, mask = points[env], valid[env]
        action = agent.act(here, valid=mask, env_index=env)
        there = here[1], (here[0] + 0.375 * (action + 1)) % 1
        duration = 0.5 * action
        agent.observe(
            here, action, -there[0], there, False, next_valid=mask, duration=duration, env_index=env
        )
        here[0], here[1] = there
    agent.end_episode(1)


def pointer(given):
    return ctypes.c_void_p(given.ctypes.data if isinstance(given, np.ndarray) else given.address)


def reset(state, rng):
    state[0] = 0
    return 0


def step(state, action, rng):
    here = state[0]
    state[0] = SUCCESSOR[here, action]
    return state[0], REWARD[here, action], state[0] > 12


def allow(state, mask):
    for action in range(4):
        mask[action] = VALID[state[0], action]


def compiled_world(valid=None):
    sizes = {"n_states": 15, "n_actions": 4, "time_limit": 9}
    return fastrl.CompiledEnv(reset, step, state=[0], valid=valid, **sizes)
