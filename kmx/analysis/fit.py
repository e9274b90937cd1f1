"""Reading, preprocessing, clustering and scoring one file."""

import copy
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from kmx.analysis.capabilities import OutlierDetector, StructureAssessor
from kmx.analysis.request import Request
from kmx.errors import KmxError
from kmx.fitting import Fit, Method, MissingClusterCountError, fit_method, format_exception, score_fit
from kmx.metrics.registry import find_metric
from kmx.metrics.scoring import select_default_metrics
from kmx.numeric.centroids import compute_cluster_means
from kmx.numeric.circular import compute_circular_means
from kmx.numeric.sampling import compute_row_order, group_by_cluster
from kmx.preprocessing import Pipeline, fit_pipeline
from kmx.readers import FileOptions, read_file
from kmx.readers.arrow_arrays import Mask
from kmx.readers.loaded_file import LoadedFile
from kmx.readers.scale_dominance import describe_scale_dominance
from kmx.records import OUTLIER, CallableReference, Dataset, Floats, Ints, Metric

MAX_EXACT_SILHOUETTE_ROWS = 20_000
SILHOUETTE_SAMPLE_SIZE = 10_000
_MAX_LOW_DIMENSIONAL_FEATURES = 64


class ExternalCodeError(RuntimeError):
    """A clusterer or metric that is not part of kmx raised an exception."""


@contextmanager
def guard_external_code(name: str, *, is_external: bool) -> Iterator[None]:
    """Redirect printing to stderr and, if `is_external`, convert any exception to an ExternalCodeError for `name`."""
    with redirect_stdout(sys.stderr):
        try:
            yield
        except (Exception, SystemExit) as error:
            if not is_external:
                raise
            raise ExternalCodeError(f"{name} failed: {format_exception(error)}") from error


def read_input(source: Any, options: FileOptions, request: Request) -> LoadedFile:
    """Read `source` as a table, or as a similarity matrix if the method of `request` takes one."""
    if not request.method.accepts_similarities:
        return read_file(source, options, request.uses_mixed_features)
    if not isinstance(source, str | Path):
        problem = f"A similarity matrix must be a file path; got a {type(source).__name__}."
        raise KmxError(problem, "For an array, use the estimator.")
    from kmx.readers.matrices import read_matrix

    return read_matrix(Path(source), "similarities", options)


@dataclass(frozen=True, eq=False)
class PreprocessedData:
    """`dataset` is the output of `pipeline` on the rows of `file`."""

    file: LoadedFile
    pipeline: Pipeline
    dataset: Dataset

    @cached_property
    def row_order(self) -> Ints:
        """A permutation of the rows that depends only on their values. Every sample is drawn from it."""
        return np.arange(self.dataset.n_rows) if self.dataset.pairwise else compute_row_order(self.file.dataset.X)


def preprocess_file(file: LoadedFile, request: Request) -> PreprocessedData:
    missing = file.options.missing or ("nearest" if request.uses_mixed_features else None)
    steps, weights = copy.deepcopy(request.steps), request.refinements.resolve_weights(file)
    return PreprocessedData(file, *fit_pipeline(file.dataset, request.scale, missing, steps, weights=weights))


@dataclass(frozen=True, eq=False)
class Split:
    """The division of the cluster whose row indices are `rows` into `parts`."""

    rows: Ints
    parts: Clustering
    clusters: Ints
    """The number that each part has among all clusters."""

    @property
    def cluster(self) -> int:
        return int(self.clusters[0])


