"""Data sets of the UCI Machine Learning Repository, downloaded once through ucimlrepo."""

import hashlib
import json
import re
import socket
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kmx.citations import Citation
from kmx.datasets import download
from kmx.datasets.catalog import BUNDLED_DATASETS
from kmx.datasets.description import DatasetDescription
from kmx.errors import KmxError
from kmx.readers.file_parsing import read_table
from kmx.readers.loaded_file import load_table
from kmx.readers.options import FileOptions
from kmx.readers.table import DeclaredKind, Table
from kmx.records import Dataset

CACHE_FORMAT = 2
_TERMS = "CC BY 4.0, unless its UCI page states otherwise"
_MAX_ROW_COUNT_DEFICIT = 0.02
_DOWNLOAD_REMEDY = "download the table yourself and name it with 'file'"
_RETRY_REMEDY = f"Check the connection and try again, or {_DOWNLOAD_REMEDY}."


@dataclass(frozen=True)
class _CacheManifest:
    """The metadata of a cached table. It is written last, so its presence marks a complete download."""

    sha256: str
    source: str
    declared: dict[str, DeclaredKind]
    """The repository's declared kind of each column that is not a numeric feature."""
    notes: list[str]
    citation_fields: dict[str, str] = field(default_factory=dict)
    """BibTeX fields; absent from the caches of 0.2.0."""


def fetch_dataset(name_or_id: str | int) -> Path:
    """Return the path of the cached CSV file for `name_or_id`, downloading it if it is missing or corrupt."""
    return _load_or_download(name_or_id)[0]


def load_uci(name_or_id: str | int, options: FileOptions, mixed: bool = False) -> Dataset:
    """Load the data set `name_or_id` with the repository's column roles, unless `options` overrides them."""
    path, manifest = _load_or_download(name_or_id)
    file = load_table(_read_table(path, manifest, options), f"uci-{path.stem}", options, mixed)
    return replace(file.build_annotated_dataset(), source=manifest.source)


def describe_uci(name_or_id: str | int) -> DatasetDescription:
    path, manifest = _load_or_download(name_or_id)
    citation = Citation(f"uci-{path.stem}", "misc", manifest.citation_fields or {"title": manifest.source})
    table = _read_table(path, manifest, FileOptions())
    return DatasetDescription.from_table(f"uci/{path.stem}", table, _TERMS, (citation,))


def _read_table(path: Path, manifest: _CacheManifest, options: FileOptions) -> Table:
    table = read_table(path, replace(options, header=1, delimiter=","))
    columns = [replace(column, declared=manifest.declared.get(column.heading, "")) for column in table.columns]
    return replace(table, columns=columns, notes=table.notes + manifest.notes)


def _parse_name_or_id(name_or_id: str | int) -> str | int:
    """Return the id that `name_or_id` states or that its bundled namesake has, or else the name."""
    text = str(name_or_id).strip()
    if text.isdecimal() and len(text) < 10 and int(text):
        return int(text)
    if not any(map(str.isalpha, text)):
        raise KmxError(f"'{text}' is neither a UCI id nor a name.", "Give the id in the data set's UCI URL.")
    if not (entry := BUNDLED_DATASETS.get(text.lower())):
        return text
    if entry.uci_id is None:
        raise KmxError(f"UCI no longer offers {text}.", f"It needs no download: list '{text}' under datasets.")
    return entry.uci_id


def _load_or_download(name_or_id: str | int) -> tuple[Path, _CacheManifest]:
    directory, key = download.get_cache_directory() / f"uci-{CACHE_FORMAT}", _parse_name_or_id(name_or_id)
    id_path = directory / "names" / f"{quote(str(key).lower(), safe='')}.txt"
    with suppress(OSError, ValueError, TypeError):
        path = directory / f"{key if isinstance(key, int) else int(id_path.read_text())}.csv"
        manifest = _CacheManifest(**json.loads(path.with_suffix(".json").read_bytes()))
        if download.matches_checksum(path, f"sha256:{manifest.sha256}"):
            return path, manifest
    response = _request_dataset(key)
    uci_id = key if isinstance(key, int) else int(response.metadata.uci_id)
    table, manifest = _validate_response(uci_id, response)
    download.write_cache_file(path := directory / f"{uci_id}.csv", table)
    download.write_cache_file(path.with_suffix(".json"), json.dumps(asdict(manifest)))
    if key != uci_id:
        download.write_cache_file(id_path, str(uci_id))
    return path, manifest


