"""A label vector with the cached intermediate results that metrics share, under each noise policy."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from kmx.errors import KmxError
from kmx.metrics._contingency import Contingency
from kmx.metrics._partition import Partition, rescale_points
from kmx.metrics._validation import UndefinedMetricError, drop_outliers, encode_labels, renumber_labels, to_points
from kmx.records import OUTLIER, Floats, Ints, NoisePolicy


class Labeling:
    """Encoded `labels`, with the optional points `X` and classes `truth`. Derived views are computed lazily."""

    def __init__(self, labels: Ints, X: Floats | None = None, truth: Ints | None = None) -> None:
        self.labels, self._X, self._truth = labels, X, truth
        self.n_outliers = int(np.count_nonzero(labels == OUTLIER))
        self._relabeled: dict[NoisePolicy, Labeling] = {}

    def apply_noise_policy(self, noise: NoisePolicy | None) -> Labeling:
        """Return a labeling with the outliers relabeled by the policy `noise`. The views exclude any that remain."""
        if not self.n_outliers or noise is None or noise == "exclude":
            return self
        if noise not in self._relabeled:
            labels, outliers = self.labels.copy(), self.labels == OUTLIER
            if noise == "nearest":
                labels[outliers] = self.partition.predict_labels(self.points[0][outliers])
            else:
                next_label = int(labels.max(initial=0)) + 1
                labels[outliers] = next_label if noise == "group" else next_label + np.arange(self.n_outliers)
            self._relabeled[noise] = Labeling(labels, self._X, self._truth)
        return self._relabeled[noise]

    @cached_property
    def points(self) -> tuple[Floats, int]:
        """`X` rescaled so that squared distances neither overflow nor underflow, and the base-2 exponent used."""
        if self._X is None:
            raise UndefinedMetricError("A similarity matrix has no coordinates.")
        return rescale_points(self._X)

    @property
    def truth(self) -> Ints:
        """Class codes; OUTLIER for a row that has no class."""
        if self._truth is None:
            raise UndefinedMetricError("The data set has no true labels.")
        return self._truth

    @property
    def n_clusters(self) -> int:
        return 0 if self.n_outliers == len(self.labels) else len(self.sizes)

    @cached_property
    def sizes(self) -> Ints:
        return renumber_labels(*drop_outliers(self.labels))[1]

    @cached_property
    def partition(self) -> Partition:
        X, exponent = self.points
        rows, labels = drop_outliers(self.labels, X)
        return Partition(rows, labels, exponent)

    @cached_property
    def contingency(self) -> Contingency:
        return Contingency(*self.drop_unlabeled(self.truth))

    def drop_unlabeled(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return each of `arrays`, then the labels, for the rows that have both a class and a cluster."""
        is_unlabeled = self.truth == OUTLIER
        labels = np.where(is_unlabeled, OUTLIER, self.labels) if np.count_nonzero(is_unlabeled) else self.labels
        return drop_outliers(labels, *arrays)


def build_labeling(
    labels: ArrayLike | Labeling,
    X: ArrayLike | None = None,
    truth: ArrayLike | None = None,
    noise: NoisePolicy | None = None,
) -> Labeling:
    """Validate `labels`, `X` and `truth`, and apply the policy `noise`.

    A Labeling is returned unchanged, which lets the metrics of one run share its cached views.
    """
    if isinstance(labels, Labeling):
        return labels
    if noise == "nearest" and X is None:
        raise KmxError("noise='nearest' requires X; got X=None.", "Pass the data as X.")
    points = None if X is None else to_points(X)
    n_rows = None if points is None else len(points)
    classes = None if truth is None else encode_labels(truth, "truth", n_rows, keep_outliers=False)
    codes = encode_labels(labels, "labels", n_rows if classes is None else len(classes))
    return Labeling(codes, points, classes).apply_noise_policy(noise)
