"""Take logarithms, so that equal ratios are equal distances in any unit."""

from dataclasses import replace

import numpy as np

from kmx.preprocessing._base import Transformer, get_numeric_mask
from kmx.records import Dataset, Floats


class LogScaler(Transformer):
    """`sign(x) * log(1 + |x| / s)`, where s is the column's smallest nonzero magnitude.

    For a strictly positive column it is `log(x / s)`, mirrored for new values below s.
    """

    def fit(self, dataset: Dataset) -> None:
        X = dataset.X
        min_magnitudes = np.abs(X).min(axis=0, where=X != 0, initial=np.inf)
        self.scale_ = np.where(min_magnitudes < np.inf, min_magnitudes, 1.0)
        self.is_positive_ = X.min(axis=0) > 0
        self.is_numeric_ = get_numeric_mask(dataset)
        self.is_numeric_[[j for group in dataset.coordinate_groups for j in group]] = False

    def transform(self, dataset: Dataset) -> Dataset:
        shifted = dataset.X / self.scale_ - self.is_positive_
        logs = np.sign(shifted) * np.log1p(np.abs(shifted))
        return replace(dataset, X=np.where(self.is_numeric_, logs, dataset.X))

    def inverse_transform(self, X: Floats) -> Floats:
        shifted = np.sign(X) * np.expm1(np.abs(X))
        return np.where(self.is_numeric_, (shifted + self.is_positive_) * self.scale_, X)

    def describe_fit(self) -> str:
        return "Took the logarithm of each column."


TRANSFORMER = LogScaler
