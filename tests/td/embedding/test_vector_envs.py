"""Vector envs teach only true transitions, in every autoreset mode."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import fastrl

from .loops import VALID, allow, compiled_world

modes = pytest.mark.parametrize("mode", AutoresetMode)


class Corridor(gym.Env):
    """States 0, 1, … pay 1 each. Action 1 is allowed in state 1 alone, by the mask."""

    observation_space, action_space = gym.spaces.MultiDiscrete([8]), gym.spaces.Discrete(2)

    def __init__(self, length, terminates):
        self.length, self.terminates, self.seen = length, terminates, np.zeros(1, int)

    def reset(self, *, seed=None, options=None):
        self.seen[0] = 0
        return self.seen, {"mask": np.array([1, 0], np.int8)}

    def step(self, action):
        assert action == 0 or self.seen[0] == 1
        self.seen += 1
        last, info = (
            self.seen[0] == self.length,
            {"mask": np.array([1, self.seen[0] == 1], np.int8)},
        )
        # In same-step mode Gymnasium keeps the last observation without copying it.
        seen = self.seen.copy() if last else self.seen
        return seen, 1.0, last and self.terminates, last and not self.terminates, info


def corridors(mode, terminates=True, lengths=(3, 3, 3), kind=SyncVectorEnv):
    return kind(
        [partial(Corridor, n, terminates) for n in lengths], autoreset_mode=mode, copy=False
    )


@modes
@pytest.mark.parametrize("terminates", [True, False])
@pytest.mark.parametrize("options", [{}, {"lam": 0.8}, {"n_steps": 3}])
def test_values_are_exact(mode, terminates, options):
    agent = fastrl.QLearning(
        corridors(mode, terminates), valid="mask", alpha=0.5, gamma=0.5, seed=0, **options
    )
    agent.q = [[8, 99]] * 8
    history = agent.learn(episodes=1500)
    last = 1 if terminates else 1 + 0.5 * 8
    assert agent.q[:4, 0] == pytest.approx([1.5 + last / 4, 1 + last / 2, last, 8])
    assert agent.q[[0, 2, 3], 1].tolist() == [99] * 3
    assert (set(history.returns), set(history.lengths)) == ({3}, {3})


@modes
def test_a_run_stops_exactly_and_gives_the_same_bits_however_it_is_cut(mode):
    def new():
        env = gym.make_vec("FrozenLake-v1", 3, "sync", vector_kwargs={"autoreset_mode": mode})
        agent = fastrl.Sarsa(env, lam=0.8, seed=0)
        agent.q = 1
        return agent

    whole, cut = new(), new()
    lengths = whole.learn(steps=400).lengths.tolist()
    pieces = [cut.learn(steps=1), cut.learn(episodes=2), cut.learn(steps=7)]
    assert len(cut.evaluate(episodes=4)) == 4
    pieces.append(cut.learn(steps=400 - cut.steps))
    assert (whole.steps, len(pieces[1])) == (400, 2)
    assert [n for piece in pieces for n in piece.lengths] == lengths
    assert cut.q.tobytes() == whole.q.tobytes()


@modes
def test_evaluation_does_not_favour_short_episodes(mode):
    agent = fastrl.Sarsa(corridors(mode, lengths=(2, 7)), valid="mask")
    assert sorted(agent.evaluate(episodes=6)) == [2, 2, 2, 7, 7, 7]
    with pytest.warns(RuntimeWarning, match="1 of 2 episodes were cut"):
        assert agent.evaluate(episodes=2, max_steps=4).tolist() == [2, 4]


@modes
def test_composite_observations(mode):
    env = gym.make_vec("Blackjack-v1", 4, "sync", vector_kwargs={"autoreset_mode": mode})
    agent = fastrl.MonteCarlo(env, seed=0, policy=lambda hand: int(hand[0] < 20))
    agent.learn(episodes=1000)
    assert agent.values([(20, dealer, 0) for dealer in range(2, 10)])[:, 0].mean() > 0.4


@pytest.mark.parametrize(
    "kind",
    [SyncVectorEnv, pytest.param(partial(AsyncVectorEnv, context="spawn"), marks=pytest.mark.long)],
)
def test_a_compiled_envs_masks_pass_through(kind):
    env = kind([compiled_world(allow).to_gymnasium] * 2)
    agent = fastrl.QLearning(env, epsilon=1)
    agent.learn(steps=500)
    env.close()
    assert agent.q[VALID].any()
    assert not agent.q[~VALID].any()


@pytest.mark.long
def test_worker_processes():
    env = corridors(AutoresetMode.NEXT_STEP, kind=partial(AsyncVectorEnv, context="spawn"))
    agent = fastrl.Sarsa(env, valid="mask", lam=0.8, alpha=0.5, gamma=0.5, seed=0)
    for _ in range(2):
        agent.learn(steps=500)
        assert agent.evaluate(episodes=2).tolist() == [3, 3]
    env.close()
    assert agent.q[:3, 0] == pytest.approx([1.75, 1.5, 1], abs=0.01)
