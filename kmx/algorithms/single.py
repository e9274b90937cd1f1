"""Single linkage (Sneath 1957)."""

from dataclasses import dataclass

from kmx.algorithms._linkage.agglomerative import Agglomerative


@dataclass(eq=False, repr=False)
class SingleLinkage(Agglomerative):
    """Single-linkage clustering, in memory linear in the rows.

    The distance between two clusters is the minimum distance between their rows. It follows
    clusters of any shape, but a few rows between two clusters join them.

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
    >>> kmx.SingleLinkage(n_clusters=2).fit([[0], [2], [5], [11], [18]]).labels_
    array([0, 0, 0, 0, 1])
    """

    linkage = "single"


ALGORITHM = SingleLinkage
