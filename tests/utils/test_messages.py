import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from fastrl._utils.messages import brief, figures


@pytest.mark.parametrize("value", ["ALE/Pong-v5", (2, 5), {"a": [1.5, None]}, 2**63, len])
def test_a_small_value_is_quoted_whole(value):
    assert brief(value) == repr(value)


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.make("Taxi-v4").unwrapped.P,
        lambda: gym.spaces.Box(-np.arange(900), np.arange(900), dtype=int),
        lambda: np.eye(30),
        lambda: pd.DataFrame(np.eye(30)),
        lambda: [10**10_000],
        lambda: "word " * 1000,
    ],
)
def test_a_large_value_takes_part_of_one_line(make):
    text = brief(make())
    assert 10 < len(text) <= 120
    assert "\n" not in text


@pytest.mark.parametrize(
    ("number", "text"),
    [(2.54, "2.5"), (99.7, "100"), (287.2, "287"), (-12345.6, "-12,346"), (3e12, "3e+12")],
)
def test_a_result_is_written_in_full_up_to_a_billion(number, text):
    assert figures(number, 2) == text
