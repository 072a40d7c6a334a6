"""Multi-step methods as plain loops over whole tables, after Sutton and Barto's second edition.

An episode is a list of Rows. State values are a table with one column, and `Rule.column` gives 0.
"""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np

from .reference import choose, epsilon_greedy

Row = namedtuple("Row", "s a r s2 a2 terminated truncated")


def episodes(rows):
    ends = [k + 1 for k, row in enumerate(rows[:-1]) if row.terminated or row.truncated]
    return [rows[i:j] for i, j in zip([0, *ends], [*ends, len(rows)], strict=True) if i < j]


@dataclass
class Rule:
    kind: str  # "td", "sarsa", "expected" or "q"
    alpha: float
    gamma: float
    epsilon: float = 0.0
    policy: np.ndarray = None
    target: np.ndarray = None

    def column(self, a):
        return 0 if self.kind == "td" else a

    def rho(self, s, a):
        return 1.0 if self.target is None else self.target[s, a] / self.policy[s, a]

    def mean(self, q, s):
        if self.kind == "q" or isinstance(self.target, str):
            return q[s].max()
        pi = self.policy if self.target is None else self.target
        chances = epsilon_greedy(q[s], self.epsilon, q[s] > -np.inf) if pi is None else pi[s]
        return sum(chances[a] * x for a, x in enumerate(q[s]) if x > -np.inf)

    def bootstrap(self, q, row):
        if row.terminated:
            return 0.0
        if self.kind == "td" or (self.kind == "sarsa" and self.target is None):
            return q[row.s2, self.column(row.a2)]
        return self.mean(q, row.s2)

    def carry(self, q, row):
        """How much of what follows the next action counts for action values."""
        if self.kind == "q":
            return float(q[row.s2, row.a2] >= q[row.s2].max() - 1e-11)
        if self.kind == "expected" and self.target is not None:
            return self.target[row.s2, row.a2]
        return self.rho(row.s2, row.a2)


def backward_view(q, rows, rule, lam, trace):
    """Sections 12.2, 12.7, 12.9 and 12.10, with accumulating or replacing traces."""
    q, valid = q.copy(), q > -np.inf
    for episode in episodes(rows):
        z = np.zeros(q.shape)
        for row in episode:
            at = row.s, rule.column(row.a)
            z[at] = 1 if trace == "replacing" else z[at] + 1
            if rule.kind == "td":
                z *= rule.rho(row.s, row.a)
            carry = 1 if rule.kind == "td" or row is episode[-1] else rule.carry(q, row)
            delta = row.r + rule.gamma * rule.bootstrap(q, row) - q[at]
            q[valid] += rule.alpha * delta * z[valid]
            z *= rule.gamma * lam * carry
    return q


def true_online(q, rows, rule, lam):
    """Sections 12.5 and 12.7."""
    q, valid, alpha, gamma = q.copy(), q > -np.inf, rule.alpha, rule.gamma
    for episode in episodes(rows):
        z, old = np.zeros(q.shape), 0.0
        for row in episode:
            at = row.s, rule.column(row.a)
            value, next_value = q[at], rule.bootstrap(q, row)
            z *= gamma * lam
            z[at] += 1 - alpha * z[at]
            q[valid] += alpha * (row.r + gamma * next_value - old) * z[valid]
            q[at] -= alpha * (value - old)
            old = next_value
    return q


def _notes(q, row, rule, last):
    """The values that a step contributes to any return, as they are when it is observed."""
    known = not last and rule.kind != "td"
    carry, taken = (rule.carry(q, row), q[row.s2, row.a2]) if known else (1, None)
    return row, rule.bootstrap(q, row), carry, taken, q[row.s, rule.column(row.a)]


