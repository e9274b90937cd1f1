"""Load and preprocess the data sets of a config."""

import random
import sys
from contextlib import chdir, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kmx import fitting
from kmx.config.dataset_specs import FILE_KEYS, DatasetSpec, resolve_labels_path
from kmx.config.document import KeyPath
from kmx.config.ranges import format_params
from kmx.config.schema import format_callable
from kmx.datasets.download import HostUnreachableError
from kmx.datasets.in_memory import build_dataset, unpack_loader_result
from kmx.datasets.named import load_named_dataset, select_suite_names
from kmx.datasets.suite import fetch_suite_files
from kmx.datasets.synthetic import GENERATORS, MAX_VALUES
from kmx.errors import KmxError
from kmx.fitting.parameters import get_signature
from kmx.fitting.seeds import seed_generators
from kmx.fitting.user_files import activate_imports
from kmx.plan import DatasetDraws
from kmx.preprocessing import fit_pipeline, get_transformer_class
from kmx.readers import load_dataset, load_labels
from kmx.readers.options import FileOptions
from kmx.readers.scale_dominance import describe_scale_dominance
from kmx.records import Dataset
from kmx.study.planning.context import PlanningContext

_LOADER_SEED_NAMES = ("random_state", "seed")


def load_datasets(context: PlanningContext) -> dict[str, DatasetDraws]:
    """Return the data sets by name. One that fails to load is omitted and recorded in `context.errors`."""
    specs_by_source: dict[tuple[KeyPath, Path | str | None], list[DatasetSpec]] = {}
    for spec in context.config.datasets:
        specs_by_source.setdefault((spec.key_path, spec.file or spec.entry.use), []).append(spec)
    # After one failure, a host is not contacted again, because each attempt could take the whole timeout.
    failed_hosts = set() if _download_suite(context) else {"suite"}
    draws: dict[str, DatasetDraws] = {}
    for specs in specs_by_source.values():
        if (host := "suite" if _uses_suite(specs[0]) else specs[0].source) in failed_hosts:
            continue
        try:
            draws |= _SourceLoader(context, specs).load_members()
        except KmxError as error:
            context.errors.add_error((*specs[0].key_path, specs[0].source), error)
            if isinstance(error, HostUnreachableError):
                failed_hosts.add(host)
    return draws


def _uses_suite(spec: DatasetSpec) -> bool:
    return bool(select_suite_names([spec.entry.use or ""]))


def _download_suite(context: PlanningContext) -> bool:
    """Download all data sets of the suite that the config names, concurrently. Return whether that succeeded."""
    if not (specs := [*filter(_uses_suite, context.config.datasets)]):
        return True
    with context.errors.capture_error(specs[0].key_path):
        fetch_suite_files(select_suite_names(spec.entry.use or "" for spec in specs))
        return True
    return False


