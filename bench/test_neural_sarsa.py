"""DeepSarsa beside the same rules in a plain torch loop, and its time to solve CartPole."""

import statistics
import time

import gymnasium as gym
import numpy as np
import pytest
import torch

import fastrl

from .harness import Contender, Target, rival
from .plain_sarsa import PlainSarsa
from .test_deep import Run, balance
from .test_pqn import ROLLOUT, rejax_pqn

RULES = {"plain": {"optimizer": "sgd", "alpha": 1e-4}, "default": {"epsilon": 0.1}}
GOAL, EPISODES = 475, 20


@pytest.fixture(autouse=True)
def one_thread():
    """torch is fastest so on a network of this size."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def ours(steps, rule, name="fastrl"):
    def learn(agent):
        agent.learn(steps=steps, progress=False)
        agent.end_episode()
        return agent.updates / steps

    run = Run(lambda: fastrl.DeepSarsa("CartPole-v1", device="cpu", seed=0, **rule), learn, "cpu")
    return Contender(name, run, steps)


def in_torch(steps, rule):
    def learn(plain):
        env, rng = gym.make("CartPole-v1"), np.random.default_rng(0)

        @torch.no_grad()
        def act(obs):
            if rng.random() < 0.1:
                return int(rng.integers(2))
            return int(plain.network(torch.from_numpy(obs)[None]).argmax())

        obs = env.reset(seed=0)[0]
        action = act(obs)
        for _ in range(steps):
            next_obs, reward, terminated, truncated, _ = env.step(action)
            next_action, ended = act(next_obs), terminated or truncated
            plain.learn(obs, action, next_action, reward, next_obs, terminated, ended, 0.99)
            obs = env.reset()[0] if ended else next_obs
            action = act(obs) if ended else next_action
        return plain.updates / steps

    def build():
        return PlainSarsa(fastrl.DeepSarsa("CartPole-v1", device="cpu", seed=0, **rule))

    return Contender("a torch loop", Run(build, learn, "cpu"), steps)


@pytest.mark.parametrize("name", RULES)
def test_one_update_a_step(race, quick, name):
    """Each side has its own random numbers. tests/deep/test_traces.py compares their weights."""
    rule, (many, few) = RULES[name], (100, 20) if quick else (200_000, 1500)
    race(
        f"N3 DeepSarsa steps, {name}",
        ours(many, rule),
        Target([in_torch(few, rule)], 200),
        rounds=5,
    )


def test_a_users_numba_loop(race, quick):
    def learn(agent):
        balance(agent, steps, np.random.default_rng(0))
        agent.end_episode()
        return agent.updates / steps

    steps = 100 if quick else 100_000
    own = Run(lambda: fastrl.DeepSarsa(obs_shape=4, n_actions=2, seed=0), learn, "cpu")
    loop = Target([ours(steps, {}, "the compiled loop")], 0.5)
    race("N+ DeepSarsa steps, a user's @njit loop", Contender("fastrl", own, steps), loop, rounds=5)


class UntilSolved(Contender):
    """Its `run(seed)` returns the seconds of training until an evaluation reached the goal."""

    def __init__(self, name, run, seeds):
        super().__init__(name, run)
        self.seeds = seeds

    def result(self):
        self.run(self.seeds[0])  # This compiles. Each side's own evaluations check the answer.
        return GOAL

    def time_once(self):
        self.seconds.append(statistics.median(map(self.run, self.seeds)))


def time_until_solved(train, score, rounds):
    """Evaluations are not timed. A run that never reaches the goal counts with all its time."""
    seconds = 0.0
    for _ in range(rounds):
        began = time.process_time()
        train()
        seconds += time.process_time() - began
        if score() >= GOAL:
            break
    return seconds


def sarsa_until_solved(rounds):
    def run(seed):
        agent = fastrl.DeepSarsa("CartPole-v1", device="cpu", seed=seed)
        return time_until_solved(
            lambda: agent.learn(steps=2 * ROLLOUT, progress=False),
            lambda: agent.evaluate(episodes=EPISODES).mean(),
            rounds,
        )

    return run


def rejax_until_solved(rounds):
    """Its ε falls over the first tenth of 500,000 steps; the rest is as in row N4."""
    import jax
    from rejax.evaluate import evaluate

    algorithm = rejax_pqn(500_000)

    @jax.jit
    def advance(state):
        return jax.lax.fori_loop(0, 2, lambda _, x: algorithm.train_iteration(x), state)

    @jax.jit
    def score(state):
        def greedy(obs, _):
            return algorithm.agent.apply(state.q_ts.params, obs[None])[0].argmax()

        where = algorithm.env, algorithm.env_params
        return evaluate(greedy, jax.random.PRNGKey(0), *where, EPISODES, 500)[1].mean()

    def run(seed):
        states = [algorithm.init_state(jax.random.PRNGKey(seed))]
        return time_until_solved(
            lambda: states.append(jax.block_until_ready(advance(states.pop()))),
            lambda: float(score(states[0])),
            rounds,
        )

    return run


def test_time_until_cartpole_is_solved(race, quick):
    seeds, rounds = range(200, 201 if quick else 210), 1 if quick else 120
    rejax = rival("Rejax's PQN", "rejax", lambda: rejax_until_solved(rounds))
    theirs = Target([UntilSolved(rejax.name, rejax.run, seeds)], 5)
    mine = UntilSolved("fastrl", sarsa_until_solved(rounds), seeds)
    race("N5 CPU time until CartPole scores 475, DeepSarsa", mine, theirs, rounds=1)
