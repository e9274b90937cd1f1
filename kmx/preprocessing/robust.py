"""Scale each column to median 0 and interquartile range 1, which is robust to outliers."""

import numpy as np

from kmx.preprocessing._base import Scaler
from kmx.records import Floats


class RobustScaler(Scaler):
    def compute_offset_and_scale(self, X: Floats) -> tuple[Floats, Floats]:
        lower_quartile, median, upper_quartile = np.quantile(X, [0.25, 0.5, 0.75], axis=0)
        # A nearly constant column has an interquartile range of 0, so its full range is the scale.
        return median, np.where(upper_quartile > lower_quartile, upper_quartile - lower_quartile, np.ptp(X, axis=0))

    def describe_fit(self) -> str:
        return "Scaled each column to median 0 and interquartile range 1."


TRANSFORMER = RobustScaler
