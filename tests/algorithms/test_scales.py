"""At any scale, the papers' algorithms return the same clusters or raise the same error as KMeans."""

from functools import partial

import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from kmx import SVDSAP, AdaptiveKMeans, AffinityPropagation, AntKMeans, KmxError

ALGORITHMS = [
    AffinityPropagation,
    partial(AffinityPropagation, n_clusters=3),
    partial(AffinityPropagation, affinity="plain-euclidean"),
    SVDSAP,
    AdaptiveKMeans,
    AntKMeans,
    partial(AdaptiveKMeans, method="valleys"),
    partial(AntKMeans, method="valleys"),
]
X = make_blobs(60, centers=[[0, 0], [12, 0], [0, 12]], random_state=0)[0]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("scale", [1e-135, 1e135])
def test_clusters_are_scale_invariant(algorithm, scale):
    expected = algorithm(random_state=0).fit(X).labels_
    assert adjusted_rand_score(algorithm(random_state=0).fit(X * scale).labels_, expected) == 1


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("scale", [1e-170, 1e-310, 1e170])
def test_overflowing_and_underflowing_scales_are_rejected(algorithm, scale):
    with pytest.raises(KmxError, match=r"to square.*Scale the columns"):
        algorithm(random_state=0).fit(np.column_stack([X * scale, np.ones(len(X))]))


@pytest.mark.parametrize("affinity", ["manhattan", "cosine"])
def test_manhattan_and_cosine_affinities_do_not_underflow(affinity):
    model = AffinityPropagation(affinity=affinity)
    assert np.array_equal(model.fit(X * 1e-170).labels_, model.fit(X).labels_)
