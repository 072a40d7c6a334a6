"""Read a table's columns of labels, numbers and flags, as pandas gives them from a CSV file.

pandas guesses each column's type on its own. So one state may be 3 in one column, and 3.0 or "3"
in the next, because that also has an empty cell or a name.
"""

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .._utils import checks as check
from .._utils.messages import brief
from ..kernels.compiler.jit import Array
from .labels import Labels, as_labels, plain

_FLAGS = dict.fromkeys(["true", "t", "yes", "y"], 1) | dict.fromkeys(["false", "f", "no", "n"], 0)
_LONG = 50_000  # A shorter column is not worth a kernel.


class _Coded(NamedTuple):
    """Row k of a column holds values[codes[k]]. None stands for an empty cell."""

    codes: Array
    values: list[Any]


class Repeating:
    """A column whose row k holds cells[codes[k]]. The cells are in order of first use."""

    def __init__(self, codes: Array, cells: list[Any]) -> None:
        self.codes, self.cells = codes, cells

    def __len__(self) -> int:
        return len(self.codes)


def numbers(name: str, column: Any) -> Array:
    """A column of numbers, some of which may be text."""
    return _parsed(name, column, _number, "a number such as 0.25 or 1/4")


def flags(name: str, column: Any) -> Array:
    """A column of flags, some of which may be text."""

    def flag(text: str) -> Any:
        return _FLAGS.get(text.lower(), _number(text))

    array = _parsed(name, column, flag, "True, False, 0 or 1")
    if array.dtype.kind == "f":
        check.require(name, array, ~np.isnan(array), "True, False, 0 or 1, and no empty cell")
    return check.flags(name, array)


def numbered(
    columns: dict[str, Any], size: Any, size_name: str, ended: Any = False
) -> tuple[list[Array], Labels | None]:
    """Number the labels that some columns share. Whole numbers from 0 up stay, without labels.

    The first column lists the states or actions that have rows. Any other lists next states, which
    may be left out where an outcome has `ended`. The caller still checks numbers that stay.
    """
    arrays = [numeric_or_none(name, column) for name, column in columns.items()]
    found = [array for array in arrays if array is not None]
    if len(found) == len(arrays) and (size is not None or _are_indices(found[0])):
        return found, None
    read = {name: coded(name, column) for name, column in columns.items()}
    check.same_length(**{name: column.codes for name, column in read.items()})
    _match_numbers(read)
    known: dict[Any, None] = {}
    for later, (name, (codes, values)) in enumerate(read.items()):
        needed = codes
        if later:
            check.same_length(**{name: codes}, terminated=ended if np.ndim(ended) else None)
            needed = codes[~np.broadcast_to(ended, len(codes))]
        used, is_needed = (np.bincount(x, minlength=len(values)) > 0 for x in (codes, needed))
        for code in np.flatnonzero(used).tolist():
            if values[code] is None and is_needed[code]:
                _refuse_empty(
                    name, np.argmax((codes == code) & ~np.asarray(ended if later else False))
                )
            if is_needed[code] or values[code] not in (None, -1, "-1"):
                known[values[code]] = None
    ordered = _ordered(list(known))
    stay = all(type(x) is int and 0 <= x < check.MAX_PAIRS for x in ordered)
    place = dict(zip(ordered, ordered if stay else range(len(ordered)), strict=True))
    if not stay and size is not None and check.count(size_name, size) != len(ordered):
        raise ValueError(
            f"{size_name} is {size}, but {' and '.join(columns)} name {len(ordered):,}: "
            f"{as_labels(ordered[:6])}"
        )
    tables = [np.array([place.get(x, -1) for x in c.values], np.int64) for c in read.values()]
    arrays = [table[column.codes] for table, column in zip(tables, read.values(), strict=True)]
    return arrays, None if stay else as_labels(ordered)  # type: ignore[return-value]


def without_empty_tail(columns: dict[str, Any]) -> dict[str, Any]:
    """Drop the empty rows that a spreadsheet leaves at the end of a pandas frame."""
    given = [column for column in columns.values() if column is not None]
    are_series = all(hasattr(x, "iloc") and x.ndim == 1 and len(x) == len(given[0]) for x in given)
    if not (given and are_series and all(column.iloc[-1:].isna().any() for column in given)):
        return columns
    filled = np.flatnonzero(np.any([column.notna() for column in given], axis=0))
    end = filled.max(initial=-1) + 1
    return {name: None if x is None else x.iloc[:end] for name, x in columns.items()}


