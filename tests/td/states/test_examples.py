import runpy
from pathlib import Path

import numpy as np
import pytest

from tests.third_party.helpers import imported


def example(name):
    return runpy.run_path(str(Path(__file__).parents[3] / f"examples/{name}.py"))


@pytest.mark.parametrize("sessions", [25, pytest.param(1000, marks=pytest.mark.long)])
def test_the_pricing_game_has_the_published_profit_gain(sessions):
    """One session's gain has a standard deviation of 0.11."""
    gains = list(map(example("pricing_game")["profit_gain"], range(sessions)))
    assert np.mean(gains) == pytest.approx(0.849, abs=3 * 0.11 / np.sqrt(sessions))


def test_the_call_centre_routes_better_than_simple_rules():
    imported("simpy")
    centre = example("call_centre")
    learnt = centre["train"](seed=0, days=150).greedy_policy()
    rules = learnt, centre["shorter_queue"], lambda state: "expert"
    ours, *others = (centre["score"](rule, days=40) for rule in rules)
    assert ours < min(others)


def test_self_play_learns_tic_tac_toe():
    imported("pettingzoo")
    game = example("tic_tac_toe")
    agent = game["train"](seed=0)
    for side in range(2):
        count = game["against_random"](agent, side)
        assert count[-1] <= 2
        assert count[1] > 400
