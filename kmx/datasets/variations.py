"""Subsampled or noisy variants of a data set, for sweeps.

The random draws depend only on the seed, so subsamples are nested and noise levels differ only in scale.
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt, Le
from numpy.random import RandomState

from kmx.datasets.synthetic import draw_normal
from kmx.errors import KmxError
from kmx.records import Dataset, Ints

VARIATION_SETTINGS = {
    "rows": "Keep this many rows, drawn at random in the classes' proportions.",
    "subsample": "Keep this fraction of the rows, drawn likewise.",
    "columns": "Keep this many columns, drawn at random.",
    "added_noise": "Add Gaussian noise of this many times each column's standard deviation.",
}


@dataclass(frozen=True)
class Variation:
    rows: Annotated[int, Ge(1)] | None = None
    subsample: Annotated[float, Gt(0), Le(1)] | None = None
    columns: Annotated[int, Ge(1)] | None = None
    added_noise: Annotated[float, Ge(0), Le(1e6)] | None = None

    @property
    def descriptions(self) -> list[str]:
        settings = {
            f"Added noise of {self.added_noise} times each column's standard deviation.": self.added_noise,
            f"Drew {self.columns} of the columns.": self.columns,
            f"Drew {self.rows} of the rows.": self.rows,
            f"Drew a share of {self.subsample} of the rows.": self.subsample,
        }
        return [description for description, value in settings.items() if value]

    def transform_dataset(self, dataset: Dataset, seed: int) -> Dataset:
        if dataset.pairwise and (self.columns or self.added_noise is not None):
            raise KmxError(
                "'columns' and 'added_noise' do not apply to a pairwise matrix.", "Sweep 'rows' or 'subsample'."
            )
        if self.added_noise:
            dataset = _add_noise(dataset, self.added_noise, RandomState([seed, 0]))
        if self.columns:
            dataset = _sample_columns(dataset, self.columns, RandomState([seed, 1]))
        if self.rows or self.subsample:
            n_rows = max(1, round((self.rows or dataset.n_rows) * (self.subsample or 1)))
            dataset = _sample_rows(dataset, n_rows, RandomState([seed, 2]))
        return dataset


def _add_noise(dataset: Dataset, noise_scale: float, random: RandomState) -> Dataset:
    # Rounded, because the low bits of a sum are platform-dependent.
    deviations = np.array([float(f"{deviation:.9g}") for deviation in np.nanstd(dataset.X, axis=0)])
    # Level codes must remain valid indices.
    coded_columns = [j for j, column_type in dataset.column_types.items() if column_type.levels]
    deviations[[*dataset.categories, *coded_columns]] = 0
    return replace(dataset, X=dataset.X + draw_normal(random, *dataset.X.shape) * (noise_scale * deviations))


def _sample_columns(dataset: Dataset, count: int, random: RandomState) -> Dataset:
    n_columns = dataset.X.shape[1]
    if count > n_columns:
        raise KmxError(f"Cannot sample {count:,} of {n_columns:,} columns.", f"Sweep up to {n_columns}.")
    indices = sorted(random.permutation(n_columns)[:count].tolist())
    new_indices = {old: new for new, old in enumerate(indices)}
    groups = (tuple(new_indices[j] for j in group if j in new_indices) for group in dataset.coordinate_groups)
    return replace(
        dataset,
        X=np.ascontiguousarray(dataset.X[:, indices]),
        feature_names=tuple(dataset.feature_names[j] for j in indices) if dataset.feature_names else (),
        categories={new: dataset.categories[old] for new, old in enumerate(indices) if old in dataset.categories},
        column_types={new: dataset.column_types[old] for new, old in enumerate(indices) if old in dataset.column_types},
        coordinate_groups=tuple(filter(None, groups)),
    )


def _sample_rows(dataset: Dataset, count: int, random: RandomState) -> Dataset:
    if count > dataset.n_rows:
        raise KmxError(f"Cannot sample {count:,} of {dataset.n_rows:,} rows.", f"Sweep up to {dataset.n_rows}.")
    order = random.permutation(dataset.n_rows)
    if dataset.y is not None:
        order = order[np.argsort(_compute_class_quantiles(dataset.y[order]), kind="stable")]
    indices = np.sort(order[:count])
    X = dataset.X[indices]
    if dataset.pairwise:
        X = np.ascontiguousarray(X[:, indices]) if isinstance(X, np.ndarray) else X[:, indices].sorted_indices()
    alternatives = tuple(labels[indices] for labels in dataset.alternative_labelings)
    return replace(
        dataset, X=X, y=None if dataset.y is None else dataset.y[indices], alternative_labelings=alternatives
    )


def _compute_class_quantiles(y: Ints) -> np.ndarray:
    """Return each row's quantile within its class in `y`. Sorting by it makes every prefix stratified."""
    _, classes, sizes = np.unique(y, return_inverse=True, return_counts=True)
    ranks = np.empty(len(y))
    ranks[np.argsort(classes, kind="stable")] = np.arange(len(y))
    return (ranks - (sizes.cumsum() - sizes)[classes]) / sizes[classes]
