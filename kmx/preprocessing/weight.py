"""Multiplying one column by a factor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from annotated_types import Ge

from kmx.errors import KmxError, suggest_name
from kmx.parameters import PositiveInt
from kmx.preprocessing._base import Transformer, get_column_names
from kmx.records import Dataset, Ints

_MAX_PROBE_ROWS = 256


@dataclass(eq=False)
class ColumnWeight(Transformer):
    """Multiply `column`, a name or a position from 1, by `factor`, which scales its part in every distance."""

    column: str | PositiveInt = 1
    factor: Annotated[float, Ge(0)] = 1.0

    def fit(self, dataset: Dataset) -> None:
        names = get_column_names(dataset)
        # The one-hot columns of a category are named "column: level".
        indices = [
            j for j, name in enumerate(names) if self.column in (name, j + 1) or name.startswith(f"{self.column}: ")
        ]
        if not indices:
            raise KmxError(f"weight has column={self.column!r}, which is no feature.", suggest_name(self.column, names))
        self.fit_columns(np.array(indices), len(names))

    def fit_columns(self, indices: Ints, n_columns: int) -> None:
        """Apply `factor` to the columns at `indices`, among `n_columns`."""
        self.multipliers_ = np.ones(n_columns)
        self.multipliers_[indices] = self.factor

    def transform(self, dataset: Dataset) -> Dataset:
        return replace(dataset, X=dataset.X * self.multipliers_)

    def describe_fit(self) -> str:
        column = self.column if isinstance(self.column, str) else f"column {self.column}"
        return f"Multiplied the weight of {column} by {self.factor:g}."


def find_encoded_columns(dataset: Dataset, features: Sequence[int], transformers: Sequence[Transformer]) -> Ints:
    """Return the output columns of `transformers` that depend on the `features` of `dataset`.

    They are found by varying only those features, so that no encoding has to declare its columns.
    """
    X = dataset.X
    reference = np.array([column[np.isnan(column).argmin()] for column in X.T], float)
    probes = np.tile(reference, (_MAX_PROBE_ROWS, 1))
    for j in features:
        values = np.unique(X[~np.isnan(X[:, j]), j])
        probes[:, j] = values[np.linspace(0, len(values) - 1, _MAX_PROBE_ROWS).round().astype(int)]
    dataset = replace(dataset, X=probes, y=None)
    for transformer in transformers:
        dataset = transformer.transform(dataset)
    return np.flatnonzero(np.ptp(dataset.X, axis=0) > 0)


TRANSFORMER = ColumnWeight
