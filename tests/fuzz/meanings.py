"""What is odd about a stand-in for a good argument, and what it would plainly mean.

A call may accept a stand-in only if each of its oddities is declared, by one of these words:

- None, text, dict, set, iterator, date, object: it holds no numbers.
- number, sequence, empty, length, axes: it has another shape. Axes of length 1 need no word if
  they change nothing.
- boolean, negative, fraction, huge, above-1, nan, inf, -inf: it has such entries, where the good
  value has none. Booleans may stand for floats, and only integers can be too huge.

Further words declare more:

- fill: one number stands for an array that is full of it.
- unused: any entries are accepted where they change nothing. With ignored, any value is.
- kept: entries that are not finite may show in the result. With overflow, any value may cause them.
"""

import numbers
from collections.abc import Iterator

import numpy as np

_LARGE = 10**6  # No index of any case is as large.
_OTHERS = {"None": type(None), "text": str | bytes, "dict": dict, "set": set, "iterator": Iterator}
_FRACTIONS = {"gamma", "lam", "epsilon", "alpha", "tau", "p", "slip", "fraction", "confidence"}
NON_FINITE = {"nan", "inf", "-inf"}
ENTRIES = {"negative", "fraction", "huge", *NON_FINITE}

LABEL = "text date object negative fraction huge"  # of a column that may hold labels
BATCH = "number sequence empty length axes"  # of one item, or any number of them
# The calls of a user's loop take one step or a batch, in which one value may serve all rows.
STEPS = {
    "state states": BATCH,
    "action reward next_state terminated truncated duration env_index next_valid valid": "fill",
    "next_state": "unused axes",
    "env_index": "number sequence",
}
ENVS = {"env_index": BATCH}

# What an argument of these names accepts in every call.
_CONVENTIONS = {
    "seed": "None huge sequence",
    "time_limit n_steps max_iterations max_states max_history every": "huge",
    "reward rewards returns R v q q1 q2 v0 v_final values next_values weights": "negative",
    "features next_features basis obs next_obs initial_value gain": "negative",
}


def conventional(name):
    rows = (words for names, words in _CONVENTIONS.items() if name in names.split())
    return {word for words in rows for word in words.split()}


def oddities(name, good, value):
    """The words for each way in which `value` is another kind of thing than `good`."""
    for word, kind in _OTHERS.items():
        if isinstance(value, kind):
            return {word}
    if (given := _numbers(value)) is None:
        kind = value.dtype.kind if isinstance(value, np.ndarray) else ""
        return {{"U": "text", "M": "date"}.get(kind, "object")}
    if (model := _numbers(good)) is None:
        return {"sequence" if given.ndim else "number"} | _of_entries(name, np.array(0), given)
    return _of_shape(model.shape, given.shape) | _of_entries(name, model, given)


def _of_shape(good, shape):
    if shape == good:
        return set()
    if 0 in shape:
        return {"empty"}
    if not (shape and good):
        return {"sequence" if shape else "number"}
    return {"length" if len(shape) == len(good) else "axes"}


def _of_entries(name, model, given):
    kind = model.dtype.kind
    if given.dtype == object:  # It is an integer beyond float64.
        return {"inf" if kind == "f" else "huge"}
    entries = given.astype(float)
    finite = entries[np.isfinite(entries)]
    found = {
        "boolean": given.dtype == bool and kind in "iu",
        "negative": (finite < 0).any() and not (model < 0).any(),
        "fraction": kind != "f" and (finite % 1 != 0).any(),
        "huge": kind != "f" and (finite >= _LARGE).any(),
        "above-1": (kind == "b" or name in _FRACTIONS) and (finite > 1).any(),
        "nan": np.isnan(entries).any(),
        "inf": np.isposinf(entries).any(),
        "-inf": np.isneginf(entries).any(),
    }
    return {word for word, holds in found.items() if holds}


def _numbers(value):
    """An array of the numbers in `value`, with NaN where it is masked, or else None."""
    if isinstance(value, np.ma.MaskedArray):
        return np.where(value.mask, np.nan, value.data)
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value if value.dtype.kind in "biuf" else None
    if not isinstance(value, numbers.Real | list | tuple | np.ndarray):
        return None
    items = np.array(value, object)
    is_numeric = all(isinstance(item, numbers.Real) for item in items.flat)
    return np.array(items.tolist()) if is_numeric else None


def reshaped(good, value, declared):
    """`value` in the shape of `good`, if it only has a spare axis or is to fill it; else None."""
    model, given = _numbers(good), _numbers(value)
    if model is None or given is None or not model.ndim:
        return None
    if "axes" not in declared and given.shape in [(*model.shape, 1), (1, *model.shape)]:
        return given.reshape(model.shape)
    if "fill" in declared and given.size == 1:
        return np.full(model.shape, given.flat[0])
    return None


def retyped(good, value):
    """`value` in the type of `good`, if that is another type and keeps every number; else None."""
    model, given = _numbers(good), _numbers(value)
    if model is None or given is None or given.ndim != model.ndim or given.dtype == object:
        return None
    with np.errstate(all="ignore"):
        plain = given.astype(model.dtype)
    if plain.tolist() != given.tolist():
        return None
    if not plain.ndim:
        return None if type(value) is type(good) else plain.item()
    is_array = isinstance(good, np.ndarray)
    return plain if is_array and getattr(value, "dtype", None) != good.dtype else None
