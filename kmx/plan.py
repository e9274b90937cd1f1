"""The records of a planned study. `study.planning` builds them; `execution` and `report` read them."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

from kmx.config.algorithms import ParsedAlgorithm
from kmx.config.loading import Config
from kmx.config.ranges import format_params, sample_combinations
from kmx.config.redaction import redact_paths
from kmx.config.relative_keys import convert_to_absolute, get_parameter_name, split_key
from kmx.config.schema import format_callable
from kmx.config.tables import ABLATION_TABLE, PARAMETERS_TABLE, TableEntry
from kmx.fitting import CLASSES, Method
from kmx.records import CallableReference, Dataset, Metric, Run, TransformerSpec

_MAX_LISTED_VALUES = 8


type ScaleGetter = Callable[[str, Sequence[TransformerSpec], str], Mapping[str, float]]
"""Returns the scales of a data set by name, after the given steps and under the given distance metric."""


@dataclass(frozen=True, eq=False)
class AlgorithmSpec:
    """An entry under `algorithms` with its code resolved. Each parameter combination of its grid is one Method."""

    name: str
    entry: ParsedAlgorithm
    code: CallableReference
    steps: tuple[CallableReference, ...] = ()
    precomputed_labels: Mapping[str, list[CallableReference]] = field(default_factory=dict)
    """By data set name, one item per seed."""
    base: AlgorithmSpec | None = None
    """The algorithm that `variant_of` names."""
    max_trials: int | None = None
    get_scales: ScaleGetter | None = None
    _combinations: dict[str, list[dict[str, Any]]] = field(default_factory=dict, repr=False)

    @property
    def root(self) -> AlgorithmSpec:
        """The full method of a variant; otherwise this algorithm."""
        return self.base.root if self.base else self

    @property
    def is_tuned(self) -> bool:
        """Whether `select` chooses its parameters, or those that it inherits."""
        return self.root.entry.select is not None

    @cached_property
    def grid(self) -> dict[str, list[Any]]:
        """The values of each varied parameter, over all data sets."""
        return self.entry.merged_grid

    @property
    def uses_class_count(self) -> bool:
        """Whether the number of clusters is required and defaults to the number of classes."""
        first = {key: values[0] for key, values in self.root.grid.items()}
        methods = (
            self.build_method(first, name) for name in ("", *self.entry.per_dataset, *self.root.entry.per_dataset)
        )
        return not self.precomputed_labels and all(method.needs_cluster_count for method in methods)

    def _merge_params(self, combination: Mapping[str, Any], dataset_name: str) -> dict[str, Any]:
        """Merge `params`, `per_dataset` and `combination`, in that order. A variant's own parameters come last."""
        layers = [self.entry.params, self.entry.per_dataset.get(dataset_name, {})]
        if self.base:
            labels = [step.label for step in self.entry.steps]
            removed_steps = tuple(f"{step.label}." for step in self.base.entry.steps if step.label not in labels)
            inherited = self.base._merge_params(combination, dataset_name)
            layers.insert(0, {key: value for key, value in inherited.items() if not key.startswith(removed_steps)})
        else:
            layers.append(dict(combination))
        return dict({get_parameter_name(item[0]): item for layer in layers for item in layer.items()}.values())

    def build_method(self, combination: Mapping[str, Any], dataset_name: str = "") -> Method:
        """Return the method for `combination` on a data set. A key such as `pca.n_components` goes to that step."""
        params = self._merge_params(combination, dataset_name)
        steps: list[TransformerSpec] = []
        for reference, step in zip(self.steps, self.entry.steps, strict=True):
            prefix = f"{step.label}."
            overrides = {key.removeprefix(prefix): params.pop(key) for key in [*params] if key.startswith(prefix)}
            steps.append(TransformerSpec(reference, step.params | self._resolve_keys(overrides, dataset_name, steps)))
        return Method(self.code, self._resolve_keys(params, dataset_name, steps), tuple(steps))

    def _resolve_keys(self, params: dict[str, Any], dataset_name: str, steps: list[TransformerSpec]) -> dict[str, Any]:
        """Replace each relative key in `params` by its parameter, using the data's scale after `steps`."""
        resolved = {}
        for key, value in params.items():
            name, operator, scale_name = split_key(key)
            if operator and dataset_name and self.get_scales:
                scale = self.get_scales(dataset_name, steps, str(params.get("metric", "euclidean")))[scale_name]
                value = convert_to_absolute(value, operator, scale)
            resolved[name] = value
        return resolved

    def list_combinations(self, dataset_name: str = "") -> list[dict[str, Any]]:
        """Return the parameter combinations on a data set; for a variant, those of its full method."""
        if self.base:
            return self.base.list_combinations(dataset_name)
        key = dataset_name if dataset_name in self.entry.per_dataset_grid else ""
        if key not in self._combinations:
            self._combinations[key] = sample_combinations(self.entry.get_grid(key), self.max_trials)
        return self._combinations[key]

    def includes_dataset(self, dataset_name: str) -> bool:
        return self.entry.datasets is None or dataset_name in self.entry.datasets

    def format_settings(self) -> str:
        """Describe the steps, the clusterer and its parameters for the notes of a table."""
        entry = self.entry
        if self.precomputed_labels:
            file_name = f" ({redact_paths(entry.labels)})" if isinstance(entry.labels, str) else ""
            is_constant = all(len(set(by_seed)) == 1 for by_seed in self.precomputed_labels.values())
            return f"labels computed elsewhere{file_name}" + (", the same for every seed" if is_constant else "")
        steps = [format_callable(s.use) + (f" ({format_params(s.params)})" if s.params else "") for s in entry.steps]
        count = {str(self.build_method({}).count_parameter): CLASSES} if self.uses_class_count else {}
        grid = {key: _abbreviate_values(values) for key, values in entry.grid.items()}
        settings = format_params({**count, **entry.params, **grid})
        common = f"{' then '.join([*steps, format_callable(entry.use)])}, {settings or 'default settings'}"
        if self.base:
            changes = [format_params(entry.params)] if entry.params else []
            if entry.steps != self.base.entry.steps or entry.use != self.base.entry.use:
                changes.insert(0, " then ".join([*steps, format_callable(entry.use)]))
            common = f"{self.base.name} with {', '.join(changes) or 'no common change'}"
        names_by_params: dict[str, list[str]] = {}
        for name in {**entry.per_dataset, **entry.per_dataset_grid}:
            own_grid = {key: _abbreviate_values(values) for key, values in entry.per_dataset_grid.get(name, {}).items()}
            params = entry.per_dataset.get(name, {}) | own_grid
            names_by_params.setdefault(format_params(params), []).append(name)
        return "; ".join([common, *(f"on {', '.join(names)}: {text}" for text, names in names_by_params.items())])


