"""Linear learners on MountainCar and its kin, beside loops in Gymnasium and NumPy."""

import gymnasium as gym
import numpy as np
import pytest

import fastrl

from .harness import Contender, Target

ALPHA, EPSILON, LAM = 0.1, 0.1, 0.9
CAR = gym.make("MountainCar-v0").observation_space


def tile_coder(tilings=8, tiles=8):
    scale, shifts = tiles / (CAR.high - CAR.low), np.arange(tilings)[:, None] * [1, 3] / tilings % 1
    strides, firsts = np.array([tiles + 1, 1]), np.arange(tilings) * (tiles + 1) ** 2
    return lambda x: ((x - CAR.low) * scale + shifts).astype(int) @ strides + firsts


def tiles_in_numpy(steps, lam):
    env, rng, active = gym.make("MountainCar-v0"), np.random.default_rng(0), tile_coder()
    w = np.zeros((3, 8 * 81))
    z = np.zeros_like(w)

    def choose(x):
        q = w[:, x].sum(axis=1)
        action = rng.integers(3) if rng.random() < EPSILON else q.argmax()
        return action, q[action]

    x = active(env.reset(seed=0)[0])
    action, _ = choose(x)
    for _ in range(steps):
        observation, reward, terminated, truncated, _ = env.step(action)
        next_action, value = choose(next_x := active(observation))
        step = ALPHA / 8 * (reward + (not terminated) * value - w[action, x].sum())
        if lam:
            z *= lam
            z[action, x] += 1
            w += step * z
        else:
            w[action, x] += step
        x, action = next_x, next_action
        if terminated or truncated:
            z[:], x = 0, active(env.reset()[0])
            action, _ = choose(x)
    return w.sum()


def fourier_in_numpy(steps, order, alpha):
    env, rng = gym.make("MountainCar-v0"), np.random.default_rng(0)
    waves = np.pi * np.indices((order + 1, order + 1)).reshape(2, -1).T / (CAR.high - CAR.low)
    w = np.zeros((3, len(waves)))

    def choose(observation):
        q = w @ (x := np.cos(waves @ (observation - CAR.low)))
        action = rng.integers(3) if rng.random() < EPSILON else q.argmax()
        return x, action, q[action]

    x, action, _ = choose(env.reset(seed=0)[0])
    for _ in range(steps):
        observation, reward, terminated, truncated, _ = env.step(action)
        next_x, next_action, value = choose(observation)
        w[action] += alpha * (reward + (not terminated) * value - w[action] @ x) * x
        x, action = next_x, next_action
        if terminated or truncated:
            x, action, _ = choose(env.reset()[0])
    return w[:, 0].sum()


def trained(env, features, steps, **options):
    settings = {"alpha": ALPHA, "gamma": 1, "epsilon": EPSILON, "seed": 0}
    agent = fastrl.Sarsa(env, features=features, **settings, **options)
    agent.learn(steps=steps)
    return agent.weights


def entry(name, train, steps):
    """Runs differ by chance, but their first steps move the weights about as far."""
    return Contender(name, lambda: train(steps), steps, lambda: train(2000))


@pytest.mark.parametrize("lam", [0, LAM])
def test_tiles(race, quick, lam):
    steps, tiles = 20_000 if quick else 3_000_000, fastrl.TileCoding(CAR)
    ours = entry("fastrl", lambda n: trained("MountainCar-v0", tiles, n, lam=lam).sum(), steps)
    plain = entry("Gymnasium and NumPy", lambda n: tiles_in_numpy(n, lam), steps // 300)
    name = f"L3 Tile-coded SARSA{f'({lam})' if lam else ''}, MountainCar"
    race(name, ours, Target([plain], None if lam else 400), rounds=11, rtol=0.15)


def test_tiles_on_an_env_object(race, quick):
    steps, tiles, env = 500 if quick else 20_000, fastrl.TileCoding(CAR), gym.make("MountainCar-v0")
    ours = entry("fastrl", lambda n: trained(env, tiles, n).sum(), steps)
    plain = entry("Gymnasium and NumPy", lambda n: tiles_in_numpy(n, 0), steps)
    race("L3 The same, as an env object", ours, Target([plain]), rtol=0.15)


@pytest.mark.parametrize("order", [3, 7, 31])
def test_fourier(race, quick, order):
    basis = fastrl.FourierBasis(CAR, order=order)
    steps, alpha = (20_000 if quick else 10_000_000) // (order + 1), ALPHA * basis.alpha_scale
    ours = entry("fastrl", lambda n: trained("MountainCar-v0", basis, n)[0].sum(), steps)
    plain = entry("Gymnasium and NumPy", lambda n: fourier_in_numpy(n, order, alpha), steps // 100)
    race(f"L3 SARSA, {basis.n_features} Fourier features", ours, Target([plain], 2), rtol=0.15)
