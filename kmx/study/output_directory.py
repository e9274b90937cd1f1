"""Writing an output directory. A file is replaced or deleted only if kmx wrote it and it is unmodified."""

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from kmx.errors import KmxError, ValidationErrors
from kmx.execution.lock import PRIVATE_DIRECTORY
from kmx.formatting.phrases import format_list
from kmx.persistence.manifest import (
    FORMAT_VERSION,
    LOCAL_MANIFEST_FILE,
    MANIFEST_FILE,
    LocalManifest,
    Manifest,
    compute_digest,
    encode_manifest,
    migrate_figure_index,
    read_local_manifest,
    read_manifest,
)
from kmx.plan import Plan
from kmx.report.pages.study import list_report_paths
from kmx.study.contents import list_result_paths
from kmx.study.identity import (
    compute_study_digest,
    get_portable_config_path,
    get_relative_config_path,
    verify_same_study,
)
from kmx.system.atomic import check_writable, is_write_protected, translate_write_errors, write_file
from kmx.system.backups import BACKUP_DIRECTORY, find_backup_path

_IGNORE_FILE = ".gitignore"
# Part of the format: this line identifies the ignore files that kmx wrote.
_IGNORE_HEADER = "# Written by kmx: these differ from run to run."
_ALWAYS_IGNORED = (f"{PRIVATE_DIRECTORY}/", LOCAL_MANIFEST_FILE, f"{BACKUP_DIRECTORY}/", "figures/", "report.html")
_WRITER_THREAD_COUNT = 8
_MAX_LISTED_FILES = 10


