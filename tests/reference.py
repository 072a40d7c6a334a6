"""Slow, plain implementations that read like the textbook and share no code with fastrl."""

import itertools
from fractions import Fraction

import numpy as np


def one_step_updates(q, rows, alpha, next_value):
    """Rows are (s, a, r, s2, a2, terminated, gamma). Arithmetic is float64, storage q's dtype."""
    q = q.copy()
    for s, a, r, s2, a2, terminated, gamma in rows:
        target = r if terminated else r + gamma * next_value(q[s2].tolist(), s2, a2)
        q[s, a] = float(q[s, a]) + alpha * (target - float(q[s, a]))
    return q


def epsilon_greedy(values, epsilon, valid):
    allowed = [a for a in range(len(values)) if valid[a]]
    best = [a for a in allowed if values[a] == max(values[b] for b in allowed)]
    return {a: epsilon / len(allowed) + (1 - epsilon) * (a in best) / len(best) for a in allowed}


def wyrand(state):
    while True:
        state = (state + 0x2D358DCCAA6C78A5) % 2**64
        high, low = divmod(state * (state ^ 0x8BB84B93962EACC9), 2**64)
        yield high ^ low


def choose(values, epsilon, bits):
    """The lower 32 bits decide whether to explore, and the upper 32 pick among the candidates."""
    explore = bits % 2**32 < int(epsilon * 2**32)
    candidates = [a for a, x in enumerate(values) if (x > -np.inf if explore else x == max(values))]
    return candidates[(bits >> 32) * len(candidates) >> 32]


def control(q, reset, step, steps, on_policy, alpha, gamma, epsilon, bits):
    """Q-learning or SARSA, as in Sutton and Barto, sections 6.4 and 6.5.

    `alpha` and `epsilon` are functions of the step and the visit. SARSA's last update is left out
    if it would need a further action. Returns q and the finished (return, length) pairs.
    """
    q, visits, episodes = q.copy(), np.zeros(q.shape, int), []

    def act(s, t):
        return choose(q[s].tolist(), epsilon(t, visits[s].sum() + 1), next(bits))

    s, a, rewards = reset(), None, []
    for t in range(steps):
        a = act(s, t) if a is None else a
        s2, r, terminated, truncated = step(s, a)
        truncated = truncated(len(rewards) + 1)
        rewards.append(r)
        visits[s, a] += 1
        a2 = None
        if terminated:
            target = r
        elif not on_policy:
            target = r + gamma * q[s2].max()
        elif truncated or t + 1 < steps:
            a2 = act(s2, t + 1)
            target = r + gamma * q[s2, a2]
        else:
            break
        q[s, a] += alpha(t, visits[s, a]) * (target - q[s, a])
        s, a = s2, a2
        if terminated or truncated:
            episodes.append((sum(rewards), len(rewards)))
            s, a, rewards = reset(), None, []
    return q, episodes


def exact(array):
    """An array of Fractions."""
    return np.vectorize(Fraction, otypes=[object])(np.asarray(array, np.float64))


def exact_model(P, R, terminal):
    """Normalised rows without their terminating part, and (S, A) rewards, as Fractions."""
    P, R = exact(P), exact(R)
    P = P / P.sum(axis=2, keepdims=True)
    R = (P * R).sum(axis=2) if R.ndim == 3 else R.reshape(len(R), -1) + 0 * P[..., 0]
    P[:, :, terminal] = P[terminal] = R[terminal] = Fraction(0)
    return P, R


def solve_linear(matrix, vector):
    """Gauss-Jordan elimination on Fractions."""
    rows = np.column_stack([matrix, vector])
    for k in range(len(rows)):
        pivot = next(i for i in range(k, len(rows)) if rows[i, k] != 0)
        rows[[k, pivot]] = rows[[pivot, k]]
        rows[k] = rows[k] / rows[k, k]
        for i in range(len(rows)):
            if i != k:
                rows[i] = rows[i] - rows[i, k] * rows[k]
    return rows[:, -1]


def policy_values(P, R, policy, gamma):
    """The exact values of (S, A) probabilities."""
    transitions = (policy[:, :, None] * P).sum(axis=1)
    return solve_linear(exact(np.eye(len(P))) - Fraction(gamma) * transitions, (policy * R).sum(1))


def optimal_values(P, R, valid, gamma):
    """The exact optimum, by policy iteration."""
    v = None
    actions = valid.argmax(axis=1)
    while True:
        improved = policy_values(P, R, exact(np.eye(R.shape[1])[actions]), gamma)
        if v is not None and (improved == v).all():
            return v
        v = improved
        actions = np.where(valid, R + Fraction(gamma) * P.dot(v), -np.inf).argmax(axis=1)


def total_rewards(P, R, actions):
    """A deterministic policy's exact totals at γ = 1: ±inf, or NaN if a cycle's rewards cancel."""
    n = len(P)
    P, R = P[np.arange(n), actions], R[np.arange(n), actions]
    reaches = np.linalg.matrix_power(np.eye(n) + (P > 0), n) > 0
    leaks = P.sum(axis=1) < 1
    recurrent = ~(reaches & ~reaches.T).any(axis=1) & ~(reaches & leaks).any(axis=1)
    limit = np.zeros(n)
    for s in np.flatnonzero(recurrent):
        if R[reaches[s]].any():
            until_return = P * reaches[s][:, None] * (np.arange(n) != s)
            lap = solve_linear(exact(np.eye(n)) - until_return, R)[s]
            limit[s] = np.nan if lap == 0 else np.inf if lap > 0 else -np.inf
    values = solve_linear(exact(np.eye(n)) - P * ~recurrent[:, None], R * ~recurrent)
    return [sum(limit[reaches[s]].tolist()) or values[s] for s in range(n)]


def deterministic_policies(valid):
    return map(list, itertools.product(*map(np.flatnonzero, valid)))


def distance(values, truth):
    return abs(exact(values) - truth).max()
