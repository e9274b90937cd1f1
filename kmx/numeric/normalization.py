"""L2 normalization of rows, for the cosine distance."""

import numpy as np
from numpy.typing import NDArray

from kmx.errors import KmxError


def normalize_rows[T: np.floating](X: NDArray[T]) -> NDArray[T]:
    """Return `X` with rows of unit L2 norm. An already normalized `X`, such as embeddings, is not copied."""
    with np.errstate(over="ignore", under="ignore"):
        if (np.abs(np.einsum("ij,ij->i", X, X) - 1) < 32 * np.finfo(X.dtype).eps).all():
            return X
    # Dividing by the maximum norm first prevents overflow, and makes proportional rows exactly equal.
    max_norms = np.maximum(X.max(axis=1), -X.min(axis=1))
    if not max_norms.all():
        raise KmxError(
            f"Row {max_norms.argmin() + 1} is all zeros; metric 'cosine' requires rows of nonzero norm.",
            "Remove such rows, or use the metric 'euclidean'.",
        )
    normalized = X / max_norms[:, None]
    for block in np.array_split(normalized, normalized.size // 1_000_000 + 1):
        block /= np.sqrt(np.square(block).sum(axis=1, keepdims=True))
    return normalized
