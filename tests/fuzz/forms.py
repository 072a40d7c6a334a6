"""From one good argument, the other ways to hold it and the ways to get it wrong."""

import datetime
from fractions import Fraction

import numpy as np
import pandas as pd
import torch


def same(value):
    """Pairs of a label and a form that must give the same result as `value`."""
    if isinstance(value, np.ndarray):
        yield from _same_arrays(value)
    elif isinstance(value, bool):
        yield from {"np.bool_": np.bool_(value), "0 or 1": int(value)}.items()
    elif isinstance(value, int | float):
        yield "NumPy scalar", np.array(value)[()]
        yield "0-d array", np.array(value)
        yield "0-d tensor", torch.from_numpy(np.array(value))
        if isinstance(value, int):
            yield "narrowest integer", np.min_scalar_type(value).type(value)
        else:
            yield "Fraction", Fraction(value)


def _same_arrays(array):
    yield "list", array.tolist()
    yield "strided", np.repeat(array, 2, axis=-1)[..., ::2]
    yield "reversed", array[::-1].copy()[::-1]
    yield "Fortran order", np.array(array, order="F")
    yield "big-endian", array.astype(array.dtype.newbyteorder(">"))
    yield "read-only", np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)
    unaligned = np.frombuffer(bytearray(1) + array.tobytes(), array.dtype, offset=1)
    yield "unaligned", unaligned.reshape(array.shape)
    yield "nothing masked", np.ma.array(array.copy())
    yield "tensor", torch.from_numpy(array.copy())
    if array.ndim <= 2:
        labels = np.arange(len(array))[::-1] + 7
        yield "pandas", (pd.Series if array.ndim == 1 else pd.DataFrame)(array.copy(), labels)
    if array.dtype == bool:
        yield "0 and 1", array.astype(np.uint8)
        yield "0.0 and 1.0", array.astype(np.float32)
    elif array.dtype.kind in "iu" and array.min() >= 0:
        yield "narrowest integers", array.astype(np.min_scalar_type(array.max()))
        yield "uint64", array.astype(np.uint64)
    elif array.dtype == np.float64:
        yield "long double", array.astype(np.longdouble)


_ANYTHING = {
    "None": None,
    "text": "seven",
    "a numeral": "1",
    "bytes": b"\x01",
    "an object": object(),
    "a date": datetime.date(2020, 1, 1),
    "complex": 1j,
    "True": True,
    "0": 0,
    "-1": -1,
    "1.5": 1.5,
    "the least float": 5e-324,
    "NaN": np.nan,
    "inf": np.inf,
    "-inf": -np.inf,
    "huge: 2**31": 2**31,
    "huge: 2**62": 2**62,
    "huge: 2**63": 2**63,
    "huge: 1e308": 1e308,
    "huge: 10**400": 10**400,
    "[]": [],
    "[[]]": [[]],
    "a pair": (1, 2),
    "ragged": [[1], [1, 2]],
    "a dict": {0: 1},
    "a set": {0, 1},
    "pages of text": "seven " * 1000,
    "a table": {s: {a: [(1.0, s, 0.0, False)] * 3 for a in range(4)} for s in range(50)},
    "a list of objects": [object()] * 200,
}


def odd(value):
    """Pairs of a label and a stand-in for `value` that may be refused or not."""
    yield from _ANYTHING.items()
    yield "an iterator", iter([0, 1])
    if isinstance(value, np.ndarray):
        yield from _odd_arrays(value)


def _odd_arrays(array):
    yield "no rows", array[:0].copy()
    yield "a row less", array[:-1].copy()
    yield "a row more", np.concatenate([array, array[:1]])
    yield "no columns", array[..., :0].copy()
    yield "a column less", array[..., :-1].copy()
    yield "transposed", array.T.copy()
    yield "an axis first", array[None].copy()
    yield "an axis last", array[..., None].copy()
    yield "zeros", np.zeros_like(array)
    yield "one entry repeated", np.broadcast_to(array.flat[0], array.shape)
    yield "all masked", np.ma.array(array.copy(), mask=True)
    for dtype in np.float16, np.complex128, object, str, "datetime64[s]":
        with np.errstate(all="ignore"):
            source = array.astype(np.int64) if dtype == "datetime64[s]" else array
            yield f"as {np.dtype(dtype)}", source.astype(dtype)
    for entry in np.nan, np.inf, -np.inf, 1e308, 0.5, -1, 10**6, 2**32, -(2**63), 2**63 - 1:
        for position in 0, -1:
            spoilt = array.astype(np.result_type(array, type(entry)))
            spoilt.flat[position] = entry
            yield f"{entry} at {position}", spoilt
