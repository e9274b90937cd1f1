"""The whole procedure of `AutoCluster`: draw a sample that suits the data, search it, and check the other rows."""

import numpy as np

from kmx.algorithms._auto.model import CONSECUTIVE_COUNTS, Model
from kmx.algorithms._auto.pool import MIN_ROWS_PER_CLUSTER, CandidatePool
from kmx.algorithms._auto.projection import Matrix
from kmx.algorithms._auto.sample import Sample
from kmx.algorithms._auto.sampling import RowSampler
from kmx.algorithms._auto.search import estimate_count
from kmx.algorithms._auto.settings import SETTINGS
from kmx.numeric.validation import build_too_few_distinct_error

SAMPLE_ROWS = 4_000
_LOW_DIMENSION_ROWS = 10_000
_GROWN_SIZES, _CLUSTER_ROWS = (20_000, 36_000, 64_000), 30
"""The sample takes the next size while the clusters have fewer rows than this in it, on average."""
_MANY_CLUSTERS = 100
_LEAST_MIN_SIZE, _DEFAULT_MIN_SIZE = 3, 8


def fit_model(X: Matrix, seed: int = 0, min_cluster_size: int | None = None, min_k: int = 1) -> Model:
    """Return the model of `X`.

    The sample is the same for every k that it can hold, so asking for one k changes no other. Only a `min_k`
    beyond that enlarges it.
    """
    sampler = RowSampler(X, seed if X.shape[0] > SAMPLE_ROWS else 0)
    if sampler.distinct_count < min_k:
        raise build_too_few_distinct_error(min_k, sampler.distinct_count, X.shape[0])
    size, is_grown = max(SAMPLE_ROWS, MIN_ROWS_PER_CLUSTER * min_k), False
    indices = sampler.draw(size, min_k)
    sample = Sample(X[indices], min_k)
    # Density is estimated well in few dimensions, where neighbors are also cheap to find.
    if size < min(_LOW_DIMENSION_ROWS, sampler.row_count) and sample.is_low_dimensional:
        size = _LOW_DIMENSION_ROWS
        indices = sampler.draw(size, min_k)
        sample = Sample(X[indices], min_k)

    def build_pool(sample: Sample) -> CandidatePool:
        if min_cluster_size:
            # Sampling error is allowed for here, and the model checks the sizes on all rows.
            return CandidatePool(sample, max(2, int(0.8 * min_cluster_size * len(indices) / X.shape[0])))
        # Among many clusters, the smallest have few rows in a sample.
        limit = _LEAST_MIN_SIZE if is_grown else _DEFAULT_MIN_SIZE
        return CandidatePool(sample, int(np.clip(len(sample.rows) // 10, _LEAST_MIN_SIZE, limit)))

    def build_model(pool: CandidatePool) -> Model:
        # With hundreds of clusters in a large sample, comparing every small k would only cost time.
        has_many = is_grown and estimate_count(pool) > _MANY_CLUSTERS
        return Model(X, indices, pool, min_cluster_size, 0 if has_many else CONSECUTIVE_COUNTS)

    pool = build_pool(sample)
    for grown_size in _GROWN_SIZES:
        if size < min(sampler.row_count, grown_size) and estimate_count(pool) * _CLUSTER_ROWS > size:
            size, is_grown = grown_size, True
            indices = sampler.draw(size, min_k)
            pool = build_pool(Sample(X[indices], min_k, SETTINGS.max_axes[is_grown]))
    model = build_model(pool)
    if size < sampler.row_count and len(missed := model.find_missed_rows(min_cluster_size or _DEFAULT_MIN_SIZE)):
        indices = sampler.draw(size, min_k, missed)
        model = build_model(build_pool(Sample(X[indices], min_k, SETTINGS.max_axes[is_grown])))
    return model
