"""The download cache. A file enters it only when it is complete and matches its checksum."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import file_digest
from pathlib import Path
from typing import Any

from kmx.errors import KmxError
from kmx.system.atomic import write_file

TIMEOUT_SECONDS = 30.0
"""The socket timeout of each request."""
_CACHE_REMEDY = "Check the free space, or set KMX_CACHE_DIR to a writable directory."


class HostUnreachableError(KmxError):
    """A connection failed or timed out, so further requests to that host would fail too."""


def get_cache_directory() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("KMX_CACHE_DIR") or user_cache_path("kmx", appauthor=False)).expanduser()


def write_cache_file(path: Path, content: str | bytes) -> None:
    try:
        write_file(path, content)
    except KmxError as error:
        raise KmxError(error.problem, _CACHE_REMEDY, path=error.path) from error


def matches_checksum(path: Path, checksum: str) -> bool:
    """Return whether the file `path` exists and matches `checksum`, which has the form `sha256:HEX`."""
    algorithm, _, expected = checksum.partition(":")
    with suppress(OSError), path.open("rb") as file:
        return file_digest(file, algorithm).hexdigest() == expected.lower()
    return False


def download_file(source: str | Path, path: Path, checksum: str, remedy: str) -> None:
    """Copy `source`, a URL or a local file, to `path` if it matches `checksum`. `remedy` ends each error message."""
    import pooch

    def copy_source(_url: str, target: str, _pooch: Any) -> None:
        if isinstance(source, str):
            with translate_request_errors(source, remedy):
                pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS, chunk_size=2**16)(source, target, None)
        elif source.is_file() and os.access(source, os.R_OK):
            shutil.copyfile(source, target)
        else:
            raise KmxError("The file is missing or unreadable.", remedy, path=source)
        # Pooch's temporary file is private, and a cache may be shared between users.
        Path(target).chmod(0o644)

    # Pooch would log one line per file to standard error.
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        pooch.retrieve(str(source), checksum, path.name, path.parent, downloader=copy_source)
    except KmxError:
        raise
    except ValueError as error:
        problem = f"{source} does not match its checksum: it is truncated, corrupt or another version."
        raise KmxError(f"{problem} The cache is unchanged.", remedy) from error
    except OSError as error:
        raise KmxError(f"Cannot write: {error.strerror or error}.", _CACHE_REMEDY, path=path) from error


@contextmanager
def translate_request_errors(url: str, remedy: str) -> Iterator[None]:
    """Convert the failure of a request for `url` to a KmxError with `remedy`."""
    import requests

    try:
        yield
    except requests.HTTPError as error:
        status = f"{error.response.status_code} {error.response.reason}" if error.response is not None else error
        raise KmxError(f"Cannot download {url}: the server returned HTTP {status}.", remedy) from error
    except requests.exceptions.ChunkedEncodingError as error:
        raise KmxError(f"The download of {url} was truncated. The cache is unchanged.", remedy) from error
    except (requests.ConnectionError, requests.Timeout) as error:
        reason = f"the host is unreachable, or the connection timed out after {TIMEOUT_SECONDS:g} seconds"
        reason = "the TLS handshake failed" if isinstance(error, requests.exceptions.SSLError) else reason
        raise HostUnreachableError(f"Cannot download {url}: {reason}.", remedy) from error
    except requests.RequestException as error:
        raise KmxError(f"Cannot download {url}: {str(error).rstrip('.')}.", remedy) from error
