"""Checked access to a state dict, whether it lies in a file or in memory."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._utils.messages import brief
from ..kernels.compiler.jit import Array
from .arrays import Pieces

_REQUIRED: Any = object()


class ArgumentError(TypeError):
    """`load` lacks an argument that the file needs, or got one that it does not."""


@dataclass(frozen=True)
class External:
    """A function, module or env object in a state dict.

    Pickles and copies keep `value`. A file holds `stand_in` instead, and `load` takes the value as
    the argument that has this field's name. A `stand_in` that is costly, or that may fail, can be a
    function that makes it.
    """

    value: Any
    stand_in: Any = None


@dataclass(frozen=True)
class StoredArray:
    """An array of a file, before it is read."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class Source:
    """Where the values of `Fields` come from. This one reads a state dict in memory."""

    name = "the state dict"

    def __init__(self, given: Mapping[str, Any] | None = None) -> None:
        self.given = given or {}  # the arguments of `load`
        self.asked: set[str] = set()

    def decoded(self, node: Any) -> Any:
        if isinstance(node, External):
            return self.decoded(node.stand_in)
        if isinstance(node, np.ndarray | Pieces):
            return self.read(node, np.empty(node.shape, node.dtype))
        if isinstance(node, np.generic):
            return node.item()
        if type(node) in (list, tuple):
            return type(node)(map(self.decoded, node))
        if type(node) is dict:
            return {key: self.decoded(item) for key, item in node.items()}
        return node

    def read(self, node: Any, out: Array) -> Array:
        if isinstance(node, Pieces):
            return node.copy_to(out)
        out[...] = node
        return out


@dataclass(frozen=True)
class Fields:
    """A state dict as `_from_fields` and a part's `load_state_dict` receive it.

    Arrays are read when they are asked for, and always into memory of the reader's own. A file may
    hold anything, so readers check its values as they would a user's. What such a check raises
    reaches the caller of `load` as a `FileFormatError`.
    """

    _nodes: Mapping[str, Any]
    _source: Source = field(default_factory=Source, repr=False)
    version: int = sys.maxsize  # of the kind in a file; a dict in memory is always the newest

    def __getitem__(self, name: str) -> Any:
        """A field as a file holds it, with new arrays and rebuilt objects inside it."""
        return self._source.decoded(self._node(name))

    def __contains__(self, name: str) -> bool:
        """Whether a field is there, and is not None."""
        return name in self._nodes and self._node(name) is not None

    def get(self, name: str) -> Any:
        """A field that earlier versions lack, or None."""
        return self[name] if name in self else None  # noqa: SIM401

    def names(self) -> set[str]:
        return set(self._nodes)

    def shape(self, name: str) -> tuple[int, ...]:
        return self._array_node(name).shape

    def array(self, name: str, dtype: DTypeLike, shape: tuple[int | None, ...]) -> Array:
        """A new array of this dtype and shape, in which None stands for any length."""
        stored = self.shape(name)
        if len(stored) != len(shape):
            raise ValueError(f"{name} has shape {stored}; expected {len(shape)} axes")
        lengths = [held if n is None else n for held, n in zip(stored, shape, strict=True)]
        self.require(name, dtype, tuple(lengths))
        return self.fill(name, np.empty(stored, dtype))

    def fill(self, name: str, out: Array) -> Array:
        """Read an array into `out`, which has its shape. A structured one goes by its names."""
        if not out.dtype.names:
            return self._source.read(self.require(name, out.dtype, out.shape), out)
        for column in out.dtype.names:
            self.part(name).fill(column, out[column])
        return out

    def require(self, name: str, dtype: DTypeLike, shape: tuple[int, ...]) -> Any:
        """Check that an array fits this dtype and shape, without reading it."""
        node, dtype = self._array_node(name), np.dtype(dtype)
        if node.shape != shape or not np.can_cast(node.dtype, dtype):
            raise ValueError(f"{name} is {node.dtype} {node.shape}; expected {dtype} {shape}")
        return node

    def part(self, name: str) -> "Fields":
        """A nested dict, or a nested object's state dict, with its arrays still unread."""
        node = self._node(name)
        if isinstance(node, np.ndarray) and node.dtype.names:
            node = {column: node[column] for column in node.dtype.names}
        elif hasattr(node, "_state_dict"):
            node = node._state_dict()
        if not isinstance(node, dict):
            raise ValueError(f"{name} is {brief(node)}; expected a dict")
        return Fields(node, self._source, node.get("$version", self.version))

    def held(self, name: str) -> Any:
        """The value of an `External` field, or None, as it always is in a file."""
        return node.value if isinstance(node := self._nodes.get(name), External) else None

    def given(self, name: str, default: Any = _REQUIRED) -> Any:
        """The value of an `External` field, or for a file the argument of `load` of that name."""
        source = self._source
        if (value := self.held(name)) is not None:
            return value
        source.asked.add(name)
        if name not in source.given and default is _REQUIRED:
            raise ArgumentError(f"{source.name} does not hold its {name}; pass {name}=")
        return source.given.get(name, default)

    def was_given(self, name: str) -> bool:
        """Whether `load` got an argument of this name."""
        return name in self._source.given

    def _node(self, name: str) -> Any:
        if name not in self._nodes:
            raise ValueError(f"{name} is missing")
        node = self._nodes[name]
        return node.stand_in if isinstance(node, External) else node

    def _array_node(self, name: str) -> Any:
        if not isinstance(node := self._node(name), StoredArray | np.ndarray | Pieces):
            raise ValueError(f"{name} is {brief(node)}; expected an array")
        return node