class OutputDirectory:
    """The output directory of one study. The constructor writes nothing, and raises KmxError on a conflict."""

    def __init__(self, plan: Plan, path: Path) -> None:
        self.plan, self.path = plan, path
        self._study_digest = compute_study_digest(plan)
        self.inspect_files()

    def inspect_files(self) -> None:
        """Read the manifests, and raise KmxError if the results would replace a file that they do not list."""
        with translate_write_errors(self.path):
            # Listed before the manifests are read: a concurrent command records its files before it writes them.
            report = [name for name in list_report_paths(self.plan) if os.path.lexists(self.path / name)]
            results = [name for name in list_result_paths(self.plan) if os.path.lexists(self.path / name)]
            manifest, local = read_manifest(self.path), read_local_manifest(self.path)
            is_same_study = verify_same_study(self.plan, self._study_digest, self.path, manifest, local)
            self._digests = migrate_figure_index(self.path) | (local.file_digests if local else {})
            """The digests of each file as kmx wrote it."""
            self._owned_names = {*self._digests}
            """The files that kmx wrote, including those whose digests are unknown."""
            self._volatile_names = manifest.volatile_files if manifest else []
            if manifest:
                self._owned_names |= {*manifest.file_names, *([] if local else report)}
                for name, digest in manifest.file_digests.items():
                    self._digests[name] = [*self._digests.get(name, []), digest]
            if not is_same_study and (local or (manifest and manifest.study_digest)):
                self._digests = {}
            self._validate_targets([*results, *report])

    def _validate_targets(self, names: Iterable[str]) -> None:
        """Raise ValidationErrors if the manifests or any file in `names` cannot be written without loss."""
        errors = []

        def add_error(path: Path, problem: str, remedy: str = "Move it") -> None:
            remedy += ", choose another --out, or give the study another 'name'."
            errors.append(KmxError(problem, remedy, path=path))

        if not self.path.exists():
            check_writable(self.path / MANIFEST_FILE)
        for name in ("", PRIVATE_DIRECTORY, "figures", MANIFEST_FILE, LOCAL_MANIFEST_FILE):
            path, expects_file = self.path / name, name in (MANIFEST_FILE, LOCAL_MANIFEST_FILE)
            if is_write_protected(path):
                add_error(path, "Cannot write: the output path is write-protected.", "Allow writing")
            elif os.path.lexists(path) and path.is_dir() == expects_file:
                actual, expected = ("directory", "file") if expects_file else ("file", "directory")
                add_error(path, f"The output path is a {actual}; expected a {expected}.")
        for name in names:
            path = self.path / name
            if self._is_input(path):
                problem = "The study reads this file, and its results would overwrite it."
                add_error(path, problem, "Move the file, rename the table")
            elif os.path.lexists(path) and (path.is_dir() or not self._is_owned(name)):
                add_error(path, "kmx did not write this file, and the results would overwrite it.")
        if errors:
            raise ValidationErrors(errors[:_MAX_LISTED_FILES])

    def _is_owned(self, name: str) -> bool:
        """Check whether kmx wrote `name`, possibly in another letter case on a case-insensitive file system."""
        path = self.path / name
        aliases = (self.path / other for other in self._owned_names if other.casefold() == name.casefold())
        return name in self._owned_names or any(a.exists() and path.exists() and a.samefile(path) for a in aliases)

    def _is_input(self, path: Path) -> bool:
        return path.is_file() and _get_file_id(path) in self._input_ids

    @cached_property
    def _input_ids(self) -> set[tuple[int, int]]:
        return {
            _get_file_id(path) for path in (self.plan.config.path, *self.plan.input_files) if path and path.is_file()
        }

    def read_unmodified_file(self, name: str) -> bytes | None:
        """Return the content of the file `name`, or None unless it is still as kmx wrote it."""
        content = self._read_file(name)
        return content if content is not None and compute_digest(content) in self._digests.get(name, ()) else None

    def _read_file(self, name: str) -> bytes | None:
        with translate_write_errors(self.path / name):
            return (self.path / name).read_bytes() if (self.path / name).is_file() else None

    def write_files(
        self,
        deterministic: Mapping[str, str],
        volatile: Mapping[str, str],
        report: Mapping[str, bytes],
        selected_combinations: list[list[str]],
    ) -> list[str]:
        """Write the `deterministic`, `volatile` and `report` files and the manifests. Return notices for the user."""
        files = {name: text.encode() for name, text in {**deterministic, **volatile}.items()} | {**report}
        self._validate_targets(files)
        digests = {name: compute_digest(content) for name, content in files.items()}
        self._write_ignore_file(volatile)
        notices = self._remove_old_files(sorted(self._owned_names - files.keys()), digests)
        # Recorded first, so that kmx recognizes its files if it is killed while writing them.
        self._write_local_manifest({name: sorted({*self._digests.get(name, []), d}) for name, d in digests.items()})
        protected = [name for name in files if is_write_protected(self.path / name)]
        writable = {name: content for name, content in files.items() if name not in protected}
        # Each write waits for fsync, and the file system commits concurrent ones together.
        with ThreadPoolExecutor(_WRITER_THREAD_COUNT) as pool:
            list(pool.map(self._write_if_changed, writable, writable.values()))
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            deterministic_files=[*deterministic],
            volatile_files=[*volatile],
            study_digest=self._study_digest,
            file_digests={name: digests[name] for name in deterministic},
            selected_combinations=selected_combinations,
            config_path=get_portable_config_path(self.plan, self.path),
        )
        self._write_if_changed(MANIFEST_FILE, encode_manifest(manifest))
        retained = {name: self._digests[name] for name in protected if name in self._digests}
        self._write_local_manifest(retained | {name: [d] for name, d in digests.items() if name not in protected})
        if outdated := [name for name in protected if compute_digest(self._read_file(name) or b"") != digests[name]]:
            notices.append(f"Write-protected, and so NOT up to date: {self._format_paths(outdated)}.")
        return notices

    def _remove_old_files(self, stale_names: list[str], new_digests: Mapping[str, str]) -> list[str]:
        """Delete `stale_names`, and back up files that this or `new_digests` would destroy. Return notices."""
        notices, retained, unverified = [], [], []
        for name in [*stale_names, *new_digests]:
            path, content = self.path / name, self._read_file(name)
            if content is None and not path.is_symlink():
                continue
            digest = "" if content is None else compute_digest(content)
            is_unmodified = digest in self._digests.get(name, ())
            is_edited = not is_unmodified and name in self._digests
            if name in new_digests:
                if is_unmodified or digest == new_digests[name] or is_write_protected(path):
                    continue
            elif is_edited or is_write_protected(path) or self._is_input(path):
                retained.append(name)
                continue
            if is_unmodified:
                with translate_write_errors(path):
                    path.unlink()
            elif is_edited:
                notices.append(f"{path} was edited. Your version is now {self._move_to_backup(name)}.")
            else:
                self._move_to_backup(name)
                unverified.append(name)
        if unverified:
            notices.append(
                "Previous results that may contain your edits or belong to another study are now in "
                f"{self.path / BACKUP_DIRECTORY}: {format_list(unverified, _MAX_LISTED_FILES)}."
            )
        if retained:
            paths = self._format_paths(retained)
            notices.append(f"No longer results, but not deleted, being edited, write-protected or inputs: {paths}.")
        return notices

    def _move_to_backup(self, name: str) -> Path:
        """Move the file `name` to an unused path in the backup directory, and return that path."""
        target = find_backup_path(self.path, name)
        with translate_write_errors(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).rename(target)
        return target

    def _format_paths(self, names: list[str]) -> str:
        return format_list([str(self.path / name) for name in names], _MAX_LISTED_FILES)

    def _write_local_manifest(self, digests: dict[str, list[str]]) -> None:
        manifest = LocalManifest(
            format_version=FORMAT_VERSION,
            config_path=get_relative_config_path(self.plan, self.path),
            study_digest=self._study_digest,
            file_digests=digests,
        )
        self._write_if_changed(LOCAL_MANIFEST_FILE, encode_manifest(manifest))

    def _write_ignore_file(self, volatile_names: Iterable[str]) -> None:
        """List `volatile_names` in .gitignore. Preserve a file that the user wrote, and lines added to kmx's."""
        path = self.path / _IGNORE_FILE
        lines = (self._read_file(_IGNORE_FILE) or b"").decode(errors="surrogateescape").splitlines()
        if not os.path.lexists(path) or (lines[:1] == [_IGNORE_HEADER] and not is_write_protected(path)):
            generated = [_IGNORE_HEADER, *(f"/{name}" for name in (*_ALWAYS_IGNORED, *volatile_names))]
            known = {*generated, *(f"/{name}" for name in self._volatile_names)}
            text = "".join(f"{line}\n" for line in (*generated, *(line for line in lines if line not in known)))
            self._write_if_changed(_IGNORE_FILE, text.encode(errors="surrogateescape"))

    def _write_if_changed(self, name: str, content: bytes) -> None:
        if self._read_file(name) != content:
            write_file(self.path / name, content)


def _get_file_id(path: Path) -> tuple[int, int]:
    """Return the device and inode of `path`, which all links to a file share."""
    status = path.stat()
    return status.st_dev, status.st_ino
