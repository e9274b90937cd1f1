"""The choice among candidates: their quality, and each one's expected agreement with the good ones."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kmx.algorithms._auto.measures import LIKELIHOOD_AXES, Measures
from kmx.algorithms._auto.partitions import Partition, sort_by_label
from kmx.algorithms._auto.sample import Sample
from kmx.algorithms._auto.settings import SETTINGS
from kmx.numeric.jit.kernels import kernel
from kmx.records import Floats, Ints

_MAX_UNCOVERED = 0.25


class Candidate(NamedTuple):
    partition: Partition
    measures: Measures
    eigengap: float
    """The log ratio of the graph's eigenvalues on either side of the partition's k."""


class Selector:
    """Rates and compares candidates, with the weights that suit `sample`."""

    def __init__(self, sample: Sample) -> None:
        variances = sample.graph.rows.var(axis=0)
        # Variance beyond the axes that the likelihood covers, as in embeddings, has room for many clusters.
        uncovered = variances[LIKELIHOOD_AXES:].sum() / (variances.sum() + 1e-300)
        self._separation_weight = float(np.interp(uncovered, (0, _MAX_UNCOVERED), SETTINGS.separation_weight))
        self._fragmentation_weight = float(np.interp(uncovered, (0, _MAX_UNCOVERED), SETTINGS.fragmentation_weight))
        self._contrast_weight = sample.interpolate(SETTINGS.contrast_weight)
        self._eigengap_weight = sample.interpolate(SETTINGS.eigengap_weight)
        self._likelihood_weight = sample.interpolate(SETTINGS.likelihood_weight)
        self._parametric_bonus = sample.interpolate(SETTINGS.parametric_bonus)
        self._temperature = sample.interpolate(SETTINGS.temperature)
        # Log-likelihoods this close are nearly tied. In many dimensions the model's misfit grows with the rows.
        self._likelihood_tolerance = sample.interpolate((5.0, 0.05 * len(sample.rows)))

    def compute_quality(self, candidate: Candidate, best_icl: float) -> float:
        """Return the weighted sum of the measures of `candidate`. Its likelihood counts relative to `best_icl`."""
        measures = candidate.measures
        return (
            self._separation_weight * measures.separation
            + SETTINGS.persistence_weight * measures.persistence
            + self._contrast_weight * measures.contrast
            + self._eigengap_weight * candidate.eigengap
            - self._likelihood_weight * math.log1p(max(0, best_icl - measures.icl) / self._likelihood_tolerance)
            + SETTINGS.balance_weight * measures.balance
            - self._fragmentation_weight * measures.fragmentation
            + self._parametric_bonus * (candidate.partition.coefficients is not None)
        )

    def compute_expected_ari(self, partition: Partition, pool: Sequence[Candidate], qualities: Floats) -> float:
        """Return the mean adjusted Rand index of `partition` with the candidates in `pool`, weighted by `qualities`.

        Maximizing it (Fritsch and Ickstadt 2009) selects the best candidate where one stands out, and a compromise
        where several are nearly tied, so that a small change to the data seldom changes the result.
        """
        weights = (1 + (qualities.max() - qualities) / self._temperature) ** -4
        return float(np.average(compute_agreements(partition, [other.partition for other in pool]), weights=weights))


def compute_agreements(partition: Partition, others: Sequence[Partition]) -> list[float]:
    """Return the adjusted Rand index of `partition` with each of `others`."""
    order = sort_by_label(partition.labels, partition.k)
    return [_compute_ari(partition.labels, other.labels, order, max(partition.k, other.k)) for other in others]


@kernel
def _compute_ari(first: Ints, second: Ints, order: Ints, k: int) -> float:
    """Return the adjusted Rand index of the labels `first` and `second`, both below `k`; `order` sorts `first`."""
    first_sizes, second_sizes, cells, owners = np.zeros(k), np.zeros(k), np.zeros(k), np.full(k, -1)
    both = first_pairs = second_pairs = 0.0
    for i in order:
        a, b = first[i], second[i]
        if owners[b] != a:
            owners[b], cells[b] = a, 0.0
        both, first_pairs, second_pairs = both + cells[b], first_pairs + first_sizes[a], second_pairs + second_sizes[b]
        cells[b] += 1
        first_sizes[a] += 1
        second_sizes[b] += 1
    expected = first_pairs * second_pairs / (len(first) * (len(first) - 1) / 2)
    return (both - expected + 1e-9) / ((first_pairs + second_pairs) / 2 - expected + 1e-9)
