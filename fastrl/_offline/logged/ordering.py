"""Put a table's rows in order of episode and time."""

import math
import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from ..._mdp import columns as cells
from ..._mdp.dynamics import offsets
from ..._utils import checks as check
from ..._utils.messages import brief
from ...kernels.compiler.jit import Array
from ...kernels.dp.outcomes import sort_by_row

_TIMES = Real, Decimal, datetime, date, time, timedelta
_WIDEST = 100


def episode_numbers(name: str, column: Any) -> tuple[Array, Array]:
    """Each row's episode, and the episodes' names, which are sorted."""
    array = cells.numeric_or_none(name, column)
    if array is not None and array.dtype.kind in "iu":
        codes, names = _ranks(array)
        return codes, names.astype(np.int64)
    codes, values = cells.coded(name, column)
    cells.require_filled(name, codes, values)
    used = np.flatnonzero(np.bincount(codes))
    known = np.fromiter(values, object, len(values)).take(used)
    keys = known.tolist()
    if (kinds := set(map(type, keys))) == {int} and max(map(abs, keys)) < 2**63:
        names, rank = np.unique(known.astype(np.int64), return_inverse=True)
    else:
        places, rank = _text_ranks(keys if kinds == {str} else [*map(repr, keys)])
        names = known.take(places)
    number = np.zeros(len(values), np.int64)
    number[used] = rank
    return number[codes], names


def time_ranks(name: str, column: Any) -> Array:
    """Whole numbers from 0 that order the rows as their times do."""
    dtype: Any = getattr(column, "dtype", None)
    if getattr(dtype, "kind", "") in ("M", "m") and column.ndim == 1:
        # Times in a zone become UTC, whereas a plain array of them would hold objects.
        dates = np.asarray(column, f"M8[{dtype.unit}]" if getattr(dtype, "tz", None) else None)
        if dates.dtype.kind != "O":
            check.require(name, dates, ~np.isnat(dates), "a time, and no empty cell")
            return _ranks(dates.astype(np.int64))[0]
    if getattr(dtype, "name", "").startswith("period"):
        return time_ranks(name, getattr(column, "array", column).to_timestamp())
    if getattr(dtype, "ordered", False):
        codes, values = cells.coded(name, column)
        cells.require_filled(name, codes, values)
        return codes
    if (array := cells.numeric_or_none(name, column)) is not None:
        check.require(name, array, np.isfinite(array), "a time, and no empty cell")
        return _ranks(array)[0]
    codes, values = cells.coded(name, column)
    cells.require_filled(name, codes, values)
    times = [_as_time(value) for value in values]
    for row in np.flatnonzero(np.array([x is None for x in times])[codes])[:1]:
        raise ValueError(
            f"{name}[{row}] is {brief(values[codes[row]])}; expected a number or a date such as "
            "2024-01-31 09:30. Convert other dates with pandas.to_datetime and their format="
        )
    try:
        rank = {x: k for k, x in enumerate(sorted(set(times) - {None}))}
    except TypeError as error:
        raise TypeError(f"{name} mixes kinds of time that have no order: {error}") from None
    return np.array([rank.get(x, 0) for x in times])[codes]


def sorted_rows(episode: Array, times: Array | None) -> tuple[Array, Array]:
    """The order of the rows, and where each episode begins in it. Ties keep the table's order."""
    if times is None:
        return _counting_sort(episode)
    by_time = _counting_sort(times)[0]
    order, first = _counting_sort(episode.take(by_time))
    return by_time.take(order), first


def _counting_sort(keys: Array) -> tuple[Array, Array]:
    first, order = offsets(np.bincount(keys)), np.empty(len(keys), np.int64)
    sort_by_row(keys, first.copy(), order)
    return order, first.astype(np.int64)


def tuples(name: str, parts: list[Any]) -> Any:
    """One column from several of one length. A tuple is made only for the first row that has it."""
    n_rows = len(parts[0])
    are_arrays = all(getattr(part, "ndim", 0) == 1 and hasattr(part, "take") for part in parts)
    if are_arrays and len(parts) > 1 and n_rows:
        with suppress(TypeError):  # The list below leads to the message.
            groups = np.zeros(n_rows, np.int64)
            for part in parts:
                numbers = _cell_numbers(name, part)
                groups = _ranks(groups * (numbers.max() + 1) + numbers)[0]
            first = np.full(groups.max() + 1, n_rows)
            np.minimum.at(first, groups, np.arange(n_rows))
            codes, rows = _ranks(first)
            distinct = zip(*(part.take(rows) for part in parts), strict=True)
            return cells.Repeating(codes.take(groups), list(distinct))
    return list(zip(*parts, strict=True))


def _cell_numbers(name: str, column: Any) -> Array:
    """Numbers that only equal cells share. pandas confuses None and NaN, so those share none."""
    if type(column) is np.ndarray and column.dtype.kind in "biu":
        return _ranks(column)[0]
    codes, values = cells.factorised(name, column)
    codes = codes.astype(np.int64)
    empty = np.flatnonzero(codes < 0)
    codes[empty] = len(values) + np.arange(len(empty))
    return codes


def _ranks(values: Array) -> tuple[Array, Array]:
    """Each value's place among the distinct ones, and those. Compact integers need no sort."""
    if values.dtype.kind == "i" and int(values.max()) - int(low := values.min()) < 4 * len(values):
        shifted = values.astype(np.int64, copy=False) - low
        present = np.bincount(shifted) > 0
        return (present.cumsum() - 1).take(shifted), np.flatnonzero(present) + low
    distinct, places = np.unique(values, return_inverse=True)
    return places, distinct


def _text_ranks(texts: list[str]) -> tuple[Array, Array]:
    """Where each distinct text is, in sorted order, and each text's place among those.

    An array of fixed width sorts fastest, but would give every text the room of the longest.
    """
    width = max(map(len, texts))
    keys = np.array(texts, f"U{width}" if width <= _WIDEST else object)
    if keys.dtype.kind == "U":
        # Names such as "patient 0042" vary so little that each fits in one integer.
        letters = keys.view(np.int32).reshape(-1, width)
        letters = letters - letters.min(axis=0)
        if math.prod(spans := (letters.max(axis=0) + 1).tolist()) < 2**63:
            keys = letters @ np.cumprod([1, *spans[:0:-1]], dtype=np.int64)[::-1]
    distinct, ranks = np.unique(keys, return_inverse=True)
    places = np.empty(len(distinct), np.int64)
    places[ranks] = np.arange(len(ranks))
    return places, ranks


def _as_time(value: Any) -> Any:
    """A cell as something with an order, or None. A date such as 01/02/2024 has two readings."""
    if not isinstance(value, str):
        return value if isinstance(value, _TIMES) else None
    if re.match(r"\d{4}/\d\d/\d\d", value):
        value = value.replace("/", "-")
    # A float would round a count of nanoseconds.
    for read in int, float, datetime.fromisoformat, time.fromisoformat:
        try:
            found = read(value)
        except ValueError:
            continue
        return found if found == found else None
    return None
