"""Gagolewski's benchmark suite for clustering algorithms, version 1.1.0. `suite.json` has its sizes and checksums."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from kmx.citations import get_citation
from kmx.datasets.description import DatasetDescription
from kmx.datasets.download import download_file, get_cache_directory, matches_checksum
from kmx.errors import KmxError, suggest_name
from kmx.records import OUTLIER, Dataset

BASE_URL = "https://github.com/gagolews/clustering-data-v1/raw/v1.1.0"
COLLECTIONS = ("fcps", "graves", "other", "sipu", "uci", "wut")
SUITE_CITATION_KEYS = ("gagolewski2022", "gagolewski2022suite")

_CACHE_SUBDIRECTORY = "clustering-data-v1.1.0"
_MAX_CONCURRENT_DOWNLOADS = 6
_NOISE_LABEL = 0
_SEVERAL_LABELINGS_NOTE = (
    "Has several reference labelings. Each external metric scores a run against the closest one (its best value); "
    "the number of classes is that of the first."
)


@dataclass(frozen=True)
class SuiteEntry:
    n_rows: int
    n_features: int
    class_counts: list[int]
    citation_keys: list[str]
    sha256: list[str]
    """The checksum of the data file, then of each labels file."""
    author: str = ""
    """The author of a data set that has no publication."""
    terms: str = "research use only"


@cache
def read_suite_index() -> dict[str, SuiteEntry]:
    """Return the entries of the suite by name, such as `sipu/flame`."""
    index = json.loads(Path(__file__).with_name("suite.json").read_bytes())
    return {name: SuiteEntry(**fields) for name, fields in index.items()}


def list_collection(collection: str) -> list[str]:
    """Return the names of the data sets in `collection`, which is one of COLLECTIONS or `all`."""
    key = collection.lower().strip("/")
    if key not in (*COLLECTIONS, "all"):
        remedy = f"List it as '{key}'." if key in read_suite_index() else suggest_name(key, [*COLLECTIONS, "all"])
        raise KmxError(f"The suite has no collection '{collection}'.", remedy)
    return [name for name in read_suite_index() if key in ("all", name.partition("/")[0])]


def describe_suite_dataset(name: str) -> DatasetDescription:
    entry = read_suite_index()[name]
    citations = tuple(map(get_citation, [*entry.citation_keys, *SUITE_CITATION_KEYS]))
    summary = entry.author and f"By {entry.author}"
    return DatasetDescription(
        name, entry.n_rows, entry.n_features, tuple(entry.class_counts), entry.terms, citations, summary
    )


def _list_checksums(name: str) -> dict[str, str]:
    """Return the checksum of each file of the data set `name`, by its path in the suite."""
    entry = read_suite_index()[name]
    kinds = ["data", *(f"labels{index}" for index in range(len(entry.class_counts)))]
    return {f"{name}.{kind}.gz": f"sha256:{digest}" for kind, digest in zip(kinds, entry.sha256, strict=True)}


def _locate_source() -> tuple[str | Path, str]:
    """Return the base URL or directory of the suite's files, and the remedy for a failed download."""
    if not (mirror := os.environ.get("KMX_DATA_MIRROR", "").strip()):
        return BASE_URL, "Check the connection and try again, or set KMX_DATA_MIRROR to a copy of the suite."
    remedy = "Check that KMX_DATA_MIRROR is a directory or URL with a copy of clustering-data-v1 at tag v1.1.0."
    if "://" in mirror and not mirror.startswith("file:"):
        return mirror.rstrip("/"), remedy
    try:
        return Path.from_uri(mirror) if mirror.startswith("file:") else Path(mirror).expanduser(), remedy
    except (ValueError, RuntimeError) as error:
        raise KmxError(f"KMX_DATA_MIRROR is invalid: {error}.", remedy) from error


def fetch_suite_files(names: Iterable[str]) -> Path:
    """Download the files of the data sets `names` that are missing or corrupt, and return their cache directory."""
    directory = get_cache_directory() / _CACHE_SUBDIRECTORY
    checksums = {file: checksum for name in names for file, checksum in _list_checksums(name).items()}
    if missing := [file for file, checksum in checksums.items() if not matches_checksum(directory / file, checksum)]:
        from concurrent.futures import ThreadPoolExecutor

        base, remedy = _locate_source()

        def fetch_file(file: str) -> None:
            source = base / file if isinstance(base, Path) else f"{base}/{file}"
            download_file(source, directory / file, checksums[file], remedy)

        # The first file is fetched alone, so that an unreachable host costs one timeout.
        fetch_file(missing[0])
        with ThreadPoolExecutor(_MAX_CONCURRENT_DOWNLOADS) as executor:
            list(executor.map(fetch_file, missing[1:]))
    return directory


def load_suite_dataset(name: str, labeling: int | None = None) -> Dataset:
    """Load the data set `name` with all its reference labelings, or only the one whose index is `labeling`."""
    entry = read_suite_index()[name]
    if labeling is not None and labeling >= (count := len(entry.class_counts)):
        raise KmxError(f"'labeling' must be at most {count - 1} for {name}; got {labeling}.", "The first is 0.")
    directory = fetch_suite_files([name])
    data_file, *label_files = (directory / file for file in _list_checksums(name))
    selected_files = label_files if labeling is None else [label_files[labeling]]
    raw_labelings = (np.loadtxt(file, dtype=np.int64) for file in selected_files)
    y, *alternatives = (np.where(labels == _NOISE_LABEL, OUTLIER, labels - 1) for labels in raw_labelings)
    notes = [_SEVERAL_LABELINGS_NOTE] if alternatives else []
    if len(selected_files) < len(label_files):
        notes.append(f"Scored against reference labeling {labeling} only.")
    return Dataset(
        name,
        np.loadtxt(data_file, ndmin=2),
        y,
        class_names=tuple(str(code + 1) for code in range(y.max() + 1)),
        feature_names=tuple(f"x{j + 1}" for j in range(entry.n_features)),
        source=f"{name} of Gagolewski's benchmark suite 1.1.0, doi:10.5281/zenodo.7088171, {entry.terms}",
        notes=tuple(notes),
        alternative_labelings=tuple(alternatives),
    )
