"""Checks on arguments for which pymdptoolbox's callers expect an AssertionError."""

import math
from typing import Any

from ..._utils import checks as check


def expect(good: Any, name: str, value: Any, expected: str) -> None:
    if not good:
        raise AssertionError(f"{name} is {value}; expected {expected}")


def positive(name: str, value: Any) -> float:
    expect(0 < (result := check.number(name, value)) < math.inf, name, value, "a number above 0")
    return result


def integer(name: str, value: Any, least: int, most: int = check.UNLIMITED) -> int:
    """Check the range, and truncate a fraction as the original does."""
    expect(least <= check.number(name, value) < most + 1, name, value, f"{least:,} to {most:,}")
    return int(value)
