"""Files that have one writer, and are replaced whole or not at all."""

import contextlib
import errno
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

PathLike = str | os.PathLike[str]


def as_path(name: str, path: PathLike) -> Path:
    """The real location of a file that may not exist yet, so that links to it share its lock and survive."""
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"{name} must be the path of a file, not a {type(path).__name__}.")
    resolved = Path(path).expanduser().resolve()
    if resolved.exists() and not resolved.is_file():
        raise ValueError(f"{name} must be the path of a file, but {resolved} is a directory or a device.")
    if not resolved.parent.is_dir():
        raise ValueError(f"{name} is in the directory {resolved.parent}, which does not exist.")
    return resolved


def _try_lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Be the only writer of a file. The operating system frees the lock however the process ends."""
    marker = path.with_name(f".{path.name}.lock")
    while True:
        with open(marker, "ab") as handle:
            try:
                _try_lock(handle.fileno())
            except OSError as error:
                if error.errno in (errno.EAGAIN, errno.EACCES):
                    raise ValueError(
                        f"Another writer has {path}. Wait for it, or give each job its own file."
                    ) from None
                raise OSError(
                    error.errno,
                    f"Cannot lock {path}: its file system does not support flock ({error.strerror}). Write to one "
                    "that does, such as a local disk, and copy the file afterwards. Or ask for locks to be turned "
                    "on: on Lustre, that is the mount option flock.",
                ) from None
            # The last holder may have removed the marker between this opening and locking it.
            if marker.exists() and os.path.samestat(os.fstat(handle.fileno()), marker.stat()):
                try:
                    yield
                finally:
                    with contextlib.suppress(OSError):
                        marker.unlink()
                return


def replace(path: Path, contents: bytes) -> None:
    """Give a file new contents, atomically and durably. The caller holds its lock."""
    temporary = path.with_name(f".{path.name}.tmp")
    try:
        with open(temporary, "wb") as handle:
            handle.write(contents)
            handle.flush()
            os.fsync(handle.fileno())
        if path.exists():
            shutil.copymode(path, temporary)
        os.replace(temporary, path)
    except OSError as error:
        raise OSError(error.errno, f"Could not save {path}: {error.strerror}. What it held is intact.") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
    with contextlib.suppress(OSError):  # not every system can sync a directory
        directory = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)
