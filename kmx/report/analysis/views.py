"""Choosing the views that suit the data of an analysis, and the rows that they draw."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from kmx.column_types import NUMERIC
from kmx.numeric.disclosure import withhold_values
from kmx.numeric.sampling import group_by_cluster, sample_stratified
from kmx.preprocessing.series import SeriesFeatures
from kmx.records import Dataset, Ints
from kmx.report.analysis.partitions import Partition
from kmx.report.figures.geometry import restore_units
from kmx.report.figures.series import Series, detect_series, find_time_columns
from kmx.report.figures.view import Axis, View, build_embedded_view, build_map_view, choose_view

if TYPE_CHECKING:
    from kmx.analysis.analysis import Analysis

MAX_CURVES = 20
_MAX_POINTS = 10_000
_MAX_VALUES = 5_000_000
_MIN_POINTS_PER_CLUSTER = 20
_MAX_NARROW_COLUMNS = 20
_MIN_EMBEDDED_ROWS = 50


def sample_points(analysis: Analysis, selected: Partition) -> Ints:
    """Return the indices of the rows to draw, stratified so that the small clusters of `selected` stay visible."""
    clustering = analysis.clustering
    if analysis.file.dataset.pairwise:
        return np.empty(0, np.int64)
    column_count = max(clustering.preprocessed.dataset.X.shape[1], analysis.file.dataset.X.shape[1])
    point_count = min(_MAX_POINTS, max(300, _MAX_VALUES // column_count))
    min_per_cluster = max(1, min(_MIN_POINTS_PER_CLUSTER, point_count // (clustering.n_clusters + 1)))
    strata = clustering.strata
    if not selected.disclosure.show_rows:
        strata = [strata[cluster] for cluster in selected.disclosed_clusters]
    return np.concatenate([np.empty(0, np.int64), *sample_stratified(strata, point_count, min_per_cluster)])


def iterate_views(analysis: Analysis, indices: Ints) -> Iterator[View | Series]:
    """Yield the views of the rows at `indices`, the most suitable first. Each is computed when it is requested."""
    if not len(indices):
        return
    raw, preprocessed = analysis.file.dataset, analysis.clustering.preprocessed.dataset
    X, labels = preprocessed.X[indices].astype(float), analysis.clustering.labels[indices]
    columns = _build_axes(raw, indices)
    if feature_map := _build_map(labels, columns):
        yield feature_map
        if len(raw.feature_names) == 2:
            return
    grouping, steps = analysis.file.grouping, analysis.clustering.preprocessed.pipeline.transformers
    is_declared = bool(grouping and grouping.is_series) or any(isinstance(step, SeriesFeatures) for step in steps)
    if series := _find_series(raw, indices, is_declared):
        yield series if analysis.show_rows else _withhold_series_values(series, labels)
    if max(X.shape[1], raw.X.shape[1]) > _MAX_NARROW_COLUMNS and X.shape[1] > 2 and len(X) >= _MIN_EMBEDDED_ROWS:
        yield build_embedded_view(X, labels)
    yield restore_units(choose_view(X, labels, preprocessed.feature_names, columns))
    if not feature_map and (
        other_map := _build_map(labels, _build_axes(analysis.file.read_excluded_columns(), indices))
    ):
        yield other_map


def describe_sample(analysis: Analysis, selected: Partition, indices: Ints) -> str:
    """Return a sentence that says that the rows at `indices` are a sample, or "" if they are not."""
    row_count = analysis.file.dataset.n_rows
    eligible_count = sum(selected.sizes[cluster] for cluster in selected.disclosed_clusters)
    is_sampled = len(indices) < (row_count if selected.disclosure.show_rows else eligible_count)
    return f"Drawn from a sample of {len(indices):,} of the {row_count:,} rows." if is_sampled else ""


def _build_axes(dataset: Dataset, indices: Ints) -> dict[str, Axis]:
    """Return an axis for each column of `dataset` that is not categorical, with its values at `indices`."""
    X, types = dataset.X[indices], dataset.column_types
    names = enumerate(dataset.feature_names)
    return {name: Axis(name, X[:, j], types.get(j, NUMERIC)) for j, name in names if j not in dataset.categories}


def _build_map(labels: Ints, columns: dict[str, Axis]) -> View | None:
    """Return the map of the first location among `columns`, if there is one."""
    latitudes = {axis.column_type.location: axis for axis in columns.values() if axis.column_type.axis == "latitude"}
    for axis in columns.values():
        if axis.column_type.axis == "longitude" and axis.column_type.location in latitudes:
            return build_map_view(labels, axis, latitudes[axis.column_type.location])
    return None


def _withhold_series_values(series: Series, labels: Ints) -> Series:
    """Return `series` without the values that a cluster's mean would expose, such as one amount among zeros."""
    groups = group_by_cluster(np.arange(len(labels)), labels, int(labels.max()) + 1)
    columns = [withhold_values(column, groups, is_categorical=False) for column in series.values.T]
    return replace(series, values=np.column_stack(columns))


def _find_series(dataset: Dataset, indices: Ints, is_declared: bool) -> Series | None:
    """Return the series in the rows at `indices`: all numeric features, or those whose names are times."""
    columns = [j for j in range(len(dataset.feature_names)) if j not in dataset.categories]
    columns = [columns[j] for j in find_time_columns([dataset.feature_names[j] for j in columns])] or columns
    names = [dataset.feature_names[j] for j in columns]
    return detect_series(dataset.X[np.ix_(indices, columns)], names, is_declared=is_declared) if columns else None
