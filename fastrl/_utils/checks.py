"""Validate arguments and convert them to numbers and arrays.

Each check takes the argument's name first, and raises an error that gives the name, the position
and the value.
"""

import math
import numbers
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..kernels.compiler.jit import Array
from ..kernels.dp.model import LEAST_PROBABILITY, SUM_TOLERANCE
from .messages import brief, shortened

Seed: TypeAlias = (
    int | Sequence[int] | np.random.SeedSequence | np.random.BitGenerator | np.random.Generator
) | None

FLOATS = frozenset(map(np.dtype, (np.float32, np.float64)))
_INT64 = np.dtype(np.int64)
UNLIMITED = 2**63 - 1
MAX_PAIRS = 2**30  # A table of this many values takes 8 GiB.


def entry(name: str, position: Sequence[Any], value: Any) -> str:
    """Such as 'rewards[3] is nan', the opening of most messages."""
    subscript = f"[{', '.join(map(str, position))}]" if len(position) else ""
    return f"{name}{subscript} is {value!s}"


def every(flags: Any) -> bool:
    """`np.all`, at a fifth of its cost on a short array."""
    return np.count_nonzero(flags) == getattr(flags, "size", 1)


def require(
    name: str, values: Array, good: Any, expected: str, error: type[Exception] = ValueError
) -> None:
    """Raise for the first entry of `values` that is not `good`. The error has its `position`."""
    if not every(good):
        position = np.unravel_index(np.argmin(good), np.shape(good))
        fault = error(f"{entry(name, position, values[position])}; expected {expected}")
        vars(fault)["position"] = position
        raise fault


def number(name: str, value: Any) -> float:
    if getattr(value, "ndim", None) == 0:  # It is a NumPy scalar, or a 0-d array or tensor.
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} is {brief(value)}; expected a number")
    return _as_float(value)


def _as_float(value: Any) -> float:
    try:
        return float(value)
    except OverflowError:  # Python's integers have no limit.
        return math.inf if value > 0 else -math.inf


def is_lone(value: Any) -> bool:
    """Whether a value is a single number, and not an array or a sequence."""
    return type(value) is float or getattr(value, "ndim", isinstance(value, Sequence)) == 0


def fraction(name: str, value: Any) -> float:
    result = value if type(value) is float else number(name, value)
    if not 0 <= result <= 1:
        raise ValueError(f"{name} is {brief(value)}; expected a number from 0 to 1")
    return result


def positive(name: str, value: Any) -> float:
    result = number(name, value)
    if not 0 < result < math.inf:
        raise ValueError(f"{name} is {brief(value)}; expected a finite number above 0")
    return result


def non_negative(name: str, value: Any) -> float:
    result = number(name, value)
    if not 0 <= result < math.inf:
        raise ValueError(f"{name} is {brief(value)}; expected a finite number, 0 or more")
    return result


def count(name: str, value: Any, least: int = 0, most: int = UNLIMITED) -> int:
    """A whole number, which may be written as a float such as 1e6."""
    if type(value) is int and least <= value <= most:
        return value
    if not (number(name, value).is_integer() and least <= int(value) <= most):
        highest = "2**63 - 1" if most == UNLIMITED else f"{most:,}"
        raise ValueError(
            f"{name} is {brief(value)}; expected a whole number from {least} to {highest}"
        )
    return int(value)


def limit(name: str, value: Any, least: int = 0) -> int:
    """A count, or UNLIMITED for None."""
    return UNLIMITED if value is None else count(name, value, least)


def switch(name: str, value: Any) -> bool:
    """A boolean option, which may also be given as 0 or 1."""
    if not (isinstance(value, numbers.Integral | np.bool_) and value in (0, 1)):
        raise TypeError(f"{name} is {brief(value)}; expected True or False")
    return bool(value)


def choice(name: str, value: Any, options: Sequence[str]) -> str:
    """One of `options`, ignoring case and surrounding space."""
    word = value.strip().lower() if isinstance(value, str) else ""
    if word not in options:
        expected = " or ".join(map(repr, options))
        raise ValueError(f"{name} is {brief(value)}; expected {expected}")
    return word


def generator(seed: Any) -> np.random.Generator:
    seed = seed.item() if getattr(seed, "ndim", None) == 0 else seed
    # NumPy would take these, so that seed=False or an empty list gave the same run every time.
    is_list = isinstance(seed, list | tuple)
    if isinstance(seed, bool) or (is_list and not (seed and all(map(is_lone, seed)))):
        raise TypeError(f"seed is {brief(seed)}; expected an integer, a list of them, or None")
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise type(error)(f"seed is {brief(seed)}: {shortened(error)}") from error


