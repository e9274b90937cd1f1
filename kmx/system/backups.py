"""Backing up output files that may contain a user's edits before they are replaced."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from kmx.errors import KmxError
from kmx.system.atomic import replace_atomically, translate_write_errors, write_file

BACKUP_DIRECTORY = "kept"


def find_backup_path(directory: Path, name: str) -> Path:
    """Return an unused path for the file `name` in the backup directory of `directory`."""
    base = directory / BACKUP_DIRECTORY / name
    candidates = (base.with_stem(f"{base.stem}-{n}") if n > 1 else base for n in count(1))
    return next(path for path in candidates if not os.path.lexists(path))


@contextmanager
def preserve_edits(path: Path, notices: list[str], overwrite: bool = False) -> Iterator[None]:
    """Back up `path` while the block replaces it, unless `overwrite` or it is as kmx last wrote it; add to `notices`.

    The digest of the new file is recorded in the user's state directory, so that nothing is added beside the output.
    """
    record_path, recorded_digest, backup_path = _get_record_path(path), "", None
    with suppress(OSError, ValueError):
        recorded_digest = record_path.read_text()
    old_digest = _compute_digest(path)
    if old_digest not in ("", recorded_digest) and not overwrite:
        backup_path = _copy_to_backup(path)
    is_complete = False
    try:
        yield
        is_complete = True
    finally:
        new_digest = _compute_digest(path)
        if is_complete or new_digest != old_digest:
            # Without a record, the next command makes a backup, which loses nothing.
            with suppress(KmxError, OSError):
                write_file(record_path, new_digest)
        if backup_path and new_digest == old_digest:
            with suppress(OSError):
                backup_path.unlink()
                backup_path.parent.rmdir()
        elif backup_path:
            cause = "was edited" if recorded_digest else "existed, and may hold your work"
            notices.append(f"{path} {cause}. Your version is now {backup_path}.")


def _copy_to_backup(path: Path) -> Path:
    try:
        with replace_atomically(backup_path := find_backup_path(path.parent, path.name)) as temporary_path:
            shutil.copy2(path, temporary_path)
    except KmxError as error:
        problem = f"This file may contain your edits, and its backup failed: {error}"
        raise KmxError(problem, "To replace it without a backup, use --overwrite.", path=path) from error
    return backup_path


def _get_record_path(path: Path) -> Path:
    from platformdirs import user_state_path

    return user_state_path("kmx") / "outputs" / hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:32]


def _compute_digest(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, or an empty string if it is absent or empty."""
    with translate_write_errors(path):
        if not path.is_file() or not path.stat().st_size:
            return ""
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
