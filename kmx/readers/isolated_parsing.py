"""Running a C parser that can segfault or loop forever on a corrupt file: SciPy's loadmat, HDF5 and ReadStat."""

from collections.abc import Callable
from typing import Any

from kmx.errors import KmxError
from kmx.readers.typed_sources import CORRUPT_FILE_REMEDY
from kmx.system.isolation import call_in_subprocess

_MIN_TIMEOUT_SECONDS = 120
_MIN_BYTES_PER_SECOND = 100_000


def parse_in_subprocess[T](parse: Callable[..., T], format_name: str, content: bytes, source: str, *options: Any) -> T:
    """Return `parse(content, source, *options)`, or raise a KmxError that names `format_name` if it fails."""
    timeout_seconds = _MIN_TIMEOUT_SECONDS + len(content) / _MIN_BYTES_PER_SECOND
    try:
        return call_in_subprocess(parse, content, source, *options, timeout_seconds=timeout_seconds)
    except ChildProcessError as error:
        problem = f"Cannot read this as {format_name}: {str(error).rstrip('.')}."
        raise KmxError(problem, CORRUPT_FILE_REMEDY, source) from error