def _abbreviate_values(values: list[Any]) -> Any:
    """Return a long numeric list of `values` as a range description, and any other list unchanged."""
    if len(values) <= _MAX_LISTED_VALUES or not all(type(value) in (int, float) for value in values):
        return values
    differences = {round(b - a, 12) for a, b in pairwise(values)}
    bounds = f"{min(values)} to {max(values)}"
    if len(differences) > 1:
        return f"{bounds} ({len(values)} values)"
    return bounds if differences == {1} else f"{bounds} in steps of {differences.pop():g}"


@dataclass(frozen=True)
class DatasetDraws:
    """One data set per seed; the same object for every seed unless `redraw` is set."""

    by_seed: list[Dataset]
    transformations: list[str]
    """Descriptions of the subsampling and preprocessing applied after loading."""
    by_selection_seed: list[Dataset] = field(default_factory=list)
    """With `redraw`, one data set per selection seed; otherwise empty."""

    @property
    def provenance(self) -> str:
        digests = list(dict.fromkeys(dataset.digest for dataset in self.by_seed))
        digest = hashlib.sha256("".join(digests).encode()).hexdigest() if digests[1:] else digests[0]
        subject = f"all {len(digests):,} draws" if digests[1:] else "the rows"
        checksum = f"SHA-256 of {subject} as clustered: {digest[:16]}"
        return " ".join([f"{self.by_seed[0].source}.", *self.transformations, checksum])


@dataclass(frozen=True)
class QuotedScores:
    """The published scores of an algorithm that is not run."""

    name: str
    source: str
    values: dict[tuple[str, str], tuple[float, float | None, float]]
    """By (data set, metric): the mean, the optional standard deviation, and the largest rounding error of the mean."""


@dataclass(frozen=True)
class Plan:
    """A validated study with its data loaded and its runs expanded."""

    config: Config
    seeds: list[int]
    datasets: dict[str, Dataset]
    """By name; the first draw of a redrawn data set."""
    algorithms: list[AlgorithmSpec]
    metrics: dict[str, Metric]
    """The metrics listed under `metrics`, then any other that a table, a claim or `select` uses."""
    listed_metrics: list[str]
    runs: list[Run]
    """Ends with the runs of `variant_runs` for the first combination, which `Summary.runs` replaces."""
    quoted: list[QuotedScores]
    draws: dict[str, DatasetDraws]
    input_files: frozenset[Path]
    """The data and source files that the config references."""
    selection_seeds: list[int] = field(default_factory=list)
    """Empty if `select` uses the reported seeds."""
    variant_runs: dict[tuple[str, str], dict[str, list[Run]]] = field(default_factory=dict)
    """By (data set, variant) and then combination text: the runs to execute if the full method selects it."""

    @property
    def independent_runs(self) -> list[Run]:
        """The leading `runs`, whose parameters depend on no selection."""
        return self.runs[: len(self.runs) - len(self.variant_runs) * len(self.seeds)]

    def list_tables(self) -> list[TableEntry]:
        """Return the configured tables (by default one per metric), and any missing ablation or parameters table."""
        create_entry = TableEntry.model_construct
        entries = list(self.config.tables.values()) or [create_entry(name=n, metrics=[n]) for n in self.listed_metrics]
        variants = [spec for spec in self.algorithms if spec.base]
        shown = {
            spec.root.name
            for entry in entries
            for spec in variants
            if entry.show == "ablation" and spec.name in (entry.algorithms or [spec.name])
        }
        full_methods = list(dict.fromkeys(spec.root.name for spec in variants))
        for full_method in full_methods:
            name = ABLATION_TABLE if len(full_methods) == 1 else f"{ABLATION_TABLE}-{full_method}"
            if full_method not in shown and all(entry.name.casefold() != name.casefold() for entry in entries):
                names = [spec.name for spec in variants if spec.root.name == full_method]
                entries.append(create_entry(name=name, show="ablation", algorithms=names))
        has_parameters_table = any(e.show == "parameters" or e.name.lower() == PARAMETERS_TABLE for e in entries)
        if any(spec.entry.select for spec in self.algorithms) and not has_parameters_table:
            entries.append(create_entry(name=PARAMETERS_TABLE, show="parameters"))
        return entries
