"""Base classes and helpers of the transformers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kmx.records import Dataset, Floats

_MAX_NAMED_COLUMNS = 3


@dataclass(eq=False)
class Transformer:
    """A transformation of the features, with parameters that `fit` estimates."""

    def fit(self, dataset: Dataset) -> None:
        """Set the fitted attributes from `dataset`."""

    def transform(self, dataset: Dataset) -> Dataset:
        """Return the transformed `dataset`, without modifying it."""
        raise NotImplementedError

    def inverse_transform(self, X: Floats) -> Floats | None:
        """Return `X` in the original units, or None if the transformation is not invertible."""
        return None

    def describe_fit(self) -> str:
        """Return a sentence that describes the transformation, or "" if it changed nothing."""
        return ""


class Scaler(Transformer):
    """The affine map `(X - offset_) / scale_`. Constant columns are only shifted; categorical ones are unchanged."""

    def compute_offset_and_scale(self, X: Floats) -> tuple[Floats, Floats]:
        """Return the offset and the scale of each column of `X`."""
        raise NotImplementedError

    def fit(self, dataset: Dataset) -> None:
        # Dividing by a power of two is exact, and prevents squares from overflowing or underflowing.
        minima, maxima = dataset.X.min(axis=0), dataset.X.max(axis=0)
        magnitude = np.ldexp(1.0, np.frexp(np.maximum(-minima, maxima))[1] - 1)
        offset, scale = self.compute_offset_and_scale(dataset.X / magnitude)
        is_numeric = get_numeric_mask(dataset)
        self.offset_ = np.where(is_numeric, offset * magnitude, 0.0)
        self.scale_ = np.where(is_numeric & (maxima > minima), scale * magnitude, 1.0)
        for group in map(list, dataset.coordinate_groups):
            self.scale_[group] = self.scale_[group].max(where=(maxima > minima)[group], initial=0) or 1

    def transform(self, dataset: Dataset) -> Dataset:
        return replace(dataset, X=(dataset.X - self.offset_) / self.scale_)

    def inverse_transform(self, X: Floats) -> Floats:
        return X * self.scale_ + self.offset_


def get_numeric_mask(dataset: Dataset) -> np.ndarray:
    """Return a mask of the columns of `dataset` that are not categorical."""
    return np.array([j not in dataset.categories for j in range(dataset.X.shape[1])])


def get_column_names(dataset: Dataset) -> Sequence[str]:
    return dataset.feature_names or [f"column {j + 1}" for j in range(dataset.X.shape[1])]


def format_columns(dataset: Dataset, indices: Iterable[int]) -> str:
    """Return the names of the columns of `dataset` at `indices`, or their count if there are many."""
    names = [get_column_names(dataset)[j] for j in indices]
    if len(names) > _MAX_NAMED_COLUMNS:
        return f"{len(names):,} columns"
    return " and ".join([", ".join(names[:-1]), names[-1]] if len(names) > 1 else names)
