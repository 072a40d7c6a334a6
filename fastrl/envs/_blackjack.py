"""Blackjack from an infinite deck, against a dealer who sticks on every 17."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from .._io.fields import Fields
from .._mdp.mdp import MDP
from .._utils import checks as check
from ._building import amount, parts

STICK, HIT = 0, 1
_DECK = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}  # An ace is 1.
_HAND = np.dtype([("total", "u1"), ("dealer", "u1"), ("usable_ace", "?"), ("natural", "?")])


class Hand(NamedTuple):
    """What the player sees in a state of `Blackjack`.

    Attributes
    ----------
    total : int
        The sum of the player's cards.
    dealer : int
        The card that the dealer shows, from 1 for an ace to 10.
    usable_ace : bool
        Whether an ace counts as 11 in the total.
    natural : bool
        Whether the first two cards made 21.

    Examples
    --------
    >>> fastrl.envs.blackjack().hands[0]
    Hand(total=12, dealer=1, usable_ace=False, natural=False)
    """

    total: int
    dealer: int
    usable_ace: bool
    natural: bool = False


class Cards(NamedTuple):
    """The player's or the dealer's cards, reduced to what the rules depend on."""

    total: int
    usable_ace: bool = False
    natural: bool = False

    def plus(self, card: int) -> Cards:
        low = self.total - 10 * self.usable_ace + card
        usable = (self.usable_ace or card == 1) and low <= 11
        return Cards(low + 10 * usable, usable)


NATURAL = Cards(21, True, True)
Payoff: TypeAlias = Callable[[Cards], float]  # It maps the dealer's cards to a reward.


class Blackjack(MDP):
    """The model that `blackjack` returns. Action 0 sticks and action 1 hits.

    Parameters
    ----------
    P, R, terminal, start, valid, time_limit, copy, normalize : as for `MDP`
        The constructor is inherited. Use `blackjack` instead of calling it.

    Attributes
    ----------
    hands : tuple of Hand
        The hand of each state.

    Examples
    --------
    >>> game = fastrl.envs.blackjack()
    >>> game.hands[game.state(13, 2, usable_ace=True)]
    Hand(total=13, dealer=2, usable_ace=True, natural=False)
    """

    hands: tuple[Hand, ...]

    def state(self, total: int, dealer: int, usable_ace: bool, natural: bool = False) -> int:
        """Return the state in which the player has this hand.

        Parameters
        ----------
        total : int
            The sum of the player's cards, from 12 to 21.
        dealer : int
            The card that the dealer shows, from 1 for an ace to 10.
        usable_ace : bool
            Whether an ace counts as 11 in the total.
        natural : bool, default False
            Whether the first two cards made 21.

        Returns
        -------
        int
            The number of the state.
        """
        return _state(self.hands, Hand(total, dealer, usable_ace, natural))

    def _state_dict(self) -> dict[str, Any]:
        return super()._state_dict() | {"hands": np.array(list(self.hands), _HAND)}

    @classmethod
    def _from_fields(cls, fields: Fields) -> Self:
        model = super()._from_fields(fields)
        hands = fields.fill("hands", np.empty(model.n_states, _HAND))
        model.hands = tuple(map(Hand._make, hands.tolist()))
        return model


def blackjack(
    *, natural_reward: float = 1.0, start: tuple[int, int, bool] | Hand | None = None
) -> Blackjack:
    """Blackjack from an infinite deck (Sutton and Barto, example 5.1).

    A win pays 1, a draw 0 and a loss −1. The player always hits below 12, and the dealer sticks
    on every 17.

    Parameters
    ----------
    natural_reward : float, default 1.0
        What a natural pays, whichever action is taken. It pays 0 if the dealer has one too.
    start : (total, dealer, usable_ace) or Hand, optional
        The hand that every game starts from. By default the cards are dealt.

    Returns
    -------
    Blackjack
        `v[:200].reshape(2, 10, 10)` is indexed by usable ace, total − 12 and the dealer's
        card − 1. The last ten states are the naturals.

    Examples
    --------
    >>> game = fastrl.envs.blackjack()
    >>> hit_below_20 = [int(hand.total < 20) for hand in game.hands]
    >>> v = fastrl.evaluate_policy(game, hit_below_20, gamma=1).v
    >>> print(v[game.state(13, 2, usable_ace=True)].round(4))
    -0.2772
    """
    prize = amount("natural_reward", natural_reward)
    if start is not None and not isinstance(start, Hand):
        start = Hand(*parts("start", start, "total", "dealer", "usable_ace"))
    return game(12, lambda dealer: 0.0 if dealer.natural else prize, start=start)


def game(
    lowest: int,
    natural_payoff: Payoff,
    *,
    natural_may_hit: bool = False,
    start: Hand | None = None,
    time_limit: int | None = None,
) -> Blackjack:
    """Build the game in which the player must hit below a total of `lowest`."""
    hard, soft = map(Cards, range(lowest, 22)), (Cards(total, True) for total in range(12, 22))
    states = {key: state for state, key in enumerate(product([*hard, *soft, NATURAL], _DECK))}

    def outcomes(player: Cards, shown: int, action: int) -> Iterator[tuple[float, ...]]:
        """Yield (probability, reward, next state, terminated) for each outcome."""
        if action == HIT and (natural_may_hit or not player.natural):
            for card, p in _DECK.items():
                state = states.get((player.plus(card), shown))
                yield (p, -1, 0, True) if state is None else (p, 0, state, False)
            return
        payoff = natural_payoff if player.natural else partial(_compare, player)
        by_reward: dict[float, float] = defaultdict(float)
        for dealer, p in _deal(shown, 17).items():
            by_reward[payoff(dealer)] += p
        yield from ((p, reward, 0, True) for reward, p in by_reward.items())

    rows = [
        (state, action, *outcome)
        for (player, shown), state in states.items()
        for action in (STICK, HIT)
        for outcome in outcomes(player, shown, action)
    ]
    hands = tuple(Hand(total, shown, ace, natural) for (total, ace, natural), shown in states)
    first_decision = _over_deck(lambda card: _deal(card, lowest))
    dealt = [first_decision.get(player, 0.0) * _DECK[shown] for player, shown in states]
    names = "state", "action", "probability", "reward", "next_state", "terminated"
    columns: dict[str, Any] = dict(zip(names, np.array(rows).T, strict=True))
    model = Blackjack.from_outcomes(
        **columns,
        start=dealt if start is None else _state(hands, start, "start's "),
        time_limit=time_limit,
    )
    model.hands = hands
    return model


@cache
def _deal(first: int, enough: int) -> dict[Cards, float]:
    """The distribution of a hand that takes a second card, and more until it totals `enough`."""
    held = Cards(0).plus(first)
    return _over_deck(
        lambda card: _draw_to(NATURAL if {first, card} == {1, 10} else held.plus(card), enough)
    )


@cache
def _draw_to(held: Cards, enough: int) -> dict[Cards, float]:
    if held.total >= enough:
        return {held: 1.0}
    return _over_deck(lambda card: _draw_to(held.plus(card), enough))


def _over_deck(given: Callable[[int], dict[Cards, float]]) -> dict[Cards, float]:
    """Mix the distributions `given(card)`, weighted by each card's probability."""
    mixture: dict[Cards, float] = defaultdict(float)
    for card, p in _DECK.items():
        for cards, share in given(card).items():
            mixture[cards] += p * share
    return dict(mixture)


def _compare(player: Cards, dealer: Cards) -> float:
    return 1.0 if dealer.total > 21 else float(np.sign(player.total - dealer.total))


def _state(hands: tuple[Hand, ...], given: Hand, owner: str = "") -> int:
    lowest = hands[0].total
    hand = Hand(
        lowest + check.index(f"{owner}total", given.total, 22 - lowest, lowest),
        1 + check.index(f"{owner}dealer", given.dealer, 10, 1),
        check.switch(f"{owner}usable_ace", given.usable_ace),
        check.switch(f"{owner}natural", given.natural),
    )
    if hand not in hands:
        raise ValueError(f"{hand} cannot occur; a natural is 21 with a usable ace")
    return hands.index(hand)
