"""The SQLite store of finished runs. Only the command that holds the output directory's lock writes to it."""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kmx.errors import KmxError, suggest_name
from kmx.execution.lock import PRIVATE_DIRECTORY, supports_locking
from kmx.persistence.store import FORMAT_VERSION, decode_fit, encode_fit, migrate_store, read_format_version
from kmx.records import Outcome

STORE_FILE = Path(PRIVATE_DIRECTORY, "store.sqlite")
ANY_SEED = -1
"""The seed under which a seed-independent fit is stored."""

Entry = tuple[str, str, str, str]
"""The data set, algorithm and parameter text of runs.csv, and a cache key of those runs."""


class UnreadableStoreError(KmxError):
    """The store is corrupt or has an unsupported format."""


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """Convert I/O and database errors to a KmxError located at `path`."""
    try:
        yield
    except (sqlite3.OperationalError, OSError) as error:
        remedy = "Check the directory's free space and permissions, then run again: stored runs are kept."
        raise KmxError(f"Cannot use the store: {error}.", remedy, path=path) from error
    except (sqlite3.DatabaseError, zlib.error, json.JSONDecodeError) as error:
        remedy = "Run with --fresh to replace it."
        raise UnreadableStoreError(f"The store is corrupt: {error}.", remedy, path=path) from error


class Store:
    """Fits by cache key and seed. Their scores are keyed by `CacheKeys.compute_score_key`."""

    def __init__(self, path: Path, *, writable: bool = True) -> None:
        self.path = path
        with _translate_errors(path):
            if writable:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.open("ab").close()
            # Without locks, a reader must be read-only, or it would roll back a writer's journal as if after a crash.
            options = "mode=rw" if supports_locking(path) else f"mode={'rw' if writable else 'ro'}&nolock=1"
            # The journal mode stays at its default, because a write-ahead log is unsafe on network file systems.
            self._database = sqlite3.connect(f"{path.absolute().as_uri()}?{options}", uri=True, timeout=60)
            self._database.row_factory = sqlite3.Row
            try:
                if writable:
                    migrate_store(self._database)
                if (version := read_format_version(self._database)) != FORMAT_VERSION:
                    remedy = "Use the kmx that wrote it, or run with --fresh to replace it."
                    problem = f"The store has format {version}; expected {FORMAT_VERSION}."
                    raise UnreadableStoreError(problem, remedy, path=path)
            except BaseException:
                self.close()
                raise

    @classmethod
    def open_or_recreate(cls, path: Path) -> Store:
        """Open the store at `path`, replacing it with an empty one if it is unreadable."""
        with suppress(UnreadableStoreError), closing(cls(path)) as store, _translate_errors(path):
            if store._database.execute("PRAGMA quick_check").fetchone()[0] == "ok":
                return cls(path)
        with _translate_errors(path):
            path.unlink()
        return cls(path)

    def close(self) -> None:
        self._database.close()

    def load_inputs(self, code_key: str) -> list[dict[str, str]]:
        """Return each recorded state of the run-time inputs of the code whose hash is `code_key`."""
        with _translate_errors(self.path):
            rows = self._database.execute("SELECT digests FROM inputs WHERE code = ? ORDER BY number", (code_key,))
            return [json.loads(row[0]) for row in rows]

    def load_fits(self, key: str, seeds: Iterable[int]) -> dict[int, Outcome]:
        """Return the fits stored under `key` for `seeds` and ANY_SEED, by seed."""
        requested = {ANY_SEED, *seeds}
        with _translate_errors(self.path):
            rows = self._database.execute("SELECT * FROM fits WHERE key = ?", (key,))
            return {row["seed"]: decode_fit(row) for row in rows if row["seed"] in requested}

    def save_fits(
        self, fits: Iterable[tuple[str, int, Outcome]], inputs: Iterable[tuple[str, int, dict[str, str]]] = ()
    ) -> None:
        """Store `fits` and the `inputs` of their code in one transaction."""
        fit_rows = [encode_fit(*fit) for fit in fits]
        input_rows = [(code_key, index, json.dumps(digests)) for code_key, index, digests in inputs]
        with _translate_errors(self.path), self._database as database:
            database.executemany("INSERT OR REPLACE INTO inputs VALUES (?, ?, ?)", input_rows)
            database.executemany(f"INSERT OR REPLACE INTO fits VALUES ({','.join('?' * 11)})", fit_rows)

    def delete_fits(self, keys: Iterable[str]) -> None:
        with _translate_errors(self.path), self._database as database:
            database.executemany("DELETE FROM fits WHERE key = ?", [(key,) for key in keys])

    def load_entries(self) -> dict[Entry, list[int]]:
        """Return the seeds of each entry of the last study. Data that is resampled per seed has one key per seed."""
        with _translate_errors(self.path):
            return {row[:4]: json.loads(row[4]) for row in self._database.execute("SELECT * FROM entries")}

    def save_entries(self, entries: Mapping[Entry, list[int]]) -> None:
        if entries != self.load_entries():
            with _translate_errors(self.path), self._database as database:
                database.execute("DELETE FROM entries")
                rows = [(*entry, json.dumps(seeds)) for entry, seeds in entries.items()]
                database.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?)", rows)


