"""Blackjack from an infinite deck, against a dealer who sticks on every 17."""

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
_DECK = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}  # an ace is 1
_HAND = np.dtype([("total", "u1"), ("dealer", "u1"), ("usable_ace", "?"), ("natural", "?")])


class Hand(NamedTuple):
    """What the player sees in a state of `Blackjack`."""

    total: int
    dealer: int  # the card that the dealer shows; an ace is 1
    usable_ace: bool  # whether an ace counts as 11 in the total
    natural: bool = False  # 21 from the first two cards


class Cards(NamedTuple):
    """What matters of one side's cards."""

    total: int
    usable_ace: bool = False
    natural: bool = False

    def plus(self, card: int) -> "Cards":
        low = self.total - 10 * self.usable_ace + card
        usable = (self.usable_ace or card == 1) and low <= 11
        return Cards(low + 10 * usable, usable)


NATURAL = Cards(21, True, True)
Payoff: TypeAlias = Callable[[Cards], float]  # of sticking, by the dealer's final cards


class Blackjack(MDP):
    """Action 0 sticks and action 1 hits. `hands[state]` is a state's `Hand`."""

    hands: tuple[Hand, ...]

    def state(self, total: int, dealer: int, usable_ace: bool, natural: bool = False) -> int:
        """The number of the state with this hand."""
        return _state(self.hands, Hand(total, dealer, usable_ace, natural))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"hands": np.array(list(self.hands), _HAND)}

    @classmethod
    def _from_fields(cls, fields: Fields) -> Self:
        model = super()._from_fields(fields)
        hands = fields.fill("hands", np.empty(model.n_states, _HAND))
        model.hands = tuple(map(Hand._make, hands.tolist()))
        return model


def blackjack(
    *, natural_reward: float = 1.0, start: tuple[int, int, bool] | Hand | None = None
) -> Blackjack:
    """Example 5.1: a win pays 1, a draw 0 and a loss −1. The player always hits below 12.

    `v[:200].reshape(2, 10, 10)` goes by usable ace, total − 12 and dealer's card − 1. The last ten
    states are the naturals, where either action pays `natural_reward`, or 0 if the dealer has one.

    Games start with the deal, or from the (total, dealer, usable_ace) of `start`.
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
    """The game in which the player decides from a total of `lowest` on."""
    hard, soft = map(Cards, range(lowest, 22)), (Cards(total, True) for total in range(12, 22))
    states = {key: state for state, key in enumerate(product([*hard, *soft, NATURAL], _DECK))}

    def outcomes(player: Cards, shown: int, action: int) -> Iterator[tuple[float, ...]]:
        """The probability, reward, next state and end flag of each."""
        if action == HIT and (natural_may_hit or not player.natural):
            for card, chance in _DECK.items():
                state = states.get((player.plus(card), shown))
                yield (chance, -1, 0, True) if state is None else (chance, 0, state, False)
            return
        payoff = natural_payoff if player.natural else partial(_compare, player)
        chances: dict[float, float] = defaultdict(float)
        for dealer, chance in _deal(shown, 17).items():
            chances[payoff(dealer)] += chance
        yield from ((chance, reward, 0, True) for reward, chance in chances.items())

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
    """The chances of what a first card becomes with a second, and then more until `enough`."""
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
    """The distribution that results from one for each card that may come next."""
    mixture: dict[Cards, float] = defaultdict(float)
    for card, chance in _DECK.items():
        for cards, share in given(card).items():
            mixture[cards] += chance * share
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
