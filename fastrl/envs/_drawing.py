"""Read the drawing of a maze, and report its errors by line and column."""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._utils.messages import brief
from ..kernels.compiler.jit import Array
from ._grid import FLOOR, GOAL, START, TRAP, WALL

_MEANINGS = {FLOOR: "floor", WALL: "wall", START: "start", GOAL: "goal", TRAP: "trap"}
_SYMBOLS = ", ".join(f"{symbol!r} ({meaning})" for symbol, meaning in _MEANINGS.items())


class _Row(NamedTuple):
    line: int
    indent: int
    text: str

    def place(self, offset: int) -> str:
        return f"line {self.line}, column {self.indent + offset + 1}"


class Drawing:
    """`cells` is a rectangle of the standard symbols, with a start and a goal among them."""

    def __init__(self, drawing: Any, legend: Any) -> None:
        symbols = _symbols(legend)
        self._rows = _rows(drawing)
        _require_known(self._rows, symbols)
        if " " in symbols:
            _require_aligned(self._rows)
        _require_rectangle(self._rows)
        standard = str.maketrans(symbols)
        lines = np.array([row.text.translate(standard) for row in self._rows])
        self.cells = lines.view("U1").reshape(len(lines), -1)
        for symbol in (START, GOAL):
            if symbol not in self.cells:
                raise ValueError(f"drawing has no {_MEANINGS[symbol]}; mark one with {symbol!r}")

    def place(self, marked: Array) -> str:
        """The line and column of the first marked cell in the text that was given."""
        row, column = np.argwhere(marked)[0].tolist()
        return self._rows[row].place(column)


def _symbols(legend: Any) -> dict[str, str]:
    """Each character that may be typed, and the standard symbol that it stands for."""
    legend = {} if legend is None else legend
    if not isinstance(legend, Mapping):
        raise TypeError(f"legend is {brief(legend)}; expected a dict such as {{'H': {TRAP!r}}}")
    for character, symbol in legend.items():
        if not (isinstance(character, str) and len(character) == 1):
            raise ValueError(f"legend has the key {brief(character)}; expected one character")
        if not (isinstance(symbol, str) and symbol in _MEANINGS):
            raise ValueError(
                f"legend[{brief(character)}] is {brief(symbol)}; expected one of {_SYMBOLS}"
            )
    return {symbol: symbol for symbol in _MEANINGS} | dict(legend)


def _rows(drawing: Any) -> list[_Row]:
    if isinstance(drawing, PathLike):
        drawing = Path(drawing).read_text(encoding="utf-8")
    lines = drawing.splitlines() if isinstance(drawing, str) else drawing
    lines = list(lines) if np.iterable(lines) else [lines]
    if not all(isinstance(line, str) for line in lines):
        raise TypeError(
            f"drawing is {brief(drawing)}; expected text, a list of its lines or a Path"
        )
    lines = [line.removeprefix("\N{BYTE ORDER MARK}") for line in lines]
    rows = [
        _Row(number, len(line) - len(line.lstrip()), line.strip())
        for number, line in enumerate(lines, 1)
        if line.strip()
    ]
    if not rows:
        raise ValueError(f"drawing is empty; expected rows of {_SYMBOLS}")
    return rows


def _require_known(rows: list[_Row], symbols: dict[str, str]) -> None:
    unknown = re.compile(f"[^{re.escape(''.join(symbols))}]")
    for row in rows:
        if found := unknown.search(row.text):
            raise ValueError(
                f"drawing has {found[0]!r} at {row.place(found.start())}; "
                f"expected {_SYMBOLS} or a key of legend="
            )


def _require_aligned(rows: list[_Row]) -> None:
    for above, row in pairwise(rows):
        if (row.line, row.indent) != (above.line + 1, above.indent):
            raise ValueError(
                f"drawing is ambiguous at {row.place(0)}: legend makes a space a cell, so the rows "
                "must be equally indented, with no blank line between them"
            )


def _require_rectangle(rows: list[_Row]) -> None:
    # Compare with the most common width, because the first row may be the wrong one.
    ((width, _),) = Counter(len(row.text) for row in rows).most_common(1)
    usual = next(row for row in rows if len(row.text) == width)
    for row in rows:
        if len(row.text) != width:
            raise ValueError(
                f"drawing is ragged at {row.place(min(width, len(row.text)))}: "
                f"this row is {len(row.text)} wide, but the one on line {usual.line} is {width}"
            )
