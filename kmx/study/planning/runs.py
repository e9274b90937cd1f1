"""Expand the algorithms of a study into runs."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from kmx.config.default_grids import ROW_COUNT_PARAMETERS
from kmx.config.document import KeyPath
from kmx.config.ranges import format_params
from kmx.fitting import Method, MissingClusterCountError
from kmx.plan import AlgorithmSpec, DatasetDraws
from kmx.records import Dataset, Run
from kmx.study.planning.context import PlanningContext


def expand_study_runs(
    context: PlanningContext, algorithms: Mapping[KeyPath, AlgorithmSpec], draws: Mapping[str, DatasetDraws]
) -> tuple[list[Run], dict[tuple[str, str], dict[str, list[Run]]]]:
    """Return `Plan.runs` and `Plan.variant_runs`, or raise ValidationErrors."""
    runs, variant_runs = [], {}
    for name, dataset_draws in draws.items():
        for key_path, algorithm in algorithms.items():
            if algorithm.includes_dataset(name):
                with context.errors.capture_error(key_path):
                    runs_by_combination = _expand_runs(context, algorithm, dataset_draws)
                    if algorithm.base and algorithm.is_tuned:
                        variant_runs[name, algorithm.name] = runs_by_combination
                    else:
                        runs += [run for group in runs_by_combination.values() for run in group]
    if context.errors:
        raise context.errors.build_exception()
    return runs + [run for candidates in variant_runs.values() for run in next(iter(candidates.values()))], variant_runs


def _expand_runs(context: PlanningContext, algorithm: AlgorithmSpec, draws: DatasetDraws) -> dict[str, list[Run]]:
    """Return one run of `algorithm` per seed, by combination text."""
    dataset = draws.by_seed[0]
    if algorithm.precomputed_labels:
        labelings = zip(draws.by_seed, algorithm.precomputed_labels[dataset.name], context.seeds, strict=True)
        return {"": [Run(draw, algorithm.name, labels, {}, "{}", "", seed) for draw, labels, seed in labelings]}
    combinations = algorithm.list_combinations(dataset.name)
    methods = [algorithm.build_method(combination, dataset.name) for combination in combinations]
    samples = [(draw, seed, False) for draw, seed in zip(draws.by_seed, context.seeds, strict=True)]
    # A deterministic fit of fixed data is the same for every seed, so its reported runs serve for selection.
    if algorithm.entry.select and (draws.by_selection_seed or any(_uses_seed(method, dataset) for method in methods)):
        selection_draws = draws.by_selection_seed or [dataset] * len(context.selection_seeds)
        samples += [(draw, seed, True) for draw, seed in zip(selection_draws, context.selection_seeds, strict=True)]
    runs: dict[str, list[Run]] = {}
    for combination, method in zip(combinations, methods, strict=True):
        text = format_params(combination)
        runs[text] = []
        # The class count of a redrawn data set may differ between seeds.
        by_class_count: dict[int, tuple[Method, str, str]] = {}
        for draw, seed, is_for_selection in samples:
            if len(draw.class_sizes) not in by_class_count:
                by_class_count[len(draw.class_sizes)] = _bind_method(algorithm, combination, method, draw)
            bound, params_text, skip_reason = by_class_count[len(draw.class_sizes)]
            fields = bound.code, bound.params, params_text, text, seed, skip_reason, bound.steps, is_for_selection
            runs[text].append(Run(draw, algorithm.name, *fields))
    return runs


def _uses_seed(method: Method, dataset: Dataset) -> bool:
    with suppress(MissingClusterCountError):
        return method.bind_to_dataset(dataset).uses_seed(dataset.n_rows)
    return False


def _bind_method(
    algorithm: AlgorithmSpec, combination: dict[str, Any], method: Method, dataset: Dataset
) -> tuple[Method, str, str]:
    """Return `method` bound to `dataset`, its parameters as JSON for runs.csv, and the skip reason."""
    # After validation, only a method that is skipped on this data set can lack its cluster count.
    with suppress(MissingClusterCountError):
        method = method.bind_to_dataset(dataset)
    params = {"steps": [step.label for step in algorithm.entry.steps]} if method.steps else {}
    for step, entry in zip(method.steps, algorithm.entry.steps, strict=True):
        params |= {f"{entry.label}.{key}": value for key, value in step.params.items()}
    params_text = json.dumps({**params, **method.params}, sort_keys=True, ensure_ascii=False)
    skip_reason = _get_skip_reason(dataset, method)
    for key in ROW_COUNT_PARAMETERS if algorithm.entry.default_range_keys is not None else ():
        if combination.get(key, 0) >= dataset.n_rows:
            skip_reason = skip_reason or f"{key}={combination[key]} needs more than the {dataset.n_rows} rows"
    return method, params_text, skip_reason


def _get_skip_reason(dataset: Dataset, method: Method) -> str:
    if dataset.pairwise and (method.steps or not method.accepts_similarities):
        return "the algorithm needs points, and the data set holds similarities"
    if method.accepts_similarities and not dataset.pairwise:
        return "the algorithm needs similarities, and the data set holds points"
    return ""
