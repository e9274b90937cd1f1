"""Principal component analysis."""

from typing import Literal

import numpy as np

from kmx.records import Floats


def compute_principal_axes(
    centered: Floats, max_axes: int | None = None, solver: Literal["svd", "eigh"] = "svd"
) -> tuple[Floats, Floats]:
    """Return up to `max_axes` leading principal axes of `centered` as columns, and all singular values, descending.

    `solver="svd"` is accurate to machine precision and yields `min(centered.shape)` axes. `solver="eigh"` uses the
    covariance or Gram matrix: it is several times faster, has half the precision and omits axes of zero variance.
    """
    if solver == "svd":
        # The triangular factor has the same singular values and axes, and avoids computing left singular vectors.
        _, singular_values, components = np.linalg.svd(np.linalg.qr(centered, mode="r"), full_matrices=False)
        axes = components[:max_axes].T
    else:
        is_wide = centered.shape[1] > len(centered)
        eigenvalues, axes = np.linalg.eigh(centered @ centered.T if is_wide else centered.T @ centered)
        singular_values = np.sqrt(np.maximum(eigenvalues[::-1], 0))
        if eigenvalues[-1] <= 0:
            return np.eye(centered.shape[1], 1), singular_values
        axes = axes[:, eigenvalues > 1e-14 * eigenvalues[-1]][:, ::-1][:, :max_axes]
        if is_wide:
            axes = centered.T @ axes
            axes /= np.linalg.norm(axes, axis=0)
    # LAPACK's signs differ between processors, so the largest loading of each axis is made positive.
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])]), singular_values
