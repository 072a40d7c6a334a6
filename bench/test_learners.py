"""Q-learning together with its environment, beside loops in JAX, Numba and plain Gymnasium."""

import functools

import gymnasium as gym
import numba
import numpy as np
import pytest

import fastrl

from .harness import Contender, Target, rival

ALPHA, GAMMA, EPSILON, TIME_LIMIT = 0.1, 0.99, 0.1, 200


@functools.cache
def taxi_arrays():
    task = gym.make("Taxi-v4").unwrapped
    table = np.array([[task.P[s][a][0] for a in range(6)] for s in range(500)])
    starts = np.flatnonzero(task.initial_state_distrib)
    return table[..., 1].astype(int), table[..., 2].copy(), table[..., 3] == 1, starts


def with_fastrl(env, steps, learner=fastrl.QLearning):
    agent = learner(env, alpha=ALPHA, gamma=GAMMA, epsilon=EPSILON, seed=0)
    agent.learn(steps=steps)
    return agent.q


def with_gymnasium(env, steps):
    rng, q = np.random.default_rng(0), np.zeros((500, 6))
    state, _ = env.reset(seed=0)
    for _ in range(steps):
        action = rng.integers(6) if rng.random() < EPSILON else q[state].argmax()
        next_state, reward, terminated, truncated, _ = env.step(action)
        target = reward if terminated else reward + GAMMA * q[next_state].max()
        q[state, action] += ALPHA * (target - q[state, action])
        state = env.reset()[0] if terminated or truncated else next_state
    return q


@numba.njit
def with_numba(successor, reward, ends, starts, rng, steps):
    q, state, length = np.zeros(reward.shape), starts[0], 0
    for _ in range(steps):
        action = 0
        if rng.random() < EPSILON:
            action = int(rng.random() * q.shape[1])
        else:
            for other in range(1, q.shape[1]):
                action = other if q[state, other] > q[state, action] else action
        next_state, target = successor[state, action], reward[state, action]
        if not ends[state, action]:
            best = q[next_state, 0]
            for other in range(1, q.shape[1]):
                best = max(best, q[next_state, other])
            target += GAMMA * best
        q[state, action] += ALPHA * (target - q[state, action])
        length += 1
        if ends[state, action] or length == TIME_LIMIT:
            next_state, length = starts[int(rng.random() * len(starts))], 0
        state = next_state
    return q


@functools.cache
def jax_loop(real):
    """One jitted scan. Drawing all random numbers ahead is 13 times faster than step by step."""
    import jax
    import jax.numpy as jnp

    @functools.partial(jax.jit, static_argnums=0)
    def train(steps, successor, reward, ends, starts):
        def step(carry, chance):
            (q, s, length), (explore, other, start) = carry, chance
            a = jnp.where(explore, other, q[s].argmax())
            s2, done = successor[s, a], ends[s, a]
            q = q.at[s, a].add(ALPHA * (reward[s, a] + GAMMA * (1 - done) * q[s2].max() - q[s, a]))
            over = done | (length == TIME_LIMIT - 1)
            return (q, jnp.where(over, start, s2), jnp.where(over, 0, length + 1)), None

        keys = jax.random.split(jax.random.key(0), 3)
        chances = (
            jax.random.uniform(keys[0], (steps,)) < EPSILON,
            jax.random.randint(keys[1], (steps,), 0, reward.shape[1]),
            jax.random.choice(keys[2], starts, (steps,)),
        )
        return jax.lax.scan(step, (jnp.zeros(reward.shape), starts[0], 0), chances)[0][0]

    def run(steps):
        with jax.enable_x64(real == "float64"):
            return train(steps, *taxi_arrays()).block_until_ready()

    return run


def progress_made(train):
    """The runs differ by chance, but after as many steps their tables have a like mean.

    It varies by 0.5% between seeds, and that of SARSA lies 7% away.
    """
    return lambda: np.mean(np.asarray(train(30_000)))


def entry(name, train, steps):
    return Contender(name, lambda: train(steps), steps, progress_made(train))


def jax_entry(real, steps):
    def train(steps):
        return jax_loop(real)(steps)

    return rival(
        f"JAX scan, {real}",
        "jax",
        lambda: lambda: train(steps),
        work=steps,
        answer=progress_made(train),
    )


def test_compiled_loop(race, quick):
    steps = 20_000 if quick else 5_000_000
    taxi, env = fastrl.MDP.from_gymnasium("Taxi-v4"), gym.make("Taxi-v4")
    scans = [jax_entry(real, steps // 10) for real in ("float32", "float64")]
    loop = entry(
        "Numba loop", lambda n: with_numba(*taxi_arrays(), np.random.default_rng(0), n), steps
    )
    race(
        "L1 Q-learning, Taxi",
        entry("fastrl", functools.partial(with_fastrl, taxi), steps),
        Target(scans, 10),
        Target(
            [entry("Gymnasium and NumPy", lambda n: with_gymnasium(env, n), steps // 500)], 1000
        ),
        Target([loop], 2),
        rounds=21,
        rtol=0.03,
    )


def test_env_object(race, quick):
    steps, env = 1000 if quick else 20_000, gym.make("Taxi-v4")
    ours = entry("fastrl", functools.partial(with_fastrl, env), steps)
    plain = entry("Gymnasium and NumPy", functools.partial(with_gymnasium, env), steps)
    race("L1 Q-learning, Taxi as an env object", ours, Target([plain]), rtol=0.03)


@pytest.mark.parametrize("learner", [fastrl.QLearning, fastrl.Sarsa])
@pytest.mark.parametrize("task", ["Taxi-v4", "FrozenLake8x8-v1"])
def test_rates(race, quick, learner, task):
    steps, mdp = 20_000 if quick else 5_000_000, fastrl.MDP.from_gymnasium(task)
    ours = Contender("fastrl", lambda: with_fastrl(mdp, steps, learner), steps)
    race(f"L1 {learner.__name__}, {task}, alone", ours, Target([]))
