"""Finding the user's files that a study reads, and telling code from data."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.util import source_from_cache
from inspect import currentframe
from itertools import takewhile
from pathlib import Path
from traceback import walk_stack
from typing import Any

from platformdirs import user_cache_path

from kmx.config.loading import Config
from kmx.execution.dependency_tracker import parse_database_path
from kmx.execution.inputs import LIBRARY_SUFFIXES, Inputs
from kmx.execution.source_scan import scan_source
from kmx.fitting.user_files import FileReference, is_library_path
from kmx.plan import Plan
from kmx.records import CallableReference
from kmx.study.planning import build_plan

_CODE_SUFFIXES = {
    *(".py", ".pyx", ".sh", ".bat", ".ps1", ".r", ".jl", ".m", ".pl", ".js", ".java", ".jar"),
    *(".c", ".cc", ".cpp", ".h", ".hpp", ".f90", ".rs", ".exe", *LIBRARY_SUFFIXES),
}
_EXECUTABLE_SIGNATURES = (b"#!/", b"#! /", b"\x7fELF")


@dataclass
class StudyFiles:
    """Absolute paths. Symbolic links are not resolved, except in the paths of source files."""

    named: set[Path] = field(default_factory=set)
    """The files that the config names, and the local modules that they import."""
    observed: set[Path] = field(default_factory=set)
    """The other files that user code read."""
    uses_working_directory: bool = False
    """Whether an algorithm or a metric reads a path relative to the working directory."""


def normalize_path(path: str | Path) -> Path:
    """Make `path` absolute without resolving symbolic links."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def is_code_file(path: Path) -> bool:
    if path.suffix.lower() in _CODE_SUFFIXES:
        return True
    with path.open("rb") as file:
        return file.read(4).startswith(_EXECUTABLE_SIGNATURES)


def list_private_datasets(config: Config) -> set[str]:
    """Return the names of the data sets whose rows come from the user's files or loaders."""
    return {spec.name for spec in config.datasets if spec.file or spec.entry.loader}


def build_plan_with_reads(config_path: Path) -> tuple[Plan, set[Path]]:
    """Return the plan of `config_path`, and the files that user code, such as a loader, opened while it was built."""
    with _record_user_reads() as paths:
        return build_plan(config_path), paths


@contextmanager
def _record_user_reads() -> Iterator[set[Path]]:
    paths: set[Path] = set()
    is_active = True

    def handle_event(event: str, args: tuple[Any, ...]) -> None:
        if not is_active or event not in ("open", "sqlite3.connect", "ctypes.dlopen"):
            return
        if not isinstance(args[0], str | bytes | os.PathLike) or (event == "open" and args[2] & os.O_WRONLY):
            return
        path = parse_database_path(os.fsdecode(args[0])) if event == "sqlite3.connect" else os.fsdecode(args[0])
        callers = (frame.f_code for frame, _ in walk_stack(currentframe()))
        inner_callers = takewhile(lambda code: code is not build_plan_with_reads.__code__, callers)
        if any(not is_library_path(code.co_filename) and code.co_filename[0] != "<" for code in inner_callers):
            with suppress(ValueError):
                paths.add(normalize_path(source_from_cache(path) if path.endswith(".pyc") else path))

    sys.addaudithook(handle_event)
    try:
        yield paths
    finally:
        # An audit hook cannot be removed.
        is_active = False


def collect_study_files(
    plan: Plan, planning_reads: set[Path], recorded_inputs: dict[CallableReference, Inputs]
) -> StudyFiles:
    """Combine the inputs of `plan` with `planning_reads` and the `recorded_inputs` of its fits."""
    files = StudyFiles({*map(normalize_path, plan.input_files)}, {*planning_reads})
    file_references = [reference for reference in recorded_inputs if isinstance(reference, FileReference)]
    # The plan also lists sibling modules whose names merely occur in the source.
    files.named -= {path for reference in file_references for path, _ in reference.files}
    for code in file_references:
        files.named |= code.imported
        for directory in (code.path.parent, plan.config.directory):
            files.observed.update(normalize_path(directory / name) for name in scan_source(code).file_names)
    for reference, inputs in recorded_inputs.items():
        for kind, _, target in (name.partition(" ") for name in inputs):
            if kind == "beside" and isinstance(reference, FileReference):
                files.observed.add(normalize_path(reference.path.parent / target))
            elif kind == "file":
                files.observed.add(normalize_path(target))
                files.uses_working_directory |= not Path(target).is_absolute() and os.path.isfile(target)  # noqa: PTH113
    # Libraries keep fonts, models and downloads here, and recreate them.
    cache_directory = user_cache_path()
    files.observed = {path for path in files.observed if not path.is_relative_to(cache_directory)}
    files.observed = {
        path
        for path in files.observed - files.named - {plan.config.path}
        if os.path.isfile(path) and not is_library_path(str(path)) and "__pycache__" not in path.parts  # noqa: PTH113
    }
    return files
