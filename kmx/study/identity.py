"""Deciding whether an output directory holds this study, possibly edited or moved, or a different one."""

import csv
import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from kmx.config.redaction import redact_value
from kmx.errors import KmxError
from kmx.formatting.phrases import format_list
from kmx.persistence.manifest import LocalManifest, Manifest
from kmx.persistence.results import RUNS_FILE
from kmx.plan import Plan
from kmx.report.tables.sheets import escape_csv_text
from kmx.system import bundled

_CHUNK_BYTES = 2**22


def compute_study_digest(plan: Plan) -> str:
    """Hash the config of `plan` and its input files, independently of their location."""
    config = plan.config
    parts = [json.dumps(redact_value(config.values), sort_keys=True)]
    parts += sorted({_hash_file(path) for path in {path.resolve() for path in plan.input_files}})
    if config.path is None:
        parts += [dataset.digest for dataset in plan.datasets.values()]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]


def _hash_file(path: Path) -> str:
    digest = hashlib.sha256()
    with suppress(OSError), path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            # Line endings differ between checkouts.
            digest.update(chunk.replace(b"\r", b""))
    return digest.hexdigest()


def get_relative_config_path(plan: Plan, directory: Path) -> str | None:
    """Return the config's path relative to `directory`, which stays valid when the whole project is moved."""
    if plan.config.path is None:
        return None
    try:
        return os.path.relpath(plan.config.path.resolve(), directory.resolve())
    except ValueError:  # On another drive.
        return str(plan.config.path.resolve())


def get_portable_config_path(plan: Plan, directory: Path) -> str | None:
    """Return the config's POSIX path relative to `directory`, or None if it is outside the parent of `--out`."""
    config, project = plan.config.path and plan.config.path.resolve(), directory.resolve().parent.parent
    if not config or config.parent == bundled.CONFIG_DIRECTORY.resolve() or project == project.parent:
        return None
    return Path(os.path.relpath(config, directory.resolve())).as_posix() if project in config.parents else None


def verify_same_study(
    plan: Plan, study_digest: str, directory: Path, manifest: Manifest | None, local_manifest: LocalManifest | None
) -> bool:
    """Return True if `directory` certainly holds the study of `plan`, and False if it probably does.

    Raises KmxError if it holds a different study.
    """
    path = plan.config.path
    records = [record for record in (local_manifest, manifest) if record]
    if not records or any(record.study_digest == study_digest for record in records):
        return True
    recorded_paths = (directory / record.config_path for record in records if record.config_path)
    if previous_path := next(filter(Path.is_file, recorded_paths), None):
        if path and path.samefile(previous_path):
            return True
        raise _build_conflict_error(directory, f"from {previous_path.resolve()}")
    datasets, algorithms = _read_run_names(directory)
    new_datasets = {escape_csv_text(name) for name in plan.datasets}
    new_algorithms = {escape_csv_text(algorithm.name) for algorithm in plan.algorithms}
    is_related = bool(datasets & new_datasets and algorithms & new_algorithms)
    if local_manifest and local_manifest.config_path is None and path is None:
        # A dict config has no path to identify it.
        if datasets <= new_datasets and algorithms <= new_algorithms:
            return True
        is_related |= bool(plan.config.header.name or datasets == new_datasets)
    if datasets and not is_related:
        description = f"of {format_list(sorted(algorithms), 3)} on {format_list(sorted(datasets), 3)}"
        raise _build_conflict_error(directory, description)
    return False


def _read_run_names(directory: Path) -> tuple[set[str], set[str]]:
    """Return the data set names and the algorithm names in the runs.csv of `directory`."""
    datasets, algorithms = set(), set()
    with (
        suppress(OSError, csv.Error, KeyError),
        (directory / RUNS_FILE).open(encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        for row in csv.DictReader(file, restval=""):
            datasets.add(row["dataset"])
            algorithms.add(row["algorithm"])
    return datasets, algorithms


def _build_conflict_error(directory: Path, description: str) -> KmxError:
    problem = f"The output directory contains the results of a different study, {description}."
    remedy = "Give this config a unique 'name', or choose another --out. To replace them, delete the directory."
    return KmxError(problem, remedy, path=directory)
