from collections import Counter

import numpy as np
import pytest

from kmx.numeric.intersections import mask_small_intersections


@pytest.mark.parametrize("seed", range(30))
def test_no_intersection_and_no_masked_group_is_small(seed):
    random = np.random.RandomState(seed)
    values = random.rand(random.randint(40, 300))
    reference = np.argsort(np.argsort(values)) * 3 // len(values) - 1
    others = [(k * (values + random.normal(0, 0.02, len(values))).clip(0, 0.99)).astype(int) for k in (2, 4, 5)]
    mask = mask_small_intersections(reference, others, 5)
    cells = Counter(zip(reference, *(np.where(mask, -9, labels) for labels in others), strict=True))
    assert min(cells.values()) >= 5


def test_nested_partitions_with_large_clusters_lose_no_row():
    rows = np.arange(40)
    assert not mask_small_intersections(rows // 20, [rows // 10, rows // 5], 5).any()
