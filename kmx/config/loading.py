"""Locate a config, validate its structure and normalize it to an immutable Config."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from types import MappingProxyType
from typing import Any

from pydantic import BaseModel

from kmx.config.algorithms import ParsedAlgorithm, parse_algorithm, resolve_variants
from kmx.config.dataset_specs import DatasetParser, DatasetSpec
from kmx.config.document import Document, KeyPath, convert_dict, read_yaml
from kmx.config.figures import FigureEntry, parse_figure
from kmx.config.ranges import GridParser
from kmx.config.relative_keys import get_parameter_name
from kmx.config.schema import MAX_RUNS, Header, MetricEntry, SelectionEntry, expand_shorthand
from kmx.config.tables import ClaimEntry, TableEntry
from kmx.config.validation import ErrorCollector
from kmx.errors import KmxError, suggest_name
from kmx.system import bundled

ConfigSource = str | PathLike[str] | Mapping[str, Any]

_CASE_SENSITIVE_SECTIONS = {
    "params",
    "grid",
    "at",
    "sweep",
    "per_dataset",
    "per_dataset_grid",
    "labels",
    "quoted",
    "readings",
}
_METRIC_KEYS = {"select", "quoted", "metrics", "percent", "metric", "versus_metric", "beside"}


@dataclass(frozen=True)
class Config:
    """The valid entries of a config, by key path."""

    name: str
    path: Path | None
    """None for a dict config."""
    directory: Path
    """The base of relative paths."""
    values: Any
    """The whole document before validation, with lowercase keys."""
    header: Header
    datasets: Sequence[DatasetSpec]
    algorithms: Mapping[KeyPath, ParsedAlgorithm]
    selection: SelectionEntry
    metrics: Mapping[KeyPath, MetricEntry]
    tables: Mapping[KeyPath, TableEntry]
    claims: Mapping[KeyPath, ClaimEntry]
    figures: Mapping[KeyPath, FigureEntry]

    @cached_property
    def group_members(self) -> Mapping[str, list[str]]:
        """The data set names in each sweep and each named `files` entry."""
        members: dict[str, list[str]] = {}
        for spec in self.datasets:
            for group_name in filter(None, (spec.group_name, spec.sweep_name)):
                members.setdefault(group_name, []).append(spec.name)
        return MappingProxyType(members)

    @cached_property
    def source_indices(self) -> Mapping[str, int]:
        """By data set name, an index that the members of a sweep, and versions of one named set or file, share."""
        indices: dict[Any, int] = {}
        keys = {}
        for spec in self.datasets:
            if spec.file:
                keys[spec.name] = repr((spec.file.resolve(), spec.entry.sheet))
            else:
                source_name = (spec.entry.use or "").lower() or spec.entry.uci or spec.entry.openml
                keys[spec.name] = repr(
                    [source_name] if source_name else (spec.sweep_name or spec.name, spec.sweep_values.get("seed"))
                )
        return MappingProxyType({name: indices.setdefault(key, len(indices)) for name, key in keys.items()})

    def get_full_method(self, name: str) -> str:
        """Return the algorithm at the end of the `variant_of` chain that starts at `name`."""
        base_name = next((entry.variant_of for entry in self.algorithms.values() if entry.label == name), None)
        return self.get_full_method(base_name) if base_name else name

    def expand_dataset_names(self, names: Iterable[str]) -> list[str]:
        """Return the distinct `names`, with each group name replaced by its members."""
        groups = (self.group_members.get(name, [name]) for name in dict.fromkeys(names))
        return list(dict.fromkeys(member for group in groups for member in group))


def find_config(source: str | PathLike[str]) -> Path:
    """Return the file at `source`, or else the bundled config named `source`."""
    path, bundled_paths = Path(source), bundled.list_config_paths()
    if path.exists() and not path.is_dir():
        return path
    if str(source) in bundled_paths:
        return bundled_paths[str(source)]
    siblings = [str(file) for file in sorted(path.parent.glob("*.y*ml"))]
    remedy = f"{suggest_name(source, [*bundled_paths, *siblings])} `kmx init` writes a new one."
    raise KmxError("There is no such config file or bundled config.", remedy, path=path)


def parse_config(source: ConfigSource) -> tuple[Config, ErrorCollector]:
    """Return the valid entries of `source` and the errors in the others, which the planner extends and raises."""
    path = None if isinstance(source, Mapping) else find_config(source)
    document = _lowercase_keys(read_yaml(path) if path else convert_dict(source))  # type: ignore[arg-type]
    directory = path.parent if path else Path.cwd()
    errors = ErrorCollector(document)
    header = errors.validate_section(Header, document.values, ()) or _parse_incomplete_header(document)
    if header is None:
        raise errors.build_exception()

    def parse_section(key: str, parse_entry: Callable[[Any, KeyPath], Any]) -> dict[KeyPath, Any]:
        entries = {(key, index): parse_entry(value, (key, index)) for index, value in enumerate(getattr(header, key))}
        return {key_path: entry for key_path, entry in entries.items() if entry is not None}

    def parse_metric(value: Any, key_path: KeyPath) -> MetricEntry | None:
        return errors.validate_section(MetricEntry, expand_shorthand(value), key_path)

    grid_parser = GridParser(errors)
    dataset_parser = DatasetParser(header.defaults, directory, errors, grid_parser)
    dataset_entries = parse_section("datasets", dataset_parser.parse_entry)
    selection = errors.validate_section(SelectionEntry, header.selection, ("selection",)) or SelectionEntry()
    algorithms = parse_section("algorithms", partial(parse_algorithm, errors, grid_parser, selection))
    config = Config(
        name=header.name or (path.stem if path else "study"),
        path=path,
        directory=directory,
        values=document.values,
        header=header,
        datasets=tuple(spec for specs in dataset_entries.values() for spec in specs),
        algorithms=resolve_variants(errors, algorithms, is_complete=len(algorithms) == len(header.algorithms)),
        selection=selection,
        metrics=MappingProxyType(parse_section("metrics", parse_metric)),
        tables=parse_section("tables", partial(errors.validate_section, TableEntry)),
        claims=parse_section("claims", partial(errors.validate_section, ClaimEntry)),
        figures=parse_section("figures", partial(parse_figure, errors)),
    )
    return _resolve_figure_axes(_normalize_metric_names(_expand_group_names(config, errors))), errors


def _lowercase_keys(document: Document) -> Document:
    """Lowercase the schema's keys in `document`. Keys under `_CASE_SENSITIVE_SECTIONS` are user-defined and kept."""
    line_numbers = dict(document.line_numbers)

    def convert_value(value: Any, old_path: KeyPath, new_path: KeyPath) -> Any:
        if old_path in document.line_numbers:
            line_numbers[new_path] = document.line_numbers[old_path]
        if isinstance(value, list):
            return [convert_value(item, (*old_path, index), (*new_path, index)) for index, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        lowercase = [key.lower() for key in value]
        # Keys that differ only in case stay distinct, so that one is reported as unknown instead of overwritten.
        keeps_case = _CASE_SENSITIVE_SECTIONS & set(new_path) or len(set(lowercase)) < len(lowercase)
        pairs = zip(value, value if keeps_case else lowercase, strict=True)
        return {new: convert_value(value[old], (*old_path, old), (*new_path, new)) for old, new in pairs}

    return replace(document, values=convert_value(document.values, (), ()), line_numbers=line_numbers)


def _parse_incomplete_header(document: Document) -> Header | None:
    """Parse the header with an empty list for each missing required list, so that validation can continue."""
    if not isinstance(document.values, dict):
        return None
    missing: dict[str, Any] = {key: [] for key in ("datasets", "algorithms") if not document.values.get(key)}
    header = ErrorCollector(document).validate_section(Header, document.values | dict.fromkeys(missing, "unused"), ())
    return header and header.model_copy(update=missing)


def _update_entries(config: Config, sections: Iterable[str], build_update: Callable[[Any], dict[str, Any]]) -> Config:
    """Return `config` with the fields from `build_update(entry)` replaced in each entry of `sections`."""

    def update_section(entries: Mapping[KeyPath, BaseModel]) -> Any:
        return MappingProxyType({key: entry.model_copy(update=build_update(entry)) for key, entry in entries.items()})

    return replace(config, **{section: update_section(getattr(config, section)) for section in sections})


def _resolve_figure_axes(config: Config) -> Config:
    """Let `x` and `y` of a figure name a relative grid key, such as `eps/neighbor_distance`, by its parameter."""

    def build_update(figure: FigureEntry) -> dict[str, Any]:
        entries = [e for e in config.algorithms.values() if e.label in (figure.algorithms or [e.label])]
        keys = [key for entry in entries for key in entry.merged_grid if figure.show in ("parameter", "heatmap")]
        relative_keys = {get_parameter_name(key): key for key in keys if get_parameter_name(key) not in keys}
        return {axis: relative_keys[name] for axis, name in (("x", figure.x), ("y", figure.y)) if name in relative_keys}

    return _update_entries(config, ["figures"], build_update)


def _normalize_metric_names(config: Config) -> Config:
    """Make metric references case-insensitive: built-in names become lowercase, custom names as they are declared."""
    custom_names = {
        entry.label.lower(): entry.label
        for entry in config.metrics.values()
        if entry.is_external or entry.label.lower() != entry.use.lower()
    }

    def normalize_names(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(normalize_names, value))
        if isinstance(value, dict):
            normalized = {normalize_names(name): item for name, item in value.items()}
            return normalized if len(normalized) == len(value) else value
        return custom_names.get(value.lower(), value.lower()) if isinstance(value, str) else value

    def build_update(entry: BaseModel) -> dict[str, Any]:
        return {key: normalize_names(getattr(entry, key)) for key in entry.model_fields_set & _METRIC_KEYS}

    header = config.header.model_copy(update={"statistics": normalize_names(config.header.statistics)})
    return _update_entries(replace(config, header=header), ("algorithms", "tables", "claims", "figures"), build_update)


def _expand_group_names(config: Config, errors: ErrorCollector) -> Config:
    """Replace each group name by its members in the algorithms, tables and claims of `config`."""
    name_count = 0

    def expand_names(names: Iterable[str]) -> list[str]:
        nonlocal name_count
        members = config.expand_dataset_names(names)
        name_count += len(members)
        if name_count > MAX_RUNS:
            problem = f"With sweeps and patterns expanded, the config has over {MAX_RUNS:,} data set references."
            errors.add(("datasets",), problem, "Split or simplify it.")
            raise errors.build_exception()
        return members

    def build_update(entry: BaseModel) -> dict[str, Any]:
        keys = [key for key in ("datasets", "versus_datasets") if getattr(entry, key, None)]
        update: dict[str, Any] = {key: expand_names(getattr(entry, key)) for key in keys}
        if isinstance(entry, ClaimEntry) and entry.readings:
            update["readings"] = {reading: expand_names(names) for reading, names in entry.readings.items()}
        for key in ("per_dataset", "per_dataset_grid") if isinstance(entry, ParsedAlgorithm) else ():
            by_name, by_member = getattr(entry, key), update.setdefault(key, {})
            # Largest group first, so that a member's parameters override its group's.
            for name in sorted(by_name, key=lambda name: -len(config.group_members.get(name, ()))):
                for member in expand_names([name]):
                    by_member[member] = by_member.get(member, {}) | by_name[name]
        return update

    return _update_entries(config, ("algorithms", "tables", "claims"), build_update)
