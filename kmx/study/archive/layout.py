"""Mapping the paths of this machine to paths in an archive, in the file tree and in the config's text."""

import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from kmx.config.redaction import redact_paths
from kmx.errors import KmxError
from kmx.study.archive.files import StudyFiles, normalize_path

_EXTERNAL_DIRECTORY = "external"
_PROSE_KEYS = {"title", "description", "note", "claim"}
_PARAMETER_KEYS = {"params", "grid", "per_dataset"}
_SYSTEM_PREFIXES = ("/bin/", "/etc/", "/lib", "/opt/", "/proc/", "/sys/", "/usr/")


@dataclass(frozen=True)
class _PathValue:
    """A scalar of the config that is a path or a pattern."""

    path: Path
    suffix: str
    """What follows the path, such as `:MyClass` or a trailing slash."""
    directory: Path
    """The deepest existing directory that contains everything that the value can refer to."""
    is_portable: bool
    """Whether it stays valid when the project is moved."""


def _parse_path_value(text: str, config_directory: Path) -> _PathValue | None:
    match = re.fullmatch(r"([^\n\0]+?)((?<=\.py):[\w. ]+|/?)", text)
    if not match or not text.strip("./\\ "):
        return None
    expanded = Path(os.path.expanduser(match[1]))  # noqa: PTH111
    path, is_portable = normalize_path(config_directory / expanded), not expanded.is_absolute()
    directory = next(parent for parent in (path, *path.parents) if os.path.isdir(parent))  # noqa: PTH112
    if match[2].startswith(":") and os.path.isfile(path):  # noqa: PTH113
        # The siblings of a linked source file are those of its target.
        is_portable &= path == path.resolve()
        path = path.resolve()
        directory = next(parent for parent in path.parents if not (parent / "__init__.py").is_file())
    if str(path).startswith(_SYSTEM_PREFIXES) and os.path.isfile(path) and os.access(path, os.X_OK):  # noqa: PTH113
        # An installed program is a requirement of the study, not one of its files.
        return None
    is_path = directory != directory.parent or os.path.isfile(path)  # noqa: PTH113
    return _PathValue(path, match[2], directory, is_portable) if is_path else None


def _iterate_scalars(node: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[Any, tuple[str, ...]]]:
    """Yield each scalar value under `node` with the lowercase keys that lead to it."""
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            yield from _iterate_scalars(value, (*keys, str(key.value).lower()))
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _iterate_scalars(item, keys)
    else:
        yield node, keys


def _is_shared_directory(directory: Path) -> bool:
    """Return whether `directory` holds unrelated projects, as the home directory and its ancestors do."""
    return any(shared.resolve().is_relative_to(directory) for shared in (Path.home(), Path(tempfile.gettempdir())))


def _find_common_directory(paths: Iterable[Path]) -> Path:
    return Path(os.path.commonpath(list(paths)))


