"""A disk cache for compiled kernels that never serves stale or damaged code.

Numba's own cache watches only the file that defines a function, so it misses an edited callee,
and it ignores settings such as NUMBA_OPT. Its shared index also lets two processes that compile
different signatures claim the same data file.
"""

import hashlib
import pickle
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize
from numba.core.runtime import rtsys

from .support import private_api, require

# The names in `numba.config` that change the code which Numba generates.
CODE_SETTINGS = (
    *("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "LLVM_REFPRUNE_PASS", "LLVM_REFPRUNE_FLAGS"),
    *("CPU_NAME", "CPU_FEATURES", "ENABLE_AVX", "DISABLE_INTEL_SVML", "USING_SVML"),
    *("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "EXTEND_VARIABLE_LIFETIMES", "ENABLE_PROFILING"),
    *("DEBUG", "DEBUG_JIT", "DEBUG_NRT", "DEBUG_NRT_STACK_LIMIT", "FULL_TRACEBACKS"),
)
_settings_seen: dict[str, None] = {}


def _settings() -> tuple[str, ...]:
    """The settings now, and all that this process has had: helpers compiled then are still used."""
    now = repr([getattr(numba.config, name, None) for name in CODE_SETTINGS])
    _settings_seen[now] = None
    return now, *_settings_seen


_settings()  # Numba has set up LLVM with those at the import.


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _source_stamp() -> str:
    """A hash of the compiler's versions, and of the path and text of every kernel's source."""
    versions = repr([package.__version__ for package in (numba, llvmlite, np)])
    root, stamp = Path(__file__).parents[1], hashlib.sha256(versions.encode())
    for path in sorted(root.rglob("*.py")):
        stamp.update(b"\0%s\0%s" % (bytes(path.relative_to(root)), path.read_bytes()))
    return stamp.hexdigest()


_SOURCE_STAMP = _source_stamp()
_CHECKSUM_SIZE = hashlib.sha256().digest_size


def stamped(*parts: object) -> str:
    """A short name that changes with its parts and with any kernel's source."""
    return _digest(_SOURCE_STAMP, *parts)


def _checksum(payload: bytes) -> bytes:
    """What a file starts with, unless it is stale or damaged."""
    return hashlib.sha256(_SOURCE_STAMP.encode() + payload).digest()


class _DiskCache:
    """One self-contained file per signature, processor and choice of Numba's settings.

    It derives from no cache of Numba's, so a renamed method cannot bring Numba's rules back.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._format = caching.CompileResultCacheImpl(function)
        self.cache_path = self._format.locator.get_cache_path()

    def _path(self, signature: Any, codegen: Any) -> Path:
        variant = _digest(signature, codegen.magic_tuple(), _settings())
        return Path(self.cache_path, f"{self._format.filename_base}.{variant}.nbc")

    @private_api("a kernel cannot be loaded from the disk cache")
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Unlike Numba's, this does not import the whole compiler, which takes 0.2 s."""
        with suppress(OSError):
            data = self._path(signature, context.codegen()).read_bytes()
            payload = data[_CHECKSUM_SIZE:]
            if data[:_CHECKSUM_SIZE] == _checksum(payload):
                rtsys.initialize(context)
                return self._format.rebuild(context, pickle.loads(payload))
        return None

    @private_api("a kernel cannot be saved in the disk cache")
    def save_overload(self, signature: Any, result: Any) -> None:
        if not self._format.check_cachable(result):
            return
        payload = serialize.dumps(self._format.reduce(result))
        path = self._path(signature, result.codegen)
        draft = path.with_name(f"{uuid.uuid4().hex}.tmp")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(_checksum(payload) + payload)
            draft.replace(path)
        except OSError:  # A full disk only costs another compilation next time.
            with suppress(OSError):
                draft.unlink()


@private_api("the disk cache cannot be set up")
def cache_on_disk(compiled: Any, function: Callable[..., Any]) -> None:
    """Give a dispatcher or a C callback the disk cache, if any folder is writable."""
    require(isinstance(compiled._cache, caching.NullCache), "kernels would ignore the disk cache")
    with suppress(RuntimeError):  # Numba found no folder.
        compiled._cache = _DiskCache(function)
