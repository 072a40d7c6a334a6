"""A disk cache for compiled kernels that never serves stale code.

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


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


_SOURCE_STAMP = _digest(
    numba.__version__, *(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
)


def stamped(*parts: object) -> str:
    """A short name that changes with its parts and with any kernel's source."""
    return _digest(_SOURCE_STAMP, *parts)


class _StampedFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """One self-contained file per signature, processor and bounds-check setting."""

    def _name(self, key: tuple[Any, ...]) -> str:
        signature, machine, _ = key
        variant = _digest(signature, machine, bool(config.BOUNDSCHECK))
        return f"{Path(self._index_name).stem}.{variant}.nbc"

    def load(self, key: tuple[Any, ...]) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            stamp, payload = self._load_data(self._name(key))
            if stamp == self._source_stamp:
                return pickle.loads(payload)
        return None

    def save(self, key: tuple[Any, ...], data: Any) -> None:
        # Pickled twice, so that a stale payload, whose types may be gone, is never opened.
        self._save_data(self._name(key), (self._source_stamp, self._dump(data)))


class _StampedCache(caching.FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _StampedFiles(self.cache_path, self._impl.filename_base, _SOURCE_STAMP)

    def save_overload(self, signature: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk costs a compilation next time, not this result
            super().save_overload(signature, data)


def disk_cache(function: Callable[..., Any]) -> Any:
    """The cache for a function's dispatcher; it keeps nothing if no folder is writable."""
    try:
        return _StampedCache(function)
    except RuntimeError:
        return caching.NullCache()
