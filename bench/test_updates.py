"""Batched one-step updates, beside rlax and the loop that a Numba user would write."""

from functools import partial

import numba
import numpy as np
import pytest

import fastrl

from .harness import Contender, Target, rival

ALPHA, GAMMA, EPSILON = 0.1, 0.99, 0.1
RULES = ["Q-learning", "SARSA", "TD", "Expected SARSA"]


def transitions(n, n_states, n_actions, index=np.int64, real=np.float64):
    rng = np.random.default_rng(0)
    s, s2 = rng.integers(n_states, size=(2, n), dtype=index)
    a, a2 = rng.integers(n_actions, size=(2, n), dtype=index)
    return s, a, rng.normal(size=n).astype(real), s2, a2, rng.random(n) < 0.05


def with_fastrl(rule, q, s, a, r, s2, a2, done):
    if rule == "Q-learning":
        fastrl.q_learning_update(q, s, a, r, s2, done, alpha=ALPHA, gamma=GAMMA)
    elif rule == "SARSA":
        fastrl.sarsa_update(q, s, a, r, s2, a2, done, alpha=ALPHA, gamma=GAMMA)
    elif rule == "TD":
        fastrl.td_update(q, s, r, s2, done, alpha=ALPHA, gamma=GAMMA)
    else:
        fastrl.expected_sarsa_update(
            q, s, a, r, s2, done, alpha=ALPHA, gamma=GAMMA, epsilon=EPSILON
        )
    return q


@numba.njit
def numba_q_learning(q, s, a, r, s2, a2, done):
    for i in range(len(s)):
        target = r[i]
        if not done[i]:
            best = q[s2[i], 0]
            for b in range(1, q.shape[1]):
                best = max(best, q[s2[i], b])
            target += GAMMA * best
        q[s[i], a[i]] += ALPHA * (target - q[s[i], a[i]])
    return q


@numba.njit
def numba_sarsa(q, s, a, r, s2, a2, done):
    for i in range(len(s)):
        target = r[i] if done[i] else r[i] + GAMMA * q[s2[i], a2[i]]
        q[s[i], a[i]] += ALPHA * (target - q[s[i], a[i]])
    return q


@numba.njit
def numba_td(v, s, a, r, s2, a2, done):
    for i in range(len(s)):
        target = r[i] if done[i] else r[i] + GAMMA * v[s2[i]]
        v[s[i]] += ALPHA * (target - v[s[i]])
    return v


@numba.njit
def numba_expected_sarsa(q, s, a, r, s2, a2, done):
    for i in range(len(s)):
        target = r[i]
        if not done[i]:
            best = total = q[s2[i], 0]
            for b in range(1, q.shape[1]):
                best, total = max(best, q[s2[i], b]), total + q[s2[i], b]
            target += GAMMA * ((1 - EPSILON) * best + EPSILON * total / q.shape[1])
        q[s[i], a[i]] += ALPHA * (target - q[s[i], a[i]])
    return q


NUMBA = dict(
    zip(RULES, [numba_q_learning, numba_sarsa, numba_td, numba_expected_sarsa], strict=True)
)


def with_rlax(rule, table, rows):
    """The whole batch in one jitted scan, with its input on the device before the clock starts."""
    import jax
    import rlax

    jax.config.update("jax_enable_x64", True)

    def step(q, row):
        s, a, r, s2, a2, done = row
        discount = (GAMMA * (1 - done)).astype(q.dtype)
        if rule == "TD":
            return q.at[s].add(ALPHA * rlax.td_learning(q[s], r, discount, q[s2])), None
        if rule == "Q-learning":
            error = rlax.q_learning(q[s], a, r, discount, q[s2])
        elif rule == "SARSA":
            error = rlax.sarsa(q[s], a, r, discount, q[s2], a2)
        else:
            greedy = jax.nn.one_hot(q[s2].argmax(), q.shape[1], dtype=q.dtype)
            policy = (1 - EPSILON) * greedy + EPSILON / q.shape[1]
            error = rlax.expected_sarsa(q[s], a, r, discount, q[s2], policy)
        return q.at[s, a].add(ALPHA * error), None

    scan = jax.jit(lambda q, rows: jax.lax.scan(step, q, rows)[0])
    table, rows = jax.device_put((table, rows))
    return lambda: scan(table, rows).block_until_ready()


def contenders(rule, n, n_states, n_actions, index=np.int64, real=np.float64, calls=1):
    rows = transitions(n, n_states, n_actions, index, real)
    shape = n_states if rule == "TD" else (n_states, n_actions)
    table = np.random.default_rng(1).normal(size=shape).astype(real)

    def repeated(run):
        return run if calls == 1 else lambda: [run() for _ in range(calls)][-1]

    ours = repeated(partial(with_fastrl, rule, table.copy(), *rows))
    loop = repeated(partial(NUMBA[rule], table.copy(), *rows))
    return (
        Contender("fastrl", ours, n * calls),
        rival("rlax", "rlax", lambda: with_rlax(rule, table, rows), work=n),
        Contender("unchecked Numba loop", loop, n * calls),
    )


@pytest.mark.parametrize("rule", RULES)
def test_small_table(race, quick, rule):
    ours, scan, loop = contenders(rule, 2000 if quick else 2_000_000, 500, 6)
    race(f"U1 {rule}, 500×6", ours, Target([scan], 2.5), Target([loop]), rounds=31, atol=1e-9)


@pytest.mark.parametrize("rule", RULES)
def test_large_table(race, quick, rule):
    n = 20_000 if quick else 2_000_000
    ours, _, loop = contenders(rule, n, n, 8)
    race(f"U2 {rule}, 2M×8", ours, Target([loop], 2), atol=1e-9)


@pytest.mark.parametrize(
    ("n_states", "n_actions", "index", "real"),
    [
        (500, 6, np.int32, np.float32),
        (64, 2, np.int64, np.float64),
        (1000, 18, np.int64, np.float64),
        (300, 200, np.int32, np.float32),
    ],
)
def test_other_shapes(race, quick, n_states, n_actions, index, real):
    n = 2000 if quick else 1_000_000
    ours, scan, loop = contenders("Q-learning", n, n_states, n_actions, index, real)
    workload = f"U1 Q-learning, {n_states}×{n_actions}, {real.__name__}"
    race(workload, ours, Target([scan], 2.5), Target([loop]), atol=1e-3)
