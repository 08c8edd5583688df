"""Files that have one writer, and are replaced whole or not at all."""

import contextlib
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

PathLike = str | os.PathLike[str]

_SECONDS_A_TRY = 0.05


class FileInUse(PermissionError):
    """A file could not be replaced, as on Windows while another program has it open."""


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


def _lock(descriptor: int, path: Path) -> None:
    try:
        is_ours = filelock.lock_descriptor(descriptor, blocking=False)
    except OSError as error:
        raise OSError(
            error.errno,
            f"Cannot lock {path}: its file system does not support flock ({error.strerror}). Write to one that does, "
            "such as a local disk, and copy the file afterwards. Or ask for locks to be turned on: on Lustre, that is "
            "the mount option flock.",
        ) from None
    if not is_ours:
        raise ValueError(f"Another writer has {path}. Wait for it, or give each job its own file.")


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Be the only writer of a file. The operating system frees the lock however the process ends.

    The lock is ``flock`` on a hidden file beside it. `filelock.FileLock` would leave that file behind.
    """
    marker = path.with_name(f".{path.name}.lock")
    while True:
        with open(marker, "ab") as handle:
            _lock(handle.fileno(), path)
            # The last holder may have removed the marker between this opening and locking it.
            if marker.exists() and os.path.samestat(os.fstat(handle.fileno()), marker.stat()):
                try:
                    yield
                finally:
                    with contextlib.suppress(OSError):
                        marker.unlink()
                return


def _write_new(path: Path, contents: bytes, like: Path) -> None:
    """Create a file that is at no moment more readable than another, or than any new file if there is no other."""
    other = like.stat() if like.exists() else None
    first_mode = 0o666 if other is None else other.st_mode & stat.S_IRWXU
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, first_mode)) as handle:
        if other is not None:
            mode = stat.S_IMODE(other.st_mode)
            try:
                if path.stat().st_gid != other.st_gid:
                    os.chown(path, -1, other.st_gid)
            except PermissionError:  # the rights of its group are not for ours
                mode &= ~stat.S_IRWXG
            path.chmod(mode)
        handle.write(contents)
        handle.flush()
        os.fsync(handle.fileno())


def _move(source: Path, target: Path, patience: float) -> None:
    for tries_left in range(round(patience / _SECONDS_A_TRY), -1, -1):
        try:
            return os.replace(source, target)
        except PermissionError as error:
            if not tries_left:
                raise FileInUse(error.errno, f"{error.strerror}. Close any program that has it open") from error
            time.sleep(_SECONDS_A_TRY)


def replace(path: Path, contents: bytes, patience: float = 5.0) -> None:
    """Give a file new contents, atomically and durably. The caller holds its lock.

    Args:
        patience: The seconds to wait for a reader to close it, where the system demands that.
    """
    temporary = path.with_name(f".{path.name}.tmp")
    try:
        temporary.unlink(missing_ok=True)  # one left by a kill has its own mode, and may be open elsewhere
        _write_new(temporary, contents, like=path)
        _move(temporary, path, patience)
    except OSError as error:
        kind = FileInUse if isinstance(error, FileInUse) else OSError
        raise kind(error.errno, f"Could not save {path}: {error.strerror}. What it held is intact.") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
    with contextlib.suppress(OSError):  # not every system can sync a directory
        directory = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)
