"""Atomic file writes."""

import os
import platform
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kmx.errors import KmxError

TEMPORARY_PREFIX = ".kmx-draft-"
_WRITE_BITS = 0o222
_TEMPORARY_NAME = re.compile(re.escape(TEMPORARY_PREFIX) + r"(?:(?P<host>\w{8})\.(?P<pid>\d{1,9})\.)?\w+-.+", re.DOTALL)
_MAX_TEMPORARY_AGE_SECONDS = 86_400


def is_write_protected(path: Path) -> bool:
    """Return whether `path` exists and is not writable. A read-only mode also applies to the superuser."""
    return path.exists() and not (path.stat().st_mode & _WRITE_BITS and os.access(path, os.W_OK))


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an OSError raised in the block to a KmxError about `path`."""
    try:
        yield
    except OSError as error:
        remedy = "Check the directory's free space and permissions, or choose another output path."
        raise KmxError(f"Cannot write: {error.strerror or error}.", remedy, path=path) from error


def check_writable(path: Path) -> None:
    """Raise KmxError if `path` cannot be written. Fast enough to call before any computation."""
    with translate_write_errors(path):
        if path.exists() and not path.is_file():
            raise KmxError("The output path is not a regular file.", "Give the name of a file to write.", path=path)
        # Renaming a temporary file onto `path` would bypass its write protection.
        for target in (path, next(parent for parent in path.resolve().parents if parent.exists())):
            if is_write_protected(target):
                remedy = "Grant write permission, or choose another output path."
                raise KmxError("Cannot write: it is write-protected.", remedy, path=target)


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the suffix of `path`, and rename it to `path` if the block succeeds."""
    check_writable(path)
    target = path.resolve()
    owner = f"{_get_host_id()}.{os.getpid()}.{os.urandom(4).hex()}"
    temporary_path = target.with_name(f"{TEMPORARY_PREFIX}{owner}-{target.name[-50:]}")
    try:
        with translate_write_errors(path):
            target.parent.mkdir(parents=True, exist_ok=True)
            yield temporary_path
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def write_file(path: Path, content: str | bytes) -> None:
    """Write `content` to `path` atomically. A string is encoded as UTF-8 without newline translation."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)


def remove_stale_temporary_files(directory: Path) -> None:
    """Delete the temporary files in `directory` whose process has ended; those of another host, after a day."""
    for path in directory.glob(f"{TEMPORARY_PREFIX}*"):
        if not (match := _TEMPORARY_NAME.fullmatch(path.name)):
            continue
        # Another command may delete the file first, or another user may own it.
        with suppress(OSError):
            is_expired = time.time() - path.lstat().st_ctime > _MAX_TEMPORARY_AGE_SECONDS
            if is_expired or not match["pid"] or (match["host"] == _get_host_id() and _has_exited(int(match["pid"]))):
                path.unlink()


def _get_host_id() -> str:
    return f"{zlib.crc32(os.fsencode(platform.node())):08x}"


def _has_exited(pid: int) -> bool:
    import psutil

    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
