import random

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import blackjack as stock

import fastrl
from fastrl import envs
from fastrl._utils.spaces import Numbering
from fastrl.envs._twins import twin

from .helpers import assert_frequencies, transitions

RULES = [{"sab": True}, {"sab": True, "natural": True}, {"sab": False}]
RULES += [{"sab": False, "natural": True}]


def total(cards):
    return sum(cards) + 10 if 1 in cards and sum(cards) <= 11 else sum(cards)


def draw_to(cards, enough, rng):
    while len(cards) < 2 or total(cards) < enough:
        cards.append(min(rng.randint(1, 13), 10))
    return cards


def test_the_books_game_matches_dealt_cards():
    game, rng, n = envs.blackjack(natural_reward=1.5), random.Random(0), 60_000
    states = {hand: state for state, hand in enumerate(game.hands)}
    starts, rewards = np.empty(n, int), np.empty(n)
    for k in range(n):
        player, dealer = draw_to([], 12, rng), draw_to([], 17, rng)
        natural = sorted(player) == [1, 10]
        starts[k] = states[total(player), dealer[0], total(player) > sum(player), natural]
        if natural:
            rewards[k] = 0 if sorted(dealer) == [1, 10] else 1.5
        elif total(draw_to(player, 18, rng)) > 21:
            rewards[k] = -1
        else:
            rewards[k] = 1 if total(dealer) > 21 else np.sign(total(player) - total(dealer))
    counts = np.bincount(starts, minlength=game.n_states)
    assert_frequencies(counts, game.start)
    v = fastrl.evaluate_policy(game, [int(hand.total < 18) for hand in game.hands], gamma=1).v
    errors = np.bincount(starts, rewards - v[starts]) / np.sqrt(counts)  # of variance below 1
    assert abs(errors).max() < 4
    assert abs(rewards.mean() - v @ game.start) < 3 / n**0.5


def test_a_natural_ends_the_books_game_and_beats_a_drawn_21():
    game = envs.blackjack()
    q = fastrl.solve(game, gamma=1).q
    assert q[game.state(21, 1, True, natural=True)] == pytest.approx([9 / 13] * 2)
    assert q[game.state(21, 10, True, natural=True)] == pytest.approx([12 / 13] * 2)
    assert q[game.state(21, 5, True, natural=True), 0] == pytest.approx(1)
    assert q[game.state(21, 5, True), 0] < 0.9
    assert [game.state(*hand) for hand in game.hands] == list(range(210))
    assert envs.blackjack(start=game.hands[205]).start[205] == 1


def test_the_twin_deals_and_draws_as_gymnasium_does():
    env = gym.make("Blackjack-v1")
    (model, observed), task = twin(env), env.unwrapped
    numbering = Numbering("observation", env.observation_space)
    states = {hand: state for state, hand in enumerate(model.hands)}

    def state_of(observation):
        state = states[(*observation, stock.is_natural(task.player))]
        assert observed[state] == numbering.index(observation)
        return state

    starts, hits = np.zeros(model.n_states), np.zeros((model.n_states, model.n_states + 1))
    task.reset(seed=0)
    for _ in range(6000):
        state = state_of(task.reset()[0])
        starts[state] += 1
        while state >= 0:
            observation, reward, bust, *_ = task.step(1)
            assert reward == -bust
            landing = -1 if bust else state_of(observation)
            hits[state, landing] += 1
            state = landing
    P = transitions(model)[:, 1]
    P = np.column_stack([P, 1 - P.sum(axis=1)]).clip(0)
    assert_frequencies(starts, model.start)
    assert_frequencies(hits, P)
    # Pooled over the dealer's card, which a hit does not depend on, the counts say more.
    assert_frequencies(*(x.reshape(-1, 10).sum(axis=1) for x in (starts, model.start)))
    pooled = (x[:, :-1].reshape(29, 10, 29, 10).sum(axis=(1, 3)) for x in (hits, P / 10))
    busts = (x[:, -1].reshape(29, 10).sum(axis=1) for x in (hits, P / 10))
    assert_frequencies(*map(np.column_stack, zip(pooled, busts, strict=True)))
    assert observed.dtype == np.uint32
    assert len(observed) - len(set(observed)) == 10


@pytest.mark.parametrize("rules", RULES, ids=str)
def test_the_twin_pays_exactly_what_gymnasium_does(rules):
    """Gymnasium scores each hand against each way in which the dealer can finish."""
    env = gym.make("Blackjack-v1", **rules)
    (model, _), task = twin(env), env.unwrapped
    sticking = fastrl.q_from_v(model, np.zeros(model.n_states), gamma=1)[:, 0]
    task.reset(seed=0)
    for shown in range(1, 11):
        finals, unfinished = {}, [([shown], 1.0)]
        while unfinished:
            cards, chance = unfinished.pop()
            if total(cards) < 17:
                draws = [(card, (4 if card == 10 else 1) / 13) for card in range(1, 11)]
                unfinished += [([*cards, card], chance * share) for card, share in draws]
            else:
                finals.setdefault((total(cards), len(cards) == 2), [cards, 0])[1] += chance
        for player in ([2, 2], [10, 6], [1, 6], [9, 9], [10, 9], [10, 10], [1, 5, 5], [1, 10]):
            expected = 0
            for cards, chance in finals.values():
                task.player, task.dealer = player, cards
                observation, reward, *_ = task.step(0)
                expected += chance * reward
            state = model.state(*observation, natural=player == [1, 10])
            assert sticking[state] == pytest.approx(expected, abs=1e-12)


def test_only_the_task_as_it_is_has_a_twin():
    assert twin(gym.make("Blackjack-v1", max_episode_steps=2))[0].time_limit == 2
    assert twin(gym.make("CartPole-v1")) is None
    assert twin(gym.wrappers.ClipReward(gym.make("Blackjack-v1"), 0, 1)) is None
    assert twin(type("Variant", (stock.BlackjackEnv,), {})()) is None
