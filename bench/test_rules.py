"""Planning while learning, softmax and a rule of one's own, beside plain Numba loops."""

# Inside Numba, the global generator is faster than a Generator.
# ruff: noqa: NPY002

import heapq

import numba
import numpy as np
import pytest

import fastrl

from .harness import Contender, Target

ALPHA, GAMMA, EPSILON = 0.1, 0.95, 0.1
MAZE = [".......#G", "..#....#.", "S.#....#.", "..#......", ".....#...", "........."]
ROOM = ["S" + "." * 29, *["." * 30] * 28, "." * 29 + "G"]


def task(name):
    """The model, and each pair's outcomes for the plain loops. The successor −1 ends an episode."""
    slip = 0.2 if "slippery" in name else 0.0
    mdp = fastrl.envs.maze(MAZE if "maze" in name else ROOM, slip=slip)
    shape = mdp.n_states, mdp.n_actions, 3
    successor, chance, reward = np.zeros(shape, int), np.ones(shape), np.zeros(shape)
    for a in range(mdp.n_actions):
        P = fastrl.transition_matrix(mdp, np.full(mdp.n_states, a)).toarray()
        for s in np.flatnonzero(~mdp.terminal):
            reached = np.flatnonzero(P[s])
            n, ends = len(reached), mdp.terminal[reached]
            successor[s, a, :n], reward[s, a, :n] = np.where(ends, -1, reached), ends
            chance[s, a, : n - 1] = P[s, reached].cumsum()[:-1]
    return mdp, (successor, chance, reward, int(mdp.start.argmax()))


@numba.njit(inline="always")
def maximum(q, s):
    best = q[s, 0]
    for a in range(1, q.shape[1]):
        best = max(best, q[s, a])
    return best


@numba.njit(inline="always")
def epsilon_greedy(q, s):
    if np.random.random() < EPSILON:
        return np.random.randint(q.shape[1])
    best, ties = 0, 1
    for a in range(1, q.shape[1]):
        if q[s, a] > q[s, best]:
            best, ties = a, 1
        elif q[s, a] == q[s, best]:
            ties += 1
            best = a if np.random.randint(ties) == 0 else best
    return best


@numba.njit(inline="always")
def step(successor, chance, reward, s, a):
    k, u = 0, np.random.random() if chance[s, a, 0] < 1 else 0.0
    while u >= chance[s, a, k]:
        k += 1
    return successor[s, a, k], reward[s, a, k]


@numba.njit(inline="always")
def count(reached, counts, s, a, s2):
    """Add an outcome to the pair's short list, and return whether it is new."""
    k = 0
    while counts[s, a, k] and reached[s, a, k] != s2:
        k += 1
    reached[s, a, k] = s2
    counts[s, a, k] += 1
    return counts[s, a, k] == 1


@numba.njit
def dyna_q(successor, chance, reward, start, steps, planning_steps):
    np.random.seed(0)
    q, paid = np.zeros(chance.shape[:2]), np.zeros(chance.shape[:2])
    reached, counts = np.zeros_like(successor), np.zeros_like(successor)
    visits, tried, n_tried = np.zeros(q.shape, np.int64), np.zeros((q.size, 2), np.int64), 0
    s = start
    for _ in range(steps):
        a = epsilon_greedy(q, s)
        s2, r = step(successor, chance, reward, s, a)
        q[s, a] += ALPHA * (r + (GAMMA * maximum(q, s2) if s2 >= 0 else 0.0) - q[s, a])
        if visits[s, a] == 0:
            tried[n_tried, 0], tried[n_tried, 1], n_tried = s, a, n_tried + 1
        visits[s, a] += 1
        paid[s, a] += (r - paid[s, a]) / visits[s, a]
        count(reached, counts, s, a, s2)
        for _ in range(planning_steps):
            i, k = int(np.random.random() * n_tried), 0
            x, b = tried[i, 0], tried[i, 1]
            if counts[x, b, 1]:
                left = int(np.random.random() * visits[x, b])
                while left >= counts[x, b, k]:
                    left, k = left - counts[x, b, k], k + 1
            x2 = reached[x, b, k]
            q[x, b] += ALPHA * (paid[x, b] + (GAMMA * maximum(q, x2) if x2 >= 0 else 0.0) - q[x, b])
        s = s2 if s2 >= 0 else start
    return q


@numba.njit(inline="always")
def error_of(q, paid, visits, reached, counts, s, a):
    total = 0.0
    for k in range(counts.shape[2]):
        if counts[s, a, k] and reached[s, a, k] >= 0:
            total += counts[s, a, k] * maximum(q, reached[s, a, k])
    return paid[s, a] + GAMMA * total / visits[s, a] - q[s, a]