class ArchiveLayout:
    """Files keep their positions relative to the config. Those named by an absolute path go to `external/N/`.

    `package_paths` are the modules and packages to copy next to the config, where the study can import them.
    """

    def __init__(self, config_path: Path, files: StudyFiles, package_paths: Iterable[Path]) -> None:
        self._config_directory = directory = config_path.parent
        self._text = config_path.read_text("utf-8-sig")
        self._scalars = [
            (node, keys, None if keys[-1] in _PROSE_KEYS else _parse_path_value(node.value, directory))
            for node, keys in _iterate_scalars(yaml.compose(self._text, yaml.BaseLoader))
        ]
        values = [value for _, _, value in self._scalars if value]
        external = sorted({value.directory for value in values if not value.is_portable})
        package_paths = list(package_paths)
        nearby = [
            path.parent
            for path in files.named | files.observed
            if path.anchor == directory.anchor
            and not any(map(path.is_relative_to, [*external, *package_paths]))
            and not _is_shared_directory(_find_common_directory([path, directory]))
        ]
        portable = [value.directory for value in values if value.is_portable]
        required = [directory, *portable, *nearby, *([Path.cwd()] if files.uses_working_directory else [])]
        self._root = _find_common_directory(required)
        is_project_root = Path.cwd() == self._root
        self.working_directory = Path.cwd() if files.uses_working_directory or is_project_root else directory
        # Searched in order, so an external directory does not capture the project if it contains it.
        self._targets = {self._root: Path()}
        for source in external:
            if self.map_path(source) is None:
                self._targets[source] = Path(_EXTERNAL_DIRECTORY, str(len(self._targets)))
        self._package_targets = {path: directory.relative_to(self._root) / path.name for path in package_paths}
        outside = [path for path in files.observed if self.map_path(path) is None]
        self.omitted_files = sorted(
            path for path in outside if not (str(path).startswith(_SYSTEM_PREFIXES) or self.map_package_path(path))
        )
        """The files that user code read from outside the project."""

    def map_path(self, path: Path) -> Path | None:
        """Return the location in the archive of the absolute `path`, or None if it is outside the project."""
        return _map_by_prefix(path, self._targets)

    def map_package_path(self, path: Path) -> Path | None:
        return _map_by_prefix(path, self._package_targets)

    def format_relative_path(self, path: Path, start: Path) -> str:
        """Return the archive's copy of `path` relative to its copy of the directory `start`."""
        return Path(os.path.relpath(self.map_path(path) or "", self.map_path(start) or ".")).as_posix()

    def rewrite_config(self) -> tuple[str, bool]:
        """Return the config's text without absolute paths, and whether any value, not only a comment, changed."""
        replacements = {}
        for node, keys, value in self._scalars:
            if value and not value.is_portable:
                # Algorithms and metrics run in the working directory, and loaders in the config's.
                is_parameter = keys[0] in ("algorithms", "metrics") and _PARAMETER_KEYS & {*keys}
                start = self.working_directory if is_parameter else self._config_directory
                replacements[node.end_mark.index] = self.format_relative_path(value.path, start) + value.suffix
            elif keys[-1] in _PROSE_KEYS and redact_paths(node.value) != node.value:
                replacements[node.end_mark.index] = redact_paths(node.value)
        parts, position = [], 0
        for token in yaml.scan(self._text, yaml.BaseLoader):
            if isinstance(token, yaml.ScalarToken) and token.start_mark and token.end_mark:
                start_index, end_index = token.start_mark.index, token.end_mark.index
                scalar = self._text[start_index:end_index]
                if end_index in replacements:
                    scalar = json.dumps(replacements[end_index], ensure_ascii=False) + scalar[len(scalar.rstrip()) :]
                parts += [_redact_comments(self._text[position:start_index]), scalar]
                position = end_index
        return "".join([*parts, _redact_comments(self._text[position:])]), bool(replacements)

    def reject_machine_paths(self, text: bytes, path: Path) -> None:
        """Raise KmxError if `text`, the archived content of `path`, contains a directory of this machine."""
        directories = {*self._targets, *self._package_targets, *(file.parent for file in self.omitted_files)}
        private = [d for d in directories if not _is_shared_directory(d)] + [Path.home()]
        forms = {form for d in private if d != d.parent for form in (str(d), d.as_posix(), repr(str(d))[1:-1])}
        pattern = rb"(?<![\w.)}-])(?:%s)(?![\w-])" % b"|".join(re.escape(os.fsencode(form)) for form in sorted(forms))
        if forms and b"\0" not in text and (match := re.search(pattern, text)):
            problem = f"This line contains the absolute path {os.fsdecode(match[0])}, which the archive would reveal."
            remedy = "Make it relative to the file, or give it as a value of its own under 'params'."
            raise KmxError(problem, remedy, f"{path}:{text.count(b'\n', 0, match.start()) + 1}")


def _map_by_prefix(path: Path, targets: Mapping[Path, Path]) -> Path | None:
    return next(
        (target / path.relative_to(source) for source, target in targets.items() if path.is_relative_to(source)), None
    )


def _redact_comments(text: str) -> str:
    return re.sub("#(.*)", lambda match: "#" + redact_paths(f" {match[1]}")[1:], text)
