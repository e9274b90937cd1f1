"""Imputation of missing values from similar rows."""

from dataclasses import replace

import numpy as np

from kmx.formatting.phrases import format_count
from kmx.numeric.imputation import PrototypeImputer
from kmx.preprocessing._base import Transformer, format_columns, get_numeric_mask
from kmx.records import Dataset, Floats


class NearestImputer(Transformer):
    """Impute missing numeric values from the small group of rows that is nearest in the observed columns.

    One value per column would place the incomplete rows between the clusters, where they form clusters of their own.
    """

    def fit(self, dataset: Dataset) -> None:
        X = _mask_categories(dataset)
        self.centers_, self.scales_, self.prototypes_ = PrototypeImputer.fit(X)
        counts = np.isnan(X).sum(axis=0)
        self.description_ = ""
        if counts.any():
            values, columns = format_count(int(counts.sum()), "missing value"), np.flatnonzero(counts)
            self.description_ = f"Imputed {values} in {format_columns(dataset, columns)} from similar rows."

    def transform(self, dataset: Dataset) -> Dataset:
        if not np.isnan(dataset.X).any():
            return dataset
        imputed = PrototypeImputer(self.centers_, self.scales_, self.prototypes_).transform(_mask_categories(dataset))
        return replace(dataset, X=np.where(get_numeric_mask(dataset), imputed, dataset.X))

    def inverse_transform(self, X: Floats) -> Floats:
        return X

    def describe_fit(self) -> str:
        return self.description_


def _mask_categories(dataset: Dataset) -> Floats:
    """Return the values of `dataset` with 0 in its categorical columns, whose codes have no distances."""
    return np.where(get_numeric_mask(dataset), dataset.X, 0.0) if dataset.categories else dataset.X


TRANSFORMER = NearestImputer
