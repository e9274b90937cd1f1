"""One-hot encoding of categorical columns."""

import math
from dataclasses import replace

import numpy as np

from kmx.preprocessing._base import Transformer, format_columns, get_column_names
from kmx.records import Dataset, Ints


class OneHotEncoder(Transformer):
    """One-hot encode categorical columns, so that different levels are 1 apart. A binary column stays one column.

    A missing or unseen level is imputed with the mean of the one-hot columns.
    """

    def fit(self, dataset: Dataset) -> None:
        self.columns_ = sorted(dataset.categories)
        self.levels_: list[list[int]] = []
        self.frequencies_: list[list[float]] = []
        for j in self.columns_:
            codes, names = dataset.X[:, j], dataset.categories[j]
            counts = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=len(names))
            # Sorted by name, since the codes may depend on the row order.
            levels = sorted(np.flatnonzero(counts).tolist(), key=names.__getitem__)
            self.levels_.append(levels)
            self.frequencies_.append((counts[levels] / counts.sum()).tolist())
        self.columns_text_ = format_columns(dataset, self.columns_)

    def get_source_columns(self, n_columns: int) -> Ints:
        """Return the index, among the `n_columns` input columns, of each output column's source."""
        widths = [1 if len(levels) == 2 else len(levels) for levels in self.levels_]
        return np.append(np.delete(np.arange(n_columns), self.columns_), np.repeat(self.columns_, widths)).astype(int)

    def transform(self, dataset: Dataset) -> Dataset:
        numeric_columns = [j for j in range(dataset.X.shape[1]) if j not in self.columns_]
        input_names = get_column_names(dataset)
        blocks, names = [dataset.X[:, numeric_columns]], [input_names[j] for j in numeric_columns]
        for j, levels, frequencies in zip(self.columns_, self.levels_, self.frequencies_, strict=True):
            matches = dataset.X[:, j, None] == np.array(levels)
            block = np.where(matches.any(axis=1, keepdims=True), matches, np.array(frequencies))
            first_level = 1 if len(levels) == 2 else 0
            blocks.append(block[:, first_level:] if first_level else block * math.sqrt(0.5))
            names += [f"{input_names[j]}: {dataset.categories[j][level]}" for level in levels[first_level:]]
        return replace(dataset, X=np.ascontiguousarray(np.hstack(blocks)), feature_names=tuple(names), categories={})

    def describe_fit(self) -> str:
        return f"Used {self.columns_text_} as categories." if self.columns_ else ""


TRANSFORMER = OneHotEncoder
