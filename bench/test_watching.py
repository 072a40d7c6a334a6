"""What a callback at exact steps costs the compiled loop."""

import functools

import pytest

import fastrl

from .harness import Contender, Target


@pytest.mark.parametrize("every", [1, 1000, 100_000])
def test_callbacks(race, quick, every):
    steps = 2000 if quick else min(20_000 * every, 10_000_000)
    taxi = fastrl.MDP.from_gymnasium("Taxi-v4")

    def train(calls=1, **watching):
        agent = fastrl.QLearning(taxi, seed=0)
        for _ in range(calls):
            agent.learn(steps=steps // calls, **watching)
        return agent.q

    ours = Contender("fastrl", functools.partial(train, every=every, callback=id), steps)
    in_calls = functools.partial(train, max(1, steps // every))
    race(
        f"Watching Q-learning on Taxi, every={every:,}",
        ours,
        Target([Contender("no callback", train, steps)]),
        Target([Contender("learn in a loop", in_calls, steps)]),
        rounds=5,
    )