@numba.njit
def prioritized_sweeping(successor, chance, reward, start, steps, planning_steps):
    """A pair that is queued again with a higher priority leaves a stale entry, which is skipped."""
    np.random.seed(0)
    q, paid = np.zeros(chance.shape[:2]), np.zeros(chance.shape[:2])
    reached, counts = np.zeros_like(successor), np.zeros_like(successor)
    visits, priority = np.zeros(q.shape, np.int64), np.zeros(q.shape)
    before, n_before = np.zeros((len(q), 32, 2), np.int64), np.zeros(len(q), np.int64)
    queue, s = [(0.0, 0, 0)][:0], start
    for _ in range(steps):
        a = epsilon_greedy(q, s)
        s2, r = step(successor, chance, reward, s, a)
        visits[s, a] += 1
        paid[s, a] += (r - paid[s, a]) / visits[s, a]
        if count(reached, counts, s, a, s2) and s2 >= 0:
            before[s2, n_before[s2], 0], before[s2, n_before[s2], 1] = s, a
            n_before[s2] += 1
        error = abs(error_of(q, paid, visits, reached, counts, s, a))
        if error > max(1e-6, priority[s, a]):
            priority[s, a] = error
            heapq.heappush(queue, (-error, s, a))
        left = planning_steps
        while left and queue:
            negative, x, b = heapq.heappop(queue)
            if -negative != priority[x, b]:
                continue
            priority[x, b], left = 0.0, left - 1
            q[x, b] += error_of(q, paid, visits, reached, counts, x, b)
            for i in range(n_before[x]):
                y, c = before[x, i, 0], before[x, i, 1]
                error = abs(error_of(q, paid, visits, reached, counts, y, c))
                if error > max(1e-6, priority[y, c]):
                    priority[y, c] = error
                    heapq.heappush(queue, (-error, y, c))
        s = s2 if s2 >= 0 else start
    return q


def learning(make, steps):
    def run():
        agent = make()
        agent.learn(steps=steps)
        return agent.q

    return run


def contender(name, run, mdp, steps):
    """All that different random numbers can agree on is the value of the start."""
    return Contender(name, run, steps, lambda: run()[mdp.start.argmax()].max())


@pytest.mark.parametrize("name", ["maze", "slippery maze", "30×30 room", "slippery 30×30 room"])
@pytest.mark.parametrize("planner", ["Dyna-Q", "prioritized sweeping"])
def test_planning(race, quick, planner, name):
    if quick and name != "slippery maze":
        pytest.skip("one task checks that the contenders agree")
    (mdp, arrays), steps = task(name), 20_000 if quick else 100_000
    learner, plain, options = fastrl.DynaQ, dyna_q, {"planning_steps": 50}
    if planner != "Dyna-Q":
        learner, plain = fastrl.PrioritizedSweeping, prioritized_sweeping
        options = {"planning_steps": 5, "threshold": 1e-6}
    ours = learning(lambda: learner(mdp, gamma=GAMMA, seed=0, **options), steps)
    loop = contender(
        "Numba loop", lambda: plain(*arrays, steps, options["planning_steps"]), mdp, steps
    )
    ours = contender("fastrl", ours, mdp, steps)
    race(f"A4 {planner}, {name}", ours, Target([loop], 1.5), rounds=7, rtol=0.25)


TEMPERATURE = 0.01


@numba.njit(inline="always")
def soft_maximum(q):
    best, total = q.max(), 0.0
    for value in q:
        total += np.exp((value - best) / TEMPERATURE)
    return best + TEMPERATURE * np.log(total)


@numba.njit
def soft_loop(successor, chance, reward, start, steps, soft_policy):
    """Q-learning with a softmax policy, or else ε-greedy soft Q-learning."""
    np.random.seed(0)
    q, weights, s = np.ones(chance.shape[:2]), np.empty(chance.shape[1]), start
    for _ in range(steps):
        if soft_policy:
            best, total, a = maximum(q, s), 0.0, 0
            for b in range(len(weights)):
                weights[b] = total = total + np.exp((q[s, b] - best) / (10 * TEMPERATURE))
            u = np.random.random() * total
            while weights[a] <= u:
                a += 1
        else:
            a = epsilon_greedy(q, s)
        s2, r = step(successor, chance, reward, s, a)
        ahead = 0.0 if s2 < 0 else maximum(q, s2) if soft_policy else soft_maximum(q[s2])
        q[s, a] += ALPHA * (r + GAMMA * ahead - q[s, a])
        s = s2 if s2 >= 0 else start
    return q


@pytest.mark.parametrize("rule", ["Softmax", "bootstrap="])
def test_soft_rules(race, quick, rule):
    (mdp, arrays), steps, soft = task("maze"), 300_000 if quick else 1_000_000, rule == "Softmax"
    options = {"policy": fastrl.Softmax(10 * TEMPERATURE)} if soft else {"bootstrap": soft_maximum}
    ours = learning(
        lambda: fastrl.QLearning(mdp, gamma=GAMMA, initial_value=1, seed=0, **options), steps
    )
    loop = contender("Numba loop", lambda: soft_loop(*arrays, steps, soft), mdp, steps)
    ours = contender("fastrl", ours, mdp, steps)
    race(f"A+ Q-learning with {rule}, maze", ours, Target([loop]), rounds=7, rtol=0.25)
