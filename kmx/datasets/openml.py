"""Data sets of OpenML, downloaded once as ARFF files and verified by the checksum in their metadata.

scikit-learn's `fetch_openml` is not used, because it has no timeout and discards the declared column types.
"""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from pydantic import BaseModel, BeforeValidator, StringConstraints, ValidationError

from kmx.citations import Citation, get_citation
from kmx.datasets import download
from kmx.datasets.description import DatasetDescription
from kmx.errors import KmxError
from kmx.readers.file_parsing import read_table
from kmx.readers.loaded_file import load_table
from kmx.readers.options import FileOptions
from kmx.readers.table import Column, Table
from kmx.records import Dataset

API_URL = "https://www.openml.org/api/v1/json/data"

_NOT_FOUND_STATUS = 412
_RETRY_REMEDY = "Check the connection and try again, or download the table yourself and name it with 'file'."


def _split_names(value: Any) -> Any:
    """Parse `value`, which the API gives as a list or as comma-separated text, into a list."""
    items = value if isinstance(value, list) else [value or ""]
    return [name.strip("\"' ") for item in items for name in str(item).split(",") if name.strip()]


type _Names = Annotated[list[str], BeforeValidator(_split_names)]


class _Metadata(BaseModel):
    """The fields that kmx uses of OpenML's `data_set_description`."""

    id: int
    name: str
    version: int
    url: str
    md5_checksum: Annotated[str, StringConstraints(pattern="^[0-9a-fA-F]{32}$")]
    status: str = "active"
    licence: str | None = None
    citation: str | None = None
    default_target_attribute: _Names = []
    ignore_attribute: _Names = []
    row_id_attribute: _Names = []


def fetch_dataset(name_or_id: str | int, version: int | None = None) -> Path:
    """Return the path of the cached ARFF file for `name_or_id`, downloading it if it is missing or corrupt."""
    return _load_or_download(name_or_id, version)[0]


def load_openml(name_or_id: str | int, version: int | None, options: FileOptions, mixed: bool = False) -> Dataset:
    """Load a data set with OpenML's column roles, unless `options` overrides them."""
    table, metadata = _read_table(name_or_id, version, options)
    if options.label is None and all(column.declared != "the classes" for column in table.columns):
        options = replace(options, label="none")
    dataset = load_table(table, f"openml-{metadata.id}", options, mixed).build_annotated_dataset()
    return replace(dataset, source=f"{metadata.name}, version {metadata.version}, OpenML, id {metadata.id}")


def describe_openml(name_or_id: str | int, version: int | None = None) -> DatasetDescription:
    table, metadata = _read_table(name_or_id, version, FileOptions())
    fields = {
        "title": metadata.name,
        "howpublished": f"OpenML data set {metadata.id}, version {metadata.version}",
        "note": " ".join((metadata.citation or "").split()),
        "url": f"https://www.openml.org/d/{metadata.id}",
    }
    citations = Citation(f"openml-{metadata.id}", "misc", fields), get_citation("vanschoren2013")
    return DatasetDescription.from_table(f"openml/{metadata.id}", table, metadata.licence, citations)


def _read_table(name_or_id: str | int, version: int | None, options: FileOptions) -> tuple[Table, _Metadata]:
    path, metadata = _load_or_download(name_or_id, version)
    table, targets = read_table(path, options), metadata.default_target_attribute
    label = next((c for c in table.columns if c.heading in targets and c.declared == "categories"), None)
    excluded = {*targets, *metadata.ignore_attribute, *metadata.row_id_attribute}

    def declare_role(column: Column) -> Column:
        if column.heading not in excluded:
            return column
        return replace(column, declared="the classes" if column is label else "not a feature")

    notes = [] if metadata.status == "active" else [f"OpenML marks this version as {metadata.status}."]
    return replace(table, columns=[*map(declare_role, table.columns)], notes=table.notes + notes), metadata


def _load_or_download(name_or_id: str | int, version: int | None) -> tuple[Path, _Metadata]:
    key = str(name_or_id).strip().lower()
    is_id = bool(re.fullmatch("[0-9]+", key))
    if is_id and version is not None:
        raise KmxError(f"The OpenML id {key} already identifies a version.", "Remove 'version', or give a name.")
    directory = download.get_cache_directory() / "openml-1"
    # The metadata is cached under the requested name too, so that a name keeps resolving to one version.
    metadata_path = directory / (f"{key}.json" if is_id else f"names/{quote(key, safe='')}@{version or ''}.json")
    with suppress(OSError, ValidationError):
        metadata = _Metadata.model_validate_json(metadata_path.read_bytes())
        if download.matches_checksum(path := directory / f"{metadata.id}.arff", f"md5:{metadata.md5_checksum}"):
            return path, metadata
    try:
        dataset_id = key if is_id else _find_dataset_id(key, version)
        metadata = _Metadata.model_validate(_request_json(str(dataset_id), key)["data_set_description"])
    except (ValidationError, LookupError, TypeError) as error:
        raise KmxError(f"Cannot parse OpenML's metadata for '{key}'.", _RETRY_REMEDY) from error
    path = directory / f"{metadata.id}.arff"
    download.download_file(metadata.url, path, f"md5:{metadata.md5_checksum}", _RETRY_REMEDY)
    for target in {metadata_path, path.with_suffix(".json")}:
        download.write_cache_file(target, metadata.model_dump_json())
    return path, metadata


def _find_dataset_id(name: str, version: int | None) -> int:
    """Return the id of `version` of the data set `name`; by default, of its earliest active version."""
    filters = f"data_version/{version}/status/all" if version else "status/active"
    listing = _request_json(f"list/data_name/{quote(name, safe='')}/{filters}", name)["data"]["dataset"]
    return sorted((entry["version"], entry["did"]) for entry in listing)[0][1]


def _request_json(endpoint: str, name: str) -> Any:
    import requests

    with download.translate_request_errors(url := f"{API_URL}/{endpoint}", _RETRY_REMEDY):
        response = requests.get(url, timeout=download.TIMEOUT_SECONDS)
        if response.status_code == _NOT_FOUND_STATUS:
            remedy = "Check the name and version, or give the id in the data set's OpenML URL."
            raise KmxError(f"OpenML has no data set '{name}'.", remedy)
        response.raise_for_status()
        return response.json()