def _open_for_reading(directory: str | Path) -> closing[Store]:
    path = Path(directory) / STORE_FILE
    with _translate_errors(path):
        if not path.is_file():
            remedy = "Pass the directory that contains runs.csv; in a fresh clone, run the study first."
            raise KmxError(f"No runs are stored here; expected {STORE_FILE}.", remedy, path=Path(directory))
    return closing(Store(path, writable=False))


def load_all_fits(directory: str | Path) -> dict[tuple[str, str, str, int], Outcome]:
    """Return the fits of the last study in `directory`, by data set, algorithm, params and seed as in runs.csv."""
    fits_by_run = {}
    with _open_for_reading(directory) as store:
        for (dataset, algorithm, params, key), seeds in store.load_entries().items():
            fits = store.load_fits(key, seeds)
            for seed in seeds:
                if fit := fits.get(seed) or fits.get(ANY_SEED):
                    fits_by_run[dataset, algorithm, params, seed] = replace(fit, scores={})
    return fits_by_run


def load_fit(
    folder: str | Path,
    dataset: str,
    algorithm: str,
    seed: int = 0,
    params: str | Mapping[str, Any] | None = None,
) -> Outcome:
    """Load one stored fit of the study last written to an output directory.

    Parameters
    ----------
    folder : str or path-like
        The study's output directory, such as ``results/my-study``.
    dataset, algorithm : str
        The names in runs.csv.
    seed : int, default=0
        The seed of the run.
    params : str or dict, optional
        Selects one parameter combination of a grid: the `params` text of runs.csv, or a dict with enough of its
        values to identify it.

    Returns
    -------
    Outcome
        With `labels` of shape (n_samples,), where -1 marks an outlier; `centers` of shape (n_clusters, n_features),
        or None if the algorithm has none; `iterations`, `converged`, `seconds` and `diagnostics`.

    Examples
    --------
    >>> import tempfile
    >>> import kmx
    >>> algorithm = {"use": "kmeans", "grid": {"n_clusters": [2, 3]}}
    >>> config = {"name": "demo", "datasets": ["iris"], "algorithms": [algorithm], "seeds": 1, "figures": []}
    >>> with tempfile.TemporaryDirectory() as out:
    ...     _ = kmx.run(config, out)
    ...     fit = kmx.load_fit(f"{out}/demo", "iris", "kmeans", params={"n_clusters": 2})
    >>> fit.labels.shape, fit.centers.shape
    ((150,), (2, 4))
    """
    with _open_for_reading(folder) as store:
        entries = store.load_entries()
        candidates = list(entries)
        if isinstance(params, Mapping):
            texts = dict.fromkeys(entry[2] for entry in candidates if entry[:2] == (dataset, algorithm))
            matches = [text for text in texts if params.items() <= json.loads(text).items()]
            params = matches[0] if len(matches) == 1 else json.dumps(dict(params))
        for index, (field, value) in enumerate({"data set": dataset, "algorithm": algorithm, "params": params}.items()):
            known = list(dict.fromkeys(entry[index] for entry in candidates))
            if value is None and len(known) > 1:
                raise KmxError(
                    f"'{algorithm}' has a grid, so params is required.", f"Pass params='{known[0]}' or another."
                )
            if value is not None and value not in known:
                raise KmxError(f"The study has no {field} '{value}'.", suggest_name(value, known))
            candidates = [entry for entry in candidates if value in (None, entry[index])]
        keys = [entry[3] for entry in candidates if seed in entries[entry]]
        fits = store.load_fits(keys[0], [seed]) if keys else {}
    if not fits:
        raise KmxError(f"Seed {seed} of that run is not stored.", "See runs.csv for the seeds and their status.")
    fit = fits.get(seed) or fits[ANY_SEED]
    assert fit.labels is not None
    return replace(fit, labels=fit.labels.astype(np.int64), scores={})
