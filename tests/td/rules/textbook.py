"""One-step learners as plain Python, with an agent's `act` and `observe` and its random numbers.

They share no code with fastrl. Chapters and equations are those of Sutton and Barto.
"""

import math
from collections import defaultdict

import numpy as np

import fastrl
from fastrl._utils.checks import seeds

from ...reference import choose, epsilon_greedy, wyrand


class Learner:
    def __init__(self, kind, valid, seed, **options):
        self.kind, self.options, self.bits = kind, options, wyrand(seeds(seed, 3)[0])
        self.average = options.get("average_reward", False)
        self.alpha = options.get("alpha", 1.0 if kind is fastrl.PrioritizedSweeping else 0.1)
        self.gamma, self.policy = 1.0 if self.average else 0.99, options.get("policy")
        self.state_values = kind is fastrl.TDPrediction
        self.q = np.where(valid, options.get("initial_value", 0.0), -np.inf)
        self.q = np.zeros((len(valid), 1)) if self.state_values else self.q
        self.counts, self.traces = np.zeros(valid.shape, int), np.zeros(self.q.shape)
        self.gain, self.time, self.steps = 0.0, 0.0, 0
        self.waiting, self.model = {}, defaultdict(dict)

    def row(self, s, valid):
        return self.q[s] if valid is None else np.where(valid, self.q[s], -np.inf)

    def bounds(self, s, valid):
        """Eq. 2.10."""
        bonus = self.policy.c * math.sqrt(math.log(max(self.counts[s].sum(), 1)))
        pairs = zip(self.row(s, valid), self.counts[s], strict=True)
        return [q if q == -np.inf else q + bonus / math.sqrt(n) if n else np.inf for q, n in pairs]

    def chances(self, s, valid):
        q = self.row(s, valid)
        if isinstance(self.policy, fastrl.Softmax):
            t = self.policy.temperature
            t = t(self.counts[s].sum() + 1) if isinstance(t, fastrl.ByVisits) else t
            weights = np.exp((q - q.max()) / (t(self.steps) if callable(t) else t))
            return weights / weights.sum()
        if isinstance(self.policy, fastrl.UCB):
            chances = epsilon_greedy(self.bounds(s, valid), 0, q > -np.inf)
        else:
            chances = epsilon_greedy(q, 0.1, q > -np.inf)
        return np.array([chances.get(a, 0) for a in range(len(q))])

    def act(self, s, valid=None, env_index=0):
        bits = next(self.bits)
        if isinstance(self.policy, fastrl.Softmax):
            return int(np.searchsorted(self.chances(s, valid).cumsum(), bits / 2**64))
        if isinstance(self.policy, fastrl.UCB):
            return choose(self.bounds(s, valid), 0, bits)
        return choose(self.row(s, valid).tolist(), 0.1, bits)

    def next_value(self, s, valid):
        if self.state_values:
            return self.q[s, 0]
        q = self.row(s, valid)
        if self.kind is fastrl.ExpectedSarsa:
            return self.chances(s, valid)[q > -np.inf] @ q[q > -np.inf]
        return self.options.get("bootstrap", max)(q[q > -np.inf])

    def update(self, s, a, r, duration, next_value):
        """Sections 10.3 and 12.2, with the gain's step scaled by the mean duration."""
        a = 0 if self.state_values else a
        error = r + self.gamma**duration * next_value - self.q[s, a]
        self.traces[s, a] += 1
        self.q += self.alpha * error * self.traces
        self.traces *= self.options.get("lam", 0) * self.gamma
        if self.average:
            step = self.options.get("gain_step", 0.1) * self.alpha
            self.gain += step * error / (self.time / self.steps)

    def observe(
        self, s, a, r, s2, terminated, truncated=False, next_valid=None, duration=1, env_index=0
    ):
        if last := self.waiting.pop(env_index, None):
            self.update(*last, self.q[s, a])
        self.steps, self.time = self.steps + 1, self.time + duration
        self.counts[s, a] += 1
        r -= self.gain * duration
        if self.kind is fastrl.Sarsa and not (terminated or truncated):
            self.waiting[env_index] = s, a, r, duration
        elif self.kind is fastrl.Sarsa and not terminated:
            self.update(s, a, r, duration, self.q[s2, self.act(s2, next_valid)])
        elif self.kind is not fastrl.PrioritizedSweeping:
            self.update(s, a, r, duration, 0 if terminated else self.next_value(s2, next_valid))
        if terminated or truncated:
            self.traces[:] = 0
        if self.kind in (fastrl.DynaQ, fastrl.PrioritizedSweeping):
            mask = None if next_valid is None or terminated else tuple(next_valid)
            outcome = self.model[s, a].setdefault((s if terminated else s2, mask), [])
            outcome.append((r, 0 if terminated else self.gamma**duration))
            (self.dyna if self.kind is fastrl.DynaQ else self.sweep)()

    def targets(self, pair):
        """The count and the target of each of a pair's outcomes, the newest first."""
        reward = mean([r for steps in self.model[pair].values() for r, _ in steps])
        return reward, [
            (len(steps), mean([discount for _, discount in steps]), self.next_value(*outcome))
            for outcome, steps in reversed(self.model[pair].items())
        ]

    def dyna(self):
        """Section 8.2."""
        for _ in range(self.options.get("planning_steps", 10)):
            number, bits = divmod(next(self.bits) * len(self.model), 2**64)
            reward, outcomes = self.targets(pair := list(self.model)[number])
            samples = [reward + d * value for n, d, value in outcomes for _ in range(n)]
            self.q[pair] += self.alpha * (samples[bits * len(samples) >> 64] - self.q[pair])

    def error(self, pair):
        total, outcomes = self.targets(pair)
        for n, discount, value in outcomes:
            total += n / self.counts[pair] * discount * value
        return total - self.q[pair]

    def sweep(self):
        """Section 8.4, with a search of all pairs in place of the queue."""
        for _ in range(self.options.get("planning_steps", 5)):
            pair = max(self.model, key=lambda pair: abs(self.error(pair)))
            if abs(self.error(pair)) > self.options.get("threshold", 0):
                self.q[pair] += self.alpha * self.error(pair)


def mean(numbers):
    """It is exact if all are equal."""
    return numbers[0] + sum(x - numbers[0] for x in numbers) / len(numbers)
