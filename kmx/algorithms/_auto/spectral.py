"""Spectral partitions, and the eigengaps that suggest their number."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from kmx.algorithms._auto.centroids import link_by_ward, run_lloyd
from kmx.algorithms._auto.communities import aggregate_graph
from kmx.algorithms._auto.graph import Graph
from kmx.algorithms._auto.partitions import Partition, cut_dendrogram
from kmx.records import Floats, Ints

_FEW_EIGENVECTORS, _MAX_EIGENVECTORS = 12, 48
_MAX_EIGENVALUE_NODES = 1000
_SMOOTHING_STEPS = 4
_EIGENVALUE_FLOOR = 0.01
"""Eigenvalues below this all mean a nearly disconnected cluster."""


class SpectralGenerator:
    """Spectral clustering (Ng, Jordan and Weiss 2001), with eigenvectors from the graph of `micro_clusters`."""

    def __init__(self, graph: Graph, micro_clusters: Ints) -> None:
        self._adjacency, self._micro_clusters = graph.adjacency, micro_clusters
        self._node_count = int(micro_clusters.max()) + 1
        self._embeddings: dict[int, Floats] = {}
        self._partitions: dict[int, Partition] = {}

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats]:
        """The ascending eigenvalues of the random-walk Laplacian, and its first eigenvectors."""
        coarse = aggregate_graph(self._adjacency, self._micro_clusters).toarray()
        scales = coarse.sum(axis=1) ** -0.5
        values, vectors = np.linalg.eigh(coarse * np.outer(scales, scales))
        return 1 - values[::-1], vectors[:, ::-1][:, :_MAX_EIGENVECTORS] * scales[:, None]

    def _embed_rows(self, k: int) -> Floats:
        """Return the first `k` eigenvectors, extended from the micro-clusters to the rows."""
        count = _FEW_EIGENVECTORS if k <= _FEW_EIGENVECTORS else _MAX_EIGENVECTORS
        if count not in self._embeddings:
            vectors, volumes = self._spectrum[1][self._micro_clusters, :count], self._adjacency.sum(axis=1)
            for _ in range(_SMOOTHING_STEPS):
                vectors = (self._adjacency @ vectors / volumes[:, None] + vectors) / 2
            self._embeddings[count] = vectors
        return self._embeddings[count][:, :k]

    def measure_eigengap(self, k: int) -> float:
        """Return the log ratio of eigenvalues `k + 1` and `k`, which is large if the graph has `k` parts."""
        if not k < self._node_count <= _MAX_EIGENVALUE_NODES:
            return 0.0
        lower, upper = self._spectrum[0][k - 1 : k + 1] + _EIGENVALUE_FLOOR
        return float(np.log(upper / lower))

    def suggest_counts(self) -> Iterable[int]:
        return ()

    def generate(self, k: int) -> Iterator[Partition]:
        if k <= min(_MAX_EIGENVECTORS, self._node_count):
            if k not in self._partitions:
                rows = self._embed_rows(k)
                rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
                labels = cut_dendrogram(link_by_ward(rows, self._micro_clusters), k)[self._micro_clusters]
                self._partitions[k] = Partition("spectral", run_lloyd(rows, labels, 4).labels)
            yield self._partitions[k]