def seeds(seed: Seed, count: int) -> list[int]:
    return generator(seed).integers(2**63, size=count).tolist()


def table_size(n_states: int, n_actions: int) -> None:
    if not 0 < n_states * n_actions <= MAX_PAIRS:
        raise ValueError(
            f"{n_states:,} states and {n_actions:,} actions make {n_states * n_actions:,} pairs; "
            f"expected 1 to {MAX_PAIRS:,}"
        )


def numeric(name: str, values: Any) -> Array:
    """An array of booleans, integers or floats, without a copy where it already is one."""
    if type(values) is np.ndarray and values.dtype.kind in "biuf":
        return values
    try:
        return _numeric(name, values)
    except (TypeError, RuntimeError):  # It is bfloat16, or a sequence of tensors or arrays.
        values = unwrapped(values)
    return _numeric(name, values)


def holds_objects(value: Any) -> bool:
    """Whether it is a sequence of Python objects, such as a list or a pandas column of arrays."""
    if isinstance(value, Sequence):
        return not isinstance(value, str | bytes | memoryview)
    return getattr(getattr(value, "dtype", None), "kind", "") == "O" and np.ndim(value) > 0


def unwrapped(value: Any) -> Any:
    """Convert nested sequences to lists, and tensors to a form that NumPy can read."""
    if holds_objects(value):
        return [unwrapped(item) for item in value]
    if hasattr(value, "requires_grad"):
        return value.detach().float() if str(value.dtype) == "torch.bfloat16" else value.detach()
    return value


def _numeric(name: str, values: Any) -> Array:
    if values is None or isinstance(values, dict):
        raise TypeError(f"{name} is {'None' if values is None else 'a dict'}; expected an array")
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        values = np.where(values.mask, np.nan, values.data)
    elif getattr(values, "requires_grad", False):
        values = values.detach()
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} cannot be read as an array: {shortened(error)}") from error
    if array.dtype.kind in "biuf":
        return array
    # As objects, because one string among numbers would turn them all into strings.
    array = np.array(values, object)
    if all(issubclass(kind, numbers.Real | np.bool_) for kind in set(map(type, array.flat))):
        with suppress(OverflowError):
            return array.astype(np.float64)
    missing = None, getattr(sys.modules.get("pandas"), "NA", None)
    for position, value in np.ndenumerate(array):
        if any(value is blank for blank in missing):
            array[position] = math.nan
        elif not isinstance(value, numbers.Real | np.bool_):
            raise TypeError(f"{entry(name, position, brief(value))}; expected a number")
        else:
            array[position] = _as_float(value)
    return array.astype(np.float64)


def floats(name: str, values: ArrayLike) -> Array:
    """A float32 or float64 array."""
    array = numeric(name, values)
    return array if array.dtype in FLOATS else array.astype(np.float64)


def table(name: str, array: Any, layout: str, ndim: int) -> Array:
    """The caller's own float array or tensor, as an array to update in place."""
    if type(array) is not np.ndarray:
        if isinstance(array, np.ndarray):
            if np.ma.is_masked(array):
                raise ValueError(f"{name} has masked entries, which an update would not respect")
            array = np.asarray(array)
        elif str(getattr(array, "dtype", "")).startswith("torch.") and not array.requires_grad:
            array = array.numpy()  # This shares memory. It raises for a GPU tensor or bfloat16.
        else:
            raise TypeError(
                f"{name} is a {type(array).__name__}; expected a NumPy array, or a CPU tensor "
                "without gradients, to update in place"
            )
    if array.dtype not in FLOATS:
        raise TypeError(f"{name} has dtype {array.dtype}; expected float32 or float64")
    if array.ndim != ndim:
        raise ValueError(f"{name} has shape {array.shape}; expected {layout}")
    if not array.flags.writeable:
        raise ValueError(f"{name} is read-only; expected an array to update in place")
    return array


def shaped(name: str, values: Array, *shapes: tuple[int, ...]) -> Array:
    if values.shape not in shapes:
        expected = " or ".join(map(str, dict.fromkeys(shapes)))
        raise ValueError(f"{name} has shape {values.shape}; expected {expected}")
    return values


def column(name: str, values: ArrayLike) -> Array:
    """One value per row, from a sequence, an (n, 1) array or a scalar."""
    array = numeric(name, values)
    if array.ndim > 1 and array.shape[1:] != (1,):
        raise ValueError(f"{name} has shape {array.shape}; expected one value per row, as (n,)")
    return array if array.ndim == 1 else array.reshape(-1)


