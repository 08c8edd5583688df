"""The cache on disk: a file for each program, in the user's cache folder.

A file is written under another name and then renamed, so jobs share the folder without locks. It starts with a
checksum. Whatever goes wrong, an entry is simply missing.
"""

import contextlib
import hashlib
import os
import pickle
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxobc.base.types import T
from jaxobc.compiler import shortcuts

SWITCH = "JAXOBC_CACHE"
MAX_BYTES = 2**29
_SLACK = 16  # a process checks the folder's size when it first writes, and after each MAX_BYTES / _SLACK bytes

_unchecked = float("inf")  # bytes written since the last check


def is_on() -> bool:
    return os.environ.get(SWITCH, "").lower() not in ("0", "false", "no", "off") and shortcuts.is_on("caches")


def _require_private(status: os.stat_result) -> None:
    """Whoever can write an entry can run code as the user. On Windows the user's folders are private already."""
    if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
        raise PermissionError


def folder() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("jaxobc", appauthor=False)


def _checksum(name: str, contents: bytes) -> bytes:
    return hashlib.sha256(name.encode() + contents).digest()


def read(name: str) -> Any:
    """The value kept under a name, or None."""
    with contextlib.suppress(Exception):
        path = folder() / name
        _require_private(path.parent.stat())
        with path.open("rb") as file:
            _require_private(os.fstat(file.fileno()))
            checksum = file.read(32)
            contents = file.read()
        if checksum == _checksum(name, contents):
            with contextlib.suppress(OSError):
                os.utime(path)
            return pickle.loads(zlib.decompress(contents))
    return None


def write(name: str, value: Any) -> None:
    """Keep a value, if it can be pickled and there is room."""
    global _unchecked
    with contextlib.suppress(Exception):
        contents = zlib.compress(pickle.dumps(value), 1)
        if len(contents) > MAX_BYTES / _SLACK:
            return
        place = folder()
        place.mkdir(0o700, parents=True, exist_ok=True)
        _require_private(place.stat())
        _unchecked += len(contents)
        if _unchecked > MAX_BYTES / _SLACK:
            _unchecked = len(contents)
            _evict(place)
        _replace(place / name, _checksum(name, contents) + contents)


def kept(name: str | None, make: Callable[[], T]) -> T:
    """The value under a name; or else a new one, which is kept if there is a name."""
    value = read(name) if name else None
    if value is None:
        value = make()
        if name:
            write(name, value)
    return value


def _replace(path: Path, contents: bytes) -> None:
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(contents)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def _evict(place: Path) -> None:
    """Delete what was used longest ago, until the next writes fit."""
    files = []
    for path in place.iterdir():
        with contextlib.suppress(OSError):  # another job may have deleted it
            status = path.stat()
            files.append((status.st_mtime, status.st_size, path))
    room = MAX_BYTES * (1 - 1 / _SLACK)
    for _, size, path in sorted(files, reverse=True):
        room -= size
        if room < 0:
            with contextlib.suppress(OSError):
                path.unlink()
