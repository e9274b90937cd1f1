"""Ward 1963, "Hierarchical grouping to optimize an objective function"."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from kmx.algorithms._linkage.agglomerative import Agglomerative, build_sklearn_tree
from kmx.records import Floats


@dataclass(eq=False, repr=False)
class Ward(Agglomerative):
    """Ward's hierarchical clustering, exact and in memory linear in the rows.

    Each step merges the two clusters whose union increases the sum of squared errors least. The parameters are
    those of scikit-learn's ``AgglomerativeClustering``.

    Parameters
    ----------
    n_clusters : int or None, default=2
        The number of clusters at which the tree is cut. It must be None if `distance_threshold` is set.
    metric : str, default="euclidean"
        Ward's linkage requires "euclidean".
    distance_threshold : float, optional
        Clusters at this linkage distance or more are not merged.
    linkage : {"ward", "single", "average", "complete"}, default="ward"
        Another value runs that linkage, so that one grid can cover all four.
    connectivity : array-like, sparse matrix or callable, optional
        A graph that restricts merges to adjacent clusters. scikit-learn then builds the tree.
    compute_full_tree, compute_distances, memory
        Have no effect: the full tree and its distances are always computed, and never cached.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster index of each row. `predict` returns the label of the nearest training row.
    n_clusters_ : int
        The number of clusters.
    linkage_matrix_ : ndarray of shape (n_samples - 1, 4)
        The tree in the format of `scipy.cluster.hierarchy`, for `dendrogram` and `fcluster`.
    children_, distances_ : ndarray
        The two nodes and the linkage distance of each merge, as in scikit-learn.

    Examples
    --------
    >>> import kmx
    >>> kmx.Ward(n_clusters=2).fit([[0], [1], [10], [11]]).labels_
    array([0, 0, 1, 1])
    """

    linkage: Literal["ward", "single", "average", "complete"] = "ward"
    connectivity: Any = None
    compute_full_tree: bool | Literal["auto"] = "auto"
    compute_distances: bool = False
    memory: Any = None

    tags = replace(Agglomerative.tags, paper_params={"linkage": "ward"})

    def _build_tree(self, X: Floats) -> Floats:
        if self.connectivity is None:
            return super()._build_tree(X)
        connectivity = np.array(self.connectivity) if isinstance(self.connectivity, list) else self.connectivity
        return build_sklearn_tree(X, linkage=self.linkage, metric=self.metric, connectivity=connectivity)


ALGORITHM = Ward