class _SourceLoader:
    """Loads one file, generator or loader function, and every member of its sweep."""

    def __init__(self, context: PlanningContext, specs: list[DatasetSpec]) -> None:
        self._context, self._specs, self._entry = context, specs, specs[0].entry
        self._seeds = context.seeds + context.selection_seeds if self._entry.redraw else [0]
        self._options = FileOptions(**{key: getattr(self._entry, key) for key in FILE_KEYS})
        if (name := self._options.embedding_model) and (directory := context.config.directory / name).is_dir():
            self._options = replace(self._options, embedding_model=str(directory.resolve()))
        self._is_mixed = self._entry.scale == "auto"
        self._cached: tuple[str, Dataset] | None = None
        self._value_count = 0

    def load_members(self) -> dict[str, DatasetDraws]:
        if self._specs[0].source in GENERATORS:
            self._reserve_values(sum(_count_generated_values(spec.settings) for spec in self._specs) * len(self._seeds))
        return {spec.name: self._load_draws(spec) for spec in self._specs}

    def _reserve_values(self, value_count: int) -> None:
        self._value_count += value_count
        if self._value_count > MAX_VALUES and len(self._specs) * len(self._seeds) > 1:
            remedy = "Use fewer rows, seeds or sweep values."
            raise KmxError(f"The data sets of this entry have over {MAX_VALUES:,} values in total.", remedy)

    def _load_draws(self, spec: DatasetSpec) -> DatasetDraws:
        by_seed: list[Dataset] = []
        for seed in self._seeds:
            dataset = self._load_raw_dataset(spec, seed)
            if spec.variation:
                dataset = spec.variation.transform_dataset(dataset, seed)
            if not by_seed and spec.source not in GENERATORS:
                self._reserve_values(dataset.X.size * len(self._seeds))
            dataset, descriptions = self._preprocess_dataset(dataset, spec)
            if self._entry.redraw:
                descriptions.append("Drawn anew for each seed.")
                if spec.source in GENERATORS:
                    source = f"Generated {spec.source}, seed {spec.settings['seed']} plus each run's seed"
                    dataset = replace(dataset, source=source)
            if not by_seed:
                transformations = [*(spec.variation.descriptions if spec.variation else ()), *descriptions]
            dataset = replace(dataset, name=spec.name, notes=(*dataset.notes, *descriptions))
            by_seed.append(replace(dataset, sweep_name=spec.sweep_name, sweep_values=spec.sweep_values))
        seed_count = len(self._context.seeds)
        if self._entry.redraw:
            return DatasetDraws(by_seed[:seed_count], transformations, by_seed[seed_count:])
        return DatasetDraws(by_seed * seed_count, transformations)

    def _preprocess_dataset(self, dataset: Dataset, spec: DatasetSpec) -> tuple[Dataset, list[str]]:
        entry = self._entry
        if dataset.pairwise:
            return dataset, []
        steps = [get_transformer_class(step.use.lower())(**step.params) for step in entry.steps]
        pipeline, dataset = fit_pipeline(dataset, entry.scale, entry.missing, steps)
        is_default = not steps and "scale" not in entry.model_fields_set
        if (
            is_default
            and spec.source in ("file", "files", "uci", "openml")
            and (note := describe_scale_dominance(dataset))
        ):
            dataset = replace(dataset, notes=(*dataset.notes, note))
        return dataset, pipeline.descriptions

    def _load_raw_dataset(self, spec: DatasetSpec, seed: int) -> Dataset:
        if spec.source in GENERATORS:
            settings = spec.settings | {"seed": (spec.settings["seed"] + seed) % 2**32}
            return GENERATORS[spec.source](**settings).generate_dataset()
        # The members of a sweep share one read of the source.
        cache_key = repr([spec.settings, seed]) if spec.source == "loader" else ""
        if not self._cached or self._cached[0] != cache_key:
            self._cached = cache_key, self._read_source(spec, seed)
        return self._cached[1]

    def _read_source(self, spec: DatasetSpec, seed: int) -> Dataset:
        if spec.file:
            return self._read_file(spec.file, spec.source)
        entry = self._entry
        if entry.use:
            return load_named_dataset(entry.use, entry.labeling)
        if entry.uci:
            from kmx.datasets.uci import load_uci

            return load_uci(entry.uci, self._options, self._is_mixed)
        if entry.openml:
            from kmx.datasets.openml import load_openml

            return load_openml(entry.openml, entry.version, self._options, self._is_mixed)
        if spec.source == "x":
            return build_dataset(entry.x, entry.y, "Given in Python", self._options, self._is_mixed)
        source = ", ".join(filter(None, [format_callable(entry.loader), format_params(spec.settings)]))
        X, y = unpack_loader_result(self._call_loader(spec, seed))
        return build_dataset(X, y, f"Loaded by {source}", self._options, self._is_mixed)

    def _read_file(self, file: Path, source: str) -> Dataset:
        entry, options, directory = self._entry, self._options, self._context.config.directory
        labels_file = resolve_labels_path(entry.labels_file, directory, file) if entry.labels_file else None
        self._context.input_files.update(filter(None, [file, labels_file]))
        if source in ("file", "files"):
            return load_dataset(file, options, self._is_mixed, labels_file)
        if entry.holds is None:
            raise KmxError(f"'{source}' requires 'holds'.", "Add 'holds: similarities' or 'holds: distances'.")
        from kmx.readers.matrices import load_edges, load_matrix

        if source == "matrix":
            dataset = load_matrix(file, entry.holds, options)
        else:
            dataset = load_edges(file, entry.holds, entry.symmetric, options)
        if labels_file is None:
            return dataset
        y, class_names, notes = load_labels(labels_file, dataset.n_rows, options.noise_label)
        return replace(dataset, y=y, class_names=class_names, notes=(*dataset.notes, *notes))

    def _call_loader(self, spec: DatasetSpec, seed: int) -> Any:
        """Call the loader in the config's directory, with all random generators seeded by `seed`."""
        reference = self._context.resolve_reference(self._entry.loader)
        function, params = fitting.load_function(reference), dict(spec.settings)
        numpy_state, python_state = np.random.get_state(), random.getstate()
        try:
            if name := next((n for n in _LOADER_SEED_NAMES if n in get_signature(function).parameters), None):
                params[name] = (params.get(name) or 0) + seed
            with activate_imports(reference) as modules:
                seed_generators(seed, modules.values())
            with chdir(self._context.config.directory), redirect_stdout(sys.stderr):
                return function(**params)
        except (Exception, SystemExit) as error:
            problem = f"The loader failed: {fitting.format_exception(error)}"
            raise KmxError(problem, "Check the function and its 'params'.") from None
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)


def _count_generated_values(settings: dict[str, Any]) -> int:
    """Return rows times columns of the data set that a generator produces from `settings`."""
    sizes, centers = settings["n_samples"], settings.get("centers")
    n_rows = (sum(sizes) if isinstance(sizes, list) else sizes) + settings.get("outliers", 0)
    return n_rows * (settings.get("n_features") or (len(centers[0]) if centers and isinstance(centers, list) else 2))