def _validate_response(uci_id: int, response: Any) -> tuple[bytes, _CacheManifest]:
    """Return the table in `response` as CSV, and its manifest. Raise KmxError if the table is truncated."""
    frame, metadata = response.data.original, response.metadata
    n_rows, expected_rows, notes = len(frame), metadata.num_instances or 0, []
    if n_rows < expected_rows:
        # ucimlrepo does not detect a truncated table, but UCI also slightly overstates some row counts.
        is_close = expected_rows - n_rows <= _MAX_ROW_COUNT_DEFICIT * expected_rows
        if not (is_close and frame.equals(_request_dataset(uci_id).data.original)):
            raise KmxError(f"UCI data set {uci_id} arrived with {n_rows:,} of {expected_rows:,} rows.", _RETRY_REMEDY)
        notes.append(f"UCI states {expected_rows:,} rows, but its table has {n_rows:,}.")
    is_missing = frame.iloc[:, -1].isna()
    if is_missing.iloc[-1] and is_missing.sum() == 1 and metadata.has_missing_values != "yes":
        raise KmxError(f"UCI data set {uci_id} arrived with its last row truncated.", _RETRY_REMEDY)
    table = frame.to_csv(index=False, lineterminator="\n").encode()
    credit = [*(metadata.creators or ()), metadata.name, f"UCI Machine Learning Repository, id {uci_id}"]
    credit.append(metadata.dataset_doi and f"doi:{metadata.dataset_doi}")
    return table, _CacheManifest(
        sha256=hashlib.sha256(table).hexdigest(),
        source=", ".join(filter(None, credit)),
        declared=_map_declared_kinds(response.variables.to_dict("records")),
        notes=notes,
        citation_fields={
            "author": " and ".join(metadata.creators or ()),
            "title": metadata.name or f"Data set {uci_id}",
            "year": str(metadata.year_of_dataset_creation or ""),
            "howpublished": "UCI Machine Learning Repository",
            "doi": metadata.dataset_doi or "",
        },
    )


def _map_declared_kinds(variables: list[dict[str, Any]]) -> dict[str, DeclaredKind]:
    declared: dict[str, DeclaredKind] = {}
    for variable in variables:
        name, role, kind = variable["name"], variable["role"], variable.get("type")
        if role == "Target" and kind != "Continuous" and "the classes" not in declared.values():
            declared[name] = "the classes"
        elif role != "Feature":
            declared[name] = "not a feature"
        elif kind in ("Categorical", "Date"):
            declared[name] = "dates" if kind == "Date" else "categories"
    return declared


def _request_dataset(name_or_id: str | int) -> Any:
    from pandas import read_csv
    from ucimlrepo.fetch import DatasetNotFoundError, fetch_ucirepo

    # ucimlrepo has no timeout parameter, so the process-wide socket default is set instead.
    previous_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(download.TIMEOUT_SECONDS)
    try:
        response = fetch_ucirepo(id=name_or_id) if isinstance(name_or_id, int) else fetch_ucirepo(name=name_or_id)
        # ucimlrepo parses category names such as NA and None as missing values.
        if response.data.original.select_dtypes(exclude="number").isna().any(axis=None):
            url = response.metadata.data_url
            response.data["original"] = read_csv(url, dtype=str, keep_default_na=False, na_values=["", "NaN"])
        return response
    except DatasetNotFoundError as error:
        raise _build_not_found_error(name_or_id, str(error)) from error
    except TimeoutError as error:
        problem = f"UCI data set {name_or_id} timed out after {download.TIMEOUT_SECONDS:g} seconds."
        raise download.HostUnreachableError(problem, _RETRY_REMEDY) from error
    except (OSError, HTTPException) as error:
        error_type = download.HostUnreachableError if isinstance(error, ConnectionError) else KmxError
        raise error_type(f"Cannot download UCI data set {name_or_id}: {error}.", _RETRY_REMEDY) from error
    except (ValueError, LookupError, TypeError) as error:
        raise KmxError(
            f"Cannot parse the response for UCI data set {name_or_id}: {error!r:.200}.", _RETRY_REMEDY
        ) from error
    finally:
        socket.setdefaulttimeout(previous_timeout)


def _build_not_found_error(name_or_id: str | int, message: str) -> KmxError:
    """Classify `message`: ucimlrepo raises one exception type for an unknown id, a missing table and an outage."""
    if "not available for import" in message:
        return KmxError(
            f"UCI has data set {name_or_id}, but does not offer it for import.", f"Please {_DOWNLOAD_REMEDY}."
        )
    # "found in repository" is ucimlrepo's default message for any failure without a server message.
    is_unknown = re.search(r"(?i)not found|no such|not exist", message) and "found in repository" not in message
    remedy = "Check the id: it is the number in the data set's UCI URL."
    remedy = remedy if is_unknown else f"UCI may be down. Try again later, or {_DOWNLOAD_REMEDY}."
    return KmxError(f"UCI did not serve data set {name_or_id}: {message.rstrip('.')}.", remedy)
