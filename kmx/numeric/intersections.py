"""Finding the rows that a comparison of several partitions would single out."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kmx.numeric.sampling import group_by_cluster
from kmx.records import Ints


def mask_small_intersections(reference: Ints, others: Sequence[Ints], min_size: int) -> NDArray[np.bool_]:
    """Return a mask of the rows to omit from the statistics of the labelings in `others`.

    Subtracting the sums of overlapping clusters gives the sum over their intersection. Without the masked rows, each
    non-empty intersection of clusters from `reference` and all `others` has at least `min_size` rows. So do the masked
    rows of each cluster in `reference`, unless that cluster is itself smaller.
    """
    cells = reference + 1
    for labels in others:
        cells = np.unique(cells * (labels.max() + 2) + labels + 1, return_inverse=True)[1]
    sizes = np.bincount(cells)[cells]
    mask = sizes < min_size
    for rows in group_by_cluster(np.arange(len(cells)), reference + 1, int(reference.max()) + 2):
        shortfall, kept = min_size - np.count_nonzero(mask[rows]), rows[~mask[rows]]
        if 0 < shortfall < min_size and len(kept):
            largest = kept[cells[kept] == cells[kept[sizes[kept].argmax()]]]
            mask[largest[:shortfall] if len(largest) - shortfall >= min_size else largest] = True
    return mask
