import numpy as np
import pytest

from kmx.column_types import ColumnType
from kmx.datasets.variations import Variation
from kmx.records import Dataset

DATASET = Dataset(
    "mixed",
    np.random.RandomState(0).randint(0, 3, (30, 6)).astype(float),
    feature_names=("plan", "size", "hour", "review[0]", "review[1]", "age"),
    categories={0: ("basic", "plus", "gold")},
    column_types={1: ColumnType("ordinal", ("S", "M", "L")), 2: ColumnType("cyclic", period=24)},
    coordinate_groups=((3, 4),),
)


@pytest.mark.parametrize("seed", range(8))
def test_sampled_columns_keep_their_metadata(seed):
    sampled = Variation(columns=3).transform_dataset(DATASET, seed)
    for j, name in enumerate(sampled.feature_names):
        source_index = DATASET.feature_names.index(name)
        assert sampled.categories.get(j) == DATASET.categories.get(source_index)
        assert sampled.column_types.get(j) == DATASET.column_types.get(source_index)
    components = tuple(j for j, name in enumerate(sampled.feature_names) if name.startswith("review"))
    assert sampled.coordinate_groups == ((components,) if components else ())


def test_added_noise_skips_level_codes():
    noisy = Variation(added_noise=0.5).transform_dataset(DATASET, 0)
    assert (noisy.X != DATASET.X).any(axis=0).tolist() == [False, False, True, True, True, True]
