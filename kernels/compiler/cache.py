"""A disk cache for compiled kernels that never serves stale or damaged code.

Numba's own cache watches only the file that defines a function, so it misses an edited callee,
and it ignores NUMBA_BOUNDSCHECK. Its shared index also lets two processes that compile different
signatures claim the same data file.
"""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, config
from numba.core.runtime import rtsys


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


_SOURCE_STAMP = _digest(
    numba.__version__,
    *(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))),
)


def stamped(*parts: object) -> str:
    """A short name that changes with its parts and with any kernel's source."""
    return _digest(_SOURCE_STAMP, *parts)


_SEAL_SIZE = hashlib.sha256().digest_size


def _seal(payload: bytes) -> bytes:
    """What a file starts with, unless it is stale or damaged."""
    return hashlib.sha256(_SOURCE_STAMP.encode() + payload).digest()


class _StampedFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """One self-contained file per signature, processor and bounds-check setting."""

    def _name(self, key: tuple[Any, ...]) -> str:
        signature, machine, _ = key
        variant = _digest(signature, machine, bool(config.BOUNDSCHECK))
        return f"{Path(self._index_name).stem}.{variant}.nbc"

    def load(self, key: tuple[Any, ...]) -> Any:
        with suppress(OSError):
            data = Path(self._data_path(self._name(key))).read_bytes()
            payload = data[_SEAL_SIZE:]
            if data[:_SEAL_SIZE] == _seal(payload):
                return pickle.loads(payload)
        return None

    def save(self, key: tuple[Any, ...], data: Any) -> None:
        payload = self._dump(data)
        with self._open_for_write(self._data_path(self._name(key))) as file:
            file.write(_seal(payload) + payload)


class _StampedCache(caching.FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _StampedFiles(self.cache_path, self._impl.filename_base, _SOURCE_STAMP)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import all that it can compile, a third of a process's start."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk costs a compilation next time, not this result
            super().save_overload(signature, data)


def disk_cache(function: Callable[..., Any]) -> Any:
    """The cache for a function's dispatcher; it keeps nothing if no folder is writable."""
    try:
        return _StampedCache(function)
    except RuntimeError:
        return caching.NullCache()
