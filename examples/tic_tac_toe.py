"""Learn PettingZoo's tic-tac-toe by self-play, with one table for both players.

A player sees the board from its own side. Its transition runs from one of its turns to the next,
so the opponent's move is part of the env. `env_index` keeps the two players' episodes apart.
"""

import collections
import random

from pettingzoo.classic.tictactoe import tictactoe

import fastrl


def play(game, choose, learn=lambda *step, **options: None):
    """Play one game, and return each player's reward."""
    game.reset()
    last_moves, rewards = {}, {}
    for name in game.agent_iter():
        seen, reward, over, _, _ = game.last()
        player, board = game.possible_agents.index(name), seen["observation"].tobytes()
        valid, rewards[player] = seen["action_mask"], reward
        if player in last_moves:
            learn(*last_moves[player], reward, board, over, next_valid=valid, env_index=player)
        last_moves[player] = board, None if over else choose(board, valid=valid, env_index=player)
        game.step(last_moves[player][1])
    return rewards


def train(seed, games=30_000):
    agent = fastrl.QLearning(
        n_actions=9, n_envs=2, alpha=0.3, epsilon=0.3, initial_value=1, seed=seed
    )
    game = tictactoe.raw_env()
    for _ in range(games):
        play(game, agent.act, agent.observe)
    return agent


def against_random(agent, side, games=500):
    game, rng = tictactoe.raw_env(), random.Random(0)

    def choose(board, valid, env_index):
        if env_index == side:
            return agent.act(board, greedy=True, valid=valid)
        return rng.choice(valid.nonzero()[0])

    return collections.Counter(play(game, choose)[side] for _ in range(games))


if __name__ == "__main__":
    agent = train(seed=0)
    print(f"{len(agent.states)} of the 4,520 boards with a move to make were met")
    for side, title in enumerate(["First", "Second"]):
        count = against_random(agent, side)
        print(f"{title} against random play: {count[1]} won, {count[0]} drawn, {count[-1]} lost")
