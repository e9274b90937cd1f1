"""Average linkage, or UPGMA (Sokal and Michener 1958)."""

from dataclasses import dataclass

from kmx.algorithms._linkage.agglomerative import Agglomerative


@dataclass(eq=False, repr=False)
class AverageLinkage(Agglomerative):
    """Average-linkage clustering (UPGMA).

    The distance between two clusters is the mean distance between their rows. SciPy builds
    the tree, in memory quadratic in the rows.

    Parameters
    ----------
    n_clusters, distance_threshold
        Where the tree is cut, as in `Ward`.
    metric : str, default="euclidean"
        "euclidean", "manhattan", "cosine", or another metric of `scipy.spatial.distance.pdist`. With "precomputed",
        X is a square matrix of distances.

    Attributes
    ----------
    labels_, n_clusters_, linkage_matrix_, children_, distances_
        As in `Ward`.

    Examples
    --------
    >>> import kmx
    >>> kmx.AverageLinkage(n_clusters=2).fit([[0], [2], [5], [11], [18]]).labels_
    array([0, 0, 0, 1, 1])
    """

    linkage = "average"


ALGORITHM = AverageLinkage