def _return(notes, rule, lam, corrected):
    """Eq. 7.1, 7.4 and 7.7, or if corrected 7.13, 7.14 and 7.16; with λ, 12.18 to 12.22."""
    (row, value, carry, taken, own), *rest = notes
    ahead = value
    if rest and corrected and rule.kind != "td":
        ahead += lam * carry * (_return(rest, rule, lam, corrected) - taken)
    elif rest:
        ahead += lam * (_return(rest, rule, lam, corrected) - value)
    rho = rule.rho(row.s, row.a) if rule.kind == "td" else 1
    return rho * (row.r + rule.gamma * ahead) + (1 - rho) * own


def _move(q, row, rule, target):
    at = row.s, rule.column(row.a)
    q[at] += rule.alpha * (target - q[at])


def _corrected(rule):
    return rule.kind == "q" or rule.target is not None


def n_step(q, rows, rule, n):
    q = q.copy()
    for episode in episodes(rows):
        notes = []
        for t in range(len(episode) + min(n, len(episode)) - 1):
            if t < len(episode):
                notes.append(_notes(q, episode[t], rule, t == len(episode) - 1))
            if (tau := t - min(n, len(episode)) + 1) >= 0:
                _move(q, episode[tau], rule, _return(notes[tau:], rule, 1, _corrected(rule)))
    return q


def forward_view(q, rows, rule, lam):
    """The offline λ-return algorithm, section 12.1."""
    q = q.copy()
    for episode in episodes(rows):
        notes = [_notes(q, row, rule, row is episode[-1]) for row in episode]
        for t, row in enumerate(episode):
            _move(q, row, rule, _return(notes[t:], rule, lam, _corrected(rule)))
    return q


def online_lambda_return(q, rows, rule, lam):
    """Section 12.4: at each step, redo the episode's updates with the longer horizon."""
    for episode in episodes(rows):
        start, notes = q, []
        for row in episode:
            notes.append(_notes(q, row, rule, row is episode[-1]))
            q = start.copy()
            for t in range(len(notes)):
                _move(q, episode[t], rule, _return(notes[t:], rule, lam, corrected=True))
    return q


def monte_carlo(q, rows, rule, first_visit, weighted):
    """Chapter 5. With no α it averages, and counts a truncated return for its observed share."""
    q, counts, greedy = q.copy(), np.zeros(q.shape), isinstance(rule.target, str)
    for episode in episodes(rows):
        places = [(row.s, rule.column(row.a)) for row in episode]
        tail, steps, followed = rule.bootstrap(q, episode[-1]), range(len(episode)), True
        for t in reversed(steps) if greedy else steps:
            rewards = [row.r for row in episode[t:]] + [tail]
            total = sum(rule.gamma**k * r for k, r in enumerate(rewards))
            later = episode[t + (rule.kind != "td") :]
            ratios = [1 / rule.policy[x.s, x.a] if greedy else rule.rho(x.s, x.a) for x in later]
            weight = np.prod(ratios) * followed
            if not (first_visit and places[t] in places[:t]):
                target, weight = (total, weight) if weighted else (total * weight, 1)
                if rule.alpha is not None:
                    _move(q, episode[t], rule, target)
                elif weight:
                    guessed = rule.gamma ** (len(episode) - t) * (not episode[-1].terminated)
                    count = counts[places[t]]
                    q[places[t]] = (count * q[places[t]] + weight * target) / (count + weight)
                    counts[places[t]] += weight * max(1 - guessed, (1 + count / weight) ** -0.5)
            followed &= not greedy or episode[t].a == q[episode[t].s].argmax()
    return q


def double_q(first, second, rows, rule, bits):
    """Section 6.7. The lowest random bit is the coin."""
    pair = first.copy(), second.copy()
    for row, random in zip(rows, bits, strict=False):
        own, other = pair[random % 2], pair[1 - random % 2]
        best = None if row.terminated else choose(own[row.s2].tolist(), 0, random)
        _move(own, row, rule, row.r + (0 if row.terminated else rule.gamma * other[row.s2, best]))
    return pair
