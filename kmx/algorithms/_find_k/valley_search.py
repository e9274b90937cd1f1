"""The search for k behind `method="valleys"`, which takes the clusters of `auto` as initial centers."""

import numpy as np

from kmx.algorithms._auto.procedure import fit_model
from kmx.algorithms._find_k.choice import KSelection, convert_to_clarity
from kmx.algorithms._find_k.outliers import Mask, estimate_eps, find_isolated_rows
from kmx.algorithms._find_k.sample import build_search_sample
from kmx.numeric.blas import limit_blas_threads
from kmx.numeric.centroids import compute_cluster_means
from kmx.numeric.random_stream import RandomStream
from kmx.records import OUTLIER, Curve, Floats

_TIE_NOISE = 1e-6
_MIN_DEFAULT_SIZE_ROWS = 30
"""In a smaller sample, `min_neighbors` determines the smallest cluster."""


def search_valleys(X: Floats, min_neighbors: int, rng: RandomStream) -> tuple[KSelection, Mask, float]:
    """Select k on `X`. Return the selection, a mask of the outliers, and ε.

    An outlier is far out for its cluster and has fewer than `min_neighbors` sampled rows within ε.
    """
    sample = build_search_sample(X, rng)
    # The duplicates that remain are groups. Distinct values keep the model from dequantizing them.
    noise = rng.draw_uniform(sample.size).reshape(sample.shape) - 0.5
    # An extreme outlier inflates a column's range, so the noise is capped at the median gap between distinct values.
    median_gaps = [np.median(gaps) if len(gaps := np.diff(np.unique(column))) else 0 for column in sample.T]
    sample = sample + np.minimum(_TIE_NOISE * np.ptp(sample, axis=0), median_gaps) * noise
    min_neighbors = min(min_neighbors, len(sample) - 1)
    with limit_blas_threads():
        model = fit_model(sample, min_cluster_size=min_neighbors + 1 if len(sample) < _MIN_DEFAULT_SIZE_ROWS else None)
        k = model.natural_k
        level, best = model.get_level(k), model.select(k) if k > 1 else None
        scores = model.scores
    centers = compute_cluster_means(sample, np.where(level.is_outlier, OUTLIER, level.labels), k)
    eps, outliers = estimate_eps(sample, min_neighbors, rng, robust=True), level.predictor.is_unusual(X)
    outliers[outliers] = find_isolated_rows(X[outliers], sample, eps, min_neighbors)
    rule = "the highest score" if best else "the rows fit a single distribution"
    curve = Curve("clusters", "score", list(map(float, scores)), list(scores.values()), float(k), rule)
    clarity = convert_to_clarity(best.measures) if best else 0.0
    return KSelection(centers[~np.isnan(centers[:, 0])], curve, clarity, 0), outliers, eps
