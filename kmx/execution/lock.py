"""The lock that gives one command exclusive access to an output directory."""

import errno
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from kmx.errors import KmxError
from kmx.system.atomic import TEMPORARY_PREFIX, translate_write_errors

PRIVATE_DIRECTORY = ".kmx"

_UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_LEASE_SECONDS = 30


def supports_locking(path: Path) -> bool:
    """Check whether the file system of `path` has locks. Lustre with `noflock` and NFS without lockd do not."""
    if sys.platform == "win32":
        return True
    import fcntl

    with path.open("rb") as file:
        try:
            for lock in (fcntl.flock, fcntl.lockf):
                lock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                lock(file, fcntl.LOCK_UN)
        except OSError as error:
            return error.errno not in _UNSUPPORTED_ERRNOS
    return True


def _create_lock(private_directory: Path) -> BaseFileLock:
    (probe := private_directory / "lock-test").touch()
    if supports_locking(probe):
        return FileLock(private_directory / "lock")
    # The holder renews the lease, so it expires after a job on another node is killed.
    return SoftFileLease(private_directory / "lease", lease_duration=_LEASE_SECONDS)


@contextmanager
def lock_output_directory(output_directory: Path, on_notice: Callable[[str], None] | None = None) -> Iterator[None]:
    """Create and lock `output_directory`. The lock is released however the process exits.

    If another command holds the lock, call `on_notice` and wait; without `on_notice`, raise KmxError.
    """
    with ExitStack() as stack:
        with translate_write_errors(output_directory):
            (output_directory / PRIVATE_DIRECTORY).mkdir(parents=True, exist_ok=True)
            lock = _create_lock(output_directory / PRIVATE_DIRECTORY)
            try:
                stack.enter_context(lock.acquire(blocking=False))
            except Timeout:
                problem = "Another kmx command is writing to this directory."
                if on_notice:
                    on_notice(f"{output_directory}: {problem} Waiting for it to finish.")
                # Only waiting distinguishes an expired lease from an active one.
                timeout_seconds = -1 if on_notice else 2 * _LEASE_SECONDS if isinstance(lock, SoftFileLease) else 0
                try:
                    stack.enter_context(lock.acquire(timeout_seconds))
                except Timeout:
                    remedy = "Wait for it to finish, or choose another --out."
                    raise KmxError(problem, remedy, path=output_directory) from None
            # Only a killed command leaves temporary files.
            for temporary_path in output_directory.rglob(f"{TEMPORARY_PREFIX}*"):
                temporary_path.unlink()
        yield
