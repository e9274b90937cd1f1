"""`--split`: clustering the rows of one cluster again, and validating the combined result."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from kmx.analysis.fit import Clustering, PreprocessedData, Split, fit_clustering
from kmx.analysis.refinements import Refinements, validate_cluster
from kmx.analysis.request import DEFAULT_ALGORITHM, Request, build_request
from kmx.analysis.validation.k_selection import KCandidate, score_labelings
from kmx.analysis.validation.stability import Stability
from kmx.analysis.validation.validator import Validator
from kmx.errors import KmxError
from kmx.formatting.phrases import format_count
from kmx.records import Floats, Ints

_STRUCTURES_WEAKEST_FIRST = (None, "none", "overlapping", "separate")


def split_cluster(clustering: Clustering, cluster: int, n_parts: int | None) -> Clustering:
    """Divide `cluster` into `n_parts`, or as many as the default algorithm selects.

    Its largest part keeps its number and the others are appended, so that no other cluster is renumbered.
    """
    validate_cluster("--split", cluster, clustering.n_clusters)
    if clustering.file.dataset.pairwise:
        raise KmxError("A similarity matrix has no coordinates.", "Remove --split, and give a larger -k.")
    rows = np.flatnonzero(clustering.labels == cluster)
    subset = _select_rows(clustering.preprocessed, rows)
    X = subset.dataset.X
    if len(rows) < (n_parts or 2) or (X[0] == X).all():
        content = format_count(len(rows), "identical row" if len(rows) >= (n_parts or 2) else "row")
        problem = f"--split cannot divide cluster {cluster} into {n_parts or 2} parts: it has {content}."
        raise KmxError(problem, "Split another cluster.")
    parts = _fit_parts(subset, replace(clustering.request, k_range=None, refinements=Refinements()), n_parts)
    if parts.n_clusters < 2:
        raise KmxError(f"{parts.algorithm} finds no parts in cluster {cluster}.", "Split another cluster.")
    split = Split(rows, parts, np.append(cluster, clustering.n_clusters + np.arange(parts.n_clusters - 1)))
    labels = clustering.labels.copy()
    labels[rows] = split.clusters[parts.labels.clip(0)]
    return replace(clustering, labels=labels, splits=(*clustering.splits, split))


def _select_rows(preprocessed: PreprocessedData, rows: Ints) -> PreprocessedData:
    """Return the `rows` of `preprocessed`, with the scaling and the weights that were fitted on all rows."""
    file, row_mask = preprocessed.file, np.zeros_like(preprocessed.file.row_mask)
    row_mask[np.flatnonzero(file.row_mask)[rows]] = True
    raw, dataset = (replace(data, X=data.X[rows], y=None) for data in (file.dataset, preprocessed.dataset))
    return PreprocessedData(replace(file, dataset=raw, row_mask=row_mask), preprocessed.pipeline, dataset)


def _fit_parts(subset: PreprocessedData, request: Request, n_parts: int | None) -> Clustering:
    """Fit the algorithm of `request` on `subset`, or the default algorithm if that takes no number of clusters."""
    method = request.method
    is_default = method.code.use == DEFAULT_ALGORITHM
    # Array parameters, such as initial centers, describe the unsplit rows.
    params = {name: value for name, value in method.params.items() if not isinstance(value, list | tuple | np.ndarray)}
    params.pop(method.count_parameter or "", None)
    default = replace(request, method=replace(method, params=params) if is_default else build_request().method)
    takes_count = method.count_parameter and "distance_threshold" not in params
    request = replace(request, method=replace(method, params=params)) if takes_count else default
    if n_parts is None:
        parts = fit_clustering(subset, default, default.method)
        if parts.n_clusters > 1 and (is_default or not takes_count):
            return parts
        n_parts = max(2, parts.n_clusters, parts.fit.model.best_division_)
    return fit_clustering(subset, request, request.build_method(n_parts))


class SplitValidator(Validator):
    """Combines the validation of the clustering before its splits, `unsplit`, with that of each split.

    A part can be no more certain than the cluster that it divides, so their stabilities and confidences multiply.
    """

    def __init__(self, clustering: Clustering, unsplit: Validator) -> None:
        super().__init__(clustering)
        self.unsplit = unsplit
        self._splits = [(split, Validator(split.parts)) for split in clustering.splits]
        self._validators = [unsplit, *(validator for _, validator in self._splits)]

    @cached_property
    def structure(self) -> str | None:
        weakest = min((validator.structure for validator in self._validators), key=_STRUCTURES_WEAKEST_FIRST.index)
        # An arbitrary split does not remove the structure between the other clusters.
        return "overlapping" if weakest == "none" != self.unsplit.structure else weakest

    @cached_property
    def stability_skip_reason(self) -> str:
        return next(
            filter(None, (validator.stability_skip_reason for validator in self._validators_with_stability)), ""
        )

    @property
    def _validators_with_stability(self) -> list[Validator]:
        """The validators whose stability is defined: a single unsplit cluster has none."""
        return self._validators[len(self._clustering.native_labels) < 2 :]

    @cached_property
    def stability(self) -> Stability | None:
        stabilities = [validator.stability for validator in self._validators_with_stability if validator.stability]
        if self.stability_skip_reason:
            return None
        clusters = np.ones(self._clustering.n_clusters)
        if unsplit := self.unsplit.stability:
            clusters[: len(unsplit.clusters)] = unsplit.clusters
        for split, validator in self._splits:
            assert validator.stability is not None
            clusters[split.clusters] = clusters[split.cluster] * validator.stability.clusters
        return replace(min(stabilities, key=lambda stability: stability.overall), clusters=clusters)

    @cached_property
    def confidence(self) -> Floats | None:
        if self.stability is None:
            return None
        unsplit = self.unsplit.confidence
        confidence = np.ones(len(self._clustering.labels)) if unsplit is None else unsplit.copy()
        for split, validator in self._splits:
            assert validator.confidence is not None
            confidence[split.rows] *= validator.confidence
        return confidence

    @cached_property
    def k_table(self) -> list[KCandidate]:
        """The candidates of `unsplit`, with the split clustering in place of that for the same k."""
        if not self.unsplit.k_table:
            return []
        clustering, resampler = self._clustering, self.unsplit._resampler
        (scored,) = score_labelings(resampler, {clustering.n_clusters: clustering.labels[resampler.indices]}, [])
        stability = self.stability.overall if self.stability else None
        scored = replace(scored, stability=stability, smallest_cluster=min(map(len, clustering.members)))
        others = [candidate for candidate in self.unsplit.k_table if candidate.k != scored.k]
        return sorted([*others, scored], key=lambda candidate: candidate.k)

    @cached_property
    def partitions(self) -> dict[int, Ints]:
        return dict(sorted((self.unsplit.partitions | {self._k: self._clustering.labels}).items()))

    @cached_property
    def other_levels(self) -> list[int]:
        return []