def same_length(**columns: Array | None) -> None:
    (first, n_rows), *others = [(k, len(v)) for k, v in columns.items() if v is not None]
    for name, length in others:
        if length != n_rows:
            raise ValueError(f"{name} has {length} rows but {first} has {n_rows}")


def flags(name: str, values: ArrayLike) -> Array:
    """A boolean array, from booleans or from zeros and ones."""
    array = numeric(name, values)
    if array.dtype == bool:
        return array
    result = array != 0
    require(name, array, result == array, "True, False, 0 or 1")
    return result


@contextmanager
def asking_for_flags(labelled: bool = False) -> Iterator[None]:
    """Add advice to the refusal of a mask, for which people often list indices or labels."""
    try:
        yield
    except (TypeError, ValueError) as error:
        advice = "Pass flags, not indices: np.isin(range(n), indices) converts them"
        if labelled:
            advice = "Pass flags, not labels: [a in labels for a in agent.actions] converts them"
        raise type(error)(f"{error}. {advice}") from None


def shaped_flags(name: str, values: Any, *shapes: tuple[int, ...], labelled: bool = False) -> Array:
    if type(values) is np.ndarray and values.dtype == bool and values.shape in shapes:
        return values
    with asking_for_flags(labelled):
        return flags(name, shaped(name, numeric(name, values), *shapes))


def mask(name: str, values: Any, shape: tuple[int, ...], default: bool) -> Array:
    """A new boolean array of this shape, filled with `default` if `values` is None."""
    if values is None:
        return np.full(shape, default)
    return shaped_flags(name, values, shape).copy()


def some_action(allowed: Array, terminal: Array, which: str = "") -> None:
    """Require a valid action in every state that is not terminal."""
    for state in np.flatnonzero(~(allowed.any(axis=1) | terminal)):
        action = f"valid action {which}".strip()
        raise ValueError(f"state {state} has no {action}, but it is not terminal")


def finite(name: str, values: Array, ignored: Any = False) -> Array:
    good = np.isfinite(values)
    if not every(good):
        require(name, values, good | ignored, "a finite number")
    return values


def model_rewards(name: str, values: Array, ignored: Any = False) -> Array:
    """As `finite`, but a model's reward may be −inf."""
    good = values < np.inf
    if not every(good):
        require(name, values, good | ignored, "a finite number, or -inf where not allowed")
    return values


def indices(name: str, values: ArrayLike, size: int, ignored: Any = False, first: int = 0) -> Array:
    """Check for whole numbers from `first` to `first + size - 1`, and subtract `first`.

    The result is int64. Entries flagged in `ignored` may be anything, and come back within range.
    """
    array = numeric(name, values)
    if array.dtype == bool:
        raise TypeError(f"{name} holds booleans; expected integer indices")
    if array.dtype == _INT64 and array.size and not first and array.flags.aligned:
        wrapped = array.view(np.uint64)  # Negatives become huge, so one pass checks both ends.
        if wrapped.item(wrapped.argmax()) < size:
            return array
    elif array.size and first <= array.min().item() <= array.max().item() < first + size:
        whole = array.astype(np.int64)
        if array.dtype.kind != "f" or every(whole == array):
            return whole - first if first else whole
    if array.dtype.kind == "f":
        require(name, array, (np.floor(array) == array) | ignored, "a whole number")
    inside = (array >= first) & (array < first + size)
    expected = f"an index from {first} to {first + size - 1}"
    require(name, array, inside | ignored, expected, IndexError)
    return np.where(inside, np.where(inside, array, 0).astype(np.int64) - first, 0)


def index(name: str, value: Any, size: int, first: int = 0) -> int:
    """As `indices`, for a single number."""
    return int(shaped(name, indices(name, value, size, first=first), ()))


def distributions(name: str, rows: Array, ignored: Any = False) -> Array:
    """Check that the last axis holds probabilities, and return them normalised in float64."""
    weights = np.array(rows, np.float64, order="C")
    weights[np.broadcast_to(ignored, rows.shape[:-1])] = 1.0
    if not weights.min(initial=0) >= 0:
        require(name, rows, weights >= LEAST_PROBABILITY, "a probability")
        np.maximum(weights, 0, out=weights)
    totals = np.einsum("...k->...", weights)  # On short rows, `sum` takes 3× as long.
    require(f"the sum of {name}", totals, (abs(totals - 1) <= SUM_TOLERANCE) | ignored, "1")
    weights /= totals[..., None]
    return weights


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
