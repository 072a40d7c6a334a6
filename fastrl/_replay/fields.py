"""Convert what callers pass for one array of a transition, or say what is wrong with it."""

import math
from collections.abc import Hashable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._utils import checks as check
from .._utils.messages import brief
from ..kernels.compiler.jit import Array

_MOST_AXES, _MOST_ENTRIES = 30, 2**28
_EXACT = 2**53  # From here on, float64 skips whole numbers.


@dataclass(frozen=True)
class Field:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    key: Hashable = None  # within a dict observation
    finite: bool = False

    @classmethod
    def checked(cls, name: str, shape: Any, dtype: Any, key: Hashable = None) -> "Field":
        """From the constructor's arguments `{name}_shape` and `{name}_dtype`."""
        label = _label(f"{name}_shape", key)
        shape = lengths(label, shape)
        if len(shape) > _MOST_AXES:
            raise ValueError(f"{label} has {len(shape)} axes; expected at most {_MOST_AXES}")
        if (size := math.prod(shape)) > _MOST_ENTRIES:
            raise ValueError(f"{label} has {size:,} entries; expected at most {_MOST_ENTRIES:,}")
        return cls(shape, _dtype(_label(f"{name}_dtype", key), dtype), key)

    def state_dict(self) -> dict[str, Any]:
        return {"shape": list(self.shape), "dtype": self.dtype.name}

    @property
    def n_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The range of a boolean or integer dtype."""
        if self.dtype == bool:
            return 0, 1
        return np.iinfo(self.dtype).min, np.iinfo(self.dtype).max

    def as_array(self, name: str, value: Any) -> Array:
        if self.dtype.kind == "c" and np.iscomplexobj(value):
            return np.asarray(value, order="C")
        array = np.asarray(check.numeric(_label(name, self.key), value), order="C")
        if self.dtype.kind in "iu" and array.dtype == float and check.holds_objects(value):
            return _unrounded(value, array, self.dtype)
        return array

    def convert(self, name: str, array: Array, time: tuple[int, ...], n_envs: int) -> Array:
        """An array of the field's dtype and shape, with or without a `time` axis."""
        name = _label(name, self.key)
        shape = (*time, *self.shape) if n_envs == 1 else (*time, n_envs, *self.shape)
        if array.shape != shape:
            items = [(), (1,)] if self.shape in ((), (1,)) else [self.shape]
            envs = [(), (1,)] if n_envs == 1 else [(n_envs,)]
            allowed = [time + env + item for env in envs for item in items]
            if array.shape not in allowed and (array.size or time != (0,)):
                check.shaped(name, array, shape)
        return np.require(self._cast(name, array), requirements=["C", "A"]).reshape(shape)

    def _cast(self, name: str, array: Array) -> Array:
        """Cast to the field's dtype. Floats may be rounded, and any other cast must be exact."""
        if self.finite:
            check.finite(name, array)
        # NumPy calls int64 to float64 safe. A reward is a quantity, and may be rounded anyway.
        to_float = array.dtype.kind in "iu" and self.dtype.kind in "fc" and not self.finite
        if np.can_cast(array.dtype, self.dtype) and not (to_float and array.itemsize == 8):
            return array.astype(self.dtype, copy=False)
        if self.dtype == bool:
            return np.asarray(check.flags(name, array))
        with np.errstate(all="ignore"):
            result = array.astype(self.dtype)
        if self.dtype.kind in "iu":
            good, expected = result == array, "a whole number from {} to {}".format(*self.limits)
        elif to_float:
            good, expected = _same_whole_numbers(array, result.real), "a number that fits exactly"
        elif np.isfinite(result).all():
            return result
        else:
            good, expected = np.isfinite(result) | ~np.isfinite(array), "a number that fits"
        check.require(name, array, good, f"{expected}, as the buffer stores {self.dtype}")
        return result

    def output(self, name: str, value: Any, batch_shape: Sequence[int]) -> Array:
        """The memory of an array or a CPU tensor that a batch is to be written into."""
        name = _label(name, self.key)
        if not (isinstance(value, np.ndarray) or hasattr(value, "data_ptr")):
            raise TypeError(f"{name} is a {type(value).__name__}; expected an array or a tensor")
        array = np.asarray(value) if self.dtype.kind == "c" else check.numeric(name, value)
        check.shaped(name, array, (*batch_shape, *self.shape))
        if array.dtype != self.dtype:
            raise TypeError(f"{name} has dtype {array.dtype}; expected {self.dtype}")
        if not array.flags.carray:
            raise ValueError(f"{name} is read-only or strided; expected a writable C-order array")
        return array


def lengths(name: str, value: Any) -> tuple[int, ...]:
    """A shape of positive integers, from a sequence or from one integer."""
    listed = np.iterable(value) and not isinstance(value, str | bytes | Mapping | Set)
    given = enumerate(value if listed else [value])
    return tuple(check.count(f"{name}[{i}]", length, least=1) for i, length in given)


def _unrounded(value: Any, array: Array, dtype: np.dtype[Any]) -> Array:
    """Recover large integers, such as hashes or bitboards, that NumPy has rounded to floats."""
    if np.any(abs(array) >= _EXACT):
        with suppress(OverflowError, TypeError, ValueError):
            given = np.array(check.unwrapped(value), object)
            if np.all((whole := given.astype(dtype, order="C")) == given):
                return whole
    return array


def _same_whole_numbers(whole: Array, rounded: Array) -> Array:
    with np.errstate(invalid="ignore"):
        inside = np.isfinite(rounded) & (rounded < np.float64(np.iinfo(whole.dtype).max + 1))
        return inside & (rounded.astype(whole.dtype) == whole)


def _label(name: str, key: Hashable) -> str:
    return name if key is None else f"{name}[{key!r}]"


def _dtype(name: str, value: Any) -> np.dtype[Any]:
    fault = f"{name} is {brief(value)}; expected a numeric dtype, such as 'float32' or 'uint8'"
    if type(value).__module__ == "torch":
        value = str(value).removeprefix("torch.")
    try:
        dtype = np.dtype(value)
    except (TypeError, ValueError) as error:
        raise TypeError(fault) from error
    if isinstance(value, bytes | None) or dtype.kind not in "biufc":
        raise TypeError(fault)
    return dtype.newbyteorder("=")
