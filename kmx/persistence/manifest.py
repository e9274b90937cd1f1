"""Schemas of the two manifests, format 1, which record the files that kmx wrote into an output directory.

`manifest.json` is committed, so it holds only what is equal on every machine. The local manifest is not: it covers
every file and has the config's path. Each stored key is an explicit alias, so renaming a field cannot change it.
"""

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from kmx.errors import KmxError

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"
LOCAL_MANIFEST_FILE = ".kmx-files.json"

_LEGACY_FIGURE_INDEX = "figures/.index.json"
# Files are replaced and deleted by their recorded names, so no name may resolve outside the directory.
_SAFE_NAME = re.compile(r"(figures/)?[^/\\:.\0][^/\\:\0]*")

type _FileNames = Annotated[list[str], AfterValidator(lambda names: [*filter(_SAFE_NAME.fullmatch, names)])]
type _DigestsByName = Annotated[
    dict[str, list[str]], AfterValidator(lambda digests: {n: d for n, d in digests.items() if _SAFE_NAME.fullmatch(n)})
]


def compute_digest(content: bytes) -> str:
    """Hash `content` with normalized line endings, which git may convert on checkout."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:32]


class _Versioned(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    format_version: Annotated[int, Field(alias="format")]


class Manifest(_Versioned, frozen=True):
    """The committed manifest. The fields with defaults are absent from those of 0.1.0."""

    deterministic_files: Annotated[_FileNames, Field(alias="repeatable")]
    volatile_files: Annotated[_FileNames, Field(alias="changing")]
    study_digest: Annotated[str, Field(alias="study")] = ""
    """A hash of the config and its input files."""
    file_digests: Annotated[dict[str, str], Field(alias="digests")] = {}
    """The digest of each deterministic file."""
    selected_combinations: Annotated[list[list[str]] | None, Field(alias="selected")] = None
    """The data set, algorithm and parameters of each combination that `select` chose."""
    config_path: Annotated[str | None, Field(alias="config")] = None
    """Relative to the output directory; None unless that path is equal in every copy of the project."""

    @property
    def file_names(self) -> list[str]:
        return [*self.deterministic_files, *self.volatile_files]


class LocalManifest(_Versioned, frozen=True):
    """The uncommitted manifest, new in 0.2.0."""

    config_path: Annotated[str | None, Field(alias="config")]
    """Relative to the output directory; None for a dict config."""
    study_digest: Annotated[str, Field(alias="study")]
    file_digests: Annotated[_DigestsByName, Field(alias="digests")]
    """A file also has its previous digest while it is being replaced."""


def encode_manifest(manifest: Manifest | LocalManifest) -> bytes:
    text = json.dumps(manifest.model_dump(), indent=1, ensure_ascii=False) + "\n"
    # In a JSON string, this error handler gives a valid escape for a lone surrogate.
    return text.encode(errors="backslashreplace")


def validate_format_version(text: str | bytes, max_version: int, path: Path) -> None:
    """Raise KmxError if the `format` key of the JSON `text`, read from `path`, exceeds `max_version`."""
    if (version := _Versioned.model_validate_json(text).format_version) > max_version:
        problem = f"A newer kmx wrote these results: the format is {version}; expected at most {max_version}."
        raise KmxError(problem, "Upgrade kmx, or choose another --out.", path=path)


def read_manifest(directory: Path) -> Manifest | None:
    """Return the manifest of `directory`, or None if it has none."""
    path = directory / MANIFEST_FILE
    if not os.path.lexists(path):
        return None
    try:
        validate_format_version(text := path.read_text("utf-8-sig"), FORMAT_VERSION, path)
        return Manifest.model_validate_json(text, by_name=False)
    except OSError, UnicodeError, ValidationError:
        remedy = "Restore or remove it, or choose another directory with --out."
        raise KmxError("This file is unreadable or invalid; expected a kmx manifest.", remedy, path=path) from None


def read_local_manifest(directory: Path) -> LocalManifest | None:
    """Return the local manifest of `directory`, or None if it is missing, invalid or of another format."""
    with suppress(OSError, ValueError):
        # Pydantic's parser would reject the lone surrogates of a config path that is not UTF-8.
        manifest = LocalManifest.model_validate(json.loads((directory / LOCAL_MANIFEST_FILE).read_bytes()))
        if manifest.format_version == FORMAT_VERSION:
            return manifest
    return None


def migrate_figure_index(directory: Path) -> dict[str, list[str]]:
    """Convert the figure index that 0.1.0 wrote in `directory` to file digests. A modified figure gets none."""
    digests = {}
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        index = (directory / _LEGACY_FIGURE_INDEX).read_bytes()
        for base_name, (_, sha256) in json.loads(index)["files"].items():
            name = f"figures/{base_name}"
            if _SAFE_NAME.fullmatch(name) and (directory / name).is_file():
                content = (directory / name).read_bytes()
                digests[name] = [compute_digest(content)] if hashlib.sha256(content).hexdigest() == sha256 else []
        digests[_LEGACY_FIGURE_INDEX] = [compute_digest(index)]
    return digests
