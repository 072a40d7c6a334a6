"""Checks on arguments for which pymdptoolbox's callers expect an AssertionError."""

from typing import Any


def expect(good: Any, name: str, value: Any, expected: str) -> None:
    if not good:
        raise AssertionError(f"{name} is {value}; expected {expected}")
