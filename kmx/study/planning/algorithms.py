"""Resolve and validate the entries under `algorithms`."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from kmx import fitting
from kmx.config.document import KeyPath
from kmx.config.relative_keys import get_parameter_name
from kmx.config.validation import ErrorCollector
from kmx.datasets.in_memory import encode_labels
from kmx.errors import KmxError
from kmx.fitting import MissingClusterCountError
from kmx.plan import AlgorithmSpec, ScaleGetter
from kmx.readers import load_labels
from kmx.records import CallableReference, Dataset
from kmx.study.planning.context import PlanningContext
from kmx.study.planning.data_scales import ScaleCache


def resolve_algorithms(
    context: PlanningContext, key_paths: list[KeyPath], datasets: Mapping[str, Dataset]
) -> dict[KeyPath, AlgorithmSpec]:
    """Resolve the entries at `key_paths`, each variant after its base. One that cannot be loaded is omitted."""
    entries, get_scales = context.config.algorithms, ScaleCache(datasets).get_scales
    paths_by_name = {entries[key_path].label: key_path for key_path in key_paths}

    @cache
    def resolve_entry(key_path: KeyPath) -> AlgorithmSpec | None:
        base = None
        if base_name := entries[key_path].variant_of:
            base = resolve_entry(paths_by_name[base_name]) if base_name in paths_by_name else None
            # A variant would repeat the errors of its base.
            if base is None or context.errors:
                return None
        return _resolve_algorithm(context, key_path, datasets, base, get_scales)

    return {key_path: spec for key_path in key_paths if (spec := resolve_entry(key_path))}


def _resolve_algorithm(
    context: PlanningContext,
    key_path: KeyPath,
    datasets: Mapping[str, Dataset],
    base: AlgorithmSpec | None,
    get_scales: ScaleGetter,
) -> AlgorithmSpec | None:
    """Import the code of the entry at `key_path` and validate its parameters. Return None if it cannot be loaded."""
    entry, errors = context.config.algorithms[key_path], context.errors
    selected_names = set(entry.datasets or datasets)
    datasets = {name: dataset for name, dataset in datasets.items() if name in selected_names}
    if entry.labels is not None:
        if not (labels := _load_precomputed_labels(context, key_path, datasets)):
            return None
        return AlgorithmSpec(entry.label, entry, next(iter(labels.values()))[0], precomputed_labels=labels)
    steps = []
    for index, step in enumerate(entry.steps):
        with errors.capture_error((*key_path, "steps", index)):
            if step.label in [previous.label for previous in entry.steps[:index]]:
                raise KmxError(f"Two steps are named '{step.label}'.", "Give this one a unique 'name'.")
            reference = context.resolve_reference(step.use, is_step=True)
            fitting.load_step(reference)
            steps.append(reference)
    with errors.capture_error((*key_path, "use")):
        reference = context.resolve_reference(entry.use)
        fitting.load_clusterer(reference)
        if len(steps) == len(entry.steps):
            max_trials = context.config.selection.trials if entry.select else None
            algorithm = AlgorithmSpec(entry.label, entry, reference, tuple(steps), {}, base, max_trials, get_scales)
            _validate_params(errors, key_path, algorithm, datasets)
            return algorithm
    return None


def _validate_params(
    errors: ErrorCollector, key_path: KeyPath, algorithm: AlgorithmSpec, datasets: dict[str, Dataset]
) -> None:
    entry = algorithm.entry

    def locate_parameter(key: str, dataset_name: str) -> KeyPath:
        for index, (reference, step) in enumerate(zip(algorithm.steps, entry.steps, strict=True)):
            if key.startswith(f"{reference.use}."):
                name = key.rpartition(".")[2]
                key = f"{step.label}.{name}"
                if key not in {*entry.grid, *entry.params, *entry.per_dataset.get(dataset_name, ())}:
                    return (*key_path, "steps", index, "params", name)
        sections: dict[KeyPath, Mapping[str, Any]] = {
            ("per_dataset", dataset_name): entry.per_dataset.get(dataset_name, {}),
            ("per_dataset_grid", dataset_name): entry.per_dataset_grid.get(dataset_name, {}),
            ("grid",): entry.grid,
            ("params",): entry.params,
        }
        paths = ((*path, name) for path, names in sections.items() for name in names if get_parameter_name(name) == key)
        return (*key_path, *next(paths, ("params", key)))

    per_dataset_keys = {key for params in entry.per_dataset.values() for key in params}
    for section, keys in (("params", set(entry.params)), ("per_dataset", per_dataset_keys)):
        names = set(map(get_parameter_name, keys))
        remedy = "Keep one." + (" To vary a grid by data set, use 'per_dataset_grid'." if section != "params" else "")
        for key in entry.grid:
            if get_parameter_name(key) in names:
                errors.add(
                    (*key_path, "grid", key), f"'{get_parameter_name(key)}' is in both {section} and grid.", remedy
                )
    root = algorithm.root.entry
    # Keyed by the data set name; "" groups the data sets that use only the common parameters.
    groups: dict[str, list[Dataset]] = {} if datasets else {"": []}
    for name, dataset in datasets.items():
        is_specific = name in entry.per_dataset or name in root.per_dataset or name in root.per_dataset_grid
        groups.setdefault(name if is_specific else "", []).append(dataset)
    for index, (name, group) in enumerate(groups.items()):
        grid = root.get_grid(name)
        first = {key: values[0] for key, values in grid.items()}
        # Vary one parameter at a time, since a grid may have far more combinations than values.
        varied = grid if index == 0 or not name else root.per_dataset_grid.get(name, {})
        for combination in [first, *(first | {key: value} for key, values in varied.items() for value in values[1:])]:
            method = algorithm.build_method(combination, name)
            for key, error in method.validate_params():
                is_uncovered = not name and group and key in per_dataset_keys - entry.params.keys()
                hint = f"No 'per_dataset' covers {group[0].name}." if is_uncovered else ""
                if key == "grid" and key in per_dataset_keys:
                    hint = "For a grid on one data set, use 'per_dataset_grid'."
                errors.add(locate_parameter(key, name), str(error), hint)
            try:
                for dataset in group:
                    # A skipped method needs no cluster count.
                    is_run = not dataset.pairwise or method.accepts_similarities or method.tags.pairwise_params
                    if is_run and not dataset.class_sizes:
                        method.bind_to_dataset(dataset)
            except MissingClusterCountError as error:
                errors.add_error(locate_parameter(error.parameter, name), error)


def _load_precomputed_labels(
    context: PlanningContext, key_path: KeyPath, datasets: dict[str, Dataset]
) -> dict[str, list[CallableReference]]:
    """Return the `labels` of the entry at `key_path` by data set name, with one item per seed."""
    config, seeds, entry = context.config, context.seeds, context.config.algorithms[key_path]
    redrawn_names = {spec.name for spec in config.datasets if spec.entry.redraw}

    def read_labels(source: Any, dataset: Dataset) -> CallableReference:
        if not isinstance(source, str):
            return fitting.wrap_labels(encode_labels(source, dataset.n_rows, entry.noise_label)[0])
        file = config.directory / Path(source.replace("{dataset}", dataset.name)).expanduser()
        if not file.is_file():
            remedy = "Paths are relative to the config. If the data set has no labels, omit it from 'datasets'."
            raise KmxError(f"The labels file for {dataset.name} does not exist.", remedy, path=file)
        context.input_files.add(file)
        return fitting.wrap_labels(load_labels(file, dataset.n_rows, entry.noise_label)[0])

    labels = {}
    for name, dataset in datasets.items():
        is_pattern = isinstance(entry.labels, str)
        source = entry.labels.get(name) if isinstance(entry.labels, dict) else entry.labels
        with context.errors.capture_error((*key_path, "labels") if is_pattern else (*key_path, "labels", name)):
            if source is None:
                raise KmxError(f"'labels' has no entry for {name}.", "Add one, or omit it from 'datasets'.")
            if is_pattern and len(datasets) > 1 and "{dataset}" not in source:
                remedy = "Put {dataset} into its name, or give a file for each: {iris: a.txt, wine: b.txt}."
                raise KmxError(f"'labels' names one file for {len(datasets)} data sets.", remedy)
            if isinstance(source, str) and "{seed}" in source:
                labels[name] = [read_labels(source.replace("{seed}", str(seed)), dataset) for seed in seeds]
            elif name in redrawn_names and len(seeds) > 1:
                raise KmxError(f"{name} is redrawn for each seed.", "Put {seed} into the file name in 'labels'.")
            else:
                labels[name] = [read_labels(source, dataset)] * len(seeds)
    return labels
