"""One small object of each kind that a file can hold, and what must be true of it once loaded.

`python -m tests.saving.samples` writes the files that `files/` lacks. It never rewrites one,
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
from fastrl._saving.kinds import KINDS
from fastrl._saving.writing import save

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


def itself(value):
    return Sample(lambda: value, lambda loaded: loaded, value)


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
    "ByVisits": itself(fastrl.ByVisits(0.75)),
    "Exponential": itself(fastrl.Exponential(0.5, 0.125, 10)),
    "Linear": itself(fastrl.Linear(1, 0, 10)),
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
}


def file_of(kind):
    return FILES / f"{kind}-{KINDS[kind].version}.fastrl"


if __name__ == "__main__":
    for kind, sample in SAMPLES.items():
        if not file_of(kind).exists():
            save(sample.make(), file_of(kind))
            print("wrote", file_of(kind).name)