def has_labels(name: str, column: Any) -> bool:
    array = numeric_or_none(name, column)
    return array is None or not _are_indices(array)


def positions(name: str, column: Any, labels: Labels) -> Array:
    """The numbers of a column's labels among known ones."""
    codes, values = coded(name, column)
    found = np.array([labels.find(value) for value in values], np.int64)[codes]
    for row in np.flatnonzero(found < 0):
        labels.number(f"{name}[{row}]", values[codes[row]])
    return found


def require_filled(name: str, codes: Array, values: list[Any]) -> None:
    """Refuse a coded column that has an empty cell."""
    if values.count(None) > 1 or codes.max(initial=0) == len(values) - 1:
        for row in np.flatnonzero(np.array([value is None for value in values])[codes])[:1]:
            _refuse_empty(name, row)


def is_categorical(column: Any) -> bool:
    return getattr(getattr(column, "dtype", None), "name", "") == "category"


def from_polars(column: Any) -> Any:
    """A polars column as an array, in which equal texts are one object. The rest stays as it is."""
    if not type(column).__module__.startswith("polars"):
        return column
    if str(column.dtype).startswith(("String", "Categorical", "Enum")) and len(column):
        text = column.cast(str).fill_null("")
        distinct = text.unique()
        codes = text.cast(sys.modules["polars"].Enum(distinct)).to_physical()
        return distinct.to_numpy().take(codes.to_numpy())
    return column.to_numpy()


def numeric_or_none(name: str, column: Any) -> Array | None:
    """A column as an array, if it holds only numbers and empty cells."""
    kind = getattr(getattr(column, "dtype", None), "kind", "")
    if kind in ("M", "m", "U", "S") or isinstance(column, Repeating):
        return None
    if check.holds_objects(column) and isinstance(next(iter(column), 0), str):
        return None
    try:
        return check.column(name, column)
    except (TypeError, ValueError):
        if column is None or isinstance(column, dict):  # These are no columns of labels either.
            raise
        return None


def _are_indices(array: Array) -> bool:
    """Whether numbers are meant as indices. An infinite one is an index, to be refused as such."""
    if not len(array) or array.dtype.kind == "u":
        return True
    if array.dtype.kind == "f" and np.isinf(array).any():
        return True
    is_whole = array.dtype.kind == "i" or (array.dtype.kind == "f" and (array % 1 == 0).all())
    return bool(is_whole and array.min() >= 0)


def coded(name: str, column: Any) -> _Coded:
    """The distinct values are in the order of their first rows, or of a column's categories."""
    if is_categorical(column):
        categorical = getattr(column, "array", column)
        codes, values = categorical.codes, categorical.categories.tolist()
    else:
        try:
            codes, values = factorised(name, column)
        except TypeError as error:
            raise TypeError(f"{name} is {brief(column)}; expected a column of labels") from error
    codes = codes.astype(np.int64, copy=False)
    if codes.min(initial=0) < 0:
        codes = codes % (len(values) + 1)
    if set(map(type, values)) == {str}:
        return _Coded(codes, [text.strip() or None for text in values] + [None])
    return _Coded(codes, [*map(_cleaned, values), None])


def factorised(name: str, column: Any) -> tuple[Array, list[Any]]:
    """A long column of text has a kernel, which leaves its other cells to the general way."""
    if isinstance(column, Repeating):
        codes, values = _by_value(name, column.cells)
        return codes.take(column.codes), values
    dtype = getattr(column, "dtype", None)
    has_objects = getattr(dtype, "kind", "") == "O" and getattr(dtype, "storage", "") != "pyarrow"
    if not (has_objects and column.ndim == 1 and len(column) >= _LONG):
        return _by_value(name, column)
    from ..kernels.offline.text import factorize

    objects = np.ascontiguousarray(column, object)
    texts = factorize(objects, codes := np.empty(len(objects), np.int64))
    if not len(rest := np.flatnonzero(codes < 0)):
        return codes, texts
    other_codes, others = _by_value(name, column.take(rest))
    codes[rest] = np.where(other_codes < 0, -1, other_codes + len(texts))
    return codes, texts + others