@dataclass(frozen=True, eq=False)
class Clustering:
    """A fit whose clusters are numbered by descending size, followed by the parts that `splits` added."""

    request: Request
    preprocessed: PreprocessedData
    method: Method
    """The requested method, with the number of clusters that the classes or a range determined."""
    fit: Fit
    native_labels: Ints
    """The algorithm's label for each cluster before `splits`."""
    labels: Ints
    """The cluster of each row, or OUTLIER for noise."""
    splits: tuple[Split, ...] = ()

    @property
    def file(self) -> LoadedFile:
        return self.preprocessed.file

    @property
    def algorithm(self) -> str:
        """The algorithm's name, without directories, which would disclose the user's paths."""
        return re.split(r"[/\\]", self.method.code.use)[-1]

    @property
    def n_clusters(self) -> int:
        return len(self.native_labels) + sum(len(split.clusters) - 1 for split in self.splits)

    @property
    def unsplit(self) -> Clustering:
        """The clustering before `splits`."""
        if not self.splits:
            return self
        labels = map_native_labels(np.asarray(self.fit.outcome.labels, np.int64), self.native_labels)
        return replace(self, labels=labels, splits=())

    def replace_labels(self, labels: Ints, n_clusters: int) -> Clustering:
        """Return another partition of the same rows, to which the splits and the names do not apply."""
        request = replace(self.request, refinements=replace(self.request.refinements, splits=(), names=()))
        return replace(self, request=request, labels=labels, native_labels=np.arange(n_clusters), splits=())

    @cached_property
    def names(self) -> list[str]:
        """The user's name for each cluster, or an empty string."""
        names = dict(self.request.refinements.names)
        return [names.get(cluster, "") for cluster in range(self.n_clusters)]

    @cached_property
    def assessor(self) -> StructureAssessor | None:
        """The fitted model, if it assesses the cluster structure itself."""
        return self.fit.model if isinstance(self.fit.model, StructureAssessor) else None

    @property
    def detects_outliers(self) -> bool:
        return isinstance(self.fit.model, OutlierDetector)

    @cached_property
    def members(self) -> list[Ints]:
        """The row indices of each cluster, in `row_order`."""
        return group_by_cluster(self.preprocessed.row_order, self.labels, self.n_clusters)

    @property
    def strata(self) -> list[Ints]:
        """`members`, followed by the noise rows."""
        order = self.preprocessed.row_order
        return [*self.members, order[self.labels[order] == OUTLIER]]

    @cached_property
    def is_outlier(self) -> Mask:
        """A mask of the rows that are noise or that the model flags."""
        model, is_noise = self.fit.model, self.labels == OUTLIER
        if not self.detects_outliers:
            return is_noise
        flags = model.unusual_ if hasattr(model, "unusual_") else model.is_unusual(self.preprocessed.dataset.X)
        return is_noise | np.asarray(flags, bool)

    @cached_property
    def exemplars(self) -> Ints | None:
        indices = getattr(self.fit.model, "cluster_centers_indices_", None) if self.method.is_builtin else None
        if indices is None:
            return None
        exemplars = np.resize(indices[self.native_labels], self.n_clusters)
        for split in self.splits:
            exemplars[split.clusters] = split.rows[split.parts.exemplars]
        return exemplars

    @cached_property
    def centers(self) -> Floats | None:
        """The centers in the file's units, with NaN for categorical columns; None for a similarity matrix."""
        dataset, pipeline, native_centers = self.file.dataset, self.preprocessed.pipeline, self.fit.outcome.centers
        if dataset.pairwise:
            return None
        centers = None
        # The inverse transform of a mean is the mean of the original values only under an affine map.
        is_affine = self.request.scale not in ("log", "auto") and not self.request.steps and not self.splits
        if self.exemplars is not None:
            centers = dataset.X[self.exemplars].astype(float)
            if not dataset.categories and np.isnan(centers).any():
                centers = pipeline.inverse_transform(self.preprocessed.dataset.X[self.exemplars])
        elif native_centers is not None and self.method.is_builtin and is_affine:
            centers = pipeline.inverse_transform(native_centers[self.native_labels])
        if centers is None:
            centers = compute_cluster_means(dataset.X, self.labels, self.n_clusters)
            for j, column_type in dataset.column_types.items():
                if column_type.period:
                    rows = np.flatnonzero((self.labels != OUTLIER) & ~np.isnan(dataset.X[:, j]))
                    angles, labels = dataset.X[rows, j], self.labels[rows]
                    centers[:, j] = compute_circular_means(angles, labels, self.n_clusters, column_type.period)
        centers[:, list(dataset.categories)] = np.nan
        return centers

    @property
    def is_silhouette_sampled(self) -> bool:
        """Whether the silhouette, whose cost is quadratic in the rows, is computed on a sample."""
        dataset = self.preprocessed.dataset
        is_wide = dataset.X.shape[1] > _MAX_LOW_DIMENSIONAL_FEATURES
        max_rows = SILHOUETTE_SAMPLE_SIZE if is_wide else MAX_EXACT_SILHOUETTE_ROWS
        return dataset.n_rows > max_rows and not dataset.pairwise

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        defaults = select_default_metrics(self.preprocessed.dataset, self.request.noise)
        by_name = {metric.name: metric for metric in (*defaults, *self.request.metrics)}
        if self.is_silhouette_sampled:
            by_name["silhouette"] = find_metric("silhouette", {"sample_size": SILHOUETTE_SAMPLE_SIZE})
        return by_name

    def compute_scores(self, names: list[str]) -> dict[str, float | str]:
        """Return the value of each metric in `names`, or the reason that it is undefined."""
        selected = [self.metrics[name] for name in names]
        is_external = any(isinstance(metric.function, CallableReference) for metric in selected)
        outcome = replace(self.fit.outcome, labels=self.labels, centers=None) if self.splits else self.fit.outcome
        with guard_external_code("A metric", is_external=is_external):
            return score_fit(self.preprocessed.dataset, outcome, selected)

    @cached_property
    def notes(self) -> list[str]:
        """The reader's notes, followed by those on scaling and on the fit."""
        dataset = self.preprocessed.dataset
        is_unscaled = self.request.scale == "none" and not self.request.steps and not self.request.refinements.weights
        dominance = describe_scale_dominance(dataset) if is_unscaled else None
        warnings = [f"{self.algorithm} warns: {warning.partition(': ')[2]}" for warning in self.fit.warnings]
        return [*dataset.notes, *filter(None, [dominance]), *self.fit.outcome.diagnostics.notes, *warnings]


