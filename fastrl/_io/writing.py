"""Write an object to a file, whole or not at all."""

import errno
import json
import math
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeAlias
from urllib.parse import quote
from zipfile import ZipFile, ZipInfo

import numpy as np

from .._utils.messages import brief
from ..kernels.compiler.jit import Array
from . import arrays
from .arrays import Pieces
from .fields import External
from .kinds import KINDS, kind_of

FORMAT_VERSION = 1
HEADER = "fastrl.json"

FilePath: TypeAlias = str | os.PathLike[str]


def save(value: Any, path: FilePath) -> None:
    members: dict[str, Pieces] = {}
    before = value._revision()
    header = {"version": FORMAT_VERSION, "content": _encoded(value, (), members)}
    with _replacing(checked_path(path)) as file, ZipFile(file, "w") as archive:
        archive.writestr(ZipInfo(HEADER), json.dumps(header))
        for name, array in members.items():
            with archive.open(name, "w", force_zip64=True) as stream:
                arrays.write(stream, array)
        if value._revision() != before:
            name = type(value).__name__
            raise RuntimeError(f"another thread changed the {name} while it was being saved")


def checked_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path is {brief(path)}; expected a string or a Path")
    if os.fspath(path).endswith(("/", os.sep)):  # Path would drop the slash.
        raise ValueError(f"path is {path!r}, which names a folder and is not a regular file")
    if len(Path(path).name) > 255:  # The system's error would quote all of it.
        raise ValueError(f"path is {brief(path)}; expected a name of at most 255 characters")
    return Path(path).expanduser()


def _encoded(value: Any, place: tuple[str, ...], members: dict[str, Pieces]) -> Any:
    """A value as JSON holds it. Its arrays go into `members`, named by their place."""
    if isinstance(value, External):
        value = value.stand_in() if callable(value.stand_in) else value.stand_in
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, list | tuple):
        items = [_encoded(item, (*place, str(i)), members) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"$tuple": items}
    if isinstance(value, np.ndarray):
        names = value.dtype.names
        value = {k: value[k] for k in names} if names else _whole(value)
    if isinstance(value, Pieces) and value.dtype.kind in "biufc":
        name = "/".join(quote(key, safe="") for key in place) + ".npy"
        members[name] = value
        return {"$array": name, "dtype": value.dtype.str, "shape": value.shape}
    if kind := kind_of(value):
        fields = _encoded(value._state_dict(), place, members)
        return {"$kind": kind, "$version": KINDS[kind].version, **fields}
    if isinstance(value, Mapping) and all(isinstance(k, str) and k[:1] != "$" for k in value):
        return {key: _encoded(item, (*place, key), members) for key, item in value.items()}
    raise TypeError(
        f"{'.'.join(place) or 'the object'} is {brief(value)}, which a file cannot hold"
    )


def _whole(array: Array) -> Pieces:
    return Pieces(array.dtype, array.shape, lambda: [array])


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` once all of it is on the disk."""
    target = path.resolve()  # A link to the file stays a link.
    if target.exists() and not target.is_file():
        raise ValueError(f"path is {str(path)!r}, which exists and is not a regular file")
    if target.exists() and not os.access(target, os.W_OK):  # A rename would ignore this.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    draft = target.with_name(f"{target.name[:50]}.{os.urandom(6).hex()}.partial")
    try:
        # If its mode cannot be changed, the new file must not be more open than the old one.
        mode = target.stat().st_mode & 0o777 if target.exists() else 0o666
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            if target.exists():
                with suppress(OSError):  # Some file systems have no modes, or refuse a change.
                    shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        if draft.exists():
            draft.unlink()
