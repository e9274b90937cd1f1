"""Leiden: Traag, Waltman and van Eck 2019, "From Louvain to Leiden: guaranteeing well-connected communities"."""

from dataclasses import dataclass
from typing import Literal

import graspologic_native
import numpy as np
from scipy.sparse import csr_array

from kmx.algorithms import AlgorithmTags
from kmx.algorithms._transductive import find_nearest_rows, validate_points
from kmx.numeric.neighbors import find_nearest_neighbors
from kmx.numeric.normalization import normalize_rows
from kmx.parameters import PositiveFloat, PositiveInt, RandomStateLike, to_integer_seed
from kmx.records import Diagnostics, Floats, Ints


@dataclass(eq=False, repr=False)
class Leiden:
    """Leiden communities (Traag et al. 2019) of the nearest-neighbor graph of the rows.

    An edge of weight 1 joins two rows if either is among the other's `n_neighbors` nearest. graspologic-native
    maximizes the modularity of that graph, which determines the number of clusters.

    Parameters
    ----------
    n_neighbors : int, default=15
        The number of neighbors of each row, excluding itself; at most all other rows.
    resolution : float, default=1
        The resolution of the modularity. Higher values give more clusters.
    metric : {"euclidean", "cosine"}, default="euclidean"
        The distance by which neighbors are found.
    n_iterations : int, default=2
        The number of Leiden iterations, each of which starts from the previous partition.
    random_state : int, RandomState, Generator or None, default=None
        The seed of the node order and the refinement.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster index of each row; equal rows share a cluster. `predict` returns the label of the nearest
        training row.
    n_clusters_ : int
        The number of clusters.
    graph_ : sparse array of shape (n_samples, n_samples)
        The symmetric adjacency matrix.

    Examples
    --------
    >>> import kmx
    >>> kmx.Leiden(n_neighbors=2, random_state=0).fit([[0], [1], [2], [10], [11], [12]]).labels_
    array([0, 0, 0, 1, 1, 1])
    """

    n_neighbors: PositiveInt = 15
    resolution: PositiveFloat = 1.0
    metric: Literal["euclidean", "cosine"] = "euclidean"
    n_iterations: PositiveInt = 2
    random_state: RandomStateLike = None

    tags = AlgorithmTags(state_contains_rows=True)

    def fit_validated(self, X: Floats) -> None:
        validate_points(X)
        rows = normalize_rows(X) if self.metric == "cosine" else X
        self.graph_ = graph = _build_neighbor_graph(rows, min(int(self.n_neighbors), len(X) - 1))
        communities = {0: 0}
        if len(X) > 1:
            _, communities = graspologic_native.leiden_csr(
                graph.indptr.astype(np.int64),
                graph.indices.astype(np.int32),
                graph.data,
                len(X),
                resolution=float(self.resolution),
                iterations=int(self.n_iterations),
                seed=to_integer_seed(self.random_state),
            )
        # Equal rows can have different neighbors among ties, so they take the community of the first.
        _, first_rows, codes = np.unique(rows, return_index=True, return_inverse=True, axis=0)
        numbers: dict[int, int] = {}
        self.labels_ = np.array([numbers.setdefault(communities[row], len(numbers)) for row in first_rows[codes]])
        self.n_clusters_, self._training_rows = len(numbers), X.copy()

    def predict_validated(self, X: Floats) -> Ints:
        return self.labels_[find_nearest_rows(X, self._training_rows, self.metric)]

    def get_diagnostics(self) -> Diagnostics:
        if 1 < len(self.labels_) <= self.n_neighbors + 1:
            return Diagnostics(notes=(f"n_neighbors={self.n_neighbors} joins every pair of rows. Lower it.",))
        return Diagnostics()


def _build_neighbor_graph(X: Floats, n_neighbors: int) -> csr_array:
    """Return the unweighted, symmetric graph of the `n_neighbors` nearest other rows of each row of `X`."""
    centered = X - X[0]
    neighbors = find_nearest_neighbors(centered, centered, n_neighbors + 1)[1]
    is_self = neighbors == np.arange(len(X))[:, None]
    # Among many equal rows, a row may be missing from its own list.
    is_self[:, -1] |= ~is_self.any(axis=1)
    targets = neighbors[~is_self]
    graph = csr_array((np.ones(len(targets)), (np.arange(len(X)).repeat(n_neighbors), targets)), (len(X), len(X)))
    return graph.maximum(graph.T)


ALGORITHM = Leiden
