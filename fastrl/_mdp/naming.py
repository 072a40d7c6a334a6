"""Put labels into the messages of code that knows states and actions only by number."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .labels import Labels, Numbers

Names = tuple[Labels, Labels]  # Those of the states and of the actions.


def numbers(shape: tuple[int, ...]) -> Names:
    return Numbers(shape[0]), Numbers(shape[1])


def completed(labels: tuple[Labels | None, ...], shape: tuple[int, ...]) -> Names | None:
    """The labels of a model of this (S, A) shape, or None if it has only numbers."""
    states, actions = labels[0] or Numbers(shape[0]), labels[1] or Numbers(shape[1])
    return None if states.numbered() and actions.numbered() else (states, actions)


def named(text: str, labels: Names | None) -> str:
    """Replace the number in each "state 3" and "action 3" by its label."""

    def label(match: re.Match[str]) -> str:
        known, number = (labels or ())[match[1] == "action"], int(match[2])
        return f"{match[1]} {known.name(number)}" if number < len(known) else "termination"

    return re.sub(r"\b(state|action) (\d+)\b", label, text) if labels else text


def respelling(labels: Names | None, state: int, action: int) -> str:
    """A hint if another label differs from one of these only in case, punctuation or encoding.

    Such a pair's outcomes are probably split between the two, so rescaling them would be wrong.
    """

    def letters(text: str) -> str:
        return re.sub(r"[\s._'\"]", "", unicodedata.normalize("NFKC", text).casefold())

    for known, number in zip(labels or (), (state, action), strict=False):
        if isinstance(label := known[number], str):
            for other in known:
                if isinstance(other, str) and other != label and letters(other) == letters(label):
                    return f". If {label!a} and {other!a} are one label, spell them alike"
    return ""


@contextmanager
def naming(labels: Names | None) -> Iterator[None]:
    """Apply `named` to a ValueError. The block must not run the user's code."""
    try:
        yield
    except ValueError as error:
        if labels:
            error.args = (named(str(error), labels),)
        raise


@contextmanager
def locating(labels: Names | None, where: Callable[..., Any] = lambda *at: at) -> Iterator[None]:
    """Say which state and action the faulty entry of an array belongs to.

    `where` turns the entry's position into their numbers. By default they are its indices.
    """
    try:
        yield
    except (ValueError, IndexError) as error:
        if labels and (position := vars(error).pop("position", None)):
            found = zip(("state", "action"), labels, where(*position), strict=False)
            place = ", ".join(f"{kind} {known.name(k)}" for kind, known, k in found)
            error.args = (str(error).replace("; expected", f" at {place}; expected", 1),)
        raise
