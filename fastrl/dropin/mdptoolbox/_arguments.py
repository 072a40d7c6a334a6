"""Checks on arguments for which pymdptoolbox's callers expect an AssertionError."""

import math
from contextlib import suppress
from decimal import Decimal
from typing import Any

from ..._utils import checks as check
from ..._utils.messages import brief
from .._solving import plain


def expect(good: Any, name: str, value: Any, expected: str) -> None:
    if not good:
        raise AssertionError(f"{name} is {brief(value)}; expected {expected}")


def number(name: str, value: Any) -> float:
    """The original converts with `float`, so a setting read from a file may still be text."""
    if isinstance(value, str | Decimal):
        with suppress(ValueError):
            return float(value)
    return check.number(name, plain(value))


def positive(name: str, value: Any) -> float:
    expect((result := number(name, value)) > 0, name, value, "a number above 0")
    return result


def integer(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """Check the range, and truncate a fraction as the original does."""
    expected = f"{least:,} to {most:,}" if most < math.inf else f"at least {least:,}"
    expect(least <= (result := number(name, value)) < most + 1, name, value, expected)
    return int(result)
