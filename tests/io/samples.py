"""One small object of each kind that a file can hold, and what must be true of it once loaded.

`python -m tests.io.samples` writes the files that `files/` lacks. It never rewrites one,
because each stands for the files that users hold.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import fastrl
from fastrl import envs
from fastrl._experiments.result import Failure
from fastrl._io.kinds import KINDS
from fastrl._io.writing import save

FILES = Path(__file__).parent / "files"


class Sample(NamedTuple):
    make: Callable
    facts: Callable  # of the loaded object; they must not depend on how a release computes
    expected: object
    given: Callable = dict  # makes the arguments of `load`


def forest():
    P = [[[0.1, 0.9, 0], [1, 0, 0]], [[0.1, 0, 0.9], [1, 0, 0]], [[0.1, 0, 0.9], [1, 0, 0]]]
    return fastrl.MDP(P, [[0, 0], [0, 1], [4, 2]], start=1, time_limit=7)


def values(mdp, gamma):
    return fastrl.solve(mdp, gamma=gamma, tol=1e-9).v.round(4).tolist()


def wrapped_buffer():
    """Two envs have taken four steps. The first terminated at step 1, the second was truncated."""
    shapes, dtypes = {"x": 2, "on": ()}, {"x": "float32", "on": "bool"}
    buffer = fastrl.ReplayBuffer(6, shapes, dtypes, n_envs=2, n_steps=2, gamma=0.5, seed=0)
    for t in range(4):
        buffer.add(*buffer_step(t))
    return buffer


def buffer_step(t):
    obs, next_obs = ({"x": [[s, 0], [s, 1]], "on": [s % 2, 1]} for s in (t, t + 1))
    return obs, [t, -t], [t, 10 * t], next_obs, [t == 1, 0], [0, t == 2]


def buffer_facts(buffer):
    buffer.add(*buffer_step(4))  # joins the episodes that were under way
    batch = buffer.take(buffer.indices)
    columns = batch.actions, batch.rewards, batch.discounts, batch.next_obs["x"][:, 0]
    return [buffer.indices, *(column.tolist() for column in columns)]


def stacked_buffer():
    buffer = fastrl.PrioritizedReplayBuffer(
        8, (2, 3), "uint8", frame_stack=2, priority_exponent=0.5, seed=0
    )
    frames = np.arange(15).reshape(5, 3)
    for t in range(3):
        buffer.add(frames[t : t + 2], t, t, frames[t + 1 : t + 3], False, False)
    buffer.update_priorities([0, 1, 2], [0, 4, 16])
    return buffer


def stacked_facts(buffer):
    batch = buffer.sample(200, beta=1)
    weights = dict(zip(batch.indices.tolist(), batch.weights.tolist(), strict=True))
    return weights, buffer.take(2).next_obs.tolist()


def sweep_result():
    settings = [{"alpha": 0.5, "hidden": (8, 8)}, {"alpha": fastrl.Linear(1, 0, 9), "hidden": ()}]
    scores = np.array([[1.0, 3.0], [np.nan, 5.0]])
    failures = [Failure(settings[1], 4, "the values diverge")]
    curves, x = scores[..., None] + [-1, 1], np.array([5, 10])
    names = "mean_return", False, "episodes", "return"
    return fastrl.SweepResult(settings, [4, 2], scores, curves, x, failures, *names)


def corridor():
    """Action 1 pays 1 for each of the four steps to the end, and action 0 stays."""
    P = np.stack([np.eye(5), np.eye(5, k=1)], axis=1)
    return fastrl.MDP(P, np.tile([0, 1], (5, 1)), terminal=np.arange(5) == 4, start=0)


def learnt(agent, steps):
    agent.learn(steps=steps)
    return agent


def in_corridor(learner, read, expected, **options):
    """Saved in the middle of its second episode, and read at the end of that."""
    options |= {"policy": [1] * 5, "gamma": 1, "seed": 0}
    return Sample(
        lambda: learnt(learner(corridor(), **options), 6),
        lambda agent: read(learnt(agent, 2))[:4].tolist(),
        pytest.approx(expected, abs=1e-6),
    )


def onwards(agent):
    return agent.q[:, 1]


def two_streams():
    agent = fastrl.ExpectedSarsa(n_states=6, n_actions=2, n_envs=2, n_steps=3, alpha=1, gamma=0.5)
    for t in range(4):
        agent.observe(
            [t, t + 1], [0, 1], [1, 8], [t + 1, t + 2], False, next_valid=[0, 1] if t == 3 else None
        )
    return agent


def stream_facts(agent):
    agent.observe([4, 5], [1, 1], [1, 8], [0, 0], True)
    return agent.q[:5, 0].tolist(), agent.q[1:, 1].tolist()


def car():
    tiles = fastrl.TileCoding([-1.2, -0.07], [0.6, 0.07], tiles=2)
    options = {"lam": 1, "gamma": 1, "alpha": fastrl.Linear(0.5, 0.25, 9), "seed": 0}
    return learnt(fastrl.Sarsa("MountainCar-v0", features=tiles, **options), 5)


def bias_and_place(state):
    return 1, state


def under_way():
    agent = fastrl.MCPrediction(
        n_states=3, n_actions=1, features=bias_and_place, alpha=0.5, gamma=1
    )
    agent.observe(0, 0, 1, 1, False)
    return agent


def weights_at_the_end(agent):
    agent.observe(1, 0, 3, 2, True)
    return agent.weights.tolist()


def line():
    import torch

    network = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(network.weight)
    return network


def deep_td():
    agent = fastrl.DeepTD(
        obs_shape=1, n_actions=1, network=line(), n_steps=None, optimizer="sgd", alpha=0.5, gamma=1
    )
    agent.observe([1], 0, 2, [2], False, False)
    return agent


def value_at_the_end(agent):
    agent.observe([2], 0, 3, None, True, False)
    return agent.values([1])


def dqn():
    options = {"hidden": 3, "buffer_size": 9, "batch_size": 2, "learning_starts": 0, "seed": 0}
    return learnt(fastrl.DQN(corridor(), policy=[1] * 5, dueling=True, **options), 6)


def dqn_facts(agent):
    rewards = learnt(agent, 2).buffer.take(agent.buffer.indices).rewards
    return agent.updates, agent.history.lengths.tolist(), rewards.tolist()


def itself(value):
    return Sample(lambda: value, lambda loaded: loaded, value)


def giving(features, observation, expected, given=dict):
    """Saved weights need the very features that they were learnt with."""
    return Sample(lambda: features, lambda x: x(observation), pytest.approx(expected), given)


def corridor_policy():
    cells, moves = np.repeat(np.arange(3), 2), np.tile([0, 1], 3)
    after = (cells + 2 * moves - 1).clip(0)
    return fastrl.lspi(cells, moves, -np.ones(6), after, after == 3, gamma=0.5, basis=np.eye(3))


def improved():
    table = {"episode": range(24), "state": ["common"] * 20 + ["rare"] * 4}
    table |= {"action": ["wait", "treat"] * 12, "reward": [0, 1] * 12}
    return fastrl.improve_policy(fastrl.Dataset(table, time=None, terminated=True), gamma=1)


SAMPLES = {
    "MDP": Sample(
        forest,
        lambda mdp: (values(mdp, 0.9), mdp.start.tolist(), mdp.time_limit),
        ([26.244, 29.484, 33.484], [0, 1, 0], 7),
    ),
    "Blackjack": Sample(
        envs.blackjack,
        lambda game: fastrl.evaluate_policy(
            game, [int(hand.total < 20) for hand in game.hands], gamma=1
        ).v[game.state(13, 2, True)],
        pytest.approx(-0.277204, abs=1e-6),
    ),
    "BoyanChain": Sample(
        lambda: envs.boyan_chain(5),
        lambda chain: (values(chain, 1), chain.features.shape),
        ([0, -2, -4, -6, -8], (5, 2)),
    ),
    "CarRental": Sample(
        lambda: envs.car_rental(2, max_move=1),
        lambda rental: (rental.cars(5), rental.moves.tolist(), rental.valid[0].tolist()),
        ((1, 2), [-1, 0, 1], [False, True, False]),
    ),
    "Grid": Sample(
        lambda: envs.maze("S#G\n...\n.X."),
        lambda maze: (maze.draw(), values(maze, 0.5)[:6]),
        ("S#G\n...\n.X.", [0.125, 0, 0, 0.25, 0.5, 1]),
    ),
    "Solution": Sample(
        lambda: fastrl.solve(forest(), gamma=0.9),
        lambda found: (found.q[2].round(3).tolist(), found.policy.tolist(), found.converged),
        ([33.484, 25.62], [0, 0, 0], True),
    ),
    "AverageRewardSolution": Sample(
        lambda: fastrl.relative_value_iteration(forest()),
        lambda found: round(found.gain, 4),
        3.24,
    ),
    "ImprovedPolicy": Sample(
        improved,
        lambda better: (better.action("common"), better.action("rare"), better.changed.tolist()),
        ("treat", {"treat": 0.5, "wait": 0.5}, [True, False]),
    ),
    "History": Sample(
        lambda: fastrl.History(np.array([-1.5, 2.0]), np.array([3, 4])),
        lambda history: (history.returns.tolist(), history.lengths.tolist()),
        ([-1.5, 2], [3, 4]),
    ),
    "SweepResult": Sample(
        sweep_result,
        lambda result: (result.best, result.mean.tolist(), list(map(str, result.failures))),
        (
            {"alpha": 0.5, "hidden": (8, 8)},
            [2, 5],
            ["alpha=Linear(start=1.0, end=0.0, steps=9), hidden=(), seed=4: the values diverge"],
        ),
    ),
    "LSPIResult": Sample(
        corridor_policy,
        lambda result: (result.greedy_actions([0, 1, 2]).tolist(), result.converged),
        ([1, 1, 1], True),
    ),
    "TileCoding": Sample(
        lambda: fastrl.TileCoding([0, 0, -np.inf], 1, tilings=6, tiles=[9, 5, 7], size=1000),
        lambda tiles: tiles([[0.3, 0.8, -2]]).indices.tolist(),
        [153, 195, 336, 555, 816, 962],
    ),
    "FourierBasis": giving(fastrl.FourierBasis([0, 0], 3, order=1), [1, 3], [1, -1, 0.5, -0.5]),
    "PolynomialBasis": giving(
        fastrl.PolynomialBasis([0, -np.inf], [4, np.inf], order=[2, 1], family="powers"),
        [3, -3],
        [1, -0.75, 0.5, -0.375, 0.25, -0.1875],
    ),
    "RadialBasis": giving(
        fastrl.RadialBasis([0, 0], 2, centers=2, width=0.5), [0, 2], np.exp([-2, 0, -4, -2])
    ),
    "ArrayFeatures": giving(fastrl.ArrayFeatures([[0, 0, 1], [2, 0, 3]]), 1, [2, 0, 3]),
    "StateAggregation": giving(fastrl.StateAggregation([1, 0, 1]), 2, [0, 1]),
    "FunctionFeatures": giving(
        fastrl.FunctionFeatures(bias_and_place, n_states=3),
        2,
        [1, 2],
        lambda: {"features": bias_and_place},
    ),
    "ByVisits": itself(fastrl.ByVisits(0.75)),
    "Exponential": itself(fastrl.Exponential(0.5, 0.125, 10)),
    "Linear": itself(fastrl.Linear(1, 0, 10)),
    "Softmax": itself(fastrl.Softmax(fastrl.Linear(10, 0.5, 10))),
    "UCB": itself(fastrl.UCB(2)),
    "ReplayBuffer": Sample(
        wrapped_buffer,
        buffer_facts,
        [
            range(4, 10),
            [2, -2, 3, -3, 4, -4],
            [3.5, 20, 5, 50, 4, 40],
            [0.25, 0.5, 0.25, 0.25, 0.5, 0.5],
            [4, 3, 5, 5, 5, 5],
        ],
    ),
    "PrioritizedReplayBuffer": Sample(
        stacked_buffer, stacked_facts, ({1: 1, 2: 0.5}, [[9, 10, 11], [12, 13, 14]])
    ),
    "QLearning": in_corridor(fastrl.QLearning, onwards, [2, 2, 2, 1], alpha=1),
    "DoubleQLearning": in_corridor(
        fastrl.DoubleQLearning, lambda agent: agent.history.returns, [4], alpha=fastrl.ByVisits()
    ),
    "Sarsa": Sample(
        car,
        lambda agent: (
            agent.features([[-0.5, 0.02]]).indices.tolist(),
            learnt(agent, 195).history.lengths.tolist(),
        ),
        ([1, 10, 23, 31, 40, 50, 58, 67], [200]),
    ),
    "ExpectedSarsa": Sample(
        two_streams, stream_facts, ([1.75, 1.75, 1.75, 1.5, 0], [14, 14, 14, 12, 8])
    ),
    "DynaQ": in_corridor(fastrl.DynaQ, onwards, [4, 3, 2, 1], alpha=1, planning_steps=200),
    "PrioritizedSweeping": in_corridor(
        fastrl.PrioritizedSweeping, onwards, [4, 3, 2, 1], initial_value=-1
    ),
    "MonteCarlo": in_corridor(fastrl.MonteCarlo, onwards, [4, 3, 2, 1]),
    "TDPrediction": in_corridor(
        fastrl.TDPrediction, lambda agent: agent.v, [3, 2.25, 1.5, 0.75], alpha=0.5, lam=1
    ),
    "MCPrediction": Sample(
        under_way, weights_at_the_end, [2.5, 0.5], lambda: {"features": bias_and_place}
    ),
    "DQN": Sample(dqn, dqn_facts, (2, [4], [1] * 8)),
    "PQN": Sample(
        lambda: learnt(fastrl.PQN("CartPole-v1", n_envs=2, hidden=2, rollout_size=4, seed=0), 7),
        lambda agent: (learnt(agent, 1).steps, agent.updates, agent.n_envs),
        (8, 8, 2),
    ),
    "DeepSarsa": Sample(
        lambda: learnt(fastrl.DeepSarsa("CartPole-v1", hidden=2, optimizer="adam", seed=0), 3),
        lambda agent: (learnt(agent, 2).steps, agent.updates),
        (5, 4),
    ),
    "DeepTD": Sample(deep_td, value_at_the_end, 4, lambda: {"network": line()}),
}


def file_of(kind):
    return FILES / f"{kind}-{KINDS[kind].version}.fastrl"


if __name__ == "__main__":
    for kind, sample in SAMPLES.items():
        if not file_of(kind).exists():
            save(sample.make(), file_of(kind))
            print("wrote", file_of(kind).name)