def _by_value(name: str, column: Any) -> tuple[Array, list[Any]]:
    if hasattr(column, "factorize") and hasattr(column, "dtype"):
        with suppress(TypeError):  # It holds lists.
            codes, values = column.factorize()
            return codes, values.tolist()
    if hasattr(column, "itertuples"):
        column = np.asarray(column.astype(object) if len(set(column.dtypes)) > 1 else column)
    if isinstance(column, np.ndarray):
        if column.ndim > 2 or 0 in column.shape[1:]:
            raise ValueError(
                f"{name} has shape {column.shape}; expected (n,), or (n, k) for tuples"
            )
        if column.dtype.kind in "Mm" and np.datetime_data(column.dtype)[0] == "ns":
            column = column.astype(f"{column.dtype.kind}8[us]")  # `tolist` would give integers.
        column = column[:, 0] if column.shape[1:] == (1,) else np.atleast_1d(column)
    cells = column.tolist() if hasattr(column, "tolist") else column
    if isinstance(cells, set | frozenset):
        raise TypeError
    cells = [cells] if isinstance(cells, str | bytes) else list(cells)
    if cells and isinstance(cells[0], list | np.ndarray):
        cells = [tuple(cell) if isinstance(cell, list | np.ndarray) else cell for cell in cells]
    code = {value: k for k, value in enumerate(dict.fromkeys(cells))}
    return np.fromiter(map(code.__getitem__, cells), np.int64, len(cells)), list(code)


def _cleaned(value: Any) -> Any:
    """A cell without surrounding space, an integer for a whole float, or None if it is empty."""
    if type(value) is int:
        return value
    if type(value) is tuple:
        parts = tuple(map(_cleaned, value))
        has_gap = any(x is None and y is not None for x, y in zip(parts, value, strict=True))
        return None if has_gap else parts
    if type(value := plain(value)) is str:
        return value.strip() or None
    if isinstance(value, float):
        return None if math.isnan(value) else int(value) if value.is_integer() else value
    pandas = sys.modules.get("pandas")
    return None if pandas and (value is pandas.NA or value is pandas.NaT) else value


def _number(text: str) -> Any:
    """The number that some text spells, or None."""
    for read in int, float, lambda text: float(Fraction(text)):
        with suppress(ValueError, ArithmeticError):
            return read(text.replace("\N{MINUS SIGN}", "-").replace("_", " "))
    return None


def _parsed(name: str, column: Any, parse: Callable[[str], Any], expected: str) -> Array:
    if (array := numeric_or_none(name, column)) is not None:
        return array
    if getattr(column, "ndim", 1) > 1 and column.shape[1:] != (1,):
        return check.column(name, column)  # Only labels may be rows, so this raises.
    codes, cells = coded(name, column)
    cells = [float(x) if isinstance(x, Decimal) else x for x in cells]  # Databases give these.
    values = [math.nan if x is None else parse(x) if isinstance(x, str) else x for x in cells]
    for row in np.flatnonzero(~np.array([isinstance(x, Real) for x in values])[codes]):
        cell = cells[codes[row]]
        has_comma = isinstance(cell, str) and "," in cell
        hint = ". Give pandas the file's decimal= or thousands=" if has_comma else ""
        raise TypeError(f"{name}[{row}] is {brief(cell)}; expected {expected}{hint}")
    used: list[Any] = [x if isinstance(x, Real) else math.nan for x in values]
    return check.floats(name, used)[codes]


def _match_numbers(read: dict[str, _Coded]) -> None:
    """Where pandas has read some labels as numbers or flags, read the others' text likewise."""
    kinds = {type(value) for column in read.values() for value in column.values}
    if str not in kinds or not kinds & {int, float, bool}:
        return
    spelled: dict[Any, str] = {}
    for name, (_, values) in read.items():
        for k, text in enumerate(values):
            if type(text) is not str:
                continue
            value = {"true": True, "false": False}.get(text.lower()) if bool in kinds else None
            if value is None and "/" not in text:
                value = _cleaned(_number(text))
            if value is None or abs(value) == math.inf:
                continue
            if spelled.setdefault(value, text) != text:
                raise ValueError(
                    f"{name} has both {spelled[value]!r} and {text!r}, beside labels that were "
                    "read as numbers; read these columns with dtype=str"
                )
            values[k] = value


def _ordered(labels: list[Any]) -> list[Any]:
    """Numbers and tuples of numbers are sorted. Other labels follow them, in the given order."""

    def key(label: Any) -> tuple[int, Any]:
        if isinstance(label, int | float):
            return 0, label
        is_numeric = type(label) is tuple and all(isinstance(x, int | float) for x in label)
        return (1, label) if is_numeric else (2, 0)

    return sorted(labels, key=key)


def _refuse_empty(name: str, row: Any) -> None:
    raise ValueError(
        f"{name}[{row}] is empty or NaN; expected a label or a number. Drop empty rows, and if "
        "a label is NA or None, pass keep_default_na=False to pandas"
    )