def fit_clustering(preprocessed: PreprocessedData, request: Request, method: Method) -> Clustering:
    """Fit `method` on `preprocessed`, and number the clusters by descending size."""
    try:
        method = method.bind_to_dataset(preprocessed.dataset)
    except MissingClusterCountError:
        remedy = "Add -k N or a range such as -k 2-8, or remove -a to have it selected."
        raise KmxError(f"{method.code.use} needs the number of clusters.", remedy) from None
    with guard_external_code(method.code.use, is_external=not method.is_builtin):
        fit = fit_method(method, preprocessed.dataset, request.seed)
    labels = np.asarray(fit.outcome.labels, np.int64)
    native_labels = sort_labels_by_size(labels, preprocessed.row_order)
    return Clustering(request, preprocessed, method, fit, native_labels, map_native_labels(labels, native_labels))


def sort_labels_by_size(labels: Ints, row_order: Ints) -> Ints:
    """Return the distinct `labels` other than OUTLIER, the most frequent first."""
    # Ties in size are broken by first occurrence in `row_order`, which does not depend on the seed.
    unique, first_indices, sizes = np.unique(labels[row_order], return_index=True, return_counts=True)
    ordered = unique[np.lexsort((first_indices, -sizes))]
    return ordered[ordered != OUTLIER]


def map_native_labels(labels: Ints, native_labels: Ints) -> Ints:
    """Return the index of each of `labels` in `native_labels`, or OUTLIER if it is absent."""
    if not len(native_labels):
        return np.full(len(labels), OUTLIER)
    order = np.argsort(native_labels)
    indices = order[np.searchsorted(native_labels, labels, sorter=order).clip(max=len(order) - 1)]
    return np.where(native_labels[indices] == labels, indices, OUTLIER)
