"""Expand the entries under `datasets` into one DatasetSpec per data set: defaults, glob patterns and sweeps."""

import dataclasses
import glob
import math
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from kmx.config.document import KeyPath
from kmx.config.ranges import GridParser, format_params, iterate_combinations
from kmx.config.schema import (
    GENERATOR_SECTIONS,
    CallableEntry,
    DatasetEntry,
    VariationSection,
    expand_shorthand,
    get_callable_name,
)
from kmx.config.validation import ErrorCollector
from kmx.datasets.named import find_dataset_name, parse_repository_reference
from kmx.datasets.suite import list_collection, read_suite_index
from kmx.datasets.variations import VARIATION_SETTINGS, Variation
from kmx.errors import KmxError, suggest_name
from kmx.parameters import validate_parameters
from kmx.preprocessing import get_transformer_class
from kmx.readers.options import FileOptions

MAX_DATASETS = 10_000
FILE_KEYS = {option.name for option in dataclasses.fields(FileOptions)}

_LAYOUT_KEYS = {"header", "delimiter", "decimal", "encoding", "sheet"}
_PREPROCESSING_KEYS = {"scale", "steps"}
_ARRAY_KEYS = {*_PREPROCESSING_KEYS, *FILE_KEYS - _LAYOUT_KEYS}
_KEYS_BY_SOURCE = {
    "use": {*_PREPROCESSING_KEYS, "labeling"},
    "suite": {*_PREPROCESSING_KEYS, "labeling", "exclude", "max_rows"},
    "file": {*_PREPROCESSING_KEYS, *FILE_KEYS, "labels_file"},
    "files": {*_PREPROCESSING_KEYS, *FILE_KEYS, "labels_file"},
    "uci": {*_PREPROCESSING_KEYS, *FILE_KEYS},
    "openml": {*_ARRAY_KEYS, "version"},
    "loader": {*_ARRAY_KEYS, "params", "redraw"},
    "x": {*_ARRAY_KEYS, "y"},
    "matrix": {"holds", "label", "labels_file", "noise_label", *_LAYOUT_KEYS},
    "edges": {"holds", "symmetric", "labels_file", "noise_label", *_LAYOUT_KEYS},
    **{generator: {*_PREPROCESSING_KEYS, "redraw"} for generator in GENERATOR_SECTIONS},
}
_DEFAULT_KEYS = sorted(set().union(*_KEYS_BY_SOURCE.values()) - {"params", "y", "version", "exclude"})
_GENERATOR_SIZE_KEYS = {"rows": "n_samples", "columns": "n_features"}
_DATA_FILE_NAME = re.compile(
    r"(?![.~]|(readme|licen[cs]e)\.).+"
    r"\.(arff|csv|data?|feather|gz|mat|np[yz]|ods|parquet|tab|tsv|txt|xls[bmx]?)",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class DatasetSpec:
    """The specification of one data set, before it is loaded."""

    name: str
    key_path: KeyPath
    entry: DatasetEntry
    source: str
    """The key that selects the data source, such as `file` or `blobs`."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The arguments of the generator or loader."""
    file: Path | None = None
    group_name: str = ""
    """The name of the `files` entry that matched `file`, or of the `suite` entry or collection."""
    sweep_name: str = ""
    sweep_values: dict[str, Any] = field(default_factory=dict)
    variation: Variation | None = None


class DatasetParser:
    """Parses the `datasets` entries of one config, which share `defaults` and the MAX_DATASETS limit."""

    def __init__(
        self, defaults: dict[str, Any], directory: Path, errors: ErrorCollector, grid_parser: GridParser
    ) -> None:
        self._directory, self._errors, self._grid_parser = directory, errors, grid_parser
        self._dataset_count = 0
        for key in defaults.keys() - {*_DEFAULT_KEYS}:
            errors.add(("defaults", key), f"'{key}' is not valid under 'defaults'.", suggest_name(key, _DEFAULT_KEYS))
        allowed = {key: value for key, value in defaults.items() if key in _DEFAULT_KEYS}
        entry = errors.validate_section(DatasetEntry, allowed, ("defaults",))
        self._defaults = {key: getattr(entry, key) for key in entry.model_fields_set} if entry else {}
        if entry and entry.steps:
            self._defaults["steps"] = self._parse_builtin_steps(entry.steps, ("defaults",))

    def parse_entry(self, value: Any, key_path: KeyPath) -> list[DatasetSpec]:
        """Return the data sets of the entry `value`, or an empty list if its source or sweep is invalid."""
        if isinstance(value, str):
            value = _expand_dataset_shorthand(value)
        if isinstance(value, list):
            remedy = "Write {name: ..., X: ..., y: ...} for arrays, or {files: [...]} for files."
            self._errors.add(key_path, "A data set must be a name or a mapping; got a list.", remedy)
            return []
        entry = self._errors.validate_section(DatasetEntry, value, key_path, extra_keys=GENERATOR_SECTIONS)
        if entry and not _KEYS_BY_SOURCE.keys() & value.keys() and find_dataset_name(entry.name or ""):
            entry, value = entry.model_copy(update={"use": entry.name}), value | {"use": entry.name}
        if entry is None or not (source := self._find_source_key(entry, value, key_path)):
            return []
        allowed_keys = _KEYS_BY_SOURCE[source] | ({"redraw"} if entry.sweep else set())
        for key in sorted(entry.model_fields_set - allowed_keys - {"name", "sweep", source}):
            remedy = "Remove it, or give it a 'sweep' to resample." if key == "redraw" else "Remove it."
            self._errors.add((*key_path, key), f"'{key}' does not apply to a data set given by '{source}'.", remedy)
        update = {key: self._defaults[key] for key in (allowed_keys - value.keys()) & self._defaults.keys()}
        if entry.steps:
            update["steps"] = self._parse_builtin_steps(entry.steps, key_path)
        entry = entry.model_copy(update=update)
        with self._errors.capture_error((*key_path, source)):
            specs = self._expand_source(DatasetSpec(entry.name or "", key_path, entry, source), value[source])
            sweep = self._grid_parser.parse_grid(entry.sweep, (*key_path, "sweep"))
            total_count = self._dataset_count + len(specs) * math.prod(map(len, sweep.values()))
            if total_count > MAX_DATASETS:
                remedy = "Sweep fewer values, match fewer files, or split the study."
                raise KmxError(f"With this entry, the study has over {MAX_DATASETS:,} data sets.", remedy)
            self._dataset_count = total_count
            if len(sweep) < len(entry.sweep):
                return []
            members = [self._apply_sweep(spec, values) for spec in specs for values in iterate_combinations(sweep)]
            return [member for member in members if member] if all(members) else []
        return []

    def _parse_builtin_steps(self, values: list[Any], key_path: KeyPath) -> list[CallableEntry]:
        """Return the steps in `values` that name a built-in transformer with valid parameters."""
        steps = []
        for step_path, step in parse_steps(values, key_path, self._errors).items():
            with self._errors.capture_error(step_path):
                if step.is_external:
                    remedy = "Put other transformers under an algorithm's 'steps'."
                    raise KmxError(f"A data set accepts only built-in steps; got '{step.label}'.", remedy)
                validate_parameters(get_transformer_class(step.use.lower()), step.params)
                steps.append(step)
        return steps

    def _find_source_key(self, entry: DatasetEntry, value: dict[str, Any], key_path: KeyPath) -> str | None:
        sources = [key for key in _KEYS_BY_SOURCE if key in value]
        if len(sources) != 1:
            problem = f"A data set must have one source; got {' and '.join(sources) or 'none'}."
            keys = ", ".join("X" if key == "x" else key for key in _KEYS_BY_SOURCE)
            self._errors.add(key_path, problem, f"Give exactly one of: {keys}.")
            return None
        source = sources[0]
        if source not in GENERATOR_SECTIONS and getattr(entry, source) is None:
            if value[source] is None:
                self._errors.add((*key_path, source), f"'{source}' is empty.", "Give it a value.")
            return None
        return source

    def _expand_source(self, spec: DatasetSpec, value: Any) -> list[DatasetSpec]:
        """Complete `spec` from `value`, the value of its source key. `files` yields one spec per file."""
        source, entry = spec.source, spec.entry
        if section := GENERATOR_SECTIONS.get(source):
            settings = self._errors.validate_section(section, {} if value is None else value, (*spec.key_path, source))
            return [replace(spec, name=spec.name or source, settings=dict(settings))] if settings else []
        target = getattr(entry, source)
        if source == "files":
            files = self._match_files(target, entry.labels_file)
            return [replace(spec, name=name, file=file, group_name=spec.name) for name, file in _name_files(files)]
        if source == "suite":
            return _expand_suite(spec)
        if source in ("file", "matrix", "edges"):
            file = self._directory / Path(target).expanduser()
            if not file.exists() and re.search(r"[*?]", target):
                raise KmxError(f"'{source}' must name one file; got a pattern.", "For a pattern, use 'files'.")
            return [replace(spec, name=spec.name or _strip_suffixes(Path(target)) or target, file=file)]
        if source == "use" and ".py:" in target:
            raise KmxError(f"'use' must name a data set; got '{target}'.", "Name a function with 'loader'.")
        if source == "loader":
            name = spec.name or get_callable_name(target).removeprefix("load_").removeprefix("make_")
            return [replace(spec, name=name, settings=entry.params)]
        name = "data" if source == "x" else target
        if source in ("uci", "openml"):
            name = f"{source}-{target}" + (f"-v{entry.version}" if entry.version else "")
        return [replace(spec, name=spec.name or name)]

    def _match_files(self, patterns: list[str], labels_file: str | None) -> list[Path]:
        """Return the files that match `patterns` (globs or directories), excluding each match's `labels_file`."""
        files: list[Path] = []
        for pattern in patterns:
            target = self._directory / Path(pattern).expanduser()
            if target.is_dir():
                paths = (path for path in target.iterdir() if _DATA_FILE_NAME.fullmatch(path.name))
            elif target.is_file():
                paths = (path for path in [target])
            else:
                names = glob.iglob(str(Path(pattern).expanduser()), root_dir=self._directory, recursive=True)  # noqa: PTH207
                paths = (self._directory / name for name in names)
            matches = list(islice(filter(Path.is_file, paths), 2 * MAX_DATASETS + 1))
            if not matches:
                raise KmxError(f"No data file matches '{pattern}'.", "Paths are relative to the config.")
            files += sorted(matches, key=_build_natural_sort_key)
            if len(files) > 2 * MAX_DATASETS:
                return files
        label_files = {resolve_labels_path(labels_file, self._directory, file) for file in files if labels_file}
        if not (files := [file for file in dict.fromkeys(files) if file not in label_files]):
            raise KmxError("Every match of 'files' is also a 'labels_file'.", "Check both patterns.")
        return files

    def _apply_sweep(self, spec: DatasetSpec, combination: dict[str, Any]) -> DatasetSpec | None:
        """Return `spec` with one `combination` of sweep values applied, or None if a value is invalid."""
        if not combination:
            return spec
        key_path, error_count = (*spec.key_path, "sweep"), len(self._errors)
        section = GENERATOR_SECTIONS.get(spec.source)
        generator_keys = list(section.model_fields) if section else []
        settings, variation_settings = dict(spec.settings), {}
        for key, value in combination.items():
            # For a generator, `rows` and `columns` set the generated shape instead of subsampling.
            setting = _GENERATOR_SIZE_KEYS[key] if _GENERATOR_SIZE_KEYS.get(key) in generator_keys else key
            if setting in VARIATION_SETTINGS:
                variation_settings[key] = value
            elif setting in generator_keys or spec.source == "loader":
                settings[setting] = value
            else:
                remedy = suggest_name(key, [*generator_keys, *VARIATION_SETTINGS])
                self._errors.add((*key_path, key), f"This data set has no setting '{key}' to sweep.", remedy)
                return None
        variation = self._errors.validate_section(VariationSection, variation_settings, key_path)
        validated = self._errors.validate_section(section, settings, key_path) if section else settings
        if variation is None or validated is None or len(self._errors) > error_count:
            return None
        return replace(
            spec,
            name=f"{spec.name} ({format_params(combination)})",
            settings=dict(validated),
            sweep_name=spec.name,
            sweep_values=combination,
            variation=Variation(**dict(variation)) if variation_settings else None,
        )


def parse_steps(values: list[Any], key_path: KeyPath, errors: ErrorCollector) -> dict[KeyPath, CallableEntry]:
    """Return the valid items of `values`, the `steps` of the entry at `key_path`, by their key paths."""
    items = {(*key_path, "steps", index): expand_shorthand(value) for index, value in enumerate(values)}
    return {path: step for path, item in items.items() if (step := errors.validate_section(CallableEntry, item, path))}


def resolve_labels_path(pattern: str, directory: Path, data_file: Path) -> Path:
    """Resolve `pattern` against `directory`, replacing `{name}` by the name of `data_file` without suffixes."""
    return directory / Path(pattern.replace("{name}", _strip_suffixes(data_file))).expanduser()


def _expand_suite(spec: DatasetSpec) -> list[DatasetSpec]:
    """Return one spec with the source `use` for each data set that the `suite` entry of `spec` selects."""
    entry, index = spec.entry, read_suite_index()
    names = list(dict.fromkeys(name for collection in entry.suite or () for name in list_collection(collection)))
    excluded = set()
    for text in entry.exclude:
        if not (matches := [name for name in names if text.lower() in (name, *name.split("/"))]):
            raise KmxError(f"'exclude' names '{text}', which 'suite' does not select.", suggest_name(text, names))
        excluded.update(matches)
    names = [name for name in names if name not in excluded and index[name].n_rows <= (entry.max_rows or math.inf)]
    if not names:
        raise KmxError("'exclude' and 'max_rows' leave no data set.", "Exclude fewer, or raise 'max_rows'.")
    return [
        replace(
            spec,
            name=name,
            source="use",
            entry=entry.model_copy(update={"use": name}),
            group_name=spec.name or name.partition("/")[0],
        )
        for name in names
    ]


def _expand_dataset_shorthand(text: str) -> dict[str, Any]:
    if text in GENERATOR_SECTIONS:
        return {text: {}}
    if "*" in text or text.endswith("/"):
        return {"files": text}
    if (reference := parse_repository_reference(text)) and not _DATA_FILE_NAME.fullmatch(text):
        return dict([reference])
    return {"file" if "." in text else "use": text}


def _strip_suffixes(file: Path) -> str:
    return file.name.partition(".")[0] or file.name


def _build_natural_sort_key(path: Path) -> list[Any]:
    """Return a key that compares the digits in `path` numerically, so that s2 sorts before s10."""
    parts = re.split(r"([0-9]+)", path.as_posix())
    return [[int(part) if index % 2 else part.casefold() for index, part in enumerate(parts)], parts]


def _name_files(files: list[Path]) -> list[tuple[str, Path]]:
    """Pair each of `files` with its shortest unique name: the stem, extended by suffixes or parents as required."""
    candidates = [
        (stem := _strip_suffixes(file), file.stem, file.name, f"{file.parent.name}/{stem}", "/".join(file.parts[-3:]))
        for file in files
    ]
    counters = [Counter(names) for names in zip(*candidates, strict=True)]
    return [
        (next((name for name, counter in zip(names, counters, strict=True) if counter[name] == 1), names[0]), file)
        for names, file in zip(candidates, files, strict=True)
    ]
