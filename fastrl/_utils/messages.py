"""Quote a user's value in a message, on part of one line however large the value is."""

import re
import reprlib
from typing import Any

import numpy as np

_LONGEST = 120


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxlist, self.maxtuple = 3, 10, 10
        self.maxstring = self.maxother = _LONGEST

    def repr_int(self, x: int, level: int) -> str:
        # Python refuses to write an integer of thousands of digits.
        return repr(x) if x.bit_length() <= 256 else f"an integer of {x.bit_length():,} bits"


def brief(value: Any) -> str:
    """The value's repr, with its middle left out if it is long. NumPy's numbers read as numbers."""
    text = str(value) if isinstance(value, np.number | np.bool_) else _Brief().repr(value)
    return shortened(text, _LONGEST)


def shortened(text: object, longest: int = 250) -> str:
    """Text on one line, such as another library's error, which may quote a whole value."""
    line = re.sub(r"\s*\n\s*", " ", str(text))
    return line if len(line) <= longest else f"{line[: longest - 23]}...{line[-20:]}"


def reward_wanted(reward: Any) -> str:
    """What a message expects in place of a reward that is not finite."""
    advice = ". To forbid an action, use a mask: valid=" if reward == -np.inf else ""
    return f"a finite number{advice}"


def figures(number: float, digits: int) -> str:
    """A number to so many significant digits, but written in full up to a billion."""
    text = f"{number:.{digits}g}"
    return f"{number:,.0f}" if "e+" in text and abs(number) < 1e9 else text
