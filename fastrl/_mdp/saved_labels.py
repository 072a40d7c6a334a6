"""Labels in a state dict. Pickles and copies keep any label, and files those that stay equal."""

import datetime as dt
import json
import sys
from collections.abc import Callable
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from .._io.fields import External, Fields
from .._utils import checks as check
from .._utils.extras import require_extra
from .._utils.messages import brief
from .labels import Integers, Labels, Numbers, Objects, Shaped, plain
from .naming import Names, completed

_NAMES = "states", "actions"

# The kinds that JSON lacks, each with its class, its writer and its reader. A datetime is a date.
_KINDS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "frozenset": (frozenset, lambda x: _written(tuple(x)), lambda x: frozenset(_read(x))),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "datetime": (dt.datetime, dt.datetime.isoformat, dt.datetime.fromisoformat),
    "date": (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": (dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "timedelta": (
        dt.timedelta,
        lambda x: [x.days, x.seconds, x.microseconds],
        lambda x: dt.timedelta(*x),
    ),
    "fraction": (Fraction, Fraction.as_integer_ratio, lambda x: Fraction(x[0], x[1])),
    "decimal": (Decimal, str, Decimal),
    "complex": (complex, lambda x: [x.real, x.imag], lambda x: complex(*x)),
}


def fields_of(labels: Names | None) -> dict[str, Any]:
    """The fields `states` and `actions`, each of which is left out if it is just numbered."""
    return {
        name: External(known, partial(_described, name, known))
        for name, known in zip(_NAMES, labels or (), strict=False)
        if not known.numbered()
    }


def labels_from(fields: Fields, shape: tuple[int, ...]) -> Names | None:
    labels = tuple(labels_in(fields, *x) for x in zip(_NAMES, shape, strict=True))
    return completed(labels, shape)


def labels_in(fields: Fields, name: str, size: int) -> Labels:
    if name not in fields:
        return Numbers(size)
    if (labels := fields.held(name)) is None:
        labels = _from_file(name, fields.part(name), size)
    if not isinstance(labels, Labels) or len(labels) != size:
        raise ValueError(f"{name} does not hold {size:,} labels")
    return labels


def _described(name: str, labels: Labels) -> dict[str, Any]:
    if isinstance(labels, Shaped):
        return {"shape": labels.shape}
    if isinstance(labels, Integers):
        return {"integers": labels.array}
    text = json.dumps(list(map(_written, labels)))
    for label, again in zip(labels, map(_read, json.loads(text)), strict=True):
        if not (label == again and hash(label) == hash(again)):
            raise TypeError(
                f"{name} holds {brief(label)}, which would not be equal to itself after loading; "
                "use text, numbers, dates or tuples of them as labels, or use pickle"
            )
    return {"json": np.frombuffer(text.encode(), np.uint8)}


def _from_file(name: str, fields: Fields, size: int) -> Labels:
    labels: Integers | Objects
    if "shape" in fields:
        lengths = [check.count(f"the shape of {name}", n, 1, size) for n in fields["shape"]]
        if not lengths or np.prod(lengths, dtype=object) != size:
            raise ValueError(f"{name} has the shape {brief(lengths)}; expected {size:,} labels")
        return Shaped(lengths)
    if "integers" in fields:
        labels = Integers(
            fields.array("integers", np.int64, (size, *fields.shape("integers")[1:2]))
        )
    else:
        try:
            listed = json.loads(fields.array("json", np.uint8, (None,)).tobytes())
            labels = Objects(list(map(_read, list.copy(listed))))  # Only a list will do.
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise ValueError(f"{name} does not hold labels") from error
    if not labels.distinct():
        raise ValueError(f"{name} holds a label twice")
    return labels


def _written(label: Any) -> Any:
    """A label as JSON holds it. One that it cannot hold becomes another, which the caller sees."""
    if isinstance(label, tuple):
        return list(map(_written, label))
    label = plain(label.value if isinstance(label, Enum) else label)
    if isinstance(label, str | int | float | None):
        return label
    if (pandas := sys.modules.get("pandas")) and isinstance(label, pandas.Interval):
        return {"interval": [_written_end(label.left), _written_end(label.right), label.closed]}
    for kind, (cls, write, _) in _KINDS.items():
        if isinstance(label, cls):
            return {kind: write(label)}
    return None


def _read(node: Any) -> Any:
    if isinstance(node, dict):
        [(kind, value)] = node.items()
        return _read_interval(*value) if kind == "interval" else _KINDS[kind][2](value)
    return tuple(map(_read, node)) if isinstance(node, list) else node


def _written_end(end: Any) -> Any:
    """A time or a duration becomes ISO 8601 text, which keeps pandas's nanoseconds."""
    return end.isoformat() if hasattr(end, "isoformat") else plain(end)


def _read_interval(left: Any, right: Any, closed: str) -> Any:
    pandas = require_extra("pandas", "a file with intervals as labels", extra="pandas")
    if isinstance(left, str):
        left, right = map(pandas.Timedelta if "P" in left else pandas.Timestamp, (left, right))
        if getattr(left, "tz", None):  # The ends need one zone, but may have different offsets.
            right = right.tz_convert(left.tz)
    return pandas.Interval(left, right, closed)
