"""A cache of the most recent embeddings, so that clustering a file again with other options is quick."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from platformdirs import user_cache_path

from kmx.errors import KmxError
from kmx.system.atomic import remove_stale_temporary_files, replace_atomically

_MAX_ENTRIES = 8


def load_or_compute(key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Return the array cached under `key`, or else cache and return the result of `compute`."""
    directory = user_cache_path("kmx") / "embeddings"
    path = directory / f"{key}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(path))
    array = compute()
    with suppress(OSError, KmxError):
        # Embeddings reveal much of their texts, so only the user may read them.
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        remove_stale_temporary_files(directory)
        with replace_atomically(path) as temporary_path:
            np.save(temporary_path, array)
        for old_path in sorted(directory.glob("[0-9a-f]*.npy"), key=lambda path: path.stat().st_mtime)[:-_MAX_ENTRIES]:
            old_path.unlink()
    return array
