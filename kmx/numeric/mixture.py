"""Prediction with a Gaussian mixture."""

import numpy as np

from kmx.records import Floats, Ints


def predict_mixture(X: Floats, intercepts: Floats, means: Floats, precision_factors: Floats) -> Ints:
    """Return the component with the highest log-density for each row of `X`; ties go to the lowest index.

    The log-density of component i is `intercepts[i] - |(x - means[i]) @ precision_factors[i]|² / 2`.
    A one-dimensional factor is a diagonal.
    """
    columns = np.ascontiguousarray(X.T)
    labels, max_scores = np.zeros(len(X), np.int64), np.full(len(X), -np.inf)
    for i, (intercept, mean, factor) in enumerate(zip(intercepts, means, precision_factors, strict=True)):
        centered = columns - mean[:, None]
        whitened = factor.T @ centered if factor.ndim == 2 else factor[:, None] * centered
        scores = intercept - np.einsum("ij,ij->j", whitened, whitened) / 2
        np.putmask(labels, scores > max_scores, i)
        np.maximum(max_scores, scores, out=max_scores)
    return labels
