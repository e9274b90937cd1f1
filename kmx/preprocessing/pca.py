"""Principal component analysis."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt, Lt

from kmx.errors import KmxError
from kmx.numeric.pca import compute_principal_axes
from kmx.preprocessing._base import Transformer
from kmx.records import Dataset, Floats


@dataclass(eq=False)
class PCA(Transformer):
    """Project on the leading principal axes: `n_components` of them, or enough for that fraction of the variance."""

    n_components: Annotated[int, Ge(1)] | Annotated[float, Gt(0), Lt(1)] = 2
    whiten: bool = False

    def fit(self, dataset: Dataset) -> None:
        X = dataset.X
        if self.n_components > min(X.shape):
            problem = f"pca has n_components={self.n_components}, but the data has shape {X.shape[0]} x {X.shape[1]}."
            raise KmxError(problem, f"Set n_components to at most {min(X.shape)}.")
        self.mean_ = X[0] + (X - X[0]).mean(axis=0)
        axes, singular_values = compute_principal_axes(X - self.mean_)
        variances = (singular_values / (singular_values[0] or 1)) ** 2
        fractions = variances.cumsum() / (variances.sum() or 1)
        n_kept = int(self.n_components) or min(
            int(fractions.searchsorted(self.n_components, "right")) + 1, len(singular_values)
        )
        self.components_ = np.ascontiguousarray(axes.T[:n_kept])
        deviations = singular_values[:n_kept] / np.sqrt(max(1, len(X) - 1))
        self.scale_ = np.where(self.whiten & (deviations > 1e-12 * deviations[0]), deviations, 1.0)
        self.explained_variance_fraction_ = float(fractions[n_kept - 1])

    def transform(self, dataset: Dataset) -> Dataset:
        names = tuple(f"PC{j + 1}" for j in range(len(self.components_)))
        return replace(dataset, X=(dataset.X - self.mean_) @ self.components_.T / self.scale_, feature_names=names)

    def inverse_transform(self, X: Floats) -> Floats:
        return (X * self.scale_) @ self.components_ + self.mean_

    def describe_fit(self) -> str:
        n_kept, fraction = len(self.components_), self.explained_variance_fraction_
        return f"Kept {n_kept} principal components, with {fraction:.0%} of the variance."


TRANSFORMER = PCA
