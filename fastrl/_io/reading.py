"""Read an object from a file, trusting nothing in it."""

from __future__ import annotations

import errno
import json
import math
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import IO, TYPE_CHECKING, Any
from zipfile import ZIP_STORED, BadZipFile, ZipFile

import numpy as np

from .._utils import checks as check
from .._utils.messages import brief, shortened
from ..kernels.compiler.jit import Array
from . import arrays
from .fields import ArgumentError, Fields, Source, StoredArray
from .kinds import KINDS, class_of
from .writing import FORMAT_VERSION, HEADER, FilePath, checked_path

if TYPE_CHECKING:
    from .._core.resolve_env import Env

_ZIP_OPENING, _FIRST_NAME_AT = b"PK\x03\x04", 30
_NUMERIC = re.compile(r"[<>|][biufc]\d+")
# What NumPy, Gymnasium and the kinds' own checks raise for values that make no sense. Other errors,
# such as a GPU's, come from the machine.
_FAULTS = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError),
    *(RecursionError, TypeError, ValueError),
)
_MOST_AXES = 64  # This is NumPy's limit.
_DEEPEST = 4  # A nested object may be read twice, which costs 2**depth.


class FileFormatError(ValueError):
    """A file is not fastrl's, or is truncated, damaged or from a newer version."""


class MismatchError(ValueError):
    """An argument of `load` does not fit the saved object."""


def load(path: FilePath, env: Env | None = None, **given: Any) -> Any:
    """Read the object that `save` wrote to a file. Nothing in the file is run as code.

    Parameters
    ----------
    path : str or path-like
        The file.
    env : MDP, CompiledEnv, str or Gymnasium env, optional
        A learner's env, where the file cannot hold it, or another env to go on learning in.
    **given : dict
        Other things that a file cannot hold, under the names that the constructor has for them: a
        function for `features`, `policy`, `target` or `valid`, a module for `network`, or an
        `optimizer` class. `device` moves a deep learner.

    Returns
    -------
    object
        The saved learner, model, solution, buffer or other object.

    Raises
    ------
    FileFormatError
        If the file is not fastrl's, or is truncated, damaged or from a newer version.
    TypeError
        If the file needs an argument that is missing, or takes none of that name.
    ValueError
        If an argument, such as an env or a network, does not fit the saved object.

    Examples
    --------
    >>> agent = fastrl.QLearning("Taxi-v4", seed=0)
    >>> history = agent.learn(steps=1000)
    >>> agent.save("taxi.fastrl")
    >>> fastrl.load("taxi.fastrl").steps
    1000
    """
    path, given = checked_path(path), given if env is None else {"env": env, **given}
    name = repr(str(path))
    with path.open("rb") as file:
        with _unpacking(name):
            source = _File(name, file, given)
            content = source.content()
        try:
            value = source.decoded(content)
        except (FileFormatError, MemoryError, ArgumentError):
            raise
        except _FAULTS as error:
            raise source.blame(error) from error
    for unused in sorted(given.keys() - source.asked):
        raise ArgumentError(f"{name} holds a {type(value).__name__}, which takes no {unused}=")
    return value


@contextmanager
def _unpacking(name: str) -> Iterator[None]:
    """A block that only reads the archive, so that any fault but the disk's is damage."""
    try:
        yield
    except FileFormatError:
        raise
    except (*_FAULTS, BadZipFile, EOFError, OSError, RuntimeError, struct.error) as error:
        # EINVAL comes from a bad offset, which is the file's fault.
        if isinstance(error, OSError) and error.errno != errno.EINVAL:
            raise
        raise FileFormatError(f"{name} is damaged: {shortened(error)}") from error


class _File(Source):
    """An open file, with the arguments of `load`."""

    def __init__(self, name: str, file: IO[bytes], given: dict[str, Any]) -> None:
        super().__init__(given)
        self.name, self._depth = name, 0
        opening = file.read(_FIRST_NAME_AT + len(HEADER))
        if not (
            _ZIP_OPENING.startswith(opening[:4])
            and HEADER.encode().startswith(opening[_FIRST_NAME_AT:])
        ):
            raise FileFormatError(f"{name} is not a fastrl file, or its beginning is damaged")
        self._size = self._unclaimed = file.seek(0, 2)  # No array can hold more bytes.
        try:
            self._archive = ZipFile(file)
        except BadZipFile as error:
            raise FileFormatError(f"{name} is truncated, or its end is damaged") from error
        if any(entry.compress_type != ZIP_STORED for entry in self._archive.infolist()):
            raise ValueError("a member is compressed")

    def content(self) -> Any:
        text = self._archive.read(HEADER)
        self._require_known("the format", json.loads(text)["version"], FORMAT_VERSION)
        content = json.loads(text, object_hook=self._parsed)["content"]
        if not (isinstance(content, dict) and "$kind" in content):
            raise ValueError("its content has no kind")
        return content

    def blame(self, error: Exception) -> Exception:
        """The checksums so far are right, so an argument that was used is the likely cause."""
        if not (used := " and ".join(name for name in self.given if name in self.asked)):
            return FileFormatError(f"{self.name} is damaged: {shortened(error)}")
        kind = ArgumentError if isinstance(error, TypeError) else MismatchError
        return kind(f"{self.name} does not fit the {used} given: {shortened(error)}")

    def _parsed(self, node: dict[str, Any]) -> Any:
        """Check a JSON object, before any array is read."""
        if "$kind" in node:
            kind = node["$kind"]
            if kind not in KINDS:
                raise FileFormatError(
                    f"{self.name} holds a {brief(kind)}, which needs a newer fastrl"
                )
            self._require_known(kind, node["$version"], KINDS[kind].version)
        if "$array" not in node:
            return float(node["$float"]) if "$float" in node else node
        name, shape = node["$array"], tuple(check.count("a length", n) for n in node["shape"])
        check.count(f"the number of axes of {name}", len(shape), most=_MOST_AXES)
        if not _NUMERIC.fullmatch(node["dtype"]):
            raise ValueError(f"{name} has dtype {node['dtype']}; expected a numeric one")
        dtype = np.dtype(node["dtype"])
        self._unclaimed -= math.prod(shape) * dtype.itemsize
        # An array without entries takes no room, but a loop over its rows takes time.
        if self._unclaimed < 0 or math.prod(takewhile(bool, shape)) > self._size:
            raise ValueError(f"{name} has shape {shape}, which is more than the file holds")
        return StoredArray(name, dtype, shape)

    def _require_known(self, what: str, version: Any, newest: int) -> None:
        if check.count(f"the version of {what}", version, least=1) > newest:
            raise FileFormatError(
                f"{self.name} has version {version} of {what}, which needs a newer fastrl; "
                f"this one reads up to version {newest}"
            )

    def decoded(self, node: Any) -> Any:
        if isinstance(node, StoredArray):
            return self.read(node, np.empty(node.shape, node.dtype.newbyteorder("=")))
        if isinstance(node, list):
            return [self.decoded(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$tuple" in node:
            return tuple(self.decoded(node["$tuple"]))
        if "$kind" in node:
            return self._built(node)
        return {key: self.decoded(item) for key, item in node.items()}

    def _built(self, node: dict[str, Any]) -> Any:
        self._depth = check.count("the depth of nested objects", self._depth + 1, most=_DEEPEST)
        try:
            return class_of(node["$kind"])._from_fields(Fields(node, self, node["$version"]))
        finally:
            self._depth -= 1

    def read(self, member: StoredArray, out: Array) -> Array:
        with _unpacking(self.name), self._archive.open(member.name) as stream:
            arrays.read(stream, member.dtype, out)
        return out
