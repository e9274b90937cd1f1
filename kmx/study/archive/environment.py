"""Pinning the Python environment of a study. What no package index serves is packed as a wheel or as source."""

import csv
import hashlib
import io
import json
import zipfile
from base64 import urlsafe_b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kmx.datasets.catalog import BUNDLED_DATASETS
from kmx.errors import KmxError
from kmx.fitting.user_files import find_package
from kmx.study.dependencies import find_distributions
from kmx.system import bundled

WHEEL_DIRECTORY = "wheels"

_KMX_ROOT = Path(__file__).parents[2]
_METADATA_FILES = ("METADATA", "WHEEL", "entry_points.txt", "top_level.txt")


@dataclass
class Environment:
    requirements: list[str] = field(default_factory=list)
    """The lines of requirements.txt."""
    wheels: dict[str, bytes] = field(default_factory=dict)
    """By path in the archive."""
    source_paths: list[Path] = field(default_factory=list)
    """The user's modules and packages that are on PYTHONPATH or installed as editable."""


def collect_environment(packages: Iterable[str]) -> Environment:
    """Pin kmx, the top-level `packages` and all that they require, at their installed versions."""
    if not (roots := find_distributions("kmx")):
        raise KmxError("kmx is not installed, so its dependencies are unknown.", "Install it with pip, and try again.")
    environment = Environment()
    for package in packages:
        roots += (distributions := find_distributions(package))
        if all(map(_is_editable, distributions)) and (spec := find_package(package)):
            environment.source_paths += map(Path, spec.submodule_search_locations or filter(None, [spec.origin]))
    for name, distribution in sorted(_resolve_dependencies(roots).items()):
        origin = _read_origin(distribution)
        # The name kmx on PyPI belongs to another project, so kmx is always packed.
        if name == "kmx" or (origin.get("url", "").startswith("file:") and not _is_editable(distribution)):
            files = _list_kmx_files() if name == "kmx" else _list_installed_files(distribution)
            file_name, content = _build_wheel(distribution, dict(files))
            environment.wheels[f"{WHEEL_DIRECTORY}/{file_name}"] = content
            environment.requirements.append(f"./{WHEEL_DIRECTORY}/{file_name}")
        elif vcs := origin.get("vcs_info"):
            fragment = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
            environment.requirements.append(f"{name} @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}{fragment}")
        elif not _is_editable(distribution):
            environment.requirements.append(
                f"{name} @ {origin['url']}" if origin else f"{name}=={distribution.version}"
            )
    return environment


def _read_origin(distribution: metadata.Distribution) -> dict[str, Any]:
    """Return the direct URL from which `distribution` was installed; empty if it came from an index."""
    # conda records the directory in which its package was built.
    is_conda_package = (distribution.read_text("INSTALLER") or "").strip() == "conda"
    return {} if is_conda_package else json.loads(distribution.read_text("direct_url.json") or "{}")


def _is_editable(distribution: metadata.Distribution) -> bool:
    return bool(_read_origin(distribution).get("dir_info", {}).get("editable"))


def _resolve_dependencies(roots: Iterable[metadata.Distribution]) -> dict[str, metadata.Distribution]:
    """Return `roots` and the installed distributions that they require, transitively, by canonical name."""
    resolved: dict[str, metadata.Distribution] = {}
    pending, visited = [(distribution, "") for distribution in roots], set()
    while pending:
        distribution, extra = pending.pop()
        if (key := (canonicalize_name(distribution.name), extra)) in visited:
            continue
        visited.add(key)
        resolved[key[0]] = distribution
        for requirement in map(Requirement, distribution.requires or ()):
            if not requirement.marker or requirement.marker.evaluate({"extra": extra}):
                with suppress(metadata.PackageNotFoundError):
                    dependency = metadata.distribution(requirement.name)
                    pending += [(dependency, name) for name in ("", *requirement.extras)]
    return resolved


def list_package_files(root: Path) -> list[Path]:
    """Return the file `root` or the files under it, without bytecode, caches and hidden files."""
    paths = sorted(filter(Path.is_file, root.rglob("*"))) if root.is_dir() else [root]
    return [
        path
        for path in paths
        if not any(part.startswith((".", "__pycache__")) for part in path.relative_to(root).parts)
    ]


def _list_kmx_files() -> Iterator[tuple[str, Path]]:
    for path in list_package_files(_KMX_ROOT):
        yield path.relative_to(_KMX_ROOT.parent).as_posix(), path
    # A checkout's data and configs directories may also hold the user's own files, so they are not copied whole.
    for name in ("README.md", *(entry.file for entry in BUNDLED_DATASETS.values() if not entry.package)):
        yield f"kmx/_bundled/data/{name}", bundled.DATA_DIRECTORY / name


def _list_installed_files(distribution: metadata.Distribution) -> Iterator[tuple[str, Path]]:
    for file in distribution.files or ():
        if file.parts[0] != ".." and not file.parts[0].endswith(".dist-info") and "__pycache__" not in file.parts:
            yield file.as_posix(), Path(str(file.locate()))


def _build_wheel(distribution: metadata.Distribution, files: dict[str, Path]) -> tuple[str, bytes]:
    """Return the name and content of a wheel with the metadata of `distribution` and `files`, by name in the wheel."""
    stem = f"{canonicalize_name(distribution.name).replace('-', '_')}-{distribution.version}"
    contents = {name: path.read_bytes() for name, path in files.items()}
    for name in _METADATA_FILES:
        if text := distribution.read_text(name):
            contents[f"{stem}.dist-info/{name}"] = text.encode()
    record, record_name = io.StringIO(), f"{stem}.dist-info/RECORD"
    writer = csv.writer(record, lineterminator="\n")
    for name, content in contents.items():
        digest = urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        writer.writerow([name, f"sha256={digest}", len(content)])
    writer.writerow([record_name, "", ""])
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in (contents | {record_name: record.getvalue().encode()}).items():
            wheel.writestr(name, content)
    lines = (distribution.read_text("WHEEL") or "").splitlines()
    tags = [line.removeprefix("Tag:").strip() for line in lines if line.startswith("Tag:")] or ["py3-none-any"]
    return f"{stem}-{tags[-1]}.whl", buffer.getvalue()
