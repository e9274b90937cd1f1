"""Validate the entries under `figures` against the study's grids and data sets."""

from collections.abc import Mapping

from kmx.config.algorithms import ParsedAlgorithm
from kmx.config.figures import SIZE_AXES, FigureEntry, get_axis_parameters, get_size_axis, get_undrawable_reason
from kmx.errors import KmxError, suggest_name
from kmx.records import Dataset
from kmx.study.planning.context import PlanningContext

_COMMON_KEYS = {"name", "show", "title", "datasets", "algorithms", "width", "columns"}
_LINE_KEYS = {"height", "x_label", "y_label", "x_scale", "y_scale"}
_KEYS_BY_KIND = {
    "parameter": {"metrics", "x", "at", "over", *_LINE_KEYS},
    "heatmap": {"metrics", "x", "y", "at", "over", "height", "x_label", "y_label"},
    "sweep": {"metrics", "x", *_LINE_KEYS},
    "clusters": {"metrics", "at", "rows", "truth", "seed"},
    "scaling": {"x", "at", *_LINE_KEYS},
    "box": {"metrics", "at", "height"},
    "curves": {"curves", "at", "seed", "over", *_LINE_KEYS},
    "spread": {"metrics", "at", "height"},
}


def validate_figures(context: PlanningContext, datasets: Mapping[str, Dataset]) -> None:
    """Add to `context.errors` each figure that cannot be drawn for any outcome of the runs."""
    config, errors, seeds = context.config, context.errors, context.seeds
    # An invalid entry has lost its grid or sweep, and checking figures against it would give cascading errors.
    has_prior_errors = bool(errors)
    for key_path, figure in config.figures.items():
        for key in sorted(figure.model_fields_set - _COMMON_KEYS - _KEYS_BY_KIND[figure.show]):
            errors.add((*key_path, key), f"'{key}' does not apply to 'show: {figure.show}'.", "Remove it.")
        if figure.seed is not None and figure.seed not in seeds:
            errors.add((*key_path, "seed"), f"The study has no seed {figure.seed}.", f"Try {seeds[0]}.")
        if (
            figure.over
            and (figure.over == "seeds") != (figure.show == "curves")
            and "over" in _KEYS_BY_KIND[figure.show]
        ):
            remedy = "It must be 'seeds'." if figure.show == "curves" else "It must be 'each' or 'mean'."
            errors.add((*key_path, "over"), f"'over: {figure.over}' does not apply to 'show: {figure.show}'.", remedy)
        if figure.over == "seeds" and figure.seed is not None:
            errors.add((*key_path, "seed"), "'seed' cannot be combined with 'over: seeds'.", "Remove one.")
        if not has_prior_errors:
            entries = [e for e in config.algorithms.values() if e.label in (figure.algorithms or [e.label])]
            plotted = [datasets[name] for name in config.expand_dataset_names(figure.datasets or datasets)]
            with errors.capture_error(key_path):
                _validate_parameters(figure, entries)
                _validate_datasets(figure, plotted, config.header.draw_rows)


def _validate_parameters(figure: FigureEntry, entries: list[ParsedAlgorithm]) -> None:
    has_axes = figure.show in ("parameter", "heatmap")
    grid_keys = [key for entry in entries for key in entry.merged_grid]
    for key in [*figure.at, *([figure.x, figure.y] if has_axes else [])]:
        if key and key not in grid_keys:
            remedy = suggest_name(key, grid_keys) if grid_keys else "Give an algorithm a 'grid'."
            raise KmxError(f"No algorithm of this figure has '{key}' in its grid.", remedy)
    for key, value in figure.at.items():
        for entry in entries:
            if value not in entry.merged_grid.get(key, [value]):
                remedy = f"Choose among: {', '.join(map(str, entry.merged_grid[key][:20]))}."
                raise KmxError(f"{entry.label} is not run with {key} = {value!r:.60}.", remedy)
    if figure.show == "heatmap" and (metric_count := len(figure.metrics or ())) > 1:
        raise KmxError(f"A heat map shows one metric; got {metric_count}.", "Add one figure per metric.")
    axes = [key for key in (figure.x, figure.y) if key]
    if has_axes and len({*axes, *figure.at}) < len(axes) + len(figure.at):
        raise KmxError("A parameter is named twice among 'x', 'y' and 'at'.", "Name each once.")
    if has_axes and not any(get_axis_parameters(figure, entry.merged_grid) for entry in entries):
        required = "two parameters" if figure.show == "heatmap" else "a parameter"
        raise KmxError(f"This figure needs an algorithm whose grid varies {required}.", "Give one a 'grid'.")


def _validate_datasets(figure: FigureEntry, datasets: list[Dataset], draw_rows: bool) -> None:
    settings = [setting for dataset in datasets for setting in dataset.sweep_values]
    if figure.show == "sweep" and not settings:
        raise KmxError("No data set of this figure is swept.", "Give one a 'sweep', and name it here.")
    if figure.show == "sweep" and figure.x and figure.x not in settings:
        raise KmxError(f"No data set of this figure sweeps '{figure.x}'.", suggest_name(figure.x, set(settings)))
    if figure.show == "box" and len(datasets) < 2:
        raise KmxError("'show: box' needs two or more data sets.", "For the scores over seeds, use 'show: spread'.")
    if figure.show == "scaling" and figure.x not in (None, *SIZE_AXES):
        raise KmxError(f"Invalid value {figure.x!r} in 'x'.", "It must be 'rows' or 'columns'.")
    if figure.show == "scaling" and not get_size_axis(figure, datasets):
        remedy = "Add a data set with a sweep such as {rows: [100, 1000]}, and name it here."
        raise KmxError(f"The data sets of this figure do not differ in their {figure.x or 'size'}.", remedy)
    if figure.show == "clusters" and not draw_rows:
        raise KmxError("'show: clusters' draws rows, which 'draw_rows: false' forbids.", "Remove one of the two.")
    if figure.show == "clusters" and figure.datasets:
        for dataset in datasets:
            if reason := get_undrawable_reason(dataset):
                raise KmxError(f"{dataset.name} cannot be drawn. {reason}", "Omit it from this figure.")
