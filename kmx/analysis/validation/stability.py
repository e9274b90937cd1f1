"""The stability of a clustering under refits on subsamples.

Hennig 2007, "Cluster-wise assessment of cluster stability", with subsampling in place of the bootstrap.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kmx import metrics
from kmx.analysis.capabilities import Predict
from kmx.records import OUTLIER, Floats, Ints

MIN_STABLE, MIN_FAIRLY_STABLE = 0.85, 0.6


class Refit(NamedTuple):
    """A fit on the subsample at `indices`."""

    indices: Ints
    labels: Ints
    predict: Predict


@dataclass(frozen=True)
class Stability:
    overall: float
    """The mean adjusted Rand index of the refits."""
    clusters: Floats
    """Each cluster's mean Jaccard index with its best match; NaN if the sample has none of its rows."""
    refits: Sequence[Refit]
    matches: Ints
    """The label of the best match, of shape (refits, clusters); below OUTLIER where there is none."""

    @property
    def rating(self) -> str:
        if self.overall >= MIN_STABLE:
            return "stable"
        return "fairly stable" if self.overall >= MIN_FAIRLY_STABLE else "unstable"

    @property
    def unstable_clusters(self) -> list[int]:
        return np.flatnonzero(self.clusters < MIN_FAIRLY_STABLE).tolist()

    def compute_confidence(self, X: Floats, labels: Ints) -> Floats:
        """Return the fraction of refits that predict each row of `X` into its cluster in `labels`; 0 for noise."""
        n_agreeing = np.zeros(len(X))
        for refit, matches in zip(self.refits, self.matches, strict=True):
            n_agreeing += refit.predict(X) == matches[labels]
        return np.where(labels == OUTLIER, 0, n_agreeing / len(self.refits))


def compute_mean_ari(labels: Ints, refits: Sequence[Refit]) -> float:
    """Return the mean adjusted Rand index of `refits` against `labels`, with noise as one more cluster."""
    return float(np.mean([metrics.ari(labels[refit.indices] + 1, refit.labels + 1) for refit in refits]))


def compute_stability(labels: Ints, n_clusters: int, refits: Sequence[Refit]) -> Stability:
    """Match each of the `n_clusters` clusters in `labels` to its most similar cluster in each of `refits`."""
    jaccard_sums, n_present, matches = np.zeros(n_clusters), np.zeros(n_clusters), []
    for refit in refits:
        unique, codes = np.unique(np.append(refit.labels, OUTLIER), return_inverse=True)
        # Row 0 and column 0 of the contingency table are noise, which matches no cluster.
        cells = (labels[refit.indices] + 1) * len(unique) + codes[:-1]
        contingency = np.bincount(cells, minlength=(n_clusters + 1) * len(unique)).reshape(-1, len(unique))
        sizes = contingency.sum(axis=1)
        jaccard = (contingency / np.maximum(1, sizes[:, None] + contingency.sum(axis=0) - contingency))[1:]
        jaccard[:, 0] = 0
        jaccard_sums += jaccard.max(axis=1)
        n_present += sizes[1:] > 0
        matches.append(np.where(jaccard.any(axis=1), unique[jaccard.argmax(axis=1)], OUTLIER - 1))
    clusters = np.divide(jaccard_sums, n_present, out=np.full(n_clusters, np.nan), where=n_present > 0)
    return Stability(compute_mean_ari(labels, refits), clusters, refits, np.array(matches))
