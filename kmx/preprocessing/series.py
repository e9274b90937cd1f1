"""Features of rows that hold a time series or a spectrum."""

from dataclasses import replace

import numpy as np

from kmx.errors import KmxError
from kmx.numeric.sampling import sample_by_hash
from kmx.numeric.signals import MIN_SERIES_LENGTH, compute_series_features, map_blocks
from kmx.preprocessing._base import Transformer
from kmx.records import Dataset

_MAX_SAMPLE_ROWS = 2_000
_MIN_SHAPE_SHARE = 0.05


class SeriesFeatures(Transformer):
    """Replace a series by its level and its standardized slopes and curvatures, which tolerate shifts in time.

    The level keeps the share of the variance that it has in the series.
    """

    def fit(self, dataset: Dataset) -> None:
        if dataset.categories or dataset.X.shape[1] < MIN_SERIES_LENGTH:
            problem = f"The step 'series' requires at least {MIN_SERIES_LENGTH} columns, all numeric."
            raise KmxError(problem, "Remove the step.")
        sample = dataset.X[sample_by_hash(dataset.X, _MAX_SAMPLE_ROWS)]
        level_share = sample.mean(axis=1).var() / (sample.var(axis=0).mean() or 1)
        deviations = compute_series_features(sample).std(axis=0)
        shares = np.full(len(deviations), max(1 - level_share, _MIN_SHAPE_SHARE) / (len(deviations) - 1))
        shares[0] = level_share
        self.multipliers_ = np.sqrt(shares) / np.where(deviations > 0, deviations, 1)

    def transform(self, dataset: Dataset) -> Dataset:
        X = map_blocks(compute_series_features, dataset.X) * self.multipliers_
        return replace(dataset, X=X, feature_names=(), column_types={})

    def describe_fit(self) -> str:
        return "Read each row as a series and compared its level, slopes and curvatures."


TRANSFORMER = SeriesFeatures
