"""A learner inside someone else's loop: in Python, in Numba and in C."""

import ctypes
import functools
import subprocess
from pathlib import Path

import gymnasium as gym
import numba
import numpy as np
import pytest

import fastrl

from .harness import Contender, Target
from .test_learners import ALPHA, EPSILON, GAMMA, TIME_LIMIT, entry, taxi_arrays, with_fastrl


def new_agent(n_states=500, n_actions=6, **options):
    sizes = {"n_states": n_states, "n_actions": n_actions}
    return fastrl.QLearning(**sizes, alpha=ALPHA, gamma=GAMMA, epsilon=EPSILON, seed=0, **options)


def transitions(n, n_states, n_actions):
    rng = np.random.default_rng(0)
    states, reached = rng.integers(n_states, size=(2, n))
    return (
        states,
        rng.integers(n_actions, size=n),
        rng.normal(size=n),
        reached,
        rng.random(n) < 0.02,
    )


def on_lists(rows, n_states, n_actions):
    q, alpha, gamma = [[0.0] * n_actions for _ in range(n_states)], ALPHA, GAMMA
    for state, action, reward, reached, terminated in rows:
        row = q[state]
        row[action] += alpha * (
            (reward if terminated else reward + gamma * max(q[reached])) - row[action]
        )
    return q


@pytest.mark.parametrize("shape", [(500, 6), (2000, 2), (300, 20)], ids=str)
def test_one_observe(race, quick, shape):
    n = 2000 if quick else 200_000
    rows = list(zip(*(column.tolist() for column in transitions(n, *shape)), strict=True))

    def ours():
        agent = new_agent(*shape)
        for state, action, reward, reached, terminated in rows:
            agent.observe(state, action, reward, reached, terminated, False)
        return agent.q

    lists = Contender("the update on lists, inline", lambda: on_lists(rows, *shape), n)
    name = "E1 observe from Python, table {}×{}".format(*shape)
    race(name, Contender("fastrl", ours, n), Target([lists], 2), rounds=15)


@pytest.mark.parametrize("n_envs", [8, 1024])
def test_many_agents(race, quick, n_envs):
    """NumPy applies a batch at once, so its states are distinct and lead to others."""
    calls, rng = 20 if quick else 2000, np.random.default_rng(0)
    states, reached = np.split(rng.permutation(2 * n_envs), 2)
    rewards, ended = rng.normal(size=(n_envs, 6)), rng.random(n_envs) < 0.02
    envs = np.arange(n_envs)

    def ours():
        agent = new_agent(2 * n_envs, n_envs=n_envs)
        for _ in range(calls):
            actions = agent.act(states)
            agent.observe(states, actions, rewards[:, 0], reached, ended)
        return agent.q.max() > 0

    def with_numpy():
        q = np.zeros((2 * n_envs, 6))
        for _ in range(calls):
            explore = rng.random(n_envs) < EPSILON
            actions = np.where(explore, rng.integers(6, size=n_envs), q[states].argmax(axis=1))
            targets = rewards[:, 0] + GAMMA * ~ended * q[reached].max(axis=1)
            q[states, actions] += ALPHA * (targets - q[states, actions])
        return q.max() > 0

    work = calls * len(envs)
    target = Target([Contender("NumPy", with_numpy, work)], 2)
    race(f"E1 act and observe, {n_envs} agents a call", Contender("fastrl", ours, work), target)


@functools.cache
def taxi():
    """With its starts drawn ahead, so that these loops need no generator of their own."""
    *tables, starts = taxi_arrays()
    drawn = np.random.default_rng(0).choice(starts, 4096)
    return *map(np.ascontiguousarray, tables), drawn


@numba.njit
def simulate(agent, successor, reward, ends, starts, steps):
    state, length, episodes = starts[0], 0, 0
    for _ in range(steps):
        action = agent.act(state)
        reached, terminated = successor[state, action], ends[state, action]
        length += 1
        agent.observe(
            state, action, reward[state, action], reached, terminated, length == TIME_LIMIT
        )
        state = reached
        if terminated or length == TIME_LIMIT:
            episodes += 1
            state, length = starts[episodes & 4095], 0


def in_numba(steps):
    agent = new_agent()
    simulate(agent, *taxi(), steps)
    return agent.q


def in_c(library, steps):
    agent = new_agent()
    pointers = map(ctypes.c_void_p, [agent.address, *(array.ctypes.data for array in taxi())])
    assert library.run(*pointers, ctypes.c_int64(4096), ctypes.c_int64(steps)) == 0
    return agent.q


