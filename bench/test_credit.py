"""Traces beside a list of active ones, and every learner beside Q-learning on the same model."""

import functools

import numba
import numpy as np
import pytest

import fastrl

from . import models
from .harness import Contender, Target

ALPHA, GAMMA, CUT = 0.01, 0.99, 1e-8


@numba.njit
def active_traces(values, visits, rewards, next_visits, terminated, lam):
    """Accumulating traces as a list of those above CUT, for flat entries."""
    entries, traces = np.empty(len(values), np.int64), np.empty(len(values))
    slot, count = np.full(len(values), -1), 0
    for t in range(len(visits)):
        entry = visits[t]
        ahead = 0.0 if terminated[t] else values[next_visits[t]]
        step = ALPHA * (rewards[t] + GAMMA * ahead - values[entry])
        if slot[entry] < 0:
            slot[entry], entries[count], traces[count] = count, entry, 0.0
            count += 1
        traces[slot[entry]] += 1
        decay, k = 0.0 if terminated[t] else GAMMA * lam, 0
        while k < count:
            values[entries[k]] += step * traces[k]
            traces[k] *= decay
            if traces[k] < CUT:
                count -= 1
                slot[entries[count]] = k
                slot[entries[k]] = -1
                entries[k], traces[k] = entries[count], traces[count]
            else:
                k += 1
    return values


def traced(shape, n_rows, length, lam):
    """fastrl and the baseline, on one random walk with episodes of that mean length."""
    rng, size = np.random.default_rng(0), np.prod(shape)
    visits, rewards = rng.integers(size, size=n_rows + 1), rng.normal(size=n_rows)
    terminated, (s, a) = rng.random(n_rows) * length < 1, np.divmod(visits, size // shape[0])

    def ours():
        table, rule = np.zeros(shape), {"alpha": ALPHA, "gamma": GAMMA, "lam": lam}
        if len(shape) == 1:
            fastrl.td_lambda_update(table, s[:-1], rewards, s[1:], terminated, **rule)
        else:
            rows = s[:-1], a[:-1], rewards, s[1:], a[1:], terminated
            fastrl.sarsa_lambda_update(table, *rows, **rule)
        return table.ravel()

    def plain():
        return active_traces(np.zeros(size), visits[:-1], rewards, visits[1:], terminated, lam)

    return Contender("fastrl", ours, n_rows), Contender("Numba list of traces", plain, n_rows)


@pytest.mark.parametrize(
    ("shape", "length", "lam"),
    [
        ((3000,), 10_000, 0.9),
        ((500, 6), 10_000, 0.9),
        ((500, 6), 10_000, 0.99),
        ((500, 6), 200, 0.9),
        ((200_000, 4), 10_000, 0.9),
    ],
)
def test_traces(race, quick, shape, length, lam):
    ours, plain = traced(shape, 2000 if quick else 500_000, length, lam)
    name = f"{'TD' if len(shape) == 1 else 'SARSA'}({lam}), {'×'.join(f'{n:,}' for n in shape)}"
    target = Target([plain], 10 if length > 200 and shape[0] <= 3000 else 2)
    race(f"L2 {name}, episodes of {length:,}", ours, target, rounds=9, atol=1e-6)


def random_model(n_states, successors):
    problem = models.random_sparse(n_states, 4, successors)
    return fastrl.MDP(problem.P, problem.R, time_limit=1000)


@functools.cache
def model(name, quick):
    if name == "Taxi" or quick:
        return fastrl.MDP.from_gymnasium("Taxi-v4")
    return fastrl.envs.gambler() if name == "gambler" else random_model(1_000_000, 2)


LEARNERS = {
    "SARSA": fastrl.Sarsa,
    "Expected SARSA": fastrl.ExpectedSarsa,
    "Double Q": fastrl.DoubleQLearning,
    "TD(0)": fastrl.TDPrediction,
    "TD(λ)": functools.partial(fastrl.TDPrediction, lam=0.9),
    "λ-return": functools.partial(fastrl.TDPrediction, lam=0.9, view="forward"),
    "MC prediction": fastrl.MCPrediction,
    "MC control": fastrl.MonteCarlo,
    "Off-policy MC": functools.partial(fastrl.MonteCarlo, target_policy="greedy"),
    "8-step SARSA": functools.partial(fastrl.Sarsa, n_steps=8),
    "100-step Q": functools.partial(fastrl.QLearning, n_steps=100),
    "SARSA(λ)": functools.partial(fastrl.Sarsa, lam=0.9),
    "True online SARSA(λ)": functools.partial(fastrl.Sarsa, lam=0.9, trace="dutch"),
    "Q(λ)": functools.partial(fastrl.QLearning, lam=0.9),
    "Expected SARSA(λ)": functools.partial(fastrl.ExpectedSarsa, lam=0.9),
}


def stepping(name, agent, steps):
    def run():
        before = agent.steps
        agent.learn(steps=steps)
        return agent.steps - before

    return Contender(name, run, steps)


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("task", ["Taxi", "gambler", "random 1M×4"])
def test_beside_q_learning(race, quick, task, learner):
    """They learn different things, so all that must agree is the number of steps."""
    mdp, steps = model(task, quick), 1000 if quick else 200_000 if "1M" in task else 1_000_000
    ours = stepping("fastrl", LEARNERS[learner](mdp, seed=0), steps)
    plain = stepping("Q-learning", fastrl.QLearning(mdp, seed=0), steps)
    race(f"L+ {learner}, {task}", ours, Target([plain], 0.333), rounds=7)


@pytest.mark.parametrize("length", [20, 10_000])
@pytest.mark.parametrize("n_envs", [2, 16, 64])
def test_traces_of_several_envs(race, quick, n_envs, length):
    problem, steps = models.random_sparse(2000, 4, 2), 1280 if quick else 320_000
    mdp = fastrl.MDP(problem.P, problem.R, time_limit=length)
    ours = stepping("fastrl", fastrl.Sarsa(mdp, lam=0.9, n_envs=n_envs, seed=0), steps)
    one = stepping("one env", fastrl.Sarsa(mdp, lam=0.9, seed=0), steps)
    race(f"L+ SARSA(λ) in {n_envs} envs, episodes of {length:,}", ours, Target([one]), rounds=5)
