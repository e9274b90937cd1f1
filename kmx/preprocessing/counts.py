"""Normalization of count matrices, such as reads per gene or words per document."""

from dataclasses import replace

import numpy as np

from kmx.errors import KmxError
from kmx.preprocessing._base import Transformer
from kmx.records import Dataset, Floats

_MIN_COLUMNS, _MIN_ZERO_FRACTION, _MIN_TOTAL_VARIATION = 100, 0.25, 0.1
_MAX_CODE = 10


class CountNormalizer(Transformer):
    """Scale each row to the median total and take log(1 + x), so that proportions decide and not the depth."""

    def fit(self, dataset: Dataset) -> None:
        if dataset.categories or dataset.X.min() < 0:
            raise KmxError("The step 'counts' requires numeric columns without negative values.", "Remove the step.")
        self.total_ = float(np.median(dataset.X.sum(axis=1))) or 1.0

    def transform(self, dataset: Dataset) -> Dataset:
        X = np.maximum(dataset.X, 0)
        X *= self.total_ / np.maximum(X.sum(axis=1, keepdims=True), 1e-100)
        return replace(dataset, X=np.log1p(X, out=X))

    def describe_fit(self) -> str:
        return "Read the columns as counts: scaled each row to the same total and took logarithms."


def is_count_matrix(X: Floats) -> bool:
    """Return whether `X` has many columns of integers, often zero and beyond any rating scale, with unequal totals."""
    if X.shape[1] < _MIN_COLUMNS or X.min() < 0 or X.max() <= _MAX_CODE or (X.round() != X).any():
        return False
    totals = X.sum(axis=1)
    # A column that holds much of the total is an amount in another unit.
    is_homogeneous = X.sum(axis=0).max() < totals.sum() / 3
    return bool(
        is_homogeneous and np.mean(X == 0) > _MIN_ZERO_FRACTION and totals.std() > _MIN_TOTAL_VARIATION * totals.mean()
    )


TRANSFORMER = CountNormalizer
