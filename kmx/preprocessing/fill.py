"""Imputation of missing values."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from kmx.formatting.phrases import format_count
from kmx.preprocessing._base import Transformer, format_columns
from kmx.records import Dataset, Floats


@dataclass(eq=False)
class Imputer(Transformer):
    """Impute missing numeric values with the column's median or mean. `encode` imputes categorical ones."""

    by: Literal["median", "mean"] = "median"

    def fit(self, dataset: Dataset) -> None:
        self.statistics_ = np.array([self._compute_statistic(column) for column in dataset.X.T])
        counts = np.isnan(dataset.X).sum(axis=0)
        counts[list(dataset.categories)] = 0
        self.n_imputed_, self.columns_text_ = int(counts.sum()), format_columns(dataset, np.flatnonzero(counts))

    def _compute_statistic(self, column: Floats) -> float:
        # Sorted, so that a mean has the same last bit in any row order. NaN sorts last.
        values = np.sort(column)[: np.count_nonzero(~np.isnan(column))]
        if not len(values):
            return 0.0
        central_values = values[(len(values) - 1) // 2 : len(values) // 2 + 1]
        return float((values if self.by == "mean" else central_values).mean())

    def transform(self, dataset: Dataset) -> Dataset:
        return impute_missing(dataset, self.statistics_)

    def inverse_transform(self, X: Floats) -> Floats:
        return X

    def describe_fit(self) -> str:
        if not self.n_imputed_:
            return ""
        return f"Imputed {format_count(self.n_imputed_, 'missing value')} in {self.columns_text_} with the {self.by}."


def impute_missing(dataset: Dataset, values: Floats) -> Dataset:
    """Return `dataset` with each missing numeric value replaced by its column's entry in `values`."""
    is_missing = np.isnan(dataset.X)
    is_missing[:, list(dataset.categories)] = False
    is_missing[:, [j for j, column_type in dataset.column_types.items() if column_type.period]] = False
    return replace(dataset, X=np.where(is_missing, values, dataset.X)) if is_missing.any() else dataset


TRANSFORMER = Imputer
