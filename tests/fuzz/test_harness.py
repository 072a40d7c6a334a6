"""The harness notices each kind of fault, in calls that have it on purpose."""

import math

import numpy as np
import pytest

from fastrl._utils import checks as check

from .harness import fuzz

TABLE = np.arange(5.0)


def sound(x=0.5, n=2, rows=(1, 3)):
    x, n = check.fraction("x", x), check.count("n", n, most=99)
    return x * n + TABLE[check.shaped("rows", check.indices("rows", rows, 5), (2,))]


def faults(call, arguments, **options):
    with pytest.raises(AssertionError) as caught:
        fuzz(call, arguments, **options)
    return str(caught.value)


def test_a_sound_call_passes():
    fuzz(sound, {"x": 0.5, "n": 2, "rows": np.array([1, 3])})


@pytest.mark.parametrize(
    ("call", "good", "fault"),
    [
        (lambda x: float(x), 0.5, "a numeral: accepted without a meaning: text"),
        (lambda x: int(x), 2, "1.5: accepted without a meaning: fraction"),
        (lambda x: int(x), 2, "True: accepted without a meaning: boolean"),
        (lambda x: bool(x), False, "None: accepted without a meaning: None"),
        (lambda x: TABLE[x], np.array([1, 3]), "-1 at 0: accepted without a meaning: negative"),
        (lambda x: np.int8(x), np.array([1, 3]), f"{2**32} at 0: accepted without a meaning: huge"),
        (lambda x: np.sum(x), np.ones(2), "a row less: accepted without a meaning: length"),
        (lambda x: min(1, x), 0.5, "NaN: accepted without a meaning: nan"),
        (lambda x: x * 4, 0.5, "huge: 1e308: accepted, and the result is not finite"),
        (lambda x: repr(x * 4), 0.5, "huge: 1e308: accepted, and the result is not finite"),
        (lambda x: x - TABLE, TABLE, "an axis last: accepted, but its plain form gives another"),
        (lambda x: x / 3, TABLE, "as float16: accepted, but its plain form gives another"),
    ],
)
def test_a_value_that_is_wrongly_accepted(call, good, fault):
    assert f"x, {fault}" in faults(call, {"x": good})


def test_a_state_that_is_no_longer_finite():
    def add(totals, x):
        totals[0] += 4 * check.non_negative("x", x)

    found = faults(add, {"x": 0.5}, subject=lambda: [0.0, -math.inf], state=list)
    assert found.splitlines()[0] == "x, huge: 1e308: accepted, and the result is not finite"


def test_a_declared_meaning_excuses_only_itself():
    def last(x):
        return TABLE[check.count("x", x, -1, 4)]

    assert "x, -1: accepted without a meaning" in faults(last, {"x": 2}, accepts={"x": "text"})
    fuzz(last, {"x": 2}, accepts={"x": "negative"})


def test_a_declared_meaning_is_checked():
    def first_only(x):
        return np.pad(check.numeric("x", x).ravel(), (0, 5))[:5]

    found = faults(first_only, {"x": TABLE}, accepts={"x": "fill unused"})
    assert "x, 1.5: accepted, but its plain form gives another result" in found
    assert "x, nan at 0: accepted without a meaning: nan" in found