def compiled_taxi():
    successor, reward, ends, starts = taxi()

    def reset(state, rng):
        state[0] = starts[int(rng.random() * len(starts))]
        return state[0]

    def step(state, action, rng):
        here = state[0]
        state[0] = successor[here, action]
        return state[0], reward[here, action], ends[here, action]

    return fastrl.CompiledEnv(
        reset, step, state=[0], n_states=500, n_actions=6, time_limit=TIME_LIMIT
    )


@pytest.mark.parametrize("entrance", ["a Numba loop", "a C loop", "a CompiledEnv"])
def test_compiled_entrances(race, quick, entrance, tmp_path):
    steps, train = 20_000 if quick else 5_000_000, in_numba
    if entrance == "a C loop":
        source, library = Path(__file__).with_name("taxi.c"), tmp_path / "taxi.so"
        flags = "-O2", "-shared", "-fPIC", f"-I{fastrl.get_include()}"
        subprocess.run(["cc", *flags, source, "-o", library], check=True)
        train = functools.partial(in_c, ctypes.CDLL(library))
    elif entrance == "a CompiledEnv":
        train = functools.partial(with_fastrl, compiled_taxi())
    own = functools.partial(with_fastrl, fastrl.MDP.from_gymnasium("Taxi-v4"))
    target = Target([entry("fastrl's own loop", own, steps)], None if "Env" in entrance else 0.5)
    name = f"E2 Q-learning, Taxi in {entrance}"
    race(name, entry("fastrl", train, steps), target, rounds=15, rtol=0.03)


def test_vector_env(race, quick):
    steps, env = 800 if quick else 20_000, gym.make_vec("Taxi-v4", 8, "sync")

    def stepping_alone():
        env.reset(seed=0)
        for actions in np.random.default_rng(0).integers(6, size=(steps // 8, 8)):
            env.step(actions)
        return True

    ours = Contender("fastrl", lambda: with_fastrl(env, steps).any(), steps)
    bare = Contender("its steps alone", stepping_alone, steps)
    race("E1 Q-learning, 8 Taxis as a vector env", ours, Target([bare]))


@numba.njit
def masked_walk(agent, successor, reward, allowed, winds):
    state = 0
    for wind in winds:
        action = agent.act(state, valid=allowed[state])
        reached = successor[state, action, wind]
        mask = allowed[reached]
        agent.observe(state, action, reward[state, action], reached, False, next_valid=mask)
        state = reached


@numba.njit
def masked_walk_by_hand(successor, reward, allowed, winds, rng):
    q, state, n_actions = np.zeros(reward.shape), 0, reward.shape[1]
    for wind in winds:
        action, best = 0, -np.inf
        if rng.random() < EPSILON:
            action = int(rng.random() * n_actions)
            while not allowed[state, action]:
                action = int(rng.random() * n_actions)
        else:
            for other in range(n_actions):
                if allowed[state, other] and q[state, other] > best:
                    action, best = other, q[state, other]
        reached, best = successor[state, action, wind], -np.inf
        for other in range(n_actions):
            if allowed[reached, other]:
                best = max(best, q[reached, other])
        q[state, action] += ALPHA * (reward[state, action] + GAMMA * best - q[state, action])
        state = reached
    return q


@pytest.mark.parametrize("n_actions", [6, 40])
def test_a_mask_at_each_call(race, quick, n_actions):
    rng, shape = np.random.default_rng(0), (500, n_actions)
    allowed = rng.random(shape) < 0.6
    allowed[:, 0] = True
    steps = 100_000 if quick else 1_000_000
    winds = rng.integers(3, size=steps)
    world = rng.integers(500, size=(*shape, 3)), -rng.random(shape), allowed, winds

    def ours():
        rates = {"alpha": ALPHA, "gamma": GAMMA, "epsilon": EPSILON}
        agent = fastrl.QLearning(n_states=500, n_actions=n_actions, seed=0, **rates)
        masked_walk(agent, *world)
        return agent.q.mean()

    def by_hand():
        return masked_walk_by_hand(*world, np.random.default_rng(0)).mean()

    target = Target([Contender("unchecked Numba loop", by_hand, steps)], 2)
    name = f"E+ Q-learning in a Numba loop, masks of {n_actions} actions"
    race(name, Contender("fastrl", ours, steps), target, rtol=0.03)
